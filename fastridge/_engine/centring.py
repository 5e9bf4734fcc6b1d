"""Centring in one pass: shift by a typical row while packing, then correct to the true means."""

import math

import numpy as np

from .jit import Entry, inner
from .simd import Pointer, keep_compact, offset, pointer_to, stack
from .vectors import axpy
from .views import Array, View, at, view

SAMPLE = 9
FAR = 32.0  # squares about the shift may be this many times those about the mean
NO_WEIGHTS = np.empty(0)

# What `centre` found, as bits.
FINE, SHIFT_TOO_FAR, NOT_FINITE, UNDERFLOW = 0, 1, 2, 4


@inner
def _median(a: float, b: float, c: float) -> float:
    return max(min(a, b), min(max(a, b), c))


@inner
def find_typical(X: View, weights: Array, out: Pointer) -> None:
    """Each column's median of three medians of three, over rows of positive weight.

    It ignores outliers, and it is one of the values: a constant column becomes exactly 0.
    """
    keep_compact()
    rows = stack(np.int64(0), SAMPLE)
    for s in range(SAMPLE):
        i = (2 * s + 1) * X.rows // (2 * SAMPLE)
        for _ in range(len(weights)):
            if weights[i] > 0:
                break
            i = i + 1 if i + 1 < X.rows else 0
        rows[s] = i * X.row_stride
    for j in range(X.cols):
        x = offset(X.data, j * X.col_stride)
        first = _median(x[rows[0]], x[rows[3]], x[rows[6]])
        second = _median(x[rows[1]], x[rows[4]], x[rows[7]])
        out[j] = _median(first, second, _median(x[rows[2]], x[rows[5]], x[rows[8]]))


@Entry
def _typical(X: Array, weights: Array, out: Array) -> None:
    find_typical(view(X), weights, pointer_to(out))


def typical_row(X: Array, weights: Array | None = None) -> Array:
    out = np.empty(X.shape[1])
    _typical(X, NO_WEIGHTS if weights is None else weights, out)
    return out


@inner
def centre_products(G: View, tiny: float) -> int:
    """Centre the lower triangle of a Gram matrix whose last variable is the constant 1.

    The last row becomes the means, and keeps the total weight. Squares below `tiny` may have
    underflowed.
    """
    keep_compact()
    n, status = G.rows - 1, FINE
    sums = at(G, n, 0)
    for i in range(n):
        row, mean = at(G, i, 0), sums[i] / sums[n]
        squares = row[i]
        if not squares < math.inf:
            status |= NOT_FINITE
        if squares < tiny and (squares > 0 or sums[i] != 0):
            status |= UNDERFLOW
        axpy(-mean, sums, row, i + 1)
        if squares > FAR * row[i]:
            status |= SHIFT_TOO_FAR
    for i in range(n):
        sums[i] /= sums[n]
    return status


@Entry
def centre(G: Array, tiny: float) -> int:
    return centre_products(view(G), tiny)
