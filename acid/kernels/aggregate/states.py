"""What all the aggregates are built from: a state that merges, and totals over numbered groups."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.types as kinds
from numpy.typing import NDArray

from acid.arrays import Ints, Values, compiled, frozen, whole
from acid.kernels.hash.groups import Groups
from acid.kernels.hash.keys import known

State: TypeAlias = Sequence[Values]


class Reducer(NamedTuple):
    start: Callable[[Groups, Values], State]
    merge: Callable[..., State]  # the groups, then the columns of a state
    finish: Callable[..., Values]  # the columns of a state


@compiled
def _add_up(codes: Ints, values: NDArray[Any], totals: NDArray[Any]) -> None:
    for row in range(len(codes)):
        totals[np.uint64(codes[row])] += values[row]


@compiled
def _tally(codes: Ints, counts: Ints) -> None:
    for code in codes:
        counts[np.uint64(code)] += 1


def totals(groups: Groups, values: NDArray[Any]) -> NDArray[Any]:
    found = np.zeros(groups.size, np.float64 if values.dtype.kind == "f" else np.int64)
    _add_up(frozen(groups.codes), frozen(values), found)
    return found


def sizes(groups: Groups) -> Ints:
    if groups.size == 1:
        return np.array([len(groups.codes)])
    counts = np.zeros(groups.size, np.int64)
    _tally(frozen(groups.codes), counts)
    return counts


def without_unknown(groups: Groups, values: Values) -> tuple[Groups, Values]:
    groups, [values] = complete_rows(groups, [values], 1)
    return groups, values


def parts_of(values: Values) -> list[Values]:
    """Return the arguments of an aggregate. One that takes several gets them as the fields of a struct."""
    if not kinds.is_struct(values.type):
        return [values]
    return [pc.struct_field(values, [place]) for place in range(values.type.num_fields)]


def complete_rows(groups: Groups, columns: Sequence[Values], required: int) -> tuple[Groups, Sequence[Values]]:
    """Drop the rows in which any of the first `required` columns is null or NaN."""
    masks = [present for values in columns[:required] if (present := known(values)) is not None and not present.all()]
    if not masks:
        return groups, columns
    present = np.logical_and.reduce(masks)
    chosen = pa.array(present)
    return Groups(groups.codes[present], groups.size), [values.filter(chosen) for values in columns]


def merge_totals(groups: Groups, *state: Values) -> State:
    return [pa.array(totals(groups, whole(column).to_numpy())) for column in state]
