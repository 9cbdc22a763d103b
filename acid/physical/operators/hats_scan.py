"""The scan of a HATS catalog."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from acid.catalog.hats.file_statistics import TILES_MEASURED, Sample
from acid.catalog.sources import TiledSource
from acid.kernels.scan.narrowing import Top
from acid.physical.operators.base import Request
from acid.physical.operators.scan import ScanOperator
from acid.physical.partitioning import coverage
from acid.physical.partitioning.tile_reads import TileReads
from acid.physical.stage import Stage
from acid.physical.statistics import costs, estimates
from acid.physical.statistics.costs import Load, Weights, tiles_under
from acid.sky import ranges
from acid.sky.ranges import SKY_END, Ranges


class HatsScan(ScanOperator):
    last_reads: TileReads | None = None  # of its latest lowering
    deferred: tuple[str, ...] = ()  # the columns that a later operator fetches by row id
    top: Top | None = None  # if a later operator keeps only the best rows

    @property
    def source(self) -> TiledSource:
        assert isinstance(self.node.source, TiledSource)
        return self.node.source

    def lines(self) -> list[str]:
        return [*super().lines(), *(self.last_reads.notes() if self.last_reads else ())]

    def lower(self, request: Request) -> Stage:
        return self.reads(request).stage()

    def reads(self, request: Request) -> TileReads:
        assert request.sky
        self.last_reads = TileReads(
            self.node,
            self.coverage,
            self.row_bytes,
            request.sky,
            self.resources,
            self.planning.readers,
            self.planning.began_ns,
            self.deferred,
            self.top,
        )
        self.planning.scans.append(self.last_reads)
        return self.last_reads

    @property
    def is_tiled(self) -> bool:
        return True

    @cached_property
    def coverage(self) -> Ranges:
        return coverage.of_tiles(self.source, self.node.terms)

    def loads(self, sky: Ranges) -> Iterator[Load]:
        yield Load(self._weigh, sky, self.row_bytes)

    def _weigh(self, load: Load, most: float, eager: bool) -> Weights:
        return costs.weigh_tiles(load, self.source, ranges.intersection(load.sky, self.coverage), most, eager)

    def samples(self, sky: Ranges) -> list[Sample]:
        tiles = tiles_under(self.source, ranges.intersection(sky, self.coverage)).tolist()
        return list(map(self.source.statistics.sample, tiles)) if len(tiles) <= TILES_MEASURED else []

    @property
    def density(self) -> float:
        pixels = self.source.sky[tiles_under(self.source, self.coverage)]
        return self.rows / len(pixels) * float(np.mean(SKY_END / np.diff(pixels))) if len(pixels) else 0

    @cached_property
    def rows(self) -> float:
        source = self.source
        return source.rows * len(tiles_under(source, self.coverage)) / max(len(source.sky), 1)

    @cached_property
    def list_items(self) -> float:
        has_lists = estimates.widths(self.source.schema)[1]
        return max(typical.list_items, 1) if has_lists and (typical := self.source.statistics.typical) else 1
