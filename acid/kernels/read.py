"""Reading a unit's rows from a catalog's files, decoding as little as its filters allow."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from upath import UPath

from acid.arrays import ints
from acid.catalog import storage
from acid.catalog.sources import HealpixColumn, Position
from acid.kernels.evaluate import evaluate, keep, passing
from acid.kernels.keys import index_rows
from acid.kernels.leaf import LeafFile, naming
from acid.kernels.statistics import rules_out
from acid.kernels.tables import columns_in, concat, empty, only, table_of, take
from acid.plan.expr import Expr, columns_of
from acid.sky import ranges
from acid.sky.ranges import Ranges

_SMALL_FILE_ROWS = 50_000  # cheaper to decode whole, and filter together with its neighbours
_SMALL_FILE_BYTES = 8 << 20


class Leaf(NamedTuple):
    """A pixel's file, or directory of files, and the tests that its rows must pass."""

    path: str
    terms: tuple[Expr, ...] = ()


@dataclass(frozen=True)
class Reading:
    root: UPath
    columns: tuple[str, ...]
    fields: Mapping[str, pa.Field]  # of those columns, and of all that a term can use
    healpix: HealpixColumn | None
    limit: int | None = None


class _Piece(NamedTuple):
    table: pa.Table
    untested: tuple[Expr, ...] = ()


def read(spec: Reading, leaves: Sequence[Leaf], sky: Ranges | None = None) -> pa.Table:
    """Row groups that lie outside `sky` are not needed."""
    tables = [empty(spec.fields[name] for name in spec.columns)]
    pieces = (piece for leaf in leaves for piece in _pieces(spec, leaf, sky))
    if spec.limit is None:
        for terms, run in groupby(pieces, key=lambda piece: piece.untested):
            tables.append(only(keep(concat([piece.table for piece in run]), terms), spec.columns))
        return concat(tables)
    missing = spec.limit
    while missing and (piece := next(pieces, None)):
        tables.append(piece.table.slice(0, missing))
        missing -= tables[-1].num_rows
    return concat(tables)


def _pieces(spec: Reading, leaf: Leaf, sky: Ranges | None) -> Iterator[_Piece]:
    with naming(spec.root, leaf.path):
        paths = storage.files_of(spec.root, leaf.path)
    for path in paths:
        file = LeafFile(spec.root, path)
        groups = [group for group in range(file.metadata.num_row_groups) if _may_help(spec, file, group, leaf, sky)]
        if not groups:
            continue
        if spec.limit is None and (not leaf.terms or _is_small(file)):
            names = dict.fromkeys([*spec.columns, *sorted(columns_of(*leaf.terms))])
            yield _Piece(file.read(groups, [spec.fields[name] for name in names]), leaf.terms)
        else:
            yield from (_Piece(table) for group in groups if (table := _survivors(spec, file, group, leaf.terms)))


def _is_small(file: LeafFile) -> bool:
    about = file.metadata
    return bool(about.num_rows < _SMALL_FILE_ROWS and about.row_group(0).total_byte_size < _SMALL_FILE_BYTES)


def _may_help(spec: Reading, file: LeafFile, group: int, leaf: Leaf, sky: Ranges | None) -> bool:
    if sky is not None and spec.healpix:
        known = file.statistics(group, spec.healpix.name)
        if known is not None and known.has_min_max and not known.null_count and known.min >= 0:
            span = np.array([[known.min, known.max + 1]]) << ranges.shift(spec.healpix.order)
            if not len(ranges.overlaps(span, sky)[0]):
                return False
    return not any(rules_out(term, partial(file.statistics, group)) for term in leaf.terms)


def _survivors(spec: Reading, file: LeafFile, group: int, terms: tuple[Expr, ...]) -> pa.Table | None:
    """Decode the tested columns first, and the rest only as far as rows pass."""
    tested = file.read([group], [spec.fields[name] for name in columns_of(*terms)])
    rows = passing(tested, terms)[: spec.limit] if terms else np.arange(min(tested.num_rows, spec.limit or 0))
    if not len(rows):
        return None
    have = columns_in(tested)
    rest = file.read_rows(group, [spec.fields[name] for name in spec.columns if name not in have], rows)
    return table_of({name: take(have[name], rows) if name in have else rest[name] for name in spec.columns}, len(rows))


def read_each(spec: Reading, leaves: Sequence[Leaf]) -> dict[str, pa.Table]:
    return {leaf.path: read(spec, [leaf]) for leaf in leaves}


def with_borders(table: pa.Table, borders: Sequence[Mapping[str, pa.Table]], paths: Sequence[str]) -> pa.Table:
    """Add the border rows of the pixels at `paths`."""
    by_path = {path: border for batch in borders for path, border in batch.items()}
    return concat([table, *(by_path[path] for path in paths)])


@dataclass(frozen=True)
class MarginReading:
    reading: Reading  # of the margin's own files
    terms: tuple[Expr, ...]
    position: Position
    index: Expr  # a row's order-29 pixel, as the catalog's own tiling has it


def with_margin(table: pa.Table, spec: MarginReading, leaves: Sequence[Leaf], already: Ranges) -> pa.Table:
    """Add the margins' rows, but not those from the sky `already` read, and none twice."""
    if not leaves:
        return table
    names = {*spec.reading.columns, *spec.position, *columns_of(spec.index, *spec.terms)}
    everything = replace(spec.reading, columns=tuple(names))
    pieces = [[piece.table for piece in _pieces(everything, leaf, None)] for leaf in leaves]
    if not any(pieces):
        return table
    rows = concat([piece for of_leaf in pieces for piece in of_leaf])
    source = np.repeat(np.arange(len(leaves)), [sum(map(len, of_leaf)) for of_leaf in pieces])
    outside = np.flatnonzero(~ranges.contains(already, ints(evaluate(spec.index, rows).fill_null(-1))))
    rows, source = take(rows, outside), source[outside]
    # A margin that holds one row at a position holds all that are there, so the first to do so speaks for it.
    places, first = index_rows([rows[name] for name in spec.position], rows.num_rows)
    rows = take(rows, np.flatnonzero(source == source[first][places.codes]))
    return concat([table, only(keep(rows, spec.terms), spec.reading.columns)])
