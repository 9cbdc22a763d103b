"""Users' Python functions: `@acid.function`, and making one a part of a plan."""

from __future__ import annotations

import copy
import inspect
import io
import marshal
from collections.abc import Callable, Mapping, Sequence
from functools import partial, update_wrapper
from typing import Any, TypeAlias

import cloudpickle
import numpy as np
import pyarrow as pa

from acid.arrays import Values
from acid.errors import ValidationError, suggest
from acid.kernels.expr import each_row, user
from acid.plan import verbs
from acid.plan.expr import Call, Expr
from acid.plan.expr.user_code import USER_MODES, UserCode
from acid.plan.relation import Relation

Sampler: TypeAlias = Callable[[Relation], pa.Table]
_SAMPLE_ROWS = 16

# Decorated functions, by name, which SQL on any connection can call.
DECORATED: dict[str, UserFunction] = {}


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, obj: Any) -> Any:
        """Pickle code with marshal. cloudpickle drops its file name, and with it the lines of a traceback."""
        return (marshal.loads, (marshal.dumps(obj),)) if inspect.iscode(obj) else super().reducer_override(obj)


class UserFunction:
    """This holds a function or class, with its defaults for `with_columns`, `map_rows` and `map_partitions`."""

    def __init__(self, target: Callable[..., Any]) -> None:
        if not callable(target):
            raise ValidationError(
                f"Expected a function or a class, not {target!r}.",
                'For an expression, write select("*", name="ra + 1").',
            )
        update_wrapper(self, target, updated=())
        self.name: str = getattr(target, "__name__", type(target).__name__)
        self.columns: Sequence[str] | None = None
        self.schema: Any = None
        self.mode: str | None = None
        self.moves_rows: bool | None = None
        self._target = target
        self.set_up = partial(target) if inspect.isclass(target) else partial(partial, target)

    @classmethod
    def of(
        cls,
        function: Any,
        columns: str | Sequence[str] | None = None,
        schema: Any = None,
        mode: str | None = None,
        moves_rows: bool | None = None,
    ) -> UserFunction:
        """Wrap a function, or copy a wrapped one. The defaults that are given replace its own."""
        if mode not in (None, *USER_MODES):
            raise ValidationError(f"There is no mode {mode!r}.", suggest(str(mode), USER_MODES, "modes"))
        if not isinstance(moves_rows, bool | None):
            raise ValidationError(f"moves_rows is True or False, not {moves_rows!r}.")
        made = copy.copy(function) if isinstance(function, cls) else cls(function)
        made.columns = made.columns if columns is None else [columns] if isinstance(columns, str) else list(columns)
        made.schema = made.schema if schema is None else schema
        made.mode = mode or made.mode
        made.moves_rows = made.moves_rows if moves_rows is None else moves_rows
        return made

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Call the function. For a class, note the arguments that each worker will set it up with."""
        if not inspect.isclass(self._target):
            return self._target(*args, **kwargs)
        configured = copy.copy(self)
        configured.set_up = partial(self._target, *args, **kwargs)
        return configured

    def _code(self, mode: str | None) -> UserCode:
        try:
            _Pickler(pickled := io.BytesIO()).dump(self.set_up)
            return UserCode(self.name, pickled.getvalue(), mode)
        except Exception as error:
            raise ValidationError(
                f"The function {self.name!r} cannot be sent to the workers: {error}",
                "Make it a class that opens files and connections in __init__, which runs on each worker.",
            ) from None

    def on_columns(self, rows: Relation, args: Sequence[Expr], names: Sequence[str] | None, sample: Sampler) -> Expr:
        """Return the column that the function gives or, with `names`, a struct of several."""
        code, declared = self._code(self.mode), self.schema
        self._require(args)
        if declared is None:
            returned = user.returned_columns(code, _first_rows(rows, args, sample), names)
            found = [self._inferred(values.type) for values in returned]
        elif isinstance(declared, Mapping | pa.Schema):
            fields = _arrow_schema(declared)
            if set(fields.names) != set(names or fields.names[:1]):
                raise ValidationError(f"schema names the columns {fields.names}, but {names or 'one'} should be made.")
            found = [fields.field(name).type for name in names or fields.names]
        else:
            found = [_arrow_type(declared)] * len(names or [None])
        return Call(found[0] if names is None else pa.struct(zip(names, found, strict=True)), tuple(args), "user", code)

    def on_rows(self, rows: Relation, args: Sequence[Expr], sample: Sampler) -> Expr:
        """Return a struct of the values that the function gives for each row."""
        code = self._code(each_row.MODE)
        self._require(args)
        if self.mode == "polars":
            raise ValidationError("map_rows() passes NumPy arrays.", 'For mode="polars", use with_columns().')
        if self.schema is None:
            returned = user.returned_by_row(code, _first_rows(rows, args, sample), None)
            fields = pa.schema((name, _widest(self._inferred(values.type))) for name, values in returned.items())
        elif isinstance(self.schema, Mapping | pa.Schema):
            fields = _arrow_schema(self.schema)
        else:
            raise ValidationError("The schema of map_rows() maps each new column's name to its type.")
        if not fields.names:
            raise ValidationError(
                f"The first rows do not show what columns {self.name!r} returns.", "Declare them with schema=."
            )
        return Call(pa.struct(fields), tuple(args), "user", code)

    def _require(self, args: Sequence[Expr]) -> None:
        if not args:
            raise ValidationError(
                f"The function {self.name!r} needs at least one column.", "Name them with columns=[...]."
            )

    def on_table(self, rows: Relation, sample: Sampler, survey: Sampler) -> Relation:
        """Return the rows of map_partitions. If the current cone has none to try it on, `survey` looks outside."""
        code = self._code(self.mode)
        columns = list(rows.columns) if self.columns is None else [rows.column(name).name for name in self.columns]
        if self.schema is None:
            first = verbs.limit(verbs.select(rows, list(rows.items(columns).items())), _SAMPLE_ROWS)
            returned = user.returned_table(code, sample(first) or survey(first))
            output = pa.schema(field.with_type(self._inferred(field.type)) for field in returned.schema)
        elif isinstance(self.schema, Mapping | pa.Schema):
            output = _arrow_schema(self.schema)
        else:
            raise ValidationError("The schema of map_partitions() maps each column's name to its type.")
        if not output.names:
            raise ValidationError(f"The function {self.name!r} returns no columns.")
        return verbs.map_partitions(rows, code, columns, output, moves_rows=self.moves_rows)

    def _inferred(self, dtype: pa.DataType) -> pa.DataType:
        if pa.types.is_null(getattr(dtype, "value_type", dtype)):
            raise ValidationError(
                f"The first rows do not show what type {self.name!r} returns.", "Declare it with schema=."
            )
        return pa.large_string() if pa.types.is_string_view(dtype) else dtype


def _first_rows(rows: Relation, args: Sequence[Expr], sample: Sampler) -> list[Values]:
    given = verbs.select(rows, [(str(place), arg) for place, arg in enumerate(args)])
    return sample(verbs.limit(given, _SAMPLE_ROWS)).columns


def _widest(dtype: pa.DataType) -> pa.DataType:
    """Widen a number's type to 64 bits, since a later row may return a wider one than the first rows did."""
    if pa.types.is_floating(dtype):
        return pa.float64()
    return pa.int64() if pa.types.is_integer(dtype) and dtype != pa.uint64() else dtype


def _arrow_type(given: Any) -> pa.DataType:
    if isinstance(given, pa.DataType):
        return given
    try:
        return pa.string() if given in ("string", "str") else pa.from_numpy_dtype(np.dtype(given))
    except (TypeError, ValueError, pa.ArrowException):
        raise ValidationError(
            f"{given!r} is not a NumPy or Arrow type.", 'Write, say, "float64" or pa.list_(pa.float32()).'
        ) from None


def _arrow_schema(given: Any) -> pa.Schema:
    if isinstance(given, pa.Schema):
        return given
    return pa.schema({name: _arrow_type(dtype) for name, dtype in given.items()})


def function(
    target: Callable[..., Any] | None = None,
    /,
    *,
    columns: str | Sequence[str] | None = None,
    schema: Any = None,
    mode: str | None = None,
    moves_rows: bool | None = None,
) -> Any:
    """Decorate a function or class with its input `columns`, output `schema`, `mode` and `moves_rows`.

    SQL can then call it by name. A class is set up once on each worker, and its instance called.
    """

    def decorate(target: Callable[..., Any]) -> UserFunction:
        made = UserFunction.of(target, columns, schema, mode, moves_rows)
        DECORATED[made.name] = made
        return made

    return decorate if target is None else decorate(target)
