"""The uncertainties of stars that `motion.propagated` moves, to first order.

A star's errors are those of its six parameters, in mas and mas/yr, and then their 15 correlations, row by row above the
diagonal. Stars lie along the last axis of each array. An error or correlation that is NaN counts as zero.
"""

import numpy as np

from acid.arrays import Floats
from acid.sky.motion import AU_A_YEAR, MAS, propagated, velocity_of, zero_if_nan
from acid.sky.sphere import local_axes

_PARALLAX = 2


def with_radial_motion(errors: Floats, correlations: Floats, *radial: Floats) -> Floats:
    """Extend the errors of five parameters to the sixth, given the parallax, the radial velocity and its error.

    The sixth is the product of the parallax and the velocity, which are measured independently.
    """
    errors = zero_if_nan(errors)
    parallax, velocity, velocity_error = map(zero_if_nan, radial)
    shared = velocity * errors[_PARALLAX]
    spread = np.hypot(shared, velocity_error * np.hypot(parallax, errors[_PARALLAX]))
    five = _symmetric(zero_if_nan(correlations), 5)
    with np.errstate(invalid="ignore"):
        six = np.concatenate([five, (five[_PARALLAX] * zero_if_nan(shared / spread))[:, None]], axis=1)
    return np.vstack([errors, spread / AU_A_YEAR, six[np.triu_indices(6, 1)]])


def propagated_covariance(stars: Floats, errors: Floats, years: Floats) -> Floats:
    errors, slopes = zero_if_nan(errors), _jacobian(stars, years)
    scaled = slopes * errors[:6]
    return np.asarray(np.einsum("ikn,jkn->ijn", np.einsum("ijn,jkn->ikn", scaled, _symmetric(errors[6:], 6)), scaled))


def errors_of(covariance: Floats) -> Floats:
    """A parameter with no error has no correlations, so they are NaN."""
    with np.errstate(invalid="ignore", divide="ignore"):
        errors = np.sqrt(np.diagonal(covariance).T)
        return np.vstack([errors, (covariance / errors / errors[:, None])[np.triu_indices(6, 1)]])


def _symmetric(correlations: Floats, size: int) -> Floats:
    matrix = np.ones((size, size, correlations.shape[-1]))
    rows, columns = np.triu_indices(size, 1)
    matrix[rows, columns] = matrix[columns, rows] = correlations
    return matrix


def _jacobian(stars: Floats, years: Floats) -> Floats:
    """Return the slope of each new parameter (first axis) against each old one (second axis).

    As in the Hipparcos catalog, the directions east and north stay fixed while a position varies.
    """
    stars = np.vstack([stars[:2], zero_if_nan(stars[2:])])
    moved = propagated(stars, years)
    (east, north, outward), new_axes = local_axes(*stars[:2]), local_axes(*moved[:2])
    pmra, pmdec, radial = stars[3:] * MAS
    distance = np.linalg.norm(outward + velocity_of(stars) * (MAS * years), axis=0)
    # What a step in each old parameter does to the direction, and to the velocity.
    none = np.zeros_like(east)
    turns = np.array([east, north, none, none, none, none])
    pushes = np.array([east * radial - outward * pmra, north * radial - outward * pmdec, none, east, north, outward])
    shifts, changes = (
        np.einsum("axn,pxn->apn", new_axes, steps) / distance for steps in (turns + pushes * years, pushes)
    )
    motions = moved[3:, None] * MAS
    changes -= motions * shifts[2]
    tangential = changes[:2] - motions[2] * shifts[:2]
    parallax = np.eye(6)[_PARALLAX, :, None] / distance - moved[_PARALLAX] * MAS * shifts[2]
    return np.array([*shifts[:2], parallax, *tangential, changes[2] + (motions[:2] * shifts[:2]).sum(axis=0)])
