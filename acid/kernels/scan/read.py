"""Reading a partition's rows from a catalog's files, decoding as little as its filters allow."""

import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, groupby
from typing import NamedTuple

import pyarrow as pa
from upath import UPath

from acid.arrays import Ints, Values, distinct
from acid.columns import OWN, ROW_ID, SKY_ORDER, HealpixColumn
from acid.errors import ExecutionError
from acid.io.filesystems import locations, storage
from acid.io.parquet.coalescing import Form
from acid.io.parquet.faults import Naming
from acid.io.parquet.leaf import LeafFile
from acid.io.parquet.pages import selective
from acid.io.parquet.pin import Pin
from acid.io.parquet.remote_contents import Opening
from acid.io.parquet.row_group import RowGroup
from acid.io.parquet.steps import together
from acid.kernels.expr.evaluate import evaluate, keep
from acid.kernels.scan import small_files
from acid.kernels.scan.narrowing import Narrowing, Top
from acid.kernels.scan.small_files import SmallFile
from acid.kernels.scan.statistics import rules_out
from acid.kernels.scan.turns import turns
from acid.plan.expr import Expr, Literal, column, columns_of, functions, literal
from acid.sky import ranges
from acid.sky.ranges import Ranges
from acid.tables import concat, empty, only, repeated, table_of
from acid.tuning import tuning

TILE_ID_BITS = 36
ROW_ID_FIELD = pa.field(ROW_ID, pa.int64())
_MANY_FILES = 16
_NOT_OWN = literal(False)


class Leaf(NamedTuple):
    """A pixel's file, or directory of files, and the tests that its rows must pass."""

    path: str
    terms: tuple[Expr, ...] = ()
    tile: int = -1  # its number in the catalog, which numbers its rows; a margin's rows get negative ones
    slicing: str = ""  # a name that the tasks of one scan share, if each reads a slice of this pixel
    own: Expr = _NOT_OWN  # which of its rows belong to the partition, for the column OWN
    readers: int = 1  # the times that the query opens it, if it is remote


@dataclass(frozen=True)
class Reading:
    root: UPath
    columns: tuple[str, ...]
    fields: Mapping[str, pa.Field]  # of those columns, and of all that a term can use
    healpix: HealpixColumn | None
    index: Expr  # a row's order-29 pixel
    limit: int | None = None
    pin: Pin | None = None
    top: Top | None = None
    # Readings with the same name share what they fetch of a remote file.
    query: str = field(default_factory=lambda: uuid.uuid4().hex, compare=False, repr=False)

    def opening(self, is_selective: bool, files: int) -> Opening:
        """A longer tail saves the round trip for the page index. With many files, its bytes would cost more."""
        stored = tuple(sorted(self.fields.keys() - {OWN, ROW_ID, SKY_ORDER}))
        opening = Opening(self.query, stored or None)
        return opening._replace(tail=tuning().indexed_tail_bytes) if is_selective and files <= _MANY_FILES else opening

    def fields_for(self, terms: tuple[Expr, ...]) -> list[pa.Field]:
        tested = sorted(columns_of(*terms).difference(self.columns)) if terms else []
        return [self.fields[name] for name in (*self.columns, *tested)]

    def stored_for(self, derived: Mapping[str, Expr]) -> "Reading":
        """Return the reading of the stored columns, with those that the `derived` ones are computed from."""
        names = [*(name for name in self.columns if name not in derived), *sorted(columns_of(*derived.values()))]
        return replace(self, columns=tuple(dict.fromkeys(names))) if derived else self


class _Piece(NamedTuple):
    rows: pa.Table | SmallFile
    untested: tuple[Expr, ...] = ()

    def kind(self) -> tuple[tuple[Expr, ...], Form | None]:
        """Consecutive pieces of one kind are decoded and filtered together."""
        return self.untested, self.rows.encoded.form if isinstance(self.rows, SmallFile) else None


def read(spec: Reading, leaves: Sequence[Leaf], sky: Ranges | None) -> pa.Table:
    """Return the rows of the leaves that pass their terms. Rows outside `sky` may be left out."""
    with of_one_table(spec, leaves):
        return _read(spec, leaves, sky)


