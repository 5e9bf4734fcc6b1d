"""Predictive deviations, from the two roots that a posterior gives for its test rows."""

import math

from ..blas.level1 import dot
from ..runtime import signatures as sig
from ..runtime.jit import Entry, device
from ..runtime.simd import offset, pointer_to
from ..runtime.views import View, has_dense_rows, view


@device
def _squares(A: View, i: int) -> float:
    row, squares = offset(A.data, i * A.row_stride), 0.0
    if has_dense_rows(A):
        return dot(row, row, A.cols)
    for j in range(A.cols):
        squares += row[j * A.col_stride] ** 2
    return squares


@Entry
def deviations(
    plus: sig.F64Matrix, minus: sig.F64Matrix, prior: sig.F64Vector, scale: float, noise: float
) -> bool:
    """Overwrite `prior` with √(scale²·(‖plus‖² + prior − ‖minus‖²) + noise), row by row.

    Rounding cannot take the difference below 0. Returns whether all are finite.
    """
    out, finite = pointer_to(prior), True
    for i in range(len(prior)):
        left = out[i] - _squares(view(minus), i)
        variance = _squares(view(plus), i) + max(left, 0.0)
        out[i] = math.sqrt(scale * scale * variance + noise)
        finite &= out[i] + left < math.inf
    return finite
