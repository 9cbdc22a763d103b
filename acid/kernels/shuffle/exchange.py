"""Moving rows between partitions.

A table to be shuffled names each row's destination in the column TO. To bring equal keys together,
each partition first sends a summary of its key hashes. The routes that come back move only the rows
whose key is also in another partition.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from acid.arrays import Ints, Values, compiled, ints, whole
from acid.errors import ExecutionError
from acid.kernels.aggregate.reducers import as_lists
from acid.kernels.aggregate.states import sizes, totals
from acid.kernels.expr.evaluate import evaluate
from acid.kernels.hash.groups import Groups, by_group
from acid.kernels.hash.keys import buckets_of, comparable, hash_rows, index_rows, known, scramble
from acid.kernels.hash.table import GOLDEN, KeyIndex
from acid.plan.expr import Expr, columns_of
from acid.tables import columns_in, concat, table_of, take

TO, FROM = "$to", "$from"
_RECENT_BITS = 12
_SAMPLE = 4096
Directory = tuple[KeyIndex, Ints, Ints, Ints]  # the entries of summaries, indexed by hash


@dataclass(frozen=True)
class Capacity:
    """How many rows one task can be given."""

    rows: int
    what: str
    hint: str
    row_bytes: float = math.inf  # that was planned for

    def of_width(self, row_bytes: float) -> "Capacity":
        """Return the capacity for rows that turn out to be this wide, if that is wider than was planned."""
        if row_bytes <= self.row_bytes:
            return self
        return replace(self, rows=int(self.rows * self.row_bytes / row_bytes), row_bytes=row_bytes)

    def check(self, rows: int) -> None:
        if rows > self.rows:
            raise self.refusal(f"{rows:,}")

    def refusal(self, rows: str) -> ExecutionError:
        return ExecutionError(f"{self.what} has {rows} rows, and one task has room for {self.rows:,}.", self.hint)


def split(table: pa.Table, span: int, parts: int, partitions: int) -> list[pa.Table]:
    """Split the rows by one digit of their destination. Each part is a copy, so it travels and is freed alone.

    The last digit has a `span` of 1, and after it the rows no longer carry their destination.
    """
    destinations = ints(table[TO])
    if len(destinations) and not 0 <= destinations.min() <= destinations.max() < partitions:
        raise IndexError(f"a row is addressed to none of the {partitions:,} partitions")
    if span == 1 and partitions <= parts:
        digit = destinations
    else:
        digits = destinations // span
        digit = digits - digits // parts * parts  # NumPy divides far quicker than it takes %
    order, offsets = by_group(Groups(digit, parts))
    table = (table if span > 1 else delivered(table)).combine_chunks()
    nothing = take(table, order[:0])
    return [take(table, order[start:stop]) if start < stop else nothing for start, stop in pairwise(offsets.tolist())]


def receive(tables: Sequence[pa.Table], combine: Callable[[pa.Table], pa.Table] | None) -> pa.Table:
    table = concat(tables)
    return combine(table) if combine else table


def _hashes(table: pa.Table, keys: Sequence[Expr]) -> Ints:
    return hash_rows([evaluate(key, table) for key in keys], table.num_rows)


def with_whole_keys(table: pa.Table, keys: Sequence[Expr]) -> pa.Table:
    """Make the key columns contiguous once, since each pass of an exchange would otherwise copy them."""
    names = columns_of(*keys)
    columns = {name: whole(values) if name in names else values for name, values in columns_in(table).items()}
    return table_of(columns, table.num_rows)


def address(table: pa.Table, keys: Sequence[Expr], buckets: int) -> pa.Table:
    return table.append_column(TO, pa.array(buckets_of(_hashes(table, keys), buckets)))


def delivered(table: pa.Table) -> pa.Table:
    return table.drop_columns(TO)


def row_counts(table: pa.Table, partitions: int) -> pa.Table:
    """Return how many of the rows go to each partition."""
    return pa.table({"rows": sizes(Groups(ints(table[TO]), partitions)) if partitions > 1 else [table.num_rows]})


def total_counts(counts: pa.Table, partitions: int) -> pa.Table:
    return pa.table({"rows": ints(counts["rows"]).reshape(-1, partitions).sum(0)})


def admit(table: pa.Table, counts: pa.Table, capacity: Capacity) -> pa.Table:
    """Pass a partition's rows on, if every destination has room for all that it will get."""
    capacity.check(int(ints(counts["rows"]).max()))
    return table


@compiled
def _condense(hashes: Ints) -> tuple[Ints, Ints]:
    """Return hashes with their counts. Only repeats of a recent hash are merged, which is nearly free."""
    kept, counts = np.empty(len(hashes), np.int64), np.empty(len(hashes), np.int64)
    recent, size = np.zeros(1 << _RECENT_BITS, np.int64), 0
    latest = np.full(1 << _RECENT_BITS, -1, np.int64)
    row, end = np.uint64(0), np.uint64(len(hashes))
    while row < end:
        value, start = hashes[row], row
        while row < end and hashes[row] == value:
            row += np.uint64(1)
        slot = (np.uint64(value) * GOLDEN) >> np.uint64(64 - _RECENT_BITS)
        if recent[slot] != value or latest[slot] < 0:
            recent[slot], latest[slot], kept[size], counts[size] = value, size, value, 0
            size += 1
        counts[np.uint64(latest[slot])] += np.int64(row - start)
    return kept[:size].copy(), counts[:size].copy()


