"""Where the table lies in a text file, and what separates its cells."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from acid.catalog.formats import cells
from acid.catalog.sources import Position

SEPARATORS = ",\t;| "
_LINES_SEEN = 200
_LINE = re.compile(r"[^\n]*\n|[^\n]+")


class Layout(NamedTuple):
    separator: str
    names: list[str]
    start: int  # the offset in the text at which the rows begin
    line: int  # and the number of that line


class _Line(NamedTuple):
    number: int
    start: int
    stop: int
    text: str  # without the # of a comment
    is_comment: bool


def split(lines: Iterable[str], separator: str) -> Iterator[list[str]]:
    if separator == " ":
        lines = (line.replace("\t", " ").strip(" \n") + "\n" for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def find(text: str, position: Position | None) -> Layout | None:
    """None for a file with nothing in it."""
    lines = list(_first_lines(text))
    if not lines:
        return None
    readings = [_Reading(lines, separator) for separator in SEPARATORS]
    readings.sort(key=_Reading.fit, reverse=True)
    named = (reading.under(position) for reading in readings) if position else ()
    return next(filter(None, named), None) or readings[0].by_shape()


def _first_lines(text: str) -> Iterator[_Line]:
    seen = 0
    for number, found in enumerate(_LINE.finditer(text), 1):
        line = found[0].strip(" \n")
        if line.strip(SEPARATORS + '#"'):
            is_comment = line.startswith("#")
            yield _Line(number, *found.span(), line.lstrip("#").lstrip(" ") if is_comment else line, is_comment)
            seen += not is_comment
            if seen == _LINES_SEEN:
                return


class _Reading:
    """The top of the file, as one separator splits it."""

    def __init__(self, lines: list[_Line], separator: str) -> None:
        self._separator = separator
        self._lines = [(line, [cell.strip() for cell in next(split([line.text], separator), [])]) for line in lines]
        self._rows = [row for line, row in self._lines if not line.is_comment] or [self._lines[-1][1]]
        self._width = max(Counter(map(len, self._rows)).items(), key=lambda seen: (seen[0] > 1, seen[1], seen[0]))[0]

    def fit(self) -> tuple[bool, bool, float]:
        """Cells hold spaces, and with decimal commas commas, but then the header splits differently from the rows."""
        share = sum(len(row) == self._width for row in self._rows) / len(self._rows)
        splits = self._width > 1 and sum(len(row) > 1 for row in self._rows) > len(self._rows) / 2
        whole = share == 1 or len(self._rows[0]) > 1 or (self._separator != " " and len(self._rows) > 2)
        return splits and (self._separator != " " or whole), splits and self._separator != " ", share

    def under(self, position: Position) -> Layout | None:
        """Headed by the line that names the position. A comment serves only if no other line does."""
        wanted = {name.strip().lower() for name in position}
        naming = [(line, row) for line, row in self._lines if wanted <= {cell.lower() for cell in row}]
        plain = [(line, row) for line, row in naming if not line.is_comment]
        if not naming:
            return None
        if plain:  # a title can mention them too
            return self._headed(next((line for line, row in plain if len(row) >= self._width), plain[0][0]))
        return self._headed(next((line for line, row in naming[::-1] if len(row) == self._width), naming[-1][0]))

    def by_shape(self) -> Layout:
        """Headed by the first line that is as full as the rows, or by the comment above if that line is data."""
        if not self.fit()[0]:
            line = next((line for line, _ in self._lines if not line.is_comment), self._lines[0][0])
            return Layout("\t", [line.text.strip('"')], line.stop, line.number + 1)
        full = [(line, row) for line, row in self._lines if len(row) >= self._width]
        filled = max(sum(map(bool, row)) for row in self._rows)
        full = [(line, row) for line, row in full if sum(map(bool, row)) > min(filled - 1, filled / 2)] or full
        first, row = next(((line, row) for line, row in full if not line.is_comment), full[0])
        comments = [line for line, above in full if line.number < first.number and len(above) == len(row)]
        numbers = sum(map(cells.looks_numeric, row))
        if comments and numbers:
            return self._headed(comments[-1])
        if numbers >= len(row) / 2:
            return Layout(self._separator, [""] * len(row), first.start, first.number)
        return self._headed(first)

    def _headed(self, line: _Line) -> Layout:
        names = next(row for other, row in self._lines if other is line)
        if line.is_comment and not names[0]:  # a column of row numbers, headed "#"
            names = ["#", *names[1:]] if len(names) <= self._width else names[1:]
        return Layout(self._separator, names, line.stop, line.number + 1)
