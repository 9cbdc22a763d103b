"""The exchange by sky, which tiles any rows that have a position.

The rows are computed first, and stay on the workers, on disk if need be. A summary of where they are comes to the
planner, which then prunes and cuts the sky as it would for a catalog.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa

from acid import tables
from acid.arrays import distinct, spread
from acid.catalog.hats.file_statistics import Sample
from acid.columns import OWN
from acid.kernels.shuffle import by_sky
from acid.kernels.shuffle.by_sky import Routes, Summary
from acid.physical.operators.base import AnyOperator, Request
from acid.physical.operators.exchange import Exchange
from acid.physical.operators.memory_scan import density_of
from acid.physical.partitioning import exchanges
from acid.physical.partitioning.sky import SkyPartitioning
from acid.physical.stage import PARTITION, Each, Gather, Stage
from acid.physical.statistics import costs
from acid.physical.statistics.costs import Load
from acid.plan.nodes.scan import DERIVED_COLUMNS
from acid.plan.properties import BySky
from acid.sky import healpix, ranges
from acid.sky.ranges import NOWHERE, WHOLE_SKY, Ranges
from acid.tuning import tuning
from acid.wording import listed

_RANGES_IN_ALL, _PLACES_IN_ALL = 200_000, 400_000  # in the summaries, which bounds the planner's memory
_MOST_RANGES, _MOST_PLACES = 20_000, 20_000  # in one
_FEW_PIECES = 2_000  # of sky, round which a thin margin is quick to work out
_SENTINEL = (
    "If a value such as 0 stands for no position, filter those rows out, or for a match make it null with NULLIF. "
    "Otherwise give each worker more memory (mem_per_worker_gb)."
)


class SkyExchange(Exchange[BySky]):
    def __init__(self, rows: AnyOperator, required: BySky) -> None:
        super().__init__(rows, required)
        self._position = required.position
        assert self._position
        stage = rows.stage(Request())
        self._located = stage.then("locate", by_sky.located, self._position, PARTITION, stage.partitions)
        self._summaries = self._summarize()

    def _summarize(self) -> list[Summary]:
        count, rows = self._located.partitions, self.inputs[0]
        if not (runner := self.planning.runner):
            self.planning.note_estimate()
            return [Summary(int(rows.rows / count), 0, 0, WHOLE_SKY, np.zeros(1, np.int64))] * count
        most_ranges = min(max(_RANGES_IN_ALL // count, 16), _MOST_RANGES)
        most_places = min(max(_PLACES_IN_ALL // count, 64), _MOST_PLACES)
        summaries = self._located.then("summarize", by_sky.summarize, self._position, most_ranges, most_places)
        self._located, found = runner.materialize(self._located, summaries, keep=not rows.is_cheaper_to_repeat)
        return found

    def lines(self) -> list[str]:
        return [
            f"Exchange by sky at {listed(self._position or ())}",
            "runs first: its rows decide which pixels are read",
        ]

    def lower(self, request: Request) -> Stage:
        sky = request.sky
        assert sky
        if self.planning.runner:
            self.capacity("One position", _SENTINEL).check(self._most_at_one_place())
        routes, summaries = _routes(sky), self._summaries
        checksums = Each(lambda source: summaries[source].checksum)
        own_routes = Each(lambda source: _part(routes, summaries[source].sky))
        args = (checksums, own_routes, tuple(self.node.schema), sky.flags_own)
        if (sources := _sources(routes, summaries, sky.partitions)) is None:
            return exchanges.shuffle(self._located.then("address", by_sky.address, *args), sky.partitions)
        parts = Gather(self._located.then("scatter", by_sky.scatter, *args), sources.__getitem__, int)
        fields = [*self.node.schema.values(), *[pa.field(OWN, DERIVED_COLUMNS[OWN])] * sky.flags_own]
        return Stage("tile", sky.partitions, by_sky.receive, (parts, tables.empty(fields)), sizes=sky.sizes)

    def _most_at_one_place(self) -> int:
        """Estimate the most rows that no cut of the sky can part."""
        [(places, rows)] = self.samples(WHOLE_SKY)
        return int(np.bincount(np.searchsorted(places, places), rows).max(initial=0))

    @property
    def unplaced(self) -> int:
        """The number of rows that have no position."""
        return sum(summary.unplaced for summary in self._summaries)

    @property
    def is_tiled(self) -> bool:
        return True

    @property
    def displacement(self) -> float:
        return 0.0

    @cached_property
    def coverage(self) -> Ranges:
        return ranges.coarsen(ranges.union(NOWHERE, *(summary.sky for summary in self._summaries)), _MOST_RANGES)

    def loads(self, sky: Ranges) -> Iterator[Load]:
        """The rows arrive in parts, and weigh double while a task holds both those and their union."""
        yield Load(lambda load, most, _: costs.weigh_sample(load, self.samples(sky)[0], most), sky, 2 * self.row_bytes)

    def samples(self, sky: Ranges) -> list[Sample]:
        places = np.concatenate([summary.places for summary in self._summaries])
        counts = [len(summary.places) for summary in self._summaries]
        rows = np.repeat([summary.rows for summary in self._summaries] / np.maximum(counts, 1), counts)
        order = np.argsort(places, kind="stable")
        return [Sample(places[order], rows[order])]

    @property
    def density(self) -> float:
        return density_of(self.rows, self.coverage)

    @cached_property
    def rows(self) -> float:
        return sum(summary.rows for summary in self._summaries)

    @cached_property
    def row_bytes(self) -> float:
        return sum(summary.size for summary in self._summaries) / max(self.rows, 1) or self.inputs[0].row_bytes


def _routes(sky: SkyPartitioning) -> Routes:
    """Return, for ranges of sky that do not overlap, the partitions that want their rows."""
    wanted, owners = sky.pieces
    if sky.margin_radius is not None:
        wanted, piece = healpix.surroundings(wanted, sky.reach, 4 if len(wanted) < _FEW_PIECES else 2)
        owners = owners[piece]
    edges = distinct(np.concatenate([wanted.ravel(), sky.cuts]))
    parts = np.column_stack([edges[:-1], edges[1:]])
    row, part = ranges.overlaps(wanted, parts)
    part, destinations = np.divmod(distinct(part * sky.partitions + owners[row]), sky.partitions)
    own = np.searchsorted(sky.cuts, parts[part, 0], "right") - 1 == destinations
    return Routes(parts, np.searchsorted(part, np.arange(len(parts) + 1)), destinations, own)


def _part(routes: Routes, sky: Ranges) -> Routes:
    kept = distinct(ranges.overlaps(sky, routes.sky)[1])
    counts = routes.offsets[kept + 1] - routes.offsets[kept]
    owner, place = spread(counts)
    route = routes.offsets[kept][owner] + place
    return Routes(routes.sky[kept], np.append(0, np.cumsum(counts)), routes.destinations[route], routes.own[route])


def _sources(routes: Routes, summaries: Sequence[Summary], partitions: int) -> dict[int, list[int]] | None:
    """Return the partitions that each destination gets rows from, or None if they are too many to ask directly."""
    found: dict[int, list[int]] = defaultdict(list)
    room = tuning().shuffle_fan * max(len(summaries), partitions)
    for source, summary in enumerate(summaries):
        destinations = distinct(_part(routes, summary.sky).destinations).tolist()
        if (room := room - len(destinations)) < 0:
            return None
        for destination in destinations:
            found[destination].append(source)
    return found
