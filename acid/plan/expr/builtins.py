"""The functions of the table that take more than one Arrow call. Arguments are arrays or scalars."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.types as kinds

from acid.arrays import Floats, Mask, floats, ints, mask, whole
from acid.datatypes import is_list, is_text
from acid.errors import ExecutionError
from acid.plan.expr.types import INT, as_timestamps
from acid.sky import healpix, motion, ranges, rotations
from acid.sky.sphere import separations


def _null_where(test: Any, values: Any) -> Any:
    return pc.if_else(test, pa.scalar(None, values.type), values)


def _array(values: Any, length: int = 1) -> Any:
    return pa.repeat(values, length) if isinstance(values, pa.Scalar) else values


def shaped_like(values: Any, *args: Any) -> Any:
    """Return the result as a scalar, if all the arguments were scalars."""
    return values[0] if all(isinstance(arg, pa.Scalar) for arg in args) else values


def broadcast(*args: Any) -> list[Any]:
    length = next((len(arg) for arg in args if not isinstance(arg, pa.Scalar)), 1)
    return [_array(arg, length) for arg in args]


def cast(values: Any, dtype: pa.DataType) -> Any:
    if kinds.is_floating(values.type) and kinds.is_integer(dtype):
        values = pc.round(_null_where(pc.is_nan(values), values))
    elif is_text(values.type) and not is_text(dtype):
        values = pc.utf8_trim_whitespace(values)
        if kinds.is_timestamp(dtype):
            return as_timestamps(values, dtype)
    return values.cast(dtype, safe=not kinds.is_floating(dtype))


def exact_cast(values: Any, dtype: pa.DataType, name: str) -> Any:
    try:
        return values.cast(dtype)
    except pa.ArrowInvalid as error:
        raise ExecutionError(
            f"The column {name!r} must become {dtype} to hold every side, which would change a value: {error}",
            "CAST it to the same type on each side.",
        ) from None


def try_cast(values: Any, dtype: pa.DataType) -> Any:
    """Cast, with null for a value that fails. Arrow fails whole arrays, so those are halved until one value is left."""
    try:
        return cast(values, dtype)
    except pa.ArrowInvalid:
        if isinstance(values, pa.Scalar):
            return pa.scalar(None, dtype)
    encoded = pc.dictionary_encode(whole(values))
    distinct = encoded.dictionary
    if len(distinct) == 1:
        return pa.nulls(len(values), dtype)
    halves = distinct[: len(distinct) // 2], distinct[len(distinct) // 2 :]
    return pa.concat_arrays([try_cast(half, dtype) for half in halves]).take(encoded.indices)


def as_id(values: Any) -> Any:
    values = _null_where(pc.invert(pc.and_(pc.is_finite(values), pc.equal(values, pc.floor(values)))), values)
    if (largest := pc.max(pc.abs(values)).as_py() or 0) >= 2**53:
        raise ExecutionError(
            f"The join key {largest:.0f} is a float, and too large for a float to hold an id exactly.",
            "Load the ids as integers. In pandas, a column with gaps needs dtype='Int64'.",
        )
    return values.cast(INT)


def is_in(values: Any, choices: pa.Array) -> Any:
    """Test membership as `=` would: the result is null for a null, and for a miss when one of the choices is null."""
    if kinds.is_floating(values.type):
        zero = pa.scalar(0, values.type)  # adding it turns -0.0 into 0.0
        values = pc.add(values, zero)
        choices = pc.add(choices, zero).filter(pc.invert(pc.is_nan(choices).fill_null(False)))
    found = pc.is_in(values, choices, skip_nulls=True)
    if choices.null_count:
        return _null_where(pc.invert(found), found)
    return _null_where(pc.is_null(values), found) if _array(values).null_count else found


def is_distinct(one: Any, other: Any) -> Any:
    return pc.coalesce(pc.not_equal(one, other), pc.not_equal(pc.is_null(one), pc.is_null(other)))


def _divisor(values: Any) -> Any:
    return _null_where(pc.equal(values, pa.scalar(0, values.type)), values) if kinds.is_integer(values.type) else values


def remainder(dividend: Any, divisor: Any) -> Any:
    return pc.remainder(dividend, _divisor(divisor))


def arithmetic(name: str, one: Any, other: Any) -> Any:
    """Check for overflow only in integers, since Arrow's checked kernels are five times slower on floats."""
    return getattr(pc, name if pa.types.is_floating(one.type) else f"{name}_checked")(one, other)


def quotient(dividend: Any, divisor: Any) -> Any:
    return pc.divide_checked(dividend, _divisor(divisor))


def agreed_floor(dividend: Any, divisor: Any) -> Any:
    """Compute FLOOR(a / b) of integers, where true division and the archives' integer division agree on it."""
    if pc.any(_array(pc.less(pc.multiply(pc.sign(remainder(dividend, divisor)), pc.sign(divisor)), 0))).as_py():
        raise ExecutionError(
            "FLOOR(a / b) of integers is ambiguous for a negative quotient: an archive rounds a / b towards zero.",
            'Write a DIV b, or pass dialect="adql", for the archive\'s answer; or FLOOR(1.0 * a / b) to round down.',
        )
    return quotient(dividend, divisor).cast(pa.float64(), safe=False)


def shift_left(values: Any, bits: Any) -> Any:
    """Shift by multiplying, since Arrow's shift drops the bits that overflow."""
    return pc.multiply_checked(values, pc.shift_left_checked(pa.scalar(1, values.type), bits))


