"""Cutting the sky into work units.

A unit is a run of HEALPix indices. Cuts fall between the pixels of every catalog where they can,
so each file is read once. A coarse pixel over too many fine ones is cut, and read for each part.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from acid.arrays import Floats, Ints, spread
from acid.catalog.sources import TableSource, TiledSource
from acid.physical import estimates
from acid.physical.coverage import coverage
from acid.physical.stage import Resources
from acid.plan.nodes import Scan
from acid.sky import ranges
from acid.sky.ranges import SKY_END, Ranges

FINEST_CUT = 13  # the order of the finest cut that is not on a pixel's edge
_FILE_BYTES = 300_000  # opening a file takes as long as decoding this much
_UNITS_PER_THREAD = 6


@dataclass(frozen=True, eq=False)
class Scope:
    """The rows that each unit wants from a plan.

    Without a `halo`, its own: those in its run, each row in exactly one unit. With one, every row
    within `halo` arcseconds of its run, each once. Either way rows outside `sky` may be left out.
    """

    cuts: Ints
    sky: Ranges
    halo: float | None = None
    use_margins: bool = True  # off where border rows must keep their identity

    @property
    def units(self) -> int:
        return len(self.cuts) - 1

    @cached_property
    def runs(self) -> Ranges:
        return np.column_stack([self.cuts[:-1], self.cuts[1:]])

    @cached_property
    def pieces(self) -> tuple[Ranges, Ints]:
        """`sky` cut by the units, and the unit of each piece."""
        pieces, _, units = ranges.cut(self.sky, self.runs)
        return pieces, units

    def reaching(self, radius: float) -> Scope:
        return replace(self, halo=(self.halo or 0.0) + radius)


@dataclass(frozen=True)
class Load:
    """A scan's part in the work: the sky wanted from it, and how much its rows multiply later."""

    scan: Scan
    sky: Ranges
    growth: float = 1.0


def plan_cuts(loads: Sequence[Load], resources: Resources, *, eager: bool) -> Ints:
    """`eager` keeps units small, for a query that may stop after the first."""
    most = 2.0 * resources.unit_bytes
    weighed = [_weigh(load, most) for load in loads]
    tiles, weights = np.concatenate([tiles for tiles, _ in weighed]), np.concatenate([w for _, w in weighed])
    if not len(tiles):
        return np.array([0, SKY_END])
    least, total = resources.unit_bytes / 16, float(weights.sum())
    target = least if eager else min(max(total / (_UNITS_PER_THREAD * resources.threads), least), most / 4)
    most = min(most, max(total / (2 * resources.threads), 4 * target))

    edges, edge_of = np.unique(tiles[:, 0], return_inverse=True)
    starting = np.bincount(edge_of, weights)
    free = np.searchsorted(np.sort(tiles[:, 0]), edges, "left") == np.searchsorted(np.sort(tiles[:, 1]), edges, "right")
    block = np.cumsum(free) - 1
    ahead = np.where(free, np.bincount(block, starting)[block], starting)
    cuts, held = [0], 0.0
    for edge, is_free, weight, coming in zip(
        edges.tolist(), free.tolist(), starting.tolist(), ahead.tolist(), strict=True
    ):
        if held and (held + coming / 2 > target if is_free else held + coming > most):
            cuts.append(edge)
            held = 0.0
        held += weight
    return np.array([*cuts, SKY_END])


def _weigh(load: Load, most: float) -> tuple[Ranges, Floats]:
    """The ranges that a scan reads, and the bytes of work in each."""
    source, row_bytes = load.scan.source, estimates.row_bytes(load.scan) * load.growth
    if isinstance(source, TableSource):  # in memory, so it can be cut anywhere
        step = max(1, int(most / 64 / row_bytes))
        starts = source.by_sky[1][::step] >> ranges.shift(FINEST_CUT) << ranges.shift(FINEST_CUT)
        return np.column_stack([starts, starts + 1]), np.full(len(starts), min(step, source.rows) * row_bytes)
    assert isinstance(source, TiledSource)
    sky = ranges.intersection(load.sky, coverage(load.scan))
    chosen = estimates.tiles_under(source, sky)
    tiles, weights = _slice_giants(source.sky[chosen], source.tile_rows(chosen) * row_bytes, most)
    wanted = np.unique(ranges.overlaps(sky, tiles)[1])
    return tiles[wanted], weights[wanted] + _FILE_BYTES


def _slice_giants(tiles: Ranges, weights: Floats, most: float) -> tuple[Ranges, Floats]:
    """Halve each pixel that is too large for one task until its parts are not."""
    spans = tiles[:, 1] - tiles[:, 0]
    wanted = 2 ** np.ceil(np.log2(np.maximum(weights / most, 1))).astype(np.int64)
    parts = np.minimum(wanted, np.maximum(spans >> ranges.shift(FINEST_CUT), 1))
    tile, part = spread(parts)
    width = (spans // parts)[tile]
    starts = tiles[tile, 0] + part * width
    return np.column_stack([starts, starts + width]), (weights / parts)[tile]
