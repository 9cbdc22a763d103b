"""Selective decoding: taking single numbers from pages, without decoding those around them.

Plain, byte-stream-split and dictionary pages give each value a place that can be worked out. Any other
encoding or codec, and anything that does not add up, is left to pyarrow.
"""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from acid.arrays import Ints, Mask, compiled, frozen, inlined
from acid.io.parquet.contents import Bytes, Contents
from acid.io.parquet.pages.headers import (
    AT,
    BYTE_STREAM_SPLIT,
    DATA,
    DATA_V2,
    DICTIONARY,
    FROM_DICTIONARY,
    HEADER,
    PLAIN,
    RLE,
    checksums_match,
    list_pages,
    read_header,
)
from acid.io.parquet.pages.skipping import OF, Chosen, Selection, choose_pages, spans_of
from acid.io.parquet.pages.thrift import ABSENT, table_in, varint
from acid.io.parquet.steps import Steps

Words = NDArray[np.uint32]
_TYPES = {"INT32": pa.int32(), "INT64": pa.int64(), "FLOAT": pa.float32(), "DOUBLE": pa.float64()}
_UNSIGNED = {"INT32": pa.uint32(), "INT64": pa.uint64()}
_ENCODINGS = (PLAIN, BYTE_STREAM_SPLIT, *FROM_DICTIONARY)
_BATCH_ROWS = 1 << 19  # of pages that are decompressed in one call
_ONES = np.array([byte.bit_count() for byte in range(256)], np.int64)
# What the kernels are told of each column: its run of the batch's pages, and how they are stored.
_FIRST, _PAST, _WIDTH, _NULLABLE, _COMPRESSED, _MOST_BYTES = range(6)


class Numbers(NamedTuple):
    """How a column chunk stores its numbers."""

    type: pa.DataType
    is_nullable: bool
    is_compressed: bool


def numbers_in(about: pq.ColumnChunkMetaData, column: pq.ColumnSchema) -> Numbers | None:
    """Return None if the footer shows that a chunk is for pyarrow to decode."""
    if column.logical_type.type not in ("NONE", "INT") or column.max_repetition_level:
        return None
    if (codec := about.compression) not in ("ZSTD", "UNCOMPRESSED") or "DELTA_BINARY_PACKED" in about.encodings:
        return None
    dtype = (_UNSIGNED if column.converted_type.startswith("UINT") else _TYPES).get(column.physical_type)
    return None if dtype is None else Numbers(dtype, column.max_definition_level > 0, codec == "ZSTD")


def decode_selected(
    contents: Contents, columns: Sequence[tuple[Selection, Numbers]], rows: Ints
) -> Steps[list[pa.Array | None]]:
    """Read the ascending `rows` of each column, in the type that it is stored as, or None to leave it to pyarrow."""
    batches = list(_batches(columns, contents.is_remote))
    if contents.is_remote:
        yield [span for batch in batches for span in spans_of(batch.pages)]
    return [values for batch in batches for values in _decode(contents, batch, rows)]


@cache
def load_kernels() -> None:
    """Run the kernels that find and decode pages on nothing, which loads them in 40 ms or compiles them."""
    data, rows, none = frozen(np.empty(0, np.uint8)), frozen(np.empty(0, np.int64)), np.empty((0, len(OF)), np.int64)
    table_in(data, HEADER, 0)
    choose_pages(np.zeros((1, 2), np.int64), rows)
    usable, pages, *_ = _gather(data, rows.copy(), none, none, HEADER)
    _take(data, data, none, none, pages, rows, usable, np.empty((0, 0), np.uint32), np.empty((0, 0), bool))
    list_pages(data)


class _Batch(NamedTuple):
    """Columns that are decoded together, since calls for each would have the threads queue for the GIL."""

    types: list[pa.DataType]
    columns: Ints
    pages: Ints  # the chosen ones. A dictionary page comes first in its column, and has no rows.


