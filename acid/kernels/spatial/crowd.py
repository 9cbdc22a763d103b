"""Each row's nearest partner in a crowded field, found without listing the other pairs.

The right rows' unit vectors are sorted into square cells of two of their coordinates, in a table that wraps around.
Leaving out the third coordinate never makes two rows farther apart, so a block of cells holds every row up to a known
distance, at the poles too. The cells of one line of a block are contiguous in memory, and are compared at once.

The search is in float32, from the middle of the field. It only picks candidates, which are then measured exactly.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from acid.arrays import Floats, Ints, Mask, compiled, inlined
from acid.kernels.spatial.grid import measure, valid_rows
from acid.kernels.spatial.simd import LANES, NUMBERS, compared, no_leaders, two_least
from acid.kernels.spatial.vectors import CHORD_ERROR, axes, chord_of
from acid.sky.healpix import has_position
from acid.sky.sphere import ROUNDING, separation

Singles = NDArray[np.float32]
Numbers = NDArray[np.int32]

_MOST_TIES = 4  # for one row; more are left to the general search, as is a block of over NUMBERS rows
_WIDEST_BLOCK = 16  # cells to each side
_LEAST_BITS = 6  # of a side of the table, so that the widest block does not wrap onto itself
_SMALLEST_CELL = 1e-9  # radians
_BATCH = 1 << 14  # left rows, whose vectors and pairs stay in the processor's cache
_OFFSET_ERROR = 2.0**-22  # more than float32 changes a chord, as a share of its distance from the middle
_LENGTH_ERROR = (NUMBERS + 16) * 2.0**-23  # and as a share of its own length, of which a key leaves out some bits


class _Cells(NamedTuple):
    """The right rows slot by slot. The first slots come again at the end, so that no line of a block wraps."""

    x: Singles
    y: Singles
    z: Singles
    rows: Numbers
    starts: Numbers
    middle: tuple[float, float, float]  # that x, y and z are measured from
    width: float  # of a cell
    bits: int  # of a side of the table


def nearest(
    left: tuple[Floats, Floats], right: tuple[Floats, Floats], radius: float, spacing: float
) -> tuple[tuple[Ints, Ints, Floats], Ints]:
    """Return pairs that hold each left row's nearest and all that tie with it, and the rows that are undecided.

    `spacing` is the usual arcseconds between right rows. The undecided lie where the field is far denser or sparser.
    """
    valid, theirs = valid_rows(*right), axes(*right)
    middle = [float(axis[valid[len(valid) // 2]]) for axis in theirs]
    a, b, c = np.argsort(np.abs(middle))  # the last axis faces the field
    width = max(chord_of(min(spacing, 1.001 * radius)), _SMALLEST_CELL)
    bits = max((4 * len(valid)).bit_length() // 2, _LEAST_BITS)
    cells = _sorted_into_cells(theirs[a], theirs[b], theirs[c], valid, (middle[a], middle[b], middle[c]), width, bits)
    room = _MOST_TIES * len(left[0])  # the pages that are never written cost nothing
    i, j, distances = np.empty(room, np.int64), np.empty(room, np.int64), np.empty(room)
    undecided, found = np.zeros(len(left[0]), bool), 0
    for first in range(0, len(left[0]), _BATCH):
        own = axes(*(side[first : first + _BATCH] for side in left))
        listed = _search(*left, right, first, own[a], own[b], own[c], cells, radius, i[found:], j[found:], undecided)
        found += measure(*left, *right, radius, i[found:][:listed], j[found:], distances[found:])
    return (i[:found], j[:found], distances[:found]), np.flatnonzero(undecided)


@inlined
def _slot(column: int, line: int, bits: int) -> int:
    return ((line << bits) + column) & ((1 << 2 * bits) - 1)


@compiled
def _sorted_into_cells(
    xs: Floats, ys: Floats, zs: Floats, valid: Ints, middle: tuple[float, float, float], width: float, bits: int
) -> _Cells:
    size, again, per_cell = 1 << 2 * bits, 2 * _WIDEST_BLOCK + 1, 1 / width
    slots, starts = np.empty(len(valid), np.uint32), np.zeros(size + again + 1, np.int32)
    for at in range(len(valid)):
        row = np.uint64(valid[at])
        column, line = math.floor((xs[row] - middle[0]) * per_cell), math.floor((ys[row] - middle[1]) * per_cell)
        slots[at] = _slot(column, line, bits) + 1  # filling moves each start on to the next slot's
    for at in range(len(valid)):
        starts[slots[at] + np.uint64(1)] += 1
    total = 0
    for slot in range(size + 2):
        total += starts[slot]
        starts[slot] = total
    held = total + starts[again + 1]
    # The last batch of lanes may read past the rows, so there are points after them that are never nearest.
    points, rows = np.full((3, held + LANES), np.inf, np.float32), np.empty(held, np.int32)
    x, y, z = points[0], points[1], points[2]
    for at in range(len(valid)):
        row, to = np.uint64(valid[at]), np.uint64(starts[slots[at]])
        starts[slots[at]] += 1
        x[to], y[to], z[to], rows[to] = xs[row] - middle[0], ys[row] - middle[1], zs[row] - middle[2], row
    for at in range(held - total):
        x[total + at], y[total + at], z[total + at], rows[total + at] = x[at], y[at], z[at], rows[at]
    for slot in range(again + 1):
        starts[size + slot] = total + starts[slot]
    return _Cells(x, y, z, rows, starts, middle, width, bits)


@inlined
def _run(starts: Numbers, bits: int, column: int, line: int, side: int) -> tuple[int, int]:
    """Return where the rows of one line of a block start and stop."""
    slot = _slot(column - side, line, bits)
    return int(starts[np.uint64(slot)]), int(starts[np.uint64(slot + 2 * side + 1)])


@inlined
def _squared(key: int) -> float:
    return float(np.int32(key & -NUMBERS).view(np.float32))


@compiled
def _measured_nearest(
    cells: _Cells,
    block: tuple[int, int, int],
    point: tuple[np.float32, np.float32, np.float32],
    limit: float,
    position: tuple[float, float],
    right: tuple[Floats, Floats],
    radius: float,
    places: Ints,
) -> int:
    """Measure a block's rows that seem within the squared chord `limit`, and return how many tie for the nearest.

    The first _MOST_TIES entries of `places` get where those are in `cells`.
    """
    (column, line, side), ties, least = block, 0, np.inf
    for step in range(-side, side + 1):
        start, stop = _run(cells.starts, cells.bits, column, line + step, side)
        for place in range(start, stop):
            dx, dy, dz = cells.x[place] - point[0], cells.y[place] - point[1], cells.z[place] - point[2]
            if dx * dx + dy * dy + dz * dz > limit:
                continue
            apart = separation(position[0], position[1], right[0][cells.rows[place]], right[1][cells.rows[place]])
            distance = min(apart, radius)
            if apart <= radius + ROUNDING and distance <= least:
                ties, least = 1 + ties * (distance == least), distance
                places[min(ties, _MOST_TIES) - 1] = place
    return ties


@compiled
def _search(
    ra: Floats,
    dec: Floats,
    right: tuple[Floats, Floats],
    first: int,
    xs: Floats,
    ys: Floats,
    zs: Floats,
    cells: _Cells,
    radius: float,
    rows: Ints,
    partners: Ints,
    undecided: Mask,
) -> int:
    """Pair the rows from `first` on with the right rows that may be their nearest. Return the count of pairs."""
    held_x, held_y, held_z, held_rows, starts, middle, width, bits = cells
    # Where each batch of lanes began. A block with too many rows still compares one batch for each of its lines.
    firsts = np.zeros(NUMBERS // LANES + 2 * _WIDEST_BLOCK + 1, np.int64)
    per_cell, reach, found = 1 / width, chord_of(radius), 0
    for at in range(len(xs)):
        row = np.uint64(first + at)
        if not has_position(ra[row], dec[row]):
            continue
        east, north = (xs[at] - middle[0]) * per_cell, (ys[at] - middle[1]) * per_cell
        column, line = math.floor(east), math.floor(north)
        inset = 0.5 - max(abs(east - column - 0.5), abs(north - line - 0.5))
        x, y, z = np.float32(xs[at] - middle[0]), np.float32(ys[at] - middle[1]), np.float32(zs[at] - middle[2])
        side = 1
        while True:
            leaders, seen = no_leaders(), 0
            for step in range(-side, side + 1):
                start, stop = _run(starts, bits, column, line + step, side)
                while True:  # a row past `stop` does no harm: it is a real one, and at worst it ties with itself
                    leaders = compared(leaders, (x, y, z), (held_x, held_y, held_z), start, seen)
                    firsts[np.uint64(seen // LANES)], start, seen = start, start + LANES, seen + LANES
                    if (start >= stop) | (seen > NUMBERS):
                        break
            best, second = two_least(leaders)
            nearest, next_nearest = _squared(best), _squared(second)
            covered = (side + inset) * width
            doubt = _OFFSET_ERROR * (abs(x) + abs(y) + abs(z)) + _LENGTH_ERROR * covered + 2 * CHORD_ERROR
            farthest = min(math.sqrt(nearest), reach) + doubt  # that the nearest may seem
            if (farthest < covered) | (seen > NUMBERS) | (side == _WIDEST_BLOCK):
                break
            side *= 2
        limit = farthest * farthest
        if (seen > NUMBERS) | (farthest >= covered):
            undecided[row] = True
        elif next_nearest > limit:
            batch, lane = divmod(np.uint64(best & NUMBERS - 1), np.uint64(LANES))
            rows[np.uint64(found)], partners[np.uint64(found)] = row, firsts[batch] + np.int64(lane)
            found += nearest <= limit
        else:  # float32 cannot tell which is nearest, so measure all that may be
            block, position = (column, line, side), (ra[row], dec[row])
            ties = _measured_nearest(cells, block, (x, y, z), limit, position, right, radius, partners[found:])
            rows[found : found + min(ties, _MOST_TIES)] = row
            undecided[row] = ties > _MOST_TIES
            found += 0 if ties > _MOST_TIES else ties
    for at in range(found):  # in a loop of their own, the cache misses overlap
        partners[at] = held_rows[np.uint64(partners[at])]
    return found
