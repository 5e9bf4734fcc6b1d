"""Vectors in float64 or in double-double, so that one routine can be compiled for either.

A `Number` is a `Vector`, or a `Pair` of them whose exact sum is its value. `Numbers` in memory are
a pointer, or a `Pair` of pointers. The arithmetic is that of Hida, Li and Bailey (2001), with the
quick sum: its error is ε² of the operands, though not of the result.
"""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

from numba import types

from ..blas.compensated import two_sum
from ..runtime import device, simd, units
from ..runtime.jit import overload
from ..runtime.llvm import VectorType
from ..runtime.simd import Pointer, Vector

Number: TypeAlias = Any
Numbers: TypeAlias = Any


class Pair(NamedTuple):
    high: Any
    low: Any


def _is_pair(kind: Any) -> bool:
    return getattr(kind, "instance_class", None) is Pair


def _or_on_pairs(doubled: Any) -> Callable[[Any], Any]:
    """As `device`, but calls whose first argument is a `Pair` go to `doubled`."""

    def register(plain: Any) -> Any:
        overload(plain, plain, lambda kinds: doubled if _is_pair(kinds[0]) else plain)
        return plain

    return register


def _operator(symbol: Any) -> Callable[[Any], Any]:
    """Define it for a `Pair` on the left, and any `Number` on the right."""

    def register(function: Any) -> Any:
        units.attributes[function] = ("alwaysinline",)
        for handle in symbol, getattr(operator, f"i{symbol.__name__}"):
            operands = ((types.NamedUniTuple, b) for b in (types.NamedUniTuple, VectorType))
            overload(handle, function, lambda k: function if _is_pair(k[0]) else None, *operands)
        return function

    return register


# Parts


def _high(a: Pair) -> Any:
    return a.high


@_or_on_pairs(_high)
def high(a: Any) -> Any:
    """A `Number` rounded to float64, or the memory for that."""
    return a


def _low(a: Pair) -> Vector:
    return a.low


@_or_on_pairs(_low)
def low(a: Number) -> Vector:
    return simd.broadcast(0.0, a)


def _like(_: Pair, a: Number) -> Pair:
    return Pair(high(a), low(a))


@_or_on_pairs(_like)
def like(_: Any, a: Number) -> Number:
    """`a` in the precision of the first argument, a `Number` or `Numbers`."""
    return high(a)


def _is_doubled(_: Pair) -> bool:
    return True


@_or_on_pairs(_is_doubled)
def is_doubled(_: Any) -> bool:
    return False


# Arithmetic


@device
def _normalised(large: Vector, small: Vector) -> Pair:
    total = large + small
    return Pair(total, small - (total - large))


@_operator(operator.add)
def _add(a: Pair, b: Number) -> Pair:
    total, lost = two_sum(a.high, high(b))
    return _normalised(total, lost + (a.low + low(b)))


@_operator(operator.sub)
def _subtract(a: Pair, b: Number) -> Pair:
    total, lost = two_sum(a.high, high(b) * -1.0)
    return _normalised(total, lost + (a.low - low(b)))


@_operator(operator.mul)
def _multiply(a: Pair, b: Number) -> Pair:
    product = a.high * high(b)
    lost = simd.product_error(a.high, high(b), product)
    return Pair(product, simd.muladd(a.high, low(b), simd.muladd(a.low, high(b), lost)))


@_operator(operator.truediv)
def _divide(a: Any, b: Number) -> Pair:
    quotient = a.high / high(b)
    return _normalised(quotient, (a - like(a, b) * quotient).high / high(b))


def _muladd(a: Any, b: Number, c: Number) -> Pair:
    return a * b + c


@_or_on_pairs(_muladd)
def muladd(a: Number, b: Number, c: Number) -> Number:
    return simd.muladd(a, b, c)


def _difference(_: Pair, a: Any, b: Pair) -> Pair:
    return a - b


@_or_on_pairs(_difference)
def difference(_: Any, a: Pair, b: Pair) -> Number:
    """a − b, in the precision of the first argument."""
    return (a.high - b.high) + (a.low - b.low)


def _added_to(step: Any, a: Pair) -> Pair:
    return step + a


@_or_on_pairs(_added_to)
def added_to(step: Number, a: Pair) -> Pair:
    """a + step, as accurate as the step is."""
    total, lost = two_sum(a.high, a.low + step)
    return Pair(total, lost)


# Memory


def _offset(A: Pair, i: int) -> Pair:
    return Pair(simd.offset(A.high, i), simd.offset(A.low, i))


@_or_on_pairs(_offset)
def offset(A: Numbers, i: int) -> Numbers:
    return simd.offset(A, i)


def _load(A: Pair, i: int) -> Pair:
    return Pair(simd.load(A.high, i), simd.load(A.low, i))


@_or_on_pairs(_load)
def load(A: Numbers, i: int) -> Number:
    return simd.load(A, i)


def _load_wide(A: Pair, i: int) -> Pair:
    return Pair(simd.load_wide(A.high, i), simd.load_wide(A.low, i))


@_or_on_pairs(_load_wide)
def load_wide(A: Numbers, i: int) -> Number:
    return simd.load_wide(A, i)


def _splat(A: Pair, i: int) -> Pair:
    return Pair(simd.splat(A.high[i], A.high), simd.splat(A.low[i], A.low))


@_or_on_pairs(_splat)
def splat(A: Numbers, i: int) -> Number:
    """A[i] in every lane."""
    return simd.splat(A[i], A)


def _store(A: Pair, i: int, a: Number) -> None:
    simd.store(A.high, i, high(a))
    simd.store(A.low, i, low(a))


@_or_on_pairs(_store)
def store(A: Numbers, i: int, a: Number) -> None:
    simd.store(A, i, high(a))


def _move(A: Pair, i: int, source: Pair, j: int) -> None:
    A.high[i], A.low[i] = source.high[j], source.low[j]


@_or_on_pairs(_move)
def move(A: Numbers, i: int, source: Numbers, j: int) -> None:
    """A[i] = source[j]"""
    A[i] = source[j]


@device
def halves(work: Pointer, size: int) -> Pair:
    """`size` numbers in double-double, from twice as much memory."""
    return Pair(work, simd.offset(work, size))
