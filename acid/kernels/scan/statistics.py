"""Ruling out a Parquet row group from its statistics, and its pages from its column index."""

from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from acid import datatypes
from acid.io.parquet.pages.index import PageBounds
from acid.plan.expr import Call, Column, Expr, Literal, ValueSet, comparison
from acid.sky import ranges
from acid.sky.ranges import Ranges

# A column's statistics in the row group, or None.
Lookup = Callable[[str], Any]

# Whether no value from `low` to `high` can pass. `<>` is absent: statistics leave NaN out, and NaN passes it.
_NONE_PASS: dict[str, Callable[[Any, Any, Any], Any]] = {
    "=": lambda low, high, value: (low > value) | (high < value),
    "<": lambda low, high, value: low >= value,
    "<=": lambda low, high, value: low > value,
    ">": lambda low, high, value: high <= value,
    ">=": lambda low, high, value: high < value,
}
_STORED_FLOATS = {pa.float32(): "FLOAT", pa.float64(): "DOUBLE"}
_ALL_ROWS = np.array([[0, 1 << 62]])
_SHORT_LIST = 1024  # a longer IN list takes long to sort, and is unlikely to miss a page unless the pages ascend


def rules_out(term: Expr, lookup: Lookup) -> bool:
    """Return True only if no row can pass."""
    if not isinstance(term, Call):
        return isinstance(term, Literal) and not term.value
    if term.name in ("and", "or"):
        return (any if term.name == "and" else all)(rules_out(part, lookup) for part in term.args)
    if compared := comparison(term):
        subject, sign, value = compared
        return bool((bounds := bounds_of(subject, lookup)) and _NONE_PASS[sign](*bounds, value))
    if not term.args or not isinstance(tested := term.args[0], Column):
        return False
    if term.name == "is_null":
        known = lookup(tested.name)
        return bool(known is not None and known.has_null_count and known.null_count == 0)
    if isinstance(term.option, ValueSet) and (bounds := bounds_of(tested, lookup)):
        try:
            low, high = (pa.scalar(bound, tested.type) for bound in bounds)
        except (OverflowError, pa.ArrowInvalid):  # the file has a wider type than the catalog, which reading reports
            return False
        return bool(pc.all(pc.or_(pc.less(term.option.values, low), pc.greater(term.option.values, high))).as_py())
    return False


def bounded_columns(term: Expr, lookup: Lookup) -> set[str]:
    """Return the columns whose column index could rule out pages for this term."""
    if not isinstance(term, Call):
        return set()
    if term.name in ("and", "or"):
        return {name for part in term.args for name in bounded_columns(part, lookup)}
    tested = _tested(term)
    return {tested.name} if tested is not None and bounds_of(tested, lookup) else set()


def possible_rows(term: Expr, lookup: Lookup, pages: Mapping[str, PageBounds]) -> Ranges:
    """Return ranges of rows outside which none can pass. `pages` has some of the `bounded_columns`."""
    if isinstance(term, Call) and term.name in ("and", "or"):
        parts = [possible_rows(part, lookup, pages) for part in term.args]
        return reduce(ranges.intersection, parts) if term.name == "and" else ranges.union(*parts)
    if not isinstance(term, Call) or (tested := _tested(term)) is None or tested.name not in pages:
        return ranges.NOWHERE if rules_out(term, lookup) else _ALL_ROWS
    rows, low, high = pages[tested.name]
    if compared := comparison(term):  # as Python objects, which compare exactly whatever their types
        excluded = _NONE_PASS[compared[1]](low.astype(object), high.astype(object), compared[2])
    else:
        assert isinstance(term.option, ValueSet)
        if len(term.option.values) > _SHORT_LIST and (low[1:] < high[:-1]).any():
            return _ALL_ROWS
        listed = np.sort(term.option.values.drop_null().to_numpy(zero_copy_only=False))
        excluded = np.searchsorted(listed, low) == np.searchsorted(listed, high, "right")
    return ranges.union(rows[~excluded]) if excluded.any() else _ALL_ROWS


def _tested(term: Call) -> Column | None:
    """Return the column that a term compares with a constant, or looks for in a list of integers or text."""
    if compared := comparison(term):
        return compared[0]
    subject = term.args[0] if isinstance(term.option, ValueSet) else None
    return subject if isinstance(subject, Column) and subject.type not in _STORED_FLOATS else None


def has_numeric_bounds(column: Column) -> bool:
    """Return whether `bounds_of` can give numbers for a column of this type."""
    return pa.types.is_integer(column.type) or column.type in _STORED_FLOATS


def bounds_of(column: Column, lookup: Lookup) -> tuple[Any, Any] | None:
    """Return the least and greatest value, if the file has them in the column's own type."""
    known = lookup(column.name)
    if known is None or not known.has_min_max:
        return None
    if column.type in _STORED_FLOATS:
        usable = known.physical_type == _STORED_FLOATS[column.type]
    elif datatypes.is_text(column.type):
        usable = type(known.min) is str
    else:
        usable = pa.types.is_integer(column.type) and type(known.min) is int
    return (known.min, known.max) if usable else None
