"""The repository's files that a `prepare` command may read, itself or through the scripts that it names."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

from imgcheck.dockerfile.patterns import PatternError
from imgcheck.git.conversion import LfsFile
from imgcheck.git.trees import PROGRAM, Folder, follow, merged
from imgcheck.planning.checkout import Place
from imgcheck.planning.contexts import Contexts
from imgcheck.planning.sources import taken

_WORD = re.compile(r"[\w.@+/*?-]+")
_QUOTED = re.compile(r"""["']([\w.@+/-]+(?: [\w.@+/-]+){1,8})["']""")
_COMMENT = re.compile(r"^[ \t]*#.*", re.MULTILINE)
_AFTER_A_VARIABLE = re.compile(r"\$\w+/([\w.@+/*?-]+)")
_FOLDER_ARGUMENT = re.compile(
    r"\b(?:tar|zip|cp|rsync|find|wheel|install)\b[^\n;&|]{0,200} \./?(?=[\s;&|)]|$)"
)
_SCRIPT = re.compile(r"(?:\.(?:sh|bash|zsh|py|pl|rb|[cm]?js|ts|mk))$")
_BUILD_TOOL = re.compile(
    r"""(?:^|[;&|(`"']|\b(?:then|do|else|exec|time|env|sudo|run|-m)\b)[ \t]{0,40}"""
    r"(?:\w{1,60}=\S{0,200} ){0,9}"
    r"(?:[\w./]{0,200}/)?(g?make|just|task|rake|cmake|meson|ninja|bazel(?:isk)?|mvnw?|gradlew?|ant|sbt|lein|cargo"
    r"|go|zig|swift|dotnet|mix|stack|cabal|npm|npx|yarn|pnpm|bun|deno|tsc|webpack|vite|uv|poetry|hatch|pdm|tox"
    r"|bundle|composer|hugo|mkdocs|goreleaser|buf|nix|python3? -m build|python3? setup\.py)(?![\w./=-])",
    re.MULTILINE,
)
"""A program that finds its inputs by itself."""


def files_read_by(command: str, contexts: Contexts) -> tuple[Folder, str | None]:
    """From the repository's root, less what git ignores and what `prepare` makes.

    Any word that is the path of a file or a folder counts, from the command's folder or from the script's.
    A build tool makes every file count, unless `paths` says what it reads. That tool's name comes second.
    """
    checkout = contexts.checkout
    root = checkout.unignored(contexts.view)
    found: dict[str, Folder] = {}
    scripts = [(command, checkout.folder)]
    for script, folder in scripts:
        text = _COMMENT.sub("", script)
        if not contexts.target.paths and (tool := _BUILD_TOOL.search(text)):
            return root, tool[1]
        for path in _paths(text, root, sorted({folder, checkout.folder})):
            if path not in found:
                with suppress(PatternError):
                    found[path] = taken(root, path, True, False, ())
                    place = follow(root, path)
                    if inner := _script(Place(place.path, place.entry)):
                        scripts.append((inner, posixpath.dirname(place.path)))
    return merged([root.holding({}), *found.values()]), None


def _paths(text: str, root: Folder, folders: Sequence[str]) -> Iterator[str]:
    """From the root. A word whose first name is not in one of `folders` is left out."""
    words = set(_WORD.findall(text)) | set(_QUOTED.findall(text))
    names = {word.lstrip("/") for word in words} | {f"{word.replace('.', '/')}.py" for word in words}
    # What a variable holds is unknown, so `$HERE/lib.sh` is tried as `lib.sh`.
    names.update(_AFTER_A_VARIABLE.findall(text))
    names = {name for name in names if name.strip("./*?")} | (
        {"."} if _FOLDER_ARGUMENT.search(text) else set()
    )
    for folder in folders:
        entry = follow(root, folder).entry
        known = {".", "..", *(entry.entries if isinstance(entry, Folder) else ())}
        for name in sorted(names):
            first, path = name.partition("/")[0], posixpath.normpath(posixpath.join(folder, name))
            if (first in known or "*" in first or "?" in first) and path.partition("/")[0] != "..":
                yield path


def _script(place: Place) -> str | None:
    """The text of a file that may name other files. What Git LFS holds is large, and may not be fetched."""
    entry = place.entry
    if (
        entry is None
        or isinstance(entry, LfsFile)
        or not (entry.mode == PROGRAM or _SCRIPT.search(place.path))
    ):
        return None
    text = place.text
    return None if text is None or "\0" in text else text
