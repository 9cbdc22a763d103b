"""Opening a Parquet file while a query is planned, for its footer or for whole columns."""

from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, groupby
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
from upath import UPath

from acid.io.filesystems.link import Changed
from acid.io.parquet.contents import Contents, open_contents
from acid.io.parquet.footers import buffer_bytes, footer_of, new_reader, span_of
from acid.io.parquet.pages.index import PageIndex
from acid.io.parquet.remote_contents import Opening, RemoteContents, planned_query

_BATCH_ROWS = 1 << 18
_AHEAD_BYTES = 32 << 20


def open_parquet(root: UPath, path: str) -> pq.ParquetFile:
    return _parquet_file(open_contents(root, path))


def footer_and_size(root: UPath, path: str) -> tuple[pq.FileMetaData, int]:
    """Return a file's footer, which is the caller's to change, and its size in bytes."""
    contents = open_contents(root, path)
    return new_reader(contents.for_arrow(), None).metadata, contents.size


class ChunkSize(NamedTuple):
    """What a leaf column takes for each row."""

    name: str  # of its top-level column
    row_bytes: float
    row_values: float
    page_rows: float  # about; 0 with no page index, and for a local file


def chunk_sizes(root: UPath, path: str) -> list[ChunkSize]:
    """Measure a file's first row group. It is an OSError if the footer would take a download of the whole file."""
    contents = open_contents(root, path, Opening(planned_query.get(), ()))
    about, layout, _ = footer_of(contents)
    if not about.num_rows or not (rows := (group := about.row_group(0)).num_rows):
        return []
    index, sizes = PageIndex(contents, about, 0), []
    for at, parts in enumerate(layout.paths):
        chunk, pages = group.column(at), index.guess_pages(at) if contents.is_remote else 0
        sizes.append(
            ChunkSize(parts[0], chunk.total_compressed_size / rows, chunk.num_values / rows, pages and rows / pages)
        )
    return sizes


def _parquet_file(contents: Contents) -> pq.ParquetFile:
    options = {"pre_buffer": False, "buffer_size": buffer_bytes(contents), "page_checksum_verification": True}
    return pq.ParquetFile(contents.for_arrow(), **options)


def column_indices(metadata: pq.FileMetaData) -> dict[str, int]:
    return {metadata.schema.column(index).path: index for index in range(metadata.num_columns)}


def batches(
    root: UPath, path: str, names: Sequence[str], wanted: Callable[[pq.RowGroupMetaData], bool] = lambda group: True
) -> Iterator[pa.Table]:
    """Yield some flat columns, a batch at a time. Those of a remote file are fetched ahead, side by side."""
    file = _parquet_file(contents := open_contents(root, path, Opening(planned_query.get(), tuple(names))))
    about = file.metadata
    columns = list(map(column_indices(about).__getitem__, names))
    groups = [group for group in range(about.num_row_groups) if wanted(about.row_group(group))]
    sizes = (sum(about.row_group(group).column(at).total_compressed_size for at in columns) for group in groups)
    ends = dict(zip(groups, accumulate(sizes), strict=True))
    for together in (list(run) for _, run in groupby(groups, lambda group: ends[group] // _AHEAD_BYTES)):
        contents.prefetch([span_of(about.row_group(group).column(at)) for group in together for at in columns])
        for batch in file.iter_batches(_BATCH_ROWS, together, names, use_threads=False):
            if contents.has_changed():
                raise Changed
            yield pa.Table.from_batches([batch])
        if isinstance(contents, RemoteContents):
            contents.release(beyond=_AHEAD_BYTES)
