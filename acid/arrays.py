"""The bridge between Arrow columns and the NumPy arrays that compiled loops take."""

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar, cast

import numba
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numba.extending import register_jitable
from numpy.typing import NDArray

from acid.kernel_cache import cached

Values: TypeAlias = Any  # an Arrow Array or ChunkedArray
Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.int64]
Mask: TypeAlias = NDArray[np.bool_]

_F = TypeVar("_F", bound=Callable[..., Any])


def compiled(function: _F) -> _F:
    """Compile with numba, once per machine, so that it runs without the GIL."""
    return cast(_F, cached(numba.njit(nogil=True, error_model="numpy")(function)))


def brief(function: _F) -> _F:
    """Compile a loop that takes microseconds. It keeps the GIL, since getting that back would take longer."""
    return cast(_F, cached(numba.njit(error_model="numpy")(function)))


def inlined(function: _F) -> _F:
    """Inline a helper of compiled loops that takes arrays, since a real call would count references to them."""
    return cast(_F, numba.njit(inline="always", error_model="numpy")(function))


def elementwise(function: _F) -> _F:
    """Let compiled loops call a function on single numbers. Python code goes on calling it on whole arrays."""
    return cast(_F, register_jitable(function))


def frozen(array: NDArray[Any]) -> NDArray[Any]:
    """Return a read-only view, since numba would compile a loop again for each mix of writable arguments."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view


def whole(values: Values) -> pa.Array:
    """Return the values as one contiguous array."""
    if not isinstance(values, pa.ChunkedArray):
        return values
    return values.chunk(0) if values.num_chunks == 1 else values.combine_chunks()


def floats(values: Values) -> Floats:
    """Return any numbers as float64, with NaN for null."""
    return frozen(whole(values.cast(pa.float64(), safe=False)).to_numpy(zero_copy_only=False))


def ints(values: Values) -> Ints:
    """Return integers without nulls as int64. Unsigned 64-bit values keep their bits."""
    return frozen(whole(values.cast(pa.int64(), safe=False)).to_numpy())


def mask(values: Values) -> Mask:
    """Return booleans, with False for null."""
    return frozen(whole(values.fill_null(False)).to_numpy(zero_copy_only=False))


def distinct(numbers: Ints) -> Ints:
    """Return the distinct numbers in order. np.unique hashes, which is many times slower on nearly sorted input."""
    ordered = np.sort(numbers, kind="stable")
    return ordered[np.append(True, ordered[1:] != ordered[:-1])] if len(ordered) else ordered


def spread(counts: Ints) -> tuple[Ints, Ints]:
    """Return each item's group and its place in it: the counts (2, 0, 1) give (0, 0, 2) and (0, 1, 0)."""
    owner = np.arange(len(counts)).repeat(counts)
    return owner, np.arange(len(owner)) - (counts.cumsum() - counts)[owner]


@compiled
def _set_bits(bits: NDArray[np.uint8], rows: Ints) -> None:
    found = 0
    for byte in range(len(bits)):
        eight = int(np.int64(bits[byte]))
        if eight != 0:
            for bit in range(8):
                rows[np.uint64(found)] = 8 * byte + bit
                found += (eight >> bit) & 1


def true_rows(values: Values) -> Ints:
    """Return the row numbers where booleans are true, several times faster than Arrow does."""
    flags = whole(pc.and_kleene(values, pc.is_valid(values)) if values.null_count else values)
    if not (count := flags.true_count):
        return np.empty(0, np.int64)
    flags = pa.concat_arrays([flags]) if flags.offset else flags
    rows = np.empty(count + 8, np.int64)  # the last byte may have stray bits past the end
    _set_bits(frozen(np.frombuffer(flags.buffers()[1], np.uint8, (len(flags) + 7) // 8)), rows)
    return rows[:count]
