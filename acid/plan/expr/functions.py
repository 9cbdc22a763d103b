"""The function table: for each function of one row, the types it takes and how Arrow computes it."""

import math
import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.types as kinds

from acid import datatypes
from acid.errors import ValidationError, match_name, suggest
from acid.plan.expr import Call, Expr, Literal, ValueSet, builtins, epochs, is_call, literal, texts, types, walk
from acid.plan.expr.lists import OverItems, any_list, item_by_item
from acid.plan.expr.types import BOOL, condition, flat, integer, listy, number, real, text
from acid.sky import polygons
from acid.sky.ranges import MAX_ORDER
from acid.sky.regions import Region

_QUOTED_ID = re.compile(r"-?[0-9]{1,20}")

Signature = Callable[[Sequence[Expr]], Sequence[Expr]]


@dataclass(frozen=True)
class Function:
    arity: tuple[int, float]
    check: Signature  # casts the arguments to the types that `run` takes
    run: Callable[..., Any]  # Arrow arrays or scalars in, and out
    can_fail: bool = False  # on some values, so it must not see rows that the query has dropped


def _takes(
    run: Callable[..., Any], *params: Callable[[Expr], Expr], optional: int = 0, can_fail: bool = False
) -> Function:
    def check(args: Sequence[Expr]) -> list[Expr]:
        return [param(arg) for param, arg in zip(params, args, strict=False)]

    return Function((len(params) - optional, len(params)), check, run, can_fail)


def _of_text(run: Callable[..., Any], *settings: Callable[[Expr], Expr], optional: int = 0) -> Function:
    return _takes(partial(texts.for_each_setting, run), text, *settings, optional=optional)


def _constant(param: Callable[[Expr], Expr]) -> Callable[[Expr], Expr]:
    def check(arg: Expr) -> Expr:
        if not isinstance(arg, Literal) or arg.value is None:
            raise ValidationError(f"Expected a constant, not {arg}.")
        return param(arg)

    return check


def _each(param: Callable[[Expr], Expr]) -> Signature:
    return lambda args: [param(arg) for arg in args]


def _comparable(args: Sequence[Expr]) -> list[Expr]:
    return types.unify([arg if kinds.is_null(arg.type) else flat(arg) for arg in args], comparing=True)


def _bits(args: Sequence[Expr]) -> list[Expr]:
    return types.arithmetic([integer(arg) for arg in args])


def _mask(args: Sequence[Expr]) -> list[Expr]:
    """Check the arguments of a bitwise call. Beside a uint64, a negative constant such as ~4 stands for its bits."""
    if any(arg.type == BOOL for arg in args):
        raise ValidationError("& and | work on the bits of integers.", "Join conditions with AND and OR.")
    wide = any(arg.type == pa.uint64() for arg in args)
    return _bits(
        [
            literal(arg.value % 2**64) if wide and isinstance(arg, Literal) and type(arg.value) is int else arg
            for arg in args
        ]
    )


def _regex(arg: Expr) -> Expr:
    """Check a pattern now, since Arrow compiles one only once it has a row to test."""
    pattern = _constant(text)(arg)
    assert isinstance(pattern, Literal)
    try:
        pc.match_substring_regex("", pattern.value)
    except pa.ArrowInvalid as error:
        raise ValidationError(f"{error}.") from None
    return pattern


def _character(arg: Expr) -> Expr:
    if not (isinstance(arg, Literal) and isinstance(arg.value, str) and len(arg.value) == 1):
        raise ValidationError("ESCAPE takes one character.")
    return arg


def _signed(arg: Expr) -> Expr:
    arg = number(arg)
    return arg if kinds.is_floating(arg.type) else types.cast(arg, types.INT)


def _as_text(arg: Expr) -> Expr:
    return types.cast(flat(arg), types.TEXT)


def _any(arg: Expr) -> Expr:
    return arg


_COUNT = _constant(integer)
_COMPARISONS = {"=": "equal", "<>": "not_equal", "<": "less", "<=": "less_equal", ">": "greater", ">=": "greater_equal"}
_OF_A_REAL = "sqrt exp expm1 ln log10 log2 log1p sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh".split()

