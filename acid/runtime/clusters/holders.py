"""How worker processes agree on which of them holds a remote file, and fetch its bytes through that one.

A file's name picks a worker, which records the first to claim the file. Any failure here only means that a task asks
the server itself.
"""

import asyncio
import hashlib
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from typing import Any, TypeVar

from distributed import Worker
from distributed.comm import Comm
from upath import UPath

from acid import forks
from acid.io.filesystems import traffic
from acid.io.filesystems.stores.base import Span
from acid.io.parquet import remote_contents
from acid.io.parquet.cache import Cache
from acid.io.parquet.remote_contents import Handover, Key, Relay
from acid.physical.partitioning.readers import Readers
from acid.runtime.clusters import dask_private
from acid.runtime.clusters.cluster import Cluster

T = TypeVar("T")

_CONNECTING = 4  # at once, since hundreds of handshakes would hold up the workers' event loops
_PATIENCE = 1.0  # seconds between asking the scheduler about a worker that is slow to answer


class _Peers:
    """The workers of one query, as one of them sees them."""

    def __init__(self, worker: Worker) -> None:
        self._worker, self._gone = worker, set[str]()
        self._running = {worker.address, *(_wait(worker, worker.scheduler.ncores_running()) or ())}
        self._turns = asyncio.Semaphore(_CONNECTING)

    def holder_of(self, key: Key) -> str | None:
        """Claim a file, and return the address of the first worker to do so."""
        own, registrar = self._worker.address, _registrar(key, self._running - self._gone)
        return _claim(key, own) if registrar == own else self.ask(registrar, _claim, key, own)

    def ask(self, peer: str, function: Callable[..., Any], *args: Any) -> Any:
        """Return what a function gives on another worker, or None if that one has gone."""
        return _wait(self._worker, self._ask(peer, function, *args))

    async def _ask(self, peer: str, function: Callable[..., Any], *args: Any) -> Any:
        try:
            async with self._turns:
                if peer in self._gone:
                    return None
                connection = await self._connect(peer)
            return await dask_private.run_on_peer(self._worker, peer, connection, function, *args)
        except OSError:
            self._gone.add(peer)
            return None

    async def _connect(self, peer: str) -> Comm:
        """Dask would try a worker that has gone for half a minute, but one that is only busy is worth the wait."""
        connecting = asyncio.ensure_future(self._worker.rpc.connect(peer))
        try:
            while not (await asyncio.wait([connecting], timeout=_PATIENCE))[0]:
                if not await self._worker.scheduler.ncores(workers=[peer]):
                    raise ConnectionError
            return connecting.result()
        finally:
            connecting.cancel()


_holders: Cache[str] = Cache(100_000)  # by key, of the files whose names pick this worker
_peers: Cache[_Peers] = Cache(16)  # by query and worker
_listing = forks.Lock()


def relay(worker: Worker, key: Key, serve: Relay) -> Relay | None:
    """Claim a file. If another process holds it, return a function that calls `serve` there."""
    if worker.address.startswith("inproc://"):  # all of such a cluster's workers are in this process
        return None
    with _listing:
        peers = _peers.get(place := (key[0], worker.address)) or _peers.put(place, _Peers(worker), 1)
    holder = peers.holder_of(key)
    return partial(_through, partial(peers.ask, holder), serve) if holder and holder != worker.address else None


def _through(ask_holder: Callable[..., Handover | None], serve: Relay, spans: Sequence[Span]) -> Handover | None:
    answer = ask_holder(_in_a_thread, serve, spans)
    traffic.listener().received(sum(len(part.data) for part in answer.parts) if answer else 0)
    return answer


def _wait(worker: Worker, call: Any) -> Any:
    with suppress(OSError, RuntimeError, CancelledError):  # this worker is closing
        return asyncio.run_coroutine_threadsafe(call, worker.loop.asyncio_loop).result()
    return None


def _registrar(key: Key, workers: Collection[str]) -> str:
    """Pick by rendezvous hashing, so that workers mostly agree even while others come and go."""
    return max(workers, key=lambda address: hashlib.md5(f"{key}{address}".encode(), usedforsecurity=False).digest())


def _claim(key: Key, address: str) -> str:
    return _holders.setdefault(key, address, 1)


async def _in_a_thread(function: Callable[..., T], *args: Any, dask_worker: Worker) -> T | None:
    """An error is left for the asker to meet for itself, since Dask would log it with the path's credentials."""
    with suppress(Exception), traffic.reported_to(traffic.Listener(dask_worker.local_directory)):
        # The loop's own pool is sized by the cores, which would bound the requests in flight.
        done = (pool := ThreadPoolExecutor(1, "acid-holder")).submit(copy_context().run, function, *args)
        pool.shutdown(wait=False)
        return await asyncio.wrap_future(done)
    return None


def hand_over(cluster: Cluster, readers: Readers) -> None:
    """Give the workers what the planner has fetched in this process."""

    async def give() -> None:
        workers = await cluster.client.scheduler.ncores_running()
        for contents in fetched if workers else ():
            holder = _registrar(contents.key, workers)
            given = await asyncio.to_thread(contents.handover)
            await _run(cluster, [holder], _in_a_thread, _adopt, contents.key, holder, contents.path, given)

    if not cluster.shared_memory and (fetched := readers.take_planned()):
        cluster.finish(give)


def _adopt(key: Key, address: str, path: UPath, given: Handover) -> None:
    if _claim(key, address) == address:
        remote_contents.adopt(path, given)


def forget(cluster: Cluster | None, readers: Readers) -> None:
    """Drop what a query has fetched. Nothing waits for the workers to do so."""
    remote_contents.forget(readers.query)
    if readers.any and cluster and not (cluster.shared_memory or cluster.inherited):
        with suppress(RuntimeError):  # its event loop has stopped
            cluster.begin(partial(_run, cluster, None, remote_contents.forget, readers.query))


async def _run(cluster: Cluster, workers: list[str] | None, function: Callable[..., Any], *args: Any) -> None:
    with suppress(OSError, RuntimeError):
        if cluster.client.status == "running":
            await cluster.client.run(function, *args, workers=workers, on_error="ignore")
