"""The id join of one partition's left rows with every right row that could pair with them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from acid.arrays import Floats, Ints, Values, compiled, floats, frozen
from acid.kernels import slices
from acid.kernels.expr.evaluate import evaluate
from acid.kernels.hash.keys import equal_pairs, index_rows, partner_counts
from acid.kernels.hash.table import ANY_NUMBER, TooManyPairsError
from acid.kernels.pairs import PairOutput, assemble, pairs_passing, unchosen, with_unmatched_right
from acid.kernels.shuffle.exchange import Capacity
from acid.kernels.slices import Rows, Sliced
from acid.plan.expr import Expr, types
from acid.plan.expr.nearness import as_position, nearness
from acid.sky.healpix import has_position
from acid.sky.sphere import ROUNDING
from acid.tables import take


@dataclass(frozen=True)
class Joining:
    left_keys: tuple[Expr, ...]
    right_keys: tuple[Expr, ...]
    terms: tuple[Expr, ...]

    def keys(self, left: pa.Table, right: pa.Table) -> tuple[list[Values], list[Values]]:
        return [evaluate(key, left) for key in self.left_keys], [evaluate(key, right) for key in self.right_keys]


def join(left: pa.Table, right: pa.Table, spec: Joining, output: PairOutput, capacity: Capacity) -> Rows:
    if not (output.how.gives_partners or spec.terms):  # one partner is enough, and a key may have millions
        right = take(right, index_rows([evaluate(key, right) for key in spec.right_keys], right.num_rows)[1])
    capacity = capacity.of_width(sum(side.nbytes / max(side.num_rows, 1) for side in (left, right)))
    try:
        i, j = _pairs(left, right, spec, capacity.rows)
    except TooManyPairsError:
        return _in_slices(left, right, spec, output, capacity)
    pairs = assemble(left, right, i, j, output, {})
    if not output.how.preserves_right:
        return pairs
    return with_unmatched_right(pairs, left, right, np.flatnonzero(unchosen(j, right.num_rows)), output)


def _in_slices(left: pa.Table, right: pa.Table, spec: Joining, output: PairOutput, capacity: Capacity) -> Sliced:
    cuts = slices.cut(partner_counts(*spec.keys(left, right)), capacity)
    parts = [partial(_slice, left, right, spec, output, cut) for cut in cuts]
    if output.how.preserves_right:
        parts.append(partial(_unmatched_right, left, right, spec, output, cuts))
    return Sliced(parts, capacity, left.nbytes + right.nbytes)


def _slice(left: pa.Table, right: pa.Table, spec: Joining, output: PairOutput, cut: tuple[int, int]) -> pa.Table:
    left = left.slice(*cut)
    return assemble(left, right, *_pairs(left, right, spec), output, {})


def _unmatched_right(
    left: pa.Table, right: pa.Table, spec: Joining, output: PairOutput, cuts: Sequence[tuple[int, int]]
) -> pa.Table:
    alone = np.ones(right.num_rows, bool)
    for cut in cuts:
        alone[_pairs(left.slice(*cut), right, spec)[1]] = False
    return with_unmatched_right(_slice(left, right, spec, output, (0, 0)), left, right, np.flatnonzero(alone), output)


def _pairs(left: pa.Table, right: pa.Table, spec: Joining, most: int = ANY_NUMBER) -> tuple[Ints, Ints]:
    i, j = equal_pairs(*spec.keys(left, right), most)
    terms = spec.terms
    if terms and (doubtful := _not_plainly_near(left, right, i, j, terms[0])) is not None:
        failed = np.delete(doubtful, pairs_passing(left, right, i[doubtful], j[doubtful], terms[:1], {}))
        i, j, terms = (np.delete(i, failed), np.delete(j, failed), terms[1:]) if len(failed) else (i, j, terms[1:])
    if terms:
        kept = pairs_passing(left, right, i, j, terms, {})
        i, j = i[kept], j[kept]
    return i, j


def _not_plainly_near(left: pa.Table, right: pa.Table, i: Ints, j: Ints, term: Expr) -> Ints | None:
    """Return the pairs whose exact distance is needed. Most partners of one id are well inside the radius."""
    if not (near := nearness(term)):
        return None
    one, other = as_position(near.one), as_position(near.other)
    if not (one and other and set(one) <= set(left.column_names) and set(other) <= set(right.column_names)):
        return None
    ra, dec = (floats(left[name]) for name in one)
    other_ra, other_dec = (floats(right[name]) for name in other)
    return _outside(ra, dec, other_ra, other_dec, frozen(i), frozen(j), (near.radius * 0.999 - ROUNDING) / 3600)


@compiled
def _outside(ra: Floats, dec: Floats, other_ra: Floats, other_dec: Floats, i: Ints, j: Ints, degrees: float) -> Ints:
    """Taking RA and Dec for a plane never makes two points nearer than they are."""
    found, count, limit = np.empty(len(i), np.int64), 0, degrees * abs(degrees)
    for pair in range(len(i)):
        a, b = np.uint64(i[pair]), np.uint64(j[pair])
        inside = (ra[a] - other_ra[b]) ** 2 + (dec[a] - other_dec[b]) ** 2 < limit
        found[np.uint64(count)] = pair
        count += not (inside & has_position(ra[a], dec[a]) & has_position(other_ra[b], other_dec[b]))
    return found[:count]


def distinct_keys(table: pa.Table, key: Expr, most: int) -> pa.Table:
    """Return up to `most` of the values that a key has."""
    return pa.table({"key": pc.unique(evaluate(types.plain(key), table))[:most]})
