"""One attempt at building a cell, from a temporary copy of its Dockerfile."""

import os
from collections.abc import Mapping
from pathlib import Path

from msgspec import Struct, structs

from imgcheck.arch import ARCHES
from imgcheck.building import apt
from imgcheck.building.apt import Tactics
from imgcheck.building.apt_steps import mounting
from imgcheck.building.buildah_errands import errands_for
from imgcheck.building.caches import cache_fields
from imgcheck.building.copy_patterns import pattern_edits
from imgcheck.building.errands import ErrandFailed
from imgcheck.building.job import Job
from imgcheck.building.job_files import Listing, UnkeyedInput
from imgcheck.building.provenance import labels_for
from imgcheck.building.secret_marks import has_unmarked_secrets, secret_marks
from imgcheck.building.secrets import secret_sources
from imgcheck.building.shortfalls import as_shortfall
from imgcheck.building.workshop import Workshop
from imgcheck.config.schema import Apt
from imgcheck.dockerfile.parser import DockerfileError, parse
from imgcheck.dockerfile.recipe import Base, Recipe, Run
from imgcheck.dockerfile.resolver import Question, UnknownStageError, has_dockers_syntax, resolve
from imgcheck.dockerfile.rewrite import Edit, adding_flag, naming_image, rewritten
from imgcheck.engines.builder import BuildOutcome, BuildSpec, Listener
from imgcheck.errors import InfrastructureError
from imgcheck.files import at_home
from imgcheck.model import Verdict
from imgcheck.stopping import Stop

_WITHOUT_MOUNTS = (":1.0", ":1.1", ":1.0.0", ":1.0.1", ":1.0.2", *(f":1.1.{patch}" for patch in range(8)))


class Options(Struct, frozen=True, kw_only=True):
    apt: Apt
    tactics: Tactics
    no_cache: bool


