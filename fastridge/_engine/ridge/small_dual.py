"""Small ridge fits in sample space, in one call: a return to Python costs more than a stage.

An intercept b makes the saddle-point system (K + l2/weights)·a + b = y, Σa = 0. With LLᵀ for the
matrix, it is solved by projecting L⁻¹·1 out of L⁻¹y.
"""

import math
from typing import NamedTuple

import numpy as np

from ..blas import centring, gemv
from ..blas.gemm import NOTHING, product
from ..blas.level1 import axpy, dot, fill, scaled
from ..blas.pack import adjust, pack, panels, scratch_size
from ..blas.syrk import Factors, gram_flops, gram_size, shared_gram
from ..lapack import condition, trsv
from ..runtime import (
    Entry,
    Job,
    Team,
    device,
    pool,
    routine,
    scheduler,
    sig,
    tasks,
    views,
    workspace,
)
from ..runtime.cpu import BLOCK_STEP, MAX_LANES
from ..runtime.simd import Pointer, aligned, offset, pointer_to, stack
from ..runtime.views import Array, View, at, ceil_div, dense, part, round_up, view
from .columns import find_spreads
from .small_primal import SmallFit

MAX_SQUARES = 1e290
COLUMNS_PER_TASK = 10 * BLOCK_STEP
MAX_GEMV_TARGETS = 2  # more are worth packing for


class KernelFit(NamedTuple):
    """Kernel ridge's coefficients, and what a Gaussian process needs besides the factor."""

    rows: Array  # (T, N + 1): each target's a, and then its b
    border: Array  # (N,): L⁻¹·1 at unit length, if there is an intercept
    condition: float  # infinite or NaN if the system is singular or out of range
    inverse_norm: float
    border_scale: float  # 1/‖L⁻¹·1‖
    misfit: float  # the last target's quadratic form, with the intercept integrated out
    log_det: float  # of the system, likewise


@device
def _solve_saddle_point(
    K: View, Y: View, weights: Array, l2: float, intercept: bool, out: View, work: Pointer
) -> tuple[float, float, float, float]:
    """Overwrite K with L, and `out` (T + 1, N + 1) with a `KernelFit`'s rows and its border.

    Returns that fit's next four fields. `work` then starts with the factored matrix's diag^−½.
    """
    N, T, border = K.rows, Y.cols, at(out, Y.cols, 0)
    for i in range(N):
        weight = weights[i] if len(weights) else 1.0
        at(K, i, i)[0] += l2 / weight if 0 < weight < MAX_SQUARES**0.5 else math.nan
    norms = condition.factor_serial(K, work)
    for t in range(T):
        a = at(out, t, 0)
        a[N] = 0.0
        if intercept:  # start from a typical y, so that an offset costs no digits
            centring.find_ninther(part(Y, 0, t, N, 1), weights, offset(a, N))
        for i in range(N):
            a[i] = at(Y, i, t)[0] - a[N]
    fill(1.0, border, N)
    trsv.solve_serial(K, part(out, 0, 0, T + intercept, N), True, False, offset(work, N))
    border_scale = 1 / math.sqrt(dot(border, border, N))
    scaled(border_scale, border, border, N)
    norm, misfit = norms.matrix, 0.0
    for t in range(T):
        a = at(out, t, 0)
        if intercept:
            projection = dot(a, border, N)
            axpy(-projection, border, a, N)
            a[N] += projection * border_scale
        misfit = dot(a, a, N)
        norm = norm if misfit < MAX_SQUARES else math.inf
    trsv.solve_serial(K, part(out, 0, 0, T, N), False, True, offset(work, N))
    return norm * norms.inverse, norms.inverse, border_scale, misfit


@Entry
def _kernel_ridge(
    triangle: sig.F64Matrix,
    Y: sig.F64Matrix,
    weights: sig.F64Vector,
    l2: float,
    intercept: bool,
    out: sig.F64Matrix,
    work: sig.F64Vector,
) -> tuple[float, ...]:
    """`_solve_saddle_point` on packed storage. Returns a `KernelFit`'s five numbers."""
    K = views.lower_view(triangle)
    found = _solve_saddle_point(K, view(Y), weights, l2, intercept, view(out), pointer_to(work))
    log_det = -2 * math.log(found[2]) if intercept else 0.0
    for i in range(K.rows):
        log_det += 2 * math.log(at(K, i, i)[0])
    return (*found, log_det)


def fit_kernel(K: Array, Y: Array, weights: Array, l2: float, intercept: bool) -> KernelFit:
    """Kernel ridge for Y (N, T). K is a lower triangle, which is overwritten by its factor L."""
    N, T = Y.shape
    out, work = np.empty((T + 1, N + 1)), workspace.empty(condition.serial_size(N))
    numbers = _kernel_ridge(K, Y, weights, l2, intercept, out, work)
    return KernelFit(out[:T], out[T, :N], *numbers)


@device
def _private_size(N: int, T: int) -> int:
    return scratch_size(T, N) + scratch_size(BLOCK_STEP, N)


