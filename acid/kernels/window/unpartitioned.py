"""Window functions with no PARTITION BY, on rows that are sorted across many tables.

Each table is summarized in segments, which keep their first row, their count and the state of each aggregate. A table
computes its rows between the segments of the others. That is exact if every frame starts and stops at a segment's edge.

Every table gets a coarse summary of every other: the rows at its two ends, and round the first and last changes of the
sort keys, are segments of their own. That serves rankings and running totals. Where frames end inside another table,
as those of RANGE 5 PRECEDING do, that table also sends a finer summary, which is cut wherever they can end.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from copy import copy
from typing import Self

import numpy as np
import pyarrow as pa

from acid.arrays import Ints, Values, ints, whole
from acid.kernels.aggregate.reducers import reducer, spans
from acid.kernels.aggregate.states import State
from acid.kernels.expr.evaluate import evaluate
from acid.kernels.hash.keys import index_rows, known
from acid.kernels.shuffle.exchange import TO, Capacity
from acid.kernels.sort.ordering import changes, sort_codes
from acid.kernels.window.functions import SortedRows, frame_of, run_ends, value_of
from acid.kernels.window.partitioned import check_lists
from acid.plan.expr import SortKey, WindowCall
from acid.plan.expr.aggregates import AGGREGATES
from acid.tables import columns_in, concat, table_of, take

Calls = Mapping[str, WindowCall]


def _needs_each_row(call: WindowCall) -> bool:
    return call.name in AGGREGATES and not AGGREGATES[call.name].mergeable


def needs_finer_summaries(call: WindowCall) -> bool:
    frame = frame_of(call)
    return _needs_each_row(call) or frame.is_by_value or any(abs(offset or 0) > 1 for offset in frame[:2])


def _has_state(call: WindowCall) -> bool:
    return bool(call.inputs) and call.name in AGGREGATES and AGGREGATES[call.name].mergeable


def _order(calls: Calls) -> tuple[SortKey, ...]:
    return next(iter(calls.values())).order


def _runs(table: pa.Table, calls: Calls) -> Ints:
    """Return where each run of rows with equal sort keys starts, and last their end."""
    codes = [sort_codes(evaluate(key.expr, table)) for key in _order(calls)]
    return changes(codes, None, np.array([0, table.num_rows]))


def _coarse_edges(runs: Ints) -> Ints:
    """Return the edges round the first change of the keys and the last two, which may be to NaN and then to null."""
    size, turns = runs[-1], np.concatenate([runs[:2], runs[-3:]])
    return np.unique(np.clip(np.concatenate([turns - 1, turns, turns + 1]), 0, size))


def summarize(table: pa.Table, calls: Calls, number: int) -> pa.Table:
    """Return the coarse summary of a sorted table."""
    runs = _runs(table, calls)
    return _segments(table, calls, number, runs, _coarse_edges(runs))


def _segments(table: pa.Table, calls: Calls, number: int, runs: Ints, edges: Ints) -> pa.Table:
    """Return a row for each segment, with the keys and arguments of the segment's first row."""
    firsts = take(table, edges[:-1])
    columns = {
        "table": pa.array(np.full(len(firsts), number)),
        "rows": pa.array(np.diff(edges)),
        "runs": pa.array(np.diff(np.searchsorted(runs, edges))),  # that start in the segment
        **{f"key {place}": evaluate(key.expr, firsts) for place, key in enumerate(_order(calls))},
    }
    for name, call in calls.items():
        columns |= {f"{name} argument {place}": evaluate(arg, firsts) for place, arg in enumerate(call.inputs)}
        if _has_state(call):
            state = reducer(call.as_aggregate).start(spans(edges[:-1], edges[1:])[0], evaluate(call.inputs[0], table))
            columns |= {f"{name} state {place}": part for place, part in enumerate(state)}
    return pa.table(columns)


