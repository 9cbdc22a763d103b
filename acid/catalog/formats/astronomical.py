"""FITS, VOTable, ECSV and IPAC, through astropy. Its readers are imported on use: each takes a while."""

import io
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from acid.catalog.sources import Position


@contextmanager
def quietly() -> Iterator[None]:
    """Most real files bend their standard, with a unit of their own say, and astropy warns of each case."""
    from astropy.utils.exceptions import AstropyWarning

    with warnings.catch_warnings(action="ignore", category=AstropyWarning):
        yield


def read_fits(data: bytes, position: Position | None) -> Any:
    from astropy.io import fits
    from astropy.table import Table

    with quietly(), fits.open(io.BytesIO(data), character_as_bytes=True) as parts:
        tables = [(part, part.columns.names) for part in parts if isinstance(part, fits.BinTableHDU | fits.TableHDU)]
        return Table.read(_chosen(tables, position), unit_parse_strict="silent", strip_spaces=True)


def read_votable(data: bytes, position: Position | None) -> Any:
    from astropy.io import votable

    with quietly():
        parts = votable.parse(io.BytesIO(data), verify="ignore").iter_tables()
        tables = [(part, [field.name for field in part.fields]) for part in parts]
        return _chosen(tables, position).to_table(use_names_over_ids=True)


def read_text(text: str, kind: str) -> Any:
    from astropy.io import ascii

    with quietly():
        return ascii.read(text.strip("\n").split("\n"), format=kind, guess=False)


def _chosen(tables: Iterable[tuple[Any, list[str]]], position: Position | None) -> Any:
    """The first table that has the position columns, or else the first."""
    wanted = {name.lower() for name in position or ()}
    ranked = sorted(tables, key=lambda table: not wanted <= {name.lower() for name in table[1]})
    if not ranked:
        raise ValueError("it holds no table")
    return ranked[0][0]
