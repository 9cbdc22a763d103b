"""A SQL query to a relation, clause by clause."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace

import pyarrow as pa
from sqlglot import exp

from acid.catalog.memory import TableSource
from acid.errors import ParseError, ValidationError, match_name, suggest
from acid.frontend import comma_joins, grouping, set_operations, subqueries, unnest
from acid.frontend.expressions import Binder
from acid.frontend.joins import bind_join, conjuncts
from acid.frontend.scope import Names, Scope, Selected
from acid.frontend.select_list import bind_items, standard_names, told_apart
from acid.frontend.syntax import Text, only, parts, unsupported
from acid.plan import verbs
from acid.plan.expr import AggregateCall, Column, Expr, Literal, SortKey, literal, rewrite, substitute, walk
from acid.plan.expr.aggregates import MANY_ROWS
from acid.plan.expr.functions import all_of
from acid.plan.nodes import Aggregate, Project
from acid.plan.relation import Relation
from acid.plan.verbs import Items, joins

_CLAUSES = "expressions from_ joins where group having qualify windows order limit offset distinct with_".split()


def parse_query(sql: str, names: Names, dialect: str | None = None) -> Relation:
    text = Text(sql, dialect)
    tree = text.statement()
    if not isinstance(tree, exp.Query):
        error = ParseError if isinstance(tree, exp.Condition | exp.Alias) else ValidationError
        raise error(
            "This is not a query: acid only reads.", "Start with SELECT or WITH. To write a catalog, use save()."
        )
    return _Query(text, names).bind(tree)


@dataclass(frozen=True)
class _Query:
    text: Text
    names: Names
    ctes: Mapping[str, Relation] = field(default_factory=dict)
    outer: Scope | None = None
    keeps_repeats: bool = False  # an item that is given twice makes two columns, since they are aligned by place

    def bind(self, node: exp.Expr) -> Relation:
        if not isinstance(node, exp.Select | exp.SetOperation | exp.Subquery):
            raise unsupported(node)
        _check_named_once(node.ctes, "CTEs")
        _check_named_once(node.args.get("windows") or (), "windows")
        query = self
        if clause := node.args.get("with_"):
            only(clause, "expressions")
            for cte in clause.expressions:
                only(cte, "this", "alias", "materialized")
                query = replace(query, ctes={**query.ctes, cte.alias: _aliased(query.bind(cte.this), cte)})
        if isinstance(node, exp.Subquery):
            only(node, "this", "with_", "order", "limit", "offset")
            return query.as_a_whole(node, query.bind(node.this))
        return query.select(node) if isinstance(node, exp.Select) else query.set_operation(node)

    def inside(self, outer: Scope) -> _Query:
        return replace(self, outer=outer)

    def set_operation(self, node: exp.SetOperation) -> Relation:
        return self.as_a_whole(node, set_operations.combined(node, replace(self, keeps_repeats=True).bind))

    def as_a_whole(self, node: exp.Query, rows: Relation) -> Relation:
        """Apply the ORDER BY and LIMIT that follow a set operation, or a query in parentheses."""
        binder = self._binder(Scope.of(rows))
        if order := node.args.get("order"):
            items = list(rows.items(rows.columns).items())
            rows = verbs.sort(rows, [key for item in parts(order) for key in _order_keys(binder, item, items, {})])
        return self._limited(binder, node, rows)

    def _binder(self, scope: Scope) -> Binder:
        return Binder(self.text, replace(scope, outer=self.outer), self.names, in_query=True)

    def _joined(self, first: Scope, node: exp.Expr) -> Scope:
        """A comma binds less tightly than JOIN, so the tables between two commas are joined first."""
        operands = [first]
        clauses = node.args.get("joins") or []
        terms = conjuncts(where.this) if (where := node.args.get("where")) else []
        for place, join in enumerate(clauses):
            with self.text.blaming(join):
                if isinstance(join.this, exp.Unnest):
                    operands[-1] = unnest.joined(self._binder(operands[-1]), join)
                    continue
                operand = self._operand(join.this)
                if comma_joins.has_no_condition(join):
                    operands.append(operand)
                    continue
                early = [] if any(map(comma_joins.needs_every_row, clauses[place:])) else terms
                if place and clauses[place - 1].kind == "CROSS":  # which binds as tightly as any JOIN
                    operands = [comma_joins.joined(operands, early, self._binder)]
                try:
                    operands[-1] = self._joined_on(operands[-1], join, operand)
                except ValidationError:
                    if not (both := self._joined_by_comma(operands[-1], join, operand, early)):
                        raise
                    operands[-1] = both
        return comma_joins.joined(operands, terms, self._binder) if operands[1:] else operands[0]

    def _joined_by_comma(self, left: Scope, join: exp.Join, right: Scope, terms: list[exp.Expr]) -> Scope | None:
        """An inner join that cannot run on ON alone may run as `FROM a, b`, where WHERE too can link the sides."""
        if comma_joins.is_inner(join):
            with suppress(ValidationError):
                both = comma_joins.joined([left, right], [*conjuncts(on := join.args["on"]), *terms], self._binder)
                binder, _ = self._with_scalars(self._binder(both), subqueries.in_clause(on))
                return binder.scope.over(verbs.where(binder.scope.rows, binder.bind(on)))
        return None

    def _joined_on(self, left: Scope, join: exp.Join, right: Scope) -> Scope:
        """A subquery in ON is joined to one side first: to the right if it tests a value there, or else to the left."""
        nodes = list(subqueries.in_clause(on)) if (on := join.args.get("on")) else []
        theirs = [
            node for node in nodes if isinstance(node, exp.In | exp.Binary) and comma_joins.uses(node.this, right)
        ]
        if any(comma_joins.uses(node.this, left) for node in theirs):
            raise ValidationError(
                "In this ON, a value that is compared with a subquery can come from only one side.",
                "Name each column's table, or move the test to WHERE.",
            )
        own, _ = self._with_scalars(self._binder(left), [node for node in nodes if node not in theirs])
        other, _ = self._with_scalars(self._binder(right), theirs)
        apart, names = joins.set_apart(own.scope.rows, other.scope.rows)
        columns = {old: apart.node.column(new) for old, new in names.items()}
        values = {key: substitute(value, columns) for key, value in other.subqueries.items()}
        return bind_join(replace(own, subqueries={**own.subqueries, **values}), join, other.scope)

    def _operand(self, node: exp.Expr) -> Scope:
        """A table or subquery, or joins in parentheses."""
        with self.text.blaming(node):
            if not isinstance(node, exp.Table | exp.Subquery):
                raise unsupported(node)
            only(node, "this", "alias", "joins", "db", "catalog")
            if isinstance(node, exp.Table):
                path = () if node.alias or node.this.key != "identifier" else tuple(part.name for part in node.parts)
                scope = Scope.of(_aliased(self._table(node), node), path)
            elif isinstance(node.this, exp.Table | exp.Subquery):
                scope = self._operand(node.this)
                scope = Scope.of(_aliased(scope.rows, node)) if node.alias else scope
            else:
                scope = Scope.of(_aliased(replace(self.bind(node.this), alias="subquery"), node))
        return self._joined(scope, node)

    def _table(self, node: exp.Table) -> Relation:
        if isinstance(node.this, exp.Anonymous):
            return self._table_function(node.this)
        if not isinstance(node.this, exp.Identifier):
            raise unsupported(node.this)
        rows = self._named(".".join(part.name for part in node.parts))
        return replace(rows, alias=node.name) if node.db else rows

    def _named(self, name: str) -> Relation:
        return self.ctes[cte] if (cte := match_name(name, self.ctes)) else self.names.table(name)

    def _table_function(self, node: exp.Anonymous) -> Relation:
        kind = node.name.lower(), len(node.expressions)
        if kind == ("with_position", 3):
            rows = self._table_argument(node.expressions[0])
            return verbs.with_position(rows, *map(self._binder(Scope.of(rows)).bind, node.expressions[1:]))
        if kind != ("map_partitions", 2):
            raise ValidationError(
                "The table functions are with_position(table, ra, dec) and map_partitions(function, table)."
            )
        function, table = node.expressions
        known = self.names.function_names()
        if (name := match_name(function.name, known)) is None:
            raise ValidationError(
                f"Unknown function {function.name!r}.", suggest(function.name, known, "registered functions")
            )
        return self.names.call_on_table(name, self._table_argument(table))

    def _table_argument(self, node: exp.Expr) -> Relation:
        return self.bind(node) if isinstance(node, exp.Query) else self._named(node.name)

    def select(self, node: exp.Select) -> Relation:
        only(node, *_CLAUSES)
        if not node.expressions:
            raise ParseError("SELECT has nothing to select.")
        binder, scalars = self._with_scalars(self._tables(node), _scalar_subqueries(node), defers_tests=True)
        items = bind_items(binder, node.expressions)
        synonyms = standard_names(binder, node.expressions, items)
        if self.text.is_adql:
            renamed = {name: standard for standard, name in synonyms.items()}
            items, synonyms = told_apart([(renamed.get(name, name), expr) for name, expr in items]), {}
        binder = binder.seeing(dict(items))
        rows = self.filtered(binder, conjuncts(where.this) if (where := node.args.get("where")) else [])
        rows = self._limited(binder, node, self._shaped(binder, node, rows, items, synonyms, scalars))
        return Selected(rows.node, rows.columns, rows.alias, rows.origin, rows.steps, synonyms) if synonyms else rows

    def from_clause(self, node: exp.Select) -> Binder:
        return self._with_scalars(self._tables(node), _scalar_subqueries(node))[0]

    def _tables(self, node: exp.Select) -> Binder:
        source = node.args.get("from_")
        return self._binder(self._joined(self._operand(source.this) if source else Scope.of(_one_row()), node))

    def _with_scalars(
        self, binder: Binder, nodes: Iterable[exp.Expr], *, defers_tests: bool = False
    ) -> tuple[Binder, dict[Expr, Relation]]:
        """Join on the one row of each subquery that stands as a value. Also return those, by their values."""
        rows = binder.scope.rows
        values: dict[int, Expr] = {}
        scalars: dict[Expr, Relation] = {}
        for node in nodes:
            with self.text.blaming(node):
                if not isinstance(node, exp.Subquery):
                    seeing = replace(binder, scope=binder.scope.over(rows), subqueries=values)
                    if defers_tests:
                        values[id(node)] = subqueries.deferred(seeing, node)
                    else:
                        rows, values[id(node)] = subqueries.with_answer(self, seeing, rows, node)
                    continue
                inner = self.inside(binder.scope).bind(node)
                if len(inner.columns) != 1:
                    raise ValidationError("A subquery that stands as a value must give one column.")
                base = inner.node
                while isinstance(base, Project):
                    base = base.input
                if (not isinstance(base, Aggregate) or base.keys) and not subqueries.has_a_row(self.names, inner):
                    values[id(node)] = literal(None, inner.schema[0].type)
                    continue
                rows, values[id(node)] = _with_scalar(rows, inner)
                scalars[values[id(node)]] = inner
        return replace(binder, scope=binder.scope.over(rows), subqueries=values), scalars

    def filtered(self, binder: Binder, terms: list[exp.Expr]) -> Relation:
        rows, tests = binder.scope.rows, []
        for term in terms:
            with self.text.blaming(term):
                if joined := subqueries.passing(self, binder, rows, term):
                    rows = joined
                else:
                    tests.append(verbs.row_condition(binder.bind(term)))
        rows, tests = subqueries.answered(self, binder, rows, tests)
        return verbs.where(rows, all_of(tests)) if tests else rows

    def _shaped(
        self,
        binder: Binder,
        node: exp.Select,
        rows: Relation,
        items: Items,
        synonyms: Mapping[str, str],
        scalars: Mapping[Expr, Relation],
    ) -> Relation:
        """GROUP BY, HAVING, windows, QUALIFY, UNNEST, DISTINCT and ORDER BY, in SQL's order."""
        keys = _group_keys(binder, node.args["group"], items) if node.args.get("group") else None
        key_names = {key.name for key in keys or () if isinstance(key, Column)}
        after_groups = binder.seeing({name: expr for name, expr in items if name not in key_names}, first=True)
        of_groups, of_windows = node.args.get("having"), node.args.get("qualify")
        having = after_groups.bind(of_groups.this) if of_groups else literal(True)
        qualify = after_groups.bind(of_windows.this) if of_windows else literal(True)
        ordered_by = parts(node.args["order"]) if node.args.get("order") else []
        also = {standard: dict(items)[name] for standard, name in synonyms.items()}
        order = [key for item in ordered_by for key in _order_keys(binder, item, items, also)]
        distinct, firsts = node.args.get("distinct"), []
        if distinct:
            only(distinct, "on")
            firsts = [_listed(binder, key, items) for key in parts(on)] if (on := distinct.args.get("on")) else []
        exprs = [having, qualify, *(expr for _, expr in items), *(key.expr for key in order), *firsts]
        if keys is not None or of_groups or any(isinstance(part, AggregateCall) for part in walk(*exprs)):
            # If a key is also the name of another item, that item was probably meant, and grouping should fail.
            is_shadowed = any(name in key_names and expr not in (keys or ()) for name, expr in items)
            if keys and self.text.is_from_archive and not is_shadowed:
                keys += grouping.dependent_columns(self.names, rows, keys, exprs, scalars)
            of_rows = [*(keys or ()), *(part for part in walk(*exprs) if isinstance(part, AggregateCall))]
            rows, both = subqueries.answered(self, binder, rows, [*exprs, *(keys or ())], within=of_rows)
            exprs, keys = both[: len(exprs)], both[len(exprs) :]
            rows, exprs = grouping.without_repeats(rows, keys, exprs)
            rows, exprs = verbs.group(rows, keys, exprs, constants=scalars)
            again: dict[Expr, Expr] = {}
            for value in dict.fromkeys(part for part in walk(*exprs) if part in scalars and part not in keys):
                rows, again[value] = _with_scalar(rows, scalars[value])
            exprs = [rewrite(expr, again.get) for expr in exprs]
        rows, exprs = subqueries.answered(self, binder, rows, exprs)
        rows = verbs.where(rows, exprs[0]) if of_groups else rows
        rows, (qualify, *exprs) = verbs.windows(rows, exprs[1:])
        rows = verbs.where(rows, qualify) if of_windows else rows
        rows, exprs = verbs.unnested(rows, exprs)
        if distinct and not firsts:
            rows, exprs = verbs.group(rows, exprs[: len(items)], exprs)
        if order:
            restated = zip(exprs[len(items) :], order, strict=False)
            rows = verbs.sort(rows, [SortKey(expr, key.descending) for expr, key in restated])
        if firsts:
            rows = verbs.distinct_on(rows, exprs[-len(firsts) :])
        named = [(name, expr) for (name, _), expr in zip(items, exprs, strict=False)]
        return verbs.select(rows, told_apart(named) if self.keeps_repeats else named)

    def _limited(self, binder: Binder, node: exp.Query, rows: Relation) -> Relation:
        counts = {}
        for key in ("limit", "offset"):
            if clause := node.args.get(key):
                with self.text.blaming(clause):
                    only(clause, "expression", "count", "direction", "limit_options")
                    if options := clause.args.get("limit_options"):
                        only(options, "rows")
                    given = clause.args.get("expression") or clause.args.get("count")
                    value = binder.bind(given) if given else literal(1)
                    count = value.value if isinstance(value, Literal) else str(value)
                    counts[key] = verbs.row_count(count, key.upper())
        return verbs.limit(rows, counts.get("limit"), counts.get("offset", 0)) if counts else rows


