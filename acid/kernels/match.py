"""The crossmatch of one unit's rows: find the pairs, rank them, keep the nearest."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from acid.arrays import Floats, Ints, Mask, compiled, floats
from acid.catalog.sources import Position
from acid.kernels.grid import Grid
from acid.kernels.keys import Groups, by_group
from acid.kernels.ordering import sort_runs, sortable, sorted_rows
from acid.kernels.pairs import PairOutput, assemble
from acid.kernels.tables import take
from acid.kernels.tree import nearest_pairs

Coordinates = tuple[Floats, Floats]
Pairs = tuple[Ints, Ints, Floats]


@dataclass(frozen=True)
class Matching:
    left: Position
    right: Position
    radius: float
    maxmatch: int | None
    distance: str
    tiebreak: tuple[str, ...]


def crossmatch(left: pa.Table, right: pa.Table, spec: Matching, output: PairOutput) -> pa.Table:
    left_at = floats(left[spec.left.ra]), floats(left[spec.left.dec])
    right_at = floats(right[spec.right.ra]), floats(right[spec.right.dec])
    i, j, distances = _candidates(left_at, right_at, spec.radius, spec.maxmatch)
    order = np.arange(len(i))
    sort_runs(i, distances.view(np.int64), order)  # non-negative floats sort as their bits do
    tied = np.zeros(len(i), bool)
    if _mark_ties(i, distances, order, tied):
        _break_ties(order, tied, j, right, spec)
    kept = _keep_leading(i, j, distances, order, spec.maxmatch or len(i))
    return assemble(left, right, kept[0], kept[1], output, {spec.distance: pa.array(kept[2])})


def _candidates(left: Coordinates, right: Coordinates, radius: float, maxmatch: int | None) -> Pairs:
    """Pairs within the radius, among them each left row's nearest, in the order of the left rows."""
    swapped = len(left[0]) < len(right[0])  # a row costs more to put in the grid than to look up
    held, probes = (left, right) if swapped else (right, left)
    # Past this many pairs, a tree finds the nearest sooner.
    most = 8 * (maxmatch * len(left[0]) + len(right[0])) + 2**16 if maxmatch else np.inf
    batches, total = [], 0
    for batch in Grid(*held, radius, len(probes[0])).pairs(*probes):
        batches.append(batch)
        total += len(batch[0])
        if maxmatch and total > most:
            return _by_left(nearest_pairs(left, right, radius, maxmatch), len(left[0]))
    probe, other, distances = batches[0] if len(batches) == 1 else map(np.concatenate, zip(*batches, strict=True))
    return _by_left((other, probe, distances), len(left[0])) if swapped else (probe, other, distances)


def _by_left(pairs: Pairs, left_rows: int) -> Pairs:
    order = by_group(Groups(pairs[0], left_rows))[0]
    return pairs[0][order], pairs[1][order], pairs[2][order]


@compiled
def _mark_ties(left: Ints, distances: Floats, order: Ints, tied: Mask) -> bool:
    """Mark each pair that is exactly as far apart as the one before it."""
    found = False
    for at in range(1, len(left)):
        if (left[at] == left[at - 1]) & (distances[order[at]] == distances[order[at - 1]]):
            tied[at] = found = True
    return found


def _break_ties(order: Ints, tied: Mask, partners: Ints, right: pa.Table, spec: Matching) -> None:
    """By Dec, RA and then the partners' other columns: never by where or in what order they are stored."""
    places = np.flatnonzero(tied | np.append(tied[1:], False))
    rivals = take(right, partners[order[places]])
    names = dict.fromkeys([spec.right.dec, spec.right.ra, *spec.tiebreak, *right.column_names])
    keys = [pa.array(np.cumsum(~tied[places])), *(rivals[name] for name in names if sortable(rivals[name]))]
    order[places] = order[places][sorted_rows([(key, False) for key in keys]).to_numpy()]


@compiled
def _keep_leading(left: Ints, right: Ints, distances: Floats, order: Ints, most: int) -> Pairs:
    i, j, apart = np.empty(len(left), np.int64), np.empty(len(left), np.int64), np.empty(len(left))
    kept = 0
    for at in range(len(left)):
        i[kept], j[kept], apart[kept] = left[at], right[order[at]], distances[order[at]]
        kept += at < most or left[at - most] != left[at]
    return i[:kept], j[:kept], apart[:kept]
