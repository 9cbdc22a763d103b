"""MOCs from mocpy, and from files."""

import io

import numpy as np
from mocpy import MOC
from upath import UPath

from acid.catalog import storage
from acid.errors import RegistryError
from acid.sky import ranges
from acid.sky.regions import Moc


def from_mocpy(name: str, moc: MOC) -> Moc:
    return Moc(name, ranges.union(np.asarray(moc.to_depth29_ranges, np.int64).reshape(-1, 2)))


def from_file(name: str, path: UPath) -> Moc:
    """FITS, or the JSON or ASCII form if the suffix says so."""
    try:
        if path.suffix.lower() in (".json", ".txt", ".ascii"):
            moc = MOC.from_string(
                path.read_text("utf-8-sig"), format="json" if path.suffix.lower() == ".json" else "ascii"
            )
        else:
            with path.open("rb") as stream:
                moc = MOC.from_fits(io.BytesIO(stream.read()))
    except (OSError, ValueError) as error:
        raise RegistryError(f"Cannot read {storage.printable(path)} as a MOC: {error}") from None
    return from_mocpy(name, moc)
