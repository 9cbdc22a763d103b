"""Every use of a private name of Dask's. Check each one before raising the cap on Dask in pyproject.toml."""

import os
import pickle
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from distributed import Client, SpecCluster, threadpoolexecutor, utils
from distributed.comm import inproc

from acid import forks

_inherited: list[object] = []


def set_inproc_host(host: str) -> None:
    """Set the address of Dask's in-process channels, which it would find by opening a socket towards 8.8.8.8."""
    inproc.global_manager._ip = inproc.global_manager._ip or host


def is_inherited(target: object) -> bool:
    """Return whether a client or cluster was made before this process was forked, and so has no event loop here."""
    return any(target is other for other in _inherited)


def _in_child() -> None:
    """Dask's one thread for large messages is gone, though its executor still counts it, and would wait for ever."""
    utils._offload_executor = ThreadPoolExecutor(1, "Dask-Offload")
    inproc.global_manager.lock = threading.Lock()
    _inherited[:] = [*Client._instances, *SpecCluster._instances]
    forks.abandon(*_inherited)


os.register_at_fork(after_in_child=_in_child)


def is_in_pool() -> bool:
    """Return whether this thread belongs to a worker's pool, and so can secede from it."""
    return bool(getattr(threadpoolexecutor.thread_state, "proceed", False))


def is_cancelled(worker: Any, key: Any) -> bool:
    """Return whether a task that was started is no longer wanted, or is over."""
    return getattr(worker.state.tasks.get(key), "state", None) not in ("executing", "long-running", "resumed")


async def run_on_peer(worker: Any, address: str, connection: Any, function: Callable[..., Any], *args: Any) -> Any:
    """Call a function on another worker, as `Client.run` does but not by way of the scheduler. None if it raises."""
    worker.rpc.reuse(address, connection)  # for the call to take it from the pool
    reply = await worker.rpc(address).run(function=pickle.dumps(function), args=pickle.dumps(args))
    return reply.get("result")
