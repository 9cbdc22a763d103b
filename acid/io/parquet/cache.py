"""A bounded cache that a worker's threads share."""

import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from acid import forks

T = TypeVar("T")

_SWEEPS = 10  # in the time that an entry may be idle


class Cache(Generic[T]):
    """Evicts the oldest entries once the sizes add up to more than `limit`, and any not put again for `idle_seconds`.

    `evicted` is called with each of their values.
    """

    def __init__(self, limit: int, idle_seconds: float | None = None, evicted: Callable[[T], object] = id) -> None:
        self._evicted = evicted
        self._kept: OrderedDict[Hashable, tuple[T, int, float]] = OrderedDict()  # with size and time
        self._limit = self._room = limit
        self._lock = forks.Lock()
        self._idle_seconds = idle_seconds
        self._sweeper: threading.Thread | None = None

    def get(self, key: Hashable) -> T | None:
        return found[0] if (found := self._kept.get(key)) else None

    def values(self) -> list[T]:
        with self._lock:
            return [value for value, _, _ in self._kept.values()]

    def put(self, key: Hashable, value: T, size: int, *, first_to_go: bool = False, replace: bool = True) -> T:
        with self._lock:
            value, size = (value, size) if replace else self._kept.get(key, (value, size))[:2]
            self._room += self._kept.pop(key, (value, 0))[1] - size
            self._kept[key], dropped = (value, size, time.monotonic()), []
            self._kept.move_to_end(key, last=size <= self._limit and not first_to_go)
            while self._room < 0:
                oldest, freed, _ = self._kept.popitem(last=False)[1]
                self._room += freed
                dropped.append(oldest)
            if self._idle_seconds and not (self._sweeper and self._sweeper.is_alive()):
                self._sweeper = threading.Thread(target=self._evict_idle, args=[self._idle_seconds], daemon=True)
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

    def _evict_idle(self, seconds: float) -> None:
        while True:
            time.sleep(seconds / _SWEEPS)
            with self._lock:
                idle = [key for key, (_, _, put_at) in self._kept.items() if put_at < time.monotonic() - seconds]
                dropped = list(map(self._kept.pop, idle))
                self._room += sum(size for _, size, _ in dropped)
                if is_empty := not self._kept:
                    self._sweeper = None
            for value, _, _ in dropped:
                self._evicted(value)
            if is_empty:
                return
