"""Angles, however they are written, in degrees."""

import re
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from astropy import units

from acid import datatypes
from acid.arrays import Floats, Values, floats, mask
from acid.errors import ValidationError
from acid.io.formats import cells
from acid.io.formats.astronomical import unit_text
from acid.io.formats.rows import Rows

HOUR = 15.0
_DEGREES_IN = {
    **dict.fromkeys(["d", "deg", "degs", "degree", "degrees", "\N{DEGREE SIGN}", "dms", "d:m:s", "dd:mm:ss"], 1.0),
    **dict.fromkeys(["h", "hr", "hrs", "hour", "hours", "hourangle", "hms", "h:m:s", "hh:mm:ss"], HOUR),
    **dict.fromkeys(["rad", "radian", "radians"], float(np.degrees(1))),
}
_PART = r"\d+(?:\.\d*)?"
_SEXAGESIMAL = (
    rf"^(?P<sign>[+-]?)\s*(?P<whole>{_PART})\s*(?P<mark>[hd°º:\s])\s*"
    rf"(?:(?P<minutes>{_PART})(?:\s*[m'\x{{2032}}\x{{2019}}:\s]\s*"
    rf"(?:(?P<seconds>{_PART})\s*(?:[s\"\x{{2033}}\x{{201d}}]|'')?)?)?)?$"
)
_DESIGNATION = r"^J?(\d\d)(\d\d)(\d\d(?:\.\d*)?)\s*([+-]\d\d)(\d\d)(\d\d(?:\.\d*)?)$"  # J123036.0-052328
# The second angle starts at its sign, or after a comma, or halfway through the words.
_PAIRS = [
    r"^\(?(?P<ra>\+?[^+-]*[^\s,;eE+-])[\s,;]*(?P<dec>[+-][^+)-]+)\)?$",
    r"^\(?(?P<ra>[^,;]*[^\s,;])\s*(?:;|, |,\b)\s*(?P<dec>[^,;)]+)\)?$",
    *(rf"^(?P<ra>\S+(?:\s+\S+){{{more}}})\s+(?P<dec>\S+(?:\s+\S+){{{more}}})$" for more in range(3)),
]
_SIGNS = pa.array(["", "+", "-", "1", "-1"])


def degrees_in(unit: str) -> float | None:
    """Return the size of a unit, or None if it is no angle."""
    if known := _DEGREES_IN.get(unit.strip("\"'()[] ").lower()):
        return known
    parsed = units.Unit(unit_text(unit), parse_strict="silent")
    return float(parsed.to(units.deg)) if parsed.is_equivalent(units.deg) else None


def _as_text(rows: Rows, name: str, values: Values | None = None) -> Values:
    values = rows.table[name] if values is None else values
    try:
        return values.cast(pa.large_string())
    except pa.ArrowException:
        raise ValidationError(
            f"Column {name!r} of {rows.origin} holds {values.type}, not angles.",
            "Name a column with one number, or one sexagesimal text, in each row.",
        ) from None


class Coordinate:
    """One column of angles. `scale` is the size of its unit in degrees, if it has one."""

    def __init__(self, rows: Rows, name: str, is_ra: bool, scale: float | None) -> None:
        self._rows, self._name, self._is_ra, self._scale = rows, name, is_ra, scale

    def degrees(self, values: Values | None = None) -> Values:
        """`values` stand in for the column's own, where the coordinate is only a part of each cell."""
        values = self._rows.table[self._name] if values is None else values
        if pa.types.is_floating(values.type) or pa.types.is_integer(values.type):
            values = self._scaled(values)
        else:
            values = self._parsed(values)
        limit, what = (360, "right ascension") if self._is_ra else (90, "declination")
        self._refuse(
            np.abs(floats(values)) > limit,
            f"is not a {what}: that lies between -{limit} and {limit} degrees",
            "Check that ra and dec name the right columns. Leave the cell empty where there is no position.",
        )
        return values

    def _scaled(self, numbers: Values) -> Values:
        if self._scale in (None, 1.0):
            return numbers if numbers.type == pa.float32() else numbers.cast(pa.float64(), safe=False)
        degrees = pc.multiply(numbers.cast(pa.float64(), safe=False), self._scale)
        # A pole in single-precision radians rounds to just past 90 degrees.
        rounded_over = pc.and_(pc.greater(pc.abs(degrees), 90.0), pc.less(pc.abs(degrees), 90.00001))
        return degrees if self._is_ra else pc.if_else(rounded_over, pc.round(degrees), degrees)

    def _parsed(self, values: Values) -> Values:
        text = _as_text(self._rows, self._name, values)
        if (numbers := cells.cast(text, pa.float64())) is not None:
            return self._scaled(numbers)
        # No angle reaches a thousand, so a comma can only be a decimal mark.
        text = pc.replace_substring(cells.as_numerals(pc.utf8_trim_whitespace(text)), ",", ".")
        is_decimal = pc.match_substring_regex(text, cells.DECIMAL)
        decimals = self._scaled(pc.if_else(is_decimal, text, None).cast(pa.float64()))
        rest = pc.if_else(is_decimal, None, text)
        if rest.null_count == len(rest):
            return decimals
        return pc.if_else(is_decimal, decimals, pa.array(self._sexagesimal(rest)))

    def _sexagesimal(self, text: Values) -> Floats:
        sign, whole, mark, minutes, seconds = pc.extract_regex(pc.ascii_lower(text), _SEXAGESIMAL).flatten()
        given = mask(text.is_valid())
        first, second, third = (
            floats(pc.if_else(pc.equal(part, ""), None, part)) for part in (whole, minutes, seconds)
        )
        # 60.0 seconds is what careless rounding writes for 59.96.
        wrong = np.isnan(first) | (second >= 60) | (third > 60)
        wrong |= ((first % 1 > 0) & ~np.isnan(second)) | ((second % 1 > 0) & ~np.isnan(third))
        wrong |= mask(pc.match_substring_regex(text, "^[^m]*s$|^[^M]*S$"))  # that is south, not seconds
        self._refuse(
            given & wrong, "is not an angle", "Write degrees, such as 187.5, or sexagesimal text, such as 12:30:00.0."
        )
        in_hours = mask(pc.equal(mark, "h"))
        if self._is_ra and self._scale != 1:
            in_hours = ~mask(pc.is_in(mark, pa.array(["d", "°", "º"], mark.type)))
        size = first + np.nan_to_num(second) / 60 + np.nan_to_num(third) / 3600
        self._refuse(in_hours & (size > 24), "is more than 24 hours", "If it is in degrees, write it as 187d30m00s.")
        return np.asarray(np.where(mask(pc.equal(sign, "-")), -size, size) * np.where(in_hours, HOUR, 1))

    def _refuse(self, wrong: np.ndarray, why: str, hint: str) -> None:
        self._rows.refuse(self._name, wrong, why, hint)


