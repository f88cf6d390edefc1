"""Real git repositories for tests."""

import os
import subprocess
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple


class Link(NamedTuple):
    """A symlink, as a value for `WorkRepo.write`."""

    target: str


class WorkRepo:
    def __init__(self, root: Path):
        self.root = root

    @classmethod
    def create(cls, root, *options):
        root.mkdir(parents=True)
        repo = cls(root)
        repo.git("init", "--quiet", "--initial-branch=main", *options)
        return repo

    def git(self, *args):
        done = subprocess.run(["git", *args], cwd=self.root, capture_output=True, check=False)
        assert done.returncode == 0, done.stderr
        return done.stdout.decode(errors="surrogateescape").strip()

    def write(self, files):
        """Write text, bytes or a Link to each path. None removes the file, and folders left empty."""
        for name, content in files.items():
            path = self.root / name
            if content is None:
                path.unlink()
                while not any((path := path.parent).iterdir()):
                    path.rmdir()
                continue
            path.parent.mkdir(parents=True, exist_ok=True)
            if path.is_symlink() or isinstance(content, Link):
                path.unlink(missing_ok=True)
            if isinstance(content, Link):
                path.symlink_to(content.target)
            else:
                path.write_bytes(content.encode() if isinstance(content, str) else content)

    def commit(self, files=None, message="change"):
        """Write `files`, commit the whole work tree and return the commit's id."""
        self.write(files or {})
        self.git("add", "--all")
        self.git("commit", "--quiet", "--allow-empty", "--message", message)
        return self.git("rev-parse", "HEAD")


@contextmanager
def umask(mask):
    before = os.umask(mask)
    try:
        yield
    finally:
        os.umask(before)
