"""Adding rows to a stored collection. Only the files that they change are written; the sink keeps the others."""

import posixpath
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from acid import datatypes
from acid.arrays import Ints
from acid.catalog.hats import index_catalog, margin_checks, sky_map
from acid.catalog.hats.margins import BUILT_FROM
from acid.catalog.hats.source import HatsSource
from acid.catalog.reading import reading
from acid.catalog.sources import Margin, Tiles
from acid.columns import HEALPIX_29, HealpixColumn
from acid.errors import OutputError, ValidationError, match_name
from acid.io.filesystems import locations, storage
from acid.io.parquet import files as parquet
from acid.io.parquet.encoding import leaf_columns
from acid.physical.planner import Planner
from acid.physical.stage import Each, Stage
from acid.plan import verbs
from acid.plan.nodes import Node, Scan
from acid.plan.relation import Relation
from acid.plan.verbs.stored import stored, with_coordinates
from acid.sky import healpix, ranges
from acid.sky.ranges import MAX_ORDER, NOWHERE, Ranges
from acid.wording import listed
from acid.write import append_tasks, collection, index, stages
from acid.write.append_tasks import StoredPixel
from acid.write.contents import Contents, counts_in
from acid.write.destination import Destination, shown
from acid.write.hats_writer import SUFFIX
from acid.write.job import WriteJob
from acid.write.leaves import POINT_MAP_ORDER, Layout
from acid.write.margins import StoredRows
from acid.write.parts import Directory, Part
from acid.write.stages import among

_OUTDATED = ("skymap_alt_orders", "hats_max_bytes")  # properties that an append would make untrue


