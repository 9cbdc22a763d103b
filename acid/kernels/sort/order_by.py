"""ORDER BY, and top-K."""

from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from acid import datatypes
from acid.arrays import Ints, Values, compiled, frozen, ints, true_rows, whole
from acid.kernels.expr.evaluate import evaluate, keep, passing
from acid.kernels.shuffle.exchange import TO
from acid.kernels.sort.ordering import ascends, decoded, sort_codes, sorted_rows
from acid.plan.expr import Column, Expr, SortKey, columns_of, functions
from acid.tables import only, take
from acid.tuning import tuning

_SAMPLED_KEYS = 256  # of each partition
_SEARCHED_AT_ONCE = 1024


def sort(table: pa.Table, keys: Sequence[SortKey], limit: int | None, columns: Iterable[str] | None = None) -> pa.Table:
    """Return the first `limit` rows in order, with all their columns or with only these."""
    if limit is not None and keys:
        table = contenders(table, keys[0], limit)
    kept = table if columns is None else only(table, columns)
    if not (keys := without_ascending_tail(keys, table)):
        return kept.slice(0, limit)
    return take(kept, sorted_rows([(evaluate(key.expr, table), key.descending) for key in keys])[:limit])


def without_ascending_tail(keys: Sequence[SortKey], table: pa.Table) -> Sequence[SortKey]:
    """Drop the last keys if the rows are in their order already, as is usual for an identity. Sorts are stable."""
    while keys and isinstance(last := keys[-1].expr, Column) and not keys[-1].descending and ascends(table[last.name]):
        keys = keys[:-1]
    return keys


def sample(table: pa.Table, keys: Sequence[SortKey]) -> pa.Table:
    """Return the keys of some rows, and in the last column the number of rows that each stands for."""
    rows = np.arange(0, table.num_rows, table.num_rows // _SAMPLED_KEYS + 1)
    few = take(only(table, columns_of(*(key.expr for key in keys))), rows)
    columns = {str(place): decoded(evaluate(key.expr, few)) for place, key in enumerate(keys)}
    return pa.table({**columns, "rows": np.diff(rows, append=table.num_rows)})


def splitters(samples: pa.Table, keys: Sequence[SortKey], parts: int) -> pa.Table:
    """Return the keys at which to cut all the rows into even parts, in order."""
    order = sorted_rows([(samples[place], key.descending) for place, key in enumerate(keys)])
    reached = np.cumsum(ints(samples["rows"])[order])
    total = int(reached[-1]) if len(reached) else 0
    return take(samples, order[np.searchsorted(reached, np.arange(1, parts if total else 1) * total // parts)])


def address(table: pa.Table, splitters: Sequence[pa.Table], keys: Sequence[SortKey]) -> pa.Table:
    """Send each row to the part that follows all the cuts before it."""
    [cuts] = splitters

    def after_cuts(place: int, rows: pa.Table) -> Values:
        return pa.concat_arrays([whole(cuts[place]), whole(decoded(evaluate(keys[place].expr, rows)))])

    edges, codes = np.split(sort_codes(after_cuts(0, table), keys[0].descending), [cuts.num_rows])
    parts, tied = np.zeros(len(codes), np.int64), np.empty(len(codes), np.int64)
    tied = tied[: _among(frozen(edges), frozen(codes), parts, tied)]
    # Only the rows that equal a cut in the first key need the other keys.
    if len(tied):
        rows = take(only(table, columns_of(*(key.expr for key in keys))), tied)
        order = sorted_rows([(after_cuts(place, rows), key.descending) for place, key in enumerate(keys)])
        is_cut = order < cuts.num_rows
        parts[tied[order[~is_cut] - cuts.num_rows]] = np.cumsum(is_cut)[~is_cut]
    return table.append_column(TO, pa.array(parts))


@compiled
def _among(edges: Ints, codes: Ints, below: Ints, tied: Ints) -> int:
    """Count the edges below each code. List the rows that equal one, and return how many they are.

    A block of rows takes each step of the binary search together, so that no row waits on its own last step.
    """
    count = 0
    for start in range(0, len(codes) if len(edges) else 0, _SEARCHED_AT_ONCE):
        own, found, size = codes[start:][:_SEARCHED_AT_ONCE], below[start:][:_SEARCHED_AT_ONCE], len(edges)
        while size:
            half, size = (size + 1) >> 1, size >> 1
            for at in range(len(own)):
                found[at] += half * (edges[np.uint64(found[at] + half - 1)] < own[at])
        for at in range(len(own)):
            if edges[np.uint64(min(found[at], len(edges) - 1))] == own[at]:
                tied[count], count = start + at, count + 1
    return count


def contenders(table: pa.Table, key: SortKey, limit: int) -> pa.Table:
    """Return the best `limit` rows by one key, and all that tie with them."""
    if not 0 < limit < table.num_rows:
        return table
    if len(rows := contending(table, (), key, limit)) < table.num_rows:
        table = take(table, rows)
    codes = sort_codes(evaluate(key.expr, table), key.descending)
    return take(table, np.flatnonzero(codes <= np.partition(codes, limit - 1)[limit - 1]))


def contending(table: pa.Table, terms: Sequence[Expr], key: SortKey, limit: int) -> Ints:
    """Return the numbers of the rows that pass the terms, less most of those that cannot be among the best `limit`."""
    ratio, table = tuning().top_k_sample_ratio, only(table, columns_of(key.expr, *terms))
    if table.num_rows > ratio * limit and datatypes.is_number(key.expr.type) and not functions.can_fail(key.expr):
        # The top of a sample sets a threshold, which rules most rows out cheaply.
        sample = evaluate(key.expr, keep(take(table, np.arange(0, table.num_rows, ratio // 2)), terms))
        if len(sample) >= limit:
            worst = sample[int(np.argpartition(sort_codes(sample, key.descending), limit - 1)[limit - 1])]
            if worst.is_valid and worst.as_py() == worst.as_py():
                rows = true_rows(
                    (pc.greater_equal if key.descending else pc.less_equal)(evaluate(key.expr, table), worst)
                )
                return rows[passing(take(table, rows), terms)] if terms else rows
    return passing(table, terms) if terms else np.arange(table.num_rows)
