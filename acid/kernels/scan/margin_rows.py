"""Adding the rows just outside a partition, from the neighbouring pixels or from a margin cache."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from upath import UPath

from acid.arrays import Ints, distinct, floats, ints
from acid.catalog.sources import Tiles
from acid.columns import OWN, ROW_ID, SKY_ORDER, Position
from acid.io.filesystems import storage
from acid.io.parquet.pin import Pin
from acid.kernels.expr.evaluate import evaluate, keep
from acid.kernels.scan.read import ROW_ID_FIELD, TILE_ID_BITS, Leaf, Reading, read, with_derived
from acid.kernels.sort.ordering import changes
from acid.plan.expr import Expr, columns_of, functions, literal
from acid.sky import healpix, ranges
from acid.sky.ranges import Ranges
from acid.tables import concat, only, take


def read_each(spec: Reading, leaves: Sequence[Leaf], sky: Ranges | None = None) -> dict[str, pa.Table]:
    return dict(storage.each(spec.root, lambda leaf: (leaf.path, read(spec, [leaf], sky)), leaves))


def with_neighbours(table: pa.Table, rows: Sequence[Mapping[str, pa.Table]], paths: Sequence[str]) -> pa.Table:
    """Add the rows that were read along the edges of the pixels at `paths`."""
    by_path = {path: edge for batch in rows for path, edge in batch.items()}
    return concat([table, *(by_path[path] for path in paths)])


@dataclass(frozen=True)
class MarginReading:
    catalog: Reading
    root: UPath  # of the margin cache
    pin: Pin
    terms: tuple[Expr, ...]
    position: Position
    index: Expr  # a row's order-29 pixel, as the catalog's own tiling has it


class Surroundings(NamedTuple):
    """The sky that a partition wants margin rows from, and the catalog's pixels there that it has not read."""

    sky: Ranges
    tiles: Tiles
    numbers: Ints  # of those tiles in the catalog


def with_margin(
    table: pa.Table, spec: MarginReading, leaves: Sequence[Leaf], already: Ranges, around: Surroundings | None
) -> pa.Table:
    """Add the rows of the margin files, once each, except those from the sky that is `already` read.

    `around` is given when the rows need ids.
    """
    if not leaves:
        return table
    catalog = spec.catalog
    derived = {
        name: expr for name, expr in ((OWN, literal(False)), (SKY_ORDER, catalog.index)) if name in catalog.columns
    }
    names = {*catalog.stored_for(derived).columns, *spec.position, *columns_of(spec.index, *spec.terms)}
    stored = replace(catalog, columns=(*names, *{ROW_ID} - names), fields={**catalog.fields, ROW_ID: ROW_ID_FIELD})
    rows = read(replace(stored, root=spec.root, pin=spec.pin), leaves, None)
    file = ints(rows[ROW_ID]) >> TILE_ID_BITS
    wanted = ~ranges.contains(already, index := _index(rows, spec))
    # Several margin files can repeat a position. Each has all of its rows, so keep those of the first file only.
    shared, starts = _by_position(rows, index, np.flatnonzero(wanted), spec)
    wanted[shared] = file[shared] == np.repeat(file[shared[starts[:-1]]], np.diff(starts))
    rows = keep(take(rows, np.flatnonzero(wanted)), spec.terms)
    if around and wanted[shared].sum() > len(starts) - 1:
        rows = _in_stored_order(rows, spec, stored, around)
    return concat([table, only(with_derived(rows, derived, catalog.fields_for(())), catalog.columns)])


def _index(rows: pa.Table, spec: MarginReading) -> Ints:
    return ints(evaluate(spec.index, rows).fill_null(-1))


def _by_position(rows: pa.Table, index: Ints, among: Ints, spec: MarginReading) -> tuple[Ints, Ints]:
    """Return the few rows that share their order-29 pixel, position by position, and where each position starts."""
    among = among[np.argsort(index[among], kind="stable")]
    repeats = np.flatnonzero(np.diff(index[among]) == 0)
    shared = among[distinct(np.append(repeats, repeats + 1))]
    keys = [*((floats(take(rows[name], shared)) + 0.0).view(np.int64) for name in spec.position), index[shared]]
    order = np.lexsort(keys)
    return shared[order], changes(keys, order, np.array([0, len(shared)]))


def _in_stored_order(rows: pa.Table, spec: MarginReading, stored: Reading, around: Surroundings) -> pa.Table:
    """Replace the rows that share a position by the catalog's own.

    Such rows are told apart by their order in the catalog, which a margin cache need not keep.
    """
    assert ROW_ID in stored.columns
    shared, starts = _by_position(rows, index := _index(rows, spec), np.arange(rows.num_rows), spec)
    repeated = index[shared[starts[:-1][np.diff(starts) > 1]]]
    cells = distinct(repeated[ranges.contains(around.sky, repeated)])
    if not len(cells):
        return rows
    sky = healpix.widen(ranges.union(ranges.of_pixels(ranges.MAX_ORDER, cells)), healpix.INDEX_TOLERANCE)
    terms = (functions.in_values(spec.index, pa.array(cells)), *spec.terms)
    tiles = distinct(ranges.overlaps(sky, around.tiles.sky)[1]).tolist()
    leaves = [Leaf(around.tiles.path(tile), terms, int(around.numbers[tile])) for tile in tiles]
    return concat([take(rows, np.flatnonzero(~np.isin(index, cells))), read(stored, leaves, sky)])
