"""Takes one cell from its Dockerfile to its result."""

import threading
import time
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Protocol

from msgspec import Struct, structs

from imgcheck.arch import ARCHES, find_arch
from imgcheck.building import apt
from imgcheck.building.apt_steps import mounting
from imgcheck.building.buildah_errands import errands_for
from imgcheck.building.job import Job
from imgcheck.building.secret_values import missing_secrets, why_missing
from imgcheck.building.secrets import Redactor
from imgcheck.building.workshop import Workshop
from imgcheck.config.schema import Settings
from imgcheck.config.units import seconds, show_seconds
from imgcheck.engines.runtime import ImageFacts
from imgcheck.errors import ImgcheckError, InfrastructureError
from imgcheck.model import CellResult, CheckResult, Status, Verdict
from imgcheck.pipeline import verdicts
from imgcheck.pipeline.attempts import MOST_ATTEMPTS, Attempts
from imgcheck.pipeline.delayed_cache import export_cache
from imgcheck.pipeline.lineage import Lineage
from imgcheck.pipeline.log import Log, open_log
from imgcheck.pipeline.progress import Progress
from imgcheck.pipeline.secret_scan import SecretScan
from imgcheck.pipeline.timings import Timings, now
from imgcheck.stopping import Cancelled, Stop, TimedOut
from imgcheck.verifying.architecture import Residue
from imgcheck.verifying.residue import MountedFile
from imgcheck.verifying.size import known_size
from imgcheck.verifying.verify import check_names, verify

_AFTER_THE_STEPS = ("exporting ", "check: ", "scanning ", "pushing")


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


def _may_prepare_a_secret(job: Job) -> bool:
    """If so, a secret's file is known to be missing only after `prepare`, which is part of the build."""
    return job.target.prepare is not None and any(secret.file for secret in job.target.secrets.values())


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
        self._missing_secrets: tuple[str, ...] = ()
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
            missing_secrets=self._missing_secrets,
            verdict=verdict and self._redact.verdict(verdict),
            notes=tuple(self._notes),
        )

    def _work(self, log: Log, stop: Stop) -> Verdict | None:
        job, options = self._job, self._options
        note, lineage = partial(self._note, log), Lineage(job, self._shop, stop)
        self._step("starting")
        if options.courier and (published := options.courier.fetch(job, self._tag, stop)):
            self._image, self._fetched = published, True
            return None
        if not _may_prepare_a_secret(job) and (verdict := self._require_secrets(log)):
            return verdict
        cache = job.target.cache
        inline = cache is not None and not errands_for(job, self._shop, stop).can_export_cache()
        if cache and inline and cache.type != "registry":
            note(f"this engine has no {cache.type} cache: it needs Docker with the containerd image store")
        # An engine exports its cache as it builds, which is before the layers can be scanned.
        delays_cache = bool(cache and job.writes_cache and not inline) and (
            _may_prepare_a_secret(job) or SecretScan(job, lineage, self._shop, stop).has_credentials
        )
        built = self._build(structs.replace(job, writes_cache=False) if delays_cache else job, log, stop)
        if _may_prepare_a_secret(job) and (verdict := self._require_secrets(log)):
            return verdict
        if isinstance(built, Verdict):
            return built
        if leak := self._scan(built, lineage, log, stop):
            return leak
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
        if delays_cache and not verdict:
            self._step("exporting its cache")
            assert self._attempts is not None
            first, settings = self._attempts, options.settings
            if why := export_cache(job, built, first, lineage, self._shop, settings, self._redact, stop):
                note(f"the layer cache was not written: {why}")
        return verdict

    def _require_secrets(self, log: Log) -> Verdict | None:
        job, secrets = self._job, self._job.target.secrets
        missing = sorted(missing_secrets(job.target, job.home))
        mounted = [name for name in missing if name in job.mounted_secrets]
        self._missing_secrets = tuple(name for name in mounted if secrets[name].required)
        needed = {"local": (), "gate": self._missing_secrets, "publish": mounted}[job.purpose]
        for name in missing:
            if name not in needed[:1]:
                self._note(log, f"the secret {name} is left out: {why_missing(job.target, name)}")
        if not needed:
            return None
        why = why_missing(job.target, needed[0])
        return verdicts.on_missing_secret(needed[0], why, publishing=job.purpose == "publish")

    def _build(self, job: Job, log: Log, stop: Stop) -> ImageFacts | Verdict:
        """Builds the image and runs its checks."""
        attempts = self._attempts = Attempts(
            job,
            self._shop,
            self._options.settings,
            no_cache=self._options.no_cache,
            log=log,
            stop=stop,
            on_step=self._step,
            on_note=partial(self._note, log),
        )
        while True:
            if verdict := attempts.run():
                return verdict
            # A run that ends with the very same image removes it, and the engine can let that win.
            if attempts.count < MOST_ATTEMPTS and self._shop.engine.runtime.inspect(self._tag) is None:
                self._note(log, "the image was removed from the engine as it was built, so it is built again")
                continue
            try:
                return self._verify(log, stop, self._mounted_file(attempts))
            except Residue as residue:
                attempts.give_up_hardening(
                    f"the mount of apt's settings left a trace at {residue}, so hardening is left out"
                )

    def _scan(self, image: ImageFacts, lineage: Lineage, log: Log, stop: Stop) -> Verdict | None:
        scan, purpose = SecretScan(self._job, lineage, self._shop, stop), self._job.purpose
        if scan.has_credentials:
            self._step("scanning for secrets")
        will_publish = purpose == "publish" or (purpose == "gate" and bool(self._options.settings.registries))
        return scan.run(image, args_fail=will_publish, on_note=partial(self._note, log))

    def _mounted_file(self, attempts: Attempts) -> MountedFile | None:
        if not attempts.hardened or attempts.recipe is None:
            return None
        mounts = mounting(attempts.recipe, self._job)
        return MountedFile(apt.FOLDER, apt.FILE_NAME, mounts.empties_folder or not mounts.reaches_image)

    def _verify(self, log: Log, stop: Stop, residue: MountedFile | None) -> ImageFacts:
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
        # The containerd store unpacks a foreign image, and so learns its size, only for the first container.
        is_foreign = find_arch(runtime.arch).name != job.cell.arch
        self._size = known_size((runtime.inspect(image.id) if is_foreign else None) or image)
        return image

    def _note(self, log: Log, text: str) -> None:
        self._notes.append(self._redact.text(text))
        self._progress.note(self._job.cell.id, self._notes[-1])
        log.say(text)

    def _step(self, text: str) -> None:
        self.is_building = not text.startswith(_AFTER_THE_STEPS)
        self._timings.enter(text)
        self._progress.step(self._job.cell.id, self._redact.text(text))
