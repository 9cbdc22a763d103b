"""ORDER BY, and top-K."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from acid.kernels.evaluate import evaluate
from acid.kernels.ordering import sort_words, sortable, sorted_rows
from acid.kernels.tables import take
from acid.plan.expr import SortKey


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
    words = sort_words(evaluate(key.expr, table), key.descending)
    return take(table, np.flatnonzero(words <= np.partition(words, limit - 1)[limit - 1]))
