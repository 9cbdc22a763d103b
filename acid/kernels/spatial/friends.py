"""Friends-of-friends over partitions: each links its own rows, and the groups that cross a border are then merged.

A part is a component of one partition's own rows, labelled by their lowest order-29 cell. The radius is wider
than such a cell, so a cell belongs to one group only, and two parts that are linked to one cell are of one group.
A pair of friends across a border is seen from both sides, so only the cells of such rows need to travel.
"""

from dataclasses import dataclass
from itertools import permutations
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from acid.arrays import Ints, Mask, floats, frozen, ints, mask
from acid.columns import OWN, Position
from acid.kernels.aggregate.states import totals
from acid.kernels.hash.groups import Groups
from acid.kernels.hash.keys import buckets_of, index_rows
from acid.kernels.hash.table import KeyIndex
from acid.kernels.shuffle.exchange import FROM, TO
from acid.kernels.spatial.candidates import Coordinates
from acid.kernels.spatial.grid import valid_rows
from acid.kernels.spatial.linking import Hierarchy, components
from acid.tables import columns_in, only, table_of, take

LINK_BYTES = 40  # of a row of `borders`
_NO_GROUP = -1


@dataclass(frozen=True)
class Linking:
    position: Position
    radius: float
    kept: tuple[str, ...]  # the columns to pass on
    group_id: str | None
    group_size: str | None


class Parts(NamedTuple):
    """A partition's own rows, with the part of a group that each is in."""

    rows: pa.Table
    labels: Ints
    sizes: Ints  # count only the partition's own rows
    borders: pa.Table  # the cells on either side of the border, with the label and size of parts linked to them


def link(table: pa.Table, spec: Linking) -> Parts:
    at, is_own = (floats(table[spec.position.ra]), floats(table[spec.position.dec])), mask(table[OWN])
    placed = valid_rows(*at)
    own, margin = placed[is_own[placed]], placed[~is_own[placed]]
    inside = Hierarchy(*at, own)
    first = inside.first_friends(spec.radius)
    labels, sizes = np.full(table.num_rows, _NO_GROUP), np.zeros(table.num_rows, np.int64)
    labels[inside.rows], sizes[inside.rows] = inside.cells[first], np.bincount(first)[first]
    cells, members = _across_border(at, inside, margin, is_own, spec.radius)
    borders = pa.table({"cell": cells, "label": labels[members], "size": sizes[members]})
    kept, count = only(table, spec.kept), int(is_own.sum())
    if is_own[:count].all():  # margin rows usually come last
        return Parts(kept.slice(0, count), labels[:count], sizes[:count], borders)
    return Parts(take(kept, np.flatnonzero(is_own)), labels[is_own], sizes[is_own], borders)


def _across_border(at: Coordinates, inside: Hierarchy, margin: Ints, is_own: Mask, radius: float) -> tuple[Ints, Ints]:
    """Return the cells of the rows that have a friend across the border, each with own rows of the same group.

    Other margin rows must link nothing: past the margin radius, a row may be one that its own partition drops.
    """
    outside = Hierarchy(*at, margin)
    own, margin = (one.rows[one.with_friends_in(other, radius)] for one, other in permutations([inside, outside]))
    border = Hierarchy(*at, np.append(own, margin))
    first, places = border.first_friends(radius), np.flatnonzero(is_own[border.rows])
    member = np.empty(len(first), np.int64)  # an own row of each component
    member[first[places]] = border.rows[places]
    return np.append(border.cells, border.cells[places]), np.append(member[first], border.rows[places])


def borders(parts: Parts, partition: int, buckets: int) -> pa.Table:
    """Address the border rows by their cell, so that all the parts that share one meet."""
    found = parts.borders.append_column(FROM, pa.array(np.full(parts.borders.num_rows, partition)))
    return found.append_column(TO, pa.array(buckets_of(ints(found["cell"]), buckets)))


def links(borders: pa.Table) -> pa.Table:
    """Link each part to another that shares a cell with it. However many cells two parts share, that is one row."""
    cells = KeyIndex(ints(borders["cell"]))
    other = take(borders["label"], cells.first[cells.groups.codes])
    found = only(borders, ["label", "size", FROM]).append_column("other", other)
    return take(found, index_rows([found["label"], found[FROM], other], found.num_rows)[1])


def merge(links: pa.Table) -> pa.Table:
    """Return the id and size of the whole group of each part, addressed to the part's partition."""
    labels = np.unique(ints(links["label"]))
    one, other = (np.searchsorted(labels, ints(links[name])) for name in ("label", "other"))
    parts = index_rows([links["label"], links[FROM]], links.num_rows)[1]
    groups = components(one, other, len(labels))[one[parts]]
    sizes = totals(Groups(frozen(groups), len(labels)), ints(links["size"])[parts])
    merged = {"id": labels[groups], "size": sizes[groups], TO: take(links[FROM], parts)}
    return pa.table({"label": labels[one[parts]], **merged})


def labelled(parts: Parts, merged: pa.Table, spec: Linking) -> pa.Table:
    """Return the rows with their groups. A row with no position is in none."""
    rows, part = KeyIndex(ints(merged["label"])).pairs(parts.labels)
    columns, unplaced = columns_in(parts.rows), parts.labels == _NO_GROUP
    for name, local, whole in ((spec.group_id, parts.labels, "id"), (spec.group_size, parts.sizes, "size")):
        if name:
            values = local.copy()
            values[rows] = ints(merged[whole])[part]
            columns[name] = pa.array(values, mask=unplaced if unplaced.any() else None)
    return table_of(columns, len(parts.labels))
