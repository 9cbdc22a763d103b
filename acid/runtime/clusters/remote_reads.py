"""A worker's side of remote reads: it counts their bytes, and starts more tasks while light ones wait for a server.

A lookup in one file takes several round trips and next to no CPU, so with a task to a core the link would stand idle.
Such a task leaves the worker's thread pool, and goes back before it reads much or computes on what it has read.
"""

import os
import threading
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from queue import SimpleQueue
from typing import Any, TypeVar

import pyarrow as pa
from distributed import Reschedule, Worker, get_worker, rejoin, secede

from acid.io.filesystems import traffic
from acid.physical.stage import WAITING_SHARE
from acid.runtime.clusters import dask_private, holders
from acid.tuning import tuning

T = TypeVar("T")

_REMEMBERED = 1000  # layers, since no worker learns that a query is over
_DECODED_RATIO = 8  # allowed for, between a page in memory and on the server

_received: Counter[str] = Counter()  # by the layer of the task
_aside: dict["_Reads", int] = {}  # the tasks that are out of the pool, and the bytes that each has asked for
_lock = threading.Condition()


def _start_afresh() -> None:
    """A forked child has none of its parent's tasks, one of which may have held the lock."""
    global _lock
    _lock = threading.Condition()
    _aside.clear()


os.register_at_fork(after_in_child=_start_afresh)


def received_by(layers: Collection[str]) -> int:
    """Return the bytes that this process has fetched for the tasks of these layers."""
    return sum(_received[layer] for layer in layers)


@contextmanager
def watching() -> Iterator[None]:
    """Wrap one stage's work in a task."""
    try:
        reads = _Reads(get_worker())
    except (ValueError, KeyError):  # one of Dask's local schedulers is running it
        reads = None
    with traffic.reported_to(reads or traffic.Listener()):
        try:
            yield
        finally:
            if reads:
                reads.go_back()


class _Reads(traffic.Listener):
    def __init__(self, worker: Worker) -> None:
        super().__init__(worker.local_directory)
        self._worker, self._key, self._thread = worker, worker.get_current_task(), threading.get_ident()
        self._asked = 0
        # Only the task's own thread can leave the pool or go back, so the threads that read for it ask it to.
        self._errands: SimpleQueue[Callable[[], None]] = SimpleQueue()

    def relay(self, key: tuple[str, str], serve: Any) -> Any:
        return holders.relay(self._worker, key, serve)

    def received(self, size: int) -> None:
        _received[self._key[0] if isinstance(self._key, tuple) else self._key] += size
        if len(_received) > _REMEMBERED:
            del _received[next(iter(_received))]

    def waits(self) -> None:
        if threading.get_ident() != self._thread:
            self._errands.put(self.waits)
        # A task that waits still holds the rows of its earlier stages.
        elif dask_private.is_in_pool() and pa.total_allocated_bytes() < self._spare_bytes and self._fits_aside():
            secede()

    def needs(self, size: int) -> None:
        with _lock:
            self._asked += size
            if self not in _aside or self._fits_aside():
                return
            while threading.get_ident() != self._thread and self in _aside and not self._fits_aside():
                self._errands.put(self.go_back)
                _lock.wait()
        self.go_back()

    def result(self, future: Future[T]) -> T:
        if threading.get_ident() == self._thread:
            future.add_done_callback(lambda _: self._errands.put(lambda: None))
            while not future.done():
                self._errands.get()()
        return future.result()

    def go_back(self) -> None:
        """Wait for a place in the pool. A task whose query has ended meanwhile goes no further."""
        if threading.get_ident() == self._thread and self in _aside:
            try:
                rejoin()
            finally:
                with _lock:
                    del _aside[self]
                    _lock.notify_all()
        if self._asked and dask_private.is_cancelled(self._worker, self._key):
            raise Reschedule

    @property
    def _spare_bytes(self) -> float:
        return WAITING_SHARE * (self._worker.memory_manager.memory_limit or _DECODED_RATIO * tuning().waiting_bytes)

    def _fits_aside(self) -> bool:
        with _lock:
            others = [asked for reads, asked in _aside.items() if reads is not self]
            room = min(tuning().waiting_bytes, self._spare_bytes / _DECODED_RATIO)
            if fits := len(others) < tuning().waiting_tasks and sum(others) + self._asked <= room:
                _aside[self] = self._asked
            return fits
