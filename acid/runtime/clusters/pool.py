"""Worker processes, as the client sees them.

They come from a fresh interpreter that runs `supervisor.main`. Dask's own nanny would import the user's script
again, and set its environment variables in this process.
"""

import os
import pickle
import subprocess
import sys
from contextlib import suppress

import pyarrow as pa
from distributed import Security

from acid.config import Settings
from acid.runtime.clusters.supervisor import Orders

_START = "import sys; sys.path[:] = sys.argv[1:]; from acid.runtime.clusters.supervisor import main; main()"
_THREAD_VARIABLES = "POLARS_MAX_THREADS OMP_NUM_THREADS OPENBLAS_NUM_THREADS MKL_NUM_THREADS NUMBA_NUM_THREADS".split()
# Arrow's allocator and glibc's give large blocks back at once. Left alone, they keep several partitions' worth.
_ALLOCATORS = {
    "MIMALLOC_PURGE_DELAY": "0",
    "MALLOC_MMAP_THRESHOLD_": str(1 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(8 << 20),
}


class Pool:
    def __init__(self, scheduler: str, security: Security, scratch: str, settings: Settings) -> None:
        self._scratch, self._place = scratch, _place(scratch)
        self._modules = _modules()
        self._supervisor = subprocess.Popen(
            [sys.executable, "-u", "-c", _START, *map(str, sys.path)],
            stdin=subprocess.PIPE,  # the key goes this way, where no other user can read it
            env=_ALLOCATORS | os.environ | _environment(settings),
            start_new_session=True,  # out of reach of the terminal's Ctrl-C
        )
        orders = Orders(os.getpid(), scheduler, security, scratch, settings.workers, settings.memory_bytes)
        assert self._supervisor.stdin
        with suppress(BrokenPipeError), self._supervisor.stdin as pipe:
            pickle.dump(orders, pipe)

    @property
    def alive(self) -> bool:
        return self._supervisor.poll() is None

    def is_current(self) -> bool:
        """Return whether the workers would still find files, create them and import code as this process does."""
        before, self._modules = self._modules, _modules()
        reloaded = any(spec is not before.get(name, spec) for name, spec in self._modules.items())
        if reloaded or self._place != _place(self._scratch):
            self._modules = before
            return False
        return True

    def stop(self) -> None:
        self._supervisor.terminate()
        self._supervisor.wait()


def _place(scratch: str) -> tuple[str, list[str], int]:
    """Return the working directory, the import path, and the mode that the umask gives a new directory."""
    mode = 0
    with suppress(OSError):  # a full disk need not stop a query
        os.mkdir(probe := os.path.join(scratch, os.urandom(8).hex()))  # os.umask would change it for other threads
        mode = os.stat(probe).st_mode
        os.rmdir(probe)
    return os.getcwd(), list(sys.path), mode


def _modules() -> dict[str, object]:
    """Reloading a module gives it a new spec. Plain attribute access would wake the modules that load lazily."""
    found = {}
    for name, module in sys.modules.copy().items():
        with suppress(AttributeError):
            found[name] = object.__getattribute__(module, "__spec__")
    return found


def _environment(settings: Settings) -> dict[str, str]:
    """Return the workers' environment variables, which libraries read once, as they load."""
    variables = dict.fromkeys(_THREAD_VARIABLES, str(settings.threads or 1))
    # Dask cuts a large result into shards, and does not join them again for a client in the scheduler's process.
    variables["DASK_DISTRIBUTED__COMM__SHARD"] = "1TiB"
    if tuning := settings.workers_jemalloc_conf:
        variables |= dict.fromkeys(["_RJEM_MALLOC_CONF", "JE_ARROW_MALLOC_CONF"], tuning)  # of Polars and Arrow
        if "jemalloc" in pa.supported_memory_backends():
            variables["ARROW_DEFAULT_MEMORY_POOL"] = "jemalloc"
    return variables
