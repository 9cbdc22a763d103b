"""The tasks that write an index catalog: a sorted list of each key with the pixels that it is in."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from acid import datatypes
from acid.arrays import whole
from acid.errors import ValidationError, match_name, suggest
from acid.io.filesystems import locations, storage
from acid.sky import ranges
from acid.tables import concat
from acid.write.leaves import spooled_in
from acid.write.parts import Directory, Part, read_columns, write_part

_PIXEL = pa.field("Norder", pa.uint8()), pa.field("Npix", pa.uint64())


class Spools(NamedTuple):
    directory: Directory
    names: Sequence[str]


class Keys(NamedTuple):
    """A pixel whose keys are to be indexed."""

    root: Directory
    path: str
    pixel: tuple[int, int]
    added: Spools | None = None  # with these, the index has the keys of the file, and lacks only those that they add


def key_field(schema: pa.Schema, column: str) -> pa.Field:
    """Return the column as its index stores it."""
    if (name := match_name(column, schema.names)) is None:
        raise ValidationError(f"There is no column {column!r} to index.", suggest(column, schema.names, "columns"))
    dtype = schema.field(name).type
    dtype = dtype.value_type if pa.types.is_dictionary(dtype) else dtype
    if not (pa.types.is_integer(dtype) or datatypes.is_text(dtype)):
        raise ValidationError(f"The column {name!r} is {dtype}, and an index needs integers or text.")
    return pa.field(name, pa.string() if pa.types.is_string_view(dtype) else dtype)


def schema_of(key: pa.Field) -> pa.Schema:
    return pa.schema([key, *_PIXEL])


def entries(files: Sequence[Keys], key: pa.Field) -> pa.Table:
    tables = []
    for root, folder, (order, number), added in files:
        paths = storage.files_of(locations.locate(root), folder)
        keys = whole(concat([read_columns(root, path, pa.schema([key])) for path in paths]).column(0))
        if added:
            rows = concat(list(spooled_in(*added, *ranges.of_pixels(order, [number])[0])))
            keys = _absent(whole(rows[key.name].cast(key.type)), keys)
        keys = pc.unique(keys).drop_null()
        pixel = np.full(len(keys), order, np.uint8), np.full(len(keys), number, np.uint64)
        tables.append(pa.table([keys, *pixel], schema=schema_of(key)))
    return concat(tables)


def _absent(new: pa.Array, stored: pa.Array) -> pa.Array:
    """Return the new keys that are not stored. Only the new ones go in a hash table, since they are usually few."""
    return new.filter(pc.invert(pc.is_in(new, stored.filter(pc.is_in(stored, new)))))


def write_entries(table: pa.Table, directory: Directory) -> list[Part]:
    if not table.num_rows:
        return []
    return [write_part("index", table.sort_by(table.column_names[0]), [], directory, is_sorted=True)]


def without_pixels(
    file: Part, root: Directory, key: pa.Field, gone: Mapping[int, Sequence[int]], directory: Directory
) -> list[Part]:
    """Return a stored index file as it is, or else a new one that lacks the pixels, by order, that are gone."""
    places = read_columns(root, file.file, pa.schema(_PIXEL))
    orders, numbers = (column.to_numpy() for column in places.columns)
    is_gone = np.zeros(places.num_rows, bool)
    for order, pixels in gone.items():
        is_gone |= (orders == order) & np.isin(numbers, np.array(pixels, numbers.dtype))
    if not is_gone.any():
        return [file]
    keys = read_columns(root, file.file, pa.schema([key]))
    rest = pa.table([*keys.columns, *places.columns], schema=schema_of(key)).filter(~is_gone)
    return [write_part("index", rest, [], directory, is_sorted=True)] if rest.num_rows else []
