"""The operator of DISTINCT ON."""

from collections.abc import Iterator
from functools import partial

from acid.kernels import slices
from acid.kernels.aggregate import group_by
from acid.kernels.shuffle import exchange
from acid.physical.operators.base import Operator, Request
from acid.physical.partitioning import exchanges
from acid.physical.stage import Stage
from acid.plan import nodes
from acid.plan.properties import ByKey
from acid.wording import listed


class FirstOfEach(Operator[nodes.FirstOfEach]):
    """Each partition keeps its own first rows before any move, so a common key cannot flood one task."""

    @classmethod
    def describe(cls, node: nodes.FirstOfEach) -> Iterator[str]:
        yield f"First of each {listed(node.keys)}, by {listed(node.order)}"

    def lower(self, request: Request) -> Stage:
        node = self.node
        first = partial(group_by.first_of_each, keys=node.keys, order=node.order)
        rows = self.inputs[0].stage(Request()).then("first", slices.fold, first, first)
        if rows.partitions == 1 or node.input.properties.satisfies(ByKey(node.keys)):
            return rows
        buckets = self.resources.buckets(self.size)
        if buckets == 1:
            return exchanges.gather(rows, "merge_first", first)
        addressed = rows.then("address", exchange.address, list(node.keys), buckets)
        return exchanges.shuffle(addressed, buckets).then("merge_first", first)