def rounded(mode: str, values: Any, digits: pa.Scalar | None = None) -> Any:
    places = 0 if digits is None else digits.as_py()
    if kinds.is_integer(values.type):
        return values if places >= 0 else pc.round(values.cast(INT), places, round_mode=mode)
    if not places:
        return pc.round(values, round_mode=mode)
    # Arrow would raise where scaling overflows, but such a value has no digits to lose.
    values, scale = values.cast(pa.float64()), 10.0 ** min(abs(places), 308)
    up, down = (pc.multiply, pc.divide) if places > 0 else (pc.divide, pc.multiply)
    result = down(pc.round(up(values, scale), round_mode=mode), scale)
    return pc.if_else(pc.is_finite(result), result, values)


def logarithm(first: Any, second: Any = None) -> Any:
    """LOG(x) is natural, and LOG(b, x) is to base b."""
    return pc.ln(first) if second is None else pc.divide(pc.log10(second), pc.log10(first))


def cube_root(values: Any) -> Any:
    given = whole(_array(values))
    return shaped_like(pa.array(np.cbrt(floats(given)), mask=mask(given.is_null())), values)


def length(values: Any) -> Any:
    return (pc.list_value_length(values) if is_list(values.type) else pc.utf8_length(values)).cast(INT)


def list_element(lists: Any, place: Any) -> Any:
    """Return an item, counting from 1, or from the end when negative. Outside the list it is null."""
    many, places = broadcast(lists, place)
    sizes, wanted = ints(length(many).fill_null(0)), ints(places.fill_null(0))
    offset = np.where(wanted > 0, wanted - 1, sizes + wanted)
    rows = pa.array(np.cumsum(sizes) - sizes + offset, mask=(offset < 0) | (offset >= sizes))
    return shaped_like(pc.list_flatten(many).take(rows), lists, place)


def field(values: Any, name: str) -> Any:
    """Return a struct's field, or the list of that field from a list of structs."""
    if not is_list(values.type):
        return pc.struct_field(values, [name])
    lists = whole(values)
    offsets = np.append(0, np.cumsum(ints(length(lists).fill_null(0))))
    items = pc.struct_field(lists.flatten(), [name])
    return pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), items, mask=lists.is_null())


def _on_positions(compute: Callable[..., pa.Array], *args: Any) -> Any:
    return shaped_like(compute(*map(floats, broadcast(*args))), *args)


def separation(*coordinates: Any) -> Any:
    return _on_positions(lambda *degrees: pa.array(separations(*degrees), from_pandas=True), *coordinates)


def distance(*coordinates: Any) -> Any:
    return pc.divide(separation(*coordinates), 3600.0)


def rotated(frames: tuple[str, str], axis: int, lon: Any, lat: Any) -> Any:
    """Return the longitude (axis 0) or the latitude (axis 1) in the second frame."""

    def convert(lon: Floats, lat: Floats) -> pa.Array:
        return pa.array(rotations.rotated(*frames, lon, lat)[axis], from_pandas=True)

    return _on_positions(convert, lon, lat)


def moved(max_shift: float, *args: Any) -> pa.StructArray:
    *position, shift = motion.moved(*map(floats, broadcast(*args)))
    if shift > max_shift:
        raise ExecutionError(
            f"A row moves {shift:.6g} arcsec, and at_epoch allowed for {max_shift:.6g}: more than any star would.",
            "Check that the motions are in mas/yr and the epochs in Julian years, or pass a larger max_shift.",
        )
    parts = [pa.array(new, from_pandas=bool(old.null_count)) for new, old in zip(position, args, strict=False)]
    return pa.StructArray.from_arrays(parts, ["ra", "dec"])


def healpix_at(order: pa.Scalar, ra: Any, dec: Any) -> Any:
    if not 0 <= order.as_py() <= ranges.MAX_ORDER:
        raise ValueError(f"the order must be from 0 to {ranges.MAX_ORDER}")

    def pixels(ra: Floats, dec: Floats) -> pa.Array:
        index = healpix.index_of(ra, dec)
        return pa.array(index >> ranges.shift(order.as_py()), mask=index == healpix.NO_PIXEL)

    return _on_positions(pixels, ra, dec)


def healpix_within(ra: Any, dec: Any, first: int, past: int) -> Any:
    def pixels(ra: Floats, dec: Floats) -> pa.Array:
        index = healpix.index_within(ra, dec, first, past)
        return pa.array(index, mask=index == healpix.NO_PIXEL)

    return _on_positions(pixels, ra, dec)


def gaia_healpix_index(order: pa.Scalar, source_id: Any) -> Any:
    """A Gaia source_id holds its order-12 pixel above bit 35."""
    if not 0 <= order.as_py() <= 12:
        raise ValueError("the order must be from 0 to 12")
    return pc.shift_right(source_id.cast(INT), 59 - 2 * order.as_py())


def healpix_centre(order: int, axis: int, index: Any) -> Any:
    pixels = whole(_array(index))
    numbers = ints(pixels.fill_null(0))
    if ((numbers < 0) | (numbers >= 12 * 4**order)).any():
        raise ExecutionError(f"At order {order}, a HEALPix index is from 0 to {12 * 4**order - 1}.")
    found = healpix.centres(order, numbers)[axis] if len(numbers) else np.empty(0)
    return shaped_like(pa.array(found, mask=mask(pixels.is_null())), index)


def is_inside(test: Callable[..., Mask], *coordinates: Any) -> Any:
    """The result is unknown for a row that lacks a coordinate: it is neither inside nor outside."""

    def compute(*values: Floats) -> pa.Array:
        unknown = reduce(np.logical_or, map(np.isnan, values))
        inside = test(*values) if len(unknown) else unknown
        return pa.array(inside, mask=unknown if unknown.any() else None)

    return _on_positions(compute, *coordinates)


def on_border(index: Any, order: int, cell_order: int) -> pa.Array:
    return pa.array(healpix.on_border(ints(index.fill_null(0)), order, cell_order))
