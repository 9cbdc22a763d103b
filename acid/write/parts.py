"""The files that the tasks of a save write, in a directory on a mounted disk or in a store."""

import os
import tempfile
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple, TypeAlias

import pyarrow as pa
from upath import UPath

from acid.io.filesystems import locations, remote
from acid.io.filesystems.stores import store_of, wait
from acid.io.parquet.encoding import write_parquet
from acid.io.parquet.leaf import LeafFile
from acid.io.parquet.splicing import EncodedGroup
from acid.write.disk import writing

Directory: TypeAlias = Path | UPath

_PUBLISHED = ("leaf", "margin", "index")


class Part(NamedTuple):
    """A file that a task wrote.

    A "leaf", "margin" or "index" becomes a file of that table. An "edge" has the rows along the inside of a pixel's
    edge, from which the margins of its neighbours are made. A "spool" has rows, in sky order, whose pixels are still
    to be chosen. A "kept" part is a file of the stored catalog, named from its root, that an append leaves as it is.
    A "replaced" part is a stored pixel that gets new rows. A "stored" part describes its old rows, as if a spool.
    """

    kind: str
    file: str
    size: int
    rows: int
    sky: list[list[int]]  # the pixel, or for a spool ranges that hold every row
    marks: Sequence[int] = ()  # a leaf's cells of the point map, or a sample of a spool's indices
    weights: Sequence[float] = ()  # for each mark: its rows, or the share of a full file that it stands for

    @property
    def is_new(self) -> bool:
        """Whether the file is among those that this save wrote, and not in the stored catalog."""
        return self.kind not in ("kept", "replaced", "stored")


def write_part(
    kind: str, table: pa.Table, sky: list[list[int]], directory: Directory, *, is_sorted: bool = False
) -> Part:
    """Write a part under a new name. Those that are not published are Arrow files, which are quicker to read."""
    if kind in _PUBLISHED:
        return write_runs(kind, [table], sky, directory, is_sorted=is_sorted)
    with _new_file(kind, directory) as (name, path):
        with pa.OSFile(path, "wb") as file, pa.ipc.new_stream(file, table.schema) as stream:
            stream.write_table(table.combine_chunks())
        return Part(kind, name, os.path.getsize(path), table.num_rows, sky)


def write_runs(
    kind: str, runs: Sequence[pa.Table | EncodedGroup], sky: list[list[int]], directory: Directory, *, is_sorted: bool
) -> Part:
    """Write a Parquet part, some of whose row groups may be encoded already."""
    with _new_file(kind, directory) as (name, path):
        write_parquet(runs, path, is_sorted=is_sorted)
        return Part(kind, name, os.path.getsize(path), sum(run.num_rows for run in runs), sky)


def read_scratch(directory: Directory, name: str) -> pa.Table:
    """Read a part that is not published. On a disk it is mapped, so a slice costs only its own rows."""
    with writing(directory):
        store = _in_store(directory)
        file = remote.read(store / name) if store else pa.memory_map(str(directory / name))
        return pa.ipc.open_stream(file).read_all()


def read_columns(root: Directory, path: str, schema: pa.Schema) -> pa.Table:
    """Read these columns of a Parquet file: a part, or one of a stored table's."""
    file = LeafFile(locations.locate(root), path)
    rows = file.read(range(file.metadata.num_row_groups), list(schema))
    return pa.Table.from_arrays(rows.columns, schema=schema)


@contextmanager
def _new_file(kind: str, directory: Directory) -> Iterator[tuple[str, str]]:
    """Give a new name, and the path to write to. For a store that is a temporary file, which is uploaded afterwards."""
    name = f"{kind}-{uuid.uuid4().hex}"
    with writing(directory):
        if store := _in_store(directory):
            with tempfile.NamedTemporaryFile(prefix="acid-") as draft:
                yield name, draft.name
                wait(store_of(store).put(draft.name, (store / name).path))
        else:
            yield name, str(directory / name)


def _in_store(directory: Directory) -> UPath | None:
    return directory if isinstance(directory, UPath) and not locations.is_local(directory) else None
