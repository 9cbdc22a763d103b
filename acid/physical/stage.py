"""A stage: one function, run once for each partition."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from acid.kernels import slices
from acid.tuning import Tuning

WAITING_SHARE = 1 / 8  # of memory, for results that wait for a task or for the client
_LARGEST_PARTITION = 256 << 20


@dataclass(frozen=True, eq=False)
class Stage:
    """Each of `args` is a Stage (its result for the same partition), a Gather, an Each, or a constant."""

    name: str
    partitions: int
    run: Callable[..., Any]
    args: tuple[Any, ...]
    place: Callable[[int], str] | None = None  # where on the sky a partition is, for errors
    sizes: Sequence[float] = ()  # of the work in each partition, where that is known
    backlog_bytes: float = math.inf  # of its results, that may wait for the client
    rows_read: float = 0  # from a catalog, by all the partitions: an estimate, for the progress bar
    rows_written: Callable[[Any], int] | None = None  # given a partition's result, for the progress bar
    is_remote: bool = False  # whether it reads from a server, for the same

    def then(self, name: str, run: Callable[..., Any], *args: Any) -> Stage:
        """Return a stage that takes this one's result first."""
        return Stage(name, self.partitions, run, (self, *args), self.place, self.sizes)

    def map(self, name: str, run: Callable[..., Any], *args: Any) -> Stage:
        """Return a stage that treats each of this one's rows on its own, and so can take them a slice at a time."""
        return self.then(name, slices.each, run, *args)

    def place_of(self, partition: int) -> str:
        return self.place(partition) if self.place else ""

    def inputs(self) -> Iterator[Stage]:
        for arg in self.args:
            if isinstance(arg, Stage | Gather):
                yield arg if isinstance(arg, Stage) else arg.stage

    def upstream(self) -> list[Stage]:
        """Return this stage and all that it needs, each after its inputs."""
        found: dict[Stage, None] = {}

        def visit(stage: Stage) -> None:
            if stage not in found:
                for earlier in stage.inputs():
                    visit(earlier)
                found[stage] = None

        visit(self)
        return list(found)


@dataclass(frozen=True)
class Gather:
    """A list of the results of some partitions of another stage or, with `part`, of one item of each."""

    stage: Stage
    sources: Callable[[int], Sequence[int]]
    part: Callable[[int], int] | None = None


@dataclass(frozen=True)
class Each:
    """An argument that differs by partition. It is worked out only for the partitions that are run."""

    value: Callable[[int], Any]


PARTITION = Each(int)


@dataclass(frozen=True)
class Resources:
    """What the work is sized for."""

    threads: int
    partition_bytes: int  # of decoded rows, that a task should aim to stay under
    task_bytes: int  # that a task can be given at the very most
    memory_bytes: int  # over all workers
    tuning: Tuning = field(default_factory=Tuning)
    starts_small: bool = False  # for a reader that may pause after its first rows

    @classmethod
    def of(cls, threads: int, memory_bytes: int) -> Resources:
        share = memory_bytes // threads
        return cls(threads, min(_LARGEST_PARTITION, share // 16), share // 4, memory_bytes)

    @property
    def usual_bytes(self) -> float:
        """The size of a large query's partitions. Each costs the scheduler time, so ample memory makes them larger."""
        is_ample = self.partition_bytes == _LARGEST_PARTITION and self.task_bytes >= 8 * _LARGEST_PARTITION
        return self.partition_bytes if is_ample else self.partition_bytes / 2

    def buckets(self, size: float) -> int:
        """Return the number of partitions that so many bytes need."""
        return max(1, math.ceil(size / self.partition_bytes))

    def shares(self, size: float) -> int:
        """Return enough partitions for these bytes, and for every thread if each would still be worth a task."""
        return max(self.buckets(size), min(4 * self.threads, int(16 * size / self.partition_bytes)))

    def can_broadcast(self, size: float) -> bool:
        """Return whether rows of this size are few enough to send to every partition."""
        return size <= self.partition_bytes / 8

    def can_hold(self, size: float) -> bool:
        """Return whether rows of this size may as well wait in memory as be read again."""
        return size <= self.memory_bytes / 16
