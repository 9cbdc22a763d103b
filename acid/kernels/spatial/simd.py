"""The two nearest of some points, kept in LLVM's portable vector registers.

numba vectorizes only long loops, and a search in a crowd compares a few points at a time. As a plain loop it takes
twice as long. A point's *key* is the bits of its squared distance, which sort as that does. The lowest of them give way
to the point's number.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, register_model

LANES = 8  # points that are compared at once
NUMBERS = 512  # that a key has room for
_FARTHEST = 0x7F800000  # the bits of infinity
_FLOATS, _KEYS = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(ir.IntType(32), LANES)


class _Leaders(types.Type):
    """The least and the second least key that each lane has seen."""


@register_model(_Leaders)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, ir.ArrayType(_KEYS, 2))


_LEADERS = _Leaders("Leaders")


def _repeated(builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
    vector = ir.VectorType(value.type, LANES)(None)
    return builder.shuffle_vector(builder.insert_element(vector, value, _KEYS.element(0)), vector, _KEYS(0))


def _in_order(builder: ir.IRBuilder, one: ir.Value, other: ir.Value) -> tuple[ir.Value, ir.Value]:
    is_less = builder.icmp_signed("<", one, other)
    return builder.select(is_less, one, other), builder.select(is_less, other, one)


@intrinsic  # type: ignore[untyped-decorator]
def no_leaders(_: Any) -> Any:
    return _LEADERS(), lambda *_: ir.ArrayType(_KEYS, 2)([_KEYS(_FARTHEST)] * 2)


@intrinsic  # type: ignore[untyped-decorator]
def compared(_: Any, leaders: Any, point: Any, axes: Any, first: Any, number: Any) -> Any:
    """Return the leaders after LANES more float32 points. They start at `first`, and are numbered from `number`."""

    def build(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        (leaders, point, axes, first, number), total = args, None
        for axis in range(3):
            array = context.make_array(signature.args[2].dtype)(context, builder, builder.extract_value(axes, axis))
            held = builder.load(builder.bitcast(builder.gep(array.data, [first]), _FLOATS.as_pointer()), align=4)
            apart = builder.fsub(held, _repeated(builder, builder.extract_value(point, axis)))
            square = builder.fmul(apart, apart, flags=["contract"])
            total = square if total is None else builder.fadd(total, square, flags=["contract"])
        keys = builder.or_(builder.and_(builder.bitcast(total, _KEYS), _KEYS(-NUMBERS)), _repeated(builder, number))
        best, beaten = _in_order(builder, keys, builder.extract_value(leaders, 0))
        second = _in_order(builder, beaten, builder.extract_value(leaders, 1))[0]
        return builder.insert_value(builder.insert_value(leaders, best, 0), second, 1)

    return _LEADERS(leaders, types.UniTuple(types.float32, 3), axes, types.int64, types.int32), build


@intrinsic  # type: ignore[untyped-decorator]
def two_least(_: Any, leaders: Any) -> Any:
    """Return the two least keys of all the lanes."""

    def build(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        kind = ir.FunctionType(_KEYS.element, [_KEYS])
        least = builder.module.declare_intrinsic(f"llvm.vector.reduce.smin.v{LANES}i32", (), kind)
        keys = builder.or_(builder.extract_value(args[0], 0), _KEYS(list(range(LANES))))
        best = builder.call(least, [keys])
        is_best = builder.icmp_signed("==", keys, _repeated(builder, best))
        second = builder.call(least, [builder.select(is_best, builder.extract_value(args[0], 1), keys)])
        return context.make_tuple(builder, signature.return_type, [best, second])

    return types.UniTuple(types.int32, 2)(leaders), build
