"""The aggregates that are made of sums of floats: means, scatter, skewness, kurtosis and least-squares lines.

Scatter is kept as sums of powers of the deviations from the mean, so it stays exact far from zero.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from acid.arrays import Floats, Ints, Values, compiled, floats, frozen
from acid.kernels.aggregate.states import Reducer, State, complete_rows, merge_totals, parts_of, totals
from acid.kernels.hash.groups import Groups


def _raw_chunks(groups: Groups, values: Values) -> Iterator[tuple[Ints, NDArray[Any], NDArray[np.uint8], int]]:
    """Codes, floats, validity bits and their offset, straight from Arrow's buffers."""
    if values.type != pa.float32():
        values = values.cast(pa.float64(), safe=False)
    row = 0
    for chunk in values.chunks if isinstance(values, pa.ChunkedArray) else [values]:
        if len(chunk):
            validity, data = chunk.buffers()
            numbers = np.frombuffer(data, chunk.type.to_pandas_dtype(), chunk.offset + len(chunk))[chunk.offset :]
            bits = np.frombuffer(validity if chunk.null_count else b"", np.uint8)
            yield frozen(groups.codes[row : row + len(chunk)]), frozen(numbers), frozen(bits), chunk.offset
        row += len(chunk)


@compiled
def _accumulate(
    codes: Ints, numbers: NDArray[Any], bits: NDArray[np.uint8], offset: int, centred: bool, sums: Floats
) -> None:
    """Each group's count, origin, sum and sum of squares. Squares about its first value stay exact."""
    for row in range(np.uint64(len(codes))):
        value, own, bit = np.float64(numbers[row]), sums[np.uint64(codes[row])], row + np.uint64(offset)
        present = value == value
        if len(bits):
            present &= (bits[bit >> np.uint64(3)] >> (bit & np.uint64(7))) & np.uint64(1) == 1
        if centred:
            if own[0] == 0:  # until one is present, since a branch on that would be mispredicted
                own[1] = value
            value -= own[1]
        step = value if present else 0.0
        own[0] += present
        own[2] += step
        if centred:
            own[3] += step * step


def _float_sums(groups: Groups, values: Values, centred: bool) -> Floats:
    sums = np.zeros((groups.size, 4))
    for chunk in _raw_chunks(groups, values):
        _accumulate(*chunk, centred, sums)
    return sums.T


def _start_float_sum(groups: Groups, values: Values) -> State:
    count, _, total, _ = _float_sums(groups, values, centred=False)
    return [pa.array(count), pa.array(total)]


def _finish_float_sum(count: Values, total: Values) -> Values:
    return pa.array(floats(total), mask=floats(count) == 0)


def _finish_mean(count: Values, total: Values) -> Values:
    return pa.array(floats(total) / np.maximum(floats(count), 1), mask=floats(count) == 0)


@np.errstate(invalid="ignore", over="ignore")
def _start_moments(groups: Groups, values: Values) -> State:
    count, origin, total, squares = _float_sums(groups, values, centred=True)
    step = total / np.maximum(count, 1)
    mean = np.where(count, origin + step, 0)
    return [pa.array(count), pa.array(mean), pa.array(np.maximum(squares - total * step, 0))]


def _pooled(groups: Groups, counts: Floats, count: Floats, means: Floats) -> tuple[Floats, Floats]:
    """Return each group's mean, and how far the mean of each of its parts is from that."""
    origin = np.zeros(groups.size)
    origin[groups.codes[counts > 0]] = means[counts > 0]
    steps = np.where(counts > 0, means - origin[groups.codes], 0)
    step = totals(groups, counts * steps) / np.maximum(count, 1)
    return origin + step, steps - step[groups.codes]


@np.errstate(invalid="ignore", over="ignore")
def _merge_moments(groups: Groups, *state: Values) -> State:
    """Restate each part's sums of squares, and any of cubes and fourth powers, about the mean of its group."""
    counts, means, squares, *higher = map(floats, state)
    count = totals(groups, counts)
    mean, shift = _pooled(groups, counts, count, means)
    between = counts * shift * shift
    sums = [squares + between]
    if higher:
        cubes, fourths = higher
        sums.append(cubes + shift * (3 * squares + between))
        sums.append(fourths + shift * (4 * cubes + shift * (6 * squares + between)))
    return [pa.array(count), pa.array(mean), *(pa.array(totals(groups, part)) for part in sums)]


