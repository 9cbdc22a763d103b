"""The Gaia archive's own functions: epoch propagation, choices and arrays."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce
from itertools import combinations
from typing import TYPE_CHECKING

import pyarrow as pa
from sqlglot import exp

from acid import datatypes
from acid.errors import ValidationError
from acid.frontend import adql
from acid.frontend.archive_functions import Bind, of_values
from acid.frontend.syntax import Text
from acid.plan.expr import Expr, functions, literal, types
from acid.plan.expr.functions import astrometry, call

if TYPE_CHECKING:
    from acid.frontend.expressions import Binder

_CORRELATIONS = [f"{one}_{other}_corr" for one, other in combinations(("ra", "dec", "parallax", "pmra", "pmdec"), 2)]
_CASTS = {
    "smallint": pa.int16(),
    "integer": pa.int32(),
    "bigint": pa.int64(),
    "real": pa.float32(),
    "double": pa.float64(),
    "char": pa.string(),
    "boolean": pa.bool_(),
}


def _parameters(*args: Expr) -> Expr:
    return astrometry("parameters", *map(types.real, args))


def _errors(*args: Expr) -> Expr:
    return astrometry("parameter_errors", *map(types.real, args))


def _numbers(arg: Expr) -> Expr:
    if not datatypes.is_number((lists := types.listy(arg)).type.value_type):
        raise ValidationError(f"Expected a list of numbers, but {arg} is {arg.type}.")
    return lists


def _years(start: Expr, end: Expr) -> Expr:
    return call("-", types.real(end), types.real(start))


def _propagated(*args: Expr, part: int | None = None) -> Expr:
    """The two epochs follow six numbers, or a list of the parameters."""
    stars = map(_numbers if len(args) == 3 else types.real, args[:-2])
    return astrometry("propagated", *stars, _years(*args[-2:]), option=part)


def _propagated_point(*args: Expr) -> Expr:
    if len(args) == 6:  # the IVOA's short form has no parallax or radial velocity
        args = (*args[:2], literal(0), *args[2:4], literal(0), *args[4:])
    return adql.as_point("ICRS", _propagated(*args, part=0), _propagated(*args, part=1))


def _moved_point(ra: Expr, dec: Expr, pmra: Expr, pmdec: Expr, years: Expr) -> Expr:
    """The IVOA's older function takes degrees a year, and the years that pass."""
    in_mas = (call("*", types.real(motion), literal(3.6e6)) for motion in (pmra, pmdec))
    return _propagated_point(ra, dec, *in_mas, literal(0), years)


def _propagated_errors(*args: Expr, as_matrix: bool = False) -> Expr:
    """The two epochs follow six numbers, their six errors and ten correlations; or two lists."""
    if len(args) == 4:
        stars, errors = map(_numbers, args[:2])
    else:
        stars, errors = _parameters(*args[:6]), _errors(*args[6:11], *args[12:22], args[2], args[5], args[11])
    return astrometry("propagated_errors", stars, errors, _years(*args[-2:]), option=as_matrix)


def _propagated_covariance(binder: Binder, args: Sequence[exp.Expr]) -> Expr:
    """The archive describes the correlations in another order than EPOCH_PROP_ERROR takes, so each goes by its name."""
    named = {arg.name.lower(): arg for arg in args[12:22] if isinstance(arg, exp.Column)}
    if len(args) != 24 or named.keys() != set(_CORRELATIONS):
        raise ValidationError(
            "EPOCH_PROP_COVARIANCE takes the 24 arguments of EPOCH_PROP_ERROR, with Gaia's names for the correlations.",
            f"Give the columns {', '.join(_CORRELATIONS)}, in any order.",
        )
    ordered = [*args[:12], *map(named.__getitem__, _CORRELATIONS), *args[22:]]
    return _propagated_errors(*map(binder.bind, ordered), as_matrix=True)


def _condition(binder: Binder, node: exp.Expr) -> Expr:
    """The archive also takes a condition as quoted text."""
    if not node.is_string:
        return binder.bind(node)
    text = Text(node.name, "adql" if binder.text.is_adql else None)
    text.archive_table = binder.text.archive_table
    if len(conditions := text.expressions()) != 1:
        raise ValidationError("Expected one condition in these quotes.")
    return replace(binder, text=text).bind(conditions[0])


def _if_then_else(binder: Binder, args: Sequence[exp.Expr]) -> Expr:
    if len(args) not in (2, 3):
        raise ValidationError("IF_THEN_ELSE takes a condition and one or two values.")
    return _case_condition(binder, [args[2] if args[2:] else exp.Null(), *args[:2]])


def _case_condition(binder: Binder, args: Sequence[exp.Expr]) -> Expr:
    if len(args) < 3 or len(args) % 2 == 0:
        raise ValidationError("CASE_CONDITION takes a default, and then pairs of a condition and a value.")
    pairs = zip(args[1::2], args[2::2], strict=True)
    return functions.case(
        [(_condition(binder, test), binder.bind(value)) for test, value in pairs], binder.bind(args[0])
    )


def _case_expression(binder: Binder, args: Sequence[exp.Expr]) -> Expr:
    if len(args) < 4 or len(args) % 2:
        raise ValidationError("CASE_EXPRESSION takes a value, a default, and then pairs of a match and its result.")
    subject, default, *rest = map(binder.bind, args)
    pairs = zip(rest[::2], rest[1::2], strict=True)
    return functions.case([(call("=", subject, match), value) for match, value in pairs], default)


def _element(array: Expr, *places: Expr) -> Expr:
    return reduce(partial(call, "list_element"), places, array)


def _dimensions(array: Expr) -> list[Expr]:
    """Return the length along each dimension. Lists of lists are taken to be rectangular."""
    length = call("list_length", array)
    first = _element(array, literal(1))
    return [length, *_dimensions(first)] if datatypes.is_list(first.type) else [length]


def _array_length(array: Expr, dimension: Expr | None = None) -> Expr:
    lengths = _dimensions(array)
    if dimension is None:
        return lengths[0]
    return functions.case([(call("=", dimension, literal(at)), n) for at, n in enumerate(lengths, 1)], literal(None))


def _array_dims(array: Expr) -> Expr:
    bounds = (part for length in _dimensions(array) for part in (literal("[1:"), length, literal("]")))
    return reduce(partial(call, "||"), bounds)


array_length = of_values(_array_length, 1, 2)

FUNCTIONS: dict[str, Bind] = {
    "astrometric_parameters": of_values(_parameters, 6),
    "astrometric_parameter_error": of_values(_errors, 18),
    "epoch_prop": of_values(_propagated, 3, 8),
    "epoch_prop_pos": of_values(_propagated_point, 8),
    "ivo_epoch_prop_pos": of_values(_propagated_point, 6, 8),
    "ivo_apply_pm": of_values(_moved_point, 5),
    "epoch_prop_error": of_values(_propagated_errors, 4, 24),
    "epoch_prop_covariance": _propagated_covariance,
    "if_then_else": _if_then_else,
    "case_condition": _case_condition,
    "case_expression": _case_expression,
    "array_element": of_values(_element, 2, 3),
    "array_dims": of_values(_array_dims, 1),
    "cardinality": of_values(lambda array: reduce(partial(call, "*"), _dimensions(array)), 1),
    "position": of_values(lambda part, text: call("strpos", text, part), 2),
    **{f"to_{name}": of_values(partial(functions.convert, dtype=dtype), 1) for name, dtype in _CASTS.items()},
}
