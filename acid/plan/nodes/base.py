"""What every node declares, and the traversals of a plan."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, TypeAlias

import pyarrow as pa

from acid.errors import ValidationError
from acid.plan.expr import Column, Expr, calls_user_code, column, columns_of
from acid.plan.properties import Properties

Schema: TypeAlias = Mapping[str, pa.Field]


@dataclass(frozen=True, eq=False)
class Node(ABC):
    """A node must derive its properties. Its other methods permit optimizations, and by default permit none."""

    input_names: ClassVar[tuple[str, ...]] = ()
    is_one_to_one: ClassVar[bool] = False  # it gives one row for each row of its one input, in the same order

    def __post_init__(self) -> None:
        if self.inputs:
            missing = set(self.uses()).difference(*(node.schema for node in self.inputs))
            if missing:
                raise ValidationError(f"{type(self).__name__} uses columns that its input lacks: {sorted(missing)}.")

    @property
    def inputs(self) -> tuple[Node, ...]:
        return tuple(getattr(self, name) for name in self.input_names)

    def with_inputs(self, inputs: Iterable[Node]) -> Node:
        inputs = tuple(inputs)
        return self if inputs == self.inputs else replace(self, **dict(zip(self.input_names, inputs, strict=True)))

    @cached_property
    def schema(self) -> Schema:
        return {each.name: each for each in self.fields()}

    @cached_property
    def properties(self) -> Properties:
        return self.derive()

    @cached_property
    def size(self) -> int:
        """The number of nodes, counting one that is used twice as two, since it is computed twice."""
        return 1 + sum(node.size for node in self.inputs)

    def fields(self) -> Iterable[pa.Field]:
        return self.inputs[0].schema.values()

    @abstractmethod
    def derive(self) -> Properties:
        """Return the properties of the node's rows, given that its operator's requirements are met."""

    def expressions(self) -> Iterable[Expr]:
        """Return all that the node computes from its inputs' columns."""
        return ()

    def uses(self) -> set[str]:
        return columns_of(*self.expressions())

    @property
    def runs_user_code(self) -> bool:
        return calls_user_code(*self.expressions())

    def column(self, name: str) -> Column:
        return column(self.schema[name])

    def as_columns(self, names: Iterable[str] | None = None) -> dict[str, Column]:
        return {name: self.column(name) for name in (self.schema if names is None else names)}

    def copies(self, place: int) -> Mapping[str, str]:
        """Map each column that is copied from this input to its name there."""
        return {name: name for name in self.inputs[place].schema}

    def computed(self) -> Iterable[Expr]:
        """Return the expressions that are not just among the `copies`."""
        return self.expressions()

    def producing(self, needed: Container[str]) -> Node:
        """Return a node that may leave out all columns but these."""
        return self

    def filterable(self, place: int) -> Mapping[str, Expr] | None:
        """Map each column whose filters can move into this input to its value there, or return None if none can."""
        return None

    def limitable(self, place: int) -> bool:
        """Return whether the first n rows of this input are all that the node's first n rows can need from it."""
        return self.is_one_to_one


@dataclass(frozen=True, eq=False)
class Unary(Node):
    input_names = ("input",)
    input: Node

    def named(self, items: Mapping[str, Expr]) -> Iterator[pa.Field]:
        """Yield a field for each item. A column that is only renamed keeps its unit and description."""
        for name, expr in items.items():
            if isinstance(expr, Column):
                yield self.input.schema[expr.name].with_name(name)
            else:
                yield pa.field(name, expr.type)


@dataclass(frozen=True, eq=False)
class Rearranging(Unary):
    """This node copies its rows into another order, which is costly, so it leaves out the `dropped` columns."""

    dropped: frozenset[str] = field(default=frozenset(), kw_only=True)

    @property
    def kept(self) -> list[str]:
        return [name for name in self.input.schema if name not in self.dropped]

    def fields(self) -> Iterable[pa.Field]:
        return map(self.input.schema.__getitem__, self.kept)

    def given(self, **changes: Any) -> Properties:
        """Return the input's properties with these changes, as far as the columns that are kept can show them."""
        properties = replace(self.input.properties, **changes)
        return properties.renamed(self.input.as_columns(self.kept)) if self.dropped else properties

    def producing(self, needed: Container[str]) -> Node:
        return replace(self, dropped=frozenset(name for name in self.input.schema if name not in needed))


def renames(items: Mapping[str, Expr]) -> dict[str, Column]:
    """Map each input column that is among the items to the column that it becomes: its namesake, or else the first."""
    found: dict[str, Column] = {}
    for name, expr in items.items():
        if isinstance(expr, Column) and (expr.name == name or expr.name not in found):
            found[expr.name] = expr if expr.name == name else Column(expr.type, (), name)
    return found


def runs_user_code(plan: Node) -> bool:
    return any(node.runs_user_code for node in descendants(plan))


def descendants(node: Node) -> Iterator[Node]:
    yield node
    for child in node.inputs:
        yield from descendants(child)


def transform(node: Node, rule: Callable[[Node], Node]) -> Node:
    """Apply `rule` to every node, inputs first."""
    return rule(node.with_inputs([transform(child, rule) for child in node.inputs]))
