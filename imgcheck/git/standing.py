"""How a checkout stands to its branch, to its remote and to other commits."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime, timezone
from pathlib import Path

from imgcheck.git.history import History, Unreachable
from imgcheck.git.repo import GitError

_ASK_SECONDS = 120
_REMOTE_URL = re.compile(
    r"(?:(?:https?|ssh|git)://)?(?:[^/]*@)?([\w-]+\.[\w.-]+)(?::\d+)?[:/]([\w./~-]+?)(?:\.git)?/?"
)


class Standing(History):
    def uncommitted(self, except_in: Iterable[Path]) -> str | None:
        """The first path that is changed, or that is new and not ignored."""
        exempt = [path.resolve() for path in except_in]
        options = (
            "--porcelain=v1",
            "-z",
            "--no-renames",
            "--untracked-files=all",
            "--ignore-submodules=none",
        )
        for row in filter(None, os.fsdecode(self.repo.run("status", *options)).split("\0")):
            if not (row.startswith("??") and any(map((self.repo.root / row[3:]).is_relative_to, exempt))):
                return row[3:]
        for fields, name in self._index():
            is_overlooked = (
                fields[0] != "H" and fields[1].startswith("100") and (self.repo.root / name).is_file()
            )
            if is_overlooked and self._text("hash-object", "--", name) != fields[2]:
                return name
        return None

    def is_on(self, commit: str, branch: str) -> bool:
        """Whether the branch has that commit, as the remote has it if it has that branch."""
        if self.checked_out()[1] == branch and not self.repo.commit(f"refs/remotes/{self.remote}/{branch}"):
            # A clone of one other branch has no record of this one, though its remote may have it.
            was_fetched = self._text("for-each-ref", "--count=1", "refs/remotes")
            tip = self._tip(branch) if was_fetched else None
            return tip is None or self._is_ancestor(commit, self.commit(tip))
        if self._is_ancestor(commit, self.branch(branch)):
            return True
        tip = self._tip(branch)
        return tip is not None and self._is_ancestor(commit, self.commit(tip))

    def supersedes(self, head: str, other: str, branch: str) -> bool:
        """Whether `head` descends from `other` or, as after rewritten history, is its branch's tip."""
        known = self.repo.commit(other)
        if other in self.parents(head) or (known and self._is_ancestor(other, head)):
            return True
        if not self.remote:
            return self.branch(branch) == head and not (known and self._is_ancestor(head, other))
        if self._tip(branch) == head:
            return True
        with suppress(Unreachable):
            return not known and self._is_ancestor(self.commit(other), head)
        return False

    def committed_at(self, commit: str) -> datetime:
        seconds = self._text("log", "-1", "--no-show-signature", "--format=%ct", commit)
        return datetime.fromtimestamp(int(seconds), timezone.utc)

    def source_url(self) -> str | None:
        """The remote's web address, with no user or password."""
        found = self.remote and _REMOTE_URL.fullmatch(self._text("remote", "get-url", self.remote))
        return f"https://{found[1]}/{found[2]}" if found else None

    def ancestry(self) -> list[str]:
        """The commits behind the checkout that this clone has, each before its parents."""
        with suppress(GitError):
            return self._text("rev-list", "--topo-order", "HEAD", "--").split()
        return []

    def _index(self) -> list[tuple[list[str], str]]:
        """Each tracked path, after its flag, mode and id."""
        rows = os.fsdecode(self.repo.run("ls-files", "-z", "-v", "--stage")).split("\0")
        return [(fields.split(), name) for row in rows if row for fields, name in [row.split("\t", 1)]]

    def _tip(self, branch: str) -> str | None:
        """As the remote has it at this moment."""
        if not self.remote:
            return None
        try:
            rows = self.repo.run(
                "ls-remote", self.remote, ref := f"refs/heads/{branch}", timeout=_ASK_SECONDS
            )
        except GitError as error:
            raise Unreachable(f"the tip of {branch} is not known: {error.problem}") from None
        return next((row.split()[0] for row in os.fsdecode(rows).splitlines() if row.split()[1] == ref), None)

    def _is_ancestor(self, old: str, new: str) -> bool:
        with suppress(Unreachable):
            return self.merge_base(old, new) == old
        return False
