"""Moving positions by proper motion, and turning them to Galactic coordinates."""

import math
from functools import cache

import numpy as np

from acid.arrays import Floats, compiled
from acid.sky.sphere import sine, unit_vectors

_RADIAN = math.pi / 180
_SMALL_STEP = 1e-5  # radians
_MAS = _RADIAN / 3.6e6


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
        if abs(east) + abs(north) < _SMALL_STEP * cos:  # nearly every star; the next terms are below rounding
            along = east / outward
            across = north - 0.5 * east * along * sin
        else:
            axis = math.hypot(outward, east)
            along, across = math.atan2(east, outward), math.atan2(up * cos - axis * sin, axis * cos + up * sin)
        turned = ra[row] + along * (1 / _RADIAN)
        new_ra[row] = turned if 0 <= turned < 360 else turned % 360
        new_dec[row] = min(max(dec[row] + across * (1 / _RADIAN), -90.0), 90.0)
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
