"""Exports the layer cache of a cell that has credentials, once its image is known to hold none."""

from msgspec import structs

from imgcheck.building.job import Job
from imgcheck.building.secret_marks import has_unmarked_secrets
from imgcheck.building.secrets import Redactor
from imgcheck.building.workshop import Workshop
from imgcheck.config.schema import Settings
from imgcheck.engines.runtime import ImageFacts
from imgcheck.pipeline.attempts import Attempts
from imgcheck.pipeline.lineage import Lineage
from imgcheck.pipeline.log import open_log
from imgcheck.stopping import Stop


def export_cache(
    job: Job,
    image: ImageFacts,
    first: Attempts,
    lineage: Lineage,
    shop: Workshop,
    settings: Settings,
    redact: Redactor,
    stop: Stop,
) -> str | None:
    """Builds the cell again from the engine's own cache, this time exporting. Returns why that was not done.

    Only the image's layers were scanned, so those of other stages are left out unless the user set `mode`.
    """
    cache = job.target.cache
    assert cache is not None
    if has_unmarked_secrets(first.recipe, job):
        return "its steps would run again, and make layers that were not scanned"
    if "mode" not in cache.options:
        if shop.engine.name != "docker" and lineage.has_other_stages:
            return (
                f"{shop.engine.name} would export the other stages too, which may hold a secret; "
                'if they hold none, set the cache\'s options = { mode = "max" }'
            )
        cache = structs.replace(cache, options={**cache.options, "mode": "min"})
        job = structs.replace(job, target=structs.replace(job.target, cache=cache))
    with open_log(shop.path("log"), redact, _ignore) as log:
        attempts = Attempts(
            job, shop, settings, no_cache=False, log=log, stop=stop, on_step=_ignore, on_note=_ignore
        )
        attempts.tactics = first.tactics  # With other settings for apt, steps would run again.
        verdict = attempts.run()
    # If a step ran again, the tag names another image. The cells built on this one need the checked one.
    shop.engine.images.tag(image.id, shop.tag(job.local_name()))
    return verdict.summary if verdict else None


def _ignore(_: object) -> None:
    pass
