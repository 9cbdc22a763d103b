"""The bytes of a remote file, which all the tasks of a query share, so that none is fetched twice.

Of the processes that want a file, the first to open it is its holder, and fetches for the others. It keeps what it has
fetched until the last reader has come, and spills that to an unnamed scratch file if memory is short.
"""

import io
import shutil
import sys
import threading
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from upath import UPath

from acid.io.filesystems import locations
from acid.io.filesystems.range_file import TAIL, RangeFile
from acid.io.filesystems.stores.base import Part, Version
from acid.io.filesystems.traffic import listener
from acid.io.parquet.cache import Cache
from acid.io.parquet.faults import CUT_SHORT
from acid.io.parquet.steps import Span

_MEMORY_BYTES = 128 << 20  # that a process keeps of remote files
_SCRATCH_FILES = 30_000  # each is mapped, and Linux allows a process 65,530 mappings
_DISK_SHARE = 1 / 3  # of the room on the scratch disk, which Dask needs too
_STREAMED_BYTES = 32 << 20
_QUERIES = 1000
_IDLE_SECONDS = 300.0  # for a query whose end is never announced, or whose tasks outlast it
_UNCOUNTED = sys.maxsize  # readers, which keeps a file until its query ends


class Opening(NamedTuple):
    """What a reader knows before it opens a remote file, to save requests and bytes."""

    query: str = ""  # the readers that give the same name share what they fetch
    columns: tuple[str, ...] | None = None  # all that will be read; none, if only the footer is wanted, and cheaply
    tail: int = TAIL  # the bytes to fetch first, from the end
    readers: int = 0  # the times that the query's tasks open the file. The planner gives 0, and is not counted.


class Handover(NamedTuple):
    """Some bytes of a file, on their way from one process to another."""

    opening: Opening  # under which they were fetched
    parts: list[Part]


Key: TypeAlias = tuple[str, str]  # a query, and a file's identity
Relay: TypeAlias = Callable[[Sequence[Span]], Handover | None]
ANYHOW = Opening()
planned_query = ContextVar("planned_query", default="")  # whose tasks may want again what its planner fetches


class RemoteContents:
    """Threads can share one. With a `relay`, it asks the file's holder and not the server."""

    is_remote = True

    def __init__(self, path: UPath, opening: Opening, relay: Relay | None = None) -> None:
        self.path, self.opening, self.relay = path, opening, relay
        self.key: Key = opening.query, locations.identity(path)
        self._file: RangeFile
        self._lock = threading.Lock()
        self._readers = self._expected = self._spills = 0
        self.size = -1
        self.version: Hashable = object()  # so what is learned about it is used for this opening alone

    def open(self, readers: int = 0, given: Handover | None = None) -> "RemoteContents":
        with self._lock:
            if self.size < 0:
                self.opening, held = given or (self.relay and self.relay(())) or Handover(self.opening, [])
                relay = self._relayed if self.relay and held else None
                self._file = RangeFile(self.path, self.opening.tail, self.opening.columns, held, relay)
                self.size = self._file.size
            self._readers, self._expected = self._readers + bool(readers), max(self._expected, readers)
            if self.opening.query and not self.relay and (not readers or self._readers < self._expected):
                self._keep()
            elif not self.relay:
                _kept.discard(self.key)
        self._account()
        return self

    def _keep(self) -> None:
        _kept.put(self.key, self, max(self._spills, 1))

    def _relayed(self, spans: Sequence[Span]) -> list[Part] | None:
        return answer.parts if self.relay and (answer := self.relay(spans)) else None

    def handover(self, spans: Sequence[Span] | None = None) -> Handover:
        """Return these spans and nothing else. No spans stand for the file's tail, and None for all that is held."""
        self.prefetch(spans or ())
        return Handover(self.opening, self._file.parts(spans if spans is None else spans or self._file.opening))

    @property
    def server_version(self) -> Version | None:
        return self._file.version

    @property
    def changed_ns(self) -> int:
        return int(self._file.version.written * 1e9) if self._file.version else 0

    def mapped(self) -> pa.Buffer | None:
        return None

    def finish(self) -> None:
        """No writer waits for a reader of a remote file."""

    def for_arrow(self, *, streaming: bool = False) -> pa.NativeFile:
        """With `streaming`, the bytes that were read leave memory as the reader goes on."""
        return pa.PythonFile(_Position(self, streaming), "r")

    def prefetch(self, spans: Sequence[Span]) -> None:
        self._file.prefetch(spans)
        self._account()

    def _account(self) -> None:
        if query := self.opening.query:
            _active.put(query, query, 1)
            _recent.put(self.key, self, self._file.held_bytes, first_to_go=_kept.get(self.key) is not self)

    def read(self, spans: Sequence[Span]) -> NDArray[np.uint8]:
        """Return a copy of the spans, end to end."""
        data = b"".join(self.view(*span) for span in spans)
        if len(data) < sum(stop - start for start, stop in spans):
            raise pa.ArrowInvalid(CUT_SHORT)
        return np.frombuffer(data, np.uint8)

    def view(self, start: int, stop: int) -> memoryview:
        return self._file.view(start, stop)

    def release(self, beyond: int = 0) -> None:
        """Free the memory of what has been fetched, if that is more than so many bytes."""
        if self._file.held_bytes > beyond and not self.spill():
            self._file.release()

    def spill(self) -> bool:
        """Move what has been fetched to the scratch disk, if another reader is to come and there is room."""
        if self.size < 0 or _kept.get(self.key) is not self:
            return False
        if not (size := self._file.held_bytes):
            return True
        with suppress(OSError):
            if (scratch := listener().scratch) and size <= _disk_room(self.opening.query, scratch):
                self._file.spill(scratch)
                self._spills += 1
                self._keep()
                return True
        _kept.discard(self.key)
        return False

    def has_changed(self) -> bool:
        """A request for a file that has changed fails by itself."""
        return False


