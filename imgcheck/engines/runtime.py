"""What imgcheck needs of a tool that runs images."""

import socket
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, Literal, Protocol

from msgspec import Struct

from imgcheck.stopping import Stop


class ImageFacts(Struct, frozen=True, kw_only=True):
    id: str
    architecture: str
    size: int
    user: str
    entrypoint: tuple[str, ...]
    cmd: tuple[str, ...]
    shell: tuple[str, ...]
    workdir: str
    env: Mapping[str, str]
    labels: Mapping[str, str]
    ports: tuple[str, ...]
    volumes: tuple[str, ...]
    has_healthcheck: bool
    triggers: tuple[str, ...]
    """Its ONBUILD instructions."""

    @classmethod
    def of(cls, id: str, architecture: str, size: int, config: Mapping[str, Any]) -> "ImageFacts":
        """`config` is the part of that name in the image's configuration."""
        return cls(
            id=id,
            architecture=architecture,
            size=size,
            user=config.get("User") or "",
            entrypoint=tuple(config.get("Entrypoint") or ()),
            cmd=tuple(config.get("Cmd") or ()),
            shell=tuple(config.get("Shell") or ("/bin/sh", "-c")),
            workdir=config.get("WorkingDir") or "",
            env=dict(each.partition("=")[::2] for each in config.get("Env") or ()),
            labels=config.get("Labels") or {},
            ports=tuple(config.get("ExposedPorts") or ()),
            volumes=tuple(config.get("Volumes") or ()),
            has_healthcheck=(config.get("Healthcheck") or {}).get("Test", ["NONE"]) != ["NONE"],
            triggers=tuple(config.get("OnBuild") or ()),
        )


class Launch(Struct, frozen=True, kw_only=True):
    image: str
    command: tuple[str, ...]
    """Run as it is, whatever the image's entrypoint."""
    env: Mapping[str, str] = {}
    user: str | None = None
    workdir: str | None = None
    network: bool = False
    port: int | None = None
    """A port that this machine must be able to reach."""
    gpu: bool = False
    watch_health: bool = False


class State(Struct, frozen=True):
    exit_code: int | None
    """None while it runs."""
    healthy: bool


class LayerFile(Struct, frozen=True):
    name: str
    """Without its folder."""
    head: bytes


class Layer(Struct, frozen=True):
    id: str
    """The digest of its content."""
    files: Callable[[int, Stop], Iterator[LayerFile]]
    """All that it holds, each with that many of its first bytes. Raises Unsupported."""


class NotStarted(Exception):
    """The image is why: it lacks the program, say, or the user."""


class Unsupported(Exception):
    """The engine cannot do what a launch asks. The text says what to install."""


class Container(Protocol):
    def start(self) -> None:
        """This raises NotStarted, or else `state` does."""

    def state(self) -> State: ...

    def output(self, stream: Literal["both", "stdout", "stderr"] = "both") -> Iterator[bytes]: ...

    def connect(self, seconds: float) -> socket.socket:
        """A connection to its `port`, with that time limit. Raises OSError if there is none."""

    def export(self) -> AbstractContextManager[Iterator[bytes]]:
        """All its files, as a tar."""

    def fetch(self, path: str) -> AbstractContextManager[Iterator[bytes] | None]:
        """A tar of what lies at `path`, or None if nothing does. A last symlink is not followed."""

    def resolve(self, path: str) -> str | None:
        """`path`, or where it ends if it is a symlink. None if it is missing, or if that cannot be told."""

    def add(self, tar: bytes) -> None: ...

    def saved(self) -> AbstractContextManager[str]:
        """Its files as an image, which lasts as long as the context."""


class Runtime(Protocol):
    @property
    def arch(self) -> str:
        """The architecture of the engine's machine."""

    @property
    def has_gpu(self) -> bool: ...

    @property
    def is_local(self) -> bool: ...

    @property
    def unemulated(self) -> set[str]:
        """The architectures whose programs it is known to refuse. Whoever finds another adds it."""

    def inspect(self, image: str) -> ImageFacts | None: ...

    def layers(self, image: str) -> Sequence[Layer]:
        """Raises Unsupported if they cannot be read one by one."""

    def container(self, launch: Launch) -> AbstractContextManager[Container]:
        """Made but not started. It is removed, with its volumes, when the context ends."""
