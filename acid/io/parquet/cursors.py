"""Going through a row group a batch at a time, and leaving the place for the task that reads the next slice.

Without a page index, a row group cannot be entered in the middle. If every slice of a giant group started afresh,
the work would grow as the square of its size.
"""

import threading
from collections.abc import Hashable, Iterator
from typing import NamedTuple

import pyarrow as pa

from acid import forks
from acid.arrays import Ints
from acid.io.parquet.faults import MISCOUNTED
from acid.tables import take_by_chunk

_MOST_PARKED = 16
_PARKED_SECONDS = 10.0  # no task learns that its query is over


class Cursor:
    def __init__(self, batches: Iterator[pa.RecordBatch]) -> None:
        self._batches, self._batch = batches, pa.record_batch({})
        self.row = 0  # the first that it can still give
        self.thread = threading.get_ident()  # that began it

    def take(self, rows: Ints) -> pa.Table:
        """Return the ascending `rows`, decoding up to the batch that holds the last."""
        return pa.Table.from_batches(list(take_by_chunk(self._onward(), rows - self.row)))

    def _onward(self) -> Iterator[pa.RecordBatch]:
        """Yield the current batch and those after it. The cursor stays at the last one that was asked for."""
        yield self._batch
        for batch in self._batches:
            self.row, self._batch = self.row + len(self._batch), batch
            yield batch
        raise pa.ArrowInvalid(MISCOUNTED)

    def count(self) -> int:
        """Decode the remaining batches, and return how many rows there were in all."""
        return self.row + len(self._batch) + sum(map(len, self._batches))


class _Parked(NamedTuple):
    reading: Hashable  # the scan, file and columns
    group: int
    timer: threading.Timer


_parked: dict[Cursor, _Parked] = {}
_lock = forks.Lock()


def park(reading: Hashable, group: int, cursor: Cursor) -> None:
    """Keep a cursor, in place of any other that the same thread began for this reading."""
    timer = threading.Timer(_PARKED_SECONDS, _expire, [cursor])
    timer.daemon = True
    with _lock:
        for stale, at in list(_parked.items()):
            if at.reading == reading and stale.thread == cursor.thread:
                _remove(stale)
        _parked[cursor] = _Parked(reading, group, timer)
        timer.start()
        if len(_parked) > _MOST_PARKED:
            _remove(next(iter(_parked)))


def resume(reading: Hashable, group: int, row: int) -> Cursor | None:
    """Return the parked cursor that is nearest before `row`, which is then the caller's alone."""
    with _lock:
        usable = [cursor for cursor, at in _parked.items() if at[:2] == (reading, group) and cursor.row <= row]
        return _remove(max(usable, key=lambda cursor: cursor.row)) if usable else None


def _expire(cursor: Cursor) -> None:
    with _lock:
        _parked.pop(cursor, None)


def _remove(cursor: Cursor) -> Cursor:
    _parked.pop(cursor).timer.cancel()
    return cursor
