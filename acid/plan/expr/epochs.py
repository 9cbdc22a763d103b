"""Epoch propagation on Arrow values, with the Gaia archive's lists of six parameters and of 21 errors."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from acid.arrays import Floats, floats, mask, whole
from acid.errors import ExecutionError
from acid.plan.expr import builtins
from acid.sky import motion, motion_errors

_PARAMETERS, _ERRORS = 6, 21


def parameters(*args: Any) -> Any:
    """The arguments are RA, Dec, parallax, two proper motions and the radial velocity."""
    return _as_arrow(motion.parameters(*map(floats, builtins.broadcast(*args))), args)


def parameter_errors(*args: Any) -> Any:
    """The arguments are five errors, their ten correlations, the parallax, the radial velocity and its error."""
    values = np.array([floats(arg) for arg in builtins.broadcast(*args)])
    return _as_arrow(motion_errors.with_radial_motion(values[:5], values[5:15], *values[15:]), args)


def propagated(part: int | None, *args: Any) -> Any:
    """Take the parameters or their six arguments, and the years. Return one new parameter, or else a list of all."""
    *given, years = builtins.broadcast(*args)
    stars = motion.parameters(*map(floats, given)) if given[1:] else _items(given[0], _PARAMETERS)
    found = motion.propagated(stars, floats(years))
    return _as_arrow(found if part is None else found[part], args)


def propagated_errors(as_matrix: bool, *args: Any) -> Any:
    """Take the parameters, their errors and the years. Return the errors at the new epoch, or their covariance."""
    stars, errors, years = builtins.broadcast(*args)
    found = motion_errors.propagated_covariance(_items(stars, _PARAMETERS), _items(errors, _ERRORS), floats(years))
    return _as_arrow(found if as_matrix else motion_errors.errors_of(found), args)


def _items(lists: Any, count: int) -> Floats:
    """Return the items, with the rows along the last axis. A null list gives NaN."""
    if pc.any(pc.not_equal(builtins.length(lists), count)).as_py():
        raise ExecutionError(
            f"Epoch propagation expects a list of {count} numbers here.",
            f"ASTROMETRIC_PARAMETERS gives {_PARAMETERS}, and ASTROMETRIC_PARAMETER_ERROR gives {_ERRORS}.",
        )
    items = np.full((count, len(lists)), np.nan)
    items[:, mask(lists.is_valid())] = floats(whole(lists).flatten()).reshape(-1, count).T
    return items


def _as_arrow(values: Floats, args: tuple[Any, ...]) -> Any:
    """Make lists of the axes before the last, which is that of the rows. NaN becomes null."""
    items = pa.array(np.moveaxis(values, -1, 0).ravel(), from_pandas=True)
    for size in reversed(values.shape[:-1]):
        items = pa.FixedSizeListArray.from_arrays(items, size).cast(pa.list_(items.type))
    return builtins.shaped_like(items, *args)
