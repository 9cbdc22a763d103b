"""Moving rows to the partitions that want their part of the sky."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from acid.arrays import Floats, Ints, Mask, compiled, floats, inlined, ints, spread
from acid.columns import OWN, Position
from acid.errors import ExecutionError
from acid.kernels.shuffle.exchange import TO
from acid.kernels.sort.ordering import sort_runs
from acid.sky import ranges
from acid.sky.healpix import has_position
from acid.sky.ranges import MAX_ORDER, Ranges
from acid.sky.sphere import sine
from acid.tables import concat, only, take

CELL = "$cell"  # a row's place, as an order-29 index
_ORDER = 24  # of the cells, whose 0.013 arcsec are well within the tolerance that every margin allows
_FEW_ROWS = 20_000  # whose sky is worth knowing finely, so that a match reads only the pages near them
_FINE_ORDER, _COARSE_ORDER = 15, 9


class Summary(NamedTuple):
    """Where the rows of one partition are."""

    rows: int
    size: int  # in bytes
    checksum: int  # of their cells
    sky: Ranges
    places: Ints  # a sample of their cells
    unplaced: int = 0  # the rows with no position


class Routes(NamedTuple):
    """The destinations of the rows in each of some sorted ranges of sky."""

    sky: Ranges
    offsets: Ints  # at which each range's destinations start
    destinations: Ints
    own: Mask  # whether the destination owns those rows, or has them as margin rows


@inlined
def _spread_bits(x: int) -> int:
    x = (x | x << 16) & 0x0000FFFF0000FFFF
    x = (x | x << 8) & 0x00FF00FF00FF00FF
    x = (x | x << 4) & 0x0F0F0F0F0F0F0F0F
    x = (x | x << 2) & 0x3333333333333333
    return (x | x << 1) & 0x5555555555555555


@compiled
def cells_at(ra: Floats, dec: Floats, order: int, cell: int) -> Ints:
    """NESTED HEALPix, by the equations of Gorski et al. (2005). This is many times quicker than cdshealpix.

    Each cell of this order is given as its first order-29 index.
    A row with no position still needs a place, and gets that of the row before it, or else `cell`.
    """
    cells, side = np.empty(len(ra), np.int64), 1 << order
    for row in range(len(ra)):
        if has_position(ra[row], dec[row]):
            quarters = ra[row] * (1 / 90)
            quarters -= 4 * math.floor(quarters * 0.25)
            if abs(dec[row]) <= 41.810314895778596:  # where the sine is 2/3
                middle, rise = side * (0.5 + quarters), side * 0.75 * sine(dec[row] * (math.pi / 180))
                up, down = int(middle - rise), int(middle + rise)
                one, other = up >> order, down >> order
                face = one & 3 | 4 if one == other else one & 3 if one < other else (other & 3) + 8
                x, y = down & (side - 1), side - 1 - (up & (side - 1))
            else:
                quarter = min(int(quarters), 3)
                from_pole = side * math.sqrt(6) * sine((90 - abs(dec[row])) * (math.pi / 360))
                east = min(int((quarters - quarter) * from_pole), side - 1)
                west = min(int((1 - quarters + quarter) * from_pole), side - 1)
                face, x, y = (quarter, side - 1 - west, side - 1 - east) if dec[row] > 0 else (quarter + 8, east, west)
            cell = (face << 2 * order | _spread_bits(x) | _spread_bits(y) << 1) << 2 * (MAX_ORDER - order)
        cells[row] = cell
    return cells


def located(table: pa.Table, position: Position, partition: int, partitions: int) -> pa.Table:
    """Return the rows in sky order, with their cells. Every later step then reads memory, or disk, in sequence."""
    anywhere = partition * (ranges.SKY_END // partitions)  # so that tables with no position at all do not pile up
    cells = cells_at(floats(table[position.ra]), floats(table[position.dec]), _ORDER, anywhere)
    return sorted_by(table.append_column(CELL, pa.array(cells)), cells)[0]


def sorted_by(table: pa.Table, index: Ints) -> tuple[pa.Table, Ints]:
    """Return the rows in the order of their sky indices, and those indices. Rows that tie keep their order."""
    if (index[1:] >= index[:-1]).all():
        return table, index
    order = np.arange(len(index))
    sort_runs(np.zeros(len(index), np.int64), index, order)
    return take(table, order), index[order]


def summarize(table: pa.Table, position: Position, most_ranges: int, most_places: int) -> Summary:
    cells = ints(table[CELL])
    order = _FINE_ORDER if len(cells) <= _FEW_ROWS else _COARSE_ORDER
    pixels = cells >> ranges.shift(order)
    pixels = pixels[np.append(len(cells) > 0, pixels[1:] != pixels[:-1])[: len(cells)]]
    sky = ranges.coarsen(ranges.union(ranges.of_pixels(order, pixels)), most_ranges)
    places = cells[:: len(cells) // most_places + 1].copy()
    placed = np.count_nonzero(has_position(floats(table[position.ra]), floats(table[position.dec])))
    return Summary(len(cells), table.nbytes, int(cells.sum()), sky, places, len(cells) - int(placed))


@dataclass(frozen=True)
class Routed:
    """Rows in sky order, and the runs of them that go to each destination."""

    table: pa.Table
    starts: Ints  # of each run
    lengths: Ints
    destinations: Ints
    own: Mask | None  # for the column OWN, if that is wanted

    def __getitem__(self, destination: int) -> pa.Table:
        return self.rows_of(self.destinations == destination)

    def __sizeof__(self) -> int:
        return int(self.table.nbytes)

    def rows_of(self, runs: Mask) -> pa.Table:
        starts, lengths = self.starts[runs], self.lengths[runs]
        if len(starts) and (starts[1:] == (starts + lengths)[:-1]).all():
            rows = self.table.slice(starts[0], lengths.sum())
        else:
            run, place = spread(lengths)
            rows = take(self.table, starts[run] + place)
        return rows if self.own is None else rows.append_column(OWN, pa.array(np.repeat(self.own[runs], lengths)))


def scatter(table: pa.Table, checksum: int, routes: Routes, columns: Sequence[str], flags_own: bool) -> Routed:
    """Return the rows by destination, for those to fetch directly."""
    cells = ints(table[CELL])
    if int(cells.sum()) != checksum:
        raise ExecutionError(
            "Some rows were computed twice, and had other positions the second time.",
            "Make the function give the same values each time, with a fixed seed; or save() its rows first.",
        )
    starts, stops = np.searchsorted(cells, routes.sky).T[:, spread(np.diff(routes.offsets))[0]]
    own = routes.own if flags_own else None
    return Routed(only(table, columns), starts, stops - starts, routes.destinations, own)


def address(table: pa.Table, checksum: int, routes: Routes, columns: Sequence[str], flags_own: bool) -> pa.Table:
    """Return a copy of each row for each of its destinations, ready for a shuffle."""
    routed = scatter(table, checksum, routes, columns, flags_own)
    rows = routed.rows_of(np.ones(len(routed.starts), bool))
    return rows.append_column(TO, pa.array(np.repeat(routed.destinations, routed.lengths)))


def receive(parts: Sequence[pa.Table], nothing: pa.Table) -> pa.Table:
    return concat([*parts, nothing])
