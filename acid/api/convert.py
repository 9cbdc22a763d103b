"""Arrow tables to pandas and astropy, with every 64-bit id exact."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from astropy.table import Column, MaskedColumn, Table
from astropy.units import Unit

from acid.arrays import Values, mask
from acid.catalog import frames
from acid.plan import types
from acid.plan.relation import unused_name


def _has_null_integers(values: Values) -> bool:
    """NumPy would hold those as floats, which cannot tell large ids apart."""
    if types.is_list(values.type):
        return _has_null_integers(pc.list_flatten(values))
    if pa.types.is_struct(values.type):
        return any(map(_has_null_integers, values.flatten()))
    return bool(values.null_count and (pa.types.is_integer(values.type) or pa.types.is_boolean(values.type)))


def to_pandas(table: pa.Table) -> pd.DataFrame:
    exact = {name for name in table.column_names if _has_null_integers(table[name])}
    frame = table.drop_columns(exact).to_pandas()
    for place, name in enumerate(table.column_names):
        if name in exact:
            dtype = table[name].type
            wanted = (
                pd.ArrowDtype(dtype)
                if pa.types.is_nested(dtype)
                else pd.array(np.empty(0, dtype.to_pandas_dtype())).dtype
            )
            frame.insert(place, name, wanted.__from_arrow__(table[name]))
    return frame


def _astropy_values(values: Values) -> Any:
    if pa.types.is_dictionary(values.type):
        values = values.cast(values.type.value_type)
    if types.is_text(values.type):
        return frames.to_numpy(values.fill_null("")).astype(str)
    return np.ma.getdata(frames.to_numpy(values))


def to_astropy(table: pa.Table) -> Table:
    """Nulls are masked, and a nested column `lc` becomes `lc.mjd`, `lc.mag` and so on."""
    while any(pa.types.is_struct(field.type) for field in table.schema):
        table = table.flatten()
    columns: dict[str, Column] = {}
    for field, values in zip(table.schema, table.columns, strict=True):
        about = {
            key.decode(): text.decode()
            for key, text in (field.metadata or {}).items()
            if key in (b"unit", b"description")
        }
        unit = Unit(about["unit"], parse_strict="silent") if about.get("unit") else None
        kind, masking = (MaskedColumn, {"mask": mask(pc.is_null(values)).copy()}) if values.null_count else (Column, {})
        name = unused_name(field.name, columns)
        columns[name] = kind(
            _astropy_values(values), unit=unit, description=about.get("description"), copy=False, **masking
        )
    return Table(columns, copy=False)
