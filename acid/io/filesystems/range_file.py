"""Random access to a remote file: in few requests, side by side, and all from one version of it."""

import io
import threading
from bisect import bisect_right, insort
from collections.abc import Callable, Iterable, Iterator, Sequence
from operator import attrgetter
from tempfile import NamedTemporaryFile
from typing import cast

import pyarrow as pa
from upath import UPath

from acid.io.filesystems.cache import CachedFile
from acid.io.filesystems.stores import store_of, wait
from acid.io.filesystems.stores.base import Part, Span
from acid.io.filesystems.traffic import listener
from acid.tuning import tuning

TAIL = 64 << 10  # what Arrow reads first, in search of a Parquet footer
_START = attrgetter("start")


class RangeFile(io.RawIOBase):
    """A remote file that fetches what is asked for, and keeps it until `release`. Opening fetches its last bytes.

    `version` is the file's ETag or time, with its size, or None if the server gives neither. Every later request is
    conditional on it, so a file that is replaced meanwhile raises an OSError.
    """

    def __init__(
        self,
        path: UPath,
        tail: int = TAIL,
        columns: Sequence[str] | None = None,
        held: Sequence[Part] = (),
        relay: Callable[[Sequence[Span]], list[Part] | None] | None = None,
    ) -> None:
        """With `columns`, of a Parquet file, a server that has no ranges may send a file of only those.

        The `held` parts were fetched by another process. A `relay` is asked before the server, until it declines.
        """
        self._store, self._path, self._at = store_of(path), path.path, 0
        self._relay = relay
        self._held: list[Part] = []  # in order, and never overlapping
        self._lock = threading.Lock()
        self._cache = CachedFile.of(path)
        if self._store.sends_parts:  # or else what comes may be the whole file
            listener().waits()
        if held:
            self._held, self._version, tail = list(held), held[0].version, 0
        elif self._cache and self._cache.is_known() and (known := wait(self._store.version(self._path))).size:
            self._version, tail = known, min(tail, TAIL)  # a longer one is only a guess, which the cache may lack
        else:
            if columns is None or self._cache:  # which keeps the real file, for queries of any columns
                first = wait(self._store.tail(self._path, tail))
            else:
                first = wait(self._store.tail_or_columns(self._path, tail, columns))
            self._keep([first])
            self._version = first.version
        self.size = self._version.size
        self.version = self._version if self._version.tag else None
        self._fetch([(max(self.size - tail, 0), self.size)])
        self.opening = [(part.start, part.stop) for part in self._held]

    @property
    def held_bytes(self) -> int:
        """The bytes in memory."""
        return sum(len(part.data) for part in self._held if isinstance(part.data, bytes))

    def parts(self, spans: Sequence[Span] | None = None) -> list[Part]:
        """Return these spans, or all that is held."""
        spans = [(part.start, part.stop) for part in list(self._held)] if spans is None else spans
        return [Part(start, bytes(self.view(start, stop)), self._version) for start, stop in spans]

    def spill(self, directory: str) -> None:
        """Move the bytes in memory to a mapped file. It has no name, so it goes with this object."""
        with self._lock, NamedTemporaryFile(dir=directory) as file:
            moved = {place: part for place, part in enumerate(self._held) if isinstance(part.data, bytes)}
            file.writelines(part.data for part in moved.values())
            file.flush()
            with pa.memory_map(file.name) as mapped:
                for place, part in moved.items():
                    view = memoryview(mapped.read_buffer(len(part.data))).cast("B")
                    self._held[place] = part._replace(data=cast(bytes, view))

    def prefetch(self, spans: Sequence[Span]) -> None:
        """Fetch side by side whatever is not yet held of these (start, stop) spans, which may overlap."""
        listener().needs(sum(stop - start for start, stop in spans))
        with self._lock:
            self._fetch(spans)

    def release(self, keep: Sequence[Span] = ()) -> None:
        """Free what has been fetched, except the file's tail and any part that overlaps a span in `keep`."""
        with self._lock:
            kept = [part for span in (*self.opening, *keep) for part in self._within(*span)]
            self._held = sorted({part.start: part for part in kept}.values(), key=_START)

    def view(self, start: int, stop: int) -> memoryview:
        """Return a span's bytes, fetched if need be, and without a copy if they came in one request."""
        with self._lock:
            parts = None if any(self._missing([(start, stop)])) else list(self._within(start, stop))
        if parts is None:
            listener().needs(stop - start)
            with self._lock:
                self._fetch([(start, stop)])
                parts = list(self._within(start, stop))
        pieces = [memoryview(part.data)[max(start - part.start, 0) : stop - part.start] for part in parts]
        return pieces[0] if len(pieces) == 1 else memoryview(b"".join(pieces))

    def _fetch(self, spans: Iterable[Span]) -> None:
        if (missing := list(self._missing(spans))) and self._cache:
            for part in self._cache.parts(self._version, missing):
                self._hold(part)
            missing = list(self._missing(missing))
        if missing:
            listener().waits()
            self._keep(
                self._relayed(missing) or wait(self._store.ranges(self._path, self._requests(missing), self._version))
            )

    def _relayed(self, missing: Sequence[Span]) -> list[Part] | None:
        parts = self._relay(missing) if self._relay else None
        if not (parts and all(part.version == self._version for part in parts)):
            self._relay = parts = None
        return parts

    def _keep(self, parts: Sequence[Part]) -> None:
        for part in parts:
            self._hold(part)
        if self._cache:
            self._cache.add(parts)

    def _hold(self, part: Part) -> None:
        for start, stop in list(self._holes(part.start, part.stop)):
            insort(self._held, Part(start, part.data[start - part.start : stop - part.start], part.version), key=_START)

    def _within(self, start: int, stop: int) -> Iterator[Part]:
        """Find the held parts that overlap a span."""
        for index in range(max(bisect_right(self._held, start, key=_START) - 1, 0), len(self._held)):
            if (part := self._held[index]).start >= stop:
                return
            if part.stop > start:
                yield part

    def _holes(self, start: int, stop: int) -> Iterator[Span]:
        """Find the stretches of a span that are not held."""
        for part in self._within(start, stop):
            if start < part.start:
                yield start, part.start
            start = part.stop
        if start < stop:
            yield start, stop

    def _missing(self, spans: Iterable[Span]) -> Iterator[Span]:
        """Find the holes of these spans, in order and each once."""
        done = 0
        for start, stop in sorted(spans):
            yield from self._holes(max(done, int(start)), min(int(stop), self.size))
            done = max(done, int(stop))

    def _requests(self, missing: Sequence[Span]) -> Iterator[Span]:
        """Join neighbouring spans, by what the link has measured so far, and cut long ones."""
        longest = tuning().request_bytes
        start, stop = missing[0]
        for next_start, next_stop in (*missing[1:], (-1, -1)):
            if 0 <= next_start - stop <= self._store.link.gap and not any(self._within(stop, next_start)):
                stop = next_stop
                continue
            yield from ((at, min(at + longest, stop)) for at in range(start, stop, longest))
            start, stop = next_start, next_stop

    def read(self, count: int = -1) -> bytes:
        start, stop = self._at, self.size if count < 0 else min(self._at + count, self.size)
        data = bytes(self.view(start, stop)) if start < stop else b""
        self._at += len(data)
        return data

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._at = offset + (0, self._at, self.size)[whence]
        return self._at

    def seekable(self) -> bool:
        return True

    def readable(self) -> bool:
        return True
