"""Running quantiles and MADs with no PARTITION BY, on rows that are sorted across many tables.

A table of m rows moves a running quantile by at most m ranks. So of the values before it, it needs only those near
their own quantile, and a count of the others:

1. Each table outlines its sorted values, as segments with a lowest value, a highest value and a count.
2. From the outlines, each table works out the intervals of values that can decide its answers.
3. The tables before it send a tally: each value in those intervals with its count, and a count for each gap.

Where frames run to the last row and not from the first, the tables that come "before" are the later ones.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from acid.arrays import Floats, Ints, Values, distinct, floats, ints, whole
from acid.kernels.expr.evaluate import evaluate
from acid.kernels.hash.keys import known
from acid.kernels.shuffle.exchange import TO, Capacity
from acid.kernels.sort.ordering import changes, decoded, sort_codes, sorted_rows
from acid.kernels.window import sliding
from acid.plan.expr import WindowCall
from acid.tables import concat, take
from acid.tuning import tuning

ENTRY_BYTES = 24  # of a tally: a value, its count and its destination
_SPARE_RANKS = 2  # for the rounding of a quantile's place


def _values(table: pa.Table, call: WindowCall) -> pa.Array:
    values = whole(decoded(evaluate(call.inputs[0], table)))
    return pa.array(floats(values)) if call.name == "mad" else values


def _comes_before(call: WindowCall, one: Ints | int, other: Ints | int) -> Any:
    return one < other if call.frame.start is None else one > other


def _runs(codes: Ints) -> Ints:
    return changes([codes], np.arange(len(codes)), np.array([0, len(codes)]))


def sorted_values(table: pa.Table, call: WindowCall) -> pa.Table:
    """Return the values that are neither null nor NaN, in order."""
    values = _values(table, call)
    values = values if (present := known(values)) is None else values.filter(present)
    return pa.table({"value": take(values, sorted_rows([(values, False)]))})


def outline(in_order: pa.Table, number: int) -> pa.Table:
    values, runs = in_order["value"], _runs(sort_codes(in_order["value"]))
    edges = np.append(np.arange(0, len(values), len(values) // tuning().outline_segments + 1), len(values))
    first, last = edges[:-1], edges[1:] - 1
    return pa.table(
        {
            "table": np.full(len(first), number),
            "low": take(values, first),
            "high": take(values, last),
            "count": np.diff(edges),
            "distinct": np.searchsorted(runs, last, side="right") - np.searchsorted(runs, first, side="right") + 1,
        }
    )


def intervals(outlines: pa.Table, call: WindowCall, number: int, capacity: Capacity) -> pa.Table:
    """Return the intervals in which this table needs each of the values before it."""
    tables = ints(outlines["table"])
    before, own = outlines.filter(_comes_before(call, tables, number)), ints(outlines["count"])[tables == number].sum()
    low, high, counts = before["low"], before["high"], ints(before["count"])
    if len(before):
        fraction, total = 0.5 if call.name == "mad" else call.parameter, counts.sum()
        least, most = fraction * (total + own) - own - _SPARE_RANKS, fraction * (total + own) + _SPARE_RANKS
        if call.name == "mad":
            low, high = map(pa.array, _deviation_intervals(floats(low), floats(high), counts, least, most))
        else:
            low, high = (
                ends.slice(_holder(sort_codes(ends), counts, at), 1) for ends, at in ((low, least), (high, most))
            )
        lows, highs, starts, stops = _on_one_scale(before["low"], before["high"], low, high)
        capacity.check(
            int(ints(before["distinct"])[((lows[:, None] <= stops) & (highs[:, None] >= starts)).any(1)].sum())
        )
    return pa.table({"low": low, "high": high, TO: np.full(len(low), number)})


def _holder(keys: NDArray[Any], counts: Ints, rank: float) -> int:
    """Return the segment that holds a rank, if the segments are put in the order of `keys`."""
    order = np.argsort(keys)
    return int(order[np.searchsorted(np.cumsum(counts[order])[:-1], rank, side="right")])


@np.errstate(invalid="ignore", over="ignore")
def _deviation_intervals(low: Floats, high: Floats, counts: Ints, least: float, most: float) -> tuple[Floats, Floats]:
    """Return where the median can lie, and the two points that are one MAD from it. Both rise with the median."""

    def at(numbers: Floats, rank: float) -> float:
        return float(numbers[_holder(numbers, counts, rank)])

    def mad_bounds(median: float) -> tuple[float, float]:
        nearest, farthest = np.maximum(low - median, median - high).clip(0), np.maximum(median - low, high - median)
        return at(nearest, least), at(farthest, most)

    lowest, highest = at(low, least), at(high, most)
    (near_lowest, far_lowest), (near_highest, far_highest) = mad_bounds(lowest), mad_bounds(highest)
    starts = np.array([lowest - far_lowest, lowest, lowest + near_lowest])
    stops = np.array([highest - near_highest, highest, highest + far_highest])
    rounding = 8 * np.spacing(np.abs([starts, stops]).max())
    if least < 0 or not np.isfinite(rounding):  # the median can lie anywhere
        return np.array([-np.inf]), np.array([np.inf])
    return starts - rounding, stops + rounding


def _on_one_scale(*columns: Values) -> list[Ints]:
    """Return sort codes that can be compared between the columns."""
    codes = sort_codes(pa.concat_arrays(list(map(whole, columns))))
    return np.split(codes, np.cumsum([len(values) for values in columns[:-1]]))


def tallies(
    in_order: Sequence[pa.Table], wanted: Sequence[pa.Table], call: WindowCall, task: int, shares: int
) -> pa.Table:
    """Return one table's tallies for a share of the tables after it. The first value of a gap stands for it all."""
    values, [wanted_by], (number, share) = in_order[0]["value"], wanted, divmod(task, shares)
    receivers = ints(wanted_by[TO])
    codes, starts, stops = _on_one_scale(values, wanted_by["low"], wanted_by["high"])
    runs = _runs(codes)
    first, past = np.searchsorted(codes[runs[:-1]], starts), np.searchsorted(codes[runs[:-1]], stops, side="right")

    def tally(edges: Ints, receiver: int) -> pa.Table:
        counts = np.diff(edges)
        return pa.table({"value": take(values, edges[:-1]), "count": counts, TO: np.full(len(counts), receiver)})

    parts = [tally(runs[:1], number)]
    for receiver in distinct(receivers[_comes_before(call, number, receivers) & (receivers % shares == share)]):
        inside = (runs[first[at] : past[at] + 1] for at in np.flatnonzero(receivers == receiver))
        parts.append(tally(distinct(np.concatenate([runs[[0, -1]], *inside])), receiver))
    return concat(parts)


def window(table: pa.Table, before: pa.Table, name: str, call: WindowCall) -> pa.Table:
    """Add the call's column to a sorted table, given the tallies of the values before it."""
    if not table.num_rows:
        return table.append_column(name, pa.nulls(0, call.type))
    in_turn = np.arange(table.num_rows)[:: 1 if call.frame.start is None else -1].copy()
    values = pa.concat_arrays([whole(before["value"]), take(_values(table, call), in_turn)])
    counts = np.append(ints(before["count"]), np.ones(table.num_rows, np.int64))
    stop = len(before) + np.arange(1, table.num_rows + 1)
    found = sliding.by_rank(
        call.as_aggregate, values, counts, sorted_rows([(values, False)]), np.zeros_like(stop), stop
    )
    return table.append_column(name, take(found, in_turn))
