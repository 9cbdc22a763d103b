"""Window functions on a table that holds the whole of each window partition."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from acid.arrays import Ints, Values
from acid.kernels.aggregate.reducers import reduce
from acid.kernels.expr.evaluate import evaluate
from acid.kernels.hash.groups import Groups
from acid.kernels.hash.keys import index_rows
from acid.kernels.shuffle.exchange import Capacity
from acid.kernels.sort.order_by import without_ascending_tail
from acid.kernels.sort.ordering import arrange, changes, sort_codes, sorted_rows
from acid.kernels.window.functions import SortedRows, run_ends, value_of
from acid.plan.expr import SortKey, WindowCall
from acid.plan.expr.aggregates import AGGREGATES
from acid.tables import columns_in, table_of, take


class _Arranged(SortedRows):
    def __init__(self, table: pa.Table, groups: Groups, keys: Sequence[SortKey], ties: Sequence[SortKey]) -> None:
        self._keys = [(evaluate(key.expr, table), key.descending) for key in keys]
        self._codes = [sort_codes(*key) for key in self._keys]
        self.order, self._offsets = arrange(groups, self._codes)
        self.row = np.arange(len(self.order))
        self.start, self.stop = run_ends(self._offsets), run_ends(self._offsets, past=True)
        self._ties: Ints | None = None  # where each run of tied rows starts
        if ties:
            self._settle(table, ties)
        self.restore = np.empty_like(self.order)
        self.restore[self.order] = self.row

    def _settle(self, table: pa.Table, ties: Sequence[SortKey]) -> None:
        first, past = self.peers(), self.peers(past=True)
        if len(tied := np.flatnonzero(past - first > 1)):
            rows = self.order[tied]
            keys = [(take(evaluate(key.expr, table), rows), key.descending) for key in ties]
            self.order[tied] = rows[sorted_rows([(pa.array(first[tied]), False), *keys])]

    def peers(self, *, past: bool = False) -> Ints:
        if self._ties is None:
            self._ties = changes(self._codes, self.order, self._offsets)
        return run_ends(self._ties, past=past)

    def sort_key(self) -> tuple[Values, bool]:
        [(values, descending)] = self._keys
        return take(values, self.order), descending

    def dense_rank(self) -> Ints:
        runs = np.cumsum(self.peers() == self.row)
        return np.asarray(runs - runs[self.start] + 1)

    def partitions(self) -> Ints:
        return self.start


def check_lists(call: WindowCall, rows: SortedRows, capacity: Capacity) -> None:
    """Refuse a LIST whose frames, which it copies for every row, are too large for a task."""
    if call.name == "list":
        start, stop = rows.frame(call.frame)
        capacity.check(int((stop - start).sum()))


def window(table: pa.Table, calls: Mapping[str, WindowCall], ties: Sequence[SortKey], capacity: Capacity) -> pa.Table:
    partition = next(iter(calls.values())).partition
    groups = index_rows([evaluate(key, table) for key in partition], table.num_rows)[0]
    ties = without_ascending_tail(ties, table)
    arranged: dict[tuple[tuple[SortKey, ...], bool], _Arranged] = {}
    columns = columns_in(table)
    for name, call in calls.items():
        args = [evaluate(arg, table) for arg in call.inputs]
        if not table.num_rows:
            columns[name] = pa.nulls(0, call.type)
        elif call.name in AGGREGATES and call.frame[:2] == (None, None) and call.name != "list":
            columns[name] = take(reduce(call.as_aggregate, groups, args), groups.codes)
        else:
            how = call.order, bool(ties) and call.tells_ties_apart
            if how not in arranged:
                arranged[how] = _Arranged(table, groups, call.order, ties if how[1] else ())
            rows = arranged[how]
            check_lists(call, rows, capacity)
            columns[name] = take(value_of(call, rows, [take(arg, rows.order) for arg in args]), rows.restore)
    return table_of(columns, table.num_rows)
