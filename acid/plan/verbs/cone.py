"""`in_cone`: one cone applied to every catalog of a plan, when the plan runs."""

import math
from dataclasses import replace

from acid.errors import ValidationError, warn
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
        return _cut(_with_rows_that_may_enter(node, cone), cone)
    if isinstance(node, Pairing) and node.reach is not None:
        if node.looks_back:  # a row just outside can be the one that takes a partner
            return _cut(node.with_inputs(_scoped(side, _wider(cone, 2 * node.reach)) for side in node.inputs), cone)
        return node.with_inputs([_scoped(node.left, cone), _scoped(node.right, _wider(cone, node.reach))])
    return node.with_inputs([_scoped(child, cone) for child in node.inputs])


def _with_rows_that_may_enter(node: MapPartitions, cone: Cone) -> Node:
    """No trial can show that a function moves no row, so only the user's word spares it the rest of the sky."""
    if node.moves_rows is False:
        return node.with_inputs([_scoped(node.input, _wider(cone, FLOAT32_ERROR))])  # rounding is not a move
    if node.moves_rows is None:
        warn(
            f"The function {node.code.name!r} returns coordinates, so in_cone runs it on the whole sky, in case it "
            "moves rows into the cone. If it moves none, give it moves_rows=False. If it does, moves_rows=True."
        )
    return node


def _cut(node: Node, cone: Cone) -> Node:
    position = node.properties.position
    return Filter(node, (functions.in_region(cone, *map(node.column, position)),)) if position else node


def _wider(cone: Cone, arcsec: float) -> Cone:
    return replace(cone, radius=cone.radius + arcsec)
