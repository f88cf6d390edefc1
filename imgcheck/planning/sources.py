"""The files that a COPY, an ADD or a bind mount takes from a build context."""

import re
from functools import lru_cache

from imgcheck.dockerfile.ignore import dropping, keeping
from imgcheck.dockerfile.patterns import Rule, matcher, name_tokens
from imgcheck.dockerfile.recipe import at_pivot, clamp
from imgcheck.git.trees import SUBMODULE, Entry, Folder, follow

_WILDCARD = re.compile(r"(?:\\.|[^\\*?\[])*[*?\[]", re.DOTALL)


@lru_cache(maxsize=8192)
def taken(context: Folder, path: str, wildcards: bool, parents: bool, excludes: tuple[str, ...]) -> Folder:
    """`context`, cut down to what the source names and the symlinks that lead there."""
    path, below = at_pivot(path) if parents else (path, "")
    found: dict[str, Entry | None] = {}
    for match in _matches(context, clamp(path)) if wildcards else [clamp(path)]:
        place = follow(context, match)
        entry = place.entry
        if isinstance(entry, Folder):
            if clamp(below):
                entry = entry.sift(keeping(clamp(below)))
            entry = entry.sift(dropping(excludes))
        found |= place.links
        if entry is not None:
            found[place.path] = entry
    whole = found.pop("", None)
    return (whole if isinstance(whole, Folder) else context.holding({})).graft(found)


def _matches(context: Folder, pattern: str) -> list[str]:
    """Symlinks are followed before the first wildcard, and not after it."""
    names = pattern.split("/")
    first = next((index for index, name in enumerate(names) if _WILDCARD.match(name)), None)
    if first is None:
        return [pattern]
    start = "/".join(names[:first])
    place = follow(context, start)
    reached = {start: place.entry}
    for name in names[first:]:
        wanted = matcher([Rule(name_tokens(name), keeps=True)], default=False)
        previous, reached = reached, {}
        for path, entry in previous.items():
            if isinstance(entry, Folder):
                prefix = f"{path}/" if path else ""
                reached |= {
                    prefix + each: child for each, child in entry.entries.items() if wanted.keeps(each)
                }
            elif entry is not None and entry.mode == SUBMODULE:
                reached[path] = entry
    return list(reached)
