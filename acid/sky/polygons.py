"""Polygons, boxes and ellipses. Each is drawn on a plane that touches the sphere, where great circles are straight."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise, product
from typing import Any, TypeVar

import numpy as np

from acid.arrays import Floats, Mask
from acid.errors import ValidationError
from acid.sky.ranges import NOWHERE, Ranges
from acid.sky.regions import Cone, Region
from acid.sky.sphere import angles_of, local_axes, unit_vectors

_WIDEST = 89.0  # degrees from the centre; the plane holds only one hemisphere
_TOO_WIDE = "A polygon must fit in a hemisphere.", "Split it, or use a MOC."
Length = TypeVar("Length", float, Floats)


def _on_plane(centre: tuple[Any, Any], ra: Floats, dec: Floats) -> tuple[Floats, Floats, Floats]:
    """Return east and north on the plane at `centre`, and the cosine of the distance from it.

    The centre is one position, or one for each row.
    """
    vectors = unit_vectors(ra, dec).T
    east, north, towards = ((axis * vectors).sum(axis=0) for axis in local_axes(*centre))
    with np.errstate(divide="ignore", invalid="ignore"):
        return east / towards, north / towards, towards


def _encloses(corners: Sequence[tuple[Any, Any]], east: Floats, north: Floats) -> Mask:
    """Count the crossings of the outline on the way east."""
    odd = np.zeros(len(east), bool)
    for (x1, y1), (x2, y2) in pairwise([*corners, corners[0]]):
        with np.errstate(divide="ignore", invalid="ignore"):  # a level side is never crossed
            odd ^= ((y1 > north) != (y2 > north)) & (east < x1 + (north - y1) * (x2 - x1) / (y2 - y1))
    return odd


def in_own_polygon(ra: Floats, dec: Floats, *outline: Floats) -> Mask:
    """Test each position against a polygon of its own, whose corners' RA and Dec alternate in `outline`."""
    corners = list(zip(outline[::2], outline[1::2], strict=True))
    centre = angles_of(np.sum([unit_vectors(*corner).T for corner in corners], axis=0))
    projected = [_on_plane(centre, *corner) for corner in corners]
    if any((towards < math.cos(math.radians(_WIDEST))).any() for _, _, towards in projected):
        raise ValidationError(*_TOO_WIDE)
    east, north, towards = _on_plane(centre, ra, dec)
    return (towards > 0) & _encloses([corner[:2] for corner in projected], east, north)


def in_own_box(ra: Floats, dec: Floats, centre_ra: Floats, centre_dec: Floats, width: Floats, height: Floats) -> Mask:
    """Test each position against a box of its own, as `Polygon.box` draws it."""
    east, north, towards = _on_plane((centre_ra, centre_dec), ra, dec)
    across, up = (2 * np.degrees(np.arctan(np.abs(offset))) for offset in (east, north))
    return np.asarray((towards > 0) & (across <= width) & (up <= height))


def sides_cross(split: int, *corners: Floats) -> Mask:
    """Test two outlines in each row. Their corners' RA and Dec alternate, and the second outline starts at `split`.

    Two sides cross if each parts the ends of the other, in the senses that rule out the antipode.
    """

    def sides(outline: Sequence[Floats]) -> list[tuple[Floats, Floats]]:
        points = list(map(unit_vectors, outline[::2], outline[1::2]))
        return list(pairwise([*points, points[0]]))

    def sense(start: Floats, end: Floats, point: Floats) -> Floats:
        return np.asarray(np.sign((start * np.cross(end - start, point - start)).sum(axis=1)))

    crossed = np.zeros(len(corners[0]), bool)
    for (a, b), (c, d) in product(sides(corners[:split]), sides(corners[split:])):
        total = sense(a, b, d) + sense(c, d, a) - sense(a, b, c) - sense(c, d, b)
        crossed |= abs(total) >= 3  # four, or three where a corner is on the other side
    return crossed


def _half_sides(shape: str, width: float, height: float) -> tuple[float, float]:
    """Return half the width and half the height, as lengths on the plane."""
    if not (0 <= width <= 2 * _WIDEST and 0 <= height <= 2 * _WIDEST):
        raise ValidationError(f"{shape} is from 0 to {2 * _WIDEST:g} degrees across, not {width:g} by {height:g}.")
    return math.tan(math.radians(width / 2)), math.tan(math.radians(height / 2))


