"""Parts of remote files, kept in a directory that the user named, and shared by that user's processes.

A remote file has a folder, with a file for each part that is named by the version, the span and a checksum. Readers
take no lock: a part that is half written, damaged or gone counts as one that was never there.
"""

import fcntl
import hashlib
import os
import stat
import zlib
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

from upath import UPath

from acid.config import Settings
from acid.errors import ConfigError
from acid.io.filesystems import locations
from acid.io.filesystems.locations import CacheSetting, Options
from acid.io.filesystems.stores.base import Part, Span, Version

_BLOCK = 4096  # what the smallest file takes on disk
_LEFT_FULL = 0.8  # after an eviction, which walks the whole cache and so should be rare


def with_cache(storage_options: Options | None, settings: Settings) -> Options | None:
    """Add the connection's cache, if it has one, to the options that all of its remote paths carry."""
    if settings.cache is None:
        return storage_options
    setting = CacheSetting(settings.cache, settings.cache_bytes)
    try:
        _private_directory(setting)
    except OSError as error:
        message = f"Cannot keep a cache in {settings.cache}: {error.strerror or error}."
        raise ConfigError(message, "Name a directory that you can write to.") from None
    return {**(storage_options or {}), locations.CACHE: setting}


def _private_directory(setting: CacheSetting) -> Path:
    """Make this user's own folder in the cache directory, which may be one that others can write to."""
    own = Path(setting.directory, f"acid-{os.getuid()}")
    own.mkdir(0o700, parents=True, exist_ok=True)
    about = own.lstat()
    if not stat.S_ISDIR(about.st_mode) or about.st_uid != os.getuid():
        raise PermissionError(f"{own} is not a directory of your own")
    if about.st_mode & 0o077:
        own.chmod(0o700)
    return own


class CachedFile:
    """The cache's parts of one remote file. A failure of the disk costs a download, never the query."""

    def __init__(self, home: Path, limit: int, key: str) -> None:
        self._home, self._limit, self._folder = home, limit, home / key

    @classmethod
    def of(cls, path: UPath) -> Self | None:
        """Return None if no cache is named, or if this machine cannot use it."""
        if setting := locations.cache_of(path):
            with suppress(OSError):
                return cls(_private_directory(setting), setting.limit, _digest(locations.identity(path)))
        return None

    def is_known(self) -> bool:
        return self._folder.exists()

    def parts(self, version: Version, spans: Sequence[Span]) -> Iterator[Part]:
        """Return the parts of this version that overlap any of these sorted, separate spans.

        Parts may overlap each other.
        """
        prefix, stops = _digest(repr(version)), [stop for _, stop in spans]
        for name in _names_in(self._folder):
            with suppress(OSError, ValueError):
                of, start, stop, _ = name.split("-")
                first = bisect_right(stops, int(start))
                if of == prefix and first < len(spans) and spans[first][0] < int(stop):
                    part = Part(int(start), (self._folder / name).read_bytes(), version)
                    if _name_of(part) == name:
                        os.utime(self._folder / name)  # eviction goes by the time of last use
                        yield part

    def add(self, parts: Sequence[Part]) -> None:
        with suppress(OSError), self._ledger() as ledger:
            recorded = os.pread(ledger, 32, 0).strip()
            used = int(recorded) if recorded.isdigit() else self._evict(self._limit)
            for part in parts:
                if part.version.tag and part.data and (size := _on_disk(len(part.data))) <= self._limit:
                    if used + size > self._limit:
                        used = self._evict(self._limit * _LEFT_FULL - size)
                    os.pwrite(ledger, b"%-32d" % (used := used + size), 0)  # first, so that a crash can only overcount
                    self._folder.mkdir(0o700, exist_ok=True)
                    (self._folder / _name_of(part)).write_bytes(part.data)

    @contextmanager
    def _ledger(self) -> Iterator[int]:
        """Open and lock the file that counts the bytes in use, so that one writer works at a time."""
        with open(os.open(self._home / "used", os.O_RDWR | os.O_CREAT, 0o600)) as ledger:
            with suppress(OSError):  # some cluster file systems are mounted without locks
                fcntl.flock(ledger, fcntl.LOCK_EX)
            try:
                yield ledger.fileno()
            finally:
                with suppress(OSError):  # closing would not unlock it, if the process has forked meanwhile
                    fcntl.flock(ledger, fcntl.LOCK_UN)

    def _evict(self, room: float) -> int:
        """Delete the parts that were used longest ago, until the rest fit in `room`. Return the bytes that are left."""
        found = [(file.stat(), file) for file in self._home.glob("*/*")]
        used = sum(_on_disk(about.st_size) for about, _ in found)
        for about, file in sorted(found, key=lambda pair: pair[0].st_mtime_ns):
            if used <= room:
                break
            file.unlink()
            used -= _on_disk(about.st_size)
            with suppress(OSError):  # unless it holds more
                file.parent.rmdir()
        return used


def _names_in(folder: Path) -> list[str]:
    with suppress(OSError):
        return os.listdir(folder)
    return []


def _name_of(part: Part) -> str:
    return f"{_digest(repr(part.version))}-{part.start}-{part.stop}-{zlib.crc32(part.data):x}"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def _on_disk(size: int) -> int:
    return size + -size % _BLOCK
