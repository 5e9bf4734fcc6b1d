"""Products that pick the engine routine for their shape.

NumPy's own would do, but its threads spin for a tenth of a second after each call, against ours.
"""

from typing import Any

import numpy as np

from .._engine.matvec import matvec
from .._engine.product import ZERO, matmul
from .._engine.views import Array
from .arrays import is_sparse

SINGLE_THREADED = 1 << 16  # multiplications that no BLAS would share between threads


def _sparse_times(A: Any, B: Array, shift: Array) -> Array:
    product = A @ B
    if shift is not ZERO:
        product -= times(shift, B) if shift.shape[1] == len(B) else shift * B.sum(axis=0)
    return product


def times(A: Array, B: Array, shift: Array = ZERO) -> Array:
    """(A − shift)·B in float64, for a native matrix A and a matrix B."""
    if is_sparse(A):
        return _sparse_times(A, B, shift)
    if A.size * B.shape[1] < SINGLE_THREADED:
        return (A if shift is ZERO else A - shift) @ B
    if B.shape[1] == 1:
        return matvec(A, np.ascontiguousarray(B[:, 0]), shift)[:, None]
    return matmul(A, B, a_shift=shift)
