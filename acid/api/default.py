"""The default connection, which the module-level functions share."""

import atexit
from collections.abc import Callable
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

from acid.api.connection import Connection
from acid.api.query import Progress

P = ParamSpec("P")
T = TypeVar("T")

_connection: Connection | None = None
_progress: Progress = "auto"


def connection() -> Connection:
    if _connection is None:
        init()
    assert _connection
    return _connection


def init(source: Any = None, **settings: Any) -> None:
    """Fix the default connection's settings before its first use."""
    global _connection
    shutdown()
    _connection = Connection(source, progress=_progress, **settings)


def configure(*, progress: Progress) -> None:
    """Show progress bars always, never, or with "auto" on a terminal and in Jupyter."""
    global _progress
    _progress = progress
    if _connection:
        _connection._progress = progress


@atexit.register
def shutdown() -> None:
    """Close the default connection, if there is one. The next call makes another."""
    global _connection
    if _connection:
        _connection.close()
    _connection = None


def is_initialized() -> bool:
    """Whether the default connection exists."""
    return _connection is not None


def on_default(method: Callable[Concatenate[Any, P], T], owner: Callable[[], Any] = connection) -> Callable[P, T]:
    @wraps(method)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        return method(owner(), *args, **kwargs)

    return call


open = on_default(Connection.open)
in_cone = on_default(Connection.in_cone)
register_moc = on_default(Connection.register_moc)
register_function = on_default(Connection.register_function)
