"""Small ridge problems in sample space, whole: a trip through Python costs more than a stage."""

import math
from functools import lru_cache

from ..blas.centring import find_ninther
from ..blas.gemm import NOTHING, product
from ..blas.gemv import multiply
from ..blas.level1 import axpy, dot, fill, scaled
from ..blas.pack import adjust, pack, panels, scratch_size
from ..blas.syrk import Factors, gram_size, shared_gram
from ..kernel.pairwise import STORE_LOWER, shared_matrix
from ..kernel.programs import Program
from ..lapack.condition import fill_probe
from ..lapack.small_cholesky import factor_alone, inverse_norm, solve_size
from ..lapack.trsm import solve_many
from ..runtime import signatures as sig
from ..runtime.cpu import BLOCK_STEP, MAX_LANES
from ..runtime.jit import device
from ..runtime.pool import Job
from ..runtime.scheduler import THREAD_ID, Team, tasks
from ..runtime.simd import Pointer, aligned, keep_compact, offset, pointer_to, stack
from ..runtime.views import (
    UNBOUNDED,
    Array,
    View,
    at,
    ceil_div,
    constant,
    dense,
    has_dense_rows,
    lower_view,
    part,
    round_up,
    transposed,
    view,
)

TOO_LARGE = 1e290  # for a sum of squares
CHUNK = 10 * BLOCK_STEP  # columns of X in a task
FEW_TARGETS = 2  # which go without a tile
# What a bordered solve leaves in the last row of its table.
CONDITION, INVERSE_NORM, ROOT, MISFIT, LOG_DET, FACTS = range(6)


@device
def _solve_bordered(
    K: View, Y: View, weights: Array, l2: float, intercept: bool, out: View, work: Pointer
) -> None:
    """(K + l2/weights)·a + b = y with Σa = 0. Row t of `out` gets target t's a, and then b.

    A spare row follows, then L⁻¹·1 at unit length, then the facts. The room starts with K's scales.
    """
    N, T, scales, work = K.rows, Y.cols, work, offset(work, K.rows)
    probe, ones, facts = at(out, T, 0), at(out, T + 1, 0), at(out, T + 2, 0)
    for i in range(N):
        weight = weights[i] if len(weights) else 1.0
        at(K, i, i)[0] += l2 / weight if 0 < weight < TOO_LARGE**0.5 else math.nan
    norm = factor_alone(K, scales, work)
    for t in range(T):
        a = at(out, t, 0)
        find_ninther(part(Y, 0, t, N, 1), weights, offset(a, N))
        a[N] *= intercept
        for i in range(N):
            a[i] = at(Y, i, t)[0] - a[N]
    fill_probe(probe, scales, N)
    fill(1.0, ones, N)
    solve_many(K, part(out, 0, 0, T + 1 + intercept, N), True, False, work)
    facts[ROOT] = 1 / math.sqrt(dot(ones, ones, N))
    scaled(facts[ROOT], ones, ones, N)
    for t in range(T):
        a = at(out, t, 0)
        along = dot(a, ones, N) * intercept
        axpy(-along, ones, a, N)
        a[N] += along * facts[ROOT]
        facts[MISFIT] = dot(a, a, N)
        norm = norm if facts[MISFIT] < TOO_LARGE else math.inf
    solve_many(K, part(out, 0, 0, T + 1, N), False, True, work)
    facts[INVERSE_NORM] = inverse_norm(K, probe, scales)
    facts[CONDITION] = norm * facts[INVERSE_NORM]


@device
def _spread_size(N: int, T: int) -> int:
    return scratch_size(T, N) + scratch_size(BLOCK_STEP, N)


@device
def _spread(columns: View, shift: View, duals: View, out: View, work: Pointer) -> None:
    """out = duals·(columns − shift)ᵀ"""
    keep_compact()
    if duals.rows <= FEW_TARGETS:
        for t in range(duals.rows):
            a, w = part(duals, t, 0, 1, duals.cols), dense(at(out, t, 0), 1, out.cols)
            multiply(columns, shift, a, w, has_dense_rows(columns))
        return
    A, one = panels(work, duals.rows, duals.cols), constant(1.0, stack(work, 1))
    pack(duals, A)
    for j in range(0, columns.rows, BLOCK_STEP):
        some = part(columns, j, 0, BLOCK_STEP, duals.cols)
        B = panels(offset(work, scratch_size(duals.rows, duals.cols)), some.rows, some.cols)
        pack(some, B)
        adjust(B, shift, one, j, 0)
        product(A, B, part(out, 0, j, out.rows, some.rows), 1.0, False, UNBOUNDED, NOTHING)


