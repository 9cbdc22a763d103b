"""Reading a few rows of a Parquet column by decoding only the pages that hold them.

pyarrow cannot seek within a column chunk. So it is shown a stand-in for the file, in which the chunk
starts with just those pages, and is asked for no more rows than they have.
"""

import io
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from acid.arrays import Ints, compiled, frozen, inlined
from acid.kernels.tables import take

MISCOUNTED = "it does not have the number of rows that its footer says"
_WORTHWHILE = 0.6  # the largest share of a chunk's pages for which copying them pays
_STOP, _TRUE, _FALSE, _I16, _I64, _BINARY, _STRUCT = 0, 1, 2, 4, 6, 8, 12  # Thrift's compact types
_COMPRESSED_SIZE, _DATA_HEADER, _DATA_HEADER_V2, _VALUES = 3, 5, 8, 1  # fields of a PageHeader
_ENCODING_FIELDS = ((_DATA_HEADER, 2), (_DATA_HEADER_V2, 4))
_FROM_DICTIONARY = (2, 8)  # PLAIN_DICTIONARY, RLE_DICTIONARY
_DEEPEST = 4
_END, _COUNT, _ENCODING = range(3)  # columns of a list of pages


@inlined
def _varint(data: NDArray[np.uint8], at: int) -> tuple[int, int]:
    value = shift = 0
    while at < len(data) and shift < 63:
        value |= int(np.int64(data[at]) & 127) << shift
        at, shift = at + 1, shift + 7
        if data[at - 1] < 128:
            break
    return value, at


@compiled
def _list_pages(chunk: NDArray[np.uint8], listed: Ints) -> int:
    """Note each page's end, values (none for a dictionary) and encoding. Gives 0 if in doubt."""
    field, at, pages = np.zeros(_DEEPEST, np.int64), 0, 0
    while at < len(chunk):
        depth, field[0], size, values, encoding = 0, 0, -1, 0, 0
        while depth >= 0:
            if not 0 <= at < len(chunk):
                return 0
            kind, step, at = chunk[at] & 15, chunk[at] >> 4, at + 1
            field[depth] += step
            if kind == _STOP:
                depth -= 1
            elif step == 0:
                return 0
            elif kind == _STRUCT and depth + 1 < _DEEPEST:
                depth += 1
                field[depth] = 0
            elif _I16 <= kind <= _I64 or kind == _BINARY:
                number, at = _varint(chunk, at)
                if kind == _BINARY:
                    at += number
                elif depth == 0 and field[0] == _COMPRESSED_SIZE:
                    size = number >> 1
                elif depth == 1 and field[1] == _VALUES and field[0] in (_DATA_HEADER, _DATA_HEADER_V2):
                    values = number >> 1
                elif depth == 1 and (field[0], field[1]) in _ENCODING_FIELDS:
                    encoding = number >> 1
            elif kind != _TRUE and kind != _FALSE:
                return 0
        at += size
        if size < 0 or at > len(chunk) or pages == len(listed):
            return 0
        listed[pages, _END], listed[pages, _COUNT], listed[pages, _ENCODING] = at, values, encoding
        pages += 1
    return pages


@compiled
def _pick(chunk: NDArray[np.uint8], pages: Ints, rows: Ints, picked: NDArray[np.uint8], places: Ints) -> int:
    """Copy the pages that hold `rows`, and note where those are among their values. Gives how many values."""
    wanted, first, row, count, looks_up = np.zeros(len(pages), np.bool_), 0, 0, 0, False
    for page in range(len(pages)):
        while row < len(rows) and rows[row] < first + pages[page, _COUNT]:
            wanted[page], places[row] = True, count + rows[row] - first
            looks_up |= pages[page, _ENCODING] in _FROM_DICTIONARY
            row += 1
        first, count = first + pages[page, _COUNT], count + wanted[page] * pages[page, _COUNT]
    at = start = 0
    for page in range(len(pages)):
        if wanted[page] or (looks_up and pages[page, _COUNT] == 0):
            source, target = chunk[start : pages[page, _END]], picked[at:]
            for byte in range(len(source)):
                target[byte] = source[byte]
            at += len(source)
        start = pages[page, _END]
    return count


class _StandIn(io.RawIOBase):
    """A file of the real one's size, in which the one read that pyarrow makes finds `chunk`."""

    def __init__(self, size: int) -> None:
        self._size, self.chunk = size, pa.py_buffer(b"")

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        return offset

    def tell(self) -> int:
        return self._size

    def read(self, size: int = -1) -> Any:
        return self.chunk


class PagePicker:
    """For the flat columns of a file that is mapped in memory."""

    def __init__(self, contents: pa.Buffer, metadata: pq.FileMetaData) -> None:
        self._contents, self._metadata = np.frombuffer(contents, np.uint8), metadata
        self._file, self._reader = _StandIn(contents.size), pq.ParquetReader()
        self._reader.open(pa.PythonFile(self._file, "r"), metadata=metadata, pre_buffer=False)

    def read(self, group: int, column: int, rows: Ints) -> pa.Array | None:
        """None if the rows are spread over most of the pages."""
        about = self._metadata.row_group(group).column(column)
        start = min(about.data_page_offset, about.dictionary_page_offset or about.data_page_offset)
        chunk = self._contents[start : start + about.total_compressed_size]
        listed = np.empty((about.num_values // 256 + 8, 3), np.int64)
        pages = listed[: _list_pages(chunk, listed)]
        if not len(pages):
            return None
        if pages[:, _COUNT].sum() != about.num_values:  # a damaged count would shift every row after it
            raise pa.ArrowInvalid(MISCOUNTED)
        picked, places = pa.allocate_buffer(len(chunk)), np.empty_like(rows)
        count = _pick(chunk, pages, frozen(rows), np.frombuffer(picked, np.uint8), places)
        if count > _WORTHWHILE * about.num_values:
            return None
        self._file.chunk = picked
        batch = next(self._reader.iter_batches(count, [group], [column], use_threads=False), None)
        if batch is None or batch.num_rows != count:
            raise pa.ArrowInvalid(MISCOUNTED)
        return take(batch.column(0), places)
