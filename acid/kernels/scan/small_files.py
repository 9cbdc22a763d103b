"""Decoding small files many at a time, and numbering their rows."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from acid.columns import ROW_ID, SKY_ORDER
from acid.io.parquet import coalescing
from acid.io.parquet.casts import as_declared
from acid.io.parquet.coalescing import Encoded
from acid.io.parquet.leaf import UNREADABLE, LeafFile
from acid.kernels.scan.turns import turns
from acid.tables import concat, table_of
from acid.tuning import tuning


class SmallFile(NamedTuple):
    """A file that has been read and closed, but not decoded."""

    encoded: Encoded
    first_id: int
    sky_order: int
    reopen: Callable[[], LeafFile]


def stored(fields: Iterable[pa.Field]) -> list[pa.Field]:
    return [each for each in fields if each.name not in (ROW_ID, SKY_ORDER)]


def tables(files: Iterable[SmallFile], fields: Sequence[pa.Field]) -> Iterator[pa.Table]:
    """Yield the rows of files that have one form, a batch of files at a time."""
    batch, size = [], 0
    for file in files:
        batch.append(file)
        if (size := size + len(file.encoded.data)) > tuning().coalesced_bytes:
            yield _numbered(batch, fields)
            batch, size = [], 0
    if batch:
        yield _numbered(batch, fields)


def _numbered(files: Sequence[SmallFile], fields: Sequence[pa.Field]) -> pa.Table:
    turns.give_up()
    table, names = _decoded(files, stored(fields)), {each.name for each in fields}
    counts = np.array([file.encoded.metadata.num_rows for file in files])
    if SKY_ORDER in names:
        table = table.append_column(SKY_ORDER, [np.repeat(np.array([file.sky_order for file in files]), counts)])
    if ROW_ID in names:
        shifts = np.array([file.first_id for file in files]) - (np.cumsum(counts) - counts)
        table = table.append_column(ROW_ID, [np.arange(len(table)) + np.repeat(shifts, counts)])
    return table


def _decoded(files: Sequence[SmallFile], fields: Sequence[pa.Field]) -> pa.Table:
    with suppress(*UNREADABLE):
        table = coalescing.decode([file.encoded for file in files])
        return table_of({each.name: as_declared(table[each.name], each.type) for each in fields}, table.num_rows)
    return concat([file.reopen().read([0], fields) for file in files])  # which names the file that is at fault
