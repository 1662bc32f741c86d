"""Two instructions that numba does not find by itself, written in LLVM's own language."""

from typing import Any

from llvmlite import ir  # type: ignore[import-untyped]
from numba import types
from numba.extending import intrinsic

# A layer keeps this many sums at once, so that no addition waits for the one before.
PARTIAL_SUMS = 4

_FLOAT = ir.FloatType()
_INT32 = ir.IntType(32)
_FLOAT_BYTES = 4


def _layer(_: Any, inputs: Any, weights: Any, biases: Any, floor: Any, outputs: Any) -> Any:
    """Compute a network's layer on vectors: outputs = max(inputs @ weights + biases, floor).

    Every fourth product joins one of four sums, which add up as ((a + b) + (c + d)) + biases.
    The arrays are fields of a record, so that their shapes are known here, and hold 32-bit floats.
    """
    rows, width = weights.shape
    vector = ir.VectorType(_FLOAT, width)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        inputs_at, weights_at, biases_at, floor_at, outputs_at = range(len(arguments))

        def address(argument: int, kind: Any, index: int = 0) -> Any:
            data = _data_of(context, builder, signature.args[argument], arguments[argument])
            first = builder.bitcast(data, kind.as_pointer())
            return builder.gep(first, [_INT32(index)], source_etype=kind)

        def load(argument: int, kind: Any, index: int = 0) -> Any:
            return builder.load(address(argument, kind, index), align=_FLOAT_BYTES, typ=kind)

        def broadcast(value: Any) -> Any:
            first = builder.insert_element(vector(None), value, _INT32(0))
            return builder.shuffle_vector(first, first, ir.VectorType(_INT32, width)(None))

        sums: list[Any] = []
        for row in range(rows):
            factor = broadcast(load(inputs_at, _FLOAT, row))
            product = builder.fmul(factor, load(weights_at, vector, row))
            if row < PARTIAL_SUMS:
                sums.append(product)
            else:
                sums[row % PARTIAL_SUMS] = builder.fadd(sums[row % PARTIAL_SUMS], product)

        a, b, c, d = sums
        total = builder.fadd(builder.fadd(a, b), builder.fadd(c, d))
        total = builder.fadd(total, load(biases_at, vector))
        least = broadcast(arguments[floor_at])
        total = builder.select(builder.fcmp_ordered(">", total, least), total, least)
        builder.store(total, address(outputs_at, vector), align=_FLOAT_BYTES)

    return types.void(inputs, weights, biases, types.float32, outputs), generate


def _prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start loading array[index], which is about to be needed. Any index is safe."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = ir.IntType(8).as_pointer()
        kind = ir.FunctionType(ir.VoidType(), [pointer, _INT32, _INT32, _INT32])
        function = builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=kind)

        data = _data_of(context, builder, signature.args[0], arguments[0])
        address = builder.bitcast(builder.gep(data, [arguments[1]]), pointer)
        for_reading = _INT32(0)
        into_nearest_cache = _INT32(3)
        as_data = _INT32(1)
        builder.call(function, [address, for_reading, into_nearest_cache, as_data])

    return types.void(array, types.intp), generate


def _data_of(context: Any, builder: Any, array_type: Any, array: Any) -> Any:
    return context.make_array(array_type)(context, builder, array).data


layer: Any = intrinsic(_layer)
prefetch: Any = intrinsic(_prefetch)
