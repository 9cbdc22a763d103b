"""The connected components of the rows that lie within a radius of each other, found without listing their pairs.

The rows go into a bounding volume hierarchy: a binary tree over their HEALPix order, with a box round each node's unit
vectors. Two nodes are compared only if their boxes are close, and only until they are known to be connected. So a
crowd costs about as much as the same number of scattered rows.
"""

import numpy as np

from acid.arrays import Floats, Ints, Mask, compiled, frozen, inlined
from acid.kernels.shuffle.by_sky import cells_at
from acid.kernels.spatial.vectors import CHORD_ERROR, axes, chord_of
from acid.sky.ranges import MAX_ORDER
from acid.sky.sphere import ROUNDING, separation

_LEAF_ROWS = 16
_STACK = 512  # a tree is at most 62 splits by index and 63 by count deep, and a walk over two nodes descends both
_START, _STOP, _CHILD = range(3)  # the columns of a tree. The second child follows the first, and a leaf has child 0.


class Hierarchy:
    """The tree over some rows with valid positions. Its methods give places in `rows`, which is in sky order."""

    def __init__(self, ra: Floats, dec: Floats, rows: Ints) -> None:
        cells = cells_at(frozen(ra[rows]), frozen(dec[rows]), MAX_ORDER, 0)
        order = np.argsort(cells, kind="stable")
        self.rows, self.cells = rows[order], cells[order]
        tree, points = _tree(self.cells), _points(frozen(ra[self.rows]), frozen(dec[self.rows]))
        self.arrays = tree, _boxes(points, tree), points

    def first_friends(self, radius: float) -> Ints:
        """Return, for each row, the first row of its component."""
        return _flattened(_link(*self.arrays, radius))

    def with_friends_in(self, other: "Hierarchy", radius: float) -> Ints:
        """Return the rows that have one of the other's within the radius."""
        return np.flatnonzero(_reach(*self.arrays, *other.arrays, radius))


def components(one: Ints, other: Ints, vertices: int) -> Ints:
    """Return, for each vertex of a graph with these edges, the lowest vertex of its component."""
    return _flattened(_with_edges(frozen(one), frozen(other), np.arange(vertices)))


@inlined
def _root(parents: Ints, row: int) -> int:
    at = np.uint64(row)
    while parents[at] != np.int64(at):
        parents[at] = parents[np.uint64(parents[at])]
        at = np.uint64(parents[at])
    return int(np.int64(at))


@inlined
def _unite(parents: Ints, one: int, other: int) -> None:
    first, second = _root(parents, one), _root(parents, other)
    parents[np.uint64(max(first, second))] = min(first, second)


@compiled
def _with_edges(one: Ints, other: Ints, parents: Ints) -> Ints:
    for edge in range(len(one)):
        _unite(parents, one[edge], other[edge])
    return parents


@compiled
def _flattened(parents: Ints) -> Ints:
    """Point every row at its root. One pass is enough, since a parent always comes before its child."""
    for row in range(len(parents)):
        parents[row] = parents[np.uint64(parents[row])]
    return parents


@compiled
def _first_half(cells: Ints) -> int:
    """Split a node at the highest bit in which its cells differ, which keeps the boxes of its halves compact."""
    if cells[0] == cells[-1]:
        return len(cells) // 2
    bit = 0
    while cells[0] >> bit + 1 != cells[-1] >> bit + 1:
        bit += 1
    return int(np.searchsorted(cells, cells[-1] >> bit << bit))


@compiled
def _tree(cells: Ints) -> Ints:
    tree, pending = np.empty((2 * len(cells) + 1, 3), np.int64), np.zeros(_STACK, np.int64)
    tree[0, _START], tree[0, _STOP], size, depth = 0, len(cells), 1, 1
    while depth:
        depth -= 1
        node = pending[depth]
        start, stop, tree[node, _CHILD] = tree[node, _START], tree[node, _STOP], 0
        if stop - start > _LEAF_ROWS:
            middle = start + _first_half(cells[start:stop])
            tree[node, _CHILD] = size
            tree[size, _START], tree[size, _STOP] = start, middle
            tree[size + 1, _START], tree[size + 1, _STOP] = middle, stop
            pending[depth], pending[depth + 1] = size + 1, size
            size, depth = size + 2, depth + 2
    return tree[: size if len(cells) else 0]


@compiled
def _points(ra: Floats, dec: Floats) -> Floats:
    """Return the x, y and z of these rows' unit vectors, and then their RA and Dec."""
    points, (x, y, z) = np.empty((len(ra), 5)), axes(ra, dec)
    for at in range(len(ra)):
        points[at, 0], points[at, 1], points[at, 2], points[at, 3], points[at, 4] = x[at], y[at], z[at], ra[at], dec[at]
    return points


@compiled
def _boxes(points: Floats, tree: Ints) -> Floats:
    """Return the lowest x, y and z of each node, and then the highest."""
    boxes = np.empty((len(tree), 6))
    for node in range(len(tree) - 1, -1, -1):
        child = tree[node, _CHILD]
        for axis in range(3):
            low, high = np.inf, -np.inf
            if child:
                low = min(boxes[child, axis], boxes[child + 1, axis])
                high = max(boxes[child, axis + 3], boxes[child + 1, axis + 3])
            else:
                for row in range(np.uint64(tree[node, _START]), np.uint64(tree[node, _STOP])):
                    low, high = min(low, points[row, axis]), max(high, points[row, axis])
            boxes[node, axis], boxes[node, axis + 3] = low, high
    return boxes