FUNCTIONS: dict[str, Function] = {
    **{sign: Function((2, 2), _comparable, getattr(pc, name)) for sign, name in _COMPARISONS.items()},
    "and": Function((2, math.inf), _each(condition), lambda *terms: reduce(pc.and_kleene, terms)),
    "or": Function((2, math.inf), _each(condition), lambda *terms: reduce(pc.or_kleene, terms)),
    "not": _takes(pc.invert, condition),
    "is_null": _takes(pc.is_null, _any),
    "is_distinct": Function((2, 2), _comparable, builtins.is_distinct),
    "isnan": _takes(pc.is_nan, number),
    "isinf": _takes(pc.is_inf, number),
    "isfinite": _takes(pc.is_finite, number),
    "coalesce": Function((1, math.inf), types.unify, pc.coalesce),
    "greatest": Function((1, math.inf), types.unify, pc.max_element_wise),
    "least": Function((1, math.inf), types.unify, pc.min_element_wise),
    # arithmetic
    "+": Function((2, 2), types.arithmetic, partial(builtins.arithmetic, "add"), can_fail=True),
    "-": Function((2, 2), types.arithmetic, partial(builtins.arithmetic, "subtract"), can_fail=True),
    "*": Function((2, 2), types.arithmetic, partial(builtins.arithmetic, "multiply"), can_fail=True),
    "/": _takes(pc.divide, real, real),
    "%": Function((2, 2), types.arithmetic, builtins.remainder),
    "div": Function((2, 2), _bits, builtins.quotient, can_fail=True),
    "negate": _takes(pc.negate_checked, _signed, can_fail=True),
    "abs": _takes(pc.abs_checked, lambda arg: arg if arg.type == pa.uint64() else _signed(arg), can_fail=True),
    "sign": _takes(pc.sign, number),
    "floor": _takes(partial(builtins.rounded, "down"), number),
    "ceil": _takes(partial(builtins.rounded, "up"), number),
    "round": _takes(partial(builtins.rounded, "half_towards_infinity"), number, _COUNT, optional=1, can_fail=True),
    "trunc": _takes(partial(builtins.rounded, "towards_zero"), number, _COUNT, optional=1, can_fail=True),
    **{name: _takes(getattr(pc, name), real) for name in _OF_A_REAL},
    "log": _takes(builtins.logarithm, real, real, optional=1),
    "power": _takes(pc.power, real, real),
    "cbrt": _takes(builtins.cube_root, real),
    "cot": _takes(lambda x: pc.divide(1.0, pc.tan(x)), real),
    "atan2": _takes(pc.atan2, real, real),
    "hypot": _takes(pc.hypot, real, real),
    "degrees": _takes(partial(pc.multiply, 180 / math.pi), real),
    "radians": _takes(partial(pc.multiply, math.pi / 180), real),
    "pi": _takes(lambda: pa.scalar(math.pi)),
    # bits
    "&": Function((2, 2), _mask, pc.bit_wise_and),
    "|": Function((2, 2), _mask, pc.bit_wise_or),
    "bit_xor": Function((2, 2), _mask, pc.bit_wise_xor),
    "bit_not": _takes(pc.bit_wise_not, integer),
    "<<": Function((2, 2), _bits, builtins.shift_left, can_fail=True),
    ">>": Function((2, 2), _bits, pc.shift_right_checked, can_fail=True),
    # text
    "||": Function((2, 2), _each(_as_text), lambda *parts: pc.binary_join_element_wise(*parts, "")),
    "concat": Function((1, math.inf), _each(_as_text), texts.concat),
    "like": _of_text(texts.like, text, _character, optional=1),
    "ilike": _of_text(partial(texts.like, ignore_case=True), text, _character, optional=1),
    "regexp_matches": _of_text(pc.match_substring_regex, _regex),
    "starts_with": _of_text(pc.starts_with, text),
    "ends_with": _of_text(pc.ends_with, text),
    "contains": _of_text(pc.match_substring, text),
    "strpos": _of_text(texts.strpos, text),
    "replace": _of_text(texts.replace, text, text),
    "translate": _of_text(texts.translate, text, text),
    "lower": _takes(pc.utf8_lower, text),
    "upper": _takes(pc.utf8_upper, text),
    "reverse": _takes(pc.utf8_reverse, text),
    "trim": _of_text(partial(texts.trim, pc.utf8_trim), text, optional=1),
    "ltrim": _of_text(partial(texts.trim, pc.utf8_ltrim), text, optional=1),
    "rtrim": _of_text(partial(texts.trim, pc.utf8_rtrim), text, optional=1),
    "substring": _of_text(texts.substring, integer, integer, optional=1),
    "left": _of_text(texts.left, integer),
    "right": _of_text(texts.right, integer),
    "length": _takes(builtins.length, lambda arg: arg if datatypes.is_list(arg.type) else text(arg)),
    # lists; their statistics are in `aggregates`
    "list_length": _takes(builtins.length, listy),
    "list_element": _takes(builtins.list_element, listy, lambda arg: types.cast(integer(arg), types.INT)),
    # sky
    "separation": _takes(builtins.separation, real, real, real, real),
    "distance": _takes(builtins.distance, real, real, real, real),
    "galactic_l": _takes(partial(builtins.rotated, ("ICRS", "GALACTIC"), 0), real, real),
    "galactic_b": _takes(partial(builtins.rotated, ("ICRS", "GALACTIC"), 1), real, real),
    "gaia_healpix_index": _takes(builtins.gaia_healpix_index, _COUNT, integer),
    "healpix": _takes(builtins.healpix_at, _COUNT, real, real),
}

