"""A bitmap prefilter, which rejects most rows that have no partner in a fraction of the time of a grid lookup.

A bit stands for each square of plain RA and Dec, in a table that wraps around. Circles set the bits that they touch.
"""

import math

import numpy as np
from numpy.typing import NDArray

from acid.arrays import Floats, Ints, compiled
from acid.kernels.spatial.grid import extent, reach_of, sweep_of
from acid.sky.healpix import has_position

_BITS_PER_CIRCLE = 64
_WRAP_ROUNDING = 1e-9  # degrees, of an RA that is given some turns away
_MOST_MARKS = 16  # for the average circle; one beside a pole touches a whole row of the table


def near(circles: tuple[Floats, Floats], rows: tuple[Floats, Floats], radius: float) -> Ints | None:
    """Return the rows that may lie within `radius` of a circle's centre, or None if most of them may."""
    side = max(6, (_BITS_PER_CIRCLE * len(circles[0])).bit_length() // 2)
    square = max(math.sqrt(extent(*circles)[2]) / 2 ** (side + 1), 4 * reach_of(radius), 1e-7)
    around = 2 ** math.floor(math.log2(360 / square))  # a power of two, so that RA wraps at 360 as the table does
    table = np.zeros(4**side // 64, np.uint64)
    if around < 2**side or not _mark(*circles, reach_of(radius), around / 360, side, table):
        return None
    kept = _marked(*rows, around / 360, side, table)
    return kept if 2 * len(kept) < len(rows[0]) else None


@compiled
def _bit(x: int, y: int, side: int) -> tuple[np.uint64, np.uint64]:
    """Return a square's word and bit. A word holds eight by eight squares, so neighbouring rows share the cache."""
    last = (1 << side - 3) - 1
    word, bit = (y >> 3 & last) << side - 3 | x >> 3 & last, (y & 7) << 3 | x & 7
    return np.uint64(word), np.uint64(1) << np.uint64(bit)


@compiled
def _mark(ra: Floats, dec: Floats, reach: float, per_degree: float, side: int, table: NDArray[np.uint64]) -> bool:
    """Set the bits that the circles touch. Return False if they touch too many for the bitmap to be of use."""
    marks = 0
    for row in range(len(ra)):
        if has_position(ra[row], dec[row]):
            sweep = sweep_of(dec[row], reach) + _WRAP_ROUNDING
            west, east = math.floor((ra[row] - sweep) * per_degree), math.floor((ra[row] + sweep) * per_degree)
            marks += east - west + 1
            if marks > _MOST_MARKS * len(ra):
                return False
            south, north = math.floor((dec[row] - reach) * per_degree), math.floor((dec[row] + reach) * per_degree)
            for y in range(south, north + 1):
                for x in range(west, east + 1):
                    word, bit = _bit(x, y, side)
                    table[word] |= bit
    return True


@compiled
def _marked(ra: Floats, dec: Floats, per_degree: float, side: int, table: NDArray[np.uint64]) -> Ints:
    kept, found = np.empty(len(ra), np.int64), 0
    for row in range(len(ra)):
        if has_position(ra[row], dec[row]):
            word, bit = _bit(math.floor(ra[row] * per_degree), math.floor(dec[row] * per_degree), side)
            kept[np.uint64(found)] = row
            found += table[word] & bit != 0
    return kept[:found]
