"""Some rows of one row group, by the cheapest way to them."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa

from acid import datatypes
from acid.arrays import Ints, Values, frozen, ints, whole
from acid.columns import ROW_ID
from acid.io.parquet import cursors
from acid.io.parquet.cache import Cache
from acid.io.parquet.cursors import Cursor
from acid.io.parquet.footers import new_reader
from acid.io.parquet.leaf import UNREADABLE, LeafFile
from acid.io.parquet.pages.index import PageBounds, PageIndex
from acid.io.parquet.pages.nested import assemble, can_assemble
from acid.io.parquet.pages.payoff import pays_to_find_pages
from acid.io.parquet.pages.selective import Numbers, decode_selected, numbers_in
from acid.io.parquet.pages.skipping import MISPLACED, PageDecoder, Selection, read_pages, select
from acid.io.parquet.steps import Span, Steps, together
from acid.tables import columns_in
from acid.tuning import tuning

_BATCH_ROWS, _BATCH_BYTES = 1 << 17, 16 << 20
_LARGE_BATCHES = 4  # in a group whose slices are worth reading in one pass
_LONG_BATCHES = 16  # in a group of which even one whole column is too much for a slice's task
_SMALLEST_BUFFER = 1 << 18
_ENTRY_BYTES = 500
_batch_bounds: Cache[PageBounds] = Cache(4 << 20)


class RowGroup:
    def __init__(self, file: LeafFile, number: int, slicing: str = "") -> None:
        """`slicing` names the scan, if its tasks each read a slice of the file."""
        self._file, self.number, self._slicing = file, number, slicing
        self._about, self._is_remote = file.metadata.row_group(number), file.contents.is_remote
        self._index = PageIndex(file.contents, file.metadata, number)
        self.rows: int = self._about.num_rows
        self.is_long = bool(slicing) and self.rows > _LONG_BATCHES * _BATCH_ROWS

    def has_small_dictionary(self, field: pa.Field) -> bool:
        """Whether text is stored as small numbers into a dictionary."""
        if field.type != pa.string() or (index := self._file.flat(field.name)) is None:
            return False
        chunk = self._about.column(index)
        is_text = chunk.physical_type == "BYTE_ARRAY"
        return bool(
            is_text
            and chunk.has_dictionary_page
            and chunk.total_uncompressed_size < tuning().dictionary_value_bytes * chunk.num_values
        )

    def finds_pages(self, values: int) -> bool:
        """Whether to look for the wanted pages of a column with so many values."""
        return self._is_remote or self.is_long or pays_to_find_pages(values)

    def batches(self) -> Ints:
        """Return the first row of each batch, and the row after its last."""
        starts = np.arange(0, self.rows, _BATCH_ROWS)
        return np.column_stack([starts, np.append(starts[1:], self.rows)])

    def stored_bytes(self, fields: Sequence[pa.Field], rows: int) -> float:
        """Estimate what so many rows of these columns take in the file."""
        chunks = map(self._about.column, self._file.indices(fields))
        return sum(chunk.total_compressed_size for chunk in chunks) * rows / max(self.rows, 1)

    def index_spans(self, fields: Sequence[pa.Field], bounded: Sequence[str]) -> list[Span]:
        """Return the bytes of the page index that it takes to bound some flat columns, and then to read `fields`."""
        flat = [index for index in map(self._file.flat, bounded) if index is not None]
        return self._index.spans(self._file.indices(fields), flat)

    def page_spans(self, fields: Sequence[pa.Field], rows: Ints) -> Steps[list[Span]]:
        """Return the bytes that it takes to read the ascending `rows`, as far as the page index shows them."""
        stored = [field for field in fields if field.name != ROW_ID]
        indexed = [field for field in stored if all(map(self._index.is_stored, self._file.indices([field])))]
        selections = yield from together([self._select(field, frozen(rows)) for field in indexed])
        return [span for leaves in selections for chosen in leaves for span in chosen.spans()]

    def page_bounds(self, name: str) -> Steps[PageBounds | None]:
        """Read the column index of a flat column."""
        index = self._file.flat(name)
        return None if index is None else (yield from self._index.bounds(index))

    def batch_bounds(self, field: pa.Field) -> PageBounds:
        """Find the least and greatest integer in each batch by reading them. The first slice does so for the others."""
        key = self._slicing, self._file.path, self.number, field.name
        if (found := _batch_bounds.get(key)) is not None:
            return found
        columns = (ints(self._file.run(self.read([field], np.arange(*batch)))[0]) for batch in self.batches())
        ends = np.array([(values.min(), values.max()) for values in columns])
        return _batch_bounds.put(key, PageBounds(self.batches(), *ends.T), 2 * ends.nbytes + _ENTRY_BYTES)

    def read(self, fields: Sequence[pa.Field], rows: Ints | None = None) -> Steps[pa.Table]:
        """Read the ascending `rows`, or all."""
        if rows is None or (len(rows) == self.rows and not self._slicing):
            return (yield from self._file.whole([self.number], fields))
        columns = {field.name: self._file.ids(self.number, rows) for field in fields if field.name == ROW_ID}
        stored = [field for field in fields if field.name != ROW_ID]
        if self._is_remote or self._slicing or len(rows) < tuning().skipping_share * (rows[-1] + 1):
            columns |= yield from self._from_pages(stored, frozen(rows))
        if rest := [field for field in stored if field.name not in columns]:
            columns |= columns_in((yield from self._from_start(rest, rows)))
        return self._file.conform(columns, fields, len(rows))

    def _from_pages(self, fields: Sequence[pa.Field], rows: Ints) -> Steps[dict[str, Values]]:
        """Read columns from only the pages that hold the rows. Leave out those for which that cannot pay."""
        selections = yield from together([self._select(field, rows) for field in fields])
        is_sparse, singly, reads = len(rows) < tuning().sparse_share * (int(rows[-1]) + 1), [], []
        for field, chosen in zip(fields, selections, strict=True):
            if chosen and is_sparse and (numbers := self._numbers(field, chosen[0])):
                singly.append((field, chosen[0], numbers))
            elif chosen and (self._is_remote or self.is_long or _leaves_out_many(chosen, rows)):
                reads.append(self._by_pyarrow(field, chosen, rows))
        found = yield from together([self._singly(singly, rows), *reads])
        return {name: values for columns in found for name, values in columns.items()}

    def _select(self, field: pa.Field, rows: Ints) -> Steps[list[Selection]]:
        """Choose the pages of each of a column's leaves, or of none if that cannot be done."""
        leaves = self._file.indices([field])
        chunks = list(map(self._about.column, leaves))
        if len(leaves) > 1 and not can_assemble(field.type):
            return []
        if not self.finds_pages(max(chunk.num_values for chunk in chunks)):
            return []
        try:
            reads = [self._boundaries(leaf, int(rows[-1])) for leaf in leaves]
            boundaries = (yield from together(reads)) if len(reads) > 1 else [(yield from reads[0])]
        except UNREADABLE as error:
            self._file.fail(error, field.name)
        chosen = [select(chunk, each, rows) for chunk, each in zip(chunks, boundaries, strict=True) if each is not None]
        return chosen if len(chosen) == len(leaves) else []

    def _boundaries(self, leaf: int, last_row: int) -> Steps[Ints | None]:
        if (indexed := (yield from self._index.boundaries(leaf))) is not None:
            return indexed
        # The headers of a list's pages do not say where its rows start.
        can_walk = not self._in_list(leaf) and self._about.column(leaf).num_values == self.rows and not self.is_long
        return (yield from self._index.walk(leaf, last_row)) if can_walk else None

    def _in_list(self, leaf: int) -> bool:
        return bool(self._file.metadata.schema.column(leaf).max_repetition_level)

    def _numbers(self, field: pa.Field, chosen: Selection) -> Numbers | None:
        if not datatypes.is_number(field.type) or (leaf := self._file.flat(field.name)) is None:
            return None
        return numbers_in(chosen.about, self._file.metadata.schema.column(leaf))

    def _singly(self, columns: Sequence[tuple[pa.Field, Selection, Numbers]], rows: Ints) -> Steps[dict[str, Values]]:
        """Take numbers one by one. pyarrow reads any column for which that fails, and says what is wrong with it."""
        arrays = yield from decode_selected(self._file.contents, [column[1:] for column in columns], rows)
        found, reads = {}, []
        for (field, chosen, _), values in zip(columns, arrays, strict=True):
            found[field.name] = values
            reads += [self._by_pyarrow(field, [chosen], rows)] if values is None else []
        for again in (yield from together(reads)):
            found |= again
        return found

    def _by_pyarrow(self, field: pa.Field, chosen: Sequence[Selection], rows: Ints) -> Steps[dict[str, Values]]:
        leaves = self._file.indices([field])
        try:
            parts = yield from together(self._leaf(*each, rows) for each in zip(leaves, chosen, strict=True))
            return {field.name: parts[0] if len(parts) == 1 else assemble(list(map(whole, parts)))}
        except UNREADABLE as error:
            self._file.fail(error, field.name)

    def _leaf(self, leaf: int, chosen: Selection, wanted: Ints) -> Steps[Values]:
        in_list, places = self._in_list(leaf), chosen.places(wanted)
        pages = yield from read_pages(self._file.contents, chosen, in_list)
        rows = int(chosen.rows if in_list else places[-1] + 1)
        cursor = Cursor(self._decoder.batches(self.number, leaf, pages, min(self._batch_rows([leaf]), rows + in_list)))
        values = cursor.take(places)[0]
        if in_list and cursor.count() != rows:  # only decoding shows how many rows the pages of a list hold
            raise pa.ArrowInvalid(MISPLACED)
        return values

    @cached_property
    def _decoder(self) -> PageDecoder:
        return PageDecoder(self._file.contents.size, self._file.metadata)

    def _batch_rows(self, indices: Sequence[int]) -> int:
        return min(_BATCH_ROWS, max(1, _BATCH_BYTES * self.rows // max(self._decoded_bytes(indices), 1)))

    def _decoded_bytes(self, indices: Sequence[int]) -> int:
        return sum(self._about.column(index).total_uncompressed_size for index in indices)

    def _from_start(self, fields: Sequence[pa.Field], rows: Ints) -> Steps[pa.Table]:
        """Decode a batch at a time, which stays in the processor's cache, and stop after the last row."""
        groups, indices = [self.number], self._file.indices(fields)
        size = self._batch_rows(indices)
        resumes = self.is_long or (self._slicing and self._decoded_bytes(indices) > _LARGE_BATCHES * _BATCH_BYTES)
        if self._is_remote and not resumes:  # the reader asks for the rest, should the last row lie further on
            spans, needed = self._file.spans(groups, indices), int(rows[-1]) + 1
            yield [(at, min(at + (end - at) * needed // self.rows + _SMALLEST_BUFFER, end)) for at, end in spans]
        try:
            if resumes:
                return self._resumed(indices, size, rows)
            if self._is_remote:
                reader = new_reader(self._file.contents.for_arrow(), self._file.metadata, buffer_size=_SMALLEST_BUFFER)
            else:
                reader = self._file.reader_for(groups, fields)
            batches = -(-int(rows[-1] + 1) // size)  # of equal size, so that the last ends near the last row
            size = -(-int(rows[-1] + 1) // batches)
            return Cursor(reader.iter_batches(size, groups, indices, use_threads=False)).take(rows)
        except UNREADABLE as error:
            self._file.blame(error, groups, fields)

    def _resumed(self, indices: list[int], size: int, rows: Ints) -> pa.Table:
        """Carry on from where the task of an earlier slice stopped."""
        version = None if self._is_remote else self._file.contents.version
        reading = self._slicing, self._file.path, version, *indices
        cursor = cursors.resume(reading, self.number, rows[0]) or Cursor(self._streamed(indices, size))
        table = cursor.take(rows)
        if cursor.row + size < self.rows:
            cursors.park(reading, self.number, cursor)
        return table

    def _streamed(self, indices: list[int], rows: int) -> Iterator[pa.RecordBatch]:
        """Yield batches from a reader of its own, which never holds a whole column chunk."""
        source, buffer = self._file.contents.for_arrow(streaming=True), _BATCH_BYTES // len(indices)
        reader = new_reader(source, self._file.metadata, buffer_size=max(buffer, _SMALLEST_BUFFER))
        yield from reader.iter_batches(rows, [self.number], indices, use_threads=False)


def _leaves_out_many(chosen: Sequence[Selection], rows: Ints) -> bool:
    """Whether stopping after the last row would still decode many pages for nothing."""
    return bool(min(each.rows for each in chosen) <= tuning().skipping_share * rows[-1])
