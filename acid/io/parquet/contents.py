"""The bytes of one open file, on disk or on a server."""

import os
from collections.abc import Hashable, Sequence
from typing import TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from upath import UPath

from acid.arrays import frozen
from acid.io.filesystems import locations
from acid.io.parquet.faults import CUT_SHORT
from acid.io.parquet.mapping import LeasedMapping
from acid.io.parquet.remote_contents import ANYHOW, Opening, RemoteContents, open_remote
from acid.io.parquet.steps import Span
from acid.tuning import tuning

Bytes: TypeAlias = NDArray[np.uint8]


class LocalContents:
    is_remote = False

    def __init__(self, path: str) -> None:
        self._descriptor = os.open(path, os.O_RDONLY)
        self._file = pa.OSFile(self._descriptor)  # which closes the descriptor
        about = os.fstat(self._descriptor)  # of the very file that is open, whatever has its name by now
        self.size, self._written = about.st_size, about.st_mtime_ns
        self.changed_ns = about.st_ctime_ns  # unlike the time of writing, a copy cannot set this back
        self.version: Hashable = path, about.st_dev, about.st_ino, self.size, self._written, about.st_ctime_ns
        self._mapping = LeasedMapping(self._descriptor, about)

    def mapped(self) -> pa.Buffer | None:
        """Return the whole file, to be read at once, if it is large and can be mapped safely."""
        return self._mapping.view() if self.size >= tuning().mapped_bytes else None

    def finish(self) -> None:
        """Let any writer that is waiting go on."""
        self._mapping.release()

    def for_arrow(self, *, streaming: bool = False) -> pa.NativeFile:
        return self._file

    def prefetch(self, spans: Sequence[Span]) -> None:
        """The operating system reads ahead by itself."""

    def read(self, spans: Sequence[Span]) -> Bytes:
        """Return a copy of the spans, end to end."""
        data, at = np.frombuffer(pa.allocate_buffer(sum(stop - start for start, stop in spans)), np.uint8), 0
        is_inside = spans and all(0 <= start <= stop <= self.size for start, stop in spans)
        if is_inside and (file := self.mapped()) is not None:
            whole = np.frombuffer(file, np.uint8)
            return frozen(np.concatenate([whole[start:stop] for start, stop in spans], out=data))
        for start, stop in spans:
            while start < stop:  # one call reads at most 2 GB
                if not (count := os.preadv(self._descriptor, [data[at : at + stop - start].data], start)):
                    raise pa.ArrowInvalid(CUT_SHORT)
                start, at = start + count, at + count
        return frozen(data)

    def has_changed(self) -> bool:
        """Whether it was written to since it was opened. Renaming or deleting it leaves its bytes as they were."""
        about = os.fstat(self._descriptor)
        return (about.st_size, about.st_mtime_ns) != (self.size, self._written)


Contents: TypeAlias = LocalContents | RemoteContents


def open_contents(root: UPath, path: str, opening: Opening = ANYHOW) -> Contents:
    return LocalContents(f"{root.path}/{path}") if locations.is_local(root) else open_remote(root / path, opening)
