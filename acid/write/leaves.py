"""Writing rows as the files of a catalog's pixels.

Every attempt at a task writes under new names, and only the files that it reports are used. So a
task may be retried, or still be running on a worker that was given up, and no row is doubled.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from acid.arrays import Ints, Mask, floats, ints
from acid.columns import HEALPIX_29, Position
from acid.errors import OutputError
from acid.kernels.shuffle.by_sky import sorted_by
from acid.sky import healpix, ranges
from acid.sky.ranges import Ranges
from acid.sky.subdivide import subdivide
from acid.tables import concat, take
from acid.wording import counted
from acid.write.parts import Directory, Part, read_columns, read_scratch, write_part

POINT_MAP_ORDER = 8
FINEST_ORDER = 18  # rows that crowd a pixel of under an arcsecond stay in one file, however many
EDGE_INDEX = "$index"
_SLIVER = 1 / 32  # of a full file
_SAMPLES = 64
_STRAY_ORDER, _STRAY_RANGES = 14, 200


@dataclass(frozen=True)
class Layout:
    directory: Directory  # for the parts
    schema: pa.Schema  # with the sky index first
    position: Position
    cell_order: int | None  # of the cells that make up a margin; None for no margin
    file_rows: int
    file_bytes: int

    def fullness(self, table: pa.Table) -> float:
        """The share of a file that one of these rows takes."""
        return float(max(1 / self.file_rows, table.nbytes / table.num_rows / self.file_bytes))


class Merge(NamedTuple):
    """A pixel to be written from the spools that may have rows in it, and any file that it already has."""

    start: int
    stop: int
    spools: Sequence[str]
    leaf: str | None


def write_partition(table: pa.Table, layout: Layout, start: int, stop: int) -> list[Part]:
    """Write the pixels that lie in the partition's own run of sky. Slivers, and rows outside the run, are spooled."""
    if not table.num_rows:
        return []
    table, index = _in_sky_order(_indexed(table, layout))
    first, past = np.searchsorted(index, [start, stop])
    fullness = layout.fullness(table)

    def weight(pixels: Ranges) -> Ints:
        return np.diff(np.searchsorted(index[first:past], pixels))[:, 0]

    def acceptable(pixels: Ranges) -> Mask:
        return (pixels[:, 0] >= start) & (pixels[:, 1] <= stop) & fits(pixels, weight(pixels) * fullness)

    pixels = subdivide(lambda pixels: weight(pixels) > 0, acceptable)
    large = weight(pixels) * fullness >= _SLIVER
    parts, spooled = [], np.ones(len(index), bool)
    for pixel, (begin, end) in zip(pixels[large].tolist(), np.searchsorted(index, pixels[large]), strict=True):
        parts += _write_leaf(table.slice(begin, end - begin), index[begin:end], pixel, layout)
        spooled[begin:end] = False
    if len(rest := np.flatnonzero(spooled)):
        strays = np.concatenate([index[:first], index[past:]]) >> ranges.shift(_STRAY_ORDER)
        elsewhere = ranges.coarsen(ranges.union(ranges.of_pixels(_STRAY_ORDER, _runs(strays)[0])), _STRAY_RANGES)
        sky = ranges.union(_held(pixels[~large], index), elsewhere)
        parts.append(_spool(table if len(rest) == len(index) else take(table, rest), index[rest], sky, layout))
    return parts


def fits(pixels: Ranges, weights: ArrayLike) -> Mask:
    """Whether each pixel, with this share of a file's rows in it, can be one file."""
    return np.asarray(np.less_equal(weights, 1) | (pixels[:, 1] - pixels[:, 0] <= 1 << ranges.shift(FINEST_ORDER)))


def write_merged(merges: Sequence[Merge], layout: Layout) -> list[Part]:
    parts = []
    for start, stop, spools, leaf in merges:
        pieces = [] if leaf is None else [read_columns(layout.directory, leaf, layout.schema)]
        for spool in spools:
            rows = read_scratch(layout.directory, spool)
            begin, end = np.searchsorted(ints(rows[HEALPIX_29]), [start, stop])
            pieces.append(rows.slice(begin, end - begin))
        if (table := concat(pieces)).num_rows:
            parts += _write_leaf(*_in_sky_order(table), [start, stop], layout)
    return parts


def refuse_unplaced(count: int, position: Position) -> None:
    """Raise if any rows have no position."""
    if count:
        ra, dec = position
        raise OutputError(
            f"A HATS catalog cannot hold a row without a position, and this one would have {counted(count, 'row')} "
            f"whose {ra} or {dec} is missing or out of range.",
            "Leave them out with where('HEALPIX(0) IS NOT NULL'), or use export() for a plain file.",
        )


def _indexed(table: pa.Table, layout: Layout) -> pa.Table:
    ra, dec = (floats(table[name]) for name in layout.position)
    if not (valid := healpix.has_position(ra, dec)).all():
        refuse_unplaced(int((~valid).sum()), layout.position)
    carried = HEALPIX_29 in table.column_names and not table[HEALPIX_29].null_count
    index = table[HEALPIX_29] if carried else pa.array(healpix.index_of(ra, dec))
    return pa.Table.from_arrays([index, *(table[name] for name in layout.schema.names[1:])], schema=layout.schema)


def _in_sky_order(table: pa.Table) -> tuple[pa.Table, Ints]:
    return sorted_by(table, ints(table[HEALPIX_29]))


def _runs(ascending: Ints) -> tuple[Ints, Ints]:
    """The different values, and how often each comes."""
    starts = np.flatnonzero(np.append(len(ascending) > 0, ascending[1:] != ascending[:-1]))
    return ascending[starts], np.diff(starts, append=len(ascending))


def _held(pixels: Ranges, index: Ints) -> Ranges:
    """Return the range from the first row of each pixel to its last."""
    begin, end = np.searchsorted(index, pixels).T
    return np.column_stack([index[begin], index[end - 1] + 1])


def _write_leaf(table: pa.Table, index: Ints, pixel: list[int], layout: Layout) -> list[Part]:
    cells, counts = _runs(index >> ranges.shift(POINT_MAP_ORDER))
    leaf = write_part("leaf", table, [pixel], layout.directory, is_sorted=True)
    parts = [leaf._replace(marks=cells.tolist(), weights=counts.tolist())]
    if layout.cell_order is not None:
        edge = np.flatnonzero(healpix.on_border(index, ranges.pixel_of(*pixel)[0], layout.cell_order))
        if len(edge):
            rows = take(table, edge).append_column(EDGE_INDEX, pa.array(index[edge]))
            parts.append(write_part("edge", rows, [pixel], layout.directory))
    return parts


def _spool(table: pa.Table, index: Ints, sky: Ranges, layout: Layout) -> Part:
    """Write a spool, with a random sample of its rows' places. An even sample would be alike in every spool."""
    count = min(len(index), _SAMPLES)
    marks = np.random.default_rng(abs(int(index[0]))).choice(index, count, replace=False)
    weights = [layout.fullness(table) * len(index) / count] * count
    return write_part("spool", table, sky.tolist(), layout.directory)._replace(marks=marks.tolist(), weights=weights)
