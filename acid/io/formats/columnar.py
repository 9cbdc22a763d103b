"""Parquet, Arrow and HDF5 files that each hold one table."""

import io
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import yaml

from acid.errors import RegistryError
from acid.io import frames
from acid.io.formats.astronomical import described, quietly, table_of
from acid.io.formats.columns import about
from acid.io.formats.request import Request
from acid.io.formats.rows import Rows

_ASTROPY_HEADER = b"table_meta_yaml"


def read_arrow(data: bytes, request: Request) -> Rows:
    table = (pa.ipc.open_file if data.startswith(b"ARROW1") else pa.ipc.open_stream)(data).read_all()
    return Rows(frames.to_table(table), request.origin)


def read_parquet(data: bytes, request: Request) -> Rows:
    table = pq.ParquetFile(pa.BufferReader(data), page_checksum_verification=True).read()
    return Rows(frames.to_table(_as_astropy_wrote(table, data) if is_astropys(table.schema) else table), request.origin)


def with_astropy_header(schema: pa.Schema) -> pa.Schema:
    """astropy looks for units and descriptions in a header of its own, and not on Arrow's fields."""
    if not any(map(about, schema)):
        return schema
    header = yaml.safe_dump({"datatype": [{"name": field.name, **about(field)} for field in schema]})
    return schema.with_metadata({**(schema.metadata or {}), _ASTROPY_HEADER: header})


def is_astropys(schema: pa.Schema) -> bool:
    """Whether astropy wrote the Parquet file. In acid's own, its header only repeats what the fields say."""
    return _ASTROPY_HEADER in (schema.metadata or {}) and not any(map(about, schema))


def _as_astropy_wrote(table: pa.Table, data: bytes) -> Any:
    """astropy keeps units in its header, and the mask of a column `x` in a column `x.mask`."""
    from astropy.table import Table, meta

    header = meta.get_header_from_yaml(table.schema.metadata[_ASTROPY_HEADER].decode().splitlines())
    declared = {column["name"]: column for column in header["datatype"]}
    if list(declared) != table.column_names:  # another program changed the columns, and kept the header
        return table
    objects = dict(header.get("meta") or {}).get("__serialized_columns__", {})
    if not all(known["__class__"].endswith(".MaskedColumn") for known in objects.values()):
        with quietly():
            return Table.read(io.BytesIO(data), format="parquet")
    masks = {name: f"{name}.mask" for name in objects if f"{name}.mask" in declared}
    columns = []
    for name in table.drop_columns(list(masks.values())).column_names:
        values = table[name]
        if name in masks:
            if table[masks[name]].type != pa.bool_():  # a mask for each item of a vector
                return Table.read(io.BytesIO(data), format="parquet")
            values = pc.if_else(table[masks[name]], None, values)
        known = declared[name] | objects.get(name, {})
        columns.append((described(name, values.type, known.get("unit"), description=known.get("description")), values))
    return table_of(columns)


def read_hdf5(data: bytes, request: Request) -> Rows:
    from astropy.table import Table

    try:
        import h5py
    except ImportError:
        raise RegistryError(f"Reading {request.origin} needs a package for HDF5.", "pip install h5py") from None
    with quietly(), h5py.File(io.BytesIO(data)) as file:
        return Rows(frames.to_table(Table.read(file, format="hdf5", path=request.options.table)), request.origin)
