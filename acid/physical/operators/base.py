"""What every operator gives the planner."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Generic, Protocol, TypeAlias, TypeVar

from acid.catalog.hats.file_statistics import Sample
from acid.kernels.shuffle.exchange import Capacity
from acid.physical.partitioning.readers import Readers
from acid.physical.partitioning.sky import SkyPartitioning, cut_sky
from acid.physical.stage import Resources, Stage
from acid.physical.statistics import estimates
from acid.physical.statistics.costs import Load
from acid.plan.expr import Column, Expr
from acid.plan.nodes import Node
from acid.plan.properties import Partitioning
from acid.sky.ranges import WHOLE_SKY, Ranges
from acid.wording import listed

N = TypeVar("N", bound=Node, covariant=True)
AnyOperator: TypeAlias = "Operator[Node]"
_NAMES_SHOWN = 24
IN_SLICES = (
    "So many rows can be filtered, joined, counted, summed, limited, streamed or saved. "
    "For any other step, filter them or save() them first."
)


class Runner(Protocol):
    """A runner runs a stage whose rows must be known before the rest of a query can be planned."""

    began_ns: int  # when the query began
    keeps_rows: bool  # whether they can wait on the workers, which they cannot for a graph that someone else runs

    def materialize(
        self, rows: Stage, summaries: Stage, *, keep: bool = True, enough: Callable[[list[Any]], bool] | None = None
    ) -> tuple[Stage, list[Any]]:
        """Return a stage of the same rows, and their summaries: of every partition, or of the first `enough`.

        Only the summaries leave the workers. With `keep` the rows wait there, and are not computed again.
        """


class Planning(Protocol):
    """What the operators of one query share."""

    resources: Resources
    runner: Runner | None  # None when the plan is only to be explained
    readers: Readers
    began_ns: int  # files that change after this time fail the query
    scans: list[Any]  # of HATS catalogs, as they are lowered

    def build(self, node: Node) -> AnyOperator: ...

    def note_estimate(self) -> None:
        """Note that the stages from here on depend on rows that were not read."""


@dataclass(frozen=True)
class Request:
    """How an operator's consumer wants its rows. With no `sky`, any partitions that keep their order will do."""

    sky: SkyPartitioning | None = None
    eager: bool = False  # the first partitions may be all that is needed, so they should be small
    extra_bytes: float = 0  # that the consumer needs for each row


