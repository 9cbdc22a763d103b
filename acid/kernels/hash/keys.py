"""Keys: numbering equal ones, pairing them between two tables, and hashing them alike everywhere."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.types as kinds
from numpy.typing import NDArray

from acid.arrays import Ints, Values, compiled, frozen, inlined, ints, mask, true_rows, whole
from acid.tables import take

GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_ONE = np.uint64(1)
_BITMAP_BITS = 2  # the bitmap has four bits for each slot
_CACHED_BITS = 16  # of a table that stays in the processor's cache; a larger one is better small than sparse
_FAR_FEWER = 1.5  # times; indexing the left keys then saves more than it costs to put the pairs back in their order
_LONG_RUN = 3  # rows, on average
ANY_NUMBER = 2**62
_NULL_HASH = 0x5BD1E9955BD1E995


class TooManyPairsError(Exception):
    """The pairs of two sets of keys are more than was allowed. None has been made."""


class Groups(NamedTuple):
    codes: Ints  # each row's group, from 0
    size: int


@inlined
def _slot(key: int, bits: int) -> np.uint64:
    return (np.uint64(key) * GOLDEN) >> np.uint64(64 - bits)


@inlined
def _mixed(value: np.uint64) -> np.uint64:
    value = (value ^ (value >> np.uint64(32))) * np.uint64(0xD6E8FEB86659FD93)
    return value ^ (value >> np.uint64(29))


@compiled
def _encode(
    keys: Ints, codes: Ints, distinct: Ints, first: Ints, slots: NDArray[np.int32], bits: int, start: int, size: int
) -> tuple[int, int]:
    """Number keys from row `start` on, until the table has no room. Gives the row and size reached."""
    last, room = np.uint64(len(slots) - 1), len(slots) // (2 if bits > _CACHED_BITS else 4)
    for code in range(size):
        at = _slot(distinct[code], bits)
        while slots[at] >= 0:
            at = (at + _ONE) & last
        slots[at] = code
    for row in range(np.uint64(start), np.uint64(len(keys))):
        key = keys[row]
        at = _slot(key, bits)
        while slots[at] >= 0 and distinct[np.uint64(slots[at])] != key:
            at = (at + _ONE) & last
        if slots[at] < 0:
            if size >= room:
                return int(np.int64(row)), size
            slots[at], distinct[size], first[size] = size, key, row
            size += 1
        codes[row] = slots[at]
    return len(keys), size


@compiled
def _bitmap(distinct: Ints, bits: int) -> NDArray[np.uint8]:
    """Set a bit for each key. The bitmap fits in the cache where the table does not, and rejects most other keys."""
    bitmap = np.zeros(1 << (bits - 3), np.uint8)
    for key in distinct:
        bit = _slot(key, bits)
        bitmap[bit >> np.uint64(3)] |= 1 << np.int64(bit & np.uint64(7))
    return bitmap


@compiled
def _look_up(
    keys: Ints, distinct: Ints, slots: NDArray[np.int32], bits: int, bitmap: NDArray[np.uint8], rows: Ints, codes: Ints
) -> int:
    last, passed, found = np.uint64(len(slots) - 1), 0, 0
    for row in range(len(keys)):
        bit = _slot(keys[row], bits + _BITMAP_BITS)
        rows[np.uint64(passed)] = row
        passed += (bitmap[bit >> np.uint64(3)] >> np.int64(bit & np.uint64(7))) & 1
    for row in rows[:passed]:
        at = _slot(keys[row], bits)
        while slots[at] >= 0 and distinct[np.uint64(slots[at])] != keys[row]:
            at = (at + _ONE) & last
        rows[found], codes[found] = row, slots[at]
        found += slots[at] >= 0
    return found


class KeyIndex:
    """A hash table of int64 keys, which it numbers in order of first appearance."""

    def __init__(self, keys: Ints) -> None:
        keys = frozen(keys)
        codes, self._distinct, first = (np.empty(len(keys), np.int64) for _ in range(3))
        row, size, self._bits = 0, 0, 12
        while True:
            self._slots = np.full(1 << self._bits, -1, np.int32)
            row, size = _encode(keys, codes, self._distinct, first, self._slots, self._bits, row, size)
            if row == len(keys):
                break
            # Keys that were all new so far will likely stay so.
            are_new = 2 * size > row if size > 2**14 else size > max(0.99 * row, 2**12)
            expected = len(keys) if are_new else 8 * size
            self._bits = max(self._bits + 1, (4 * min(expected, len(keys))).bit_length() - 1)
        self.groups, self.first = Groups(frozen(codes), size), first[:size]
        # Made on first use. Not cached properties: in Python 3.11 those share a lock across threads.
        self._bitmap: NDArray[np.uint8] | None = None
        self._members: tuple[Ints, Ints] | None = None

    def pairs(self, keys: Ints, most: int = ANY_NUMBER) -> tuple[Ints, Ints]:
        """Pair every row of `keys` with every indexed row that equals it, in the order of both."""
        if self._bitmap is None:
            self._bitmap = _bitmap(self._distinct[: self.groups.size], self._bits + _BITMAP_BITS)
        rows, codes = np.empty(len(keys), np.int64), np.empty(len(keys), np.int64)
        found = _look_up(frozen(keys), self._distinct, self._slots, self._bits, self._bitmap, rows, codes)
        if self.groups.size == len(self.groups.codes):
            return rows[:found], codes[:found]
        self._members = self._members or by_group(self.groups)
        return _expand(rows[:found], codes[:found], *self._members, most)


@compiled
def _expand(rows: Ints, codes: Ints, members: Ints | None, offsets: Ints, most: int) -> tuple[Ints, Ints]:
    """Pair each row with every member of its group. Without `members`, a group is a run of rows."""
    total = 0
    for code in codes:
        total += offsets[code + 1] - offsets[code]
    if total > most:
        raise TooManyPairsError
    left, right, at = np.empty(total, np.int64), np.empty(total, np.int64), 0
    for i in range(len(rows)):
        for member in range(offsets[codes[i]], offsets[codes[i] + 1]):
            left[at], right[at] = rows[i], member if members is None else members[member]
            at += 1
    return left, right


@compiled
def _runs(keys: Ints) -> Ints:
    """Return where each run of equal keys starts, and last their end. The result is empty if the runs are short."""
    starts, found = np.zeros(len(keys) // _LONG_RUN + 2, np.int64), 1
    for row in range(1, len(keys)):
        if keys[row] != keys[row - 1]:
            if found > min(row // _LONG_RUN + 1024, len(starts) - 2):
                return starts[:0]
            starts[found] = row
            found += 1
    starts[found] = len(keys)
    return starts[: found + 1 if len(keys) else 0]


def _pairs(left: Ints, right: Ints, most: int) -> tuple[Ints, Ints]:
    """Pair equal hashes. An object's measurements are usually adjacent, so one entry in the index covers a run."""
    if len(starts := _runs(right)):
        return _expand(*KeyIndex(right[starts[:-1]]).pairs(left, most), None, starts, most)
    if _FAR_FEWER * len(left) >= len(right):
        return KeyIndex(right).pairs(left, most)
    j, i = KeyIndex(left).pairs(right, most)
    order = by_group(Groups(i, len(left)))[0]
    return i[order], j[order]


