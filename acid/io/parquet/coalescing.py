"""Coalesced reading: the column chunks of many small files, decoded as the row groups of one file in memory.

pyarrow takes longer to set up the reading of a small file than to decode it, and gives each file arrays of its own.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from acid.io.parquet.contents import Bytes
from acid.io.parquet.faults import MISCOUNTED
from acid.io.parquet.footers import Footer, Layout, new_reader, span_of
from acid.io.parquet.pages.editing import list_header, signed
from acid.io.parquet.steps import Span

# The numbers that parquet.thrift gives them. pyarrow's name for LZ4 does not tell its two framings apart.
_CODECS = {"UNCOMPRESSED": 0, "SNAPPY": 1, "GZIP": 2, "BROTLI": 4, "ZSTD": 6}
_TYPES = ("BOOLEAN", "INT32", "INT64", "INT96", "FLOAT", "DOUBLE", "BYTE_ARRAY", "FIXED_LEN_BYTE_ARRAY")
# In Thrift's compact protocol, a field starts with a byte: the step from the last field's number, and its type.
_NEXT_I32, _NEXT_I64, _I64_AFTER_NEXT, _NEXT_LIST, _NEXT_STRUCT, _STOP = (
    b"\x15",
    b"\x16",
    b"\x26",
    b"\x19",
    b"\x1c",
    b"\0",
)
_NO_I32S, _NO_STRINGS = b"\x05", b"\x08"
_ROW_GROUPS = b"\x09\x08"  # a list, with its field's number spelled out
_CHUNK = _I64_AFTER_NEXT + b"\0"  # file_offset, which is all that a ColumnChunk must have
_MAGIC = b"PAR1"


class Form(NamedTuple):
    """What files must have in common to be decoded together."""

    layout: Layout
    leaves: tuple[int, ...]
    dictionaries: tuple[int, ...]  # those of the leaves whose text stays encoded


class Chunks(NamedTuple):
    """Some column chunks of a file's only row group."""

    spans: list[Span]
    sizes: list[int]
    entries: list[bytes]  # the group's entry in a footer, cut where each chunk's offset goes


class Encoded(NamedTuple):
    form: Form
    metadata: pq.FileMetaData
    chunks: Chunks
    data: Bytes  # the spans, end to end


def chunks_of(footer: Footer, leaves: tuple[int, ...]) -> Chunks | None:
    """Return None if one of the chunks has a codec that rules out coalescing."""
    if (last := footer.last_chunks.get(leaves)) is None:
        last = _describe(footer.metadata.row_group(0), set(leaves))
        footer.last_chunks.clear()
        footer.last_chunks[leaves] = last
    return last


def _describe(group: pq.RowGroupMetaData, leaves: set[int]) -> Chunks | None:
    chunks = Chunks([], [], [_NEXT_LIST + list_header(group.num_columns)])
    spans, sizes, entries = chunks
    for leaf in range(group.num_columns):
        if leaf not in leaves:
            entries[-1] += _CHUNK + _STOP
            continue
        chunk = group.column(leaf)
        start, stop = span_of(chunk)
        if (codec := _CODECS.get(chunk.compression)) is None or chunk.num_values < 0 or stop < start:
            return None
        spans.append((spans.pop()[0] if spans and spans[-1][1] == start else start, stop))
        sizes.append(stop - start)
        size = _NEXT_I64 + signed(stop - start)
        kind = _NEXT_I32 + signed(_TYPES.index(chunk.physical_type))
        unused = _NEXT_LIST + _NO_I32S + _NEXT_LIST + _NO_STRINGS  # the encodings and the path
        stored = _NEXT_I32 + signed(codec) + _NEXT_I64 + signed(chunk.num_values) + size + size
        entries[-1] += _CHUNK + _NEXT_STRUCT + kind + unused + stored + _I64_AFTER_NEXT
        entries.append(_STOP + _STOP)
    entries[-1] += _NEXT_I64 + signed(sum(sizes)) + _NEXT_I64 + signed(group.num_rows) + _STOP
    return chunks


def decode(files: Sequence[Encoded]) -> pa.Table:
    """Return the rows of files that have one form, in order."""
    form, parts = files[0].form, [*(file.data for file in files), np.frombuffer(_footer(files), np.uint8)]
    joined = pa.allocate_buffer(sum(map(len, parts)))
    np.concatenate(parts, out=np.frombuffer(joined, np.uint8))
    reader = new_reader(pa.BufferReader(joined), None, read_dictionary=form.dictionaries)
    table = reader.read_row_groups(range(len(files)), form.leaves, use_threads=False)
    if table.num_rows != sum(file.metadata.num_rows for file in files):
        raise pa.ArrowInvalid(MISCOUNTED)
    return table


def _footer(files: Sequence[Encoded]) -> bytes:
    """Return the first file's footer with a row group for each file. Thrift keeps the last value of a field."""
    files[0].metadata.write_metadata_file(sink := pa.BufferOutputStream())
    own = sink.getvalue().to_pybytes()[len(_MAGIC) : -len(_STOP) - 4 - len(_MAGIC)]
    parts, offset = [own, _ROW_GROUPS, list_header(len(files))], 0
    for file in files:
        for entry, size in zip(file.chunks.entries, file.chunks.sizes, strict=False):
            parts += entry, signed(offset)
            offset += size
        parts.append(file.chunks.entries[-1])
    footer = b"".join([*parts, _STOP])
    return footer + len(footer).to_bytes(4, "little") + _MAGIC
