"""Docker's local images, through its SDK."""

import io
import tarfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from threading import Thread
from typing import IO, Any

from docker import DockerClient
from docker.errors import APIError, NotFound

from imgcheck.engines.builder import Credentials, TransferFailed
from imgcheck.engines.docker_errors import doing
from imgcheck.engines.tars import members
from imgcheck.files import replacing
from imgcheck.stopping import POLL_SECONDS, Stop

_FILES_THAT_NAME_THE_IMAGE = ("manifest.json", "index.json", "repositories")


class DockerImages:
    def __init__(self, client: DockerClient) -> None:
        self._api: Any = client.api

    def tag(self, tag: str, new_tag: str) -> None:
        repository, _, version = new_tag.rpartition(":")
        with doing(f"tag {new_tag}"):
            self._api.tag(tag, repository, version)

    def remove(self, tag: str) -> None:
        with doing(f"remove {tag}"), suppress(NotFound):
            try:
                # Another run's check may be using the same image; force then only takes the tag off.
                self._api.remove_image(tag, force=True)
            except APIError:
                # Of two runs that remove one image at once, one gets an error, though its tag is gone.
                self._api.inspect_image(tag)
                raise

    def export(self, tag: str, archive: Path, stop: Stop) -> None:
        registry = tag.partition("/")[0].encode()
        with doing(f"export {tag}"), replacing(archive) as file, tarfile.open(fileobj=file, mode="w") as copy:
            for member, content in self.saved(tag, stop):
                if content and member.name in _FILES_THAT_NAME_THE_IMAGE:
                    renamed = content.read().replace(registry, b"docker.io/library")
                    member.size, content = len(renamed), io.BytesIO(renamed)
                copy.addfile(member, content)

    def saved(self, tag: str, stop: Stop) -> Iterator[tuple[tarfile.TarInfo, IO[bytes] | None]]:
        """The members of its archive."""
        with doing(f"export {tag}"):
            yield from members(self._api.get_image(tag), stop)

    def push(self, tag: str, name: str, login: Credentials, stop: Stop) -> None:
        self.tag(tag, name)
        try:
            _follow(lambda: self._api.push(name, stream=True, decode=True, auth_config=dict(login)), stop)
        finally:
            self.remove(name)

    def pull(self, name: str, platform: str, tag: str, login: Credentials, stop: Stop) -> None:
        options: dict[str, Any] = {"platform": platform, "auth_config": dict(login)}
        _follow(lambda: self._api.pull(name, stream=True, decode=True, **options), stop)
        self.tag(name, tag)
        self.remove(name)


def _follow(transfer: Callable[[], Iterable[dict[str, Any]]], stop: Stop) -> None:
    """In a thread, since the engine can be silent for long. It cancels a transfer when imgcheck exits."""
    failures: list[str] = []

    def read() -> None:
        try:
            failures.extend(message["error"] for message in transfer() if "error" in message)
        except Exception as error:
            failures.append(str(getattr(error, "explanation", None) or error))

    (reader := Thread(target=read, daemon=True)).start()
    while reader.is_alive():
        reader.join(POLL_SECONDS)
        stop.check()
    if failures:
        raise TransferFailed(failures[0])
