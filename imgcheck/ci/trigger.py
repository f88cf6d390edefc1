"""What a CI system says of a run, before git is asked."""

import re
from collections.abc import Mapping

from msgspec import Struct, structs

from imgcheck.model import Event

Env = Mapping[str, str]
APPROVED_VARIABLE = "IMGCHECK_APPROVED"
_MIRROR_BRANCH = re.compile(r"pull-request/(.+)")


class Forge(Struct, frozen=True):
    """Where to ask about a pull request."""

    kind: str
    url: str


class Trigger(Struct, frozen=True, kw_only=True):
    event: Event
    """Without its commits."""
    base: str | None = None
    """The commit that the CI system compares with."""
    before: str | None = None
    """Where a pushed branch stood."""
    tip: str | None = None
    """A pull request's last commit. What is checked out may be a merge of it."""
    labels_known: bool = True
    forge: Forge | None = None
    """Where the pull request is."""
    is_outdated: bool = False
    """Whether the forge may know better than the event, even if that has labels."""
    notes: tuple[str, ...] = ()
    commit: str | None = None
    """The one that the event is about."""
    starts_elsewhere: bool = False
    """Whether that is not the pull request's, so that the job has to check the change out by itself."""
    objection: str | None = None
    """Why this run may not publish, whatever its branch."""
    fork: str | None = None
    """The repository's name, if it is a fork."""

    def but(self, **fields: object) -> "Trigger":
        """A copy with other values in its event."""
        return structs.replace(self, event=structs.replace(self.event, **fields))


def commit_id(text: str | None) -> str | None:
    """CI systems write "no commit" as zeros."""
    return text if text and text.strip("0") else None


def number(text: str | None) -> int | None:
    return int(text) if text and re.fullmatch(r"[0-9]{1,12}", text) else None


def comma_list(text: str) -> tuple[str, ...]:
    return tuple(filter(None, map(str.strip, text.split(","))))


def mirrored(trigger: Trigger) -> Trigger:
    """A push to `pull-request/N` stands for that pull request, all of it and not just the push."""
    mirror = _MIRROR_BRANCH.fullmatch(trigger.event.branch or "")
    if not mirror or trigger.event.kind not in ("push", "manual"):
        return trigger
    pull_request = number(mirror[1])
    # Only someone with write access, or a bot that they told to, can push there.
    trigger = trigger.but(kind="pull_request", pull_request=pull_request, trusted=True)
    return structs.replace(trigger, before=None, labels_known=pull_request is None)
