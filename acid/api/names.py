"""The names that a connection knows: catalogs, regions and functions."""

import os
from collections.abc import Sequence
from typing import Any

from mocpy import MOC
from upath import UPath

from acid.api.user_functions import DECORATED, Sampler, UserFunction
from acid.catalog import mocs
from acid.catalog.hats_source import is_hats
from acid.catalog.registry import Registry, default_alias
from acid.catalog.sources import Source
from acid.errors import RegistryError, ValidationError, match_name, suggest
from acid.plan import verbs
from acid.plan.expr import Expr
from acid.plan.relation import Relation
from acid.sky.regions import Moc, Region


class ConnectionNames:
    def __init__(self, registry: Registry, sample: Sampler) -> None:
        self.registry = registry
        self.sample = sample
        self.regions: dict[str, Region] = {}
        self.functions: dict[str, UserFunction] = {}
        self._footprints: dict[Source, Region] = {}

    def table(self, name: str) -> Relation:
        return verbs.scan(self.registry.find(name), name)

    def region(self, name: str) -> Region:
        """A registered MOC, or else the footprint of the catalog of that name."""
        if found := match_name(name, self.regions):
            return self.regions[found]
        try:
            return self.footprint(self.registry.find(name))
        except RegistryError as error:
            hint = suggest(name, self.regions, "registered MOCs") if self.regions else error.hint
            raise RegistryError(
                f"{name!r} is neither a registered MOC nor a catalog.",
                f"{hint or ''} Add one with register_moc().".strip(),
            ) from error

    def footprint(self, source: Source) -> Region:
        if source not in self._footprints:
            self._footprints[source] = Moc(default_alias(source.name), source.footprint())
        return self._footprints[source]

    def region_from(self, given: Any, name: str | None = None) -> Region:
        """From a `mocpy.MOC`, a MOC file, or a name."""
        if isinstance(given, MOC):
            return mocs.from_mocpy(name or "MOC", given)
        if not isinstance(given, str | os.PathLike | UPath):
            raise ValidationError(
                f"A region is a name, a MOC file, a mocpy.MOC or a catalog, not {type(given).__name__}."
            )
        path = UPath(given).expanduser()
        if not match_name(str(given), self.regions) and path.is_file() and not is_hats(path):
            return mocs.from_file(name or path.name, path)
        return self.region(str(given))

    def function_names(self) -> Sequence[str]:
        return list(DECORATED | self.functions)

    def call_on_columns(self, function: str, rows: Relation, args: Sequence[Expr]) -> Expr:
        return (DECORATED | self.functions)[function].on_columns(rows, args, None, self.sample)

    def call_on_table(self, function: str, rows: Relation) -> Relation:
        return (DECORATED | self.functions)[function].on_table(rows, self.sample)
