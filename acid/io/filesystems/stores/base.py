"""Any fsspec file system, as the few requests that acid makes of a server."""

import asyncio
import posixpath
import uuid
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from itertools import chain, islice
from typing import Any, NamedTuple, TypeAlias, TypeVar

import fsspec
from upath import UPath

from acid.io.filesystems.link import Changed, Link
from acid.io.filesystems.locations import OBJECT_STORES, fsspec_options, redact
from acid.tuning import tuning

T = TypeVar("T")
Span: TypeAlias = tuple[int, int]

# What fsspec's file systems call a mark of a file's content, and then its time of change.
_TAGS = ("etag", "generation", "blob_id", "mtime", "last_modified", "updated", "modify", "created")


@dataclass(frozen=True)
class Version:
    tag: str  # an ETag, or else the time of the last change; empty if the server gives neither
    size: int
    written: float = field(default=0, compare=False, repr=False)  # in seconds since 1970, if the server says


class Part(NamedTuple):
    """Some bytes of a file."""

    start: int
    data: bytes  # or a view of a mapped file, once a RangeFile has spilled it
    version: Version

    @property
    def stop(self) -> int:
        return self.start + len(self.data)


async def together(jobs: Iterable[Awaitable[T]]) -> list[T]:
    """Await them as `asyncio.gather` does, but cancel the rest at the first failure."""
    tasks = list(map(asyncio.ensure_future, jobs))
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()


class Store:
    """One server, with one set of options. Subclasses save requests where their protocol can do more than fsspec."""

    sends_parts = True  # whether the server is known to answer range requests

    def __init__(self, root: UPath, link: Link) -> None:
        self.link, self._root, self._options = link, root, fsspec_options(root)
        # A file system that blocks keeps a connection in each thread, and servers limit how many a user may open.
        threads = tuning().host_requests if fsspec.get_filesystem_class(root.protocol).async_impl else 4
        self._pool = ThreadPoolExecutor(threads, "acid-store")

    def _file_system(self) -> Any:
        """fsspec keeps one for each thread or process. A UPath keeps its first, which a fork leaves with no loop."""
        return fsspec.filesystem(self._root.protocol, **self._options)

    async def _request(self, action: Callable[..., Awaitable[T]], *arguments: Any) -> T:
        return await self.link.request(partial(action, *arguments), partial(redact, root=self._root))

    async def _blocking(self, action: Callable[[Any], T]) -> T:
        return await self._in_thread(lambda: action(self._file_system()))

    async def _in_thread(self, action: Callable[[], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._pool, action)

    async def call(self, action: Callable[[Any], T]) -> T:
        """Run a blocking function of the fsspec file system, as one request."""
        return await self._request(self._blocking, action)

    async def log_in(self) -> None:
        """Where a login precedes the requests, make it, so that a wrong password is sent once and not for each."""

    async def version(self, path: str) -> Version:
        def look(files: Any) -> Version:
            files.invalidate_cache()
            return version_in(files.info(path))

        return await self.call(look)

    async def takes_ranges(self, path: str) -> bool:
        return True

    async def names(self, directory: str) -> set[str]:
        def look(files: Any) -> list[str]:
            files.invalidate_cache()
            return files.ls(directory, detail=False)

        # An object store lists the empty object that some tools leave to mark a folder under the folder's own name.
        paths = {path.strip("/") for path in await self.call(look)} - {directory.strip("/")}
        return {path.rpartition("/")[2] for path in paths}

    async def whole(self, path: str) -> bytes:
        data = await self.call(lambda files: files.cat_file(path))
        self.link.count(len(data))
        return data

    async def tail(self, path: str, length: int) -> Part:
        """Return the file's version, with its last `length` bytes. A server may send others, or all."""
        version = await self.version(path)
        if not (length := min(length, version.size)):
            return Part(version.size, b"", version)
        return (await self.ranges(path, iter([(version.size - length, version.size)]), version))[0]

    async def tail_or_columns(self, path: str, length: int, columns: Sequence[str]) -> Part:
        """Fetch the tail of a Parquet file, or else a file of only these columns if the server makes one."""
        return await self.tail(path, length)

    async def ranges(self, path: str, spans: Iterator[Span], version: Version) -> list[Part]:
        """Fetch the spans side by side, from this version of the file. Each is drawn only when its turn is near."""
        parts: list[Part] = []

        async def work(first: Span) -> None:
            for start, stop in chain([first], spans):
                part = await self._request(self._range, path, (start, stop), version)
                if part.version != version or part.start > start or part.stop < stop:
                    raise Changed
                parts.append(part)

        await together(map(work, list(islice(spans, self.link.limit))))
        await self._confirm(path, version)
        return parts

    async def put(self, local: str, path: str) -> None:
        """An object store shows an object only once it is whole. Elsewhere a hidden draft is renamed."""

        def by_draft(files: Any) -> None:
            files.makedirs(directory := posixpath.dirname(path), exist_ok=True)
            draft = f"{directory}/.acid-{uuid.uuid4().hex}.part"
            try:
                files.put_file(local, draft)
                files.mv(draft, path)
            except BaseException:
                with suppress(Exception):
                    files.rm_file(draft)
                raise

        direct = self._root.protocol in OBJECT_STORES
        await self.call((lambda files: files.put_file(local, path)) if direct else by_draft)

    async def _range(self, path: str, span: Span, version: Version) -> Part:
        def read(files: Any) -> bytes:
            # fsspec's fallback for cat_file opens a file, which would read megabytes ahead.
            exact = {"cache_type": "none"} if type(files).cat_file is fsspec.AbstractFileSystem.cat_file else {}
            return files.cat_file(path, start=span[0], end=span[1], **({} if files.async_impl else exact))

        data = await self._blocking(read)
        self.link.count(len(data))
        return Part(span[0], data, version)

    async def _confirm(self, path: str, version: Version) -> None:
        """fsspec has no conditional reads, so the version is checked after them."""
        if await self.version(path) != version:
            raise Changed


def version_in(info: Mapping[str, Any]) -> Version:
    known = {key.lower(): value for key, value in info.items() if value}
    when = next((known[key] for key in ("mtime", "lastmodified", "last_modified") if key in known), None)
    written = when.timestamp() if isinstance(when, datetime) else when if isinstance(when, int | float) else 0
    return Version(next((str(known[key]) for key in _TAGS if key in known), ""), int(known.get("size", 0)), written)
