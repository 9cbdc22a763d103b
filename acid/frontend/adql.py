"""ADQL's geometry, in degrees.

A POINT is a value: a struct whose field names tell its frame, so that it can pass through a subquery. A CIRCLE, BOX or
POLYGON exists only as the argument of a function.
"""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import pyarrow as pa
from sqlglot import exp

from acid import datatypes
from acid.errors import ValidationError
from acid.frontend import outlines
from acid.plan.expr import Column, Expr, Literal, functions, is_call, literal, types
from acid.plan.expr.functions import call
from acid.sky import rotations
from acid.sky.polygons import Polygon

if TYPE_CHECKING:
    from acid.frontend.expressions import Binder

OUTLINES = ("circle", "box", "polygon")
_USAGE = {
    "point": "POINT(ra, dec)",
    "circle": "CIRCLE(ra, dec, radius)",
    "box": "BOX(ra, dec, width, height)",
    "polygon": "POLYGON(ra1, dec1, ra2, dec2, ra3, dec3, ...)",
}
_AXES = {
    None: ("lon", "lat"),
    "ICRS": ("ra", "dec"),
    "GALACTIC": ("l", "b"),
    "ECLIPTIC": ("ecl_lon", "ecl_lat"),
    "FK4": ("ra_fk4", "dec_fk4"),
}
_SAME_FRAMES = {"J2000": "ICRS", "FK5": "ICRS", "B1950": "FK4", "": None, "UNKNOWNFRAME": None}  # as in the archives
ARITHMETIC = (exp.Add, exp.Sub, exp.Mul, exp.Div, exp.IntDiv, exp.Mod, exp.Neg)


class _Shape(NamedTuple):
    kind: str
    frame: str | None  # None if the query does not say
    numbers: list[Expr]

    @property
    def radius(self) -> Expr:
        return self.numbers[2] if self.kind == "circle" else literal(0)

    @property
    def has_corners(self) -> bool:
        return self.kind in ("box", "polygon")

    def corners(self) -> list[_Shape]:
        pairs = zip(self.numbers[::2], self.numbers[1::2], strict=False)
        points = outlines.box_corners(*self.numbers) if self.kind == "box" else list(pairs)
        return [_Shape("point", self.frame, list(point)) for point in points]

    def outline(self, frame: str | None) -> list[outlines.Point]:
        return [corner.in_frame(frame).numbers for corner in self.corners()]

    def reach(self) -> Expr:
        """Return the radius of a circle that holds the shape, round its centre or its first corner."""
        if self.kind == "polygon":  # doubled, since a circle that is wider than a hemisphere is not convex
            return call("*", call("greatest", *(_apart(self, corner) for corner in self.corners()[1:])), literal(2))
        return call("/", call("hypot", *self.numbers[2:]), literal(2)) if self.kind == "box" else self.radius

    def first_point(self) -> _Shape:
        return _Shape("point", self.frame, self.numbers[:2])

    def in_frame(self, frame: str | None) -> _Shape:
        """Convert a point, or the centre of a circle."""
        if self.frame is None or frame is None or frame == self.frame:
            return self
        return _Shape(self.kind, frame, [*functions.rotated(self.frame, frame, *self.numbers[:2]), *self.numbers[2:]])


def _kind(node: exp.Expr) -> str | None:
    node = node.unnest() if isinstance(node, exp.Paren) else node
    return node.name.lower() if isinstance(node, exp.Anonymous) and node.name.lower() in _USAGE else None


def as_point(frame: str | None, lon: Expr, lat: Expr) -> Expr:
    return functions.point(_AXES[frame], lon, lat)


def _point_in(binder: Binder, value: Expr) -> _Shape | None:
    """Take a POINT value apart. One that names no frame, but is a table's position, is known to be ICRS."""
    names = tuple(field.name for field in datatypes.subfields(value.type))
    if not pa.types.is_struct(value.type) or names not in _AXES.values():
        return None
    numbers = list(value.args) if is_call(value, "point") else [functions.field(value, name) for name in names]
    frame = next(frame for frame, axes in _AXES.items() if axes == names)
    return _Shape("point", frame or _own_frame(binder, numbers), numbers)


