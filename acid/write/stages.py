"""The stages of a save, each planned from the files that the one before it wrote.

1. Each partition writes the pixels that are all its own, and spools its other rows.
2. The spooled rows, whose spread over the sky is known by then, are cut into pixels and written.
3. The rows along the edge of each pixel are dealt out to its neighbours, as their margins.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from acid.arrays import Floats, Ints, Mask
from acid.catalog.sources import TiledSource
from acid.kernels.scan import read
from acid.kernels.slices import Rows, Sliced, tables_of, takes_slices
from acid.physical.operators.base import Request
from acid.physical.operators.hats_scan import HatsScan
from acid.physical.operators.sky_exchange import SkyExchange
from acid.physical.partitioning.margin_plan import Assignment
from acid.physical.partitioning.sky import SkyPartitioning
from acid.physical.planner import Planner
from acid.physical.stage import Each, Gather, Resources, Stage
from acid.plan.expr import functions
from acid.plan.nodes import Node, Scan
from acid.plan.properties import BySky
from acid.sky import healpix, ranges
from acid.sky.ranges import NOWHERE, SKY_END, WHOLE_SKY, Ranges
from acid.sky.subdivide import subdivide
from acid.write import margins
from acid.write.leaves import Layout, Merge, fits, refuse_unplaced, write_merged, write_partition
from acid.write.margins import StoredRows
from acid.write.merging import PixelFile
from acid.write.parts import Directory, Part

_FILES_PER_TASK = 32


def of_kind(kind: str, parts: Sequence[Part]) -> list[Part]:
    """Return these parts in sky order. A pixel that was written twice has its later file."""
    latest = {part.sky[0][0] if kind != "spool" else part.file: part for part in parts if part.kind == kind}
    return sorted(latest.values(), key=lambda part: part.sky[0])


def sky_of(parts: Sequence[Part]) -> Ranges:
    return np.concatenate([NOWHERE, *(part.sky for part in parts)])


def among(pixels: Ranges, others: Ranges) -> Mask:
    """Return whether each pixel is one of the others. The middle of its range tells both its place and order."""
    return np.isin(pixels.sum(axis=1), others.sum(axis=1))


def rows_by_sky(plan: Node, layout: Layout, planner: Planner) -> tuple[Stage, Ranges]:
    """Return the stage of a plan's rows, and the run of sky that each of its partitions has."""
    rows = planner.partitioned(planner.build(plan), BySky(0.0, layout.position))
    if isinstance(rows, SkyExchange):  # which has seen every row by now, so nothing need be written in vain
        refuse_unplaced(rows.unplaced, layout.position)
    request = rows.by_sky(Request())
    assert request.sky
    return rows.stage(request), request.sky.runs


def write_partitions(plan: Node, layout: Layout, planner: Planner) -> Stage:
    rows, runs = rows_by_sky(plan, layout, planner)
    return rows.then("write", _write_rows, layout, *(Each(ends.tolist().__getitem__) for ends in runs.T))


@takes_slices
def _write_rows(rows: Rows, layout: Layout, start: int, stop: int) -> list[Part]:
    """No slice has all the rows of a pixel, so slices are given no sky of their own, and are spooled."""
    stop = start if isinstance(rows, Sliced) else stop
    return [part for table in tables_of(rows) for part in write_partition(table, layout, start, stop)]


class StoredPixels(NamedTuple):
    """The pixels of a catalog that is appended to."""

    root: Directory
    kept: Ranges  # those that get no row
    replaced: Ranges  # those that do
    are_in_margins: bool  # whether every margin has their old rows


def write_spooled(parts: Sequence[Part], layout: Layout, stored: StoredPixels | None = None) -> Stage:
    """Write the spooled rows as pixels, with those of the stored pixels that they fall in.

    A stored pixel keeps its bounds while its rows fit one file, so that its margin rows and index entries stay true.
    """
    root, kept, replaced, are_in_margins = stored or StoredPixels(layout.directory, NOWHERE, NOWHERE, False)
    spools, leaves = [*of_kind("spool", parts), *of_kind("stored", parts)], of_kind("leaf", parts)
    spooled, written = sky_of(spools), sky_of(leaves)
    marks = np.array([mark for spool in spools for mark in spool.marks], np.int64)
    order = np.argsort(marks)
    marks = marks[order]
    before = np.append(0, np.cumsum(np.array([weight for spool in spools for weight in spool.weights])[order]))

    def weight(pixels: Ranges) -> Floats:
        return np.diff(before[np.searchsorted(marks, pixels)])[:, 0]

    grown = replaced[fits(replaced, weight(replaced))]
    occupied, taken = ranges.union(spooled), ranges.union(written, kept, grown)

    def acceptable(pixels: Ranges) -> Mask:
        return ~ranges.touches(pixels, taken) & fits(pixels, weight(pixels))

    reopened = np.unique(ranges.overlaps(occupied, written)[1])  # by rows that strayed from their partition's sky
    unclaimed = ranges.intersection(occupied, ranges.complement(taken))
    fresh = subdivide(lambda pixels: ranges.touches(pixels, unclaimed), acceptable)
    pixels = np.concatenate([fresh, grown, written[reopened]])
    pixels = pixels[np.argsort(pixels[:, 0])]
    earlier = {leaves[at].sky[0][0]: PixelFile(layout.directory, leaves[at].file) for at in reopened}
    piece, pixel = ranges.overlaps(spooled, pixels)
    owner = np.repeat(np.arange(len(spools)), [len(spool.sky) for spool in spools])
    sources = Assignment(np.unique(pixel * len(spools) + owner[piece]), len(spools))
    work = weight(pixels) + np.isin(pixels[:, 0], list(earlier))
    batches, is_in_margins = in_batches(16 * work), among(pixels, grown) & are_in_margins

    def merge(pixel: int) -> Merge:
        (start, stop), own = pixels[pixel].tolist(), [spools[spool] for spool in sources[pixel]]
        file = next((PixelFile(root, part.file) for part in own if part.kind == "stored"), earlier.get(start))
        return Merge(start, stop, [part.file for part in own if part.kind == "spool"], file, is_in_margins[pixel])

    merges = Each(lambda task: list(map(merge, batches[task])))
    return Stage("write_spooled", len(batches), write_merged, (merges, layout))


