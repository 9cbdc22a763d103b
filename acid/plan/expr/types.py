"""Which types go together, and the casts that bring them together."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.types as kinds

from acid.datatypes import is_bytes, is_flat, is_list, is_number, is_text
from acid.errors import ValidationError
from acid.plan.expr import Call, Expr, Literal, literal

BOOL, INT, FLOAT, TEXT = pa.bool_(), pa.int64(), pa.float64(), pa.string()
ANY_INTEGER = pa.decimal128(20, 0)  # holds both int64 and uint64
_TRUTHS = {"true": True, "t": True, "1": True, "false": False, "f": False, "0": False}
_NUMBER = re.compile(r"[+-]?([0-9]{1,40}(\.[0-9]*)?|\.[0-9]+)(e[+-]?[0-9]+)?")


def cast(expr: Expr, dtype: pa.DataType) -> Expr:
    """Return a cast that is known to be allowed."""
    if expr.type == dtype:
        return expr
    if isinstance(expr, Literal):
        try:
            if is_text(expr.type) and kinds.is_timestamp(dtype):
                return literal(as_timestamps(expr.scalar, dtype).as_py(), dtype)
            return literal(expr.scalar.cast(dtype, safe=not kinds.is_floating(dtype)).as_py(), dtype)
        except pa.ArrowException:
            raise ValidationError(f"{expr} is not a valid {dtype}.") from None
    return Call(dtype, (expr,), "cast")


def as_timestamps(text: Any, dtype: pa.DataType) -> Any:
    """Read ISO 8601 text. A time with no zone is UTC, and so is a column with none."""
    timed = pc.replace_substring_regex(text, r"^([\d-]+)$", r"\1T00")
    zoned = pc.replace_substring_regex(timed, r"([T ][\d:.]+)$", r"\1Z")
    return zoned.cast(pa.timestamp(dtype.unit, "UTC")).cast(dtype)


def as_written(expr: Expr, dtype: pa.DataType) -> Expr:
    """Read a quoted constant, or TRUE, as the kind of value that it is compared with, as the archives do."""
    if isinstance(expr, Literal) and expr.type == BOOL and kinds.is_integer(dtype):  # a flag that is stored as 0 or 1
        return cast(expr, INT)
    if not (isinstance(expr, Literal) and isinstance(expr.value, str)):
        return expr
    text = expr.value.strip().lower()
    if (dtype == BOOL or kinds.is_integer(dtype)) and text in _TRUTHS:
        return literal(_TRUTHS[text], BOOL) if dtype == BOOL else literal(int(_TRUTHS[text]))
    if kinds.is_date(dtype) and ":" in text:  # the date is then compared as its midnight
        return cast(expr, pa.timestamp("us"))
    if is_number(dtype) and _NUMBER.fullmatch(text):
        return literal(int(text) if text.lstrip("+-").isdecimal() else float(text))
    return expr


def plain(expr: Expr) -> Expr:
    """Return the value in a type that Arrow can compute on."""
    if kinds.is_dictionary(expr.type):
        return cast(expr, expr.type.value_type)
    return cast(expr, pa.float32()) if kinds.is_float16(expr.type) else expr


def require(expr: Expr, accepts: Callable[[pa.DataType], bool], what: str, for_null: pa.DataType) -> Expr:
    expr = plain(expr)
    if kinds.is_null(expr.type):
        return cast(expr, for_null)
    if not accepts(expr.type):
        raise ValidationError(f"Expected {what}, but {expr} is {expr.type}.", _how_to_convert(expr))
    return expr


def _how_to_convert(expr: Expr) -> str:
    if not is_list(expr.type):
        return "Convert it with CAST(... AS type)."
    if expr.type.value_type == BOOL:
        return "To drop points, use filter_lists(). To test whole lists, use LIST_ANY(...) or LIST_ALL(...)."
    return f"Reduce each list, as in LIST_MEAN({expr}); take an item, as in {expr}[1]; or explode() it."


def number(expr: Expr) -> Expr:
    expr = require(expr, is_number, "a number", INT)
    return cast(expr, FLOAT) if kinds.is_decimal(expr.type) else expr


def real(expr: Expr) -> Expr:
    return cast(number(expr), FLOAT)


def integer(expr: Expr) -> Expr:
    return require(expr, kinds.is_integer, "an integer", INT)


def text(expr: Expr) -> Expr:
    return require(expr, is_text, "text", TEXT)


def condition(expr: Expr) -> Expr:
    return require(expr, kinds.is_boolean, "a true-or-false condition", BOOL)


def flat(expr: Expr) -> Expr:
    return require(expr, is_flat, "a single value", INT)


def listy(expr: Expr) -> Expr:
    return require(expr, is_list, "a list", pa.list_(INT))


def arithmetic(args: Sequence[Expr]) -> list[Expr]:
    """Integers are computed in 64 bits, and anything else in float64."""
    args = [number(arg) for arg in args]
    dtype = FLOAT
    if all(kinds.is_integer(arg.type) for arg in args):
        wide = any(arg.type == pa.uint64() for arg in args)
        dtype = pa.uint64() if wide and all(map(_never_negative, args)) else INT
    return [cast(arg, dtype) for arg in args]


def _never_negative(expr: Expr) -> bool:
    return bool(kinds.is_unsigned_integer(expr.type) or (isinstance(expr, Literal) and (expr.value or 0) >= 0))


def unify(args: Sequence[Expr], *, comparing: bool = False) -> list[Expr]:
    """Give values one type. Literals adopt that of the others where it can hold them."""
    args = [plain(arg) for arg in args]
    if comparing and (subject := next((arg for arg in args if not is_text(arg.type)), None)):
        args = [as_written(arg, subject.type) for arg in args]
    typed = [arg for arg in args if not kinds.is_null(arg.type)]
    if not typed:
        return [cast(arg, INT) for arg in args]
    leaders = [arg for arg in typed if not isinstance(arg, Literal)] or typed[:1]
    dtype = leaders[0].type
    for arg in leaders[1:] + [arg for arg in typed if isinstance(arg, Literal)]:
        if arg.type != dtype and not (isinstance(arg, Literal) and _adopts(arg, dtype, comparing)):
            if (wider := _common(dtype, arg.type)) is None:
                raise ValidationError(
                    f"Cannot {'compare' if comparing else 'combine'} {leaders[0]} ({leaders[0].type}) "
                    f"with {arg} ({arg.type}).",
                    "Text goes in single quotes and numbers in none; CAST(... AS type) converts a column.",
                )
            dtype = wider
    return [cast(arg, dtype) for arg in args]


def _adopts(constant: Literal, dtype: pa.DataType, comparing: bool) -> bool:
    value = constant.value
    if is_text(constant.type):
        return bool(is_text(dtype) or is_bytes(dtype) or kinds.is_temporal(dtype))
    if not is_number(constant.type) or value is None:
        return False
    if kinds.is_floating(dtype):
        return comparing or literal(float(value), dtype).value == value
    if kinds.is_integer(dtype) and (comparing or kinds.is_integer(constant.type)) and value % 1 == 0:
        low = 0 if kinds.is_unsigned_integer(dtype) else -(2 ** (dtype.bit_width - 1))
        return bool(low <= value < low + 2**dtype.bit_width)
    return bool(comparing and kinds.is_boolean(dtype) and value in (0, 1))


def _common(one: pa.DataType, other: pa.DataType) -> pa.DataType | None:
    both = (one, other)
    if all(kinds.is_integer(dtype) or dtype == ANY_INTEGER for dtype in both):
        if pa.uint64() in both or ANY_INTEGER in both:
            return pa.uint64() if all(map(kinds.is_unsigned_integer, both)) else ANY_INTEGER
        return INT
    if all(map(is_number, both)):
        return FLOAT
    if all(map(is_text, both)):
        return pa.large_string()
    if all(kinds.is_timestamp(dtype) or kinds.is_date(dtype) for dtype in both):
        stamps = [dtype for dtype in both if kinds.is_timestamp(dtype)] or [pa.timestamp("ms")]
        return max(stamps, key=lambda dtype: ("s", "ms", "us", "ns").index(dtype.unit))
    return None
