"""A SIMD value for Numba: 16 floats, one for each of 16 rows of a batch.

With rows in the lanes, every tag is a whole vector, so 9 tags fill the registers as well as 133 do, and a forbidden
transition is simply left out. LLVM lowers the type to AVX-512, AVX2 or NEON, whichever the machine has.

Numba's cache watches only the file that a kernel is in: after editing this one, delete `__pycache__`.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 16

_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_INTS = ir.VectorType(ir.IntType(32), LANES)


def kernel(function: Callable[..., Any]) -> Any:
    """Compile at the first call, run without the GIL, and cache on disk if there is anywhere to write."""
    options = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    try:
        return numba.njit(function, cache=True, **options)
    except RuntimeError:
        return numba.njit(function, **options)


class LanesType(types.Type):
    def __init__(self) -> None:
        super().__init__("Lanes")


_lanes = LanesType()


@register_model(LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: LanesType) -> None:
        super().__init__(manager, numba_type, _FLOATS)


def _broadcast(builder: Any, value: Any) -> Any:
    vector = ir.Constant(ir.VectorType(value.type, LANES), ir.Undefined)
    vector = builder.insert_element(vector, value, _INTS.element(0))
    return builder.shuffle_vector(vector, vector, _INTS(None))


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    function_type = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, function_type, name), arguments)


def _operation(emit: Callable[..., Any]) -> Any:
    """Make `emit(builder, *vectors)` callable in a kernel, where a number stands for itself in every lane."""

    def stub(*operands: Any) -> Any:
        raise TypeError(f"{emit.__name__} runs only inside a kernel")

    @type_callable(stub)
    def infer(context: Any) -> Any:
        return lambda a, b=None, c=None, d=None: _lanes

    lower_builtin(stub, types.VarArg(types.Any))(_lowering(emit))
    return stub


def _lowering(emit: Callable[..., Any]) -> Callable[..., Any]:
    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vectors = [
            value if kind == _lanes else _broadcast(builder, context.cast(builder, value, kind, types.float32))
            for value, kind in zip(arguments, signature.args, strict=True)
        ]
        return emit(builder, *vectors)

    return lower


def _define_operator(functions: tuple[Any, ...], instruction: Callable[..., Any]) -> None:
    for function in functions:
        type_callable(function)(lambda context: lambda a, b: _lanes if a == _lanes else None)
        lower_builtin(function, LanesType, types.Any)(_lowering(instruction))


_define_operator((operator.add, operator.iadd), ir.IRBuilder.fadd)
_define_operator((operator.sub, operator.isub), ir.IRBuilder.fsub)
_define_operator((operator.mul, operator.imul), ir.IRBuilder.fmul)
_define_operator((operator.truediv,), ir.IRBuilder.fdiv)


@_operation
def splat(builder: Any, value: Any) -> Any:
    """The number in every lane."""
    return value


def _fma(builder: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c."""
    return _call(builder, f"llvm.fmuladd.v{LANES}f32", _FLOATS, a, b, c)


fma = _operation(_fma)


@_operation
def maximum(builder: Any, a: Any, b: Any) -> Any:
    """The greater; b if either is NaN."""
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


