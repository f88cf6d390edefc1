"""Builds failed cells at the base commit, to tell whether the change is what broke them."""

import tempfile
import threading
from contextlib import suppress
from pathlib import Path

from msgspec import structs

from imgcheck.engines.engine import Engine
from imgcheck.errors import UsageError
from imgcheck.git.history import History
from imgcheck.git.repo import Repo
from imgcheck.model import Cell, CellResult, RunResult, Verdict
from imgcheck.pipeline.cell import RunOptions
from imgcheck.pipeline.jobs import jobs_for
from imgcheck.pipeline.progress import Progress
from imgcheck.pipeline.scheduler import run_jobs
from imgcheck.planning.planner import Planned, cell_at
from imgcheck.planning.reading import InputReader
from imgcheck.planning.scope import Spot


def cells_to_recheck(result: RunResult, planned: Planned) -> list[Cell]:
    """Those that the change may have broken and that the base has, as they are there, after their parents."""
    found: dict[str, Cell] = {}

    def add(base: InputReader, spot: Spot) -> None:
        if spot.id in found:
            return
        for parent in base.inputs(*spot).parents:
            add(base, spot._replace(target=parent))
        found[spot.id] = cell_at(base, spot, ())

    for cell, outcome in zip(planned.plan.cells, result.cells, strict=True):
        if planned.comparison and outcome.verdict and outcome.verdict.blame in ("code", "unknown"):
            base = planned.comparison.base
            if cell.target in base.config.settings.targets and cell.variant in base.config.variants:
                with suppress(UsageError):
                    add(base, Spot(cell.target, cell.arch, cell.variant))
    return list(found.values())


def rechecked(
    result: RunResult,
    cells: list[Cell],
    planned: Planned,
    *,
    repo: Repo,
    engine: Engine,
    options: RunOptions,
    progress: Progress,
    interrupted: threading.Event,
) -> RunResult:
    assert planned.comparison is not None
    assert planned.plan.event.base is not None
    base = planned.comparison.base
    (out := options.out / "base").mkdir(exist_ok=True)
    options = RunOptions(settings=base.config.settings, out=out, jobs=options.jobs)
    with tempfile.TemporaryDirectory(prefix="imgcheck-run-") as scratch:
        History(repo).write_out(planned.plan.event.base, tree := Path(scratch, "base"))
        jobs = jobs_for(cells, base, tree / base.checkout.folder)
        before = {cell.id: cell for cell in run_jobs(jobs, engine, options, progress, interrupted).cells}
    return structs.replace(
        result,
        status="cancelled" if interrupted.is_set() else result.status,
        cells=tuple(
            structs.replace(cell, verdict=_compared(cell.verdict, before[cell.id]))
            if cell.verdict and cell.id in before
            else cell
            for cell in result.cells
        ),
    )


def _compared(verdict: Verdict, before: CellResult) -> Verdict:
    if before.status == "passed":
        return structs.replace(verdict, at_base="passed")
    if before.verdict is None:
        return verdict
    # The same instruction may have another number at the base.
    one, other = (
        (each.kind, (each.step or each.summary).partition("] ")[2] or each.summary)
        for each in (verdict, before.verdict)
    )
    return structs.replace(verdict, at_base="failed" if one == other else "failed-otherwise")
