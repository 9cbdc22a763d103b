"""The nodes that work on each row, or each partition, where it is."""

import math
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, replace

import pyarrow as pa

from acid.columns import Position
from acid.plan.expr import Column, Expr, SortKey, types
from acid.plan.expr.user_code import UserCode
from acid.plan.nodes.base import Node, Unary, renames
from acid.plan.properties import MAX_DISPLACEMENT, Arrival, BySky, Properties


@dataclass(frozen=True, eq=False)
class Filter(Unary):
    """This node keeps the rows that pass every term. A term that can fail sees only those that passed so far."""

    terms: tuple[Expr, ...]

    def expressions(self) -> Iterable[Expr]:
        return self.terms

    def derive(self) -> Properties:
        return self.input.properties


@dataclass(frozen=True, eq=False)
class Project(Unary):
    is_one_to_one = True
    items: Mapping[str, Expr]

    def fields(self) -> Iterable[pa.Field]:
        return self.named(self.items)

    def expressions(self) -> Iterable[Expr]:
        return self.items.values()

    def derive(self) -> Properties:
        return self.input.properties.renamed(renames(self.items))

    def copies(self, place: int) -> Mapping[str, str]:
        return {name: expr.name for name, expr in self.items.items() if isinstance(expr, Column)}

    def computed(self) -> Iterable[Expr]:
        return (expr for expr in self.items.values() if not isinstance(expr, Column))

    def producing(self, needed: Container[str]) -> Node:
        return replace(self, items={name: expr for name, expr in self.items.items() if name in needed})

    def filterable(self, place: int) -> Mapping[str, Expr]:
        return self.items


@dataclass(frozen=True, eq=False)
class Reposition(Unary):
    """The rows are now at `position`, at most `displacement` arcseconds from where they were."""

    is_one_to_one = True
    position: Position
    displacement: float
    shown_in: tuple[Position, ...] = ()

    def derive(self) -> Properties:
        before = self.input.properties
        partitioning = before.partitioning
        if isinstance(partitioning, BySky):
            total = partitioning.displacement + self.displacement
            partitioning = BySky(total if total <= MAX_DISPLACEMENT else math.inf)
        known = {**before.nearby, **({before.position: 0.0} if before.position else {})}
        return replace(
            before,
            position=self.position if set(self.position) <= self.schema.keys() else None,
            shown_in=tuple(shown for shown in self.shown_in if set(shown) <= self.schema.keys()),
            nearby={other: apart + self.displacement for other, apart in known.items() if other != self.position},
            sky_index=None,
            partitioning=partitioning,
        )

    def filterable(self, place: int) -> Mapping[str, Expr]:
        """A test of the position stays above, where it is known to be one and can prune pixels."""
        return self.as_columns(name for name in self.schema if name not in self.position)


@dataclass(frozen=True, eq=False)
class Explode(Unary):
    """This node gives a row for each place in the `lists`, which run in step. The column `place` numbers them."""

    lists: tuple[str, ...]
    place: str | None

    def fields(self) -> Iterable[pa.Field]:
        for name, given in self.input.schema.items():
            yield given.with_type(given.type.value_type) if name in self.lists else given
        if self.place:
            yield pa.field(self.place, types.INT)

    def expressions(self) -> Iterable[Expr]:
        return map(self.input.column, self.lists)

    def derive(self) -> Properties:
        return self.input.properties.multiplied((self.column(self.place),) if self.place else ())

    def producing(self, needed: Container[str]) -> Node:
        return self if self.place is None or self.place in needed else replace(self, place=None)

    def filterable(self, place: int) -> Mapping[str, Expr]:
        return self.as_columns(name for name in self.input.schema if name not in self.lists)


@dataclass(frozen=True, eq=False)
class MapPartitions(Unary):
    """This node gives the rows that a user's function makes of each partition.

    They come with no identity, so they get a `digest` of their values, and a `serial` number for equal ones.
    """

    code: UserCode
    columns: tuple[str, ...]
    output: pa.Schema
    position: Position | None
    digest: str | None
    serial: str | None
    moves_rows: bool | None  # whether the function changes positions; None if the user has not said

    @property
    def runs_user_code(self) -> bool:
        return True

    def fields(self) -> Iterable[pa.Field]:
        return (*self.output, *(pa.field(name, types.INT) for name in (self.digest, self.serial) if name))

    def expressions(self) -> Iterable[Expr]:
        return map(self.input.column, self.columns)

    def derive(self) -> Properties:
        before = self.input.properties
        return Properties(
            position=self.position,
            ordering=(SortKey(self.column(self.serial)),) if before.ordering and self.serial else (),
            arrival=Arrival.ANY if before.arrival is Arrival.ANY else Arrival.DECLARED,
            identity=tuple(self.column(name) for name in (self.digest, self.serial) if name),
        )

    def copies(self, place: int) -> Mapping[str, str]:
        return {}

    def producing(self, needed: Container[str]) -> Node:
        digest, serial = (name if name and name in needed else None for name in (self.digest, self.serial))
        return replace(self, digest=digest, serial=serial)
