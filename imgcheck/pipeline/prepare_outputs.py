"""Lets `prepare` start as in a new clone, so that what an earlier run left in its outputs cannot ship."""

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from imgcheck.git.snapshot import Snapshot
from imgcheck.git.trees import Entry, Folder


@contextmanager
def setting_aside(snapshot: Snapshot, outputs: Iterable[str]) -> Iterator[None]:
    """Moves all that is not committed out of `outputs`. What `prepare` does not make again comes back."""
    root = snapshot.disk
    found = (_uncommitted(path, snapshot.files.at(path), snapshot.committed.at(path)) for path in outputs)
    paths = sorted({path for paths in found for path in paths})
    if root is None or not paths:
        yield
        return
    # In the clone's own folder, the files stay on their file system and outlast a run that is killed.
    near = snapshot.store.repo.git_path("index").parent if snapshot.store else None
    aside = Path(tempfile.mkdtemp(prefix="imgcheck-outputs-", dir=near))
    try:
        for path in paths:
            if os.path.lexists(root / path):
                (aside / path).parent.mkdir(parents=True, exist_ok=True)
                shutil.move(root / path, aside / path)
        yield
    finally:
        _move_back(aside, root)
        shutil.rmtree(aside)


def _uncommitted(path: str, found: Entry | None, committed: Entry | None) -> Iterator[str]:
    if found is not None and committed is None:
        yield path
    elif isinstance(found, Folder) and isinstance(committed, Folder) and found is not committed:
        for name, entry in found.entries.items():
            yield from _uncommitted(f"{path}/{name}", entry, committed.entries.get(name))


def _move_back(aside: Path, place: Path) -> None:
    if not os.path.lexists(place):
        shutil.move(aside, place)
    elif aside.is_dir() and not aside.is_symlink() and place.is_dir():
        for child in aside.iterdir():
            _move_back(child, place / child.name)
