"""The operator of GROUP BY."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np
import pyarrow as pa

from acid import tables
from acid.arrays import distinct, floats, ints
from acid.kernels import slices
from acid.kernels.aggregate import brackets, group_by
from acid.kernels.aggregate.brackets import Brackets
from acid.kernels.aggregate.states import sizes
from acid.kernels.hash.table import KeyIndex
from acid.kernels.shuffle import exchange
from acid.physical.operators.base import AnyOperator, Operator, Request, named
from acid.physical.operators.exchange import Exchange, KeyExchange, held
from acid.physical.partitioning import exchanges
from acid.physical.stage import Stage
from acid.physical.statistics import estimates
from acid.plan import nodes
from acid.plan.expr import AggregateCall, Column, Expr
from acid.plan.expr.aggregates import AGGREGATES
from acid.plan.properties import ByKey, Partitioning, Single
from acid.tuning import tuning

_IDS = pa.int64(), pa.uint64()
_PARTIAL_RESULTS = 4  # times the room of the final ones
_LARGEST_SAMPLE = 1 << 21  # rows, which come to the client
_KEPT_BYTES = 24  # for a value near a quantile, and its copies


class Aggregate(Operator[nodes.Aggregate]):
    @classmethod
    def describe(cls, node: nodes.Aggregate) -> Iterator[str]:
        yield f"Aggregate {named(node.calls)}".strip() + (f" by {named(node.keys)}" if node.keys else "")

    @property
    def _unmerged(self) -> dict[str, AggregateCall]:
        """The calls whose partial results do not merge."""
        return {name: call for name, call in self.node.calls.items() if not AGGREGATES[call.name].mergeable}

    @property
    def _sampled(self) -> list[Expr]:
        """The arguments of the quantiles, once each."""
        return list(dict.fromkeys(call.args[0] for call in self._unmerged.values()))

    def requirements(self) -> Sequence[Partitioning]:
        """Partial results can meet in place of the rows, for the aggregates that merge."""
        if not self._unmerged:
            return [None]
        return [ByKey(tuple(self.node.keys.values())) if self.node.keys else Single()]

    def lower(self, request: Request) -> Stage:
        [rows], spec = self.inputs, group_by.Grouping(self.node.keys, self.node.calls)
        if not self._unmerged:
            buckets = self.resources.buckets(_PARTIAL_RESULTS * self.size)
            stage = rows.stage(Request(extra_bytes=(buckets > 1) * estimates.GROUPING_BYTES))
            return self._in_steps(stage, spec, buckets)
        return self._by_sampling(spec) or _at_once(rows.stage(Request()), spec)

    def _is_worth_sampling(self, rows: AnyOperator) -> bool:
        if nodes.runs_user_code(self.node) or any(operator.may_multiply_rows for operator in rows.descendants()):
            return False
        # An id has many groups, nearly always. That is checked only where one group could be too large for a task.
        has_id = any(isinstance(key, Column) and key.type in _IDS for key in self.node.keys.values())
        return rows.size > self.resources.task_bytes or (rows.rows > tuning().bracket_rows and not has_id)

    def _by_sampling(self, spec: group_by.Grouping) -> Stage | None:
        """Sample the rows. If they have few groups, bracket the quantiles, which then merge and need no exchange."""
        [exchanged], runner, keys, calls = self.inputs, self.planning.runner, list(spec.keys.values()), self._unmerged
        if not isinstance(exchanged, Exchange) or any(call.name != "quantile" for call in calls.values()):
            return None
        [rows] = exchanged.inputs
        if not self._is_worth_sampling(rows) or (runner and not runner.keeps_rows):
            return None
        self.notes = ["runs first: a sample. If the groups are few, only the values near each quantile will move"]
        if not runner:
            self.planning.note_estimate()
            return None
        size, again = min(2 * rows.rows ** (2 / 3), _LARGEST_SAMPLE), rows.is_cheaper_to_repeat
        most, seen = max(1, size / tuning().bracket_samples), set[int]()

        def are_too_many(samples: list[pa.Table]) -> bool:
            seen.update(distinct(ints(samples[-1][brackets.KEY_HASH])).tolist())
            return len(seen) > most

        stage = rows.stage(Request(extra_bytes=bool(keys) * estimates.GROUPING_BYTES))
        if stage.partitions == 1:
            return _at_once(stage, spec)
        sampled = stage.then("sample", brackets.sample, keys, self._sampled, size / rows.rows)
        stage, found = runner.materialize(stage, sampled, keep=not again, enough=are_too_many if again else None)
        if merged := self._bracketed(stage, spec, tables.concat(found), rows.rows / size, most):
            return merged
        if isinstance(exchanged, KeyExchange) and not again:
            return _at_once(exchanged.regroup(held(stage, keys)), spec)
        return None

    def _bracketed(
        self, rows: Stage, spec: group_by.Grouping, sample: pa.Table, weight: float, most: float
    ) -> Stage | None:
        """Aggregate in steps, if there are at most `most` groups and each fits. A sampled row stands for `weight`."""
        index = KeyIndex(hashes := ints(sample[brackets.KEY_HASH]))
        if index.groups.size > most:
            return None
        near, inside, arguments = {}, np.zeros(index.groups.size), self._sampled
        largest = weight * sizes(index.groups).max(initial=0) * self.inputs[0].row_bytes
        can_move = largest < self.resources.task_bytes / 2  # with room for the sample's error
        for name, call in self._unmerged.items():
            near[name] = Brackets.of(call, index, hashes, floats(sample[arguments.index(call.args[0])]))
            inside += near[name].inside
            if can_move and inside.sum() > tuning().bracket_share * len(arguments) * len(sample):
                return None
        kept = inside * weight * _KEPT_BYTES
        if kept.max(initial=0) > self.resources.task_bytes:
            return None
        return self._in_steps(rows, replace(spec, brackets=near), self.resources.buckets(_PARTIAL_RESULTS * kept.sum()))

    def _in_steps(self, rows: Stage, spec: group_by.Grouping, buckets: int) -> Stage:
        node = self.node
        start, merge = (partial(step, spec=spec) for step in (group_by.start, group_by.merge))
        partials = rows.then("aggregate", slices.fold, start, merge)
        buckets = min(buckets, partials.partitions)
        if buckets == 1 or not node.keys:
            self.notes = ["strategy: reduce each partition, and merge in a tree"]
            merged = exchanges.gather(partials, "merge", merge)
        else:
            self.notes = [f"strategy: reduce each partition, and merge by key in {buckets:,} tasks"]
            addressed = partials.then("address", exchange.address, list(map(node.column, node.keys)), buckets)
            merged = exchanges.shuffle(addressed, buckets, "groups").then("merge", merge)
        return merged.then("finish", group_by.finish, spec)

    @cached_property
    def rows(self) -> float:
        values = (2 ** (8 * min(estimates.width(key.type)[0], 8)) + 1 for key in self.node.keys.values())
        return float(min(self.inputs[0].rows, math.prod(values)))


def _at_once(rows: Stage, spec: group_by.Grouping) -> Stage:
    return rows.then("aggregate", group_by.at_once, spec)
