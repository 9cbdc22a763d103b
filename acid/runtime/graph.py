"""Stages as a Dask HighLevelGraph: a layer for each stage, and a task for each of its partitions."""

from __future__ import annotations

import operator
import re
import uuid
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from dataclasses import replace
from typing import Any, TypeAlias

from dask.highlevelgraph import HighLevelGraph, Layer, MaterializedLayer
from dask.task_spec import List, Task, TaskRef

from acid.physical.stage import Each, Gather, Stage
from acid.runtime.task import detached, run
from acid.tuning import Tuning

Key: TypeAlias = tuple[str, int]
_FEW_PARTITIONS = 16


def label_of(key: Key) -> str:
    return key[0].partition("-")[0]


class StageLayer(Layer):
    """Makes a task only when asked for it, so planning does not pay for partitions that never run."""

    def __init__(self, graph: Graph, stage: Stage) -> None:
        super().__init__()
        self._graph, self.stage, self.name = graph, stage, graph.names[stage]

    def __len__(self) -> int:
        return self.stage.partitions

    def __iter__(self) -> Iterator[Key]:
        return ((self.name, partition) for partition in range(len(self)))

    def __contains__(self, key: object) -> bool:
        return isinstance(key, tuple) and len(key) == 2 and key[0] == self.name and key[1] in range(len(self))

    def __getitem__(self, key: Any) -> Task:
        if key not in self:
            raise KeyError(key)
        return self._graph.task(key, self.stage, key[1])

    def __reduce__(self) -> tuple[Any, ...]:
        return MaterializedLayer, (dict(self),)  # a scheduler gets tasks, never the planner's objects

    def is_materialized(self) -> bool:
        return False

    def get_output_keys(self) -> Set[Key]:
        return set(self)

    def needs(self, partition: int) -> Iterator[Key]:
        return self._graph.needs(self.stage, partition)