def _with_scalar(rows: Relation, subquery: Relation) -> tuple[Relation, Expr]:
    rows, [value] = joins.beside(rows, subquery, [subquery.node.column(subquery.columns[0])])
    return rows, value


def _check_named_once(nodes: Iterable[exp.Expr], plural: str) -> None:
    for name, count in Counter(node.alias or node.name for node in nodes).items():
        if count > 1:
            raise ValidationError(f"Two {plural} are both called {name!r}.", "Give each its own name.")


def _one_row() -> Relation:
    """What a SELECT with no FROM selects from."""
    return replace(verbs.scan(TableSource("constants", pa.table({"$constant": [0]})), "constants"), columns=())


def _aliased(rows: Relation, node: exp.Expr) -> Relation:
    if not (alias := node.args.get("alias")):
        return rows
    only(alias, "this", "columns")
    if len(alias.columns) > len(rows.columns):
        raise ValidationError(f"{alias.name!r} names {len(alias.columns)} columns, and has {len(rows.columns)}.")
    if alias.columns:
        rows = verbs.rename(rows, {old: new.name for old, new in zip(rows.columns, alias.columns, strict=False)})
    return replace(rows, alias=alias.name)


def _scalar_subqueries(select: exp.Select) -> Iterator[exp.Expr]:
    """Yield the subqueries that stand as values, and each test of one that is not a term of WHERE."""
    for clause in [*select.expressions, *filter(None, map(select.args.get, ("where", "having", "qualify", "order")))]:
        for node in subqueries.in_clause(clause):
            if isinstance(node, exp.Subquery) or not subqueries.is_term(node):
                yield node


