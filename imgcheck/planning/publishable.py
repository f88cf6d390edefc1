"""The cells of a publishing run. What the registries lack decides what is built, not a diff or a rule."""

from msgspec import Struct, structs

from imgcheck.errors import UsageError
from imgcheck.model import Cell, Event, Reason
from imgcheck.planning.planner import cell_at
from imgcheck.planning.reading import InputReader
from imgcheck.planning.scope import Request, Spot, spots_in_scope


class Publishable(Struct, frozen=True):
    cells: tuple[Cell, ...]
    """Those asked for and their parents, parents first."""
    tagged: tuple[Cell, ...]
    """Those asked for, if that is every architecture of each."""


def publishable(reader: InputReader, event: Event, request: Request) -> Publishable:
    config, asked = reader.config, []
    named = bool(request.variants or request.cells)
    for spot in spots_in_scope(config, request):
        events = config.variants[spot.variant].events
        if named or events is None or event.kind in events:
            asked.append(spot)
    cells: dict[Spot, Cell] = {}

    def add(spot: Spot) -> Cell:
        if config.target(spot.target, spot.variant).arches is None:
            problem = f"{config.path.name}: publishing {spot.target} needs `arches`"
            raise UsageError(problem, hint='add arches = ["x86_64", "aarch64"], or those that you want')
        if spot not in cells:
            for parent in reader.inputs(*spot).parents:
                add(spot._replace(target=parent))
            cells[spot] = cell_at(reader, spot, (Reason(why="no registry has it"),))
        return cells[spot]

    # A tag may name an argument that the Dockerfile does not use.
    tagged = tuple(structs.replace(add(spot), args=reader.inputs(*spot).shown_args) for spot in asked)
    return Publishable(tuple(cells.values()), () if request.arches or request.cells else tagged)
