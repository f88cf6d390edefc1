"""Files as they lie on disk, given the ids that git would give them. Nothing is read until needed."""

import hashlib
import os
import stat
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import BinaryIO

from imgcheck.errors import InfrastructureError, UsageError
from imgcheck.git.trees import FILE, LINK, PROGRAM, Entry, Folder, blob_id, require_depth


class InputChanged(InfrastructureError):
    """A file is no longer what the key says."""

    def __init__(self, path: Path | str) -> None:
        super().__init__(
            f"{path} changed during the run, so the image would not be the one that its key names",
            hint="leave the work tree alone while imgcheck builds, and run it again",
        )


def _unreadable(path: Path, error: OSError) -> UsageError:
    return UsageError(
        f"{path}: cannot read this build input: {error.strerror}",
        hint="make it readable, or list it in .dockerignore",
    )


def blocks_of(path: Path) -> Iterator[bytes]:
    try:
        with path.open("rb") as file:
            while block := file.read(1 << 20):
                yield block
    except FileNotFoundError:
        raise InputChanged(path) from None
    except OSError as error:
        raise _unreadable(path, error) from None


class DiskFile:
    """Its id is that of the content that was first read. Any other content is refused after that."""

    def __init__(self, path: Path, mode: bytes, size: int, hash_name: str, *, is_ignored: bool) -> None:
        self.mode = mode
        self.is_ignored = is_ignored
        """Whether git ignores it."""
        self._path = path
        self._size = size
        self._hash_name = hash_name
        self._oid: bytes | None = None

    @property
    def oid(self) -> bytes:
        if self._oid is None:
            for _ in self._blocks():
                pass
        assert self._oid is not None
        return self._oid

    def read(self) -> bytes:
        return b"".join(self._blocks())

    def copy_to(self, file: BinaryIO) -> None:
        file.writelines(self._blocks())

    @cached_property
    def _target(self) -> bytes:
        try:
            return os.readlink(bytes(self._path))  # noqa: PTH115 (pathlib would tidy the target)
        except OSError as error:
            raise _unreadable(self._path, error) from None

    def _blocks(self) -> Iterator[bytes]:
        if self.mode == LINK:
            self._oid = blob_id(self._target, self._hash_name)
            yield self._target
            return
        digest, size = hashlib.new(self._hash_name, b"blob %d\0" % self._size), 0
        for block in blocks_of(self._path):
            digest.update(block)
            size += len(block)
            yield block
        if size != self._size or self._oid not in (None, digest.digest()):
            raise InputChanged(self._path)
        self._oid = digest.digest()


def on_disk(
    root: Path, path: str, hash_name: str, *, is_ignored: bool = False, keep_empty: bool = False
) -> Entry | None:
    """What is at `path`. Sockets, pipes and devices have no content, and count as absent.

    With `keep_empty`, an empty folder counts as much as a file does.
    """
    try:
        found = (root / path).lstat()
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise _unreadable(root / path, error) from None
    if stat.S_ISDIR(found.st_mode):
        return disk_folder(root, path, hash_name, is_ignored=is_ignored, keep_empty=keep_empty)
    if stat.S_ISLNK(found.st_mode):
        mode = LINK
    elif stat.S_ISREG(found.st_mode):
        mode = PROGRAM if found.st_mode & stat.S_IXUSR else FILE
    else:
        return None
    return DiskFile(root / path, mode, found.st_size, hash_name, is_ignored=is_ignored)


def disk_folder(
    root: Path, path: str, hash_name: str, *, is_ignored: bool = False, keep_empty: bool = False
) -> Folder:
    """A `.git` in it is left out, since that can hold the token with which it was cloned."""

    def load() -> dict[str, Entry]:
        require_depth(path)
        try:
            names = [child.name for child in (root / path).iterdir() if child.name != ".git"]
        except OSError as error:
            raise _unreadable(root / path, error) from None
        prefix = f"{path}/" if path else ""
        return {
            name: entry
            for name in names
            if (
                entry := on_disk(root, prefix + name, hash_name, is_ignored=is_ignored, keep_empty=keep_empty)
            )
        }

    return Folder(load, hash_name, tracked=keep_empty)
