"""Whole small problems in one call, since a trip through Python costs more than they do."""

import math
from functools import lru_cache
from typing import NamedTuple

from .centring import find_typical
from .cholesky import NOT_FINITE, factor, factor_block, factor_size, is_finite
from .condition import add_row_sums, fill_probe, renew_probe, unit_scales
from .cpu import MAX_LANES
from .gram import Factors, gram_size, shared_gram
from .jit import Entry, inner
from .matvec import multiply
from .moments import FINE, HIGH, TABLE_ROWS, TINY, centre_products, shifted_products
from .pack import panels, scratch_size
from .pairwise import STORE_LOWER, shared_matrix
from .programs import Program
from .simd import Pointer, aligned, offset, pointer_to, stack
from .team import SEAT, STATE_SIZE, STOP, TEAM_SIZE, Team, solo, tasks
from .threads import Job
from .triangular import solve_many, solve_rows
from .vectors import axpy, dot, fill, scaled
from .views import (
    Array,
    View,
    at,
    ceil_div,
    copy,
    dense,
    has_dense_rows,
    lower_view,
    part,
    round_up,
    transposed,
    view,
)

TOO_LARGE = 1e290  # for a sum of squares
ORDER = 96  # the largest matrix whose workspace goes on the stack
STACK_SIZE = scratch_size(ORDER, ORDER)
CHUNK, TARGETS = 512, 8  # in a task
# What a bordered solve leaves in the last row of its table.
CONDITION, INVERSE_NORM, ROOT, MISFIT, LOG_DET, FACTS = range(6)


@lru_cache(maxsize=64)
def solve_size(n: int) -> int:
    """Room for the scales of a matrix of order n, and to factor it or solve with it."""
    return n + factor_size(n)


@inner
def _scaled_norm(A: View, scales: Pointer, sums: Pointer) -> float:
    unit_scales(A, scales)
    add_row_sums(A, scales, 0, 1, sums)
    norm = 0.0
    for j in range(A.rows):
        norm = max(norm, sums[j])
    return norm


@inner
def _factor_alone(A: View, scales: Pointer, room: Pointer) -> float:
    """Factor A in place. Returns its scaled 1-norm, or infinity if it is not positive definite."""
    job, norm = stack(A.rows, STATE_SIZE), _scaled_norm(A, scales, room)
    factor(solo(job, stack(job, TEAM_SIZE)), 1, A, room)
    return math.inf if job[STOP] else norm


@inner
def _inverse_norm(L: View, probe: Pointer, scales: Pointer) -> float:
    """From a probe that has been solved once."""
    renew_probe(probe, scales, L.rows)
    solve_rows(L, dense(probe, 1, L.rows), True, False)
    return dot(probe, probe, L.rows)


class Model(NamedTuple):
    """Linear ridge, with penalties l2·factors. A single factor is every feature's."""

    factors: Array
    l2: float
    intercept: bool
    standardize: bool


@inner
def _solve_moments(
    G: View, means: Pointer, weight: float, model: Model, out: View, room: Pointer
) -> float:
    """G has the lower triangle of xx, then xyᵀ, then a spare row. Returns the condition."""
    D, T = G.cols, out.rows
    for j in range(D + T):
        row = at(G, j, 0)
        unit = row[j] / weight if j < D and model.standardize and row[j] > 0 else 1.0
        if not model.intercept:
            axpy(weight * means[j], means, row, min(j + 1, D))
        if j < D:
            penalty = model.l2 * model.factors[j if len(model.factors) > 1 else 0] * unit
            row[j] = row[j] + penalty if row[j] else 1.0
    A, scales, room = part(G, 0, 0, D, D), room, offset(room, D)
    norm = _factor_alone(A, scales, room)
    if norm == math.inf:
        return math.inf
    W = part(G, D, 0, T + 1, D)
    probe = at(W, T, 0)
    fill_probe(probe, scales, D)
    solve_many(A, W, True, True, room)
    for t in range(T):
        w, result = at(W, t, 0), at(out, t, 0)
        scaled(1.0, w, result, D)
        result[D] = means[D + t] - dot(means, w, D) if model.intercept else 0.0
    return norm * _inverse_norm(A, probe, scales)


@lru_cache(maxsize=64)
def ridge_size(N: int, D: int, T: int, workers: int) -> int:
    n = D + T + 1
    return n * (n + TABLE_ROWS) + max(gram_size(n, N, workers), solve_size(D))


