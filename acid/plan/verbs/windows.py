"""The verb that computes window functions.

With no PARTITION BY, an aggregate that does not merge would need all the rows in one task. Where it can be, such a call
is restated as groups, ranks and simpler windows, which are spread over the workers.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from acid.plan.expr import Column, Expr, Frame, SortKey, WindowCall, calls_user_code, literal, rewrite, types, walk
from acid.plan.expr.aggregates import AGGREGATES, BY_RANK, aggregate, settling_ties, window
from acid.plan.expr.functions import call as scalar
from acid.plan.expr.functions import case
from acid.plan.nodes import Window
from acid.plan.relation import Relation, internal_name
from acid.plan.verbs.groups import group
from acid.plan.verbs.joins import beside
from acid.plan.verbs.rows import where

_ALL_ROWS = Frame(None, None)


class _Totals(NamedTuple):
    """These are the `values` of some `calls`, as expressions of a relation with one row."""

    calls: Sequence[WindowCall]
    one_row: Relation
    values: Sequence[Expr]


def windows(rows: Relation, exprs: Sequence[Expr]) -> tuple[Relation, list[Expr]]:
    """Return the rows with every window in `exprs` computed, and `exprs` restated on them."""
    calls = dict.fromkeys(part for part in walk(*exprs) if isinstance(part, WindowCall))
    computed: dict[Expr, Expr] = {}
    # The steps that made the rows count once, however many totals are taken of them.
    for totals in _totals(replace(rows, steps=0), list(filter(_is_total, calls))):
        rows, columns = beside(rows, totals.one_row, totals.values)
        computed.update(zip(totals.calls, columns, strict=True))
    alike: dict[Hashable, list[WindowCall]] = defaultdict(list)
    for call in (call for call in calls if call not in computed):
        follows_rows = bool(rows.properties.ordering and not call.order)
        alike[call.partition, follows_rows if call.partition else call.order].append(call)
    for together in alike.values():
        rows, stored = _with_keys_stored(rows, together)
        rows, restated = _without_open_frames(rows, stored)
        rest = [call for call in dict.fromkeys(restated) if isinstance(call, WindowCall)]
        rows, columns = _window(rows, rest) if rest else (rows, [])
        found: dict[Expr, Expr] = dict(zip(rest, columns, strict=True))
        computed.update((call, found.get(value, value)) for call, value in zip(together, restated, strict=True))
    return rows, [rewrite(expr, computed.get) for expr in exprs]


def _is_total(call: WindowCall) -> bool:
    """Return whether it is a plain aggregate of all the rows, which then need not move."""
    return not call.partition and call.frame[:2] == (None, None) and call.name in AGGREGATES and call.name != "list"


def _totals(rows: Relation, calls: Sequence[WindowCall]) -> Iterator[_Totals]:
    if mergeable := [call for call in calls if AGGREGATES[call.name].mergeable]:
        yield _Totals(mergeable, *group(rows, (), [call.as_aggregate for call in mergeable]))
    alike: dict[Hashable, list[WindowCall]] = defaultdict(list)
    for call in (call for call in calls if call not in mergeable):
        alike[call.inputs, _OF_ALL_VALUES[call.name]].append(call)
    for together in alike.values():
        values, [value] = rows.with_hidden(together[0].inputs, "value")
        yield _OF_ALL_VALUES[together[0].name](values, value, together)


def _from_tally(rows: Relation, value: Expr, calls: Sequence[WindowCall]) -> _Totals:
    """Find the mode and the distinct count from a count of each value. Of tied groups, the lowest value comes first."""
    tally, [value, count] = group(rows, [value], [value, aggregate("count", [])])
    found = {"count_distinct": aggregate("count", [value]), "mode": aggregate("arg_max", [value, count])}
    return _Totals(calls, *group(_known(tally, value), (), [found[call.name] for call in calls]))


def _from_ranks(rows: Relation, value: Expr, calls: Sequence[WindowCall]) -> _Totals:
    """Find quantiles by numbering the values in order, and picking out those at the right places."""
    order = [SortKey(value)]
    numbering = [window("row_number", (), (), order, None), window("count", (), (), order, _ALL_ROWS)]
    ranked, [rank, count] = _window(_known(rows, value), numbering)

    def first_from(place: Expr, number: Expr) -> Expr:
        return aggregate("min", [case([(scalar(">=", number, place), value)], literal(None))])

    def quantile(call: WindowCall) -> Expr:
        fraction = literal(call.parameter)
        if call.name == "quantile_disc":
            return first_from(scalar("*", count, fraction), rank)
        place, index = scalar("*", scalar("-", count, literal(1)), fraction), scalar("-", rank, literal(1))
        low, high = (types.real(first_from(at, index)) for at in (scalar("floor", place), place))
        share = scalar("%", aggregate("min", [place]), literal(1))
        between = scalar("+", scalar("*", low, scalar("-", literal(1), share)), scalar("*", high, share))
        return case([(scalar("=", low, high), low)], between)

    return _Totals(calls, *group(ranked, (), list(map(quantile, calls))))


def _from_deviations(rows: Relation, value: Expr, calls: Sequence[WindowCall]) -> _Totals:
    """Find the MAD as the median of the distances from the median."""
    median = window("median", [value], (), (), None)
    rows, [distance] = windows(rows, [scalar("abs", scalar("-", types.real(value), median))])
    rows, [distance] = rows.with_hidden([distance], "distance")
    return _from_ranks(rows, distance, [median] * len(calls))._replace(calls=calls)


_OF_ALL_VALUES = {
    "count_distinct": _from_tally,
    "mode": _from_tally,
    "quantile": _from_ranks,
    "quantile_disc": _from_ranks,
    "mad": _from_deviations,
}


def _known(rows: Relation, value: Expr) -> Relation:
    """Keep the rows whose value is neither null nor NaN."""
    return where(rows, scalar("=", value, value))


def _with_keys_stored(rows: Relation, calls: Sequence[WindowCall]) -> tuple[Relation, list[WindowCall]]:
    """An exchange looks at its keys more than once, and a user's function may not give the same value twice."""
    keys = calls[0].partition or tuple(key.expr for key in calls[0].order)
    rows, columns = rows.with_hidden(filter(calls_user_code, keys), "window_key")
    stored: dict[Expr, Expr] = dict(zip(filter(calls_user_code, keys), columns, strict=True))
    return rows, [replace(call, args=tuple(stored.get(arg, arg) for arg in call.args)) for call in calls]


