"""The repositories that each target goes to."""

import os

from imgcheck.config.config import Config
from imgcheck.config.schema import Registry
from imgcheck.errors import UsageError
from imgcheck.publishing.addresses import address_of, registries_by_setting
from imgcheck.registry.address import Address
from imgcheck.registry.repository import Repository
from imgcheck.stopping import Stop


class Destinations:
    def __init__(self, config: Config, stop: Stop, *, actions: str) -> None:
        self._config = config
        self._stop = stop
        self._actions = actions
        self._opened: dict[Address, Repository] = {}
        if not config.settings.registries:
            hint = 'add [registries.NAME] with repository = "HOST/PATH/{target}"'
            raise UsageError(f"{config.path.name} names no registry", hint=hint)

    def of(self, target: str, variant: str) -> list[Repository]:
        """In the order of the configuration. The engine pushes to the first."""
        found = [
            self.named(registry, setting, target, variant)
            for setting, registry in registries_by_setting(self._config).items()
        ]
        return list(dict.fromkeys(found))

    def named(self, registry: Registry, setting: str, target: str, variant: str) -> Repository:
        address = address_of(self._config, registry, setting, target, variant, os.environ)
        if address not in self._opened:
            self._opened[address] = Repository(address, self._stop, actions=self._actions)
        return self._opened[address]
