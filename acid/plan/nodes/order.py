"""The nodes that promise an order, put rows in it, and take the first of them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from acid.plan.expr import Expr, SortKey
from acid.plan.nodes.base import Rearranging, Unary
from acid.plan.properties import Arrival, ByRange, Properties, Single


@dataclass(frozen=True, eq=False)
class OrderBy(Unary):
    """This node declares the rows' order, and moves none. A `Sort` follows wherever the order can be seen."""

    is_one_to_one = True
    keys: tuple[SortKey, ...]

    def derive(self) -> Properties:
        return replace(self.input.properties, ordering=self.keys, arrival=Arrival.ANY)


@dataclass(frozen=True, eq=False)
class Sort(Rearranging):
    """This node sorts by `keys`, which leave no ties. The rows after the first `limit` may be left out."""

    keys: tuple[SortKey, ...]
    limit: int | None = None

    def expressions(self) -> Iterable[Expr]:
        return (key.expr for key in self.keys)

    def derive(self) -> Properties:
        return self.given(ordering=self.keys, partitioning=ByRange(self.keys), arrival=Arrival.DECLARED)

    def filterable(self, place: int) -> Mapping[str, Expr] | None:
        return self.as_columns() if self.limit is None else None


@dataclass(frozen=True, eq=False)
class Limit(Unary):
    """This node keeps `count` rows after the first `offset`, in the order in which they arrive."""

    count: int | None
    offset: int = 0

    @property
    def stop(self) -> int | None:
        return None if self.count is None else self.offset + self.count

    def derive(self) -> Properties:
        before = self.input.properties
        partitioning = before.partitioning if isinstance(before.partitioning, Single | ByRange) else None
        return replace(before, partitioning=partitioning, arrival=Arrival.DECLARED)
