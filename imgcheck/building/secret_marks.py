"""Keeps a layer that was built without a secret from serving a build that has the secret.

An engine's cache key holds a secret mount's id, and not whether the secret was given.
"""

import hashlib

from imgcheck.building.job import Job
from imgcheck.building.secret_values import missing_secrets
from imgcheck.dockerfile.recipe import Recipe
from imgcheck.dockerfile.rewrite import Edit, adding_flag


def secret_marks(recipe: Recipe, job: Job) -> list[Edit]:
    """Gives each step that mounts a secret one more mount, whose id stands for the secrets at hand.

    Nothing supplies that mount, so the step does not see it.
    """
    if not (present := job.mounted_secrets - missing_secrets(job.target, job.home)):
        return []
    mark = hashlib.sha256(ascii(sorted(present)).encode()).hexdigest()[:12]
    return [
        adding_flag(run.instruction, f"--mount=type=secret,id=imgcheck-with-{mark}")
        for run in recipe.runs
        if any("secret" in mount.value.lower() for mount in run.instruction.flag("mount"))
    ]


def has_unmarked_secrets(recipe: Recipe | None, job: Job) -> bool:
    """Whether an image that is to be published has a step that mounts a secret and that cannot be edited."""
    if job.purpose != "publish" or not job.target.secrets:
        return False
    own = {run.instruction.line for run in recipe.runs} if recipe else set()
    return recipe is None or any(
        step.keyword == "RUN" and step.line not in own and "secret" in step.written for step in recipe.steps
    )
