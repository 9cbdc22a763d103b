"""Cutting the sky into partitions.

A partition is a run of HEALPix indices. Cuts fall between the pixels of every catalog where they can,
so each file is read once. A coarse pixel over too many fine ones is cut, and read for each part.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from acid.arrays import Ints, distinct
from acid.physical.stage import Resources
from acid.physical.statistics.costs import Load
from acid.sky import healpix, ranges
from acid.sky.healpix import INDEX_TOLERANCE
from acid.sky.ranges import SKY_END, Ranges

_PARTITIONS_PER_THREAD = 3


@dataclass(frozen=True, eq=False)
class SkyPartitioning:
    """The rows that each partition wants from an operator.

    With no `margin_radius` a partition wants its own rows: those in its run, so that each row is in exactly one.
    With one, it also wants every row within that many arcseconds of its run. Rows outside `sky` may be left out.
    """

    cuts: Ints
    sky: Ranges
    margin_radius: float | None = None
    use_margins: bool = True  # off where margin rows must keep their identity
    flags_own: bool = False  # the rows need the column OWN, which tells a partition's own from its margin rows
    sizes: Sequence[float] = ()  # of the work in each partition

    @property
    def partitions(self) -> int:
        return len(self.cuts) - 1

    @property
    def reach(self) -> float:
        """How far outside a run the rows that it wants may be tiled."""
        return (self.margin_radius or 0.0) + INDEX_TOLERANCE

    @cached_property
    def runs(self) -> Ranges:
        return np.column_stack([self.cuts[:-1], self.cuts[1:]])

    @cached_property
    def pieces(self) -> tuple[Ranges, Ints]:
        """`sky` cut by the partitions, and the partition of each piece."""
        pieces, _, partitions = ranges.cut(self.sky, self.runs)
        return pieces, partitions

    @cached_property
    def surroundings(self) -> tuple[Ranges, Ints]:
        """The ranges within reach of the pieces, and the piece that each serves, in the order of the pieces."""
        around, piece = healpix.surroundings(self.pieces[0], self.reach)
        order = np.argsort(piece, kind="stable")
        return around[order], piece[order]

    def pieces_of(self, partition: int) -> Ranges:
        pieces, partitions = self.pieces
        return pieces[slice(*np.searchsorted(partitions, [partition, partition + 1]))]

    @cached_property
    def finest_cut(self) -> int:
        """The order of the smallest pixel that the cuts tell apart."""
        return int(ranges.to_pixels(self.runs)[0].max())

    def wanted_by(self, partition: int) -> Ranges:
        """Return the sky that a partition wants rows from."""
        own = self.pieces_of(partition)
        return own if self.margin_radius is None else healpix.widen(ranges.union(own), self.reach)

    def widened(self, radius: float, *, flags_own: bool = False) -> SkyPartitioning:
        return replace(self, margin_radius=(self.margin_radius or 0.0) + radius, flags_own=flags_own)


def cut_sky(loads: Sequence[Load], sky: Ranges, resources: Resources, *, eager: bool) -> SkyPartitioning:
    """`eager` keeps partitions small, for a query that may stop after the first."""
    most = 2.0 * resources.partition_bytes
    weighed = [load.weigh(load, most, eager) for load in loads]
    tiles, weights = np.concatenate([tiles for tiles, _ in weighed]), np.concatenate([w for _, w in weighed])
    if not len(tiles):
        return SkyPartitioning(np.array([0, SKY_END]), sky)
    least, total = resources.partition_bytes / 16, float(weights.sum())
    if not eager:  # a small query still gets a partition for each thread
        least = min(least, max(total / resources.threads, least / 4))
    largest = resources.usual_bytes
    target = least if eager else min(max(total / (_PARTITIONS_PER_THREAD * resources.threads), least), largest)
    if not eager and total > target * resources.threads:  # so that the threads finish together
        rounds = total / target / resources.threads
        target = total / resources.threads / (math.floor(rounds) if target == least else math.ceil(rounds - 1e-9))
    most = min(most, max(total / (2 * resources.threads), 2 * target))

    edges, edge_of = np.unique(tiles[:, 0], return_inverse=True)
    starting = np.bincount(edge_of, weights)
    free = np.searchsorted(np.sort(tiles[:, 0]), edges, "left") == np.searchsorted(np.sort(tiles[:, 1]), edges, "right")
    block = np.cumsum(free) - 1
    ahead = np.where(free, np.bincount(block, starting)[block], starting)
    # What one partition is short, the next makes up, so that no sliver is left over.
    cuts, held, due = [0], 0.0, min(least, target) if resources.starts_small else target
    for edge, is_free, weight, coming in zip(
        edges.tolist(), free.tolist(), starting.tolist(), ahead.tolist(), strict=True
    ):
        if held and (held + coming / 2 > due if is_free else held + coming > most):
            cuts.append(edge)
            held, due = 0.0, target + min(max(due - held, -target / 2), target / 2)
        held += weight
    ends = distinct(np.array([*cuts, SKY_END]))
    sizes = np.bincount(np.searchsorted(ends, edges, "right") - 1, starting, len(ends) - 1).tolist()
    return SkyPartitioning(ends, sky, sizes=() if eager else sizes)
