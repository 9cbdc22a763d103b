"""Regions of sky: an exact test for rows, and bounds in pixels for pruning."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from acid.arrays import Floats, Mask
from acid.sky import healpix, ranges
from acid.sky.ranges import MAX_ORDER, Ranges
from acid.sky.sphere import ROUNDING, separations

_CONE_REFINEMENT = 4  # orders below the pixels that are as wide as the cone
_BOX_ORDER = 6


@dataclass(frozen=True, eq=False)
class Region(ABC):
    @abstractmethod
    def contains(self, ra: Floats, dec: Floats) -> Mask: ...

    @property
    @abstractmethod
    def outer(self) -> Ranges:
        """Return sky that holds the whole region."""

    @property
    @abstractmethod
    def inner(self) -> Ranges:
        """Return sky that lies wholly in the region."""


@dataclass(frozen=True)
class Cone(Region):
    ra: float
    dec: float
    radius: float  # arcsec

    def contains(self, ra: Floats, dec: Floats) -> Mask:
        inside = np.abs(dec - self.dec) <= self.radius / 3600 + ROUNDING
        band = np.flatnonzero(inside)
        ra, dec = ra[band], dec[band]
        is_near = separations(ra, dec, self.ra, self.dec) <= self.radius + ROUNDING
        inside[band] = is_near & healpix.has_position(ra, dec)
        return inside

    @property
    def outer(self) -> Ranges:
        return self._bounds[0]

    @property
    def inner(self) -> Ranges:
        return self._bounds[1]

    @cached_property
    def _bounds(self) -> tuple[Ranges, Ranges]:
        """Judge pixels by their centres: cone searches in HEALPix libraries can miss a sliver."""
        coarse = min(healpix.order_wider_than(self.radius), MAX_ORDER - _CONE_REFINEMENT)
        if coarse < 0:
            coarse, around = 0, np.arange(12)
        else:
            centre = healpix.index_of(np.array([self.ra]), np.array([self.dec])) >> ranges.shift(coarse)
            around = healpix.with_neighbours(coarse, centre).ravel()
        order, children = coarse + _CONE_REFINEMENT, 4**_CONE_REFINEMENT
        pixels = (around[around >= 0, None] * children + np.arange(children)).ravel()
        distance = separations(*healpix.centres(order, pixels), self.ra, self.dec)
        reach = healpix.pixel_radius(order)
        outer, inner = pixels[distance <= self.radius + reach], pixels[distance <= self.radius - reach]
        return ranges.union(ranges.of_pixels(order, outer)), ranges.union(ranges.of_pixels(order, inner))

    def __str__(self) -> str:
        return f"cone({self.ra:g}, {self.dec:g}, {self.radius:g} arcsec)"


def around_box(west: float, east: float, south: float, north: float) -> Ranges:
    """Return sky that holds every position with coordinates in these bounds, which may be infinite."""
    ra, dec = _all_centres()
    reach = healpix.pixel_radius(_BOX_ORDER) / 3600
    near = (dec >= south - reach) & (dec <= north + reach)
    if east - west < 360:
        sweep = reach / np.maximum(np.cos(np.radians(np.abs(dec) + reach)), 1e-9)
        near &= (ra - west + sweep) % 360 <= east - west + 2 * sweep
    return ranges.union(ranges.of_pixels(_BOX_ORDER, np.flatnonzero(near)))


@cache
def _all_centres() -> tuple[Floats, Floats]:
    return healpix.centres(_BOX_ORDER, np.arange(12 * 4**_BOX_ORDER))


@dataclass(frozen=True, eq=False)
class Moc(Region):
    name: str
    sky: Ranges

    def contains(self, ra: Floats, dec: Floats) -> Mask:
        return ranges.contains(self.sky, healpix.index_of(ra, dec))

    @property
    def outer(self) -> Ranges:
        return self.sky

    @property
    def inner(self) -> Ranges:
        return self.sky

    def __str__(self) -> str:
        return f"moc({self.name})"