class Appended(Contents):
    """A stored collection, and the rows of a query.

    A margin or an index is brought up to date if it records that it was built from this version of the catalog.
    Any other is built again.
    """

    def __init__(self, rows: Relation, destination: Destination, root: Directory) -> None:
        self._root = locations.locate(root)
        self._source = source = HatsSource(self._root)
        listing = collection.collection_at(root)
        self.schema = pa.schema(Scan(source, tuple(source.schema.names)).fields())
        self._check_layout(listing)
        self._map = self._stored_counts()
        self.plan, self.position = stored(_in_columns_of(source, rows))
        self.name = listing.hats_primary_table_url
        earlier = collection.as_dict(collection.in_full(source.properties))
        self.properties = {k: v for k, v in earlier.items() if k not in _OUTDATED}
        self.collection_properties = collection.as_dict(listing)
        tables = {name: self._side_table(name) for name in collection.members(listing)[1:]}
        self.margins = {name: tables[name].margin_threshold for name in listing.all_margins or ()}
        self.indexes = {}
        for column, name in (listing.all_indexes or {}).items():
            self.indexes[index.key_field(self.schema, column).name] = name
        self._current_margins = {margin.name: margin for margin in source.margins() if self._is_current(margin)}
        self._current_indexes = {
            column for column, name in self.indexes.items() if getattr(tables[name], BUILT_FROM, None) == source.digest
        }
        self.add_side_tables(None if destination.is_default_margin else destination.radius, destination.indexes)
        self.version = [source.digest, [[name, name in self._current_margins] for name in self.margins]]
        self._appended = self._replaced = NOWHERE  # the sky of the new rows, and the stored pixels that they fall in
        self._builds_a_margin = bool(self.margins.keys() - self._current_margins.keys())
        self._touched: dict[tuple[int, ...], StoredPixel] = {}  # by their sky, the pixels that spools may have rows for

    def _refusal(self, reason: str) -> OutputError:
        return OutputError(
            f"Cannot append to {shown(self._root)}: {reason}.",
            "Save it once with acid, as in acid.open(path).save(path, overwrite=True), and then append.",
        )

    def _check_layout(self, listing: Any) -> None:
        source = self._source
        if not listing:
            raise self._refusal("it is a single table, and only a collection can change with its margins in one step")
        names = collection.members(listing)
        if any(name != collection.member_name(name) for name in names) or listing.all_extensions:
            raise self._refusal("its collection has extensions, or tables that are not directly inside it")
        if source.healpix != HealpixColumn(HEALPIX_29, MAX_ORDER) or self.schema.names[0] != HEALPIX_29:
            raise self._refusal(f"its first column is not {HEALPIX_29}")
        if narrow := [field.name for field in self.schema if field.type != datatypes.with_wide_codes(field.type)]:
            raise self._refusal(f"the codes of its categorical column {narrow[0]!r} may have no room for new values")
        columns = source.tiles.each_file(lambda _, file: list(file.schema), range(min(len(source.sky), 1)))
        if source.tiles.suffix != SUFFIX or any(found != leaf_columns(self.schema) for found in columns):
            raise self._refusal("its files are not laid out as acid writes them")

    def _stored_counts(self) -> Ints:
        found = sky_map.read(self._source.tiles.root)
        if not found or found.order < POINT_MAP_ORDER or found.rows.sum() != self._source.properties.total_rows:
            raise self._refusal("it has no map of its rows that can be brought up to date")
        cells = found.cells >> 2 * (found.order - POINT_MAP_ORDER)
        return np.bincount(cells, found.rows, 12 * 4**POINT_MAP_ORDER).astype(np.int64)

    def _side_table(self, name: str) -> Any:
        about = collection.table_at(self._root / name)
        if not (about and (about.margin_threshold or about.indexing_column)):
            raise self._refusal(f"its table {name!r} is missing or damaged")
        if about.extra_columns:
            raise self._refusal(f"its index {name!r} has extra columns")
        return about

    def _is_current(self, margin: Margin) -> bool:
        pixels, files = np.arange(len(self._source.sky)), np.arange(len(margin.tiles.sky))
        is_suspect = margin_checks.newer_than(margin, self._source, pixels) or margin_checks.lacks_a_file(margin, files)
        return margin.recorded and not is_suspect

    def check_target(self, destination: Destination) -> None:
        if not self._source.is_unchanged():
            raise OutputError(f"Another save changed {shown(self._root)} during this append.", "Run it again.")

    def first_stage(self, plan: Node, layout: Layout, planner: Planner) -> Stage:
        return stages.rows_by_sky(plan, layout, planner)[0].then("write", append_tasks.spool_new_rows, layout)

    def write_pixels(self, job: WriteJob, parts: list[Part], layout: Layout) -> list[Part]:
        source = self._source
        self._appended = ranges.union(stages.sky_of(parts))
        parts += job.run(self._describe_stored_rows(parts, layout))
        self._replaced = stages.sky_of(stages.of_kind("replaced", parts))
        kept = np.flatnonzero(~ranges.touches(source.sky, self._replaced))
        stored_pixels = stages.StoredPixels(
            source.tiles.root, source.sky[kept], self._replaced, not self._builds_a_margin
        )
        parts += job.run(stages.write_spooled(parts, layout, stored_pixels))
        if layout.cell_order is not None and self._builds_a_margin:
            parts += job.run(
                job.planned(partial(stages.write_edges, source, kept, layout.cell_order, layout.directory))
            )
        leaves = [*stages.of_kind("leaf", parts), *self._kept_pixels(self.name, source.tiles, kept)]
        return sorted(leaves, key=lambda leaf: leaf.sky)

    def _describe_stored_rows(self, spools: list[Part], layout: Layout) -> Stage:
        tiles, near = self._source.tiles, dict[int, list[str]]()
        for spool in spools:
            for tile in np.unique(ranges.overlaps(np.array(spool.sky), tiles.sky)[1]).tolist():
                near.setdefault(tile, []).append(spool.file)
        pixels = [StoredPixel(tiles.path(tile), tiles.sky[tile].tolist(), near[tile]) for tile in sorted(near)]
        self._touched = {tuple(pixel.sky): pixel for pixel in pixels}
        rows = self._source.rows / max(len(tiles.sky), 1)
        batches = stages.in_batches(np.full(len(pixels), 2 * rows / layout.file_rows))
        own = Each(lambda task: pixels[batches[task].start : batches[task].stop])
        return Stage("reopen", len(batches), append_tasks.describe_stored_rows, (own, tiles.root, layout))

    def write_margin(self, job: WriteJob, name: str, leaves: list[Part], parts: list[Part]) -> list[Part]:
        if not (margin := self._current_margins.get(name)):
            return super().write_margin(job, name, leaves, parts)
        pixels = stages.margin_pixels(stages.sky_of(leaves))
        # A margin file reaches as far as the cells round its pixel do, and must have all the rows of a position.
        reach = 2 * healpix.pixel_radius(healpix.order_wider_than(margin.radius))
        near = ranges.touches(pixels, healpix.widen(self._appended, reach))
        changed = pixels[near | ~among(pixels, stages.margin_pixels(self._source.sky))]
        with_whole_edges = self._replaced if self._builds_a_margin else self._split(leaves)
        stored_rows = StoredRows(margin.tiles, self.schema, ranges.union(with_whole_edges))
        kept = np.flatnonzero(~ranges.touches(margin.tiles.sky, changed))
        written = {leaf.sky[0][0] for leaf in leaves if leaf.kind != "kept"}
        edges = [edge for edge in stages.of_kind("edge", parts) if edge.sky[0][0] in written]  # the others are stored
        return [*job.margin(changed, edges, margin.radius, stored_rows), *self._kept_pixels(name, margin.tiles, kept)]

    def write_index(self, job: WriteJob, key: pa.Field, leaves: list[Part], layout: Layout) -> list[Part]:
        """New entries go in new files. An old file is rewritten only if it names a pixel that is no more."""
        is_current, tiles = key.name in self._current_indexes, self._source.tiles
        wanted = [leaf for leaf in leaves if not (is_current and leaf.kind == "kept")]
        files = []
        for leaf in wanted:
            pixel = ranges.pixel_of(*leaf.sky[0])
            if is_current and (grown := self._touched.get(tuple(leaf.sky[0]))):
                files.append(index.Keys(tiles.root, grown.path, pixel, index.Spools(layout.directory, grown.spools)))
            else:
                files.append(index.Keys(self._root if leaf.kind == "kept" else layout.directory, leaf.file, pixel))
        new = job.index(files, key, sum(leaf.rows for leaf in wanted))
        if not is_current:
            return new
        with reading(folder := self._root / self.indexes[key.name]):
            old = [self._kept(folder.name, path, []) for path in index_catalog.files_of(folder)]
        gone = dict[int, list[int]]()
        for order, number in (ranges.pixel_of(*sky) for sky in self._split(leaves)):
            gone.setdefault(order, []).append(number)
        if gone:
            args = (Each(old.__getitem__), self._root, key, gone, layout.directory)
            old = job.run_whole(Stage("prune_index", len(old), index.without_pixels, args))
        return [*old, *new]

    def _split(self, leaves: list[Part]) -> Ranges:
        """Return the stored pixels that have outgrown a file."""
        return self._replaced[~among(self._replaced, stages.sky_of(leaves))]

    def counts(self, parts: list[Part]) -> Ints:
        return self._map - counts_in(stages.of_kind("replaced", parts)) + super().counts(parts)

    def _kept_pixels(self, table: str, tiles: Tiles, numbers: Ints) -> list[Part]:
        def kept(tile: int) -> Part:
            return self._kept(table, tiles.path(tile), [tiles.sky[tile].tolist()])

        return list(storage.each(self._root, kept, numbers.tolist()))

    def _kept(self, table: str, path: str, sky: list[list[int]]) -> Part:
        with reading(self._root / (path := posixpath.join(table, path))):
            footer, size = parquet.footer_and_size(self._root, path)
            return Part("kept", path, size, footer.num_rows, sky)


