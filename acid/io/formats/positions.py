"""The position of a table's rows: from the columns that the user names to two columns of ICRS degrees."""

import re
from dataclasses import replace
from typing import Any, NamedTuple

import pyarrow as pa

from acid.arrays import Values, floats
from acid.columns import Position
from acid.errors import ValidationError, match_name, suggest
from acid.io.formats import angles, cells, sky_frames
from acid.io.formats.astronomical import described
from acid.io.formats.rows import Rows
from acid.wording import unused_name

_UNIT_IN_NAME = re.compile(r"(?i)^(.+?)[\s_/(\[]+(rad|radians?|h|hrs?|hours?)[)\]]?$")
_PLAIN_NAME = re.compile(r"(?i)_?(r\.?a\.?|alpha)([\W_]+deg\W*)?")
_FIRST_PART = {True: re.compile(r"(?i)(.*ra.?)h(\d*)"), False: re.compile(r"(?i)(.*dec?.?)(?:deg|[d-])(\d*)")}


class _Axis(NamedTuple):
    source: pa.Field  # the column that it comes from, or the first of them
    degrees: Values
    new_name: str | None  # None if the degrees take the place of that column


def in_degrees(rows: Rows, ra: tuple[str, ...], dec: tuple[str, ...], frame: Any) -> tuple[pa.Table, Position]:
    """`ra` and `dec` each name one column, or the columns of a sexagesimal angle, or both the same column."""
    ras, decs = _columns(rows, ra, is_ra=True), _columns(rows, dec, is_ra=False)
    source = _frame(rows, rows.table.field(ras[0])) if frame is None else sky_frames.requested(frame)
    # Only a right ascension is written in hours: a Galactic longitude of 12:30 is 12.5 degrees.
    usual = None if source is None or "ra" in source.representation_component_names else 1.0
    if ras == decs and len(ras) == 1:
        axes = _from_one_column(rows, ras[0], usual)
    elif set(ras) & set(decs):
        raise ValidationError(f"ra and dec share a column: {ras} and {decs}.", "Name the columns of each coordinate.")
    else:
        axes = [_axis(rows, ras, decs[0], usual, is_ra=True), _axis(rows, decs, decs[0], None, is_ra=False)]
    table, names = _with_axes(rows.table, axes)
    if source is not None:
        table, names = _in_icrs(table, names, axes, source)
    kept = [name for name in rows.untyped if table[name].type == pa.string()]
    return cells.with_types(replace(rows, table=table), kept) if kept else table, Position(*names)


def columns_of(rows: Rows, ra: tuple[str, ...], dec: tuple[str, ...]) -> list[str]:
    """Return the columns that `in_degrees` reads."""
    return [*_columns(rows, ra, is_ra=True), *_columns(rows, dec, is_ra=False)]


def _columns(rows: Rows, names: tuple[str, ...], is_ra: bool) -> list[str]:
    """RAh stands for RAh, RAm and RAs where a table has them, and DEd for DE-, DEd, DEm and DEs, as CDS names them."""
    known = rows.table.column_names

    def find(name: str) -> str | None:
        return match_name(name, known) or match_name(name.strip(), known)

    if len(names) == 1:
        first = find(names[0]) or find(names[0] + "dh"[is_ra])
        if first and (parts := _parts(rows, first, is_ra)):
            return parts
        words = tuple(re.split(r"[\s,]+", names[0].strip()))
        names = words if not find(names[0]) and all(map(find, words)) else names
    for name in names:
        if find(name) is None:
            raise ValidationError(f"There is no column {name!r} in {rows.origin}.", suggest(name, known, "columns"))
    return [find(name) or name for name in names]


def _parts(rows: Rows, first: str, is_ra: bool) -> list[str]:
    """Return the columns of a split angle. Old catalogs count in tenths, as RAds does, or have just DE- and DEdeg."""
    if not (found := _FIRST_PART[is_ra].fullmatch(first)):
        return []

    def part(*marks: str) -> str | None:
        names = (match_name(found[1] + mark + found[2], rows.table.column_names) for mark in marks)
        return next(filter(None, names), None)

    sign, whole = (None, part("h")) if is_ra else (part("-", "sign", "_"), part("d", "deg"))
    minutes, seconds = part("m", "dm", "cm"), part("s", "ds", "cs")
    if not whole or first not in (sign, whole):
        return []
    # ra_h and ra_m could be two bands, but then the hours would not be whole.
    if minutes and angles.are_whole(rows, whole):
        return list(filter(None, [sign, whole, minutes, seconds]))
    return [sign, whole] if sign else []


