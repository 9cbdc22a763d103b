"""Where the table lies in a text file, and what separates its cells. Only the head of the file is looked at."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from acid.io.formats import cells
from acid.io.formats.astronomical import is_unit

SEPARATORS = "\t;,| "  # where two fit equally, the first is taken: the commas of 1,5;2,5 are decimal
LINES_SEEN = 100
_QUOTED = r'"(?:[^"]++|"")*+"'
# A line goes on past a line end that is inside a quoted cell.
_LINE = re.compile(rf"(?=.)(?: *#[^\r\n]*|(?:(?<![^,\t;|\r\n]){_QUOTED}(?![^,\t;|\r\n])|[^\r\n])*+)(?:\r\n?|\n)?", re.S)
_ANGLE = re.compile(r"[+-]?\d+[hd°] ?\d+[m'] ?[\d.]*[s\"]?")
# No column is called NGC 224, J1230+1223 or 4295806720.
_DESIGNATION = re.compile(
    r"(?:M|NGC|IC|UGC|PGC|Abell|Mrk|[34]C|HD|HIP|HR|SAO|GJ|TYC|TIC|KIC|TOI|KOI|SN|AT|GRB|FRB|ZTF|[BC]D)[ _+-]?\d"
    r"|(?:Kepler|K2|WASP|HAT-P)-\d|.*(?:\d{5}|\d{4}[+-]\d|\d[ :]\d\d[ :]\d\d)"
)
_USUAL_NAME = re.compile(
    r"(?i)[a-z]+_\w+|(?:star|galaxy|object|source|target|designation|identifier|filter|band|field|label|note|comment)s?"
    r"|.*(?:type|class|kind)"
)
_COORDINATE = re.compile(r"(?i)_?ra(?![a-z]{2})")
_PROSE = re.compile(r"^(?!Name )[A-Z][a-z]*(?: [a-z]{2,})+\.?$| (?:the|of|on|by|for|from|with) ")
_BORDER = re.compile(r"\+[-=][-=+]*\+")  # of a table that is drawn in a box, as TOPCAT's text is
_LINE_END = re.compile(r"\r\n?|\n")
_SINGLY_QUOTED = re.compile(r"(?<![^,\t;| ])'[^'=+\-@][^']*'(?![^,\t;| ])")


class Layout(NamedTuple):
    separator: str
    names: list[str]
    start: int  # the offset in the text at which the rows begin
    line: int  # and the number of that line
    quote: str | None = '"'
    quoted_nulls: bool = False  # "" is null, and not empty text, for the file has no other way to write a null
    is_doubtful: bool = False  # the names could as well be the first row
    units: Sequence[str] = ()  # from a comment right below the names


class _Line(NamedTuple):
    number: int
    start: int
    stop: int
    next_number: int
    text: str  # without the # of a comment
    is_comment: bool
    is_tight: bool  # a comment with no space after its #, as headers are and prose is not


def names_in(line: str, separator: str, quote: str = '"') -> list[str]:
    line = line.replace("\t", " ").strip() if separator == " " else line
    row = next(csv.reader([line], delimiter=separator, quotechar=quote, skipinitialspace=True), [])
    return [cell.strip() for cell in row]


def is_rule(row: Sequence[str]) -> bool:
    """Whether the cells are the dashes under a header."""
    return all(re.fullmatch("-+|=+", cell) for cell in row) and any(len(cell) > 2 for cell in row)


def find(
    text: str, position: Sequence[str], separators: str = SEPARATORS, *, spaced: bool = False, has_header: bool = True
) -> Layout | None:
    """Return None for an empty file. Unless `spaced`, spaces separate only where that shows the position."""
    lines = list(_first_lines(text))
    if not lines:
        return None
    readings = [_Reading(lines, mark) for mark in separators if any(mark in line.text for line in lines)]
    readings.sort(key=lambda reading: (reading.separator != " ", reading.splits, reading.share), reverse=True)
    for reading in readings:
        if position and has_header and (found := reading.under(position)):
            return found
    plausible = (reading for reading in readings if reading.splits and (spaced or reading.separator != " "))
    best = next(plausible, None) or _Reading(lines, "\t")
    if best.separator == "\t" and best.share < 1:  # columns lined up with a mixture of tabs and spaces
        best = next((reading for reading in plausible if reading.separator == " " and reading.share == 1), best)
    return best.by_shape() if has_header else best.without_header()


def _first_lines(text: str) -> Iterator[_Line]:
    seen, number = 0, 1
    for found in _LINE.finditer(text):
        line, first = found[0].strip(" \r\n"), number
        number += len(_LINE_END.findall(found[0]))
        if line.strip(SEPARATORS + '#"') and not _BORDER.fullmatch(line):
            is_comment = line.startswith("#")
            words = line.lstrip("#").lstrip(" ")
            yield _Line(first, *found.span(), number, _LINE_END.sub(" ", words), is_comment, line == "#" + words)
            seen += not is_comment
            if seen == LINES_SEEN:
                return


def _quote(lines: list[_Line], separator: str) -> str:
    """Single quotes count only in columns of text, and only if every one of them is at the edge of a cell."""
    rows = [line.text for line in lines if not line.is_comment]
    if separator == " " and any(_SINGLY_QUOTED.search(row) for row in rows):
        return '"' if any(re.search("['\"]", _SINGLY_QUOTED.sub("", row)) for row in rows) else "'"
    return '"'


def _is_number(cell: str) -> bool:
    return cells.looks_numeric(cell) or bool(_ANGLE.fullmatch(cell)) or cell.lower().lstrip("+-") in ("inf", "infinity")


def _is_name(cell: str) -> bool:
    return not (_is_number(cell) or cells.is_missing(cell))


def _are_units(row: list[str]) -> bool:
    """Single letters alone are likelier to be bands, as J, H and K are, than joules, henries and kelvins."""
    named = [cell for cell in (cell.strip("()[]") for cell in row) if not cells.is_missing(cell)]
    return any(len(cell) > 1 for cell in named) and all(map(is_unit, named))


def _names_cell(name: str, cell: str) -> bool:
    return bool(name) or not cell


class _Reading:
    """The top of the file, as one separator splits it."""

    def __init__(self, lines: list[_Line], separator: str) -> None:
        self.separator = separator
        self._quote = _quote(lines, separator)
        self._cells = {line: names_in(line.text, separator, self._quote) for line in lines}
        self._rows = [row for line, row in self._cells.items() if not line.is_comment] or [self._cells[lines[-1]]]
        widths = Counter(map(len, self._rows))
        self._width = max(widths, key=lambda width: (width > 1, widths[width], width))
        # Decimal commas split the rows too, but not the header, so the true separator has the larger share.
        self.share = widths[self._width] / len(self._rows)
        self.splits = widths[1] < len(self._rows) / 2 and (separator != " " or len(self._rows[0]) > 1)

    def under(self, position: Sequence[str]) -> Layout | None:
        """Take as the header the line that names the position. A comment serves only if no other line does."""
        wanted = {name.strip().lower() for name in position}
        naming = [line for line, row in self._cells.items() if wanted <= {cell.lower() for cell in row}]
        naming = [line for line in naming if not line.is_comment] or naming[::-1]
        if not naming:
            return None
        # A title can mention them too.
        return self._headed(next((line for line in naming if len(self._cells[line]) == self._width), naming[0]))

    def by_shape(self) -> Layout:
        """Take as the header the first line that is shaped like the rows or, if that is data, a comment above it."""
        filled = max(sum(map(bool, row)) for row in self._rows)
        full = [line for line, row in self._cells.items() if self._is_full(row, filled)] or list(self._cells)
        first, *below = [line for line in full if not line.is_comment] or full
        row = self._cells[first]
        numeric = list(map(_is_number, row))
        under = next((self._cells[line] for line in below), [])
        if any(_is_name(cell) and _is_number(lower) for cell, lower in zip(row, under, strict=False)):
            return self._headed(first)._replace(is_doubtful=any(re.fullmatch(r"[+-]?\d+\.\d{4,}", at) for at in row))
        comments = [line for line in full if line.number < first.number and len(self._cells[line]) == len(row)]
        comments = [line for line in comments if all(map(_names_cell, self._cells[line][1:], row[1:]))]
        if comments and (any(numeric) or (comments[-1].is_tight and len(row) > 1)):
            return self._headed(max(reversed(comments), key=self._likeness_to_names))
        # No name stands above a number, so this line is a row too if it has a number, or a gap above one.
        has_numbers = any(numeric) or any(map(_is_number, under[1 : len(row)]))
        if is_rule(under) or any(map(cells.ID_NAME.search, row)):
            return self._headed(first)
        if has_numbers or any(map(_DESIGNATION.match, row)):
            return self._layout([""] * len(row), first.start, first.number)
        is_like_a_row = bool(under) and (under[0].islower() or not row[0].islower())
        is_doubtful = is_like_a_row and not any(map(_USUAL_NAME.fullmatch, row))
        return self._headed(first)._replace(is_doubtful=is_doubtful)

    def _likeness_to_names(self, line: _Line) -> tuple[bool, bool]:
        """A note, a rule, or a line of units or numbers may have as many words as the header."""
        row = self._cells[line]
        is_other = _PROSE.search(line.text) or _are_units(row) or not re.search(r"[^\W\d]", line.text)
        return any(_COORDINATE.match(cell) for cell in row), not is_other

    def without_header(self) -> Layout:
        first = next((line for line in self._cells if not line.is_comment), next(iter(self._cells)))
        return self._layout([""] * max(map(len, self._rows)), first.start, first.number)

    def _layout(self, names: list[str], start: int, number: int) -> Layout:
        gap = re.escape(self.separator)
        rows = [line.text for line in self._cells if line.start >= start and not line.is_comment]
        heading = [line.text for line in self._cells if line.stop == start]
        quotes_all = all(re.fullmatch(rf"{_QUOTED}(?:{gap}{_QUOTED})*{gap}?", row) for row in heading + rows)
        return Layout(self.separator, names, start, number, self._quote, quotes_all)

    def _is_full(self, row: list[str], filled: int) -> bool:
        if self.separator == " ":
            return len(row) == self._width
        named = sum(map(bool, row)) + (row[:1] == [""])  # pandas leaves its index unnamed
        return len(row) >= min(self._width, filled) and named > filled / 2

    def _headed(self, line: _Line) -> Layout:
        names = self._cells[line]
        if line.is_comment and not names[0]:  # a column of row numbers, headed "#"
            names = ["#", *names[1:]] if len(names) <= self._width else names[1:]
        found = self._layout(names, line.stop, line.next_number)
        below = next((row for at, row in self._cells.items() if at.is_comment and at.start == line.stop), [])
        return found._replace(units=below) if len(below) == len(names) > 1 and _are_units(below) else found
