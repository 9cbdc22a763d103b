"""The functions of ADQL, and those that Rubin's archive (SciSQL) and the IVOA add, in terms of acid's own."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, TypeAlias

from sqlglot import exp

from acid import datatypes
from acid.errors import ValidationError
from acid.frontend import adql
from acid.plan.expr import Call, Column, Expr, Literal, astronomy, functions, literal, types
from acid.plan.expr.functions import call

if TYPE_CHECKING:
    from acid.frontend.expressions import Binder

Bind: TypeAlias = Callable[["Binder", Sequence[exp.Expr]], Expr]

_ZERO_POINTS = {"nanojansky": 31.4, "flux": -48.6}  # SciSQL's flux is in erg / (s cm2 Hz)
_HASHED_COLUMNS = 4


def of_values(build: Callable[..., Expr], *counts: int) -> Bind:
    def bind(binder: Binder, args: Sequence[exp.Expr]) -> Expr:
        if len(args) not in counts:
            raise ValidationError(f"This function takes {' or '.join(map(str, counts))} argument(s), not {len(args)}.")
        return build(*map(binder.bind, args))

    return bind


def _in_ranges(ra: Expr, dec: Expr, ra_min: Expr, dec_min: Expr, ra_max: Expr, dec_max: Expr) -> Expr:
    """SciSQL's box is a range of each coordinate. That of RA may wrap through zero."""

    def east_of_start(angle: Expr) -> Expr:
        return call("%", call("+", call("-", angle, ra_min), literal(720)), literal(360))

    is_whole = call(">=", call("-", ra_max, ra_min), literal(360))
    in_ra = call("or", is_whole, call("<=", east_of_start(ra), east_of_start(ra_max)))
    return call("and", call(">=", dec, dec_min), call("<=", dec, dec_max), in_ra)


def _overlap(low: Expr, high: Expr, other_low: Expr, other_high: Expr) -> Expr:
    return call("and", call(">=", high, other_low), call(">=", other_high, low))


def random(binder: Binder, node: exp.Anonymous) -> Expr:
    """Hash the position and first columns of each table, as `sample` does, so that a query still has one answer."""
    seed = binder.bind(node.expressions[0]) if node.expressions else literal(0)
    if node.expressions[1:] or not (isinstance(seed, Literal) and type(seed.value) is int):
        raise ValidationError("RAND takes no argument, or a constant integer as its seed.")
    scope, names = binder.scope, []
    for table in scope.tables:
        flat = [name for name in table.shown if datatypes.is_flat(scope.schema[name].type)]
        names += [name for name in (*(table.position or ()), *flat[:_HASHED_COLUMNS]) if name in scope.schema]
    if not names:
        raise ValidationError("RAND needs a table with a position, or with a column that is not a list.")
    # Each RAND in a query draws other numbers.
    place = next(at for at, other in enumerate(node.root().find_all(exp.Anonymous)) if other is node)
    columns = tuple(types.flat(scope.flat(name)) for name in dict.fromkeys(names))
    bits = Call(types.INT, columns, "row_hash", (seed.value % 2**40 << 20) + place)
    return call("/", call(">>", bits, literal(10)), literal(2.0**53))


def _in_unit(binder: Binder, args: Sequence[exp.Expr]) -> Expr:
    from astropy.units import Unit

    value, wanted = map(binder.bind, args) if len(args) == 2 else (None, None)
    unit = (binder.scope.schema[value.name].metadata or {}).get(b"unit") if isinstance(value, Column) else None
    if not (value and unit and isinstance(wanted, Literal) and isinstance(wanted.value, str)):
        raise ValidationError("IN_UNIT takes a column that has a unit, and a unit in single quotes.")
    try:
        return call("*", value, literal(float(Unit(unit.decode()).to(wanted.value))))
    except (ValueError, TypeError):
        raise ValidationError(f"Cannot convert {value} from {unit.decode()} to {wanted}.") from None


FUNCTIONS: dict[str, Bind] = {
    # ADQL
    "intersects": adql.intersects,
    "coord1": partial(adql.coordinate, 0),
    "coord2": partial(adql.coordinate, 1),
    "coordsys": adql.coordsys,
    "centroid": adql.centroid,
    "area": adql.area,
    "in_unit": _in_unit,
    "bit_and": of_values(partial(call, "&"), 2),
    "bit_or": of_values(partial(call, "|"), 2),
    # The IVOA's catalog of functions
    "ivo_healpix_index": adql.healpix_index,
    "ivo_healpix_center": of_values(lambda *args: adql.as_point("ICRS", *functions.healpix_centre(*args)), 2),
    "ivo_nocasematch": of_values(partial(call, "ilike"), 2),
    "ivo_interval_overlaps": of_values(_overlap, 4),
    # SciSQL
    "scisql_s2ptinbox": of_values(_in_ranges, 6),
    "scisql_s2ptincpoly": adql.in_polygon,
    "scisql_s2ptincircle": of_values(lambda *args: call("<=", call("distance", *args[:4]), args[4]), 5),
    "scisql_angsep": of_values(partial(call, "distance"), 4),
    **{
        f"scisql_{name}": bind
        for unit, zero_point in _ZERO_POINTS.items()
        for name, bind in {
            f"{unit}toabmag": of_values(partial(astronomy.flux_to_mag, zero_point=literal(zero_point)), 1),
            f"{unit}toabmagsigma": of_values(astronomy.flux_to_mag_err, 2),
            f"abmagto{unit}": of_values(partial(astronomy.mag_to_flux, zero_point=literal(zero_point)), 1),
            f"abmagto{unit}sigma": of_values(partial(astronomy.mag_to_flux_err, zero_point=literal(zero_point)), 2),
        }.items()
    },
}
