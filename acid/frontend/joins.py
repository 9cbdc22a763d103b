"""The JOIN clause: XMATCH, ON, USING and ASOF."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from sqlglot import exp

from acid.errors import ValidationError, match_name, suggest
from acid.frontend import single_rows
from acid.frontend.expressions import Binder
from acid.frontend.join_radius import constant_bound
from acid.frontend.scope import Scope, Table
from acid.frontend.syntax import only
from acid.plan.expr import Column, Expr, Literal, literal, terms_of, types
from acid.plan.expr.functions import call
from acid.plan.nodes import Crossmatch
from acid.plan.properties import JoinKind
from acid.plan.relation import Relation
from acid.plan.verbs import asof, joins
from acid.sky.sphere import check_radius
from acid.wording import unused_name

_NUMBER, _TEXT, _FLAG = (int, float), (str,), (bool,)
_EXPRESSION: tuple[type, ...] = ()  # is left for the caller to bind
_KINDS: dict[tuple[type, ...], str] = {_NUMBER: "number", _TEXT: "text", _FLAG: "TRUE or FALSE"}
_RADIUS = {"radius_arcsec": _NUMBER, "r": _NUMBER}
_XMATCH = {
    **_RADIUS,
    "max_radius_arcsec": _NUMBER,
    "mode": _TEXT,
    "dist_col": _TEXT,
    "maxmatch": _NUMBER,
    "exclude_self": _FLAG,
    "mutual": _FLAG,
    "condition": _EXPRESSION,
}
_SHORT = {"max_radius": "max_radius_arcsec"}
_JOINS = {
    **dict.fromkeys(("", "INNER"), JoinKind.INNER),
    **dict.fromkeys(("LEFT", "LEFT OUTER"), JoinKind.LEFT),
    **dict.fromkeys(("RIGHT", "RIGHT OUTER"), JoinKind.RIGHT),
    **dict.fromkeys(("FULL", "FULL OUTER"), JoinKind.OUTER),
    **dict.fromkeys(("ANTI", "LEFT ANTI"), JoinKind.ANTI),
    **dict.fromkeys(("SEMI", "LEFT SEMI"), JoinKind.SEMI),
}
_MODES = {"nearest": 1, "all": -1}


def bind_join(binder: Binder, node: exp.Join, operand: Scope) -> Scope:
    """Return the scope of `binder`, joined with `operand`."""
    only(node, "this", "on", "using", "side", "kind", "method")
    left, how = binder.scope, _how(node)
    both, right = beside(left, operand)
    binder, condition, added = replace(binder, scope=both), node.args.get("on"), right.tables
    if node.method == "ASOF":
        with binder.text.blaming(condition or node):
            if condition:
                terms = [binder.bind(term) for term in conjuncts(condition)]
            else:  # the last name is the time
                pairs, added = _using(_names(node.args["using"]), left, right)
                terms = [*(call("=", *pair) for pair in pairs[:-1]), call(">=", *pairs[-1])]
            rows = asof.join_on_inequality(left.rows, right.rows, terms, how)
    elif not condition:
        pairs, added = _using(_shared_names(left, right) if node.method else _names(node.args["using"]), left, right)
        rows = joins.join(left.rows, right.rows, [call("=", *pair) for pair in pairs], how=how)
        if how.preserves_right:
            return _with_coalesced_keys(replace(left, tables=(*left.tables, *added)).over(rows), pairs)
    else:
        with binder.text.blaming(condition):
            rows = join_on(binder, conjuncts(condition), left.rows, right.rows, how)
        if _is_named(condition.unnest(), "xmatch"):
            assert isinstance(rows.node, Crossmatch)
            added = (replace(added[0], distance=rows.node.distance), *added[1:])
    return replace(left, tables=(*left.tables, *added) if how.gives_partners else left.tables).over(rows)


def beside(left: Scope, operand: Scope) -> tuple[Scope, Scope]:
    """Return the scope in which a join's condition is bound, and the operand as it is named there."""
    if repeated := {table.name for table in left.tables if table.alias} & {table.name for table in operand.tables}:
        raise ValidationError(f"Two tables are both called {repeated.pop()!r}.", "Give each its own alias, with AS.")
    right = set_apart(left.rows, operand)
    return replace(left, tables=(*left.tables, *right.tables), schema=right.schema), right


