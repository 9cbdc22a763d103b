"""Making a Parquet file out of the row groups of others, without decoding them. pyarrow has no way to.

Pages and column indexes hold no file offsets, so they are copied as they are. The offsets in each offset index, and in
each group's part of the footer, are rewritten.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import BinaryIO, NamedTuple

import numpy as np
import pyarrow.parquet as pq

from acid.arrays import Ints
from acid.io.parquet.contents import Bytes
from acid.io.parquet.pages import editing, thrift

_MAGIC = b"PAR1"
_AFTER_FOOTER = 8  # its length, and the magic number
_ROW_COUNT, _GROUP_LIST = thrift.selection({(3,): 0}), 4  # fields of FileMetaData
_GROUP = thrift.selection({(3,): 0, (5,): 1, (6,): 2, (7,): 3})  # num_rows, file_offset, compressed size, ordinal
# Of each ColumnChunk: the offsets of its first data page, dictionary page and Bloom filter, the offset and length of
# its two indexes, and the struct itself, which keeps the optional fields in line.
_CHUNK_FIELDS = (1, 3, 9), (1, 3, 11), (1, 3, 14), (1, 4), (1, 5), (1, 6), (1, 7), (1,)
_CHUNKS = thrift.selection({field: column for column, field in enumerate(_CHUNK_FIELDS)})
_PAGES, _BLOOM_FILTER, _OFFSET_INDEX, _COLUMN_INDEX = slice(0, 2), 2, slice(3, 5), slice(5, 7)
_PAGE_LOCATIONS = thrift.selection({(1, 1): 0})  # the offsets in an OffsetIndex
_SHORTEST_LOCATION = 7  # the bytes of a PageLocation

Read = Callable[[int, int], Bytes]  # gives a file's bytes from one offset to another


class EncodedGroup(NamedTuple):
    """A row group of a file that pyarrow wrote."""

    read: Read
    num_rows: int
    start: int  # of its pages
    size: int
    struct: bytes  # its part of the footer
    chunks: Ints  # the _CHUNK_FIELDS of each column
    around: tuple[bytes, bytes]  # the footer before and after the list of groups

    @property
    def can_move(self) -> bool:
        """Whether it has a page index, as the groups beside it will, and no Bloom filter, which would be lost."""
        return bool((self.chunks[:, _OFFSET_INDEX] > 0).all() and (self.chunks[:, _BLOOM_FILTER] < 0).all())

    def indexes(self, kind: slice) -> Iterator[tuple[int, bytes]]:
        """Yield each column that has this kind of index, with the index. They lie together, so one read gets all."""
        columns = np.flatnonzero(self.chunks[:, kind.start] > 0)
        if spans := self.chunks[columns, kind].cumsum(axis=1).tolist():
            data = self.read(first := min(spans)[0], max(spans)[1]).tobytes()
            for column, (start, stop) in zip(columns.tolist(), spans, strict=True):
                yield column, data[start - first : stop - first]


def row_groups(read: Read, file_size: int, metadata: pq.FileMetaData) -> list[EncodedGroup]:
    end = file_size - _AFTER_FOOTER
    footer = read(end - metadata.serialized_size, end).tobytes()
    before, structs, after = editing.split_at_list(footer, _GROUP_LIST, metadata.num_row_groups)
    groups = []
    for struct in structs:
        rows, start, size, _ = editing.values_in(struct, _GROUP, 1)[0].tolist()
        chunks = editing.values_in(struct, _CHUNKS, metadata.num_columns)
        groups.append(EncodedGroup(read, rows, start, size, struct, chunks, (before, after)))
    return groups


def write_groups(groups: Sequence[EncodedGroup], file: BinaryIO) -> None:
    """Write a file of these row groups. Their own files must have one schema, and be from one version of pyarrow."""
    file.write(_MAGIC)
    moves, chunks = [], [group.chunks.copy() for group in groups]
    for group in groups:
        moves.append(file.tell() - group.start)
        file.write(group.read(group.start, group.start + group.size).data)
    for kind in (_COLUMN_INDEX, _OFFSET_INDEX):
        for group, fields, move in zip(groups, chunks, moves, strict=True):
            for column, stored in group.indexes(kind):
                index = _with_pages_moved(stored, move) if kind == _OFFSET_INDEX else stored
                fields[column, kind] = file.tell(), len(index)
                file.write(index)
    structs = []
    for ordinal, (group, fields, move) in enumerate(zip(groups, chunks, moves, strict=True)):
        fields[:, _PAGES] += move * (fields[:, _PAGES] > 0)
        own = np.array([[group.num_rows, group.start + move, group.size, ordinal]])
        structs.append(editing.with_values(editing.with_values(group.struct, _CHUNKS, fields), _GROUP, own))
    before, after = groups[0].around
    rows = np.array([[sum(group.num_rows for group in groups)]])
    footer = editing.with_values(before + editing.list_of(structs) + after, _ROW_COUNT, rows)
    file.write(footer + len(footer).to_bytes(4, "little") + _MAGIC)


def _with_pages_moved(offset_index: bytes, move: int) -> bytes:
    offsets = editing.values_in(offset_index, _PAGE_LOCATIONS, len(offset_index) // _SHORTEST_LOCATION)
    return editing.with_values(offset_index, _PAGE_LOCATIONS, offsets + move)
