"""Statistics of a catalog's files, for sizing work. HATS lists no sizes, and published row counts can be wrong.

No answer rests on these, so a file that cannot be read is passed over: the task that needs it will say so.
"""

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from acid.arrays import Floats, Ints
from acid.io.filesystems import locations, storage
from acid.io.parquet import files as parquet
from acid.sky import ranges
from acid.sky.ranges import Ranges

if TYPE_CHECKING:
    from acid.catalog.sources import TiledSource

TILES_MEASURED = 256  # this many files are quick to measure, whatever the query
_SAMPLED_ROWS = 20_000
_MOST_ASKED = 10_000  # file sizes to ask a server for: half a minute at 50 ms a request


class Typical(NamedTuple):
    disk_bytes: float  # of a row
    list_items: float  # in the longest kind of list
    chunks: list[parquet.ChunkSize]


class Sample(NamedTuple):
    """Sorted order-29 indices, each standing for `rows` rows."""

    places: Ints
    rows: Floats

    @classmethod
    def of(cls, index: Ints) -> "Sample":
        step = max(1, len(index) // _SAMPLED_ROWS)
        kept = np.sort(index[::step])
        return cls(kept, np.full(len(kept), float(step)))


class FileStatistics:
    def __init__(self, source: "TiledSource") -> None:
        self._source, self._tiles = source, source.tiles
        self._sizes: dict[int, int] = {}
        self._remote_rows: dict[int, float] = {}

    @cached_property
    def typical(self) -> Typical | None:
        """Estimate the statistics from the footer of one file."""
        with suppress(*storage.UNREADABLE):
            for path in self._files(len(self._tiles.sky) // 2)[:1] if len(self._tiles.sky) else ():
                if chunks := parquet.chunk_sizes(self._tiles.root, path):
                    size, items = sum(each.row_bytes for each in chunks), max(each.row_values for each in chunks)
                    return Typical(size, items, chunks)
        return None

    def rows(self, tiles: Ints, *, thorough: bool = False) -> Floats:
        """Estimate rows by file size for a few local tiles (any number if `thorough`) and remote ones of known size.

        Every other tile is given the catalog's mean.
        """
        measurable = locations.is_local(self._tiles.root) and (thorough or len(tiles) <= TILES_MEASURED)
        if not (measurable and self.typical):
            asked = [self._remote_rows.get(tile, 0) for tile in tiles.tolist()] if self._remote_rows else 0
            return np.where(asked, asked, np.full(len(tiles), self._mean_rows))
        return np.array(list(map(self._size, tiles.tolist()))) / self.typical.disk_bytes

    def ask_server(self, tiles: Ints, sky: Ranges, giant_rows: float) -> None:
        """Ask for the size of each remote tile, if the query is large enough to repay a request for each.

        It is if `sky` should hold an eighth of `giant_rows` in each tile, or `giant_rows` in a few tiles together.
        """
        if locations.is_local(self._tiles.root) or len(tiles) > _MOST_ASKED:
            return
        pieces, _, tile = ranges.cut(sky, self._tiles.sky[tiles])
        giants = (np.diff(pieces) / np.diff(self._tiles.sky[tiles[tile]])).sum() * self._mean_rows / giant_rows
        if giants > len(tiles) / 8 or (giants > 1 and len(tiles) <= TILES_MEASURED):
            unknown = [tile for tile in tiles.tolist() if tile not in self._remote_rows]
            with suppress(ConnectionError):
                if self.typical:
                    sizes = np.array(list(storage.each(self._tiles.root, self._size, unknown)))
                    self._remote_rows.update(zip(unknown, sizes / self.typical.disk_bytes, strict=True))

    @property
    def _mean_rows(self) -> float:
        return self._source.rows / max(len(self._tiles.sky), 1)

    def _size(self, tile: int) -> int:
        if tile not in self._sizes:
            self._sizes[tile] = storage.size(self._tiles.root, self._tiles.path(tile))
        return self._sizes[tile]

    def sample(self, tile: int) -> Sample:
        """Sample where a tile's rows lie. This reads a column, so it is for the few tiles that need cutting."""
        kept, step = np.empty(0, np.int64), 1
        with suppress(*storage.UNREADABLE):
            for index in self._indices(tile):
                kept = np.append(kept, index[::step])
                while len(kept) > 2 * _SAMPLED_ROWS:
                    kept, step = kept[::2], 2 * step
        first, past = self._tiles.sky[tile]
        return Sample(np.sort(np.clip(kept, first, past - 1)), np.full(len(kept), float(step)))

    def _indices(self, tile: int) -> Iterator[Ints]:
        if columns := self._source.index_columns:
            for path in self._files(tile):
                for table in parquet.batches(self._tiles.root, path, columns):
                    index = self._source.index_of(table)
                    yield index[index >= 0]

    def _files(self, tile: int) -> list[str]:
        return storage.files_of(self._tiles.root, self._tiles.path(tile))
