"""Exact quantiles of large groups, by Floyd and Rivest's method.

A random sample brackets each group's quantile between two values. The values outside are then only counted, so the
quantile has a small state that merges like any other.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from acid.arrays import Floats, Ints, Values, compiled, floats, frozen, ints
from acid.errors import ExecutionError
from acid.kernels.aggregate import selection
from acid.kernels.aggregate.reducers import as_lists, quantile_of
from acid.kernels.aggregate.states import Reducer, State, merge_totals, totals
from acid.kernels.expr.evaluate import evaluate
from acid.kernels.hash.groups import Groups, by_group
from acid.kernels.hash.keys import hash_rows
from acid.kernels.hash.table import KeyIndex
from acid.plan.expr import AggregateCall, Expr
from acid.tables import take
from acid.tuning import tuning

KEY_HASH = "$key"
_BELOW, _AT_LOW, _INSIDE, _AT_HIGH, _ABOVE = range(5)  # ties at the ends are counted, since there may be any number


def sample(table: pa.Table, keys: Sequence[Expr], arguments: Sequence[Expr], rate: float) -> pa.Table:
    """Return the arguments and then the key's hash, for about a share `rate` of the rows, drawn independently."""
    random = np.random.default_rng()
    rows = take(table, np.sort(random.integers(max(table.num_rows, 1), size=random.poisson(rate * table.num_rows))))
    hashes = hash_rows([evaluate(key, rows) for key in keys], rows.num_rows)
    return pa.table({str(at): floats(evaluate(each, rows)) for at, each in enumerate(arguments)} | {KEY_HASH: hashes})


@dataclass(frozen=True)
class Brackets:
    """The brackets of one quantile, for the groups whose keys have these hashes."""

    call: AggregateCall
    hashes: Ints
    low: Floats
    high: Floats
    inside: Floats  # no fewer than the sampled values within each

    @classmethod
    def of(cls, call: AggregateCall, index: KeyIndex, hashes: Ints, sampled: Floats) -> "Brackets":
        assert call.fraction is not None
        numbers, offsets = selection.grouped(index.groups, sampled)
        count = np.diff(offsets)
        spread = tuning().bracket_sigmas * np.sqrt(count) / 2 + 1
        first, last = (np.rint(count * call.fraction + side).astype(np.int64) for side in (-spread - 1, spread))
        low = np.where(first < 0, -np.inf, selection.at_ranks(numbers.copy(), offsets, first)[0])
        high = np.where(last >= count, np.inf, selection.at_ranks(numbers, offsets, last)[0])
        return cls(call, hashes[index.first], low, high, np.minimum(count, 2 * spread))

    def reducer(self, keys: Sequence[Values]) -> Reducer:
        """Return the reducer for groups with these keys. One that the sample missed keeps all of its values."""
        return Reducer(partial(self._start, keys), _merge, partial(_finish, self.call))

    def _start(self, keys: Sequence[Values], groups: Groups, values: Values) -> State:
        low, high = np.full(groups.size, -np.inf), np.full(groups.size, np.inf)
        found, places = KeyIndex(self.hashes).pairs(hash_rows(keys, groups.size))
        low[found], high[found] = self.low[places], self.high[places]
        numbers, counts = floats(values), np.zeros((groups.size, _ABOVE + 1), np.int64)
        rows = np.empty(len(numbers), np.int64)
        rows = rows[: _classify(frozen(groups.codes), numbers, low, high, counts, rows)]
        inside, offsets = selection.grouped(Groups(groups.codes[rows], groups.size), numbers[rows])
        return [as_lists(pa.array(inside), offsets), *map(pa.array, (low, high, *counts.T))]


@compiled
def _classify(codes: Ints, numbers: Floats, low: Floats, high: Floats, counts: Ints, rows: Ints) -> int:
    """Count each group's numbers by where they lie. List the rows that are inside, and return how many there are."""
    found = 0
    for row in range(len(codes)):
        code, number = np.uint64(codes[row]), numbers[row]
        place = (number >= low[code]) + (number > low[code]) * (1 + (number >= high[code]) + (number > high[code]))
        counts[code, np.uint64(place)] += number == number
        rows[np.uint64(found)] = row
        found += place == _INSIDE
    return found


def _merge(groups: Groups, inside: Values, low: Values, high: Values, *counts: Values) -> State:
    order, starts = by_group(groups)
    offsets = np.append(0, np.cumsum(totals(groups, ints(counts[_INSIDE]))))
    ends = (take(end, order[starts[:-1]]) for end in (low, high))
    return [as_lists(pc.list_flatten(take(inside, order)), offsets), *ends, *merge_totals(groups, *counts)]


def _finish(call: AggregateCall, inside: Values, low: Values, high: Values, *counts: Values) -> Values:
    below, at_low, within, _, above = tallies = list(map(ints, counts))
    count = np.sum(tallies, axis=0)
    numbers, offsets = floats(pc.list_flatten(inside)), np.append(0, np.cumsum(within))

    def ranked(place: Floats) -> Values:
        if ((count > 0) & ((place < below) | (place >= count - above))).any():
            problem = "A quantile lay outside the range that a random sample gave it."
            raise ExecutionError(problem, "Run the query again.")
        rank = place.astype(np.int64) - below - at_low
        found = selection.at_ranks(numbers.copy(), offsets, rank)[0]
        return pa.array(np.select([rank < 0, rank >= within], [floats(low), floats(high)], found))

    return quantile_of(call, count, ranked)
