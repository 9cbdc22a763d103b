"""Each row's nearest partner in a crowded field, found without listing the other pairs.

The right rows' unit vectors are sorted into square cells of two of their coordinates, in a table that wraps around.
Leaving out the third coordinate never makes two rows farther apart, so a block of cells holds every row up to a known
distance, at the poles too. The cells of one line of a block are contiguous in memory, and are read in a single loop.
"""

import math

import numpy as np
from numpy.typing import NDArray

from acid.arrays import Floats, Ints, compiled
from acid.kernels.spatial.grid import valid_rows
from acid.kernels.spatial.vectors import CHORD_ERROR, axes, chord_of
from acid.sky.healpix import has_position
from acid.sky.sphere import ROUNDING, separation

Starts = NDArray[np.int32]

NO_PARTNER, UNDECIDED = -1, -2
_MOST_CANDIDATES = 256  # for one row; a denser spot is left to the general search
_WIDEST_BLOCK = 4  # cells to each side
_STRIDE = 4  # candidates that are tested at once
_LEAST_BITS = 4  # of a side of the table, so that the widest block does not wrap onto itself
_SMALLEST_CELL = 1e-9  # radians


def nearest(
    left: tuple[Floats, Floats], right: tuple[Floats, Floats], radius: float, spacing: float
) -> tuple[Ints, Floats]:
    """Return each left row's nearest right row and its distance. `spacing` is the usual arcseconds between right rows.

    A row is UNDECIDED if its two nearest nearly tie, or if it lies where the field is far denser or sparser than usual.
    """
    rows = valid_rows(*right)
    own, theirs = axes(*left), axes(*right)
    a, b, c = np.argsort([abs(axis[rows[len(rows) // 2]]) for axis in theirs])  # the last axis faces the field
    cell = max(chord_of(min(spacing, 1.001 * radius)), _SMALLEST_CELL)
    bits = max((2 * len(rows)).bit_length() // 2, _LEAST_BITS)
    held, numbers, starts = _sorted_into_cells(theirs[a], theirs[b], theirs[c], rows, cell, bits)
    places = _search(*left, own[a], own[b], own[c], held, starts, cell, bits, radius)
    return _measured(*left, *right, places, numbers, radius)


@compiled
def _sorted_into_cells(
    x: Floats, y: Floats, z: Floats, rows: Ints, cell: float, bits: int
) -> tuple[Floats, Ints, Starts]:
    """Return the vectors and numbers of the rows slot by slot, and where each slot starts."""
    slots, starts = np.empty(len(rows), np.uint64), np.zeros((1 << 2 * bits) + 2, np.int32)
    last, per_cell = (1 << bits) - 1, 1 / cell
    for at in range(len(rows)):
        row = np.uint64(rows[at])
        slots[at] = ((math.floor(y[row] * per_cell) & last) << bits | math.floor(x[row] * per_cell) & last) + 1
        starts[slots[at] + np.uint64(1)] += 1
    for slot in range(1, len(starts)):
        starts[slot] += starts[slot - 1]
    held, numbers = np.empty((len(rows) + _STRIDE, 3)), np.empty_like(rows)
    held[len(rows) :] = np.inf
    for at in range(len(rows)):
        row, to = np.uint64(rows[at]), np.uint64(starts[slots[at]])
        starts[slots[at]] += 1
        held[to, 0], held[to, 1], held[to, 2], numbers[to] = x[row], y[row], z[row], rows[at]
    return held, numbers, starts


@compiled
def _search(
    ra: Floats,
    dec: Floats,
    xs: Floats,
    ys: Floats,
    zs: Floats,
    held: Floats,
    starts: Starts,
    cell: float,
    bits: int,
    radius: float,
) -> Ints:
    """Return the place in `held` of each row's nearest, if that may be within the radius."""
    places = np.full(len(ra), NO_PARTNER)
    last, per_cell, reach = (1 << bits) - 1, 1 / cell, chord_of(radius) + CHORD_ERROR
    for row in range(len(ra)):
        if not has_position(ra[row], dec[row]):
            continue
        x, y, z = xs[row], ys[row], zs[row]
        column, line = math.floor(x * per_cell), math.floor(y * per_cell)
        inset = 0.5 - max(abs(x * per_cell - column - 0.5), abs(y * per_cell - line - 0.5))
        partner, side, room = UNDECIDED, 1, _MOST_CANDIDATES
        while side <= _WIDEST_BLOCK:
            best, second, place = np.inf, np.inf, np.uint64(0)
            west, east = (column - side) & last, (column + side) & last
            for part in range(1 + (east < west)):  # two if the block wraps
                first, past = 0 if part else west, 1 + (last if east < west and not part else east)
                for step in range(-side, side + 1):
                    base = ((line + step) & last) << bits
                    start, stop = starts[np.uint64(base + first)], starts[np.uint64(base + past)]
                    room -= stop - start
                    # Reading past `stop` saves mispredicted branches. A row read twice ties, and ties are undecided.
                    while True:
                        for ahead in range(_STRIDE):
                            at = np.uint64(start + ahead)
                            dx, dy, dz = held[at, 0] - x, held[at, 1] - y, held[at, 2] - z
                            squared = dx * dx + dy * dy + dz * dz
                            is_nearer = squared < best
                            loser = best if is_nearer else squared
                            place, best = at if is_nearer else place, squared if is_nearer else best
                            second = loser if loser < second else second
                        start += _STRIDE
                        if (start >= stop) | (room < 0):
                            break
            chord, covered = math.sqrt(best), (side + inset) * cell - CHORD_ERROR
            if room < 0:
                break
            if (chord + CHORD_ERROR < covered) | (reach < covered):
                is_clear = second > (chord + CHORD_ERROR) ** 2
                partner = NO_PARTNER if chord > reach else int(np.int64(place)) if is_clear else UNDECIDED
                break
            side *= 2
        places[row] = partner
    return places


@compiled
def _measured(
    ra: Floats, dec: Floats, held_ra: Floats, held_dec: Floats, places: Ints, numbers: Ints, radius: float
) -> tuple[Ints, Floats]:
    """Turn the places into right rows, and measure each pair as every other crossmatch does."""
    distances = np.empty(len(ra))
    for row in range(len(ra)):
        if places[row] >= 0:
            other = numbers[np.uint64(places[row])]
            distance = separation(ra[row], dec[row], held_ra[np.uint64(other)], held_dec[np.uint64(other)])
            places[row], distances[row] = other if distance <= radius + ROUNDING else NO_PARTNER, min(distance, radius)
    return places, distances
