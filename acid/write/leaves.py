"""Writing rows as the files of a catalog's pixels.

Every attempt at a task writes under new names, and only the files that it reports are used. So a
task may be retried, or still be running on a worker that was given up, and no row is doubled.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from acid.arrays import Ints, Mask, floats, ints
from acid.columns import HEALPIX_29, Position
from acid.errors import OutputError
from acid.sky import healpix, ranges
from acid.sky.ranges import Ranges
from acid.sky.subdivide import subdivide
from acid.tables import concat, take
from acid.wording import counted
from acid.write.merging import PixelFile, StoredGroup, in_sky_order, merged
from acid.write.parts import Directory, Part, read_scratch, write_part, write_runs

POINT_MAP_ORDER = 8
FINEST_ORDER = 18  # rows that crowd a pixel of under an arcsecond stay in one file, however many
EDGE_INDEX = "$index"
_SLIVER, _NARROW_SLIVER = 1 / 32, 1 / 4  # of a full file; a smaller pixel is spooled, so that it can join its siblings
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

    def fullness(self, row_bytes: float) -> float:
        """Return the share of a file that a row of this size takes."""
        return max(1 / self.file_rows, row_bytes / self.file_bytes)


class Merge(NamedTuple):
    """A pixel to be written from the spools that may have rows in it, and from any file that has its earlier rows."""

    start: int
    stop: int
    spools: Sequence[str]
    file: PixelFile | None
    is_in_margins: bool  # whether the rows of the file are in the margins round this pixel already


def write_partition(table: pa.Table, layout: Layout, start: int, stop: int) -> list[Part]:
    """Write the pixels that lie in the partition's own run of sky. Slivers, and rows outside the run, are spooled."""
    if not table.num_rows:
        return []
    table = in_sky_order(_indexed(table, layout))
    index = ints(table[HEALPIX_29])
    first, past = np.searchsorted(index, [start, stop])
    fullness = layout.fullness(table.nbytes / table.num_rows)

    def weight(pixels: Ranges) -> Ints:
        return np.diff(np.searchsorted(index[first:past], pixels))[:, 0]

    def acceptable(pixels: Ranges) -> Mask:
        return (pixels[:, 0] >= start) & (pixels[:, 1] <= stop) & fits(pixels, weight(pixels) * fullness)

    pixels = subdivide(lambda pixels: weight(pixels) > 0, acceptable)
    large = weight(pixels) * fullness >= np.where(_is_narrow(pixels, layout), _NARROW_SLIVER, _SLIVER)
    parts, spooled = [], np.ones(len(index), bool)
    for pixel, (begin, end) in zip(pixels[large].tolist(), np.searchsorted(index, pixels[large]), strict=True):
        parts += _write_leaf([table.slice(begin, end - begin)], pixel, layout)
        spooled[begin:end] = False
    if len(rest := np.flatnonzero(spooled)):
        strays = np.concatenate([index[:first], index[past:]]) >> ranges.shift(_STRAY_ORDER)
        elsewhere = ranges.coarsen(ranges.union(ranges.of_pixels(_STRAY_ORDER, _runs(strays)[0])), _STRAY_RANGES)
        sky = ranges.union(_held(pixels[~large], index), elsewhere)
        rows = table if len(rest) == len(index) else take(table, rest)
        spool = write_part("spool", rows, sky.tolist(), layout.directory)
        parts.append(spool._replace(**sample_of(index[rest], layout.fullness(rows.nbytes / rows.num_rows))))
    return parts