@compiled
def _by_group(codes: Ints, size: int) -> tuple[Ints, Ints]:
    offsets, order = np.zeros(size + 2, np.int64), np.empty(len(codes), np.int64)
    for code in codes:
        offsets[np.uint64(code + 2)] += 1
    for code in range(size):
        offsets[code + 2] += offsets[code + 1]
    for row in range(len(codes)):
        group = np.uint64(codes[row] + 1)
        order[np.uint64(offsets[group])] = row
        offsets[group] += 1
    return order, offsets[:-1]


def by_group(groups: Groups) -> tuple[Ints, Ints]:
    """Return the row numbers group by group, each group's in their own order, and where each group starts."""
    return _by_group(frozen(groups.codes), groups.size)


@compiled
def _starts(codes: Ints, size: int) -> Ints:
    starts, group = np.empty(size + 1, np.int64), 0
    for row in range(len(codes)):
        while group <= codes[row]:
            starts[group], group = row, group + 1
    starts[group:] = len(codes)
    return starts


def starts_of(groups: Groups) -> Ints:
    """Return where each group starts, and last where they end, in rows that are in the order of their groups."""
    return _starts(frozen(groups.codes), groups.size)


def _canonical(values: Values) -> Values:
    """Return the values with one zero and one NaN, so that equal values have equal bits."""
    if not kinds.is_floating(values.type):
        return values
    return pc.if_else(pc.is_nan(values), np.nan, pc.add(values.cast(pa.float64()), 0.0))


def _by_dictionary(values: Values, number: Callable[[Values], Ints], for_null: int) -> Ints:
    """Number the values of all the chunks' dictionaries together, and give each row the number of its value."""
    chunks = values.chunks if isinstance(values, pa.ChunkedArray) else [values]
    numbers = number(pa.chunked_array([chunk.dictionary for chunk in chunks], values.type.value_type))
    tables = np.split(numbers, np.cumsum([len(chunk.dictionary) for chunk in chunks], dtype=np.int64))
    parts = [take(pa.array(table), chunk.indices) for table, chunk in zip(tables, chunks, strict=False)]
    found = pa.chunked_array(parts, pa.int64())
    return ints(found.fill_null(for_null) if found.null_count else found)


def key_codes(values: Values) -> Ints:
    """Return integers that are equal where the values are. Null is a value."""
    if kinds.is_integer(values.type) and not values.null_count:
        return ints(values)
    if kinds.is_dictionary(values.type):
        return _by_dictionary(values, key_codes, -1)
    encoded = pc.dictionary_encode(_canonical(values), null_encoding="encode")
    chunks = encoded.chunks if isinstance(encoded, pa.ChunkedArray) else [encoded]
    return ints(pa.chunked_array([chunk.indices for chunk in chunks], pa.int32()))


def index_rows(columns: Sequence[Values], rows: int) -> tuple[Groups, Ints]:
    """Return the groups of rows that are equal in all columns, and the first row of each."""
    if not columns:
        return Groups(frozen(np.zeros(rows, np.int64)), 1), np.zeros(1, np.int64)
    index = KeyIndex(key_codes(columns[0]))
    for values in columns[1:]:
        more = KeyIndex(key_codes(values)).groups
        index = KeyIndex(index.groups.codes * more.size + more.codes)
    return index.groups, index.first


def equal_pairs(left: Sequence[Values], right: Sequence[Values], most: int = ANY_NUMBER) -> tuple[Ints, Ints]:
    """Return the rows whose keys are equal, in the left's order. Null and NaN equal nothing."""
    (left, left_rows), (right, right_rows) = comparable(left), comparable(right)
    i, j = _pairs(hash_rows(left, len(left[0])), hash_rows(right, len(right[0])), most)
    if not (len(left) == 1 and kinds.is_integer(left[0].type)):  # only an integer is its own hash
        same = reduce(pc.and_, (pc.equal(take(one, i), take(other, j)) for one, other in zip(left, right, strict=True)))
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
        return _by_dictionary(values, _hash_column, _NULL_HASH)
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
    """Hash each row's keys alike in every process. A collision only makes more rows move."""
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
