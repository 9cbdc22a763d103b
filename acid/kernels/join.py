"""The id join of one unit's left rows with every right row that could pair with them."""

from dataclasses import dataclass

import pyarrow as pa

from acid.kernels.evaluate import evaluate
from acid.kernels.keys import equal_pairs
from acid.kernels.pairs import PairOutput, assemble, pairs_passing
from acid.plan.expr import Expr


@dataclass(frozen=True)
class Joining:
    left_keys: tuple[Expr, ...]
    right_keys: tuple[Expr, ...]
    terms: tuple[Expr, ...]


def join(left: pa.Table, right: pa.Table, spec: Joining, output: PairOutput) -> pa.Table:
    i, j = equal_pairs(
        [evaluate(key, left) for key in spec.left_keys], [evaluate(key, right) for key in spec.right_keys]
    )
    if spec.terms:
        kept = pairs_passing(left, right, i, j, spec.terms, {})
        i, j = i[kept], j[kept]
    return assemble(left, right, i, j, output, {})
