"""A user's own rule for reading build logs: one `[[diagnoses]]` entry."""

from msgspec import Struct

from imgcheck.config.regexes import compiled
from imgcheck.model import Blame


class Diagnosis(Struct, frozen=True, kw_only=True, rename="kebab", forbid_unknown_fields=True):
    """If `pattern` is found in a line of the failed step, this verdict wins over the built-in rules."""

    pattern: str
    blame: Blame
    summary: str
    kind: str = "known-issue"
    fix: str | None = None
    link: str | None = None

    def __post_init__(self) -> None:
        if compiled(self.pattern).search(""):
            raise ValueError(
                f"pattern {self.pattern!r} matches an empty line, so it would explain every failure; "
                "give it some of the error's own words"
            )
        if not self.summary.strip():
            raise ValueError("summary is empty; say in one line what went wrong")
