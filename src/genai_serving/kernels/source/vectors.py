"""The vocabulary of vector operations. No other kernel knows which CPU it is for.

A vector has 16 lanes everywhere, and LLVM spreads it over as many registers as that takes. Vectors of floats
have `+`, `-`, `*` and `/`, and vectors of integers `&`, `|` and `>>`, with each other or with a number.
"""

import operator
from collections.abc import Callable, Iterable
from typing import Any

from llvmlite import ir
from numba import config, types
from numba.extending import lower_builtin, models, register_model, type_callable

from genai_serving.kernels.layout import LANES
from genai_serving.kernels.source.primitives import I8, I16, I32, address, call, instruction, intrinsic

_FEATURES = config.CPU_FEATURES.replace("+", "").split(",")
_REGISTER_LANES = 16 if "avx512f" in _FEATURES else 8
_HAS_VNNI = "avx512vnni" in _FEATURES or "avxvnni" in _FEATURES

# The sums that a tile may keep in registers, and the heights of tiles that multiply bytes.
TILE_SUMS = 24 if _REGISTER_LANES == 16 else 4
BYTE_HEIGHTS = (6, 4, 2, 1) if _REGISTER_LANES == 16 else (4, 3, 2, 1)
# Those of tiles that unpack their weights, which takes registers too.
UNPACKING_HEIGHTS = (4, 3, 2, 1) if _REGISTER_LANES == 16 else (1,)
WORD_HEIGHTS = (6, 3, 2, 1)

Vector = Any


class _VectorType(types.Type):  # type: ignore[misc]
    def __init__(self, scalar: Any, element: Any) -> None:
        self.scalar, self.llvm = scalar, ir.VectorType(element, LANES)
        super().__init__(f"Vector({scalar})")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: _VectorType) -> None:
        super().__init__(manager, vector, vector.llvm)


_FLOATS, _INTS = _VectorType(types.float32, ir.FloatType()), _VectorType(types.int32, I32)
_F, _I = _FLOATS.llvm, _INTS.llvm
_BYTES, _WORDS = ir.VectorType(I8, 4 * LANES), ir.VectorType(I16, 2 * LANES)
# Adding this leaves a float's nearest integer in its low bits.
_ROUNDER = 1.5 * 2**23


def _all(vector: Any, value: float) -> Any:
    return ir.Constant(vector, [value] * vector.count)


def _pick(builder: Any, lanes: Iterable[int], *vectors: Any) -> Any:
    indexes = list(lanes)
    return builder.shuffle_vector(
        vectors[0], vectors[-1], ir.Constant(ir.VectorType(I32, len(indexes)), indexes)
    )


def _splat(builder: Any, scalar: Any) -> Any:
    empty = ir.Constant(ir.VectorType(scalar.type, LANES), None)
    return _pick(builder, [0] * LANES, builder.insert_element(empty, scalar, I32(0)))


def _fma(builder: Any, x: Any, y: Any, z: Any) -> Any:
    return call(builder, f"llvm.fmuladd.v{LANES}f32", _F, x, y, z)