class _BetweenSummaries(SortedRows):
    """The entries are the segments of the earlier tables, one table's own rows, and those of the later tables."""

    def __init__(self, table: pa.Table, summaries: pa.Table, calls: Calls, number: int) -> None:
        self._summaries, self._names = summaries, {call: name for name, call in calls.items()}
        self._table, self._order, tables = table, _order(calls), ints(summaries["table"])
        self._own = slice(*np.searchsorted(tables, [number, number + 1]).tolist())
        runs = ints(summaries["runs"]).copy()
        # A table's first row starts no run if it ties with the last row of the table before.
        keys = index_rows([summaries[f"key {place}"] for place in range(len(_order(calls)))], len(tables))[0].codes
        runs[1:] -= (tables[1:] != tables[:-1]) & (keys[1:] == keys[:-1])
        first, past = self._own.start, self._own.start + table.num_rows  # of the entries that are this table's rows
        self._runs = np.zeros(past + len(runs) - self._own.stop, np.int64)
        self._runs[first:][_runs(table, calls)[:-1]] = 1
        self._runs[: first + 1], self._runs[past:] = runs[: first + 1], runs[self._own.stop :]
        before = np.append(0, np.cumsum(ints(summaries["rows"])))
        self._before = np.arange(before[first] - first, before[first] - first + len(self._runs) + 1)
        self._before[:first], self._before[past:] = before[:first], before[self._own.stop :]
        self.row = np.arange(first, past)
        self.start, self.stop = np.zeros(len(self.row), np.int64), np.full_like(self.row, len(self._runs))

    def spliced(self, of_segments: Values, of_rows: Values) -> pa.Array:
        parts = of_segments[: self._own.start], of_rows, of_segments[self._own.stop :]
        return pa.concat_arrays(list(map(whole, parts)))

    def peers(self, *, past: bool = False) -> Ints:
        return run_ends(np.flatnonzero(np.append(self._runs > 0, True)), past=past)[self.row]

    def dense_rank(self) -> Ints:
        return np.cumsum(self._runs)[self.row]

    def partitions(self) -> Ints:
        return np.zeros(len(self._runs), np.int64)

    def sort_key(self) -> tuple[Values, bool]:
        [key] = self._order
        return self.spliced(self._summaries["key 0"], evaluate(key.expr, self._table)), key.descending

    def counted(self, rows: Ints) -> Ints:
        return self._before[rows]

    def moved(self, offset: int) -> Ints:
        return np.searchsorted(self._before, self._before[self.row] + offset, side="right") - 1

    def states(self, call: WindowCall, values: Values) -> State:
        own = super().states(call, values.slice(self._own.start, len(self.row)))
        name = self._names[call]
        return [self.spliced(self._summaries[f"{name} state {place}"], part) for place, part in enumerate(own)]

    def others(self) -> tuple[Ints, Self]:
        """Return the table of each block but this table's own, and these entries with the blocks' two ends as wanted.

        A block is a table's rows with a sort key, or those without, whose frames lie far from the others'.
        """
        number = self._summaries["table"][self._own.start]
        tables = ints(self.spliced(self._summaries["table"], pa.repeat(number, len(self.row))))
        present = known(self.sort_key()[0]) if len(self._order) == 1 else None
        first = np.flatnonzero(np.diff(tables if present is None else 2 * tables - present, prepend=-2))
        rows = np.column_stack([first, np.append(first[1:], len(tables)) - 1])[tables[first] != number.as_py()]
        ends = copy(self)
        ends.row = rows.ravel()
        ends.start, ends.stop = np.zeros_like(ends.row), np.full_like(ends.row, len(tables))
        return tables[rows[:, 0]], ends


def _finer_edges(table: pa.Table, summaries: pa.Table, calls: Calls, number: int) -> Iterator[tuple[int, Ints]]:
    """Yield the number of each other table that needs more than this one's coarse summary, and the edges it needs."""
    if not table.num_rows:
        return
    rows, runs = _BetweenSummaries(table, summaries, calls, number), _runs(table, calls)
    (others, ends), coarse = rows.others(), _coarse_edges(runs)
    every_row, ends_of_runs = np.arange(table.num_rows + 1), np.union1d(runs, runs[1:] - 1)
    wanted: dict[int, list[Ints]] = defaultdict(list)
    for call in filter(needs_finer_summaries, calls.values()):
        # Frames only move forward, so those of a block's first and last row bound those of the rows between.
        start, stop = (end.reshape(-1, 2).T - rows.row[0] for end in ends.frame(frame_of(call)))
        reached = [(start[0], stop[1])] if _needs_each_row(call) else [(start[0], start[1]), (stop[0] - 1, stop[1])]
        edges = ends_of_runs if frame_of(call).peers and not _needs_each_row(call) else every_row
        for low, high in reached:
            first, past = np.searchsorted(edges, low), np.searchsorted(edges, high, side="right")
            for place in np.flatnonzero(first < past):
                wanted[int(others[place])].append(edges[first[place] : past[place]])
    for other, parts in wanted.items():
        if len(edges := np.unique(np.concatenate([coarse, *parts]))) > len(coarse):
            yield other, edges


def count_finer(table: pa.Table, summaries: pa.Table, calls: Calls, number: int, capacity: Capacity) -> pa.Table:
    """Return how many segments this table would send to each other one."""
    receivers, counts, total = [], [], 0
    for other, edges in _finer_edges(table, summaries, calls, number):
        capacity.check(total := total + len(edges))
        receivers.append(other)
        counts.append(len(edges))
    return pa.table({TO: pa.array(receivers, pa.int64()), "segments": pa.array(counts, pa.int64())})


def finer_summaries(
    table: pa.Table, summaries: pa.Table, counts: pa.Table, calls: Calls, number: int, capacity: Capacity
) -> pa.Table:
    """Return the finer summaries that other tables need of this one, if each table has room for all that it gets."""
    capacity.check(int(np.bincount(ints(counts[TO]), ints(counts["segments"])).max(initial=0)))
    runs, parts = _runs(table, calls), [summaries.slice(0, 0).append_column(TO, pa.array([], pa.int64()))]
    for other, edges in _finer_edges(table, summaries, calls, number):
        segments = _segments(table, calls, number, runs, edges)
        parts.append(segments.append_column(TO, pa.array(np.full(len(segments), other))))
    return concat(parts)


def refined(coarse: pa.Table, finer: pa.Table) -> pa.Table:
    """Return the summaries of all the tables, in order, with each finer one in place of the coarse one."""
    both = concat([coarse.filter(~np.isin(ints(coarse["table"]), ints(finer["table"]))), finer])
    return take(both, np.argsort(ints(both["table"]), kind="stable"))


def window(table: pa.Table, summaries: pa.Table, calls: Calls, number: int, capacity: Capacity) -> pa.Table:
    columns = columns_in(table)
    if not table.num_rows:
        return table_of(columns | {name: pa.nulls(0, call.type) for name, call in calls.items()}, 0)
    rows = _BetweenSummaries(table, summaries, calls, number)
    for name, call in calls.items():
        args = [
            rows.spliced(summaries[f"{name} argument {place}"], evaluate(arg, table))
            for place, arg in enumerate(call.inputs)
        ]
        check_lists(call, rows, capacity)
        columns[name] = value_of(call, rows, args)
    return table_of(columns, table.num_rows)
