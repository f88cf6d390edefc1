"""Which files feed a cell: its Dockerfile's sources, less the ignore rules, and what it declares."""

import re
from collections.abc import Iterable
from contextlib import suppress

from msgspec import structs

from imgcheck.config.schema import Target
from imgcheck.dockerfile.ignore import dropping, ignore_patterns
from imgcheck.dockerfile.patterns import PatternError
from imgcheck.dockerfile.recipe import Source, clamp
from imgcheck.errors import UsageError, suggest
from imgcheck.git.trees import SUBMODULE, Folder
from imgcheck.planning.checkout import Checkout, Place
from imgcheck.planning.inputs import Feed, Role
from imgcheck.planning.pathfilter import path_filter
from imgcheck.planning.sources import taken

_VERBS = {"COPY": "copied", "ADD": "added", "RUN": "mounted"}
# These make a checked-out file differ from the blob that git identifies it by.
_CONVERTS_FILES = re.compile(r"\s(?:eol=crlf|ident\b|working-tree-encoding=)")
_NOT_LINES_OF_UTF8 = re.compile(r"\0|\r[^\r\n]")


class FeedFinder:
    """Collects the feeds of one cell, and the doubts that made it take more than it was sure of."""

    def __init__(self, checkout: Checkout, target: Target) -> None:
        self._checkout = checkout
        self._target = target
        self._generated = target.prepare.outputs if target.prepare else ()
        self.feeds: dict[str, Feed] = {}
        self.doubts: list[str] = []
        self.rules_for_git: dict[str, str] = {}
        """For each ignore file, what it leaves of a `.git` that is copied. No snapshot holds that folder."""

    def find(self, path: str) -> Place:
        return self._checkout.find(path, self._generated)

    def out_of_sight(self, path: str) -> str | None:
        """Why planning cannot look at a path that a build will find, if that is so."""
        place = self.find(path)
        if place.entry is not None:
            return f"lies in the submodule {place.path}" if place.entry.mode == SUBMODULE else None
        outputs = [self.find(output).path for output in self._generated]
        nested = any(f"{place.path}/".startswith(f"{output}/") for output in outputs)
        holds = any(output.startswith(f"{place.path}/") for output in outputs)
        return "is made by `prepare`" if nested or holds else None

    def missing(self, what: str, path: str) -> UsageError:
        folder, _, name = path.rstrip("/").rpartition("/")
        beside = self.find(folder or ".").entry
        hint = suggest(name, beside.entries) if isinstance(beside, Folder) else ""
        if not hint.startswith("did you mean") or self.find(path).entry is not None:
            hint = f"give its path from the folder of {self._checkout.config.path.name}, with / between names"
        return UsageError(f"there is no {what} at {path}", hint=hint)

    def add_sources(self, sources: Iterable[Source], dockerfile: str) -> None:
        for source in sources:
            if source.context is None or source.context in self._target.folders:
                where = f"{dockerfile}:{source.line}" if source.line else dockerfile
                self._add_source(source, f"{_VERBS.get(source.verb, 'used')} by {where}")

    def add_declared(self) -> None:
        checkout, target = self._checkout, self._target
        if not isinstance(self.find(target.context).entry, Folder) and not self.out_of_sight(target.context):
            raise self.missing("context folder", target.context)
        if target.paths:
            self.feeds["paths"] = Feed(
                root="",
                files=checkout.snapshot.unignored.sift(path_filter(target.paths, checkout.folder)),
                why="listed in `paths`",
                role=Role.DECLARED,
                filters=((checkout.config_path, target.paths),),
            )
        for check in target.checks:
            for path in check.files:
                if self.find(path).entry is None and not self.out_of_sight(path):
                    raise self.missing("file for a check", path)
                self.add_whole(f"check file {path}", path, "read by a check", Role.CHECKED)

    def add_whole(self, name: str, path: str, why: str, role: Role) -> None:
        place = self.find(path)
        root, _, last = place.path.rpartition("/")
        files = self._checkout.snapshot.files.holding({} if place.entry is None else {last: place.entry})
        self.feeds[name] = Feed(root=root, files=files, why=why, role=role)

    def _add_source(self, source: Source, why: str) -> None:
        name = repr((source.context, source.path, source.wildcards, source.parents, source.excludes))
        if known := self.feeds.get(name):
            self.feeds[name] = structs.replace(known, lines=(*known.lines, source.line))
            return
        folder = self._target.folders[source.context] if source.context else self._target.context
        place = self.find(folder)
        if not isinstance(place.entry, Folder):
            if not (reason := self.out_of_sight(folder)):
                raise self.missing("context folder", folder)
            self.doubts.append(f"the context {folder} {reason}, so its files cannot be told apart")
            self.add_whole(name, folder, why, Role.DERIVED)
            return
        filters = self._filters(folder, main=source.context is None)
        context = self._less_ignored(place.entry, filters)
        if clamp(source.path).partition("/")[0] == ".git":
            with suppress(PatternError):
                rules = dropping(sum((patterns for _, patterns in filters), ()))
                self.rules_for_git[filters[0][0]] = ascii(rules.enter(".git"))
        try:
            files = taken(context, source.path, source.wildcards, source.parents, source.excludes)
        except PatternError as error:
            self.doubts.append(f"all of {folder} counts as {why}: {error}")
            files = context
        self.feeds[name] = Feed(root=place.path, files=files, why=why, lines=(source.line,), filters=filters)
        self._add_attributes(place.path)

    def _filters(self, folder: str, *, main: bool) -> tuple[tuple[str, tuple[str, ...]], ...]:
        file = self.find(f"{folder}/.dockerignore")
        if main and (own := self.find(f"{self._target.dockerfile}.dockerignore")).text is not None:
            file = own
        if _NOT_LINES_OF_UTF8.search(file.text or ""):
            self.doubts.append(f"Docker misreads {file.path}: save it as UTF-8, with LF or CRLF line endings")
        excluded = ignore_patterns("\n".join(self._target.exclude)) if main else ()
        return (file.path, ignore_patterns(file.text or "")), (self._checkout.config_path, excluded)

    def _less_ignored(self, context: Folder, filters: tuple[tuple[str, tuple[str, ...]], ...]) -> Folder:
        try:
            return context.sift(dropping(sum((patterns for _, patterns in filters), ())))
        except PatternError as error:
            files = " and ".join(file for file, patterns in filters if patterns)
            self.doubts.append(f"the ignore rules of {files} are set aside: {error}")
            return context

    def _add_attributes(self, context: str) -> None:
        names = context.split("/") if context else []
        for depth in range(len(names) + 1):
            path = "/".join([*names[:depth], ".gitattributes"])
            place = Place(path, self._checkout.snapshot.files.at(path))
            if _CONVERTS_FILES.search(place.text or ""):
                absolute = str(self._checkout.root / path)
                self.add_whole(path, absolute, "converts files as git checks them out", Role.DERIVED)
