"""The ends of RANGE frames, and aggregates that do not merge. Frames only move forward, so a row enters once."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.types as kinds
from numpy.typing import NDArray

from acid.arrays import Floats, Ints, Mask, Values, compiled, floats, frozen, inlined, ints
from acid.kernels.aggregate.reducers import quantile_of
from acid.kernels.hash.keys import known
from acid.kernels.sort.ordering import changes, sort_codes, sorted_rows
from acid.plan.expr import AggregateCall
from acid.plan.expr.aggregates import BY_RANK
from acid.tables import take

AGGREGATES = (*BY_RANK, "mode", "count_distinct")
_INT64 = np.iinfo(np.int64)


def range_ends(
    key: Values, descending: bool, rows: Ints, offset: float, past: bool, start: Ints, stop: Ints, tied: Ints
) -> Ints:
    """Return, for each of `rows`, the first row of its partition whose key reaches its own plus `offset`, or is `past`.

    A row whose key is null or NaN is at no distance from any other, and gets its end in `tied`.
    """
    numbers: NDArray[Any]
    if kinds.is_floating(key.type):
        numbers = -floats(key) if descending else floats(key)
        targets, inclusive = numbers[rows] + offset, np.full(len(rows), past)
    else:  # floats could not hold ids, or times in nanoseconds
        numbers = ints(key.fill_null(0)) ^ (_INT64.min if key.type == pa.uint64() else 0)
        numbers = ~numbers if descending else numbers
        own, step = numbers[rows], math.floor(offset) if past else math.ceil(offset)
        overflows = own > _INT64.max - step if step > 0 else own < _INT64.min - step
        targets = np.where(overflows, _INT64.max if step > 0 else _INT64.min, own + step)
        inclusive = np.where(overflows, step > 0, past)
    present = known(key)
    present = np.ones(len(key), bool) if present is None else present
    return np.where(present[rows], _advance(*map(frozen, (numbers, targets, present, inclusive, start, stop))), tied)


@compiled
def _advance(
    keys: NDArray[Any], targets: NDArray[Any], present: Mask, inclusive: Mask, start: Ints, stop: Ints
) -> Ints:
    ends, at = np.empty(len(targets), np.int64), 0
    for row in range(len(targets)):
        at, target = max(at, start[row]), targets[row]
        while at < stop[row] and present[at] and (keys[at] < target or (inclusive[row] and keys[at] == target)):
            at += 1
        ends[row] = at
    return ends


def over_frames(call: AggregateCall, values: Values, partitions: Ints, start: Ints, stop: Ints) -> Values:
    """Return a quantile, MAD, mode or distinct count of each row's frame, which is from its `start` to its `stop`."""
    order = sorted_rows([(pa.array(partitions), False), (values, False)])  # a partition's ranks stay close in memory
    if call.name in BY_RANK:
        return by_rank(call, values, np.ones_like(order), order, start, stop)
    runs = changes([partitions, sort_codes(values)], order, np.array([0, len(order)]))
    codes = np.empty_like(order)
    codes[order] = np.repeat(np.arange(len(runs) - 1), np.diff(runs))
    if (present := known(values)) is not None:
        codes[~present] = -1
    different, commonest = _tally(codes, len(runs) - 1, frozen(start), frozen(stop))
    if call.name == "count_distinct":
        return pa.array(different)
    return take(values, pa.array(order[runs[commonest]], mask=different == 0))


def by_rank(call: AggregateCall, values: Values, counts: Ints, order: Ints, start: Ints, stop: Ints) -> Values:
    """Return a quantile or MAD of each frame. Each value stands for `counts` rows, and `order` sorts the values."""
    counts = counts if (present := known(values)) is None else counts * present
    ranks = np.empty_like(order)
    ranks[order] = np.arange(len(order))
    before = np.append(0, np.cumsum(counts))
    count, frames = before[stop] - before[start], (ranks, frozen(counts), frozen(start), frozen(stop))

    def ranked(place: Floats) -> Values:
        """Return the value at a place in each frame's order."""
        found = _select(*frames, place.astype(np.int64))
        return take(values, pa.array(order[np.minimum(found, len(order) - 1)], mask=count == 0))

    if call.name != "mad":
        return quantile_of(call, count, ranked)
    median = replace(call, name="quantile", fraction=0.5)
    medians, numbers = floats(quantile_of(median, count, ranked)), floats(values)[order]

    def deviation(place: Floats) -> Values:
        return pa.array(_select_deviations(*frames, place.astype(np.int64), count, medians, numbers))

    return pa.array(floats(quantile_of(median, count, deviation)), from_pandas=True)