def set_apart(left: Relation, operand: Scope) -> Scope:
    """Return the operand with no name that the left rows have. Its schema holds the columns of both."""
    right, names = joins.set_apart(left, operand.rows)
    tables = tuple(table.renamed(names) for table in operand.tables)
    return Scope(right, tables, {**left.node.schema, **right.node.schema})


def _how(node: exp.Join) -> JoinKind:
    has_condition = bool(node.args.get("on") or node.args.get("using"))
    if node.method and node.method != ("ASOF" if has_condition else "NATURAL"):
        raise ValidationError(f"This {node.method} JOIN is not supported.", "Write JOIN with ON or USING.")
    if not (node.method or has_condition):
        raise ValidationError("This join has no condition.", "Write JOIN ... ON XMATCH(...), or ON a.id = b.id.")
    if (found := _JOINS.get(f"{node.side} {node.kind}".strip())) is None:
        raise ValidationError(
            f"{node.side} {node.kind} JOIN is not supported.".strip(),
            "Use JOIN, or LEFT, RIGHT, FULL, SEMI or ANTI JOIN.",
        )
    return found


def is_spatial(term: exp.Expr) -> bool:
    return _is_named(term, "xmatch") or _is_named(term, "within")


def _is_named(node: exp.Expr, name: str) -> bool:
    return isinstance(node, exp.Anonymous) and node.name.lower() == name


def conjuncts(node: exp.Expr) -> list[exp.Expr]:
    node = node.unnest() if isinstance(node, exp.Paren) else node
    if not isinstance(node, exp.And):
        return [node]
    return [term for part in node.flatten(unnest=False) for term in conjuncts(part)]


def _options(binder: Binder, node: exp.Expr, kinds: Mapping[str, tuple[type, ...]]) -> tuple[Any, dict[str, Any]]:
    """The radius, and the other named arguments."""
    function, given = node.name.upper(), {}
    for arg in node.expressions:
        with binder.text.blaming(arg):
            if not isinstance(arg, exp.Kwarg | exp.PropertyEQ):
                raise ValidationError(
                    f"{function} takes named arguments, so that the radius has a unit.",
                    f"Write {function}(radius_arcsec => 1.0).",
                )
            name = _SHORT.get(arg.this.name.lower(), arg.this.name.lower())
            if name not in kinds:
                raise ValidationError(f"{function} has no argument {name!r}.", suggest(name, kinds, "arguments"))
            if name in given:
                raise ValidationError(f"{name} is given twice.")
            if kinds[name] is _EXPRESSION:
                given[name] = arg.expression
            elif isinstance(value := binder.bind(arg.expression), Literal) and type(value.value) in kinds[name]:
                given[name] = value.value
            elif name in _RADIUS and function == "XMATCH" and not isinstance(value, Literal):
                given[name] = value
            else:
                raise ValidationError(f"{name} takes a constant: {_KINDS[kinds[name]]}.")
    radii = [given.pop(name) for name in _RADIUS if name in given]
    if len(radii) != 1:
        raise ValidationError(f"{function} needs one radius.", f"Write {function}(radius_arcsec => 1.0).")
    return radii[0], given


def _crossmatch(binder: Binder, node: exp.Expr, left: Relation, right: Relation, how: JoinKind) -> Relation:
    radius, options = _options(binder, node, _XMATCH)
    if (widest := options.pop("max_radius_arcsec", None)) is not None:
        options["pair_radius"] = radius if isinstance(radius, Expr) else literal(check_radius(radius))
        radius = widest
    elif isinstance(radius, Expr):
        raise ValidationError("A radius that differs by pair needs a bound.", "Add max_radius_arcsec => 5, say.")
    if "mode" in options:
        mode = options.pop("mode").lower()
        if mode not in _MODES:
            raise ValidationError(f"XMATCH has no mode {mode!r}.", suggest(mode, _MODES, "modes"))
        if mode == "all" and options.get("maxmatch", -1) != -1:
            raise ValidationError("mode => 'all' contradicts maxmatch.", "Leave one of them out.")
        options.setdefault("maxmatch", _MODES[mode])
    if "condition" in options:
        options["condition"] = _with_distance(binder, options.get("dist_col")).bind(options["condition"])
    return joins.crossmatch(left, right, radius=radius, how=how, **options)


