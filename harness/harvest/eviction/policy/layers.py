"""Instructions that numba does not find by itself: a network's layer on vectors, and prefetch."""

from typing import Any

from llvmlite import ir  # type: ignore[import-untyped]
from numba import types
from numba.extending import intrinsic


def _layer(_: Any, inputs: Any, weights: Any, biases: Any, floor: Any, outputs: Any) -> Any:
    """outputs = max(inputs @ weights + biases, floor).

    Every fourth product joins one of four sums, which add up as ((a + b) + (c + d)) + biases.
    The arrays are fields of a record, so that their shapes are known here, and hold 32-bit floats.
    """
    rows, width = weights.shape
    row_type, index_type = ir.VectorType(ir.FloatType(), width), ir.IntType(32)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def address(argument: int, kind: Any, index: int = 0) -> Any:
            array = context.make_array(signature.args[argument])(
                context, builder, arguments[argument]
            )
            return builder.gep(
                builder.bitcast(array.data, kind.as_pointer()),
                [index_type(index)],
                source_etype=kind,
            )

        def load(argument: int, kind: Any, index: int = 0) -> Any:
            return builder.load(address(argument, kind, index), align=4, typ=kind)

        def spread(value: Any) -> Any:
            first = builder.insert_element(row_type(None), value, index_type(0))
            return builder.shuffle_vector(first, first, ir.VectorType(index_type, width)(None))

        sums: list[Any] = []
        for row in range(rows):
            product = builder.fmul(spread(load(0, ir.FloatType(), row)), load(1, row_type, row))
            sums.append(product if row < 4 else builder.fadd(sums[row - 4], product))
        a, b, c, d = (sums[row::4][-1] for row in range(4))
        total = builder.fadd(builder.fadd(a, b), builder.fadd(c, d))
        total = builder.fadd(total, load(2, row_type))
        least = spread(arguments[3])
        total = builder.select(builder.fcmp_ordered(">", total, least), total, least)
        builder.store(total, address(4, row_type), align=4)

    return types.void(inputs, weights, biases, types.float32, outputs), generate


layer: Any = intrinsic(_layer)


def _prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start loading array[index], which is about to be needed. Any index is safe."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        pointer, number = ir.IntType(8).as_pointer(), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [pointer, number, number, number])
        function = builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=kind)
        address = builder.bitcast(builder.gep(data, [arguments[1]]), pointer)
        for_reading, near, of_data = number(0), number(3), number(1)
        builder.call(function, [address, for_reading, near, of_data])

    return types.void(array, types.intp), generate


prefetch: Any = intrinsic(_prefetch)
