"""`imgcheck ci`."""

import os

from msgspec import structs

from imgcheck.cli import options


def ci(
    base: options.Base = None,
    label: options.Labels = None,
    event: options.Event = None,
    build_arg: options.BuildArgs = None,
    jobs: options.Jobs = None,
    no_cache: options.NoCache = False,
    fail_fast: options.FailFast = False,
    recheck_base: options.RecheckBase = False,
    export: options.Export = None,
    no_comment: options.NoComment = False,
    out: options.Out = None,
    junit: options.Junit = None,
    engine: options.Engine = None,
    config: options.Config = None,
    config_from: options.ConfigFrom = None,
    style: options.Output = options.Format.text,
) -> None:
    """Do in one job what the event calls for: build a change, or publish main, and report."""
    from imgcheck.ci.occasion import Told, find_occasion
    from imgcheck.ci.permission import with_right_to_publish
    from imgcheck.cli.results import conclude, run_build
    from imgcheck.pipeline.out import files_of_a_run
    from imgcheck.pipeline.validation import validate_config
    from imgcheck.planning.planner import make_plan
    from imgcheck.planning.scope import Request
    from imgcheck.planning.workspace import open_workspace

    flags = options.Flags(
        jobs, no_cache, fail_fast, out, options.engine_name(engine), recheck_base, export=export
    )
    told = Told(base=base, event=event, labels=label or (), args=options.build_args(build_arg))
    own_files = [*filter(None, [junit]), *(files_of_a_run(out) if out else ())]
    with open_workspace(config, config_from) as workspace:
        occasion, reader = find_occasion(workspace, told, os.environ)
        planned = make_plan(workspace, reader, occasion, Request())
        validate_config(workspace, planned)
        if occasion.event.kind != "local":
            planned = with_right_to_publish(workspace, planned, os.environ, own_files, insist=True)
        reproduce = options.reproducer(config, build_arg, workspace)
        if planned.plan.publish:
            from imgcheck.cli.publishing import Order, run_publication

            order = Order(
                Request(), told, plan=None, join=False, dry_run=False, flags=flags, own_files=own_files
            )
            ended = run_publication(workspace, order, os.environ, reproduce)
            plan = structs.replace(ended.plan, outputs=planned.plan.outputs, weakened=planned.plan.weakened)
            ended = ended._replace(plan=plan)
        else:
            ended = run_build(workspace, planned, flags, reproduce)
    conclude(ended, junit, style, is_part=False, comment=not no_comment)