def _by_number(binder: Binder, node: exp.Expr, items: Items) -> Expr | None:
    """The select item that an ordinal stands for."""
    if not isinstance(node.this if isinstance(node, exp.Neg) else node, exp.Literal):
        return None
    with binder.text.blaming(node):
        if not (
            isinstance(node, exp.Literal)
            and node.name.isdecimal()
            and len(node.name) < 9
            and node.is_number
            and 1 <= int(node.name) <= len(items)
        ):
            raise ValidationError(
                f"Expected a column, or its place in the select list from 1 to {len(items)}.",
                'A name goes in "double quotes".',
            )
    return items[int(node.name) - 1][1]


def _listed(binder: Binder, node: exp.Expr, items: Items) -> Expr:
    """A bare name is an output column first; within an expression, an input column."""
    return _by_number(binder, node, items) or binder.seeing(dict(items), first=isinstance(node, exp.Column)).bind(node)


def _order_keys(binder: Binder, node: exp.Expr, items: Items, synonyms: Mapping[str, Expr]) -> list[SortKey]:
    name = match_name(node.this.name, synonyms) if isinstance(node.this, exp.Column) and not node.this.table else None
    return binder.sort_keys(node, synonyms[name] if name else _listed(binder, node.this, items))


def _group_keys(binder: Binder, node: exp.Group, items: Items) -> list[Expr]:
    only(node, "expressions", "all")
    if node.args.get("all") and not node.expressions:
        return [expr for _, expr in items if not any(isinstance(part, MANY_ROWS) for part in walk(expr))]
    return [_by_number(binder, key, items) or binder.bind(key) for key in node.expressions]