@lru_cache(maxsize=64)
def dual_size(N: int, D: int, T: int, workers: int) -> int:
    work = max(gram_size(N, D, workers), solve_size(N), workers * _spread_size(N, T))
    return D + 2 + (N + T + 4) * (N + 2 * MAX_LANES) + work


@Job
def dual_ridge(
    team: Team,
    data: sig.FloatMatrix,
    targets: sig.F64Matrix,
    weights: sig.F64Vector,
    l2: float,
    intercept: bool,
    out: sig.F64Matrix,
    work: sig.F64Vector,
    workers: int,
) -> None:
    """As `ridge`, in sample space, for an even penalty and positive weights.

    X has dense rows or columns, and the rows of `out` have room for whole vectors.
    """
    X = view(data)
    Y = view(targets)
    W = view(out)
    one = constant(1.0, stack(work, 1))
    (N, D), verdict = data.shape, pointer_to(work)
    shift = offset(verdict, 2)
    duals = dense(offset(verdict, D + 2), Y.cols + 3, N + FACTS)
    stride = round_up(N, MAX_LANES) + MAX_LANES // 2  # whole vectors, and an odd count of them
    K = View(aligned(at(duals, duals.rows, 0)), N, N, stride, 1, 0, 0)
    rest, chunks = at(K, N, 0), ceil_div(D, CHUNK)
    for task in tasks(team, chunks):
        some = part(X, 0, task * CHUNK, N, CHUNK)
        level = offset(shift, task * CHUNK)
        if intercept:
            find_ninther(some, weights, level)
        else:
            fill(0.0, level, some.cols)
    shared_gram(team, workers, Factors(X, part(one, 0, 0, 0, 1), dense(shift, 1, D), one), K, rest)
    for _ in tasks(team, 1):
        verdict[1] = 0.0
        for i in range(N):
            verdict[1] = max(verdict[1], at(K, i, i)[0])
        _solve_bordered(K, Y, weights, l2, intercept, duals, rest)
        condition, least, most = at(duals, Y.cols + 2, CONDITION)[0], math.inf, 0.0
        for i in range(N):  # w = Xᵀa cancels when the rows differ in size
            least, most = min(least, rest[i]), max(most, rest[i])
        verdict[0] = max(condition, math.sqrt(condition) * most / least)
    step = min(CHUNK, round_up(ceil_div(D, workers), BLOCK_STEP))
    private = offset(rest, team.private[THREAD_ID] * _spread_size(N, Y.cols))
    for task in tasks(team, ceil_div(D, step)):
        j = task * step
        columns, levels = transposed(part(X, 0, j, N, step)), dense(offset(shift, j), step, 1)
        _spread(
            columns,
            levels,
            part(duals, 0, 0, Y.cols, N),
            part(W, 0, j, Y.cols, columns.rows),
            private,
        )
    if team.private[THREAD_ID]:
        return
    cancellation = 0.0
    for t in range(Y.cols):
        a, w = at(duals, t, 0), at(W, t, 0)
        w[D] = a[N] - dot(shift, w, D)
        terms, size = verdict[1] * dot(a, a, N), dot(w, w, D)
        if terms > cancellation * size:
            cancellation = terms / size
    verdict[1] = math.sqrt(verdict[0] * cancellation)


@Job
def kernel_ridge(
    team: Team,
    data: sig.FloatMatrix,
    code: sig.F64Matrix,
    scale: sig.F64Matrix,
    last: int,
    targets: sig.F64Matrix,
    weights: sig.F64Vector,
    l2: float,
    intercept: bool,
    triangle: sig.F64Matrix,
    out: sig.F64Matrix,
    work: sig.F64Vector,
    workers: int,
) -> None:
    """`_solve_bordered` for a kernel's program, which leaves its factor in `triangle`."""
    X = view(data)
    K = lower_view(triangle)
    table = view(out)
    rest = pointer_to(work)
    none = part(table, 0, 0, 0, 0)
    shared_matrix(team, workers, X, X, Program(code, scale, last), STORE_LOWER, none, none, K, rest)
    if team.private[THREAD_ID]:
        return
    _solve_bordered(K, view(targets), weights, l2, intercept, table, rest)
    facts = at(table, table.rows - 1, 0)
    facts[LOG_DET] = -2 * math.log(facts[ROOT]) if intercept else 0.0
    for i in range(K.rows):
        facts[LOG_DET] += 2 * math.log(at(K, i, i)[0])
