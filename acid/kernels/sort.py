"""ORDER BY, and top-K."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from acid.arrays import true_rows
from acid.kernels.evaluate import evaluate
from acid.kernels.ordering import sort_words, sortable, sorted_rows
from acid.kernels.tables import take
from acid.plan import types
from acid.plan.expr import SortKey

_SAMPLE = 64


def sort(table: pa.Table, keys: Sequence[SortKey], limit: int | None, stable: bool) -> pa.Table:
    if limit is not None:
        table = contenders(table, keys[0], limit)
    columns = [(evaluate(key.expr, table), key.descending) for key in keys]
    if not stable:  # so that no tiling decides a tie
        columns += [(values, False) for values in table.columns if sortable(values)]
    return take(table, sorted_rows(columns)[:limit])


def contenders(table: pa.Table, key: SortKey, limit: int) -> pa.Table:
    """The best `limit` rows by one key, and all that tie with them."""
    if not 0 < limit < table.num_rows:
        return table
    values = evaluate(key.expr, table)
    if table.num_rows > _SAMPLE * limit and types.is_number(values.type):  # a sample's bar rules most out cheaply
        sample = take(values, np.arange(0, table.num_rows, _SAMPLE // 2))
        bar = sample[int(np.argpartition(sort_words(sample, key.descending), limit - 1)[limit - 1])]
        if not pc.is_null(bar, nan_is_null=True).as_py():
            rows = true_rows((pc.greater_equal if key.descending else pc.less_equal)(values, bar))
            table, values = take(table, rows), take(values, rows)
    words = sort_words(values, key.descending)
    return take(table, np.flatnonzero(words <= np.partition(words, limit - 1)[limit - 1]))
