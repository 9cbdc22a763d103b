"""The hash table behind every join and group-by."""

import numpy as np
from numpy.typing import NDArray

from acid.arrays import Ints, compiled, frozen, inlined
from acid.kernels.hash.groups import Groups, by_group
from acid.tuning import tuning

Slots = NDArray[np.void]
Words = NDArray[np.uint64]

GOLDEN = np.uint64(0x9E3779B97F4A7C15)
ANY_NUMBER = 2**62
_ONE = np.uint64(1)
_SLOT = np.dtype([("key", np.int64), ("number", np.int32)])  # the number starts at 1, and is 0 in an empty slot
_SAMPLE = 64  # keys that are looked up first, to see whether a Bloom filter would reject many
_KEYS_PER_WORD = 8  # of a Bloom filter, at most
_SPARSE_BITS = 15  # of a table that is kept a quarter full; a larger one is better small than sparse
_RADIX_BITS = 6  # more partitions than this gives are slow to write to
_NEARLY_ALL = 0.9  # of the keys must differ for partitioning to pay, since repeats then take a pass to renumber


class TooManyPairsError(Exception):
    """The pairs of two sets of keys are more than was allowed. None has been made."""


class KeyIndex:
    """A hash table of int64 keys, which it numbers in order of first appearance.

    A slot holds the key itself, so a look-up touches one place in memory. A table that outgrows the processor's cache
    is filled and searched one part at a time, by radix partitioning.
    """

    def __init__(self, keys: Ints) -> None:
        keys, rows, limits = frozen(keys), None, tuning()
        codes, first = np.empty(len(keys), np.int64), np.empty(len(keys), np.int64)
        row, size, self._bits = 0, 0, limits.first_table_bits
        while True:
            self._slots = np.zeros(1 << self._bits, _SLOT)
            row, size = _encode(keys, codes, first, self._slots, self._bits, row, size)
            if row == len(keys):
                break
            is_first_guess = self._bits == limits.first_table_bits  # too few keys have been seen to tell
            expected = min(4 * size if is_first_guess else _distinct_count(keys, row, size), len(keys))
            if expected > _NEARLY_ALL * len(keys) and _bits_for(len(keys)) > limits.cached_table_bits:
                # In this order the keys fill one part at a time, so there must be room for all from the start.
                (rows, keys), row, size, expected = _partitioned(keys), 0, 0, len(keys)
            keys, self._bits = frozen(keys), max(self._bits + 1, _bits_for(expected))
        self._keys, self._distinct = keys, first[:size]
        self._codes: Ints | None = None  # of each number in the table, if the keys went in out of order
        self.groups, self.first = Groups(frozen(codes), size), first[:size]
        if rows is not None:
            self._codes, codes, self.first = _renumbered(rows, codes, self._distinct)
            self.groups = Groups(frozen(codes), size)
        # Made on first use. Not cached properties: in Python 3.11 those share a lock across threads.
        self._bloom: Words | None = None
        self._members: tuple[Ints, Ints] | None = None

    def pairs(self, keys: Ints, most: int = ANY_NUMBER) -> tuple[Ints, Ints]:
        """Pair every row of `keys` with every indexed row that equals it, in the order of both."""
        rows, codes = self._candidates(frozen(keys))
        if self._codes is None:
            _look_up(codes, self._slots, self._bits)
        else:
            places, ordered = _partitioned(frozen(codes))
            _look_up(ordered, self._slots, self._bits)
            _put_back(ordered, places, self._codes, codes)
        found = _drop_missing(rows, codes)
        if self.groups.size == len(self.groups.codes):
            return rows[:found], codes[:found]
        self._members = self._members or by_group(self.groups)
        return expand(rows[:found], codes[:found], *self._members, most)

    def _candidates(self, keys: Ints) -> tuple[Ints, Ints]:
        """Return the rows and keys that pass a Bloom filter, which fits in the cache where the table does not."""
        if self._codes is not None:  # a large filter is slow too, and of no use if most keys are in the table
            _look_up(sample := keys[:: len(keys) // _SAMPLE + 1].copy(), self._slots, self._bits)
            if 2 * np.count_nonzero(sample >= 0) > len(sample):
                return np.arange(len(keys)), keys.copy()
        bits = (self.groups.size // _KEYS_PER_WORD).bit_length()
        if (bloom := self._bloom) is None:
            _fill_bloom(self._keys, self._distinct, bloom := np.zeros(1 << bits, np.uint64), bits)
            self._bloom = bloom
        rows, kept = np.empty(len(keys), np.int64), np.empty(len(keys), np.int64)
        return rows, kept[: _passing(keys, bloom, bits, rows, kept)]


def _bits_for(count: int) -> int:
    """Return the bits of the smallest table that has room for so many keys."""
    sparse = (4 * count - 1).bit_length()
    return sparse if sparse <= _SPARSE_BITS else max((3 * count // 2).bit_length(), _SPARSE_BITS + 1)


def _distinct_count(keys: Ints, rows: int, seen: int) -> int:
    """Estimate how many keys differ, from the repeats in the first `rows`, as in the birthday problem."""
    runs = 1 + int(np.count_nonzero(keys[1:rows] != keys[: rows - 1]))
    return max(min(runs * runs // (2 * (runs - seen) + 1), seen * len(keys) // rows), 2 * seen)


@inlined
def _slot(key: int, bits: int) -> np.uint64:
    return (np.uint64(key) * GOLDEN) >> np.uint64(64 - bits)


@inlined
def _place_of(key: int, slots: Slots, bits: int) -> np.uint64:
    """Return the slot that holds a key, or else the empty one where it belongs."""
    at = _slot(key, bits)
    while slots[at]["key"] != key and slots[at]["number"]:
        at = (at + _ONE) & np.uint64(len(slots) - 1)
    return at


@compiled
def _encode(keys: Ints, codes: Ints, first: Ints, slots: Slots, bits: int, start: int, size: int) -> tuple[int, int]:
    """Number keys from row `start` on, until the table has no room. Gives the row and size reached."""
    room = 2 * len(slots) // 3 if bits > _SPARSE_BITS else len(slots) // 4
    for code in range(size):
        slot = slots[_place_of(keys[first[code]], slots, bits)]
        slot["key"], slot["number"] = keys[first[code]], code + 1
    for row in range(np.uint64(start), np.uint64(len(keys))):
        slot = slots[_place_of(keys[row], slots, bits)]
        if not slot["number"]:
            if size >= room:
                return int(np.int64(row)), size
            first[size], slot["key"], slot["number"] = row, keys[row], size + 1
            size += 1
        codes[row] = slot["number"] - 1
    return len(keys), size


@compiled
def _partitioned(keys: Ints) -> tuple[Ints, Ints]:
    """Return the rows and their keys, stably in the order of the parts of a table that they fall in."""
    starts = np.zeros((1 << _RADIX_BITS) + 1, np.int64)
    for key in keys:
        starts[_slot(key, _RADIX_BITS) + _ONE] += 1
    for before in range(1 << _RADIX_BITS):
        starts[before + 1] += starts[before]
    rows, ordered = np.empty(len(keys), np.int64), np.empty(len(keys), np.int64)
    for row in range(np.uint64(len(keys))):
        part = _slot(keys[row], _RADIX_BITS)
        rows[np.uint64(starts[part])], ordered[np.uint64(starts[part])] = row, keys[row]
        starts[part] += 1
    return rows, ordered


def _renumbered(rows: Ints, numbers: Ints, first: Ints) -> tuple[Ints, Ints, Ints]:
    """Return the code of each number, that of each row, and each code's first row. The keys came in as `rows`."""
    if len(first) == len(rows):
        return rows, (every := np.arange(len(rows))), every
    is_first, codes = np.zeros(len(rows), bool), np.empty(len(rows), np.int64)
    is_first[rows[first]] = True
    of_number = (np.cumsum(is_first) - 1)[rows[first]]
    _put_back(numbers, rows, of_number, codes)
    return of_number, codes, np.flatnonzero(is_first)


@compiled
def _put_back(numbers: Ints, places: Ints, of_number: Ints, codes: Ints) -> None:
    for at in range(np.uint64(len(numbers))):
        codes[np.uint64(places[at])] = of_number[np.uint64(numbers[at])] if numbers[at] >= 0 else -1


@inlined
def _bloom_bits(key: int, bits: int) -> tuple[np.uint64, np.uint64]:
    """Return which word of a Bloom filter stands for a key, and three bits of that word."""
    spare, last = _slot(key, bits + 18), np.uint64(63)
    one, two, three = spare & last, spare >> np.uint64(6) & last, spare >> np.uint64(12) & last
    return spare >> np.uint64(18), _ONE << one | _ONE << two | _ONE << three


@compiled
def _fill_bloom(keys: Ints, rows: Ints, bloom: Words, bits: int) -> None:
    for row in rows:
        word, marks = _bloom_bits(keys[np.uint64(row)], bits)
        bloom[word] |= marks


@compiled
def _passing(keys: Ints, bloom: Words, bits: int, rows: Ints, kept: Ints) -> int:
    passed = 0
    for row in range(np.uint64(len(keys))):
        word, marks = _bloom_bits(keys[row], bits)
        rows[np.uint64(passed)], kept[np.uint64(passed)] = row, keys[row]
        passed += bloom[word] & marks == marks
    return passed


@compiled
def _look_up(keys: Ints, slots: Slots, bits: int) -> None:
    """Replace each key by its number from 0, or by -1."""
    for at in range(np.uint64(len(keys))):
        keys[at] = slots[_place_of(keys[at], slots, bits)]["number"] - 1


@compiled
def _drop_missing(rows: Ints, codes: Ints) -> int:
    found = 0
    for at in range(np.uint64(len(codes))):
        code = codes[at]
        rows[np.uint64(found)], codes[np.uint64(found)] = rows[at], code
        found += code >= 0
    return found


def expand(rows: Ints, codes: Ints, members: Ints | None, offsets: Ints, most: int) -> tuple[Ints, Ints]:
    """Pair each row with every member of its group. Without `members`, a group is a run of rows."""
    starts, stops = offsets[codes], offsets[1:][codes]
    if (total := int(stops.sum() - starts.sum())) > most:
        raise TooManyPairsError
    left, right = np.empty(total, np.int64), np.empty(total, np.int64)
    _expand(rows, starts, stops, starts[:0] if members is None else members, left, right)
    return left, right


@compiled
def _expand(rows: Ints, starts: Ints, stops: Ints, members: Ints, left: Ints, right: Ints) -> None:
    at = np.uint64(0)
    for pair in range(np.uint64(len(rows))):
        row = rows[pair]
        for member in range(np.uint64(starts[pair]), np.uint64(stops[pair])):
            left[at], right[at] = row, members[member] if len(members) else np.int64(member)
            at += _ONE
