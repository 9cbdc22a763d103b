"""The source whose rows are a table in memory."""

from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from acid.arrays import Ints, distinct, floats
from acid.catalog.footprint import FINEST_ORDER, CellCounts, surveyed
from acid.catalog.sources import Source
from acid.columns import Position
from acid.sky import healpix, ranges
from acid.sky.ranges import Ranges


class TableSource(Source):
    """Rows in the client's memory."""

    _SKY_ORDER = 15

    def __init__(self, name: str, table: pa.Table, position: Position | None = None) -> None:
        self.name = name
        self.table = table
        self.schema = table.schema
        self.position = position
        self.rows = table.num_rows

    def values(self, column: str) -> pa.ChunkedArray | None:
        return self.table[column] if column in self.schema.names else None

    def has_rows_of(self, other: Source) -> bool:
        return isinstance(other, TableSource) and self.table.equals(other.table)

    def signature(self) -> Any:
        return self.table, self.position

    @cached_property
    def by_sky(self) -> tuple[Ints, Ints]:
        """The row numbers in HEALPix order, and their indices."""
        assert self.position is not None
        index = healpix.index_of(*(floats(self.table[name]) for name in self.position))
        # A row with no position needs a place, for a left match to keep it. Beside another is free.
        index[index == healpix.NO_PIXEL] = index.max(initial=0)
        # NumPy sorts values far quicker than indices, so the row numbers first ride in the lowest bits.
        low = (1 << len(index).bit_length()) - 1
        rough = np.sort(index & ~low | np.arange(len(index))) & low
        index = index[rough]
        order = np.argsort(index, kind="stable")
        return rough[order], index[order]

    @cached_property
    def sky(self) -> Ranges:
        pixels = distinct(self.by_sky[1] >> ranges.shift(self._SKY_ORDER))
        return ranges.union(ranges.of_pixels(self._SKY_ORDER, pixels))

    def footprint(self, order: int | None = None) -> Ranges:
        index = healpix.index_of(*(floats(self.table[name]) for name in self._footprint_position()))
        return surveyed(CellCounts.of(index, FINEST_ORDER if order is None else order), order)
