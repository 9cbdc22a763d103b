"""Finding all pairs within a radius, with a grid that wraps around.

Cells are strips of declination cut in right ascension, fewer towards the poles. A cell's slot in
the table is its number modulo the table's height and width. So the table is as large as the rows
need, whatever sky they span, cells can shrink to fit a cluster, and neighbours stay close in memory.
"""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from acid.arrays import Floats, Ints, compiled, frozen
from acid.sky.healpix import has_position
from acid.sky.sphere import ROUNDING, arcsec_of, haversine, mean_cosine

_SMALLEST_CELL = 1e-7  # degrees
_SAMPLE = 512
_SCATTERED = np.arange(_SAMPLE) * (math.sqrt(5) - 1) / 2 % 1  # by the golden ratio, so its first part is even too
_SAMPLED_PAIRS = 1 << 15
_BATCH = 1024
_CROWDED = 3.0  # rows that the average row shares its slot with
_RADIAN = math.pi / 180


@compiled
def _circle(dec: float) -> float:
    """Return a quick lower bound on cos(dec), which is within 8% of it."""
    from_pole = max(90 - abs(dec), 0.0) * _RADIAN
    return from_pole * (1 - from_pole * from_pole * (1 / 6))


@compiled
def _columns(strip: int, cell: float, per_degree: float, width: int) -> int:
    """Count a strip's cells. The count is a multiple of `width` or a power of two, so RA wraps as the table does."""
    fit = int(360 * per_degree * _circle((strip + 0.5) * cell - 90))
    if fit >= width:
        return fit & -width
    columns = 1
    while 2 * columns <= fit:
        columns *= 2
    return columns


@compiled
def reach_of(radius: float) -> float:
    """Return the radius in degrees, with room for rounding."""
    return radius / 3600 * (1 + 1e-9) + 1e-12


@compiled
def sweep_of(dec: float, reach: float) -> float:
    """Return the degrees of RA that a circle reaches to each side, which is 180 if it holds a pole."""
    return min(reach / _circle(abs(dec) + reach), 180.0)


def valid_rows(ra: Floats, dec: Floats) -> Ints:
    """Return the rows that have a position on the sky."""
    return np.flatnonzero(has_position(ra, dec))


