"""What the readers and writers that call astropy share. They import astropy's modules on use, for each is slow."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import Any

import pyarrow as pa
from astropy import units

from acid.errors import warn

# Spellings from before the standards, which astropy does not know or keep.
_OLD_UNITS = {
    spelling: unit
    for unit, spellings in {
        "deg": "deg degs degree degrees",
        "rad": "rad radian radians",
        "arcmin": "arcmin arcmins arcminute arcminutes",
        "arcsec": "arcsec arcsecs arcsecond arcseconds",
        "mag": "mag mags magnitude magnitudes",
        "s": "sec secs second seconds",
        "d": "day days",
        "yr": "yr year years",
        "mas": "mas",
        "Jy": "jy jansky janskys",
        "nmgy": "nanomaggy nanomaggies",
        "Hz": "hz",
        "K": "kelvin kelvins",
        "erg": "erg ergs",
        "ct": "count counts",
        "pix": "pix pixel pixels",
        **{unit: unit.lower() for unit in ("km", "cm", "pc", "kpc", "beam")},
        "Angstrom": "angstrom angstroms",
        "dex": "[-] [---] dex(---)",  # astropy prints CDS's as the last, which it cannot read back
    }.items()
    for spelling in spellings.split()
}


@contextmanager
def quietly() -> Iterator[None]:
    """Most real files bend their standard, with a unit of their own say, and astropy warns of each case."""
    from astropy.utils.exceptions import AstropyWarning

    with warnings.catch_warnings(action="ignore", category=AstropyWarning):
        yield


@lru_cache(1024)
def unit_text(written: str, standard: str = "generic") -> str:
    """Return a unit as astropy prints it. A unit that no standard knows stays as it was written."""
    if known := _OLD_UNITS.get(written.lower()):
        return known
    for each in (standard, "generic", "cds", "vounit", "ogip"):
        # VOUnits reads any unknown word as a new unit, with a warning.
        with suppress(ValueError, TypeError, Warning), warnings.catch_warnings(action="error"):
            return str(units.Unit(written, format=each))
    with suppress(KeyError, ValueError):  # old spellings in a product, where S is no siemens: KM/S, or counts/sec
        return str(units.Unit(re.sub("[A-Za-z]+", lambda word: (_OLD_UNITS | {"s": "s"})[word[0].lower()], written)))
    return written


def is_unit(written: str) -> bool:
    """astropy would also take a quantity, such as 12h, for a unit."""
    return written[0].isalpha() and not isinstance(
        units.Unit(unit_text(written), parse_strict="silent"), units.UnrecognizedUnit
    )


def described(name: str, dtype: pa.DataType, unit: Any = None, standard: str = "generic", **about: Any) -> pa.Field:
    """Return a field that carries its unit, and whatever else is known `about` it."""
    if unit is not None:
        standard = standard if isinstance(unit, str | units.UnrecognizedUnit) else "generic"
        unit = unit_text(str(unit).strip(), standard) if str(unit).strip("- ") else None
    metadata = {key: str(value) for key, value in {"unit": unit, **about}.items() if value is not None and str(value)}
    return pa.field(name, dtype, metadata=metadata or None)


def table_of(columns: list[tuple[pa.Field, Any]]) -> pa.Table:
    fields = [field.with_type(values.type) for field, values in columns]
    return pa.Table.from_arrays([values for _, values in columns], schema=pa.schema(fields))


def warn_cut_short(origin: str) -> None:
    warn(f"{origin} was cut short (OVERFLOW): the archive truncated the result at its row limit.")