class CellBuild:
    """Make it after `prepare`, which may write the Dockerfile."""

    def __init__(self, job: Job, shop: Workshop, stop: Stop) -> None:
        self._job = job
        self._shop = shop
        self._stop = stop
        self._platform = ARCHES[job.cell.arch].platform
        self._errands = errands_for(job, shop, stop)
        self._text = job.files.dockerfile()
        self.tag = shop.tag(job.local_name())
        self.recipe: Recipe | None = None
        self.unreadable_line: int | None = None
        self.hardened = False
        """Whether the last attempt mounted anything for apt."""
        self._question = Question(
            platform=self._platform,
            args=job.args,
            stage=job.target.stage,
            contexts=job.target.contexts,
            triggers=job.triggers,
            images=job.target.images,
        )
        # What imgcheck cannot read goes to the engine as it is, and the engine says what is wrong.
        try:
            self._dockerfile = parse(self._text)
            if has_dockers_syntax(self._dockerfile, job.args):
                self.recipe = resolve(self._dockerfile, self._question, [self._errands.builder.platform])
        except DockerfileError as error:
            self.unreadable_line = error.line
        except UnknownStageError:
            pass

    @property
    def exports_cache(self) -> bool:
        return self._job.target.cache is not None and self._errands.can_export_cache()

    def judged(self, verdict: Verdict) -> Verdict:
        """With the blame moved to the engine, if it refused what a current one reads."""
        return as_shortfall(verdict, self._dockerfile, self._shop.engine) if self.recipe else verdict

    def attempt(self, options: Options, listener: Listener) -> BuildOutcome:
        try:
            spec = self._spec(options, listener)
        except ErrandFailed as failure:
            for line in failure.log:
                listener.on_line(line)
            return BuildOutcome(passed=False, failed_step=failure.step)
        own_names = {
            spec.dockerfile.name: self._job.dockerfile,
            self._shop.registry: "",
            **self._errands.shown,
        }
        swaps = [(os.fsencode(name), os.fsencode(shown)) for name, shown in own_names.items()]

        def tidied(line: bytes) -> bytes:
            for name, shown in swaps:
                line = line.replace(name, shown)
            return apt.ADDED_FLAGS.sub(b"", line)

        def tidied_name(name: str) -> str:
            return tidied(name.encode()).decode(errors="replace")

        tidy = Listener(
            lambda line: listener.on_line(tidied(line)), lambda name: listener.on_step(tidied_name(name))
        )
        outcome = self._errands.builder.build(spec, tidy, self._stop)
        return BuildOutcome(outcome.passed, outcome.failed_step and tidied_name(outcome.failed_step))

    def _spec(self, options: Options, listener: Listener) -> BuildSpec:
        job, target = self._job, self._job.target
        listener.on_step("looking at its bases and contexts")
        self._follow_triggers()
        tags, passed = self._contexts()
        images = {name: self._errands.written_as(tag) for name, tag in tags.items()}
        text, secrets = self._text, secret_sources(target, job.home)
        if self.recipe:
            edits = pattern_edits(self.recipe, job, self._errands, self._image_of)
            replaced = {(edit.instruction, edit.start) for edit in edits}
            edits += [
                naming_image(each, images[each.context])
                for each in self.recipe.mentions
                if each.instruction and each.word and each.context in images
                if (each.instruction, each.word.start) not in replaced
            ]
            edits += self._errands.pins(self.recipe)
            edits += secret_marks(self.recipe, job)
            hardening = self._hardening(self.recipe, options, images, secrets)
            self.hardened = bool(hardening)
            text = rewritten(self._dockerfile, [*edits, *hardening])
            for whole in (
                each.context
                for each in self.recipe.mentions
                if not each.instruction and each.context in images
            ):
                text += f"\n\nFROM {images[whole]} AS {whole}\n"
        cache_from, cache_to = cache_fields(job, can_export=self.exports_cache)
        listener.on_step("copying its context")
        listing = job.files.context(None, with_policy=self._errands.reads_policy)
        spec = BuildSpec(
            dockerfile=self._shop.write("Dockerfile", text),
            context=self._shop.context(listing, self._stop),
            platform=self._platform,
            output=self.tag,
            stage=target.stage,
            args=job.args,
            secret_args=job.secret_args,
            contexts=passed,
            secrets=secrets,
            ssh=tuple(_ssh(each, job.home) for each in target.ssh),
            network=target.network,
            no_cache=options.no_cache or has_unmarked_secrets(self.recipe, job),
            pull=self._must_pull(passed),
            labels=labels_for(job, self.recipe, self._errands),
            cache_from={} if options.no_cache else cache_from,
            cache_to=cache_to,
            stall_seconds=target.stall_seconds,
        )
        spec.ignore_file.write_bytes(self._errands.ignore_rules(listing))
        if (policy := job.files.policy()) is not None:
            Path(f"{spec.dockerfile}.rego").write_bytes(policy.encode(errors="surrogateescape"))
        return self._errands.adapted(spec, self.recipe)

    def _follow_triggers(self) -> None:
        """Adds the ONBUILD instructions of outside base images to the recipe. Planning cannot see those."""
        while self.recipe:
            known = self._question.base_triggers
            bases = [origin.base for origin in self.recipe.origins if origin.is_start]
            found = {base.image: tuple(self._errands.triggers_of(self._job.locked(base))) for base in bases}
            if not (new := {image: found[image] for image in found if found[image] and image not in known}):
                return
            question = structs.replace(self._question, base_triggers={**known, **new})
            try:
                recipe = resolve(self._dockerfile, question, [self._errands.builder.platform])
            except DockerfileError as error:
                raise UnkeyedInput(f"{min(new)}: {error.problem}", hint="use another base image") from None
            self._job.files.add_triggered(recipe, min(new))
            self._question, self.recipe = question, recipe

    def _must_pull(self, contexts: Mapping[str, str | Path]) -> bool:
        """No digest can be written into a Dockerfile that imgcheck cannot read."""
        if self.recipe or self._job.purpose != "publish":
            return False
        if any(str(source).startswith(self._shop.registry) for source in contexts.values()):
            raise InfrastructureError(
                f"{self._job.dockerfile} cannot be read, so it might be built on a local base image",
                hint="mend what `imgcheck plan` says of that file",
            )
        return True

    def _image_of(self, files: Path | Listing) -> str:
        return self._errands.written_as(self._errands.image_of(files))

    def _contexts(self) -> tuple[dict[str, str], dict[str, str | Path]]:
        """The named contexts to write into the Dockerfile as local images, and those to pass on."""
        job, recipe = self._job, self.recipe
        parents = {
            name: self._shop.registry + job.local_name(job.target.parents[name]) for name in job.triggers
        }
        parents |= {
            name: self._errands.pinned(Base(image, self._platform)) if job.purpose == "publish" else image
            for name, image in job.target.images.items()
            if not recipe or name in recipe.contexts
        }
        folders = {
            name: job.files.context(name)
            for name in job.target.folders
            if not recipe or name in recipe.contexts
        }
        if not parents and not folders:
            return {}, {}
        if recipe is None or recipe.contexts - {each.context for each in recipe.mentions}:
            if "syntax" not in self._text[:200].lower() and not self._errands.has_named_contexts():
                raise InfrastructureError(
                    f"this engine has no named contexts, and they cannot be written into {job.dockerfile}",
                    hint="mend what `imgcheck plan` says of that file, or use Docker 23 or newer",
                )
            wrapped, linked = self._folders(folders, by_frontend=not self._errands.has_named_contexts())
            return {}, {**parents, **wrapped, **linked}
        wrapped, linked = self._folders(folders)
        return parents | wrapped, linked

    def _folders(
        self, folders: Mapping[str, Listing], *, by_frontend: bool = False
    ) -> tuple[dict[str, str], dict[str, str | Path]]:
        """As images, or as they are. `by_frontend` is for a `# syntax=` that knows more than the engine."""
        if not folders or by_frontend or self._errands.takes_folders():
            return {}, {name: self._shop.context(files, self._stop) for name, files in folders.items()}
        return {name: self._errands.image_of(files) for name, files in folders.items()}, {}

    def _hardening(
        self, recipe: Recipe, options: Options, images: Mapping[str, str], secrets: dict[str, str | Path]
    ) -> list[Edit]:
        """Adds to `secrets` what the edits mount."""
        syntax = self._dockerfile.directives.get("syntax", "").partition("@")[0]
        if not options.tactics.on or syntax.endswith(_WITHOUT_MOUNTS):
            return []
        answers: dict[object, bool | None] = {}
        edits = []
        for run in mounting(recipe, self._job).runs:
            if run.base not in answers:
                answers[run.base] = self._has_apt(run, images)
            instruction, has_apt = run.instruction, answers[run.base]
            if has_apt or (
                has_apt is None and apt.MENTIONS_APT.search(instruction.text + instruction.heredocs)
            ):
                flags, name = apt.mounts(instruction.line, options.tactics, self._methods(options.apt))
                if name not in secrets:
                    secrets[name] = self._shop.write(
                        "apt", apt.settings(options.apt, instruction.line, options.tactics)
                    )
                edits.append(adding_flag(instruction, flags))
        return edits

    def _has_apt(self, run: Run, images: Mapping[str, str]) -> bool | None:
        """None if that cannot be told. Elsewhere the mount would leave an /etc/apt behind."""
        base = run.base
        if base is None or (base.context and base.context not in images):
            return None
        try:
            image = images[base.context] if base.context else self._job.locked(base).image
            return self._errands.has_apt(image, base.platform)
        except ErrandFailed:
            return None

    def _methods(self, settings: Apt) -> str | None:
        if not settings.mirrors:
            return None
        folder = self._shop.once("methods", lambda: apt.write_methods(self._shop), self._stop)
        return self._image_of(folder)


def _ssh(agent: str, root: Path) -> str:
    name, equals, paths = agent.partition("=")
    return name + equals + ",".join(str(at_home(root, path)) for path in paths.split(",") if path)