def _own_frame(binder: Binder, numbers: Sequence[Expr]) -> str | None:
    names = tuple(number.name for number in numbers[:2] if isinstance(number, Column))
    return "ICRS" if any(table.position == names for table in binder.scope.tables) else None


def _frame(node: exp.Expr) -> str | None:
    """Of the words after the frame, such as GEOCENTER, only an equinox would change the coordinates."""
    name, *others = (node.name.upper().split() if node.is_string else None) or [""]
    frame, equinoxes = _SAME_FRAMES.get(name, name), [word for word in others if re.match(r"[BJ]?\d", word)]
    usual = r"B?1950(\.0*)?" if frame == "FK4" else r"J?2000(\.0*)?"
    if frame not in _AXES or not all(re.fullmatch(usual, equinox) for equinox in equinoxes):
        raise ValidationError(
            f"The frame {node.name} is not supported.", "Use ICRS, GALACTIC, ECLIPTIC, FK5 at J2000, or FK4 at B1950."
        )
    return frame


def _numbers(binder: Binder, args: Sequence[exp.Expr], frame: str | None = None) -> tuple[str | None, list[Expr]]:
    """Return the frame and the arguments, with each POINT spelled out in that frame."""
    numbers = []
    for value in map(binder.bind, args):
        point = _point_in(binder, value)
        frame = frame or (point.frame if point else None)
        numbers += point.in_frame(frame).numbers if point else [types.number(value)]
    return frame, numbers


def _built(binder: Binder, kind: str, args: Sequence[exp.Expr]) -> _Shape:
    has_frame = bool(args) and (args[0].is_string or isinstance(args[0], exp.Null))
    frame, numbers = _numbers(binder, args[has_frame:], _frame(args[0]) if has_frame else None)
    count = len(numbers)
    if not (count >= 6 and count % 2 == 0 if kind == "polygon" else count == _USAGE[kind].count(",") + 1):
        raise ValidationError(f"{kind.upper()} has the wrong number of arguments.", f"Write {_USAGE[kind]}.")
    for dec in numbers[1 : None if kind == "polygon" else 2 : 2]:
        if isinstance(dec, Literal) and not abs(dec.value or 0) <= 90:
            raise ValidationError(f"Dec {dec} is not from -90 to 90.")
    shape = _Shape(kind, frame or _own_frame(binder, numbers), numbers)
    if isinstance(radius := shape.radius, Literal) and (radius.value or 0) < 0:
        raise ValidationError(f"A radius must be zero or more, not {radius} degrees.")
    return shape


def _shape(binder: Binder, node: exp.Expr) -> _Shape:
    with binder.text.blaming(node):
        if kind := _kind(node):
            return _built(binder, kind, node.unnest().expressions)
        if point := _point_in(binder, binder.bind(node)):
            return point
        raise ValidationError(
            "Expected a POINT, CIRCLE, BOX or POLYGON.",
            "A column of shapes cannot be read. Build the shape from numbers, as in CIRCLE(ra, dec, radius).",
        )


def _shapes(binder: Binder, function: str, args: Sequence[exp.Expr], count: int) -> list[_Shape]:
    if len(args) != count:
        raise ValidationError(f"{function} takes {count} argument(s), not {len(args)}.")
    return [_shape(binder, arg) for arg in args]


def _apart(one: _Shape, other: _Shape) -> Expr:
    """Return the distance between two centres. Unlike frames meet in ICRS, where pixels can be skipped."""
    if one.frame and other.frame and one.frame != other.frame:
        one, other = one.in_frame("ICRS"), other.in_frame("ICRS")
    return call("distance", *one.numbers[:2], *other.numbers[:2])


def _constant_polygon(shape: _Shape) -> Polygon | None:
    values = [part.value for part in shape.numbers if isinstance(part, Literal) and part.value is not None]
    if len(values) < len(shape.numbers):
        return None
    if not all(map(math.isfinite, values)):
        raise ValidationError(f"{shape.kind.upper()} takes finite numbers.")
    return Polygon.box(*values) if shape.kind == "box" else Polygon.through(values[::2], values[1::2])


