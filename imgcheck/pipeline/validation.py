"""Finds, while a change is planned, the mistakes in its configuration that would fail on main."""

from imgcheck.planning.planner import Planned
from imgcheck.planning.workspace import Workspace


def validate_config(workspace: Workspace, planned: Planned) -> None:
    """Raises UsageError. It needs no engine and asks no registry."""
    config = planned.head.config
    targets = [config.target(name, variant) for name in config.order for variant in config.variants]
    for target in targets:
        if target.allow_foreign or any(check.files for check in target.checks):
            from imgcheck.verifying.verify import check_the_checks

            check_the_checks(target, config.folder)
