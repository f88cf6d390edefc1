"""Finds the files that git ignores and that a wider source would sweep into a build, such as a `.env`."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

from imgcheck.dockerfile.patterns import PatternError
from imgcheck.dockerfile.recipe import Source
from imgcheck.git.disk import DiskFile
from imgcheck.git.trees import LINK, Entry, Folder, walk
from imgcheck.planning.contexts import Context, Contexts
from imgcheck.planning.pathfilter import path_filter
from imgcheck.planning.sources import taken


def is_ignored(entry: Entry) -> bool:
    return isinstance(entry, DiskFile) and entry.is_ignored


def swept_in(contexts: Contexts, sources: Iterable[Source]) -> Iterator[tuple[Source, list[str]]]:
    """Each source that sweeps in such files, with their paths from the repository's root."""
    generated = path_filter(contexts.target.generated, contexts.checkout.folder)
    for source in sources:
        if (context := contexts.open(source.context)) is None:
            continue
        ignored = (path for path, entry in walk(context.take_at_least(source)) if is_ignored(entry))
        paths = [path for path in map(context.from_root, ignored) if not generated.keeps(path)]
        if paths and not _names_only_ignored_files(context, source):
            yield source, sorted(paths)


def _names_only_ignored_files(context: Context, source: Source) -> bool:
    """Such a source, as in `COPY target/*.jar`, is there for what git ignores."""
    with suppress(PatternError):
        named = taken(context.whole, source.path, source.wildcards, source.parents, ())
        files = (entry for _, entry in walk(named) if not isinstance(entry, Folder) and entry.mode != LINK)
        return all(map(is_ignored, files))
    return False
