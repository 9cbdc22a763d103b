"""Finding the rows that can be among the top K, from the first sort key alone."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from acid.arrays import Ints, ints
from acid.columns import ROW_ID
from acid.kernels.expr.evaluate import evaluate, keep
from acid.kernels.sort.order_by import contenders
from acid.kernels.sort.ordering import sort_codes
from acid.plan.expr import Expr, SortKey, functions, literal
from acid.tables import take


def best(table: pa.Table, key: SortKey, count: int) -> pa.Table:
    """Return the `count` best rows, the worst of them last. Of rows that tie, any will do."""
    if table.num_rows < count:
        return table
    table = contenders(table, key, count)
    return take(table, np.argpartition(sort_codes(evaluate(key.expr, table), key.descending), count - 1)[:count])


def as_good_as(key: SortKey, threshold: float) -> Expr:
    return functions.call(">=" if key.descending else "<=", key.expr, literal(threshold, key.expr.type))


def within_threshold(table: pa.Table, leaders: Sequence[pa.Table], key: SortKey, count: int) -> Ints:
    """Return the ids of the rows that are as good as the worst of the `leaders`. All pass a null or NaN."""
    top = best(leaders[0], key, count)
    worst = evaluate(key.expr, top)[-1].as_py() if top.num_rows == count else None
    if worst is not None and worst == worst:
        table = keep(table, [as_good_as(key, worst)])
    return ints(table[ROW_ID])