def _with_distance(binder: Binder, name: str | None) -> Binder:
    """Let a condition use the distance by the name that it will have."""
    return binder.seeing({name: Column(types.FLOAT, (), name)}) if name else binder


def join_on(
    binder: Binder, terms: Sequence[exp.Expr], left: Relation, right: Relation, how: JoinKind, more: Sequence[Expr] = ()
) -> Relation:
    """Join on the `terms`, and on `more` conditions that are bound already."""
    if len(terms) == 1 and not more and _is_named(terms[0], "xmatch"):
        return _crossmatch(binder, terms[0], left, right, how)
    radii = [_options(binder, term, _RADIUS)[0] for term in terms if _is_named(term, "within")]
    bound = [part for term in terms if not _is_named(term, "within") for part in terms_of(binder.bind(term))]
    bound += more
    bound += constant_bound(bound, left, right, binder.names)
    by_distance = None if radii else joins.join_by_distance(left, right, bound, how)
    has_link = by_distance or radii or any(joins.key_pair(term, left, right) for term in bound)
    if not has_link and single_rows.among((left, right), binder.names):
        return single_rows.joined(left, right, bound, how)
    return by_distance or joins.join(left, right, bound, how=how, within=min(radii, default=None))


def _names(nodes: Sequence[exp.Expr]) -> list[str]:
    if not all(isinstance(node, exp.Identifier | exp.Column) for node in nodes):
        raise ValidationError("USING takes the bare names of columns.", "For keys with different names, use ON.")
    return [node.name for node in nodes]


def _shared_names(left: Scope, right: Scope) -> list[str]:
    """Return the keys of a NATURAL JOIN: the names, in any case, that both sides show."""
    own, theirs = (
        [name for table in side.tables for name, flat in table.flat.items() if flat in side.rows.columns]
        for side in (left, right)
    )
    if not (shared := [name for name in dict.fromkeys(theirs) if match_name(name, dict.fromkeys(own))]):
        raise ValidationError("The two sides of this NATURAL JOIN have no column in common.", "Join them with ON.")
    return shared


def _using(names: Sequence[str], left: Scope, right: Scope) -> tuple[list[tuple[Expr, Expr]], tuple[Table, ...]]:
    """Return the pairs of keys, and the right tables with their keys merged into the left's."""
    pairs = [(left.column([name]), right.column([name])) for name in names]
    merged = {key.name for _, key in pairs if isinstance(key, Column)}
    tables = tuple(replace(table, merged=table.merged | merged & set(table.flat.values())) for table in right.tables)
    return pairs, tables


def _with_coalesced_keys(scope: Scope, pairs: Sequence[tuple[Expr, Expr]]) -> Scope:
    """After an outer join with USING, a bare key is that of whichever side has the row. `a.id` is still a's own."""
    items, tables = scope.rows.items(), list(scope.tables)
    for own, theirs in pairs:
        assert isinstance(own, Column)
        place = next(at for at, table in enumerate(tables) if own.name in table.flat.values())
        table, copy = tables[place], unused_name(f"{own.name}_{tables[place].alias}", items)
        items[copy], items[own.name] = own, call("coalesce", own, theirs)
        if table.alias:  # or else it is already the coalesced key of an earlier join
            name = next(name for name, flat in table.flat.items() if flat == own.name)
            table = table.renamed({flat: flat for flat in items} | {own.name: copy})
            tables[place] = replace(table, merged=table.merged | {copy})
            tables.append(Table("", {name: own.name}, (), None))
    return replace(scope, tables=tuple(tables)).over(scope.rows.project(items, scope.rows.columns))
