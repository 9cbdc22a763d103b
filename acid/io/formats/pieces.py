"""Table files that are read a piece at a time. `outline` learns from a file's head or footer how to cut it.

A piece goes to the reader of a whole file, behind a copy of the file's heading, so both give the same rows.
"""

import os
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import accumulate, islice, pairwise
from typing import IO, Any, ClassVar, NamedTuple, cast

import pyarrow as pa
import pyarrow.parquet as pq
from upath import UPath

from acid.errors import AcidError, RegistryError
from acid.io import formats, frames
from acid.io.filesystems import locations, remote
from acid.io.formats import cells, columnar, delimited, fits, layout, reading, unpacking
from acid.io.formats.layout import Layout
from acid.io.formats.request import Request
from acid.io.formats.rows import Rows
from acid.tuning import tuning

Span = tuple[int, int]
Types = Mapping[str, pa.DataType]

_ONE_ROW_A_LINE = ("csv", "tsv", "text", "no_header", "ecsv", "ipac", "cds", "sextractor")
_TEXT_BYTES, _BINARY_BYTES = 8 << 20, 24 << 20  # in a piece: the allocator can reuse the room of one for the next
_SAMPLE_ROWS = 100
_BATCH_ROWS = 1 << 16
_SEARCH_BYTES = 1 << 16  # for the start of a row
_TEXT_RATIO = 4  # by which text is usually compressed


def suits_pieces(name: str) -> bool:
    """Whether a file of this name may be one that can be read in pieces."""
    kind = reading.format_by_name(name)
    return not formats.name_of(name).compression and kind in (None, "fits", "parquet", *_ONE_ROW_A_LINE)


def version_of(path: UPath) -> remote.Version:
    if not locations.is_local(path):
        return remote.version(path)
    about = os.stat(path.path)
    return remote.Version(f"{about.st_ino}-{about.st_mtime_ns}", about.st_size)


def _opened(path: UPath) -> IO[bytes]:
    return open(path.path, "rb") if locations.is_local(path) else cast(IO[bytes], remote.RangeFile(path, 1))


def _bytes_at(file: IO[bytes], start: int, stop: int) -> bytes:
    file.seek(start)
    return file.read(stop - start)


