"""A relation that is ready to run."""

from __future__ import annotations

from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass, replace

import pyarrow as pa

from acid.api import spill
from acid.plan import verbs
from acid.plan.nodes import Node
from acid.plan.relation import Relation
from acid.runtime.context import QueryContext
from acid.runtime.engine import Engine
from acid.runtime.reader import ClosingReader


@dataclass(frozen=True)
class Query:
    engine: Engine
    relation: Relation
    context: QueryContext

    @property
    def plan(self) -> Node:
        return self.relation.output()

    def checked_plan(self) -> Node:
        """Return the plan as it would run, or raise if the cone cannot apply to it."""
        return self.context.bound(self.plan)

    def of(self, relation: Relation) -> Query:
        """Return the query of other rows from the same sources, in the same context."""
        return replace(self, relation=relation)

    def limited(self, rows: int) -> Query:
        return self.of(verbs.limit(self.relation, rows))

    def pieces(self, *, held_back: bool = False) -> Generator[pa.Table, None, None]:
        """Yield the rows as they arrive, with their units and descriptions.

        With `held_back`, the caller shows no row to anyone until the last has come.
        """
        schema = self.relation.schema

        def described(table: pa.Table) -> pa.Table:
            return pa.Table.from_arrays(table.columns, schema=schema)

        with closing(self.engine.rows(self.plan, self.context, held_back=held_back)) as tables:
            # Not a loop, whose variable would hold each table until the next had arrived.
            yield from map(described, filter(len, tables))

    def table(self) -> pa.Table:
        with closing(self.pieces(held_back=True)) as pieces:
            return spill.collect(pieces, self.relation.schema, self.context.settings)

    def stream(self) -> pa.RecordBatchReader:
        return ClosingReader(self.relation.schema, self.pieces())
