"""The operator of window functions."""

import math
from collections.abc import Iterator, Sequence

from acid import tables
from acid.kernels.shuffle.exchange import Capacity
from acid.kernels.sort import order_by
from acid.kernels.window import partitioned, running, unpartitioned
from acid.physical.operators.base import Operator, Request, named
from acid.physical.partitioning import exchanges
from acid.physical.stage import PARTITION, Gather, Stage
from acid.physical.statistics import estimates
from acid.plan import nodes
from acid.plan.expr import WindowCall, columns_of
from acid.plan.expr.aggregates import is_running_by_rank
from acid.plan.properties import ByRange, Partitioning

_SHORTER_FRAME = (
    "Use a shorter frame, such as ROWS 1000 PRECEDING; add PARTITION BY; "
    "or give each worker more memory (mem_per_worker_gb)."
)


class Window(Operator[nodes.Window]):
    @classmethod
    def describe(cls, node: nodes.Window) -> Iterator[str]:
        yield f"Window {named(node.calls)}"

    def requirements(self) -> Sequence[Partitioning]:
        return [self.node.required]

    def lower(self, request: Request) -> Stage:
        return self._with_calls().then("select", tables.only, list(self.node.schema))

    def _with_calls(self) -> Stage:
        node, rows = self.node, self.inputs[0].stage(Request())
        lists = [node.schema[name] for name, call in node.calls.items() if call.name == "list"]
        items = Capacity(
            int(self.resources.task_bytes / max(estimates.widths(lists)[1], 1)),
            "A LIST over a window, which repeats its frame for every row,",
            "Use GROUP BY for one list a group, or a shorter frame such as ROWS 10 PRECEDING.",
        )
        if node.partition or rows.partitions == 1:
            return rows.then("window", partitioned.window, node.calls, node.ties, items)
        assert isinstance(node.required, ByRange)
        self.notes = ["strategy: sort each partition, and give it a summary of the others"]
        used = columns_of(*node.calls.values())
        carried = [name for name in node.input.schema if name in used or name not in node.dropped]
        rows = rows.then("sort", order_by.sort, node.required.keys, None, carried)
        if not all(map(is_running_by_rank, node.calls.values())):
            return rows.then("window", unpartitioned.window, self._summaries(rows), node.calls, PARTITION, items)
        found = rows
        for name, call in node.calls.items():
            found = found.then("window", running.window, self._tallies(rows, call), name, call)
        return found

    def _tallies(self, rows: Stage, call: WindowCall) -> Stage:
        """Return, for each partition of the sorted rows, the values before it that a running quantile or MAD needs."""
        entries = self.resources.task_bytes // running.ENTRY_BYTES
        room = Capacity(
            entries, "The span of the values that one partition's running quantile or MAD needs", _SHORTER_FRAME
        )
        values = rows.then("sort_values", running.sorted_values, call)
        outlines = exchanges.broadcast(values.then("outline", running.outline, PARTITION), rows.partitions, "outlines")
        wanted = exchanges.gather(outlines.then("intervals", running.intervals, call, PARTITION, room), "intervals")
        # Every partition may want all the values of one, so its tallies are made by as many tasks as could hold that.
        shares = min(max(math.ceil(self.rows / entries), 1), rows.partitions)
        inputs = Gather(values, lambda task: [task // shares]), Gather(wanted, lambda _: [0])
        tallies = Stage("tally", rows.partitions * shares, running.tallies, (*inputs, call, PARTITION, shares))
        return exchanges.shuffle(tallies, rows.partitions)

    def _summaries(self, rows: Stage) -> Stage:
        """Return, for each partition of the sorted rows, all that its frames need of the other partitions."""
        calls, partitions = self.node.calls, rows.partitions
        coarse = rows.then("summarize", unpartitioned.summarize, calls, PARTITION)
        coarse = exchanges.broadcast(coarse, partitions, "summaries")
        if not any(map(unpartitioned.needs_finer_summaries, calls.values())):
            return coarse
        room = self.inputs[0].capacity(
            "The span of one partition's frames in this window", _SHORTER_FRAME, 8 * len(calls)
        )
        counts = rows.then("count", unpartitioned.count_finer, coarse, calls, PARTITION, room)
        counts = exchanges.broadcast(counts, partitions, "total")
        finer = rows.then("summarize", unpartitioned.finer_summaries, coarse, counts, calls, PARTITION, room)
        return coarse.then("refine", unpartitioned.refined, exchanges.shuffle(finer, partitions))
