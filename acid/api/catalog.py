"""The fluent verbs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from acid.agg import Agg
from acid.api.arguments import Arguments, Texts, flattened
from acid.api.describe import describe
from acid.api.display import html
from acid.api.display.plotting import Plotting
from acid.api.grouping import Grouped, Shortcuts
from acid.api.maps import MapLookup
from acid.api.opened import opened_source
from acid.api.outputs import Outputs
from acid.api.pairing import Pairing
from acid.api.udf import UserFunction
from acid.errors import ValidationError
from acid.plan import verbs
from acid.plan.expr import Expr, functions, literal
from acid.plan.verbs import epochs
from acid.sky import angles

if TYPE_CHECKING:
    from astropy.time import Time
    from astropy.units import Quantity

_INSTEAD = {  # of what pandas, Polars and LSDB have
    **dict.fromkeys(("query", "filter"), "where()"),
    **dict.fromkeys(("compute", "collect"), "execute(), or to_pandas() and the like"),
    **dict.fromkeys(("sort_values", "order_by"), "sort()"),
    **dict.fromkeys(("write_catalog", "to_hats"), "save()"),
    "drop_duplicates": "distinct()",
    "groupby": "group_by()",
    "merge": "join()",
    "shape": "count() and columns",
}


class Catalog(Pairing, MapLookup, Outputs, Plotting, Shortcuts[Any]):
    """A Catalog is a lazy query. Each verb gives a new one; nothing is read until rows are asked for."""

    @property
    def alias(self) -> str:
        """The name whose `_<alias>` suffix marks this catalog's clashing columns in a join."""
        return self.relation.alias

    @property
    def columns(self) -> list[str]:
        """The names of the columns."""
        return list(self.relation.columns)

    @property
    def schema(self) -> pa.Schema:
        """The columns, with their types, units and descriptions."""
        return self.relation.schema

    def __repr__(self) -> str:
        more = f", ... ({len(self.columns):,} in all)" if len(self.columns) > 12 else ""
        return f"<Catalog {self.alias}: {', '.join(self.columns[:12])}{more}>"

    if not TYPE_CHECKING:  # so that type checkers still see a missing attribute

        def __getattr__(self, name: str) -> Any:
            advice = f" Use {_INSTEAD[name]}." if name in _INSTEAD else ""
            raise AttributeError(f"A Catalog has no {name!r}.{advice}", name=name, obj=self)

    def _repr_html_(self) -> str:
        return html.catalog(self.relation)

    def describe(self) -> dict[str, Any]:
        """Return the true row count, the partitions, columns, footprint area and margins."""
        return describe(self._query().relation)

    def where(self, condition: str) -> Catalog:
        """Keep the rows that pass a SQL condition."""
        return self._with(verbs.where(self.relation, self._arguments.expression(condition)))

    def select(self, *columns: Texts, **named: str) -> Catalog:
        """Keep, rename and compute columns: `select("id, g - r AS colour")`, or `select("id", colour="g - r")`."""
        return self._with(verbs.select(self.relation, self._arguments.items(columns, named)))

    def assign(self, *columns: Texts, **named: str) -> Catalog:
        """Add columns, or replace those of the same name: `assign(colour="g - r")`. Each can use those before it."""
        rows = verbs.with_columns(self.relation, dict(self._arguments.items(columns))) if columns else self.relation
        for name, text in named.items():
            rows = verbs.with_columns(rows, {name: Arguments(rows, self.session.names).expression(text)})
        return self._with(rows)

    def drop(self, *columns: Texts) -> Catalog:
        """Leave out these columns. The rows keep their position, even without its columns."""
        return self._with(verbs.drop(self.relation, _names(columns)))

    def rename(self, columns: Mapping[str, str]) -> Catalog:
        """Give columns new names: `rename({"phot_g_mean_mag": "g"})`."""
        if not isinstance(columns, Mapping):
            raise ValidationError("rename() takes a dict of names.", 'Write rename({"old": "new"}).')
        _names([*columns, *columns.values()])
        return self._with(verbs.rename(self.relation, columns))

    def limit(self, n: int, *, offset: int = 0) -> Catalog:
        """Keep the first `n` rows, after skipping `offset`."""
        return self._with(verbs.limit(self.relation, verbs.row_count(n, "A limit"), offset))

    def sort(self, *keys: Texts, descending: bool | Sequence[bool] = False) -> Catalog:
        """Order the rows. NaN and null come last. Rows that tie go in sky order, and then as they are stored."""
        return self._with(verbs.sort(self.relation, self._arguments.sort_keys(flattened(keys), descending)))

    def distinct(self, *keys: Texts) -> Catalog:
        """Keep one of each set of equal rows or, given columns or expressions, the first whole row for each value.

        The first is by the last `sort`, or else in sky order.
        """
        if not keys:
            return self._with(verbs.distinct(self.relation))
        if not (items := self._arguments.items(keys)):
            raise ValidationError("distinct() was given an empty list of keys.", "To compare whole rows, give none.")
        return self._with(verbs.distinct_on(self.relation, [expr for _, expr in items]))

    def cone_search(self, center: Any, *, radius: Quantity) -> Catalog:
        """Keep the rows within `radius` of `center`: a SkyCoord, or RA and Dec in degrees."""
        inside = functions.in_region(angles.cone(center, radius), *self.relation.coordinates("cone_search"))
        return self._with(verbs.where(self.relation, inside))

    def in_region(self, region: Any, *, credible: float | None = None, order: int | None = None) -> Catalog:
        """Keep the rows in a region: a registered name, a MOC or DS9 file, a `mocpy.MOC`, or a catalog's footprint.

        A probability map stands for its most probable sky, which holds `credible` of the total (0.9 unless given).
        A footprint is made of HEALPix cells of `order`, which by default suits the catalog's density.
        """
        region = opened_source(region.relation) if isinstance(region, Catalog) else region
        found = self.session.names.region_from(region, credible=credible, order=order)
        inside = functions.in_region(found, *self.relation.coordinates("in_region"))
        return self._with(verbs.where(self.relation, inside))

    def sample(self, fraction: float | None = None, *, n: int | None = None, seed: int = 0) -> Catalog:
        """Keep about this fraction of the rows, or exactly `n` of them: for one seed, always the same ones."""
        if fraction is not None and n is None:
            return self._with(verbs.sample(self.relation, fraction, seed))
        if fraction is None and n is not None:
            return self._with(verbs.sample_rows(self.relation, n, seed))
        raise ValidationError("sample() takes either a fraction or n.", "Write sample(0.01), or sample(n=1000).")

    def with_position(self, *, ra: str, dec: str) -> Catalog:
        """Put the rows at these coordinates, for matches, regions and `save`: columns or expressions, in degrees."""
        return self._with(verbs.with_position(self.relation, *map(self._arguments.expression, (ra, dec))))

    def at_epoch(
        self,
        target: float | Time,
        *,
        epoch: float | Time | str,
        pmra: str = "pmra",
        pmdec: str = "pmdec",
        max_shift: Quantity | None = None,
    ) -> Catalog:
        """Move the positions from `epoch` to `target`, each a Julian year or a Time; `epoch` may be a column.

        Motions are in mas/yr, `pmra` with its cos(dec); a null one is none. A row that moves farther
        than `max_shift`, by default farther than any star would, is an error.
        """
        start = (
            self._arguments.expression(epoch) if isinstance(epoch, str) else literal(angles.julian_year(epoch, "epoch"))
        )
        bound = None if max_shift is None else angles.arcseconds(max_shift, "max_shift")
        motions = self._arguments.expression(pmra), self._arguments.expression(pmdec)
        return self._with(epochs.at_epoch(self.relation, angles.julian_year(target, "target"), start, *motions, bound))

    def explode(self, *columns: Texts) -> Catalog:
        """Make a row for each item of these list columns, which run in step, or of a nested column."""
        return self._with(verbs.explode(self.relation, flattened(columns)))

    def filter_lists(self, condition: str, *, columns: Texts | None = None) -> Catalog:
        """Drop the points that fail a condition, such as `lc.flags = 0`, from all the lists. Every row stays.

        A condition on one nested column leaves the other nested columns alone. `columns` names the lists to filter,
        if only some of them run in step.
        """
        names = None if columns is None else _names([columns])
        return self._with(verbs.filter_lists(self.relation, self._arguments.expression(condition), names))

    def group_by(self, *keys: Texts, **named: str) -> Grouped[Catalog]:
        """Group by columns or expressions, for `aggregate`, a shortcut such as `count`, or `collect_lists`."""
        if not (items := self._arguments.items(keys, named)):
            raise ValidationError("group_by() needs at least one key.", "For one group of all rows, use aggregate().")
        return Grouped(self._arguments, items, self._with)

    def aggregate(self, *values: Agg | str, **named: Agg | str) -> Catalog:
        """Make one row of aggregates over all rows: `aggregate(n=acid.agg.count())`."""
        return Grouped(self._arguments, (), self._with).aggregate(*values, **named)

    def with_columns(
        self,
        names: Texts,
        fn: Callable[..., Any],
        *,
        columns: Texts | None = None,
        schema: Any = None,
        mode: str | None = None,
    ) -> Catalog:
        """Add the columns that a Python function computes from `columns`, passed positionally.

        They arrive as NumPy arrays, or with `mode="polars"` as Series. Without a `schema`, the
        function is tried on a few rows now, to learn its types.
        """
        function = UserFunction.of(fn, columns, schema, mode)
        rows, sample = self.relation, self.session.names.sample
        args = [self._arguments.expression(column) for column in function.columns or ()]
        if not isinstance(names, str) and (not names or len(set(names)) < len(names)):
            raise ValidationError(f"Give each new column its own name, not {names!r}.")
        if isinstance(names, str):
            return self._with(verbs.with_columns(rows, {names: function.on_columns(rows, args, None, sample)}))
        return self._with_fields(function.on_columns(rows, args, list(names), sample), function.name)

    def map_rows(self, fn: Callable[..., Any], *, columns: Texts | None = None, schema: Any = None) -> Catalog:
        """Call a Python function for each row, and add a column for each key of the dict that it returns.

        `columns` are passed positionally, each list as a NumPy array. `schema` maps the keys to their types; without
        it, the function is tried on a few rows now.
        """
        function = UserFunction.of(fn, columns, schema)
        args = [self._arguments.expression(column) for column in function.columns or ()]
        return self._with_fields(function.on_rows(self.relation, args, self.session.names.sample), function.name)

    def _with_fields(self, struct: Expr, label: str) -> Catalog:
        """Add each field as a column. One hidden column holds them all, so that a function runs once."""
        rows, [struct] = verbs.of_each_row(self.relation, [struct], "a new column")
        rows, [together] = rows.with_hidden([struct], label)
        parts = {name: functions.field(together, name) for name in struct.type.names}
        return self._with(verbs.with_columns(rows, parts))

    def map_partitions(
        self,
        fn: Callable[..., Any],
        *,
        schema: Any = None,
        columns: Texts | None = None,
        moves_rows: bool | None = None,
    ) -> Catalog:
        """Replace each piece of rows, a pyarrow Table of `columns`, by the table that `fn` makes of it.

        `moves_rows=False` promises that `fn` changes no position, so that `in_cone` can give it just the cone's rows.
        """
        function, names = UserFunction.of(fn, columns, schema, moves_rows=moves_rows), self.session.names
        return self._with(function.on_table(self.relation, names.sample, names.survey))

    def _shortcut(self, value: Agg) -> Any:
        return self.aggregate(value).to_arrow()[0][0].as_py()


def _names(given: Iterable[Texts]) -> list[str]:
    for name in (names := flattened(given)):
        if not (isinstance(name, str) and name):
            raise ValidationError(f"Expected the name of a column, not {name!r}.")
    return names


def concat(catalogs: Iterable[Catalog]) -> Catalog:
    """Put the rows of several Catalogs one after another.

    Columns are aligned by name, and a missing one is null. Types are widened where no value changes. Every row
    keeps its position.
    """
    parts = list(catalogs) if isinstance(catalogs, Iterable) and not isinstance(catalogs, str) else []
    if not (parts and all(isinstance(part, Catalog) for part in parts)):
        raise ValidationError(
            "concat() takes a list of one or more Catalogs.", 'Write acid.concat([acid.open("a"), acid.open("b")]).'
        )
    return Catalog(parts[0].session, verbs.concat([part.relation for part in parts]))
