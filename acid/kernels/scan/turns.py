"""Threads take turns at opening small local files.

That is Python code between short system calls. Two threads that did it at once would hand the GIL back and forth at
each call, and be no faster than one. With turns, one opens its files while the others decode theirs.
"""

import threading

from acid import forks

# A thread that opens fewer files in this time is waiting for a slow disk, where threads do better side by side.
_FEWEST_FILES, _SECONDS = 10, 0.005


class Turns:
    def __init__(self) -> None:
        self._start()
        forks.reset_in_child(self, Turns._start)

    def _start(self) -> None:
        self._lock, self._this_thread, self._files = threading.Lock(), threading.local(), 0

    def take(self) -> None:
        """Call this for each file. The first call waits for a turn, for as long as the thread that has it is quick."""
        if not hasattr(self._this_thread, "has_turn"):
            self._this_thread.has_turn = self._wait()
        if self._this_thread.has_turn:
            self._files += 1

    def _wait(self) -> bool:
        while True:
            before = self._files
            if self._lock.acquire(timeout=_SECONDS):
                return True
            if self._files - before < _FEWEST_FILES:
                return False

    def give_up(self) -> None:
        if vars(self._this_thread).pop("has_turn", False):
            self._lock.release()


turns = Turns()
