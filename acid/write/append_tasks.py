"""The tasks of an append. They spool the new rows, and find the stored pixels that those fall in."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from upath import UPath

from acid.arrays import ints
from acid.columns import HEALPIX_29
from acid.errors import OutputError
from acid.io.parquet.casts import as_declared
from acid.io.parquet.faults import Mismatch
from acid.io.parquet.leaf import LeafFile
from acid.kernels.slices import Rows, tables_of, takes_slices
from acid.write.leaves import Layout, cells_in, sample_of, write_partition
from acid.write.merging import in_sky_order
from acid.write.parts import Part, read_scratch


class StoredPixel(NamedTuple):
    path: str
    sky: list[int]
    spools: Sequence[str]  # that may have new rows for it


@takes_slices
def spool_new_rows(rows: Rows, layout: Layout) -> list[Part]:
    """Spool all the rows, by writing them as a partition that has no sky of its own."""
    tables = (_in_stored_types(table, layout) for table in tables_of(rows))
    return [part for table in tables for part in write_partition(table, layout, 0, 0)]


def _in_stored_types(table: pa.Table, layout: Layout) -> pa.Table:
    """Give the rows the types of the catalog, which must hold every value exactly."""
    columns = {}
    for name in table.column_names:
        try:
            columns[name] = as_declared(table[name], dtype := layout.schema.field(name).type)
        except Mismatch:
            raise OutputError(
                f"The catalog stores {name!r} as {dtype}, which cannot hold all the new {table[name].type} values.",
                "Cast the new ones, or save acid.concat() of old and new rows with overwrite=True, which widens it.",
            ) from None
    return pa.table(columns)


def describe_stored_rows(pixels: Sequence[StoredPixel], root: UPath, layout: Layout) -> list[Part]:
    """Say where the old rows are of each pixel that does get new ones, so that all can be cut into pixels anew."""
    names = {name for pixel in pixels for name in pixel.spools}
    new = {name: ints(read_scratch(layout.directory, name)[HEALPIX_29]).copy() for name in names}
    parts = []
    for path, sky, spools in pixels:
        if any(np.ptp(np.searchsorted(new[name], sky)) for name in spools):
            file = LeafFile(root, path)
            rows = file.read(range(file.metadata.num_row_groups), [layout.schema.field(HEALPIX_29)])
            index = ints(in_sky_order(rows)[HEALPIX_29])
            parts.append(Part("replaced", path, 0, 0, [sky], **cells_in(index)))
            if len(index):
                held, sample = [int(index[0]), int(index[-1]) + 1], sample_of(index, _fullness(file, layout))
                parts.append(Part("stored", path, 0, 0, [held], **sample))
    return parts


def _fullness(file: LeafFile, layout: Layout) -> float:
    """Return the share of a file that a row takes. Columns of varying width are measured in the largest row group."""
    about = file.metadata
    largest = max(range(about.num_row_groups), key=lambda group: about.row_group(group).num_rows)
    fixed = [field for field in layout.schema if pa.types.is_primitive(field.type)]
    varying = [field for field in layout.schema if not pa.types.is_primitive(field.type)]
    measured = file.read([largest], varying).nbytes / about.row_group(largest).num_rows if varying else 0
    return layout.fullness(measured + sum(field.type.bit_width for field in fixed) / 8)
