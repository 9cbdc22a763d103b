"""The verbs that put relations one after another: `concat`, and SQL's UNION, INTERSECT and EXCEPT."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from itertools import chain

import pyarrow as pa

from acid import datatypes
from acid.columns import Position
from acid.errors import ValidationError, match_name
from acid.plan.expr import Column, Expr, SortKey, aggregates, column, functions, literal
from acid.plan.nodes import Concat, Reposition
from acid.plan.relation import COMPUTED_POSITION, Relation, internal_name
from acid.plan.verbs.positions import placed_at
from acid.plan.verbs.projection import aggregate, distinct, select
from acid.plan.verbs.rows import where

# For one branch, the column of its own that stands under each name of the result.
Aligned = Mapping[str, str]


def concat(branches: Sequence[Relation]) -> Relation:
    """Align the columns by name. A branch that lacks a column has nulls in it."""
    names: dict[str, None] = {}
    aligned = []
    for branch in branches:
        unclaimed = [name for name in names if name not in branch.columns]
        own = {}
        for name in branch.columns:
            other_case = None if name in names else match_name(name, (free for free in unclaimed if free not in own))
            own[other_case or name] = name
        names |= dict.fromkeys(own)
        aligned.append(own)
    for name in names:
        _check_units(name, _fields(name, branches, aligned))
    return _concat(branches, aligned, list(names))


def set_operation(operation: str, branches: Sequence[Relation], *, keeps_duplicates: bool) -> Relation:
    """Align the columns by place. The operation is "union", "intersect" or "except"; the last two take two branches."""
    names = branches[0].columns
    if other := next((branch for branch in branches if len(branch.columns) != len(names)), None):
        raise ValidationError(
            f"The sides of {operation.upper()} have {len(names)} and {len(other.columns)} columns.",
            "Select the same number in each; NULL can stand for a missing one. acid.concat() aligns columns by name.",
        )
    if operation == "union":
        branches = _placed_alike(branches)
        rows = _concat(branches, [dict(zip(names, branch.columns, strict=True)) for branch in branches], names)
        return rows if keeps_duplicates else distinct(rows)
    side, copy = (internal_name(label, {*names, *branches[1].columns}) for label in ("side", "copy"))
    marked = [_marked(branch, side, literal(bool(place))) for place, branch in enumerate(branches)]
    rows = set_operation("union", marked, keeps_duplicates=True)
    if keeps_duplicates:  # the nth copy of a row on one side meets the nth on the other
        rows = _marked(rows, copy, _earlier_copies(rows))
    in_second = rows.node.column(side)
    in_first = functions.call("not", in_second)
    seen = [
        (name, aggregates.aggregate("any", [test])) for name, test in (("$first", in_first), ("$second", in_second))
    ]
    groups = aggregate(rows, list(rows.items(name for name in rows.columns if name != side).items()), seen)
    first, second = (groups.node.column(name) for name, _ in seen)
    kept = functions.call("and", first, second) if operation == "intersect" else functions.call("not", second)
    return select(where(groups, kept), list(groups.items(names).items()))


def _earlier_copies(rows: Relation) -> Expr:
    """Count the equal rows before each. PARTITION BY would need all the copies of a common row in one task."""
    order = list(map(SortKey, rows.items(rows.columns).values()))
    return functions.call("-", *(aggregates.window(name, (), (), order, None) for name in ("row_number", "rank")))


def _placed_alike(branches: Sequence[Relation]) -> Sequence[Relation]:
    """Put each branch's rows at the values in the columns that show the first position, whatever it calls them."""
    first = next((rows for rows in branches if rows.position and set(rows.position) <= set(rows.columns)), None)
    if not (first and first.position):
        return branches
    places = list(map(first.columns.index, first.position))

    def placed(rows: Relation) -> Relation:
        ra, dec = (rows.node.column(rows.columns[place]) for place in places)
        holds_numbers = datatypes.is_number(ra.type) and datatypes.is_number(dec.type)
        return placed_at(rows, ra, dec) if rows.position and holds_numbers else rows

    return list(map(placed, branches))


def _marked(rows: Relation, name: str, mark: Expr) -> Relation:
    return select(rows, [*rows.items(rows.columns).items(), (name, mark)])


