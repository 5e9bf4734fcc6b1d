"""Whole small problems in one call, since a trip through Python costs more than they do."""

import math

import numpy as np

from .centring import FINE, centre_products, find_typical
from .cholesky import NOT_FINITE, factor, factor_block, is_finite
from .condition import add_row_sums, fill_probe, renew_probe, unit_scales
from .cpu import MAX_LANES
from .gram import accumulate_gram
from .jit import Entry, inner
from .matvec import multiply
from .pack import panels, scratch_size
from .pairwise import STORE_LOWER, finish_strip, pack_rows, packed_depth
from .simd import Pointer, aligned, offset, pointer_to, stack
from .team import STATE_SIZE, STOP, TEAM_SIZE, alone
from .triangular import solve_rows
from .vectors import axpy, dot
from .views import Array, View, at, ceil_div, dense, part, transposed, view

TOO_LARGE = 1e290  # for a sum of squares
TINY = 1e-280  # sums of squares below this may have lost terms to underflow
ORDER = 96  # the largest matrix whose workspace goes on the stack
STACK_SIZE = scratch_size(ORDER, ORDER)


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
    job, norm = stack(np.int64(0), STATE_SIZE), _scaled_norm(A, scales, room)
    job[STOP] = 0
    factor(alone(job, stack(job, TEAM_SIZE)), 1, A, room)
    return math.inf if job[STOP] else norm


@inner
def _gram_alone(A: View, extra: View, shift: View, scale: View, out: View, room: Pointer) -> None:
    job = stack(np.int64(0), STATE_SIZE)
    job[STOP] = 0
    team = alone(job, stack(job, TEAM_SIZE))
    accumulate_gram(team, out.rows, A, extra, shift, scale, 0, A.cols, out, room)


@inner
def _inverse_norm(L: View, probe: Pointer, scales: Pointer) -> float:
    """From a probe that has been solved once."""
    renew_probe(probe, scales, L.rows)
    solve_rows(L, dense(probe, 1, L.rows), True, False)
    return dot(probe, probe, L.rows)


@Entry
def ridge(
    data: Array,
    targets: Array,
    weights: Array,
    penalties: Array,
    l2: float,
    intercept: bool,
    standardize: bool,
    out: Array,
    room: Array,
) -> float:
    """Primal ridge with penalties l2·penalties. Row t of `out` gets target t's w, and then b.

    Returns the condition, or infinity for anything unusual, which the general route then handles.
    """
    X, Y = view(data), view(targets)
    (N, D), n = data.shape, X.cols + Y.cols
    G = dense(pointer_to(room), n + 1, n + 1)
    shift = at(G, n + 1, 0)
    scales, roots = offset(shift, n + 1), offset(shift, 2 * n + 2)
    rest = offset(roots, N)

    roots[0] = 1.0
    for i in range(len(weights)):
        roots[i] = math.sqrt(weights[i])
    find_typical(X, weights, shift)
    find_typical(Y, weights, offset(shift, D))
    shift[n] = -1.0
    shifts, scale = dense(shift, n + 1, 1), dense(roots, 1, max(len(weights), 1))
    _gram_alone(transposed(X), transposed(Y), shifts, scale, G, rest)
    if centre_products(G, TINY) != FINE:
        return math.inf

    means, weight = shift, at(G, n, n)[0]
    axpy(1.0, at(G, n, 0), means, n)
    for j in range(n):
        row = at(G, j, 0)
        unit = row[j] / weight if standardize and row[j] > 0 else 1.0
        if not intercept:
            axpy(weight * means[j], means, row, j + 1)
        if j < D:
            row[j] = row[j] + l2 * penalties[j % len(penalties)] * unit if row[j] else 1.0

    A = part(G, 0, 0, D, D)
    norm = _factor_alone(A, scales, rest)
    if norm == math.inf:
        return math.inf
    # The probe goes in the spare row under the targets, and is solved along with them.
    W = part(G, D, 0, Y.cols + 1, D)
    probe = at(W, Y.cols, 0)
    fill_probe(probe, scales, D)
    solve_rows(A, W, True, True)
    for t in range(Y.cols):
        w, result = at(W, t, 0), at(view(out), t, 0)
        for j in range(D):
            result[j] = w[j]
        result[D] = means[D + t] - dot(means, w, D) if intercept else 0.0
    return norm * _inverse_norm(A, probe, scales)


