"""The operator of ORDER BY, with or without a limit."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial

from acid import datatypes, tables
from acid.columns import ROW_ID
from acid.kernels import slices
from acid.kernels.sort import order_by, top_k
from acid.optimizer.prune_columns import narrow
from acid.physical.operators.base import Operator, Request
from acid.physical.operators.hats_scan import HatsScan
from acid.physical.partitioning import exchanges
from acid.physical.stage import Gather, Stage
from acid.plan import nodes
from acid.plan.properties import ByRange, Partitioning
from acid.tuning import tuning
from acid.wording import listed


class Sort(Operator[nodes.Sort]):
    @classmethod
    def describe(cls, node: nodes.Sort) -> Iterator[str]:
        yield f"Sort {listed(node.keys)}" + ("" if node.limit is None else f", top {node.limit:,}")

    @property
    def _is_top_k(self) -> bool:
        """Whether the best rows of the partitions should be merged: there are few, and they could be in any."""
        node, fan = self.node, tuning().shuffle_fan
        if node.limit is None or node.input.properties.satisfies(ByRange(node.keys)):
            return False
        return min(node.limit * fan, self.inputs[0].rows) * self.inputs[0].row_bytes <= self.resources.task_bytes

    def requirements(self) -> Sequence[Partitioning]:
        return [None if self._is_top_k else ByRange(self.node.keys)]

    def lower(self, request: Request) -> Stage:
        order = partial(order_by.sort, keys=self.node.keys, limit=self.node.limit)
        if not self._is_top_k:
            rows = self.inputs[0].stage(Request(eager=request.eager))
            return rows.then("sort", partial(order, columns=self.node.kept))
        self.notes = ["strategy: keep the best of each partition, and merge in a tree"]
        rows = self._materialized_late() or self.inputs[0].stage(Request())
        best = exchanges.gather(rows.then("top", slices.fold, order, order), "merge_top", order)
        return best.then("select", tables.only, self.node.kept)

    def _materialized_late(self) -> Stage | None:
        """Read, of a wide scan, only the rows that a pass over the first key shows can be in the top K."""
        [scan], key, count = self.inputs, self.node.keys[0], self.node.limit
        if not (isinstance(scan, HatsScan) and count and datatypes.is_number(key.expr.type)):
            return None
        keys, request = narrow(scan.node, [key.expr]), scan.settled(Request())
        assert request.sky and isinstance(keys, nodes.Scan)
        is_wide = scan.row_bytes >= tuning().late_materialization_ratio * self.planning.build(keys).row_bytes
        if request.sky.partitions == 1 or nodes.runs_user_code(self.node) or not is_wide:
            return None
        self.notes.insert(0, f"first, a pass over {key.expr} alone sets a threshold for reading the other columns")
        numbered = self.planning.build(replace(keys, columns=tuple(dict.fromkeys([*keys.columns, ROW_ID]))))
        assert isinstance(numbered, HatsScan)
        numbered.top = None if scan.node.limit is not None else (key, count)
        contenders = numbered.stage(request).then("best", order_by.contenders, key, count)
        best = partial(top_k.best, key=key, count=count)
        leaders = Gather(exchanges.gather(contenders.then("lead", best), "threshold", best), lambda _: [0])
        return scan.reads(request).fetch(contenders.then("choose", top_k.within_threshold, leaders, key, count))

    @cached_property
    def rows(self) -> float:
        return self.inputs[0].rows if self.node.limit is None else min(self.inputs[0].rows, self.node.limit)
