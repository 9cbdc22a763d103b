"""Stages that move rows between partitions: a shuffle, and on it the exchange that brings keys together."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import pyarrow as pa

from acid import tables
from acid.kernels.shuffle import exchange
from acid.kernels.shuffle.exchange import Capacity
from acid.physical.stage import PARTITION, Gather, Stage
from acid.plan.expr import Expr
from acid.tuning import tuning

Combine = Callable[[pa.Table], pa.Table] | None


def shuffle(addressed: Stage, partitions: int, name: str = "gather") -> Stage:
    """Deliver each row to the partition in its TO column, keeping the order of the sources. That column is dropped."""
    return _moved(addressed if partitions > 1 else addressed.then("select", exchange.delivered), partitions, name)


def _moved(stage: Stage, partitions: int, name: str, combine: Combine = None) -> Stage:
    levels = 1
    while tuning().shuffle_fan ** levels < max(stage.partitions, partitions):
        levels += 1
    fan_in, fan_out = (_root(count, levels) for count in (stage.partitions, partitions))
    # After each level, a task holds the rows from one group of sources for one span of destinations.
    groups, spans = stage.partitions, 1
    for level in reversed(range(levels)):
        span = fan_out**level
        if partitions > 1:
            stage = stage.then(f"split_{name}", exchange.split, span, fan_out, partitions)
        gather = _level(stage, groups, spans, -(-partitions // span), fan_in, fan_out)
        groups, spans = -(-groups // fan_in), -(-partitions // span)
        stage = Stage(name, groups * spans, exchange.receive, (gather, combine))
    return stage


def _root(count: int, levels: int) -> int:
    root = max(1, math.floor(count ** (1 / levels)))
    return root if root**levels >= count else root + 1


def _level(stage: Stage, groups: int, spans: int, new_spans: int, fan_in: int, fan_out: int) -> Gather:
    def sources(task: int) -> list[int]:
        group, span = divmod(task, new_spans)
        return [source * spans + span // fan_out for source in range(group * fan_in, min((group + 1) * fan_in, groups))]

    return Gather(stage, sources, (lambda task: task % new_spans % fan_out) if fan_out > 1 else None)


def gather(stage: Stage, name: str, combine: Combine = None) -> Stage:
    """Bring all the rows into one partition by a tree, with `combine` applied at every level."""
    return stage if stage.partitions == 1 else _moved(stage, 1, name, combine)


def broadcast(stage: Stage, partitions: int, name: str) -> Stage:
    """Give all of a stage's rows to every one of `partitions`. Dask sends them to each worker once."""
    whole = gather(stage, name)
    return Stage(f"share_{name}", partitions, tables.concat, (Gather(whole, lambda _: [0]),))


def admitted(stage: Stage, partitions: int, capacity: Capacity) -> Stage:
    """Count the rows that will move to each of `partitions`, so that too many are refused before they reach one."""
    total = partial(exchange.total_counts, partitions=partitions)
    counts = gather(stage.then("count", exchange.row_counts, partitions), "total", total)
    return stage.then("admit", exchange.admit, broadcast(counts, stage.partitions, "total"), capacity)


def gather_if_it_fits(stage: Stage, name: str, capacity: Capacity) -> Stage:
    return gather(admitted(stage, 1, capacity), name)


class Keyed(NamedTuple):
    """Rows, their keys, and two ways to have them again: the keys alone, and whole for the export."""

    rows: Stage
    keys: Sequence[Expr]
    for_key_summary: Stage
    for_export: Stage


def _key_summary(side: Keyed, buckets: int, *, seeks: bool = False) -> Stage:
    return side.for_key_summary.then("key_summary", exchange.key_summary, side.keys, PARTITION, buckets, seeks)


def _exports(side: Keyed, routes: Stage, partitions: int) -> Stage:
    return shuffle(side.for_export.then("export", exchange.export, routes, side.keys, PARTITION), partitions, "imports")


def partners(left: Keyed, right: Keyed, buckets: int, aligned: bool, capacity: Capacity) -> Stage:
    """Bring to each left partition every right row that may share a key with it. The left rows do not move."""
    held = shuffle(_key_summary(right, buckets), buckets, "keys").then("index", exchange.directory)
    wanted = _key_summary(left, buckets, seeks=True)
    if buckets > 1:  # a single directory is shared instead, and each left partition looks up its own keys
        wanted = shuffle(wanted, buckets, "keys")
    directory = Gather(held, lambda task: [task % buckets])
    routes = wanted.then("route", exchange.route_to_partners, directory, aligned, capacity)
    imports = _exports(right, shuffle(routes, right.rows.partitions, "routes"), left.rows.partitions)
    if aligned:
        return right.rows.then("import", exchange.with_imports, imports, PARTITION)
    return imports.then("import", exchange.arrived)


def regroup(side: Keyed, buckets: int, capacity: Capacity) -> Stage:
    """Return the same rows, with all that share a key in one partition."""
    partitions = side.rows.partitions
    held = shuffle(_key_summary(side, buckets), buckets, "keys")
    routes = shuffle(held.then("route", exchange.route_to_owner, capacity), partitions, "routes")
    return side.rows.then("regroup", exchange.regroup, routes, _exports(side, routes, partitions), side.keys, PARTITION)
