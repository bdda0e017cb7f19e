"""Running sums of products that stay in vector registers. LLVM makes of them whatever this processor has.

numba vectorises a loop by itself, but then keeps running sums in memory. A matrix product needs them in registers.

Few processors multiply vectors of 64-bit words. With halves of 32 bits, and modulo 2^64,

    (a + 2^32·A)(b + 2^32·B) = a·b + 2^32·(a·B + A·b).

So a sum has two parts: the whole products a·b, and the cross terms, of which only 32 bits count. One multiplication of
32-bit numbers gives both cross terms, once one factor's halves have changed places.
"""

from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.extending import models, register_model

intrinsic: Any = extending.intrinsic  # it takes a function of types, and gives one of values

WIDTH = 8
_WORDS, _HALVES = ir.VectorType(ir.IntType(64), WIDTH), ir.VectorType(ir.IntType(32), 2 * WIDTH)
_BOTH_PARTS = ir.LiteralStructType([_WORDS, _HALVES])
_LOW_HALF, _HALF_A_WORD = ir.Constant(_WORDS, 2**32 - 1), ir.Constant(_WORDS, 32)


class _SumsType(types.Type):
    def __init__(self) -> None:
        super().__init__(name="sums")


@register_model(_SumsType)
class _SumsModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _BOTH_PARTS)


_SUMS = _SumsType()


def _row(context: Any, builder: Any, kind: Any, matrix: Any, row: Any) -> Any:
    """The address of a row of a contiguous (n, WIDTH) array."""
    start = context.make_array(kind)(context, builder, matrix).data
    return builder.gep(builder.bitcast(start, _WORDS.as_pointer()), [row])


def _picked(builder: Any, vector: Any, places: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.Constant(ir.VectorType(ir.IntType(32), len(places)), places))


@intrinsic
def zeros(_: Any) -> Any:
    return _SUMS(), lambda *_: ir.Constant(_BOTH_PARTS, None)


@intrinsic
def add_product(_: Any, sums: Any, number: Any, matrix: Any, row: Any) -> Any:
    """sums + number · matrix[row]."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        sums, number, *place = args
        x = _picked(builder, builder.insert_element(ir.Constant(_WORDS, None), number, ir.IntType(32)(0)), [0] * WIDTH)
        y = builder.load(_row(context, builder, matrix, *place), align=8)
        swapped = _picked(builder, builder.bitcast(y, _HALVES), [half ^ 1 for half in range(2 * WIDTH)])
        whole = builder.mul(builder.and_(x, _LOW_HALF), builder.and_(y, _LOW_HALF))
        for part, term in enumerate([whole, builder.mul(builder.bitcast(x, _HALVES), swapped)]):
            sums = builder.insert_value(sums, builder.add(builder.extract_value(sums, part), term), part)
        return sums

    return _SUMS(_SUMS, types.uint64, matrix, types.intp), emit


@intrinsic
def store(_: Any, matrix: Any, row: Any, sums: Any) -> Any:
    """matrix[row] = sums."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        whole, cross = builder.extract_value(args[2], 0), builder.bitcast(builder.extract_value(args[2], 1), _WORDS)
        both = builder.shl(builder.add(cross, builder.lshr(cross, _HALF_A_WORD)), _HALF_A_WORD)
        builder.store(builder.add(whole, both), _row(context, builder, matrix, *args[:2]), align=8)

    return types.void(matrix, types.intp, _SUMS), emit
