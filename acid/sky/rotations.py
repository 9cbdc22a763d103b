"""Coordinates in the frames that differ from ICRS by a rotation, and in FK4, which also holds some aberration."""

from functools import cache

import numpy as np

from acid.arrays import Floats
from acid.sky.sphere import angles_of, unit_vectors

_ASTROPY_NAMES = {"ICRS": "icrs", "GALACTIC": "galactic", "ECLIPTIC": "barycentricmeanecliptic", "FK4": "fk4"}


def _converted(source: str, target: str, vectors: Floats) -> Floats:
    from astropy.coordinates import SkyCoord  # slow to import, and workers seldom need it

    points = SkyCoord(*vectors, representation_type="cartesian", frame=_ASTROPY_NAMES[source])
    return np.asarray(points.transform_to(_ASTROPY_NAMES[target]).cartesian.xyz.value)


@cache
def _matrix(source: str, target: str) -> Floats:
    return _converted(source, target, np.eye(3))


def rotated(source: str, target: str, lon: Floats, lat: Floats) -> tuple[Floats, Floats]:
    vectors = unit_vectors(lon, lat).T
    is_rigid = "FK4" not in (source, target)
    return angles_of(_matrix(source, target) @ vectors if is_rigid else _converted(source, target, vectors))
