"""The functions of many rows, and their types: aggregates, window functions and list statistics."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

import pyarrow as pa
import pyarrow.types as kinds

from acid.datatypes import is_number
from acid.errors import ValidationError
from acid.plan.expr import (
    AggregateCall,
    Expr,
    Frame,
    Literal,
    SortKey,
    WindowCall,
    functions,
    literal,
    types,
    walk,
)
from acid.plan.expr.lists import Items, Unnest
from acid.plan.expr.types import BOOL, FLOAT, INT

OfManyRows = TypeVar("OfManyRows", AggregateCall, WindowCall)


class Aggregate(NamedTuple):
    check: Callable[[Expr], Expr]
    result: Callable[[pa.DataType], pa.DataType]
    mergeable: bool = True  # from partial results, so that a group's rows need not meet
    second: Callable[[Expr], Expr] | None = None  # checks a second value, which travels in one struct with the first


def _summable(arg: Expr) -> Expr:
    return types.cast(arg, INT) if arg.type == BOOL else types.number(arg)


def _sum_type(dtype: pa.DataType) -> pa.DataType:
    return FLOAT if kinds.is_floating(dtype) else dtype if dtype == pa.uint64() else INT


_STATISTIC = Aggregate(_summable, lambda _: FLOAT)
_EXTREME = Aggregate(types.flat, lambda dtype: dtype)
_LOGICAL = Aggregate(types.condition, lambda _: BOOL)
_OF_PAIRS = Aggregate(types.real, lambda _: FLOAT, second=types.real)

# These names are not reserved: a user's function that has one of them comes first.
UNRESERVED = {
    **dict.fromkeys(("skewness", "kurtosis"), _STATISTIC),
    **dict.fromkeys(("weighted_avg", "corr", "covar_samp", "covar_pop", "regr_slope", "regr_intercept"), _OF_PAIRS),
    **dict.fromkeys(("arg_min", "arg_max"), Aggregate(types.plain, lambda dtype: dtype, second=types.flat)),
    **dict.fromkeys(("bit_or", "bit_and"), Aggregate(types.integer, lambda dtype: dtype)),
    "mad": Aggregate(types.number, lambda _: FLOAT, mergeable=False),
}

AGGREGATES = {
    **UNRESERVED,
    "count": Aggregate(types.plain, lambda _: INT),
    "sum": Aggregate(_summable, _sum_type),
    "mean": _STATISTIC,
    "var": _STATISTIC,
    "var_pop": _STATISTIC,
    "std": _STATISTIC,
    "std_pop": _STATISTIC,
    "min": _EXTREME,
    "max": _EXTREME,
    "all": _LOGICAL,
    "any": _LOGICAL,
    "count_distinct": Aggregate(types.flat, lambda _: INT, mergeable=False),
    "quantile": Aggregate(types.number, lambda _: FLOAT, mergeable=False),
    "quantile_disc": Aggregate(types.flat, lambda dtype: dtype, mergeable=False),
    "mode": Aggregate(types.flat, lambda dtype: dtype, mergeable=False),
    "list": Aggregate(types.plain, pa.list_, mergeable=False),
}

ALIASES = {
    "avg": "mean",
    "variance": "var",
    "var_samp": "var",
    "stddev": "std",
    "stddev_samp": "std",
    "stddev_pop": "std_pop",
    "bool_and": "all",
    "every": "all",
    "bool_or": "any",
    "median": "quantile",
    "quantile_cont": "quantile",
    "percentile_cont": "quantile",
    "percentile_disc": "quantile_disc",
    "array_agg": "list",
}

BY_RANK = ("quantile", "quantile_disc", "mad")  # which are picked from the values in order
MANY_ROWS = (AggregateCall, WindowCall, Unnest)
RANKINGS = {"row_number": INT, "rank": INT, "dense_rank": INT, "ntile": INT, "percent_rank": FLOAT, "cume_dist": FLOAT}
WINDOW_FUNCTIONS = {*RANKINGS, "lag", "lead", "first_value", "last_value"}


def is_aggregate(name: str) -> bool:
    return name in AGGREGATES or name in ALIASES


def is_running_by_rank(call: WindowCall) -> bool:
    """Return whether it is a quantile or MAD of the rows up to the current one, or of those from it on."""
    return call.name in BY_RANK and call.frame in (Frame(None, 0), Frame(0, None))


_COMPUTE_FIRST: dict[type[Expr], str] = {
    AggregateCall: "Compute it first, with aggregate() or in a subquery; HAVING filters on an aggregate.",
    WindowCall: "Compute it first, with assign() or in a subquery; QUALIFY filters on a window function.",
    Unnest: "Select it first, in a subquery, or use explode().",
}


def forbid(kind: type[Expr] | tuple[type[Expr], ...], place: str, *exprs: Expr) -> None:
    """Refuse aggregates, windows or UNNEST in a place that cannot have them."""
    for part in walk(*exprs):
        if isinstance(part, kind):
            raise ValidationError(f"{part} cannot be used in {place}.", _COMPUTE_FIRST[type(part)])


def aggregate(name: str, args: Sequence[Expr], order: Sequence[SortKey] = ()) -> AggregateCall:
    """Check a call of an aggregate. A quantile's second argument is its fraction; COUNT may have none."""
    spelled = name.upper()
    args = [*args, literal(0.5)] if name == "median" else args
    name = ALIASES.get(name, name)
    forbid((WindowCall, Unnest), f"the aggregate {spelled}", *args)
    if order and name != "list":
        raise ValidationError(f"{spelled} does not depend on order.", "Remove the ORDER BY inside it.")
    if name == "count" and not args:
        return AggregateCall(INT, (), name)
    kind, has_fraction = AGGREGATES[name], name.startswith("quantile")
    if len(args) != (2 if has_fraction or kind.second else 1):
        wanted = "a value and a fraction" if has_fraction and spelled != "MEDIAN" else "one argument"
        raise ValidationError(f"{spelled} takes {'two arguments' if kind.second else wanted}.")
    fraction = _fraction(spelled, args[1]) if has_fraction else None
    value = kind.check(args[0])
    given = _row(value, kind.second(args[1])) if kind.second else value
    keys = [types.flat(key.expr) for key in order]
    directions = tuple(key.descending for key in order)
    return AggregateCall(kind.result(value.type), (given, *keys), name, fraction, directions)


