"""Tables of no more than one row, which may stand as a value, or be joined with no key and no distance."""

from collections.abc import Sequence

from acid.catalog.memory import TableSource
from acid.frontend.scope import Names
from acid.plan import verbs
from acid.plan.expr import Expr, aggregates, literal
from acid.plan.expr.functions import call
from acid.plan.nodes import Aggregate, Filter, Limit, Node, Project, Scan, Sort
from acid.plan.properties import JoinKind
from acid.plan.relation import Relation
from acid.plan.verbs import joins


def counted(rows: Relation, most: int) -> tuple[Relation, list[Expr]]:
    return verbs.group(verbs.limit(rows, most), (), [aggregates.aggregate("count", [])])


def up_to_two(names: Names, rows: Relation) -> float:
    """Count the rows now, and stop at the second."""
    one_row, [count] = counted(rows, 2)
    return names.largest(one_row, count) or 0


def among(sides: Sequence[Relation], names: Names | None) -> bool:
    """Whether some side is a single row. With `names`, a filtered one is run to find out, as a look-up by id needs."""
    if any(_is_certain(side.node) for side in sides):
        return True
    return names is not None and any(_is_filtered(side.node) and up_to_two(names, side) < 2 for side in sides)


def joined(left: Relation, right: Relation, terms: Sequence[Expr] = (), how: JoinKind = JoinKind.INNER) -> Relation:
    """Join on a key that every row has. `right` already has none of the names of `left`."""
    (left, [own]), (right, [theirs]) = (side.with_hidden([literal(1)], "one") for side in (left, right))
    right, names = joins.set_apart(left, right)
    return joins.join(left, right, [call("=", own, right.node.column(names[theirs.name])), *terms], how=how)


def _is_certain(node: Node) -> bool:
    if isinstance(node, Project | Filter | Sort):
        return _is_certain(node.input)
    if isinstance(node, Scan):
        return isinstance(node.source, TableSource) and node.source.table.num_rows <= 1
    return (isinstance(node, Aggregate) and not node.keys) or (isinstance(node, Limit) and node.count in (0, 1))


def _is_filtered(node: Node) -> bool:
    return _is_filtered(node.input) if isinstance(node, Project | Sort) else isinstance(node, Filter)
