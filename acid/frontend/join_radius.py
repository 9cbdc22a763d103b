"""A join on distance whose limit differs by row. A crossmatch needs one radius, so the largest is looked up first."""

import math
from collections.abc import Callable, Sequence

from acid.errors import ValidationError
from acid.frontend.join_ranges import bound_from_ranges
from acid.frontend.scope import Names
from acid.plan.expr import Call, Expr, Literal, columns_of, is_call, literal
from acid.plan.expr.functions import call
from acid.plan.expr.nearness import Bound, Nearness, distance_bound, nearness
from acid.plan.relation import Relation
from acid.plan.verbs import joins

_WHOLE_SKY = 180 * 3600  # arcsec

# The greatest magnitude of each function, given those of its arguments.
_GREATEST: dict[str, Callable[..., float]] = {
    **dict.fromkeys(("+", "-"), lambda one, other: one + other),
    **dict.fromkeys(("abs", "negate", "greatest", "least", "coalesce"), lambda *sizes: max(sizes)),
    "*": lambda one, other: one * other,
    "sqrt": math.sqrt,
    "hypot": math.hypot,
    "degrees": math.degrees,
    "radians": math.radians,
}


def implied_bound(term: Expr) -> Bound | None:
    """Return a bound on a distance that holds wherever the term does. A box or polygon lies within a circle."""
    if not is_call(term, "in_box", "in_polygon"):
        return distance_bound(term) or distance_bound(_multiplied_out(term)[0])
    point, centre, rest = term.args[:2], term.args[2:4], term.args[4:]
    if is_call(term, "in_box"):
        return Bound(point, centre, call("hypot", *rest), 3600 / 2)
    # The circle round the first corner is doubled, since one that is wider than a hemisphere is not convex.
    apart = (call("distance", *centre, *corner) for corner in zip(rest[::2], rest[1::2], strict=True))
    return Bound(point, centre, call("greatest", *apart), 3600 * 2)


def _multiplied_out(term: Expr) -> tuple[Expr, Expr | None]:
    """Restate `x / error < 3` as `x <= 3 * error`, which follows if the divisor is not negative. Also return that."""
    if is_call(term, "<", "<=", ">", ">="):
        ratio, limit = term.args if is_call(term, "<", "<=") else term.args[::-1]
        if is_call(ratio, "/") and not isinstance(divisor := ratio.args[1], Literal):
            return call("<=", ratio.args[0], call("*", limit, divisor)), divisor
    return term, None


def constant_bound(terms: Sequence[Expr], left: Relation, right: Relation, names: Names) -> list[Expr]:
    """Return a constant bound on the distance that `terms` imply, if they have none and there is no key to join on."""

    def side_of(expr: Expr) -> Relation | None:
        return next((side for side in (left, right) if columns_of(expr) <= side.node.schema.keys()), None)

    def may_be_negative(expr: Expr) -> bool:
        if is_call(expr, "sqrt", "hypot", "abs"):
            return False
        if side := side_of(expr):  # the reciprocal also shows the sign of a zero
            return (names.largest(side, call("/", literal(-1), expr)) or 0) > 0
        return not is_call(expr, "+", "*", "/", "greatest", "least", "coalesce") or any(map(may_be_negative, expr.args))

    def size(expr: Expr, *, signed: bool = False) -> float:
        """Return a limit on the magnitude, or on the value itself if it is `signed`."""
        if isinstance(expr, Literal):
            return abs(expr.value or 0)
        if side := side_of(expr):
            return names.largest(side, expr if signed else call("abs", expr)) or 0
        assert isinstance(expr, Call)
        constant = expr.args[-1].value if isinstance(expr.args[-1], Literal) else None
        if expr.name == "/" and constant:
            return size(expr.args[0]) / abs(constant)
        if expr.name == "power" and constant == 2:
            return math.prod([size(expr.args[0])] * 2)
        if expr.name not in _GREATEST:
            raise ValidationError(
                f"Cannot tell how large the join's radius, {expr}, may be.",
                "Add a constant bound too, such as AND DISTANCE(...) < 5. / 3600.",
            )
        return _GREATEST[expr.name](*map(size, expr.args))

    def links(bound: Bound | Nearness) -> bool:
        return joins.one_of_each(left, right, columns_of(*bound.one), columns_of(*bound.other))

    if any(is_call(term, "=") and joins.one_of_each(left, right, *map(columns_of, term.args)) for term in terms):
        return []
    if any(map(links, filter(None, map(nearness, terms)))):
        return []
    for term in terms:
        if (bound := implied_bound(term)) and links(bound):
            if (divisor := _multiplied_out(term)[1]) and may_be_negative(divisor):
                raise ValidationError(
                    f"The distance is divided by {divisor}, which may be negative. Then any distance would pass.",
                    "Write DISTANCE(...) < limit * error, or add a constant bound on the distance.",
                )
            radius = min(_WHOLE_SKY, bound.within(size(bound.limit, signed=True)).radius)
            return [call("<=", call("separation", *bound.one, *bound.other), literal(float(radius)))]
    return bound_from_ranges(terms, left, right)
