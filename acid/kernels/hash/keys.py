"""Keys: numbering equal ones, pairing them between two tables, and hashing them alike everywhere."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.types as kinds
from numpy.typing import NDArray

from acid.arrays import Ints, Values, compiled, frozen, inlined, ints, mask, true_rows, whole
from acid.kernels.hash.groups import Groups, by_group
from acid.kernels.hash.table import ANY_NUMBER, KeyIndex, expand
from acid.tables import take, take_unless_all

_FAR_FEWER = 1.5  # times; indexing the left keys then saves more than it costs to put the pairs back in their order
_LONG_RUN = 3  # rows, on average
_NULL_HASH = 0x5BD1E9955BD1E995


@inlined
def _mixed(value: np.uint64) -> np.uint64:
    value = (value ^ (value >> np.uint64(32))) * np.uint64(0xD6E8FEB86659FD93)
    return value ^ (value >> np.uint64(29))


@compiled
def _runs(keys: Ints, starts: Ints) -> int:
    """List where each run of equal keys starts, and last their end. Return their count, or 0 if they are short."""
    starts[0], found = 0, 1
    for row in range(1, len(keys)):
        if keys[row] != keys[row - 1]:
            if (found > row // _LONG_RUN + 1024) | (found > len(starts) - 2):
                return 0
            starts[found] = row
            found += 1
    starts[found] = len(keys)
    return found if len(keys) else 0


def _pairs(left: Ints, right: Ints, most: int) -> tuple[Ints, Ints]:
    """Pair equal hashes. An object's measurements are usually adjacent, so one entry in the index covers a run."""
    if runs := _runs(right, starts := np.empty(len(right) // _LONG_RUN + 2, np.int64)):
        return expand(*KeyIndex(right[starts[:runs]]).pairs(left, most), None, starts, most)
    if _FAR_FEWER * len(left) >= len(right):
        return KeyIndex(right).pairs(left, most)
    j, i = KeyIndex(left).pairs(right, most)
    order = by_group(Groups(i, len(left)))[0]
    return i[order], j[order]


def _canonical(values: Values) -> Values:
    """Return the values with one zero and one NaN, so that equal values have equal bits."""
    if not kinds.is_floating(values.type):
        return values
    return pc.if_else(pc.is_nan(values), np.nan, pc.add(values.cast(pa.float64()), 0.0))


def _by_dictionary(values: Values, number: Callable[[Values], Ints], for_null: int) -> Values:
    """Number the values of all the chunks' dictionaries together, and give each row the number of its value."""
    chunks = values.chunks if isinstance(values, pa.ChunkedArray) else [values]
    numbers = number(pa.chunked_array([chunk.dictionary for chunk in chunks], values.type.value_type))
    tables = np.split(numbers, np.cumsum([len(chunk.dictionary) for chunk in chunks], dtype=np.int64))
    parts = [take(pa.array(table), chunk.indices) for table, chunk in zip(tables, chunks, strict=False)]
    found = pa.chunked_array(parts, pa.from_numpy_dtype(numbers.dtype))
    return found.fill_null(for_null) if found.null_count else found


def key_codes(values: Values) -> Ints:
    """Return integers that are equal where the values are. Null is a value."""
    if kinds.is_integer(values.type) and not values.null_count:
        return ints(values)
    if kinds.is_dictionary(values.type):
        return ints(_by_dictionary(values, key_codes, -1))
    encoded = pc.dictionary_encode(_canonical(values), null_encoding="encode")
    chunks = encoded.chunks if isinstance(encoded, pa.ChunkedArray) else [encoded]
    return ints(pa.chunked_array([chunk.indices for chunk in chunks], pa.int32()))


@compiled
def _encode_short(
    keys: NDArray[np.uint16], codes: Ints, first: Ints, numbers: NDArray[np.int32], start: int, size: int
) -> int:
    for row in range(np.uint64(len(keys))):
        if not numbers[keys[row]]:
            first[size], numbers[keys[row]] = start + int(np.int64(row)), size + 1
            size += 1
        codes[row] = numbers[keys[row]] - 1
    return size


def _grouped(values: Values) -> tuple[Groups, Ints]:
    """Return the groups of equal values, and the first row of each. Keys of 16 bits index a table, with no hashing."""
    if kinds.is_dictionary(values.type):
        values = _by_dictionary(values, _short_codes, -1)
    if not (kinds.is_integer(values.type) and values.type.bit_width <= 16) or values.null_count:
        index = KeyIndex(key_codes(values))
        return index.groups, index.first
    codes, first, numbers = np.empty(len(values), np.int64), np.empty(1 << 16, np.int64), np.zeros(1 << 16, np.int32)
    row = size = 0
    for chunk in values.chunks if isinstance(values, pa.ChunkedArray) else [values]:
        keys = frozen(chunk.cast(pa.int16(), safe=False).to_numpy().view(np.uint16))
        row, size = row + len(keys), _encode_short(keys, codes[row:], first, numbers, row, size)
    return Groups(frozen(codes), size), first[:size]


def _short_codes(values: Values) -> NDArray[Any]:
    codes = _grouped(values)[0].codes
    return codes.astype(np.int16) if len(codes) < 1 << 15 else codes


def index_rows(columns: Sequence[Values], rows: int) -> tuple[Groups, Ints]:
    """Return the groups of rows that are equal in all columns, and the first row of each."""
    if not columns:
        return Groups(frozen(np.zeros(rows, np.int64)), 1), np.zeros(1, np.int64)
    groups, first = _grouped(columns[0])
    for values in columns[1:]:
        more = _grouped(values)[0]
        groups, first = _grouped(pa.array(groups.codes * more.size + more.codes))
    return groups, first


def equal_pairs(left: Sequence[Values], right: Sequence[Values], most: int = ANY_NUMBER) -> tuple[Ints, Ints]:
    """Return the rows whose keys are equal, in the left's order. Null and NaN equal nothing."""
    (left, left_rows), (right, right_rows) = comparable(left), comparable(right)
    i, j = _pairs(hash_rows(left, len(left[0])), hash_rows(right, len(right[0])), most)
    if not (len(left) == 1 and kinds.is_integer(left[0].type)):  # only an integer is its own hash
        same = reduce(
            pc.and_, (pc.equal(take_unless_all(one, i), take(other, j)) for one, other in zip(left, right, strict=True))
        )
        if whole(same).false_count:
            kept = true_rows(same)
            i, j = i[kept], j[kept]
    return i if left_rows is None else left_rows[i], j if right_rows is None else right_rows[j]


def partner_counts(left: Sequence[Values], right: Sequence[Values]) -> Ints:
    """Return, for each left row, no fewer than the pairs that `equal_pairs` gives it."""
    right = comparable(right)[0]
    hashes, sizes = np.unique(hash_rows(right, len(right[0])), return_counts=True)
    rows, places = KeyIndex(hashes).pairs(hash_rows(left, len(left[0])))
    counts = np.zeros(len(left[0]), np.int64)
    counts[rows] = sizes[places]
    return counts


def known(values: Values) -> Any:
    """Return a mask of the rows that are neither null nor NaN, or None if that is all of them."""
    if not values.null_count and not kinds.is_floating(values.type):
        return None
    return mask(pc.invert(pc.is_null(values, nan_is_null=True)))


def comparable(columns: Sequence[Values]) -> tuple[Sequence[Values], Ints | None]:
    """Return the keys that have no null or NaN, and their rows, or None for all of them."""
    masks = [found for values in columns if (found := known(values)) is not None]
    if not masks:
        return columns, None
    rows = np.flatnonzero(np.logical_and.reduce(masks))
    return [take(values, rows) for values in columns], rows


@compiled
def _hash_bytes(offsets: Ints, data: NDArray[np.uint8], eights: NDArray[np.uint64]) -> Ints:
    """`eights` has the eight bytes from each place of `data` on."""
    hashes = np.empty(len(offsets) - 1, np.int64)
    for row in range(len(hashes)):
        start, stop = offsets[row], offsets[row + 1]
        value = np.uint64(stop - start)
        if stop - start < 8:
            for at in range(start, stop):
                value = value << np.uint64(8) | np.uint64(data[at])
        else:
            for at in range(start, stop, 8):
                value = _mixed(value) ^ eights[np.uint64(min(at, stop - 8))]
        hashes[row] = np.int64(_mixed(value))
    return hashes


def _hash_column(values: Values) -> Ints:
    if kinds.is_dictionary(values.type):
        return ints(_by_dictionary(values, _hash_column, _NULL_HASH))
    if kinds.is_integer(values.type) or kinds.is_boolean(values.type):
        hashes = ints(values.fill_null(False if kinds.is_boolean(values.type) else 0) if values.null_count else values)
    elif kinds.is_floating(values.type):
        hashes = whole(_canonical(values).fill_null(0.0)).to_numpy().view(np.int64)
    else:
        printed = (
            values.cast(pa.string()) if kinds.is_temporal(values.type) or kinds.is_decimal(values.type) else values
        )
        text = whole(printed.cast(pa.large_binary()))
        _, offsets, data = text.buffers()
        bounds = np.frombuffer(offsets, np.int64)[text.offset : text.offset + len(text) + 1]
        stored = frozen(np.frombuffer(data or b"", np.uint8))
        eights = np.ndarray(max(len(stored) - 7, 0), "<u8", stored, strides=(1,))
        hashes = _hash_bytes(frozen(bounds), stored, eights)
    return np.where(mask(pc.is_null(values)), _NULL_HASH, hashes) if values.null_count else hashes


def hash_rows(columns: Sequence[Values], rows: int) -> Ints:
    """Hash each row's keys alike in every process. Keys that collide are still told apart later."""
    if not columns or not rows:
        return frozen(np.zeros(rows, np.int64))
    hashes = _hash_column(columns[0])
    for values in columns[1:]:
        hashes = scramble(hashes) + _hash_column(values)
    return frozen(hashes)


def scramble(hashes: Ints) -> Ints:
    """Spread over the non-negative integers, unlike the slots of a KeyIndex, whatever pattern ids have."""
    return _scramble(frozen(hashes))


def buckets_of(hashes: Ints, buckets: int) -> Ints:
    found = scramble(hashes)
    found >>= 31
    found *= buckets
    found >>= 32
    return found


@compiled
def _scramble(hashes: Ints) -> Ints:
    mixed = np.empty(len(hashes), np.int64)
    for row in range(len(hashes)):
        mixed[row] = np.int64(_mixed(_mixed(np.uint64(hashes[row]))) >> np.uint64(1))
    return mixed
