"""Another library's lazy table as a catalog: a pyarrow Dataset, a Dask DataFrame or an LSDB catalog."""

import uuid
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import pyarrow as pa

from acid.catalog.piecewise import PART_BITS, Piece, PiecewiseSource, Placing
from acid.errors import RegistryError, ValidationError
from acid.io import frames
from acid.io.formats import alignment
from acid.io.formats.rows import Rows

_SAMPLE_ROWS = 1000


class Partition(NamedTuple):
    origin: str
    load: Callable[[Sequence[str]], pa.Table]  # gives at least those of these columns that it has


class LazyTable(NamedTuple):
    owner: Any  # the library's object, which may keep partitions alive on a cluster
    partitions: list[Partition]
    sample: pa.Table  # of its first rows
    rows: int  # an estimate
    name: str = "table"
    position: tuple[str, str] | None = None  # the columns that the library takes for it
    catalog_type: str = "object"
    default_columns: list[str] | None = None


class PartitionedSource(PiecewiseSource):
    """Each of the library's partitions is a piece."""

    def __init__(self, name: str, table: LazyTable, placing: Placing) -> None:
        self.is_repeatable = frames.is_dataset(table.owner)  # a Dask graph may run a user's function
        self._owner = table.owner  # held so that its partitions stay on the cluster
        self._partitions, self.rows = table.partitions, table.rows
        rows = Rows(sample := table.sample[:_SAMPLE_ROWS], "the table")
        self._placing, self._coordinates = placing.settled_by(rows), placing.needs(rows)
        self._stored, self._token = sample.column_names, uuid.uuid4().hex
        # pandas gives a column of nothing but None no type, and such a column is text as a rule.
        self.schema = pa.schema(
            field.with_type(pa.string()) if field.type == pa.null() else field
            for field in self._placing.placed(rows).table.schema
        )
        self.name, self.position = name, self._placing.position
        self.catalog_type, self.default_columns = table.catalog_type, table.default_columns
        self.size = self.rows * max(sample.nbytes / max(sample.num_rows, 1), 8 * sample.num_columns)
        self.summary = f"{len(self._partitions):,} partitions of a {type(table.owner).__name__}"

    def pieces(self, most_bytes: int) -> list[Piece]:
        read = partial(_read, self._placing, self._coordinates, self._stored)
        size = self.size / max(len(self._partitions), 1)
        return [Piece(partial(read, part), number << PART_BITS, size) for number, part in enumerate(self._partitions)]

    def signature(self) -> Any:
        """Return a random token, since nothing shows whether another library's rows have changed."""
        return self._token


def _read(
    placing: Placing, coordinates: Sequence[str], stored: Sequence[str], part: Partition, fields: Sequence[pa.Field]
) -> pa.Table:
    wanted = {*(field.name for field in fields), *coordinates}
    table = part.load([name for name in stored if name in wanted] or stored[:1])
    if missing := wanted.intersection(stored).difference(table.column_names):
        raise RegistryError(
            f"There is no column {min(missing)!r} in {part.origin}.", "Give every partition the same columns."
        )
    for name in set(stored).difference(table.column_names):  # their names can tell what the coordinates mean
        table = table.append_column(name, pa.nulls(table.num_rows))
    return alignment.conformed(placing.placed(Rows(table, part.origin)), fields)


def of_dataset(dataset: Any) -> LazyTable:
    try:
        fragments = list(dataset.get_fragments())
    except ValueError:
        raise ValidationError(
            "A Dataset with a filter cannot be cut into partitions.", "Open it without the filter, and use where()."
        ) from None
    partitions = [
        Partition(getattr(fragment, "path", "the table"), partial(_load_fragment, part, dataset.schema))
        for fragment in fragments
        for part in (fragment.split_by_row_group() if hasattr(fragment, "split_by_row_group") else [fragment])
    ]
    rows = fragments[0].count_rows() * len(fragments) if fragments else 0
    sample = frames.to_table(dataset.head(_SAMPLE_ROWS, fragment_readahead=1, batch_readahead=1))
    return LazyTable(dataset, partitions, sample, rows)


def _load_fragment(fragment: Any, schema: pa.Schema, names: Sequence[str]) -> pa.Table:
    return frames.to_table(fragment.to_table(schema=schema, columns=list(names), use_threads=False))