@inlined
def _squared_gap(boxes: Floats, node: int, lows: Floats, other: int, high: int) -> float:
    """Return the squared distance from a node's box to another box (`high` is 3) or to a point (`high` is 0)."""
    total, at, to = 0.0, np.uint64(node), np.uint64(other)
    for axis in range(3):
        gap = max(boxes[at, axis] - lows[to, axis + high], lows[to, axis] - boxes[at, axis + 3], 0.0)
        total += gap * gap
    return total


@compiled
def _is_connected(tree: Ints, node: int, connected: Mask, parents: Ints) -> bool:
    """Return whether a node's rows are all in one component. `connected` has the answer for its children."""
    start, child = tree[node, _START], tree[node, _CHILD]
    root = _root(parents, start)
    if child:
        return bool(connected[child] and connected[child + 1] and _root(parents, tree[child + 1, _START]) == root)
    row = start + 1
    while row < tree[node, _STOP] and _root(parents, row) == root:
        row += 1
    return bool(row == tree[node, _STOP])


@compiled
def _squared_chords(radius: float) -> tuple[float, float]:
    """Return the squared distances between vectors that are surely, and possibly, within the radius."""
    chord = chord_of(radius)
    return max(chord - CHORD_ERROR, 0.0) ** 2, (chord + CHORD_ERROR) ** 2


@inlined
def _squared_chord(points: Floats, row: int, others: Floats, other: int) -> float:
    at, to = np.uint64(row), np.uint64(other)
    x, y, z = points[at, 0] - others[to, 0], points[at, 1] - others[to, 1], points[at, 2] - others[to, 2]
    return float(x * x + y * y + z * z)


@compiled
def _is_within(one: Floats, other: Floats, radius: float) -> bool:
    """On the boundary the crossmatch's own formula decides, so that the two always agree."""
    return separation(one[3], one[4], other[3], other[4]) <= radius + ROUNDING


@compiled
def _link(tree: Ints, boxes: Floats, points: Floats, radius: float) -> Ints:
    """Going up the tree, link the rows within each leaf, and then those of each node's two children."""
    parents, connected = np.arange(len(points)), np.zeros(len(tree), np.bool_)
    surely, possibly = _squared_chords(radius)
    ones, others = np.empty(_STACK, np.int64), np.empty(_STACK, np.int64)
    for node in range(len(tree) - 1, -1, -1):
        child, depth = tree[node, _CHILD], 1
        ones[0], others[0] = (child, child + 1) if child else (node, node)
        while depth:
            depth -= 1
            one, other = ones[depth], others[depth]
            if _squared_gap(boxes, one, boxes, other, 3) > possibly:
                continue
            start, stop = tree[one, _START], tree[one, _STOP]
            first, past = tree[other, _START], tree[other, _STOP]
            if connected[one] and connected[other] and _root(parents, start) == _root(parents, first):
                continue
            if tree[one, _CHILD] or tree[other, _CHILD]:
                split, kept = (one, other) if stop - start > past - first else (other, one)
                for half in range(2):
                    ones[depth], others[depth], depth = tree[split, _CHILD] + half, kept, depth + 1
                continue
            for row in range(start, stop):
                if one != other and _squared_gap(boxes, other, points, row, 0) > possibly:
                    continue
                for near in range(first, row if one == other else past):
                    squared = _squared_chord(points, row, points, near)
                    if squared > possibly or parents[np.uint64(near)] == parents[np.uint64(row)]:
                        continue
                    if squared < surely or _is_within(points[row], points[near], radius):
                        _unite(parents, row, near)
        connected[node] = _is_connected(tree, node, connected, parents)
    return parents


@compiled
def _reach(
    tree: Ints, boxes: Floats, points: Floats, their_tree: Ints, their_boxes: Floats, others: Floats, radius: float
) -> Mask:
    """Mark the rows that have one of the others within the radius. A row's search ends at its first."""
    reached, (surely, possibly) = np.zeros(len(points), np.bool_), _squared_chords(radius)
    ones, theirs = np.zeros(_STACK, np.int64), np.zeros(_STACK, np.int64)
    done, depth = np.zeros(len(tree), np.bool_), int(len(points) > 0 and len(others) > 0)
    while depth:
        depth -= 1
        one, other = ones[depth], theirs[depth]
        if done[one] or _squared_gap(boxes, one, their_boxes, other, 3) > possibly:
            continue
        child, their_child = tree[one, _CHILD], their_tree[other, _CHILD]
        if child and done[child] and done[child + 1]:
            done[one] = True
        elif child or their_child:
            is_wider = _width(boxes, one) >= _width(their_boxes, other)
            splits_own = (child > 0) & (is_wider | (their_child == 0))
            for half in range(2):
                ones[depth], theirs[depth] = (child + half, other) if splits_own else (one, their_child + half)
                depth += 1
        else:
            for row in range(tree[one, _START], tree[one, _STOP]):
                for near in range(their_tree[other, _START], their_tree[other, _STOP]):
                    squared = _squared_chord(points, row, others, near)
                    if squared <= possibly and not reached[row]:
                        reached[row] = squared < surely or _is_within(points[row], others[near], radius)
            done[one] = reached[tree[one, _START] : tree[one, _STOP]].all()
    return reached


@inlined
def _width(boxes: Floats, node: int) -> float:
    return float(max(boxes[node, 3] - boxes[node, 0], boxes[node, 4] - boxes[node, 1], boxes[node, 5] - boxes[node, 2]))
