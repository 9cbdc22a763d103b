"""The functions of text. Arrow's take their pattern, part or count as a constant, so these are written for one."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from acid.arrays import ints, whole
from acid.plan.expr import builtins

_LONGEST_TEXT = 2**31


def for_each_setting(run: Callable[..., Any], values: Any, *settings: Any) -> Any:
    """Call `run(values, *constants)`. Settings that differ by row take one call for each different combination."""
    if all(isinstance(setting, pa.Scalar) and setting.is_valid for setting in settings):
        return run(values, *(setting.as_py() for setting in settings))
    texts, *columns = builtins.broadcast(values, *settings)
    names = [str(place) for place in range(len(columns))]
    known = pa.table([*columns, np.arange(len(texts))], [*names, "row"]).drop_null()
    groups = known.group_by(names, use_threads=False).aggregate([("row", "list")])
    blanks = (0 if pa.types.is_integer(column.type) else " " for column in columns)
    parts = [run(pa.nulls(1, texts.type), *blanks)]  # the result of each row that has a null setting
    rows = whole(groups["row_list"])
    grouped, ends = whole(texts.take(rows.flatten())), rows.offsets.to_pylist()
    for at, constants in enumerate(zip(*(groups[name].to_pylist() for name in names), strict=True)):
        parts.append(run(grouped[ends[at] : ends[at + 1]], *constants))
    places = np.zeros(len(texts), np.int64)
    places[ints(rows.flatten())] = np.arange(1, len(grouped) + 1)
    return builtins.shaped_like(pa.concat_arrays(parts).take(places), values, *settings)


def like(values: Any, pattern: str, escape: str | None = None, *, ignore_case: bool = False) -> Any:
    """Arrow's LIKE always escapes with a backslash; SQL's has no escape unless one is named."""
    characters = iter(pattern)
    parts = ("\\" + next(characters, "\\") if c == escape else "\\\\" if c == "\\" else c for c in characters)
    return pc.match_like(values, "".join(parts), ignore_case=ignore_case)


def concat(*parts: Any) -> Any:
    return pc.binary_join_element_wise(*(pc.coalesce(part, "") for part in parts), "")


def replace(values: Any, old: str, new: str) -> Any:
    # Arrow never finishes replacing an empty pattern.
    return pc.replace_substring(values, old, new) if old else values


def translate(values: Any, old: str, new: str) -> Any:
    """Replace each old character by the new one in its place, or drop it if there is none. Arrow has no such call."""
    table = {ord(character): new[at : at + 1] for at, character in reversed(list(enumerate(old)))}
    [texts] = builtins.broadcast(values)
    changed = pa.array([text and text.translate(table) for text in texts.to_pylist()], texts.type)
    return builtins.shaped_like(changed, values)


def trim(side: Callable[..., Any], values: Any, characters: str = " ") -> Any:
    return side(values, characters)


def strpos(values: Any, part: str) -> Any:
    """Return the place of the part, from 1, or else 0. Arrow's own search would count bytes, and not characters."""
    before = pc.list_element(pc.split_pattern(values, part, max_splits=1), 0) if part else substring(values, 1, 0)
    return pc.if_else(pc.match_substring(values, part), pc.add(builtins.length(before), 1), 0)


def substring(values: Any, first: int, count: int = _LONGEST_TEXT) -> Any:
    """Cut out text, counting from 1, or from the end when `first` is negative."""
    if (size := min(count, _LONGEST_TEXT)) < 0:
        raise ValueError(f"the length of a SUBSTRING is negative: {size}")
    if first < 0:
        return pc.utf8_slice_codeunits(values, max(first, -_LONGEST_TEXT), first + size if first + size < 0 else None)
    first = min(first, _LONGEST_TEXT)
    return pc.utf8_slice_codeunits(values, max(first - 1, 0), max(first - 1 + size, 0))


def left(values: Any, count: int) -> Any:
    return pc.utf8_slice_codeunits(values, 0, count)


def right(values: Any, count: int) -> Any:
    return pc.utf8_slice_codeunits(values, -count, None if count else 0)
