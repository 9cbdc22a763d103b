"""Parquet footers, kept for files that have not changed: parsing one takes longer than reading a small file."""

from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from acid.io.parquet.cache import Cache
from acid.io.parquet.contents import Contents
from acid.io.parquet.steps import Span

_KEPT_BYTES = 8 << 20  # as stored; parsed, they take about ten times that
_SMALLEST_BUFFERED = 1 << 20  # a smaller file is read a column at a time
_BUFFER_BYTES = 16 << 10  # smaller than most pages, so that each is decoded while it is in the processor's cache


class Layout:
    """The columns of a file. Files that have the same schema and writer share one."""

    def __init__(self, reader: pq.ParquetReader) -> None:
        self.schema: pq.ParquetSchema = reader.metadata.schema
        self.paths: list[list[str]] = reader.column_paths  # of the leaf columns
        self.leaves: dict[str, list[int]] = {}  # of each top-level column
        for index, parts in enumerate(self.paths):
            self.leaves.setdefault(parts[0], []).append(index)


class Footer(NamedTuple):
    metadata: pq.FileMetaData
    layout: Layout
    last_chunks: dict[tuple[int, ...], Any]  # where the leaves are that a coalesced read last wanted


_cache: Cache[Footer] = Cache(_KEPT_BYTES)
_layouts: Cache[Layout] = Cache(_KEPT_BYTES)


def new_reader(source: pa.NativeFile, metadata: pq.FileMetaData | None, **options: Any) -> pq.ParquetReader:
    """Arrow's own pre-buffering is off: it would make a remote file's requests one at a time."""
    reader = pq.ParquetReader()
    fixed = {"pre_buffer": False, "arrow_extensions_enabled": True, "page_checksum_verification": True}
    reader.open(source, metadata=metadata, **fixed, **options)
    return reader


def buffer_bytes(contents: Contents) -> int:
    return 0 if contents.is_remote or contents.size < _SMALLEST_BUFFERED else _BUFFER_BYTES


def footer_of(contents: Contents) -> Footer:
    if (footer := _cache.get(contents.version)) is None:
        reader = new_reader(contents.for_arrow(), None)
        footer = Footer(reader.metadata, _layout_of(reader), {})
        _cache.put(contents.version, footer, footer.metadata.serialized_size)
    return footer


def _layout_of(reader: pq.ParquetReader) -> Layout:
    about = reader.metadata
    key = about.created_by, about.num_columns, (about.metadata or {}).get(b"ARROW:schema")
    # `about.schema` would make a reference cycle, which keeps each footer until the collector runs.
    if (known := _layouts.get(key)) and known.schema.equals(pq.ParquetSchema(about)):
        return known
    return _layouts.put(key, Layout(reader), about.serialized_size)


def span_of(chunk: pq.ColumnChunkMetaData) -> Span:
    """Return where a chunk starts and ends in its file. Some writers give 0 as the offset of a page that is absent."""
    start = min(filter(None, (chunk.dictionary_page_offset, chunk.data_page_offset)), default=0)
    return start, start + chunk.total_compressed_size
