"""Holding a task to the version of a table that its query began on."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from acid.io.filesystems.link import Changed
from acid.io.parquet.cache import Cache
from acid.io.parquet.contents import Contents
from acid.io.parquet.remote_contents import RemoteContents

_CHANGED = "the catalog changed while the query ran"
_REMEMBERED_FILES = 100_000
_first_seen: Cache[object] = Cache(_REMEMBERED_FILES)
_watchers: dict[int, Callable[[bool, bool], None]] = {}


@contextmanager
def watching(began_ns: int, opened: Callable[[bool, bool], None]) -> Iterator[None]:
    """Report each file that this process opens for a query: whether it is remote, and whether it has a version."""
    _watchers[began_ns] = opened
    try:
        yield
    finally:
        del _watchers[began_ns]


class Marker(NamedTuple):
    """A local table's properties file, which every save writes anew."""

    path: str
    written_ns: int


class Pin(NamedTuple):
    began_ns: int  # when the query began
    marker: Marker | None

    def check(self, contents: Contents) -> None:
        """Raise `Changed` if a file that has just been opened is not as it was when the query began."""
        if opened := _watchers.get(self.began_ns):
            opened(contents.is_remote, not isinstance(contents, RemoteContents) or bool(contents.server_version))
        # A time in the future comes from a clock that is ahead of this one, and tells nothing.
        if self.began_ns < contents.changed_ns <= time.time_ns():
            raise Changed(_CHANGED)
        # A server's times are in whole seconds, if it gives any. One that cuts out columns has a version for each cut.
        if isinstance(contents, RemoteContents) and (version := contents.server_version):
            first = _first_seen.setdefault((self.began_ns, contents.key[1], contents.opening.columns), version, 1)
            if first != version:
                raise Changed(_CHANGED)

    def check_table(self) -> None:
        """Raise `Changed` if another table has taken this one's place, which a task asks after it has read its files.

        A save writes its files before it swaps them in, so their own times can be from before the query.
        """
        with suppress(FileNotFoundError):
            if not self.marker or os.stat(self.marker.path).st_mtime_ns <= self.marker.written_ns:
                return
        raise Changed(_CHANGED)
