"""The files whose content in a checkout is not their blob's: line ends, `ident`, encodings and filters."""

import hashlib
import io
import re
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import BinaryIO, NamedTuple

from imgcheck.errors import InfrastructureError, UsageError
from imgcheck.git.disk import blocks_of
from imgcheck.git.objects import Blob
from imgcheck.git.trees import blob_id

_LONE_LF = re.compile(rb"(?<!\r)\n")
_IDENT = re.compile(rb"\$Id(?::(?:[^$\n][^$\n ]* ?)?)?\$")
_UNPRINTABLE = bytes({*range(32), 127} - set(b"\b\t\n\f\r\x1b"))
_WITH_BOM = re.compile(r"(?i)UTF-?(16|32)(?:([LB]E)-BOM)?")
_LFS_POINTER = b"version https://git-lfs"
_LFS_ID = re.compile(rb"\noid sha256:([0-9a-f]{64})")


class Conversion(NamedTuple):
    """What a file's attributes do to it in a clone with git's default settings on Linux."""

    ident: bool
    crlf: str
    """`always`, `auto` for a blob that is text and has no CR, or empty."""
    encoding: str
    filter: str


class ConvertedFile:
    def __init__(self, blob: Blob, path: str, conversion: Conversion) -> None:
        self.mode = blob.mode
        self.blob = blob
        self._path = path
        self._conversion = conversion

    @cached_property
    def oid(self) -> bytes:
        """Stands for the blob and its conversion, so that planning reads no content."""
        ident, crlf, encoding, driver = self._conversion
        how = f"ident={ident:d} crlf={crlf} encoding={encoding} filter={driver} blob={self.blob.oid.hex()}"
        return hashlib.new(self.blob.store.repo.hash_name, how.encode(errors="surrogateescape")).digest()

    def read(self) -> bytes:
        content, conversion = self.blob.read(), self._conversion
        if conversion.ident:
            content = _IDENT.sub(b"$Id: %s $" % self.blob.oid.hex().encode(), content)
        if conversion.crlf == "always" or (conversion.crlf == "auto" and _is_lf_text(content)):
            content = _LONE_LF.sub(b"\r\n", content)
        return self._encoded(content, conversion.encoding) if conversion.encoding and content else content

    def copy_to(self, file: BinaryIO) -> None:
        file.write(self.read())

    def _encoded(self, content: bytes, encoding: str) -> bytes:
        mark = ""
        if named := _WITH_BOM.fullmatch(encoding):
            mark, encoding = "\ufeff", f"UTF-{named[1]}{named[2] or 'LE'}"
        try:
            return (mark + content.decode()).encode(encoding)
        except (LookupError, UnicodeError):
            raise UsageError(
                f"{self._path} cannot be written in {self._conversion.encoding}",
                hint="correct its working-tree-encoding in .gitattributes",
            ) from None


class LfsFile(ConvertedFile):
    """Its blob names its content, which is taken from the disk and must match."""

    def read(self) -> bytes:
        self.copy_to(content := io.BytesIO())
        return content.getvalue()

    def copy_to(self, file: BinaryIO) -> None:
        if self._content_id is None:
            file.write(super().read())
            return
        digest, source = hashlib.sha256(), self._source()
        for block in blocks_of(source) if source else ():
            digest.update(block)
            file.write(block)
        if digest.hexdigest() != self._content_id:
            raise InfrastructureError(
                f"{self._path} does not have the content that git records for it",
                hint="run `git lfs pull`, and check the file with `git status`",
            )

    @property
    def has_pointer(self) -> bool:
        return self._content_id is not None

    @property
    def is_fetched(self) -> bool:
        return self._content_id is None or self._source() is not None

    def _source(self) -> Path | None:
        """The file that holds its content: git-lfs's own copy, or else the one in the work tree."""
        store, name = self.blob.store, self._content_id or ""
        objects = store.memo("lfs", lambda: store.repo.git_path("objects").parent / "lfs/objects")
        if (stored := objects / name[:2] / name[2:4] / name).is_file():
            return stored
        with suppress(OSError), (checked_out := store.repo.root / self._path).open("rb") as file:
            return None if file.read(len(_LFS_POINTER)) == _LFS_POINTER else checked_out
        return None

    @cached_property
    def _content_id(self) -> str | None:
        """None for a file that was committed without the filter."""
        if not (pointer := self.blob.read()).startswith(_LFS_POINTER):
            return None
        return found[1].decode() if (found := _LFS_ID.search(pointer)) else ""


class FilteredFile(ConvertedFile):
    """A filter is a program of the machine's, so only its output can identify the file."""

    @cached_property
    def oid(self) -> bytes:
        return blob_id(self.read(), self.blob.store.repo.hash_name)

    def read(self) -> bytes:
        def smudge() -> bytes:
            settings = ("-c", "core.autocrlf=false", "-c", "core.eol=lf")
            return store.repo.run(*settings, "cat-file", "--filters", f"--path={self._path}", oid.hex())

        store, oid = self.blob.store, self.blob.oid
        return store.memo(("filtered", self._path, oid), smudge)


def converted_file(blob: Blob, path: str, conversion: Conversion) -> ConvertedFile:
    kind = {"": ConvertedFile, "lfs": LfsFile}.get(conversion.filter, FilteredFile)
    return kind(blob, path, conversion)


def _is_lf_text(content: bytes) -> bool:
    """As git decides for `text=auto`."""
    if b"\r" in content or b"\0" in content:
        return False
    printable = content.translate(None, _UNPRINTABLE)
    unprintable = len(content) - len(printable) - content.endswith(b"\x1a")
    return (len(printable) - printable.count(b"\n")) >> 7 >= unprintable
