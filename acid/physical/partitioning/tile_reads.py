"""Which files of a HATS catalog each partition reads, and the stages that add its margin rows."""

import math
import shlex
import uuid
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np

from acid.arrays import Ints, distinct
from acid.catalog.sources import TiledSource, Tiles
from acid.columns import OWN, ROW_ID
from acid.io.filesystems import locations
from acid.io.parquet.pin import Pin
from acid.kernels.scan import attach, extremes, margin_rows, read
from acid.kernels.scan.narrowing import Top
from acid.physical.partitioning.coverage import always_passes, is_rounded, tests_a_region
from acid.physical.partitioning.margin_plan import Assignment, MarginPlan, plan_margins, stays_inside
from acid.physical.partitioning.readers import Readers
from acid.physical.partitioning.sky import SkyPartitioning
from acid.physical.stage import Each, Gather, Resources, Stage
from acid.physical.statistics.costs import tiles_under
from acid.physical.statistics.transfer import fetched_bytes
from acid.plan.expr import Column, Expr, column, functions, is_call, literal, types
from acid.plan.nodes import Scan
from acid.plan.nodes.scan import DERIVED_COLUMNS
from acid.sky import healpix, ranges
from acid.sky.healpix import INDEX_TOLERANCE
from acid.sky.ranges import MAX_ORDER, Ranges
from acid.wording import counted, in_bytes

_CLIP_RANGES = 8
_WIDEST_OFFERED = 3600  # arcsec; a wider margin cache would repeat most of a deep survey
_EDGE_ORDER = 13  # its cells make a thin edge, and every published HEALPix column goes that deep
_PLACES_NAMED = 3
_MANY_MARGINS = 12
_FOOTERS_PER_TASK = 64


