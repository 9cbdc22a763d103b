"""The verbs that read rows, and keep, multiply or remake them one at a time."""

import math
from collections.abc import Sequence
from numbers import Real

import pyarrow as pa

from acid import datatypes
from acid.catalog.sources import Source
from acid.columns import HEALPIX_29, ROW_ID, SKY_ORDER
from acid.errors import ValidationError
from acid.plan.expr import Call, Expr, SortKey, functions, literal, terms_of, types
from acid.plan.expr.aggregates import MANY_ROWS, forbid
from acid.plan.expr.user_code import UserCode
from acid.plan.nodes import Filter, MapPartitions, Scan
from acid.plan.nodes.scan import DERIVED_COLUMNS
from acid.plan.relation import Origin, Relation, internal_name
from acid.plan.verbs.order import limit, row_count, sort
from acid.sky.ranges import MAX_ORDER

_SAMPLED_BY = 4  # columns


def scan(source: Source, alias: str) -> Relation:
    names = source.schema.names
    if reserved := DERIVED_COLUMNS.keys() & set(names):
        raise ValidationError(f"acid keeps the column name {min(reserved)!r} for itself.", "Rename that column.")
    shown = tuple(name for name in names if name != HEALPIX_29)
    node = Scan(source, (*names, ROW_ID, *[SKY_ORDER] * bool(source.position)))
    rows = Relation(node, shown, alias, Origin(source, 1))
    if source.is_tiled and source.position and HEALPIX_29 not in names:
        index = functions.call("healpix", literal(MAX_ORDER), *rows.coordinates(HEALPIX_29))
        return rows.project({**rows.items(), HEALPIX_29: index}, shown)
    return rows


def row_condition(condition: Expr) -> Expr:
    forbid(MANY_ROWS, "a filter", condition)
    return types.condition(condition)


def where(rows: Relation, condition: Expr) -> Relation:
    return rows.then(Filter(rows.node, terms_of(row_condition(condition))))


def sample(rows: Relation, fraction: float, seed: int) -> Relation:
    if isinstance(fraction, bool) or not isinstance(fraction, Real) or not 0 <= float(fraction) <= 1:
        hint = f"For a number of rows, write sample(n={fraction})." if type(fraction) is int and fraction > 1 else None
        raise ValidationError(f"The fraction to sample must be from 0 to 1, not {fraction!r}.", hint)
    highest = (math.ceil(float(fraction) * 2**53) << 10) - 1
    return where(rows, functions.call("<=", _row_hash(rows, seed, _SAMPLED_BY), literal(highest)))


def sample_rows(rows: Relation, count: int, seed: int) -> Relation:
    """Keep the rows with the lowest hashes. Any order that they had is restored."""
    ordering = rows.properties.ordering
    # The rows that a join or explode makes of one row agree in their first columns, and would be drawn together.
    columns = None if len(rows.properties.identity) > rows.origin.width else _SAMPLED_BY
    chosen = limit(sort(rows, [SortKey(_row_hash(rows, seed, columns))]), row_count(count, "n"))
    return sort(chosen, ordering) if ordering else chosen


def _row_hash(rows: Relation, seed: int, columns: int | None) -> Expr:
    """Hash a row's position and first `columns` to 63 bits, so that a sample is the same in every tiling."""
    flat = [name for name in rows.columns if datatypes.is_flat(rows.node.schema[name].type)]
    names = dict.fromkeys([*rows.position, *flat[:columns]] if rows.position else flat)
    if not names:
        raise ValidationError("sample() needs a position, or a column that is not a list.")
    return Call(types.INT, tuple(map(types.flat, rows.items(names).values())), "row_hash", row_count(seed, "seed"))


def map_partitions(
    rows: Relation, code: UserCode, columns: Sequence[str], output: pa.Schema, *, moves_rows: bool | None
) -> Relation:
    """Replace the rows by a function's. The new ones have a position if it returns the coordinate columns."""
    position = rows.position if rows.position and set(rows.position) <= set(output.names) else None
    digest, serial = (internal_name(name, output.names) for name in ("digest", "serial"))
    node = MapPartitions(rows.in_order().node, code, tuple(columns), output, position, digest, serial, moves_rows)
    return rows.then(node, output.names, new_rows=True)
