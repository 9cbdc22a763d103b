"""How much work each piece of sky holds, in bytes, with the pieces that are too large for a task cut smaller."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from acid.arrays import Floats, Ints, distinct, spread
from acid.catalog.hats.file_statistics import TILES_MEASURED, Sample
from acid.catalog.sources import TiledSource
from acid.io.filesystems import locations
from acid.physical.statistics.transfer import share_of_pages
from acid.sky import ranges
from acid.sky.ranges import NOWHERE, Ranges
from acid.tuning import tuning

_FILE_BYTES = 300_000  # opening a file takes as long as decoding this much
_PAIR_BYTES = 100  # of working memory, besides the pair's columns
_USUAL_PAGES = 64.0  # of a column in one file
_LEAST_SHARE = 1 / 4  # of a file to allow for, so that a task still fits if all of its rows lie in the wanted sky
Weights = tuple[Ranges, Floats]


class Match(Protocol):
    """A crossmatch, as something that multiplies rows."""

    @property
    def row_bytes(self) -> float: ...

    @property
    def partners(self) -> float: ...

    @property
    def may_meet_crowds(self) -> bool: ...

    def partners_at(self, places: Ints, sky: Ranges) -> Floats | float: ...


@dataclass(frozen=True)
class Load:
    """Some rows that are read by sky, and the crossmatches that will multiply them."""

    weigh: Callable[["Load", float, bool], Weights]  # given the most bytes of a piece, and whether the query is eager
    sky: Ranges  # that is wanted
    row_bytes: float  # with those of the columns that a join puts beside a row, or of the work of grouping it
    matches: tuple[Match, ...] = ()
    is_partner: bool = False  # its rows are only the right side of a match or join


def tiles_under(source: TiledSource, sky: Ranges) -> Ints:
    if len(sky) > len(source.sky):
        return np.flatnonzero(ranges.touches(source.sky, sky))
    return distinct(ranges.overlaps(sky, source.sky)[1])


def weigh_sample(load: Load, sample: Sample, most: float) -> Weights:
    """Weigh rows that can be cut anywhere."""
    starts, weights = _even_parts(sample, _row_weights(load, sample.places), most / 64)
    return np.column_stack([starts, starts + 1]), weights


def weigh_tiles(load: Load, source: TiledSource, sky: Ranges, most: float, eager: bool) -> Weights:
    chosen, row_bytes = tiles_under(source, sky), float(_weight(load, [match.partners for match in load.matches]))
    if not eager:  # a query that may stop at its first partition does not wait for the sizes of the rest
        source.statistics.ask_server(chosen, sky, most / row_bytes)
    heavy = source.rows / max(len(source.sky), 1) * row_bytes > most / 8
    tiles, rows = source.sky[chosen], source.statistics.rows(chosen, thorough=heavy)
    weights, is_local = rows * row_bytes, locations.is_local(source.tiles.root)
    # Learning where the rows of a large remote file are would fetch more than a query for a few of its pages does.
    # Local files count in full unless one task could hold them all.
    if source.healpix and not (is_local and weights.sum() > most):
        pages = rows / tuning().page_rows if is_local else np.full(len(tiles), _USUAL_PAGES)
        weights *= np.maximum(share_of_pages(sky, tiles, pages), _LEAST_SHARE)
    crowded = any(match.may_meet_crowds for match in load.matches)
    doubtful = np.arange(len(chosen)) if crowded else np.flatnonzero(weights > most)
    if 0 < len(doubtful) <= TILES_MEASURED:
        tiles, weights = _cut_by_rows(load, source, chosen, weights, doubtful, most)
    else:
        tiles, weights = _cut_by_area(tiles, weights, most, _finest(source))
    wanted = distinct(ranges.overlaps(sky, tiles)[1])
    return tiles[wanted], weights[wanted] + _FILE_BYTES


def _weight(load: Load, partners: list[Floats | float]) -> Floats:
    """Return the bytes that a row comes to. The size of a partition already allows for one partner."""
    total, copies = np.array(load.row_bytes), np.array(1.0)
    for match, count in zip(load.matches, partners, strict=True):
        total = total + copies * (count - 1) * (_PAIR_BYTES + match.row_bytes)
        copies = copies * count
    return total


def _row_weights(load: Load, places: Ints) -> Floats:
    partners = [match.partners_at(places, load.sky) for match in load.matches]
    return np.broadcast_to(_weight(load, partners), len(places))


def _finest(source: TiledSource) -> int:
    """Return the order down to which the catalog's rows can be told apart cheaply."""
    return source.healpix.order if source.healpix else ranges.MAX_ORDER if source.position else 0


def _even_parts(sample: Sample, row_weights: Floats, size: float) -> tuple[Ints, Floats]:
    """Return where runs of about `size` bytes start, and their bytes."""
    weights = sample.rows * row_weights
    first = np.unique((np.cumsum(weights) - weights) // size, return_index=True)[1]
    starts = np.unique(sample.places[first])
    return starts, np.bincount(np.searchsorted(starts, sample.places, "right") - 1, weights, len(starts)).astype(float)


def _cut_by_rows(
    load: Load, source: TiledSource, chosen: Ints, weights: Floats, doubtful: Ints, most: float
) -> tuple[Ranges, Floats]:
    """Look where the rows of the `doubtful` tiles are, since clusters are far from even."""
    samples = [source.statistics.sample(tile) for tile in chosen[doubtful].tolist()]
    row_weights = _row_weights(load, np.concatenate([sample.places for sample in samples]))
    tiles, loads = [NOWHERE, np.delete(source.sky[chosen], doubtful, axis=0)], [np.delete(weights, doubtful)]
    by_tile = np.split(row_weights, np.cumsum([len(sample.places) for sample in samples]))
    for (first, past), sample, own in zip(source.sky[chosen[doubtful]].tolist(), samples, by_tile, strict=False):
        starts, parts = _even_parts(sample, own, most)
        edges = np.array([first, *starts[1:], past])
        tiles.append(np.column_stack([edges[:-1], edges[1:]]))
        loads.append(parts if len(parts) else np.zeros(1))
    order = np.argsort(np.concatenate(tiles)[:, 0])
    return np.concatenate(tiles)[order], np.concatenate(loads)[order]


def _cut_by_area(tiles: Ranges, weights: Floats, most: float, finest: int) -> tuple[Ranges, Floats]:
    if not (weights > most).any():
        return tiles, weights
    spans = tiles[:, 1] - tiles[:, 0]
    wanted = 2 ** np.ceil(np.log2(np.maximum(weights / most, 1))).astype(np.int64)
    parts = np.minimum(wanted, np.maximum(spans >> ranges.shift(finest), 1))
    tile, part = spread(parts)
    width = (spans // parts)[tile]
    starts = tiles[tile, 0] + part * width
    return np.column_stack([starts, starts + width]), (weights / parts)[tile]
