"""Runs containers through the Docker SDK."""

import base64
import json
import re
import socket
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, Literal

from docker import DockerClient
from docker.errors import APIError, NotFound
from docker.types import DeviceRequest, LogConfig, Mount
from requests import Response

from imgcheck.engines.docker_errors import doing
from imgcheck.engines.docker_layers import MOUNTED_AT, layers_of
from imgcheck.engines.leftovers import LABEL, container_name
from imgcheck.engines.runtime import Container, ImageFacts, Launch, Layer, NotStarted, State

_CHUNK = 1 << 20
_THE_IMAGES_FAULT = re.compile(
    r'exec: ".*|exec \S+: permission denied|unable to find (?:user|group).*|chdir to cwd.*|exec format error'
)
_NO_SUCH_PATH = re.compile(r"not a directory|too many links")


class DockerRuntime:
    def __init__(self, client: DockerClient, info: Mapping[str, Any], unemulated: set[str]) -> None:
        self._api: Any = client.api
        self.unemulated = unemulated
        self.arch: str = info["Architecture"]
        self.is_local = self._api.base_url.startswith("http+docker://local")
        offers_one = "nvidia" in info.get("Runtimes", {}) or info.get("DiscoveredDevices")
        self.has_gpu = Path("/dev/nvidiactl").exists() if self.is_local else bool(offers_one)

    def inspect(self, image: str) -> ImageFacts | None:
        with doing(f"inspect {image}"):
            try:
                found = self._api.inspect_image(image)
            except NotFound:
                return None
        return ImageFacts.of(found["Id"], found["Architecture"], found["Size"], found.get("Config") or {})

    def layers(self, image: str) -> list[Layer]:
        with doing(f"inspect {image}"):
            return layers_of(self._api.inspect_image(image), partial(self._mounting, image))

    @contextmanager
    def _mounting(self, image: str, folder: str) -> Iterator[Container]:
        api, name = self._api, container_name()
        # Unlike a bind of the older kind, this fails for a folder that is not there.
        mount = Mount(MOUNTED_AT, folder, type="bind", read_only=True)
        with doing("read a layer"):
            settings = api.create_host_config(network_mode="none", mounts=[mount])
            api.create_container(
                image, ["never-started"], name=name, labels={LABEL: ""}, host_config=settings
            )
            try:
                yield _Container(api, name, None)
            finally:
                api.remove_container(name, v=True, force=True)

    @contextmanager
    def container(self, launch: Launch) -> Iterator[Container]:
        api, name = self._api, container_name()
        with doing("run a check"), ExitStack() as cleanup:
            network = "bridge" if launch.network else "none"
            if launch.port and not launch.network:
                # A published port needs a network. With no address translation, nothing leads out of it.
                options = {"com.docker.network.bridge.enable_ip_masquerade": "false"}
                network = api.create_network(name, options=options, labels={LABEL: ""})["Id"]
                cleanup.callback(api.remove_network, network)
            api.create_container(
                launch.image,
                name=name,
                entrypoint=list(launch.command),
                environment=dict(launch.env),
                user=launch.user,
                working_dir=launch.workdir,
                labels={LABEL: ""},
                ports=[launch.port] if launch.port else None,
                healthcheck={"interval": 500_000_000} if launch.watch_health else {"test": ["NONE"]},
                # The proxies in the user's Docker settings can hold passwords.
                use_config_proxy=launch.network,
                host_config=api.create_host_config(
                    network_mode=network,
                    port_bindings={launch.port: ("127.0.0.1",)} if launch.port else None,
                    device_requests=[DeviceRequest(count=-1, capabilities=[["gpu"]])] if launch.gpu else None,
                    log_config=LogConfig(type="json-file", config={"max-size": "200m", "max-file": "2"}),
                ),
            )
            cleanup.callback(api.remove_container, name, v=True, force=True)
            yield _Container(api, name, launch.port)


class _Container:
    def __init__(self, api: Any, name: str, port: int | None) -> None:
        self._api = api
        self._name = name
        self._port = port

    def start(self) -> None:
        try:
            self._api.start(self._name)
        except APIError as error:
            if fault := _THE_IMAGES_FAULT.search(str(error.explanation)):
                raise NotStarted(fault[0].removesuffix(": unknown")) from None
            raise

    def state(self) -> State:
        state = self._api.inspect_container(self._name)["State"]
        healthy = (state.get("Health") or {}).get("Status") == "healthy"
        return State(None if state["Running"] else state["ExitCode"], healthy)

    def output(self, stream: Literal["both", "stdout", "stderr"] = "both") -> Iterator[bytes]:
        streams = {"stdout": stream != "stderr", "stderr": stream != "stdout"}
        yield from self._api.logs(self._name, stream=True, follow=False, **streams)

    def connect(self, seconds: float) -> socket.socket:
        if not (bound := self._api.port(self._name, self._port)):
            raise ConnectionRefusedError
        return socket.create_connection((bound[0]["HostIp"], int(bound[0]["HostPort"])), seconds)

    @contextmanager
    def export(self) -> Iterator[Iterator[bytes]]:
        with self._request("GET", "export") as response:
            self._api._raise_for_status(response)
            yield response.iter_content(_CHUNK)

    @contextmanager
    def fetch(self, path: str) -> Iterator[Iterator[bytes] | None]:
        with self._request("GET", "archive", path=path) as response:
            if response.status_code == 404 or (not response.ok and _NO_SUCH_PATH.search(response.text)):
                yield None
            else:
                self._api._raise_for_status(response)
                yield response.iter_content(_CHUNK)

    def resolve(self, path: str) -> str | None:
        with self._request("HEAD", "archive", path=path) as response:
            described = response.headers.get("X-Docker-Container-Path-Stat")
        return str(json.loads(base64.b64decode(described))["linkTarget"] or path) if described else None

    def add(self, tar: bytes) -> None:
        self._api.put_archive(self._name, "/", tar)

    @contextmanager
    def saved(self) -> Iterator[str]:
        image = self._api.commit(self._name)["Id"]
        try:
            yield image
        finally:
            with suppress(NotFound):
                self._api.remove_image(image, force=True, noprune=True)

    def _request(self, method: str, what: str, **query: str) -> Response:
        """The SDK's own streams cannot be closed early, and an open one keeps the container locked."""
        url = f"{self._api.base_url}/v{self._api.api_version}/containers/{self._name}/{what}"
        headers = {"Accept-Encoding": "identity"}
        response: Response = self._api.request(
            method, url, params=query, headers=headers, stream=True, timeout=self._api.timeout
        )
        return response
