"""Putting rows in order within their groups. NaN, then null, come last in either direction."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.types as kinds

from acid import datatypes
from acid.arrays import Floats, Ints, Values, compiled, floats, frozen, ints, mask, whole
from acid.kernels.hash.groups import Groups, by_group
from acid.tables import take

_LAST = np.iinfo(np.int64).max
_SINGLE_BITS = 29  # of a float64, that a float32 leaves unused; narrower codes sort in one pass
_FALLS_APART = 8  # rows, on average, from which merging runs beats sorting afresh
_SHORT_RUN = 128  # insertion sort beats a call into NumPy up to here


def sort_codes(values: Values, descending: bool = False) -> Ints:
    """Return integers that sort as the values should."""
    last = _LAST
    if kinds.is_floating(values.type):
        unused = _SINGLE_BITS if values.type.bit_width <= 32 else 0
        codes, last, descending = _float_codes(floats(values), unused, descending), _LAST >> unused, False
    elif kinds.is_signed_integer(values.type) and not values.null_count:
        codes = ints(values)
    else:
        encoded = pc.dictionary_encode(whole(values))
        codes = ints(pc.rank(encoded.dictionary).take(encoded.indices).fill_null(0))
    if descending:
        codes = ~codes
    return frozen(np.where(mask(pc.is_null(values)), last, codes) if values.null_count else codes)


@compiled
def _float_codes(numbers: Floats, unused_bits: int, descending: bool) -> Ints:
    codes, bits = np.empty(len(numbers), np.int64), numbers.view(np.int64)
    for row in range(len(numbers)):
        code = 0 if numbers[row] == 0 else bits[row] ^ ((bits[row] >> 63) & _LAST)
        code = (~code if descending else code) >> unused_bits
        codes[row] = code if numbers[row] == numbers[row] else (_LAST >> unused_bits) - 1
    return codes


@compiled
def _sort_short_runs(labels: Ints, codes: Ints, order: Ints, long_runs: Ints) -> int:
    found = start = 0
    for stop in range(1, len(labels) + 1):
        if stop < len(labels) and labels[stop] == labels[start]:
            continue
        if stop - start > _SHORT_RUN:
            long_runs[found, 0], long_runs[found, 1] = start, stop
            found += 1
        else:
            for at in range(start + 1, stop):
                row, hole = order[at], at
                while hole > start and codes[order[hole - 1]] > codes[row]:
                    order[hole] = order[hole - 1]
                    hole -= 1
                order[hole] = row
        start = stop
    return found


def sort_runs(labels: Ints, codes: Ints, order: Ints) -> None:
    """Sort `order` by `codes[order]`, stably and in place, within each run of equal `labels`."""
    long_runs = np.empty((len(labels) // _SHORT_RUN + 1, 2), np.int64)
    for start, stop in long_runs[: _sort_short_runs(frozen(labels), frozen(codes), order, long_runs)].tolist():
        rows = order[start:stop]
        order[start:stop] = rows[_argsort(codes[rows])]


def _argsort(codes: Ints) -> Ints:
    """Sort stably. NumPy sorts values far quicker than indices, so each code's top bits carry its index along."""
    index_bits, lowest = len(codes).bit_length(), int(codes.min())
    lost = max((int(codes.max()) - lowest).bit_length() + index_bits - 63, 0)
    packed, falls = _packed(frozen(codes), lowest, lost, index_bits)
    packed.sort(kind="stable" if _FALLS_APART * falls < len(packed) else None)  # which merges the runs that it finds
    labels = packed >> index_bits if lost else None
    packed &= (1 << index_bits) - 1
    if labels is not None:
        sort_runs(labels, codes, packed)
    return packed


@compiled
def _packed(codes: Ints, lowest: int, lost_bits: int, index_bits: int) -> tuple[Ints, int]:
    """Return each code above its index, and how many are lower than the one before."""
    packed, falls, before = np.empty(len(codes), np.int64), 0, 0
    for row in range(len(codes)):
        value = int(np.int64(np.uint64(codes[row] - lowest) >> np.uint64(lost_bits))) << index_bits | row
        packed[row], falls, before = value, falls + (value < before), value
    return packed, falls


def arrange(groups: Groups, keys: Sequence[Ints]) -> tuple[Ints, Ints]:
    """Return the row numbers by group and then by `keys`, and where each group starts."""
    order, offsets = by_group(groups)
    labels = groups.codes[order] if keys else order
    for codes in reversed(keys):
        sort_runs(labels, codes, order)
    return order, offsets


def changes(keys: Sequence[Ints], order: Ints | None, offsets: Ints) -> Ints:
    """Return where each run of tied rows starts in the groups, and last where they end. `order` arranges the rows."""
    starts = np.zeros(offsets[-1] + 1, bool)
    starts[offsets] = True
    for codes in keys:
        ordered = codes if order is None else codes[order]
        starts[1:-1] |= ordered[1:] != ordered[:-1]
    return np.flatnonzero(starts)


def sortable(values: Values) -> bool:
    dtype = values.type
    return datatypes.is_flat(dtype) and not kinds.is_null(dtype) and not kinds.is_float16(dtype)


def decoded(values: Values) -> Values:
    return values.cast(values.type.value_type) if kinds.is_dictionary(values.type) else values


def sorted_rows(keys: Sequence[tuple[Values, bool]]) -> Ints:
    """Return the row numbers in a stable order. Each key is a column, and whether it descends.

    A later column is looked at only in the rows that tie on those before it.
    """
    codes = sort_codes(*keys[0])
    order = _argsort(codes) if len(codes) else np.empty(0, np.int64)
    if len(keys) == 1:
        return order
    places, runs = np.arange(len(order)), np.zeros(len(order), np.int64)
    within = order
    for values, descending in keys[1:]:
        tied = _keep_ties(places, runs, frozen(codes[within]))
        if not tied:
            break
        places, runs, within = places[:tied], runs[:tied], np.arange(tied)
        rows = order[places]
        sort_runs(runs, codes := sort_codes(take(values, rows), descending), within)
        order[places] = rows[within]
    return order


@compiled
def _keep_ties(places: Ints, runs: Ints, ordered: Ints) -> int:
    """Move the places whose codes tie within their runs to the front, with new `runs`. Return how many there are."""
    tied = run = 0
    follows = False
    for at in range(len(places)):
        leads = at + 1 < len(places) and (runs[at + 1] == runs[at]) & (ordered[at + 1] == ordered[at])
        run += not follows
        places[tied], runs[tied] = places[at], run
        tied, follows = tied + (follows | leads), leads
    return tied


def ascends(values: Values) -> bool:
    """Return whether these are 64-bit integers, none of them null, that never fall."""
    if values.type != pa.int64() or values.null_count:
        return False
    last = -_LAST - 1
    for chunk in filter(len, values.chunks if isinstance(values, pa.ChunkedArray) else [values]):
        numbers = chunk.to_numpy()
        if numbers[0] < last or not _never_falls(frozen(numbers)):
            return False
        last = numbers[-1]
    return True


@compiled
def _never_falls(numbers: Ints) -> bool:
    for start in range(0, len(numbers) - 1, 4096):  # in blocks, so that the inner loop has no branch
        block, falls = numbers[start : start + 4097], False
        for row in range(len(block) - 1):
            falls |= block[row + 1] < block[row]
        if falls:
            return False
    return True
