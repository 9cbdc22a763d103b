"""A connection's settings."""

import os
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Settings:
    workers: int
    memory_bytes: int  # over all workers
    inmem_row_limit: int = 50_000_000
    tmpdir: str | None = None
    threads: int | None = None  # that Arrow and Polars may use within each worker
    workers_jemalloc_conf: str | None = None
    cluster: Any = None  # a Dask client, cluster, scheduler address or scheduler file; None for the embedded one


def resolve(workers: int | str = "auto", inmem_row_limit: int | None = None, tmpdir: str | None = None) -> Settings:
    count = len(os.sched_getaffinity(0)) if workers == "auto" else int(workers)
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return Settings(count, memory, inmem_row_limit or 50_000_000, tmpdir)
