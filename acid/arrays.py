"""The bridge between Arrow columns and the NumPy arrays that compiled loops take."""

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar, cast

import numba
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Values: TypeAlias = Any  # an Arrow Array or ChunkedArray
Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.int64]
Mask: TypeAlias = NDArray[np.bool_]

_F = TypeVar("_F", bound=Callable[..., Any])


def compiled(function: _F) -> _F:
    """Compile with numba, once per machine, so that it runs without the GIL."""
    return cast(_F, numba.njit(nogil=True, cache=True, error_model="numpy")(function))


def frozen(array: NDArray[Any]) -> NDArray[Any]:
    """A read-only view: numba would compile a loop again for each mix of writable arguments."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view


def whole(values: Values) -> pa.Array:
    """One contiguous array."""
    if not isinstance(values, pa.ChunkedArray):
        return values
    return values.chunk(0) if values.num_chunks == 1 else values.combine_chunks()


def floats(values: Values) -> Floats:
    """Any numbers as float64, with NaN for null."""
    return frozen(whole(values.cast(pa.float64(), safe=False)).to_numpy(zero_copy_only=False))


def ints(values: Values) -> Ints:
    """Integers without nulls as int64. Unsigned 64-bit values keep their bits."""
    return frozen(whole(values.cast(pa.int64(), safe=False)).to_numpy())


def mask(values: Values) -> Mask:
    """Booleans, with False for null."""
    return frozen(whole(values.fill_null(False)).to_numpy(zero_copy_only=False))


def spread(counts: Ints) -> tuple[Ints, Ints]:
    """For counts (2, 0, 1): the owners (0, 0, 2) of the items, and their places (0, 1, 0)."""
    owner = np.repeat(np.arange(len(counts)), counts)
    return owner, np.arange(len(owner)) - (np.cumsum(counts) - counts)[owner]