def _concat(branches: Sequence[Relation], aligned: Sequence[Aligned], names: Sequence[str]) -> Relation:
    branches = [branch.in_order() for branch in branches]
    output = {name: _common_field(name, _fields(name, branches, aligned)) for name in names}
    items: list[dict[str, Expr]] = [
        {name: branch.node.column(own) for name, own in columns.items()}
        for branch, columns in zip(branches, aligned, strict=True)
    ]
    hidden = _HiddenColumns(output, items)
    position = _position(branches, aligned, hidden)
    number = hidden.add("branch", {place: literal(place) for place in range(len(branches))})
    identity = (number, *(key.expr for key in hidden.keys([branch.properties.tie_keys for branch in branches])))
    orderings = [branch.properties.ordering for branch in branches]
    ordering = (SortKey(number), *hidden.keys(orderings)) if all(orderings) else ()
    nodes = []
    for branch, own in zip(branches, items, strict=True):
        widened = {
            name: functions.widened(own.get(name, literal(None)), field.type, name) for name, field in output.items()
        }
        node = branch.project(widened, names).node
        # A branch that has no coordinates stays without a position, so that a cone does not drop its rows.
        if position and node.properties.position != position and set(position) <= own.keys():
            node = Reposition(node, position, 0 if branch.position else math.inf)
        nodes.append(node)
    node = Concat(
        tuple(nodes),
        tuple(output.values()),
        position,
        tuple(shown for shown in _shown_in(branches, aligned) if shown != position),
        ordering,
        tuple(key for key in identity if isinstance(key, Column)),
    )
    return replace(branches[0], steps=max(branch.steps for branch in branches) + 2).then(node, names, new_rows=True)


class _HiddenColumns:
    """This adds columns to the output of a concat, and the value of each to the items of its branches."""

    def __init__(self, output: dict[str, pa.Field], items: Sequence[dict[str, Expr]]) -> None:
        self._output, self._items = output, items

    def add(self, label: str, values: Mapping[int, Expr]) -> Column:
        name = internal_name(label, self._output)
        self._output[name] = _common_field(name, [pa.field(name, value.type) for value in values.values()])
        for place, value in values.items():
            self._items[place][name] = value
        return column(self._output[name])

    def keys(self, of_branches: Sequence[Sequence[SortKey]]) -> list[SortKey]:
        """Return keys that order each branch's rows as its own keys do. Branches share a column where they can."""
        slots: dict[Hashable, dict[int, Expr]] = {}
        directions = {}
        for rank in range(max(map(len, of_branches))):
            for place, keys in enumerate(of_branches):
                if rank < len(keys):
                    expr, descending = keys[rank]
                    slots.setdefault(slot := (rank, expr.type, descending), {})[place] = expr
                    directions[slot] = descending
        return [SortKey(self.add("key", slots[slot]), descending) for slot, descending in directions.items()]


def _position(branches: Sequence[Relation], aligned: Sequence[Aligned], hidden: _HiddenColumns) -> Position | None:
    """Return the visible columns that hold the position of every branch that has one, or else hidden ones."""
    placed = {place: branch for place, branch in enumerate(branches) if branch.position}
    if not placed:
        return None
    names = []
    for axis, label in enumerate(COMPUTED_POSITION):
        own = {place: branch.coordinates("concat")[axis] for place, branch in placed.items()}
        shown = {next((name for name, given in aligned[at].items() if given == own[at].name), None) for at in own}
        names.append((len(shown) == 1 and shown.pop()) or hidden.add(label, own).name)
    return Position(*names)


def _shown_in(branches: Sequence[Relation], aligned: Sequence[Aligned]) -> list[Position]:
    """Return the pairs of visible columns that hold a position in every branch that has them."""
    found = []
    for branch, columns in zip(branches, aligned, strict=True):
        names = {own: name for name, own in columns.items()}
        positions = filter(None, (branch.position, *branch.properties.shown_in))
        found.append([Position(names[ra], names[dec]) for ra, dec in positions if {ra, dec} <= names.keys()])
    return [
        shown
        for shown in dict.fromkeys(chain.from_iterable(found))
        if all(shown in own or columns.keys().isdisjoint(shown) for own, columns in zip(found, aligned, strict=True))
    ]


def _fields(name: str, branches: Sequence[Relation], aligned: Sequence[Aligned]) -> list[pa.Field]:
    return [branch.node.schema[own[name]] for branch, own in zip(branches, aligned, strict=True) if name in own]


def _unit(field: pa.Field) -> str:
    return str((field.metadata or {}).get(b"unit", b"").decode())


def _units_agree(fields: Sequence[pa.Field]) -> bool:
    if len(units := set(map(_unit, fields)) - {""}) < 2:
        return True
    from astropy.units import Unit  # slow to import, and needed only for units that are spelled differently

    first, *others = (Unit(unit, parse_strict="silent") for unit in units)
    return all(first == other for other in others)


def _check_units(name: str, fields: Sequence[pa.Field]) -> None:
    if not _units_agree(fields):
        units = " and ".join(dict.fromkeys(filter(None, map(_unit, fields))))
        raise ValidationError(
            f"The column {name!r} is in {units}.", "Convert one of them with select(), or rename it to keep them apart."
        )


def _common_field(name: str, fields: Sequence[pa.Field]) -> pa.Field:
    dtype = fields[0].type
    for field in fields[1:]:
        if (wider := datatypes.common_type(dtype, field.type)) is None:
            raise ValidationError(
                f"The column {name!r} is {dtype} in one part and {field.type} in another.",
                "Give both one type, with CAST(... AS type).",
            )
        dtype = wider
    described = next((field for field in fields if _unit(field)), fields[0])
    return pa.field(name, dtype, metadata=described.metadata if _units_agree(fields) else None)
