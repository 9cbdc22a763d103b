"""The crossmatch of one partition's rows: find the pairs, rank them, keep the nearest."""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from acid.arrays import Floats, Ints, Mask, compiled, floats, mask, spread, true_rows, whole
from acid.columns import OWN, Position
from acid.kernels.aggregate.states import sizes
from acid.kernels.hash.groups import Groups
from acid.kernels.hash.keys import index_rows, key_codes
from acid.kernels.pairs import PairOutput, assemble, pairs_passing, unchosen, with_unmatched_right
from acid.kernels.shuffle.exchange import Capacity
from acid.kernels.sort.ordering import decoded, sort_runs, sortable, sorted_rows
from acid.kernels.spatial.candidates import Coordinates, Pairs, Test, all_pairs, chosen, nearest_among
from acid.plan.expr import Expr, columns_of
from acid.tables import only, take


class Side(NamedTuple):
    position: Position
    ties: tuple[str, ...]  # columns that choose between the rows at one position
    identity: tuple[str, ...]  # given when a row must not match itself

    def coordinates(self, table: pa.Table) -> Coordinates:
        return floats(table[self.position.ra]), floats(table[self.position.dec])


@dataclass(frozen=True)
class Matching:
    left: Side
    right: Side
    radius: float
    maxmatch: int | None
    distance: str
    rank: str
    terms: tuple[Expr, ...]
    room: Capacity  # for pairs
    mutual: bool
    drops_margin: bool  # the left side has margin rows, flagged by OWN, which are there only to compete


def crossmatch(left: pa.Table, right: pa.Table, spec: Matching, output: PairOutput) -> pa.Table:
    # The order of a left row's pairs does not show in its own columns, or in a count.
    pairs = _nearest(left, right, spec, ranked=not set(output.columns) <= set(left.column_names))
    pairs = _mutual(pairs, left, right, spec) if spec.mutual else pairs
    alone = unchosen(pairs[1], right.num_rows) if output.how.preserves_right else None
    if spec.drops_margin:
        left, pairs = _own_rows(left, pairs)
        alone = alone if alone is None else alone & mask(right[OWN])
    i, j, distances = pairs
    extra = {spec.distance: pa.array(distances)}
    if spec.rank in output.columns:
        extra[spec.rank] = pa.array(spread(sizes(Groups(i, left.num_rows)))[1])
    rows = assemble(left, right, i, j, output, extra)
    return rows if alone is None else with_unmatched_right(rows, left, right, np.flatnonzero(alone), output)


def _own_rows(left: pa.Table, pairs: Pairs) -> tuple[pa.Table, Pairs]:
    own = true_rows(left[OWN])
    if not len(own) or own[-1] == len(own) - 1:  # margin rows usually come last
        i, j, distances = pairs
        count = np.searchsorted(i, len(own))
        return left.slice(0, len(own)), (i[:count], j[:count], distances[:count])
    i, j, distances = chosen(pairs, np.flatnonzero(mask(left[OWN])[pairs[0]]))
    return take(left, own), (np.searchsorted(own, i), j, distances)


def _of_different_rows(pairs: Pairs, left: pa.Table, right: pa.Table, spec: Matching) -> Ints:
    differ = np.zeros(len(pairs[0]), bool)
    for own, theirs in zip(spec.left.identity, spec.right.identity, strict=True):
        both = pa.concat_arrays([whole(take(left[own], pairs[0])), whole(take(right[theirs], pairs[1]))])
        differ |= np.not_equal(*np.split(key_codes(both), 2))
    return np.flatnonzero(differ)


def _test(left: pa.Table, right: pa.Table, spec: Matching) -> Test:
    """Return the test of the terms. A row is parted from itself first, since a term may fail on that pair."""
    used = {*columns_of(*spec.terms), *spec.left.identity, *spec.right.identity}
    left, right = (only(side, used & set(side.column_names)).combine_chunks() for side in (left, right))

    def passing(pairs: Pairs) -> Pairs:
        i, j, distances = chosen(pairs, _of_different_rows(pairs, left, right, spec)) if spec.left.identity else pairs
        return chosen(
            (i, j, distances), pairs_passing(left, right, i, j, spec.terms, {spec.distance: pa.array(distances)})
        )

    return passing


