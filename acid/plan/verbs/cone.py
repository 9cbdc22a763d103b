"""`in_cone`: one cone applied to every catalog of a plan, when the plan runs."""

import math
from dataclasses import replace

from acid.errors import ValidationError
from acid.plan.expr import functions
from acid.plan.nodes import Filter, MapPartitions, Node, Pairing, Reposition, Scan, descendants
from acid.sky.healpix import FLOAT32_ERROR
from acid.sky.regions import Cone


def within_cone(plan: Node, cone: Cone) -> Node:
    if not any(node.properties.position for node in descendants(plan)):
        name = next(node.source.name for node in descendants(plan) if isinstance(node, Scan))
        raise ValidationError(
            f"in_cone needs rows with a position, and those of {name!r} have none.",
            "Run this query outside the `with` block.",
        )
    return _scoped(plan, cone)


def _scoped(node: Node, cone: Cone) -> Node:
    if isinstance(node, Scan):
        return _cut(node, cone)
    if isinstance(node, Reposition):  # the cone holds for the new positions
        # Rows that had no position, such as groups, come from catalogs that the cone cuts as it is.
        moved = node.displacement if node.input.properties.position else 0
        return _cut(node if moved == math.inf else node.with_inputs([_scoped(node.input, _wider(cone, moved))]), cone)
    if isinstance(node, MapPartitions) and node.position:
        if node.moves_rows:
            return _cut(node, cone)
        # Most functions leave the positions alone, and a cone exists to spare them the rest of the sky.
        given = _scoped(node.input, _wider(cone, FLOAT32_ERROR))  # rounding does not count as moving a row
        return _cut(replace(node, input=given, must_not_move_rows=True), cone)
    if isinstance(node, Pairing) and node.reach is not None:
        if node.looks_back:  # a row just outside can be the one that takes a partner
            return _cut(node.with_inputs(_scoped(side, _wider(cone, 2 * node.reach)) for side in node.inputs), cone)
        return node.with_inputs([_scoped(node.left, cone), _scoped(node.right, _wider(cone, node.reach))])
    return node.with_inputs([_scoped(child, cone) for child in node.inputs])


def _cut(node: Node, cone: Cone) -> Node:
    position = node.properties.position
    return Filter(node, (functions.in_region(cone, *map(node.column, position)),)) if position else node


def _wider(cone: Cone, arcsec: float) -> Cone:
    return replace(cone, radius=cone.radius + arcsec)