def _without_open_frames(rows: Relation, calls: Sequence[WindowCall]) -> tuple[Relation, list[Expr]]:
    """Restate each aggregate that does not merge, and whose frame takes in all the rows on one side.

    The calls share their partition keys and order.
    """
    restated: dict[WindowCall, Expr] = {}
    open_ended = [call for call in calls if not call.partition and None in call.frame[:2]]
    if by_rank := [call for call in open_ended if call.name in BY_RANK]:
        rows, values = _from_running(rows, by_rank)
        restated.update(zip(by_rank, values, strict=True))
    for call in open_ended:
        if call.name in ("mode", "count_distinct"):
            rows, restated[call] = _from_occurrences(rows, call)
    return rows, [restated.get(call, call) for call in calls]


def _from_running(rows: Relation, calls: Sequence[WindowCall]) -> tuple[Relation, list[Expr]]:
    """Find each quantile or MAD row by row, and take the one at the row where the frame ends."""
    rows, values = rows.with_hidden((call.inputs[0] for call in calls), "value")
    by_row = [
        replace(
            call, args=(value, *call.args[1:]), frame=Frame(None, 0) if call.frame.start is None else Frame(0, None)
        )
        for call, value in zip(calls, values, strict=True)
    ]
    rows, columns = _window(rows, by_row)

    def at_end(call: WindowCall, running: WindowCall, column: Expr) -> Expr:
        end = "last_value" if call.frame.start is None else "first_value"
        return column if call.frame == running.frame else window(end, [column], (), call.order, call.frame)

    return rows, list(map(at_end, calls, by_row, columns))


def _from_occurrences(rows: Relation, call: WindowCall) -> tuple[Relation, Expr]:
    """Number the occurrences of each value, from the frame's open end.

    The distinct count is then a count of first occurrences, and the mode is the value with the highest number.
    """
    rows, [value] = rows.with_hidden(call.inputs, "value")
    by_value, is_forward = [SortKey(value)], call.frame.start is None
    # An equal value's first or last place in the order. PARTITION BY would need a common value's rows in one task.
    edge = window("rank" if is_forward else "count", (), (), by_value, None)
    place = window("row_number", (), (), by_value, None)
    rows, places = _window(rows, [place, edge], (*call.order, *_ties(rows, call)))
    earlier = scalar("abs", scalar("-", *places))
    if call.name == "mode":
        return rows, settling_ties(window("arg_max", [value, earlier], (), call.order, call.frame), by_value)
    first = case([(scalar("=", earlier, literal(0)), value)], literal(None))
    return rows, window("count", [first], (), call.order, call.frame)


def _ties(rows: Relation, call: WindowCall) -> tuple[SortKey, ...]:
    return (not call.order and rows.properties.ordering) or rows.properties.tie_keys


def _window(
    rows: Relation, calls: Sequence[WindowCall], ties: tuple[SortKey, ...] = ()
) -> tuple[Relation, list[Column]]:
    named: dict[str, WindowCall] = {}
    for call in calls:
        named[internal_name(call.name, {*rows.node.schema, *named})] = settling_ties(call, rows.properties.tie_keys)
    rows = rows.then(Window(rows.node, named, ties or _ties(rows, calls[0])))
    return rows, list(map(rows.node.column, named))
