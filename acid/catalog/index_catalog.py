"""Looking values up in a HATS index catalog."""

from bisect import bisect_left, bisect_right

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from upath import UPath

from acid.catalog import storage
from acid.catalog.hats_files import reading
from acid.catalog.sources import HEALPIX_29
from acid.sky import ranges
from acid.sky.ranges import MAX_ORDER, NOWHERE, Ranges


def locate(index: UPath, column: str, values: pa.Array) -> Ranges | None:
    """The sky that holds every row with one of the values; None if the index is missing or cannot say."""
    dataset, wanted = index / "dataset", sorted(values.drop_null().to_pylist())
    with reading(dataset):
        try:
            footers = storage.open_parquet(dataset, "_metadata").metadata
        except (FileNotFoundError, PermissionError):
            return None
        names = [footers.schema.column(at).path for at in range(footers.num_columns)]
        places = ["Norder", "Npix"] if {"Norder", "Npix"} <= set(names) else [HEALPIX_29]
        if not {column, *places} <= set(names):
            return None

        def may_hold(about: pq.FileMetaData, group: int) -> bool:
            known = about.row_group(group).column(names.index(column)).statistics
            if known is None or not known.has_min_max:
                return True
            return bisect_left(wanted, known.min) < bisect_right(wanted, known.max)

        def look_in(path: str) -> list[Ranges]:
            file, found = storage.open_parquet(dataset, path), []
            for group in (group for group in range(file.num_row_groups) if may_hold(file.metadata, group)):
                rows = file.read_row_group(group, [column, *places], use_threads=False)
                hits = rows.filter(pc.is_in(rows[column], values)).select(places).columns
                found.append(ranges.of_pixels(*hits) if len(hits) == 2 else ranges.of_pixels(MAX_ORDER, hits[0]))
            return found

        groups = [group for group in range(footers.num_row_groups) if may_hold(footers, group)]
        paths = sorted({footers.row_group(group).column(0).file_path for group in groups})
        found = [sky for of_file in storage.each(dataset, look_in, paths) for sky in of_file]
    return ranges.union(NOWHERE, *found)
