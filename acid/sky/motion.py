"""Moving positions by proper motion, and turning them to Galactic coordinates."""

import math
from functools import cache

import numpy as np

from acid.arrays import Floats, compiled, inlined
from acid.sky.sphere import sine, unit_vectors

_RADIAN = math.pi / 180
_MAS = _RADIAN / 3.6e6


@inlined
def _angle(y: float, x: float) -> float:
    """atan2, with a series for the small angles that nearly all stars move by."""
    if abs(y) < 1e-4 * x:
        slope = y / x
        return slope * (1 - slope * slope * (1 / 3))
    return math.atan2(y, x)


@compiled
def moved(ra: Floats, dec: Floats, pmra: Floats, pmdec: Floats, years: Floats) -> tuple[Floats, Floats, float]:
    """The new positions, and the largest shift in arcseconds. A motion or time that is NaN counts as none.

    Each star keeps its velocity across the line of sight, which holds over a pole too.
    """
    new_ra, new_dec, most = ra.copy(), dec.copy(), 0.0
    for row in range(len(ra)):
        east, north = pmra[row] * years[row] * _MAS, pmdec[row] * years[row] * _MAS
        east, north = east if east == east else 0.0, north if north == north else 0.0
        if (east == 0 and north == 0) or not abs(dec[row]) <= 90:
            continue
        most = max(most, east * east + north * north)
        sin, cos = sine(dec[row] * _RADIAN), sine((90 - abs(dec[row])) * _RADIAN)
        outward, up = cos - north * sin, sin + north * cos
        axis = math.sqrt(outward * outward + east * east)
        turned = ra[row] + _angle(east, outward) / _RADIAN
        new_ra[row] = turned if 0 <= turned < 360 else turned % 360
        new_dec[row] = min(max(dec[row] + _angle(up * cos - axis * sin, axis * cos + up * sin) / _RADIAN, -90.0), 90.0)
    return new_ra, new_dec, math.sqrt(most) / _RADIAN * 3600


@cache
def _to_galactic() -> Floats:
    from astropy.coordinates import SkyCoord  # slow to import, and workers seldom need it

    axes = SkyCoord([0, 90, 0], [0, 0, 90], unit="deg")
    return np.asarray(axes.galactic.cartesian.xyz.value)


def galactic_l(ra: Floats, dec: Floats) -> Floats:
    x, y = _to_galactic()[:2] @ unit_vectors(ra, dec).T
    return np.degrees(np.arctan2(y, x)) % 360


def galactic_b(ra: Floats, dec: Floats) -> Floats:
    x, y, z = _to_galactic() @ unit_vectors(ra, dec).T
    return np.degrees(np.arctan2(z, np.hypot(x, y)))