ALIASES = {
    "ceiling": "ceil",
    "pow": "power",
    "mod": "%",
    "truncate": "trunc",
    "xor": "bit_xor",
    "ifnull": "coalesce",
    "is_nan": "isnan",
    "substr": "substring",
    "len": "length",
    "char_length": "length",
    "list_extract": "list_element",
}

# These take a list as one value. So do ||, CONCAT and REVERSE in other engines, and here they refuse one.
_OF_WHOLE_LISTS = ("is_null", "length", "list_length", "list_element", "||", "concat", "reverse")

# Calls that carry an option, or a result type of their own. The functions below build them.
_WITH_OPTION: dict[str, Callable[..., Any]] = {
    "cast": lambda call, values: builtins.cast(values, call.type),
    "try_cast": lambda call, values: builtins.try_cast(values, call.type),
    "exact_cast": lambda call, values: builtins.exact_cast(values, call.type, call.option),
    "as_id": lambda call, values: builtins.as_id(values),
    "in": lambda call, values: builtins.is_in(values, call.option.values),
    "field": lambda call, values: builtins.field(values, call.option),
    **dict.fromkeys(("struct", "point"), lambda call, *values: pc.make_struct(*values, field_names=call.option)),
    "in_region": lambda call, ra, dec: builtins.is_inside(call.option.contains, ra, dec),
    "in_box": lambda call, *values: builtins.is_inside(polygons.in_own_box, *values),
    "in_polygon": lambda call, *values: builtins.is_inside(polygons.in_own_polygon, *values),
    "rotated": lambda call, lon, lat: builtins.rotated(call.option[:2], call.option[2], lon, lat),
    "sides_cross": lambda call, *values: builtins.is_inside(partial(polygons.sides_cross, call.option), *values),
    "parameters": lambda call, *values: epochs.parameters(*values),
    "parameter_errors": lambda call, *values: epochs.parameter_errors(*values),
    "propagated": lambda call, *values: epochs.propagated(call.option, *values),
    "propagated_errors": lambda call, *values: epochs.propagated_errors(call.option, *values),
    "healpix_centre": lambda call, index: builtins.healpix_centre(call.option[0], call.option[1], index),
    "agreed_floor": lambda call, *values: builtins.agreed_floor(*values),
    "moved": lambda call, *values: builtins.moved(call.option, *values),
    "healpix_within": lambda call, ra, dec: builtins.healpix_within(ra, dec, *call.option),
    "on_border": lambda call, index: builtins.on_border(index, *call.option),
}
_CAN_FAIL = ("user", "as_id", "moved", "exact_cast", "healpix_centre", "agreed_floor", "in_polygon")


