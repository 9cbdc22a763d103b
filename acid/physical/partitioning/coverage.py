"""Pixel pruning: from the terms of a filter, the sky outside which no row passes."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from itertools import chain, takewhile

import numpy as np
import pyarrow as pa

from acid.catalog.sources import TiledSource
from acid.columns import Position
from acid.plan.expr import Call, Column, Expr, Literal, ValueSet, comparison, is_call, terms_of, walk
from acid.plan.expr.nearness import as_centre, as_position, nearness
from acid.sky import healpix, ranges
from acid.sky.healpix import INDEX_TOLERANCE
from acid.sky.ranges import NOWHERE, SKY_END, Ranges
from acid.sky.regions import Cone, Region, around_box

_MOST_RANGES = 20_000  # finer outlines cost more to plan with than they save
_FILLED = 1.25  # times the area, that a much simpler outline may have
_MOST_ARMS = 2_000  # of an OR, likewise


def is_rounded(source: TiledSource) -> bool:
    """Return whether the coordinates are coarse enough to have left the pixels that they were indexed in."""
    return any(source.schema.field(name).type == pa.float32() for name in source.position or ())


def _region_test(term: Expr, position: Position | None) -> tuple[Region, bool] | None:
    """Return the region that a term tests this position against, and whether it wants the inside."""
    inside = not is_call(term, "not")
    test = term if inside else term.args[0]
    if isinstance(test, Call) and isinstance(test.option, Region):
        tested = tuple(arg.name for arg in test.args if isinstance(arg, Column))
        return (test.option, inside) if tested == position else None
    return None


def always_passes(term: Expr, source: TiledSource, tile: Ranges) -> bool:
    """Return whether a region term is true for the whole of a pixel."""
    if (found := _region_test(term, source.position)) is None or is_rounded(source):
        return False
    region, inside = found
    return ranges.covers(region.inner, *tile[0]) if inside else not len(ranges.overlaps(tile, region.outer)[0])


def region_bounds(terms: Sequence[Expr], position: Position | None) -> Iterator[Ranges]:
    """Yield sets of sky that each hold this position, for every row that passes the terms."""
    return _with_ors(partial(_regions, position=position), terms)


def of_rows(sky: Ranges, terms: Sequence[Expr], position: Position) -> Ranges:
    """Return the part of `sky`, or a little more, that can hold rows which pass the terms."""
    outline = ranges.coarsen(sky, _MOST_RANGES)
    if len(outline) < len(sky):  # rows that fill their field need no outline of its small holes
        rough = ranges.coarsen(outline, _MOST_RANGES // 20)
        outline = rough if ranges.square_degrees(rough) < _FILLED * ranges.square_degrees(outline) else outline
    return reduce(ranges.intersection, region_bounds(terms, position), outline)


def of_tiles(source: TiledSource, terms: Sequence[Expr]) -> Ranges:
    bounds = chain(_lookups(terms, source), _with_ors(partial(_stored_bounds, source=source), terms))
    return reduce(ranges.intersection, bounds, source.sky)


def _with_ors(bounds: Callable[[Sequence[Expr]], Iterator[Ranges]], terms: Sequence[Expr]) -> Iterator[Ranges]:
    """Yield the bounds of terms that all hold, and for each OR among them the union over its arms."""
    yield from (ranges.coarsen(bound, _MOST_RANGES) for bound in bounds(terms))
    for term in terms:
        if is_call(term, "or") and len(term.args) <= _MOST_ARMS:
            of_arms = list(takewhile(bool, (list(_with_ors(bounds, terms_of(arm))) for arm in term.args)))
            if len(of_arms) == len(term.args):
                yield ranges.coarsen(ranges.union(*(reduce(ranges.intersection, arm) for arm in of_arms)), _MOST_RANGES)


def near(sky: Ranges, other: Ranges, radius: float) -> Ranges:
    """Return the part of `sky` that may lie within `radius` of `other`."""
    shared = ranges.union(ranges.intersection(sky, other))
    apart = ranges.intersection(ranges.union(sky), ranges.complement(shared))
    if not len(apart):
        return sky
    radius += INDEX_TOLERANCE
    if len(other) > _MOST_RANGES:
        other = ranges.intersection(other, healpix.widen(apart, radius))
    return ranges.union(shared, ranges.intersection(apart, healpix.widen(ranges.union(other), radius)))


def _regions(terms: Sequence[Expr], position: Position | None) -> Iterator[Ranges]:
    for term in terms:
        if isinstance(term, Literal) and not term.value:
            yield NOWHERE
        elif close := nearness(term):
            for point, other in ((close.one, close.other), (close.other, close.one)):
                if position and as_position(point) == position and (centre := as_centre(other)):
                    yield Cone(*centre, close.radius).outer
        elif found := _region_test(term, position):
            yield found[0].outer if found[1] else ranges.complement(found[0].inner)


def _stored_bounds(terms: Sequence[Expr], source: TiledSource) -> Iterator[Ranges]:
    """Yield bounds from regions, and from ranges of the coordinates or the HEALPix column."""
    for bound in _regions(terms, source.position):
        yield healpix.widen(ranges.coarsen(bound, _MOST_RANGES), INDEX_TOLERANCE) if is_rounded(source) else bound
    if source.position:
        # An open end of RA stays open: `ra < 10` holds for half the sky, if that is stored as -180 to 0.
        box = (*_interval(terms, source.position.ra), *_interval(terms, source.position.dec))
        if any(map(math.isfinite, box)):
            yield around_box(*box)
    if source.healpix and any(map(math.isfinite, span := _interval(terms, source.healpix.name))):
        bits = ranges.shift(source.healpix.order)
        start, stop = (int(min(max(end, 0), SKY_END >> bits)) << bits for end in (span[0], span[1] + 1))
        yield np.array([[start, stop]]) if start < stop else NOWHERE


def _lookups(terms: Sequence[Expr], source: TiledSource) -> Iterator[Ranges]:
    """Yield bounds from index catalogs."""
    for term in terms:
        found = None
        if (compared := comparison(term)) and compared[1] == "=":
            found = source.locate(compared[0].name, pa.array([compared[2]], compared[0].type))
        elif isinstance(term, Call) and isinstance(term.option, ValueSet) and isinstance(term.args[0], Column):
            found = source.locate(term.args[0].name, term.option.values.drop_null())
        if found is not None:
            yield ranges.coarsen(found, _MOST_RANGES)


def _interval(terms: Sequence[Expr], name: str) -> tuple[float, float]:
    low, high = -math.inf, math.inf
    for subject, sign, value in filter(None, map(comparison, terms)):
        if subject.name == name:
            low = low if sign[0] == "<" else max(low, value)
            high = high if sign[0] == ">" else min(high, value)
    return low, high


def tests_a_region(term: Expr) -> bool:
    return any(isinstance(getattr(part, "option", None), Region) for part in walk(term))
