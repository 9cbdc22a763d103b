"""The values round a quantile of each group, by quickselect, which is several times quicker than sorting."""

import numpy as np

from acid.arrays import Floats, Ints, compiled, frozen, inlined
from acid.kernels.hash.groups import Groups
from acid.kernels.hash.table import GOLDEN


def grouped(groups: Groups, numbers: Floats) -> tuple[Floats, Ints]:
    """Return the numbers other than NaN group by group, and where each group starts."""
    found, offsets = np.empty(len(numbers)), np.zeros(groups.size + 2, np.int64)
    _group(frozen(groups.codes), frozen(numbers), found, offsets)
    return found[: offsets[-1]], offsets[:-1]


@compiled
def _group(codes: Ints, numbers: Floats, found: Floats, offsets: Ints) -> None:
    for row in range(len(codes)):
        offsets[np.uint64(codes[row] + 2)] += numbers[row] == numbers[row]
    for group in range(len(offsets) - 2):
        offsets[group + 2] += offsets[group + 1]
    for row in range(len(codes)):
        if numbers[row] == numbers[row]:
            end = np.uint64(codes[row] + 1)
            found[np.uint64(offsets[end])] = numbers[row]
            offsets[end] += 1


def at_ranks(numbers: Floats, offsets: Ints, ranks: Ints) -> tuple[Floats, Floats]:
    """Return each group's number at a rank, or at the nearest that it has, and the next. `numbers` is overwritten."""
    found, after = np.zeros((2, len(ranks)))
    _at_ranks(numbers, offsets, offsets[:-1] + np.clip(ranks, 0, np.diff(offsets) - 1), found, after)
    return found, after


@compiled
def _at_ranks(numbers: Floats, offsets: Ints, places: Ints, found: Floats, after: Floats) -> None:
    for group in range(len(places)):
        if offsets[group] < offsets[group + 1]:
            found[group], after[group] = _select(numbers, offsets[group], offsets[group + 1], places[group])


@inlined
def _select(numbers: Floats, start: int, stop: int, place: int) -> tuple[float, float]:
    """Return the number that sorting this span would put at `place`, and the next. The span is overwritten."""
    after, turn = np.inf, np.uint64(stop)
    while True:
        turn = (turn + np.uint64(1)) * GOLDEN  # picks pivots in a pattern that the data is unlikely to follow
        pivot = numbers[np.uint64(start + ((np.int64(turn >> np.uint64(33)) * (stop - start)) >> 31))]
        below, equal = start, 0
        for at in range(np.uint64(start), np.uint64(stop)):
            below, equal = below + (numbers[at] < pivot), equal + (numbers[at] == pivot)
        if below <= place < below + equal:
            for at in range(np.uint64(start), np.uint64(stop)):
                after = min(after, numbers[at] if numbers[at] > pivot else np.inf)
            return pivot, pivot if place + 1 < below + equal else after
        # Keep only the side that holds the place, at the front, with no branch on the numbers.
        side, kept = 1.0 if place < below else -1.0, start
        for at in range(np.uint64(start), np.uint64(stop)):
            numbers[np.uint64(kept)] = number = numbers[at]
            kept += side * number < side * pivot
        stop = kept
        after, place = (pivot, place) if place < below else (after, place - (below + equal - start))
