"""Aggregates over numbered groups. All but `list` skip null and NaN.

A mergeable one keeps a state, a few columns with a row to a group, that merges exactly with others.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.types as kinds

from acid.arrays import Floats, Ints, Values, compiled, floats, frozen, ints, spread, whole
from acid.kernels.aggregate import moments, selection
from acid.kernels.aggregate.states import (
    Reducer,
    State,
    complete_rows,
    merge_totals,
    parts_of,
    sizes,
    totals,
    without_unknown,
)
from acid.kernels.hash.groups import Groups
from acid.kernels.hash.keys import index_rows, known
from acid.kernels.sort.ordering import arrange, ascends, changes, sort_codes
from acid.plan.expr import AggregateCall
from acid.tables import take

_LOW_BITS = 2**32 - 1


def _start_count(groups: Groups, values: Values | None) -> State:
    present = None if values is None else known(values)
    return [pa.array(sizes(groups) if present is None else totals(groups, present))]


def _start_integer_sum(groups: Groups, values: Values) -> State:
    """The two halves of each value add up apart, so that no total wraps around unseen."""
    groups, values = without_unknown(groups, values)
    numbers = ints(values)
    high = (numbers >> 32) & _LOW_BITS if values.type == pa.uint64() else numbers >> 32
    return _carry(sizes(groups), totals(groups, high), totals(groups, numbers & _LOW_BITS))


def _carry(count: Ints, high: Ints, low: Ints) -> State:
    return [pa.array(count), pa.array(high + (low >> 32)), pa.array(low & _LOW_BITS)]


def _merge_integer_sum(groups: Groups, *state: Values) -> State:
    return _carry(*map(ints, merge_totals(groups, *state)))


def _finish_integer_sum(dtype: pa.DataType, count: Values, high: Values, low: Values) -> Values:
    upper, least = ints(high), 0 if dtype == pa.uint64() else -(2**31)
    if ((upper < least) | (upper >= least + 2**32)).any():
        raise pa.ArrowInvalid("overflow")
    return pa.array((upper << 32) | ints(low), mask=ints(count) == 0).view(dtype)


@compiled
def _lowest(codes: Ints, ranks: Ints, best: Ints) -> None:
    for row in range(len(codes)):
        held = best[codes[row]]
        if held < 0 or ranks[row] < ranks[held]:
            best[codes[row]] = row


def _first_by(groups: Groups, ranks: Ints) -> pa.Array:
    best = np.full(groups.size, -1)
    _lowest(frozen(groups.codes), frozen(ranks), best)
    return pa.array(best, mask=best < 0)


def _extreme(descending: bool, groups: Groups, values: Values) -> State:
    groups, values = without_unknown(groups, values)
    return [whole(take(values, _first_by(groups, sort_codes(values, descending))))]


def _start_at_extreme(descending: bool, groups: Groups, values: Values) -> State:
    return _at_extreme(descending, groups, *parts_of(values))


def _at_extreme(descending: bool, groups: Groups, *state: Values) -> State:
    """Keep each group's row with the extreme key. The state is a value, that key, and the keys that settle ties."""
    groups, columns = complete_rows(groups, state, 2)
    best = first_rows(groups, [(columns[1], descending), *((key, False) for key in columns[2:])])
    return [whole(take(values, best)) for values in columns]


def first_rows(groups: Groups, keys: Sequence[tuple[Values, bool]]) -> pa.Array:
    """Return each group's first row by these keys, or null if it has none. A later key is read only for tied rows."""
    rows = np.arange(len(groups.codes))
    for place, (values, descending) in enumerate(keys):
        ranks = sort_codes(take(values, rows) if place else values, descending)
        first = _first_by(groups, ranks)
        best = take(pa.array(rows), first)
        tied = np.flatnonzero(ranks == ranks[ints(first.fill_null(0))[groups.codes]])
        if len(tied) == len(first) - first.null_count:
            break
        rows, groups = rows[tied], Groups(groups.codes[tied], groups.size)
    return best


def _bitwise(operation: np.ufunc, groups: Groups, values: Values) -> State:
    groups, values = without_unknown(groups, values)
    numbers = whole(values).to_numpy()
    bits = np.full(groups.size, operation.identity).astype(numbers.dtype)
    operation.at(bits, groups.codes, numbers)
    return [pa.array(bits, mask=sizes(groups) == 0)]


def _first(values: Values, *_: Values) -> Values:
    return values


def _idempotent(pick: Callable[[Groups, Values], State]) -> Reducer:
    """Make the reducer of an aggregate that can be taken again over its own results."""
    return Reducer(pick, pick, _first)