def _is_narrow(pixels: Ranges, layout: Layout) -> Mask:
    """Whether each pixel is at most four of a margin's cells across, and so has fewer rows than its margin."""
    cell = 0 if layout.cell_order is None else 1 << ranges.shift(layout.cell_order)
    return np.asarray((pixels[:, 1] - pixels[:, 0]) // 16 <= cell)


def fits(pixels: Ranges, weights: ArrayLike) -> Mask:
    """Whether each pixel, with this share of a file's rows in it, can be one file."""
    return np.asarray(np.less_equal(weights, 1) | (pixels[:, 1] - pixels[:, 0] <= 1 << ranges.shift(FINEST_ORDER)))


def write_merged(merges: Sequence[Merge], layout: Layout) -> list[Part]:
    parts = []
    for start, stop, spools, file, is_in_margins in merges:
        new = in_sky_order(concat([layout.schema.empty_table(), *spooled_in(layout.directory, spools, start, stop)]))
        parts += _write_leaf(merged(new, file, start, stop), [start, stop], layout, new if is_in_margins else None)
    return parts


def spooled_in(directory: Directory, spools: Sequence[str], start: int, stop: int) -> Iterator[pa.Table]:
    """Yield each spool's rows in this run of sky."""
    for spool in spools:
        rows = read_scratch(directory, spool)
        begin, end = np.searchsorted(ints(rows[HEALPIX_29]), [start, stop])
        yield rows.slice(begin, end - begin)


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


def _runs(ascending: Ints) -> tuple[Ints, Ints]:
    """The different values, and how often each comes."""
    starts = np.flatnonzero(np.append(len(ascending) > 0, ascending[1:] != ascending[:-1]))
    return ascending[starts], np.diff(starts, append=len(ascending))


def _held(pixels: Ranges, index: Ints) -> Ranges:
    """Return the range from the first row of each pixel to its last."""
    begin, end = np.searchsorted(index, pixels).T
    return np.column_stack([index[begin], index[end - 1] + 1])


def cells_in(index: Ints) -> dict[str, Any]:
    """Return the marks and weights of a part whose rows, with these ascending indices, count in the point map."""
    cells, counts = _runs(index >> ranges.shift(POINT_MAP_ORDER))
    return {"marks": cells.tolist(), "weights": counts.tolist()}


def sample_of(index: Ints, fullness: float) -> dict[str, Any]:
    """Return the marks and weights of a spool. The sample is random, as an even one would be alike in every spool."""
    count = min(len(index), _SAMPLES)
    marks = np.random.default_rng(abs(int(index[0]))).choice(index, count, replace=False)
    return {"marks": marks.tolist(), "weights": [fullness * len(index) / count] * count}


def _write_leaf(
    runs: Iterable[pa.Table | StoredGroup], pixel: list[int], layout: Layout, new: pa.Table | None = None
) -> list[Part]:
    """Write a pixel's file, if it has rows, and its edge. With `new`, only those rows are wanted for the edge."""
    has_old_edge = layout.cell_order is not None and new is None
    wanted = layout.schema if has_old_edge else pa.schema([layout.schema.field(HEALPIX_29)])
    contents, indices, edges = [], [], [] if new is None else _edge_of(new, pixel, layout)
    for run in runs:
        rows, content = (run.read(wanted), run.encoded) if isinstance(run, StoredGroup) else (run, run)
        contents.append(content)
        indices += rows[HEALPIX_29].chunks
        edges += _edge_of(rows, pixel, layout) if has_old_edge else []
    if not contents:
        return []
    leaf = write_runs("leaf", contents, [pixel], layout.directory, is_sorted=True)
    parts = [leaf._replace(**cells_in(ints(pa.chunked_array(indices))))]
    return [*parts, write_part("edge", concat(edges), [pixel], layout.directory)] if edges else parts


def _edge_of(table: pa.Table, pixel: list[int], layout: Layout) -> list[pa.Table]:
    """Return the rows along the inside of the pixel's edge, if there are any and a margin needs them."""
    if layout.cell_order is None:
        return []
    index = ints(table[HEALPIX_29])
    edge = np.flatnonzero(healpix.on_border(index, ranges.pixel_of(*pixel)[0], layout.cell_order))
    return [take(table, edge).append_column(EDGE_INDEX, pa.array(index[edge]))] if len(edge) else []
