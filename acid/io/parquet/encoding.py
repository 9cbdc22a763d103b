"""Encoding a catalog's Parquet files: quick to write, and quick to query afterwards."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from acid.columns import HEALPIX_29
from acid.io.parquet import splicing
from acid.io.parquet.contents import Bytes
from acid.io.parquet.leaf import LeafFile
from acid.io.parquet.splicing import EncodedGroup
from acid.io.parquet.steps import Steps

_GROUP_ROWS = 1 << 17
_GROUP_BYTES = 32 << 20
_PAGE_ROWS = 1 << 15
_SAMPLE_ROWS = 2048


def write_parquet(runs: Sequence[pa.Table | EncodedGroup], path: str, *, is_sorted: bool) -> None:
    """Write runs of rows in order. `is_sorted` records that they ascend by their first column."""
    if len(runs) == 1 and isinstance(runs[0], pa.Table):
        _encode(runs[0], path, is_sorted)
        return
    groups = []
    for run in runs:
        groups += [run] if isinstance(run, EncodedGroup) else _encoded_in_memory(run, is_sorted)
    with open(path, "wb") as file:
        splicing.write_groups(groups, file)


def reusable_groups(file: LeafFile, schema: pa.Schema) -> dict[int, EncodedGroup]:
    """Return the row groups of a file that can be copied into a new one with these columns."""
    theirs, ours = file.metadata, _footer_for(schema)
    # A footer says once, for all its groups, which program wrote them and how their statistics are ordered.
    is_alike = theirs.created_by == ours.created_by and theirs.schema.equals(ours.schema)
    if not (is_alike and theirs.schema.to_arrow_schema().equals(ours.schema.to_arrow_schema(), check_metadata=True)):
        return {}
    groups = splicing.row_groups(partial(_bytes_in, file), file.contents.size, theirs)
    return {number: group for number, group in enumerate(groups) if group.can_move}


def leaf_columns(schema: pa.Schema) -> list[Any]:
    """Return the columns that Parquet stores for a schema. Arrow raises for a type that it cannot hold."""
    return list(_footer_for(schema).schema)


def _footer_for(schema: pa.Schema) -> pq.FileMetaData:
    sink = pa.BufferOutputStream()
    pq.write_metadata(schema, sink)
    return pq.read_metadata(pa.BufferReader(sink.getvalue()))


def _bytes_in(file: LeafFile, start: int, stop: int) -> Bytes:
    def steps() -> Steps[Bytes]:
        yield [(start, stop)]
        return file.contents.read([(start, stop)])

    return file.run(steps())


def _encoded_in_memory(table: pa.Table, is_sorted: bool) -> list[EncodedGroup]:
    _encode(table, sink := pa.BufferOutputStream(), is_sorted)
    data = np.frombuffer(file := sink.getvalue(), np.uint8)
    return splicing.row_groups(lambda start, stop: data[start:stop], len(data), pq.read_metadata(pa.BufferReader(file)))


def _encode(table: pa.Table, where: str | pa.NativeFile, is_sorted: bool) -> None:
    groups = max(-(-table.num_rows // _GROUP_ROWS), -(-table.nbytes // _GROUP_BYTES))
    pq.write_table(
        table,
        where,
        row_group_size=-(-table.num_rows // groups),
        compression="zstd",
        write_page_index=True,
        write_page_checksum=True,
        write_batch_size=_PAGE_ROWS,
        max_rows_per_page=_PAGE_ROWS,
        sorting_columns=[pq.SortingColumn(0)] if is_sorted else None,
        **_encodings(table),
    )


def _encodings(table: pa.Table) -> dict[str, Any]:
    """Choose a dictionary only where values repeat, since trying one elsewhere takes longer than the rest."""
    repeating = set(_repeating(table))
    chosen: dict[str, str | None] = {}
    for column in leaf_columns(table.schema):
        if column.physical_type in ("FLOAT", "DOUBLE"):
            encoding = "BYTE_STREAM_SPLIT"
        elif column.path in repeating or (column.physical_type == "BYTE_ARRAY" and column.max_repetition_level):
            encoding = "DICTIONARY"
        else:
            encoding = "DELTA_BINARY_PACKED" if column.physical_type in ("INT32", "INT64") else "PLAIN"
        # A flat column `a.b` and the field b of `a` have one path, and so must have one encoding.
        chosen[column.path] = encoding if chosen.get(column.path, encoding) == encoding else "PLAIN"
    return {
        # Level -1 leaves out entropy coding, which gains about 1% on split or packed numbers, for 15% more time.
        "compression_level": {
            path: 1 if encoding in ("PLAIN", "DICTIONARY") else -1 for path, encoding in chosen.items()
        },
        "use_dictionary": [path for path, encoding in chosen.items() if encoding == "DICTIONARY"],
        "column_encoding": {path: encoding for path, encoding in chosen.items() if encoding != "DICTIONARY"},
    }


def _repeating(table: pa.Table) -> Iterator[str]:
    kinds = pa.types
    for name, values in zip(table.column_names, table.slice(0, _SAMPLE_ROWS).columns, strict=True):
        countable = kinds.is_integer(values.type) or kinds.is_string(values.type) or kinds.is_large_string(values.type)
        if kinds.is_dictionary(values.type) or (
            countable and name != HEALPIX_29 and 4 * pc.count_distinct(values).as_py() <= len(values)
        ):
            yield name
