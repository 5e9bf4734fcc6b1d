"""Predictive standard deviations, from square-root factors of a posterior's covariance."""

import math

from ..blas.level1 import dot
from ..runtime import Entry, device, sig, simd
from ..runtime.views import View, has_dense_rows, view


@device
def _squared_norm(A: View, i: int) -> float:
    """‖A[i]‖²"""
    row, squares = simd.offset(A.data, i * A.row_stride), 0.0
    if has_dense_rows(A):
        return dot(row, row, A.cols)
    for j in range(A.cols):
        squares += row[j * A.col_stride] ** 2
    return squares


@Entry
def predictive_std(
    plus: sig.F64Matrix, minus: sig.F64Matrix, prior: sig.F64Vector, scale: float, noise: float
) -> bool:
    """Overwrite `prior` (M,) with √(scale²·(‖plus‖² + max(prior − ‖minus‖², 0)) + noise).

    `plus` and `minus` have a row for each of the M test rows. Returns whether all are finite.
    """
    out, finite = simd.pointer_to(prior), True
    for i in range(len(prior)):
        remaining = out[i] - _squared_norm(view(minus), i)
        variance = _squared_norm(view(plus), i) + max(remaining, 0.0)
        out[i] = math.sqrt(scale * scale * variance + noise)
        finite &= out[i] + remaining < math.inf
    return finite
