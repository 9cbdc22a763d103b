"""Columns of lists: their items as flat columns, a statistic of each list, and the items that pass a test."""

from collections.abc import Mapping, Sequence
from functools import cached_property, reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.types as kinds

from acid.arrays import Ints, Mask, Values, ints, mask, true_rows, whole
from acid.datatypes import is_list
from acid.errors import ExecutionError
from acid.kernels.hash.groups import Groups
from acid.plan.expr.lists import with_free_lengths
from acid.tables import columns_in, table_of, take


def _lengths(lists: Values) -> Ints:
    return ints(pc.list_value_length(lists).fill_null(0))


def _parents(lengths: Ints) -> Ints:
    return np.repeat(np.arange(len(lengths)), lengths)


def _offsets(lengths: Ints) -> Ints:
    return np.append(0, np.cumsum(lengths))


def _lists_of(items: Values, offsets: Ints, dtype: pa.DataType, missing: Values | None) -> pa.Array:
    kind, width = (pa.LargeListArray, pa.int64()) if kinds.is_large_list(dtype) else (pa.ListArray, pa.int32())
    return kind.from_arrays(
        pa.array(offsets, width), whole(items), dtype, mask=None if missing is None else whole(missing)
    )


class InStep:
    """Lists that run in step, and single values that go with each item. A row with a null list has no items."""

    def __init__(self, columns: Mapping[str, Values]) -> None:
        lists = {name: values for name, values in columns.items() if is_list(values.type)}
        nulls = [values.is_null() for values in lists.values() if values.null_count]
        self._missing = reduce(pc.or_, nulls) if nulls else None
        if self._missing is not None:
            count = pc.sum(self._missing).as_py()
            lists = {
                name: values if values.null_count == count else pc.if_else(self._missing, None, values)
                for name, values in lists.items()
            }
        first, *others = lists
        self._lengths = _lengths(lists[first])
        for name in others:
            if not np.array_equal(self._lengths, _lengths(lists[name])):
                raise ExecutionError(
                    f"Cannot combine {first!r} and {name!r} item by item: some row's lists differ in length.",
                    "Reduce one of them to a single value first, as with LIST_MEAN.",
                )
        self._columns = {**columns, **lists}

    @cached_property
    def groups(self) -> Groups:
        """The row of each item."""
        return Groups(_parents(self._lengths), len(self._lengths))

    def items(self) -> pa.Table:
        return pa.table(
            {
                name: pc.list_flatten(values) if is_list(values.type) else take(values, self.groups.codes)
                for name, values in self._columns.items()
            }
        )

    def as_lists(self, items: Values, dtype: pa.DataType) -> Values:
        return _lists_of(items, _offsets(self._lengths), dtype, self._missing)

    def unless_null(self, values: Values) -> Values:
        """Return a value for each row, with null where a list is."""
        return values if self._missing is None else pc.if_else(self._missing, None, values)


class _Selection:
    """The items that a list of verdicts keeps. Where that list is null, it keeps none."""

    def __init__(self, verdicts: Values) -> None:
        self._unknown, self._lengths = mask(verdicts.is_null()), _lengths(verdicts)
        self._rows = true_rows(pc.list_flatten(verdicts))
        self._offsets = np.searchsorted(self._rows, _offsets(self._lengths))

    def of(self, name: str, values: pa.Array) -> pa.Array:
        missing = values.is_null() if values.null_count else None
        if kinds.is_struct(values.type):
            parts = zip(values.type, values.flatten(), strict=True)
            kept = [self.of(f"{name}.{field.name}", part) if is_list(part.type) else part for field, part in parts]
            return pa.StructArray.from_arrays(kept, fields=list(with_free_lengths(values.type)), mask=missing)
        lengths, rows, offsets = _lengths(values), self._rows, self._offsets
        if not np.array_equal(lengths, self._lengths):
            rows, offsets = self._around_nulls(name, lengths, mask(values.is_null()))
        return _lists_of(take(values.flatten(), rows), offsets, with_free_lengths(values.type), missing)

    def _around_nulls(self, name: str, lengths: Ints, is_null: Mask) -> tuple[Ints, Ints]:
        """Return the items to keep, and their offsets, of lists that are null in other rows than the verdicts."""
        if ((lengths != self._lengths) & ~is_null & ~self._unknown).any():
            raise ExecutionError(
                f"Cannot filter {name!r}: in some row it is not as long as the lists in the condition.",
                "Name the lists that run in step, with filter_lists(..., columns=[...]).",
            )
        counts = np.diff(self._offsets)
        parents = _parents(counts)
        rows = self._rows + (_offsets(lengths) - _offsets(self._lengths))[parents]
        return rows[~is_null[parents]], _offsets(np.where(is_null, 0, counts))


def keep_items(table: pa.Table, verdicts: Values, names: Sequence[str]) -> pa.Table:
    """Keep, in these lists and nested columns, the items whose verdict is true."""
    selection = _Selection(verdicts)
    kept = {name: selection.of(name, whole(table[name])) for name in names}
    return table_of(columns_in(table) | kept, table.num_rows)


def explode(table: pa.Table, names: Sequence[str], place: str | None) -> pa.Table:
    lengths = _lengths(table[names[0]])
    for name in names[1:]:
        if not np.array_equal(lengths, _lengths(table[name])):
            raise ExecutionError(
                f"Cannot explode {names[0]!r} and {name!r} together: some row's lists differ in length.",
                "Explode them in separate queries.",
            )
    rows = _parents(lengths)
    columns = {
        name: pc.list_flatten(values) if name in names else take(values, rows)
        for name, values in columns_in(table).items()
    }
    if place:
        columns[place] = pa.array(np.arange(len(rows)) - (np.cumsum(lengths) - lengths)[rows])
    return table_of(columns, len(rows))
