"""Sets of sky as half-open ranges of order-29 HEALPix indices, in an (n, 2) array.

A *set* is sorted and has no overlaps. Functions say where they take any ranges instead.
"""

from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from acid.arrays import Ints, Mask, spread

Ranges: TypeAlias = Ints

MAX_ORDER = 29
SKY_END = 12 * 4**MAX_ORDER
WHOLE_SKY: Ranges = np.array([[0, SKY_END]])
NOWHERE: Ranges = np.empty((0, 2), np.int64)


def shift(order: int) -> int:
    """Return the number of bits to drop from an order-29 index to get the pixel at `order`."""
    return 2 * (MAX_ORDER - order)


def of_pixels(order: ArrayLike, index: ArrayLike) -> Ranges:
    """Return the range of each NESTED pixel."""
    bits = 2 * (MAX_ORDER - np.asarray(order, np.int64))
    pixels = np.asarray(index).astype(np.int64)
    return np.column_stack([pixels << bits, (pixels + 1) << bits])


def pixel_of(start: int, stop: int) -> tuple[int, int]:
    """Return the order and index of the pixel that is exactly this range."""
    bits = int(stop - start).bit_length() - 1
    return MAX_ORDER - bits // 2, int(start) >> bits


def to_pixels(ranges: Ranges) -> tuple[Ints, Ints, Ints]:
    """Cut any ranges into the largest whole pixels: their orders, indices and source rows."""
    start, stop, owner = ranges[:, 0], ranges[:, 1], np.arange(len(ranges))
    sizes = 4 ** np.arange(MAX_ORDER + 1)
    found = [np.empty((3, 0), np.int64)]
    while (rest := start < stop).any():
        start, stop, owner = start[rest], stop[rest], owner[rest]
        aligned = np.where(start == 0, sizes[-1], start & -start)
        level = np.searchsorted(sizes, np.minimum(aligned, stop - start), "right") - 1
        found.append(np.stack([MAX_ORDER - level, start >> 2 * level, owner]))
        start = start + sizes[level]
    order, index, owner = np.concatenate(found, axis=1)
    return order, index, owner


def union(*any_ranges: Ranges) -> Ranges:
    """Return the set that any ranges cover together."""
    ranges = np.concatenate(any_ranges)
    return ranges if len(ranges) < 2 else np.column_stack(_merged(*ranges.T))


def _merged(starts: Ints, stops: Ints) -> tuple[Ints, Ints]:
    """Return the starts and stops of the set that one or more ranges cover."""
    starts, stops = np.sort(starts, kind="stable"), np.sort(stops, kind="stable")  # quickest on nearly sorted numbers
    last = np.flatnonzero(starts[1:] > stops[:-1])  # before a gap, as many have stopped as have started
    return starts[np.append(0, last + 1)], stops[np.append(last, -1)]


def complement(sky: Ranges) -> Ranges:
    gaps = np.concatenate([[0], sky.ravel(), [SKY_END]]).reshape(-1, 2)
    return gaps[gaps[:, 0] < gaps[:, 1]]


def overlaps(any_ranges: Ranges, sky: Ranges) -> tuple[Ints, Ints]:
    """Return the row numbers, on both sides, of every two ranges that share some sky."""
    first, stop = _overlapping(any_ranges, sky)
    owner, step = spread(np.maximum(stop - first, 0))
    return owner, first[owner] + step


def touches(any_ranges: Ranges, sky: Ranges) -> Mask:
    """Return whether each range shares any of this sky."""
    first, stop = _overlapping(any_ranges, sky)
    return first < stop


def _overlapping(any_ranges: Ranges, sky: Ranges) -> tuple[Ints, Ints]:
    """Return the first range of `sky` that each one overlaps, and the one after the last."""
    # One flat search: a column of `sky` is strided, and NumPy would copy it whole.
    edges = sky.ravel()
    first = edges.searchsorted(any_ranges[:, 0], "right") // 2
    return first, (edges.searchsorted(any_ranges[:, 1], "left") + 1) // 2


def cut(any_ranges: Ranges, sky: Ranges) -> tuple[Ranges, Ints, Ints]:
    """Return the shared piece of every overlap, with its row number on both sides."""
    i, j = overlaps(any_ranges, sky)
    start, stop = np.maximum(any_ranges[i, 0], sky[j, 0]), np.minimum(any_ranges[i, 1], sky[j, 1])
    return np.column_stack([start, stop]), i, j


def intersection(one: Ranges, other: Ranges) -> Ranges:
    fewer, more = sorted((one, other), key=len)
    return cut(fewer, more)[0]


def contains(sky: Ranges, healpix: Ints) -> Mask:
    return np.searchsorted(sky.ravel(), healpix, "right") % 2 == 1


def covers(sky: Ranges, start: int, stop: int) -> bool:
    """Return whether one range of `sky` holds the whole of this one."""
    at = int(np.searchsorted(sky.ravel(), start, "right"))
    return at % 2 == 1 and bool(sky[at // 2, 1] >= stop)


def in_cells(sky: Ranges, order: int) -> Ranges:
    """Return the set of whole pixels at `order` that covers this one."""
    return np.column_stack(_rounded_out(sky[:, 0], sky[:, 1], order)) if len(sky) else sky


def _rounded_out(starts: Ints, stops: Ints, order: int) -> tuple[Ints, Ints]:
    size = 1 << shift(order)
    return _merged(starts & -size, (stops + size - 1) & -size)


def coarsen(sky: Ranges, most: int, order: int = MAX_ORDER) -> Ranges:
    """Return a superset of at most `most` ranges, in pixels no finer than `order`."""
    starts, stops = (sky if order == MAX_ORDER else in_cells(sky, order)).T
    while len(starts) > most:
        order = min(order - 1, 14)
        starts, stops = _rounded_out(starts, stops, order)
    return np.column_stack([starts, stops])


def square_degrees(sky: Ranges) -> float:
    return float((sky[:, 1] - sky[:, 0]).sum() / SKY_END * 360**2 / np.pi)