class TileReads:
    """`sky` holds all the rows that pass the scan's terms, and `row_bytes` is the size of one.

    The `deferred` columns are not read with the rows, but by `attach`.
    """

    _is_by_id = False  # whether an earlier pass names the rows to read

    def __init__(
        self,
        scan: Scan,
        sky: Ranges,
        row_bytes: float,
        partitioning: SkyPartitioning,
        resources: Resources,
        readers: Readers,
        began_ns: int,
        deferred: tuple[str, ...] = (),
        top: Top | None = None,
    ) -> None:
        assert isinstance(scan.source, TiledSource)
        self.scan, self.source, self.resources = scan, scan.source, resources
        self._sky, self.row_bytes, self._token = sky, row_bytes, uuid.uuid4().hex
        if partitioning.margin_radius is None:
            partitioning = replace(partitioning, sky=ranges.intersection(partitioning.sky, sky))
        self.partitioning, self._began_ns, self._readers = partitioning, began_ns, readers
        self.own = Assignment.of(*partitioning.pieces, self.source.sky).touching(self.source.sky, sky)
        self._tests_a_region = any(map(tests_a_region, scan.terms))
        columns = (*scan.columns, *[OWN] * partitioning.flags_own)
        names = {*columns, *scan.uses(), *(self.source.position or ()), *(self.source.healpix or ())[:1]}
        self._fields = {name: scan.stored_field(name) for name in names}
        root, index = self.source.tiles.root, self.index(MAX_ORDER)
        pin = Pin(began_ns, self.source.tiles.marker)
        self.reading = read.Reading(
            root, columns, self._fields, self.source.healpix, index, scan.limit, pin, top, readers.query
        )
        self._deferred, self._last_around = deferred, (-1, ranges.NOWHERE)
        self.margin_plan = None
        if partitioning.margin_radius is not None and not stays_inside(partitioning, self.own, self.source.sky):
            self.margin_plan = plan_margins(
                self.source, partitioning, self.own, sky, {*names, *deferred} - DERIVED_COLUMNS.keys()
            )
        self._count_readers(each_partition=False)

    def _count_readers(self, *, each_partition: bool) -> None:
        """The edges of the neighbouring files are read once, and their deferred columns by `each_partition`."""
        self._readers.add(self.source.tiles, self.own.with_repeats())
        if plan := self.margin_plan:
            self._readers.add(
                self.source.tiles, plan.neighbours.with_repeats() if each_partition else plan.neighbours.tiles()
            )
            if plan.margin:
                self._readers.add(plan.margin.tiles, plan.cached.with_repeats())

    def _leaf(self, tile: int, terms: tuple[Expr, ...] = ()) -> read.Leaf:
        return read.Leaf(self.source.tiles.path(tile), terms, tile, readers=self._readers.of(self.source.tiles, tile))

    def files(self) -> Iterator[tuple[Tiles, Ints]]:
        """Yield the tiles that are read, of the catalog and of its margin cache."""
        yield self.source.tiles, self.own.tiles()
        if plan := self.margin_plan:
            yield self.source.tiles, plan.neighbours.tiles()
            if plan.margin:
                yield plan.margin.tiles, plan.cached.tiles()

    @property
    def _rows(self) -> float:
        return self.source.rows * len(tiles_under(self.source, self._sky)) / max(len(self.source.sky), 1)

    def stage(self) -> Stage:
        name = self.source.name
        args = (self.reading, Each(self._leaves), Each(self._window))
        rows = self._rows
        stage = Stage(
            f"read_{name}",
            self.partitioning.partitions,
            read.read,
            args,
            self._place,
            self.partitioning.sizes,
            rows_read=rows,
            is_remote=not locations.is_local(self.source.tiles.root),
        )
        if self.margin_plan and len(self.margin_plan.neighbours.tiles()):
            stage = self._with_neighbours(stage, self.margin_plan.neighbours)
        if self.margin_plan and len(self.margin_plan.cached.tiles()):
            stage = self._with_margin(stage, self.margin_plan)
        return stage

    def fetch(self, ids: Stage) -> Stage:
        """Return a stage that reads only those rows of each partition that an earlier pass has named."""
        self._is_by_id = True
        return ids.then(f"fetch_{self.source.name}", read.fetch, self.reading, Each(self._leaves))

    def best_bounds(self, key: Column, highest: bool, count: int) -> Stage:
        """Return a stage that lists the most extreme of the bounds that the files' statistics give for a column."""
        tiles, each = self.own.tiles().tolist(), _FOOTERS_PER_TASK
        leaves = Each(lambda task: list(map(self._leaf, tiles[task * each : (task + 1) * each])))
        args = self.reading, leaves, key, highest, count
        return Stage(f"statistics_{self.source.name}", max(-(-len(tiles) // each), 1), extremes.best_bounds, args)

    def attach(self, rows: Stage, row_id: str, stored: Mapping[str, str], columns: tuple[str, ...]) -> Stage:
        """Return a stage that adds the deferred columns to rows that are still in the partitions that read them."""
        assert rows.partitions == self.partitioning.partitions
        plan, tiles = self.margin_plan, self.source.tiles
        self._count_readers(each_partition=True)
        fields = {name: self.scan.stored_field(name) for name in self._deferred}
        reading = replace(self.reading, columns=self._deferred, fields=fields)
        margin_root = plan.margin.tiles.root if plan and plan.margin else tiles.root

        def leaves(partition: int) -> list[read.Leaf]:
            numbers = [self.own[partition]]
            if plan:
                numbers += [plan.neighbours[partition], self._unread_surroundings(partition).numbers]
            return list(map(self._leaf, distinct(np.concatenate(numbers)).tolist()))

        spec = attach.Attaching(reading, margin_root, row_id, stored, columns)
        return rows.then(f"fetch_{self.source.name}", attach.attach, spec, Each(leaves), Each(self._margin_leaves))

    def index(self, order: int) -> Expr:
        """Return a row's order-29 pixel, right down to `order`. The stored one is what the tiling went by."""
        stored, position = self.source.healpix, self.source.position
        if stored and (stored.order >= order or not position):
            index = types.cast(column(self._fields[stored.name]), types.INT)
            bits = ranges.shift(stored.order)
            return functions.call("<<", index, literal(bits)) if bits else index
        if not position:
            return literal(None, types.INT)
        return functions.call("healpix", literal(MAX_ORDER), *(column(self._fields[name]) for name in position))

    def _terms(self, tile: int) -> tuple[Expr, ...]:
        if not self._tests_a_region:
            return self.scan.terms
        pixel = self.source.sky[tile : tile + 1]
        return tuple(term for term in self.scan.terms if not always_passes(term, self.source, pixel))

    def _leaves(self, partition: int) -> list[read.Leaf]:
        leaves = []
        for tile in self.own[partition].tolist():
            clip = self._clip(tile, partition)
            leaf = self._leaf(tile, (*clip, *self._terms(tile)))
            if (clip or self.scan.terms) and tile in self._giants:
                leaf = leaf._replace(slicing=self._token)
            if self.partitioning.flags_own:
                leaf = leaf._replace(own=functions.all_of(self._share(tile, partition) or [literal(True)]))
            leaves.append(leaf)
        return leaves

    @cached_property
    def _giants(self) -> set[int]:
        tiles = self.own.tiles()
        sizes = self.source.statistics.rows(tiles) * self.row_bytes
        return set(tiles[sizes > self.resources.partition_bytes].tolist())

    def _clip(self, tile: int, partition: int) -> tuple[Expr, ...]:
        """Return the test that keeps what a partition wants of a pixel that several partitions read."""
        if self.partitioning.margin_radius is None:
            return self._share(tile, partition)
        if tile not in self._giants or not self._is_shared(tile, partition):
            return ()
        wanted = ranges.intersection(self.partitioning.wanted_by(partition), self.source.sky[tile : tile + 1])
        return self._within(tile, ranges.coarsen(wanted, _CLIP_RANGES, _EDGE_ORDER).tolist(), _EDGE_ORDER)

    def _is_shared(self, tile: int, partition: int) -> bool:
        (first, past), (start, stop) = self.source.sky[tile].tolist(), self.partitioning.runs[partition].tolist()
        return bool(first < start or stop < past)

    def _share(self, tile: int, partition: int) -> tuple[Expr, ...]:
        """Return the test of whether the partition owns a row of this pixel, unless it owns them all."""
        if not self._is_shared(tile, partition):
            return ()
        return self._within(tile, [self.partitioning.runs[partition].tolist()], self.partitioning.finest_cut)

    def _within(self, tile: int, shares: list[list[int]], order: int) -> tuple[Expr, ...]:
        (first, past), index = self.source.sky[tile].tolist(), self.index(order)
        if is_rounded(self.source) and is_call(index, "healpix"):
            index = functions.healpix_within(index, first, past)

        def within(start: int, stop: int) -> Expr:
            # The end shares also take any row whose index is null or strays outside the pixel.
            tests = [functions.call(">=", index, literal(start))] if start > first else []
            tests += [functions.call("<", index, literal(stop))] if stop < past else []
            inside = functions.all_of(tests or [literal(True)])
            return inside if start > first else functions.call("or", inside, functions.call("is_null", index))

        tests = [within(start, stop) for start, stop in shares if start < past and stop > first]
        return (functions.call("or", *tests) if len(tests) > 1 else tests[0],)

    def _window(self, partition: int) -> Ranges | None:
        """Return the sky that a row's stored HEALPix index must be in, or None if whole pixels are wanted."""
        if self._wants_whole_tiles(partition):
            return None
        window, stored = self._sky_around(partition), self.source.healpix
        if self.partitioning.margin_radius is not None or not stored or stored.order < self.partitioning.finest_cut:
            return window
        # A pixel is shared out by that very index, so nothing past a cut inside one is wanted.
        run = self.partitioning.runs[partition]
        inside = ranges.contains(self.source.sky[self.own[partition]] + np.array([1, 0]), run)
        return ranges.intersection(window, np.where(inside, run, ranges.WHOLE_SKY))

    def _wants_whole_tiles(self, partition: int) -> bool:
        tiles = self.source.sky[self.own[partition]]
        return bool(
            np.diff(ranges.intersection(self.partitioning.pieces_of(partition), tiles)).sum() == np.diff(tiles).sum()
        )

    def _surroundings_of(self, partition: int) -> tuple[Ranges, Ints]:
        around, piece = self.partitioning.surroundings
        start, stop = np.searchsorted(piece, np.searchsorted(self.partitioning.pieces[1], [partition, partition + 1]))
        return around[start:stop], piece[start:stop]

    def _sky_around(self, partition: int) -> Ranges:
        """A task's arguments are made one after another, so the last partition's is kept."""
        if (last := self._last_around)[0] != partition:
            self._last_around = last = partition, ranges.union(self._surroundings_of(partition)[0])
        return last[1]

    @cached_property
    def _wanted(self) -> Ranges:
        """The sky that any partition wants rows from."""
        return ranges.union(self.partitioning.surroundings[0])

    @cached_property
    def wants_little(self) -> bool:
        """Whether the partitions want only parts of the pixels that they read."""
        tiles = self.source.sky[self.own.tiles()]
        return bool(np.diff(ranges.intersection(self.partitioning.sky, tiles)).sum() < np.diff(tiles).sum())

    def _place(self, partition: int) -> str:
        pixels = [
            "Norder={}/Npix={}".format(*self.source.tiles.pixel(tile))
            for tile in self.own[partition][: _PLACES_NAMED + 1]
        ]
        more = f" and {len(self.own[partition]) - _PLACES_NAMED} more" if len(pixels) > _PLACES_NAMED else ""
        return f"{self.source.name}, pixel {', '.join(pixels[:_PLACES_NAMED])}{more}" if pixels else ""

    def _with_neighbours(self, stage: Stage, neighbours: Assignment) -> Stage:
        """Add the edge rows of the neighbouring files. Each is read once more, however many partitions want it."""
        source, tiles = self.source, neighbours.tiles()
        cell_order = min(healpix.order_wider_than(self.partitioning.reach), _EDGE_ORDER)
        per_task = max(1, int(self.resources.partition_bytes / 16 / (self._rows * self.row_bytes / len(tiles) + 1)))
        index = self.index(cell_order)

        def edge_leaves(task: int) -> list[read.Leaf]:
            return [
                self._leaf(
                    tile, (functions.on_border(index, source.tiles.pixel(tile)[0], cell_order), *self._terms(tile))
                )
                for tile in tiles[task * per_task : (task + 1) * per_task].tolist()
            ]

        def window(task: int) -> Ranges | None:
            if not (source.healpix and self.wants_little):
                return None
            near = healpix.widen(
                ranges.union(source.sky[tiles[task * per_task : (task + 1) * per_task]]), INDEX_TOLERANCE
            )
            return ranges.intersection(self._wanted, near)

        args = (self.reading, Each(edge_leaves), Each(window))
        edges = Stage(f"margin_rows_{source.name}", -(-len(tiles) // per_task), margin_rows.read_each, args)
        tasks = Gather(
            edges, lambda partition: distinct(np.searchsorted(tiles, neighbours[partition]) // per_task).tolist()
        )
        paths = Each(lambda partition: [source.tiles.path(tile) for tile in neighbours[partition].tolist()])
        return stage.then(f"add_margin_rows_{source.name}", margin_rows.with_neighbours, tasks, paths)

    def _with_margin(self, stage: Stage, plan: MarginPlan) -> Stage:
        assert plan.margin and self.source.position
        tiles, sky = plan.margin.tiles, self.source.sky
        smallest = int(np.diff(sky).min(initial=4**MAX_ORDER))
        finest, _ = ranges.pixel_of(0, smallest)
        spec = margin_rows.MarginReading(
            self.reading,
            tiles.root,
            Pin(self._began_ns, tiles.marker),
            self.scan.terms,
            self.source.position,
            self.index(finest),
        )
        leaves = Each(self._margin_leaves)

        def already(partition: int) -> Ranges:
            return ranges.union(
                sky[self.own[partition]], sky[plan.neighbours[partition]], plan.voids[plan.beside[partition]]
            )

        around = Each(self._unread_surroundings) if ROW_ID in self.scan.columns else None
        return stage.then(f"margin_{self.source.name}", margin_rows.with_margin, spec, leaves, Each(already), around)

    def _margin_leaves(self, partition: int) -> list[read.Leaf]:
        """Return a partition's margin files, numbered below zero to keep their row ids apart from the catalog's."""
        if not (self.margin_plan and self.margin_plan.margin):
            return []
        tiles, chosen = self.margin_plan.margin.tiles, self._outward(self.margin_plan, partition)
        return [
            read.Leaf(tiles.path(tile), tile=tile - len(tiles.sky), readers=self._readers.of(tiles, tile))
            for tile in chosen.tolist()
        ]

    def _unread_surroundings(self, partition: int) -> margin_rows.Surroundings:
        sky, tiles, stored = self._sky_around(partition), self.source.tiles, self.source.healpix
        numbers = np.setdiff1d(tiles_under(self.source, sky), self.own[partition], assume_unique=True)
        sky = ranges.in_cells(sky, stored.order) if stored and stored.order < MAX_ORDER else sky
        return margin_rows.Surroundings(sky, replace(tiles, sky=tiles.sky[numbers]), numbers)

    def _outward(self, plan: MarginPlan, partition: int) -> Ints:
        """Return a partition's margin tiles, less those that can add no row near the sky that it wants."""
        assert plan.margin
        cached, outside = plan.cached[partition], ranges.complement(self.source.sky[self.own[partition]])
        if not self._wants_whole_tiles(partition):
            around, piece = self._surroundings_of(partition)
            at_a_border = self.partitioning.pieces[0][piece[ranges.overlaps(around, outside)[0]]]
            cached = cached[distinct(ranges.overlaps(at_a_border, plan.margin.tiles.sky[cached])[1])]
        if len(cached) < _MANY_MARGINS:
            return cached
        around, tile = healpix.surroundings(plan.margin.tiles.sky[cached], self.partitioning.reach)
        return cached[distinct(tile[ranges.overlaps(around, outside)[0]])]

    def notes(self) -> list[str]:
        """Return the lines for `explain`."""
        read_here, source = len(self.own.tiles()), self.source
        size = read_here * source.rows / max(len(source.sky), 1) * self.row_bytes
        notes = [f"pixels: {read_here:,} of {len(source.sky):,}, about {in_bytes(size)} decoded", *self._download()]
        if not self.margin_plan:
            return notes + ["margin rows: none is needed"] * (self.partitioning.margin_radius is not None)
        notes += [
            f"passed over: the margin cache {name}, because {why}" for name, why in self.margin_plan.passed_over.items()
        ]
        margin = self.margin_plan.margin
        neighbours = counted(len(self.margin_plan.neighbours.tiles()), "neighbouring pixel")
        if margin:
            beyond = f", and from {neighbours} where it has no file" if len(self.margin_plan.neighbours.tiles()) else ""
            return [*notes, f"margin rows: from the cache {margin.name} ({margin.radius:g} arcsec){beyond}"]
        line = f"margin rows: from {neighbours}, each read once more"
        if not self.partitioning.use_margins:
            return [*notes, f"{line}; this kind of match cannot use a margin cache"]
        why = "no margin cache can be used" if self.margin_plan.passed_over else "there is no margin cache"
        return [*notes, f"{line}; {why}", *self._how_to_build_a_margin()]

    def _how_to_build_a_margin(self) -> Iterator[str]:
        """Yield the command for a margin cache that is wide enough, if that is worth building."""
        radius, path = math.ceil(self.partitioning.margin_radius or 1), self.source.path
        if radius > _WIDEST_OFFERED:
            return
        command = f"to build one: acid hats build-margin {shlex.quote(locations.printable(path))} --radius {radius}"
        yield command if locations.is_local(path) else f"{command} --output DIR, and register DIR as neighbor_path"

    def _download(self) -> Iterator[str]:
        """Yield the estimate of a remote scan's bytes. Filters, limits and late fetches can only lower it."""
        scan, source = self.scan, self.source
        if locations.is_local(source.tiles.root):
            return
        tiles, sky = self.own.tiles(), self.partitioning.sky
        if self.partitioning.margin_radius is not None:
            sky = self._wanted
        if self.margin_plan:
            tiles = distinct(np.append(tiles, self.margin_plan.neighbours.tiles()))
        names = {*scan.columns, *scan.uses(), *((source.healpix or ())[:1] if self.wants_little else ())}
        if (size := fetched_bytes(source, tiles, sky, names)) is None:
            return
        size += len(tiles) * self.reading.opening(self.wants_little or bool(scan.terms), len(tiles)).tail
        is_bound = self._is_by_id or scan.limit is not None or not all(map(tests_a_region, scan.terms))
        later = fetched_bytes(source, tiles, sky, self._deferred) if self._deferred else None
        more = f", and then up to {in_bytes(later)} for the rows that are left" if later else ""
        yield f"to fetch: {'up to' if is_bound else 'about'} {in_bytes(size)}{more}"
