"""Function calls: scalar, aggregate, window, list, sky and users' own."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING

import pyarrow.types as kinds
from sqlglot import exp

from acid.errors import ValidationError, match_name, suggest
from acid.frontend import adql, archive_functions, division, gaia_functions
from acid.frontend.scope import Table
from acid.frontend.syntax import only, parts, unsupported
from acid.plan.expr import Call, Expr, Frame, Literal, SortKey, aggregates, astronomy, functions, literal, types
from acid.plan.expr.functions import ALIASES, FUNCTIONS, call
from acid.plan.expr.lists import unnest

if TYPE_CHECKING:
    from acid.frontend.expressions import Binder

_REAL_IN_ADQL = ("floor", "ceil", "round", "trunc", "sign")  # even of an integer, so FLOOR(n) / 2 keeps its half
_CHOICES = ("coalesce", "ifnull", "greatest", "least")
_LIST_PREFIX = "list_"
ONCE_EACH = "distinct"  # marks the argument of SUM(DISTINCT x), until the query knows its groups
_OPERATORS = ("and", "or", "not", "div", "like", "ilike")  # in the function table, but not written as calls


def bind(binder: Binder, node: exp.Expr) -> Expr:
    over = condition = within = None
    if isinstance(node, exp.Window):
        over, node = node, node.this
    if isinstance(node, exp.Filter):
        condition, node = binder.bind(node.expression.this), node.this
    if isinstance(node, exp.WithinGroup):
        within, node = node.expression or exp.Order(), node.this
    if not isinstance(node, exp.Anonymous):
        raise unsupported(node)
    name = node.name.lower()
    if _is_aggregate(binder, name, node) or (over and name in aggregates.WINDOW_FUNCTIONS and not condition):
        binder = binder.seeing(binder.scope.aliases)  # inside an aggregate a name is a column first
        name, args, order = _of_many_rows(binder, name, node.expressions, condition, within, over)
        if over and order:
            raise ValidationError("A window function cannot have an ORDER BY of its own.", "Put it in the OVER clause.")
        return _window(binder, name, args, over) if over else aggregates.aggregate(name, args, order)
    if name in aggregates.WINDOW_FUNCTIONS:
        raise ValidationError(f"{name.upper()} needs OVER (...), and takes no FILTER.")
    if over or condition or within:
        raise ValidationError(
            f"{name.upper()} is not an aggregate or window function.", suggest(name, _known(binder), "functions")
        )
    return _of_one_row(binder, node)


def _is_aggregate(binder: Binder, name: str, node: exp.Anonymous) -> bool:
    if name in ("bit_and", "bit_or") and len(node.expressions) == 2:  # ADQL's spelling of & and |
        return False
    is_theirs = name in aggregates.UNRESERVED and match_name(node.name, binder.names.function_names())
    return aggregates.is_aggregate(name) and not is_theirs


def _known(binder: Binder) -> list[str]:
    many = [*aggregates.AGGREGATES, *aggregates.ALIASES]
    names = [
        *FUNCTIONS,
        *ALIASES,
        *_SPECIAL,
        *_UNRESERVED,
        *many,
        *aggregates.WINDOW_FUNCTIONS,
        *(_LIST_PREFIX + name for name in many),
    ]
    own = [name.upper() for name in names if name.isidentifier() and name not in _OPERATORS]
    return [*own, *binder.names.function_names()]


def _of_one_row(binder: Binder, node: exp.Anonymous) -> Expr:
    name = node.name.lower()
    if name in _SPECIAL:
        return _SPECIAL[name](binder, node.expressions)
    if rounded := division.rounded_quotient(binder, node):
        return rounded
    if name in FUNCTIONS or name in ALIASES:
        args = list(map(binder.bind, node.expressions))
        if binder.text.is_adql and name in _CHOICES and any(kinds.is_integer(arg.type) for arg in args):
            args = list(map(adql.as_number, args))
        value = call(name, *args)
        return types.real(value) if binder.text.is_adql and ALIASES.get(name, name) in _REAL_IN_ADQL else value
    if name.startswith(_LIST_PREFIX) and _is_aggregate(binder, name.removeprefix(_LIST_PREFIX), node):
        return aggregates.list_statistic(name.removeprefix(_LIST_PREFIX), list(map(binder.bind, node.expressions)))
    if theirs := match_name(node.name, binder.names.function_names()):
        return binder.names.call_on_columns(theirs, binder.scope.rows, list(map(binder.bind, node.expressions)))
    if name in _UNRESERVED:
        return _UNRESERVED[name](binder, node.expressions)
    if name == "rand" and binder.text.is_from_archive:
        return archive_functions.random(binder, node)
    if name in ("rand", "random"):
        raise ValidationError(f"There is no {name.upper()}: a query gives one answer.", "Use sample(fraction, seed=).")
    if name == "radial_velocity":
        raise ValidationError(
            "RADIAL_VELOCITY is ambiguous: the Gaia archive has described its arguments in both orders.",
            "For km/s, write 4.740470446 * radial_motion / parallax.",
        )
    if name == "region":
        raise ValidationError("REGION is not supported.", "Write a CIRCLE, BOX or POLYGON, or use IN_MOC.")
    hint = suggest(name, _known(binder), "functions")
    raise ValidationError(
        f"Unknown function {node.name!r}.",
        hint if hint.startswith("Did") else "The manual's page on functions lists them all.",
    )


def _of_many_rows(
    binder: Binder,
    name: str,
    given: Sequence[exp.Expr],
    condition: Expr | None,
    within: exp.Order | None,
    over: exp.Window | None,
) -> tuple[str, list[Expr], list[SortKey]]:
    """The name, arguments and order that remain once DISTINCT, FILTER and WITHIN GROUP are spelled out."""
    order: list[SortKey] = []
    if len(given) == 1 and isinstance(given[0], exp.Order) and given[0].this:
        order = _sort_keys(binder, given[0].expressions)
        given = [given[0].this]
    once_each = False
    if len(given) == 1 and isinstance(given[0], exp.Distinct):
        once_each = name in ("sum", "avg") and binder.in_query and not over
        if name not in ("count", "min", "max") and not once_each:
            raise ValidationError(
                f"{name.upper()}(DISTINCT ...) is not supported.", "Aggregate a SELECT DISTINCT subquery."
            )
        only(given[0], "expressions")
        name, given = "count_distinct" if name == "count" else name, given[0].expressions
    if name == "count" and len(given) == 1 and isinstance(given[0], exp.Star):
        only(given[0])
        given = []
    args = list(map(binder.bind, given))
    if within:
        keys = _sort_keys(binder, parts(within))
        if len(keys) != 1 or keys[0].descending or not name.startswith(("percentile", "quantile", "mode")):
            raise ValidationError("WITHIN GROUP takes one ascending key, after a percentile or MODE.")
        args.insert(0, keys[0].expr)
    if condition:
        if aggregates.ALIASES.get(name, name) == "list":
            raise ValidationError("LIST does not take FILTER.", "Filter the rows with WHERE.")
        args[:1] = [functions.case([(condition, args[0] if args else literal(True))], literal(None))]
    return name, [Call(arg.type, (arg,), ONCE_EACH) for arg in args] if once_each else args, order


def _sort_keys(binder: Binder, items: Sequence[exp.Expr]) -> list[SortKey]:
    return [key for item in items for key in binder.sort_keys(item)]


def _window(binder: Binder, name: str, args: Sequence[Expr], over: exp.Window) -> Expr:
    if reference := over.args.get("alias"):
        only(over, "this", "alias", "over")
        select = over.parent_select
        named = {window.name: window for window in (select.args.get("windows") if select else None) or ()}
        if (found := match_name(reference.name, named)) is None:
            raise ValidationError(f"Unknown window {reference.name!r}.", suggest(reference.name, named, "windows"))
        over = named[found]
    only(over, "this", "partition_by", "order", "spec", "over")
    order = _sort_keys(binder, parts(over.args["order"])) if over.args.get("order") else []
    partition = [binder.bind(key) for key in over.args.get("partition_by") or ()]
    frame = _frame(binder, spec) if (spec := over.args.get("spec")) else None
    return aggregates.window(name, args, partition, order, frame)


def _frame(binder: Binder, spec: exp.WindowSpec) -> Frame:
    only(spec, "kind", "start", "start_side", "end", "end_side")
    if not spec.args.get("start"):
        raise ValidationError("This window frame has no start.", "Write ROWS BETWEEN 2 PRECEDING AND CURRENT ROW.")
    if (kind := str(spec.args["kind"]).upper()) not in ("ROWS", "RANGE"):
        raise ValidationError(f"{kind} frames are not supported.", "Use ROWS or RANGE.")
    by_rows = kind == "ROWS"

    def offset(end: str, unbounded_side: str) -> float | None:
        value, side = spec.args.get(end) or "CURRENT ROW", str(spec.args.get(f"{end}_side")).upper()
        if value == "CURRENT ROW" and side == "NONE":
            return 0
        if value == "UNBOUNDED" and side == unbounded_side:
            return None
        steps = None if isinstance(value, str) or side == "NONE" else binder.bind(value)
        numbers, limit = ((int,), 2**31) if by_rows else ((int, float), 2**63)
        if not (isinstance(steps, Literal) and type(steps.value) in numbers and 0 <= steps.value < limit):
            raise ValidationError(
                "This window frame is not supported.",
                "A frame's ends are UNBOUNDED, CURRENT ROW, n PRECEDING or n FOLLOWING. "
                "n is a constant, zero or more, and for ROWS a whole number.",
            )
        return -steps.value if side == "PRECEDING" else steps.value

    return Frame(offset("start", "PRECEDING"), offset("end", "FOLLOWING"), peers=not by_rows)


def misplaced_subquery() -> ValidationError:
    return ValidationError(
        "A subquery cannot stand here.",
        "Subqueries go in FROM and JOIN, or in the select list, ON, WHERE or HAVING.",
    )


def _table(binder: Binder, node: exp.Expr) -> Table:
    if not isinstance(node, exp.Column) or node.is_star:
        raise ValidationError("Expected the name or alias of a table.")
    return binder.scope.table(*(part.name for part in node.parts))


def _in_moc(binder: Binder, args: Sequence[exp.Expr]) -> Expr:
    if len(args) != 2 or not args[1].is_string:
        raise ValidationError("IN_MOC takes a table and the name of a region.", "Write IN_MOC(a, 'des_dr2').")
    table = _table(binder, args[0])
    if table.position is None:
        raise ValidationError(
            f"IN_MOC needs rows with a position, and those of {table.alias!r} have none.",
            "Give them one with FROM with_position(table, ra, dec).",
        )
    return functions.in_region(binder.names.region(args[1].name), *map(binder.scope.flat, table.position))


def _xmatch_distance(binder: Binder, args: Sequence[exp.Expr]) -> Expr:
    if len(args) != 1:
        raise ValidationError("XMATCH_DISTANCE takes the alias of the matched table.")
    table = _table(binder, args[0])
    if table.distance not in binder.scope.schema:
        raise ValidationError(
            f"{table.alias!r} is not the right side of an XMATCH here.",
            "Name the table that follows JOIN, or use dist_col.",
        )
    assert table.distance
    return binder.scope.flat(table.distance)


def _join_only(binder: Binder, args: Sequence[exp.Expr]) -> Expr:
    raise ValidationError(
        "XMATCH must be the whole ON clause of a join, and WITHIN a term of one.",
        "Put a test that partners must pass in XMATCH(..., condition => ...), or a test of the chosen pair in WHERE.",
    )


def _if(binder: Binder, args: Sequence[exp.Expr]) -> Expr:
    if len(args) != 3:
        raise ValidationError("IF takes a condition and two values.")
    test, value, otherwise = map(binder.bind, args)
    return functions.case([(test, value)], otherwise)


def _nullif(binder: Binder, args: Sequence[exp.Expr]) -> Expr:
    if len(args) != 2:
        raise ValidationError("NULLIF takes two values.")
    value, unwanted = map(binder.bind, args)
    return functions.case([(call("=", value, unwanted), literal(None))], value)


def _unnest(binder: Binder, args: Sequence[exp.Expr]) -> Expr:
    if len(args) != 1:
        raise ValidationError("Here UNNEST takes one list.", "Write UNNEST(a), UNNEST(b) for lists that run in step.")
    lists = binder.bind(args[0])
    if kinds.is_struct(lists.type):
        raise ValidationError(
            f"Here UNNEST takes one list, and {lists} is a nested column.",
            f"Name a part of it, or write FROM table, UNNEST({lists}) AS points.",
        )
    return unnest(lists)


def _of_position(name: str, constants: int, binder: Binder, args: Sequence[exp.Expr]) -> Expr:
    """A function whose coordinates, if left out, are the row's own."""
    bound = list(map(binder.bind, args))
    bound += binder.scope.rows.coordinates(name.upper()) if len(bound) == constants else ()
    return astronomy.checked(name, *bound) if name in astronomy.FUNCTIONS else call(name, *bound)