class Operator(ABC, Generic[N]):
    """A plan node as it runs: what it requires of its inputs, how many rows it gives, and its stages."""

    def __init__(self, node: N, inputs: Sequence[AnyOperator], planning: Planning) -> None:
        self._node, self.inputs, self.planning, self.resources = node, list(inputs), planning, planning.resources
        self.notes: list[str] = []  # for `explain`

    @property
    def node(self) -> N:
        return self._node

    @classmethod
    @abstractmethod
    def describe(cls, node: Any) -> Iterator[str]:
        """Yield the node's headline for `explain`, and then any details."""

    def lines(self) -> list[str]:
        return [*self.describe(self.node), *self.notes]

    def requirements(self) -> Sequence[Partitioning]:
        """Return how each input must be partitioned. The planner adds an exchange where it is not."""
        return [None] * len(self.inputs)

    @abstractmethod
    def lower(self, request: Request) -> Stage: ...

    def stage(self, request: Request) -> Stage:
        return self.lower(self.settled(request))

    def settled(self, request: Request) -> Request:
        """Return the request with partitions of the sky chosen, if the rows can only be had by sky."""
        return self.by_sky(request) if self.is_tiled and request.sky is None else request

    def by_sky(self, request: Request) -> Request:
        loads = list(with_more_bytes(self.loads(self.coverage), request.extra_bytes))
        return replace(request, sky=cut_sky(loads, self.coverage, self.resources, eager=request.eager))

    def descendants(self) -> Iterator[AnyOperator]:
        yield self
        for child in self.inputs:
            yield from child.descendants()

    @property
    def name(self) -> str:
        """The catalog that the rows first come from."""
        return self.inputs[0].name

    @property
    def is_repeatable(self) -> bool:
        """Whether it gives the same rows each time, and moves none between partitions."""
        return False

    @property
    def gives_the_same_rows(self) -> bool:
        """Whether it and all of its inputs are repeatable, and run no code of the user's."""
        return all(part.is_repeatable and not part.node.runs_user_code for part in self.descendants())

    @property
    def is_cheaper_to_repeat(self) -> bool:
        """Whether rows that are needed twice should be computed twice, and not held in between."""
        return self.gives_the_same_rows and self.is_tiled and not self.resources.can_hold(self.size)

    # Where the rows are. These matter only for an operator whose rows are partitioned by sky.

    @property
    def is_tiled(self) -> bool:
        """Whether the rows can only be had by sky."""
        return False

    @property
    def displacement(self) -> float:
        return self.node.properties.displacement

    @cached_property
    def coverage(self) -> Ranges:
        """The sky outside which no row is tiled."""
        return WHOLE_SKY

    def loads(self, sky: Ranges) -> Iterator[Load]:
        """Yield what is read for the rows in `sky`, and so must be cut into the same partitions."""
        raise TypeError(f"{type(self).__name__} is not partitioned by sky")

    @property
    def density(self) -> float:
        """The number of rows that the whole sky would hold at their density."""
        return 0

    def samples(self, sky: Ranges) -> list[Sample]:
        """Return where the rows in `sky` are, if that is quick to learn."""
        return []

    # Estimates. Filters count only for the pixels that they prune.

    @cached_property
    def rows(self) -> float:
        return self.inputs[0].rows

    @cached_property
    def list_items(self) -> float:
        """The usual length of the lists in the rows."""
        return max(child.list_items for child in self.inputs)

    @cached_property
    def row_bytes(self) -> float:
        flat, item = estimates.widths(self.node.schema.values())
        return max(flat + (item and item * self.list_items), 1)

    @property
    def size(self) -> float:
        return self.rows * self.row_bytes

    @property
    def may_meet_crowds(self) -> bool:
        """Whether it is a match whose partners may be far more than it estimates."""
        return False

    @property
    def may_multiply_rows(self) -> bool:
        """Whether it can give far more rows than it estimates."""
        return self.may_meet_crowds

    def capacity(self, what: str, hint: str, extra_bytes: float = 0) -> Capacity:
        """Return how many of these rows one task can hold."""
        row_bytes = self.row_bytes + extra_bytes
        return Capacity(int(self.resources.task_bytes / row_bytes), what, hint, row_bytes)


class InPlace(Operator[N]):
    """An operator that leaves the rows of its first input in their partitions."""

    @property
    def is_repeatable(self) -> bool:
        return True

    @property
    def is_tiled(self) -> bool:
        return self.inputs[0].is_tiled

    @cached_property
    def coverage(self) -> Ranges:
        return self.inputs[0].coverage

    def loads(self, sky: Ranges) -> Iterator[Load]:
        return self.inputs[0].loads(sky)

    @property
    def density(self) -> float:
        return self.inputs[0].density

    def samples(self, sky: Ranges) -> list[Sample]:
        return self.inputs[0].samples(sky)


def with_more_bytes(loads: Iterator[Load], extra: float) -> Iterator[Load]:
    return (load if load.is_partner else replace(load, row_bytes=load.row_bytes + extra) for load in loads)


def some(names: Sequence[str]) -> str:
    return listed(names[:_NAMES_SHOWN]) + (f", ... ({len(names):,} in all)" if len(names) > _NAMES_SHOWN else "")


def named(items: Mapping[str, Expr]) -> str:
    return some([name if expr == Column(expr.type, (), name) else f"{expr} AS {name}" for name, expr in items.items()])


def conjunction(terms: Sequence[object]) -> str:
    return " AND ".join(map(str, terms))
