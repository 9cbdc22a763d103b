"""Where numba keeps acid's compiled kernels. Every use of a private name of numba's is here.

numba's own cache writes into the installed package, and checks only the file that defines a kernel, though the
machine code also holds the helpers and constants of other files.
"""

import hashlib
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from contextvars import ContextVar
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numba
import numpy as np
from numba.core import caching, config
from numba.core.runtime import rtsys
from numba.extending import is_jitted

_may_compile = ContextVar("may_compile", default=True)


class _NotCached(Exception):
    pass


def cached(kernel: Any) -> Any:
    """Give a numba function the cache."""
    if is_jitted(kernel):
        kernel._cache = _Cache(kernel)
    return kernel


def is_cached(run_kernels: Callable[[], object]) -> bool:
    """Call a function, and return whether it got to its end with no kernel to compile. It is stopped at the first."""
    token = _may_compile.set(False)
    try:
        run_kernels()
    except _NotCached:
        return False
    finally:
        _may_compile.reset(token)
    return True


def _directories() -> list[str]:
    """Return where kernels are looked for. A new one goes to the first that can be written.

    The environment comes first, since all who run it share that: a cluster's workers, or each start of a container.
    """
    own = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    roots = [config.CACHE_DIR] if config.CACHE_DIR else [os.path.join(sys.prefix, "var", "cache"), own]
    return [os.path.abspath(os.path.join(root, "acid", "kernels")) for root in roots if not root.startswith("~")]


def _ingredients(value: Any, names: Sequence[str], seen: set[int]) -> Iterator[object]:
    """Yield all that numba builds into machine code for a value: its code, and what that code names, at any depth."""
    if is_jitted(value):
        yield sorted(value.targetoptions.items())
        value = value.py_func
    value = getattr(value, "_defn", value)  # an intrinsic's code
    if isinstance(value, FunctionType):
        yield value.__module__, value.__qualname__
        if id(value) not in seen:
            seen.add(id(value))
            yield from _ingredients(value.__code__, (), seen)
            used = _names_in(value.__code__)
            enclosed = [cell.cell_contents for cell in value.__closure__ or ()]
            named = [value.__globals__[name] for name in used if name in value.__globals__]
            yield from _ingredients((value.__defaults__, *enclosed, *named), used, seen)
    elif isinstance(value, CodeType):
        yield value.co_code, value.co_names, value.co_varnames
        yield from _ingredients(value.co_consts, (), seen)
    elif isinstance(value, ModuleType):
        yield value.__name__
        if value.__name__.partition(".")[0] not in ("numpy", "numba", "math"):  # their versions stand for them
            members = tuple(vars(value)[name] for name in names if name in vars(value))
            yield from _ingredients(members, names, seen)
    elif isinstance(value, tuple):
        yield len(value), getattr(value, "_fields", None)
        for item in value:
            yield from _ingredients(item, names, seen)
    elif isinstance(value, np.ndarray):
        yield value.dtype, value.shape, value.tobytes()
    else:
        yield value, getattr(value, "_fields", None), getattr(value, "__members__", None)


def _names_in(code: CodeType) -> list[str]:
    inner = (name for constant in code.co_consts if isinstance(constant, CodeType) for name in _names_in(constant))
    return [*code.co_names, *inner]


class _Locator(caching._CacheLocator):
    def __init__(self, function: Callable[..., Any]) -> None:
        self._py_file = function.__code__.co_filename

    @classmethod
    def from_function(cls, py_func: Callable[..., Any], py_file: str) -> "_Locator":
        return cls(py_func)

    def get_cache_path(self) -> str:
        return _directories()[0]

    def get_source_stamp(self) -> str:
        return ""  # each file's name has a digest instead

    def get_disambiguator(self) -> str:
        return ""


class _Files(caching.CompileResultCacheImpl):
    _locator_classes = (_Locator,)


class _Cache(caching.FunctionCache):
    """A cache that is damaged, full or read-only costs a compilation, and never fails a query."""

    _impl_class = _Files

    def __init__(self, kernel: Any) -> None:
        super().__init__(kernel.py_func)
        self._kernel = kernel

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        # numba would first load its whole compiler, with scipy and cffi. Compiled code needs only the allocator.
        rtsys.initialize(target_context)
        for directory in _directories():
            with suppress(Exception):
                self._choose_file(directory, sig, target_context.codegen())
                if (found := self._load_overload(sig, target_context)) is not None:
                    return found
        if not _may_compile.get():
            raise _NotCached
        return None

    def save_overload(self, sig: Any, data: Any) -> None:
        if not self._impl.check_cachable(data):
            return
        for directory in _directories():
            with suppress(OSError):
                os.makedirs(directory, exist_ok=True)
                self._choose_file(directory, sig, data.codegen)
                self.flush()  # numba reads the old index before it writes, and it may be damaged
                self._cache_file.save(self._index_key(sig, data.codegen), self._impl.reduce(data))
                return

    def _choose_file(self, directory: str, sig: Any, codegen: Any) -> None:
        """Give each version, signature and CPU a file. numba holds its compiler lock while this one is in use.

        numba numbers a function's files without a lock, so two processes that compile different signatures at once
        can leave an index that points to the other's machine code.
        """
        made_of = numba.__version__, np.__version__, sig, codegen.magic_tuple(), *_ingredients(self._kernel, (), set())
        key = hashlib.sha256(repr(made_of).encode()).hexdigest()[:24]
        self._cache_file = caching.IndexDataCacheFile(directory, f"{self._impl.filename_base}-{key}", "")
