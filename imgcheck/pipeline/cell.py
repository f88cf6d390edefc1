"""Takes one cell from its Dockerfile to its result."""

import threading
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Protocol

from msgspec import Struct

from imgcheck.arch import ARCHES
from imgcheck.building import apt
from imgcheck.building.apt_steps import mounting
from imgcheck.building.buildah_errands import errands_for
from imgcheck.building.job import Job
from imgcheck.building.secrets import Redactor, secret_sources
from imgcheck.building.workshop import Workshop
from imgcheck.config.schema import Settings
from imgcheck.config.units import seconds, show_seconds
from imgcheck.errors import ImgcheckError, InfrastructureError
from imgcheck.model import CellResult, CheckResult, Status, Verdict
from imgcheck.pipeline import verdicts
from imgcheck.pipeline.attempts import MOST_ATTEMPTS, Attempts
from imgcheck.pipeline.log import Log, open_log
from imgcheck.pipeline.progress import Progress
from imgcheck.pipeline.timings import Timings, now
from imgcheck.stopping import Cancelled, Stop, TimedOut
from imgcheck.verifying.architecture import Residue
from imgcheck.verifying.residue import MountedFile
from imgcheck.verifying.size import known_size
from imgcheck.verifying.verify import check_names, verify

_AFTER_THE_STEPS = ("exporting ", "check: ", "pushing")


class Courier(Protocol):
    """Moves images between the engine and a registry. Each method returns the image's reference."""

    def fetch(self, job: Job, tag: str, stop: Stop) -> str | None:
        """Gives `tag` to the image that was published for this job, if there is one."""

    def deliver(self, job: Job, tag: str, stop: Stop, *, with_cache: bool) -> str: ...


class RunOptions(Struct, frozen=True, kw_only=True):
    settings: Settings
    out: Path
    jobs: int | None = None
    no_cache: bool = False
    fail_fast: bool = False
    load: bool = False
    export: Path | None = None
    strict: bool = False
    """Whether a check that cannot run fails its cell, as it does in CI."""
    courier: Courier | None = None
    """Only `publish` has one."""
    recent_seconds: Mapping[str, float] = {}


def unfinished(job: Job, status: Status, note: str) -> CellResult:
    return CellResult.of(job.cell, status, checks=_completed(job, []), notes=(note,))


def _completed(job: Job, checks: list[CheckResult]) -> tuple[CheckResult, ...]:
    rest = check_names(job.target)[len(checks) :]
    return (
        *checks,
        *(CheckResult(name=name, status="skipped", detail="it was not reached") for name in rest),
    )


