"""Tables that users hold in memory, to and from Arrow."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from acid import datatypes
from acid.arrays import Ints, Values, ints, mask, whole
from acid.errors import ValidationError

_CONVERSION_ERRORS = (pa.ArrowException, ValueError, TypeError, OverflowError)


def is_a(value: object, module: str, *classes: str) -> bool:
    """Test a value's class without importing its module: if that is not loaded, the value is not from it."""
    return module in sys.modules and isinstance(value, tuple(getattr(sys.modules[module], name) for name in classes))


def is_frame(value: object) -> bool:
    return (
        isinstance(value, pa.Table | pa.RecordBatch)
        or (isinstance(value, np.ndarray) and value.dtype.names is not None)
        or is_a(value, "pandas", "DataFrame")
        or is_a(value, "polars", "DataFrame")
        or is_a(value, "astropy.table", "Table")
    )


def is_lsdb(value: object) -> bool:
    return is_a(value, "lsdb", "Catalog")


def is_dataset(value: object) -> bool:
    return is_a(value, "pyarrow.dataset", "Dataset")


def is_dask(value: object) -> bool:
    return is_a(value, "dask.dataframe", "DataFrame")


def to_array(values: Any) -> Any:
    """Convert one column. A mask gives nulls, and each row of a two-dimensional array gives a list."""
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if is_a(values, "polars", "Series"):
        return values.to_arrow()
    if hasattr(values, "unmasked"):  # astropy's Masked
        values = np.ma.MaskedArray(np.asarray(values.unmasked), values.mask)
    if not isinstance(values, np.ndarray):
        return pa.array(values)
    if values.ndim == 1 and (names := values.dtype.names):
        return pa.StructArray.from_arrays([to_array(values[name]) for name in names], names)
    if values.dtype == object and any(isinstance(row, np.ndarray) for row in np.ma.getdata(values).flat):
        return _ragged(values)
    missing, data = np.ma.getmask(values), np.asarray(np.ma.getdata(values))
    if data.ndim > 1:
        offsets = pa.array(np.arange(len(data) + 1) * data.shape[1], pa.int32())
        items = np.ma.MaskedArray(data, missing).reshape(len(data) * data.shape[1], *data.shape[2:])
        return pa.ListArray.from_arrays(offsets, to_array(items))
    if data.dtype.kind == "c":  # Arrow has no complex type
        parts = [to_array(data.real), to_array(data.imag)]
        return pa.StructArray.from_arrays(parts, ["real", "imag"], mask=pa.array(missing) if np.any(missing) else None)
    if data.dtype == np.longdouble:
        data = data.astype(np.float64)
    if data.dtype.kind == "S":
        with suppress(pa.ArrowInvalid):
            return pa.array(data, mask=missing if np.any(missing) else None).cast(pa.string())
        data = np.char.decode(data, "utf-8", "backslashreplace")
    data = data.astype(data.dtype.newbyteorder("="), copy=False)
    return pa.array(data, mask=missing if np.any(missing) else None)


def _ragged(rows: Any) -> pa.Array:
    """Convert an array of arrays, each with its own length, byte order and mask."""
    missing = np.ma.getmaskarray(rows) | np.array([row is None for row in np.ma.getdata(rows)])
    present = [np.atleast_1d(row) for row in np.ma.getdata(rows)[~missing]]
    lengths = np.zeros(len(rows) + 1, np.int64)
    lengths[1:][~missing] = [len(row) for row in present]
    filled = [row for row in present if len(row)] or present[:1]  # an empty row is float, whatever the others are
    items = to_array(np.ma.concatenate(filled))  # type: ignore[no-untyped-call]
    return pa.ListArray.from_arrays(pa.array(lengths.cumsum(), pa.int32()), items, mask=pa.array(missing))


def rows_of(items: Any, lengths: Ints) -> Any:
    """Return an array of arrays, cut from `items`."""
    rows, stops = np.empty(len(lengths), object), np.cumsum(lengths).tolist()
    for row, (start, stop) in enumerate(zip([0, *stops], stops, strict=False)):
        rows[row] = items[start:stop]
    return rows


def to_numpy(values: Values) -> Any:
    """Null floats are NaN; integers and booleans with nulls are masked, so they stay exact."""
    values = whole(values)
    if isinstance(values, pa.MapArray | pa.StructArray):  # NumPy would hold their integers as floats
        return np.fromiter(values.to_pylist(), object, len(values))
    if isinstance(values, pa.ListArray | pa.LargeListArray | pa.FixedSizeListArray):
        return rows_of(to_numpy(pc.list_flatten(values)), ints(pc.list_value_length(values).fill_null(0)))
    if values.null_count and (pa.types.is_integer(values.type) or pa.types.is_boolean(values.type)):
        filled = values.fill_null(pa.scalar(0).cast(values.type))
        return np.ma.MaskedArray(to_numpy(filled), mask(values.is_null()).copy())
    return values.to_numpy(zero_copy_only=False, writable=True)