def apply(expr: Call, values: Sequence[Any]) -> Any:
    """Return the value of a call, given those of its arguments."""
    if expr.name in _WITH_OPTION:
        return _WITH_OPTION[expr.name](expr, *values)
    return FUNCTIONS[expr.name].run(*values)


def call(name: str, *args: Expr) -> Expr:
    """Check a call of a function in the table. Constants are computed now, and lists item by item."""
    name = ALIASES.get(name, name)
    if name in _OF_WHOLE_LISTS or (name == "coalesce" and not _mixes_lists_and_values(args)):
        return _checked(name, *args)
    return item_by_item(partial(_checked, name), *args)


def _mixes_lists_and_values(args: Sequence[Expr]) -> bool:
    return any_list(args) and not all(datatypes.is_list(arg.type) or kinds.is_null(arg.type) for arg in args)


def _checked(name: str, *args: Expr) -> Expr:
    function = FUNCTIONS[name]
    least, most = function.arity
    if not least <= len(args) <= most:
        wanted = least if least == most else f"at least {least}" if most == math.inf else f"{least} to {most}"
        raise ValidationError(f"{name.upper()} takes {wanted} argument(s), not {len(args)}.")
    if name in ("=", "<>") and (value := _beside_quoted_nan(*args)):
        return call("isnan", value) if name == "=" else call("not", call("isnan", value))
    args = tuple(function.check(args))
    if name in _COMPARISONS and args[0].type == BOOL and (test := _as_test(name, *args)):
        return test
    if name in ("and", "or"):
        args = tuple(part for arg in args for part in (arg.args if is_call(arg, name) else (arg,)))
    return _typed(Call(pa.null(), args, name))


def _beside_quoted_nan(one: Expr, other: Expr) -> Expr | None:
    """Return the `x` of `x <> 'NaN'`, with which users of the Gaia archive ask for a value."""
    value, constant = (other, one) if isinstance(one, Literal) else (one, other)
    is_nan = isinstance(constant, Literal) and isinstance(constant.value, str) and constant.value.lower() == "nan"
    return value if is_nan and kinds.is_floating(value.type) else None


def _as_test(sign: str, one: Expr, other: Expr) -> Expr | None:
    """Reduce ADQL's `1 = CONTAINS(...)` or `CONTAINS(...) > 0` to the test itself, which can prune."""
    test, constant = (other, one) if isinstance(one, Literal) else (one, other)
    if not isinstance(constant, Literal) or constant.value is None:
        return None
    if_true, if_false = (
        FUNCTIONS[sign].run(*((truth, constant.value) if test is one else (constant.value, truth))).as_py()
        for truth in (True, False)
    )
    return None if if_true == if_false else test if if_true else call("not", test)


def _typed(expr: Call) -> Expr:
    """Learn a call's type, and that Arrow accepts it, by running it on no rows."""
    try:
        value = apply(expr, [arg.scalar if isinstance(arg, Literal) else pa.nulls(0, arg.type) for arg in expr.args])
    except (pa.ArrowException, ValueError, OverflowError) as error:
        raise ValidationError(f"Cannot compute {expr}: {error}.") from None
    if isinstance(value, pa.Scalar) and datatypes.is_flat(value.type):  # a literal must be hashable
        return literal(value.as_py(), value.type)
    return Call(value.type, expr.args, expr.name, expr.option)


def _with_option(name: str, option: Hashable, *args: Expr) -> Expr:
    return _typed(Call(pa.null(), args, name, option))


def convert(expr: Expr, dtype: pa.DataType, *, or_null: bool = False) -> Expr:
    """Build a CAST or, with `or_null`, a TRY_CAST."""
    if expr.type == dtype:
        return expr
    name = "try_cast" if or_null else "cast"
    return item_by_item(
        lambda value: value if value.type == dtype else _typed(Call(dtype, (types.plain(value),), name)), expr
    )


