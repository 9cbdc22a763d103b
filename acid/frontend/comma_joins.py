"""`FROM a, b WHERE ...` and CROSS JOIN: each table is joined on the terms of WHERE that link it to those before it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import product

from sqlglot import exp

from acid.errors import ValidationError
from acid.frontend import single_rows
from acid.frontend.expressions import Binder
from acid.frontend.join_radius import implied_bound
from acid.frontend.join_ranges import bound_from_ranges
from acid.frontend.joins import beside, conjuncts, is_spatial, join_on
from acid.frontend.scope import CorrelatedError, Scope
from acid.plan import verbs
from acid.plan.expr import Expr, columns_of, is_call, terms_of
from acid.plan.expr.functions import all_of
from acid.plan.properties import JoinKind
from acid.plan.relation import Relation
from acid.plan.verbs import joins


def has_no_condition(join: exp.Join) -> bool:
    given = {key for key, part in join.args.items() if part}
    return given == {"this"} or (given == {"this", "kind"} and join.kind == "CROSS")


def is_inner(join: exp.Join) -> bool:
    """Whether the join is the same as a comma, with ON as a filter."""
    if join.side or join.method or join.kind not in ("", "INNER") or not (on := join.args.get("on")):
        return False
    return not any(map(is_spatial, conjuncts(on)))


def needs_every_row(join: exp.Join) -> bool:
    """Whether leaving out some left rows early would change what the join gives for the others, or for right rows."""
    options = (option.this.name.lower() for option in join.find_all(exp.Kwarg, exp.PropertyEQ))
    return join.side in ("RIGHT", "FULL") or "mutual" in options


def joined(operands: Sequence[Scope], terms: Sequence[exp.Expr], binder_of: Callable[[Scope], Binder]) -> Scope:
    """Join the operands in the order written, except that one with no link yet waits for the others.

    WHERE is still applied whole afterwards, so a term that is passed over here is not lost.
    """
    terms = [term for term in terms if not term.find(exp.Query)]
    scope, waiting = operands[0], dict(enumerate(operands[1:], 1))
    columns = {0: scope.rows.columns}
    while waiting:
        for may_count, (place, operand) in product((False, True), waiting.items()):  # counting rows is the last resort
            both, right = beside(scope, operand)
            later = [other for other in waiting.values() if other is not operand]
            ready = [term for term in terms if not any(uses(term, other) for other in later)]
            if rows := _linked(binder_of(both), ready, scope.rows, right.rows, may_count):
                scope, columns[place] = both.over(rows), right.rows.columns
                del waiting[place]
                break
        else:
            raise ValidationError(
                f"Nothing links {next(iter(waiting.values())).rows.alias!r} to the other tables, "
                "and a join of every row with every row is not supported.",
                "Write JOIN ... ON XMATCH(...), or ON a.id = b.id; or put an equality or a bound on DISTANCE in WHERE.",
            )
    as_written = tuple(name for place in sorted(columns) for name in columns[place])
    return scope.over(replace(scope.rows, columns=as_written))


def uses(term: exp.Expr, operand: Scope) -> bool:
    columns = (column for column in term.find_all(exp.Column) if not column.is_star)
    return any(operand.find([part.name for part in column.parts]) for column in columns)


def _linked(
    binder: Binder, terms: Sequence[exp.Expr], left: Relation, right: Relation, may_count: bool
) -> Relation | None:
    """Join on the terms that link the two sides, if there are any or one side is a single row."""
    bound: list[Expr] = []
    errors = []
    for term in terms:
        try:
            bound += terms_of(binder.bind(term))
        except CorrelatedError:
            continue
        except ValidationError as error:  # it may use an alias of the select list, which is not bound yet
            errors.append(error)
    if links := [term for term in bound if _is_link(term, left, right)] or bound_from_ranges(bound, left, right):
        return join_on(binder, [], left, right, JoinKind.INNER, links)
    if may_count:  # a look-up by id may be written in WHERE
        left, right = (_filtered(side, bound) for side in (left, right))
    if single_rows.among((left, right), binder.names if may_count else None):
        return single_rows.joined(left, right)
    if errors:
        raise errors[0]
    return None


def _filtered(side: Relation, terms: Sequence[Expr]) -> Relation:
    own = [term for term in terms if columns_of(term) and columns_of(term) <= side.node.schema.keys()]
    return verbs.where(side, all_of(own)) if own else side


def _is_link(term: Expr, left: Relation, right: Relation) -> bool:
    """Whether the term equates a value of each side, or bounds the distance between a point of each."""
    if bound := implied_bound(term):
        return joins.one_of_each(left, right, columns_of(*bound.one), columns_of(*bound.other))
    return is_call(term, "=") and joins.one_of_each(left, right, *map(columns_of, term.args))
