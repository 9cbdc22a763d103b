"""From the row numbers of pairs to the rows of a crossmatch or join."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from acid.arrays import Ints, Mask, Values, compiled, frozen
from acid.kernels.aggregate.reducers import as_lists
from acid.kernels.aggregate.states import sizes
from acid.kernels.expr.evaluate import evaluate, passing
from acid.kernels.hash.groups import Groups, starts_of
from acid.kernels.sort.order_by import without_ascending_tail
from acid.kernels.sort.ordering import arrange, sort_codes
from acid.plan.expr import Expr, SortKey, columns_of
from acid.plan.nodes import Merged
from acid.plan.properties import JoinKind
from acid.tables import columns_in, concat, only, table_of, take, take_unless_all


@dataclass(frozen=True)
class PairOutput:
    how: JoinKind
    nest: tuple[SortKey, ...] | None
    columns: tuple[str, ...]
    merged: Mapping[str, Merged] = field(default_factory=dict)


def assemble(
    left: pa.Table, right: pa.Table, i: Ints, j: Ints, output: PairOutput, extra: Mapping[str, Values]
) -> pa.Table:
    """Return the rows that have a left row. `i` ascends, and `extra` has columns with a value for each pair."""
    lefts = columns_in(left) | {name: evaluate(sides.left, left) for name, sides in output.merged.items()}
    rights = columns_in(right)

    def partners(names: Iterable[str], pairs: Ints | pa.Array | None) -> dict[str, Values]:
        rows = j if pairs is None else take(pa.array(j), pairs)
        more = extra if pairs is None else {name: take(extra[name], pairs) for name in names if name in extra}
        return {name: more[name] if name in extra else take(rights[name], rows) for name in names}

    wanted = [name for name in output.columns if name not in lefts]
    rows: Ints | None  # None for each left row once
    if not output.how.gives_partners:
        has_partner = sizes(Groups(i, left.num_rows)) > 0
        rows, found = np.flatnonzero(~has_partner if output.how is JoinKind.ANTI else has_partner), {}
    elif output.nest is not None:
        # The pairs of a join come in the order of the right rows.
        nest = output.nest if extra else without_ascending_tail(output.nest, right)
        keys = table_of(partners(columns_of(*(key.expr for key in nest)), None), len(i))
        codes = [sort_codes(evaluate(key.expr, keys), key.descending) for key in nest]
        groups = Groups(i, left.num_rows)
        order, offsets = arrange(groups, codes) if codes else (None, starts_of(groups))
        rows = None if output.how.preserves_left else np.flatnonzero(offsets[1:] > offsets[:-1])
        offsets = offsets if rows is None else np.append(offsets[rows], len(i))
        found = {name: as_lists(items, offsets) for name, items in partners(wanted, order).items()}
    elif output.how.preserves_left:
        rows, pairs = _with_unmatched(frozen(i), left.num_rows)
        rows, found = None if len(rows) == left.num_rows else rows, partners(wanted, pa.array(pairs, mask=pairs < 0))
    else:
        rows, found = i, partners(wanted, None)
    own = table_of({name: lefts[name] for name in output.columns if name in lefts}, left.num_rows)
    found |= columns_in(own if rows is None else take_unless_all(own, rows))
    return table_of({name: found[name] for name in output.columns}, left.num_rows if rows is None else len(rows))


def with_unmatched_right(pairs: pa.Table, left: pa.Table, right: pa.Table, rows: Ints, output: PairOutput) -> pa.Table:
    """Add these right rows to the assembled `pairs`, with nulls for a left row. Nested, each is a list of one."""
    used = {*output.columns, *columns_of(*(sides.right for sides in output.merged.values()))}
    alone = take(only(right, [name for name in right.column_names if name in used]), rows)
    found = {}
    for name in output.columns:
        dtype = pairs[name].type
        if name in output.merged:
            found[name] = evaluate(output.merged[name].right, alone)
        elif output.nest is None or name in left.column_names:
            found[name] = alone[name] if name in alone.column_names else pa.nulls(len(rows), dtype)
        else:
            items = alone[name] if name in alone.column_names else pa.nulls(len(rows), dtype.value_type)
            found[name] = as_lists(items, np.arange(len(rows) + 1))
    return concat([pairs, table_of(found, len(rows))])


def unchosen(j: Ints, right_rows: int) -> Mask:
    return sizes(Groups(j, right_rows)) == 0


def pairs_passing(
    left: pa.Table, right: pa.Table, i: Ints, j: Ints, terms: Sequence[Expr], extra: Mapping[str, Values]
) -> Ints:
    output = PairOutput(JoinKind.INNER, None, tuple(columns_of(*terms)))
    return passing(assemble(left, right, i, j, output, extra), terms)


@compiled
def _with_unmatched(matched: Ints, left_rows: int) -> tuple[Ints, Ints]:
    """Return each output row's left row and pair; -1 for the pair of a left row that has none."""
    rows, pairs = np.empty(len(matched) + left_rows, np.int64), np.empty(len(matched) + left_rows, np.int64)
    pair = size = 0
    for row in range(left_rows):
        first = pair
        while pair < len(matched) and matched[pair] == row:
            rows[size], pairs[size] = row, pair
            pair, size = pair + 1, size + 1
        if pair == first:
            rows[size], pairs[size] = row, -1
            size += 1
    return rows[:size], pairs[:size]
