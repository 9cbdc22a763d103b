"""Running users' Python functions on Arrow rows."""

import pickle
import traceback
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.types as kinds

from acid import forks
from acid.arrays import Ints, Values, floats, whole
from acid.columns import Position
from acid.datatypes import is_number
from acid.errors import AcidError, ExecutionError
from acid.io import frames
from acid.kernels.expr import each_row
from acid.kernels.hash.keys import hash_rows, scramble
from acid.kernels.sort.ordering import decoded, sortable
from acid.plan.expr.user_code import UserCode
from acid.sky.healpix import has_position
from acid.tables import empty, only, table_of

_FUNCTIONS_KEPT = 32
_PARTITION_BITS = 36
_ready: dict[bytes, Callable[..., Any]] = {}
_setting_up = forks.Lock()


def _function(code: UserCode) -> Callable[..., Any]:
    """Set up once in each process."""
    with _setting_up:
        function = _ready.pop(code.pickled, None) or pickle.loads(code.pickled)()
        _ready[code.pickled] = function
        if len(_ready) > _FUNCTIONS_KEPT:
            del _ready[next(iter(_ready))]
        return function


def _run(code: UserCode, args: Sequence[Any]) -> Any:
    try:
        function = _function(code)
        return [function(*row) for row in zip(*args, strict=True)] if code.mode == each_row.MODE else function(*args)
    except (Exception, SystemExit) as error:
        assert error.__traceback__
        theirs = "".join(traceback.format_exception(type(error), error, error.__traceback__.tb_next))
        raise ExecutionError(f"The function {code.name!r} raised {type(error).__name__}: {error}\n{theirs}") from None


def _to_polars(values: Any) -> Any:
    import polars  # only functions in this mode need it

    return polars.from_arrow(values)


def returned_columns(code: UserCode, args: Sequence[Values], names: Sequence[str] | None) -> list[Values]:
    """What the function gives for these columns: one column, or one for each of `names`."""
    result = _run(code, [_to_polars(arg) if code.mode == "polars" else frames.to_numpy(arg) for arg in args])
    try:
        if names is None:
            return [frames.to_array(result)]
        if isinstance(result, Mapping) or frames.is_frame(result):
            table = frames.to_table(result)
            return [table[name] for name in names]
        if len(result) != len(names):
            raise ValueError(f"it has {len(result)} parts")
        return [frames.to_array(part) for part in result]
    except (pa.ArrowException, AcidError, TypeError, ValueError, KeyError) as error:
        wanted = "an array" if names is None else f"an array for each of {', '.join(names)}"
        raise ExecutionError(
            f"The function {code.name!r} should return {wanted}, but returned {type(result).__name__}: {error}"
        ) from None


def returned_by_row(code: UserCode, args: Sequence[Values], names: Sequence[str] | None) -> dict[str, Values]:
    """Return a column for each key of the dicts that the function gives. Each dict must have the keys `names`."""
    results = _run(code, list(map(each_row.arguments, args)))
    for kind in set(map(type, results)):
        if not issubclass(kind, Mapping):
            raise ExecutionError(
                f"The function {code.name!r} should return a dict for each row, but returned {kind.__name__}.",
                'Write, say, return {"amplitude": value}, with None for a value that is unknown.',
            )
    names = list(results[0]) if names is None and results else names or []
    if not all(isinstance(name, str) for name in names):
        raise ExecutionError(f"The function {code.name!r} should name its columns with text, not {names}.")
    wanted = set(names)
    if others := [result for result in results if result.keys() != wanted]:
        raise ExecutionError(
            f"The function {code.name!r} returned the keys {list(others[0])}, not {names}.",
            "Return the same keys for every row, with None for a value that is unknown.",
        )
    columns = {}
    for name in names:
        try:
            columns[name] = each_row.column([result[name] for result in results])
        except (pa.ArrowException, TypeError, ValueError, OverflowError) as error:
            raise ExecutionError(
                f"The values of {name!r} that the function {code.name!r} returned do not make a column: {error}",
                "Return one kind of value for each key: numbers, text or arrays.",
            ) from None
    return columns


