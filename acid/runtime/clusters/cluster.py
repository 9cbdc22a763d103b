"""What a query needs of a cluster, whoever started it."""

import asyncio
import logging
import threading
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from typing import Any, TypeVar

from dask.task_spec import Task
from distributed import Client
from distributed.utils import LoopRunner

from acid import forks
from acid.errors import ConnectionClosedError, ExecutionError

T = TypeVar("T")

LOOPBACK = "127.0.0.1"
THREAD_NAME = "acid"
_PATIENCE = 0.2  # seconds between looks at a cluster that has not answered yet


class Cluster(ABC):
    client: Client
    shared_memory = False  # whether a task can use another's result without a copy
    inherited = False  # by a forked child, which must neither use it nor close it

    def __init__(self) -> None:
        forks.reset_in_child(self, Cluster._leave_to_parent)

    def _leave_to_parent(self) -> None:
        self.inherited = True
        forks.abandon(self)

    @property
    @abstractmethod
    def threads(self) -> int:
        """Return how many tasks can run at once just now."""

    @abstractmethod
    def dashboard_link(self) -> str | None: ...

    @abstractmethod
    def close(self) -> None:
        """Stop whatever acid started."""

    @contextmanager
    def serving(self, user_code: bool, gil_bound: bool) -> Iterator[None]:
        """Keep suitable workers ready during one query."""
        yield

    def packer(self) -> Callable[[Task], Task]:
        """Return the function that prepares each task of one submission to be sent."""
        return lambda task: task

    def check(self) -> None:
        """Raise if waiting for this cluster would be in vain."""
        if self.inherited:
            raise ExecutionError("This query began before the process was forked.", "Run it again in this process.")
        if self.client.status != "running":
            raise lost_scheduler()

    def begin(self, call: Callable[[], Awaitable[T]]) -> Future[T]:
        """Start something on the client's event loop."""

        async def run() -> T:
            return await call()

        return asyncio.run_coroutine_threadsafe(run(), self.client.loop.asyncio_loop)

    def finish(self, call: Callable[[], Awaitable[T]], meanwhile: Callable[[], Any] = lambda: None) -> T:
        """Run something on the client's event loop, and wait for as long as the cluster lives."""
        self.check()
        answer = self.begin(call)
        while not wait([answer], _PATIENCE).done:
            self.check()
            meanwhile()
        return answer.result()


def closed_midway() -> ConnectionClosedError:
    return ConnectionClosedError("The connection was closed while this query ran.")


def lost_scheduler() -> ExecutionError:
    return ExecutionError(
        "The connection to the Dask scheduler is lost.", "Run the query again once the scheduler is back."
    )


def start_quiet_loop() -> LoopRunner:
    """Start an event loop whose servers and clients log nothing. The user's own clusters are not affected."""
    runner = LoopRunner()
    runner.start()
    runner.run_sync(_name_the_thread)
    hush_loggers()
    return runner


async def _name_the_thread() -> None:
    threading.current_thread().name = f"{THREAD_NAME}-loop"


def hush_loggers() -> None:
    """A filter does not reach a logger's children, so call this again after importing more of Dask."""
    for name in list(logging.root.manager.loggerDict):
        if name.partition(".")[0] in ("distributed", "tornado", "bokeh", "asyncio"):
            logging.getLogger(name).addFilter(_is_from_elsewhere)


def _is_from_elsewhere(record: logging.LogRecord) -> bool:
    return not str(record.threadName).startswith(f"{THREAD_NAME}-")
