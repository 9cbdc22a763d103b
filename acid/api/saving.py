"""Saving a query as a HATS collection, and building a margin cache for a catalog."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import closing
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import pyarrow as pa
from astropy import units

import acid
from acid.api import angles
from acid.catalog import formats, hats_writer, locations
from acid.catalog.hats_files import PARTITION_COLUMNS
from acid.catalog.hats_source import HatsSource
from acid.catalog.hats_writer import TableWriter
from acid.catalog.sources import HEALPIX_29, HealpixColumn, TableSource
from acid.catalog.staging import Part, Staging, writing
from acid.errors import OutputError, ValidationError
from acid.kernels import tables
from acid.kernels.parquet import leaf_columns
from acid.kernels.write import POINT_MAP_ORDER, Layout
from acid.physical import writes
from acid.physical.fingerprint import fingerprint
from acid.physical.stage import Resources, Stage
from acid.plan.nodes import Limit, Node, Scan, Sort, anchor
from acid.plan.stored import stored
from acid.sky import healpix
from acid.sky.ranges import MAX_ORDER, Ranges

if TYPE_CHECKING:
    from acid.api.catalog import Catalog
    from acid.api.connection import Connection
    from acid.api.query import Progress, Query

DEFAULT_MARGIN = 10 * units.arcsec
_WIDEST_MARGIN = 36_000  # arcsec
_FILE_ROWS = 1_000_000


@dataclass(frozen=True)
class Destination:
    """Where and how to save, checked before any work is done."""

    path: Path
    name: str
    overwrite: bool
    radius: float | None  # of the margin, in arcseconds

    @classmethod
    def of(cls, path: Any, name: str | None = None, overwrite: bool = False, margin: Any = DEFAULT_MARGIN) -> Self:
        target = _local(path)
        if formats.name_of(target.name).format:
            raise OutputError(
                f"{target.name!r} is the name of a table file, and save() writes a directory.",
                "Use export() for one file, or drop the suffix.",
            )
        if name is None:
            name = Path(os.path.abspath(os.path.expanduser(path))).name
        if not isinstance(name, str) or not name or locations.is_path(name):
            raise ValidationError(f"{name!r} cannot name a catalog.", "Give a plain name with name=.")
        if (
            collection := hats_writer.collection_at(target.parent)
        ) and collection.hats_primary_table_url == target.name:
            raise OutputError(f"{target} is part of a collection.", f"Save to {target.parent}, to replace all of it.")
        _check_target(target, overwrite)
        return cls(target, name, overwrite, None if margin is None else _checked(angles.arcseconds(margin, "margin")))


def save(query: Query, destination: Destination, progress: Progress) -> Catalog:
    connection = query.connection
    target, name, overwrite, radius = astuple(destination)
    plan, position = stored(query.relation)
    schema = _stored_schema(plan)
    staging = Staging(target)
    with staging.held():
        _check_target(target, overwrite)
        job = _Job(connection, staging, query.scoped(plan), (schema, position, radius), progress)
        rim_order = None if radius is None else healpix.order_wider_than(radius)
        layout = Layout(staging.parts, schema, position, rim_order, _FILE_ROWS, job.file_bytes)
        parts = job.run(writes.write_units(job.plan, layout, job.resources))
        parts += job.run(writes.write_spooled(parts, layout))
        leaves = writes.of_kind("leaf", parts)
        margins = [] if radius is None else job.margins(writes.sky_of(leaves), parts, radius)

        writer = TableWriter(staging.parts, schema, position, HealpixColumn(HEALPIX_29, MAX_ORDER))
        primary = hats_writer.member_name(target.name)
        cache = None if radius is None else hats_writer.margin_name(primary, radius)
        with writing(target):
            writer.catalog(staging.built / primary, leaves, POINT_MAP_ORDER)
            if cache and radius:
                writer.margin(staging.built / cache, cache, margins, primary, radius)
            hats_writer.write_collection(staging.built, primary, cache, [*leaves, *margins])
        _check_target(target, overwrite)
        staging.publish()
    connection.register_catalog(name, target)
    return connection.open(name)


def build_margin(
    connection: Connection,
    catalog_path: Any,
    radius_arcsec: float,
    *,
    output: Any = None,
    overwrite: bool = False,
    progress: Progress = None,
) -> Path:
    """Build a catalog's margin cache, and say where it is: in its collection, or beside it, or at `output`."""
    radius = _checked(radius_arcsec)
    source = connection._names.registry.find(catalog_path)
    if not (isinstance(source, HatsSource) and source.position):
        raise ValidationError(f"{source.name!r} is not a HATS catalog with positions, so it cannot have a margin.")
    home = Path(source.path.path).resolve() if locations.is_local(source.path) else None
    collection = home if home and hats_writer.collection_at(home) else None
    primary = source.tiles.root.name
    if output is not None:
        target = _local(output)
    elif home:
        target = (collection or Path(source.path.path).parent) / hats_writer.margin_name(primary, radius)
    else:
        raise OutputError(f"{source.name!r} is remote, so its margin cannot go beside it.", "Give a local output path.")
    if collection == target.parent and not hats_writer.can_list(target.name):
        raise OutputError(f"A collection cannot list {target.name!r}.", "Use no space, comma or semicolon in the name.")
    staging = Staging(target)
    with staging.held():
        _check_target(target, overwrite, hats_writer.holds_margin, "margin cache")
        scan = Scan(source, tuple(source.schema.names))
        job = _Job(connection, staging, scan, radius, progress)
        rim_order = healpix.order_wider_than(radius)
        rims = job.run(writes.write_rims(source, rim_order, staging.parts, job.resources))
        margins = job.margins(source.sky, rims, radius)
        writer = TableWriter(staging.parts, pa.schema(scan.fields()), source.position, source.healpix)
        with writing(target):
            writer.margin(staging.built, target.name, margins, primary, radius)
            staging.publish()
            if collection == target.parent:
                hats_writer.add_margin(target.parent, target.name, staging.directory)
    return target