_REDUCERS = {
    **moments.REDUCERS,
    "count": Reducer(_start_count, merge_totals, _first),
    **dict.fromkeys(("min", "all"), _idempotent(partial(_extreme, False))),
    **dict.fromkeys(("max", "any"), _idempotent(partial(_extreme, True))),
    "bit_or": _idempotent(partial(_bitwise, np.bitwise_or)),
    "bit_and": _idempotent(partial(_bitwise, np.bitwise_and)),
    **{
        name: Reducer(partial(_start_at_extreme, descending), partial(_at_extreme, descending), _first)
        for name, descending in (("arg_min", False), ("arg_max", True))
    },
}


def reducer(call: AggregateCall) -> Reducer:
    if call.name == "sum" and kinds.is_integer(call.type):
        return Reducer(_start_integer_sum, _merge_integer_sum, partial(_finish_integer_sum, call.type))
    return _REDUCERS[call.name]


def _quantile(call: AggregateCall, groups: Groups, values: Values) -> Values:
    assert call.fraction is not None
    if call.name == "quantile":
        numbers, offsets = selection.grouped(groups, floats(values))
        count = np.diff(offsets)
        ranks, share = np.divmod((count - 1) * float(call.fraction), 1)
        low, after = selection.at_ranks(numbers, offsets, ranks.astype(np.int64))
        return pa.array(_interpolated(low, np.where(share > 0, after, low), share), mask=count == 0)
    groups, values = without_unknown(groups, values)
    order, offsets = arrange(groups, [sort_codes(values)])
    start, count = offsets[:-1], np.diff(offsets)

    def ranked(place: Floats) -> Values:
        return take(values, take(pa.array(order), pa.array(start + place.astype(np.int64), mask=count == 0)))

    return quantile_of(call, count, ranked)


def quantile_of(call: AggregateCall, count: Ints, ranked: Callable[[Floats], Values]) -> Values:
    """For groups of `count` values. `ranked` gives the value at a place in each one's order, or null for none."""
    assert call.fraction is not None
    if call.name == "quantile_disc":
        return ranked(np.maximum(np.ceil(count * call.fraction) - 1, 0))
    place = np.maximum(count - 1, 0) * call.fraction
    return pa.array(
        _interpolated(floats(ranked(np.floor(place))), floats(ranked(np.ceil(place))), place % 1), mask=count == 0
    )


@np.errstate(invalid="ignore")
def _interpolated(low: Floats, high: Floats, share: Floats) -> Floats:
    return np.where(low == high, low, low * (1 - share) + high * share)


@np.errstate(invalid="ignore")
def _median_deviation(call: AggregateCall, groups: Groups, values: Values) -> Values:
    median = replace(call, name="quantile", fraction=0.5)
    deviations = np.abs(floats(values) - floats(_quantile(median, groups, values))[groups.codes])
    return _quantile(median, groups, pa.array(deviations))


def _count_distinct(_: AggregateCall, groups: Groups, values: Values) -> Values:
    groups, values = without_unknown(groups, values)
    first = index_rows([pa.array(groups.codes), values], len(values))[1]
    return pa.array(sizes(Groups(groups.codes[first], groups.size)))


def _mode(_: AggregateCall, groups: Groups, values: Values) -> Values:
    """The commonest value; of several, the lowest."""
    groups, values = without_unknown(groups, values)
    ranks = sort_codes(values)
    order, offsets = arrange(groups, [ranks])
    runs = changes([ranks], order, offsets)
    rows = order[runs[:-1]]
    return take(values, take(pa.array(rows), _first_by(Groups(groups.codes[rows], groups.size), -np.diff(runs))))


def as_lists(values: Values, offsets: Ints) -> pa.Array:
    return pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), whole(values))


_OF_WHOLE_GROUPS = {
    "quantile": _quantile,
    "quantile_disc": _quantile,
    "count_distinct": _count_distinct,
    "mode": _mode,
    "mad": _median_deviation,
}


def reduce(call: AggregateCall, groups: Groups, args: Sequence[Values]) -> Values:
    """An aggregate's value for groups whose rows are all here."""
    if call.name == "list":
        keys = list(zip(args[1:], call.descending, strict=True))
        while keys and not keys[-1][1] and ascends(keys[-1][0]):
            keys.pop()
        order, offsets = arrange(groups, [sort_codes(*key) for key in keys])
        return as_lists(take(args[0], order), offsets)
    if call.name in _OF_WHOLE_GROUPS:
        return _OF_WHOLE_GROUPS[call.name](call, groups, args[0])
    steps = reducer(call)
    return steps.finish(*steps.start(groups, args[0] if args else None))


def spans(start: Ints, stop: Ints) -> tuple[Groups, Ints]:
    """A group for each span of rows, and the rows in them."""
    owner, place = spread(stop - start)
    return Groups(owner, len(start)), start[owner] + place