def widened(expr: Expr, dtype: pa.DataType, name: str) -> Expr:
    """Return the value in a wider type. It is an error if that changes it, as a float would a large integer."""
    if isinstance(expr, Literal) and expr.value is None:
        return literal(None, dtype)
    plain = types.cast(expr, dtype)
    may_round = expr.type in (types.INT, pa.uint64()) or not datatypes.is_flat(expr.type) or kinds.is_decimal(expr.type)
    is_checked = plain is not expr and (may_round or can_fail(plain))
    return Call(dtype, (expr,), "exact_cast", name) if is_checked else plain


def all_of(terms: Sequence[Expr]) -> Expr:
    return call("and", *terms) if len(terms) > 1 else terms[0]


def any_of(terms: Sequence[Expr]) -> Expr:
    return call("or", *terms) if len(terms) > 1 else terms[0]


def is_in(expr: Expr, choices: Sequence[Expr]) -> Expr:
    if any_list([expr, *choices]):
        return item_by_item(lambda item, *others: is_in(item, others), expr, *choices)
    if not choices:
        return literal(False)
    if len(choices) == 1:
        return call("=", expr, choices[0])
    if not all(isinstance(choice, Literal) for choice in choices):
        return call("or", *(call("=", expr, choice) for choice in choices))
    choices = [types.as_written(choice, expr.type) for choice in choices]
    if kinds.is_integer(expr.type):  # one fraction would have all the ids compared as floats
        choices = [choice for choice in choices if not _is_fraction(choice)] or choices
    expr, *choices = _comparable([expr, *choices])
    return in_values(expr, pa.array([choice.value for choice in choices if isinstance(choice, Literal)], expr.type))


def _is_fraction(choice: Expr) -> bool:
    return isinstance(choice, Literal) and type(choice.value) is float and not choice.value.is_integer()


def is_among(expr: Expr, choices: Sequence[int] | Sequence[str]) -> Expr:
    """Build the test of `is_in` for a long list, whose two extremes settle the type."""
    if any_list([expr]):
        return item_by_item(lambda item: is_among(item, choices), expr)
    if isinstance(choices[0], str) and kinds.is_integer(expr.type) and all(map(_QUOTED_ID.fullmatch, choices)):  # type: ignore[arg-type]
        choices = [int(choice) for choice in choices]
    subject, *_ = _comparable([expr, literal(min(choices)), literal(max(choices))])
    if (datatypes.is_text if isinstance(choices[0], str) else kinds.is_integer)(subject.type):
        return in_values(subject, pa.array(choices, subject.type))
    return is_in(expr, [literal(choice) for choice in choices])


def as_id(expr: Expr) -> Expr:
    """Convert a float to the integer that it equals, or else null."""
    return _with_option("as_id", None, expr)


def in_values(expr: Expr, values: pa.Array) -> Expr:
    return _with_option("in", ValueSet(values), expr)


def case(branches: Sequence[tuple[Expr, Expr]], otherwise: Expr) -> Expr:
    """Build a CASE. Conditions on single values can choose among whole lists; any other list goes item by item."""
    args = [*(part for branch in branches for part in branch), otherwise]
    if any_list(args[:-1:2]) or _mixes_lists_and_values([*args[1::2], otherwise]):
        return item_by_item(_case, *args)
    return _case(*args)


def _case(*args: Expr) -> Expr:
    """The arguments alternate between condition and value, and end with the default."""
    *values, otherwise = types.unify([*args[1::2], args[-1]])
    checked = [part for test, value in zip(args[:-1:2], values, strict=True) for part in (condition(test), value)]
    return Call(otherwise.type, (*checked, otherwise), "case")


def field(expr: Expr, name: str) -> Expr:
    names = [part.name for part in datatypes.subfields(expr.type)]
    if (found := match_name(name, names)) is None:
        raise ValidationError(f"{expr} has no field {name!r}.", suggest(name, names, "fields"))
    return _with_option("field", found, expr)