def key_summary(table: pa.Table, keys: Sequence[Expr], partition: int, buckets: int, seeks: bool) -> pa.Table:
    """Return a row for each bucket, which lists this partition's hashes and how many rows have each.

    A side that `seeks` partners gives no counts, and leaves out null and NaN keys, which join nothing.
    """
    columns: Sequence[Values] = [evaluate(key, table) for key in keys]
    columns = comparable(columns)[0] if seeks else columns
    hashes = hash_rows(columns, len(columns[0]))
    if not seeks or 2 * len(_condense(hashes[:_SAMPLE])[0]) < _SAMPLE:
        listed = dict(zip(["hash"] if seeks else ["hash", "count"], _condense(hashes), strict=False))
    else:  # ids that seldom repeat go as they are
        listed = {"hash": hashes}
    offsets = np.array([0, len(listed["hash"])])
    if buckets > 1:
        order, offsets = by_group(Groups(buckets_of(listed["hash"], buckets), buckets))
        listed = {name: np.take(values, order, mode="clip") for name, values in listed.items()}
    lists = {name: as_lists(pa.array(values), offsets) for name, values in listed.items()}
    return pa.table({**lists, FROM: np.full(buckets, partition), TO: np.arange(buckets)})


def _entries(summaries: pa.Table) -> tuple[Ints, Ints, Ints]:
    """Return hashes, their partitions and their numbers of rows. A partition may list a hash more than once."""
    hashes, counts = (ints(pc.list_flatten(summaries[name])) for name in ("hash", "count"))
    return hashes, np.repeat(ints(summaries[FROM]), ints(pc.list_value_length(summaries["hash"]))), counts


def _once_each(hashes: Ints, partitions: Ints) -> Ints:
    return index_rows([pa.array(hashes), pa.array(partitions)], len(hashes))[1]


def _routes(hashes: Ints, source: Ints, destination: Ints) -> pa.Table:
    return pa.table({"hash": hashes, "destination": destination, TO: source})


def directory(summaries: pa.Table) -> Directory:
    hashes, partitions, counts = _entries(summaries)
    return KeyIndex(hashes), hashes, partitions, counts


def route_to_partners(left: pa.Table, right: Sequence[Directory], aligned: bool, capacity: Capacity) -> pa.Table:
    """Send right rows to each left partition that has their key. An `aligned` partition already has its own."""
    [(index, hashes, partitions, counts)], routes = right, []
    for partition, listed in zip(left[FROM].to_pylist(), left["hash"], strict=True):
        wanted = index.pairs(ints(listed.values))[1]
        wanted = np.unique(wanted[partitions[wanted] != partition] if aligned else wanted)
        capacity.check(int(counts[wanted].sum()))
        wanted = wanted[_once_each(hashes[wanted], partitions[wanted])]
        routes.append(_routes(hashes[wanted], partitions[wanted], np.full(len(wanted), partition)))
    return concat(routes).combine_chunks()


def route_to_owner(summaries: pa.Table, capacity: Capacity) -> pa.Table:
    """Send each group's rows to one of the partitions that hold some, picked by its hash to spread the load."""
    hashes, partitions, counts = _entries(summaries)
    index = KeyIndex(hashes)
    capacity.check(int(totals(index.groups, counts).max(initial=0)))
    holders, offsets = by_group(index.groups)
    owner = partitions[holders[offsets[:-1] + scramble(hashes[index.first]) % np.diff(offsets)]][index.groups.codes]
    moving = np.flatnonzero(owner != partitions)
    moving = moving[_once_each(hashes[moving], partitions[moving])]
    return _routes(hashes[moving], partitions[moving], owner[moving])


def _routed(table: pa.Table, routes: pa.Table, keys: Sequence[Expr]) -> tuple[Ints, Ints]:
    return KeyIndex(ints(routes["hash"])).pairs(_hashes(table if routes.num_rows else table.slice(0, 0), keys))


def export(table: pa.Table, routes: pa.Table, keys: Sequence[Expr], partition: int) -> pa.Table:
    rows, route = _routed(table, routes, keys)
    leaving = take(table, rows).append_column(TO, take(routes["destination"], route))
    return leaving.append_column(FROM, pa.array(np.full(len(rows), partition)))


def arrived(imports: pa.Table) -> pa.Table:
    return imports.drop_columns(FROM)


def with_imports(table: pa.Table, imports: pa.Table, partition: int) -> pa.Table:
    """Add the imported rows in the order of their partitions, which is the order of the catalog."""
    earlier = int(np.searchsorted(ints(imports[FROM]), partition))
    return concat([arrived(imports).slice(0, earlier), table, arrived(imports).slice(earlier)])


def regroup(table: pa.Table, routes: pa.Table, imports: pa.Table, keys: Sequence[Expr], partition: int) -> pa.Table:
    """Return a partition's rows, less those it sent, plus those it received."""
    if len(gone := _routed(table, routes, keys)[0]):
        staying = np.ones(table.num_rows, bool)
        staying[gone] = False
        table = table.filter(staying)
    return with_imports(table, imports, partition)


def address_for_join(table: pa.Table, keys: Sequence[Expr], buckets: int) -> pa.Table:
    """Address the rows by key. A null or NaN key joins nothing, so such rows are dealt out evenly."""
    columns = [evaluate(key, table) for key in keys]
    destinations = buckets_of(hash_rows(columns, table.num_rows), buckets)
    for present in (found for values in columns if (found := known(values)) is not None):
        destinations[~present] = np.flatnonzero(~present) % buckets
    return table.append_column(TO, pa.array(destinations))
