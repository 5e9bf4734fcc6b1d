"""Columns times several vectors at once, which are stored one in each lane.

An indexed read costs about as much for a whole vector as for a number. One lane is allowed.
"""

from typing import Any, NamedTuple

from numba import types

from ..blas.level1 import axpy, dot
from ..runtime.jit import device
from ..runtime.llvm import I64, Code, Kind, VectorType, intrinsic, primitive, returns
from ..runtime.simd import (
    Pointer,
    Vector,
    magnitude,
    muladd,
    offset,
    out_of_line,
    total,
    where_less,
)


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
    return builder.bitcast(pointer, pointer.type.pointee.element.as_pointer())


@primitive(returns(types.int64))
def width_of(builder: Code, pointer: Code) -> Code:
    return I64(pointer.type.pointee.count)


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
    start, stop = Z.starts[j], Z.starts[j + 1]
    result = r[Z.N] * -Z.means[j]
    if stop - start < Z.N:
        for k in range(start, stop):
            result += r[Z.rows[k]] * Z.values[k]
    elif width_of(r) == 1:
        result += dot(offset(Z.values, start), as_numbers(r), Z.N)
    else:
        for i in range(Z.N):
            result += r[i] * Z.values[start + i]
    return result


@device
def add_column(Z: Columns, j: int, factor: Vector, r: Pointer) -> None:
    start, stop = Z.starts[j], Z.starts[j + 1]
    r[Z.N] += factor * Z.means[j]
    if stop - start < Z.N:
        for k in range(start, stop):
            r[Z.rows[k]] = muladd(factor, Z.values[k], r[Z.rows[k]])
    elif width_of(r) == 1:
        axpy(total(factor), offset(Z.values, start), as_numbers(r), Z.N)
    else:
        for i in range(Z.N):
            r[i] = muladd(factor, Z.values[start + i], r[i])


@device
def fill(r: Pointer, n: int, value: Vector) -> None:
    out_of_line()
    for i in range(n):
        r[i] = value


@device
def squares_of(Z: Columns, r: Pointer) -> Vector:
    result = r[Z.N] * r[Z.N] * -1.0
    if width_of(r) == 1:
        return result + dot(as_numbers(r), as_numbers(r), Z.N)
    for i in range(Z.N):
        result += r[i] * r[i]
    return result


@device
def nonzero(w: Vector) -> Vector:
    return where_less(magnitude(w) * -1.0, 0.0, 1.0, 0.0)


@device
def signed(size: Vector, like: Vector) -> Vector:
    """`size`, negated where `like` is negative. It makes no −0."""
    return where_less(like, 0.0, muladd(size, -1.0, 0.0), size)
