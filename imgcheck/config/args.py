"""The values of a cell's build arguments."""

from collections.abc import Callable, Mapping
from datetime import datetime

from msgspec import Struct

from imgcheck.arch import ARCHES
from imgcheck.config.schema import Args, ArgSource, Scalar
from imgcheck.config.templates import fill
from imgcheck.errors import UsageError

KEY_PLACEHOLDER = "{key}"
"""Stays in a value until the key, which covers that value, is known."""


class RunValues(Struct, frozen=True, kw_only=True):
    """What a run, rather than the repository, gives to arguments.

    Both sides of a comparison get the same, which is why a commit or a date selects nothing.
    """

    env: Mapping[str, str]
    time: datetime
    sha: str | None = None
    branch: str | None = None
    overrides: Mapping[str, str] = {}
    planned: Mapping[str, Mapping[str, str]] = {}
    """For each cell's id, the values that a stored plan has fixed."""


class Arg(Struct, frozen=True):
    value: str
    keyed: bool = True
    file: str | None = None
    secret: bool = False
    """Whether the value is a credential, which only the engine gets."""

    @property
    def shown(self) -> str:
        """The value as plans and keys hold it."""
        return "***" if self.secret else self.value


def cell_id(target: str, arch: str, variant: str) -> str:
    return f"{target}-{arch}-{variant}"


def scalar_text(value: Scalar) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def evaluate_args(
    args: Args, target: str, arch: str, variant: str, run: RunValues, read: Callable[[str], str | None]
) -> dict[str, Arg]:
    """`read` gives the text of a file named in the configuration, or None if there is none."""
    given = {**run.planned.get(cell_id(target, arch, variant), {}), **run.overrides}
    values = {"target": target, "arch": arch, "platform": ARCHES[arch].platform, "variant": variant}
    values |= {"key": KEY_PLACEHOLDER, "branch": run.branch or ""}
    values |= {"date": f"{run.time:%Y%m%d}", "time": f"{run.time:%H%M%S}"}
    if run.sha:
        values |= {"sha": run.sha, "sha8": run.sha[:8]}
    found = {}
    for name, spec in args.items():
        source = spec if isinstance(spec, ArgSource) else ArgSource(value=spec)
        try:
            value = given[name] if name in given else _value(source, values, run, read)
        except UsageError as error:
            raise UsageError(f"argument {name}: {error.problem}", hint=error.hint) from None
        found[name] = Arg(value, source.key, source.file, bool(source.secret))
        values[f"arg.{name}"] = value
    return found | {name: Arg(value) for name, value in given.items() if name not in found}


def _value(
    source: ArgSource, values: Mapping[str, str], run: RunValues, read: Callable[[str], str | None]
) -> str:
    # CI systems export a variable that was never defined as an empty one.
    if source.env is not None and (value := run.env.get(source.env)):
        return value
    if source.file is not None and (text := read(source.file)) is not None:
        return _only_line(source.file, text)
    written = source.default if source.value is None else source.value
    if written is None:
        missing = f"there is no file {source.file}" if source.file else f"${source.env} is not set"
        raise UsageError(missing, hint='provide it, or add default = "..." to the argument')
    template = scalar_text(written)
    if run.sha is None and ("{sha}" in template or "{sha8}" in template):
        raise UsageError("it names the commit, but there is none", hint="run this in a git repository")
    return fill(template, values, run.env)


def _only_line(file: str, text: str) -> str:
    lines = [line.strip() for line in text.removeprefix("\ufeff").splitlines()]
    values = [line for line in lines if line and not line.startswith("#")]
    if len(values) != 1 or not values[0].isprintable():
        raise UsageError(
            f"{file} does not hold exactly one value",
            hint="save it as UTF-8 with the value alone on one line; comments start with #",
        )
    return values[0]
