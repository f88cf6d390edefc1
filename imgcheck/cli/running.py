"""Runs a plan on the engine, showing it as it goes, until it ends or a signal comes."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from imgcheck.building.job import Purpose
from imgcheck.ci.detection import in_ci
from imgcheck.cli.options import Flags
from imgcheck.cli.output import say
from imgcheck.engines.engine import connect
from imgcheck.files import made, write_all
from imgcheck.model import Cell, RunResult
from imgcheck.pipeline.base_checks import set_apart, with_base_checks
from imgcheck.pipeline.cell import RunOptions
from imgcheck.pipeline.circumstances import with_circumstances
from imgcheck.pipeline.jobs import jobs_for
from imgcheck.pipeline.ordering import recent_seconds
from imgcheck.pipeline.out import run_folder
from imgcheck.pipeline.publication import Publication
from imgcheck.pipeline.recheck import cells_to_recheck, rechecked
from imgcheck.pipeline.scheduler import run_jobs
from imgcheck.planning.planner import Planned
from imgcheck.planning.workspace import Workspace
from imgcheck.reporting.plans import headline
from imgcheck.reporting.progress import showing
from imgcheck.reporting.text import as_json
from imgcheck.verifying.verify import check_the_checks


@contextmanager
def catching_signals() -> Iterator[threading.Event]:
    """Meanwhile a signal only sets the event, so that nothing is cut short while it cleans up."""
    interrupted = threading.Event()
    wanted = [
        each
        for each in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
        if signal.getsignal(each) != signal.SIG_IGN
    ]
    before = {each: signal.signal(each, lambda *_: interrupted.set()) for each in wanted}
    try:
        yield interrupted
    finally:
        for each, handler in before.items():
            signal.signal(each, handler)


def run_gate(
    workspace: Workspace,
    planned: Planned,
    flags: Flags,
    reproduce: Callable[[Cell], str],
    publication: Publication | None = None,
) -> tuple[RunResult, Path]:
    """The result, and the folder with its logs."""
    config, ci = planned.head.config, in_ci(os.environ)
    purpose: Purpose = "publish" if publication else "gate" if ci else "local"
    jobs = jobs_for(planned.plan.cells, planned.head, config.folder, purpose)
    jobs = list(map(publication.dressed, jobs)) if publication else jobs
    for job in jobs:
        check_the_checks(job.target, job.root)
    if publication:
        publication.check_logins()
    if flags.out:
        # A later job must not take an earlier run's files for this one's.
        for name in ("results.json", "junit.xml"):
            (made(flags.out) / name).unlink(missing_ok=True)
    export = made(flags.export) if flags.export else None
    if export:
        for job in jobs:
            (export / f"{job.cell.id}.tar").unlink(missing_ok=True)
    engine = connect(flags.engine, to_build=True, builders=config.builders)
    options = RunOptions(
        settings=config.settings,
        out=made(flags.out) if flags.out else run_folder(config.folder),
        jobs=flags.jobs,
        no_cache=flags.no_cache,
        fail_fast=flags.fail_fast,
        load=flags.load,
        export=export,
        strict=ci or publication is not None,
        courier=publication.courier(engine.images) if publication else None,
        recent_seconds=recent_seconds(config.folder),
    )
    say(*headline(planned.plan))
    write_all({options.out / "plan.json": as_json(planned.plan).encode()})
    with catching_signals() as interrupted:
        with (
            with_base_checks(jobs, planned) as jobs,
            showing([job.cell.id for job in jobs], live=not ci) as progress,
        ):
            result = set_apart(run_jobs(jobs, engine, options, progress, interrupted), jobs)
        if interrupted.is_set():
            return result, options.out
        result = with_circumstances(result, planned, workspace.repo, reproduce)
        if flags.recheck_base and workspace.repo and (cells := cells_to_recheck(result, planned)):
            say("Building what failed at the base commit")
            with showing([cell.id for cell in cells], live=not ci) as progress:
                result = rechecked(
                    result,
                    cells,
                    planned,
                    repo=workspace.repo,
                    engine=engine,
                    options=options,
                    progress=progress,
                    interrupted=interrupted,
                )
    return result, options.out
