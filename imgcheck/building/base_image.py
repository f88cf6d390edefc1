"""The image that a cell's final stage starts from, as the engine has it."""

from imgcheck.arch import ARCHES
from imgcheck.building.buildah_errands import errands_for
from imgcheck.building.job import Job
from imgcheck.building.workshop import Workshop
from imgcheck.dockerfile.parser import parse
from imgcheck.dockerfile.resolver import Question, resolve
from imgcheck.dockerfile.rewrite import rewritten
from imgcheck.engines.builder import SILENT, BuildSpec
from imgcheck.engines.runtime import ImageFacts
from imgcheck.stopping import Stop


def base_image(image: str, platform: str, job: Job, shop: Workshop, stop: Stop) -> ImageFacts | None:
    """The outside image, pinned as for `job`. None if the engine does not give it.

    BuildKit keeps a base image to itself, so this builds an image that adds only a label to it.
    """
    errands, own_platform = errands_for(job, shop, stop), ARCHES[job.cell.arch].platform
    dockerfile = parse(f"FROM --platform={platform} {image}\nLABEL imgcheck.base=\n")
    recipe = resolve(dockerfile, Question(platform=own_platform, args={}), [errands.builder.platform])
    text = rewritten(dockerfile, errands.pins(recipe))

    def build() -> ImageFacts | None:
        (empty := shop.path("context")).mkdir()
        spec = BuildSpec(
            dockerfile=shop.write("Dockerfile", text),
            context=empty,
            platform=own_platform,
            output=(tag := shop.tag(shop.path("base").name)),
            # The cache may hold what the image's ONBUILD steps made in the cell's build, which had secrets.
            no_cache=True,
            network="none",
        )
        spec.ignore_file.touch()
        return shop.engine.runtime.inspect(tag) if errands.builder.build(spec, SILENT, stop).passed else None

    return shop.once(("base image", text, own_platform), build, stop)