class CellRun:
    def __init__(
        self, job: Job, shop: Workshop, options: RunOptions, redact: Redactor, progress: Progress
    ) -> None:
        self._job = job
        self._shop = shop
        self._options = options
        self._redact = redact
        self._progress = progress
        self._tag = shop.tag(job.local_name())
        self._checks: list[CheckResult] = []
        self._notes: list[str] = []
        self._attempts: Attempts | None = None
        self._image: str | None = None
        self._size: int | None = None
        self._timings = Timings()
        self._fetched = False
        self.is_building = True
        """Whether its own steps may still run, which are what needs the cores and the memory."""
        self._archive = options.export / f"{job.cell.id}.tar" if options.export else None

    def run(self, cancelled: threading.Event, *, is_parent: bool) -> CellResult:
        job, start, started = self._job, time.monotonic(), now()
        limit, path = seconds(job.target.timeout), self._options.out / f"{job.cell.id}.log"
        status: Status = "passed"
        verdict = None
        try:
            with open_log(path, self._redact, self._timings.see) as log:
                verdict = self._work(log, Stop(cancelled, limit))
                log.say(verdict.summary if verdict else "passed")
            if not is_parent:
                self._shop.release(self._tag)
        except Cancelled:
            status = "cancelled"
        except TimedOut:
            verdict = verdicts.on_slowness(show_seconds(limit))
        except (ImgcheckError, OSError) as error:
            verdict = verdict or verdicts.on_error(error)
        status = "failed" if verdict else status
        return CellResult.of(
            job.cell,
            status,
            started=started,
            attempts=self._attempts.count if self._attempts else 0,
            seconds=round(time.monotonic() - start, 2),
            log=str(path),
            image=self._image,
            size=self._size,
            steps=self._timings.close(),
            archive=str(self._archive) if self._archive and status == "passed" else None,
            checks=() if self._fetched else _completed(job, self._checks),
            verdict=verdict and self._redact.verdict(verdict),
            notes=tuple(self._notes),
        )

    def _work(self, log: Log, stop: Stop) -> Verdict | None:
        job, options = self._job, self._options

        def note(text: str) -> None:
            self._notes.append(self._redact.text(text))
            self._progress.note(job.cell.id, self._notes[-1])
            log.say(text)

        self._step("starting")
        if options.courier and (published := options.courier.fetch(job, self._tag, stop)):
            self._image, self._fetched = published, True
            return None
        cache = job.target.cache
        inline = cache is not None and not errands_for(job, self._shop, stop).can_export_cache()
        if cache and inline and cache.type != "registry":
            note(f"this engine has no {cache.type} cache: it needs Docker with the containerd image store")
        for name in sorted(job.target.secrets.keys() - secret_sources(job.target, job.home).keys()):
            secret = job.target.secrets[name]
            note(
                f"the secret {name} is left out: "
                + (f"${secret.env} is not set" if secret.env else f"there is no {secret.file}")
            )
        attempts = self._attempts = Attempts(
            job,
            self._shop,
            options.settings,
            no_cache=options.no_cache,
            log=log,
            stop=stop,
            on_step=self._step,
            on_note=note,
        )
        while True:
            if verdict := attempts.run():
                return verdict
            # A run that ends with the very same image removes it, and the engine can let that win.
            if attempts.count < MOST_ATTEMPTS and self._shop.engine.runtime.inspect(self._tag) is None:
                note("the image was removed from the engine as it was built, so it is built again")
                continue
            try:
                self._verify(log, stop, self._mounted_file(attempts))
                break
            except Residue as residue:
                attempts.give_up_hardening(
                    f"the mount of apt's settings left a trace at {residue}, so hardening is left out"
                )
        verdict = verdicts.on_checks(self._checks, strict=options.strict)
        if options.load:
            self._shop.engine.images.tag(self._tag, job.local_name())
            self._image = job.local_name()
        if self._archive and not verdict:
            self._step("exporting its archive")
            self._shop.engine.images.export(self._tag, self._archive, stop)
        if options.courier and not verdict:
            self._step("pushing")
            self._image = options.courier.deliver(job, self._tag, stop, with_cache=inline)
        return verdict

    def _mounted_file(self, attempts: Attempts) -> MountedFile | None:
        if not attempts.hardened or attempts.recipe is None:
            return None
        return MountedFile(apt.FOLDER, apt.FILE_NAME, mounting(attempts.recipe, self._job).empties_folder)

    def _verify(self, log: Log, stop: Stop, residue: MountedFile | None) -> None:
        job, runtime = self._job, self._shop.engine.runtime
        if (image := runtime.inspect(self._tag)) is None:
            raise InfrastructureError(
                "the built image is not in the engine", hint="check that nothing prunes images meanwhile"
            )
        self._image, self._size = image.id, image.size
        for check in verify(
            image,
            job.target,
            arch=ARCHES[job.cell.arch],
            root=job.root,
            runtime=runtime,
            stop=stop,
            on_start=lambda name: self._step(f"check: {name}"),
            residue=residue,
        ):
            self._checks.append(self._redact.check(check))
            log.say(
                "\n  ".join([f"check '{check.name}' {check.status} {check.detail}".strip(), *check.output])
            )
        self._size = known_size(image)

    def _step(self, text: str) -> None:
        self.is_building = not text.startswith(_AFTER_THE_STEPS)
        self._timings.enter(text)
        self._progress.step(self._job.cell.id, self._redact.text(text))
