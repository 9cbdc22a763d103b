"""Clear errors for failed writes, and what a save needs of a mounted disk: flushing, linking and swapping."""

import ctypes
import errno
import os
import shutil
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from upath import UPath

from acid.errors import OutputError
from acid.io.filesystems import locations

_AT_FDCWD, _RENAME_EXCHANGE = -100, 2
_AT_ONCE = 8
# A file that has been moved on is flushed with its tree. Some filesystems cannot flush a directory, and none can
# flush one that may be written but not read.
_HARMLESS = (errno.ENOENT, errno.EINVAL, errno.ENOTSUP, errno.EACCES)


@contextmanager
def writing(path: Path | UPath | str) -> Iterator[None]:
    """Turn a failure to write at a path or URL into an error that says what to do."""
    try:
        yield
    except OSError as error:
        if isinstance(path, UPath) and not locations.is_local(path):
            hint = "Check the address, and that the storage_options hold a login that may write there."
            raise OutputError(f"Cannot write to {locations.printable(path)}: {error}", hint) from None
        full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        raise OutputError(
            f"Cannot write to {path}: {'the disk is full' if full else error}",
            "Free some space, or save to another disk." if full else "Choose a directory that you can write to.",
        ) from error


def exchange(one: Path, other: Path) -> bool:
    """Swap two directories in one step. Return False where the system cannot, as on NFS."""
    rename = getattr(ctypes.CDLL(None), "renameat2", None)
    return bool(rename and not rename(_AT_FDCWD, os.fsencode(one), _AT_FDCWD, os.fsencode(other), _RENAME_EXCHANGE))


def link(original: Path, twin: Path) -> None:
    """Give a file a second name, or else a copy."""
    try:
        os.link(original, twin, follow_symlinks=False)
    except OSError:  # the filesystem has no hard links, or the file is another user's
        shutil.copy2(original, twin, follow_symlinks=False)


def delete_tree(tree: Path) -> None:
    """Delete what can be of a directory. Freeing a large file takes a while, so several go at once."""
    with ThreadPoolExecutor(_AT_ONCE) as threads:
        for directory, _, files in os.walk(tree) if not tree.is_symlink() else ():
            for file in files:
                threads.submit(os.unlink, os.path.join(directory, file))
    shutil.rmtree(tree, ignore_errors=True)


def flush(path: Path | str) -> None:
    """Force a file's bytes, or a directory's names, to disk."""
    try:
        file = os.open(path, os.O_RDONLY)
        try:
            os.fsync(file)
        finally:
            os.close(file)
    except OSError as error:
        if error.errno not in _HARMLESS:
            raise


class Flusher:
    """Flushes files on threads of its own, so that the waits overlap each other and other work."""

    def __init__(self) -> None:
        self._threads = ThreadPoolExecutor(_AT_ONCE, "acid-flush")
        self._begun: deque[Future[None]] = deque()

    def begin(self, paths: Sequence[Path | str], then: Callable[[], None] = lambda: None) -> None:
        """Call `then` once these files, and all begun before them, are on disk.

        Raises any failure of those begun before: the system reports a lost write only once.
        """
        before = self._begun[-1] if self._begun else None

        def work() -> None:
            for path in paths:
                flush(path)
            if before:
                before.result()
            then()

        self._begun.append(self._threads.submit(work))
        while self._begun and self._begun[0].done():
            self._begun.popleft().result()

    def finish(self, tree: Path) -> None:
        """Wait until all that was begun, and the whole of `tree`, is on disk."""
        paths = []
        for directory, _, files in os.walk(tree):
            # Opening a named pipe would wait for ever.
            paths += [*filter(os.path.isfile, (os.path.join(directory, file) for file in files)), directory]
        for thread in range(_AT_ONCE):  # most are on disk by now, and take less time than handing them to a thread
            self.begin(paths[thread::_AT_ONCE])
        while self._begun:
            self._begun.popleft().result()

    def close(self) -> None:
        self._threads.shutdown()
