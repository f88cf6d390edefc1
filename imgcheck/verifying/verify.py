"""Runs a target's checks on an image."""

import shlex
import time
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

from msgspec import structs

from imgcheck.arch import Arch
from imgcheck.config.checks import ARCHITECTURE, Check, listed
from imgcheck.config.gitignore import PatternList
from imgcheck.config.schema import Target
from imgcheck.config.units import seconds
from imgcheck.engines.runtime import ImageFacts, Launch, Runtime, Unsupported
from imgcheck.errors import UsageError
from imgcheck.model import CheckResult
from imgcheck.stopping import Stop, TimedOut
from imgcheck.verifying.architecture import check_architecture
from imgcheck.verifying.base_check import BaseCheck
from imgcheck.verifying.commands import check_run
from imgcheck.verifying.contents import check_config, check_file
from imgcheck.verifying.libraries import check_libraries
from imgcheck.verifying.outcome import CannotRun, Failed
from imgcheck.verifying.residue import MountedFile
from imgcheck.verifying.services import check_service
from imgcheck.verifying.size import check_size
from imgcheck.verifying.structure import check_structure
from imgcheck.verifying.structure_file import load_suite
from imgcheck.verifying.subject import Subject

_KINDS: dict[str, Callable[[Subject, Check], None]] = {
    "run": check_run,
    "file": check_file,
    "config": check_config,
    "max-size": check_size,
    "service": check_service,
    "libraries": check_libraries,
    "structure-test": check_structure,
}


def check_names(target: Target) -> list[str]:
    """In the order in which they run, and all different."""
    seen: Counter[str] = Counter()
    names = []
    for name in (ARCHITECTURE, *(check.name or _describe(check) for check in target.checks)):
        seen[name] += 1
        names.append(name if seen[name] == 1 else f"{name} ({seen[name]})")
    return names


def check_the_checks(target: Target, root: Path) -> None:
    """Refuses a broken test file before the build rather than after it."""
    try:
        PatternList(target.allow_foreign)
    except ValueError as error:
        raise UsageError(f"allow-foreign is wrong: {error}", hint="write it as in a .gitignore") from None
    for check in target.checks:
        if check.structure_test and (root / check.structure_test).exists():
            load_suite(root / check.structure_test)


def verify(
    image: ImageFacts,
    target: Target,
    *,
    arch: Arch,
    root: Path,
    runtime: Runtime,
    stop: Stop,
    on_start: Callable[[str], None] = lambda _: None,
    residue: MountedFile | None = None,
) -> Iterator[CheckResult]:
    """Raises Residue if the image shows traces of the mounted file `residue`."""
    with runtime.container(Launch(image=image.id, command=("never-started",))) as files:
        subject = Subject(image=image, arch=arch, runtime=runtime, root=root, files=files, stop=stop)
        for name, check in zip(check_names(target), (None, *target.checks), strict=True):
            on_start(name)
            start = time.monotonic()
            try:
                detail = (
                    _run(subject, check)
                    if check
                    else check_architecture(subject, target.allow_foreign, residue)
                )
                result = CheckResult(name=name, status="passed", detail=detail)
            except Failed as failure:
                result = CheckResult(name=name, status="failed", detail=str(failure), output=failure.output)
            except (CannotRun, Unsupported) as lack:
                result = CheckResult(name=name, status="skipped", detail=str(lack))
            stop.check()
            result = _excuse(result, check, runtime) if check and result.status != "passed" else result
            yield structs.replace(result, seconds=round(time.monotonic() - start, 2))


def _run(subject: Subject, check: Check) -> str:
    if check.needs == "gpu" and not subject.runtime.has_gpu:
        raise CannotRun("it needs a GPU, and this machine has none")
    try:
        _KINDS[check.kind](structs.replace(subject, stop=subject.stop.within(seconds(check.timeout))), check)
    except TimedOut:
        raise Failed(f"it did not end within {check.timeout}") from None
    return ""


def _excuse(result: CheckResult, check: Check, runtime: Runtime) -> CheckResult:
    if isinstance(check, BaseCheck):
        return structs.replace(result, excused=True)
    if check.quarantine and result.status == "failed":
        return structs.replace(
            result, excused=True, detail=f"{result.detail} (quarantined: {check.quarantine})"
        )
    return structs.replace(
        result, excused=check.needs == "gpu" and not runtime.has_gpu and check.required is False
    )


def _describe(check: Check) -> str:
    if check.run:
        return f"run {check.run if isinstance(check.run, str) else shlex.join(check.run)}".partition("\n")[0]
    about = listed(check.file or check.libraries or check.structure_test)
    return " ".join([check.kind, *about])
