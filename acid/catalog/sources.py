"""What the planner knows about a catalog, whichever way it is stored."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, TypeVar

import pyarrow as pa
import pyarrow.parquet as pq
from upath import UPath

from acid.arrays import Ints, floats, ints
from acid.catalog.hats.file_statistics import FileStatistics
from acid.catalog.reading import reading
from acid.columns import HealpixColumn, Position
from acid.errors import RegistryError
from acid.io.filesystems import locations, storage
from acid.io.parquet import files as parquet
from acid.io.parquet.pin import Marker
from acid.sky import healpix, ranges
from acid.sky.ranges import Ranges

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Tiles:
    """The pixels of a HATS table, and where their files are."""

    root: UPath
    suffix: str  # "/" when a pixel is a directory of files
    sky: Ranges  # one range a pixel
    marker: Marker | None = None  # of a local table

    def pixel(self, tile: int) -> tuple[int, int]:
        return ranges.pixel_of(*self.sky[tile].tolist())

    def path(self, tile: int) -> str:
        """Return the path of a tile's file, relative to `root`."""
        order, index = self.pixel(tile)
        return f"dataset/Norder={order}/Dir={index // 10000 * 10000}/Npix={index}{self.suffix}"

    def each_file(self, look: Callable[[str, pq.ParquetFile], T], tiles: Iterable[int] | None = None) -> Iterator[T]:
        """Call `look` with the path and footer of each file of some tiles, or of all."""

        def of_tile(tile: int) -> list[T]:
            with reading(self.root / self.path(tile)):
                paths = storage.files_of(self.root, self.path(tile))
                return [look(path, parquet.open_parquet(self.root, path)) for path in paths]

        for found in storage.each(self.root, of_tile, range(len(self.sky)) if tiles is None else tiles):
            yield from found

    def count_rows(self, tiles: Iterable[int] | None = None) -> int:
        return sum(self.each_file(lambda _, file: file.metadata.num_rows, tiles))


@dataclass(frozen=True, eq=False)
class Margin:
    """A cache that holds, for each of its pixels, at least the rows within `radius` outside it."""

    name: str
    radius: float  # arcsec
    tiles: Tiles
    types: Mapping[str, pa.DataType]  # of its columns
    recorded: bool  # whether it records that it was built from this version of the catalog
    is_unchanged: Callable[[], bool]  # since it was found
    spot_checks: dict[Hashable, bool] = field(default_factory=dict)  # whether each one so far found a difference


class MarginCaches(NamedTuple):
    usable: list[Margin]  # narrowest first
    passed_over: dict[str, str]  # the reason for each, by name


class Source(ABC):
    """Where rows come from. The planner asks a source these things, and never which kind it is."""

    is_tiled: ClassVar[bool] = False  # stored by HEALPix pixel; other rows keep the order that they are given in
    healpix: HealpixColumn | None = None
    catalog_type: str = "object"  # as HATS has it; this and the default columns pass to a catalog saved from it
    default_columns: list[str] | None = None
    name: str
    schema: pa.Schema
    position: Position | None
    rows: int  # an estimate, for sizing work: published counts can be wrong

    @property
    def is_by_sky(self) -> bool:
        """Whether a scan can give the rows of any part of the sky. Other rows need an exchange for that."""
        return self.is_tiled or self.position is not None

    @property
    @abstractmethod
    def sky(self) -> Ranges:
        """A set that holds every row."""

    @abstractmethod
    def footprint(self, order: int | None = None) -> Ranges:
        """Return the sky that the catalog surveyed, in cells of `order` or else of an order that suits its density."""

    def _footprint_position(self) -> Position:
        if self.position is None:
            raise RegistryError(f"{self.name!r} has no positions, so it has no footprint.")
        return self.position

    def footprint_area(self) -> float | None:
        """Return its square degrees, if that can be had without reading every file."""
        return ranges.square_degrees(self.footprint())

    def is_current(self) -> bool:
        return True

    def current(self) -> "Source":
        """Return the source as it is now, for a query that was built on it earlier."""
        return self

    def is_unchanged(self) -> bool:
        """Return whether all that has been read from the source is of one version. A server is asked every time."""
        return True

    def count(self) -> int | None:
        """Return the exact number of rows, if that can be had without reading them."""
        return self.rows

    def values(self, column: str) -> pa.ChunkedArray | None:
        """Return a whole column, if it is at hand."""
        return None

    def facts(self) -> dict[str, Any]:
        """Return what `describe` says of how the rows are stored."""
        return {}

    @abstractmethod
    def has_rows_of(self, other: "Source") -> bool:
        """Return whether the two are one catalog, so that a row has the same id in both."""

    @abstractmethod
    def signature(self) -> Any:
        """Return plain values that differ if the rows do, but for any changes within their files."""


class TiledSource(Source):
    """Rows in Parquet files, one tile to a HEALPix pixel."""

    is_tiled = True
    tiles: Tiles
    path: UPath  # as it was opened: a collection, or the table itself

    def facts(self) -> dict[str, Any]:
        radii = [margin.radius for margin in self.margins()]
        return {"path": locations.printable(self.path), "partitions": len(self.sky), "margins_arcsec": radii}

    def has_rows_of(self, other: Source) -> bool:
        return isinstance(other, TiledSource) and self.tiles.root == other.tiles.root

    def signature(self) -> Any:
        return locations.printable(self.tiles.root), self.sky.tobytes(), self.schema, self.position

    @property
    def sky(self) -> Ranges:
        return self.tiles.sky

    @cached_property
    def statistics(self) -> FileStatistics:
        return FileStatistics(self)

    @property
    def index_columns(self) -> list[str]:
        """The columns that `index_of` needs."""
        return [self.healpix.name] if self.healpix else list(self.position or ())

    def index_of(self, rows: pa.Table) -> Ints:
        """Return the order-29 index that each row was tiled by, or a negative number if it has none."""
        if self.healpix:
            return ints(rows[self.healpix.name].cast(pa.int64()).fill_null(-1)) << ranges.shift(self.healpix.order)
        return healpix.index_of(*(floats(rows[name]) for name in self.index_columns))

    @abstractmethod
    def margin_caches(self) -> MarginCaches:
        """Find the margin caches, and judge each by its metadata."""

    def margins(self) -> list[Margin]:
        return self.margin_caches().usable

    @abstractmethod
    def locate(self, column: str, values: pa.Array) -> Ranges | None:
        """Return the sky that holds every row with one of these values, or None if there is no index."""
