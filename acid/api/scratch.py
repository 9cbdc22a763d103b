"""Saving a query's rows in a temporary directory, which lasts no longer than this process."""

import atexit
import os
import shutil
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from acid.api.query import Query
from acid.write import collection, saving
from acid.write.destination import DEFAULT_MARGIN, Destination
from acid.write.disk import writing


def save(query: Query, parent: Path | None = None, *, with_margin: bool) -> tuple[Path, Callable[[], None]]:
    """Save the rows under `parent`, or else under `tmpdir`. Return their path, and a function that removes them."""
    parent = parent or Path(query.context.settings.tmpdir or tempfile.gettempdir())
    with writing(parent):
        directory = Path(tempfile.mkdtemp(prefix=".acid-rows-", dir=parent))
    atexit.register(remove := partial(_remove, directory, os.getpid()))
    path = directory / collection.member_name(query.relation.alias)
    try:
        destination = Destination.of(path, margin=DEFAULT_MARGIN if with_margin else None)
        saving.save(query.engine, query.relation, query.context, destination)
    except BaseException:
        remove()
        raise
    return path, remove


def _remove(directory: Path, owner: int) -> None:
    if os.getpid() == owner:  # and not a forked child
        shutil.rmtree(directory, ignore_errors=True)