@_operation
def if_equal(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    return builder.select(builder.fcmp_ordered("==", a, b), then, otherwise)


@_operation
def exp(builder: Any, x: Any) -> Any:
    """e^x for x <= 0, as 2^n e^r with |r| <= ln(2) / 2. Where the result would be subnormal, and slow, it is 0."""

    def constant(value: float) -> Any:
        return _FLOATS([float(np.float32(value))] * LANES)

    rounder = constant(1.5 * 2**23)  # adding it leaves the nearest integer in the low bits
    shifted = _fma(builder, x, constant(1 / math.log(2)), rounder)
    n = builder.fsub(shifted, rounder)
    ln2_high = 355 / 512  # few bits, so that n times it is exact
    r = _fma(builder, n, constant(ln2_high - math.log(2)), _fma(builder, n, constant(-ln2_high), x))
    series = constant(1 / math.factorial(7))
    for power in range(6, -1, -1):
        series = _fma(builder, series, r, constant(1 / math.factorial(power)))
    exponent = builder.shl(builder.add(builder.bitcast(shifted, _INTS), _INTS([127] * LANES)), _INTS([23] * LANES))
    result = builder.fmul(series, builder.bitcast(exponent, _FLOATS))
    return builder.select(builder.fcmp_ordered("<", x, constant(-87)), constant(0), result)


@intrinsic
def add_lanes(typing_context: Any, vector: Any) -> Any:
    """The sum of the lanes, in a fixed order."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (value,) = arguments
        for half in (8, 4, 2, 1):
            swapped = _INTS([lane ^ half for lane in range(LANES)])
            value = builder.fadd(value, builder.shuffle_vector(value, value, swapped))
        return builder.extract_element(value, _INTS.element(0))

    return types.float32(vector), lower


def _row(context: Any, builder: Any, signature: Any, arguments: Any) -> tuple[Any, Any, Any]:
    """A pointer to a row of a C-contiguous float32 matrix, whether it fills all lanes, and which ones it fills."""
    matrix = context.make_array(signature.args[0])(context, builder, arguments[0])
    width = builder.extract_value(matrix.shape, 1)
    index = context.cast(builder, arguments[1], signature.args[1], types.intp)
    pointer = builder.bitcast(builder.gep(matrix.data, [builder.mul(index, width)]), _FLOATS.as_pointer())
    filled = builder.icmp_signed(
        "<", _INTS(list(range(LANES))), _broadcast(builder, builder.trunc(width, _INTS.element))
    )
    return pointer, builder.icmp_signed("==", width, width.type(LANES)), filled


_MATRIX = types.Array(types.float32, 2, "C")


@intrinsic
def load(typing_context: Any, matrix: Any, index: Any) -> Any:
    """`matrix[index]`. A matrix may be narrower than LANES, so that one long text needs no memory for 16."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer, full, filled = _row(context, builder, signature, arguments)
        result = cgutils.alloca_once(builder, _FLOATS)
        with builder.if_else(full, likely=True) as (whole, part):
            with whole:
                builder.store(builder.load(pointer, align=4), result)
            with part:
                name = f"llvm.masked.load.v{LANES}f32.p0"
                builder.store(_call(builder, name, _FLOATS, pointer, _INTS.element(4), filled, _FLOATS(None)), result)
        return builder.load(result)

    return _lanes(_MATRIX, index), lower


@intrinsic
def store(typing_context: Any, matrix: Any, index: Any, vector: Any) -> Any:
    """`matrix[index] = vector`, dropping the lanes that the matrix has no room for."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer, full, filled = _row(context, builder, signature, arguments)
        with builder.if_else(full, likely=True) as (whole, part):
            with whole:
                builder.store(arguments[2], pointer, align=4)
            with part:
                name = f"llvm.masked.store.v{LANES}f32.p0"
                _call(builder, name, ir.VoidType(), arguments[2], pointer, _INTS.element(4), filled)
        return context.get_dummy_value()

    return types.none(_MATRIX, index, _lanes), lower


@intrinsic
def max_lanes(typing_context: Any, vector: Any) -> Any:
    """The greatest of the lanes, none of which is NaN."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        greatest = _call(builder, f"llvm.vector.reduce.fmax.v{LANES}f32", _FLOATS.element, *arguments)
        greatest.fastmath.add("nnan")
        return greatest

    return types.float32(vector), lower


# Below, an array is taken as flat. It holds float32, or bf16 as uint16. A cell is 32 bits: one number, or a pair.
TILE_ROWS, TILE_COLUMNS = 8, 2 * LANES
_HALVES = ir.VectorType(ir.IntType(16), LANES)


def _address(context: Any, builder: Any, kind: Any, array: Any, index: Any, pointee: Any) -> Any:
    data = context.make_array(kind)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [index]), pointee.as_pointer())


