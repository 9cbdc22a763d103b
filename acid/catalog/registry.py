"""Finding catalogs by name."""

import re
from collections.abc import Sequence

from upath import UPath

from acid.catalog.hats_source import HatsSource, is_hats
from acid.catalog.sources import Source
from acid.errors import RegistryError, match_name, suggest

_ALIAS_LENGTH = 16


def default_alias(name: str) -> str:
    return re.sub("[^a-z0-9]", "_", name.lower())[:_ALIAS_LENGTH]


class Registry:
    def __init__(self, roots: Sequence[str]) -> None:
        self._roots = [UPath(root).expanduser().absolute() for root in roots]
        self._opened: dict[str, Source] = {}

    def add(self, name: str, source: Source) -> None:
        self._opened[name] = source

    def find(self, name: str) -> Source:
        if name not in self._opened:
            self._opened[name] = HatsSource(self._locate(name))
        return self._opened[name]

    def _locate(self, name: str) -> UPath:
        for path in [*(root / name for root in self._roots), UPath(name).expanduser().absolute()]:
            if is_hats(path):
                return path
        known = {path.name: path for root in reversed(self._roots) for path in root.iterdir() if is_hats(path)}
        if found := match_name(name, known):
            return known[found]
        raise RegistryError(f"There is no catalog named {name!r}.", suggest(name, known, "catalogs"))
