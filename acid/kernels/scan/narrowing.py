"""Narrowing one file down to the rows that a query wants, from the cheapest test to the dearest.

Statistics rule out row groups, and the column index rules out pages. The HEALPix column then picks rows, and the
filter's own columns pick among those. The other columns are read last, for the rows that are left.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, partial
from itertools import accumulate, groupby

import numpy as np
import pyarrow as pa

from acid.arrays import Ints, distinct, ints
from acid.columns import HealpixColumn
from acid.io.parquet.leaf import LeafFile
from acid.io.parquet.pages.index import PageBounds
from acid.io.parquet.row_group import RowGroup
from acid.io.parquet.steps import Steps, together
from acid.kernels.expr.evaluate import passing
from acid.kernels.scan.dictionary import DICTIONARY_TEXT, stands_alone, with_verdicts
from acid.kernels.scan.statistics import bounded_columns, possible_rows, rules_out
from acid.kernels.sort.order_by import contending
from acid.plan.expr import Expr, SortKey, columns_of
from acid.sky import ranges
from acid.sky.ranges import Ranges
from acid.sky.regions import Cone
from acid.tables import columns_in, table_of, take
from acid.tuning import tuning

Top = tuple[SortKey, int]  # only the rows that can be among so many best by this key are wanted
_Part = tuple[RowGroup, Ranges]  # some of its rows


class Narrowing:
    def __init__(
        self,
        file: LeafFile,
        columns: Sequence[str],
        fields: Mapping[str, pa.Field],
        terms: Sequence[Expr],
        healpix: HealpixColumn | None,
        sky: Ranges | None,
        limit: int | None,
        top: Top | None = None,
    ) -> None:
        self._file, self._columns, self._fields, self._terms = file, columns, fields, terms
        self._healpix, self._sky, self._limit, self._top = healpix, sky, limit, top
        self._is_remote = file.contents.is_remote
        self._skies: dict[int, Ranges] = {}  # the part of `sky` that each row group spans, where that is known
        self._shares = [self._share_needed(group) for group in range(file.metadata.num_row_groups)]
        self.groups = [group for group, share in enumerate(self._shares) if share]

    @property
    def is_selective(self) -> bool:
        """Whether few enough rows may be wanted to repay choosing them."""
        least = min(self._shares[group] for group in self.groups)
        return bool(self._terms) or least < (1 if self._is_remote else tuning().narrow_sky_share)

    def tables(self, slicing: str) -> Iterator[pa.Table]:
        """Yield the rows that pass, in order. The row groups of a remote file go through each step together."""
        file, at_once = self._file, self._is_remote and self._limit is None
        for numbers in [self.groups] if at_once else ([number] for number in self.groups):
            groups = [RowGroup(file, number, slicing) for number in numbers]
            candidates = file.run(together(map(self._by_column_index, groups)))
            parts = [part for each in zip(groups, candidates, strict=True) for part in self._parts(*each)]
            for run in _runs(parts, tuning().remote_rows_at_once if at_once else 1):
                yield from filter(None, file.run(together(self._survivors(*part) for part in run)))

    def _share_needed(self, group: int) -> float:
        """Return 0 if statistics show that none of a row group is needed, or else the share of its sky that is."""
        if any(rules_out(term, partial(self._file.statistics, group)) for term in self._terms):
            return 0
        if self._sky is None or not self._healpix:
            return 1
        known = self._file.statistics(group, self._healpix.name)
        if known is None or not known.has_min_max or known.null_count or known.min < 0:
            return 1
        span = np.array([[known.min, known.max + 1]], np.int64) << ranges.shift(self._healpix.order)
        self._skies[group] = ranges.intersection(span, self._sky)
        return _length(self._skies[group]) / _length(span)

    def _by_column_index(self, group: RowGroup) -> Steps[Ranges]:
        """Return the ranges of rows whose pages can hold a wanted row."""
        everything, lookup = np.array([[0, group.rows]]), partial(self._file.statistics, group.number)
        if not group.finds_pages(group.rows):
            return everything
        # A share below 1 means that the statistics show no null or negative HEALPix index.
        by_sky = self._healpix.name if self._healpix and self._shares[group.number] < 1 else None
        tested = {name for term in self._terms for name in bounded_columns(term, lookup)}
        names = list(tested | {by_sky} if by_sky else tested)
        if self._is_remote:
            yield group.index_spans(self._all_fields, names)
        found = yield from together(map(group.page_bounds, names))
        pages, rows = {name: each for name, each in zip(names, found, strict=True) if each}, everything
        if by_sky and (by_sky in pages or group.is_long):
            rows = self._rows_near_sky(group, pages.get(by_sky) or group.batch_bounds(self._fields[by_sky]))
        if bounds := {name: pages[name] for name in tested if name in pages}:
            for term in self._terms:
                rows = ranges.intersection(rows, possible_rows(term, lookup, bounds))
        pays = self._is_remote or group.is_long or _length(rows) < tuning().skipping_share * group.rows
        return rows if pays else everything

    def _rows_near_sky(self, group: RowGroup, bounds: PageBounds) -> Ranges:
        assert self._healpix
        cells = np.column_stack([bounds.low, bounds.high]).astype(np.int64) + np.arange(2)
        near = ranges.touches(cells << ranges.shift(self._healpix.order), self._skies[group.number])
        return ranges.union(bounds.rows[near])

    @staticmethod
    def _parts(group: RowGroup, rows: Ranges) -> list[_Part]:
        """Cut the rows of a long group into batches, so that memory stays bounded."""
        if not group.is_long:
            return [(group, rows)] if len(rows) else []
        pieces, batch, _ = ranges.cut(group.batches(), rows)
        return [(group, pieces[batch == each]) for each in distinct(batch)]

    def _survivors(self, group: RowGroup, candidates: Ranges) -> Steps[pa.Table | None]:
        rows = None if _length(candidates) == group.rows else _numbers(candidates)
        table = table_of({}, _length(candidates))
        if rows is not None and self._is_remote and self._is_a_small_cone(group, len(rows)):
            yield (yield from group.page_spans(self._all_fields, rows))
        if self._shares[group.number] < tuning().narrow_sky_share and not group.is_long:
            table, rows = yield from self._in_sky(group, rows)
        if not len(table):
            return None
        table, passed = yield from self._tested(group, table, rows)
        if not len(passed):
            return None
        have = columns_in(table)
        others = [self._fields[name] for name in self._columns if name not in have]
        rest = yield from group.read(others, passed if rows is None else rows[passed])
        columns = {name: take(have[name], passed) if name in have else rest[name] for name in self._columns}
        return table_of(columns, len(passed))

    @cached_property
    def _all_fields(self) -> list[pa.Field]:
        healpix = self._healpix[:1] if self._healpix and self._skies else ()
        return [self._fields[name] for name in {*self._columns, *columns_of(*self._terms), *healpix}]

    def _is_a_small_cone(self, group: RowGroup, rows: int) -> bool:
        """Whether to fetch every column's pages at once. A cone is seldom empty, so looking first seldom saves any."""
        is_cone = len(self._terms) == 1 and isinstance(getattr(self._terms[0], "option", None), Cone)
        return is_cone and self._limit is None and group.stored_bytes(self._all_fields, rows) < tuning().request_bytes

    def _in_sky(self, group: RowGroup, rows: Ints | None) -> Steps[tuple[pa.Table, Ints]]:
        """Pick among the rows by the HEALPix column, which is the cheapest of all to decode.

        Return them, with the columns that were read. If they lie in a few pages of a remote file, the tested columns
        come along, which saves a round trip.
        """
        assert self._healpix
        fields = [self._fields[name] for name in {self._healpix.name, *columns_of(*self._terms)}]
        count = group.rows if rows is None else len(rows)
        if not (self._is_remote and group.stored_bytes(fields, count) < tuning().remote_whole_bytes):
            fields = [self._fields[self._healpix.name]]
        table = yield from group.read(fields, rows)
        index, bits = ints(table[self._healpix.name]), ranges.shift(self._healpix.order)
        sky = self._skies[group.number]
        cells = ranges.in_cells(sky, self._healpix.order) >> bits if bits else sky
        is_sorted = not (index[1:] < index[:-1]).any()
        inside = _numbers(np.searchsorted(index, cells)) if is_sorted else np.flatnonzero(ranges.contains(cells, index))
        return take(table, inside), inside if rows is None else rows[inside]

    def _tested(self, group: RowGroup, table: pa.Table, rows: Ints | None) -> Steps[tuple[pa.Table, Ints]]:
        """Add to `table` the columns that the terms use. Return it, and the places in it of the rows that pass."""
        terms, limit, have = self._terms, self._limit, columns_in(table)
        fields = [self._fields[name] for name in columns_of(*terms) if name not in have]
        if rows is None:
            few = [each.name for each in fields if group.has_small_dictionary(each) and stands_alone(each.name, terms)]
            fields = [each.with_type(DICTIONARY_TEXT) if each.name in few else each for each in fields]
            table, terms = with_verdicts((yield from group.read(fields)), terms, few)
        elif fields:
            table = table_of(have | columns_in((yield from group.read(fields, rows))), len(rows))
        if self._top and columns_of(self._top[0].expr) <= set(table.column_names):
            return table, contending(table, terms, *self._top)
        return table, passing(table, terms)[:limit] if terms else np.arange(min(len(table), limit or len(table)))


def _runs(parts: Sequence[_Part], rows: int) -> Iterator[list[_Part]]:
    """Yield consecutive parts that have about this many rows together."""
    starts = accumulate((_length(some) for _, some in parts), initial=0)
    for _, run in groupby(zip(parts, starts, strict=False), lambda each: each[1] // rows):
        yield [part for part, _ in run]


def _length(rows: Ranges) -> int:
    return int((rows[:, 1] - rows[:, 0]).sum())


def _numbers(rows: Ranges) -> Ints:
    """List the rows that are in the ranges."""
    lengths = rows[:, 1] - rows[:, 0]
    numbers = np.arange(lengths.sum())
    numbers += (rows[:, 1] - lengths.cumsum()).repeat(lengths) if len(rows) != 1 else rows[0, 0]
    return numbers
