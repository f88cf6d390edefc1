"""The cells of a publishing run. What the registries lack decides what is built, not a diff or a rule."""

import threading
from collections.abc import Iterable

from msgspec import Struct, structs

from imgcheck.errors import InfrastructureError, UsageError
from imgcheck.git.standing import Standing
from imgcheck.model import Cell, Event, Reason
from imgcheck.planning.changes import Comparison
from imgcheck.planning.planner import cell_at
from imgcheck.planning.reading import InputReader
from imgcheck.planning.scope import Request, Spot, spots_in_scope
from imgcheck.planning.why import holds
from imgcheck.planning.workspace import Workspace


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


def demand_whole_inputs(cells: Iterable[Cell], reader: InputReader, standing: Standing) -> None:
    """A key stands for what git has, so an image made without some of that would pass for the real one."""
    absent = standing.not_checked_out()
    for cell in cells:
        feeds = reader.inputs(cell.target, cell.arch, cell.variant).feeds.values()
        for path, command in absent.items():
            if any(holds(feed, path) for feed in feeds):
                raise UsageError(f"{path} feeds {cell.id}, and is not checked out", hint=f"run `{command}`")


class InputWatch:
    """The engine reads the work tree when a cell starts, which can be long after its key was made."""

    def __init__(self, workspace: Workspace, reader: InputReader) -> None:
        self._workspace = workspace
        self._reader = reader
        self._lock = threading.Lock()

    def demand_unchanged(self, cell: Cell) -> None:
        workspace, before = self._workspace, self._reader
        with self._lock:
            head = Standing(workspace.need_repo("publishing")).checked_out()[0]
            now = InputReader(workspace.on_disk(head, before.config), before.run)
            spot = cell.target, cell.arch, cell.variant
            if now.inputs(*spot).key != cell.key:
                paths = [path for change in Comparison(before, now).changes(*spot) for path in change.paths]
                raise InfrastructureError(
                    f"{min(paths, default='an input')} changed during the run, so {cell.id} is not pushed",
                    hint="leave the work tree alone while it publishes, and keep --out outside the contexts",
                )
