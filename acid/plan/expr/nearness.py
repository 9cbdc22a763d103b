"""Recognising a condition that two positions be near each other, however it was written."""

import math
from typing import NamedTuple

from acid.columns import Position
from acid.plan.expr import Call, Column, Expr, Literal, is_call
from acid.plan.expr.types import FLOAT
from acid.sky.healpix import has_position

_ARCSEC = {"distance": 3600, "separation": 1}


class Nearness(NamedTuple):
    one: tuple[Expr, ...]
    other: tuple[Expr, ...]
    radius: float  # arcsec; every pair that passes is within it


class Bound(NamedTuple):
    """This is a limit on the distance between two points, which may differ by row."""

    one: tuple[Expr, ...]
    other: tuple[Expr, ...]
    limit: Expr
    unit: float  # of the limit, in arcsec

    def within(self, largest: float) -> Nearness:
        """Return what holds for every pair, given the largest value of the limit."""
        return Nearness(self.one, self.other, max(largest, 0) * self.unit * (1 + 1e-12))


def nearness(term: Expr) -> Nearness | None:
    found = distance_bound(term)
    value = found.limit.value if found and isinstance(found.limit, Literal) else None
    return found.within(value) if found and value is not None and math.isfinite(value) else None


def distance_bound(term: Expr) -> Bound | None:
    if not is_call(term, "<", "<=", ">", ">="):
        return None
    scaled, limit = term.args if is_call(term, "<", "<=") else term.args[::-1]
    apart, scale = _unscaled(scaled)
    if not (isinstance(apart, Call) and apart.name in _ARCSEC and 0 < scale < math.inf):
        return None
    parts = tuple(map(uncast, apart.args))
    return Bound(parts[:2], parts[2:], limit, _ARCSEC[apart.name] / scale)


def uncast(expr: Expr) -> Expr:
    """Return a coordinate as it was before it was widened to double precision."""
    return expr.args[0] if is_call(expr, "cast") and expr.type == FLOAT else expr


def _unscaled(expr: Expr) -> tuple[Expr, float]:
    """Split `3600 * x`, `x / 60` or `RADIANS(x)` into x and its factor."""
    constants = [arg.value if isinstance(arg, Literal) else None for arg in expr.args]
    if is_call(expr, "radians"):
        inner, factor = expr.args[0], math.pi / 180
    elif is_call(expr, "*") and constants[0]:
        inner, factor = expr.args[1], constants[0]
    elif is_call(expr, "*", "/") and constants[1]:
        inner, factor = expr.args[0], constants[1] if is_call(expr, "*") else 1 / constants[1]
    else:
        return expr, 1
    inner, scale = _unscaled(inner)
    return inner, scale * factor


def as_position(point: tuple[Expr, ...]) -> Position | None:
    names = [part.name for part in point if isinstance(part, Column)]
    return Position(*names) if len(names) == 2 else None


def as_centre(point: tuple[Expr, ...]) -> tuple[float, float] | None:
    values = [part.value for part in point if isinstance(part, Literal) and part.value is not None]
    on_sky = len(values) == 2 and has_position(*values)
    return (values[0] % 360, values[1]) if on_sky else None