@Job
def ridge(
    team: Team,
    data: Array,
    targets: Array,
    weights: Array,
    factors: Array,
    l2: float,
    intercept: bool,
    standardize: bool,
    out: Array,
    room: Array,
    workers: int,
) -> None:
    """Primal ridge. Row t of `out` gets target t's w, and then b.

    The room starts with the condition, which is infinite if anything was unusual.
    """
    X, Y = view(data), view(targets)
    n = X.cols + Y.cols + 1
    table = dense(pointer_to(room), TABLE_ROWS, n)
    G = dense(at(table, TABLE_ROWS, 0), n, n)
    rest, means = offset(G.data, n * n), at(table, HIGH, 0)
    shifted_products(team, workers, X, Y, weights, True, G, table, rest)
    if team.own[SEAT]:
        return
    centre_products(G, table, TINY)
    condition, model = math.inf, Model(factors, l2, intercept, standardize)
    if means[n - 1] == FINE:
        weight, products = at(G, n - 1, n - 1)[0], part(G, 0, 0, n, X.cols)
        condition = _solve_moments(products, means, weight, model, view(out), rest)
    pointer_to(room)[0] = condition


@Entry
def ridge_of_moments(
    xx: Array,
    xy: Array,
    means: Array,
    weight: float,
    factors: Array,
    l2: float,
    intercept: bool,
    standardize: bool,
    out: Array,
    room: Array,
) -> float:
    """The same from moments, in the room for one row. Returns the condition."""
    D, T = xy.shape
    G = dense(pointer_to(room), D + T + 1, D)
    for j in range(D):
        if not xx[j, j] >= TINY:
            return math.inf
    copy(view(xx), G)
    copy(transposed(view(xy)), part(G, D, 0, T, D))
    level = offset(G.data, G.rows * D)
    copy(part(view(means), 0, 0, 1, D + T), dense(level, 1, D + T))
    model = Model(factors, l2, intercept, standardize)
    return _solve_moments(G, level, weight, model, view(out), offset(level, D + T))


@inner
def _solve_bordered(
    K: View, Y: View, weights: Array, l2: float, intercept: bool, out: View, room: Pointer
) -> None:
    """(K + l2/weights)·a + b = y with Σa = 0. Row t of `out` gets target t's a, and then b.

    A spare row follows, then L⁻¹·1 at unit length, then the facts. The room starts with K's scales.
    """
    N, T, scales, room = K.rows, Y.cols, room, offset(room, K.rows)
    probe, ones, facts = at(out, T, 0), at(out, T + 1, 0), at(out, T + 2, 0)
    for i in range(N):
        weight = weights[i] if len(weights) else 1.0
        at(K, i, i)[0] += l2 / weight if 0 < weight < TOO_LARGE**0.5 else math.nan
    norm = _factor_alone(K, scales, room)
    for t in range(T):
        a = at(out, t, 0)
        find_typical(part(Y, 0, t, N, 1), weights, offset(a, N))
        a[N] *= intercept
        for i in range(N):
            a[i] = at(Y, i, t)[0] - a[N]
    fill_probe(probe, scales, N)
    fill(1.0, ones, N)
    solve_many(K, part(out, 0, 0, T + 1 + intercept, N), True, False, room)
    facts[ROOT] = 1 / math.sqrt(dot(ones, ones, N))
    scaled(facts[ROOT], ones, ones, N)
    for t in range(T):
        a = at(out, t, 0)
        along = dot(a, ones, N) * intercept
        axpy(-along, ones, a, N)
        a[N] += along * facts[ROOT]
        facts[MISFIT] = dot(a, a, N)
        norm = norm if facts[MISFIT] < TOO_LARGE else math.inf
    solve_many(K, part(out, 0, 0, T + 1, N), False, True, room)
    facts[INVERSE_NORM] = _inverse_norm(K, probe, scales)
    facts[CONDITION] = norm * facts[INVERSE_NORM]


@lru_cache(maxsize=64)
def dual_size(N: int, D: int, T: int, workers: int) -> int:
    return D + (N + T + 4) * (N + 2 * MAX_LANES) + max(gram_size(N, D, workers), solve_size(N))


