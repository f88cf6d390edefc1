"""Where podman and buildah would copy or mount files that BuildKit leaves out, and that select no cell."""

import re
from collections import defaultdict
from itertools import permutations

from imgcheck.dockerfile.ignore import as_matched
from imgcheck.dockerfile.parser import Instruction
from imgcheck.dockerfile.recipe import Recipe, Source, at_pivot, clamp
from imgcheck.dockerfile.rewrite import Edit, adding_flag


def overrules_ignoring(source: Source) -> bool:
    """They mount a context with its ignored files, and add `--exclude` to its rules."""
    written = [flag.value for flag in source.copy.flag("exclude")] if source.copy else source.excludes
    brings_back = any(each.lstrip().startswith("!") or "$" in each for each in written)
    return not source.context and (source.verb == "RUN" or brings_back)


def excludes_from_the_top(recipe: Recipe) -> list[Edit]:
    """Adds each pattern again below each source, for a buildah that matches from the top of the context."""
    copies: dict[Instruction, list[Source]] = defaultdict(list)
    for source in recipe.sources:
        if source.copy and source.excludes:
            copies[source.copy].append(source)
    return [
        adding_flag(copy, " ".join(map(_flag, patterns)))
        for copy, sources in copies.items()
        if (patterns := _patterns(sources))
    ]


def _patterns(sources: list[Source]) -> list[str]:
    """Empty where they could drop a file that belongs in the image."""
    patterns = as_matched(sources[0].excludes)
    folders = list(dict.fromkeys(map(_start, sources)))
    if any(each.startswith("!") for each in patterns) or any(map(_may_hold, permutations(folders, 2))):
        return []
    inner = [each for each in patterns if each.split("/")[0] not in ("", ".", "..")]
    return [f"{folder}/{each}" for folder in folders if folder for each in inner]


def _start(source: Source) -> str:
    """The folder from which BuildKit matches. In a source, `**` goes no deeper than `*`."""
    return re.sub(r"\*+", "*", clamp(at_pivot(source.path)[0] if source.parents else source.path))


def _may_hold(pair: tuple[str, ...]) -> bool:
    outer, inner = (folder.split("/") if folder else [] for folder in pair)
    alike = (
        one == other or re.search(r"[*?\[]", one + other) for one, other in zip(outer, inner, strict=False)
    )
    return len(outer) < len(inner) and all(alike)


def _flag(pattern: str) -> str:
    return "--exclude=" + re.sub(r"""[\s"'\\]""", r"\\\g<0>", pattern)
