"""A join on ranges of RA and Dec. The ranges bound the distance, so it can run as a crossmatch."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

from acid.plan.expr import Expr, Literal, is_call, literal
from acid.plan.expr.functions import call
from acid.plan.expr.nearness import uncast
from acid.plan.relation import Relation

_ROUNDING = 1e-4  # degrees; single precision rounds an RA by less


def bound_from_ranges(terms: Sequence[Expr], left: Relation, right: Relation) -> list[Expr]:
    """Return a bound on the distance, if the terms hold each coordinate within a constant of the other side's."""
    if not (left.position and right.position):
        return []
    own, theirs = left.coordinates("A join"), right.coordinates("A join")
    widths = [
        max(min(_limits(terms, one, other), default=math.inf), min(_limits(terms, other, one), default=math.inf))
        for one, other in zip(own, theirs, strict=True)
    ]
    if not math.isfinite(radius := math.hypot(*widths) + _ROUNDING):
        return []
    return [call("<=", call("distance", *own, *theirs), literal(min(radius, 180.0)))]


def _limits(terms: Sequence[Expr], one: Expr, other: Expr) -> Iterator[float]:
    """Yield each constant that a term puts above `one - other`."""
    for term in (term for term in terms if is_call(term, "<", "<=", ">", ">=")):
        low, high = map(uncast, term.args if is_call(term, "<", "<=") else term.args[::-1])
        for part, sign in [(low.args[0], 1), (low.args[0], -1)] if is_call(low, "abs") else [(low, 1)]:
            factors: dict[Expr | None, float] = defaultdict(float)
            _add(factors, part, sign)
            _add(factors, high, -1)
            constant = factors.pop(None, 0)
            if factors == {one: 1, other: -1}:
                yield -constant


def _add(factors: dict[Expr | None, float], expr: Expr, sign: int) -> None:
    """Add each part of a sum to `factors`, which holds the constant under None."""
    expr = uncast(expr)
    if is_call(expr, "+", "-"):
        _add(factors, expr.args[0], sign)
        _add(factors, expr.args[1], sign if is_call(expr, "+") else -sign)
    elif isinstance(expr, Literal) and isinstance(expr.value, int | float):
        factors[None] += sign * expr.value
    else:
        factors[expr] += sign