@routine
def _to_features(columns: View, shift: View, duals: View, out: View, work: Pointer) -> None:
    """out (T, d) = duals (T, N)·(columns − shift)ᵀ, for d columns of X as rows (d, N)."""
    if duals.rows <= MAX_GEMV_TARGETS:
        for t in range(duals.rows):
            a, w = part(duals, t, 0, 1, duals.cols), dense(at(out, t, 0), 1, out.cols)
            gemv.multiply(columns, shift, a, w, views.has_dense_rows(columns))
        return
    A, one = panels(work, duals.rows, duals.cols), views.constant(1.0, stack(work, 1))
    pack(duals, A)
    for j in range(0, columns.rows, BLOCK_STEP):
        some = part(columns, j, 0, BLOCK_STEP, duals.cols)
        B = panels(offset(work, scratch_size(duals.rows, duals.cols)), some.rows, some.cols)
        pack(some, B)
        adjust(B, shift, one, j, 0)
        product(A, B, part(out, 0, j, out.rows, some.rows), 1.0, False, views.UNBOUNDED, NOTHING)


@device
def fit_rows(
    team: Team,
    workers: int,
    X: View,
    Y: View,
    weights: Array,
    l2: float,
    intercept: bool,
    W: View,
    conditions: Pointer,
    greatest_square: Pointer,
) -> None:
    """Solve with K = XXᵀ about a shift, then w = Xᵀa. `conditions` gets the two numbers.

    The workspace starts at `greatest_square`, which is that of a centred row. The shift follows.
    """
    N, D, T = X.rows, X.cols, Y.cols
    shift = offset(greatest_square, 1)
    duals = dense(offset(shift, D), T + 1, N + 1)
    stride = round_up(N, MAX_LANES) + MAX_LANES // 2  # whole vectors, and an odd count of them
    K = View(aligned(at(duals, duals.rows, 0)), N, N, stride, 1, 0, 0)
    work, one = at(K, N, 0), views.constant(1.0, stack(shift, 1))
    for task in tasks(team, ceil_div(D, COLUMNS_PER_TASK)):
        j = task * COLUMNS_PER_TASK
        some = part(X, 0, j, N, COLUMNS_PER_TASK)
        if intercept:
            centring.find_ninther(some, weights, offset(shift, j))
        else:
            fill(0.0, offset(shift, j), some.cols)
    shared_gram(team, workers, Factors(X, part(one, 0, 0, 0, 1), dense(shift, 1, D), one), K, work)
    for _ in tasks(team, 1):
        greatest_square[0], least, most = 0.0, math.inf, 0.0
        for i in range(N):
            greatest_square[0] = max(greatest_square[0], at(K, i, i)[0])
        of_system = _solve_saddle_point(K, Y, weights, l2, intercept, duals, work)[0]
        for i in range(N):  # w = Xᵀa cancels when the rows differ in size
            least, most = min(least, work[i]), max(most, work[i])
        conditions[0] = max(of_system, math.sqrt(of_system) * most / least)
    step = min(COLUMNS_PER_TASK, round_up(ceil_div(D, workers), BLOCK_STEP))
    private = offset(work, team.private[scheduler.THREAD_ID] * _private_size(N, T))
    for task in tasks(team, ceil_div(D, step)):
        j = task * step
        columns = views.transposed(part(X, 0, j, N, step))
        out = part(W, 0, j, T, columns.rows)
        _to_features(
            columns, dense(offset(shift, j), step, 1), part(duals, 0, 0, T, N), out, private
        )
    for _ in tasks(team, 1):
        cancellation = 0.0
        for t in range(T):
            a, w = at(duals, t, 0), at(W, t, 0)
            w[D] = a[N] - dot(shift, w, D)
            terms, size = greatest_square[0] * dot(a, a, N), dot(w, w, D)
            if terms > cancellation * size:
                cancellation = terms / size
        conditions[1] = math.sqrt(conditions[0] * cancellation)


@device
def work_size(N: int, D: int, T: int, workers: int) -> int:
    stages = max(gram_size(N, D, workers), condition.serial_size(N), workers * _private_size(N, T))
    return 1 + D + (N + T + 2) * (N + 2 * MAX_LANES) + stages


@Job
def _dual_ridge(
    team: Team,
    data: sig.FloatMatrix,
    targets: sig.F64Matrix,
    weights: sig.F64Vector,
    l2: float,
    intercept: bool,
    rows: sig.F64Matrix,
    conditions: sig.F64Vector,
    buffer: sig.F64Vector,
    workers: int,
) -> None:
    X, Y, numbers, work = view(data), view(targets), pointer_to(conditions), pointer_to(buffer)
    fit_rows(team, workers, X, Y, weights, l2, intercept, view(rows), numbers, work)
    spreads = at(view(rows), Y.cols, 0)
    find_spreads(team, X, offset(work, 1), pointer_to(weights), intercept, spreads)


def fit(X: Array, Y: Array, weights: Array, l2: float, intercept: bool) -> SmallFit:
    """Linear ridge with N positive weights, for an X (N, D) that is contiguous on one axis."""
    (N, D), T = X.shape, Y.shape[1]
    flops = gram_flops(N, D) + 16.0 * N * D * T
    workers = pool.count(flops)
    work = workspace.empty(work_size(N, D, T, workers))
    rows, conditions = np.empty((T + 1, round_up(D + 1, MAX_LANES))), np.empty(2)
    pool.run(_dual_ridge, flops, X, Y, weights, l2, intercept, rows, conditions, work, workers)
    return SmallFit(rows, *conditions.tolist())
