"""Drop a projection that changes nothing, and fold one that only picks and renames into the next.

    Project(x + 1, Project(a AS x, t))  ->  Project(a + 1, t)

Nothing computed is folded in, since it might then be computed twice.
"""

from acid.plan.expr import Column, substitute
from acid.plan.nodes import Node, Project, transform


def merge_projections(plan: Node) -> Node:
    return transform(plan, _rewrite)


def _rewrite(node: Node) -> Node:
    if not isinstance(node, Project):
        return node
    below = node.input
    if isinstance(below, Project) and all(isinstance(expr, Column) for expr in below.items.values()):
        node = Project(below.input, {name: substitute(expr, below.items) for name, expr in node.items.items()})
    unchanged = all(isinstance(expr, Column) and expr.name == name for name, expr in node.items.items())
    return node.input if unchanged and list(node.items) == list(node.input.schema) else node