def _healpix(binder: Binder, args: Sequence[exp.Expr]) -> Expr:
    """VizieR puts the order last. An order is a constant, so a first argument that is not one must be the RA."""
    if len(args) == 3 and not isinstance(binder.bind(args[0]), Literal):
        args = [args[2], *args[:2]]
    return _of_position("healpix", 1, binder, args)


def _of_astronomy(name: str, binder: Binder, args: Sequence[exp.Expr]) -> Expr:
    return astronomy.checked(name, *map(binder.bind, args))


_SPECIAL: dict[str, Callable[[Binder, Sequence[exp.Expr]], Expr]] = {
    "healpix": _healpix,
    "galactic_l": partial(_of_position, "galactic_l", 0),
    "galactic_b": partial(_of_position, "galactic_b", 0),
    "contains": adql.contains,
    "distance": adql.distance,
    "point": adql.point,
    **dict.fromkeys(adql.OUTLINES, adql.misplaced),
    "in_moc": _in_moc,
    "xmatch_distance": _xmatch_distance,
    "xmatch": _join_only,
    "within": _join_only,
    "array_length": gaia_functions.array_length,
    "if": _if,
    "nullif": _nullif,
    "unnest": _unnest,
}

# A user's function that has one of these names, such as AREA or FLUX_TO_MAG, comes first.
_UNRESERVED: dict[str, Callable[[Binder, Sequence[exp.Expr]], Expr]] = {
    **archive_functions.FUNCTIONS,
    **gaia_functions.FUNCTIONS,
    **{name: partial(_of_astronomy, name) for name in astronomy.FUNCTIONS},
    **{name: partial(_of_position, name, 0) for name in ("ecliptic_lon", "ecliptic_lat")},
}
