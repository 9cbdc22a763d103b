"""The tasks that write margin caches. A pixel's margin is made of the rows along its neighbours' edges."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, groupby

import numpy as np
import pyarrow as pa

from acid.arrays import Floats, Ints, Mask, distinct, ints
from acid.catalog.sources import Tiles
from acid.columns import HEALPIX_29
from acid.io.filesystems import storage
from acid.kernels.expr.evaluate import evaluate
from acid.kernels.scan import read
from acid.kernels.shuffle.by_sky import sorted_by
from acid.plan.expr import Expr
from acid.sky import healpix, ranges
from acid.sky.ranges import Ranges
from acid.sky.sphere import separations
from acid.tables import concat, take
from acid.write.leaves import EDGE_INDEX
from acid.write.parts import Directory, Part, read_columns, read_scratch, write_part

_BATCH_ROWS = 1 << 16
FINER_ORDERS = 4  # than those of a margin's cells, down to which an edge row's index must be right


@dataclass(frozen=True)
class StoredRows:
    """The rows of a stored margin that an append can use again: all but those of the pixels `replaced` whole.

    The old margins covered the whole sky, so they hold what any new pixel needs of the pixels that stay.
    """

    tiles: Tiles
    schema: pa.Schema
    replaced: Ranges

    def within(self, pixels: Ranges) -> "StoredRows":
        """Return the part that these pixels need."""
        files = distinct(ranges.overlaps(pixels, self.tiles.sky)[1])
        return replace(self, tiles=replace(self.tiles, sky=self.tiles.sky[files]))

    def sizes(self, pixels: Ranges) -> Floats:
        """Return the bytes of the files that each pixel needs."""
        pixel, file = ranges.overlaps(pixels, self.tiles.sky)
        root = self.tiles.root
        sizes = list(storage.each(root, partial(storage.size, root), list(map(self.tiles.path, file.tolist()))))
        return np.bincount(pixel, np.maximum(sizes, 1), len(pixels)).astype(float)

    def read(self) -> Iterator[pa.Table]:
        """Several files can repeat a position. Each has all of its rows, so those of the first file are kept."""
        seen = np.zeros(0, np.int64)
        for file in range(len(self.tiles.sky)):
            rows = read_columns(self.tiles.root, self.tiles.path(file), self.schema)
            index = ints(rows[HEALPIX_29])
            wanted = ~(ranges.contains(self.replaced, index) | np.isin(index, seen))
            seen = np.append(seen, index[wanted])
            yield rows.append_column(EDGE_INDEX, pa.array(index)).filter(wanted)


def write_edges(
    leaves: Sequence[read.Leaf],
    pixels: Ranges,
    spec: read.Reading,
    index: Expr,
    schema: pa.Schema,
    directory: Directory,
) -> list[Part]:
    """Write the edge rows of each stored pixel, which the terms of its leaf pick."""
    parts = []
    for leaf, pixel in zip(leaves, pixels.tolist(), strict=True):
        rows = read.read(spec, [leaf], None)
        edge = pa.Table.from_arrays(rows.columns, schema=schema).append_column(EDGE_INDEX, evaluate(index, rows))
        if (edge := edge.filter(edge[EDGE_INDEX].is_valid())).num_rows:
            parts.append(write_part("edge", edge, [pixel], directory))
    return parts


def write_margins(
    pixels: Ranges, edges: Sequence[Part], stored: StoredRows | None, radius: float, directory: Directory
) -> list[Part]:
    """Write each pixel's margin: the rows of other pixels that lie near it."""
    found = defaultdict(list)
    for table, home in _candidates(edges, stored, directory):
        index = ints(table[EDGE_INDEX])
        for pixel, rows in _near(pixels, index, radius):
            start, stop = pixels[pixel].tolist()
            if len(rows := rows[(home[rows] < start) | (home[rows] >= stop)]):
                found[pixel].append(take(table, rows))
    parts = []
    for pixel in sorted(found):
        table = concat(found.pop(pixel))
        table = sorted_by(table.drop_columns(EDGE_INDEX), ints(table[EDGE_INDEX]))[0]
        is_sorted = table.field(0).name == HEALPIX_29
        parts.append(write_part("margin", table, [pixels[pixel].tolist()], directory, is_sorted=is_sorted))
    return parts


def _candidates(
    edges: Sequence[Part], stored: StoredRows | None, directory: Directory
) -> Iterator[tuple[pa.Table, Ints]]:
    """Yield rows a batch at a time, since a crowded field has many. Each comes with an index in its own pixel."""
    ends = accumulate(edge.rows for edge in edges)
    for _, run in groupby(zip(edges, ends, strict=True), lambda each: each[1] // _BATCH_ROWS):
        batch = [edge for edge, _ in run]
        table = concat([read_scratch(directory, edge.file) for edge in batch]).combine_chunks()
        yield table, np.repeat([edge.sky[0][0] for edge in batch], [edge.rows for edge in batch])
    for table in stored.read() if stored else ():
        yield table, ints(table[EDGE_INDEX])


def _near(pixels: Ranges, index: Ints, radius: float) -> Iterator[tuple[int, Ints]]:
    """Yield the pixels that some rows may be within the radius of, each with those rows."""
    order = healpix.order_wider_than(radius)
    cells, cell_of = np.unique(index >> ranges.shift(order), return_inverse=True)
    around = healpix.with_neighbours(order, cells) if len(cells) else np.empty((0, 9), np.int64)
    cell, side = np.nonzero(around >= 0)
    touching, pixel = ranges.overlaps(ranges.of_pixels(order, around[cell, side]), pixels)
    for at in distinct(pixel).tolist():
        rows = np.flatnonzero(np.bincount(cell[touching[pixel == at]], minlength=len(cells))[cell_of])
        own = ranges.pixel_of(*pixels[at])
        yield at, rows[_in_reach(own, index[rows], radius)] if own[0] > order else rows


def _in_reach(pixel: tuple[int, int], index: Ints, radius: float) -> Mask:
    """Test rows against a circle round a pixel of a crowded field, which the cells round it would far exceed."""
    order = min(healpix.order_wider_than(radius) + FINER_ORDERS, ranges.MAX_ORDER)
    cells, cell_of = np.unique(index >> ranges.shift(order), return_inverse=True)
    ra, dec = healpix.centres(pixel[0], np.array(pixel[1:]))
    reach = radius + healpix.pixel_radius(pixel[0]) + healpix.pixel_radius(order)
    return (separations(*healpix.centres(order, cells), ra[0], dec[0]) <= reach)[cell_of]
