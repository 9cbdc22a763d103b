"""From an optimized plan to operators, with an exchange wherever an operator's requirement is not met."""

import time
import uuid
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from acid.catalog.memory import TableSource
from acid.catalog.piecewise import PiecewiseSource
from acid.catalog.sources import TiledSource
from acid.physical.operators import (
    aggregate,
    asof,
    concat,
    crossmatch,
    exchange,
    friends,
    join,
    limit,
    rows,
    sort,
    window,
)
from acid.physical.operators.base import AnyOperator, Request, Runner
from acid.physical.operators.distinct import FirstOfEach
from acid.physical.operators.fetch import fetched_late
from acid.physical.operators.hats_scan import HatsScan
from acid.physical.operators.histogram import Histogram
from acid.physical.operators.lists import FilterLists
from acid.physical.operators.lookup_map import LookupMap
from acid.physical.operators.memory_scan import MemoryScan
from acid.physical.operators.piece_scan import PieceScan
from acid.physical.operators.sky_exchange import SkyExchange
from acid.physical.partitioning.readers import Readers
from acid.physical.partitioning.tile_reads import TileReads
from acid.physical.stage import WAITING_SHARE, Resources, Stage
from acid.physical.statistics.costs import tiles_under
from acid.plan import nodes
from acid.plan.nodes import Node
from acid.plan.nodes.asof import AsofJoin
from acid.plan.nodes.friends import FriendsOfFriends
from acid.plan.properties import ByKey, ByRange, BySky, Partitioning, Single

# The operator of each kind of node or, for a scan, of each kind of source.
OPERATORS: dict[type, type[AnyOperator]] = {
    TiledSource: HatsScan,
    TableSource: MemoryScan,
    PiecewiseSource: PieceScan,
    nodes.Filter: rows.Filter,
    nodes.Project: rows.Project,
    nodes.LookupMap: LookupMap,
    nodes.Reposition: rows.Reposition,
    nodes.Explode: rows.Explode,
    nodes.FilterLists: FilterLists,
    nodes.FirstOfEach: FirstOfEach,
    nodes.MapPartitions: rows.MapPartitions,
    nodes.OrderBy: rows.OrderBy,
    nodes.Sort: sort.Sort,
    nodes.Limit: limit.Limit,
    nodes.Aggregate: aggregate.Aggregate,
    nodes.Histogram: Histogram,
    nodes.Window: window.Window,
    nodes.Crossmatch: crossmatch.Crossmatch,
    nodes.Join: join.Join,
    AsofJoin: asof.AsofJoin,
    FriendsOfFriends: friends.FriendsOfFriends,
    nodes.Concat: concat.Concat,
}
_EXCHANGES: dict[type, Callable[[AnyOperator, Any], AnyOperator]] = {
    BySky: SkyExchange,
    ByKey: exchange.KeyExchange,
    ByRange: exchange.RangeExchange,
    Single: exchange.SingleExchange,
}
_PARTITIONS_PER_THREAD = 4  # for users' functions
_EVEN_ENOUGH = 1.15  # the work of the busiest thread, over the mean
_FEWEST_ROWS = 256  # that are worth cutting up for them


def operator_type(node: Node) -> type[AnyOperator]:
    for kind in type(node.source if isinstance(node, nodes.Scan) else node).__mro__:
        if kind in OPERATORS:
            return OPERATORS[kind]
    raise TypeError(f"{type(node).__name__} has no operator")


class Planner:
    """A planner plans one query. With no `runner` it reads no rows, and estimates whatever depends on them."""

    def __init__(self, resources: Resources, runner: Runner | None = None) -> None:
        self.resources, self.runner = resources, runner
        self.began_ns = runner.began_ns if runner else time.time_ns()
        self.scans: list[TileReads] = []
        self.operators: dict[Node, AnyOperator] = {}
        self.is_estimate = False
        self.readers = Readers(uuid.uuid4().hex)

    def note_estimate(self) -> None:
        self.is_estimate = True

    def build(self, node: Node) -> AnyOperator:
        operator = operator_type(node)(node, list(map(self.build, node.inputs)), self)
        operator.inputs = list(map(self.partitioned, operator.inputs, operator.requirements()))
        self.operators[node] = fetched_late(operator)
        return self.operators[node]

    def partitioned(self, rows: AnyOperator, required: Partitioning) -> AnyOperator:
        if required is None or rows.node.properties.satisfies(required):
            return rows
        return _EXCHANGES[type(required)](rows, required)

    def streamed(self, root: AnyOperator) -> Stage:
        """Return the stage of a whole plan. A limit at its top is left to the stream, which stops when it is full."""
        last = root.candidates() if isinstance(root, limit.Limit) else root.stage(Request())
        return replace(last, backlog_bytes=WAITING_SHARE * self.resources.memory_bytes)


def sized_for(plan: Node, resources: Resources) -> Resources:
    """Return the resources to plan with. Partitions sized by bytes would leave a slow user's function on one core."""
    if not nodes.runs_user_code(plan):
        return resources
    planner = Planner(resources)
    scans = [planner.build(node) for node in nodes.descendants(plan) if isinstance(node, nodes.Scan)]
    # A file of up to two partitions' size is left whole. Cutting it costs as much as a quick function does.
    each = 2 if all(_shares_out_well(scan, resources.threads) for scan in scans) else _PARTITIONS_PER_THREAD
    share = sum(scan.size for scan in scans) / (each * resources.threads)
    least = _FEWEST_ROWS * max(scan.row_bytes for scan in scans)
    return replace(resources, partition_bytes=min(resources.partition_bytes, int(max(share, least))))


def _shares_out_well(scan: AnyOperator, threads: int) -> bool:
    """Return whether a scan has few files, which keep the threads about equally busy if the largest start first."""
    if not isinstance(scan, HatsScan):
        return False
    tiles, busy = tiles_under(scan.source, scan.coverage), np.zeros(threads)
    if len(tiles) > _PARTITIONS_PER_THREAD * threads:
        return False
    for size in np.sort(scan.source.statistics.rows(tiles))[::-1]:
        busy[busy.argmin()] += size
    return bool(busy.max() <= _EVEN_ENOUGH * busy.mean())