def struct(fields: Mapping[str, Expr]) -> Expr:
    """Pack values into one column. A struct of lists that run in step is a nested column."""
    return _with_option("struct", tuple(fields), *fields.values())


def in_region(region: Region, ra: Expr, dec: Expr) -> Expr:
    return _with_option("in_region", region, number(ra), number(dec))


def in_own_shape(shape: str, *coordinates: Expr) -> Expr:
    """Test a position against a `box` or `polygon` that differs by row."""
    return _with_option(f"in_{shape}", None, *map(real, coordinates))


def point(names: tuple[str, str], lon: Expr, lat: Expr) -> Expr:
    return _with_option("point", names, number(lon), number(lat))


def rotated(source: str, target: str, lon: Expr, lat: Expr) -> list[Expr]:
    return [_with_option("rotated", (source, target, axis), real(lon), real(lat)) for axis in (0, 1)]


def sides_cross(one: Sequence[Expr], other: Sequence[Expr]) -> Expr:
    """Test two outlines, each given as the longitude and latitude of each corner in turn."""
    return _with_option("sides_cross", len(one), *map(real, (*one, *other)))


def astrometry(name: str, *args: Expr, option: Hashable = None) -> Expr:
    """Call the function of this name in `epochs`."""
    return _with_option(name, option, *args)


def healpix_centre(order: Expr, index: Expr) -> list[Expr]:
    if not (isinstance(order, Literal) and type(order.value) is int and 0 <= order.value <= MAX_ORDER):
        raise ValidationError(f"A HEALPix order is a constant from 0 to {MAX_ORDER}, not {order}.")
    return [_with_option("healpix_centre", (order.value, axis), integer(index)) for axis in (0, 1)]


def agreed_floor(dividend: Expr, divisor: Expr) -> Expr:
    return _with_option("agreed_floor", None, *_bits([dividend, divisor]))


def moved(ra: Expr, dec: Expr, pmra: Expr, pmdec: Expr, years: Expr, max_shift: float) -> Expr:
    return _with_option("moved", max_shift, *map(real, (ra, dec, pmra, pmdec, years)))


def on_border(index: Expr, order: int, cell_order: int) -> Expr:
    return Call(BOOL, (index,), "on_border", (order, cell_order))


def healpix_within(index: Expr, first: int, past: int) -> Expr:
    """Restate a call of `healpix` at order 29 so that a row with rounded coordinates stays in its stored pixel."""
    return Call(index.type, index.args[1:], "healpix_within", (first, past))


def can_fail(expr: Expr) -> bool:
    """Return whether some row could make the expression raise."""
    return any(isinstance(part, Call) and _call_can_fail(part) for part in walk(expr))


def _call_can_fail(expr: Call) -> bool:
    if isinstance(expr.option, OverItems):  # two lists may differ in length
        return sum(datatypes.is_list(arg.type) for arg in expr.args) > 1 or can_fail(expr.option.body)
    if expr.name == "cast":
        source = expr.args[0].type
        widens = kinds.is_integer(source) and expr.type == types.INT and source != pa.uint64()
        widens |= datatypes.is_text(source) and expr.type == pa.large_string()
        widens |= kinds.is_integer(source) and expr.type == types.ANY_INTEGER
        widens |= kinds.is_integer(source) and datatypes.common_type(source, expr.type) == expr.type
        return not (widens or kinds.is_dictionary(source) or (datatypes.is_number(source) and expr.type == types.FLOAT))
    if expr.name == "substring":  # a length may turn out to be negative
        return not all(isinstance(length, Literal) and (length.value or 0) >= 0 for length in expr.args[2:])
    if expr.name in ("propagated", "propagated_errors"):  # a list from elsewhere may have the wrong length
        return any_list([arg for arg in expr.args if not is_call(arg, "parameters", "parameter_errors")])
    if expr.name in _CAN_FAIL:
        return True
    function = FUNCTIONS.get(expr.name)
    return bool(function and function.can_fail and not kinds.is_floating(expr.type))
