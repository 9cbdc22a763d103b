"""Unit vectors for compiled loops. Distances between them need no special case at a pole or at RA 0."""

import math

import numpy as np

from acid.arrays import Floats, compiled, inlined
from acid.sky.healpix import ARCSEC_PER_RADIAN
from acid.sky.sphere import sine

CHORD_ERROR = 1e-14  # more than rounding can change the distance between two unit vectors
_RADIAN = math.pi / 180


@inlined
def _sine(degrees: float) -> float:
    return sine(degrees * _RADIAN)


@compiled
def axes(ra: Floats, dec: Floats) -> tuple[Floats, Floats, Floats]:
    """Return the x, y and z of each position's unit vector."""
    x, y, z = np.empty(len(ra)), np.empty(len(ra)), np.empty(len(ra))
    for row in range(len(ra)):
        east = ra[row] - 360 * np.rint(ra[row] * (1 / 360))
        width, across = _sine(90 - abs(dec[row])), 90 - abs(east)
        x[row], y[row] = width * _sine(across), width * math.copysign(_sine(90 - abs(across)), east)
        z[row] = _sine(dec[row])
    return x, y, z


@compiled
def chord_of(arcsec: float) -> float:
    """Return the distance between two unit vectors that are this far apart on the sky."""
    return 2 * math.sin(arcsec / ARCSEC_PER_RADIAN / 2)
