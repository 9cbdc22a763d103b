"""A bounded cache that a worker's threads share."""

import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from acid import forks

T = TypeVar("T")


class Cache(Generic[T]):
    """Forgets the oldest entries once the sizes add up to more than `limit`, and all after `idle_seconds` unused.

    `evicted` is called with each value that there is no room for.
    """

    def __init__(self, limit: int, idle_seconds: float | None = None, evicted: Callable[[T], object] = id) -> None:
        self._evicted = evicted
        self._kept: OrderedDict[Hashable, tuple[T, int]] = OrderedDict()
        self._limit = self._room = limit
        self._lock = forks.Lock()
        self._idle_seconds, self._used_at = idle_seconds, 0.0
        self._sweeper: threading.Thread | None = None

    def get(self, key: Hashable) -> T | None:
        return found[0] if (found := self._kept.get(key)) else None

    def values(self) -> list[T]:
        with self._lock:
            return [value for value, _ in self._kept.values()]

    def put(self, key: Hashable, value: T, size: int, *, first_to_go: bool = False, replace: bool = True) -> T:
        with self._lock:
            value, size = (value, size) if replace else self._kept.get(key, (value, size))
            self._room += self._kept.pop(key, (value, 0))[1] - size
            self._kept[key], dropped = (value, size), []
            self._kept.move_to_end(key, last=size <= self._limit and not first_to_go)
            while self._room < 0:
                oldest, freed = self._kept.popitem(last=False)[1]
                self._room += freed
                dropped.append(oldest)
            self._used_at = time.monotonic()
            if self._idle_seconds and not (self._sweeper and self._sweeper.is_alive()):
                self._sweeper = threading.Thread(target=self._empty_when_idle, args=[self._idle_seconds], daemon=True)
                self._sweeper.start()
        for oldest in dropped:  # outside the lock, since this may write to disk
            self._evicted(oldest)
        return value

    def setdefault(self, key: Hashable, value: T, size: int) -> T:
        """Return the entry that is there already, or else add this one."""
        return self.put(key, value, size, replace=False)

    def discard(self, key: Hashable) -> None:
        with self._lock:
            self._room += self._kept.pop(key, (None, 0))[1]

    def _empty_when_idle(self, seconds: float) -> None:
        while (left := self._used_at + seconds - time.monotonic()) > 0:
            time.sleep(left)
        with self._lock:
            self._kept, self._room, self._sweeper = OrderedDict(), self._limit, None
