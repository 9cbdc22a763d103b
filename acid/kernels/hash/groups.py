"""Rows that are numbered by group, and putting each group's together."""

from typing import NamedTuple

import numpy as np

from acid.arrays import Ints, compiled, frozen


class Groups(NamedTuple):
    codes: Ints  # each row's group, from 0
    size: int


@compiled
def _by_group(codes: Ints, order: Ints, offsets: Ints) -> None:
    for code in codes:
        offsets[np.uint64(code + 2)] += 1
    for code in range(len(offsets) - 2):
        offsets[code + 2] += offsets[code + 1]
    for row in range(len(codes)):
        group = np.uint64(codes[row] + 1)
        order[np.uint64(offsets[group])] = row
        offsets[group] += 1


def by_group(groups: Groups) -> tuple[Ints, Ints]:
    """Return the row numbers group by group, each group's in their own order, and where each group starts."""
    order, offsets = np.empty(len(groups.codes), np.int64), np.zeros(groups.size + 2, np.int64)
    _by_group(frozen(groups.codes), order, offsets)
    return order, offsets[:-1]


@compiled
def _starts(codes: Ints, size: int) -> Ints:
    starts, group = np.empty(size + 1, np.int64), 0
    for row in range(len(codes)):
        while group <= codes[row]:
            starts[group], group = row, group + 1
    starts[group:] = len(codes)
    return starts


def starts_of(groups: Groups) -> Ints:
    """Return where each group starts, and last where they end, in rows that are in the order of their groups."""
    return _starts(frozen(groups.codes), groups.size)
