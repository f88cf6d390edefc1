"""The files of a commit or of the work tree, as one kind of value.

A file that git reports as unchanged is its blob, converted as the tree's own attributes say. So neither a
clone's settings nor its umask reach a snapshot. Any other file is what lies on disk.
"""

import hashlib
import os
import re
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import BinaryIO

from msgspec import Struct

from imgcheck.git.attributes import converted_files
from imgcheck.git.conversion import FilteredFile
from imgcheck.git.disk import disk_folder, on_disk
from imgcheck.git.git_directory import git_directory
from imgcheck.git.objects import ObjectStore
from imgcheck.git.repo import Repo
from imgcheck.git.trees import SUBMODULE, Entry, Folder, same

# In `ls-files -v --stage`: submodules, and files that `git status` was told not to look at.
_UNWATCHED = re.compile(rb"\0(?:H 160000|[a-zS] \d+) [^\0]+")
# A clone's settings can make `git status` go by size and modification time alone.
_THOROUGH = ("-c", "core.trustctime=true", "-c", "core.checkStat=default")


class Snapshot(Struct, frozen=True, kw_only=True):
    files: Folder
    """All that a build could take."""
    unignored: Folder
    """The same, less what git ignores."""
    committed: Folder
    disk: Path | None = None
    """The root of the work tree; None for a commit."""
    store: ObjectStore | None = None
    """None outside a repository."""
    commit: str | None = None
    time_ns: int = 0
    """When the look at the disk began."""
    filtered: tuple[FilteredFile, ...] = ()

    def again(self) -> "Snapshot":
        """The work tree as it is now."""
        if self.disk is None:
            return self
        if self.store is None:
            return folder_snapshot(self.disk)
        return start_work_snapshot(self.store, self.store.repo.commit("HEAD"))()


def commit_snapshot(store: ObjectStore, commit: str) -> Snapshot:
    tree, filtered = _committed(store, commit, {})
    return Snapshot(files=tree, unignored=tree, committed=tree, store=store, commit=commit, filtered=filtered)


def folder_snapshot(root: Path) -> Snapshot:
    """A folder outside any repository."""
    files = disk_folder(root, "", "sha1")
    return Snapshot(
        files=files, unignored=files, committed=files.holding({}), disk=root, time_ns=time.time_ns()
    )


def start_work_snapshot(store: ObjectStore, commit: str | None) -> Callable[[], Snapshot]:
    """The checked-out `commit`, with each path that may differ from it taken from the disk.

    git looks at every file, which in a large tree takes as long as planning. It does so meanwhile.
    """
    repo, time_ns = store.repo, time.time_ns()
    pool = ThreadPoolExecutor(1)
    departures = pool.submit(_departures, store)
    pool.shutdown(wait=False)

    def finish() -> Snapshot:
        if commit:
            _committed(store, commit, {})  # This too is done meanwhile, and most often serves.
        changed, ignored = departures.result()
        edits = {path: entry for path, entry in changed.items() if path.endswith(".gitattributes")}
        committed, filtered = (
            _committed(store, commit, edits) if commit else (Folder(dict, repo.hash_name), ())
        )
        unignored = committed.graft(changed)
        return Snapshot(
            files=unignored.graft(
                {path: on_disk(repo.root, path, repo.hash_name, is_ignored=True) for path in ignored}
            ),
            unignored=unignored.graft(dict.fromkeys(ignored)),
            committed=committed,
            disk=repo.root,
            store=store,
            commit=commit,
            time_ns=time_ns,
            filtered=filtered,
        )

    return finish


def _committed(
    store: ObjectStore, commit: str, edits: dict[str, Entry | None]
) -> tuple[Folder, tuple[FilteredFile, ...]]:
    """The commit's files as a checkout has them, and those of them that a filter makes."""

    def convert() -> tuple[Folder, tuple[FilteredFile, ...]]:
        files = converted_files(store, tree, edits)
        return tree.graft(files), tuple(file for file in files.values() if isinstance(file, FilteredFile))

    tree = store.tree(commit)
    return convert() if edits else store.memo(("converted", tree), convert)


