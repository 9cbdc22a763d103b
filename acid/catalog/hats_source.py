"""A HATS catalog or collection, read through `hats`."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
import pyarrow.parquet as pq
from hats.catalog import CatalogCollection, CatalogType, PartitionInfo, TableProperties
from hats.catalog.dataset.collection_properties import CollectionProperties
from hats.io import file_io, paths
from hats.io.parquet_metadata import pick_metadata_schema_file
from upath import UPath

from acid.catalog import storage
from acid.catalog.sources import HEALPIX_29, HealpixColumn, Margin, Position, TiledSource, Tiles
from acid.errors import RegistryError, match_name, suggest
from acid.sky import ranges
from acid.sky.ranges import MAX_ORDER, Ranges

_PARTITION_COLUMNS = {prefix + name for prefix in ("", "margin_") for name in ("Norder", "Dir", "Npix")}
_WITH_ROWS = (CatalogType.OBJECT, CatalogType.SOURCE, CatalogType.ASSOCIATION, CatalogType.MAP)
_USUAL_TILE_ROWS = 500_000


def is_hats(path: UPath) -> bool:
    return any((path / name).is_file() for name in ("collection.properties", "hats.properties", "properties"))


class HatsSource(TiledSource):
    """Opening reads the properties, schema and pixel list. The rest waits until a query needs it."""

    def __init__(
        self, path: UPath, *, ra: str | None = None, dec: str | None = None, margin: UPath | None = None
    ) -> None:
        self.path = path
        self.name = path.name
        self._given_margin = margin
        with _reading(path):
            self._collection = _collection_at(path)
            root = _member(path, self._collection.hats_primary_table_url) if self._collection else path
            self.properties = properties = TableProperties.read_from_dir(root)
            self._check_kind()
            self.tiles = _read_tiles(root, properties)
            self.schema = _read_schema(self.tiles)
        self.rows = properties.total_rows or _USUAL_TILE_ROWS * len(self.tiles.sky)
        self.disk_bytes = properties.hats_estsize and properties.hats_estsize * 1024
        self.position = self._position(ra, dec)
        self.healpix = self._healpix()

    def _check_kind(self) -> None:
        properties = self.properties
        if properties.catalog_type not in _WITH_ROWS or properties.contains_leaf_files is False:
            raise RegistryError(
                f"{self.name!r} is a HATS {properties.catalog_type.value} table, with no rows of its own to query.",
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
        if name in self.schema.names and order is not None:
            return HealpixColumn(name, order)
        return HealpixColumn(HEALPIX_29, MAX_ORDER) if HEALPIX_29 in self.schema.names else None

    def footprint(self) -> Ranges:
        """From the point map, or else the pixels."""
        point_map = paths.get_point_map_file_pointer(self.tiles.root)
        with _reading(self.path):
            if not point_map.exists():
                return ranges.union(self.sky)
            counts = file_io.read_fits_image(point_map)
        order = ((len(counts) // 12).bit_length() - 1) // 2
        edges = np.flatnonzero(np.diff(counts > 0, prepend=False, append=False))
        return edges.reshape(-1, 2) << ranges.shift(order)

    def margins(self) -> list[Margin]:
        return self._margins

    @cached_property
    def _margins(self) -> list[Margin]:
        if self._given_margin is not None:
            return [_read_margin(self._given_margin)]
        found = []
        for path in self._margin_paths():
            with suppress(RegistryError):  # a cache is only a fast path, and partial copies often lack it
                found.append(_read_margin(path))
        return sorted(found, key=lambda margin: margin.radius)

    def _margin_paths(self) -> Iterator[UPath]:
        if self._collection:
            yield from (_member(self.path, name) for name in self._collection.all_margins or ())
            return
        siblings = [self.path.parent / f"{self.name}_margin"]
        if storage.is_local(self.path):
            with suppress(OSError):
                siblings = sorted(self.path.parent.iterdir())
        for path in siblings:
            if path != self.path and (path.name.startswith(self.name) or "margin" in path.name):
                with suppress(RegistryError), _reading(path):
                    if self._owns(path.name, TableProperties.read_from_dir(path)):
                        yield path

    def _owns(self, directory: str, margin: TableProperties) -> bool:
        """Whether a sibling directory is this catalog's margin, and not older than the catalog."""
        primary = (margin.primary_catalog or "").rstrip("/").rsplit("/", 1)[-1]
        renamed = directory == f"{self.name}_margin" and primary == self.properties.catalog_name
        built, made = (getattr(table, "hats_creation_date", None) for table in (margin, self.properties))
        stale = bool(built and made and built < made)
        return margin.catalog_type == CatalogType.MARGIN and (primary == self.name or renamed) and not stale

    def locate(self, column: str, values: pa.Array) -> Ranges | None:
        indexes = (self._collection and self._collection.all_indexes) or {}
        if column not in indexes:
            return None
        dataset = _member(self.path, indexes[column]) / "dataset"
        if not (dataset / "_metadata").exists():
            return None
        with _reading(dataset):
            files = None if storage.is_local(dataset) else dataset.fs
            index = ds.parquet_dataset((dataset / "_metadata").path, filesystem=files)
            by_pixel = {"Norder", "Npix"} <= set(index.schema.names)
            if not by_pixel and HEALPIX_29 not in index.schema.names:
                return None
            hits = index.to_table(
                ["Norder", "Npix"] if by_pixel else [HEALPIX_29], filter=pc.field(column).isin(values)
            )
        pixels = hits.columns if by_pixel else (MAX_ORDER, hits[0])
        return ranges.union(ranges.of_pixels(*pixels))


