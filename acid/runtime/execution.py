"""One query on a cluster: its stages, and the rows that wait on the workers between them."""

import tempfile
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from itertools import count
from typing import Any

import dask
import pyarrow as pa
from dask.task_spec import TaskRef
from distributed import Future, span

from acid import forks, tables
from acid.catalog.reading import changed
from acid.catalog.sources import Margin, Source
from acid.io.filesystems import traffic
from acid.io.parquet import pin, remote_contents
from acid.kernels import slices
from acid.kernels.slices import Sliced
from acid.physical.planner import Planner, sized_for
from acid.physical.stage import PARTITION, Each, Resources, Stage
from acid.physical.statistics import gil
from acid.plan.nodes import Limit, Node, Scan, descendants, runs_user_code
from acid.runtime.clusters import holders
from acid.runtime.clusters.cluster import Cluster
from acid.runtime.context import QueryContext
from acid.runtime.early_check import EarlyCheck
from acid.runtime.graph import Graph
from acid.runtime.stream import stream
from acid.tuning import tuned

_query_numbers = count(1)
_clock, _last_ns = forks.Lock(), 0


def _now() -> int:
    """Return the time in nanoseconds. It also names a query, so it never gives the same twice."""
    global _last_ns
    with _clock:
        _last_ns = max(time.time_ns(), _last_ns + 1)
        return _last_ns


