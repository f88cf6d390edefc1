"""What the registries hold already, for a plan."""

from collections.abc import Iterable

from imgcheck.config.config import Config
from imgcheck.model import Cell
from imgcheck.publishing.destinations import Destinations
from imgcheck.publishing.release import Release
from imgcheck.publishing.stock import Stock
from imgcheck.registry.repository import Repository
from imgcheck.stopping import Stop


def held_references(cells: Iterable[Cell], config: Config, release: Release) -> dict[str, str]:
    """By digest, the published image of each cell that has one for its very key."""
    stock = Stock(list(cells), Destinations(config, Stop(), actions="pull"), release, Repository.tags)
    return {name: held.reference for name, held in stock.held.items()}
