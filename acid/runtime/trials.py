"""Learning whether the functions of `map_partitions` move rows, which decides what a cone may spare them."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TypeAlias

import pyarrow as pa

from acid.catalog.memory import TableSource
from acid.errors import ExecutionError
from acid.kernels.expr import user
from acid.plan.nodes import Limit, MapPartitions, Node, Project, Scan, transform
from acid.runtime.context import QueryContext

Run: TypeAlias = Callable[[Node, QueryContext], Iterable[pa.Table]]


def with_functions_tried(plan: Node, context: QueryContext, run: Run) -> Node:
    """Try each function that has not run yet on a few rows. Outside a cone, it does not matter what they do."""
    return transform(plan, partial(_tried, replace(context, progress=False), run)) if context.cone else plan


def _tried(context: QueryContext, run: Run, node: Node) -> Node:
    if not (isinstance(node, MapPartitions) and node.position and node.moves_rows is None):
        return node
    first = Limit(Project(node.input, node.input.as_columns(node.columns)), user.TRIAL_ROWS)
    whole_sky = replace(context, cone=None)
    with suppress(ExecutionError):  # an error that matters comes again from the query itself
        if pieces := list(filter(len, run(first, context))) or list(filter(len, run(first, whole_sky))):
            given = pa.concat_tables(pieces).select(node.columns)
            trial = replace(node, input=Scan(TableSource("trial", given), node.columns))
            returned = pa.concat_tables(run(trial, whole_sky))
            return replace(node, moves_rows=user.has_moved(returned, given, node.position))
    return replace(node, moves_rows=False)
