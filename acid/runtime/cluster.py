"""The embedded cluster: a scheduler and a worker with threads, inside this process."""

import logging
import shutil
import tempfile

import dask
from distributed import Client, Scheduler, SpecCluster, Worker
from distributed.comm import inproc

from acid.config import Settings

_LOOPBACK = "127.0.0.1"
_QUIET = {
    "distributed.worker.profile.enabled": False,  # its sampling thread competes for the GIL
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.admin.large-graph-warning-threshold": "1TB",  # a user's table travels in the graph
}


class Cluster:
    shared_memory = True

    def __init__(self, settings: Settings) -> None:
        self._scratch = tempfile.mkdtemp(prefix="acid-", dir=settings.tmpdir)
        # Left unset, Dask finds this address by opening a socket towards 8.8.8.8.
        inproc.global_manager._ip = inproc.global_manager._ip or _LOOPBACK
        with dask.config.set({**_QUIET, "temporary-directory": self._scratch}):
            common = {"protocol": "inproc://", "dashboard_address": f"{_LOOPBACK}:0", "dashboard": False}
            sized = {"nthreads": settings.workers, "memory_limit": settings.memory_bytes}
            self._cluster = SpecCluster(
                scheduler={"cls": Scheduler, "options": common},
                workers={0: {"cls": Worker, "options": {**common, **sized}}},
                silence_logs=logging.CRITICAL,
            )
            self.client = Client(self._cluster, set_as_default=False)

    def close(self) -> None:
        self.client.close()
        self._cluster.close()
        shutil.rmtree(self._scratch, ignore_errors=True)
