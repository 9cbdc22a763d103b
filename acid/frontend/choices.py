"""Comparing values with the rows of a subquery that is not correlated, in SQL's logic of true, false and unknown."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import combinations

import pyarrow.types as kinds

from acid.plan import verbs
from acid.plan.expr import Expr, functions, literal
from acid.plan.expr.aggregates import aggregate
from acid.plan.expr.functions import all_of, any_of, call
from acid.plan.properties import JoinKind
from acid.plan.relation import Relation
from acid.plan.verbs import joins


def among(rows: Relation, subjects: Sequence[Expr], found: Relation, *, negated: bool) -> Relation:
    """Return the rows that pass IN, or NOT IN."""
    how = JoinKind.ANTI if negated else JoinKind.SEMI
    rows, _ = _joined_to_groups(rows, subjects, found, _columns(found), [], how)
    if not negated:
        return rows
    rows, is_unknown = _with_doubt(rows, subjects, found)
    return verbs.where(rows, call("not", is_unknown))


def with_membership(rows: Relation, subjects: Sequence[Expr], found: Relation) -> tuple[Relation, Expr]:
    """Return the rows with what IN needs to know of the subquery, and its value."""
    rows, [match, *_] = _joined_to_groups(rows, subjects, found, _columns(found), [], JoinKind.LEFT)
    rows, is_unknown = _with_doubt(rows, subjects, found)
    return rows, functions.case([(_is_there(match), literal(True)), (is_unknown, literal(None))], literal(False))


def with_any(rows: Relation, passes: Callable[[Expr], Expr], found: Relation) -> tuple[Relation, Expr]:
    """Return the rows, and whether a comparison other than `=` holds for any value of the subquery.

    If one does, then so does the least value, the greatest or a NaN. A null leaves a miss unknown.
    """
    [choice] = _columns(found)
    oddities = {call("is_null", choice): literal(None, choice.type)}
    if kinds.is_floating(choice.type):
        oddities[call("isnan", choice)] = literal(math.nan)
    summary = [aggregate("min", [choice]), aggregate("max", [choice]), *(aggregate("any", [odd]) for odd in oddities)]
    rows, [least, greatest, *has_odd] = joins.beside(rows, *verbs.group(found, (), summary))
    cases = [call("and", _is_there(extreme), passes(extreme)) for extreme in (least, greatest)]
    cases += [call("and", _is_true(has), passes(odd)) for has, odd in zip(has_odd, oddities.values(), strict=True)]
    return rows, any_of(cases)


def _with_doubt(rows: Relation, subjects: Sequence[Expr], found: Relation) -> tuple[Relation, Expr]:
    """A miss is unknown if some choice equals the subjects in each place where neither of them is null.

    Each set of places that might be the equal ones takes a join, to the choices grouped by those places.
    """
    places, choices, doubts = range(len(subjects)), _columns(found), []
    for equal in list(_subsets(places))[:-1]:
        rest = [place for place in places if place not in equal]
        patterns = list(_subsets(rest))[1:]
        flags = [aggregate("any", [all_of([call("is_null", choices[at]) for at in nulls])]) for nulls in patterns]
        has_pattern: Sequence[Expr]
        if equal:
            own, theirs = ([side[at] for at in equal] for side in (subjects, choices))
            rows, joined = _joined_to_groups(rows, own, found, theirs, flags, JoinKind.LEFT)
            has_pattern = joined[len(equal) :]
        else:
            rows, has_pattern = joins.beside(rows, *verbs.group(found, (), flags))
        # A flag is null only where there are no such choices at all.
        for nulls, has in zip([(), *patterns], [_is_there(has_pattern[0]), *map(_is_true, has_pattern)], strict=True):
            doubts.append(all_of([has, *(call("is_null", subjects[at]) for at in rest if at not in nulls)]))
    return rows, any_of(doubts)


def _joined_to_groups(
    rows: Relation, own: Sequence[Expr], found: Relation, keys: Sequence[Expr], values: Sequence[Expr], how: JoinKind
) -> tuple[Relation, list[Expr]]:
    """Join the rows to the groups of the subquery. Also return the groups' keys and values, which are hidden."""
    names = ["$choice", *(f"$choice_{place}" for place in range(2, len(keys) + len(values) + 1))]
    items = list(zip(names, [*keys, *values], strict=True))
    groups, _ = joins.set_apart(rows, verbs.aggregate(found, items[: len(keys)], items[len(keys) :]))
    columns = _columns(groups)
    joined = joins.join(rows, groups, [call("=", *pair) for pair in zip(own, columns, strict=False)], how=how)
    return replace(joined, columns=rows.columns), columns


def _columns(rows: Relation) -> list[Expr]:
    return list(map(rows.node.column, rows.columns))


def _subsets(places: Sequence[int]) -> Iterator[tuple[int, ...]]:
    """Yield every subset, from the empty one to the whole."""
    for size in range(len(places) + 1):
        yield from combinations(places, size)


def _is_there(value: Expr) -> Expr:
    return call("not", call("is_null", value))


def _is_true(flag: Expr) -> Expr:
    return call("coalesce", flag, literal(False))