def _fraction(function: str, expr: Expr) -> float:
    given = types.real(expr)
    if not (isinstance(given, Literal) and given.value is not None and 0 <= given.value <= 1):
        raise ValidationError(f"The fraction of {function} must be a constant from 0 to 1, not {expr}.")
    return given.value


def _row(*parts: Expr) -> Expr:
    return functions.struct({str(place): part for place, part in enumerate(parts)})


def settling_ties(call: OfManyRows, ties: Sequence[SortKey]) -> OfManyRows:
    """Give ARG_MIN and ARG_MAX the keys that choose among tied rows, so that every such call chooses the same row."""
    if call.name not in ("arg_min", "arg_max"):
        return call
    return replace(call, args=(_row(*call.args[0].args, *(key.expr for key in ties)), *call.args[1:]))


def list_statistic(name: str, args: Sequence[Expr]) -> Expr:
    """Build an aggregate of the items in each row's lists, such as LIST_MEAN(mag) or LIST_CORR(mag, mjd)."""
    if not args:
        raise ValidationError(f"LIST_{name.upper()} takes a list.")
    items = Items()
    over_items = aggregate(name, [items.of(arg) for arg in (types.listy(args[0]), *args[1:])])
    return items.call("list_statistic", over_items, over_items.type)


def window(
    name: str, args: Sequence[Expr], partition: Sequence[Expr], order: Sequence[SortKey], frame: Frame | None
) -> WindowCall:
    used = (*args, *partition, *(key.expr for key in order))
    forbid(WindowCall, "another window", *used)
    forbid(Unnest, "a window", *used)
    parameter: float | None
    if is_aggregate(name):
        call = aggregate(name, args)
        name, args, dtype, parameter = call.name, call.args, call.type, call.fraction
    else:
        args, dtype, parameter = _window_function(name, args)
    keys = [types.flat(key) for key in (*partition, *(key.expr for key in order))]
    frame = frame or Frame(None, 0 if order else None, peers=True)
    if frame.is_by_value:
        if len(order) != 1 or not is_number(keys[-1].type):
            raise ValidationError(
                "RANGE with n PRECEDING or n FOLLOWING needs one ORDER BY key, which is a number.",
                "Order by a number such as mjd, with no NULLS FIRST; or count rows with ROWS.",
            )
        keys[-1] = types.number(keys[-1])
    directions = tuple(key.descending for key in order)
    return WindowCall(dtype, (*args, *keys), name, len(args), directions, frame, parameter)


def _window_function(name: str, args: Sequence[Expr]) -> tuple[Sequence[Expr], pa.DataType, int | None]:
    if name in ("lag", "lead") and 1 <= len(args) <= 3:
        value, default = types.unify([args[0], args[2] if len(args) == 3 else literal(None)])
        return (value, default), value.type, _whole_number(args[1], 0) if len(args) > 1 else 1
    if name in ("first_value", "last_value") and len(args) == 1:
        return args, args[0].type, None
    if name in RANKINGS and len(args) == (name == "ntile"):
        return (), RANKINGS[name], _whole_number(args[0], 1) if args else None
    raise ValidationError(f"{name.upper()} does not take {len(args)} argument(s).")


def _whole_number(expr: Expr, least: int) -> int:
    if not (isinstance(expr, Literal) and type(expr.value) is int and least <= expr.value < 2**31):
        raise ValidationError(f"Expected a constant whole number, {least} or more, not {expr}.")
    return expr.value
