"""A connection's SQL surface."""

from __future__ import annotations

from dataclasses import dataclass
from os import PathLike
from typing import TYPE_CHECKING

import pyarrow as pa

from acid.api import sql_output
from acid.api.catalog import Catalog
from acid.api.result import Result
from acid.api.session import Progress, Session
from acid.frontend.query import parse_query
from acid.physical import explain
from acid.plan.nodes import Node

if TYPE_CHECKING:
    from dask.highlevelgraph import HighLevelGraph


@dataclass(frozen=True, repr=False)
class Plan:
    """A Plan is a query that has passed every check."""

    schema: pa.Schema
    root: Node

    def __repr__(self) -> str:
        return explain.tree(self.root)


class Sql:
    """These are a connection's SQL methods. `db.sql(...)` is short for `db.sql.query(...)`."""

    def __init__(self, session: Session) -> None:
        self._session = session

    def lazy(self, query: str, *, dialect: str | None = None) -> Catalog:
        """Check a query, for a Catalog that takes further verbs. Nothing runs yet."""
        return Catalog(self._session, parse_query(query, self._session.names, dialect))

    def query(
        self,
        query: str,
        *,
        dialect: str | None = None,
        output: str | PathLike[str] | None = None,
        overwrite: bool = False,
        progress: Progress = None,
    ) -> Result[Catalog]:
        """Run a query. With `output`, also save it there as a catalog, or export it if that names a table file.

        `overwrite` lets it replace a catalog. With `dialect="adql"`, `/` between integers drops the remainder.
        """
        rows = self.lazy(query, dialect=dialect)
        return (
            rows.execute(progress=progress) if output is None else sql_output.write(rows, output, overwrite, progress)
        )

    __call__ = query

    def stream(self, query: str, *, dialect: str | None = None, progress: Progress = None) -> pa.RecordBatchReader:
        """Run a query, for its rows as they are made."""
        return self.lazy(query, dialect=dialect).stream(progress=progress)

    def validate(self, query: str, *, dialect: str | None = None) -> Plan:
        """Check a query's syntax, names and types, without running it."""
        bound = self._session.query(self.lazy(query, dialect=dialect).relation)
        return Plan(bound.relation.schema, bound.checked_plan())

    def explain(self, query: str, *, dialect: str | None = None) -> str:
        """Describe the plan, the pixels and columns it reads, its margins and its tasks."""
        return self.lazy(query, dialect=dialect).explain()

    def graph(self, query: str, *, dialect: str | None = None) -> HighLevelGraph:
        """Return the Dask graph before fusion, with a layer for each stage."""
        return self.lazy(query, dialect=dialect).graph()