@inlined
def _new_tree(ranks: Ints) -> Ints:
    """Return an empty Fenwick tree, which counts the rows of each rank that are in the frame."""
    size = 1
    while size < len(ranks):
        size *= 2
    return np.zeros(size + 1, np.int64)


@inlined
def _add(tree: Ints, rank: int, change: int) -> None:
    at = rank + 1
    while at < len(tree):
        tree[at] += change
        at += at & -at


@inlined
def _slide(tree: Ints, ranks: Ints, counts: Ints, start: Ints, stop: Ints, row: int) -> None:
    """Move the tree on to a row's frame, from that of the row before."""
    for entering in range(stop[row - 1] if row else 0, stop[row]):
        _add(tree, ranks[entering], counts[entering])
    for leaving in range(start[row - 1] if row else 0, start[row]):
        _add(tree, ranks[leaving], -counts[leaving])


@inlined
def _rank_at(tree: Ints, place: int) -> int:
    rank, skip, step = 0, place, (len(tree) - 1) // 2
    while step:
        fits = tree[rank + step] <= skip
        rank, skip, step = rank + fits * step, skip - fits * tree[rank + step], step // 2
    return rank


@compiled
def _select(ranks: Ints, counts: Ints, start: Ints, stop: Ints, places: Ints) -> Ints:
    """Return the rank at a place in each frame's order."""
    tree, found = _new_tree(ranks), np.empty(len(start), np.int64)
    for row in range(len(start)):
        _slide(tree, ranks, counts, start, stop, row)
        found[row] = _rank_at(tree, places[row])
    return found


@compiled
def _select_deviations(
    ranks: Ints, counts: Ints, start: Ints, stop: Ints, places: Ints, sizes: Ints, medians: Floats, numbers: Floats
) -> Floats:
    """Return the distance from the median at a place in each frame's order of those, or NaN if there is none.

    The values nearest to the median are consecutive, so a binary search finds the first of them.
    """
    tree, found = _new_tree(ranks), np.full(len(start), np.nan)
    for row in range(len(start)):
        _slide(tree, ranks, counts, start, stop, row)
        median, place = medians[row], places[row]
        if np.isinf(median):  # it is at no distance from itself, and infinitely far from any other value
            if numbers[_rank_at(tree, 0)] != numbers[_rank_at(tree, sizes[row] - 1)]:
                found[row] = np.inf
        elif not np.isnan(median):
            first, latest = 0, sizes[row] - place - 1
            while first < latest:
                middle = (first + latest) // 2
                if median - numbers[_rank_at(tree, middle)] <= numbers[_rank_at(tree, middle + place + 1)] - median:
                    latest = middle
                else:
                    first = middle + 1
            found[row] = max(median - numbers[_rank_at(tree, first)], numbers[_rank_at(tree, first + place)] - median)
    return found


@inlined
def _recount(tree: Ints, code: int, change: int) -> int:
    """Change one code's count, and return the change in the number of codes that are in the frame."""
    at = len(tree) // 2 + code
    tree[at] += change
    count = tree[at]
    while at > 1:
        at //= 2
        most = max(tree[2 * at], tree[2 * at + 1])
        if most == tree[at]:
            break
        tree[at] = most
    return int(count > 0) - int(count > change)


@compiled
def _tally(codes: Ints, kinds: int, start: Ints, stop: Ints) -> tuple[Ints, Ints]:
    """Return how many codes each frame has, and the lowest of its commonest, from a tree of the largest counts."""
    size = 1
    while size < kinds:
        size *= 2
    tree, first, past, held = np.zeros(2 * size, np.int64), 0, 0, 0
    different, commonest = np.empty(len(start), np.int64), np.empty(len(start), np.int64)
    for row in range(len(start)):
        for change, begin, end in ((1, past, stop[row]), (-1, first, start[row])):
            for code in codes[begin:end]:
                if code >= 0:
                    held += _recount(tree, code, change)
        first, past, at = start[row], stop[row], 1
        while at < size:
            at = 2 * at + (tree[2 * at] < tree[at])
        different[row], commonest[row] = held, at - size
    return different, commonest