def _holds(outline: _Shape, point: _Shape) -> Expr:
    if outline.kind == "circle":
        return call("<=", _apart(point, outline), outline.radius)
    if (polygon := _constant_polygon(outline)) is None:
        return functions.in_own_shape(outline.kind, *point.in_frame(outline.frame).numbers, *outline.numbers)
    if outline.frame and point.frame and outline.frame != point.frame:
        polygon = Polygon.through(*rotations.rotated(outline.frame, point.frame, *polygon.vertices()))
    return functions.in_region(polygon, *point.numbers)


def _are_near(one: _Shape, other: _Shape) -> Expr:
    """Circles meet exactly when this holds. For other shapes it is what skips pixels, or bounds a join."""
    return call("<=", _apart(one.first_point(), other.first_point()), call("+", one.reach(), other.reach()))


def _holds_if_near(outline: _Shape, point: _Shape) -> Expr:
    """Test a box of columns as a polygon. That test can fail, so the costly ones with it see only nearby rows."""
    if outline.kind == "box" and _constant_polygon(outline) is None:
        outline = _Shape("polygon", outline.frame, [part for corner in outline.corners() for part in corner.numbers])
    return _holds(outline, point)


def _to_outline(shape: _Shape, circle: _Shape) -> Expr:
    return outlines.distance_to(shape.outline(circle.frame), circle.numbers[:2])


def _cross(one: _Shape, other: _Shape) -> Expr:
    return outlines.cross(one.outline(other.frame), other.outline(other.frame))


def _meet(shape: _Shape, other: _Shape) -> Expr:
    """Test a box or polygon against a circle, box or polygon."""
    holds = _holds_if_near(shape, other.first_point())
    if other.kind == "circle":
        return call("or", holds, call("<=", _to_outline(shape, other), other.radius))
    return call("or", holds, _holds_if_near(other, shape.first_point()), _cross(shape, other))


def _encloses(outer: _Shape, inner: _Shape) -> Expr:
    """At least one of the two is a box or polygon."""
    if inner.kind == "circle":
        is_outside = call("not", _holds_if_near(outer, inner.first_point()))
        return call("not", call("or", is_outside, call("<", _to_outline(outer, inner), inner.radius)))
    if outer.has_corners:
        is_outside = call("not", _holds_if_near(outer, inner.corners()[0]))
        return call("not", call("or", is_outside, _holds_if_near(inner, outer.corners()[0]), _cross(inner, outer)))
    if isinstance(outer.radius, Literal) and (outer.radius.value or 0) <= 90:
        return functions.all_of([_holds(outer, corner) for corner in inner.corners()])
    lon, lat, radius = outer.numbers
    rest = [call("+", lon, literal(180)), call("negate", lat), call("-", literal(180), radius)]
    return call("not", _meet(inner, _Shape("circle", outer.frame, rest)))


def as_number(value: Expr) -> Expr:
    """Among numbers, a test or one of Rubin's flags is 1 or 0."""
    return types.cast(value, pa.int32()) if value.type == pa.bool_() else value


def _as_used(binder: Binder, args: Sequence[exp.Expr], test: Expr) -> Expr:
    """In ADQL a test is 1 or 0. It stays a condition, which can skip pixels, unless it is used as a number."""
    user = args[0].parent and args[0].parent.parent
    while isinstance(user, exp.Paren):
        user = user.parent
    is_output = binder.text.is_adql and isinstance(user, exp.Select | exp.Alias)
    return as_number(test) if is_output or isinstance(user, ARITHMETIC) else test


def contains(binder: Binder, args: Sequence[exp.Expr]) -> Expr:
    """CONTAINS also tests text, as in SQL."""
    if not any(map(_kind, args)):
        return call("contains", *map(binder.bind, args))
    inner, outer = _shapes(binder, "CONTAINS", args, 2)
    if inner.kind == outer.kind == "circle":
        return _as_used(binder, args, call("<=", _apart(inner, outer), call("-", outer.radius, inner.radius)))
    if outer.kind == "point":
        raise ValidationError(
            "CONTAINS takes a POINT, and then a CIRCLE, BOX or POLYGON.", "Put the inner shape first."
        )
    if inner.kind != "point":
        return _as_used(binder, args, call("and", _are_near(inner, outer), _encloses(outer, inner)))
    return _as_used(binder, args, _holds(outer, inner))


