"""The errands on podman and buildah, and what it takes for them to build what BuildKit would."""

import secrets
from collections.abc import Sequence

from msgspec import structs

from imgcheck.building.errands import ErrandFailed, Errands, PatternSupport
from imgcheck.building.job import Job
from imgcheck.building.job_files import Listing
from imgcheck.building.workshop import Workshop
from imgcheck.config.lock import use_of
from imgcheck.dockerfile.recipe import Base, Recipe
from imgcheck.dockerfile.rewrite import Edit, adding_flag, naming_image
from imgcheck.engines.builder import BuildSpec, TransferFailed
from imgcheck.engines.containers.images import ToolImages
from imgcheck.engines.runtime import Launch
from imgcheck.stopping import Stop, holding


def errands_for(job: Job, shop: Workshop, stop: Stop) -> Errands:
    images = shop.engine.images
    return (
        BuildahErrands(job, shop, stop, images)
        if isinstance(images, ToolImages)
        else Errands(job, shop, stop)
    )


class BuildahErrands(Errands):
    reads_policy = False

    def __init__(self, job: Job, shop: Workshop, stop: Stop, images: ToolImages) -> None:
        super().__init__(job, shop, stop)
        self._images = images

    def has_named_contexts(self) -> bool:
        return True

    def takes_folders(self) -> bool:
        """They would read a folder's .containerignore, and mount it with no rules at all."""
        return False

    def can_export_cache(self) -> bool:
        return self._job.target.cache is not None and self._job.target.cache.type == "registry"

    def copy_patterns(self) -> PatternSupport:
        return "from-the-top" if self._images.tool.excludes_from_the_top else "from-the-source"

    def triggers_of(self, base: Base) -> Sequence[str]:
        image = self._shop.engine.runtime.inspect(self._id(base.image, base.platform))
        return image.triggers if image else ()

    def pinned(self, base: Base) -> str:
        """`written_as` pulls it."""
        return self._job.locked(base).image

    def digest_of(self, base: Base) -> str | None:
        return self._images.digest(self._id(base.image, base.platform))

    def has_apt(self, image: str, platform: str) -> bool:
        id = self._id(image, platform)

        def ask() -> bool:
            launch = Launch(image=id, command=("never-started",))
            with (
                self._shop.engine.runtime.container(launch) as files,
                files.fetch("/usr/bin/apt-get") as found,
            ):
                return found is not None

        return self._shop.once(("apt", id), ask, self._stop)

    def written_as(self, tag: str) -> str:
        """By its id. They look a name up in its registry first, and cache a step by its text."""
        if not tag.startswith(self._shop.registry):
            return self._id(tag, self._platform)
        if (image := self._shop.engine.runtime.inspect(tag)) is None:
            return tag
        self.shown[image.id] = tag.removeprefix(self._shop.registry)
        return image.id

    def pins(self, recipe: Recipe) -> list[Edit]:
        """A name holds one architecture at a time, and another cell may move it in mid-build."""
        edits = [
            naming_image(each.mention, self._id(self._job.locked(each.base).image, each.base.platform))
            for each in recipe.origins
        ]
        # Before buildah 1.44 a step stays cached when a stage that it mounts changes to another cached one.
        mounting = {step.line for step in recipe.steps if step.keyword == "RUN" and step.uses}
        fresh = f"--mount=type=secret,id=imgcheck-fresh-{secrets.token_hex(4)}"
        return edits + [
            adding_flag(run.instruction, fresh) for run in recipe.runs if run.instruction.line in mounting
        ]

    def adapted(self, spec: BuildSpec, recipe: Recipe | None) -> BuildSpec:
        # No step can be kept out of the cache by itself in a Dockerfile that could not be edited.
        return structs.replace(spec, no_cache=True) if recipe is None or spec.contexts else spec

    def ignore_rules(self, listing: Listing) -> bytes:
        """None are left to them, since they read some otherwise than BuildKit, and mount what they ignore."""
        if listing.rules_error:
            raise ErrandFailed(
                [f"ERROR: failed to solve: invalid .dockerignore: {listing.rules_error}".encode()]
            )
        return b""

    def _id(self, image: str, platform: str) -> str:
        def fetch() -> str:
            with holding(self._shop.once.lock(("base", image)), self._stop):
                held = None if fresh and "@" not in image else self._shop.engine.runtime.inspect(image)
                if held and platform.split("/")[1:2] == [held.architecture]:
                    return held.id
                try:
                    return self._images.pull_base(image, platform, self._stop)
                except TransferFailed as error:
                    step = f"[internal] load metadata for {image}"
                    log = [f"#1 {step}", f"#1 ERROR: pulling image: {error}"]
                    raise ErrandFailed([line.encode() for line in log], step) from None

        if image in self.shown:
            return image
        fresh = self._job.purpose == "publish"
        if "/" not in platform:
            platform = use_of(image, platform).platform  # They would take `amd64` for a system.
        id = self._shop.once(("base", image, platform, fresh), fetch, self._stop)
        self.shown[id] = image
        return id