def _departures(store: ObjectStore) -> tuple[dict[str, Entry | None], list[str]]:
    """What lies at each path that is changed or untracked, and the paths that git ignores."""
    repo = store.repo
    with repo.start("ls-files", "-z", "-v", "--stage") as listing:
        status = repo.run(
            *_THOROUGH,
            "status",
            *("--porcelain=v1", "-z", "--no-renames", "--untracked-files=normal"),
            *("--ignored=matching", "--ignore-submodules=dirty"),
        )
        index = listing.communicate()[0]
    changed: dict[str, Entry | None] = {}
    ignored = []
    for row in filter(None, os.fsdecode(status).split("\0")):
        path = row[3:].removesuffix("/")
        if row.startswith("!!"):
            ignored.append(path)
        else:
            changed[path] = on_disk(repo.root, path, repo.hash_name)
    for row in map(os.fsdecode, _UNWATCHED.findall(b"\0" + index)):
        fields, _, path = row.partition("\t")
        flag, mode, oid, _ = fields[1:].split()
        if mode.encode() == SUBMODULE:
            changed[path] = _Submodule(store, path, bytes.fromhex(oid))
        elif (entry := on_disk(repo.root, path, repo.hash_name)) is not None or flag not in "sS":
            # A file that a sparse checkout leaves out still counts, as on any other machine.
            changed[path] = entry
    return changed, ignored


def _submodule_store(outer: ObjectStore, path: str) -> ObjectStore | None:
    """None unless the submodule is checked out."""

    def open_store() -> ObjectStore | None:
        folder = outer.repo.root / path
        repo = Repo.find(folder) if (folder / ".git").exists() else None
        is_own = repo is not None and repo.root == folder.resolve()
        return outer.resources.enter_context(ObjectStore(repo)) if repo and is_own else None

    return outer.memo(("submodule", path), open_store)


class _Submodule:
    """Its id is its commit while its files are that commit's, and covers their content otherwise."""

    mode = SUBMODULE

    def __init__(self, outer: ObjectStore, path: str, recorded: bytes) -> None:
        self._outer = outer
        self._path = path
        self._recorded = recorded

    def read(self) -> bytes:
        return b""

    def copy_to(self, file: BinaryIO) -> None:
        pass

    @cached_property
    def snapshot(self) -> Snapshot | None:
        store = _submodule_store(self._outer, self._path)
        commit = store and store.repo.commit("HEAD")
        return start_work_snapshot(store, commit)() if store and commit else None

    @cached_property
    def oid(self) -> bytes:
        if (snapshot := self.snapshot) is None:
            return self._recorded
        assert snapshot.commit is not None
        is_filtered = any(file.oid != file.blob.oid for file in snapshot.filtered)
        if same(snapshot.files, snapshot.committed) and not is_filtered:
            return bytes.fromhex(snapshot.commit)
        return hashlib.new(snapshot.files.hash_name, snapshot.commit.encode() + snapshot.files.oid).digest()


def with_submodules(files: Folder, store: ObjectStore | None, *, with_git: bool, path: str = "") -> Folder:
    """`files`, with a folder in place of each submodule that is checked out. `with_git` adds their `.git`."""

    def opened(entry: Entry, inner: str) -> Entry:
        if isinstance(entry, Folder):
            return with_submodules(entry, store, with_git=with_git, path=f"{inner}/")
        if entry.mode != SUBMODULE or store is None or (snapshot := _inside(entry, store, inner)) is None:
            return entry
        assert snapshot.store is not None
        assert snapshot.commit is not None
        git = git_directory(snapshot.store, snapshot.commit, None, with_tags=False)
        tree = snapshot.files.graft({".git": git} if with_git else {})
        return with_submodules(tree, snapshot.store, with_git=with_git)

    def load() -> dict[str, Entry]:
        return {name: opened(entry, path + name) for name, entry in files.entries.items()}

    return Folder(load, files.hash_name, tracked=files.tracked)


def _inside(submodule: Entry, outer: ObjectStore, path: str) -> Snapshot | None:
    if isinstance(submodule, _Submodule):
        return submodule.snapshot
    store = _submodule_store(outer, path)
    commit = store and store.repo.commit(submodule.oid.hex())
    return commit_snapshot(store, commit) if store and commit else None