def _unit(field: pa.Field) -> str:
    return str((field.metadata or {}).get(b"unit", b"").decode())


def _scale(rows: Rows, name: str, unit: str) -> float | None:
    if unit and angles.degrees_in(unit) is None:
        raise ValidationError(
            f"Column {name!r} of {rows.origin} is in {unit!r}, which is not an angle.",
            "Name the column that holds the coordinate, or correct its unit.",
        )
    return angles.degrees_in(unit) if unit else None


def _from_one_column(rows: Rows, name: str, scale: float | None) -> list[_Axis]:
    first, second = angles.halves(rows, name)
    field = rows.table.field(name)
    return [
        _Axis(field, angles.Coordinate(rows, name, True, scale).degrees(first), "ra_deg"),
        _Axis(field, angles.Coordinate(rows, name, False, None).degrees(second), "dec_deg"),
    ]


def _axis(rows: Rows, names: list[str], dec: str, usual: float | None, is_ra: bool) -> _Axis:
    field = rows.table.field(names[0])
    if len(names) > 1:
        size = (_scale(rows, field.name, _unit(field)) or usual or angles.HOUR) if is_ra else 1.0
        units = {name: _unit(rows.table.field(name)) for name in names}
        return _Axis(field, angles.from_parts(rows, units, is_ra, size), "ra_deg" if is_ra else "dec_deg")
    named = None if _unit(field) else _UNIT_IN_NAME.match(field.name)
    if named and named[2][0] in "hH":
        # No declination is in hours. Where its name ends as that of the RA does, the ending is a band, such as H.
        ending = field.name[len(named[1]) :].lower()
        decs = [name for name in rows.table.column_names if name == dec or name.lower().startswith("de")]
        named = None if len(named[2]) <= 2 and any(name.lower().endswith(ending) for name in decs) else named
    scale = _scale(rows, field.name, named[2] if named else _unit(field)) or usual
    # A column called ra_rad must go on holding radians, or an export of it would be misread.
    return _Axis(field, angles.Coordinate(rows, field.name, is_ra, scale).degrees(), named and f"{named[1]}_deg")


def _with_axes(table: pa.Table, axes: list[_Axis]) -> tuple[pa.Table, list[str]]:
    names = []
    for source, degrees, new_name in axes:
        if new_name:
            field = described(unused_name(new_name, table.column_names), degrees.type, "deg")
            table = table.append_column(field, degrees)
        else:
            field = source.with_type(degrees.type)
            field = field.with_metadata({**field.metadata, b"unit": b"deg"}) if _unit(field) else field
            table = table.set_column(table.schema.get_field_index(field.name), field, degrees)
        names.append(field.name)
    return table, names


def _frame(rows: Rows, longitude: pa.Field) -> Any:
    """What is said of the column outranks what is said of the table, which can hold positions in several frames."""
    frame = rows.frames.get(longitude.name) or sky_frames.in_column(longitude)
    if frame is None and rows.frame is not None:
        is_taken = any(
            sky_frames.is_same_system(rows.frame, sky_frames.in_name(name)) for name in rows.table.column_names
        )
        frame = None if is_taken else rows.frame
    return frame and sky_frames.declared(frame, rows.origin)


def _in_icrs(table: pa.Table, names: list[str], axes: list[_Axis], frame: Any) -> tuple[pa.Table, list[str]]:
    """Columns called just RA and Dec are converted in place. Others, such as GLON, go on holding what they say."""
    try:
        converted = sky_frames.to_icrs(floats(table[names[0]]), floats(table[names[1]]), frame)
    except Exception as error:  # astropy's errors have no common base
        raise ValidationError(f"Cannot convert from the frame {frame.name} to ICRS: {error}") from None
    in_place = _PLAIN_NAME.fullmatch(names[0]) and all(axis.new_name in (None, "ra_deg", "dec_deg") for axis in axes)
    results = []
    for name, axis, values in zip(names, ("ra", "dec"), converted, strict=True):
        name = name if in_place else unused_name(f"{axis}_icrs", table.column_names)
        field = described(name, pa.float64(), "deg", description=f"ICRS, converted from {frame.name}")
        column = pa.array(values, from_pandas=True)
        table = (
            table.set_column(table.column_names.index(name), field, column)
            if in_place
            else table.append_column(field, column)
        )
        results.append(name)
    return table, results
