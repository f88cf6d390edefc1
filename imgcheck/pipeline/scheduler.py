"""Runs cells side by side, each after its parents."""

import threading
import time
from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait

from imgcheck.building.job import Job
from imgcheck.building.secrets import Redactor, secret_sources
from imgcheck.building.workshop import open_workshop
from imgcheck.engines.engine import Engine
from imgcheck.files import at_home
from imgcheck.model import CellResult, RunResult, Status
from imgcheck.pipeline.cell import CellRun, RunOptions, unfinished
from imgcheck.pipeline.ordering import longest_first
from imgcheck.pipeline.progress import Progress
from imgcheck.pipeline.timings import now
from imgcheck.stopping import POLL_SECONDS


def run_jobs(
    jobs: Sequence[Job], engine: Engine, options: RunOptions, progress: Progress, interrupted: threading.Event
) -> RunResult:
    """`jobs` has parents before their children."""
    start, started = time.monotonic(), now()
    # Exports and checks mostly wait, so by default they keep no other cell from building.
    most_builds, most_cells = options.jobs or engine.jobs, options.jobs or 2 * engine.jobs
    redact = _redactor(jobs)
    parents = {parent for job in jobs for parent in job.cell.needs}
    cancelled = threading.Event()
    waiting = longest_first(jobs, options.recent_seconds, engine.runtime.arch)
    running: dict[Future[CellResult], CellRun] = {}
    results: dict[str, CellResult] = {}

    def has_room() -> bool:
        return len(running) < most_cells and sum(cell.is_building for cell in running.values()) < most_builds

    def finish(result: CellResult) -> None:
        results[result.id] = result
        progress.finished(result)
        if options.fail_fast and result.status == "failed":
            cancelled.set()

    with open_workshop(engine) as shop, ThreadPoolExecutor(most_cells) as pool:
        try:
            while waiting or running:
                if interrupted.is_set():
                    cancelled.set()
                for job in [job for job in waiting if all(need in results for need in job.cell.needs)]:
                    broken = [
                        need for need in job.cell.needs if results[need].status in ("failed", "skipped")
                    ]
                    if broken:
                        finish(unfinished(job, "skipped", f"{broken[0]}, which it is built on, did not pass"))
                    elif cancelled.is_set():
                        finish(unfinished(job, "cancelled", "it had not started"))
                    elif has_room():
                        cell = CellRun(job, shop, options, redact, progress)
                        running[pool.submit(cell.run, cancelled, is_parent=job.cell.id in parents)] = cell
                    else:
                        continue
                    waiting.remove(job)
                for future in wait(running, POLL_SECONDS, FIRST_COMPLETED).done:
                    del running[future]
                    finish(future.result())
        finally:
            cancelled.set()
    cells = tuple(results[job.cell.id] for job in jobs)
    passed = all(cell.status == "passed" for cell in cells)
    status: Status = "cancelled" if interrupted.is_set() else "passed" if passed else "failed"
    return RunResult(status=status, time=started, seconds=round(time.monotonic() - start, 2), cells=cells)


def _redactor(jobs: Sequence[Job]) -> Redactor:
    """One for all jobs, since a child's log can show what its parent kept."""
    redact = Redactor.of(
        (source for job in jobs for source in secret_sources(job.target, job.home).values()),
        (job.args[name] for job in jobs for name in job.secret_args),
    )
    if any(job.target.prepare for job in jobs):
        redact.watch(
            at_home(job.home, secret.file)
            for job in jobs
            for secret in job.target.secrets.values()
            if secret.file
        )
    return redact
