"""Gauging a catalog's files, to size work. HATS lists no sizes, and published row counts can be wrong.

No answer rests on these, so a file that cannot be read is passed over: the task that needs it will say so.
"""

from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pyarrow as pa

from acid.arrays import Floats, Ints, floats, ints
from acid.catalog import locations, storage
from acid.sky import healpix, ranges

if TYPE_CHECKING:
    from acid.catalog.sources import TiledSource

TILES_GAUGED = 256  # that are quick to look at, whatever the query
_SAMPLED_ROWS = 20_000
_UNREADABLE = (OSError, KeyError, pa.ArrowException)


class Typical(NamedTuple):
    disk_bytes: float  # of a row
    list_items: float  # in the longest kind of list


class Sample(NamedTuple):
    """Sorted order-29 indices, each standing for `rows` rows."""

    places: Ints
    rows: Floats

    @classmethod
    def of(cls, index: Ints) -> "Sample":
        step = max(1, len(index) // _SAMPLED_ROWS)
        kept = np.sort(index[::step])
        return cls(kept, np.full(len(kept), float(step)))


class Gauge:
    def __init__(self, source: "TiledSource") -> None:
        self._source, self._tiles = source, source.tiles

    @cached_property
    def typical(self) -> Typical | None:
        """From the footer of one file."""
        with suppress(*_UNREADABLE):
            for path in self._files(len(self._tiles.sky) // 2)[:1] if len(self._tiles.sky) else ():
                about = storage.open_parquet(self._tiles.root, path).metadata
                if about.num_rows and (group := about.row_group(0)).num_rows:
                    chunks = [group.column(index) for index in range(about.num_columns)]
                    size, items = sum(c.total_compressed_size for c in chunks), max(c.num_values for c in chunks)
                    return Typical(size / group.num_rows, items / group.num_rows)
        return None

    def rows(self, tiles: Ints, *, thorough: bool = False) -> Floats:
        """By file size for a few local tiles, or if `thorough` for any number; else all alike."""
        measurable = locations.is_local(self._tiles.root) and (thorough or len(tiles) <= TILES_GAUGED)
        if not (measurable and self.typical):
            return np.full(len(tiles), self._source.rows / max(len(self._tiles.sky), 1))
        sizes = [storage.local_size(self._tiles.root, self._tiles.path(tile)) for tile in tiles.tolist()]
        return np.array(sizes) / self.typical.disk_bytes

    def sample(self, tile: int) -> Sample:
        """Where in a tile its rows are. This reads a column, so it is for the few tiles that need cutting."""
        stored, position = self._source.healpix, self._source.position
        found = [np.empty(0, np.int64)]
        with suppress(*_UNREADABLE):
            for path in self._files(tile):
                file = storage.open_parquet(self._tiles.root, path)
                if stored:
                    found.append(ints(file.read([stored.name])[stored.name].drop_null()) << ranges.shift(stored.order))
                elif position:
                    table = file.read(list(position))
                    found.append(healpix.index_of(*(floats(table[name]) for name in position)))
        return Sample.of(np.clip(np.concatenate(found), self._tiles.sky[tile, 0], self._tiles.sky[tile, 1] - 1))

    def _files(self, tile: int) -> list[str]:
        return storage.files_of(self._tiles.root, self._tiles.path(tile))
