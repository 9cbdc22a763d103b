"""One Parquet file of a catalog: its columns by name, in the catalog's types."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any, NoReturn, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from upath import UPath

from acid import datatypes
from acid.arrays import Ints, Values
from acid.columns import ROW_ID
from acid.io.filesystems.link import Changed
from acid.io.parquet.casts import as_declared
from acid.io.parquet.coalescing import Encoded, Form, chunks_of
from acid.io.parquet.contents import open_contents
from acid.io.parquet.faults import MISCOUNTED, Mismatch, Naming, explained
from acid.io.parquet.footers import buffer_bytes, footer_of, new_reader, span_of
from acid.io.parquet.pin import Pin
from acid.io.parquet.remote_contents import ANYHOW, Opening, RemoteContents
from acid.io.parquet.steps import Span, Steps
from acid.tables import columns_in, table_of

T = TypeVar("T")
UNREADABLE = (OSError, pa.ArrowException)
_BLAME_ROWS = 1 << 14


class LeafFile:
    def __init__(
        self, root: UPath, path: str, first_id: int = 0, opening: Opening = ANYHOW, pin: Pin | None = None
    ) -> None:
        self._root, self.path, self.first_id, self._pin = root, path, first_id, pin
        self._readers: dict[Hashable, pq.ParquetReader] = {}
        self._open(opening)
        opened_for = self.contents.opening.columns if isinstance(self.contents, RemoteContents) else opening.columns
        if opened_for != opening.columns and not self._leaves.keys() >= set(opening.columns or ()):
            # A server has cut out the columns of another scan of this query.
            self._open(opening._replace(query=f"{opening.query}{opening.columns}"))

    def _open(self, opening: Opening) -> None:
        with Naming(self._root, self.path):
            self.contents = open_contents(self._root, self.path, opening)
            if self._pin:
                self._pin.check(self.contents)
        try:
            # Columns go by index: asked by name, pyarrow skips a missing one, and reads a dot as nesting.
            self._footer = self.metadata, layout, _ = footer_of(self.contents)
        except UNREADABLE as error:
            self.fail(error)
        self._paths, self._leaves = layout.paths, layout.leaves

    def run(self, steps: Steps[T]) -> T:
        """Carry out a read. Its result stands only if the file was not written to meanwhile."""
        try:
            while True:
                self.contents.prefetch(next(steps))
        except StopIteration as end:
            if self.contents.has_changed():
                self.fail(Changed())
            return end.value
        except UNREADABLE as error:
            self.fail(error)
        finally:
            self.contents.finish()

    def fail(self, error: Exception, column: str = "") -> NoReturn:
        """Raise an error that names the file. A file that is being rewritten can fail in any way."""
        cause = Changed() if self.contents.has_changed() else error
        raise explained(cause, self._root, self.path, column) or error from None

    def blame(self, error: Exception, groups: Sequence[int], fields: Sequence[pa.Field]) -> NoReturn:
        """Raise an error that names the first column that fails on its own, as pyarrow does not say which did."""
        for field in fields if not isinstance(error, ConnectionError | Changed | MemoryError) else ():
            try:
                reader = self.reader_for(groups, [])
                rows = sum(map(len, reader.iter_batches(_BLAME_ROWS, groups, self.indices([field]), False)))
                if rows != self._rows_of(groups):
                    raise pa.ArrowInvalid(MISCOUNTED)
            except UNREADABLE as its_own:
                self.fail(its_own, field.name)
        self.fail(error)

    def statistics(self, group: int, name: str) -> Any:
        index = self.flat(name)
        return None if index is None else self.metadata.row_group(group).column(index).statistics

    def lowest_if_sorted(self, name: str) -> int | None:
        """Return the lowest value of an integer column, if the footer shows that the whole file ascends by it."""
        index, ends = self.flat(name), []
        for group in range(self.metadata.num_row_groups):
            keys, known = self.metadata.row_group(group).sorting_columns, self.statistics(group, name)
            if not (keys and keys[0].column_index == index and not keys[0].descending and known and known.has_min_max):
                return None
            ends += [known.min, known.max]
        return ends[0] if ends and ends == sorted(ends) else None

    def read(self, groups: Sequence[int], fields: Sequence[pa.Field]) -> pa.Table:
        return self.run(self.whole(groups, fields))

    def whole(self, groups: Sequence[int], fields: Sequence[pa.Field]) -> Steps[pa.Table]:
        """Read every row of these groups."""
        stored = [field for field in fields if field.name != ROW_ID]
        indices = self.indices(stored)
        if self.contents.is_remote:
            yield self.spans(groups, indices)
        try:
            table = self.reader_for(groups, stored).read_row_groups(groups, indices, use_threads=False)
            if table.num_rows != self._rows_of(groups):
                raise pa.ArrowInvalid(MISCOUNTED)
        except UNREADABLE as error:
            self.blame(error, groups, stored)
        if len(stored) < len(fields):
            table = table.append_column(ROW_ID, self._ids_of(groups))
        if fields and table.schema.equals(pa.schema(fields)):
            return table
        return self.conform(columns_in(table), fields, table.num_rows)

    def encoded(self, fields: Sequence[pa.Field]) -> Steps[Encoded | None]:
        """Read the columns of the only row group, to be decoded with those of other files, if they can be."""
        form = Form(self._footer.layout, tuple(self.indices(fields)), self._dictionaries([0], fields))
        if not (chunks := chunks_of(self._footer, form.leaves)):
            return None
        yield chunks.spans
        return Encoded(form, self.metadata, chunks, self.contents.read(chunks.spans))

    def conform(self, columns: Mapping[str, Values], fields: Sequence[pa.Field], rows: int) -> pa.Table:
        """Return the columns in the order and types of `fields`."""
        declared = {}
        for field in fields:
            try:
                declared[field.name] = as_declared(columns[field.name], field.type)
            except Mismatch as error:
                self.fail(error, field.name)
        return table_of(declared, rows)

    def spans(self, groups: Sequence[int], indices: Sequence[int]) -> list[Span]:
        """Return where these column chunks are in the file."""
        return [span_of(group.column(index)) for group in map(self.metadata.row_group, groups) for index in indices]

    def _rows_of(self, groups: Sequence[int]) -> int:
        whole_file = len(groups) == self.metadata.num_row_groups
        return int(self.metadata.num_rows if whole_file else np.diff(self._starts)[groups].sum())

    def _ids_of(self, groups: Sequence[int]) -> Values:
        if len(groups) == self.metadata.num_row_groups:
            return pa.array(np.arange(self.first_id, self.first_id + self.metadata.num_rows))
        return pa.chunked_array([self.ids(at, np.arange(self.metadata.row_group(at).num_rows)) for at in groups])

    def ids(self, group: int, rows: Ints) -> pa.Array:
        return pa.array(self.first_id + self._starts[group] + rows)

    def locate(self, ids: Ints) -> Iterator[tuple[int, Ints]]:
        """Yield the groups that hold some of these ascending ids, with their rows."""
        starts = self.first_id + self._starts
        for group, (start, stop) in enumerate(pairwise(np.searchsorted(ids, starts).tolist())):
            if start < stop:
                yield group, ids[start:stop] - starts[group]

    @cached_property
    def _starts(self) -> Ints:
        """The row at which each group starts."""
        about = self.metadata
        return np.cumsum([0, *(about.row_group(group).num_rows for group in range(about.num_row_groups))])

    def reader_for(self, groups: Sequence[int], fields: Sequence[pa.Field]) -> pq.ParquetReader:
        """Return a reader, to be used at once, that keeps text as a dictionary where the fields ask for one."""
        encoded, mapped = self._dictionaries(groups, fields), self.contents.mapped()
        if (key := (mapped is None, *encoded)) not in self._readers:
            source = self.contents.for_arrow() if mapped is None else pa.BufferReader(mapped)
            buffer = buffer_bytes(self.contents) if mapped is None else 0
            self._readers[key] = new_reader(source, self.metadata, read_dictionary=encoded, buffer_size=buffer)
        return self._readers[key]

    def _dictionaries(self, groups: Sequence[int], fields: Sequence[pa.Field]) -> tuple[int, ...]:
        wanted = [self.flat(field.name) for field in fields if type(field.type) is pa.DictionaryType]
        return tuple([index for index in wanted if index is not None and not self._has_deltas(groups, index)])

    def _has_deltas(self, groups: Sequence[int], index: int) -> bool:
        """pyarrow cannot decode such text straight into a dictionary."""
        chunks = (self.metadata.row_group(group).column(index) for group in groups)
        return any(encoding.startswith("DELTA") for chunk in chunks for encoding in chunk.encodings)

    def flat(self, name: str) -> int | None:
        indices = self._leaves.get(name, ())
        return indices[0] if len(indices) == 1 and len(self._paths[indices[0]]) == 1 else None

    def indices(self, fields: Sequence[pa.Field]) -> list[int]:
        """Return the leaf columns that store the fields. None stores the row id."""
        indices = []
        for field in fields:
            if field.name == ROW_ID:
                continue
            if not (leaves := self._leaves.get(field.name)):
                self.fail(Mismatch(f"it has no column {field.name!r}"))
            if len(leaves) > 1 and (parts := {part.name for part in datatypes.subfields(field.type)}):
                depth = slice(1, 2) if pa.types.is_struct(field.type) else slice(1, None)
                leaves = [index for index in leaves if not parts.isdisjoint(self._paths[index][depth])]
                if not leaves:
                    self.fail(Mismatch(f"it has none of the fields {sorted(parts)}"), field.name)
            indices += leaves
        return indices
