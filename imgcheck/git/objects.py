"""Trees and files read from git's object store, through one long-lived process."""

import re
import tempfile
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO, Any, BinaryIO, NoReturn, TypeVar, cast

from msgspec import Struct

from imgcheck.git.repo import GitError, Repo
from imgcheck.git.trees import FOLDER, Entry, Folder, Opaque, require_depth

# Requests are written before any answer is read, so they must fit in the smallest pipe buffer.
_BATCH = 60
_ROW = rb"(?s)((?:0?(40000|160000)|\d+) ([^\0]+)\0.{%d})"
"""The whole row, its mode unless it is a file's or a symlink's, and its name."""

T = TypeVar("T")
Listing = list[tuple[str, Entry | bytes]]


class Blob(Struct, frozen=True, gc=False):
    mode: bytes
    oid: bytes
    store: "ObjectStore"

    def read(self) -> bytes:
        return self.store.read([self.oid.hex()])[0][1]

    def copy_to(self, file: BinaryIO) -> None:
        self.store.copy(self.oid, file)


class ObjectStore:
    def __init__(self, repo: Repo) -> None:
        self.repo = repo
        self.resources = ExitStack()
        """What ends with the store: scratch folders, and the stores of submodules."""
        self._lock = threading.Lock()
        self._memo: dict[object, Any] = {}
        self._start()
        self._folders: dict[bytes, Folder] = {}
        self._bodies: dict[bytes, bytes] = {}
        self._row = re.compile(_ROW % (20 if repo.hash_name == "sha1" else 32))

    def _start(self) -> None:
        self._process = self.repo.start("--no-replace-objects", "cat-file", "--batch")
        self._requests = cast(IO[bytes], self._process.stdin)
        self._answers = cast(IO[bytes], self._process.stdout)

    def __enter__(self) -> "ObjectStore":
        return self

    def __exit__(self, *_: object) -> None:
        self._end()
        self.resources.close()

    def _end(self) -> None:
        self._process.kill()
        self._process.communicate()

    def scratch_folder(self) -> Path:
        return Path(self.resources.enter_context(tempfile.TemporaryDirectory(prefix="imgcheck-run-")))

    def memo(self, key: object, make: Callable[[], T]) -> T:
        """One value for each key, which all the commits that are read from this store share."""
        if key not in self._memo:
            self._memo[key] = make()
        return cast(T, self._memo[key])

    def read(self, names: Sequence[str]) -> list[tuple[bytes, bytes]]:
        """The id and the content of each named object."""
        found = []
        with self._lock:
            self._request(names)
            for _ in names:
                oid, size = self._header()
                found.append((oid, self._answers.read(size)))
                self._answers.read(1)
        return found

    def copy(self, oid: bytes, file: BinaryIO) -> None:
        with self._lock:
            self._request([oid.hex()])
            left = self._header()[1]
            try:
                while block := self._answers.read(min(left, 1 << 20)):
                    file.write(block)
                    left -= len(block)
            except BaseException:
                self._restart()  # The rest of this answer would be taken for the next one.
                raise
            if self._answers.read(1) != b"\n":
                self._fail()

    def _request(self, names: Sequence[str]) -> None:
        with suppress(BrokenPipeError):
            self._requests.write("".join(f"{name}\n" for name in names).encode())
            self._requests.flush()

    def _header(self) -> tuple[bytes, int]:
        header = self._answers.readline().split()
        if len(header) != 3:
            self._fail()
        return bytes.fromhex(header[0].decode()), int(header[2])

    def _fail(self) -> NoReturn:
        # In a partial clone git exits when a fetch fails, and the other commit may still be whole.
        self._restart()
        raise GitError("cat-file", "an object is missing from this clone and could not be fetched")

    def _restart(self) -> None:
        self._end()
        self._start()

    def tree(self, commit: str) -> Folder:
        ((oid, body),) = self.read([f"{commit}^{{tree}}"])
        self._bodies[oid] = body
        return self._folder(oid, [], b"")

    def _folder(self, oid: bytes, siblings: list[bytes], path: bytes) -> Folder:
        """`path` is the first at which this tree was met, with a closing slash."""
        if oid not in self._folders:
            siblings.append(oid)
            self._folders[oid] = _Tree(self, oid, lambda: self._listing(oid, siblings, path))
        return self._folders[oid]

    def _listing(self, oid: bytes, siblings: list[bytes], path: bytes) -> Listing:
        require_depth(path[:-1].decode("utf-8", "surrogateescape"))
        if oid not in self._bodies:
            # A walk that opens one folder mostly opens the next ones too: save their round trips.
            first = siblings.index(oid)
            self._bodies.update(self.read([each.hex() for each in siblings[first : first + _BATCH]]))
            del siblings[first : first + _BATCH]
        children: list[bytes] = []
        return [
            (
                name.decode("utf-8", "surrogateescape"),
                row
                if not mode
                else self._folder(row[-len(oid) :], children, path + name + b"/")
                if mode == FOLDER
                else Opaque(row[-len(oid) :]),
            )
            for row, mode, name in self._row.findall(self._bodies[oid])
        ]


class _Tree(Folder):
    def __init__(self, store: ObjectStore, oid: bytes, read: Callable[[], Listing]) -> None:
        def load() -> dict[str, Entry]:
            return {
                name: Blob(item[:6], item[-len(oid) :], store) if isinstance(item, bytes) else item
                for name, item in read()
            }

        super().__init__(load, store.repo.hash_name, oid=oid)
        self._read = read

    def listing(self) -> Listing:
        return self._read()
