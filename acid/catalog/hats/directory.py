"""The metadata files of one HATS directory, and whether they have changed since."""

import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from upath import UPath

from acid.catalog.hats import pixel_list, schema
from acid.catalog.hats.properties import CollectionProperties, TableProperties
from acid.catalog.reading import reading
from acid.catalog.sources import Tiles
from acid.errors import RegistryError
from acid.io.filesystems import locations, remote
from acid.io.filesystems.link import Changed
from acid.io.parquet import files as parquet
from acid.io.parquet.pin import Marker

T = TypeVar("T")

TRUSTED_SECONDS = 30  # a remote catalog is checked for changes no more often than this
_COLLECTION, _PIXELS, _SCHEMA = "collection.properties", "partition_info.csv", "dataset/_common_metadata"
PROPERTIES = (_COLLECTION, "hats.properties", "properties")
_WITH_ROWS = ("object", "source", "association", "map")


class NotHats(RegistryError):
    """There is no properties file at a path."""

    denied = False  # or else one that may not be read: S3 answers alike to both


def is_catalog(path: UPath) -> bool:
    """Return whether a directory is a collection, or a table with rows of its own."""
    try:
        files = HatsFiles(path, PROPERTIES)
        return files.collection() is not None or has_rows(files.properties())
    except NotHats:
        return False
    except RegistryError:
        return True  # opening it says what is wrong


def has_rows(properties: TableProperties) -> bool:
    return properties.catalog_type in _WITH_ROWS and properties.contains_leaf_files is not False


def stamp(path: str) -> tuple[int, ...] | None:
    """Return a value that changes when a local file is written or replaced."""
    try:
        about = os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return about.st_ino, about.st_size, about.st_mtime_ns, about.st_ctime_ns


def _fetched(path: UPath) -> tuple[bytes, object]:
    """A table can be written again with the very same properties, so they come with the server's version."""
    return remote.read_with_version(path) if path.name in PROPERTIES[1:] else (remote.read(path), None)


class HatsFiles:
    """A remote directory's files are fetched together, and once."""

    def __init__(self, root: UPath, names: Sequence[str] = (*PROPERTIES, _PIXELS, _SCHEMA)) -> None:
        self.root, self._names, self._local = root, names, locations.is_local(root)
        self._refusal: OSError | None = None
        self._looked, self._confirmed = time.monotonic(), False
        with reading(root):
            self._seen = self._look(names)
        if not any(map(self._has, PROPERTIES)):
            raise self._absence()

    def _look(self, names: Sequence[str]) -> dict[str, Any]:
        """Return for each name a local file's stamp, a remote file's bytes and version, or None."""
        if self._local:
            directory = self.root.path
            return {name: stamp(f"{directory}/{name}") for name in names}
        found = remote.read_each([self.root / name for name in names], _fetched)
        self._refusal = next((error for error in found if isinstance(error, PermissionError)), None)
        return {name: None if isinstance(got, OSError) else got for name, got in zip(names, found, strict=True)}

    def _absence(self) -> NotHats:
        where = locations.printable(self.root)
        if self._refusal:
            error = NotHats(f"Cannot read {where}: {self._refusal}", "Check the path, and the storage_options.")
            error.denied = True
            return error
        if self._local and not os.path.exists(self.root.path):
            return NotHats(f"{where} does not exist.")
        reason = "it is a file" if self._local and os.path.isfile(self.root.path) else "it has no properties file"
        return NotHats(
            f"{where} is not a HATS catalog: {reason}.",
            "For a directory of catalogs use acid.init(); for a table file, register_file() or open() with ra and dec.",
        )

    def is_current(self) -> bool:
        """Return whether a new query can start from what was read. A server is asked only now and then."""
        if not self._local and time.monotonic() < self._looked + TRUSTED_SECONDS:
            return True
        asked = time.monotonic()
        if current := self._still_has(self._names):
            self._looked = asked
        return current

    def is_unchanged(self) -> bool:
        """Return whether the table is still this version, so that all that was read until now is of one version.

        A server is asked once for the other files too, since they came side by side and could be of two versions.
        """
        doubted = () if self._local or self._confirmed else filter(self._has, (_PIXELS, _SCHEMA))
        self._confirmed = self._still_has([self._properties_name, *doubted])
        if self._refusal:  # as when a login has expired, which is no sign of a change
            with reading(self.root):
                raise self._refusal
        return self._confirmed

    def _still_has(self, names: Sequence[str]) -> bool:
        same = False
        with reading(self.root), suppress(Changed):
            same = all(self._seen[name] == now for name, now in self._look(names).items())
        if not same:
            self._looked = -np.inf
        return same

    @property
    def _properties_name(self) -> str:
        return "hats.properties" if self._has("hats.properties") else "properties"

    def _has(self, name: str) -> bool:
        return self._seen[name] is not None

    def _parse(self, name: str, parser: Callable[[bytes], T]) -> T:
        with reading(path := self.root / name):
            return parser(path.read_bytes() if self._local else self._seen[name][0])

    def collection(self) -> Any:
        return self._parse(_COLLECTION, CollectionProperties.read) if self._has(_COLLECTION) else None

    def properties(self) -> TableProperties:
        if not self._has(name := self._properties_name):
            raise RegistryError(f"{locations.printable(self.root)} is a collection, where a table should be.")
        return self._parse(name, TableProperties.read)

    @property
    def _marker(self) -> Marker | None:
        name = self._properties_name
        return Marker(f"{self.root.path}/{name}", self._seen[name][2]) if self._local else None

    def tiles(self, properties: TableProperties) -> Tiles:
        with reading(self.root):
            listed = self._has(_PIXELS)
            sky = self._parse(_PIXELS, pixel_list.from_csv) if listed else pixel_list.from_files(self.root, properties)
        return Tiles(self.root, properties.npix_suffix, sky, self._marker)

    def schema(self, tiles: Tiles) -> pa.Schema:
        """Read `_common_metadata`, or else the leaves. `_metadata`, which can be huge, comes last."""
        if self._has(_SCHEMA):
            return schema.described(self._parse(_SCHEMA, lambda data: pq.read_schema(pa.BufferReader(data))))
        if len(tiles.sky):
            return schema.described(schema.of_leaves(tiles))
        with reading(self.root / "dataset/_metadata"):
            return schema.described(parquet.open_parquet(self.root, "dataset/_metadata").schema_arrow)
