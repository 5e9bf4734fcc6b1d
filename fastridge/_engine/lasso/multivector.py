"""Sparse columns times several vectors at once, which are stored one in each SIMD lane.

An indexed read costs about as much for all the lanes as for one number. One lane is allowed.
"""

from typing import Any, NamedTuple

from numba import types

from ..blas import level1
from ..runtime import device, simd, unrolled
from ..runtime.llvm import I64, Code, Kind, VectorType, intrinsic, primitive, returns
from ..runtime.simd import Pointer, Vector


@intrinsic(prefer_literal=True)
def as_vectors(_: Any, pointer: Kind, width: Kind) -> Any:
    """The same address, as one of vectors with a constant number of lanes."""
    if not isinstance(width, types.IntegerLiteral):
        return None
    kind = types.CPointer(VectorType(types.float64, width.literal_value))

    def generate(context: Any, builder: Code, _: Any, values: list[Code]) -> Code:
        return builder.bitcast(values[0], context.get_value_type(kind))

    return kind(pointer, width), generate


@primitive(returns(types.CPointer(types.float64)))
def as_numbers(builder: Code, pointer: Code) -> Code:
    """The inverse of `as_vectors`."""
    return builder.bitcast(pointer, pointer.type.pointee.element.as_pointer())


@primitive(returns(types.int64))
def lanes(builder: Code, pointer: Code) -> Code:
    """Of the vectors that a pointer points to."""
    return I64(pointer.type.pointee.count)


@primitive(lambda pointer: pointer.dtype)
def zero(builder: Code, pointer: Code) -> Code:
    """A vector of zeros, like those that a pointer points to."""
    return pointer.type.pointee(None)


class Columns(NamedTuple):
    """Compressed columns; a full one needs no row numbers. Centring is implicit.

    A vector over the rows has one more entry: its component along the intercept's unit vector.
    `means` has that of each column, and products leave it out.
    """

    N: int
    values: Pointer
    rows: Pointer
    starts: Pointer
    means: Pointer


@device
def column_product(Z: Columns, j: int, r: Pointer) -> Vector:
    """zⱼᵀr"""
    start, stop = Z.starts[j], Z.starts[j + 1]
    result = r[Z.N] * -Z.means[j]
    if stop - start < Z.N:
        for k in range(start, stop):
            result += r[Z.rows[k]] * Z.values[k]
    elif lanes(r) == 1:
        result += level1.dot(simd.offset(Z.values, start), as_numbers(r), Z.N)
    else:
        for i in range(Z.N):
            result += r[i] * Z.values[start + i]
    return result


@device
def add_column(Z: Columns, j: int, factor: Vector, r: Pointer) -> None:
    """r += factor·zⱼ"""
    start, stop = Z.starts[j], Z.starts[j + 1]
    r[Z.N] += factor * Z.means[j]
    if stop - start < Z.N:
        for k in range(start, stop):
            r[Z.rows[k]] = simd.muladd(factor, Z.values[k], r[Z.rows[k]])
    elif lanes(r) == 1:
        level1.axpy(simd.total(factor), simd.offset(Z.values, start), as_numbers(r), Z.N)
    else:
        for i in range(Z.N):
            r[i] = simd.muladd(factor, Z.values[start + i], r[i])


@unrolled
def fill(r: Pointer, n: int, value: Vector) -> None:
    for i in range(n):
        r[i] = value


@device
def squared_norm(Z: Columns, r: Pointer) -> Vector:
    """‖r‖², less its component along the intercept."""
    result = r[Z.N] * r[Z.N] * -1.0
    if lanes(r) == 1:
        return result + level1.dot(as_numbers(r), as_numbers(r), Z.N)
    for i in range(Z.N):
        result += r[i] * r[i]
    return result


@device
def nonzero(w: Vector) -> Vector:
    """1 in the lanes that are not 0, and 0 in the others."""
    return simd.where_less(simd.magnitude(w) * -1.0, 0.0, 1.0, 0.0)


@device
def signed(size: Vector, like: Vector) -> Vector:
    """`size`, negated where `like` is negative. It makes no −0."""
    return simd.where_less(like, 0.0, simd.muladd(size, -1.0, 0.0), size)
