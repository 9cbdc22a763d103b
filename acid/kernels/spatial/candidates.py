"""Finding the pairs that a crossmatch chooses from: all within the radius, or enough to hold each row's nearest."""

import math
from collections.abc import Callable

import numpy as np

from acid.arrays import Floats, Ints, compiled, frozen
from acid.kernels.aggregate.states import sizes
from acid.kernels.hash.groups import Groups, by_group
from acid.kernels.shuffle.exchange import Capacity
from acid.kernels.spatial import crowd, prefilter
from acid.kernels.spatial.grid import Grid
from acid.kernels.spatial.kd_tree import nearest_pairs
from acid.tuning import tuning

Coordinates = tuple[Floats, Floats]
Pairs = tuple[Ints, Ints, Floats]  # left rows, right rows, distances
Test = Callable[[Pairs], Pairs]  # gives those that pass

_NARROWINGS = 3
_WIDENING = 2
_COMPARISONS_PER_PAIR = 16  # that take as long as listing one pair
_CROWD = 2.5  # pairs for each one wanted, above which a smaller radius is searched first
_AIM = 1.5  # pairs for each one wanted, that the smaller radius should give
_CACHED_PAIRS = 1 << 16  # a batch this small stays in the processor's cache
_TESTED_PAIRS = 1 << 19  # enough to spread the cost of Arrow's calls


class _Search:
    """A search at one radius. The smaller side goes into a grid, and the other side's rows probe it."""

    def __init__(self, left: Coordinates, right: Coordinates, radius: float) -> None:
        self.left_rows = len(left[0])
        self._swapped = len(left[0]) < len(right[0])  # a row costs more to put in the grid than to look up
        held, probes = (left, right) if self._swapped else (right, left)
        self._kept = (
            prefilter.near(held, probes, radius) if len(probes[0]) > tuning().prefilter_ratio * len(held[0]) else None
        )
        self._probes = probes if self._kept is None else _at(probes, self._kept)
        self._grid = Grid(*held, radius)
        self.expected = self._grid.expected_pairs(*self._probes)

    def is_quick(self, most: float) -> bool:
        """Return whether the search should take no longer than listing `most` pairs."""
        return self.expected <= most and not self._grid.compares_more_than(*self._probes, _COMPARISONS_PER_PAIR * most)

    def pairs(
        self, most: float, *, nearest: bool = False, passing: Test | None = None, leading: Test | None = None
    ) -> Pairs | None:
        """Return the pairs in the order of the left rows, or None if there are more than `most`.

        With `nearest`, a pair may be left out if its left row has a nearer one. With `passing`, the pairs are tested a
        batch at a time, and only those that are kept count towards `most`. `leading` thins them out, in the order
        of the left rows, whenever they reach that.
        """
        best = np.full(self.left_rows, np.inf) if nearest and self.expected > self.left_rows else None
        room = min(1.3 * self.expected, most) if best is None else _CACHED_PAIRS
        room = min(1.3 * self.expected, most, _TESTED_PAIRS) if passing else room
        batches, total = [], 0
        for probe, held, distances in self._grid.pairs(*self._probes, room=int(room)):
            rows = probe if self._kept is None else self._kept[probe]
            batch = (held, rows, distances) if self._swapped else (rows, held, distances)
            batch = passing(batch) if passing else batch
            batches.append(batch if best is None else _unbeaten(*batch, best))
            total += len(batches[-1][0] if passing else probe)
            if total > most and leading:
                batches = [leading(_by_left(_joined(batches), self.left_rows))]
                total = (
                    len(batches[0][0]) if 4 * len(batches[0][0]) <= 3 * most else total
                )  # or it would do little else
            if total > most:
                return None
        return _by_left(_joined(batches), self.left_rows) if self._swapped else _joined(batches)


@compiled
def _unbeaten(left: Ints, right: Ints, distances: Floats, best: Floats) -> Pairs:
    """Return the pairs that are their left row's nearest so far. `best` holds those distances, and is updated."""
    for at in range(len(left)):
        best[np.uint64(left[at])] = min(best[np.uint64(left[at])], distances[at])
    kept = 0
    for at in range(len(left)):
        row, distance = left[at], distances[at]
        left[kept], right[kept], distances[kept] = row, right[at], distance
        kept += distance == best[np.uint64(row)]
    return left[:kept].copy(), right[:kept].copy(), distances[:kept].copy()


