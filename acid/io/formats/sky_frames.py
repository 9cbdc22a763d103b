"""Celestial frames: how files and users name them, and the conversion to ICRS, which is astropy's."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from acid.arrays import Floats
from acid.errors import ValidationError


class Frame(NamedTuple):
    system: str
    equinox: str | None = None
    epoch: str | None = None

    def __str__(self) -> str:
        return f"{self.system} {self.equinox or ''}".strip()


ICRS, GALACTIC, ECLIPTIC, SUPERGALACTIC = map(Frame, ["ICRS", "galactic", "ecliptic", "supergalactic"])

# astropy's names for the systems of FITS, VOTable and SIMBAD.
_SYSTEMS = {
    **dict.fromkeys(["icrs", "icrf", "c", "celestial", "equatorial"], "icrs"),
    **dict.fromkeys(["fk5", "eq_fk5"], "fk5"),
    **dict.fromkeys(["fk4", "eq_fk4"], "fk4"),
    **dict.fromkeys(["fk4-no-e", "fk4noeterms"], "fk4noeterms"),
    **dict.fromkeys(["g", "gal", "galactic", "galactic_ii"], "galactic"),
    **dict.fromkeys(["sgal", "supergalactic", "super_galactic"], "supergalactic"),
    **dict.fromkeys(["e", "ecl", "ecliptic", "ecl_fk5", "barycentricmeanecliptic"], "barycentricmeanecliptic"),
}
_YEAR = r"[BJ]?\d{4}(?:\.\d*)?"
_FIRST_FK5_YEAR = 1984  # FITS takes an earlier equinox for FK4
_LONGITUDES = {
    GALACTIC: re.compile(
        r"(?i)_?(g_?lon(g|gitude)?|gal(actic)?[_ ]?(l|lon|long|longitude)|l(ii)?)([\W_]+(deg|rad)\W*)?"
    ),
    ECLIPTIC: re.compile(r"(?i)_?(e_?lon|ecl(iptic)?[_ ]?lon(g|gitude)?)([\W_]+(deg|rad)\W*)?"),
    SUPERGALACTIC: re.compile(r"(?i)_?sgl(on)?([\W_]+(deg|rad)\W*)?"),
}
_SIMBAD_NAME = re.compile(rf"coord\d \((\w+),({_YEAR})/(\d+)")
_YEAR_IN_NAME = re.compile(r"(?i)icrs|2000|^_?(?:ra|alpha)[\W_]*(?:[hd]|deg)?[\W_]*B?(18\d\d|19[0-7]\d)(?!\d)|B(1950)")
_YEAR_IN_DESCRIPTION = re.compile(
    r"ICRS|J2000|(?:(?<!Ep=)(?<![Ee]poch[ =])\bB|\(|[Ee]q(?:uinox)?[ =]+|(?:[Aa]scension|\bRA),? )"
    r"(18\d\d|19[0-7]\d)(?:\.0)?(?=[),; ]|$)"
)


def in_header(header: Mapping[str, Any], system: str = "", equinox: str = "") -> Frame | None:
    """Return the frame that FITS keywords declare: the table's, or one column's if its own keywords are named."""
    keys = [system] if system else ["RADESYS", "RADECSYS", "COORDSYS"]
    name = next((str(header[key]).strip() for key in keys if header.get(key)), None)
    year = str(header.get(equinox or "EQUINOX") or "").strip()
    if not (year or equinox) and str(header.get("EPOCH")) in ("1950", "1950.0"):  # otherwise a date of observation
        year = "1950"
    year = year if re.fullmatch(_YEAR, year) else ""
    return Frame(name or _system_at(year), year or None) if name or year else None


def _system_at(equinox: str) -> str:
    is_old = equinox[0] == "B" or (equinox[0] != "J" and float(equinox) < _FIRST_FK5_YEAR)
    return "FK4" if is_old else "FK5"


def in_name(name: str) -> Frame | None:
    """Return the frame that the name of a longitude states, as GLON and RAB1950 do."""
    if found := _SIMBAD_NAME.match(name):
        return Frame(found[1], found[3], found[2])
    by_system = (frame for frame, pattern in _LONGITUDES.items() if pattern.fullmatch(name))
    return next(by_system, None) or _by_year(_YEAR_IN_NAME.search(name))


def in_column(field: pa.Field) -> Frame | None:
    """Return the frame that a longitude's name, UCD or description states."""
    about = field.metadata or {}
    ucd = about.get(b"ucd", b"").decode().lower()
    by_ucd = (frame for frame in _LONGITUDES if f"pos.{frame.system}." in ucd)
    description = about.get(b"description", b"").decode()
    return in_name(field.name) or next(by_ucd, None) or _by_year(_YEAR_IN_DESCRIPTION.search(description))