class Graph:
    """With `fuse`, a stage that only feeds the same partition of one other runs inside that one's task.

    Without `shared_memory`, a task fetches only its part of a split table, at the cost of one more task.
    """

    def __init__(
        self, last: Stage, tuning: Tuning, *, fuse: bool, shared_memory: bool = True, kept: Stage | None = None
    ) -> None:
        """The results of the `kept` stage outlast the graph, so it has tasks of its own."""
        rebuilt = {} if shared_memory else _with_parts_apart(last)
        self.last, self.kept, self.tuning = rebuilt.get(last, last), kept and rebuilt.get(kept, kept), tuning
        stages = self.last.upstream()
        consumers = Counter(earlier for stage in stages for earlier in stage.inputs())
        chained = {arg for stage in stages for arg in stage.args if isinstance(arg, Stage)}
        self._inlined = {stage for stage in chained if fuse and consumers[stage] == 1 and stage is not self.kept}
        token = uuid.uuid4().hex[:12]
        # The dashboard labels a task by its name up to the first hyphen.
        self.names = {
            stage: f"{re.sub(r'[^0-9A-Za-z]', '_', self._label(stage) if fuse else stage.name)}-{place}{token}"
            for place, stage in enumerate(stages)
        }
        self.layers = {self.names[stage]: StageLayer(self, stage) for stage in stages if stage not in self._inlined}
        self._takes_parts = any(isinstance(arg, Gather) and arg.part for stage in stages for arg in stage.args)
        self._before_bottleneck = _before_bottleneck(stages)
        self.outputs = list(self.layers[self.names[self.last]])

    def __len__(self) -> int:
        return sum(map(len, self.layers.values()))

    def high_level(self) -> HighLevelGraph:
        return HighLevelGraph(
            self.layers, {name: self._layer_inputs(layer.stage) for name, layer in self.layers.items()}
        )

    def part(self, keys: Mapping[str, list[int]], pack: Callable[[Task], Task]) -> HighLevelGraph:
        """Return the graph of some partitions. Dask would make every task of a lazy layer before culling it."""
        layers = {}
        for name, partitions in keys.items():
            layer = self.layers[name]
            tasks = {(name, partition): pack(layer[name, partition]) for partition in partitions}
            ranks = {key: self._priority(layer.stage, key[1]) for key in tasks}
            layers[name] = MaterializedLayer(tasks, annotations={"priority": ranks.get})
        return HighLevelGraph(
            layers, {name: self._layer_inputs(self.layers[name].stage) & layers.keys() for name in layers}
        )

    def _priority(self, stage: Stage, partition: int) -> float:
        """Outputs run first and in order. None is above 0, so other work on the cluster is not held up."""
        is_output = stage is self.last
        if stage.sizes and stage.partitions <= _FEW_PARTITIONS and not (is_output and partition == 0):
            # Start the largest partitions first, so that one slow task does not finish long after the others.
            # Those of about one size go in order, as the slices of a file must.
            lateness = (
                0.9 - 0.2 * round(4 * stage.sizes[partition] / max(stage.sizes)) + 0.1 * partition / stage.partitions
            )
        else:
            lateness = partition / stage.partitions if is_output else 0
        return -lateness - (not is_output) - (not is_output and stage not in self._before_bottleneck)

    def describe(self, key: Key) -> str:
        """Return the name of a task, for messages."""
        place = self.layers[key[0]].stage.place_of(key[1])
        return label_of(key) + (f" (in {place})" if place else "")

    def _label(self, stage: Stage) -> str:
        """Name a fused task for what it does to its rows, and for the catalog that they come from."""
        chain = [stage]
        while chain[0].args and isinstance(first := chain[0].args[0], Stage) and first in self._inlined:
            chain.insert(0, first)
        names = [part.name for part in chain if part.name != "select"] or [stage.name]
        origin = chain[0]
        while earlier := next(origin.inputs(), None):
            origin = earlier
        if origin is not chain[0]:
            names.append(origin.name.removeprefix("read_"))
        return "_".join(dict.fromkeys(names))

    def _layer_inputs(self, stage: Stage) -> set[str]:
        found = (
            self._layer_inputs(earlier) if earlier in self._inlined else {self.names[earlier]}
            for earlier in stage.inputs()
        )
        return set().union(*found)

    def needs(self, stage: Stage, partition: int) -> Iterator[Key]:
        for arg in stage.args:
            if isinstance(arg, Gather):
                yield from ((self.names[arg.stage], source) for source in arg.sources(partition))
            elif isinstance(arg, Stage):
                yield from self.needs(arg, partition) if arg in self._inlined else [(self.names[arg], partition)]

    def task(self, key: Key | None, stage: Stage, partition: int) -> Task:
        call = run, stage.place_of(partition), self.tuning, stage.run, *self._arguments(stage, partition)
        return Task(key, detached, Task(None, *call)) if key and self._takes_parts else Task(key, *call)

    def _arguments(self, stage: Stage, partition: int) -> Iterator[Any]:
        for arg in stage.args:
            if isinstance(arg, Each):
                yield arg.value(partition)
            elif isinstance(arg, Gather):
                refs: list[Any] = [TaskRef((self.names[arg.stage], source)) for source in arg.sources(partition)]
                results = List(*refs) if refs else ()
                yield Task(None, _item_of_each, results, arg.part(partition)) if arg.part else results
            elif not isinstance(arg, Stage):
                yield arg
            elif arg in self._inlined:
                yield self.task(None, arg, partition)
            else:
                yield TaskRef((self.names[arg], partition))


def _item_of_each(results: Sequence[Sequence[Any]], place: int) -> list[Any]:
    return [result[place] for result in results]


def _before_bottleneck(stages: list[Stage]) -> set[Stage]:
    """Return what leads up to the first lone task that the rest waits for, such as the index of a join's keys.

    Run first, it overlaps with other work. Only a small graph is put in that order, since it may hold more rows.
    """
    is_small = all(stage.partitions <= _FEW_PARTITIONS for stage in stages)
    lone = [stage for stage in stages[:-1] if stage.partitions == 1 and any(stage.inputs())]
    return {earlier for stage in lone for earlier in stage.upstream()} if is_small else set()


def _with_parts_apart(last: Stage) -> dict[Stage, Stage]:
    """Give each part of a split table its own task, which runs where the table is."""
    rebuilt: dict[Stage, Stage] = {}
    for stage in last.upstream():
        args = [rebuilt[arg] if isinstance(arg, Stage) else arg for arg in stage.args]
        args = [_fetched(stage, arg, rebuilt[arg.stage]) if isinstance(arg, Gather) else arg for arg in args]
        rebuilt[stage] = replace(stage, args=tuple(args))
    return rebuilt


def _fetched(consumer: Stage, gather: Gather, source: Stage) -> Gather:
    if (part := gather.part) is None:
        return Gather(source, gather.sources)
    wanted = [(partition, origin) for partition in range(consumer.partitions) for origin in gather.sources(partition)]
    number = {pair: place for place, pair in enumerate(wanted)}
    one = Gather(source, lambda place: [wanted[place][1]], lambda place: part(wanted[place][0]))
    parts = Stage(f"part_{consumer.name}", len(wanted), operator.itemgetter(0), (one,))
    return Gather(parts, lambda partition: [number[partition, origin] for origin in gather.sources(partition)])
