"""Angles, positions and epochs as users give them."""

from numbers import Real
from typing import Any

from astropy import units

from acid.errors import ValidationError
from acid.sky.healpix import has_position
from acid.sky.regions import Cone
from acid.sky.sphere import check_radius

_LATEST_YEAR = 15_000  # MJDs since 1900 are larger


def arcseconds(angle: Any, name: str) -> float:
    if not (isinstance(angle, units.Quantity) and angle.isscalar and angle.unit.is_equivalent(units.arcsec)):
        raise ValidationError(
            f"{name} must be one angle with its unit, not {angle!r}.",
            f"Write {name}=1 * u.arcsec, after `import astropy.units as u`.",
        )
    return check_radius(float(angle.to_value(units.arcsec)))


def julian_year(epoch: Any, name: str) -> float:
    from astropy.time import Time  # slow to import

    year = epoch.jyear if isinstance(epoch, Time) and epoch.isscalar else epoch
    if not (isinstance(year, Real) and abs(float(year)) < _LATEST_YEAR):
        raise ValidationError(
            f"{name} must be a Julian year such as 2016.0, or one Time, not {epoch!r}.",
            'For an MJD, write Time(57388, format="mjd").',
        )
    return float(year)


def cone(center: Any, radius: Any) -> Cone:
    from astropy.coordinates import SkyCoord

    if isinstance(center, SkyCoord) and center.size == 1:
        place = center.icrs.spherical
        center = place.lon.deg.item(), place.lat.deg.item()
    try:
        ra, dec = (float(units.Quantity(part, units.deg).value) for part in ([] if isinstance(center, str) else center))
    except (TypeError, ValueError):
        raise ValidationError(f"The centre must be one SkyCoord, or (ra, dec) in degrees, not {center!r}.") from None
    if not has_position(ra, dec):
        raise ValidationError(
            f"The centre ({ra:g}, {dec:g}) is not on the sky.", "Give (ra, dec) in degrees, with Dec from -90 to 90."
        )
    return Cone(ra % 360, dec, arcseconds(radius, "radius"))
