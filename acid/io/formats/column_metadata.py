"""What a table file says about a column: its unit, description and UCD."""

import warnings
from contextlib import suppress
from typing import NamedTuple

import pyarrow as pa

from acid.columns import Position

_POSITION_UCDS = ("pos.eq.ra;meta.main", "pos.eq.dec;meta.main")
_IS_POSITION = b"is_position"  # a UCD alone does not show that a column is in ICRS


class ColumnMetadata(NamedTuple):
    unit: str | None
    description: str | None
    ucd: str | None


def of(field: pa.Field) -> ColumnMetadata:
    metadata = field.metadata or {}
    return ColumnMetadata(*(metadata.get(key.encode(), b"").decode() or None for key in ColumnMetadata._fields))


def with_position(schema: pa.Schema, position: Position | None) -> pa.Schema:
    """Mark the position's columns, and no others, as the main coordinates. TOPCAT and Aladin plot those."""
    ucds = dict(zip(position or (), _POSITION_UCDS, strict=False))
    if not ucds.keys() & set(schema.names):
        return schema

    def marked(field: pa.Field) -> pa.Field:
        metadata, known = field.metadata or {}, of(field)
        if field.name in ucds:
            return field.with_metadata({**metadata, b"ucd": ucds[field.name], _IS_POSITION: b"true"})
        if known.ucd and known.ucd.startswith("pos."):
            return field.with_metadata({**metadata, b"ucd": known.ucd.replace(";meta.main", "")})
        return field

    return pa.schema(map(marked, schema))


def is_position(field: pa.Field) -> bool:
    return _IS_POSITION in (field.metadata or {})


def spelled(unit: str, standard: str) -> str | None:
    """Spell a unit so that astropy reads it back under a standard (`fits`, `vounit` or `cds`), if there is a way."""
    from astropy.units import Unit

    if (unit, standard) == ("dex", "cds"):  # the logarithm of a pure number
        return "[-]"
    with warnings.catch_warnings(action="ignore"):  # of units that a standard deprecates, or does not know
        with suppress(ValueError, TypeError):
            if Unit(text := Unit(unit).to_string(standard), format=standard) == Unit(unit):
                return str(text)
        with suppress(ValueError, TypeError):  # VOUnits lets a unit of one's own, such as electron, stand in a product
            if str(Unit(text := unit.replace(" / ", "/"), format=standard)) == str(Unit(unit)):
                return text
    return None


def one_line(text: str) -> str:
    """Neither a FITS card nor XML can hold control characters."""
    return " ".join("".join(character if character.isprintable() else " " for character in text).split())
