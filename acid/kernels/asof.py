"""The as-of join of one partition's left rows with every right row that has one of their keys."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from acid.arrays import Ints, compiled, floats, frozen, ints
from acid.kernels.expr.evaluate import evaluate
from acid.kernels.hash.groups import by_group
from acid.kernels.hash.keys import equal_pairs, index_rows, known
from acid.kernels.pairs import PairOutput, assemble
from acid.kernels.sort.order_by import without_ascending_tail
from acid.kernels.sort.ordering import sort_codes, sort_runs, sorted_rows
from acid.plan.expr import SortKey
from acid.plan.nodes.asof import AsofRule, Direction, Timeline
from acid.tables import take

Times = NDArray[Any]  # float64, or uint64 so that no difference overflows


def in_time_order(right: pa.Table, line: Timeline, ties: Sequence[SortKey]) -> pa.Table:
    """Return the rows that have a time, by key, then by time, and then by `ties`."""
    if (timed := known(evaluate(line.time, right))) is not None and not timed.all():
        right = take(right, np.flatnonzero(timed))
    groups = index_rows([evaluate(key, right) for key in line.keys], right.num_rows)[0]
    order, codes = by_group(groups)[0], sort_codes(evaluate(line.time, right))
    labels = groups.codes[order]
    sort_runs(labels, codes, order)
    codes = codes[order]
    tied = np.append(False, (labels[1:] == labels[:-1]) & (codes[1:] == codes[:-1]))
    if tied.any() and (ties := without_ascending_tail(ties, right)):
        places = np.flatnonzero(tied | np.append(tied[1:], False))
        keys = [(take(evaluate(key.expr, right), order[places]), key.descending) for key in ties]
        order[places] = order[places][sorted_rows([(pa.array(np.cumsum(~tied[places])), False), *keys])]
    return take(right, order)


def join(
    left: pa.Table, right: pa.Table, left_line: Timeline, right_line: Timeline, rule: AsofRule, output: PairOutput
) -> pa.Table:
    """`right` comes from `in_time_order`."""
    right_keys = [evaluate(key, right) for key in right_line.keys]
    starts = index_rows(right_keys, right.num_rows)[1]
    if right_keys:
        i, groups = equal_pairs(
            [evaluate(key, left) for key in left_line.keys], [take(key, starts) for key in right_keys]
        )
    else:
        i, groups = np.arange(left.num_rows), np.zeros(left.num_rows, np.int64)
    own = evaluate(left_line.time, left)
    if (timed := known(own)) is not None:
        i, groups = i[timed[i]], groups[timed[i]]
    times, others = _times(own)[i], _times(evaluate(right_line.time, right))
    whole_times = times.dtype == np.uint64
    tolerance = times.dtype.type((2**64 - 1 if whole_times else np.inf) if rule.tolerance is None else rule.tolerance)
    looks = rule.direction is not Direction.FORWARD, rule.direction is not Direction.BACKWARD
    offsets = np.append(starts, right.num_rows)
    j = _closest(frozen(times), frozen(groups), frozen(others), offsets, *looks, rule.allows_equal, tolerance)
    return assemble(left, right, i[j >= 0], j[j >= 0], output, {})


def _times(values: pa.ChunkedArray) -> Times:
    if pa.types.is_floating(values.type):
        return floats(values)
    return ints(values.fill_null(0)).view(np.uint64) ^ np.uint64(1 << 63)  # in the same order


@compiled
def _closest(
    times: Times, groups: Ints, others: Times, offsets: Ints, back: bool, ahead: bool, equal: bool, tolerance: Any
) -> Ints:
    """Return, for each time, the place in its group of `others` that it pairs with, or -1."""
    found = np.full(len(times), -1, np.int64)
    for row in range(len(times)):
        time, start, stop, best = times[row], offsets[groups[row]], offsets[groups[row] + 1], tolerance
        first = past = start + np.searchsorted(others[start:stop], time)
        if past < stop and others[past] == time:
            past += np.searchsorted(others[first:stop], time, side="right")
        before, after = (past - 1, first) if equal else (first - 1, past)
        if ahead and after < stop and (others[after] == time or others[after] - time <= best):
            found[row], best = after, others[after] - time
        if back and before >= start and (others[before] == time or time - others[before] <= best):
            found[row] = before
    return found
