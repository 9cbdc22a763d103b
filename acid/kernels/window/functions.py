"""The value of a window function, for rows that are in the window's order."""

from abc import ABC, abstractmethod

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from acid.arrays import Ints, Values, compiled, frozen, whole
from acid.kernels.aggregate.reducers import reduce, reducer, spans
from acid.kernels.aggregate.states import State
from acid.kernels.hash.groups import Groups
from acid.kernels.window import sliding
from acid.plan.expr import AggregateCall, Frame, WindowCall
from acid.plan.expr.aggregates import AGGREGATES, RANKINGS
from acid.tables import take
from acid.tuning import tuning

_ROWS_AT_ONCE = 1 << 16
_FRAME_ITEMS_AT_ONCE = 1 << 22


class SortedRows(ABC):
    """The rows are sorted by partition and keys. Each array has an entry for each row whose value is wanted."""

    row: Ints  # ascending
    start: Ints  # of its partition
    stop: Ints

    @abstractmethod
    def peers(self, *, past: bool = False) -> Ints:
        """Return the first of the rows that tie with each, or the row `past` the last."""

    @abstractmethod
    def dense_rank(self) -> Ints: ...

    @abstractmethod
    def partitions(self) -> Ints:
        """Return a label of the partition of every row, wanted or not."""

    @abstractmethod
    def sort_key(self) -> tuple[Values, bool]:
        """Return the only sort key of every row, wanted or not, and whether it descends."""

    def counted(self, rows: Ints) -> Ints:
        """Return how many rows come before each of these."""
        return rows

    def moved(self, offset: int) -> Ints:
        """Return the row that is `offset` rows after each. It may be outside the partition."""
        return self.row + offset

    def states(self, call: WindowCall, values: Values) -> State:
        """Return the state of an aggregate for every row on its own."""
        return reducer(call.as_aggregate).start(Groups(np.arange(len(values)), len(values)), values)

    def frame(self, frame: Frame) -> tuple[Ints, Ints]:
        start = self.start if frame.start is None else self._frame_end(frame.start, frame.peers, past=False)
        stop = self.stop if frame.stop is None else self._frame_end(frame.stop, frame.peers, past=True)
        start = np.clip(start, self.start, self.stop)
        return start, np.clip(stop, start, self.stop)

    def _frame_end(self, offset: float, by_value: bool, *, past: bool) -> Ints:
        if not by_value:
            return self.moved(past + int(offset))
        tied = self.peers(past=past)
        if not offset:
            return tied
        return sliding.range_ends(*self.sort_key(), self.row, offset, past, self.start, self.stop, tied)


def run_ends(offsets: Ints, *, past: bool = False) -> Ints:
    """Return, for each row, the first row of the run that holds it, or the row `past` the last."""
    ends = np.zeros(offsets[-1] + 1, np.int64)
    _mark_ends(frozen(offsets), past, ends)
    return ends[:-1]


@compiled
def _mark_ends(offsets: Ints, past: bool, ends: Ints) -> None:
    """Unlike np.repeat, this does not branch on the length of each run."""
    for run in range(len(offsets) - 1):
        ends[np.uint64(offsets[run])] = offsets[run + past]
    latest = 0
    for row in range(len(ends)):
        ends[row] = latest = max(latest, ends[row])


def frame_of(call: WindowCall) -> Frame:
    """Return the rows that a call looks at. A ranking looks only at the rows that tie."""
    if call.name in ("lag", "lead"):
        offset = call.parameter if call.name == "lead" else -call.parameter
        return Frame(offset, offset)
    return Frame(0, 0, peers=True) if call.name in RANKINGS else call.frame


def value_of(call: WindowCall, rows: SortedRows, args: list[Values]) -> Values:
    """Return the call's value for the wanted rows, which are consecutive. `args` have a value for every row."""
    if call.name in RANKINGS:
        return pa.array(_ranking(call, rows))
    if call.name in ("lag", "lead"):
        other = rows.moved(call.parameter if call.name == "lead" else -call.parameter)
        outside = (other < rows.start) | (other >= rows.stop)
        default = args[1].slice(rows.row[0], len(rows.row))
        return pc.if_else(outside, default, take(args[0], pa.array(other, mask=outside)))
    start, stop = rows.frame(call.frame)
    if call.name in ("first_value", "last_value"):
        return take(args[0], pa.array(start if call.name == "first_value" else stop - 1, mask=start == stop))
    if not args:
        return pa.array(rows.counted(stop) - rows.counted(start))
    if AGGREGATES[call.name].mergeable:
        return pa.chunked_array(_merged_frames(call.as_aggregate, rows.states(call, args[0]), start, stop), call.type)
    if call.name in sliding.AGGREGATES and (stop - start).mean() > tuning().short_frame_rows:
        return sliding.over_frames(call.as_aggregate, args[0], rows.partitions(), start, stop)
    return pa.chunked_array(_listed_frames(call.as_aggregate, args[0], start, stop), call.type)


def _ranking(call: WindowCall, rows: SortedRows) -> Values:
    if call.name == "dense_rank":
        return rows.dense_rank()
    by_peers = call.name not in ("row_number", "ntile")
    start = rows.counted(rows.start)
    place = rows.counted(rows.peers(past=call.name == "cume_dist") if by_peers else rows.row) - start
    if call.name in ("row_number", "rank"):
        return place + 1
    size = rows.counted(rows.stop) - start
    if call.name == "ntile":
        small, extra = np.divmod(size, call.parameter)  # the first `extra` buckets hold one more
        return np.maximum(place // (small + 1), (place - extra) // np.maximum(small, 1) * (small > 0)) + 1
    return place / (size if call.name == "cume_dist" else np.maximum(size - 1, 1))


def _merged_frames(call: AggregateCall, states_of_rows: State, start: Ints, stop: Ints) -> list[pa.Array]:
    """Merge each frame from the states of a few blocks of 1, 2, 4... rows: a segment tree."""
    steps, levels = reducer(call), [states_of_rows]
    for _ in range(int((stop - start).max()).bit_length() - 1):
        count = len(levels[-1][0])
        levels.append(steps.merge(Groups(np.arange(count) // 2, (count + 1) // 2), *levels[-1]))
    results = []
    for at in range(0, len(start), _ROWS_AT_ONCE):
        low, high = start[at : at + _ROWS_AT_ONCE], stop[at : at + _ROWS_AT_ONCE]
        owners, states = [], []
        for level in levels:
            from_low, from_high = (np.flatnonzero((low < high) & (end % 2 == 1)) for end in (low, high))
            owners += [from_low, from_high]
            states.append([take(part, np.concatenate([low[from_low], high[from_high] - 1])) for part in level])
            low, high = (low + 1) // 2, high // 2
        merged = steps.merge(
            Groups(np.concatenate(owners), len(low)), *map(pa.concat_arrays, zip(*states, strict=True))
        )
        results.append(whole(steps.finish(*merged)))
    return results


def _listed_frames(call: AggregateCall, values: Values, start: Ints, stop: Ints) -> list[pa.Array]:
    """Copy out each frame's rows, for an aggregate that does not merge."""
    step = max(1, _FRAME_ITEMS_AT_ONCE // max(1, int((stop - start).max())))
    frames = (spans(start[at : at + step], stop[at : at + step]) for at in range(0, len(start), step))
    return [whole(reduce(call, groups, [take(values, members)])) for groups, members in frames]
