"""Opening a catalog's Parquet files, on a worker."""

import os

import pyarrow as pa
import pyarrow.parquet as pq
from upath import UPath


def is_local(root: UPath) -> bool:
    return root.protocol in ("", "file", "local")


def files_of(root: UPath, path: str) -> list[str]:
    """A pixel's files, relative to `root`: itself, or those in it when it ends in a slash."""
    if not path.endswith("/"):
        return [path]
    names = sorted(file.name for file in (root / path).iterdir() if not file.name.startswith((".", "_")))
    if not names:
        raise FileNotFoundError("the directory holds no files")
    return [path + name for name in names]


def local_size(root: UPath, path: str) -> int:
    """A pixel's bytes on disk; 0 if it is missing, which is for the task that reads it to report."""
    try:
        return sum(os.path.getsize(os.path.join(root.path, file)) for file in files_of(root, path))
    except OSError:
        return 0


def open_parquet(root: UPath, path: str) -> pq.ParquetFile:
    if is_local(root):
        return pq.ParquetFile(pa.memory_map(os.path.join(root.path, path)), pre_buffer=False)
    return pq.ParquetFile((root / path).open("rb"))


def printable(root: UPath, path: str = "") -> str:
    """A location as messages show it."""
    return str(root / path)
