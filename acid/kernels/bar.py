"""The bar that a row must clear to be among the top K, found from the first sort key alone."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from acid.kernels.evaluate import evaluate
from acid.kernels.ordering import sort_words
from acid.kernels.sort import contenders
from acid.kernels.tables import take
from acid.plan import functions
from acid.plan.expr import Expr, SortKey, literal


def best(table: pa.Table, key: SortKey, count: int) -> pa.Table:
    """The `count` best rows, the worst of them last. Of rows that tie, any will do."""
    if table.num_rows < count:
        return table
    table = contenders(table, key, count)
    return take(table, np.argpartition(sort_words(evaluate(key.expr, table), key.descending), count - 1)[:count])


def terms(leaders: Sequence[pa.Table], key: SortKey, count: int) -> tuple[Expr, ...]:
    """A test that the top `count` rows all pass; none, if null or NaN keys are among them."""
    table = best(leaders[0], key, count)
    worst = evaluate(key.expr, table)[-1].as_py() if table.num_rows == count else None
    if worst is None or worst != worst:
        return ()
    return (functions.call(">=" if key.descending else "<=", key.expr, literal(worst, key.expr.type)),)
