"""Takes verified cells from one registry to all, and then gives them their tags."""

import os
from collections.abc import Sequence

from imgcheck.config.schema import Publish
from imgcheck.model import Cell, Reference
from imgcheck.publishing.cell_tags import time_of
from imgcheck.publishing.index import make_index
from imgcheck.publishing.release import Release
from imgcheck.publishing.stock import Held, Stock
from imgcheck.publishing.tagging import Tagger
from imgcheck.publishing.tags import Tag, by_index, require_distinct, tags_for
from imgcheck.publishing.writer import Writer


class Shipment:
    def __init__(
        self, tagged: Sequence[Cell], stock: Stock, settings: Publish, release: Release, writer: Writer
    ) -> None:
        """`tagged` has every architecture of the targets and variants that get tags."""
        self._stock = stock
        self._settings = settings
        self._release = release
        self._writer = writer
        self._groups = [
            (cells, Tagger(cells, stock.homes(cells[0]), release, writer)) for cells in by_index(tagged)
        ]

    def look_for_conflicts(self) -> None:
        require_distinct(
            (home.address, tag)
            for cells, _ in self._groups
            for tag in self._tags(cells)
            for home in self._stock.homes(cells[0])
        )
        for cells, tagger in self._groups:
            tagger.look_for_conflicts(self._tags(cells))

    def spread(self, held: Held) -> None:
        """Copies a cell to each registry that lacks it."""
        for home in self._stock.homes(held.cell):
            if home is held.source:
                continue
            name, digest = str(held.tag), held.manifest.digest
            found = self._writer.read(home, name)
            found = found or self._writer.store("copy", home, name, held.manifest, held.source)
            # Two runs may have built this cell at once. An index needs the image, not its tag.
            if found.digest != digest and not self._writer.read(home, digest):
                self._writer.store("copy", home, digest, held.manifest, held.source)

    def tag(self) -> list[Reference]:
        """Moving tags come last, so that each leads to something that has its fixed tags."""
        references: list[Reference] = []
        work = []
        for cells, tagger in self._groups:
            images = [self._stock.held[cell.id] for cell in cells]
            tags = self._tags(cells)
            fixed = [tag.name for tag in tags if tag.kind != "moving-tags"]
            index = make_index(
                [(each, each.source.labels(each.manifest)) for each in images], self._release, fixed
            )
            work += [(tag, tagger, index) for tag in tags]
        for tag, tagger, index in sorted(work, key=lambda each: each[0].kind == "moving-tags"):
            ours = self._stock.held[tag.cell.id].manifest if tag.cell else index
            references += (
                tagger.move(tag, index, ours) if tag.kind == "moving-tags" else tagger.write_once(tag, ours)
            )
        return references

    def _tags(self, cells: Sequence[Cell]) -> list[Tag]:
        time = self._release.time
        if self._release.nightly_run:
            # From its images, so that a re-run on the next day gives the same tags.
            held = [self._stock.held.get(cell.id) for cell in cells]
            time = time_of(
                max((each.tag.generation if each else self._stock.generation).number for each in held)
            )
        return tags_for(cells, self._settings, self._release, time, os.environ)