class Execution:
    """`plan` is optimized. The cluster starts when the first stage runs, and serves the query until `exits` closes."""

    def __init__(
        self, plan: Node, context: QueryContext, resources: Resources, cluster: Callable[[], Cluster], keeps_rows: bool
    ) -> None:
        self.plan, self.context, self.resources = plan, context, resources
        self._start_cluster, self.keeps_rows = cluster, keeps_rows
        self._cluster: Cluster | None = None
        self._kept: list[Future] = []
        self._planners: list[Planner] = []
        self.may_start_processes = True  # where they would be quicker than threads
        self.began_ns = _now()
        self.exits = ExitStack()
        self._early_check = EarlyCheck(self.check_unchanged)
        with span("acid", f"query_{next(_query_numbers)}"):
            self._annotations = dask.get_annotations()

    @contextmanager
    def planning(self, resources: Resources | None = None) -> Iterator[Planner]:
        """Give a planner that runs whatever it needs to know. Its partitions stay however the cluster changes."""
        with tuned(self.resources.tuning):
            self._planners.append(planner := Planner(resources or sized_for(self.plan, self.resources), self))
            self.exits.callback(lambda: holders.forget(self._cluster, planner.readers))
            token = remote_contents.planned_query.set(planner.readers.query)
            try:
                with traffic.reported_to(traffic.Listener(self.context.settings.tmpdir or tempfile.gettempdir())):
                    yield planner
            finally:
                remote_contents.planned_query.reset(token)

    def check_unchanged(self) -> None:
        """Raise unless all that the query has read so far is of the versions that it began on.

        Its tasks notice a file that was written meanwhile. This notices a whole table that took another's place.
        """
        margins = (scan.margin_plan.margin for each in self._planners for scan in each.scans if scan.margin_plan)
        read: list[Source | Margin] = [*self.context.versions.values(), *filter(None, margins)]
        for table in dict.fromkeys(read):
            if not table.is_unchanged():
                raise changed(table.name)

    @contextmanager
    def checked_at_the_end(self) -> Iterator[None]:
        """Raise after the block unless all that it read was of one version."""
        with closing(self._early_check), pin.watching(self.began_ns, self._early_check.file_opened):
            yield
            if not (self._cluster and self._cluster.shared_memory):  # other processes open files unseen
                self._early_check.forget()
            self._early_check.finish()

    def rows(self, *, paced: bool = False) -> Generator[pa.Table, None, None]:
        """Yield the plan's rows, a partition at a time, in order. `paced` reads ahead only as far as needed."""
        plan = self.plan
        if isinstance(plan, Limit) and plan.count == 0:
            return
        eager = paced or isinstance(plan, Limit)
        self.may_start_processes = not paced
        with self.planning(replace(sized_for(plan, self.resources), starts_small=paced)) as planner:
            last = planner.streamed(planner.build(plan))
        with closing(self._tables(last, eager=eager)) as partitions:
            yield from _limited(partitions, plan) if isinstance(plan, Limit) else partitions

    def _tables(self, stage: Stage, *, eager: bool = False) -> Generator[pa.Table, None, None]:
        """Yield a stage's rows. A partition that is too large to make at once gets a task for each slice."""
        with closing(self.run(stage, eager=eager)) as results:
            for rows in results:
                if isinstance(rows, Sliced):
                    parts = Stage("slice", len(rows.slices), slices.one, (rows, PARTITION), backlog_bytes=0)
                    yield from self._tables(parts)
                else:
                    yield rows
                del rows  # or it would be held until the next had arrived

    def run(
        self, stage: Stage, *, eager: bool = False, keep: tuple[Stage, dict[int, Future]] | None = None
    ) -> Generator[Any, None, None]:
        """Yield the results of a stage's partitions. `eager` starts with one, for a query that may need no more.

        `keep` names an earlier stage whose results stay on the workers, and where to put their futures.
        """
        if self._cluster is None:
            cluster = self._start_cluster()
            self.exits.enter_context(cluster.serving(runs_user_code(self.plan), self._is_gil_bound()))
            self.exits.callback(self._release)
            self._cluster = cluster
        for planner in self._planners:
            holders.hand_over(self._cluster, planner.readers)
        self._early_check.forget()
        kept_stage, futures = keep or (None, {})
        graph = Graph(
            stage, self.resources.tuning, fuse=True, shared_memory=self._cluster.shared_memory, kept=kept_stage
        )
        yield from stream(self._cluster, graph, self._annotations, futures, eager=eager, progress=self.context.progress)

    def _is_gil_bound(self) -> bool:
        """Judge by the scans that are planned so far, since the first stage to run settles the workers."""
        if not (self.may_start_processes and self._planners and (root := self._planners[-1].operators.get(self.plan))):
            return False
        with tuned(self.resources.tuning):
            return gil.processes_win(root, self._planners[-1].scans)

    def materialize(
        self, rows: Stage, summaries: Stage, *, keep: bool = True, enough: Callable[[list[Any]], bool] | None = None
    ) -> tuple[Stage, list[Any]]:
        found: list[Any] = []
        futures: dict[int, Future] = {}
        wanted = (rows, futures) if keep and self.keeps_rows else None
        sources = [node.source for node in descendants(self.plan) if isinstance(node, Scan)]
        if not wanted or len(set(sources)) < len(sources):
            self._planners[-1].readers.expect_another_pass()
        try:
            with closing(self.run(summaries, eager=enough is not None, keep=wanted)) as results:
                for summary in results:
                    found.append(summary)
                    if enough and enough(found):
                        break
        finally:
            self._kept += [future for partition, future in futures.items() if partition < len(found)]
            self._release([future for partition, future in futures.items() if partition >= len(found)])
        if not futures:
            return rows, found
        results_of = Each(lambda partition: TaskRef(futures[partition].key))
        return Stage(f"kept_{rows.name}", len(found), tables.stacked, (results_of,), rows.place), found

    def _release(self, futures: list[Future] | None = None) -> None:
        if self._cluster and self._cluster.client.status == "running":
            for future in self._kept if futures is None else futures:
                future.release()


def _limited(partitions: Iterator[pa.Table], limit: Limit) -> Iterator[pa.Table]:
    seen = 0
    for table in partitions:
        skipped = max(limit.offset - seen, 0)
        yield tables.window_of(table, skipped, None if limit.stop is None else limit.stop - seen - skipped)
        seen += table.num_rows
        if limit.stop is not None and seen >= limit.stop:
            return
