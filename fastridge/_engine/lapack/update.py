"""Updates of a Cholesky factor UᵀU as columns are appended and removed (Gill et al., 1974).

It follows the lasso's active set. The upper triangle is kept, because a column then leaves by
Givens rotations of whole rows.
"""

import math
from typing import NamedTuple

from ..blas.level1 import axpy4, dot4
from ..runtime import device, routine, workspace
from ..runtime.simd import Pointer, lanes, load, muladd, offset, store
from ..runtime.views import Array


class Factor(NamedTuple):
    """The factor of the Gram matrix of `size[0]` features, in the first rows and columns of U."""

    U: Pointer
    stride: int
    size: Pointer  # to one number
    active: Pointer  # the feature of each column of U
    is_active: Pointer  # for each feature, whether it has a column


@device
def padded_width(capacity: int) -> int:
    """Of U's rows, so that a vector may run over their end."""
    return capacity // 16 * 16 + 24


def empty_factor(capacity: int) -> Array:
    return workspace.empty((capacity, padded_width(capacity)))


@device
def _four_rows(F: Factor, i: int) -> tuple[Pointer, ...]:
    """Rows i to i + 3 of U, from column i + 4 on."""
    first = offset(F.U, i * F.stride + i + 4)
    stride = F.stride
    return first, offset(first, stride), offset(first, 2 * stride), offset(first, 3 * stride)


@routine
def forward(F: Factor, x: Pointer) -> None:
    """x = U⁻ᵀx"""
    n = F.size[0]
    for i in range(0, n, 4):
        stop = min(i + 4, n)
        for r in range(i, stop):
            x[r] /= F.U[r * F.stride + r]
            for k in range(r + 1, stop):
                x[k] -= x[r] * F.U[r * F.stride + k]
        if stop < n:
            factors = -x[i], -x[i + 1], -x[i + 2], -x[i + 3]
            axpy4(factors, _four_rows(F, i), offset(x, stop), n - stop)


@routine
def backward(F: Factor, x: Pointer, out: Pointer) -> None:
    """out = U⁻¹x"""
    n = F.size[0]
    for i in range((n - 1) & -4, -1, -4):
        stop = min(i + 4, n)
        sums = dot4(_four_rows(F, i), offset(out, stop), n - stop)
        for r in range(stop - 1, i - 1, -1):
            value = x[r] - sums[r - i]
            for k in range(r + 1, stop):
                value -= out[k] * F.U[r * F.stride + k]
            out[r] = value / F.U[r * F.stride + r]


@routine
def append(F: Factor, j: int, column: Pointer, pivot: float) -> None:
    """Add feature j, given U⁻ᵀ of its products with the members, and its Schur complement."""
    n = F.size[0]
    for i in range(n):
        F.U[i * F.stride + n] = column[i]
    F.U[n * F.stride + n] = math.sqrt(pivot)
    F.active[n] = j
    F.is_active[j] = 1
    F.size[0] = n + 1


@routine
def remove(F: Factor, k: int, solved: Pointer) -> None:
    """Remove the k-th member. If `solved` was U⁻ᵀb, it still is, for b without that entry."""
    n = F.size[0] - 1
    width = lanes(F.U)
    F.is_active[F.active[k]] = 0
    F.size[0] = n
    for i in range(k):
        line = offset(F.U, i * F.stride)
        for j in range(k, n, width):
            store(line, j, load(line, j + 1))
    # Each rotation finishes one row, a place to the left, and leaves the rest to the next row.
    for i in range(k, n):
        upper, lower = offset(F.U, i * F.stride), offset(F.U, (i + 1) * F.stride)
        length = math.sqrt(upper[i + 1] * upper[i + 1] + lower[i + 1] * lower[i + 1])
        cos, sin = upper[i + 1] / length, lower[i + 1] / length
        for j in range(i, n, width):
            a, b = load(upper, j + 1), load(lower, j + 1)
            store(upper, j, muladd(a, cos, b * sin))
            store(lower, j + 1, muladd(a, -sin, b * cos))
        first, second = solved[i], solved[i + 1]
        solved[i], solved[i + 1] = cos * first + sin * second, cos * second - sin * first
        F.active[i] = F.active[i + 1]


@device
def clear(F: Factor) -> None:
    """Remove every member."""
    for i in range(F.size[0]):
        F.is_active[F.active[i]] = 0
    F.size[0] = 0
