"""The values round a quantile of each group, by quickselect, which is several times quicker than sorting."""

import numpy as np

from acid.arrays import Floats, Ints, compiled, frozen, inlined
from acid.kernels.hash.groups import Groups
from acid.kernels.hash.table import GOLDEN


def either_side(fraction: float, groups: Groups, numbers: Floats) -> tuple[Ints, Floats, Floats]:
    """Return how many numbers each group has besides NaN, and those at the ranks just below and above its quantile."""
    return _either_side(float(fraction), frozen(groups.codes), groups.size, frozen(numbers))


@compiled
def _either_side(fraction: float, codes: Ints, size: int, numbers: Floats) -> tuple[Ints, Floats, Floats]:
    counts, ends, grouped = np.zeros(size, np.int64), np.zeros(size, np.int64), np.empty(len(numbers), np.float64)
    for row in range(len(codes)):
        counts[np.uint64(codes[row])] += numbers[row] == numbers[row]
    for group in range(1, size):
        ends[group] = ends[group - 1] + counts[group - 1]
    for row in range(len(codes)):
        if numbers[row] == numbers[row]:
            code = np.uint64(codes[row])
            grouped[np.uint64(ends[code])] = numbers[row]
            ends[code] += 1
    low, high = np.zeros(size, np.float64), np.zeros(size, np.float64)
    for group in range(size):
        if counts[group]:
            start, place = ends[group] - counts[group], (counts[group] - 1) * fraction
            low[group], after = _select(grouped, start, ends[group], start + int(place))
            high[group] = after if place > int(place) else low[group]
    return counts, low, high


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
