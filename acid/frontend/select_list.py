"""A select list, of a SQL query or of `select()`: its stars, and the names of its items."""

from collections.abc import Sequence

from sqlglot import exp

from acid.errors import ValidationError
from acid.frontend.expressions import Binder
from acid.frontend.syntax import only
from acid.plan.expr import Call, Column, Expr
from acid.plan.relation import INTERNAL
from acid.wording import unused_name


def bind_items(binder: Binder, nodes: Sequence[exp.Expr]) -> list[tuple[str, Expr]]:
    items: list[tuple[str, Expr]] = []
    aliases: dict[str, Expr] = {}  # a later item may use an earlier one's alias
    for node in nodes:
        with binder.text.blaming(node):
            if isinstance(node, exp.Star) or (isinstance(node, exp.Column) and node.is_star):
                items += _star(binder, node)
            elif isinstance(node, exp.Alias):
                aliases[node.alias] = binder.seeing(dict(aliases)).bind(node.this)
                items.append((node.alias, aliases[node.alias]))
            else:
                expr = binder.seeing(dict(aliases)).bind(node)
                items.append((_name(binder, node, expr, dict(items)), expr))
    return items


def standard_names(binder: Binder, nodes: Sequence[exp.Expr], items: Sequence[tuple[str, Expr]]) -> dict[str, str]:
    """Map SQL's name for an item to acid's, where they differ and SQL's is free: `b.ra` is `ra`, and `ra_b` to acid."""
    own = {flat: name for table in binder.scope.tables for name, flat in table.flat.items()}
    own |= {flat: name for table in binder.scope.tables for name, flat in table.by_synonyms().flat.items()}
    written, taken = {node.alias_or_name for node in nodes}, {name for name, _ in items}
    found: dict[str, str] = {}
    for name, expr in items:
        if isinstance(expr, Column) and name == expr.name and name not in written and own.get(name, name) not in taken:
            found.setdefault(own[name], name)
    return found


def told_apart(items: Sequence[tuple[str, Expr]]) -> list[tuple[str, Expr]]:
    """Give a number to each name that an earlier item has."""
    written, named = {name for name, _ in items}, dict[str, Expr]()
    for name, expr in items:
        named[unused_name(name, {*written, *named}) if name in named else name] = expr
    return list(named.items())


def _name(binder: Binder, node: exp.Expr, expr: Expr, taken: dict[str, Expr]) -> str:
    if isinstance(node, exp.Column) and (path := _path(expr)):
        return path if taken.get(path, expr) == expr else unused_name(path, taken)
    return binder.text.of(node)


def _path(expr: Expr) -> str | None:
    """A column's flat name, or `lc.mag` for a field."""
    if isinstance(expr, Call) and expr.name == "field" and (parent := _path(expr.args[0])):
        return f"{parent}.{expr.option}"
    return expr.name if isinstance(expr, Column) and not expr.name.startswith(INTERNAL) else None


def _star(binder: Binder, node: exp.Expr) -> list[tuple[str, Expr]]:
    scope = binder.scope
    star = node.this if isinstance(node, exp.Column) else node
    only(star, "except_", "replace", "rename")
    if isinstance(node, exp.Column):
        names = scope.table(*(part.name for part in node.parts[:-1])).shown
    else:
        merged = {name for table in scope.tables for name in table.merged}
        names = tuple(name for name in scope.rows.columns if name not in merged)

    def among(name: exp.Expr) -> str:
        if not (isinstance(found := binder.bind(name), Column) and found.name in names):
            raise ValidationError(f"{found} is not among the columns of this *.")
        return found.name

    left_out = set(map(among, star.args.get("except_") or ()))
    items: dict[str, tuple[str, Expr]] = {name: (name, scope.flat(name)) for name in names if name not in left_out}
    changed = set(left_out)
    for clause in ("replace", "rename"):
        for change in star.args.get(clause) or ():
            if not isinstance(change, exp.Alias):
                raise ValidationError(f"Each item of {clause.upper()} needs AS and a name.")
            table = node.table if isinstance(node, exp.Column) else None
            name = among(exp.column(change.alias, table) if clause == "replace" else change.this)
            if name in changed:
                raise ValidationError(f"This * changes the column {name!r} twice.")
            changed.add(name)
            items[name] = (name, binder.bind(change.this)) if clause == "replace" else (change.alias, scope.flat(name))
    return list(items.values())
