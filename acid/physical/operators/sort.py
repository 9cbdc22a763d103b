"""The operator of ORDER BY, with or without a limit."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import chain

from acid import datatypes, tables
from acid.columns import ROW_ID
from acid.kernels import slices
from acid.kernels.scan.statistics import has_numeric_bounds
from acid.kernels.sort import order_by, top_k
from acid.optimizer.prune_columns import narrow
from acid.physical.operators.base import AnyOperator, Operator, Request
from acid.physical.operators.hats_scan import HatsScan
from acid.physical.partitioning import exchanges
from acid.physical.stage import Gather, Stage
from acid.plan import nodes
from acid.plan.expr import Column, columns_of
from acid.plan.nodes.scan import DERIVED_COLUMNS
from acid.plan.properties import ByRange, Partitioning
from acid.tuning import tuning
from acid.wording import listed

_FEWER_PAGES = 2  # times; a threshold that would leave more of the pages to read is not worth a try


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
        if not self._is_top_k:
            order = partial(order_by.sort, keys=self.node.keys, limit=self.node.limit, columns=self.node.kept)
            return self.inputs[0].stage(Request(eager=request.eager)).then("sort", order)
        self.notes = ["strategy: keep the best of each partition, and merge in a tree"]
        [rows] = self.inputs
        return self._top_by_statistics() or self._top(self._materialized_late(rows) or rows.stage(Request()))

    def _top(self, rows: Stage) -> Stage:
        order = partial(order_by.sort, keys=self.node.keys, limit=self.node.limit)
        best = exchanges.gather(rows.then("top", slices.fold, order, order), "merge_top", order)
        return best.then("select", tables.only, self.node.kept)

    def _top_by_statistics(self) -> Stage | None:
        """Guess a threshold from the pages' extremes, and read only the pages that reach it.

        The guess stands if K rows pass, since no other row can then beat them. So no answer rests on a bound.
        """
        [scan], key, count, runner = self.inputs, self.node.keys[0], self.node.limit, self.planning.runner
        if not (isinstance(scan, HatsScan) and count and scan.gives_the_same_rows and scan.node.limit is None):
            return None
        if not (isinstance(key.expr, Column) and has_numeric_bounds(key.expr)) or self.node.runs_user_code:
            return None
        is_filtered = not columns_of(*scan.node.terms) <= {key.expr.name}
        pages = count * (tuning().top_k_filter_ratio if is_filtered else 1)
        if key.expr.name in DERIVED_COLUMNS or scan.rows < _FEWER_PAGES * pages * tuning().page_rows:
            return None
        if runner and not runner.keeps_rows:  # the best rows would be found twice
            return None
        self.notes.append(f"runs first: a pass over the statistics of {key.expr}, to try its best pages alone")
        if not runner:
            self.planning.note_estimate()
            return None
        best_bounds = scan.reads(scan.settled(Request())).best_bounds(key.expr, key.descending, _FEWER_PAGES * pages)
        bounds = sorted(chain(*runner.materialize(best_bounds, best_bounds, keep=False)[1]), reverse=key.descending)
        if len(bounds) < _FEWER_PAGES * pages or bounds[pages - 1] == bounds[_FEWER_PAGES * pages - 1]:
            return None
        terms = (*scan.node.terms, top_k.as_good_as(key, bounds[pages - 1]))
        candidates = self.planning.build(replace(scan.node, terms=terms))
        late = self._materialized_late(candidates) if is_filtered else None
        best = self._top(late or candidates.stage(Request()))
        best, [found] = runner.materialize(best, best.then("count", len))
        return best if found == count else None

    def _materialized_late(self, scan: AnyOperator) -> Stage | None:
        """Read, of a wide scan, only the rows that a pass over the first key shows can be in the top K."""
        key, count = self.node.keys[0], self.node.limit
        if not (isinstance(scan, HatsScan) and count and datatypes.is_number(key.expr.type)):
            return None
        keys, request = narrow(scan.node, [key.expr]), scan.settled(Request())
        assert request.sky and isinstance(keys, nodes.Scan)
        is_wide = scan.row_bytes >= tuning().late_materialization_ratio * self.planning.build(keys).row_bytes
        if request.sky.partitions == 1 or nodes.runs_user_code(self.node) or not is_wide:
            return None
        self.notes.append(f"a pass over {key.expr} alone sets a threshold for reading the other columns")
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
