"""Gives one target and variant its tags in every registry."""

from collections.abc import Iterator, Sequence

from imgcheck.arch import ARCHES
from imgcheck.errors import ImgcheckError
from imgcheck.model import Cell, Reference
from imgcheck.publishing.cell_tags import joint_key
from imgcheck.publishing.index import KEY, Record, record_of
from imgcheck.publishing.release import Release
from imgcheck.publishing.tags import Tag
from imgcheck.publishing.writer import Writer
from imgcheck.registry.manifests import Manifest
from imgcheck.registry.repository import Repository


class Conflict(ImgcheckError):
    """A tag that is not this run's to write."""


class Tagger:
    def __init__(
        self, cells: Sequence[Cell], homes: Sequence[Repository], release: Release, writer: Writer
    ) -> None:
        self._cells = cells
        self._homes = homes
        self._release = release
        self._writer = writer
        self._leading: dict[Repository, Manifest] = {}

    def look_for_conflicts(self, tags: Sequence[Tag]) -> None:
        """Needs only the keys, so it can come before the builds."""
        for tag in tags:
            for home in self._homes:
                self._standing(tag, home)

    def write_once(self, tag: Tag, manifest: Manifest) -> Iterator[Reference]:
        """What one registry has under the tag already goes to the others, so that all agree."""
        standing = {home: self._standing(tag, home) for home in self._homes}
        chosen = next(((found, home) for home, found in standing.items() if found), None)
        for home, found in standing.items():
            if found is None:
                wanted, source = chosen or (manifest, home)
                found = self._writer.store("tag", home, tag.name, wanted, source)
                found = found if found.digest == wanted.digest else self._checked(tag, home, found)
                chosen = chosen or (found, home)
            yield self._reference(tag, home, found)

    def move(self, tag: Tag, index: Manifest, ours: Manifest) -> Iterator[Reference]:
        """`ours` is the index, or the image of the tag's cell. An index's tag must come first."""
        for home in self._homes:
            found, wanted = self._standing(tag, home), ours
            if tag.cell is None:
                if found and not self._is_newer(record_of(index), record_of(found)):
                    wanted = found
                    if (record := record_of(found)) and record.commit != self._release.commit:
                        self._writer.remarks.append(
                            f"{home.address}:{tag.name} stays on {record.commit[:8]}, which is not older"
                        )
                self._leading.setdefault(home, wanted)
            elif (leading := self._leading[home]).digest != index.digest:
                wanted = self._image_in(leading, tag.cell, home) or found or ours
            if found is None or found.digest != wanted.digest:
                found = self._writer.store("move" if found else "tag", home, tag.name, wanted, home)
            yield self._reference(tag, home, found)

    def _is_newer(self, ours: Record | None, theirs: Record | None) -> bool:
        if (
            ours is None
            or theirs is None
            or (self._release.is_default_branch and theirs.branch != ours.branch)
        ):
            return True
        if ours.commit != theirs.commit:
            return self._release.supersedes(theirs.commit)
        return ours.generation > theirs.generation or ours.key != theirs.key

    def _image_in(self, index: Manifest, cell: Cell, home: Repository) -> Manifest | None:
        for entry in index.contents.manifests:
            platform = [(entry.platform or {}).get(part) for part in ("os", "architecture", "variant")]
            if "/".join(map(str, filter(None, platform))) == ARCHES[cell.arch].platform:
                return home.required(entry.digest)
        return None

    def _standing(self, tag: Tag, home: Repository) -> Manifest | None:
        found = self._writer.read(home, tag.name)
        found = found and self._checked(tag, home, found)
        # An index of ours whose image somebody has deleted is of no use to anyone, and is replaced.
        return None if found and record_of(found) and not home.has_images_of(found) else found

    def _checked(self, tag: Tag, home: Repository, found: Manifest) -> Manifest:
        record, release = record_of(found), self._release
        if tag.kind == "moving-tags":
            if release.side_branch and record and record.branch != release.branch:
                hint = "give this branch, or its tags, a name that the other's tags cannot have"
                raise Conflict(f"{home.address}:{tag.name} belongs to the branch {record.branch}", hint=hint)
        elif not (tag.kind == "tags" and release.nightly_run) and not self._has_our_inputs(tag, home, found):
            raise Conflict(
                f"{home.address}:{tag.name} exists with other content, and is written only once",
                hint="make a new commit, put {time} into the tag, or give key = false to what varies by run",
            )
        return found

    def _has_our_inputs(self, tag: Tag, home: Repository, found: Manifest) -> bool:
        if tag.cell:
            return home.labels(found).get(KEY) == tag.cell.key
        return (record := record_of(found)) is not None and record.key == joint_key(self._cells)

    def _reference(self, tag: Tag, home: Repository, found: Manifest) -> Reference:
        digest = None if self._writer.dry_run else found.digest
        return Reference(
            target=self._cells[0].target,
            variant=self._cells[0].variant,
            arch=tag.cell.arch if tag.cell else None,
            tag=f"{home.address}:{tag.name}",
            digest=digest,
            image=digest and f"{home.address}@{digest}",
        )
