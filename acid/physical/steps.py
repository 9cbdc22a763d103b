"""First steps: parts of a plan whose rows must be known before the rest can be planned.

Those are rows that have left their tiles but are still to be matched, which then count as a list,
and a limit in mid-query, which can then stop early.
"""

from collections.abc import Callable, Iterator

import pyarrow as pa

from acid.catalog.sources import TableSource
from acid.errors import ExecutionError
from acid.plan import verbs
from acid.plan.nodes import Collect, Limit, Node, Scan, Sort, anchor


def is_plain_limit(node: Node, row_limit: int) -> bool:
    """A limit of unsorted rows, few enough for the client to hold."""
    if not isinstance(node, Limit):
        return False
    return node.count is not None and node.count <= row_limit and not isinstance(anchor(node.input), Sort)


def _is_step(node: Node, row_limit: int) -> bool:
    return isinstance(node, Collect) or is_plain_limit(node, row_limit)


def _plan_of(step: Node, row_limit: int) -> Node:
    """What to run for a step. One row past the limit shows that there are too many."""
    if isinstance(step, Collect):
        return step.input if isinstance(step.input, Limit) else Limit(step.input, row_limit + 1)
    return step


def first_steps(plan: Node, row_limit: int) -> Iterator[Node]:
    """The plans to run first, which need no others."""
    for child in plan.inputs:
        if _is_step(child, row_limit):
            step = _plan_of(child, row_limit)
            yield from list(first_steps(step, row_limit)) or [step]
        else:
            yield from first_steps(child, row_limit)


def with_steps_done(plan: Node, row_limit: int, run: Callable[[Node], pa.Table]) -> Node:
    """The plan with each first step replaced by its rows. `run` does any steps within a step."""

    def resolve(node: Node) -> Node:
        if not _is_step(node, row_limit):
            return node.with_inputs(map(resolve, node.inputs))
        table = run(_plan_of(node, row_limit))
        if table.num_rows > row_limit:
            raise ExecutionError(
                f"More than {row_limit:,} rows (inmem_row_limit) would have to be placed on the sky again.",
                "save() them first, and match the saved catalog.",
            )
        if isinstance(node, Collect):
            return Scan(verbs.numbered("rows", table, node.position, node.row_number), tuple(node.schema))
        return Scan(TableSource("rows", table), tuple(node.schema))

    return plan.with_inputs(map(resolve, plan.inputs))
