"""A connection: where names are looked up, and queries run."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Self

import pyarrow as pa

from acid import config
from acid.api import angles
from acid.api.catalog import Catalog
from acid.api.names import ConnectionNames
from acid.api.query import Progress, Query
from acid.api.sql import Sql
from acid.api.user_functions import UserFunction
from acid.catalog import frames
from acid.catalog.registry import Registry, default_alias
from acid.catalog.sources import Position, Source, TableSource
from acid.errors import ConnectionClosedError, ValidationError
from acid.plan import verbs
from acid.plan.nodes import Node
from acid.plan.relation import Relation
from acid.runtime.engine import Engine
from acid.sky.regions import Cone


class Connection:
    """Catalogs and a cluster of its own, apart from the default connection. Workers start at the first query."""

    def __init__(
        self,
        source: Any = None,
        *,
        workers: int | str = "auto",
        inmem_row_limit: int | None = None,
        tmpdir: str | None = None,
        progress: Progress = "auto",
    ) -> None:
        roots = [] if source is None else source if isinstance(source, list) else [source]
        self._known = ConnectionNames(Registry(roots), lambda rows: self._query(rows).execute(False).to_arrow())
        self._running = Engine(config.resolve(workers, inmem_row_limit, tmpdir))
        self._progress = progress
        self._cone: Cone | None = None
        self._closed = False
        self.sql = Sql(self)

    def open(
        self,
        name_or_path: Any,
        *,
        alias: str | None = None,
        columns: Sequence[str] | None = None,
        ra: str | None = None,
        dec: str | None = None,
    ) -> Catalog:
        """A catalog, by name or path. Reads only its metadata."""
        source: Source
        if frames.is_frame(name_or_path):
            source = TableSource("table", frames.to_table(name_or_path), Position(ra, dec) if ra and dec else None)
        else:
            source = self._names.registry.find(os.fspath(name_or_path))
        rows = verbs.scan(source, alias or default_alias(source.name))
        catalog = Catalog(self, rows)
        return catalog if columns is None else catalog.select(columns)

    def register_moc(self, name: str, moc: Any) -> None:
        """Name a region for `in_region` and `IN_MOC`: a `mocpy.MOC`, a MOC file, or a catalog's footprint."""
        self._names.regions[name] = moc._footprint() if isinstance(moc, Catalog) else self._names.region_from(moc, name)

    def register_function(
        self, name: str, fn: Callable[..., Any], *, schema: Any = None, mode: str | None = None
    ) -> None:
        """Let SQL call a Python function by this name."""
        self._names.functions[name] = UserFunction.of(fn, schema=schema, mode=mode)

    @contextmanager
    def in_cone(self, center: Any, *, radius: Any) -> Iterator[None]:
        """Confine every query that runs in this `with` block to a cone, whenever it was built."""
        self._check_open()
        if self._cone:
            raise ValidationError("in_cone blocks cannot be nested.", "Use one cone, or add in_region() to the query.")
        self._cone = angles.cone(center, radius)
        try:
            yield
        finally:
            self._cone = None

    def close(self) -> None:
        """Stop the workers. The connection cannot be used again."""
        self._closed = True
        self._running.close()

    def __enter__(self) -> Self:
        self._check_open()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _check_open(self) -> None:
        if self._closed:
            raise ConnectionClosedError("This connection is closed.", "Make a new one, and open the catalogs again.")

    @property
    def _names(self) -> ConnectionNames:
        self._check_open()
        return self._known

    @property
    def _engine(self) -> Engine:
        self._check_open()
        return self._running

    def _query(self, relation: Relation) -> Query:
        return Query(self, relation, self._cone)

    def _shows_progress(self, progress: Progress) -> bool:
        progress = self._progress if progress is None else progress
        return sys.stderr.isatty() or "ipykernel" in sys.modules if progress == "auto" else bool(progress)

    def _run(self, plan: Node, progress: Progress) -> Generator[pa.Table, None, None]:
        return self._engine.rows(plan, progress=self._shows_progress(progress))
