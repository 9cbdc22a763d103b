"""Merging rows into a pixel that has a file already. A row group that gets none of them need not be encoded again."""

from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from acid.arrays import ints
from acid.columns import HEALPIX_29
from acid.io.filesystems import locations
from acid.io.parquet.encoding import reusable_groups
from acid.io.parquet.leaf import LeafFile
from acid.io.parquet.splicing import EncodedGroup
from acid.kernels.shuffle.by_sky import sorted_by
from acid.sky.ranges import SKY_END
from acid.tables import concat
from acid.write.parts import Directory


class PixelFile(NamedTuple):
    root: Directory
    path: str


class StoredGroup(NamedTuple):
    """A row group that goes into the new file as it is."""

    file: LeafFile
    number: int
    encoded: EncodedGroup

    def read(self, schema: pa.Schema) -> pa.Table:
        return _read(self.file, [self.number], schema)


def merged(new: pa.Table, file: PixelFile | None, start: int, stop: int) -> Iterator[pa.Table | StoredGroup]:
    """Yield the new rows, and those of the file from `start` to `stop`, in sky order. Each input is in that order."""
    stored = list(_stored_runs(file, new.schema, start, stop)) if file else []
    if not stored:
        yield from [new] if new.num_rows else []
        return
    # Rows that fall between two groups join the first, so that appends leave no tiny groups.
    cuts = np.searchsorted(ints(new[HEALPIX_29]), [lowest for lowest, _ in stored[1:]]).tolist()
    shares = (new.slice(begin, end - begin) for begin, end in pairwise([0, *cuts, new.num_rows]))
    runs = (_joined(run, share) for (_, run), share in zip(stored, shares, strict=True))
    for is_copied, together in groupby(runs, lambda run: isinstance(run, StoredGroup)):
        alike = list(together)
        yield from alike if is_copied else [concat(alike)]


def in_sky_order(table: pa.Table) -> pa.Table:
    return sorted_by(table, ints(table[HEALPIX_29]))[0]


def _joined(run: pa.Table | StoredGroup, new: pa.Table) -> pa.Table | StoredGroup:
    if not new.num_rows:
        return run
    return in_sky_order(concat([run.read(new.schema) if isinstance(run, StoredGroup) else run, new]))


def _stored_runs(
    stored: PixelFile, schema: pa.Schema, start: int, stop: int
) -> Iterator[tuple[int, pa.Table | StoredGroup]]:
    """Yield a file's rows in this sky, a row group at a time if it is sorted. Each run comes with its lowest index."""
    file = LeafFile(locations.locate(stored.root), stored.path)
    bounds = {group: _bounds(file, group) for group in range(file.metadata.num_row_groups)}
    groups = [group for group, (low, high) in bounds.items() if low < stop and high >= start]
    if file.lowest_if_sorted(HEALPIX_29) is None:
        batches, encoded = [groups] if groups else [], {}
    else:
        batches, encoded = [[group] for group in groups], reusable_groups(file, schema)
    for batch in batches:
        low, high = bounds[first := batch[0]]
        if first in encoded and start <= low and high < stop:
            yield low, StoredGroup(file, first, encoded[first])
            continue
        rows = in_sky_order(_read(file, batch, schema))
        begin, end = np.searchsorted(index := ints(rows[HEALPIX_29]), [start, stop]).tolist()
        if begin < end:
            yield int(index[begin]), rows.slice(begin, end - begin)


def _bounds(file: LeafFile, group: int) -> tuple[int, int]:
    known = file.statistics(group, HEALPIX_29)
    return (known.min, known.max) if known and known.has_min_max else (0, SKY_END)


def _read(file: LeafFile, groups: Sequence[int], schema: pa.Schema) -> pa.Table:
    return pa.Table.from_arrays(file.read(groups, list(schema)).columns, schema=schema)