def _nearest(left: pa.Table, right: pa.Table, spec: Matching, *, ranked: bool = True) -> Pairs:
    at = spec.left.coordinates(left), spec.right.coordinates(right)
    count = spec.maxmatch and spec.maxmatch + bool(spec.left.identity)
    if spec.terms or not count or count > spec.room.rows:
        passing = _test(left, right, spec) if spec.terms else None
        leading = partial(_leading, right=right, spec=spec) if spec.terms and spec.maxmatch else None
        pairs = all_pairs(*at, spec.radius, spec.room, passing, leading, nearest=spec.maxmatch == 1 and bool(leading))
    else:
        pairs = nearest_among(*at, spec.radius, count, lambda: _first_at_each_position(right, spec.right, count))
    if spec.left.identity and not spec.terms:
        pairs = chosen(pairs, _of_different_rows(pairs, left, right, spec))
    return _leading(pairs, right, spec) if ranked or spec.maxmatch else pairs


def _leading(pairs: Pairs, right: pa.Table, spec: Matching) -> Pairs:
    """Rank the pairs of each left row, which must be adjacent, and keep its first `maxmatch`."""
    i, j, distances = pairs
    order, tied = np.arange(len(i)), np.zeros(len(i), bool)
    sort_runs(i, distances.view(np.int64), order)  # non-negative floats sort as their bits do
    if _mark_ties(i, distances, order, tied):
        places = np.flatnonzero(tied | np.append(tied[1:], False))
        order[places] = order[places][_settle(np.cumsum(~tied[places]), right, j[order[places]], spec.right)]
    ranked = np.empty_like(i), np.empty_like(j), np.empty_like(distances)
    kept = _keep_leading(i, j, distances, order, min(spec.maxmatch or len(i), len(i)), *ranked)
    return ranked[0][:kept], ranked[1][:kept], ranked[2][:kept]


def _first_at_each_position(table: pa.Table, side: Side, count: int) -> Ints:
    """Return the rows that could be chosen: at each position, the first `count` by the rule for ties."""
    places, _ = index_rows([table[name] for name in side.position], table.num_rows)
    crowded = np.flatnonzero(sizes(places)[places.codes] > count)
    crowded = crowded[_settle(places.codes[crowded], table, crowded, side)]
    losers = crowded[count:][places.codes[crowded[count:]] == places.codes[crowded[:-count]]]
    return np.delete(np.arange(table.num_rows), losers)


def _mutual(pairs: Pairs, left: pa.Table, right: pa.Table, spec: Matching) -> Pairs:
    """Return the pairs whose right row has the left row as its own nearest."""
    partners = np.flatnonzero(~unchosen(pairs[1], right.num_rows))
    used = {*spec.right.position, *spec.right.identity, *columns_of(*spec.terms)}
    asking = take(only(right, [name for name in right.column_names if name in used]), partners)
    back, nearest, _ = _nearest(asking, left, replace(spec, left=spec.right, right=spec.left))
    choice = np.full(right.num_rows, -1)
    choice[partners[back]] = nearest
    return chosen(pairs, np.flatnonzero(choice[pairs[1]] == pairs[0]))


@compiled
def _mark_ties(left: Ints, distances: Floats, order: Ints, tied: Mask) -> bool:
    """Mark each pair that is exactly as far apart as the one before it."""
    found = False
    for at in range(1, len(left)):
        if (left[at] == left[at - 1]) & (distances[order[at]] == distances[order[at - 1]]):
            tied[at] = found = True
    return found


def _settle(ties: Ints, table: pa.Table, rows: Ints, side: Side) -> Ints:
    """Return the order of these rows within each run of `ties`: by Dec, by RA, and then by the side's tie columns."""
    names = dict.fromkeys([side.position.dec, side.position.ra, *side.ties])
    keys = [pa.array(ties), *(decoded(take(table[name], rows)) for name in names if sortable(table[name]))]
    return sorted_rows([(key, False) for key in keys])


@compiled
def _keep_leading(
    left: Ints, right: Ints, distances: Floats, order: Ints, most: int, i: Ints, j: Ints, apart: Floats
) -> int:
    kept = 0
    for at in range(len(left)):
        i[kept], j[kept], apart[kept] = left[at], right[order[at]], distances[order[at]]
        kept += at < most or left[at - most] != left[at]
    return kept
