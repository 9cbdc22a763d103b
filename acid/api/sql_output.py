"""`sql.query(output=...)`: writing a query's rows out, and still giving a Result."""

import os
import weakref
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from functools import cache, cached_property, partial
from html import escape
from pathlib import Path
from typing import Any

import pyarrow as pa

from acid.api import scratch
from acid.api.catalog import Catalog
from acid.api.display import text
from acid.api.query import Query
from acid.api.result import Result
from acid.api.session import Progress, Session
from acid.catalog.hats.source import HatsSource
from acid.catalog.sources import TiledSource
from acid.errors import ExecutionError
from acid.io import formats
from acid.io.formats import export
from acid.plan import verbs
from acid.plan.expr import SortKey
from acid.plan.expr.aggregates import window
from acid.plan.nodes import runs_user_code
from acid.plan.verbs.stored import with_coordinates
from acid.runtime.engine import Engine
from acid.wording import unused_name
from acid.write.destination import Destination, directory_at, shown


def write(rows: Catalog, output: Any, overwrite: bool, progress: Progress) -> Result[Catalog]:
    """Export the rows if `output` ends like a table file's name, and otherwise save them as a catalog."""
    if isinstance(output, str | os.PathLike) and formats.name_of(os.fspath(output)).format:
        return _exported(rows, rows.session.export_target(output), progress)
    session = rows.session
    destination = Destination.of(session.save_target(output), overwrite=overwrite)
    query = session.query(rows.relation, progress)
    # A catalog keeps no order, so ordered rows come from running the query again. If that might give other rows, they
    # come from a numbered copy.
    is_ordered = bool(rows.relation.properties.ordering)
    if is_ordered and (runs_user_code(query.plan) or _replaces_an_input(query, destination)):
        query = _of_numbered_copy(query, session, destination)
    saved = session.query(replace(session.save(query, destination), columns=rows.relation.columns), progress)
    [source] = saved.context.versions
    fetch = query if is_ordered else replace(saved, context=replace(saved.context, cone=None))
    return SavedResult(fetch, session, source.rows, shown(destination.path))


def _of_numbered_copy(query: Query, session: Session, destination: Destination) -> Query:
    """Have the workers save the rows with their places in the order, and return a query that reads them back so."""
    rows = with_coordinates(query.relation)
    place = unused_name("acid_place", rows.node.schema)
    rows = verbs.with_columns(rows, {place: window("row_number", (), (), (), None)})
    # The workers of another machine can write beside the destination, but may not share this one's tmpdir.
    beside = next(filter(Path.exists, destination.path.parents)) if isinstance(destination.path, Path) else None
    path, remove = scratch.save(query.of(rows), beside, with_margin=False)
    source = HatsSource(session.registry.locate(path))
    weakref.finalize(source, remove)
    copy = replace(verbs.scan(source, rows.alias), columns=query.relation.columns)
    context = replace(query.context, cone=None, versions={source: source})
    return Query(query.engine, verbs.sort(copy, [SortKey(copy.column(place))]), context)


def _replaces_an_input(query: Query, destination: Destination) -> bool:
    paths = (directory_at(source.path) for source in query.context.versions if isinstance(source, TiledSource))
    return any(f"{path}/".startswith(f"{destination.path}/") for path in paths)


def _exported(rows: Catalog, path: Any, progress: Progress) -> Result[Catalog]:
    result = cache(partial(rows.execute, progress=progress))

    def pieces() -> Iterator[pa.Table]:  # the query runs only once the file is known to be possible
        yield from (pa.Table.from_batches([batch]) for batch in result().batches() if len(batch))

    export.export(pieces(), rows.schema, path, position=rows.relation.position)
    return result()


class SavedResult(Result[Catalog]):
    """These rows were saved by the workers. They come to the client only if they are asked for."""

    def __init__(self, query: Query, session: Session, count: int, path: str) -> None:
        self._query, self._session, self._catalog_of = query, session, partial(Catalog, session)
        self._count, self._path = count, path

    @cached_property
    def _table(self) -> pa.Table:
        return self._fetched(self._query)

    @property
    def schema(self) -> pa.Schema:
        return self._query.relation.schema

    @property
    def num_rows(self) -> int:
        return self._count

    def head(self, n: int = 10) -> Result[Catalog]:
        first = self._query.limited(verbs.row_count(n, "n"))
        return Result(self._fetched(first), first, self._session, self._catalog_of)

    def show(self, n: int = 20) -> None:
        self.head(n).show(n)

    def __repr__(self) -> str:
        return f"<Result: {self.num_rows:,} rows, saved at {text.printable(self._path)}>"

    def _repr_html_(self) -> str:
        return f"<pre>{escape(repr(self))}</pre>"

    def _positioned(self, progress: Progress) -> Query:
        self._check_unchanged()
        return replace(self._query, context=replace(self._query.context, progress=self._session.shows(progress)))

    def _fetched(self, query: Query) -> pa.Table:
        self._check_unchanged()
        if not query.engine.closed:
            return query.table()
        with closing(Engine(query.context.settings)) as engine:  # a Result outlives its connection
            return replace(query, engine=engine).table()

    def _check_unchanged(self) -> None:
        for source in self._query.context.versions.values():
            if not source.is_current():
                raise ExecutionError(
                    f"The catalog {source.name!r}, which holds the rows of this result, has changed since."
                )
