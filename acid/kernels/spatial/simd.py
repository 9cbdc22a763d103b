"""The innermost step of a search in a crowd, in LLVM's portable vector instructions.

numba vectorizes only long loops. This step is eight rows long, and as a plain loop it makes the search twice as slow.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

LANES = 8
_FLOATS, _INTS = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(ir.IntType(32), LANES)


@intrinsic  # type: ignore[untyped-decorator]
def two_nearest(_: Any, xs: Any, ys: Any, zs: Any, first: Any, x: Any, y: Any, z: Any) -> Any:
    """Compare a point with the LANES float32 points from `first` on. Return the two least squared distances.

    Each is given by its bits, which sort as it does, with its lane in place of the lowest three.
    """

    def build(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        def repeated(value: ir.Value) -> ir.Value:
            vector = ir.Constant(ir.VectorType(value.type, LANES), None)
            return builder.shuffle_vector(builder.insert_element(vector, value, _INTS.element(0)), vector, _INTS(0))

        def least(keys: ir.Value) -> ir.Value:
            kind = ir.FunctionType(_INTS.element, [_INTS])
            reduce = builder.module.declare_intrinsic(f"llvm.vector.reduce.smin.v{LANES}i32", (), kind)
            return builder.call(reduce, [keys])

        total = None
        for kind, array, own in zip(signature.args[:3], args[:3], args[4:], strict=True):
            start = builder.gep(context.make_array(kind)(context, builder, array).data, [args[3]])
            apart = builder.fsub(builder.load(builder.bitcast(start, _FLOATS.as_pointer()), align=4), repeated(own))
            square = builder.fmul(apart, apart, flags=["contract"])
            total = square if total is None else builder.fadd(total, square, flags=["contract"])
        keys = builder.or_(builder.and_(builder.bitcast(total, _INTS), _INTS(-LANES)), _INTS(list(range(LANES))))
        best = least(keys)
        others = builder.select(builder.icmp_signed("==", keys, repeated(best)), _INTS(2**31 - 1), keys)
        return context.make_tuple(builder, signature.return_type, [best, least(others)])

    return types.UniTuple(types.int32, 2)(xs, ys, zs, types.int64, *[types.float32] * 3), build
