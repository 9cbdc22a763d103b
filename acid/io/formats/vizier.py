"""VizieR's text downloads, which astropy does not read: cells between separators, or lined up as plain text."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from acid.arrays import mask
from acid.io.formats import cells, listings, splitting
from acid.io.formats.astronomical import described, table_of, warn_cut_short
from acid.io.formats.listings import HEADING, RULE
from acid.io.formats.request import Part, Request
from acid.io.formats.rows import Rows
from acid.io.formats.sky_frames import Frame

# A download has a rule of dashes, unless the query found nothing and it is all comments.
SIGNATURE = re.compile(
    r'(?m)\A(?=(?:.*+\n)*?"?#(?:RESOURCE=|Table\W+\S+:|Column\t|\s+VizieR Astronomical Server))'
    r'(?:(?:.*+\n)*?"?-[-"\t;|, ]*$|(?:(?:#.*+)?\n)*+\Z)'
)
_FIRST_LINE = re.compile(r"(?m)^(?!#|```)[\t;|, ]*[^\t;|, \n]")
# A comment ends a table, but a name such as #12 does not. A blank line does only if the heading of another follows.
_TABLE_END = re.compile(rf"\n(?:#(?!\d)|\n++(?=(?:.*\n){{1,2}}{RULE}[\t;|, ]*(?:\n|\Z)))")
_ABOUT = r"\((?P<format>\w)[^)\n]*\)[\t ]+(?P<description>.*?)[\t ]*(?:\[ucd=(?P<ucd>.*)\])?[\t ]*$"
_COLUMN = re.compile(rf"(?m)^#Column\t(?P<name>\S+)\t{_ABOUT}")
_DETAIL = re.compile(rf"(?m)^ +(?P<name>\S+) +(?:\((?P<unit>\S+)\) +)?(?=\([a-zA-Z]\d){_ABOUT}")
# Plain text lists its columns, for their names are wrapped to fit between two rules. A third may close the rows.
_PLAIN_TABLE = re.compile(r"(?P<details>(?: +\S.*\n)++)(?P<rule>-[-| ]*?) *\n(?:.*\n)+?(?P=rule) *(?:\n|\Z)")
_TYPES = {"A": pa.string(), "I": pa.int64(), "F": pa.float64(), "E": pa.float64(), "D": pa.float64()}
_COOSYS = re.compile(r"(?m)^#Coosys\s\S+:[\t ]+(\w+)(?: +([BJ]?\d{4}[.\d]*))?")
_CUT_SHORT = re.compile(r"\n#(?:INFO\b.*(?:OVERFLOW|[Tt]runcated)|\+.*[Tt]runcated)")


class _Table(NamedTuple):
    comments: str
    units: dict[str, str]  # by the name of each column
    declared: list[re.Match[str]]
    text: Callable[[], Rows]


def read(text: str, request: Request) -> Rows:
    parts: list[Part] = []
    for table in _tables(*listings.as_downloaded(text), request):
        names = re.findall(r"(?m)^#(?:Table\s+|Name: *)([^\s:]+)", table.comments)[:-3:-1]
        labels = [*names, *(name.rpartition("/")[2] for name in names)]
        parts.append(Part(len(parts), labels, table.units.keys, table))
    if not parts:
        failure = re.search(r"(?m)^#INFO\s+Error=(.*\S)", text)
        raise ValueError(f"the query failed: {failure[1]}" if failure else "the query found no rows")
    chosen = request.choose(parts).content
    if _CUT_SHORT.search(text):
        warn_cut_short(request.origin)
    systems = {Frame(*found.groups()) for found in _COOSYS.finditer("".join(part.content.comments for part in parts))}
    return replace(_typed(chosen.text(), chosen), frame=systems.pop() if len(systems) == 1 else None)


def _tables(text: str, is_quoted: bool, request: Request) -> Iterator[_Table]:
    """Each table is a block of lines without a #, below comments that name it and declare its columns."""
    start = top.start() if (top := re.search("(?m)^#", text)) and not HEADING.search(text, 0, top.start()) else 0
    while first := _FIRST_LINE.search(text, start):
        stop = found.start() if (found := _TABLE_END.search(text, first.start())) else len(text)
        comments = text[start : first.start()]
        if "Details of Columns" in comments and (plain := _PLAIN_TABLE.match(text, first.start(), stop)):
            details = list(_DETAIL.finditer(plain["details"]))
            units = {detail["name"]: detail["unit"] or "" for detail in details}
            yield _Table(comments, units, details, partial(_lined_up, plain, list(units), request))
        elif heading := HEADING.match(text, first.start(), stop):
            names = listings.cut(heading, "names")
            units = dict.fromkeys(names, "") | dict(zip(names, listings.cut(heading, "units"), strict=False))
            rows = partial(listings.rows_under, text, heading, stop, request, is_quoted)
            yield _Table(comments, units, list(_COLUMN.finditer(comments)), rows)
        else:
            raise ValueError(f"line {text.count(chr(10), 0, first.start()) + 1} belongs to no table")
        start = stop + 1


def _lined_up(heading: re.Match[str], names: list[str], request: Request) -> Rows:
    text, spans = heading.string, listings.spans_of(heading["rule"])
    if len(spans) != len(names):
        raise ValueError(f"it lists {len(names)} columns, and its rule of dashes marks {len(spans)}")
    lines = splitting.lines_of(text[heading.end() : heading.endpos])
    is_row = ~mask(pc.is_in(pc.ascii_rtrim_whitespace(lines), pa.array(["", heading["rule"]], lines.type)))
    numbers = np.flatnonzero(is_row) + text.count("\n", 0, heading.end()) + 1
    return Rows(pa.table(splitting.fixed_width(lines.filter(is_row), spans), names=names), request.origin, numbers)


def _typed(rows: Rows, table: _Table) -> Rows:
    declared, columns, unknown = {found["name"]: found for found in table.declared}, [], []
    for name in rows.table.column_names:
        values, unit, about = rows.table[name], table.units.get(name, "").strip('"'), {}
        if (found := declared.get(name)) and (dtype := _TYPES.get(found["format"].upper())):
            about = {"description": found["description"], "ucd": found["ucd"]}
            if ":" not in unit:  # an angle that is declared as a number may be shown as h:m:s
                values = cells.as_declared(rows, name, dtype)
        else:
            unknown.append(name)
        columns.append((described(name, values.type, unit, "cds", **about), values))
    rows = replace(rows, table=table_of(columns))
    return replace(rows, table=cells.with_types(rows, unknown))
