"""What the runtimes of podman and buildah share."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from imgcheck.engines.containers.tool import Tool, ToolFailed
from imgcheck.engines.runtime import Launch, Layer, Unsupported

_MOST_OUTPUT = 400 << 20


class ToolRuntime:
    is_local = True

    def __init__(self, tool: Tool) -> None:
        self._tool = tool
        self.arch = tool.arch.name
        self.unemulated: set[str] = set()
        self.has_gpu = Path("/dev/nvidiactl").exists()

    def layers(self, image: str) -> list[Layer]:
        raise Unsupported(f"{self._tool.name}'s layers are not read one by one")

    def _described(self, image: str, *command: str) -> Any:
        """None if there is no such image."""
        try:
            return json.loads(self._tool.run(f"inspect {image}", *command, "--", image))
        except ToolFailed as error:
            if "image not known" in error.said:
                return None
            raise


def limit_output(size: int) -> None:
    """Neither tool can drop the oldest output and still show that it did."""
    if size > _MOST_OUTPUT:
        raise Unsupported(
            f"its output fills more than {_MOST_OUTPUT >> 20} MiB: quieten it, or install Docker"
        )


def process_options(launch: Launch) -> Iterator[str]:
    yield from (f"--env={name}={value}" for name, value in launch.env.items())
    if launch.user:
        yield f"--user={launch.user}"
    if launch.gpu:
        yield "--device=nvidia.com/gpu=all"
    if not launch.network:
        yield "--network=none"
