"""Making tables that keep their length, even with no columns."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from acid.arrays import Ints, Values

_PLACEHOLDER = "$rows"  # a column of nulls, which takes no memory
_LONG_ROWS, _SPARSE = 1 << 17, 4


def table_of(columns: Mapping[str, Values], rows: int) -> pa.Table:
    columns = columns or {_PLACEHOLDER: pa.nulls(rows)}
    return pa.Table.from_arrays(list(columns.values()), names=list(columns))


def columns_in(table: pa.Table) -> dict[str, Values]:
    return {name: table[name] for name in table.column_names if name != _PLACEHOLDER}


def empty(fields: Iterable[pa.Field]) -> pa.Table:
    return table_of({field.name: pa.nulls(0, field.type) for field in fields}, 0)


def repeated(value: pa.Scalar, rows: int) -> Values:
    """Return a column of one value. The chunks of a long one share their memory."""
    block = pa.repeat(value, min(rows, _LONG_ROWS))
    return block if rows <= _LONG_ROWS else pa.chunked_array(block[: rows - at] for at in range(0, rows, _LONG_ROWS))


def only(table: pa.Table, names: Iterable[str]) -> pa.Table:
    return table_of({name: table[name] for name in names}, table.num_rows)


def take(values: Values, rows: Ints | pa.Array) -> Values:
    """Take rows from a column or a table. The row numbers must be in range."""
    width = values.num_columns if isinstance(values, pa.Table) else 1  # the columns share the cutting of `rows`
    if len(values) > _LONG_ROWS and isinstance(rows, np.ndarray) and 0 < _SPARSE * len(rows) < width * len(values):
        chunks = values.to_batches() if isinstance(values, pa.Table) else getattr(values, "chunks", ())
        if 1 < len(chunks) <= _SPARSE * len(values) / _LONG_ROWS and (rows[1:] >= rows[:-1]).all():
            pieces = list(take_by_chunk(chunks, rows))  # Arrow would first copy all of the chunks into one
            return pa.Table.from_batches(pieces) if isinstance(values, pa.Table) else pa.chunked_array(pieces)
    return pc.take(values, rows, boundscheck=False)


def take_unless_all(values: Values, rows: Ints) -> Values:
    """Take rows, or copy nothing if that is all of them in order, as when each row of a join has one partner."""
    return values if len(rows) == len(values) and (rows[1:] > rows[:-1]).all() else take(values, rows)


def take_by_chunk(chunks: Iterable[Values], rows: Ints) -> Iterator[Values]:
    """Take ascending rows from one chunk after another, and ask for none after the one that holds the last row."""
    start = 0
    for chunk in chunks:
        own, rows = np.split(rows, [np.searchsorted(rows, start + len(chunk))])
        if len(own):
            yield pc.take(chunk, own - start, boundscheck=False)
        if not len(rows):
            return
        start += len(chunk)


def concat(tables: Sequence[pa.Table]) -> pa.Table:
    return pa.concat_tables([table for table in tables if table.num_rows] or tables[:1])


def window_of(table: pa.Table, offset: int, count: int | None) -> pa.Table:
    """Return `count` rows after the first `offset`, which may lie past the end."""
    return table.slice(min(offset, table.num_rows), count)


def stacked(*tables: pa.Table) -> pa.Table:
    """Concatenate tables that a task gets as separate arguments."""
    return concat(tables)


def the_one(*lists: Sequence[pa.Table]) -> pa.Table:
    """Return the only table that is in any of the lists."""
    [table] = (table for tables in lists for table in tables)
    return table
