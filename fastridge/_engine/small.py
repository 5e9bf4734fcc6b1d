"""Whole small problems in one call, since a trip through Python costs more than they do."""

import math
from typing import Any

import numpy as np

from .centring import FINE, centre_products, find_typical
from .cholesky import NOT_FINITE, factor, factor_size, is_finite
from .condition import add_row_sums, fill_probe, renew_probe, unit_scales
from .gram import accumulate_gram, gram_step
from .jit import Entry, inner
from .pack import scratch_size
from .simd import offset, pointer_to, stack
from .threads import STATE_SIZE, STOP, TEAM_SIZE, alone
from .triangular import solve_rows
from .vectors import axpy, dot
from .views import Array, at, dense, part, transposed, view

TINY = 1e-280  # sums of squares below this may have lost terms to underflow
ORDER = 64  # the largest matrix whose workspace goes on the stack
STACK_SIZE = factor_size(ORDER)


@inner
def room_size(N: int, n: int) -> int:
    """Workspace for `ridge`, with n columns in X and Y together."""
    return N + (n + 4) * (n + 1) + max(scratch_size(n + 1, gram_step(n + 1)), factor_size(n))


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
    scales, work, roots = offset(shift, n + 1), offset(shift, 2 * n + 2), offset(shift, 3 * n + 3)
    panels = offset(roots, N)
    job = stack(np.int64(0), STATE_SIZE)
    job[STOP] = 0

    roots[0] = 1.0
    for i in range(len(weights)):
        roots[i] = math.sqrt(weights[i])
    find_typical(X, weights, shift)
    find_typical(Y, weights, offset(shift, D))
    shift[n] = -1.0
    team = alone(job, stack(job, TEAM_SIZE))
    shifts, scale = dense(shift, n + 1, 1), dense(roots, 1, max(len(weights), 1))
    accumulate_gram(team, n + 1, transposed(X), transposed(Y), shifts, scale, 0, N, G, panels)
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

    A, norm = part(G, 0, 0, D, D), 0.0
    unit_scales(A, scales)
    add_row_sums(A, scales, 0, 1, work)
    for j in range(D):
        norm = max(norm, work[j])
    factor(team, 1, A, panels)
    if job[STOP]:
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
    renew_probe(probe, scales, D)
    solve_rows(A, dense(probe, 1, D), True, False)
    return norm * dot(probe, probe, D)


@Entry
def _cholesky(matrix: Array) -> int:
    A, job = view(matrix), stack(np.int64(0), STATE_SIZE)
    if not is_finite(A):
        return NOT_FINITE
    job[STOP] = 0
    factor(alone(job, stack(job, TEAM_SIZE)), 1, A, stack(matrix, STACK_SIZE))
    return job[STOP]


_compiled_cholesky: dict[Any, Any] = {np.dtype(np.float64): None, np.dtype(np.float32): None}


def try_cholesky(A: Any) -> int | None:
    """As `cholesky.cholesky` with `check`, or None unless A is a small, ordinary square array."""
    if type(A) is np.ndarray and A.ndim == 2 and A.dtype in _compiled_cholesky:
        flags, (n, columns) = A.flags, A.shape
        if 0 < n == columns <= ORDER and flags.forc and flags.behaved:
            compiled = _compiled_cholesky[A.dtype]
            if compiled is None:
                compiled = _compiled_cholesky[A.dtype] = _cholesky.compiled(A)
            return compiled(A)
    return None