@contextmanager
def _reading(path: UPath) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):  # hats warns about optional files
            yield
    except (OSError, ValueError, KeyError, pa.ArrowException) as error:
        raise RegistryError(f"Cannot read the HATS catalog at {storage.printable(path)}: {error}") from error


def _collection_at(path: UPath) -> Any:
    return CollectionProperties.read_from_dir(path) if (path / "collection.properties").exists() else None


def _member(collection: UPath, name: str) -> UPath:
    return CatalogCollection.resolve_inner_path(collection, name)


def _read_tiles(root: UPath, properties: TableProperties) -> Tiles:
    pixels = PartitionInfo.read_from_dir(root).get_healpix_pixels()
    sky = np.unique(ranges.of_pixels([p.order for p in pixels], [p.pixel for p in pixels]), axis=0)
    if (sky[1:, 0] < sky[:-1, 1]).any():
        raise ValueError("its pixels overlap")
    return Tiles(root, properties.npix_suffix, sky)


def _read_schema(tiles: Tiles) -> pa.Schema:
    """From `_common_metadata`, else a leaf; `_metadata`, which can be huge, comes last."""
    common = paths.get_common_metadata_pointer(tiles.root)
    if len(tiles.sky) and not common.exists():
        schema = storage.open_parquet(tiles.root, storage.files_of(tiles.root, tiles.path(0))[0]).schema_arrow
    elif file := pick_metadata_schema_file(tiles.root):
        with file.open("rb") as stream:
            schema = pq.read_schema(stream)
    else:
        raise ValueError("it has neither a schema file nor any rows")
    return pa.schema([field for field in schema if field.name not in _PARTITION_COLUMNS], schema.metadata)


def _read_margin(path: UPath) -> Margin:
    with _reading(path):
        properties = TableProperties.read_from_dir(path)
        if properties.margin_threshold is None:
            raise ValueError("it is not a margin cache")
        tiles = _read_tiles(path, properties)
        columns = frozenset(_read_schema(tiles).names if len(tiles.sky) else ())
    return Margin(path.name, properties.margin_threshold, tiles, columns, properties.total_rows or 0)