def intersects(binder: Binder, args: Sequence[exp.Expr]) -> Expr:
    one, other = sorted(_shapes(binder, "INTERSECTS", args, 2), key=lambda shape: shape.kind != "point")
    if one.kind == "point" and other.kind != "point":
        return _as_used(binder, args, _holds(other, one))
    if not (one.has_corners or other.has_corners):
        return _as_used(binder, args, _are_near(one, other))
    meet = _meet(one, other) if one.has_corners else _meet(other, one)
    return _as_used(binder, args, call("and", _are_near(one, other), meet))


def in_polygon(binder: Binder, args: Sequence[exp.Expr]) -> Expr:
    """The arguments are the two coordinates of a point, and then those of each corner."""
    return _holds(_built(binder, "polygon", args[2:]), _built(binder, "point", args[:2]))


def distance(binder: Binder, args: Sequence[exp.Expr]) -> Expr:
    if len(args) != 2:
        return call("distance", *_numbers(binder, args)[1])
    one, other = _shapes(binder, "DISTANCE", args, 2)
    if one.kind != "point" or other.kind != "point":
        raise ValidationError("DISTANCE takes two POINTs, or four numbers.")
    return _apart(one, other)


def point(binder: Binder, args: Sequence[exp.Expr]) -> Expr:
    shape = _built(binder, "point", args)
    return as_point(shape.frame, *shape.numbers)


def is_point(node: exp.Expr) -> bool:
    return _kind(node) == "point"


def same_point(binder: Binder, *nodes: exp.Expr) -> Expr:
    one, other = _shapes(binder, "=", nodes, 2)
    return functions.all_of(list(map(partial(call, "="), one.numbers, other.in_frame(one.frame).numbers)))


def coordinate(axis: int, binder: Binder, args: Sequence[exp.Expr]) -> Expr:
    (shape,) = _shapes(binder, f"COORD{axis + 1}", args, 1)
    if shape.kind != "point":
        raise ValidationError(f"COORD{axis + 1} takes a POINT.")
    return types.real(shape.numbers[axis])


def coordsys(binder: Binder, args: Sequence[exp.Expr]) -> Expr:
    return literal(_shapes(binder, "COORDSYS", args, 1)[0].frame or "")


def centroid(binder: Binder, args: Sequence[exp.Expr]) -> Expr:
    (shape,) = _shapes(binder, "CENTROID", args, 1)
    if shape.kind == "polygon":
        raise ValidationError("CENTROID takes a POINT, CIRCLE or BOX.")
    return as_point(shape.frame, *shape.numbers[:2])


def area(binder: Binder, args: Sequence[exp.Expr]) -> Expr:
    (shape,) = _shapes(binder, "AREA", args, 1)
    if shape.kind in ("point", "circle"):
        half_chord = call("sin", call("*", shape.radius, literal(math.pi / 360)))
        return call("*", call("power", half_chord, literal(2)), literal(360**2 / math.pi))
    if shape.kind == "box":
        sines = (call("sin", call("*", side, literal(math.pi / 360))) for side in shape.numbers[2:])
        return call("*", call("asin", call("*", *sines)), literal(4 * math.degrees(1) ** 2))
    if (polygon := _constant_polygon(shape)) is None:
        raise ValidationError("AREA takes a POLYGON of constants only.")
    return literal(polygon.square_degrees())


def healpix_index(binder: Binder, args: Sequence[exp.Expr]) -> Expr:
    return call("healpix", *_numbers(binder, args)[1])


def misplaced(binder: Binder, args: Sequence[exp.Expr]) -> Expr:
    raise ValidationError("A CIRCLE, BOX or POLYGON can only be an argument, of CONTAINS or INTERSECTS say.")
