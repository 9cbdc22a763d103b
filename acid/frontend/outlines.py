"""Tests between two shapes that both have an area, as expressions. An outline is a list of corners, in degrees."""

from collections.abc import Sequence
from itertools import pairwise
from typing import TypeAlias

from acid.plan.expr import Expr, astronomy, functions, literal
from acid.plan.expr.functions import call

Point: TypeAlias = Sequence[Expr]


def box_corners(lon: Expr, lat: Expr, width: Expr, height: Expr) -> list[Point]:
    """The corners lie at (±x, ±y) on the plane that touches the sphere at the centre."""
    x, y = (call("tan", call("radians", call("/", side, literal(2)))) for side in (width, height))
    sin, cos = (call(name, call("radians", lat)) for name in ("sin", "cos"))
    corners: list[Point] = []
    for east, north in ((x, y), (call("negate", x), y), (call("negate", x), call("negate", y)), (x, call("negate", y))):
        outward, up = call("-", cos, call("*", north, sin)), call("+", sin, call("*", north, cos))
        offset, new_lat = call("atan2", east, outward), call("atan2", up, call("hypot", east, outward))
        corners.append([call("+", lon, call("degrees", offset)), call("degrees", new_lat)])
    return corners


def distance_to(outline: Sequence[Point], point: Point) -> Expr:
    """Return the degrees from a point to the nearest part of an outline."""
    distances = []
    for start, end in _sides(outline):
        apart, turn = call("distance", *start, *point), _turn(start, end, point)
        sin, cos = (call(name, call("radians", apart)) for name in ("sin", "cos"))
        along = call("degrees", call("atan2", call("*", sin, call("cos", turn)), cos))
        across = call("abs", call("degrees", call("asin", call("*", sin, call("sin", turn)))))
        is_beside = call("and", call(">=", along, literal(0)), call("<=", along, call("distance", *start, *end)))
        distances.append(functions.case([(is_beside, across)], apart))
    return call("least", *distances)


def cross(one: Sequence[Point], other: Sequence[Point]) -> Expr:
    return functions.sides_cross(*([part for corner in outline for part in corner] for outline in (one, other)))


def _sides(outline: Sequence[Point]) -> list[tuple[Point, Point]]:
    return list(pairwise([*outline, outline[0]]))


def _turn(start: Point, end: Point, point: Point) -> Expr:
    """Return the angle at `start`, in radians, from the way to `end` to the way to `point`."""
    bearings = (astronomy.checked("position_angle", *start, *target) for target in (point, end))
    return call("radians", call("-", *bearings))
