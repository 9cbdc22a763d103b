"""Running plans: optimize, lower, submit, and stream the rows back."""

from collections.abc import Generator, Iterator
from contextlib import closing

import pyarrow as pa
from dask.highlevelgraph import HighLevelGraph
from tqdm.auto import tqdm

from acid.config import Settings
from acid.kernels import tables
from acid.optimizer import optimize
from acid.physical import explain, steps
from acid.physical.lowering import Lowering
from acid.physical.stage import Resources, Stage
from acid.plan.nodes import Limit, Node
from acid.runtime.cluster import Cluster
from acid.runtime.graph import Graph
from acid.runtime.stream import stream

_WINDOW_PER_THREAD = 8


class Engine:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.resources = Resources.of(settings.workers, settings.memory_bytes, settings.inmem_row_limit)
        self.optimize = optimize
        self._cluster: Cluster | None = None

    @property
    def started(self) -> bool:
        return self._cluster is not None

    def dashboard_link(self) -> str | None:
        """None until the first query has started the cluster."""
        return self._cluster.client.dashboard_link if self._cluster else None

    def close(self) -> None:
        if self._cluster:
            self._cluster.close()
            self._cluster = None

    def rows(self, plan: Node, *, progress: bool = False) -> Generator[pa.Table, None, None]:
        """The plan's rows, a unit at a time, in order."""
        return self._rows(self.optimize(plan), progress)

    def prepare(self, plan: Node) -> Node:
        """The plan optimized, with its first steps run: ready to be lowered."""
        return self._with_steps_done(self.optimize(plan))

    def run(self, stage: Stage, *, eager: bool = False, progress: bool = False) -> Generator[pa.Table, None, None]:
        """The results of a stage's units. `eager` starts with one unit, for a query that may need no more."""
        self._cluster = self._cluster or Cluster(self.settings)
        graph = Graph(stage, fuse=True, shared_memory=self._cluster.shared_memory)
        widest = _WINDOW_PER_THREAD * self.resources.threads
        with closing(
            stream(self._cluster.client, graph, lambda done: min(2 * done + 1, widest) if eager else widest)
        ) as units:
            yield from tqdm(units, total=stage.units, unit="unit", delay=1, leave=False) if progress else units

    def graph(self, plan: Node) -> HighLevelGraph:
        return Graph(Lowering(self.resources).lower(self.prepare(plan)), fuse=False).high_level()

    def explain(self, plan: Node) -> str:
        plan = self.optimize(plan)
        lowering = Lowering(self.resources)
        first = list(steps.first_steps(plan, self.resources.row_limit))
        lowered = [self._lower(lowering, part) for part in first or [plan]]
        sections = [
            explain.tree(plan, lowering.notes),
            *(explain.stages(last, len(Graph(last, fuse=True))) for last in lowered),
        ]
        if first:
            sections.append("Those stages run first. The rest is planned on the rows that they give.")
        return "\n\n".join(sections)

    def _with_steps_done(self, plan: Node) -> Node:
        def collect(step: Node) -> pa.Table:
            return tables.concat([tables.empty(step.schema.values()), *self._rows(step, False)])

        return steps.with_steps_done(plan, self.resources.row_limit, collect)

    @staticmethod
    def _lower(lowering: Lowering, plan: Node) -> Stage:
        """A limit at the top is left to the stream, which stops once it has enough."""
        if not isinstance(plan, Limit):
            return lowering.lower(plan)
        return lowering.lower(plan.input, eager=True).then("limit", tables.window_of, 0, plan.stop)

    def _rows(self, plan: Node, progress: bool) -> Generator[pa.Table, None, None]:
        if isinstance(plan, Limit) and plan.count == 0:
            return
        last = self._lower(Lowering(self.resources), self._with_steps_done(plan))
        with closing(self.run(last, eager=isinstance(plan, Limit), progress=progress)) as units:
            yield from _limited(units, plan) if isinstance(plan, Limit) else units


def _limited(units: Iterator[pa.Table], limit: Limit) -> Iterator[pa.Table]:
    seen = 0
    for table in units:
        yield tables.window_of(
            tables.window_of(table, 0, None if limit.stop is None else limit.stop - seen),
            max(limit.offset - seen, 0),
            None,
        )
        seen += table.num_rows
        if limit.stop is not None and seen >= limit.stop:
            return
