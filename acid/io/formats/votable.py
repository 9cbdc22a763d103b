"""VOTables, through astropy."""

import io
import re
import struct
import warnings
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from acid.errors import RegistryError, warn
from acid.io import frames
from acid.io.formats import cells, votable_rows
from acid.io.formats.astronomical import described, quietly, table_of, warn_cut_short
from acid.io.formats.request import Part, Request
from acid.io.formats.rows import Rows
from acid.io.formats.sky_frames import Frame


def read(data: bytes, request: Request) -> Rows:
    if b"href" in data and re.search(rb"<(\w+:)?STREAM\b[^>]*\bhref\s*=", data):  # astropy would fetch it
        raise RegistryError(f"{request.origin} only links to its rows.", "Open the file that its STREAM names.")
    with quietly():
        file, arrays = _parsed(data, request.origin)
        parts = [
            Part(number, [table.name, table.ID], partial(_names, table), table)
            for number, table in enumerate(file.iter_tables())
        ]
        for info in file.iter_info():
            if info.name == "QUERY_STATUS" and info.value == "ERROR":
                raise RegistryError(f"{request.origin} holds a query that failed: {info.content}", "Run it again.")
        chosen = request.choose(parts).content
        table = chosen.to_table(use_names_over_ids=True)
        if arrays is None:
            arrays = list(map(_to_arrow, table.itercols()))
    columns = list(map(_column, chosen.fields, table.colnames, arrays))
    if any(info.name == "QUERY_STATUS" and info.value == "OVERFLOW" for info in file.iter_info()):
        warn_cut_short(request.origin)
    frame, by_column = _frames(file, chosen, table.colnames)
    return Rows(table_of(columns), request.origin, frame=frame, frames=by_column)


def _parsed(data: bytes, origin: str) -> tuple[Any, list[pa.Array] | None]:
    """Return the file as astropy parses it. If it has one plain table, the rows are left out and returned apart."""
    from astropy.io import votable

    with suppress(ValueError, struct.error, pa.ArrowException):
        found = votable_rows.cut(data)
        file = votable.parse(io.BytesIO(re.sub(rb"""\snrows=["']\d+["']""", b"", found.outline)), verify="ignore")
        (table,) = file.iter_tables()
        if table.fields:
            return file, votable_rows.columns(found, table.fields)
    with warnings.catch_warnings(record=True, action="always") as warned:
        file = votable.parse(io.BytesIO(data), verify="warn")
    if altered := [at.message for at in warned if at.category in (votable.exceptions.W30, votable.exceptions.W51)]:
        first = str(altered[0]).partition(":")[2]
        warn(f"{origin} has numbers that do not fit their columns, and are read as null or clipped. At line {first}")
    return file, None


def _names(table: Any) -> list[str]:
    return [field.name for field in table.fields]


def _to_arrow(column: Any) -> pa.Array:
    values = frames.to_array(np.ma.MaskedArray(column))
    return cells.empty_as_null(values) if values.type == pa.string() else values  # VOTable has no empty text


def _column(field: Any, name: str, values: pa.Array) -> tuple[pa.Field, pa.Array]:
    about = {"description": " ".join((field.description or "").split()), "ucd": field.ucd}
    return described(name, values.type, field.unit, "vounit", **about), values


def _frames(file: Any, table: Any, names: list[str]) -> tuple[Frame | None, dict[str, Frame]]:
    """A COOSYS belongs to the fields that refer to it, alone or in a group, or to all if it is the only one."""
    systems = {
        system.ID: Frame(system.system or "eq_FK5", system.equinox, system.epoch) for system in file.iter_coosys()
    }
    refs = {field.ID: field.ref for field in table.fields if field.ref in systems}
    for group in table.iter_groups():
        if group.ref in systems:
            refs = {getattr(entry, "ref", None): group.ref for entry in group.entries} | refs
    by_column = {name: systems[refs[f.ID]] for name, f in zip(names, table.fields, strict=True) if f.ID in refs}
    is_free = len(systems) == 1 and not any(field.ref in systems for field in file.iter_fields_and_params())
    return next(iter(systems.values())) if is_free and not refs else None, by_column