@compiled
def _fill(ra: Floats, dec: Floats, cell: float, heads: NDArray[np.int32], links: NDArray[np.int32]) -> float:
    """Put each row in its slot's linked list. Return how many others the average row shares its slot with."""
    height, width = heads.shape
    per_degree = 1 / cell
    for row in range(len(ra)):
        links[row] = -1
        if has_position(ra[row], dec[row]):
            strip = int((dec[row] + 90) * per_degree)
            columns = _columns(strip, cell, per_degree, width)
            y, x = strip & (height - 1), math.floor(ra[row] * (columns * (1 / 360))) & (min(columns, width) - 1)
            links[row], heads[y, x] = heads[y, x], row
    step, earlier = max(1, len(ra) // _SAMPLE), 0
    for row in range(0, len(ra), step):
        other = links[row]
        while other >= 0 and earlier < 2**20:
            earlier, other = earlier + 1, links[other]
    return 2 * earlier * step / max(len(ra), 1)


@compiled
def _chains_near(
    ra: Floats, dec: Floats, first: int, reach: float, cell: float, heads: NDArray[np.int32], owners: Ints, chains: Ints
) -> tuple[int, int]:
    """Collect a batch of linked lists for the rows from `first` on to search. Return the next row and the count.

    The processor cannot predict whether a slot is empty, so every slot is written and only the full ones are counted.
    """
    height, width = heads.shape
    slots, per_degree, found, row = heads.ravel(), 1 / cell, 0, first
    while row < len(ra) and found < _BATCH:
        lon, lat = ra[row], dec[row]
        if has_position(lon, lat):
            sweep = sweep_of(lat, reach)
            south, north = int(max(lat - reach + 90, 0.0) * per_degree), int((lat + reach + 90) * per_degree)
            strip = south
            while strip <= north:
                columns = _columns(strip, cell, per_degree, width)
                scale, around, base = columns * (1 / 360), min(columns, width), (strip & (height - 1)) * width
                west = math.floor((lon - sweep) * scale)
                further = min(math.floor((lon + sweep) * scale) - west, around - 1)
                for step in (0, 1):
                    head = slots[np.uint64(base + ((west + step) & (around - 1)))]
                    owners[np.uint64(found)], chains[np.uint64(found)] = row, head
                    found += (head >= 0) & (step <= further)
                for step in range(2, further + 1):  # only beside a pole
                    owners[found], chains[found] = row, slots[base + ((west + step) & (around - 1))]
                    found += chains[found] >= 0
                strip += 1
        row += 1
    return row, found


@compiled
def measure(
    ra: Floats, dec: Floats, held_ra: Floats, held_dec: Floats, radius: float, rows: Ints, held: Ints, distances: Floats
) -> int:
    """Measure the pairs of `rows` and `held`. Move those within the radius to the front, and return their count."""
    for at in range(len(rows)):
        distances[at] = dec[np.uint64(rows[at])] + held_dec[np.uint64(held[at])]
    for at in range(len(rows)):
        distances[at] = mean_cosine(distances[at])
    for at in range(len(rows)):
        i, j = np.uint64(rows[at]), np.uint64(held[at])
        distances[at] = haversine(ra[i] - held_ra[j], dec[i] - held_dec[j], distances[at])
    kept = 0
    for at in range(len(rows)):
        distance, to = arcsec_of(distances[at]), np.uint64(kept)
        rows[to], held[to], distances[to] = rows[at], held[at], min(distance, radius)
        kept += distance <= radius + ROUNDING
    return kept


@compiled
def _probe(
    ra: Floats,
    dec: Floats,
    first: int,
    radius: float,
    held_ra: Floats,
    held_dec: Floats,
    cell: float,
    heads: NDArray[np.int32],
    links: NDArray[np.int32],
    owners: Ints,
    chains: Ints,
    rows: Ints,
    held: Ints,
    distances: Floats,
) -> tuple[int, int]:
    """Write the pairs of the rows from `first` on, until the output is full. Return the next row and the count."""
    reach, found = reach_of(radius), 0
    full = False
    while first < len(ra) and not full:
        first, listed = _chains_near(ra, dec, first, reach, cell, heads, owners, chains)
        boxed = found
        for at in range(listed):  # keep the rows in a box around the circle
            row, other = owners[at], chains[at]
            lon, lat = ra[np.uint64(row)], dec[np.uint64(row)]
            circle = _circle(abs(lat) + reach)
            while other >= 0 and boxed < len(rows):
                east = abs(held_ra[np.uint64(other)] - lon)
                rows[np.uint64(boxed)], held[np.uint64(boxed)] = row, other
                boxed += (abs(held_dec[np.uint64(other)] - lat) <= reach) & (min(east, 360 - east) * circle <= reach)
                other = links[np.uint64(other)]
            if other >= 0:
                first, full = row, True
                while boxed > found and rows[boxed - 1] == row:
                    boxed -= 1
                break
        found += measure(ra, dec, held_ra, held_dec, radius, rows[found:boxed], held[found:], distances[found:])
    return first, found


@compiled
def _visits(
    ra: Floats,
    dec: Floats,
    reach: float,
    cell: float,
    heads: NDArray[np.int32],
    links: NDArray[np.int32],
    owners: Ints,
    chains: Ints,
    most: float,
) -> int:
    """Count the grid's rows that these rows would be compared with, but stop past `most`."""
    first = visits = 0
    while first < len(ra):
        first, listed = _chains_near(ra, dec, first, reach, cell, heads, owners, chains)
        for at in range(listed):
            other = chains[at]
            while other >= 0 and visits <= most:
                visits, other = visits + 1, links[other]
    return visits


def extent(ra: Floats, dec: Floats) -> tuple[float, float, float]:
    """Estimate the degrees of RA and of Dec that the rows span, and their area in square degrees."""
    step = max(1, len(ra) // _SAMPLE)
    ra, dec = ra[::step], dec[::step]
    valid = has_position(ra, dec)
    if not valid.any():
        return 0.0, 0.0, 0.0
    across = min(np.ptp(ra[valid] % 360), np.ptp((ra[valid] + 180) % 360))
    area = across * np.ptp(np.sin(np.radians(dec[valid]))) / _RADIAN
    return float(across), float(np.ptp(dec[valid])), float(area)


def _shape(bits: int, columns: float, strips: float) -> tuple[int, int]:
    """Return the table's height and width. It is square, unless the rows lie along a line.

    A side has at least four slots, since a circle touches up to three strips.
    """
    wide, tall = (int(cells).bit_length() + 2 for cells in (columns, strips))
    height = min(max(bits // 2, bits - wide), tall)
    return 1 << height, 1 << bits - height


class Grid:
    """A spatial hash table. Its cells shrink until they hold few rows, or are as narrow as the radius allows."""

    def __init__(self, ra: Floats, dec: Floats, radius: float) -> None:
        self._ra, self._dec, self._radius = ra, dec, radius
        bits = max(8, (4 * len(ra)).bit_length() - 1)
        self._links = np.empty(len(ra), np.int32)
        narrowest = max(2 * radius / 3600, _SMALLEST_CELL)
        across, along, area = extent(ra, dec)
        self._cell = max(math.sqrt(area / 2**bits), narrowest)
        while True:
            self._heads = np.full(_shape(bits, across / self._cell, along / self._cell), -1, np.int32)
            crowd = _fill(ra, dec, self._cell, self._heads, self._links)
            self._is_crowded = crowd > _CROWDED
            if not self._is_crowded or self._cell == narrowest:
                break
            self._cell = max(self._cell / math.sqrt(2 * crowd), narrowest)
        # This is scratch for one batch, so only one thread may search a grid.
        owners, chains = np.empty((2, _BATCH + 4 * self._heads.shape[1]), np.int64)
        self._table = self._cell, self._heads, self._links, owners, chains

    def expected_pairs(self, ra: Floats, dec: Floats) -> float:
        """Estimate how many pairs these rows have, from a sample of them."""
        sample = (_SCATTERED * len(ra)).astype(np.int64) if len(ra) > _SAMPLE else slice(None)
        reached, (rows, _, _) = self._batch(frozen(ra[sample]), frozen(dec[sample]), 0, _SAMPLED_PAIRS)
        return (len(rows) if reached else _SAMPLED_PAIRS * bool(len(ra))) / max(reached, 1) * len(ra)

    def compares_more_than(self, ra: Floats, dec: Floats, most: float) -> bool:
        """Estimate whether these rows need over `most` comparisons. Beside a crowd they may, and yet find no pair."""
        if not self._is_crowded:
            return False
        step = max(1, len(ra) // _SAMPLE)
        visits = _visits(frozen(ra[::step]), frozen(dec[::step]), reach_of(self._radius), *self._table, most / step)
        return visits > most / step

    def pairs(self, ra: Floats, dec: Floats, room: int) -> Iterator[tuple[Ints, Ints, Floats]]:
        """Yield batches of pairs, in the order of these rows: their numbers, the grid's rows, and arcseconds."""
        row, room = 0, room + 16 * _BATCH
        while True:
            row, found = self._batch(ra, dec, row, room)
            yield found
            if row == len(ra):
                return
            room = 2 * room if room < 2**16 or not len(found[0]) else room

    def _batch(self, ra: Floats, dec: Floats, first: int, room: int) -> tuple[int, tuple[Ints, Ints, Floats]]:
        rows, held, distances = np.empty(room, np.int64), np.empty(room, np.int64), np.empty(room)
        reached, found = _probe(ra, dec, first, self._radius, self._ra, self._dec, *self._table, rows, held, distances)
        return reached, (rows[:found], held[:found], distances[:found])