def halves(rows: Rows, name: str) -> tuple[Values, Values]:
    """Cut a column that holds whole positions into its two angles."""
    if datatypes.is_number(rows.table[name].type):
        raise ValidationError(
            f"A position takes two columns, or one of text, but ra and dec are both {name!r} of {rows.origin}.",
            "Name the column of each coordinate.",
        )
    text = cells.as_numerals(cells.cleaned(_as_text(rows, name)))
    text = pc.replace_substring_regex(text, _DESIGNATION, r"\1:\2:\3 \4:\5:\6")
    first = second = pa.nulls(len(text), text.type)
    for pattern in _PAIRS:
        found = pc.extract_regex(text, pattern)
        first, second = (pc.coalesce(half, pc.struct_field(found, at)) for at, half in enumerate([first, second]))
        if first.null_count == text.null_count:
            break
    hint = "Write two angles, such as 12 30 36.0 -05 23 28 or 187.65 -5.39."
    rows.refuse(name, mask(pc.and_(text.is_valid(), first.is_null())), "is not a position", hint)
    return first, second


def from_parts(rows: Rows, part_units: Mapping[str, str], is_ra: bool, scale: float) -> Values:
    """Join the columns of hours or degrees, minutes and perhaps seconds. The first may hold only the sign."""
    names = list(part_units)
    table = pa.table({name: _as_text(rows, name) for name in names})
    as_text, negative = replace(rows, table=table), np.zeros(table.num_rows, bool)
    if len(names) == 4 or (not is_ra and _is_sign(table[names[0]])):
        sign, *names = names
        signs = _signs(table[sign])
        rows.refuse(sign, ~mask(pc.is_in(signs, _SIGNS)), "is not a sign", "Write + or -.")
        negative = mask(pc.starts_with(signs, "-")).copy()
    size = np.zeros(table.num_rows)
    for place, name in enumerate(names):
        part = floats(cells.as_declared(as_text, name, pa.float64()))
        negative |= np.signbit(part) & ~np.isnan(part)
        if place:
            part = part * _fraction(name, part_units[name], 3600 / 60**place)
            rows.refuse(name, np.abs(part) > 60, "is more than 60", "Name the columns from the largest unit down.")
        size += (np.nan_to_num(np.abs(part)) if place else np.abs(part)) / 60**place  # coarse positions lack seconds
    degrees = pa.array(np.where(negative, -size, size) * scale, from_pandas=True)
    return Coordinate(rows, names[0], is_ra, None).degrees(degrees)


def _fraction(name: str, unit: str, seconds: float) -> float:
    """Return how much of a minute or a second a column counts in: a tenth, for the unit 0.1s or the name RAds."""
    parsed = units.Unit(unit_text(unit), parse_strict="silent")
    for second in (units.s, units.arcsec):
        if parsed.is_equivalent(second):
            return min(float(parsed.to(second)) / seconds, 1)
    prefix = re.fullmatch(r"(?:RA|DE)([dc])[ms]\d*", name)
    return {"d": 0.1, "c": 0.01}[prefix[1]] if prefix else 1


def _signs(values: Values) -> Values:
    text = pc.utf8_trim_whitespace(values.cast(pa.string()).fill_null(""))
    return pc.replace_substring(text, "\N{MINUS SIGN}", "-")


def _is_sign(values: Values) -> bool:
    return not pc.any(pc.match_substring_regex(values, r"\d")).as_py()


def are_whole(rows: Rows, name: str) -> bool:
    return not pc.any(pc.match_substring_regex(_as_text(rows, name), r"[.,:]\d*[1-9]")).as_py()
