"""The tests that hold a subquery: EXISTS, IN, and a comparison with ANY or ALL.

As a term of WHERE, each is a semi join or an anti join. Anywhere else, such as under OR, it is a value that is joined
on to each row.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple, Protocol, Self

from sqlglot import exp

from acid.errors import ValidationError
from acid.frontend import choices, single_rows
from acid.frontend.expressions import COMPARISONS, Binder, row_of
from acid.frontend.joins import conjuncts, is_spatial, join_on, set_apart
from acid.frontend.scope import CorrelatedError, Names, Scope
from acid.frontend.select_list import bind_items
from acid.plan import verbs
from acid.plan.expr import Call, Expr, aggregates, literal, rewrite, terms_of, types, walk
from acid.plan.expr.functions import all_of, call
from acid.plan.properties import JoinKind
from acid.plan.relation import Relation
from acid.plan.verbs import joins

_PLAIN_CLAUSES = {"expressions", "from_", "joins", "where", "distinct"}
_DEFERRED = "subquery_test"  # a call that stands for a test, until it is known whether that is of rows or groups


class Queries(Protocol):
    """The binder of whole queries."""

    def inside(self, outer: Scope) -> Self: ...

    def bind(self, node: exp.Expr) -> Relation: ...

    def from_clause(self, node: exp.Select) -> Binder: ...

    def filtered(self, binder: Binder, terms: list[exp.Expr]) -> Relation: ...


class _Test(NamedTuple):
    """This asks whether any row of a query passes a comparison. With no subjects, every row does, as in EXISTS."""

    query: exp.Expr
    subjects: Sequence[exp.Expr] = ()
    negated: bool = False
    sign: str = "="
    seeks_failure: bool = False  # ALL holds when no row fails

    @property
    def is_membership(self) -> bool:
        return self.sign == "=" and not self.seeks_failure

    def passed_by(self, subjects: Sequence[Expr], *values: Expr) -> Expr:
        holds = all_of([call(self.sign, *pair) for pair in zip(subjects, values, strict=True)])
        return call("not", holds) if self.seeks_failure else holds

    def check_width(self, columns: int) -> None:
        if self.subjects and columns != len(self.subjects):
            wanted = "one column" if len(self.subjects) == 1 else f"{len(self.subjects)} columns"
            raise ValidationError(f"The subquery of IN, ANY or ALL must give {wanted}.")
        if len(self.subjects) > 1 and not self.is_membership:
            raise ValidationError("Several values can be compared with a subquery only by IN or NOT IN.")


def _test_of(node: exp.Expr) -> _Test | None:
    if isinstance(node, exp.Exists):
        return _Test(node.this)
    if isinstance(node, exp.In) and (query := node.args.get("query")):
        return _Test(query, row_of(node.this), bool(node.args.get("negate")))
    if type(node) not in COMPARISONS or not isinstance(node.expression, exp.Any | exp.All):
        return None
    sign, is_all = COMPARISONS[type(node)], isinstance(node.expression, exp.All)
    if is_all and sign == "<>":
        return _Test(node.expression.this, row_of(node.this), negated=True)
    return _Test(node.expression.this, row_of(node.this), is_all, sign, is_all)


def in_clause(clause: exp.Expr) -> Iterator[exp.Expr]:
    """Yield the tests of a clause, and the subqueries that stand as values. Inner ones come first."""
    for node in reversed(list(clause.walk(prune=lambda part: isinstance(part, exp.Query)))):
        if _test_of(node) or (isinstance(node, exp.Subquery) and node.arg_key != "query"):
            yield node


def passing(queries: Queries, binder: Binder, rows: Relation, term: exp.Expr) -> Relation | None:
    """Return the rows that pass the term, or None if it is not one of these."""
    negated = False
    while isinstance(term, exp.Not | exp.Paren):
        negated, term = negated ^ isinstance(term, exp.Not), term.this
    if (test := _test_of(term)) is None:
        return None
    test = test._replace(negated=test.negated ^ negated)
    rows, subjects = _with_subjects(*answered(queries, binder, rows, list(map(binder.bind, test.subjects))))
    inner = queries.inside(binder.scope)
    try:
        if any(map(is_spatial, _terms(test))):
            return _correlated(inner, binder, rows, test, subjects)
        found = inner.bind(test.query)
    except CorrelatedError:
        if not _is_plain(test):
            raise
        return _correlated(inner, binder, rows, test, subjects)
    test.check_width(len(found.columns))
    if subjects and test.is_membership:
        return choices.among(rows, subjects, found, negated=test.negated)
    return verbs.where(*_with_value(rows, test, subjects, found))


def is_term(node: exp.Expr) -> bool:
    """Whether `passing` will be given this test."""
    above = node.parent
    for kinds in ((exp.Not, exp.Paren), (exp.And, exp.Paren)):
        while isinstance(above, kinds):
            above = above.parent
    return isinstance(above, exp.Where) and isinstance(above.parent, exp.Select)


def with_answer(
    queries: Queries, binder: Binder, rows: Relation, node: exp.Expr, subjects: Sequence[Expr] | None = None
) -> tuple[Relation, Expr]:
    """Return the rows with what a test needs from its subquery, which is not correlated, and the test's value."""
    test = _test_of(node)
    assert test
    found = queries.inside(binder.scope).bind(test.query)
    test.check_width(len(found.columns))
    rows, subjects = _with_subjects(rows, list(map(binder.bind, test.subjects)) if subjects is None else subjects)
    return _with_value(rows, test, subjects, found)


