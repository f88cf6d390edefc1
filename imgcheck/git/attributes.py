"""Applies a tree's own `.gitattributes` to it, and none of the settings of a clone or a machine."""

import os
import re
from collections.abc import Iterable, Mapping

from imgcheck.git.conversion import Conversion, converted_file
from imgcheck.git.objects import Blob, ObjectStore
from imgcheck.git.repo import Repo, ScratchRepo
from imgcheck.git.trees import FILE, PROGRAM, Entry, Folder, Leaf

_NAME = ".gitattributes"
_CONVERTS = re.compile(rb"\s(?:eol=crlf|ident\b|working-tree-encoding=|filter=)")
_ASKED = ("text", "crlf", "eol", "ident", "working-tree-encoding", "filter")
_NO_VALUE = ("unspecified", "unset", "set")


def converted_files(store: ObjectStore, tree: Folder, edits: Mapping[str, Entry | None]) -> dict[str, Leaf]:
    """By path, the files of a commit's tree that a checkout converts. `edits` are the work tree's."""
    paths = store.memo("attribute files", lambda: _AttributeFiles(store.repo)).of(tree)
    paths.update(path for path in edits if path.rpartition("/")[2] == _NAME)
    entries = {path: edits[path] if path in edits else tree.at(path) for path in sorted(paths)}
    rules = tuple(
        (path, entry.read())
        for path, entry in entries.items()
        if entry and not isinstance(entry, Folder) and entry.mode in (FILE, PROGRAM)
    )
    if not any(_CONVERTS.search(content) for _, content in rules):
        return {}
    listing = store.repo.run("ls-tree", "-r", "-z", "--full-tree", "--name-only", tree.oid.hex())
    attributes = store.memo(("attributes", rules), lambda: _Attributes(store, rules))
    return {
        path: converted_file(blob, path, conversion)
        for path, conversion in attributes.conversions(listing.split(b"\0")[:-1]).items()
        if path not in edits and isinstance(blob := tree.at(path), Blob) and blob.mode in (FILE, PROGRAM)
    }


class _AttributeFiles:
    """Finds a tree's `.gitattributes` files from its difference to the last tree, which is mostly small."""

    def __init__(self, repo: Repo) -> None:
        self._repo = repo
        self._last = Folder(dict, repo.hash_name).oid
        self._paths: set[str] = set()

    def of(self, tree: Folder) -> set[str]:
        """The paths, along with some at which only an earlier tree has such a file."""
        options = ("-r", "-z", "--name-only", "--no-renames", self._last.hex(), tree.oid.hex())
        changed = self._repo.run("diff-tree", *options, "--", f":(top,glob)**/{_NAME}")
        self._paths.update(filter(None, os.fsdecode(changed).split("\0")))
        self._last = tree.oid
        return set(self._paths)


class _Attributes:
    """Asks git what one set of `.gitattributes` files says, once for each path."""

    def __init__(self, store: ObjectStore, rules: Iterable[tuple[str, bytes]]) -> None:
        self._repo = ScratchRepo.create(store.scratch_folder(), "sha1")
        self._asked: set[bytes] = set()
        self._conversions: dict[str, Conversion] = {}
        for path, content in rules:
            # git refuses to check out such a path, but a commit that is only planned may hold one.
            if not {"", "..", ".git"} & set(path.lower().split("/")):
                (self._repo.root / path).parent.mkdir(parents=True, exist_ok=True)
                (self._repo.root / path).write_bytes(content)

    def conversions(self, paths: Iterable[bytes]) -> Mapping[str, Conversion]:
        """Those of `paths`, and of the paths that were asked about before."""
        if new := set(paths) - self._asked:
            self._asked |= new
            command = ("-c", "core.ignoreCase=false", "check-attr", "--all", "--stdin", "-z")
            fields = os.fsdecode(self._repo.run(*command, stdin=b"\0".join(new))).split("\0")
            given: dict[str, dict[str, str]] = {}
            for path, name, value in zip(fields[::3], fields[1::3], fields[2::3], strict=False):
                if name in _ASKED:
                    given.setdefault(path, {})[name] = value
            for path, values in given.items():
                if any(conversion := _conversion(values)):
                    self._conversions[path] = conversion
        return self._conversions


def _conversion(values: Mapping[str, str]) -> Conversion:
    known = ("set", "unset", "auto", "input")
    text = next((values[name] for name in ("text", "crlf") if values.get(name) in known), "set")
    has_crlf = values.get("eol") == "crlf" and text != "unset"
    encoding, driver = (
        value if (value := values.get(name, "")) not in _NO_VALUE else ""
        for name in ("working-tree-encoding", "filter")
    )
    return Conversion(
        ident=values.get("ident") == "set",
        crlf=("auto" if text == "auto" else "always") if has_crlf else "",
        encoding="" if encoding.upper() in ("UTF-8", "UTF8") else encoding,
        filter=driver,
    )