def _even_spans(start: int, stop: int, count: float) -> list[Span]:
    count = max(1, min(-int(-count // 1), stop - start))
    return list(pairwise(start + (stop - start) * place // count for place in range(count + 1)))


@dataclass(frozen=True)
class TableFile:
    """A file that can only be read whole. Subclasses read spans of one: of its rows, or of its bytes."""

    path: UPath
    request: Request
    size: int  # in bytes, as near as is known to what reading all of it takes
    rows: float
    has_exact_rows: ClassVar[bool] = True

    def spans(self, most_bytes: int) -> list[Span]:
        return [(0, int(self.rows))]

    def read(self, span: Span, types: Types) -> Rows:
        """`types` are those that the columns are to have in the end."""
        return reading.parse(self.path, replace(self.request, types=types))

    def read_quickly(self, span: Span, types: Types, names: Collection[str]) -> Rows | None:
        """Return only the named columns, if there is a quicker way to them. Its errors need not name the right line."""
        return None

    def numbered_before(self, span: Span) -> int:
        """Return what to add to the number of a line or row in this piece, to get its number in the file."""
        return span[0]


@dataclass(frozen=True)
class FitsFile(TableFile):
    table: fits.StoredTable | None = None
    can_be_cut: bool = False

    def spans(self, most_bytes: int) -> list[Span]:
        return _even_spans(0, int(self.rows), self.size / min(most_bytes, _BINARY_BYTES) if self.can_be_cut else 1)

    def read(self, span: Span, types: Types) -> Rows:
        if not (self.table and self.can_be_cut):
            return super().read(span, types)
        with _opened(self.path) as file:
            return self.table.read(file, *span, self.request)


@dataclass(frozen=True)
class ParquetFile(TableFile):
    group_ends: tuple[int, ...] = ()

    def spans(self, most_bytes: int) -> list[Span]:
        """Return runs of small row groups, and parts of those that are far too large."""
        rows_per_byte, spans = self.rows / max(self.size, 1), [(0, 0)]
        for start, stop in pairwise([0, *self.group_ends]):
            if stop - spans[-1][0] <= min(most_bytes, _BINARY_BYTES) * rows_per_byte:
                spans[-1] = (spans[-1][0], stop)
            else:
                spans += _even_spans(start, stop, (stop - start) / max(2 * most_bytes * rows_per_byte, 1))
        return [span for span in spans if span[0] < span[1]] or [(0, 0)]

    def read(self, span: Span, types: Types) -> Rows:
        return self.read_quickly(span, types, None)

    def read_quickly(self, span: Span, types: Types, names: Collection[str] | None) -> Rows:
        (start, stop), starts = span, [0, *self.group_ends]
        groups = [group for group, end in enumerate(self.group_ends) if starts[group] < stop and start < end]
        is_local = locations.is_local(self.path)
        with pa.OSFile(self.path.path) if is_local else _opened(self.path) as source:
            options = {"pre_buffer": not is_local, "buffer_size": 1 << 20, "page_checksum_verification": True}
            file = pq.ParquetFile(source, **options)
            schema = pa.schema(column for column in file.schema_arrow if names is None or column.name in names)
            batches, at = [], starts[groups[0]] if groups else 0
            is_whole = bool(groups) and (at, self.group_ends[groups[-1]]) == span
            size = stop - start if is_whole else min(_BATCH_ROWS, stop - start)
            # Arrow cannot start within a row group, so the rows before the span are decoded and dropped.
            for batch in file.iter_batches(size, groups, schema.names, use_threads=False) if groups else ():
                if at + len(batch) > start:
                    batches.append(batch.select(schema.names)[max(start - at, 0) : stop - at])
                if (at := at + len(batch)) >= stop:
                    break
        table = pa.Table.from_batches(batches) if batches else schema.empty_table()
        return Rows(frames.to_table(table) if schema.names else table, self.request.origin)


@dataclass(frozen=True)
class TextFile(TableFile):
    """A span is of bytes, and has the rows that start in it."""

    has_exact_rows: ClassVar[bool] = False
    heading: bytes = b""  # with enough of the first rows that every piece gets the same layout
    first_row: int = 0  # its offset
    can_be_cut: bool = False
    encoding: str | None = None  # that of the head; a worker must not fall back to another, where no one would see
    layout: Layout | None = None  # of a delimited file
    is_plain: bool = False  # Arrow may be able to read it as it is
    sexagesimal: frozenset[str] = field(default_factory=frozenset)

    def spans(self, most_bytes: int) -> list[Span]:
        return _even_spans(0, self.size, self.size / min(most_bytes, _TEXT_BYTES) if self.can_be_cut else 1)

    def read(self, span: Span, types: Types) -> Rows:
        options = replace(self.request.options, encoding=self.encoding)
        request, lines = replace(self.request, options=options, types=types), self.heading.count(b"\n")
        if not self.can_be_cut:
            return reading.parse(self.path, request)
        rows = reading.parse(self.path, request, self.heading + self._body(span)[1])
        assert rows.lines is not None
        repeated = int(rows.lines.searchsorted(lines, "right"))
        return replace(rows, table=rows.table.slice(repeated), lines=rows.lines[repeated:])

    def read_quickly(self, span: Span, types: Types, names: Collection[str]) -> Rows | None:
        if not self.is_plain:
            return None
        self._refuse_if_cut_short(body := self._body(span)[1])
        return self.as_plain_csv(body, types, names)

    def _refuse_if_cut_short(self, body: bytes) -> None:
        """A row may leave off its empty cells, but one that also lacks its line end is where a copy broke off."""
        assert self.layout
        last = body[body.rfind(b"\n") + 1 :].decode("utf-8", "replace")
        if not last.strip() or last.lstrip().startswith("#") or last.count('"') % 2 or "\r" in last:
            return
        if len(layout.names_in(last, self.layout.separator)) < len(self.layout.names):
            raise RegistryError(
                f"{self.request.origin} ends in the middle of a row: {last!r:.80}",
                "Copy the file again. If it is whole, end its last line.",
            )

    def as_plain_csv(self, body: bytes, types: Types, names: Collection[str]) -> Rows | None:
        assert self.layout
        floats = {name for name in names if types.get(name) == pa.float64()} - self.sexagesimal
        return delimited.read_plain(body, self.layout, replace(self.request, types=types), names, floats)

    def numbered_before(self, span: Span) -> int:
        if not self.can_be_cut:
            return 0
        start, lines = self._body(span)[0], 0
        for part in _even_spans(0, start, start / (16 << 20)):
            with _opened(self.path) as file:
                lines += _bytes_at(file, *part).count(b"\n")
        return lines - self.heading.count(b"\n")

    def _body(self, span: Span) -> tuple[int, bytes]:
        with _opened(self.path) as file:
            if not self.can_be_cut:
                return self.first_row, unpacking.decompressed(file.read())[self.first_row :]
            start, stop = (self._row_start(file, offset) for offset in span)
            return start, _bytes_at(file, start, stop)

    def _row_start(self, file: IO[bytes], offset: int) -> int:
        """Return where the first row at or after an offset starts."""
        if offset <= self.first_row or offset >= self.size:
            return min(max(offset, self.first_row), self.size)
        reach = _SEARCH_BYTES
        while b"\n" not in (ahead := _bytes_at(file, offset - 1, offset + reach)) and offset + reach < self.size:
            reach *= 4
        if b"\n" not in ahead:
            return self.size
        # A quoted cell may hold line ends, so prefer a line that is shaped like a row. A cut that still falls within
        # quotes leaves the piece before it with a quotation that never ends, which is an error.
        lines = list(re.finditer(rb"\n(?=([^\n]*)\n)", ahead)) if b'"' in ahead and self.layout else []
        return offset + next((line.start() for line in lines if self._is_row(line[1])), ahead.index(b"\n"))

    def _is_row(self, line: bytes) -> bool:
        assert self.layout
        found = layout.names_in(line.decode("latin-1").replace("\r", ""), self.layout.separator)
        return line.count(b'"') % 2 == 0 and len(found) == len(self.layout.names)


class Outline(NamedTuple):
    file: TableFile
    sample: Rows  # its first rows


def outline(path: UPath, size: int, request: Request, like: Outline | None = None) -> Outline:
    """Find how to read a file. That takes less work if it has the same header as the file `like`."""
    with reading.explained(path, request), _opened(path) as stored:
        source = unpacking.decompressing(stored)
        head = source.read(len(fits.SIGNATURE))
        kind = reading.format_of(path, head, request)
        can_be_cut = source is stored and (locations.is_local(path) or remote.takes_ranges(path))
        found = None
        if kind == "parquet" and can_be_cut and request.options.table is None:
            found = _parquet(ParquetFile(path, request, size, 0), source)
        elif kind == "fits":
            found = _fits(FitsFile(path, request, size, 0, can_be_cut=can_be_cut), source, like)
        elif kind not in reading.BINARY:
            whole = TextFile(path, request, size * (1 if source is stored else _TEXT_RATIO), 0, can_be_cut=can_be_cut)
            found = _text(whole, head, source, like)
    if found:
        return found
    rows = reading.parse(path, request)
    return Outline(TableFile(path, request, max(size, rows.table.nbytes), rows.table.num_rows), rows)


def _fits(file: FitsFile, source: IO[bytes], like: Outline | None) -> Outline | None:
    if (table := fits.find_table(source, file.request)) is None:
        return None
    file = replace(file, size=table.rows * table.row_bytes, rows=table.rows, table=table)
    if like and isinstance(like.file, FitsFile) and like.file.table and like.file.table.headers == table.headers:
        return Outline(file, replace(like.sample, origin=file.request.origin))
    return Outline(file, table.read(source, 0, min(table.rows, _SAMPLE_ROWS), file.request))


def _parquet(file: ParquetFile, source: IO[bytes]) -> Outline | None:
    stored = pq.ParquetFile(source)
    about, schema = stored.metadata, stored.schema_arrow
    if columnar.is_astropys(schema):  # its columns are not those of its table
        return None
    groups: list[Any] = list(map(about.row_group, range(about.num_row_groups)))
    # Numbers that pack well take far more room once decoded.
    size = max(sum(group.total_byte_size for group in groups), 4 * about.num_rows * about.num_columns)
    file = replace(file, size=size, rows=about.num_rows, group_ends=tuple(accumulate(at.num_rows for at in groups)))
    return Outline(file, Rows(frames.to_table(schema.empty_table()), file.request.origin))


def _text(file: TextFile, head: bytes, rest: IO[bytes], like: Outline | None) -> Outline | None:
    """Return None unless the head shows a table with a row to each line."""
    head += rest.read(tuning().text_head_bytes)
    is_all = not rest.read(1)
    if not is_all:
        head = head[: head.rfind(b"\n") + 1]
        if head.count(b'"') % 2 and b"\n" in head[: head.rfind(b'"')]:  # the cut is within a quoted cell
            head = head[: head.rfind(b"\n", 0, head.rfind(b'"')) + 1]
    if b"\0" in head or re.search(rb"\r(?!\n)", head):  # UTF-16, or the line ends of an old Mac
        return None
    if like and not is_all and (found := _like_plain_csv(file, head, like)):
        return found
    try:
        rows = reading.parse(file.path, file.request, head)
    except AcidError:
        if file.size > _TEXT_RATIO * tuning().whole_file_bytes:  # too large to read only to see the error again
            raise
        return None  # the cut may have been the cause
    if rows.format in _ONE_ROW_A_LINE and rows.lines is not None and len(rows.lines):
        return Outline(_cut_at_lines(file, head, rows, is_all), rows)
    return None


def _like_plain_csv(file: TextFile, head: bytes, like: Outline) -> Outline | None:
    model = like.file
    if not (isinstance(model, TextFile) and model.is_plain and model.can_be_cut == file.can_be_cut):
        return None
    if not head.startswith(model.heading[: model.first_row]) or not model.first_row:
        return None
    file = replace(model, path=file.path, request=file.request, size=max(file.size, len(head) + 1))
    rows = file.as_plain_csv(head[file.first_row :], floats_in(like.sample), like.sample.table.column_names)
    if rows is None or not rows.table.schema.equals(like.sample.table.schema):
        return None
    share = (len(head) - file.first_row) / (file.size - file.first_row)
    return Outline(replace(file, rows=rows.table.num_rows / share), rows)


def _cut_at_lines(file: TextFile, head: bytes, rows: Rows, is_all: bool) -> TextFile:
    assert rows.lines is not None
    repeated = rows.lines[layout.LINES_SEEN] if len(rows.lines) > layout.LINES_SEEN else None
    starts = [0, *islice(_line_ends(head), repeated or rows.lines[0])]
    first_row, size = starts[rows.lines[0] - 1], len(head) if is_all else max(file.size, len(head) + 1)
    file = replace(
        file,
        size=size,
        rows=len(rows.lines) * (size - first_row) / (len(head) - first_row),
        heading=head[: starts[repeated - 1]] if repeated else head,
        first_row=first_row,
        encoding=rows.encoding,
        can_be_cut=file.can_be_cut and (repeated is not None or not is_all),
        sexagesimal=frozenset(name for name in rows.untyped if cells.cast(rows.table[name], pa.float64()) is None),
    )
    if rows.layout is None or rows.encoding != "utf-8" or len(rows.layout.names) != rows.table.num_columns:
        return replace(file, layout=rows.layout)
    # Beside decimal commas, Arrow would take the 1.234 that means a thousand for a number near one.
    has_commas = rows.layout.separator != "," and re.search(rb"\d,\d", file.heading[first_row:])
    return replace(file, layout=rows.layout._replace(names=rows.table.column_names), is_plain=not has_commas)


def floats_in(rows: Rows) -> Types:
    return {column.name: column.type for column in rows.table.schema if column.type == pa.float64()}


def _line_ends(text: bytes) -> Iterator[int]:
    return (found.end() for found in re.finditer(rb"\n", text))
