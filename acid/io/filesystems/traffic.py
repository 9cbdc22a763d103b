"""What remote reads tell the task that they are part of, which counts bytes, lends its core and finds its peers."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])


class Listener:
    """This one does nothing, and serves outside tasks. Any of a task's threads may call it."""

    def __init__(self, scratch: str | None = None) -> None:
        self.scratch = scratch  # a directory to spill fetched bytes to

    def relay(self, key: tuple[str, str], serve: F) -> F | None:
        """Claim a query's file. If another process has done so first, return a function that calls `serve` there."""
        return None

    def waits(self) -> None:
        """A request is about to be made. The caller may hold locks, so this must not block."""

    def needs(self, size: int) -> None:
        """So many bytes are about to be read. The caller holds no lock, so this may block."""

    def result(self, future: Future[T]) -> T:
        """Wait for another thread that reads for the task."""
        return future.result()

    def received(self, size: int) -> None:
        """So many bytes have come from a server. This runs on the event loop."""


_current: ContextVar[Listener] = ContextVar("listener")
_NOBODY = Listener()


def listener() -> Listener:
    return _current.get(_NOBODY)


@contextmanager
def reported_to(given: Listener) -> Iterator[None]:
    token = _current.set(given)
    try:
        yield
    finally:
        _current.reset(token)