def all_pairs(
    left: Coordinates,
    right: Coordinates,
    radius: float,
    room: Capacity,
    passing: Test | None,
    leading: Test | None,
    *,
    nearest: bool,
) -> Pairs:
    found = _Search(left, right, radius).pairs(room.rows, nearest=nearest, passing=passing, leading=leading)
    if found is None:
        raise room.refusal(f"more than {room.rows:,}")
    return found


def nearest_among(
    left: Coordinates, right: Coordinates, radius: float, count: int, contenders: Callable[[], Ints]
) -> Pairs:
    """Return pairs that include each left row's `count` nearest, and all that tie with those.

    `contenders` gives the right rows that could be chosen, since no radius thins a crowd at one position.
    """
    search, limits = _Search(left, right, radius), tuning()
    is_crowded = search.expected > limits.crowd_pairs_per_row * len(left[0]) + limits.crowd_pairs
    if count > 1 or not is_crowded or len(right[0]) > len(left[0]):  # sorting more right rows costs what it saves
        return _widening(search, left, right, radius, count, contenders)
    spacing = radius * math.sqrt(math.pi * len(left[0]) / search.expected)
    found, undecided = crowd.nearest(left, right, radius, spacing)
    if not len(undecided):
        return found
    rest = _at(left, undecided)
    rows, j, distances = _widening(_Search(rest, right, radius), rest, right, radius, count, contenders)
    more, places = (undecided[rows], j, distances), np.searchsorted(found[0], undecided[rows])
    i, j, distances = (np.insert(old, places, new) for old, new in zip(found, more, strict=True))
    return i, j, distances


def _widening(
    search: _Search, left: Coordinates, right: Coordinates, radius: float, count: int, contenders: Callable[[], Ints]
) -> Pairs:
    """If the radius holds many rows, search a smaller one first, and widen it for the rows with too few partners."""
    left_rows, tried = len(left[0]), radius
    for _ in range(_NARROWINGS):
        if search.expected > _CROWD * count * left_rows + len(right[0]) / 2 + tuning().crowd_pairs:
            tried *= math.sqrt(_AIM * count * left_rows / search.expected)
            search = _Search(left, right, tried)
    rows: Ints | None = None  # that are still searched for, unless that is all of them
    settled: list[Pairs] = []
    while True:
        # Past this many pairs, as beside a cluster, a tree finds the nearest sooner.
        most = tuning().kd_tree_pairs_per_row * (count * search.left_rows + len(right[0]) // 2) + tuning().kd_tree_pairs
        found = search.pairs(most, nearest=count == 1) if search.is_quick(most) else None
        if found is None:
            kept = contenders()
            i, j, distances = nearest_pairs(left, _at(right, kept), radius, count)
            found, tried = _by_left((i, kept[j], distances), search.left_rows), radius
        if tried == radius and rows is None:
            return found
        rows = np.arange(left_rows) if rows is None else rows
        short = sizes(Groups(found[0][found[2] < tried], len(rows))) < (count if tried < radius else 0)
        i, j, distances = chosen(found, np.flatnonzero(~short[found[0]]))
        settled.append((rows[i], j, distances))
        if not short.any():
            return _by_left(_joined(settled), left_rows)
        rows, left, tried = rows[short], _at(left, np.flatnonzero(short)), min(_WIDENING * tried, radius)
        search = _Search(left, right, tried)


def chosen(pairs: Pairs, which: Ints) -> Pairs:
    return pairs[0][which], pairs[1][which], pairs[2][which]


def _at(coordinates: Coordinates, rows: Ints) -> Coordinates:
    return frozen(coordinates[0][rows]), frozen(coordinates[1][rows])


def _joined(batches: list[Pairs]) -> Pairs:
    i, j, distances = batches[0] if len(batches) == 1 else map(np.concatenate, zip(*batches, strict=True))
    return i, j, distances


def _by_left(pairs: Pairs, left_rows: int) -> Pairs:
    return chosen(pairs, by_group(Groups(pairs[0], left_rows))[0])