@contextmanager
def of_one_table(spec: Reading, leaves: Sequence[Leaf]) -> Iterator[None]:
    """Raise after a read, or in place of its error, if the table was replaced since the query began."""
    try:
        yield
    finally:
        turns.give_up()
        if spec.pin and leaves:
            with Naming(spec.root, leaves[0].path):
                spec.pin.check_table()


def _read(spec: Reading, leaves: Sequence[Leaf], sky: Ranges | None) -> pa.Table:
    is_selective = sky is not None or spec.limit is not None or any(leaf.terms for leaf in leaves)
    opening = spec.opening(is_selective, len(leaves))
    if spec.limit is None:
        by_leaf = storage.each(spec.root, lambda leaf: list(_pieces(spec, leaf, sky, opening)), leaves)
        if sky is not None and not locations.is_local(spec.root):
            selective.load_kernels()  # while the footers are on their way
        table = _joined(spec, _tables(spec, chain.from_iterable(by_leaf)))
        # Many small pieces would be put together again by every later step that takes rows from them.
        return table.combine_chunks() if min(len(leaves), table[0].num_chunks) > _MANY_FILES else table
    ahead: Iterator[pa.Table] = (piece.rows for leaf in leaves for piece in _pieces(spec, leaf, sky, opening))
    tables, missing = [], spec.limit
    while missing and (table := next(ahead, None)) is not None:
        tables.append(table.slice(0, missing))
        missing -= tables[-1].num_rows
    return _joined(spec, tables)


def _tables(spec: Reading, pieces: Iterable[_Piece]) -> Iterator[pa.Table]:
    """Decode and filter whatever has not been yet."""
    for (terms, form), run in groupby(pieces, _Piece.kind):
        rows = (piece.rows for piece in run)
        for table in small_files.tables(rows, spec.fields_for(terms)) if form else [concat(list(rows))]:
            yield only(keep(table, terms), spec.columns)


def _joined(spec: Reading, tables: Iterable[pa.Table]) -> pa.Table:
    return concat(list(tables) or [empty(spec.fields_for(()))])


def fetch(ids: Ints, spec: Reading, leaves: Sequence[Leaf]) -> pa.Table:
    """Return the rows that have these ascending ids."""
    fields, tiles = spec.fields_for(()), set(distinct(ids >> TILE_ID_BITS).tolist())
    spec, opening = replace(spec, fields={**spec.fields, ROW_ID: ROW_ID_FIELD}), spec.opening(True, len(tiles))
    is_wanted = (functions.in_values(column(ROW_ID_FIELD), pa.array(ids)),)

    def pieces(leaf: Leaf) -> Iterator[_Piece]:
        for file in files_of(spec, leaf, opening):
            if small := _small_file(spec, leaf._replace(terms=()), file, opening):
                yield _Piece(small, is_wanted)
                continue
            turns.give_up()
            derived = _derived(spec, leaf, file)
            stored = spec.stored_for(derived).fields_for(())
            reads = together(RowGroup(file, at).read(stored, rows) for at, rows in file.locate(ids))
            yield from (_Piece(with_derived(table, derived, fields)) for table in file.run(reads))

    with of_one_table(spec, wanted := [leaf for leaf in leaves if leaf.tile in tiles]):
        by_leaf = storage.each(spec.root, lambda leaf: list(pieces(leaf)), wanted)
        rows = _joined(spec, _tables(spec, chain.from_iterable(by_leaf)))
    if len(rows) != len(ids):
        raise ExecutionError(f"{locations.printable(spec.root)} changed while it was read.", "Run the query again.")
    return rows


def files_of(spec: Reading, leaf: Leaf, opening: Opening) -> Iterator[LeafFile]:
    with Naming(spec.root, leaf.path):
        paths = storage.files_of(spec.root, leaf.path)
    first_id, opening = leaf.tile << TILE_ID_BITS, opening._replace(readers=leaf.readers)
    for path in paths:
        yield (file := LeafFile(spec.root, path, first_id, opening, spec.pin))
        first_id += file.metadata.num_rows


