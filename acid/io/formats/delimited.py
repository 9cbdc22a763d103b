"""CSV, TSV and columns of text, as people and spreadsheets save them."""

import re
from collections.abc import Collection, Sequence, Set
from dataclasses import replace
from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from acid import datatypes
from acid.arrays import Ints, Mask, Values, mask
from acid.errors import RegistryError, ValidationError, warn
from acid.io.formats import cells, layout, splitting
from acid.io.formats.astronomical import described, is_unit
from acid.io.formats.layout import Layout
from acid.io.formats.request import Request
from acid.io.formats.rows import Rows

_LAST_LINE_BYTES = 1 << 16
_RULE = re.compile(r"[-=+:]*")
_TOTAL = re.compile(r"(?i)(grand )?(totals?|sum|average):?")
_UNIT = re.compile(r"(?i)[\"(\[]*(deg(rees?)?|rad(ians?)?|h(ours?)?|[hd]+:?m+:?s+(\.s+)?)[\")\]]*")


def read(
    text: str, request: Request, separators: str = layout.SEPARATORS, *, spaced: bool = False, has_header: bool = True
) -> Rows:
    """Unless the table is expected to be `spaced`, spaces separate cells only where that shows the position."""
    if (found := layout.find(text, request.position, separators, spaced=spaced, has_header=has_header)) is None:
        raise RegistryError(f"{request.origin} is empty.", "A table needs a line that names its columns.")
    if found.is_doubtful and request.options.format is None:
        warn(
            f"The first line of {request.origin}, {found.names!r:.80}, was taken for the names of its columns. "
            'If it is a row, pass format="no_header". If not, name the format, as in format="csv".'
        )
    rows = text_rows(text[found.start :], found, request)
    rows = _below_heading(rows, request, found, text) if has_header else rows
    _refuse_totals(rows)
    return cells.typed(replace(rows, layout=found), request)


def read_plain(body: bytes, found: Layout, request: Request, names: Collection[str], floats: Set[str]) -> Rows | None:
    """Return some columns of rows that need no cleaning, or else None. Arrow converts the `floats` as it parses."""
    gap = re.escape(found.separator).encode()
    # A row of nulls. The search for one byte is many times as quick as the others.
    if b'"' in body and b'""' in body and re.search(rb'(?m)^%b*""%b*\r?$' % (gap, gap), body):
        return None
    wanted = [name for name in found.names if name in names] or found.names[:1]
    table = splitting.plain_columns(body, found, wanted, floats)
    if table is None and floats:  # such as for a word that marks a missing number
        table = splitting.plain_columns(body, found, wanted, frozenset())
    if table is None or (all(values.null_count for values in table.columns) and not _filled(table.columns).all()):
        return None
    if any(cells.is_padded(table[name]) for name in wanted if datatypes.is_text(request.types.get(name, pa.null()))):
        return None
    # A float holds 15 digits. Only the text shows whether a larger number was an integer with more.
    extremes = {name: pc.min_max(table[name]).as_py() for name in wanted if table[name].type == pa.float64()}
    if large := {name for name, ends in extremes.items() if any(abs(end or 0) >= 1e15 for end in ends.values())}:
        return read_plain(body, found, request, names, floats - large)
    if _TOTAL.match(body[-_LAST_LINE_BYTES:].rstrip().rpartition(b"\n")[2].decode("latin-1")):
        return None
    return cells.typed(Rows(table, request.origin, layout=found), request)


def _filled(columns: list[Values]) -> Mask:
    return mask(reduce(pc.or_, map(pc.is_valid, columns)))


def text_rows(body: str, found: Layout, request: Request, *, pads_nulls: bool = False) -> Rows:
    """Return the rows that are not empty, with named columns of text. With `pads_nulls`, spaces make a row of nulls."""
    placed = [place for place, name in enumerate(found.names) if request.is_coordinate(name)]
    columns, lines = splitting.split(body, found, request.origin, max(placed, default=0) + 1)
    if len(columns) > 1 and all(values.null_count for values in columns):
        filled = _filled(columns)
        if pads_nulls and not filled.all():
            filled = filled | mask(pc.match_substring(splitting.lines_of(body).take(lines - found.line), " "))
        columns, lines = [values.filter(filled) for values in columns], lines[filled]
    if '""' in body:
        columns = _with_rows_of_nulls(columns, body, lines - found.line)
    return Rows(_named(found.names, columns, placed, request.origin), request.origin, lines)


