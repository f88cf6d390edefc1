"""The repository's files that a `prepare` command names, itself or through the scripts that it names."""

import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress

from imgcheck.dockerfile.patterns import PatternError
from imgcheck.git.trees import PROGRAM, Folder, follow, merged
from imgcheck.planning.checkout import Place
from imgcheck.planning.contexts import Contexts
from imgcheck.planning.sources import taken

_WORD = re.compile(r"[\w.@+/*?-]+")
_QUOTED = re.compile(r"""["']([\w.@+/-]+(?: [\w.@+/-]+){1,8})["']""")
_COMMENT = re.compile(r"^[ \t]*#.*", re.MULTILINE)
_FOLDER_ARGUMENT = re.compile(r"(?<=[^\s;&|(]) +\./?(?=[\s;&|)]|$)")
_SCRIPT = re.compile(r"(?:\.(?:sh|bash|zsh|py|pl|rb|[cm]?js|ts|mk)|[Mm]akefile|[Jj]ustfile|package\.json)$")
_READ_BY = {
    "make": ("GNUmakefile", "Makefile", "makefile"),
    "just": ("justfile", "Justfile"),
    "npm": ("package.json", "package-lock.json"),
    "yarn": ("package.json", "yarn.lock"),
    "pnpm": ("package.json", "pnpm-lock.yaml"),
}
"""The files that a program reads without being told to."""


def files_named_by(command: str, contexts: Contexts) -> Folder:
    """From the repository's root, less what git ignores and what `prepare` makes.

    Any word that is the path of a file or a folder counts, from the command's folder or from the script's.
    """
    checkout = contexts.checkout
    root = checkout.unignored(contexts.view)
    whole = [checkout.folder] if _FOLDER_ARGUMENT.search(command) else []
    found = {path: taken(root, path, False, False, ()) for path in whole}
    scripts = [(command, checkout.folder)]
    for text, folder in scripts:
        for path in _paths(text, {folder, checkout.folder}):
            if path not in found and not path.startswith("../"):
                with suppress(PatternError):
                    found[path] = taken(root, path, True, False, ())
                    place = follow(root, path)
                    if script := _script(Place(place.path, place.entry)):
                        scripts.append((script, posixpath.dirname(place.path)))
    return merged([root.holding({}), *found.values()])


def _paths(text: str, folders: set[str]) -> Iterator[str]:
    text = _COMMENT.sub("", text)
    for word in dict.fromkeys([*_WORD.findall(text), *_QUOTED.findall(text)]):
        # What a variable holds is unknown, so `$HERE/lib.sh` is tried as `lib.sh`.
        tails = {word.lstrip("/"), word.partition("/")[2]} if f"${word}" in text else {word.lstrip("/")}
        for name in (*sorted(tails), f"{word.replace('.', '/')}.py".lstrip("/"), *_READ_BY.get(word, ())):
            if name.strip("./*?"):
                yield from (posixpath.normpath(posixpath.join(folder, name)) for folder in sorted(folders))


def _script(place: Place) -> str | None:
    if place.entry is None or not (place.entry.mode == PROGRAM or _SCRIPT.search(place.path)):
        return None
    text = place.text
    return None if text is None or "\0" in text else text