def _derived(spec: Reading, leaf: Leaf, file: LeafFile) -> dict[str, Expr]:
    """Return the expressions for the wanted columns that no file stores."""
    derived = {OWN: leaf.own} if OWN in spec.columns else {}
    if SKY_ORDER in spec.columns:
        lowest = _lowest_index(spec, leaf, file)
        derived[SKY_ORDER] = spec.index if lowest is None else literal(lowest)
    return derived


def _lowest_index(spec: Reading, leaf: Leaf, file: LeafFile) -> int | None:
    """Return the HEALPix index of a pixel's first row, if the footer shows that its rows are in sky order."""
    exact = spec.healpix.name if spec.healpix and spec.healpix.order == ranges.MAX_ORDER else None
    return file.lowest_if_sorted(exact) if exact and not leaf.path.endswith("/") else None


def with_derived(table: pa.Table, derived: Mapping[str, Expr], fields: Sequence[pa.Field]) -> pa.Table:
    def values(name: str) -> Values:
        expr = derived.get(name)
        if isinstance(expr, Literal):
            return repeated(expr.scalar, table.num_rows)
        return table[name] if expr is None else evaluate(expr, table)

    return table_of({each.name: values(each.name) for each in fields}, table.num_rows) if derived else table


def _pieces(spec: Reading, leaf: Leaf, sky: Ranges | None, opening: Opening) -> Iterator[_Piece]:
    for file in files_of(spec, leaf, opening):
        if small := _small_file(spec, leaf, file, opening):
            yield _Piece(small, leaf.terms)
            continue
        turns.give_up()
        derived = _derived(spec, leaf, file)
        for table, untested in _stored_pieces(spec.stored_for(derived), leaf, file, sky):
            yield _Piece(with_derived(table, derived, spec.fields_for(untested)), untested)


def _small_file(spec: Reading, leaf: Leaf, file: LeafFile, opening: Opening) -> SmallFile | None:
    """Read a file's columns without decoding them, if it is small and nothing in it can be skipped."""
    if spec.limit is not None or leaf.slicing or file.metadata.num_row_groups != 1 or OWN in spec.columns:
        return None
    fields, statistics = small_files.stored(spec.fields_for(leaf.terms)), partial(file.statistics, 0)
    if not (fields and _is_small(file, fields)) or any(rules_out(term, statistics) for term in leaf.terms):
        return None
    if not file.contents.is_remote:
        turns.take()
    lowest = _lowest_index(spec, leaf, file) if SKY_ORDER in spec.columns else 0
    if lowest is None or not (encoded := file.run(file.encoded(fields))):
        return None
    return SmallFile(encoded, file.first_id, lowest, partial(LeafFile, spec.root, file.path, 0, opening, spec.pin))


def _stored_pieces(spec: Reading, leaf: Leaf, file: LeafFile, sky: Ranges | None) -> Iterator[_Piece]:
    fields = spec.fields_for(leaf.terms)
    count, small = file.metadata.num_row_groups, _is_small(file, fields)
    near = None if small and count == 1 else sky  # which is why this file was chosen
    narrowing = Narrowing(file, spec.columns, spec.fields, leaf.terms, spec.healpix, near, spec.limit, spec.top)
    if not narrowing.groups:
        return
    if spec.limit is None and not leaf.slicing and (small or not narrowing.is_selective):
        yield _Piece(file.read(narrowing.groups, fields), leaf.terms)
    else:
        yield from map(_Piece, narrowing.tables(leaf.slicing))


def _is_small(file: LeafFile, fields: Sequence[pa.Field]) -> bool:
    """Whether choosing rows would take longer than reading them all."""
    about, limits = file.metadata, tuning()
    if file.contents.is_remote:
        spans = file.spans(range(about.num_row_groups), file.indices(fields))
        return sum(stop - start for start, stop in spans) < limits.remote_whole_bytes
    few_rows = 0 < about.num_rows < limits.small_file_rows
    return bool(few_rows and about.row_group(0).total_byte_size < limits.small_file_bytes)
