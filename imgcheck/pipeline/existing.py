"""Checks an image that this run did not build."""

import threading
import time

from imgcheck.arch import find_arch
from imgcheck.building.secrets import Redactor
from imgcheck.config.args import cell_id
from imgcheck.config.config import Config, pick
from imgcheck.engines.engine import connect
from imgcheck.errors import UsageError
from imgcheck.model import CellResult, RunResult, Status
from imgcheck.pipeline.timings import now
from imgcheck.pipeline.verdicts import on_checks
from imgcheck.stopping import Cancelled, Stop
from imgcheck.verifying.size import known_size
from imgcheck.verifying.verify import check_the_checks, verify


def verify_existing(
    image: str,
    config: Config,
    name: str,
    arch_name: str | None,
    variant: str | None,
    *,
    engine: str | None,
    strict: bool,
    interrupted: threading.Event,
) -> RunResult:
    start, started = time.monotonic(), now()
    name = pick("target", name, config.order)
    variant = pick("variant", variant or config.default_variant, config.variants)
    target, wanted = config.target(name, variant), find_arch(arch_name) if arch_name else None
    check_the_checks(target, config.folder)
    runtime = connect(engine, to_build=False).runtime
    if (facts := runtime.inspect(image)) is None:
        raise UsageError(
            f"the engine has no image {image!r}", hint="get it with `docker pull` or `docker load`"
        )
    arch = wanted or find_arch(facts.architecture)
    redact = Redactor.of_project(config)
    found = verify(facts, target, arch=arch, root=config.folder, runtime=runtime, stop=Stop(interrupted))
    try:
        checks = tuple(map(redact.check, found))
    except Cancelled:
        raise KeyboardInterrupt from None
    verdict = on_checks(checks, strict=strict)
    status: Status = "failed" if verdict else "passed"
    took = round(time.monotonic() - start, 2)
    cell = CellResult(
        id=cell_id(name, arch.name, variant),
        target=name,
        arch=arch.name,
        variant=variant,
        key="",
        status=status,
        started=started,
        seconds=took,
        image=image,
        size=known_size(facts),
        checks=checks,
        verdict=verdict,
    )
    return RunResult(status=status, time=started, seconds=took, cells=(cell,))
