"""Great-circle distances. Positions are in degrees, distances in arcseconds."""

import math

import numpy as np

from acid.arrays import Floats, compiled, frozen, inlined
from acid.errors import ValidationError
from acid.sky.healpix import ARCSEC_PER_RADIAN

# The rounding error of a float64 coordinate. A pair this far past a radius counts as lying on it.
ROUNDING = 2e-10
_HALF_RADIAN = math.pi / 360
_SMALL = 1e-3
_TERMS = tuple((-1) ** k / math.factorial(2 * k + 1) for k in range(11))


@inlined
def sine(x: float) -> float:
    """Return the sine of up to a right angle, by a series that is exact to float64 there.

    It has no call or branch, so a loop over it uses SIMD. The terms are summed in a tree, so that they overlap.
    """
    c, x2 = _TERMS, x * x
    x4 = x2 * x2
    low, middle = c[1] + c[2] * x2 + x4 * (c[3] + c[4] * x2), c[5] + c[6] * x2 + x4 * (c[7] + c[8] * x2)
    return x + x * x2 * (low + x4 * x4 * (middle + x4 * x4 * (c[9] + c[10] * x2)))


@inlined
def _half_sine(degrees: float) -> float:
    x = degrees * _HALF_RADIAN
    return x * (1 - x * x * (1 / 6 - x * x * (1 / 120))) if abs(x) < _SMALL else sine(x)


@inlined
def mean_cosine(dec_sum: float) -> float:
    """Return the cosine of the mean of two declinations, which is the first of three steps to their separation."""
    return sine((180 - abs(dec_sum)) * _HALF_RADIAN)


@inlined
def haversine(east: float, north: float, cosine: float) -> float:
    """Return the haversine of a separation, from the differences in RA and Dec and from `mean_cosine`."""
    if abs(east) > 180:
        east -= 360 * np.rint(east / 360)
    across, along = _half_sine(east), _half_sine(north)
    return along * along + (cosine * cosine - along * along) * across * across


@inlined
def arcsec_of(squared: float) -> float:
    """Return the angle that has this haversine."""
    if squared < _SMALL * _SMALL:
        squared = max(squared, 0.0)
        return 2 * ARCSEC_PER_RADIAN * math.sqrt(squared) * (1 + squared * (1 / 6 + squared * (3 / 40)))
    return 2 * ARCSEC_PER_RADIAN * math.asin(1.0 if squared > 1 else math.sqrt(squared))


@inlined
def separation(ra1: float, dec1: float, ra2: float, dec2: float) -> float:
    """Return one separation. For many, a loop for each step is a third quicker, since the rows then overlap."""
    return arcsec_of(haversine(ra1 - ra2, dec1 - dec2, mean_cosine(dec1 + dec2)))


@compiled
def _separations(ra1: Floats, dec1: Floats, ra2: Floats, dec2: Floats) -> Floats:
    found = np.empty(len(ra1))
    for i in range(len(ra1)):
        found[i] = separation(ra1[i], dec1[i], ra2[i], dec2[i])
    return found


def separations(ra1: Floats | float, dec1: Floats | float, ra2: Floats | float, dec2: Floats | float) -> Floats:
    """Return the separation for each row, or NaN where a coordinate is NaN."""
    return _separations(*(frozen(np.atleast_1d(x)) for x in np.broadcast_arrays(ra1, dec1, ra2, dec2)))


def unit_vectors(ra: Floats, dec: Floats) -> Floats:
    lon, lat = np.radians(ra), np.radians(dec)
    width = np.cos(lat)
    return np.column_stack([width * np.cos(lon), width * np.sin(lon), np.sin(lat)])


def angles_of(vectors: Floats) -> tuple[Floats, Floats]:
    """Return the longitude and latitude of vectors of any length, given as x, y and z along the first axis."""
    x, y, z = vectors
    return np.degrees(np.arctan2(y, x)) % 360, np.degrees(np.arctan2(z, np.hypot(x, y)))


def local_axes(ra: Floats | float, dec: Floats | float) -> tuple[Floats, Floats, Floats]:
    """Return the unit vectors east, north and outward at each position, with x, y and z along the first axis."""
    lon, lat = np.atleast_1d(ra), np.atleast_1d(dec)
    return unit_vectors(lon + 90, 0 * lat).T, unit_vectors(lon, lat + 90).T, unit_vectors(lon, lat).T


def check_radius(arcsec: float) -> float:
    if not (math.isfinite(arcsec) and arcsec >= 0):
        raise ValidationError(f"A radius must be zero or more, and finite, not {arcsec:g} arcsec.")
    return min(float(arcsec), 180 * 3600)
