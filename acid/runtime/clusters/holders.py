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
from upath import UPath

from acid.io.filesystems import traffic
from acid.io.filesystems.stores.base import Span
from acid.io.parquet import remote_contents
from acid.io.parquet.cache import Cache
from acid.io.parquet.remote_contents import Handover, Key, Relay
from acid.physical.partitioning.readers import Readers
from acid.runtime.clusters import dask_private
from acid.runtime.clusters.cluster import Cluster

T = TypeVar("T")

_holders: Cache[str] = Cache(100_000)  # by key, of the files whose names pick this worker
_workers: Cache[dict[str, bool]] = Cache(16)  # by query: the addresses, and whether each still answers


def relay(worker: Worker, key: Key, serve: Relay) -> Relay | None:
    """Claim a file. If another process holds it, return a function that calls `serve` there."""
    if worker.address.startswith("inproc://"):  # all of such a cluster's workers are in this process
        return None
    if (workers := _workers.get(key[0])) is None:
        running = _wait(worker, worker.scheduler.ncores_running()) or ()
        workers = _workers.setdefault(key[0], dict.fromkeys(running, True), 1)
    ask = partial(_ask, worker, workers)
    answering = {worker.address, *(address for address, answers in list(workers.items()) if answers)}
    holder = ask(_registrar(key, answering), _claim, key, worker.address)
    return None if holder in (None, worker.address) else partial(_through, partial(ask, holder), serve)


def _through(ask_holder: Callable[..., Handover | None], serve: Relay, spans: Sequence[Span]) -> Handover | None:
    answer = ask_holder(_in_a_thread, serve, spans)
    traffic.listener().received(sum(len(part.data) for part in answer.parts) if answer else 0)
    return answer


def _ask(worker: Worker, workers: dict[str, bool], peer: str, function: Callable[..., Any], *args: Any) -> Any:
    """Return what a function gives on another worker, or None if that one has gone."""

    async def call() -> Any:
        try:
            return await dask_private.run_on_peer(worker, peer, function, *args)
        except OSError:
            workers[peer] = False
            return None

    return _wait(worker, call()) if workers.get(peer, True) else None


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
