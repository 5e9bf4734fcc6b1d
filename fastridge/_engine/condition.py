"""The condition of a symmetric matrix once it is scaled to a unit diagonal.

Cholesky's error does not depend on that scaling, so this is the condition that predicts it.
"""

import math

import numpy as np

from .jit import Entry, inner
from .simd import (
    Pointer,
    keep_compact,
    lanes,
    load_part,
    magnitude,
    muladd,
    offset,
    pointer_to,
    splat,
    store_part,
    total,
)
from .triangular import solve_rows
from .views import Array, View, at, dense, lower_view, order


@inner
def scaled_norm(A: View, scales: Pointer, sums: Pointer) -> float:
    """The 1-norm of the scaled matrix, from its lower triangle. Sets `scales` to 1/√diagonal."""
    keep_compact()
    for i in range(A.rows):
        row, along = at(A, i, 0), splat(0.0, scales)
        scales[i] = scale = 1 / math.sqrt(row[i] * 1.0)
        for j in range(0, i, lanes(scales)):
            size = magnitude(load_part(row, j, i - j, scales)) * load_part(scales, j, i - j, scales)
            along += size
            store_part(sums, j, muladd(size, scale, load_part(sums, j, i - j, sums)), 0, i - j)
        sums[i] = 1 + total(along) * scale
    largest = 0.0
    for i in range(A.rows):
        largest = largest if sums[i] <= largest or math.isnan(largest) else sums[i]
    return largest


@inner
def scaled_inverse_norm(L: View, scales: Pointer, x: Pointer) -> float:
    """The 2-norm of the scaled matrix's inverse, from below, by inverse iteration."""
    keep_compact()
    n, seed = L.rows, 1
    for i in range(n):
        # An irregular start: structured ones miss the null vector of a repeated column.
        seed = (seed * 1103515245 + 12345) & 0x7FFFFFFF
        x[i] = (seed / 0x40000000 - 1) / scales[i]
    solve_rows(L, dense(x, 1, n), True, True)
    before = 0.0
    for i in range(n):
        value = x[i] / scales[i]
        before += value * value
        x[i] = value / scales[i]
    solve_rows(L, dense(x, 1, n), True, False)
    after = 0.0
    for i in range(n):
        after += x[i] * x[i]
    return after / before


@Entry
def _norm(matrix: Array, work: Array) -> float:
    return scaled_norm(
        lower_view(matrix), pointer_to(work), offset(pointer_to(work), work.shape[1])
    )


@Entry
def _inverse_norm(factor: Array, work: Array) -> float:
    scales = pointer_to(work)
    return scaled_inverse_norm(lower_view(factor), scales, offset(scales, work.shape[1]))


class Estimator:
    """Made from a matrix with dense rows before it is factored, and asked afterwards."""

    def __init__(self, A: Array) -> None:
        self.work = np.empty((2, order(*A.shape)))
        self.norm: float = _norm(A, self.work)

    def inverse_norm(self, L: Array) -> float:
        return _inverse_norm(L, self.work)