def _with_rows_of_nulls(columns: list[Values], body: str, lines: Ints) -> list[Values]:
    """A lone `""` is how Python, pandas and acid keep a row of nulls from being skipped. With a space, it is text."""
    if not (lone := np.sum([mask(values.is_valid()) for values in columns], axis=0) == 1).any():
        return columns
    lone &= mask(reduce(pc.or_, (pc.equal(values, "").fill_null(False) for values in columns)))
    if not lone.any():
        return columns
    lone &= ~mask(pc.match_substring(splitting.lines_of(body).take(lines), '"" '))
    return [pc.if_else(lone, None, values) for values in columns]


def _named(header: list[str], columns: list[Values], placed: list[int], origin: str) -> pa.Table:
    """A column with no name is called by its place, as col1, or dropped if it is empty too."""
    named: dict[str, Values] = {}
    for place, (name, values) in enumerate(zip(header, columns, strict=True)):
        if place in placed and name in named:
            raise ValidationError(f"{origin} has two columns named {name!r}.", "Rename one of them.")
        if name or values.null_count < len(values):
            name = first = re.sub(cells.ESCAPED, r"\1", name) or f"col{place + 1}"
            count = 1
            while name in named or (name != header[place] and name in header):
                name = f"{first}_{(count := count + 1)}"
            named[name] = values
    return pa.table(named)


def _below_heading(rows: Rows, request: Request, found: Layout, text: str) -> Rows:
    """Drop the line of units and the rule of dashes that may follow the names."""
    assert rows.lines is not None
    schema, skipped = rows.table.schema, 0
    schema = _with_units(schema, found.units) if len(found.units) == len(schema) else schema
    top = [[cell or "" for cell in row.values()] for row in rows.table.slice(0, 2).to_pylist()]
    for row in top:
        coordinates = [cell for name, cell in zip(schema.names, row, strict=True) if request.is_coordinate(name)]
        angles = sum(bool(_UNIT.fullmatch(cell)) for cell in coordinates or row)
        angles *= bool(coordinates or re.search(r"\d", "".join(top[-1])))  # or else it may be a table of words
        is_ruled_off = row is not top[-1] and len(row) > 1 and layout.is_rule(top[-1]) and not layout.is_rule(row)
        is_dashes = all(map(_RULE.fullmatch, row)) and any(row) and row != ["-"]
        if (angles >= 2 or is_ruled_off or _are_units(row, top[-1])) and not any(map(cells.looks_numeric, row)):
            schema = _with_units(schema, row)
        elif not is_dashes or (not found.quoted_nulls and '"' in _line(text, rows.lines[skipped])):  # quoted values
            break
        skipped += 1
    columns = rows.table.slice(skipped).columns
    if found.quoted_nulls and any(map(layout.is_rule, top[:skipped])):  # the quotes went round cells that were padded
        columns = list(map(cells.cleaned, columns))
    table = pa.Table.from_arrays(columns, schema=schema)
    return replace(rows, table=table, lines=rows.lines[skipped:])


def _with_units(schema: pa.Schema, units: Sequence[str]) -> pa.Schema:
    return pa.schema(described(at.name, at.type, unit.strip('"()[]')) for at, unit in zip(schema, units, strict=True))


def _line(text: str, number: int) -> str:
    return re.split(r"\r\n?|\n", text, maxsplit=number)[number - 1]


def _are_units(row: list[str], below: list[str]) -> bool:
    """Whether the cells are all units or blank, and one of the units stands above a number."""
    named = {place: cell for place, cell in enumerate(row) if not cells.is_missing(cell) and cell != "NA"}
    if not any(cells.looks_numeric(below[place]) for place in named):
        return False
    return all(re.fullmatch(r"\[.*\]|\(\D.*\)", cell) or is_unit(cell) for cell in named.values())


def _refuse_totals(rows: Rows) -> None:
    """A spreadsheet's last row can hold sums that would pass for a position."""
    last = rows.table.num_rows - 1
    if last > 0 and _TOTAL.fullmatch(rows.table[0][last].as_py() or ""):
        why, hint = "seems to start a row of totals, not a target", "Delete the line, or start it with #."
        rows.refuse(rows.table.column_names[0], np.arange(last + 1) == last, why, hint)
