"""The tridiagonal form of a ridge problem, which gives every penalty (Eldén, 1977).

The system is (S·M·S + l2)·z = S·B, with S the diagonal of some weights' roots. Variables of weight
0 are left out. In sample space an intercept borders M with ones: the first reflector then splits
off that direction, and T is what remains.
"""

import math
from typing import NamedTuple

import numpy as np

from ..blas.level1 import axpy, dot, fill
from ..runtime import (
    Entry,
    Job,
    Team,
    pool,
    routine,
    sig,
    tasks,
    workspace,
)
from ..runtime.simd import pointer_to
from ..runtime.views import Array, View, at, ceil_div, part, round_up, view
from . import limits, sytrd
from .sturm import SpectralBounds, spectral_bounds

MAX_TRACE = 1e100  # and its inverse is the least: squares of entries then stay in range
MAX_PARTS = 16
ROWS_PER_TASK, TARGETS_PER_TASK = 64, 8


class Form(NamedTuple):
    """T = Qᵀ·S·M·S·Q, of order r, for the m of M's n variables that are kept."""

    diagonal: sig.F64Vector  # (r,)
    off_diagonal: sig.F64Vector  # (r,): entry j is T[j, j − 1]
    rhs: sig.F64Matrix  # (T, r): each target's Qᵀ·S·b
    kept: sig.I64Vector  # (m,)
    scales: sig.F64Vector  # (m,): S
    reflectors: sig.F64Vector  # Q, as `sytrd` leaves it
    order: int  # of the matrix that was reduced: m, or m + 1 with a border
    means: sig.F64Vector  # (n + T,): of M's rows, and then of the targets


@Entry
def _select(
    M: sig.FloatMatrix,
    weights: sig.FloatVector,
    in_samples: bool,
    kept: sig.I64Vector,
    scales: sig.F64Vector,
) -> tuple[int, float]:
    """Fill `kept` and `scales`. Returns m, and the trace of S·M·S or NaN after an underflow."""
    count, trace = 0, 0.0
    for j in range(len(M)):
        weight, square = weights[j] if len(weights) else 1.0, M[j, j]
        if weight > 0 and (square != 0 or in_samples):
            pointer_to(kept)[count], pointer_to(scales)[count] = j, math.sqrt(weight)
            trace += abs(square) * weight if square >= limits.TINY or in_samples else math.nan
            count += 1
    return count, trace


@Entry
def _find_means(M: sig.FloatMatrix, B: sig.F64Matrix, form: Form) -> float:
    """Add the weighted mean rows of M and B to `form.means`. Returns M's grand mean."""
    kept, scales, means = form.kept, pointer_to(form.scales), pointer_to(form.means)
    n, T = B.shape
    weight, first = dot(scales, scales, len(kept)), kept[0]
    for a in range(len(kept)):
        share = scales[a] * scales[a] / weight
        axpy(share, at(view(M), kept[a], 0), means, n)
        for t in range(T):  # relative to the first row, so that a constant's mean is exact
            means[n + t] += share * (B[kept[a], t] - B[first, t])
    for t in range(T):
        means[n + t] += B[first, t]
    grand_mean = 0.0
    for a in range(len(kept)):
        grand_mean += scales[a] * scales[a] / weight * means[kept[a]]
    return grand_mean


@routine
def _copy_row(M: View, form: Form, grand_mean: float, A: View, a: int) -> None:
    """Row a of the padded A = S·M·S. With a border, M is centred on both sides."""
    kept, scales, means = pointer_to(form.kept), pointer_to(form.scales), pointer_to(form.means)
    count, row, stop = len(form.kept), at(A, a, 0), round_up(a + 1, sytrd.VECTOR)
    fill(0.0, row, stop)
    if a < count:
        source, row_mean = at(M, kept[a], 0), means[kept[a]] - grand_mean
        for b in range(min(stop, count)):
            j = kept[b]
            value = source[j] - means[j] - row_mean if A.rows > count else source[j]
            row[b] = value * (scales[a] * scales[b])
    elif a < A.rows:  # the border, whose length does not matter
        axpy(1 / scales[0], scales, row, count)


@Job
def _tridiagonal_form(
    team: Team, M: sig.FloatMatrix, B: sig.F64Matrix, form: Form, grand_mean: float, parts: int
) -> None:
    """Fill in the form's diagonals, reflectors and right-hand sides, at their full order."""
    A, count = sytrd.padded(pointer_to(form.reflectors), form.order), len(form.kept)
    rows = round_up(A.rows + 1, sytrd.VECTOR)
    for task in tasks(team, ceil_div(rows, ROWS_PER_TASK)):
        for a in range(task * ROWS_PER_TASK, min((task + 1) * ROWS_PER_TASK, rows)):
            _copy_row(view(M), form, grand_mean, A, a)
    sytrd.tridiagonalise(team, parts, A, pointer_to(form.diagonal), pointer_to(form.off_diagonal))
    for task in tasks(team, ceil_div(len(form.rhs), TARGETS_PER_TASK)):
        first = task * TARGETS_PER_TASK
        rhs = part(view(form.rhs), first, 0, TARGETS_PER_TASK, count)
        for t in range(first, first + rhs.rows):
            row, mean = at(rhs, t - first, 0), form.means[len(M) + t] if A.rows > count else 0.0
            for a in range(count):
                row[a] = (B[form.kept[a], t] - mean) * form.scales[a]
        sytrd.apply_q_transposed(A, rhs)


def reduce(
    M: Array, B: Array, weights: Array, means: Array | None, border: bool, rtol: float
) -> tuple[Form, SpectralBounds] | None:
    """The form of a symmetric M (n, n) with contiguous rows and of B (n, T), and its bounds.

    In feature space M is already centred at `means`, and its zero columns are left out. In sample
    space `means` is None, and `border` asks for an intercept. Empty `weights` stand for ones.
    `rtol` is for the bounds. Returns None if M is out of range, or is not positive semidefinite.
    """
    n, T = B.shape
    in_samples = means is None
    kept, scales = np.empty(n, np.int64), np.empty(n)
    m, trace = _select(M, weights, in_samples, kept, scales)
    order, r = m + border, m - border
    if not (r > 0 and 1 / MAX_TRACE < trace < MAX_TRACE):
        return None
    flops = 2.0 * n * n * (n + 4 * T)
    parts = min(pool.count(flops), n // 200 + 1, MAX_PARTS)
    d, e, rhs = np.empty(order), np.empty(order), np.empty((T, m))
    means = np.zeros(n + T) if means is None else means
    reflectors = workspace.empty(sytrd.work_size(order, parts))
    form = Form(d, e, rhs, kept[:m], scales[:m], reflectors, order, means)
    grand_mean = _find_means(M, B, form) if border else 0.0
    pool.run(_tridiagonal_form, flops, M, B, form, grand_mean, parts)
    bounds = spectral_bounds(d[:r], e[:r], trace, trace / math.sqrt(m) if in_samples else 0.0, rtol)
    return (Form(d[:r], e[:r], rhs[:, :r], *form[3:]), bounds) if bounds else None