def write_edges(source: TiledSource, numbers: Ints, cell_order: int, directory: Directory, planner: Planner) -> Stage:
    """Write the edge rows of these pixels of a stored catalog, picked as a crossmatch picks them."""
    scan = Scan(source, tuple(source.schema.names))
    operator = HatsScan(scan, (), planner)
    tiles = operator.reads(Request(SkyPartitioning(np.array([0, SKY_END]), WHOLE_SKY)))
    index = tiles.index(min(cell_order + margins.FINER_ORDERS, ranges.MAX_ORDER))
    sizes = source.statistics.rows(numbers) * operator.row_bytes
    batches = in_batches(8 * sizes / planner.resources.partition_bytes)

    def leaves(task: int) -> list[read.Leaf]:
        return [
            read.Leaf(source.tiles.path(tile), (functions.on_border(index, source.tiles.pixel(tile)[0], cell_order),))
            for tile in numbers[batches[task]].tolist()
        ]

    pixels = Each(lambda task: source.sky[numbers[batches[task]]])
    args = (Each(leaves), pixels, tiles.reading, index, pa.schema(scan.fields()), directory)
    work = [float(sizes[batch].sum()) for batch in batches]
    return Stage(f"edge_rows_{source.name}", len(batches), margins.write_edges, args, sizes=work)


def margin_pixels(tiles: Ranges) -> Ranges:
    """Return the pixels that get a margin. The empty sky does too: LSDB looks only in a pixel and in its margin."""
    pixels = np.concatenate([tiles, ranges.of_pixels(*ranges.to_pixels(ranges.complement(tiles))[:2])])
    return pixels[np.argsort(pixels[:, 0])]


def write_margins(
    pixels: Ranges,
    edges: Sequence[Part],
    radius: float,
    directory: Directory,
    resources: Resources,
    stored: StoredRows | None,
) -> Stage:
    around, edge = healpix.surroundings(sky_of(edges), radius)
    piece, pixel = ranges.overlaps(around, pixels)
    abroad = pixels[pixel, 0] != sky_of(edges)[edge[piece], 0]
    pairs = np.unique(pixel[abroad] * len(edges) + edge[piece][abroad])
    pixel, edge = np.divmod(pairs, max(len(edges), 1))
    # The bytes of a pixel's edge are shared out among its neighbours, which mostly fall in one task.
    shares = np.array([part.size for part in edges])[edge] / np.bincount(edge)[edge]
    sizes = np.bincount(pixel, shares, len(pixels)) + (stored.sizes(pixels) if stored else 0)
    wanted = np.flatnonzero(sizes)
    batches = in_batches(32 * sizes[wanted] / resources.partition_bytes)

    def sources(task: int) -> list[Part]:
        first, last = wanted[batches[task]][[0, -1]]
        start, stop = np.searchsorted(pixel, [first, last + 1])
        return [edges[at] for at in np.unique(edge[start:stop])]

    own = Each(lambda task: pixels[wanted[batches[task]]])
    stored_near = Each(lambda task: stored and stored.within(own.value(task)))
    args = (own, Each(sources), stored_near, radius, directory)
    return Stage("write_margin", len(batches), margins.write_margins, args)


def in_batches(shares: Floats) -> list[range]:
    """Return runs of items for one task each, given the share of a task that each item is."""
    shares = np.maximum(shares, 1 / _FILES_PER_TASK)
    task: Ints = (np.cumsum(shares) - shares).astype(np.int64)
    starts = np.unique(task, return_index=True)[1].tolist()
    return [range(start, stop) for start, stop in pairwise([*starts, len(shares)])]


def without_first(stage: Stage, skipped: int) -> Stage:
    """Return the stage from partition `skipped` on. Only what those partitions need is run."""
    shifted: dict[Stage, Stage] = {}

    def later(of_partition: Any) -> Any:
        return of_partition and (lambda partition: of_partition(partition + skipped))

    def shift(arg: Any) -> Any:
        if isinstance(arg, Each):
            return Each(later(arg.value))
        if isinstance(arg, Gather):
            return replace(arg, sources=later(arg.sources), part=later(arg.part))
        if isinstance(arg, Stage) and arg not in shifted:
            args = tuple(map(shift, arg.args))
            rest: dict[str, Any] = {
                "sizes": arg.sizes[skipped:],
                "rows_read": arg.rows_read * (1 - skipped / arg.partitions),
            }
            shifted[arg] = replace(arg, partitions=arg.partitions - skipped, args=args, place=later(arg.place), **rest)
        return shifted[arg] if isinstance(arg, Stage) else arg

    return shift(stage) if skipped else stage