class _Position(io.RawIOBase):
    """One reader's place in a remote file."""

    def __init__(self, contents: RemoteContents, streaming: bool) -> None:
        self._contents, self._streaming = contents, streaming
        self._at = self._passed = 0

    def read(self, size: int = -1) -> memoryview:
        start, end = self._at, self._contents.size
        self._at = max(start, end if size < 0 else min(start + size, end))
        if self._streaming and self._passed > _STREAMED_BYTES:
            self._contents.release()
            self._passed = 0
        self._passed += self._at - start
        return self._contents.view(start, self._at)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._at = offset + (0, self._at, self._contents.size)[whence]
        return self._at

    def readable(self) -> bool:
        return True


def _disk_room(query: str, scratch: str) -> float:
    """Return what a query may still spill. This goes by the disk's free space, which other processes use up too."""
    free = shutil.disk_usage(scratch).free
    return free - (1 - _DISK_SHARE) * _free_at_first.setdefault((query, scratch), free, 1)


def open_remote(path: UPath, opening: Opening) -> RemoteContents:
    contents = RemoteContents(path, opening)
    if not opening.query:
        return contents.open()
    if opening.readers > 1 and not _known(contents.key):
        contents.relay = listener().relay(contents.key, partial(_serve, path, opening))
    return _open_shared(_shared(contents), opening.readers)


def _known(key: Key) -> RemoteContents | None:
    return _kept.get(key) or _recent.get(key)


def _shared(new: RemoteContents) -> RemoteContents:
    """Return the contents that this process has of the same file for the same query, or else these."""
    if known := _known(new.key):
        return known
    return _recent.setdefault(new.key, new, 0)  # with no size, so that it is not evicted before it is open


def _open_shared(contents: RemoteContents, readers: int, given: Handover | None = None) -> RemoteContents:
    try:
        return contents.open(readers, given)
    except OSError:  # the planner asks for a footer alone, and is refused by a server that would send a task the file
        _recent.discard(contents.key)
        raise


def _serve(path: UPath, opening: Opening, spans: Sequence[Span]) -> Handover | None:
    """Fetch for another process. Two that each took the other for the holder would wait for ever, so one declines."""
    contents = _shared(RemoteContents(path, opening))
    return None if contents.relay else _open_shared(contents, _UNCOUNTED).handover(spans)


def adopt(path: UPath, given: Handover) -> None:
    """Hold a file of which the planner has fetched some bytes."""
    _open_shared(_shared(RemoteContents(path, given.opening)), _UNCOUNTED, given)


def kept_for(query: str) -> list[RemoteContents]:
    return [contents for contents in _kept.values() if contents.key[0] == query]


def forget(query: str) -> None:
    """Drop all that this process has fetched for a query."""
    for cache in (_kept, _recent):
        for contents in cache.values():
            if contents.key[0].startswith(query):
                cache.discard(contents.key)


_recent: Cache[RemoteContents] = Cache(_MEMORY_BYTES, evicted=RemoteContents.spill)
_kept: Cache[RemoteContents] = Cache(_SCRATCH_FILES)  # for readers that are still to come
_active: Cache[str] = Cache(_QUERIES, _IDLE_SECONDS, evicted=forget)
_free_at_first: Cache[int] = Cache(_QUERIES)
