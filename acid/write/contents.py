"""What a new catalog is made of: its columns, properties, margins and indexes, and the work that writes each."""

from typing import Any

import numpy as np
import pyarrow as pa

from acid import datatypes
from acid.arrays import Ints
from acid.catalog.hats.schema import PARTITION_COLUMNS
from acid.catalog.sources import Source
from acid.columns import HEALPIX_29
from acid.errors import OutputError
from acid.io.parquet.encoding import leaf_columns
from acid.physical.planner import Planner
from acid.physical.stage import Stage
from acid.plan.nodes import Node
from acid.plan.relation import Relation
from acid.plan.verbs.stored import stored
from acid.sky import ranges
from acid.write import collection, index, stages
from acid.write.destination import Destination, check_target
from acid.write.job import WriteJob
from acid.write.leaves import POINT_MAP_ORDER, Layout
from acid.write.parts import Part


class Contents:
    """A catalog of a query's rows alone. `Appended` adds those of a stored one."""

    def __init__(self, rows: Relation, destination: Destination) -> None:
        self.plan, self.position = stored(rows)
        self.schema = _stored_schema(self.plan)
        self.name = collection.member_name(destination.path.name)
        self.properties = _inherited(rows, self.schema, list(self.position))
        self.collection_properties: dict[str, Any] = {"name": self.name}
        self.margins: dict[str, float] = {}  # the radius of each table
        self.indexes: dict[str, str] = {}  # the table of each column
        self.version: list[Any] = [None]  # of what the rows are added to, starting with its digest
        self.add_side_tables(destination.radius, destination.indexes)

    def add_side_tables(self, radius: float | None, columns: tuple[str, ...]) -> None:
        if radius is not None and radius not in self.margins.values():
            self.margins[collection.margin_name(self.name, radius)] = radius
        for column in (index.key_field(self.schema, column).name for column in columns):
            self.indexes.setdefault(column, collection.index_name(self.name, column, list(self.indexes.values())))

    def check_target(self, destination: Destination) -> None:
        """Raise if the commit would replace rows that it must not. Without locks, another save can intrude."""
        check_target(destination.path, destination.overwrite)

    def first_stage(self, plan: Node, layout: Layout, planner: Planner) -> Stage:
        return stages.write_partitions(plan, layout, planner)

    def write_pixels(self, job: WriteJob, parts: list[Part], layout: Layout) -> list[Part]:
        """Add to the parts of the first stage until every row is in a pixel's file, and return those files."""
        parts += job.run(stages.write_spooled(parts, layout))
        return stages.of_kind("leaf", parts)

    def write_margin(self, job: WriteJob, name: str, leaves: list[Part], parts: list[Part]) -> list[Part]:
        return job.margin(stages.margin_pixels(stages.sky_of(leaves)), parts, self.margins[name])

    def write_index(self, job: WriteJob, key: pa.Field, leaves: list[Part], layout: Layout) -> list[Part]:
        files = [index.Keys(layout.directory, leaf.file, ranges.pixel_of(*leaf.sky[0])) for leaf in leaves]
        return job.index(files, key, sum(leaf.rows for leaf in leaves))

    def counts(self, parts: list[Part]) -> Ints:
        """Return the map of the catalog's rows."""
        return counts_in(stages.of_kind("leaf", parts))


def counts_in(pixels: list[Part]) -> Ints:
    counts = np.zeros(12 * 4**POINT_MAP_ORDER, np.int64)
    for part in pixels:
        counts[np.array(part.marks, np.int64)] += np.array(part.weights, np.int64)
    return counts


def _stored_schema(plan: Node) -> pa.Schema:
    if taken := sorted(PARTITION_COLUMNS & plan.schema.keys()):
        raise OutputError(f"HATS keeps the column name {taken[0]!r} for itself.", "Rename the column with select().")
    columns = [
        field.with_type(_stored_type(field.type)).with_nullable(True)
        for name, field in plan.schema.items()
        if name != HEALPIX_29
    ]
    schema = pa.schema([pa.field(HEALPIX_29, pa.int64()), *columns])
    try:
        leaf_columns(schema)
    except pa.ArrowException as error:
        raise OutputError(f"Parquet cannot hold these columns: {error}", "Cast or drop the column.") from None
    return schema


def _stored_type(dtype: pa.DataType) -> pa.DataType:
    """LSDB cannot filter string views, and an append may add values to a dictionary."""
    return pa.string() if pa.types.is_string_view(dtype) else datatypes.with_wide_codes(dtype)


def _inherited(rows: Relation, schema: pa.Schema, position: list[str]) -> dict[str, Any]:
    """Return the type and default columns of the catalog that the rows come from.

    LSDB loads only the default columns, so those that the query made are added to them.
    """
    if not isinstance(source := rows.origin.maker, Source):
        return {"catalog_type": "object"}
    about: dict[str, Any] = {"catalog_type": "source" if source.catalog_type == "source" else "object"}
    if earlier := source.default_columns:
        parts = [f"{field.name}.{part.name}" for field in schema for part in datatypes.subfields(field.type)]
        made = [name for name in schema.names[1:] if name not in source.schema.names]
        kept = [name for name in earlier if name in schema.names or name in parts]
        if all(map(collection.can_list, columns := list(dict.fromkeys([*kept, *position, *made])))):
            about["default_columns"] = columns
    return about
