"""The clusters of a connection, and the start of each query on them."""

import threading
import weakref
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from typing import NamedTuple

import pyarrow as pa
from dask.highlevelgraph import HighLevelGraph

from acid import forks
from acid.config import Settings
from acid.errors import AcidError, ConnectionClosedError, ExecutionError, RegistryError
from acid.optimizer import optimize
from acid.physical import explain
from acid.physical.operators.base import AnyOperator, Request
from acid.physical.planner import Planner, sized_for
from acid.physical.stage import Resources, Stage
from acid.plan.nodes import Node
from acid.runtime.clusters.cluster import Cluster
from acid.runtime.clusters.embedded import EmbeddedCluster
from acid.runtime.clusters.external import ExternalCluster, users_client
from acid.runtime.clusters.failures import explained
from acid.runtime.context import QueryContext
from acid.runtime.execution import Execution
from acid.runtime.graph import Graph
from acid.runtime.progress import waiting_for_workers
from acid.tuning import tuned


class Outline(NamedTuple):
    """A query as far as it can be planned with no row read."""

    planner: Planner
    root: AnyOperator
    last: Stage


class Engine:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.resources = Resources.of(settings.workers, settings.memory_bytes)  # of the embedded cluster
        self.optimize = optimize
        self.execution_type = Execution
        self.started = self.closed = False
        self.queries = 0
        self._embedded: EmbeddedCluster | None = None
        self._external: ExternalCluster | None = None
        self._lock = forks.Lock()
        forks.reset_in_child(self, Engine._forget_clusters)

    def _forget_clusters(self) -> None:
        """A forked child starts a cluster of its own, or connects anew to the user's."""
        self._embedded = self._external = None

    def size_and_link(self) -> tuple[int, str | None]:
        """Return the threads and dashboard of the cluster that the next query would use. This starts no cluster."""
        with suppress(AcidError, OSError):  # a scheduler that is out of reach, of which a query would say more
            if cluster := self._users_cluster():
                return cluster.size()[0], cluster.dashboard_link()
            return self.settings.workers, self._embedded.dashboard_link() if self._embedded else None
        return 0, None

    def close(self) -> None:
        self.closed = True
        for cluster in filter(None, [self._external, self._embedded]):
            cluster.close()
        self._external = self._embedded = None

    def check_open(self) -> None:
        if self.closed:
            raise ConnectionClosedError("This connection is closed.", "Make a new one, and open the catalogs again.")

    @contextmanager
    def execute(self, plan: Node, context: QueryContext, *, keeps_rows: bool = True) -> Iterator[Execution]:
        """Start a query. Without `keeps_rows`, its stages rely on nothing that waits on this cluster."""
        plan = self._optimized(plan, context)
        resources = self._resources(context)
        with self._lock:
            self.queries += keeps_rows
        execution = self.execution_type(plan, context, resources, self._cluster, keeps_rows)
        with execution.exits:
            try:
                yield execution
            except ExecutionError:  # a file that is missing or damaged may only be one of another version
                with suppress(RegistryError):
                    execution.check_unchanged()
                raise

    def rows(self, plan: Node, context: QueryContext, *, held_back: bool = False) -> Generator[pa.Table, None, None]:
        """Yield the rows of one version of each catalog.

        A check costs a server a request, so there is only one, at the end, if the rows are `held_back` until then.
        """

        def checked(table: pa.Table) -> pa.Table:
            if table.num_rows and not held_back:
                execution.check_unchanged()
            return table

        with (
            self.execute(plan, context) as execution,
            execution.checked_at_the_end(),
            closing(execution.rows(paced=not held_back)) as tables,
        ):
            yield from map(checked, tables)

    def portable_stage(self, plan: Node, context: QueryContext) -> Stage:
        """Return the stage of a plan's rows, which any Dask scheduler can run."""
        if not (outline := self.outline(plan, context, streamed=False)).planner.is_estimate:
            return outline.last
        with self.execute(plan, context, keeps_rows=False) as execution, execution.planning() as planner:
            stage = planner.build(execution.plan).stage(Request())
            execution.check_unchanged()
            return stage

    def graph(self, plan: Node, context: QueryContext) -> HighLevelGraph:
        return Graph(self.portable_stage(plan, context), self.resources.tuning, fuse=False).high_level()

    def outline(self, plan: Node, context: QueryContext, *, streamed: bool = True) -> Outline:
        plan = self._optimized(plan, context)
        with tuned(self.resources.tuning):
            planner = Planner(sized_for(plan, self.resources))
            root = planner.build(plan)
            return Outline(planner, root, planner.streamed(root) if streamed else root.stage(Request()))

    def explain(self, plan: Node, context: QueryContext) -> str:
        planner, root, last = self.outline(plan, context)
        stages = explain.stages(last, len(Graph(last, self.resources.tuning, fuse=True)))
        return "\n\n".join([explain.operators(root), stages, *[explain.ESTIMATED] * planner.is_estimate])

    def _optimized(self, plan: Node, context: QueryContext) -> Node:
        self.check_open()
        with tuned(self.resources.tuning):
            return self.optimize(context.bound(plan))

    def _resources(self, context: QueryContext) -> Resources:
        """Return what the cluster has just now. One of the user's is waited for until it has a worker."""
        if not (cluster := self._users_cluster()):
            return self.resources
        with explained(cluster), waiting_for_workers(context.progress) as meanwhile:
            threads, memory_each = cluster.size()
            while not threads:
                cluster.wait_for_a_worker(meanwhile)
                threads, memory_each = cluster.size()
        memory = threads * (memory_each or self.settings.memory_bytes // self.settings.workers)
        return replace(Resources.of(threads, memory), tuning=self.resources.tuning)

    def _cluster(self) -> Cluster:
        with self._lock:
            self.check_open()
            self.started = True
            if cluster := self._users_cluster():
                return cluster
            if not self._embedded:
                self._embedded = EmbeddedCluster(self.settings)
                self._close_when_dropped(self._embedded)
            return self._embedded

    def _users_cluster(self) -> ExternalCluster | None:
        """Look for it at each query, since a default Client comes and goes, and a lost scheduler may be back."""
        target = users_client() if self.settings.cluster is None else self.settings.cluster
        with self._lock:
            if self._external and not (self._external.target is target and self._external.client.status == "running"):
                self._external.close()
                self._external = None
            if target is not None and not self._external:
                self._external = ExternalCluster(target)
                self._close_when_dropped(self._external)
            return self._external

    def _close_when_dropped(self, cluster: Cluster) -> None:
        """Close on a thread of its own, since the collector may run on the event loop that closing waits for."""
        closer = threading.Thread(target=cluster.close, daemon=True)
        weakref.finalize(self, closer.start).atexit = False