@inner
def _solve_bordered(
    K: View, Y: View, weights: Array, l2: float, intercept: bool, out: View
) -> float:
    """(K + l2/weights)·a + b = y with Σa = 0. Row t of `out` gets target t's a, and then b.

    `out` has two spare rows, and the memory after K is free. Returns the condition.
    """
    N, T, scales = K.rows, Y.cols, at(K, K.rows, 0)
    levels, probe, ones = offset(scales, N), at(out, T, 0), at(out, T + 1, 0)
    for i in range(N):
        weight = weights[i] if len(weights) else 1.0
        at(K, i, i)[0] += l2 / weight if 0 < weight < TOO_LARGE**0.5 else math.nan
        ones[i] = 1.0
    norm = _factor_alone(K, scales, offset(levels, T))
    find_typical(Y, weights, levels)
    for t in range(T):
        at(out, t, N)[0] = levels[t] = levels[t] * intercept
        for i in range(N):
            at(out, t, i)[0] = at(Y, i, t)[0] - levels[t]
    fill_probe(probe, scales, N)
    solve_rows(K, part(out, 0, 0, T + 1 + intercept, N), True, False)
    for t in range(T):
        a = at(out, t, 0)
        rise = dot(a, ones, N) / dot(ones, ones, N) * intercept
        axpy(-rise, ones, a, N)
        a[N] += rise
        norm = norm if dot(a, a, N) < TOO_LARGE else math.inf
    solve_rows(K, part(out, 0, 0, T + 1, N), False, True)
    return norm * _inverse_norm(K, probe, scales)


@inner
def _padded_square(room: Pointer, n: int) -> View:
    stride = ceil_div(n, MAX_LANES) * MAX_LANES + MAX_LANES // 2  # whole vectors, and odd
    return View(aligned(room), n, n, stride, 1, 0, 0)


@Entry
def dual_ridge(
    data: Array, targets: Array, weights: Array, l2: float, intercept: bool, out: Array, room: Array
) -> float:
    """As `ridge`, in sample space, for a contiguous X, an even penalty and positive weights."""
    X, Y = view(data), view(targets)
    (N, D), shift = data.shape, pointer_to(room)
    one, duals = dense(offset(shift, D), 1, 1), dense(offset(shift, D + 1), Y.cols + 2, N + 1)
    K = _padded_square(at(duals, duals.rows, 0), N)
    one.data[0] = 1.0
    find_typical(X, weights, shift)
    for j in range(0 if intercept else D):
        shift[j] = 0.0
    _gram_alone(X, part(one, 0, 0, 0, 1), dense(shift, 1, D), one, K, at(K, N, 0))
    condition = _solve_bordered(K, Y, weights, l2, intercept, duals)
    scales, least, most = at(K, N, 0), math.inf, 0.0
    for i in range(N):  # w = Xᵀa cancels when the rows differ in size
        least, most = min(least, scales[i]), max(most, scales[i])
    condition = max(condition, math.sqrt(condition) * most / least)
    for t in range(Y.cols):
        a, w, result = part(duals, t, 0, 1, N), dense(K.data, 1, D), at(view(out), t, 0)
        multiply(transposed(X), dense(shift, D, 1), a, w, X.row_stride == 1)
        for j in range(D):
            result[j] = w.data[j]
        result[D] = at(duals, t, N)[0] - dot(shift, result, D)
    return condition


@Entry
def kernel_ridge(
    data: Array,
    codes: Array,
    shifts: Array,
    scales: Array,
    last: int,
    targets: Array,
    weights: Array,
    l2: float,
    intercept: bool,
    out: Array,
    room: Array,
) -> float:
    """As `dual_ridge`, for a kernel's program. `out` is as in `_solve_bordered`."""
    X, code, scale = view(data), view(codes), view(scales)
    for i in range(X.rows):
        for j in range(X.cols):
            if not abs(at(X, i, j)[0]) * 1.0 < TOO_LARGE**0.5:
                return math.inf
    K, depth = _padded_square(pointer_to(room), X.rows), packed_depth(X.cols, last)
    P, none = panels(at(K, K.rows, 0), X.rows, depth), part(K, 0, 0, 0, 0)
    tiles = aligned(offset(P.data, scratch_size(X.rows, depth)))
    pack_rows(X, P, code, view(shifts), scale)
    finish_strip(P, 0, P, code, scale, tiles, STORE_LOWER, none, K, none)
    return _solve_bordered(K, view(targets), weights, l2, intercept, view(out))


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
