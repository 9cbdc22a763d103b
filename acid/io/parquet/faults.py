"""Errors that say which file and column could not be read, why, and what to do about it."""

import pyarrow as pa
from upath import UPath

from acid.errors import ExecutionError
from acid.io.filesystems import locations
from acid.io.filesystems.link import Changed

CUT_SHORT = "it is shorter than its footer says"
MISCOUNTED = "it does not have the number of rows that its footer says"
_ARROWS_BAD_CHECKSUM = "CRC checksum verification failed"
_DAMAGED = "The file is damaged. Copy it again."


class Mismatch(pa.ArrowInvalid):
    """The file is sound, but does not have the catalog's columns or types."""


def explained(error: BaseException | None, root: UPath, path: str, column: str = "") -> ExecutionError | None:
    """Return the error to raise in place of a failure to read a file, or None for a failure of another kind."""
    if not isinstance(error, OSError | pa.ArrowException) or isinstance(error, MemoryError):
        return None
    reason, hint = _cause(error)
    where = f"the column {column!r} of " if column and not isinstance(error, Changed) else ""
    return ExecutionError(f"Cannot read {where}{locations.printable(root, path)}: {reason}", hint)


def _cause(error: Exception) -> tuple[str, str]:
    reason = str(error).strip()
    if isinstance(error, FileNotFoundError):
        return "it is missing", "The catalog is incomplete. Copy that file again."
    if isinstance(error, ConnectionError | PermissionError):
        return reason, "Check your access to it, and for a remote catalog the storage_options."
    if isinstance(error, Mismatch):
        return reason, "The catalog's files disagree. Write them with one schema, or leave that column out."
    if isinstance(error, Changed):
        return reason, "Run the query again once the catalog is no longer being written."
    if _ARROWS_BAD_CHECKSUM in reason:
        return "a page does not match its checksum", _DAMAGED
    if isinstance(error, pa.ArrowNotImplementedError) or "not yet implemented" in reason.lower():
        return reason, f"pyarrow {pa.__version__} cannot decode it. Upgrade pyarrow, or leave that column out."
    if isinstance(error, OSError) and error.errno:  # the system's fault, such as too many open files
        return reason, ""
    return reason, "If the file is a copy, compare it with the original. If not, its writer may be at fault."


class Naming:
    """Turns a failure to read a file into an error that names it. A class, as it is entered for every small file."""

    def __init__(self, root: UPath, path: str) -> None:
        self._root, self._path = root, path

    def __enter__(self) -> None:
        return

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        if error and (named := explained(error, self._root, self._path)):
            raise named from None
