"""What SQL's GROUP BY allows beyond the verb: aggregates of distinct values, and columns that the keys determine."""

from collections.abc import Container, Sequence

from acid.errors import ValidationError
from acid.frontend.calls import ONCE_EACH
from acid.frontend.scope import Names
from acid.plan import verbs
from acid.plan.expr import AggregateCall, Column, Expr, aggregates, is_call, literal, rewrite, walk
from acid.plan.expr.functions import call, case
from acid.plan.relation import Relation


def dependent_columns(
    names: Names, rows: Relation, keys: Sequence[Expr], exprs: Sequence[Expr], constants: Container[Expr]
) -> list[Expr]:
    """Return the columns that are neither keys nor aggregated, after a run to check that each group has one value.

    An archive allows these when the keys are a table's primary key. A catalog declares none, so its rows must tell.
    """
    loose: dict[Expr, None] = {}

    def note(part: Expr) -> Expr | None:
        if part in keys or part in constants or isinstance(part, AggregateCall):
            return part
        if isinstance(part, Column):
            loose[part] = None
        return None

    for expr in exprs:
        rewrite(expr, note)
    if loose:
        counted, [count] = verbs.group(*verbs.group(rows, [*keys, *loose], keys), [aggregates.aggregate("count", [])])
        if (names.largest(counted, count) or 0) > 1:
            raise ValidationError(
                f"{' or '.join(map(str, loose))} differs within a group, and is not inside an aggregate.",
                "Group by it, or use an aggregate such as MIN.",
            )
    return list(loose)


def without_repeats(rows: Relation, keys: list[Expr], exprs: list[Expr]) -> tuple[Relation, list[Expr]]:
    """For SUM(DISTINCT x) and AVG(DISTINCT x), make x null in all but one of the rows of a group that share it."""
    if not (marked := list(dict.fromkeys(part for part in walk(*exprs) if is_call(part, ONCE_EACH)))):
        return rows, exprs
    rows, places = verbs.windows(
        rows, [aggregates.window("row_number", [], [*keys, *at.args], [], None) for at in marked]
    )
    firsts = {
        part: case([(call("=", place, literal(1)), part.args[0])], literal(None))
        for part, place in zip(marked, places, strict=True)
    }
    return rows, [rewrite(expr, firsts.get) for expr in exprs]