def _turned(east: Length, north: Length, position_angle: float) -> tuple[Length, Length]:
    """Turn points about the centre, from north towards east."""
    sin, cos = math.sin(math.radians(position_angle)), math.cos(math.radians(position_angle))
    return east * cos + north * sin, north * cos - east * sin


@dataclass(frozen=True)
class _Figure(Region):
    centre: tuple[float, float]

    @property
    @abstractmethod
    def _reach(self) -> float:
        """Return the distance on the plane from the centre to the farthest point."""

    @abstractmethod
    def _holds(self, east: Floats, north: Floats) -> Mask: ...

    @cached_property
    def _around(self) -> Cone:
        return Cone(*self.centre, math.degrees(math.atan(self._reach)) * 3600 + 1e-6)

    def contains(self, ra: Floats, dec: Floats) -> Mask:
        inside = self._around.contains(ra, dec)
        east, north, _ = _on_plane(self.centre, ra[inside], dec[inside])
        inside[inside] = self._holds(east, north)
        return inside

    @property
    def outer(self) -> Ranges:
        return self._around.outer

    @property
    def inner(self) -> Ranges:
        return NOWHERE


@dataclass(frozen=True)
class Polygon(_Figure):
    corners: tuple[tuple[float, float], ...]  # on the plane at the centre

    @classmethod
    def through(cls, ra: Sequence[float] | Floats, dec: Sequence[float] | Floats) -> Polygon:
        """Make the smaller of the two areas that the outline bounds, whichever way round it runs."""
        lon, lat = angles_of(unit_vectors(np.array(ra), np.array(dec)).sum(axis=0))
        centre = float(lon), float(lat)
        east, north, towards = _on_plane(centre, np.array(ra), np.array(dec))
        if towards.min() < math.cos(math.radians(_WIDEST)):
            raise ValidationError(*_TOO_WIDE)
        return cls(centre, tuple(zip(east.tolist(), north.tolist(), strict=True)))

    @classmethod
    def box(cls, ra: float, dec: float, width: float, height: float, position_angle: float = 0) -> Polygon:
        """Make ADQL's box, whose sides cross the ends of two arms at right angles. The angle is the height's."""
        x, y = _half_sides("A box", width, height)
        corners = ((-x, -y), (x, -y), (x, y), (-x, y))
        return cls((ra % 360, dec), tuple(_turned(east, north, position_angle) for east, north in corners))

    @property
    def _reach(self) -> float:
        return max(math.hypot(*corner) for corner in self.corners)

    def _holds(self, east: Floats, north: Floats) -> Mask:
        return _encloses(self.corners, east, north)

    def vertices(self) -> tuple[Floats, Floats]:
        """Return the corners' positions on the sky."""
        (east, north, outward), (x, y) = local_axes(*self.centre), np.transpose(self.corners)
        return angles_of(outward + east * x + north * y)

    def square_degrees(self) -> float:
        """Sum the signed solid angles of the triangles between the centre and each side."""
        x, y = np.transpose(self.corners)
        next_x, next_y, length = np.roll(x, 1), np.roll(y, 1), np.sqrt(1 + x * x + y * y)
        cosines = (1 + length) * (1 + np.roll(length, 1)) + x * next_x + y * next_y
        return float(abs(2 * np.arctan2(x * next_y - y * next_x, cosines).sum()) * math.degrees(1) ** 2)

    def __str__(self) -> str:
        return f"polygon({len(self.corners)} corners around {self.centre[0]:g}, {self.centre[1]:g})"


@dataclass(frozen=True)
class Ellipse(_Figure):
    half_width: float  # on the plane
    half_height: float
    position_angle: float  # of the height, in degrees

    @classmethod
    def of(cls, ra: float, dec: float, width: float, height: float, position_angle: float) -> Ellipse:
        """Make an ellipse from its whole axes, in degrees."""
        return cls((ra % 360, dec), *_half_sides("An ellipse", width, height), position_angle)

    @property
    def _reach(self) -> float:
        return max(self.half_width, self.half_height)

    def _holds(self, east: Floats, north: Floats) -> Mask:
        x, y = _turned(east, north, -self.position_angle)
        return np.hypot(x / self.half_width, y / self.half_height) <= 1
