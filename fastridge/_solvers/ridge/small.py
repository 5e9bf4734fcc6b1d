"""Small, ordinary ridge problems in one call into the engine. Each gives None if it is not one."""

from functools import lru_cache

import numpy as np

from ..._data.arrays import in_range
from ..._data.moments import MomentRecord
from ..._engine.blas.centring import NO_WEIGHTS
from ..._engine.blas.syrk import gram_flops
from ..._engine.kernel import pairwise
from ..._engine.kernel.programs import packed_depth
from ..._engine.lapack.small_cholesky import solve_size
from ..._engine.ridge import small_dual, small_primal
from ..._engine.runtime import pool
from ..._engine.runtime.cpu import MAX_LANES
from ..._engine.runtime.views import Array, empty_triangle, round_up
from ...kernels._algebra import Kernel
from ...kernels._expression import compile_expression
from ..linalg.refine import TRUSTED_CONDITION, TRUSTED_CONDITION_ROUGH

# A problem that turns out ill-conditioned starts again, so these bound what can be wasted.
MOST_FLOPS = 4e7
NARROW = 5  # columns, whose one pass costs little beside what an ill-conditioned problem needs
LONG_COLUMN = 1 << 15
MOST_TARGETS = 128
MOST_FEATURES = 200  # of moments, which are then factored on one thread
MOST_ROWS = 400  # in sample space
FEW_ROWS = 128  # with these, passes over a vector of D values would rival the products
WORST_KERNEL_CONDITION = 1e12  # beyond this the general route decides whether K is singular
TRUSTED = {8: TRUSTED_CONDITION, 4: TRUSTED_CONDITION_ROUGH}  # by the size of X's values

Rows = tuple[Array, float]  # a row for each target, of w and then b; and the condition


@lru_cache(maxsize=64)
def _flops(size: int, depth: int, T: int) -> float:
    """Of a system, or infinity if it is not small."""
    total = gram_flops(size, depth + size // 2 + 4 * T) * (size > NARROW)
    return gram_flops(size, depth) if total <= MOST_FLOPS and T <= MOST_TARGETS else np.inf


def _in_float64(Y: Array, weights: Array | None) -> tuple[Array, Array]:
    if weights is None:
        return Y if Y.itemsize == 8 else Y.astype(np.float64), NO_WEIGHTS
    return Y.astype(np.float64, copy=False), weights.astype(np.float64, copy=False)


def _has_full_rank(rows: Array) -> bool:
    """Of a solved problem: only a constant column, whose coefficient is 0, can lower it."""
    return np.count_nonzero(rows[0, :-1]) == rows.shape[1] - 1


def primal(
    X: Array,
    Y: Array,
    weights: Array | None,
    factors: Array,
    l2: float,
    intercept: bool,
    standardize: bool,
) -> Rows | None:
    """The penalties are l2·factors, and a single factor is every feature's."""
    (N, D), T = X.shape, Y.shape[1]
    flops = _flops(D + T, N, T)
    if flops == np.inf:
        return None
    if N < LONG_COLUMN:  # converting is then cheaper than compiling for another dtype
        Y, weights = _in_float64(Y, weights)
    workers, weights = pool.count(flops), NO_WEIGHTS if weights is None else weights
    out, room = np.empty((T, D + 1)), np.empty(small_primal.ridge_size(N, D, T, workers))
    pool.run(
        small_primal.ridge,
        flops,
        X,
        Y,
        weights,
        factors,
        l2,
        intercept,
        standardize,
        out,
        room,
        workers,
    )
    condition, limit = room.item(0), TRUSTED[X.itemsize]
    if condition <= limit and room.item(1) <= limit and (l2 or _has_full_rank(out)):
        return out, condition
    return None


def of_moments(
    m: MomentRecord, factors: Array, intercept: bool, standardize: bool, limit: float
) -> Rows | None:
    D, T = m.xy.shape
    if D > MOST_FEATURES or T > MOST_TARGETS:
        return None
    out, room = np.empty((T, D + 1)), np.empty(small_primal.ridge_size(1, D, T, 1))
    moments, model = (m.xx, m.xy, m.yy[:, None], m.means, m.total), (factors, 1.0)
    condition, magnified = small_primal.ridge_of_moments(
        *moments, *model, intercept, standardize, out, room
    )
    if condition <= limit and magnified <= limit and (factors.item(0) or _has_full_rank(out)):
        return out, condition
    return None


def dual(X: Array, Y: Array, weights: Array | None, l2: float, intercept: bool) -> Rows | None:
    (N, D), T = X.shape, Y.shape[1]
    flops = gram_flops(N, D) + 16.0 * N * D * T
    if N < 2 or not l2 or _flops(N, D * (N > FEW_ROWS), T) == np.inf:
        return None
    workers = pool.count(flops)
    Y, weights = _in_float64(Y, weights)
    out = np.empty((T, round_up(D + 1, MAX_LANES)))
    room = np.empty(small_dual.dual_size(N, D, T, workers))
    pool.run(small_dual.dual_ridge, flops, X, Y, weights, l2, intercept, out, room, workers)
    condition, limit = room.item(0), TRUSTED[X.itemsize]
    return (out, condition) if condition <= limit and room.item(1) <= limit else None


def with_kernel(
    kernel: Kernel, X: Array, Y: Array, weights: Array | None, l2: float, intercept: bool
) -> tuple[Array, Array] | None:
    """The engine's table of results, and the factor."""
    (N, D), T = X.shape, Y.shape[1]
    if N > MOST_ROWS or T > MOST_TARGETS or N * N * (D + 8 * T) > MOST_FLOPS or not in_range(X):
        return None
    expression = compile_expression(kernel, D)
    program, columns = expression.program, expression.columns(X)
    flops = pairwise.kernel_flops(program, N, N) / 2
    workers = pool.count(flops)
    Y, weights = _in_float64(Y, weights)
    depth = packed_depth(columns.shape[1], program.last)
    size = max(pairwise.work_size(N, N, depth, len(program.code), workers), solve_size(N))
    table, L = np.empty((T + 3, N + small_dual.FACTS)), empty_triangle(N)
    model = Y, weights, l2, intercept
    pool.run(
        small_dual.kernel_ridge, flops, columns, *program, *model, L, table, np.empty(size), workers
    )
    return (table, L) if table.item(-1, small_dual.CONDITION) <= WORST_KERNEL_CONDITION else None
