"""Making HATS tables out of the files that the workers wrote."""

import shutil
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from upath import UPath

from acid.arrays import Ints
from acid.catalog.hats import margins
from acid.catalog.sources import Tiles
from acid.columns import HealpixColumn, Position
from acid.io.filesystems import locations, storage
from acid.io.parquet import files as parquet
from acid.sky import ranges
from acid.write import collection
from acid.write.leaves import POINT_MAP_ORDER
from acid.write.parts import Part
from acid.write.sink import Sink

SUFFIX = ".parquet"
_MOST_CHUNKS = 500_000  # of columns in row groups; past it `_metadata`, which is optional, is too large to be of use


@dataclass(frozen=True)
class Primary:
    """The table of rows, as its margins and indexes record it."""

    name: str
    digest: str

    def record(self) -> dict[str, Any]:
        return {"primary_catalog": self.name, margins.BUILT_FROM: self.digest}


class TableWriter:
    """Writes the tables of a catalog with these columns into a sink. Each `name` is one that the sink gave."""

    def __init__(self, sink: Sink, schema: pa.Schema, position: Position, healpix: HealpixColumn | None) -> None:
        self._sink, self._schema = sink, schema
        self._shared: dict[str, Any] = {"ra_column": position.ra, "dec_column": position.dec, "npix_suffix": SUFFIX}
        if healpix:
            self._shared |= {"healpix_column": healpix.name, "healpix_order": healpix.order}

    def catalog(self, name: str, leaves: Sequence[Part], counts: Ints, about: Mapping[str, Any]) -> Primary:
        """Write the table of rows, with a map of their `counts` and with these properties besides its own."""
        from hats.catalog import TableProperties  # slow to import
        from hats.io import file_io, paths

        (root := self._sink.built / name).mkdir(parents=True)
        file_io.write_fits_image(counts, paths.get_point_map_file_pointer(root))
        shutil.copyfile(paths.get_point_map_file_pointer(root), paths.get_skymap_file_pointer(root))
        most = max((leaf.rows for leaf in leaves), default=0)
        own = {"skymap_order": POINT_MAP_ORDER, "hats_max_rows": most, margins.SAVE_ID: uuid.uuid4().hex}
        tiles = self._tiled(name, leaves, {**about, **own})
        return Primary(name, margins.digest_of(TableProperties.read_from_dir(root), tiles))

    def margin(self, name: str, files: Sequence[Part], primary: Primary, radius: float) -> None:
        about = {"catalog_type": "margin", "margin_threshold": radius, margins.PIXEL_COUNT: len(files)}
        self._tiled(name, files, about | primary.record())

    def index(self, name: str, files: Sequence[Part], primary: Primary, schema: pa.Schema) -> None:
        """Readers of an index find its files in `_metadata`, so it has one however large."""
        by_path = {f"dataset/index/part.{number}{SUFFIX}": part for number, part in enumerate(files)}
        about = {"catalog_type": "index", "indexing_column": schema.names[0]}
        self._table(name, by_path, schema, about | primary.record(), most_chunks=np.inf)

    def _tiled(self, name: str, files: Sequence[Part], about: Mapping[str, Any]) -> Tiles:
        from hats.catalog import PartitionInfo
        from hats.pixel_math import HealpixPixel

        files, root = sorted(files, key=lambda part: part.sky), self._sink.built / name
        tiles = Tiles(UPath(root), SUFFIX, np.array([part.sky[0] for part in files], np.int64).reshape(-1, 2))
        pixels = [HealpixPixel(*tiles.pixel(tile)) for tile in range(len(files))]
        root.mkdir(parents=True, exist_ok=True)
        PartitionInfo.from_healpix(pixels).write_to_file(catalog_path=root)
        own = {
            "moc_sky_fraction": float(np.diff(tiles.sky).sum() / ranges.SKY_END),
            "hats_order": max((pixel.order for pixel in pixels), default=0),
        }
        by_path = {tiles.path(tile): part for tile, part in enumerate(files)}
        self._table(name, by_path, self._schema, {**about, **self._shared, **own}, _MOST_CHUNKS)
        return tiles

    def _table(
        self, name: str, files: Mapping[str, Part], schema: pa.Schema, about: Mapping[str, Any], most_chunks: float
    ) -> None:
        from hats.catalog import TableProperties

        (dataset := self._sink.built / name / "dataset").mkdir(parents=True)
        pq.write_metadata(schema, dataset / "_common_metadata")
        self._write_footers(dataset, files, most_chunks)
        self._sink.place({f"{name}/{path}": part for path, part in files.items()})
        parts = list(files.values())
        own = {"catalog_name": collection.unversioned(name), "total_rows": sum(part.rows for part in parts)}
        collection.store(TableProperties(**{**about, **own, **collection.provenance(parts)}), dataset.parent)

    def _write_footers(self, dataset: Path, files: Mapping[str, Part], most_chunks: float) -> None:
        kept, written = locations.locate(self._sink.target), locations.locate(self._sink.journal.parts)

        def footer_of(part: Part) -> pq.FileMetaData:
            return parquet.footer_and_size(kept if part.kind == "kept" else written, part.file)[0]

        together = None
        footers = storage.each(written, footer_of, files.values())
        for path, footer in zip(files, footers, strict=True):
            if footer.num_columns * footer.num_row_groups * len(files) > most_chunks:
                return
            footer.set_file_path(path.removeprefix("dataset/"))
            if together is None:
                together = footer
            else:
                together.append_row_groups(footer)
        if together is None:
            shutil.copyfile(dataset / "_common_metadata", dataset / "_metadata")
        else:
            together.write_metadata_file(dataset / "_metadata")