def _batches(columns: Sequence[tuple[Selection, Numbers]], is_remote: bool) -> Iterator[_Batch]:
    types, described, pages, count, rows = [], [], [], 0, 0
    for place, (chosen, numbers) in enumerate(columns, 1):
        first, (start, stop) = count, chosen.dictionary
        if start < stop and not (is_remote and chosen.may_skip_dictionary):
            pages.append(np.array([Chosen(start, stop, 0, 0, 0, 0)]))
            count += 1
        pages.append(chosen.pages)
        count, rows = count + len(chosen.pages), rows + chosen.rows
        types.append(numbers.type)
        stored_as = numbers.type.byte_width, numbers.is_nullable, numbers.is_compressed
        described.append((first, count, *stored_as, chosen.about.total_uncompressed_size))
        if rows >= _BATCH_ROWS or place == len(columns):
            yield _Batch(types, np.array(described), np.concatenate(pages))
            types, described, pages, count, rows = [], [], [], 0, 0


def _decode(contents: Contents, batch: _Batch, rows: Ints) -> Sequence[pa.Array | None]:
    (types, columns, chosen), count = batch, len(batch.types)
    if (file := contents.mapped()) is not None:
        data, starts = frozen(np.frombuffer(file, np.uint8)), chosen[:, OF.offset].copy()
    else:
        sizes = chosen[:, OF.end] - chosen[:, OF.offset]
        data, starts = contents.read(spans_of(chosen)), np.cumsum(sizes) - sizes
    usable, pages, frames, size = _gather(data, starts, columns, chosen, HEADER)
    if not checksums_match(data, pages):
        return [None] * count
    try:  # zstd takes many frames in one call
        inflated = frozen(np.frombuffer(pa.decompress(frames, size, "zstd"), np.uint8) if len(frames) else frames)
    except OSError:
        return [None] * count
    taken, valid = np.empty((count, 2 * len(rows)), np.uint32), np.empty((count, len(rows)), bool)
    _take(data, inflated, columns, chosen, pages, rows, usable, taken, valid)

    def array(at: int) -> pa.Array:
        values = pa.py_buffer(taken[at, : len(rows) * types[at].byte_width // 4])
        has_nulls = 0 in valid[at].tobytes()  # NumPy's own test would give up the GIL
        bitmap = pa.py_buffer(np.packbits(valid[at], bitorder="little")) if has_nulls else None
        return pa.Array.from_buffers(types[at], len(rows), [bitmap, values])

    return [array(at) if is_usable else None for at, is_usable in enumerate(usable.tolist())]


@compiled
def _gather(data: Bytes, starts: Ints, columns: Ints, chosen: Ints, fields: Ints) -> tuple[Mask, Ints, Bytes, int]:
    """Read the headers. Return which columns can be decoded, their pages, their zstd frames, and what those come to.

    `is_compressed` is left set in just the pages whose frames those are.
    """
    usable, pages = np.empty(len(columns), np.bool_), np.zeros((len(chosen), len(AT)), np.int64)
    stored = size = 0
    for number in range(len(columns)):
        column = columns[number]
        is_sound, looks_up, room = True, False, column[_MOST_BYTES]
        for at in range(column[_FIRST], column[_PAST]):
            page, length = pages[at], chosen[at, OF.length]
            end = starts[at] + chosen[at, OF.end] - chosen[at, OF.offset]
            is_sound &= read_header(data[:end], starts[at], fields, pages[at : at + 1])
            # No checksum covers the page index, and a wrong first row there would give the values of other rows.
            is_sound &= page[AT.start] + page[AT.size] == end <= len(data) and page[AT.values] == length
            is_sound &= page[AT.kind] in (DATA, DATA_V2) if length else page[AT.kind] == DICTIONARY
            is_sound &= page[AT.encoding] in _ENCODINGS and page[AT.repeat_size] == 0
            is_sound &= page[AT.level_size] <= page[AT.decompressed_size] <= room
            room -= page[AT.decompressed_size]
            looks_up |= length > 0 and page[AT.encoding] in FROM_DICTIONARY
        usable[number] = is_sound and not (looks_up and chosen[column[_FIRST], OF.length])
        for at in range(column[_FIRST], column[_PAST]):
            page = pages[at]
            if not (usable[number] and (looks_up or chosen[at, OF.length])):
                page[AT.size], page[AT.level_size], page[AT.checksum] = 0, 0, ABSENT
            length = page[AT.size] - page[AT.level_size]
            page[AT.is_compressed] = page[AT.is_compressed] * column[_COMPRESSED] * length > 0
            if page[AT.is_compressed]:
                stored, size = stored + length, size + page[AT.decompressed_size] - page[AT.level_size]
    frames = free = np.empty(stored, np.uint8)
    for at in range(len(pages)):
        if pages[at, AT.is_compressed]:
            frame = _body(data, pages[at])
            for byte in range(np.uint64(len(frame))):
                free[byte] = frame[byte]
            free = free[len(frame) :]
    return usable, pages, frames, size


@compiled
def _body(data: Bytes, page: Ints) -> Bytes:
    """Return what a page stores after any levels of version 2."""
    return data[page[AT.start] + page[AT.level_size] : page[AT.start] + page[AT.size]]


@compiled
def _take(
    data: Bytes,
    inflated: Bytes,
    columns: Ints,
    chosen: Ints,
    pages: Ints,
    rows: Ints,
    usable: Mask,
    taken: Words,
    valid: Mask,
) -> None:
    """Fill a row of `taken` and `valid` for each usable column. One whose pages do not add up is usable no more."""
    for number in range(len(columns)):
        column, dictionary = columns[number], data[:0]
        for at in range(column[_FIRST], column[_PAST]):
            page, start, stop = pages[at], chosen[at, OF.start], chosen[at, OF.stop]
            body, size = _body(data, page), page[AT.decompressed_size] - page[AT.level_size]
            if page[AT.is_compressed]:
                body, inflated = inflated[:size], inflated[size:]
            if start == stop:
                dictionary = body
            elif usable[number]:
                levels, places = data[page[AT.start] :][: page[AT.level_size]], np.empty(stop - start, np.int64)
                for place in range(stop - start):
                    places[place], valid[number, start + place] = rows[start + place] - chosen[at, OF.first_row], True
                into = taken[number, start * column[_WIDTH] // 4 :], valid[number, start:stop]
                usable[number] = _take_from_page(column, page, levels, body, dictionary, places, *into)


@inlined
def _run(data: Bytes, at: int, bits: int, left: int) -> tuple[bool, int, int, int]:
    """Parse the run at `at`, for whether it is bit-packed, its count (0 if damaged), its start and its end."""
    header, start = varint(data, at)
    packed = header & 1 == 1
    count = min(8 * min(header >> 1, left) if packed else header >> 1, left)
    stop = start + ((count if packed else 1) * bits + 7) // 8
    return packed, count if stop <= len(data) else 0, start, stop


@compiled
def _skip_nulls(levels: Bytes, rows: int, places: Ints, valid: Mask) -> int:
    """Turn places among a page's rows into places among its values. Gives how many values it has, or -1."""
    ones = np.empty(len(levels) + 1, np.int32)  # before each byte; short runs are then summed without a loop each
    ones[0] = at = first = wanted = values = total = 0
    for byte in range(np.uint64(len(levels))):
        ones[byte + np.uint64(1)] = total = total + _ONES[levels[byte]]
    while first < rows:
        at, first, values = _past_short_runs(
            levels, ones, at, first, values, places[wanted] if wanted < len(places) else rows - 1
        )
        packed, count, start, at = _run(levels, at, 1, rows - first)
        if count == 0:
            return -1
        if count == rows and not packed and levels[start] == 1:  # it has no nulls
            return rows
        while wanted < len(places) and places[wanted] < first + count:
            row = places[wanted] - first
            valid[wanted] = (levels[start + packed * (row >> 3)] >> packed * (row & 7)) & 1
            places[wanted] = values + _set_in_run(levels, ones, packed, start, row + 1) - valid[wanted]
            wanted += 1
        values, first = values + _set_in_run(levels, ones, packed, start, count), first + count
    return values


@inlined
def _past_short_runs(
    levels: Bytes, ones: NDArray[np.int32], at: int, first: int, values: int, row: int
) -> tuple[int, int, int]:
    """Step over the runs before `row` that have a one-byte header. Scattered nulls make hundreds of them in a page."""
    while at + 1 < len(levels):
        header = int(np.int64(levels[np.uint64(at)]))
        packed, length = header & 1, header >> 1
        stop, count = at + 2 + packed * (length - 1), length << 3 * packed
        if (header >= 128) | (count == 0) | (stop > len(levels)) | (first + count > row):
            break
        if_packed, if_repeated = ones[np.uint64(stop)] - ones[np.uint64(at + 1)], levels[np.uint64(at + 1)] & 1
        at, first, values = stop, first + count, values + packed * if_packed + (1 - packed) * count * if_repeated
    return at, first, values


@inlined
def _set_in_run(levels: Bytes, ones: NDArray[np.int32], packed: bool, start: int, count: int) -> int:
    """Count the levels that are set, among the first `count` of a run."""
    last = np.uint64(start + packed * ((count - 1) >> 3))
    if_packed = ones[last] - ones[np.uint64(start)] + _ONES[levels[last] & (255 >> (-count & 7))]
    if_repeated = count * (levels[last] & 1)
    return int(if_packed if packed else if_repeated)


@compiled
def _look_up(data: Bytes, values: int, places: Ints, valid: Mask) -> bool:
    """Turn places among a page's values into places in the dictionary."""
    bits, at, first, count, packed, start = int(np.int64(data[0])) if len(data) else 64, 1, 0, 0, False, 0
    for wanted in range(len(places)):
        if valid[wanted]:
            while places[wanted] >= first + count:
                first += count
                packed, count, start, at = _run(data, at, bits, values - first)
                if count == 0 or bits > 32:
                    return False
            bit, word = (places[wanted] - first) * bits if packed else 0, 0
            for byte in range(((bit & 7) + bits + 7) // 8):
                word |= int(np.int64(data[start + (bit >> 3) + byte])) << 8 * byte
            places[wanted] = (word >> (bit & 7)) & ((1 << bits) - 1)
    return True


@compiled
def _take_from_page(
    column: Ints, page: Ints, levels: Bytes, data: Bytes, dictionary: Bytes, places: Ints, taken: Words, valid: Mask
) -> bool:
    width, values = column[_WIDTH], page[AT.values]
    if column[_NULLABLE] and page[AT.kind] == DATA:  # its levels come first, after their size
        if len(data) < 4 or page[AT.level_encoding] != RLE:
            return False
        size = 0
        for byte in range(4):
            size |= int(np.int64(data[byte])) << 8 * byte
        levels, data = data[4 : 4 + size], data[4 + size :]
    if column[_NULLABLE]:
        values = _skip_nulls(levels, values, places, valid)
    if page[AT.encoding] in FROM_DICTIONARY:
        if values < 0 or not _look_up(data, values, places, valid):
            return False
        data, values = dictionary, len(dictionary) // width
    if len(data) != values * width:
        return False
    value_step, byte_step = (1, values) if page[AT.encoding] == BYTE_STREAM_SPLIT else (width, 1)
    for word in range(width // 4):
        first = 4 * word * byte_step
        for wanted in range(len(places)):
            at, bits = first + places[np.uint64(wanted)] * value_step, 0
            if valid[np.uint64(wanted)]:
                if places[np.uint64(wanted)] >= values:
                    return False
                for byte in range(4):
                    bits |= int(np.int64(data[np.uint64(at + byte * byte_step)])) << 8 * byte
            taken[np.uint64(wanted * (width // 4) + word)] = bits
    return True