@np.errstate(invalid="ignore", over="ignore")
def _merge_comoments(groups: Groups, *state: Values) -> State:
    """The state is the count, the means of y and x, and the sums of yy, xx and xy about those means."""
    counts, means_y, means_x, *products = map(floats, state)
    count = totals(groups, counts)
    (mean_y, dy), (mean_x, dx) = (_pooled(groups, counts, count, means) for means in (means_y, means_x))
    sums = (within + counts * shifts for within, shifts in zip(products, (dy * dy, dx * dx, dx * dy), strict=True))
    return [pa.array(count), pa.array(mean_y), pa.array(mean_x), *(pa.array(totals(groups, part)) for part in sums)]


def _from_single_rows(merge: Any, groups: Groups, values: Values) -> State:
    """Merge the rows as parts of one row each, which have no scatter."""
    parts = parts_of(values)
    groups, means = complete_rows(groups, parts, len(parts))
    ones, zeros = pa.array(np.ones(len(groups.codes))), pa.array(np.zeros(len(groups.codes)))
    return merge(groups, ones, *means, zeros, zeros, zeros)


def _finish_variance(lost: int, power: float, count: Values, _mean: Values, scatter: Values) -> Values:
    freedom = floats(count) - lost
    return pa.array((floats(scatter) / np.maximum(freedom, 1)) ** power, mask=freedom <= 0)


@np.errstate(all="ignore")
def _finish_skewness(*state: Values) -> Values:
    n, _, squares, cubes, _ = map(floats, state)
    return pa.array(n * np.sqrt(n - 1) / (n - 2) * cubes / squares**1.5, mask=(n < 3) | (squares == 0))


@np.errstate(all="ignore")
def _finish_kurtosis(*state: Values) -> Values:
    n, _, squares, _, fourths = map(floats, state)
    excess = (n - 1) * ((n + 1) * n * fourths / squares**2 - 3 * (n - 1)) / ((n - 2) * (n - 3))
    return pa.array(excess, mask=(n < 4) | (squares == 0))


@np.errstate(all="ignore")
def _finish_line(name: str, *state: Values) -> Values:
    n, mean_y, mean_x, yy, xx, xy = map(floats, state)
    if name == "regr_intercept":
        return pa.array(mean_y - xy / xx * mean_x, mask=xx == 0)
    if name == "covar_samp":
        return pa.array(xy / (n - 1), mask=n < 2)
    if name == "corr":
        return pa.array(np.clip(xy / (np.sqrt(xx) * np.sqrt(yy)), -1, 1), mask=n == 0)
    return pa.array(xy / (xx if name == "regr_slope" else n), mask=n == 0)


@np.errstate(all="ignore")
def _start_weighted(groups: Groups, values: Values) -> State:
    groups, parts = complete_rows(groups, parts_of(values), 2)
    numbers, weights = map(floats, parts)
    return [pa.array(totals(groups, part)) for part in (np.ones(len(weights)), numbers * weights, weights)]


@np.errstate(all="ignore")
def _finish_weighted(count: Values, total: Values, weight: Values) -> Values:
    return pa.array(floats(total) / floats(weight), mask=floats(count) == 0)


REDUCERS = {
    "sum": Reducer(_start_float_sum, merge_totals, _finish_float_sum),
    "mean": Reducer(_start_float_sum, merge_totals, _finish_mean),
    "weighted_avg": Reducer(_start_weighted, merge_totals, _finish_weighted),
    **{
        name + suffix: Reducer(_start_moments, _merge_moments, partial(_finish_variance, lost, power))
        for name, power in (("var", 1), ("std", 0.5))
        for suffix, lost in (("", 1), ("_pop", 0))
    },
    **{
        name: Reducer(partial(_from_single_rows, _merge_moments), _merge_moments, finish)
        for name, finish in (("skewness", _finish_skewness), ("kurtosis", _finish_kurtosis))
    },
    **{
        name: Reducer(partial(_from_single_rows, _merge_comoments), _merge_comoments, partial(_finish_line, name))
        for name in ("corr", "covar_samp", "covar_pop", "regr_slope", "regr_intercept")
    },
}