@Job
def dual_ridge(
    team: Team,
    data: Array,
    targets: Array,
    weights: Array,
    l2: float,
    intercept: bool,
    out: Array,
    room: Array,
    workers: int,
) -> None:
    """As `ridge`, in sample space, for an even penalty and positive weights.

    X has dense rows or columns, and the rows of `out` have room for whole vectors.
    """
    X, Y, W, one = view(data), view(targets), view(out), dense(stack(room, 1), 1, 1)
    (N, D), verdict = data.shape, pointer_to(room)
    shift, duals = offset(verdict, 1), dense(offset(verdict, D + 1), Y.cols + 3, N + FACTS)
    stride = round_up(N, MAX_LANES) + MAX_LANES // 2  # whole vectors, and an odd count of them
    K = View(aligned(at(duals, duals.rows, 0)), N, N, stride, 1, 0, 0)
    rest, chunks = at(K, N, 0), ceil_div(D, CHUNK)
    one.data[0] = 1.0
    for task in tasks(team, chunks):
        some, level = part(X, 0, task * CHUNK, N, CHUNK), offset(shift, task * CHUNK)
        if intercept:
            find_typical(some, weights, level)
        else:
            fill(0.0, level, some.cols)
    shared_gram(team, workers, Factors(X, part(one, 0, 0, 0, 1), dense(shift, 1, D), one), K, rest)
    for _ in tasks(team, 1):
        _solve_bordered(K, Y, weights, l2, intercept, duals, rest)
        condition, least, most = at(duals, Y.cols + 2, CONDITION)[0], math.inf, 0.0
        for i in range(N):  # w = Xᵀa cancels when the rows differ in size
            least, most = min(least, rest[i]), max(most, rest[i])
        verdict[0] = max(condition, math.sqrt(condition) * most / least)
    groups = ceil_div(Y.cols, TARGETS)
    for task in tasks(team, chunks * groups):
        j, first = task // groups * CHUNK, task % groups * TARGETS
        some = transposed(part(X, 0, j, N, CHUNK))
        for t in range(first, min(first + TARGETS, Y.cols)):
            a, w = part(duals, t, 0, 1, N), dense(at(W, t, j), 1, some.rows)
            multiply(some, dense(offset(shift, j), some.rows, 1), a, w, has_dense_rows(some))
    for t in range(0 if team.own[SEAT] else Y.cols):
        at(W, t, D)[0] = at(duals, t, N)[0] - dot(shift, at(W, t, 0), D)


@Job
def kernel_ridge(
    team: Team,
    data: Array,
    code: Array,
    scale: Array,
    last: int,
    targets: Array,
    weights: Array,
    l2: float,
    intercept: bool,
    triangle: Array,
    out: Array,
    room: Array,
    workers: int,
) -> None:
    """`_solve_bordered` for a kernel's program, which leaves its factor in `triangle`."""
    X, K, table, rest = view(data), lower_view(triangle), view(out), pointer_to(room)
    none = part(table, 0, 0, 0, 0)
    shared_matrix(team, workers, X, X, Program(code, scale, last), STORE_LOWER, none, none, K, rest)
    if team.own[SEAT]:
        return
    _solve_bordered(K, view(targets), weights, l2, intercept, table, rest)
    facts = at(table, table.rows - 1, 0)
    facts[LOG_DET] = -2 * math.log(facts[ROOT]) if intercept else 0.0
    for i in range(K.rows):
        facts[LOG_DET] += 2 * math.log(at(K, i, i)[0])


@Entry
def factor_with_norms(matrix: Array) -> tuple[int, float, float]:
    """As `cholesky`, with the scaled norms of the matrix and of its inverse. Rows are dense."""
    A, scales, probe = view(matrix), stack(matrix, ORDER), stack(matrix, ORDER)
    norm = _scaled_norm(A, scales, probe)
    failed = factor_block(A, panels(stack(matrix, STACK_SIZE), A.rows, A.rows))
    if failed:
        return failed, norm, math.inf
    fill_probe(probe, scales, A.rows)
    solve_rows(A, dense(probe, 1, A.rows), True, True)
    return 0, norm, _inverse_norm(A, probe, scales)


@Entry
def cholesky(matrix: Array) -> int:
    """`cholesky.cholesky` with its check, for an order up to ORDER."""
    A = view(matrix)
    if not is_finite(A, 0, 1):
        return NOT_FINITE
    return factor_block(A, panels(stack(matrix, STACK_SIZE), A.rows, A.rows))
