"""GROUP BY: in steps where the aggregates merge, and at once where a group's rows are together."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import pyarrow as pa

from acid.arrays import Values
from acid.kernels.aggregate.brackets import Brackets
from acid.kernels.aggregate.reducers import first_rows, reduce, reducer
from acid.kernels.aggregate.states import Reducer
from acid.kernels.expr.evaluate import evaluate
from acid.kernels.hash.groups import Groups
from acid.kernels.hash.keys import index_rows
from acid.kernels.sort.ordering import decoded, sorted_rows
from acid.plan.expr import AggregateCall, Expr, SortKey
from acid.tables import table_of, take
from acid.tuning import tuning


@dataclass(frozen=True)
class Grouping:
    keys: Mapping[str, Expr]
    calls: Mapping[str, AggregateCall]
    brackets: Mapping[str, Brackets] = field(default_factory=dict)  # with which the quantiles among the calls merge

    def reducer(self, name: str, columns: Mapping[str, Values]) -> Reducer:
        """Return a call's reducer, for the groups whose keys are among `columns`."""
        if name in self.brackets:
            return self.brackets[name].reducer([columns[key] for key in self.keys])
        return reducer(self.calls[name])


def _grouped(keys: Mapping[str, Values], rows: int) -> tuple[Groups, dict[str, Values]]:
    groups, first = index_rows(list(keys.values()), rows)
    return groups, {name: decoded(take(values, first)) for name, values in keys.items()}


def _key_values(table: pa.Table, spec: Grouping) -> dict[str, Values]:
    return {name: evaluate(key, table) for name, key in spec.keys.items()}


def _state(partial: pa.Table, name: str) -> list[Values]:
    return [partial[column] for column in partial.column_names if column.startswith(f"{name}#")]


def start(table: pa.Table, spec: Grouping) -> pa.Table:
    """A row for each group, with its keys and the state of each aggregate."""
    groups, columns = _grouped(_key_values(table, spec), table.num_rows)
    for name, call in spec.calls.items():
        state = spec.reducer(name, columns).start(groups, evaluate(call.args[0], table) if call.args else None)
        columns.update({f"{name}#{place}": values for place, values in enumerate(state)})
    return table_of(columns, groups.size)


def merge(partial: pa.Table, spec: Grouping) -> pa.Table:
    groups, columns = _grouped({name: partial[name] for name in spec.keys}, partial.num_rows)
    for name in spec.calls:
        state = spec.reducer(name, columns).merge(groups, *_state(partial, name))
        columns.update({f"{name}#{place}": values for place, values in enumerate(state)})
    return table_of(columns, groups.size)


def finish(partial: pa.Table, spec: Grouping) -> pa.Table:
    columns = {name: partial[name] for name in spec.keys}
    columns.update({name: spec.reducer(name, columns).finish(*_state(partial, name)) for name in spec.calls})
    return _in_key_order(table_of(columns, partial.num_rows), spec)


def at_once(table: pa.Table, spec: Grouping) -> pa.Table:
    groups, columns = _grouped(_key_values(table, spec), table.num_rows)
    for name, call in spec.calls.items():
        columns[name] = reduce(call, groups, [evaluate(arg, table) for arg in call.args])
    return _in_key_order(table_of(columns, groups.size), spec)


def first_of_each(table: pa.Table, keys: Sequence[Expr], order: Sequence[SortKey]) -> pa.Table:
    """Keep the first row in `order` of each set of rows with equal keys."""
    groups, first = index_rows([evaluate(key, table) for key in keys], table.num_rows)
    if groups.size == table.num_rows:
        return table
    return take(
        table, first_rows(groups, [(evaluate(key.expr, table), key.descending) for key in order]) if order else first
    )


def _in_key_order(table: pa.Table, spec: Grouping) -> pa.Table:
    if not spec.keys or table.num_rows > tuning().sorted_groups:
        return table
    return take(table, sorted_rows([(table[name], False) for name in spec.keys]))
