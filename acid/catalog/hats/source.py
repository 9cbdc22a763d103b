"""A HATS catalog or collection, as a source of rows."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from itertools import chain

import numpy as np
import pyarrow as pa
from upath import UPath

from acid.arrays import distinct, floats
from acid.catalog.footprint import CellCounts, surveyed
from acid.catalog.hats import index_catalog, sky_map
from acid.catalog.hats.directory import PROPERTIES, HatsFiles, NotHats, has_rows
from acid.catalog.hats.margins import MarginFinder, digest_of, is_of_another_version
from acid.catalog.reading import changed, reading
from acid.catalog.sources import MarginCaches, TiledSource
from acid.columns import HEALPIX_29, HealpixColumn, Position
from acid.errors import RegistryError, match_name, suggest
from acid.io.filesystems import locations, remote, storage
from acid.io.parquet import files as parquet
from acid.sky import ranges
from acid.sky.healpix import index_of
from acid.sky.ranges import MAX_ORDER, Ranges

_USUAL_TILE_ROWS = 500_000
_USUAL_MAP_ORDER = 10


class HatsSource(TiledSource):
    """Opening reads the properties, schema and pixel list. The rest waits until a query needs it."""

    def __init__(
        self, path: UPath, *, ra: str | None = None, dec: str | None = None, margin: UPath | None = None
    ) -> None:
        self.path = path
        self.name = path.name or "catalog"
        self._given_position, self._given_margin = (ra, dec), margin
        # A collection's table usually has its name, and asking a server for both at once saves a round trip.
        usual = path / self.name
        guess = iter(storage.each(path, HatsFiles, [usual] * (path.protocol not in locations.SSH)))
        self._files = [HatsFiles(path)]
        self._collection = self._files[0].collection()
        if self._collection:
            table = self._member(self._collection.hats_primary_table_url)
            try:
                self._files.append((table == usual and next(guess, None)) or HatsFiles(table))
            except NotHats as error:
                raise RegistryError(f"The collection {self.name!r} lacks its catalog. {error.message}") from None
        self.properties = properties = self._files[-1].properties()
        self._check_kind()
        self.catalog_type, self.default_columns = properties.catalog_type, properties.default_columns
        self.tiles = self._files[-1].tiles(properties)
        self.schema = self._files[-1].schema(self.tiles)
        self.position = self._position(ra, dec)
        self.healpix = self._healpix()
        self._margins = MarginFinder(self, self._collection, margin)
        self._stale_indexes: dict[str, bool] = {}
        self._successor: HatsSource | None = None

    @cached_property
    def rows(self) -> int:  # type: ignore[override]
        """Return the published row count, or else an estimate from one pixel."""
        tiles = len(self.sky)
        if self.properties.total_rows or not tiles:
            return int(self.properties.total_rows or 0)
        with suppress(RegistryError):  # which is for the task that reads it to report
            return tiles * max(self.tiles.count_rows([tiles // 2]), 1)
        return tiles * _USUAL_TILE_ROWS

    @cached_property
    def digest(self) -> str:
        return digest_of(self.properties, self.tiles)

    def count(self) -> int | None:
        """Add up the rows in every file's footer. Where a server sends only whole files, give the published count."""
        root = self.tiles.root
        if len(self.sky) and not locations.is_local(root):
            with reading(root / (pixel := self.tiles.path(0))):
                if not remote.takes_ranges(root / storage.files_of(root, pixel)[0]):
                    return self.properties.total_rows
        with self._one_version():
            return self.tiles.count_rows()

    def is_unchanged(self) -> bool:
        return self._files[-1].is_unchanged()

    @contextmanager
    def _one_version(self) -> Iterator[None]:
        try:
            yield
        except RegistryError:
            if self.is_unchanged():
                raise
        else:
            if self.is_unchanged():
                return
        raise changed(self.name)

    def is_current(self) -> bool:
        return all(files.is_current() for files in self._files)

    def current(self) -> "HatsSource":
        """Return this catalog as it is now, for a query that was built on it earlier."""
        if self.is_current():
            return self
        if not (self._successor and self._successor.is_current()):
            ra, dec = self._given_position
            self._successor = HatsSource(self.path, ra=ra, dec=dec, margin=self._given_margin)
        if not self._successor.schema.equals(self.schema) or self._successor.position != self.position:
            raise RegistryError(
                f"{locations.printable(self.path)} has other columns than when it was opened.", "Open it again."
            )
        return self._successor

    def _member(self, name: str) -> UPath:
        return locations.locate(name, base=self.path)

    def _check_kind(self) -> None:
        properties = self.properties
        if not has_rows(properties):
            kind = properties.catalog_type
            raise RegistryError(
                f"{self.name!r} is a HATS {kind} table, with no rows of its own to query.",
                f"Open the catalog that it belongs to ({properties.primary_catalog}).",
            )
        frame = str(getattr(properties, "hats_frame", "equatorial"))
        if frame.lower() not in ("equatorial", "icrs"):
            raise RegistryError(f"{self.name!r} is tiled in the {frame} frame; acid needs equatorial (ICRS) tiles.")

    def _position(self, ra: str | None, dec: str | None) -> Position | None:
        """The rows are tiled by the published columns, so others can only stand in for missing ones."""
        found = []
        for given, published in ((ra, self.properties.ra_column), (dec, self.properties.dec_column)):
            if not (wanted := given or published):
                return None
            if not (name := match_name(wanted, self.schema.names)):
                hint = suggest(wanted, self.schema.names, "columns")
                raise RegistryError(f"The position column {wanted!r} is not in {self.name!r}.", hint)
            if published in self.schema.names and name != published:
                raise RegistryError(
                    f"{self.name!r} is tiled by {published!r}, so matching on {name!r} would miss pairs.",
                    "Leave ra and dec out, or export the rows and open that file with them.",
                )
            found.append(name)
        return Position(*found)

    def _healpix(self) -> HealpixColumn | None:
        name, order = self.properties.healpix_column, self.properties.healpix_order
        if name and name in self.schema.names and order is not None:
            return HealpixColumn(name, order)
        return HealpixColumn(HEALPIX_29, MAX_ORDER) if HEALPIX_29 in self.schema.names else None

    def footprint(self, order: int | None = None) -> Ranges:
        with self._one_version():
            counts = self._mapped_counts()
            return surveyed(counts if counts and counts.order >= (order or 0) else self._counted(order), order)

    def footprint_area(self) -> float | None:
        """A remote catalog with no map is not downloaded for this: its pixels give an upper limit."""
        if locations.is_local(self.tiles.root):
            return super().footprint_area()
        counts = self._mapped_counts()
        return ranges.square_degrees(surveyed(counts) if counts else self.sky)

    def _mapped_counts(self) -> CellCounts | None:
        """Cut the sky map down to the listed pixels. A map that leaves one of them out is of other rows."""
        if not (counts := sky_map.read(self.tiles.root)):
            return None
        cell, tile = ranges.overlaps(counts.pixels(), self.sky)
        if self.tiles.count_rows(np.setdiff1d(np.arange(len(self.sky)), tile).tolist()):
            return None
        cell = distinct(cell)
        return CellCounts(counts.order, counts.cells[cell], counts.rows[cell])

    def _counted(self, order: int | None) -> CellCounts:
        """Count the rows of each cell, as a sky map would have. This reads one or two columns of every file."""
        finest = (self.properties.skymap_order or _USUAL_MAP_ORDER) if order is None else order
        by_position = self.position if not self.healpix or self.healpix.order < finest else None
        if not (columns := list(by_position or self.index_columns)):
            raise RegistryError(f"{self.name!r} has no positions, so it has no footprint.")

        def counts_in(path: str, _: object) -> list[CellCounts]:
            tables = parquet.batches(self.tiles.root, path, columns)
            if by_position:
                return [CellCounts.of(index_of(*(floats(rows[name]) for name in columns)), finest) for rows in tables]
            return [CellCounts.of(self.index_of(rows), finest) for rows in tables]

        return CellCounts.total(list(chain.from_iterable(self.tiles.each_file(counts_in))), finest)

    def margin_caches(self) -> MarginCaches:
        return self._margins.caches()

    def locate(self, column: str, values: pa.Array) -> Ranges | None:
        indexes = (self._collection and self._collection.all_indexes) or {}
        if column not in indexes:
            return None
        index = self._member(indexes[column])
        if column not in self._stale_indexes or locations.is_local(index):
            self._stale_indexes[column] = False
            with suppress(NotHats):
                self._stale_indexes[column] = is_of_another_version(HatsFiles(index, PROPERTIES).properties(), self)
        return None if self._stale_indexes[column] else index_catalog.locate(index, column, values)