@intrinsic
def load_widened(typing_context: Any, array: Any, start: Any) -> Any:
    """`array[start : start + LANES]`."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if array.dtype == types.float32:
            return builder.load(_address(context, builder, array, arguments[0], arguments[1], _FLOATS), align=4)
        halves = builder.load(_address(context, builder, array, arguments[0], arguments[1], _HALVES), align=2)
        return builder.bitcast(builder.shl(builder.zext(halves, _INTS), _INTS([16] * LANES)), _FLOATS)

    return _lanes(array, types.intp), lower


@intrinsic
def store_rounded(typing_context: Any, array: Any, start: Any, vector: Any) -> Any:
    """`array[start : start + LANES] = vector`."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        value = arguments[2]
        if array.dtype == types.uint16:
            bits = builder.add(builder.bitcast(value, _INTS), _INTS([1 << 15] * LANES))
            value = builder.trunc(builder.lshr(bits, _INTS([16] * LANES)), _HALVES)
        builder.store(value, _address(context, builder, array, arguments[0], arguments[1], value.type), align=2)
        return context.get_dummy_value()

    return types.none(array, types.intp, _lanes), lower


def _add_pair_products(builder: Any, a: Any, b: Any, total: Any) -> Any:
    pairs = ir.VectorType(_BFloatType(), 2 * LANES)
    operands = (builder.bitcast(operand, pairs) for operand in (a, b))
    return _call(builder, "llvm.x86.avx512bf16.dpbf16ps.512", _FLOATS, total, *operands)


def _add_pair_products_apart(builder: Any, a: Any, b: Any, total: Any) -> Any:
    """For when Numba is told to compile for any processor."""
    for shift in (0, 16):
        shifted = (builder.shl(builder.bitcast(cells, _INTS), _INTS([shift] * LANES)) for cells in (a, b))
        left, right = (builder.bitcast(builder.and_(bits, _INTS([-1 << 16] * LANES)), _FLOATS) for bits in shifted)
        total = _fma(builder, left, right, total)
    return total


class _BFloatType(ir.Type):
    """LLVM has it, and llvmlite has no name for it."""

    def _to_string(self) -> str:
        return "bfloat"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _BFloatType)

    def __hash__(self) -> int:
        return hash(_BFloatType)


@intrinsic
def multiply_tile(typing_context: Any, left: Any, starts: Any, right: Any, depth: Any, result: Any, panel: Any) -> Any:
    """The product of TILE_ROWS rows of `depth` cells, at `starts` in `left`, and one panel of `right`.

    `right` is (panels, depth, TILE_COLUMNS) cells. The sums stay in registers, in float32, until vector `v` of row `r`
    goes to `result[(2 * panel + v) * TILE_ROWS + r]`.
    """

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def address(argument: int, index: Any, pointee: Any) -> Any:
            return _address(context, builder, signature.args[argument], arguments[argument], index, pointee)

        number, features = arguments[3].type, context.codegen().magic_tuple()[2]
        add_pairs = _add_pair_products if "+avx512bf16" in features else _add_pair_products_apart
        add_products = add_pairs if left.dtype == types.uint16 else _fma
        panel_size = builder.mul(arguments[3], number(2))
        vectors = builder.gep(address(2, number(0), _FLOATS), [builder.mul(arguments[5], panel_size)])
        tile = builder.gep(address(4, number(0), _FLOATS), [builder.mul(arguments[5], number(2 * TILE_ROWS))])
        at_once = TILE_ROWS if "+avx512f" in features else 2  # as the registers allow
        for first in range(0, TILE_ROWS, at_once):
            rows = range(first, first + at_once)
            cells = {row: address(0, builder.load(address(1, number(row), number)), _FLOATS.element) for row in rows}
            sums = {(half, row): cgutils.alloca_once_value(builder, _FLOATS(None)) for half in (0, 1) for row in rows}
            with cgutils.for_range(builder, arguments[3]) as loop:
                for (half, row), total in sums.items():
                    index = builder.add(builder.mul(loop.index, number(2)), number(half))
                    vector = builder.load(builder.gep(vectors, [index]), align=4)
                    cell = _broadcast(builder, builder.load(builder.gep(cells[row], [loop.index]), align=4))
                    builder.store(add_products(builder, cell, vector, builder.load(total)), total)
            for (half, row), total in sums.items():
                builder.store(builder.load(total), builder.gep(tile, [number(half * TILE_ROWS + row)]), align=4)
        return context.get_dummy_value()

    return types.none(left, starts, right, types.intp, _MATRIX, types.intp), lower
