"""Polygons with great circles for sides, which are straight lines on a plane that touches the sphere."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from acid.arrays import Floats, Mask
from acid.errors import ValidationError
from acid.sky.ranges import NOWHERE, Ranges
from acid.sky.regions import Cone, Region
from acid.sky.sphere import unit_vectors

_WIDEST = 89.0  # degrees from the centre; the plane holds only one hemisphere


def _on_plane(centre: tuple[float, float], ra: Floats, dec: Floats) -> tuple[Floats, Floats, Floats]:
    """East and north on the plane at `centre`, and the cosine of the distance from it."""
    lon, lat = centre
    axes = unit_vectors(np.array([lon + 90, lon, lon]), np.array([0, lat + 90, lat]))
    east, north, towards = axes @ unit_vectors(ra, dec).T
    with np.errstate(divide="ignore", invalid="ignore"):
        return east / towards, north / towards, towards


@dataclass(frozen=True)
class Polygon(Region):
    centre: tuple[float, float]
    corners: tuple[tuple[float, float], ...]  # on the plane at the centre

    @classmethod
    def through(cls, ra: Sequence[float], dec: Sequence[float]) -> Polygon:
        """The smaller of the two areas that the outline bounds, whichever way round it runs."""
        x, y, z = unit_vectors(np.array(ra), np.array(dec)).sum(axis=0)
        centre = math.degrees(math.atan2(y, x)) % 360, math.degrees(math.atan2(z, math.hypot(x, y)))
        east, north, towards = _on_plane(centre, np.array(ra), np.array(dec))
        if towards.min() < math.cos(math.radians(_WIDEST)):
            raise ValidationError("A polygon must fit in a hemisphere.", "Split it, or use a MOC.")
        return cls(centre, tuple(zip(east.tolist(), north.tolist(), strict=True)))

    @classmethod
    def box(cls, ra: float, dec: float, width: float, height: float) -> Polygon:
        """ADQL's box: its sides cross the ends of two arms, east-west and north-south, at right angles."""
        if not (0 <= width <= 2 * _WIDEST and 0 <= height <= 2 * _WIDEST):
            raise ValidationError(f"A box is from 0 to {2 * _WIDEST:g} degrees across, not {width:g} by {height:g}.")
        x, y = math.tan(math.radians(width / 2)), math.tan(math.radians(height / 2))
        return cls((ra % 360, dec), ((-x, -y), (x, -y), (x, y), (-x, y)))

    @cached_property
    def _around(self) -> Cone:
        farthest = math.atan(max(math.hypot(*corner) for corner in self.corners))
        return Cone(*self.centre, math.degrees(farthest) * 3600 + 1e-6)

    def contains(self, ra: Floats, dec: Floats) -> Mask:
        inside = self._around.contains(ra, dec)
        x, y, _ = _on_plane(self.centre, ra[inside], dec[inside])
        odd = np.zeros(len(x), bool)  # crossings of the outline, on the way east
        for (x1, y1), (x2, y2) in zip(self.corners, self.corners[1:] + self.corners[:1], strict=True):
            if y1 != y2:
                odd ^= ((y1 > y) != (y2 > y)) & (x < x1 + (y - y1) * (x2 - x1) / (y2 - y1))
        inside[inside] = odd
        return inside

    @property
    def outer(self) -> Ranges:
        return self._around.outer

    @property
    def inner(self) -> Ranges:
        return NOWHERE

    def __str__(self) -> str:
        return f"polygon({len(self.corners)} corners around {self.centre[0]:g}, {self.centre[1]:g})"