class _Job:
    """Runs stages that write parts, skipping the units that an interrupted run of the same job finished."""

    def __init__(self, connection: Connection, staging: Staging, plan: Node, settings: Any, progress: Progress) -> None:
        self._staging, self._engine, self._progress = staging, connection._engine, connection._shows_progress(progress)
        connection._queries += 1
        self.plan = self._prepared(plan)
        room = self._engine.resources
        job: list[Any] = [fingerprint(self.plan, settings, acid.__version__), room.unit_bytes]
        job += astuple(self._engine.resources_for(self.plan))
        # The work must be cut as it was before, even on another cluster, unless that no longer fits a worker.
        if (earlier := staging.earlier()) and earlier[0] == job[0] and earlier[1] <= room.task_bytes:
            job = earlier
        self.file_bytes, self.resources = job[1], Resources(*job[2:])
        staging.begin(job)

    def _prepared(self, plan: Node) -> Node:
        """A plain limit is run first, as it is in mid-query, since only then can it stop early."""
        plan = self._engine.prepare(plan, progress=self._progress)
        if not isinstance(plan, Limit) or isinstance(anchor(plan.input), Sort):
            return plan
        if plan.count is None or plan.count > self._engine.resources.row_limit:
            return plan
        rows = tables.concat([tables.empty(plan.schema.values()), *self._engine.rows(plan, progress=self._progress)])
        return Scan(TableSource("rows", rows), tuple(plan.schema))

    def run(self, stage: Stage) -> list[Part]:
        done = self._staging.done_before(stage.units)
        if len(done) < stage.units:
            with closing(self._engine.run(writes.without_first(stage, len(done)), progress=self._progress)) as units:
                for parts in units:
                    self._staging.record(parts)
                    done.append(parts)
        return [part for parts in done for part in parts]

    def margins(self, tiles: Ranges, parts: list[Part], radius: float) -> list[Part]:
        rims = writes.of_kind("rim", parts)
        return self.run(writes.write_margins(tiles, rims, radius, self._staging.parts, self.resources))


def _checked(radius: float) -> float:
    if not 0 < radius <= _WIDEST_MARGIN:
        raise ValidationError(
            f"A margin must be more than 0 and at most {_WIDEST_MARGIN} arcsec wide, not {radius:g}.",
            "A crossmatch of any radius is exact without one.",
        )
    return float(radius)


def _local(path: Any) -> Path:
    if not isinstance(path, str | os.PathLike) or "://" in str(path) or not Path(path).expanduser().resolve().name:
        raise OutputError("A catalog can only be written to a directory on a mounted disk.", "Save it, then copy it.")
    return Path(path).expanduser().resolve()


def _stored_schema(plan: Node) -> pa.Schema:
    if taken := sorted(PARTITION_COLUMNS & plan.schema.keys()):
        raise OutputError(f"HATS keeps the column name {taken[0]!r} for itself.", "Rename the column with select().")
    # LSDB cannot filter string views.
    columns = [
        field.with_type(pa.string() if pa.types.is_string_view(field.type) else field.type).with_nullable(True)
        for name, field in plan.schema.items()
        if name != HEALPIX_29
    ]
    schema = pa.schema([pa.field(HEALPIX_29, pa.int64()), *columns])
    try:
        leaf_columns(schema)
    except pa.ArrowException as error:
        raise OutputError(f"Parquet cannot hold these columns: {error}", "Cast or drop the column.") from None
    return schema


def _check_target(
    target: Path, overwrite: bool, replaceable: Callable[[Path], bool] = hats_writer.holds_hats, what: str = "catalog"
) -> None:
    with writing(target):
        if not target.exists() or (target.is_dir() and not any(target.iterdir())):
            return
    if not replaceable(target):
        raise OutputError(f"{target} exists and is not a HATS {what}, so it is never replaced.", "Choose another path.")
    if not overwrite:
        raise OutputError(f"There is already a {what} at {target}.", "Pass overwrite=True, or choose another path.")
