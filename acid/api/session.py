"""What a connection and its catalogs share: the names that they know, and the engine that runs their queries."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from typing import Any, Literal, TypeAlias

import pyarrow as pa

from acid.api.names import ConnectionNames
from acid.api.query import Query
from acid.catalog.hats.source import HatsSource
from acid.catalog.registry import Registry, default_alias
from acid.catalog.sources import Source
from acid.config import Settings
from acid.errors import ConfigError, ValidationError
from acid.io.filesystems import stores
from acid.io.filesystems.locations import Options, is_local, is_url
from acid.io.filesystems.upload import Upload
from acid.plan import verbs
from acid.plan.relation import Relation
from acid.runtime.context import QueryContext, current_versions
from acid.runtime.engine import Engine
from acid.sky.regions import Cone
from acid.write import saving, side_tables
from acid.write.destination import Destination
from acid.write.download import download
from acid.write.parts import Directory

Progress: TypeAlias = bool | Literal["auto"] | None

# The cone of each session that is inside `in_cone`. Every thread and asyncio task has its own.
_cones: ContextVar[dict["Session", Cone] | None] = ContextVar("cones", default=None)


def checked_progress(progress: Progress) -> Progress:
    if progress not in (True, False, "auto"):
        raise ConfigError(f'progress must be True, False or "auto", not {progress!r}.')
    return progress


class Session:
    def __init__(self, registry: Registry, settings: Settings, progress: Progress) -> None:
        stores.prepare()
        self.registry, self.engine = registry, Engine(settings)
        self.progress = checked_progress("auto" if progress is None else progress)
        self._names = ConnectionNames(registry, lambda rows: self.query(rows, False).table(), self._survey)

    @property
    def names(self) -> ConnectionNames:
        self.engine.check_open()
        return self._names

    def query(self, relation: Relation, progress: Progress = None) -> Query:
        """Fix the cone and the versions of the catalogs that a query will read."""
        self.engine.check_open()
        cone, versions = (_cones.get() or {}).get(self), current_versions(relation.node)
        return Query(self.engine, relation, QueryContext(self.engine.settings, cone, versions, self.shows(progress)))

    def _survey(self, rows: Relation) -> pa.Table:
        query = self.query(rows, False)
        whole_sky = [replace(query, context=replace(query.context, cone=None))] if query.context.cone else []
        return pa.concat_tables(each.table() for each in (query, *whole_sky))

    def shows(self, progress: Progress) -> bool:
        progress = self.progress if progress is None else progress
        return sys.stderr.isatty() or "ipykernel" in sys.modules if progress == "auto" else bool(progress)

    @contextmanager
    def in_cone(self, cone: Cone) -> Iterator[None]:
        self.engine.check_open()
        if self in (others := _cones.get() or {}):
            raise ValidationError("in_cone blocks cannot be nested.", "Use one cone, or add in_region() to the query.")
        _cones.set({**others, self: cone})
        try:
            yield
        finally:
            _cones.set({session: kept for session, kept in (_cones.get() or {}).items() if session is not self})

    def save(self, query: Query, destination: Destination) -> Relation:
        """Save the rows, register the new catalog, and return its rows."""
        saving.save(query.engine, query.relation, query.context, destination)
        self.registry.register_catalog(destination.name, destination.path)
        self._names.views.pop(destination.name, None)
        source = self.registry.find(destination.name)
        self.registry.remember(alias := default_alias(destination.name), source, chosen=False)
        return verbs.scan(source, alias)

    def save_target(self, path: Any, storage_options: Options | None = None) -> Any:
        """Give a URL this connection's options."""
        if storage_options and not is_url(path):
            raise ValidationError("storage_options go with a URL, and this is a local path.", "Leave them out.")
        return self.registry.locate(path, storage_options) if is_url(path) else path

    def export_target(self, path: Any, storage_options: Options | None = None) -> Any:
        """Give a URL this connection's options. A Result may ask after the connection has closed."""
        if not is_url(path):
            return path
        place = self.registry.locate(path, storage_options)
        return place.path if is_local(place) else Upload(place, self.engine.settings.tmpdir)

    def build_margin(self, catalog: Any, radius: float, *, output: Any = None, overwrite: bool = False) -> Directory:
        source, context = self._whole(catalog)
        return side_tables.build_margin(self.engine, source, context, radius, output=output, overwrite=overwrite)

    def build_index(self, catalog: Any, column: str, *, overwrite: bool = False) -> Directory:
        source, context = self._whole(catalog)
        return side_tables.build_index(self.engine, source, context, column, overwrite=overwrite)

    def download(self, catalog: Any, directory: Any, overwrite: bool, report: Callable[[int, int], None]) -> None:
        """Copy a remote catalog's files as they are. `report` is told how many bytes have come, and of how many."""
        source = self.names.registry.find(catalog)
        if not isinstance(source, HatsSource) or is_local(source.path):
            raise ValidationError(f"{catalog} is on this machine already.", "Give a URL, or copy it with cp -r.")
        download(source.path, directory, overwrite, report)

    def _whole(self, catalog: Any) -> tuple[Source, QueryContext]:
        source = self.names.registry.find(catalog)
        return source, QueryContext(self.engine.settings, None, {source: source}, self.shows(None))