def _in_columns_of(source: HatsSource, rows: Relation) -> Relation:
    """Return the rows under the catalog's names. They must have its columns, its units and its position."""
    rows = with_coordinates(rows)
    wanted, given = ([name for name in names if name != HEALPIX_29] for names in (source.schema.names, rows.columns))
    found = {name: match_name(name, given) for name in wanted}
    if extra := [name for name in given if name not in found.values()]:
        raise ValidationError(
            f"The catalog {source.name!r} has no column {listed(extra)}, and an append cannot add one.",
            "Leave it out with select(), or save acid.concat() of old and new rows with overwrite=True.",
        )
    if missing := [name for name in wanted if found[name] is None]:
        raise ValidationError(
            f"The new rows lack {listed(missing)}, which the catalog {source.name!r} has.",
            f"To leave a column empty, add it as in select('*, NULL AS {missing[0]}').",
        )
    rows = rows.project({name: rows.node.column(str(own)) for name, own in found.items()}, wanted)
    if rows.position != source.position:
        raise ValidationError(
            f"The catalog {source.name!r} is tiled by {listed(source.position or ())}, and the new rows have their "
            f"position in {listed(rows.position or ())}.",
            "Give them the same with with_position().",
        )
    verbs.concat([verbs.scan(source, rows.alias), rows])  # which refuses other units, and types with nothing in common
    return rows
