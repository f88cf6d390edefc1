"""Runs a publication, from its guard to its tags, showing it as it goes."""

import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from msgspec import structs

from imgcheck.ci.detection import as_detected, event_kind, overridden
from imgcheck.ci.occasion import Told, find_occasion
from imgcheck.ci.permission import demand_permission
from imgcheck.ci.trigger import Env
from imgcheck.cli.options import Flags
from imgcheck.cli.output import say
from imgcheck.cli.results import Ended
from imgcheck.cli.running import run_gate
from imgcheck.errors import ImgcheckError, Refused, UsageError
from imgcheck.git.standing import Standing
from imgcheck.model import Cell, Plan, RunResult, Write
from imgcheck.pipeline.jobs import require_no_sweeps
from imgcheck.pipeline.publication import Publication
from imgcheck.pipeline.releasing import release_of
from imgcheck.pipeline.timings import now
from imgcheck.planning.planner import Planned
from imgcheck.planning.publishable import publishable
from imgcheck.planning.scope import Request
from imgcheck.planning.stored import demand_planned, reopen
from imgcheck.planning.workspace import Workspace


class Order(NamedTuple):
    request: Request
    told: Told
    plan: Path | None
    join: bool
    dry_run: bool
    flags: Flags
    own_files: list[Path]
    """What imgcheck itself writes or reads does not make the work tree dirty."""


def run_publication(workspace: Workspace, order: Order, env: Env, reproduce: Callable[[Cell], str]) -> Ended:
    start, started = time.monotonic(), now()
    stored, reader = reopen(workspace, order.plan, env) if order.plan else (None, None)
    event = overridden(as_detected(env), env).event
    if stored:
        # A child pipeline does not know that it is part of a nightly run. The branch is not a plan's to say.
        event = structs.replace(event, kind=stored.event.kind, run=stored.event.run)
    if order.told.event:
        event = structs.replace(event, kind=event_kind(order.told.event, "--event: "))
    workspace.config()  # A mistake in it is the user's to mend, and no refusal.
    notes = []

    @contextmanager
    def noting_in_a_dry_run() -> Iterator[None]:
        try:
            yield
        except Refused as refusal:
            if not order.dry_run:
                raise
            notes.append(f"without --dry-run, {refusal.problem}")

    with noting_in_a_dry_run():
        demand_permission(workspace, env, event, order.own_files)
    standing = Standing(workspace.need_repo("publishing"))
    head, checked_out = standing.checked_out()
    event = structs.replace(event, head=head, branch=event.branch or checked_out)
    reader = reader or find_occasion(workspace, structs.replace(order.told, by_event=False), env)[1]
    wanted = publishable(reader, event, order.request)
    with noting_in_a_dry_run():
        require_no_sweeps(wanted.cells, reader)
    if stored and order.plan:
        if stored.event.branch not in (None, event.branch) and not order.dry_run:
            problem = (
                f"{order.plan} is for the branch {stored.event.branch}, and this run is for {event.branch}"
            )
            raise UsageError(problem, hint="make it again here with `imgcheck plan --format json`")
        for cell in wanted.cells:
            demand_planned(cell, stored, order.plan)

    def show(write: Write) -> None:
        if not order.dry_run and write.action != "push":
            say(f"{write.action} {write.reference}")

    release = release_of(event, reader, standing, workspace)
    if order.flags.no_cache:
        # The jobs of one CI run or plan share a generation. With neither, --join takes each cell's newest.
        shared = event.run or (stored.id if stored else None)
        release = structs.replace(release, rebuild_run=shared or (None if order.join else uuid.uuid4().hex))
    publication = Publication(reader.config, wanted, release, show, dry_run=order.dry_run)
    publication.notes += notes
    plan = Plan(
        id=stored.id if stored else None,
        key_version=release.key_version,
        event=event,
        time=f"{release.time:%Y-%m-%dT%H:%M:%SZ}",
        publish=True,
    )
    built, out = RunResult(status="passed"), order.flags.out
    if publication.missing and order.join:
        names = ", ".join(cell.id for cell in publication.missing)
        raise ImgcheckError(
            f"no registry has {names}, so no tag is written", hint="run `imgcheck publish --cell` for each"
        )
    if order.dry_run:
        built = publication.pretend_to_build()
    elif publication.missing:
        plan = structs.replace(plan, cells=publication.cells_for_the_engine())
        flags = order.flags._replace(no_cache=release.fresh_run is not None)
        built, out = run_gate(workspace, Planned(plan, reader, None), flags, reproduce, publication)
    result = publication.finish(built)
    return Ended(structs.replace(result, time=started, seconds=round(time.monotonic() - start, 2)), plan, out)
