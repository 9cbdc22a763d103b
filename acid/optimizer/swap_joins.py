"""Put a catalog on the left of the aggregate that it joins, since a join's left rows stay where they are.

    Join(Aggregate(a), b)  ->  Join(b, Aggregate(a))

Safe for a flat inner join: an aggregate's rows have no position or order to keep.
"""

from dataclasses import replace

from acid.plan.nodes import Aggregate, Join, Node, Project, Scan, anchor, transform


def swap_joins(plan: Node) -> Node:
    return transform(plan, _rewrite)


def _rewrite(node: Node) -> Node:
    if not (isinstance(node, Join) and node.how == "inner" and node.nest is None):
        return node
    if not (isinstance(anchor(node.left), Aggregate) and isinstance(anchor(node.right), Scan)):
        return node
    swapped = replace(node, left=node.right, right=node.left, left_keys=node.right_keys, right_keys=node.left_keys)
    return Project(swapped, {name: node.column(name) for name in node.schema})
