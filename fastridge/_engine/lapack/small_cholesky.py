"""The factor of a small matrix and its condition, on one thread and with no trip through Python."""

import math
from functools import lru_cache

from ..blas.level1 import dot
from ..blas.pack import panels, scratch_size
from ..runtime import signatures as sig
from ..runtime.jit import Entry, device, inline
from ..runtime.scheduler import STATE_SIZE, STOP, TEAM_SIZE, solo
from ..runtime.simd import Pointer, stack
from ..runtime.views import View, dense, view
from .cholesky import NOT_FINITE, factor, factor_block, factor_size, is_finite
from .condition import add_row_sums, fill_probe, renew_probe, unit_scales
from .trsm import solve_rows

ORDER = 96  # the largest matrix whose workspace goes on the stack
STACK_SIZE = scratch_size(ORDER, ORDER)


@lru_cache(maxsize=64)
def solve_size(n: int) -> int:
    """Room for the scales of a matrix of order n, and to factor it or solve with it."""
    return n + factor_size(n)


@device
def _scaled_norm(A: View, scales: Pointer, sums: Pointer) -> float:
    unit_scales(A, scales)
    add_row_sums(A, scales, 0, 1, sums)
    norm = 0.0
    for j in range(A.rows):
        norm = max(norm, sums[j])
    return norm


@inline
def factor_alone(A: View, scales: Pointer, work: Pointer) -> float:
    """Factor A in place. Returns its scaled 1-norm, or infinity if it is not positive definite."""
    job, norm = stack(A.rows, STATE_SIZE), _scaled_norm(A, scales, work)
    factor(solo(job, stack(job, TEAM_SIZE)), 1, A, work)
    return math.inf if job[STOP] else norm


@inline
def inverse_norm(L: View, probe: Pointer, scales: Pointer) -> float:
    """From a probe that has been solved once."""
    renew_probe(probe, scales, L.rows)
    solve_rows(L, dense(probe, 1, L.rows), True, False)
    return dot(probe, probe, L.rows)


@Entry
def factor_with_norms(matrix: sig.F64Matrix) -> tuple[int, float, float]:
    """As `cholesky`, with the scaled norms of the matrix and of its inverse. Rows are dense."""
    A, scales, probe = view(matrix), stack(matrix, ORDER), stack(matrix, ORDER)
    norm = _scaled_norm(A, scales, probe)
    failed = factor_block(A, panels(stack(matrix, STACK_SIZE), A.rows, A.rows))
    if failed:
        return failed, norm, math.inf
    fill_probe(probe, scales, A.rows)
    solve_rows(A, dense(probe, 1, A.rows), True, True)
    return 0, norm, inverse_norm(A, probe, scales)


@Entry
def cholesky(matrix: sig.FloatMatrix) -> int:
    """`cholesky.cholesky` with its check, for an order up to ORDER."""
    A = view(matrix)
    if not is_finite(A, 0, 1):
        return NOT_FINITE
    return factor_block(A, panels(stack(matrix, STACK_SIZE), A.rows, A.rows))
