"""The operators that work on each row, or each partition, where it is."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

from acid.columns import OWN
from acid.kernels.explode import explode
from acid.kernels.expr import evaluate, user
from acid.physical.operators.base import IN_SLICES, InPlace, Operator, Request, conjunction, named
from acid.physical.partitioning import coverage
from acid.physical.stage import PARTITION, Stage
from acid.plan import nodes
from acid.plan.expr import Column, types
from acid.sky.ranges import Ranges
from acid.wording import listed


class Filter(InPlace[nodes.Filter]):
    @classmethod
    def describe(cls, node: nodes.Filter) -> Iterator[str]:
        yield f"Filter {conjunction(node.terms)}"

    def lower(self, request: Request) -> Stage:
        return self.inputs[0].stage(request).map("filter", evaluate.keep, self.node.terms)

    @cached_property
    def coverage(self) -> Ranges:
        """A region on the rows' position, or on that of their partners, bounds where they are tiled."""
        sky, known = self.inputs[0].coverage, self.node.properties
        if self.displacement < math.inf:
            for position, apart in [*known.nearby.items(), (known.position, 0.0)]:
                for bound in coverage.region_bounds(self.node.terms, position):
                    sky = coverage.near(sky, bound, apart + self.displacement)
        return sky


class Project(InPlace[nodes.Project]):
    @classmethod
    def describe(cls, node: nodes.Project) -> Iterator[str]:
        yield f"Project {named(node.items)}"

    def lower(self, request: Request) -> Stage:
        own = {OWN: Column(types.BOOL, (), OWN)} if request.sky and request.sky.flags_own else {}
        return self.inputs[0].stage(request).map("select", evaluate.project, {**self.node.items, **own})


class Reposition(InPlace[nodes.Reposition]):
    @classmethod
    def describe(cls, node: nodes.Reposition) -> Iterator[str]:
        bound = f", moved by up to {node.displacement:g} arcsec" if node.displacement < math.inf else ""
        yield f"Position {listed(node.position)}{bound}"

    def lower(self, request: Request) -> Stage:
        if (sky := request.sky) and sky.margin_radius is not None:  # a row may have moved in from farther away
            request = replace(request, sky=sky.widened(self.node.displacement, flags_own=sky.flags_own))
        return self.inputs[0].stage(request)


class OrderBy(InPlace[nodes.OrderBy]):
    @classmethod
    def describe(cls, node: nodes.OrderBy) -> Iterator[str]:
        yield f"Order by {listed(node.keys)}"

    def lower(self, request: Request) -> Stage:
        return self.inputs[0].stage(request)


class Explode(InPlace[nodes.Explode]):
    @classmethod
    def describe(cls, node: nodes.Explode) -> Iterator[str]:
        yield f"Explode {listed(node.lists)}"

    def lower(self, request: Request) -> Stage:
        capacity = self.capacity("One partition of the exploded rows", IN_SLICES)
        return self.inputs[0].stage(request).map("explode", explode, self.node.lists, self.node.place, capacity)

    @cached_property
    def rows(self) -> float:
        return self.inputs[0].rows * self.list_items


class MapPartitions(Operator[nodes.MapPartitions]):
    @classmethod
    def describe(cls, node: nodes.MapPartitions) -> Iterator[str]:
        yield f"MapPartitions {node.code}"

    @property
    def may_multiply_rows(self) -> bool:
        return True

    def lower(self, request: Request) -> Stage:
        node, rows = self.node, self.inputs[0].stage(Request(eager=request.eager))
        fixed = node.position if node.moves_rows is False else None
        rows = rows.then("map", user.map_table, node.code, node.columns, node.output, fixed)
        return rows.then("select", user.with_identity, node.digest, node.serial, PARTITION)
