"""Moving stars from one epoch to another."""

import math

import numpy as np

from acid.arrays import Floats, compiled
from acid.sky.healpix import has_position
from acid.sky.sphere import angles_of, local_axes, sine, unit_vectors

_RADIAN = math.pi / 180
_SMALL_STEP = 1e-5  # radians
MAS = _RADIAN / 3.6e6
AU_A_YEAR = 4.740470446  # km/s


@compiled
def moved(ra: Floats, dec: Floats, pmra: Floats, pmdec: Floats, years: Floats) -> tuple[Floats, Floats, float]:
    """Return the new positions, and the largest shift in arcseconds. A motion or time that is NaN counts as none.

    Each star keeps its velocity across the line of sight, which holds over a pole too.
    """
    new_ra, new_dec, most = ra.copy(), dec.copy(), 0.0
    for row in range(len(ra)):
        east, north = pmra[row] * years[row] * MAS, pmdec[row] * years[row] * MAS
        east, north = east if east == east else 0.0, north if north == north else 0.0
        if (east == 0 and north == 0) or not has_position(ra[row], dec[row]):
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


def zero_if_nan(values: Floats) -> Floats:
    return np.where(np.isnan(values), 0, values)


def parameters(ra: Floats, dec: Floats, parallax: Floats, pmra: Floats, pmdec: Floats, velocity: Floats) -> Floats:
    """Return the six parameters of each star. The last is the radial velocity (km/s) as a motion in mas/yr."""
    return np.array([ra, dec, parallax, pmra, pmdec, zero_if_nan(velocity * parallax) / AU_A_YEAR])


def velocity_of(stars: Floats) -> Floats:
    """Return each star's velocity over its distance, in mas/yr, with x, y and z along the first axis."""
    return np.asarray(np.einsum("axn,an->xn", local_axes(*stars[:2]), zero_if_nan(stars[3:])))


def propagated(stars: Floats, years: Floats) -> Floats:
    """Move each star along a straight line in space, as the Hipparcos and Gaia catalogs do.

    The first axis has RA, Dec, parallax, the two proper motions and the radial motion, in degrees, mas and mas/yr.
    A motion that is NaN counts as zero.
    """
    velocity = velocity_of(stars)
    place = unit_vectors(*stars[:2]).T + velocity * (MAS * years)  # in units of the first distance
    distance = np.linalg.norm(place, axis=0)
    ra, dec = angles_of(place)
    motions = [(velocity * axis).sum(axis=0) / distance for axis in local_axes(ra, dec)]
    return np.array([ra, dec, stars[2] / distance, *motions])
