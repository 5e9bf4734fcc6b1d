"""A shift for each column, by Tukey's ninther. Products about it lose no digits to an offset."""

from typing import Any

import numpy as np

from ..runtime import Entry, device, routine, sig, simd
from ..runtime.simd import Pointer, Vector, lanes, load_part, offset, store_part
from ..runtime.views import Array, View, view

SAMPLE = 9  # rows, evenly spaced
MAX_SQUARES_RATIO = 32.0  # of the squares about a shift to those about the mean
NO_WEIGHTS = np.empty(0)


@device
def _median(a: Any, b: Any, c: Any) -> Any:
    low, high = simd.where_less(a, b, a, b), simd.where_less(a, b, b, a)
    return simd.where_less(c, low, low, simd.where_less(high, c, high, c))


@device
def _median_of_rows(x: Pointer, rows: Pointer, s: int, count: int, like: Pointer) -> Vector:
    a, b = load_part(x, rows[s], count, like), load_part(x, rows[s + 3], count, like)
    return _median(a, b, load_part(x, rows[s + 6], count, like))


@routine
def find_ninther(X: View, weights: Array, out: Pointer) -> None:
    """Each column's median of three medians of three, over rows of positive weight.

    It ignores outliers, and it is one of the values: a constant column becomes exactly 0.
    """
    rows = simd.stack(np.int64(0), SAMPLE)
    for s in range(SAMPLE):
        i = (2 * s + 1) * X.rows // (2 * SAMPLE)
        for _ in range(len(weights)):
            if weights[i] > 0:
                break
            i = i + 1 if i + 1 < X.rows else 0
        rows[s] = i * X.row_stride
    if X.col_stride == 1:
        for j in range(0, X.cols, lanes(out)):
            x, n = offset(X.data, j), X.cols - j
            a = _median_of_rows(x, rows, 0, n, out)
            b = _median_of_rows(x, rows, 1, n, out)
            c = _median_of_rows(x, rows, 2, n, out)
            store_part(out, j, _median(a, b, c), 0, n)
        return
    for j in range(X.cols):
        x = offset(X.data, j * X.col_stride)
        first = _median(x[rows[0]], x[rows[3]], x[rows[6]])
        second = _median(x[rows[1]], x[rows[4]], x[rows[7]])
        out[j] = _median(first, second, _median(x[rows[2]], x[rows[5]], x[rows[8]]))


@Entry
def _ninther(X: sig.FloatMatrix, weights: sig.FloatVector, out: sig.F64Vector) -> None:
    find_ninther(view(X), weights, simd.pointer_to(out))


def ninther(X: Array, weights: Array | None = None) -> Array:
    """The shifts (D,) of X (N, D), as `find_ninther` chooses them."""
    out = np.empty(X.shape[1])
    _ninther(X, NO_WEIGHTS if weights is None else weights, out)
    return out
