"""The exchanges by key and by range, and into one partition. The planner adds them to meet requirements."""

from collections.abc import Iterator, Sequence
from typing import Generic, TypeVar

from acid.kernels.shuffle import exchange
from acid.kernels.sort import order_by
from acid.optimizer.prune_columns import narrow
from acid.physical.operators.base import AnyOperator, Operator, Request
from acid.physical.partitioning import exchanges
from acid.physical.partitioning.exchanges import Keyed
from acid.physical.stage import Gather, Stage
from acid.physical.statistics.estimates import GROUPING_BYTES
from acid.plan.expr import Expr
from acid.plan.nodes import Node
from acid.plan.properties import ByKey, ByRange, Single
from acid.wording import listed

P = TypeVar("P")
KEY_SUMMARY_BYTES = 8  # for each row
_SMALLER_GROUPS = "Use a key with smaller groups, filter first, or give each worker more memory (mem_per_worker_gb)."
_AS_A_WINDOW = (
    "As a window, any aggregate but LIST is spread over the workers: SELECT MEDIAN(x) OVER () FROM t LIMIT 1. "
    "Or filter first, or give each worker more memory (mem_per_worker_gb)."
)


class Exchange(Operator[Node], Generic[P]):
    """An exchange gives the rows of its input in the `required` partitions."""

    def __init__(self, rows: AnyOperator, required: P) -> None:
        super().__init__(rows.node, [rows], rows.planning)
        self.required = required

    @classmethod
    def describe(cls, node: Node) -> Iterator[str]:
        """Yield nothing, since an exchange has no node in the logical plan."""
        yield from ()


class SingleExchange(Exchange[Single]):
    def lines(self) -> list[str]:
        return ["Exchange into one partition"]

    def lower(self, request: Request) -> Stage:
        capacity = self.capacity("The one group of this aggregate", _AS_A_WINDOW)
        return exchanges.gather_if_it_fits(self.inputs[0].stage(Request()), "group", capacity)


class KeyExchange(Exchange[ByKey]):
    def lines(self) -> list[str]:
        return [f"Exchange by key {listed(self.required.keys)}", *self.notes]

    def lower(self, request: Request) -> Stage:
        return self.regroup(keyed(self.inputs[0], self.required.keys, Request(extra_bytes=GROUPING_BYTES)))

    def regroup(self, side: Keyed) -> Stage:
        if side.rows.partitions == 1:
            return side.rows
        self.notes = ["strategy: a pass over the keys, then rows move only if their key is in another partition"]
        capacity = self.capacity(f"One group of {listed(side.keys)}", _SMALLER_GROUPS)
        return exchanges.regroup(side, self.resources.buckets(4 * self.rows * KEY_SUMMARY_BYTES), capacity)


class RangeExchange(Exchange[ByRange]):
    """A sample of the keys decides the ranges. The keys leave no ties, so no value makes a range too large."""

    def lines(self) -> list[str]:
        return [f"Exchange by range of {listed(self.required.keys)}", *self.notes]

    def lower(self, request: Request) -> Stage:
        keys, rows = self.required.keys, self.inputs[0].stage(Request())
        parts = self.resources.shares(self.rows * (self.row_bytes + GROUPING_BYTES))
        if any(operator.may_multiply_rows for operator in self.descendants()):
            parts = max(parts, rows.partitions)
        if 1 in (parts, rows.partitions) or not keys:
            return exchanges.gather(rows, "gather")
        self.notes = [f"strategy: cut into {parts:,} ranges by a sample"]
        samples = exchanges.gather(rows.then("sample", order_by.sample, keys), "samples")
        cuts = Gather(samples.then("cut", order_by.splitters, keys, parts), lambda _: [0])
        return exchanges.shuffle(rows.then("address", order_by.address, cuts, keys), parts)


def keyed(rows: AnyOperator, keys: Sequence[Expr], request: Request) -> Keyed:
    """Rows that fit in memory wait there for their routes. Others are read again, where that gives the same rows."""
    if not rows.is_cheaper_to_repeat:
        return held(rows.stage(request), keys)
    request = rows.settled(request)
    narrowed = rows.planning.build(narrow(rows.node, keys)).stage(request)
    return Keyed(rows.stage(request), keys, narrowed, rows.stage(request))


def held(rows: Stage, keys: Sequence[Expr]) -> Keyed:
    stage = rows.then("select", exchange.with_whole_keys, keys)
    return Keyed(stage, keys, stage, stage)
