"""The targets that a cell is built on, and the steps and the base image that its image comes from."""

from collections.abc import Iterator
from functools import cached_property

from imgcheck.building.attempt import CellBuild
from imgcheck.building.base_image import base_image
from imgcheck.building.job import Job
from imgcheck.building.workshop import Workshop
from imgcheck.dockerfile.recipe import Recipe, Step
from imgcheck.engines.runtime import ImageFacts
from imgcheck.stopping import Stop


class Lineage:
    """Make one for every cell as it starts. That is how a later cell finds the jobs of its parents."""

    def __init__(self, job: Job, shop: Workshop, stop: Stop) -> None:
        self._job = job
        self._shop = shop
        self._stop = stop
        self._started: dict[str, Job] = shop.once("started jobs", dict, stop)
        self._started[job.cell.id] = job

    @cached_property
    def jobs(self) -> list[Job]:
        """The cell's own job and those of all its ancestors, nearest first."""
        ids, seen = [self._job.cell.id], {self._job.cell.id}
        for id in ids:
            ids += (new := [need for need in self._started[id].cell.needs if need not in seen])
            seen.update(new)
        return [self._started[id] for id in ids]

    @cached_property
    def base(self) -> ImageFacts | None:
        """The outside image below all parents, or the nearest parent that allows a secret in its image."""
        for job, recipe in self._chain:
            if job is not self._job and any(secret.allow_in_image for secret in job.target.secrets.values()):
                return self._shop.engine.runtime.inspect(self._shop.registry + job.local_name())
            if recipe and (base := recipe.base):
                image = job.target.images.get(base.context) if base.context else base.image
                if image:
                    return base_image(image, base.platform, job, self._shop, self._stop)
        return None

    @property
    def has_other_stages(self) -> bool:
        """Whether the build may make layers that are not in the image."""
        recipe = self._chain[0][1]
        return not recipe or not {step.stage for step in recipe.steps if step.stage} <= _final_stages(recipe)

    def step(self, keyword: str, later: int) -> tuple[Job, Step] | None:
        """The step of the image that has this keyword and `later` such steps after it."""
        steps = [found for found in self._steps_backwards() if found[1].keyword == keyword]
        return steps[later] if later < len(steps) else None

    def _steps_backwards(self) -> Iterator[tuple[Job, Step]]:
        for job, recipe in self._chain:
            if recipe:
                stages = _final_stages(recipe)
                yield from ((job, step) for step in reversed(recipe.steps) if step.stage in stages)

    @cached_property
    def _chain(self) -> list[tuple[Job, Recipe | None]]:
        """The cell, the parent that its final stage starts from, that parent's parent, and so on."""
        by_target = {job.cell.target: job for job in self.jobs}
        chain: list[tuple[Job, Recipe | None]] = []
        job: Job | None = self._job
        while job:
            chain.append((job, recipe := self._recipe(job)))
            context = recipe.base.context if recipe and recipe.base else None
            job = by_target.get(job.target.parents.get(context or "", ""))
        return chain

    def _recipe(self, job: Job) -> Recipe | None:
        try:
            return CellBuild(job, self._shop, self._stop).recipe
        except FileNotFoundError:  # The parent was pulled, so `prepare` did not write its Dockerfile.
            return None


def _final_stages(recipe: Recipe) -> set[str]:
    """The final stage, and the stages that it starts from."""
    starts = {step.stage: step.uses for step in recipe.steps if step.keyword == "FROM" and step.stage}
    stages = list(starts)[-1:]
    for stage in stages:
        stages += starts.get(stage, ())
    return set(stages)