def deferred(binder: Binder, node: exp.Expr) -> Expr:
    """Return a call that stands for a test. Its arguments are the subjects, which grouping can restate."""
    test = _test_of(node)
    assert test
    return Call(types.BOOL, tuple(map(binder.bind, test.subjects)), _DEFERRED, node)


def answered(
    queries: Queries, binder: Binder, rows: Relation, exprs: Sequence[Expr], within: Sequence[Expr] | None = None
) -> tuple[Relation, list[Expr]]:
    """Replace each deferred test, or only those `within` some parts, with an answer that is joined on to the rows."""
    exprs, parts = list(exprs), list(exprs if within is None else within)
    while waiting := _deferred_in(parts):
        innermost = waiting[-1]
        assert isinstance(innermost.option, exp.Expr)
        with binder.text.blaming(innermost.option):
            rows, answer = with_answer(queries, binder, rows, innermost.option, innermost.args)
        answers: dict[Expr, Expr] = {innermost: answer}
        exprs, parts = ([rewrite(expr, answers.get) for expr in some] for some in (exprs, parts))
    return rows, exprs


def _deferred_in(exprs: Sequence[Expr]) -> list[Call]:
    return [part for part in walk(*exprs) if isinstance(part, Call) and part.name == _DEFERRED]


def _with_subjects(rows: Relation, subjects: Sequence[Expr]) -> tuple[Relation, Sequence[Expr]]:
    aggregates.forbid(aggregates.MANY_ROWS, "the left side of IN, ANY or ALL", *subjects)
    return rows.with_hidden(subjects, "subject")


def _with_value(rows: Relation, test: _Test, subjects: Sequence[Expr], found: Relation) -> tuple[Relation, Expr]:
    if not subjects:
        rows, [count] = joins.beside(rows, *single_rows.counted(found, 1))
        return rows, call("=" if test.negated else ">", count, literal(0))
    if test.is_membership:
        rows, answer = choices.with_membership(rows, subjects, found)
    else:
        rows, answer = choices.with_any(rows, partial(test.passed_by, subjects), found)
    return rows, call("not", answer) if test.negated else answer


def has_a_row(names: Names, found: Relation) -> bool:
    """Run a subquery that stands as a value, as far as it takes to learn that it has no more than one row."""
    if (rows := single_rows.up_to_two(names, found)) > 1:
        raise ValidationError(
            "This subquery stands as a value, and gives more than one row.", "Use IN, an aggregate, or TOP 1."
        )
    return rows == 1


def _is_plain(test: _Test) -> bool:
    """Whether the subquery only filters rows. A limit of one or more makes no difference to EXISTS."""
    query = test.query.unnest()
    clauses = {key for key, part in query.args.items() if part}
    if not test.subjects and (limit := query.args.get("limit")) and re.fullmatch("LIMIT [1-9][0-9]*", limit.sql()):
        clauses.remove("limit")
    return isinstance(query, exp.Select) and clauses <= _PLAIN_CLAUSES


def _terms(test: _Test) -> list[exp.Expr]:
    return conjuncts(where.this) if _is_plain(test) and (where := test.query.unnest().args.get("where")) else []


def _correlated(queries: Queries, outer: Binder, rows: Relation, test: _Test, subjects: Sequence[Expr]) -> Relation:
    """The subquery's own terms filter its rows. Those that use the outer query's columns are the join's condition."""
    query = test.query.unnest()
    assert isinstance(query, exp.Select)
    binder = queries.from_clause(query)
    shared = [term for term in _terms(test) if is_spatial(term) or _is_correlated(queries, binder, term)]
    own = queries.filtered(binder, [term for term in _terms(test) if not any(term is other for other in shared)])
    right = set_apart(rows, binder.scope.over(own))
    known = {name: expr for name, expr in outer.scope.aliases.items() if not _deferred_in([expr])}
    binder = replace(binder, scope=replace(right, outer=outer.seeing(known).scope, sees_outer=True))
    values = [value for _, value in bind_items(binder, query.expressions)]
    if any(isinstance(part, aggregates.MANY_ROWS) for part in walk(*values)):
        raise ValidationError(
            "A correlated subquery cannot aggregate.", "Group it by the key in a subquery of its own, and JOIN that."
        )
    test.check_width(len(values))
    more = list(terms_of(test.passed_by(subjects, *values))) if subjects else []
    if test.negated:  # an unknown answer fails NOT IN too
        more = [call("coalesce", term, literal(True)) for term in more]
    return join_on(binder, shared, rows, right.rows, JoinKind.ANTI if test.negated else JoinKind.SEMI, more)


def _is_correlated(queries: Queries, binder: Binder, term: exp.Expr) -> bool:
    try:
        queries.filtered(binder, [term])
    except CorrelatedError:
        return True
    return False
