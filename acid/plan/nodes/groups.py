"""The nodes that compute over groups of rows."""

from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, replace

import pyarrow as pa

from acid.plan.expr import AggregateCall, Column, Expr, SortKey, WindowCall
from acid.plan.nodes.base import Node, Rearranging, Unary, renames
from acid.plan.properties import Arrival, ByKey, ByRange, Properties, Single


@dataclass(frozen=True, eq=False)
class Aggregate(Unary):
    """This node gives a row for each group. Groups keep the position if both coordinates are keys."""

    keys: Mapping[str, Expr]
    calls: Mapping[str, AggregateCall]

    def fields(self) -> Iterable[pa.Field]:
        items = {**self.keys, **self.calls}
        return (given.with_type(items[given.name].type) for given in self.named(items))  # a key may come encoded

    def expressions(self) -> Iterable[Expr]:
        return (*self.keys.values(), *self.calls.values())

    def derive(self) -> Properties:
        if not self.keys:
            return Properties(partitioning=Single(), arrival=Arrival.DECLARED)
        keys = tuple(map(self.column, self.keys))
        position = self.input.properties.renamed(renames(self.keys)).position
        return Properties(position=position, partitioning=ByKey(keys), identity=keys)

    def copies(self, place: int) -> Mapping[str, str]:
        return {}

    def producing(self, needed: Container[str]) -> Node:
        return replace(self, calls={name: call for name, call in self.calls.items() if name in needed})

    def filterable(self, place: int) -> Mapping[str, Expr] | None:
        return self.keys or None


@dataclass(frozen=True, eq=False)
class Window(Rearranging):
    """This node adds a column for each call. The calls share their partition keys or, with none, their order."""

    calls: Mapping[str, WindowCall]
    ties: tuple[SortKey, ...]  # the order of the rows that tie on a call's own keys

    @property
    def partition(self) -> tuple[Expr, ...]:
        return next(iter(self.calls.values())).partition

    @property
    def required(self) -> ByKey | ByRange:
        if self.partition:
            return ByKey(self.partition)
        return ByRange((*next(iter(self.calls.values())).order, *self.ties))

    def fields(self) -> Iterable[pa.Field]:
        return (*super().fields(), *self.named(self.calls))

    def expressions(self) -> Iterable[Expr]:
        return (*self.calls.values(), *(key.expr for key in self.ties))

    def derive(self) -> Properties:
        return self.given(partitioning=self.required, arrival=Arrival.ANY)

    def producing(self, needed: Container[str]) -> Node:
        if not (calls := {name: call for name, call in self.calls.items() if name in needed}):
            return self.input
        needs_ties = not self.partition or any(call.tells_ties_apart for call in calls.values())
        return Rearranging.producing(replace(self, calls=calls, ties=self.ties if needs_ties else ()), needed)

    def filterable(self, place: int) -> Mapping[str, Expr] | None:
        return {key.name: key for key in self.partition if isinstance(key, Column)} or None
