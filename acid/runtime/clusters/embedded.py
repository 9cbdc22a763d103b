"""The cluster that acid starts for itself.

Its scheduler runs in this process. Tasks run on threads here too, which is fastest, or in worker processes
where threads would share the GIL too much.
"""

import asyncio
import atexit
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import dask
from distributed import Client, Security

from acid import forks
from acid.config import Settings
from acid.errors import ExecutionError
from acid.runtime.clusters import dashboard, dask_private
from acid.runtime.clusters.cluster import LOOPBACK, THREAD_NAME, Cluster, closed_midway, start_quiet_loop
from acid.runtime.clusters.pool import Pool
from acid.runtime.clusters.scratch import Scratch
from acid.runtime.clusters.servers import CONFIG, EmbeddedScheduler, EmbeddedWorker

MOST_THREADS = 12


class EmbeddedCluster(Cluster):
    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self._settings = settings
        self._scratch = Scratch(settings.tmpdir)
        self._worker: EmbeddedWorker | None = None
        self._pool: Pool | None = None
        self._tls_listener: tuple[str, Security] | None = None
        self._dashboard: dashboard.Gate | None = None
        self._runs = 0
        self._closed = False
        self._lock = forks.Lock()  # streams may be read from other threads
        dask_private.set_inproc_host(LOOPBACK)
        self._loop = start_quiet_loop()
        atexit.register(self.close)
        self._scheduler = self._loop.run_sync(self._start_scheduler)
        self.client = Client(
            self._scheduler.address, loop=self._loop.loop, set_as_default=False, direct_to_workers=False, security={}
        )
        _send_at_once(self.client.scheduler_comm, self._scheduler.client_comms[self.client.id])

    @property
    def threads(self) -> int:
        return self._settings.workers

    def dashboard_link(self) -> str:
        with self._lock:
            self._dashboard = self._dashboard or self._loop.run_sync(dashboard.serve, self._scheduler)
        return self._dashboard.link()

    @contextmanager
    def serving(self, user_code: bool, gil_bound: bool) -> Iterator[None]:
        settings = self._settings
        tuned = settings.threads is not None or settings.workers_jemalloc_conf is not None
        with self._lock:
            if user_code or tuned or settings.workers > MOST_THREADS:
                self._use_processes()
            elif not (self._runs or (gil_bound and self._started_processes())):  # an open stream keeps its workers
                self._use_threads()
            self._runs += 1
        try:
            yield
        except KeyboardInterrupt:
            # Dask lets a running task finish, and a user's function may never do so.
            if self._runs == 1 and not (self.shared_memory or self.inherited):
                self._stop_processes()
            raise
        finally:
            self._runs -= 1

    def check(self) -> None:
        if self._closed:
            raise closed_midway()
        if self.inherited:
            super().check()
        if not self.shared_memory and not (self._pool and self._pool.alive):
            raise ExecutionError("The worker processes have stopped, or could not start.", "Run the query again.")

    def close(self) -> None:
        with self._lock:
            if self._closed or self.inherited:
                return
            self._closed = True
            atexit.unregister(self.close)
            self._stop_processes()
            self.client.close()
            self._loop.run_sync(self._stop_worker)
            self._loop.run_sync(self._scheduler.close)
            self._loop.stop()
            self._scratch.remove()

    async def _start_scheduler(self) -> EmbeddedScheduler:
        with dask.config.set(CONFIG):
            return await EmbeddedScheduler(self._scratch.path)

    def _use_threads(self) -> None:
        if not self._worker:
            self._loop.run_sync(self._start_worker)

    async def _start_worker(self) -> None:
        self._scheduler.use_processes(False)
        with dask.config.set(CONFIG):
            self._worker = worker = await EmbeddedWorker(
                self._scheduler.address,
                self._scratch.path,
                self._settings.memory_bytes,
                nthreads=self._settings.workers,
                name=THREAD_NAME,
            )
        _send_at_once(worker.batched_stream, self._scheduler.stream_comms[worker.address])
        self.shared_memory = True

    async def _stop_worker(self) -> None:
        worker, self._worker, self.shared_memory = self._worker, None, False
        if worker:
            await self._scheduler.remove_worker(worker.address, stimulus_id="acid", expected=True, close=False)
            await worker.close(executor_wait=False)

    def _use_processes(self) -> None:
        if not (self._pool and self._pool.alive and self._pool.is_current()):
            self._stop_processes()
            self._tls_listener = self._tls_listener or self._loop.run_sync(self._listen_for_processes)
            address, security = self._tls_listener
            self._pool = Pool(address, security, self._scratch.path, self._settings)
        self._loop.run_sync(self._stop_worker)
        self.finish(self._processes_ready)

    def _started_processes(self) -> bool:
        """Try to start processes for a query that threads can run too. An embedded interpreter may have none."""
        with suppress(OSError, ExecutionError):
            self._use_processes()
            self.check()
            return True
        self._stop_processes()
        return False

    async def _processes_ready(self) -> None:
        """Wait until every worker has joined, since work sent earlier would pile up on the first."""
        self._scheduler.use_processes(True)
        pool = self._pool
        while pool and pool.alive and len(self._scheduler.running) < self._settings.workers:
            await asyncio.sleep(0.01)

    def _stop_processes(self) -> None:
        pool, self._pool = self._pool, None
        if pool:
            pool.stop()
            self._loop.run_sync(self._forget_processes)

    async def _forget_processes(self) -> None:
        for address in [address for address in self._scheduler.workers if address.startswith("tls://")]:
            await self._scheduler.remove_worker(address, stimulus_id="acid", expected=True, close=False)

    async def _listen_for_processes(self) -> tuple[str, Security]:
        """Other users can reach loopback too, so a port serves only those who hold this cluster's own key."""
        security = Security.temporary()
        self._scheduler.connection_args.update(security.get_connection_args("scheduler"))
        await self._scheduler.listen(
            f"tls://{LOOPBACK}:0",
            allow_offload=False,
            handshake_overrides={"pickle-protocol": 4, "compression": None},  # as for Dask's own listeners
            **security.get_listen_args("scheduler"),
        )
        return self._scheduler.listeners[-1].contact_address, security


def _send_at_once(*streams: Any) -> None:
    """Dask holds messages back for up to 10 ms to save on packets, of which there are none within a process."""
    for stream in streams:
        stream.interval = 0
