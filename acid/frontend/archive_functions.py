"""The functions of ADQL, and those that the Gaia archive, Rubin's (SciSQL) and the IVOA add, in terms of acid's own."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, TypeAlias

import pyarrow as pa
from sqlglot import exp

from acid import datatypes
from acid.errors import ValidationError
from acid.frontend import adql
from acid.frontend.syntax import Text
from acid.plan.expr import Call, Column, Expr, Literal, astronomy, functions, literal, types
from acid.plan.expr.functions import call

if TYPE_CHECKING:
    from acid.frontend.expressions import Binder

Bind: TypeAlias = Callable[["Binder", Sequence[exp.Expr]], Expr]

_ZERO_POINTS = {"nanojansky": 31.4, "flux": -48.6}  # SciSQL's flux is in erg / (s cm2 Hz)
_HASHED_COLUMNS = 4
_CASTS = {
    "smallint": pa.int16(),
    "integer": pa.int32(),
    "bigint": pa.int64(),
    "real": pa.float32(),
    "double": pa.float64(),
    "char": pa.string(),
    "boolean": pa.bool_(),
}


def _of_values(build: Callable[..., Expr], *counts: int) -> Bind:
    def bind(binder: Binder, args: Sequence[exp.Expr]) -> Expr:
        if len(args) not in counts:
            raise ValidationError(f"This function takes {' or '.join(map(str, counts))} argument(s), not {len(args)}.")
        return build(*map(binder.bind, args))

    return bind


def _propagated_point(*args: Expr) -> Expr:
    if len(args) == 6:  # the IVOA's short form has no parallax or radial velocity
        args = (*args[:2], literal(0), *args[2:4], literal(0), *args[4:])
    return adql.as_point("ICRS", functions.propagated(0, args), functions.propagated(1, args))


def _if_then_else(binder: Binder, args: Sequence[exp.Expr]) -> Expr:
    """The Gaia archive also takes the condition as quoted text."""
    if len(args) not in (2, 3):
        raise ValidationError("IF_THEN_ELSE takes a condition and one or two values.")
    if args[0].is_string:
        text = Text(args[0].name, "adql" if binder.text.is_adql else None)
        text.archive_table = binder.text.archive_table
        if len(conditions := text.expressions()) != 1:
            raise ValidationError("IF_THEN_ELSE takes one condition.")
        test = replace(binder, text=text).bind(conditions[0])
    else:
        test = binder.bind(args[0])
    return functions.case([(test, binder.bind(args[1]))], binder.bind(args[2]) if args[2:] else literal(None))


def _epoch_prop(binder: Binder, args: Sequence[exp.Expr]) -> Expr:
    """The first six arguments may be wrapped in ASTROMETRIC_PARAMETERS(...)."""
    if args and isinstance(args[0], exp.Anonymous) and args[0].name.lower() == "astrometric_parameters":
        args = [*args[0].expressions, *args[1:]]
    return _of_values(lambda *values: functions.propagated(None, values), 8)(binder, args)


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
    "bit_and": _of_values(partial(call, "&"), 2),
    "bit_or": _of_values(partial(call, "|"), 2),
    # The IVOA's catalog of functions
    "ivo_healpix_index": adql.healpix_index,
    "ivo_healpix_center": _of_values(lambda *args: adql.as_point("ICRS", *functions.healpix_centre(*args)), 2),
    "ivo_epoch_prop_pos": _of_values(_propagated_point, 6, 8),
    "ivo_nocasematch": _of_values(partial(call, "ilike"), 2),
    "ivo_interval_overlaps": _of_values(_overlap, 4),
    # Gaia
    "epoch_prop_pos": _of_values(_propagated_point, 8),
    "epoch_prop": _epoch_prop,
    **{f"to_{name}": _of_values(partial(functions.convert, dtype=dtype), 1) for name, dtype in _CASTS.items()},
    "array_element": _of_values(partial(call, "list_element"), 2),
    "position": _of_values(lambda part, text: call("strpos", text, part), 2),
    "if_then_else": _if_then_else,
    # SciSQL
    "scisql_s2ptinbox": _of_values(_in_ranges, 6),
    "scisql_s2ptincpoly": adql.in_polygon,
    "scisql_s2ptincircle": _of_values(lambda *args: call("<=", call("distance", *args[:4]), args[4]), 5),
    "scisql_angsep": _of_values(partial(call, "distance"), 4),
    **{
        f"scisql_{name}": bind
        for unit, zero_point in _ZERO_POINTS.items()
        for name, bind in {
            f"{unit}toabmag": _of_values(partial(astronomy.flux_to_mag, zero_point=literal(zero_point)), 1),
            f"{unit}toabmagsigma": _of_values(astronomy.flux_to_mag_err, 2),
            f"abmagto{unit}": _of_values(partial(astronomy.mag_to_flux, zero_point=literal(zero_point)), 1),
            f"abmagto{unit}sigma": _of_values(partial(astronomy.mag_to_flux_err, zero_point=literal(zero_point)), 2),
        }.items()
    },
}
