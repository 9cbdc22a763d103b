"""Which files each partition reads, and where it gets the rows just outside its own pixels."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np

from acid import datatypes
from acid.arrays import Ints, distinct
from acid.catalog.hats import margin_checks
from acid.catalog.sources import Margin, MarginCaches, TiledSource
from acid.physical.partitioning.sky import SkyPartitioning
from acid.sky import healpix, ranges
from acid.sky.ranges import NOWHERE, Ranges
from acid.tuning import tuning

_OUTLINE_RANGES = 64
_FEW_RANGES = 10_000  # round some targets; among more, one is sure to lie near the edge of a pixel
# From tests/benchmarks/borders.py, in units of the time that a match takes for each row of its right side.
_REREAD_COST = 0.3  # of reading a row again, to see whether it lies on an edge
_QUERY_COST = 70_000  # of a match with no rows


class Assignment:
    """The tiles of each partition."""

    def __init__(self, codes: Ints, tiles: int) -> None:
        self.codes, self._base = codes, max(tiles, 1)  # partition * base + tile, sorted

    @classmethod
    def of(cls, any_ranges: Ranges, partitions: Ints, tiles: Ranges) -> "Assignment":
        """Each partition with the tiles that its ranges overlap."""
        row, tile = ranges.overlaps(any_ranges, tiles)
        return cls(distinct(partitions[row] * len(tiles) + tile), len(tiles))

    def __getitem__(self, partition: int) -> Ints:
        start, stop = np.searchsorted(self.codes, [partition * self._base, (partition + 1) * self._base])
        return self.codes[start:stop] % self._base

    def tiles(self) -> Ints:
        return distinct(self.with_repeats())

    def with_repeats(self) -> Ints:
        """Return each tile once for each partition that has it."""
        return self.codes % self._base

    def touching(self, tiles: Ranges, sky: Ranges) -> "Assignment":
        kept = distinct(ranges.overlaps(tiles[self.with_repeats()], sky)[0])
        return Assignment(self.codes[kept], self._base)

    def without(self, other: "Assignment") -> "Assignment":
        return Assignment(np.setdiff1d(self.codes, other.codes, assume_unique=True), self._base)


_NONE = Assignment(np.empty(0, np.int64), 0)


@dataclass(frozen=True)
class MarginPlan:
    margin: Margin | None
    cached: Assignment  # of the margin's tiles
    neighbours: Assignment  # of the catalog's tiles whose edge rows are read
    voids: Ranges  # nearby sky with no tile, where the margin of a partial copy still has rows
    beside: Assignment  # of the voids
    passed_over: Mapping[str, str]  # why each cache that was tried is not used, by name


def stays_inside(partitioning: SkyPartitioning, own: Assignment, tiles: Ranges) -> bool:
    """Return whether each partition wants rows from its own tiles alone, as it usually does for a few targets."""
    around, piece = partitioning.surroundings
    if len(around) > _FEW_RANGES or ranges.touches(around, ranges.complement(tiles)).any():
        return False
    return not len(Assignment.of(around, partitioning.pieces[1][piece], tiles).without(own).tiles())


def plan_margins(
    source: TiledSource, partitioning: SkyPartitioning, own: Assignment, sky: Ranges, columns: Collection[str]
) -> MarginPlan:
    """Use the narrowest sufficient margin, and neighbouring pixels wherever it has nothing to say.

    `sky` holds all the rows that are wanted at all.
    """
    assert partitioning.margin_radius is not None
    pieces, partitions = partitioning.pieces

    def neighbours_in(around: Ranges, piece: Ints) -> Assignment:
        return Assignment.of(around, partitions[piece], source.sky).without(own).touching(source.sky, sky)

    def neighbours_beyond(served: Ranges) -> Assignment:
        unserved, piece, _ = ranges.cut(pieces, ranges.complement(served))
        around, row = healpix.surroundings(unserved, partitioning.reach)
        return neighbours_in(around, piece[row])

    neighbours = neighbours_in(*partitioning.surroundings)
    caches = source.margin_caches() if partitioning.use_margins else MarginCaches([], {})
    passed_over = dict(caches.passed_over)
    for margin in caches.usable:
        cached = Assignment.of(pieces, partitions, margin.tiles.sky)
        fault = _mismatch(margin, source, partitioning.margin_radius, cached.tiles(), columns)
        if fault := fault or _doubt(margin, source, own.tiles(), neighbours.tiles(), columns):
            passed_over[margin.name] = fault
            continue
        # A pixel with no margin file has no rows near it, or has lost the file. Only a record tells which.
        served = ranges.union(margin.tiles.sky, source.sky if margin.recorded else NOWHERE)
        return MarginPlan(margin, cached, neighbours_beyond(served), *_voids(source, partitioning), passed_over)
    return MarginPlan(None, _NONE, neighbours, NOWHERE, _NONE, passed_over)


def _mismatch(margin: Margin, source: TiledSource, radius: float, tiles: Ints, columns: Collection[str]) -> str | None:
    """Say why these tiles of a cache cannot serve a query, if they cannot."""
    if margin.radius < radius:
        return f"it is only {margin.radius:g} arcsec wide"
    for name in sorted(columns) if len(margin.tiles.sky) else ():
        if name not in margin.types:
            return f"it has no column {name!r}"
        if datatypes.is_number(margin.types[name]) and margin.types[name] != source.schema.field(name).type:
            return f"its column {name!r} has another type than the catalog's"
    if not _same_tiling(margin.tiles.sky[tiles], source.sky):
        return "it was built for other pixels than the catalog's"
    return "it lacks some of its files" if margin_checks.lacks_a_file(margin, tiles) else None


def _doubt(margin: Margin, source: TiledSource, own: Ints, neighbours: Ints, columns: Collection[str]) -> str | None:
    """Say why a cache is not trusted for the margin rows from the `neighbours`, if it is not."""
    if margin.recorded and not margin_checks.newer_than(margin, source, neighbours):
        return None
    if neighbours_are_cheap(source, own, neighbours):
        return "it cannot be checked against the catalog, and reading the neighbouring pixels costs little more"
    return "its rows differ from the catalog's" if margin_checks.differs(margin, source, neighbours, columns) else None


def neighbours_are_cheap(source: TiledSource, own: Ints, neighbours: Ints) -> bool:
    matched, reread = (source.statistics.rows(tiles).sum() for tiles in (own, neighbours))
    return bool(_REREAD_COST * reread <= tuning().cheap_reread_share * (_QUERY_COST + matched))


def _voids(source: TiledSource, partitioning: SkyPartitioning) -> tuple[Ranges, Assignment]:
    pieces, partitions = partitioning.pieces
    nearby = healpix.widen(ranges.coarsen(ranges.union(pieces), _OUTLINE_RANGES), partitioning.reach)
    voids = ranges.intersection(nearby, ranges.complement(source.sky))
    around, void = healpix.surroundings(voids, partitioning.reach)
    row, piece = ranges.overlaps(around, pieces)
    return voids, Assignment.of(voids[void[row]], partitions[piece], voids)


def _same_tiling(margin: Ranges, catalog: Ranges) -> bool:
    """A margin built for another tiling of the catalog holds the margin rows of other pixels."""
    i, j = ranges.overlaps(margin, catalog)
    return bool((margin[i] == catalog[j]).all())
