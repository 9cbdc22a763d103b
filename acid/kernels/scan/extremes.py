"""The highest or lowest value of a column in each page of some files, from their statistics alone."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from acid.io.filesystems import storage
from acid.io.parquet.leaf import LeafFile
from acid.io.parquet.row_group import RowGroup
from acid.io.parquet.steps import Steps, together
from acid.kernels.scan.read import Leaf, Reading, files_of, of_one_table
from acid.kernels.scan.statistics import bounds_of
from acid.plan.expr import Column


def best_bounds(spec: Reading, leaves: Sequence[Leaf], column: Column, highest: bool, count: int) -> list[Any]:
    """Return the `count` most extreme bounds, in order. A row group with no column index counts as one page."""
    opening = spec.opening(True, len(leaves))

    def of_leaf(leaf: Leaf) -> Iterator[Any]:
        for file in files_of(spec, leaf, opening):
            groups = range(file.metadata.num_row_groups)
            yield from chain(*file.run(together(_of_group(file, group, column, highest) for group in groups)))

    with of_one_table(spec, leaves):
        bounds = chain(*storage.each(spec.root, lambda leaf: list(of_leaf(leaf)), leaves))
    low, high = -np.inf, np.inf
    if pa.types.is_integer(column.type):  # a file may have a wider type than the catalog, which reading reports
        limits = np.iinfo(column.type.to_pandas_dtype())
        low, high = limits.min, limits.max
    return sorted((bound for bound in bounds if low <= bound <= high), reverse=highest)[:count]


def _of_group(file: LeafFile, number: int, column: Column, highest: bool) -> Steps[list[Any]]:
    if not (whole := bounds_of(column, partial(file.statistics, number))):
        return []
    group = RowGroup(file, number)
    pages = (yield from group.page_bounds(column.name)) if group.finds_pages(group.rows) else None
    return (pages.high if highest else pages.low).tolist() if pages else [whole[highest]]