def _plain_columns(table: Any) -> Iterator[tuple[str, Any, Any]]:
    """Give names, values and units. A SkyCoord `c` gives `c.ra` and `c.dec` in ICRS, and a Time its UTC instants."""
    for name, column in table.columns.items():
        if is_a(column, "astropy.coordinates", "SkyCoord"):
            yield from ((f"{name}.{axis}", getattr(column.icrs, axis).deg, "deg") for axis in ("ra", "dec"))
        elif is_a(column, "astropy.time", "Time"):
            yield name, column.utc.datetime64, None
        else:
            yield name, column, getattr(column.info, "unit", None)


def _named_array(name: str, values: Any) -> Any:
    try:
        return to_array(values)
    except _CONVERSION_ERRORS as error:
        raise ValidationError(f"Cannot use column {name!r}: {error}", "Give it one type, or leave it out.") from None


def _from_astropy(table: Any) -> pa.Table:
    fields, arrays = [], []
    for name, values, unit in _plain_columns(table):
        arrays.append(_named_array(name, values))
        info = table[name].info if name in table.columns else None
        about = {"unit": unit, "description": info and info.description, "ucd": info and (info.meta or {}).get("ucd")}
        fields.append(pa.field(name, arrays[-1].type, metadata={key: str(text) for key, text in about.items() if text}))
    return pa.Table.from_arrays(arrays, schema=pa.schema(fields))


def _from_pandas(frame: Any) -> pa.Table:
    from pandas.api.types import infer_dtype

    named = [name for name in frame.index.names if name is not None and name not in frame.columns]
    frame = frame.reset_index(named) if named else frame
    # Numbers beside text, as read_csv makes of a text id that follows many integers.
    mixed = [
        name
        for name, values in frame.items()
        if values.dtype == object and "mixed" in infer_dtype(values) and any(isinstance(cell, str) for cell in values)
    ]
    frame = frame.astype(dict.fromkeys(mixed, "str")) if mixed else frame
    table = pa.Table.from_pandas(frame, preserve_index=False)
    for place, (_, values) in enumerate(frame.items()):
        if is_a(values.dtype, "nested_pandas", "NestedDtype"):  # as a struct of lists, the way HATS stores it
            table = table.set_column(place, table.field(place).name, values.array.struct_array)
    return table


def _computable(dtype: pa.DataType) -> pa.DataType:
    """Most of Arrow's kernels take neither views nor extension types."""
    if isinstance(dtype, pa.BaseExtensionType):
        return _computable(dtype.storage_type)
    if pa.types.is_dictionary(dtype):
        return datatypes.with_wide_codes(pa.dictionary(dtype.index_type, _computable(dtype.value_type), dtype.ordered))
    return {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}.get(dtype, dtype)


def copied(table: pa.Table) -> pa.Table:
    """Return the same rows in buffers of their own."""
    columns = [pa.chunked_array([pa.concat_arrays([part]) for part in values.chunks], values.type) for values in table]
    return pa.Table.from_arrays(columns, schema=table.schema)


def to_table(frame: Any) -> pa.Table:
    try:
        table = _convert(frame)
        schema = pa.schema(field.with_type(_computable(field.type)) for field in table.schema)
        table = table.replace_schema_metadata() if schema == table.schema else table.cast(schema)
    except _CONVERSION_ERRORS as error:
        raise ValidationError(
            f"Cannot use this table: {error}", "Give each column one type and its own name."
        ) from None
    if len(set(table.column_names)) < table.num_columns:
        raise ValidationError(f"This table repeats a column name: {table.column_names}.", "Rename one of the two.")
    return table


def _convert(frame: Any) -> pa.Table:
    if isinstance(frame, pa.Table | pa.RecordBatch):
        return pa.table(frame)
    if is_a(frame, "pandas", "DataFrame"):
        return _from_pandas(frame)
    if is_a(frame, "polars", "DataFrame"):
        return frame.to_arrow()
    if is_a(frame, "astropy.table", "Table"):
        return _from_astropy(frame)
    if isinstance(frame, Mapping):
        return pa.table({name: _named_array(name, values) for name, values in frame.items()})
    if isinstance(frame, np.ndarray) and frame.dtype.names:
        return pa.table({name: _named_array(name, frame[name]) for name in frame.dtype.names})
    raise ValidationError(
        f"Expected a table, not {type(frame).__name__}.",
        "Give a pandas, Polars, pyarrow or astropy table, or a structured NumPy array.",
    )