def _by_year(found: re.Match[str] | None) -> Frame | None:
    if found is None:
        return None
    return Frame("FK4", f"B{found[found.lastindex]}") if found.lastindex else ICRS


def is_same_system(one: Frame, other: Frame | None) -> bool:
    return other is not None and _SYSTEMS.get(one.system.lower()) == _SYSTEMS.get(other.system.lower())


def declared(frame: Frame, origin: str) -> Any:
    """Return astropy's frame for what a file declares, or None if there is nothing to convert.

    Archives label ICRS positions as FK5 J2000, so converting those would add an error of 0.03 arcseconds.
    """
    built = _built(frame)
    if built is None:
        raise ValidationError(
            f"{origin} declares the frame {str(frame)!r}, which acid cannot convert.",
            'Say what the coordinates are, with frame="icrs" for instance.',
        )
    return None if built.name == "icrs" or (built.name == "fk5" and built.equinox.jyear == 2000) else built


def requested(frame: Any) -> Any:
    """Return astropy's frame for the value of `frame=`, or None if there is nothing to convert."""
    from astropy.coordinates import BaseCoordinateFrame

    built = frame() if isinstance(frame, type) and issubclass(frame, BaseCoordinateFrame) else frame
    if isinstance(frame, str) and frame.strip():
        if re.fullmatch(_YEAR, text := frame.strip().upper()):
            built = _built(Frame(_system_at(text), text))
        elif found := re.fullmatch(rf"(\S+?)(?:[ ,]+({_YEAR}))?", text):
            built = _built(Frame(found[1], found[2]))
    if not isinstance(built, BaseCoordinateFrame):
        raise ValidationError(
            f"There is no frame {frame!r:.60}.",
            'Give "icrs", "fk5", "fk4", "galactic", "supergalactic" or "ecliptic", with an equinox if need be, '
            'as in "fk5 J1975", or one of astropy\'s frames.',
        )
    return None if built.name == "icrs" else built


def _built(frame: Frame) -> Any:
    from astropy.coordinates import frame_transform_graph

    if (name := _SYSTEMS.get(frame.system.lower())) is None:
        return None
    kind, times = frame_transform_graph.lookup_name(name), {}
    for key, year in (("equinox", frame.equinox), ("obstime", frame.epoch)):
        if year and key in kind.frame_attributes:
            if not re.fullmatch(_YEAR, year):
                return None
            times[key] = year if year[0] in "BJ" else ("B" if name.startswith("fk4") else "J") + year
    return kind(**times)


def to_icrs(longitude: Floats, latitude: Floats, frame: Any) -> tuple[Floats, Floats]:
    """All angles are in degrees. A row that lacks either coordinate gets NaN for both."""
    from astropy import coordinates, units

    known = np.isfinite(longitude) & np.isfinite(latitude)
    points = coordinates.UnitSphericalRepresentation(longitude[known] * units.deg, latitude[known] * units.deg)
    found = frame.realize_frame(points).transform_to(coordinates.ICRS())
    ra, dec = np.full((2, len(known)), np.nan)
    ra[known], dec[known] = found.ra.deg, found.dec.deg
    return ra, dec
