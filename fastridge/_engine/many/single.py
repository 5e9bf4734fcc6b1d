"""One fit on one thread, for the caller's own compiled code. Each entry returns a status.

Code in users' caches calls these entries, so their names and signatures must never change.
"""

import math

import numpy as np

from ..blas import level1
from ..lapack import cholesky, trsv
from ..lapack.limits import TRUSTED_CONDITION, TRUSTED_CONDITION_FLOAT32
from ..ridge import small_dual, small_primal
from ..runtime import Entry, Team, device, scheduler, sig, simd
from ..runtime.cpu import LANES, MAX_LANES
from ..runtime.simd import Pointer, offset, pointer_to
from ..runtime.views import Array, View, at, dense, round_up, view
from . import finish, groups, lanes, moments, numbers, records
from .batch import LEAST_MEAN, batch_at, batch_size, prepare
from .moments import row_start
from .records import Model, Table

RIDGE, CAREFUL_RIDGE, LASSO, FACTOR = range(4)
OK, DECLINED = range(2)
LASSO_GAP = 1e-8


@device
def _solo(work: Pointer) -> Team:
    job = simd.recast(work, simd.stack(0, 1))
    return scheduler.solo(job, offset(job, scheduler.STATE_SIZE))


TEAM_WORDS = scheduler.STATE_SIZE + scheduler.TEAM_SIZE


@Entry
def work_size(N: int, D: int, task: int) -> int:
    """In values, for N rows of D columns."""
    m, extra = D + 1, TEAM_WORDS + 3 * D + 4 * MAX_LANES + LANES
    if task == FACTOR:
        return cholesky.factor_size(N)
    if task == CAREFUL_RIDGE:
        return extra + 2 * (batch_size(D, m, 1) + 3 * row_start(m, m))
    if task == LASSO:
        scratch = groups.tile_size(D, m, min(N, groups.CHUNK))
        return extra + row_start(m, m) + max(scratch, finish.lasso_size(D))
    if N < D:
        return extra + small_dual.work_size(N, D, 1, 1)
    return extra + small_primal.work_size(N, D, 1, 1)


@device
def _ridge(X: View, Y: View, l2: float, out: Pointer, memory: Array) -> bool:
    """The small fits of `solve`."""
    D, start = X.cols, pointer_to(memory)
    found = offset(start, TEAM_WORDS)
    W = dense(offset(start, TEAM_WORDS + 2), 1, round_up(D + 1, MAX_LANES))
    team, work, no_weights = _solo(start), offset(W.data, W.cols), memory[:0]
    if X.rows >= D:
        found[0] = 1.0
        model = small_primal.Ridge(memory[TEAM_WORDS : TEAM_WORDS + 1], l2, True, False)
        found[0], found[1] = small_primal.fit_rows(team, 1, X, Y, no_weights, model, W, work)
    elif l2 and X.rows > 1:
        small_dual.fit_rows(team, 1, X, Y, no_weights, l2, True, W, found, work)
    else:
        return False
    level1.scaled(1.0, W.data, out, D + 1)
    limit = TRUSTED_CONDITION if simd.value_bytes(X.data) == 8 else TRUSTED_CONDITION_FLOAT32
    return found[0] <= limit and found[1] <= limit


@Entry
def ridge(
    X: sig.FloatMatrix, Y: sig.F64Matrix, l2: float, out: sig.F64Vector, memory: sig.F64Vector
) -> int:
    """`out` gets the coefficients, and then the intercept. X has one unit stride."""
    return OK if _ridge(view(X), view(Y), l2, pointer_to(out), memory) else DECLINED


@device
def _all_rows(X: Array, Y: Array, memory: Array, no_order: Array) -> records.Rows:
    return records.rows_of(X, Table(Y, memory[:0], no_order, no_order), np.float32(0))


@Entry
def careful_ridge(
    X: sig.FloatMatrix,
    Y: sig.F64Matrix,
    l2: float,
    out: sig.F64Vector,
    memory: sig.F64Vector,
    none: sig.I64Vector,
) -> int:
    """As `ridge`, in double-double. `memory` is zeros, and `none` is empty."""
    D, m = X.shape[1], X.shape[1] + 1
    level1.fill(l2, pointer_to(memory), D)
    size = batch_size(D, m, 1) + 3 * row_start(m, m)
    work = numbers.halves(simd.aligned(offset(pointer_to(memory), D)), size)
    b, S = batch_at(work, D, m, False, 1), numbers.offset(work, batch_size(D, m, 1))
    groups.row_by_row(
        _all_rows(X, Y, memory, none), 0, len(X), S, numbers.offset(S, row_start(m, m))
    )
    moments.to_lane(S, m, b.S)
    model = Model(memory[:D], memory[:0], True, False, math.inf)
    prepare(b, model)
    lanes.solve(b, model)
    for j in range(m):
        pointer_to(out)[j] = b.out[j * LANES]
    return DECLINED if b.doubt[0] else OK


@Entry
def lasso(
    X: sig.FloatMatrix,
    Y: sig.F64Matrix,
    l1: float,
    out: sig.F64Vector,
    memory: sig.F64Vector,
    none: sig.I64Vector,
) -> int:
    """As `careful_ridge`, to a certified duality gap."""
    (N, D), m, start = X.shape, X.shape[1] + 1, pointer_to(memory)
    level1.fill(l1, start, D)
    level1.fill(1.0, offset(start, 2 * D), D)
    S, taken = offset(start, 3 * D), 3 * D + row_start(m, m)
    rows, work = _all_rows(X, Y, memory, none), offset(start, taken)
    if not groups.on_tile(rows, 0, N, S, memory[taken:], min(N, groups.CHUNK)):
        groups.row_by_row(rows, 0, N, S, work)
    for j in range(m):
        squares, mean = S[row_start(m, j) + j], abs(S[moments.MEANS + j])
        if not squares < math.inf or 0 < mean + math.sqrt(squares) < LEAST_MEAN:
            return DECLINED
    model = Model(memory[D : 2 * D], memory[:D], True, False, LASSO_GAP)
    is_certified = finish.lasso_of(S, 1, m, offset(start, 2 * D), model, pointer_to(out), work)
    return OK if is_certified else DECLINED


@Entry
def factor(matrix: sig.TiedMatrix, work: sig.TiedVector) -> int:
    """Cholesky, for a matrix with one unit stride. Returns the bad pivot's row, from 1, or 0."""
    team = _solo(simd.stack(0.0, TEAM_WORDS))
    cholesky.factor(team, 1, view(matrix), pointer_to(work))
    return team.job[scheduler.STOP]


@Entry
def solve_factored(L: sig.FloatMatrix, rows: sig.F64Matrix) -> int:
    """Overwrite each of the contiguous `rows` with (LLᵀ)⁻¹ times it. L's rows are contiguous."""
    for t in range(len(rows)):
        b = dense(at(view(rows), t, 0), 1, len(L))
        trsv.solve_serial(view(L), b, True, True, b.data)
    return OK
