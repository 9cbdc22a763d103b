"""The stages that a plan runs and the scans within them, as far as they are known with no row read."""

from acid.kernels import tables
from acid.physical import steps
from acid.physical.lowering import Lowering, is_tiled
from acid.physical.scans import TileScan
from acid.physical.stage import Resources, Stage
from acid.physical.tiling import Scope
from acid.plan.nodes import Limit, Node, Scan


class Outline(Lowering):
    """With `partial`, these are only the plan's first steps: the rest is planned on the rows that they give."""

    def __init__(self, plan: Node, resources: Resources) -> None:
        super().__init__(resources)
        self.scans: list[TileScan] = []
        first = list(steps.first_steps(plan, resources.row_limit))
        self.partial = bool(first)
        self.ends = [self._end(part) for part in first or [plan]]

    def lower(self, node: Node, scope: Scope | None = None, *, eager: bool = False) -> Stage:
        scope = scope or self.scope_for(node, eager=eager)
        if scope and isinstance(node, Scan) and is_tiled(node):
            self.scans.append(TileScan(node, scope, self.resources))
        return super().lower(node, scope, eager=eager)

    def _end(self, plan: Node) -> Stage:
        if isinstance(plan, Limit):
            return self.lower(plan.input, eager=True).then("limit", tables.window_of, 0, plan.stop)
        return self.lower(plan)
