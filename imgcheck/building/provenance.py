"""For an image that is to be published: the labels that say what it is."""

from imgcheck.building.errands import Errands
from imgcheck.building.job import Job
from imgcheck.dockerfile.recipe import Recipe

_BASE = "org.opencontainers.image.base."


def labels_for(job: Job, recipe: Recipe | None, errands: Errands) -> dict[str, str]:
    """The Dockerfile's own labels win. An image that is built on a target inherits that one's base."""
    labels = dict(job.labels or {})
    if not labels or recipe is None:
        return labels
    if (base := recipe.base) and not base.context:
        digest = job.locked(base).image.partition("@")[2] or errands.digest_of(base)
        labels |= {f"{_BASE}name": base.image.partition("@")[0], f"{_BASE}digest": digest or ""}
    written = " ".join(step.text for step in recipe.steps if step.keyword == "LABEL")
    return {
        name: value for name, value in labels.items() if name not in written or name.startswith("imgcheck.")
    }