def _larger(builder: Any, x: Any, y: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", x, y), x, y)


def _clamp(builder: Any, x: Any, low: float, high: float) -> Any:
    x, top = _larger(builder, x, _all(_F, low)), _all(_F, high)
    return builder.select(builder.fcmp_ordered("<", x, top), x, top)


def _operator(vector: _VectorType, name: str, *spellings: Any) -> None:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        operands = [
            value if kind == vector else _splat(builder, context.cast(builder, value, kind, vector.scalar))
            for kind, value in zip(signature.args, values, strict=True)
        ]
        return getattr(builder, name)(*operands)

    for spelling in spellings:
        type_callable(spelling)(lambda _: lambda x, y: vector if vector in (x, y) else None)
        for pair in ((_VectorType, _VectorType), (_VectorType, types.Number), (types.Number, _VectorType)):
            lower_builtin(spelling, *pair)(lower)


_operator(_FLOATS, "fadd", operator.add, operator.iadd)
_operator(_FLOATS, "fsub", operator.sub)
_operator(_FLOATS, "fmul", operator.mul, operator.imul)
_operator(_FLOATS, "fdiv", operator.truediv)
_operator(_INTS, "and_", operator.and_)
_operator(_INTS, "or_", operator.or_)
_operator(_INTS, "lshr", operator.rshift)


# Making, loading and storing


@intrinsic
def floats(_: Any, number: Any) -> Any:
    """One number in every lane, or a vector of integers as floats."""
    if number == _INTS:
        return _FLOATS(number), lambda _, builder, __, values: builder.sitofp(values[0], _F)
    return _FLOATS(types.float32), lambda _, builder, __, values: _splat(builder, values[0])


@instruction(_INTS)
def zeros(builder: Any) -> Any:
    return _all(_I, 0)


@instruction(_FLOATS)
def load(builder: Any, array: Any, index: Any) -> Any:
    return builder.load(address(builder, array, index, _F), align=1)


@instruction(_INTS)
def load_ints(builder: Any, array: Any, index: Any) -> Any:
    """From int32, or from bytes, four to a lane."""
    return builder.load(address(builder, array, index, _I), align=1)


@instruction(_INTS)
def load_pairs(builder: Any, array: Any, index: Any) -> Any:
    """From signed words or bytes, as two words to a lane."""
    pairs = builder.load(
        address(builder, array, index, ir.VectorType(array.type.pointee, 2 * LANES)), align=1
    )
    return builder.bitcast(builder.sext(pairs, _WORDS), _I)


@instruction(_INTS)
def load_quad(builder: Any, array: Any, index: Any) -> Any:
    """The same four bytes in every lane."""
    return _splat(builder, builder.load(address(builder, array, index, I32), align=1))


@instruction(types.void)
def store(builder: Any, array: Any, index: Any, vector: Any) -> None:
    """Floats are rounded to an array's words or bytes, which they must fit."""
    if vector.type == _F and array.type.pointee in (I16, I8):
        rounded = builder.bitcast(builder.fadd(vector, _all(_F, _ROUNDER)), _I)
        vector = builder.trunc(rounded, ir.VectorType(array.type.pointee, LANES))
    builder.store(vector, address(builder, array, index, vector.type), align=1)


# Floats


@instruction(_FLOATS)
def fma(builder: Any, x: Any, y: Any, z: Any) -> Any:
    """`x * y + z`"""
    return _fma(builder, x, y, z)


@instruction(_FLOATS)
def larger(builder: Any, x: Any, y: Any) -> Any:
    return _larger(builder, x, y)


@instruction(_FLOATS)
def magnitude(builder: Any, x: Any) -> Any:
    return call(builder, f"llvm.fabs.v{LANES}f32", _F, x)


@intrinsic
def only(_: Any, x: Any, start: Any, end: Any, filler: Any) -> Any:
    """The lanes from `start` to `end`, and `filler` in the others."""

    def emit(_: Any, builder: Any, __: Any, values: Any) -> Any:
        x, (start, end, filler) = values[0], (_splat(builder, value) for value in values[1:])
        lanes = ir.Constant(_I, list(range(LANES)))
        inside = builder.and_(builder.icmp_signed(">=", lanes, start), builder.icmp_signed("<", lanes, end))
        return builder.select(inside, x, filler)

    return _FLOATS(_FLOATS, types.int32, types.int32, types.float32), emit


@instruction(types.float32)
def total(builder: Any, x: Any) -> Any:
    return _across(builder, x, builder.fadd)


@instruction(types.float32)
def largest(builder: Any, x: Any) -> Any:
    return _across(builder, x, lambda left, right: _larger(builder, left, right))


def _across(builder: Any, x: Any, join: Callable[[Any, Any], Any]) -> Any:
    for distance in (8, 4, 2, 1):
        x = join(x, _pick(builder, (lane ^ distance for lane in range(LANES)), x))
    return builder.extract_element(x, I32(0))


@instruction(_FLOATS)
def exp2(builder: Any, x: Any) -> Any:
    """Within four millionths. It is exactly 1 at 0, and exactly 0 from -127 down."""
    x = _clamp(builder, x, -127.0, 126.0)
    biased = builder.fadd(x, _all(_F, _ROUNDER + 127))
    fraction = builder.fsub(x, builder.fsub(biased, _all(_F, _ROUNDER + 127)))
    series = _all(_F, 0.0013333558)
    for term in (0.0096181291, 0.0555041087, 0.2402265070, 0.6931471806, 1.0):
        series = _fma(builder, series, fraction, _all(_F, term))
    return builder.fmul(series, builder.bitcast(builder.shl(builder.bitcast(biased, _I), _all(_I, 23)), _F))


@instruction(_FLOATS)
def hadamard(builder: Any, x: Any) -> Any:
    """The lanes times the Hadamard matrix of ones and minus ones."""
    for distance in (1, 2, 4, 8):
        signs = ir.Constant(_F, [-1.0 if lane & distance else 1.0 for lane in range(LANES)])
        x = _fma(builder, x, signs, _pick(builder, (lane ^ distance for lane in range(LANES)), x))
    return x


# Words and bytes


@instruction(_INTS)
def word_dot(builder: Any, sums: Any, left: Any, right: Any) -> Any:
    """Adds to each lane the two products of its signed words."""

    def emit(sums: Any, *factors: Any) -> Any:
        if _HAS_VNNI:
            return _vnni(builder, "vpdpwssd", sums, *factors)
        return builder.add(sums, _word_products(builder, *factors))

    if "avx2" in _FEATURES:
        return _by_register(builder, emit, sums, left, right)
    return _plain_dot(builder, sums, left, right, 16, builder.ashr)


@instruction(_INTS)
def centred(builder: Any, levels: Any) -> Any:
    """Bytes from 0 to 63 become bytes from -32 to 31."""
    return builder.bitcast(builder.sub(builder.bitcast(levels, _BYTES), _all(_BYTES, 32)), _I)


@instruction(_INTS)
def dot(builder: Any, sums: Any, unsigned: Any, signed: Any, more_unsigned: Any, more_signed: Any) -> Any:
    """Adds to each lane the eight products of its unsigned and its signed bytes.

    Without VNNI two products meet in 16 bits, so each pair of signed bytes must sum to at most 128 in size.
    """
    return _dot(builder, _dot(builder, sums, unsigned, signed), more_unsigned, more_signed)


@instruction(_INTS)
def _dot_in_words(
    builder: Any, sums: Any, unsigned: Any, signed: Any, more_unsigned: Any, more_signed: Any
) -> Any:
    def emit(sums: Any, *factors: Any) -> Any:
        words = builder.add(_pair_products(builder, *factors[:2]), _pair_products(builder, *factors[2:]))
        return builder.add(sums, _pair_sums(builder, words))

    return _by_register(builder, emit, sums, unsigned, signed, more_unsigned, more_signed)


# As `dot`, for signed bytes of six bits. Four of their products fit 16 bits, which saves a step.
small_dot = _dot_in_words if "avx2" in _FEATURES and not _HAS_VNNI else dot


def _dot(builder: Any, sums: Any, unsigned: Any, signed: Any) -> Any:
    def emit(sums: Any, *factors: Any) -> Any:
        if _HAS_VNNI:
            return _vnni(builder, "vpdpbusd", sums, *factors)
        return builder.add(sums, _pair_sums(builder, _pair_products(builder, *factors)))

    if "avx2" in _FEATURES:
        return _by_register(builder, emit, sums, unsigned, signed)
    return _plain_dot(builder, sums, unsigned, signed, 8, builder.lshr)


def _plain_dot(builder: Any, sums: Any, left: Any, right: Any, bits: int, extend: Callable[..., Any]) -> Any:
    """`right` is signed, and `extend` is the shift that widens `left`."""
    for shift in range(0, 32, bits):
        x, y = (builder.shl(factor, _all(_I, shift)) for factor in (left, right))
        product = builder.mul(extend(x, _all(_I, 32 - bits)), builder.ashr(y, _all(_I, 32 - bits)))
        sums = builder.add(sums, product)
    return sums


def _vnni(builder: Any, name: str, sums: Any, *factors: Any) -> Any:
    return call(builder, f"llvm.x86.avx512.{name}.{32 * _REGISTER_LANES}", sums.type, sums, *factors)


def _by_register(builder: Any, emit: Callable[..., Any], *vectors: Any) -> Any:
    parts = [
        emit(*(_pick(builder, range(first, first + _REGISTER_LANES), vector) for vector in vectors))
        for first in range(0, LANES, _REGISTER_LANES)
    ]
    return _pick(builder, range(LANES), *parts)


def _pair_products(builder: Any, unsigned: Any, signed: Any) -> Any:
    name = "llvm.x86.avx512.pmaddubs.w.512" if _REGISTER_LANES == 16 else "llvm.x86.avx2.pmadd.ub.sw"
    factors = (builder.bitcast(each, ir.VectorType(I8, 4 * _REGISTER_LANES)) for each in (unsigned, signed))
    return call(builder, name, ir.VectorType(I16, 2 * _REGISTER_LANES), *factors)


def _word_products(builder: Any, left: Any, right: Any) -> Any:
    name = "llvm.x86.avx512.pmaddw.d.512" if _REGISTER_LANES == 16 else "llvm.x86.avx2.pmadd.wd"
    factors = (builder.bitcast(each, ir.VectorType(I16, 2 * _REGISTER_LANES)) for each in (left, right))
    return call(builder, name, ir.VectorType(I32, _REGISTER_LANES), *factors)


def _pair_sums(builder: Any, words: Any) -> Any:
    return _word_products(builder, words, _all(words.type, 1))
