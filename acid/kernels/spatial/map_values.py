"""The values of a HEALPix map at the positions of rows."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from acid.arrays import Floats, Ints, floats, ints
from acid.columns import Position
from acid.io.regions.healpix_maps import START, STOP, Layout
from acid.sky import healpix, ranges, rotations
from acid.tables import take


def with_values(
    table: pa.Table,
    shared: Sequence[pa.Table],
    layout: Layout,
    frame: str,
    position: Position,
    columns: Mapping[str, str],
) -> pa.Table:
    """Add the values of the cell that holds each row. They are null where no cell does."""
    [cells] = shared
    ra, dec = (floats(table[name]) for name in position)
    valid = healpix.has_position(ra, dec)
    found = np.full(len(ra), -1)
    if valid.any() and cells.num_rows:
        found[valid] = _cell_rows(cells, layout, frame, ra[valid], dec[valid])
    rows = pa.array(found, mask=found < 0)
    for name, stored in columns.items():
        table = table.append_column(name, take(cells[stored], rows))
    return table


def _cell_rows(cells: pa.Table, layout: Layout, frame: str, ra: Floats, dec: Floats) -> Ints:
    """Return the map's row for each position, or -1."""
    from cdshealpix import to_ring

    index = healpix.index_of(*((ra, dec) if frame == "ICRS" else rotations.rotated("ICRS", frame, ra, dec)))
    if layout.index or layout.order is None:
        rows = np.searchsorted(ints(cells[START]), index, "right") - 1
        return np.where(index < ints(cells[STOP])[rows], rows, -1)
    pixels = index >> ranges.shift(layout.order)
    return np.asarray(to_ring(pixels, layout.order, num_threads=1) if layout.is_ring else pixels, np.int64)
