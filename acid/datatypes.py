"""Tests of which kind an Arrow type is."""

import pyarrow as pa
import pyarrow.types as kinds


def is_number(dtype: pa.DataType) -> bool:
    return bool(kinds.is_integer(dtype) or kinds.is_floating(dtype) or kinds.is_decimal(dtype))


def is_text(dtype: pa.DataType) -> bool:
    return bool(kinds.is_string(dtype) or kinds.is_large_string(dtype))


def is_bytes(dtype: pa.DataType) -> bool:
    return bool(kinds.is_binary(dtype) or kinds.is_large_binary(dtype) or kinds.is_fixed_size_binary(dtype))


def is_list(dtype: pa.DataType) -> bool:
    return bool(kinds.is_list(dtype) or kinds.is_large_list(dtype) or kinds.is_fixed_size_list(dtype))


def is_flat(dtype: pa.DataType) -> bool:
    return not kinds.is_nested(dtype) and not isinstance(dtype, pa.BaseExtensionType)


def subfields(dtype: pa.DataType) -> list[pa.Field]:
    """Return the fields of a struct, or of a list of structs, each with the type that reading it gives."""
    if is_list(dtype) and kinds.is_struct(dtype.value_type):
        return [field.with_type(pa.list_(field.type)) for field in dtype.value_type]
    return list(dtype) if kinds.is_struct(dtype) else []


def with_wide_codes(dtype: pa.DataType) -> pa.DataType:
    """Give a dictionary codes of at least 32 bits. Those of pandas have no room for the values of a second table."""
    is_narrow = kinds.is_dictionary(dtype) and dtype.index_type.bit_width < 32
    return pa.dictionary(pa.int32(), dtype.value_type, dtype.ordered) if is_narrow else dtype


def common_type(one: pa.DataType, other: pa.DataType) -> pa.DataType | None:
    """Return the type that the values of both can be widened to, or None if they are of different kinds.

    A 64-bit integer may not fit the float that it is widened to, so the cast must be a checked one.
    """
    if one == other or kinds.is_null(other):
        return one
    if kinds.is_null(one):
        return other
    one, other = (dtype.value_type if kinds.is_dictionary(dtype) else dtype for dtype in (one, other))
    both = (one, other)
    if all(map(is_list, both)):
        item = common_type(one.value_type, other.value_type)
        return None if item is None else (pa.large_list if any(map(kinds.is_large_list, both)) else pa.list_)(item)
    if all(map(kinds.is_struct, both)):
        parts: dict[str, pa.DataType | None] = {part.name: part.type for part in one}
        parts |= {part.name: common_type(parts.get(part.name, pa.null()), part.type) for part in other}
        return pa.struct(parts.items()) if all(dtype is not None for dtype in parts.values()) else None
    if pa.uint64() in both and any(map(kinds.is_signed_integer, both)):
        return pa.decimal128(20, 0)
    if all(map(is_number, both)) and one != other and any(map(kinds.is_floating, both)):
        return pa.float32() if all(dtype == pa.float32() or dtype.bit_width <= 16 for dtype in both) else pa.float64()
    try:
        return pa.unify_schemas([pa.schema({"": dtype}) for dtype in both], promote_options="permissive").field(0).type
    except (pa.ArrowTypeError, pa.ArrowInvalid):
        return None
