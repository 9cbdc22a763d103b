"""The operator that pairs rows by key."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from acid import tables
from acid.io.filesystems import locations
from acid.kernels.hash import join
from acid.kernels.shuffle import exchange
from acid.optimizer.prune_columns import narrow
from acid.optimizer.push_filters import push_filters
from acid.optimizer.push_id_lists import among
from acid.physical.operators.base import IN_SLICES, AnyOperator, Request, conjunction, with_more_bytes
from acid.physical.operators.exchange import KEY_SUMMARY_BYTES, keyed
from acid.physical.operators.pairing import Pairing, as_partners, is_filtered, kind_of, scan_under
from acid.physical.partitioning import exchanges
from acid.physical.stage import Stage
from acid.physical.statistics import estimates
from acid.physical.statistics.costs import Load
from acid.plan import nodes
from acid.plan.expr import Expr, is_call
from acid.plan.properties import MAX_DISPLACEMENT, BySky, Partitioning
from acid.sky.ranges import WHOLE_SKY, Ranges
from acid.tuning import tuning
from acid.wording import in_bytes

_KEY_ROW_BYTES = 24  # a key, and the two columns that give a row its order
_PAIR_BYTES = 32  # its two row numbers, before and after a filter
_COMMON_KEY = (
    "If a common value such as -1 stands for no key, make it null with NULLIF(key, -1). "
    "Or use a left join with the larger catalog first, and concat an anti join for the other side's unmatched rows."
)
Sides = tuple[Stage, Stage]


class Join(Pairing[nodes.Join]):
    """The left rows stay in their partitions, and the right rows come to them. Only an outer join moves both."""

    @classmethod
    def describe(cls, node: nodes.Join) -> Iterator[str]:
        keys = [f"{one} = {other}" for one, other in zip(node.left_keys, node.right_keys, strict=True)]
        yield f"Join {kind_of(node)} on {conjunction([*keys, *node.terms])}"

    def requirements(self) -> Sequence[Partitioning]:
        sides = self.node.inputs
        return [BySky(MAX_DISPLACEMENT, side.properties.position) if self.node.is_spatial else None for side in sides]

    @property
    def is_repeatable(self) -> bool:
        return self.node.is_spatial

    @property
    def is_by_position(self) -> bool:
        return self.node.is_spatial

    @property
    def may_multiply_rows(self) -> bool:
        return self.node.nest is None and self.node.how.gives_partners

    def lower(self, request: Request) -> Stage:
        node = self.node
        if node.how.preserves_right:
            left, right = self._shuffled()
        elif node.is_spatial:
            left, right = self._by_position(request)
        elif self._broadcasts:
            self.notes = [f"strategy: broadcast the right side, about {in_bytes(self.right.size)}"]
            left = self.left.stage(request)
            right = exchanges.broadcast(self.right.stage(Request()), left.partitions, self.right.name)
        else:
            by_list = self._filter_by_left_keys(request)
            left, right = self._reduced(request)
            self.notes = [*by_list, *self.notes]
        spec = join.Joining(node.left_keys, node.right_keys, node.terms)
        name, output = f"join_{self.right.name}", self.output(request)
        capacity = self.capacity("One partition of this many-to-many join", IN_SLICES, _PAIR_BYTES)
        return (left.then if node.how.preserves_right else left.map)(name, join.join, right, spec, output, capacity)

    @property
    def _broadcasts(self) -> bool:
        return self.resources.can_broadcast(self.right.size)

    def _by_position(self, request: Request) -> Sides:
        assert request.sky
        self.notes = ["strategy: by position, with no pass over the keys"]
        around = request.sky.widened(self.margin_for(1, self.left.displacement))
        return self.left.stage(request), self.right.stage(Request(around))

    def _shuffled(self) -> Sides:
        """Bring each key's rows together, since a right row must learn that no left row anywhere has its key."""
        buckets = self.resources.shares(
            sum(side.rows * (side.row_bytes + estimates.GROUPING_BYTES) for side in self.inputs)
        )
        self.notes = [f"strategy: shuffle both sides by key, into {buckets:,} partitions"]

        def by_key(side: AnyOperator, keys: Sequence[Expr]) -> Stage:
            addressed = side.stage(Request()).then("address", exchange.address_for_join, keys, buckets)
            capacity = side.capacity(f"One partition of {side.name} in this outer join", _COMMON_KEY)
            return exchanges.shuffle(exchanges.admitted(addressed, buckets, capacity), buckets)

        return by_key(self.left, self.node.left_keys), by_key(self.right, self.node.right_keys)

    def _filter_by_left_keys(self, request: Request) -> list[str]:
        """Read only those rows of a wide or remote right side that have a left key, if a first pass finds few keys.

        Return the notes for `explain`.
        """
        node, left, scan, limits = self.node, self.left, scan_under(self.right), tuning()
        has_margin = request.sky and request.sky.margin_radius is not None  # whose rows the first pass may not see
        if not scan or has_margin or not left.gives_the_same_rows or not node.left_keys:
            return []
        key, most = node.left_keys[0], int(min(limits.id_list_rows, limits.sparse_share * scan.rows))
        is_wide = scan.row_bytes >= limits.late_materialization_ratio * _KEY_ROW_BYTES
        is_listed = any(is_call(term, "in") for term in scan.node.terms)
        if (
            is_listed
            or not (left.rows <= most or is_filtered(left))
            or (locations.is_local(scan.source.path) and not is_wide)
        ):
            return []
        if runner := self.planning.runner:
            rows = self.planning.build(narrow(left.node, [key])).stage(Request())
            keys = rows.then("list_keys", join.distinct_keys, key, most + 1)
            _, found = runner.materialize(rows, keys, keep=False, enough=lambda some: sum(map(len, some)) > most)
            if sum(map(len, found)) <= most and (term := among(node.right_keys[0], tables.concat(found)[0])):
                self.inputs[1] = self.planning.build(push_filters(nodes.Filter(self.right.node, (term,))))
        else:
            self.planning.note_estimate()
        return [f"runs first: a pass over the left keys; if there are at most {most:,}, only their rows are read"]

    def _reduced(self, request: Request) -> Sides:
        """Move only the right rows whose key is in another partition: a semi-join reduction."""
        node, sky = self.node, request.sky
        aligned = sky is not None and self.right.is_tiled
        right_sky = replace(sky, sky=WHOLE_SKY, margin_radius=None, flags_own=False) if sky and aligned else None
        left, right = keyed(self.left, node.left_keys, request), keyed(self.right, node.right_keys, Request(right_sky))
        size = (self.left.rows + self.right.rows) * KEY_SUMMARY_BYTES
        self.notes = [
            f"strategy: a pass over the keys (about {in_bytes(size)}), "
            "then right rows move only if their key is in another partition"
        ]
        if aligned and left.rows.partitions == 1:
            return left.rows, right.rows
        capacity = self.right.capacity(
            "The right side of one partition of this join",
            "Put the larger catalog first, or join on a more selective key.",
        )
        fits_one_task = self._summary_buckets(self.right.rows * KEY_SUMMARY_BYTES) == 1
        buckets = 1 if fits_one_task else self._summary_buckets(size)
        return left.rows, exchanges.partners(left, right, buckets, aligned, capacity)

    def _summary_buckets(self, size: float) -> int:
        # Dealing out a key summary costs as much as routing it on two threads.
        return self.resources.shares(size) if self.resources.threads > 2 else self.resources.buckets(size)

    @property
    def is_tiled(self) -> bool:
        return self.node.is_spatial or (self.left.is_tiled and not self.node.how.preserves_right)

    @cached_property
    def coverage(self) -> Ranges:
        if self.node.how.preserves_right:
            return WHOLE_SKY
        return self.paired_sky() if self.node.is_spatial else self.left.coverage

    def loads(self, sky: Ranges) -> Iterator[Load]:
        node, left = self.node, self.left.loads(sky)
        if not (node.is_spatial or (self.right.is_tiled and not self._broadcasts)):
            yield from with_more_bytes(left, self._copied_bytes(self.right))
            return
        right = self.right.loads(sky if node.is_spatial else self.right.coverage)
        yield from left
        yield from as_partners(with_more_bytes(right, self._copied_bytes(self.left) if node.nest is None else 0))

    def _copied_bytes(self, side: AnyOperator) -> float:
        """Return the bytes of the columns that this side gives each pair."""
        flat, item = estimates.widths(field for name, field in side.node.schema.items() if name in self.node.schema)
        return flat + (item and item * side.list_items)

    @cached_property
    def rows(self) -> float:
        left, right, how = self.left.rows, self.right.rows, self.node.how
        if how.preserves_right:
            return left + right
        return max(left, right) if self.node.nest is None and how.gives_partners else left