def _as_declared(code: UserCode, values: Values, dtype: pa.DataType) -> Values:
    try:
        return values.cast(dtype, safe=not kinds.is_floating(dtype))
    except pa.ArrowException as error:
        raise ExecutionError(
            f"The function {code.name!r} returned {values.type} values that do not fit {dtype}: {error}",
            "Declare the type with schema=.",
        ) from None


def call_on_columns(code: UserCode, args: Sequence[Values], dtype: pa.DataType, rows: int) -> Values:
    """A struct `dtype` stands for several columns."""
    if not rows:
        return pa.nulls(0, dtype)
    several = list(dtype) if kinds.is_struct(dtype) else None
    if code.mode == each_row.MODE:
        columns = list(returned_by_row(code, args, dtype.names).values())
    else:
        columns = returned_columns(code, args, several and dtype.names)
    if wrong := [len(values) for values in columns if len(values) != rows]:
        raise ExecutionError(
            f"The function {code.name!r} returned {wrong[0]:,} values for {rows:,} rows.",
            "Return one value for each row; map_partitions() can change the number of rows.",
        )
    if several is None:
        return _as_declared(code, columns[0], dtype)
    parts = [whole(_as_declared(code, values, field.type)) for values, field in zip(columns, several, strict=True)]
    return pa.StructArray.from_arrays(parts, fields=several)


def returned_table(code: UserCode, table: pa.Table) -> pa.Table:
    result = _run(code, [_to_polars(table) if code.mode == "polars" else table])
    try:
        return frames.to_table(result)
    except AcidError as error:
        raise ExecutionError(f"The function {code.name!r} should return a table. {error.message}", error.hint) from None


def map_table(
    table: pa.Table, code: UserCode, columns: Sequence[str], output: pa.Schema, fixed: Position | None
) -> pa.Table:
    """Return the function's rows. With a `fixed` position, it is an error if the function changes that."""
    if not table.num_rows:
        return empty(output)
    result = returned_table(code, only(table, columns))
    if set(result.column_names) != set(output.names):
        raise ExecutionError(
            f"The function {code.name!r} returned the columns {result.column_names}, not {output.names}.",
            "Return the same columns every time, and declare them with schema=.",
        )
    result = table_of(
        {field.name: _as_declared(code, result[field.name], field.type) for field in output}, result.num_rows
    )
    if fixed and _has_moved(result, table, fixed):
        raise ExecutionError(
            f"The function {code.name!r} has moves_rows=False, but returned a position that it was not given.",
            "Give it moves_rows=True, and call cone_search() before it if it should see only the rows in a cone.",
        )
    return result


def _has_moved(returned: pa.Table, given: pa.Table, position: Position) -> bool:
    """Return whether a function returned a position that it was not given. Rounding to float32 does not count."""
    after, before = _positions(returned, position), _positions(given, position)
    return not (np.array_equal(after, before) or np.isin(after, before).all())


def _positions(table: pa.Table, position: Position) -> Ints:
    """Return one number for each position that the rows show."""
    if not all(name in table.column_names and is_number(table[name].type) for name in position):
        return np.empty(0, np.int64)
    pairs = np.column_stack([floats(table[name]).astype(np.float32) for name in position])
    return np.asarray(pairs[has_position(*pairs.T)].view(np.int64).ravel())


def with_identity(table: pa.Table, digest: str | None, serial: str | None, partition: int) -> pa.Table:
    """Add a hash of each row's single values, and a number that follows the order of the rows."""
    if digest:
        flat = [decoded(values) for values in table.columns if sortable(values)]
        table = table.append_column(digest, pa.array(scramble(hash_rows(flat, table.num_rows))))
    if serial:
        table = table.append_column(serial, pa.array(np.arange(table.num_rows) + (partition << _PARTITION_BITS)))
    return table
