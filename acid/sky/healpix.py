"""Which pixel a position is in, and which sky lies near a pixel. Radii are in arcseconds.

cdshealpix does the arithmetic, as it does for hats, so both put a row on an edge in the same pixel.
It is imported on use: it brings astropy, which most workers never need.
"""

import math
from typing import Any

import numpy as np

from acid.arrays import Floats, Ints, Mask, elementwise
from acid.sky import ranges
from acid.sky.ranges import MAX_ORDER, WHOLE_SKY, Ranges

ARCSEC_PER_RADIAN = 180 * 3600 / math.pi
# At order k, every pixel is at least _NARROWEST / 2**k wide, and its corners are within _FARTHEST_CORNER / 2**k of
# its centre. The true limits at high orders are 0.686 and 1.069 radians.
_NARROWEST = 0.66 * ARCSEC_PER_RADIAN
_FARTHEST_CORNER = 1.08 * ARCSEC_PER_RADIAN
_X_BITS = 0x5555555555555555
_NUDGE = 0.12  # arcsec: twice as far as rounding to float32 can move a position
_NUDGES = 16  # the directions that a nudge is tried in
_LARGEST_RA = 1e6  # degrees; a larger one is a sentinel
NO_PIXEL = -1
FLOAT32_ERROR = 0.2  # arcsec, more than rounding to float32 can change the distance between two positions
INDEX_TOLERANCE = 1.0  # arcsec that a row may lie outside its pixel, as when it was rounded to float32 after indexing


@elementwise
def has_position(ra: Any, dec: Any) -> Any:
    """Return whether numbers, or arrays of them, are a place on the sky: not NaN, out of range or a sentinel."""
    return (abs(dec) <= 90) & (abs(ra) < _LARGEST_RA)


def index_of(ra: Floats, dec: Floats) -> Ints:
    """Return the order-29 pixel of each position, or NO_PIXEL where there is no valid position."""
    from astropy.coordinates import Latitude, Longitude
    from cdshealpix import lonlat_to_healpix

    valid = has_position(ra, dec)
    found = np.full(len(ra), NO_PIXEL)
    if valid.any():
        lon, lat = Longitude(ra[valid], unit="deg"), Latitude(dec[valid], unit="deg")
        found[valid] = lonlat_to_healpix(lon, lat, MAX_ORDER, num_threads=1)
    return found


def index_within(ra: Floats, dec: Floats, first: int, past: int) -> Ints:
    """Return the order-29 pixels, moving a position that rounding took just outside this range back inside it."""
    index = index_of(ra, dec)
    for angle in np.arange(_NUDGES) * 2 * math.pi / _NUDGES:
        if not len(out := np.flatnonzero((index != NO_PIXEL) & ((index < first) | (index >= past)))):
            break
        north = np.clip(dec[out] + _NUDGE / 3600 * math.sin(angle), -90, 90)
        moved = index_of(ra[out] + _NUDGE / 3600 * math.cos(angle) / np.cos(np.radians(dec[out])), north)
        index[out] = np.where((moved >= first) & (moved < past), moved, index[out])
    return index


def centres(order: int, pixels: Ints) -> tuple[Floats, Floats]:
    from cdshealpix import healpix_to_lonlat

    lon, lat = healpix_to_lonlat(pixels, order, num_threads=1)
    return lon.deg, lat.deg


def pixel_radius(order: int) -> float:
    """Return a distance from a pixel's centre that none of its points exceeds."""
    return float(_FARTHEST_CORNER / 2**order)


def order_wider_than(radius: float) -> int:
    """Return the finest order at which a step of `radius` cannot jump over a pixel; -1 if there is none."""
    if radius <= _NARROWEST / 2**MAX_ORDER:
        return MAX_ORDER
    return max(-1, math.floor(math.log2(_NARROWEST / radius)))


def with_neighbours(order: int, pixels: Ints) -> Ints:
    """Return each pixel and those that touch it, in nine columns. A missing eighth neighbour is negative."""
    from cdshealpix import neighbours

    return np.asarray(neighbours(pixels, order, num_threads=1), np.int64)


def surroundings(any_ranges: Ranges, radius: float, depth: int = 2) -> tuple[Ranges, Ints]:
    """Return ranges that cover all sky within `radius` of the given ones, with the row that each serves."""
    from cdshealpix import external_neighbours

    rows = np.arange(len(any_ranges))
    safe = order_wider_than(radius)
    if safe < 0:
        return WHOLE_SKY.repeat(len(rows), axis=0), rows
    found, owners = [any_ranges], [rows]
    orders, indices, owner = ranges.to_pixels(any_ranges)
    # Each pixel gets a ring of pixels that are `depth` orders finer. At 2, that ring has only 20.
    orders, indices = np.minimum(orders, safe), indices >> 2 * np.maximum(orders - safe, 0)
    for order in np.unique(orders).tolist():
        chosen = orders == order
        ring_order = min(order + depth, safe)
        if ring_order == order:
            ring = with_neighbours(order, indices[chosen])
        else:
            edges, corners = external_neighbours(indices[chosen], order, ring_order - order, num_threads=1)
            ring = np.hstack([edges.astype(np.int64), corners])
        row, column = np.nonzero(ring >= 0)
        found.append(ranges.of_pixels(ring_order, ring[row, column]))
        owners.append(owner[chosen][row])
    return np.concatenate(found), np.concatenate(owners)


def widen(sky: Ranges, radius: float) -> Ranges:
    """Return a set that covers all sky within `radius` of this one."""
    return ranges.union(surroundings(sky, radius)[0])


def on_border(healpix: Ints, order: int, cell_order: int) -> Mask:
    """Return whether each index lies in the outermost ring of `cell_order` cells of its `order` pixel."""
    # NESTED indices interleave the bits of x and y; along the edge, one of them is all zeros or all ones.
    x_bits = _X_BITS & (4 ** max(cell_order - order, 0) - 1)
    cell = healpix >> ranges.shift(max(cell_order, 0))
    x, y = cell & x_bits, (cell >> 1) & x_bits
    return np.asarray((x == 0) | (x == x_bits) | (y == 0) | (y == x_bits))
