"""A small ridge fit in feature space, in one call: a return to Python costs more than a stage."""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from ..blas import level1, syrk
from ..lapack import condition, limits, trsv
from ..runtime import (
    Entry,
    Job,
    Team,
    device,
    pool,
    scheduler,
    sig,
    views,
    workspace,
)
from ..runtime.simd import Pointer, offset, pointer_to
from ..runtime.views import Array, View, at, dense, part, view
from .moments import centre_products, shifted_products

MAX_OFFSET = 1e11  # mean over deviation, beyond which the rounding of X may decide the rank


class SmallFit(NamedTuple):
    """Both numbers are infinite, or NaN, if the data was out of range or the system singular."""

    rows: Array  # (T + 1, D + 1) or wider: each target's w and intercept; then the columns' spreads
    condition: float  # of the system, scaled to a unit diagonal
    amplification: float  # of other rounding errors, where w is a small difference of large terms


class Ridge(NamedTuple):
    """Linear ridge, with penalties l2·factors. A single factor is every feature's."""

    factors: Array
    l2: float
    intercept: bool
    standardize: bool


@device
def _solve_moments(
    G: View, means: Pointer, model: Ridge, out: View, spreads: Pointer, work: Pointer
) -> tuple[float, float]:
    """Solve from G as `centre_products` leaves it. Returns a fit's condition and amplification."""
    T = out.rows
    D, weight = G.rows - T - 1, at(G, G.rows - 1, G.rows - 1)[0]
    data_share = 0.0  # the largest share of a diagonal entry that is not penalty
    for j in range(D + T):
        row = at(G, j, 0)
        unit = row[j] / weight if j < D and model.standardize and row[j] > 0 else 1.0
        if not model.intercept:
            level1.axpy(weight * means[j], means, row, j + 1)
        if j < D:
            if 0 < row[j] * MAX_OFFSET**2 < weight * means[j] ** 2:
                return math.inf, math.inf
            spreads[j] = math.sqrt(row[j] / weight)
            penalty = model.l2 * model.factors[j if len(model.factors) > 1 else 0] * unit
            data_share = max(data_share, row[j] / (row[j] + penalty)) if row[j] else data_share
            row[j] = row[j] + penalty if row[j] else 1.0
    A, W, scales = part(G, 0, 0, D, D), part(G, D, 0, T, D), work
    norms = condition.factor_serial(A, work)
    trsv.solve_serial(A, W, True, True, offset(scales, D))
    cancellation = 0.0  # the greatest yᵀy/‖w‖², at unit diagonal
    for t in range(T):
        w, result = at(W, t, 0), at(out, t, 0)
        level1.scaled(1.0, w, result, D)
        result[D] = means[D + t] - level1.dot(means, w, D) if model.intercept else 0.0
        terms, size = at(G, D + t, D + t)[0] * data_share, 0.0
        for j in range(D):
            size += (w[j] / scales[j]) ** 2
        if terms > cancellation * size:
            cancellation = terms / size
    return norms.matrix * norms.inverse, norms.inverse * math.sqrt(cancellation)


@device
def fit_rows(
    team: Team,
    workers: int,
    X: View,
    Y: View,
    weights: Array,
    model: Ridge,
    out: View,
    work: Pointer,
) -> tuple[float, float]:
    """Fill `out` with T of a `SmallFit`'s rows, and leave the last at the start of `work`.

    The team's first thread returns the fit's two numbers.
    """
    n = X.cols + Y.cols + 1
    shift, means, G = work, dense(offset(work, n), 2, n), dense(offset(work, 3 * n), n, n)
    work = offset(G.data, n * n)
    shifted_products(team, workers, X, Y, weights, shift, True, G, work)
    if team.private[scheduler.THREAD_ID] or centre_products(G, shift, means, limits.TINY):
        return math.inf, math.inf
    return _solve_moments(G, means.data, model, out, shift, work)


@device
def work_size(N: int, D: int, T: int, workers: int) -> int:
    n = D + T + 1
    return n * (n + 3) + max(syrk.gram_size(n, N, workers), condition.serial_size(D))


@Job
def _ridge(  # flat arguments, because a record would take a microsecond to dispatch
    team: Team,
    data: sig.FloatMatrix,
    targets: sig.FloatMatrix,
    weights: sig.FloatVector,
    factors: sig.F64Vector,
    l2: float,
    intercept: bool,
    standardize: bool,
    rows: sig.F64Matrix,
    buffer: sig.F64Vector,
    workers: int,
) -> None:
    """Fill `rows`, and leave the fit's two numbers at the start of `buffer`."""
    model, numbers = Ridge(factors, l2, intercept, standardize), pointer_to(buffer)
    X, Y = view(data), view(targets)
    W, work = part(view(rows), 0, 0, Y.cols, X.cols + 1), offset(numbers, 2)
    found = fit_rows(team, workers, X, Y, weights, model, W, work)
    if not team.private[scheduler.THREAD_ID]:
        numbers[0], numbers[1] = found
        level1.scaled(1.0, work, at(W, Y.cols, 0), X.cols)


@lru_cache(maxsize=64)
def _cost(N: int, D: int, T: int, workers: int) -> tuple[float, int]:
    """The flops, and the values of workspace."""
    return syrk.gram_flops(D + T, N), 2 + work_size(N, D, T, workers)


def fit(
    X: Array,
    Y: Array,
    weights: Array,
    factors: Array,
    l2: float,
    intercept: bool,
    standardize: bool,
) -> SmallFit:
    """Ridge for X (N, D) and Y (N, T), with penalties l2·factors. Empty weights stand for ones."""
    (N, D), T = X.shape, Y.shape[1]
    flops, size = _cost(N, D, T, 1)
    workers = pool.count(flops)
    if workers > 1:
        _, size = _cost(N, D, T, workers)
    rows = np.empty((T + 1, D + 1))
    work = np.empty(size) if 8 * size < workspace.MIN_BYTES else workspace.empty(size)
    pool.run(_ridge, flops, X, Y, weights, factors, l2, intercept, standardize, rows, work, workers)
    return SmallFit(rows, work.item(0), work.item(1))


@Entry
def _of_moments(
    xx: sig.F64Matrix,
    xy: sig.F64Matrix,
    yy: sig.F64Vector,
    means: sig.F64Vector,
    total: float,
    factors: sig.F64Vector,
    l2: float,
    intercept: bool,
    standardize: bool,
    rows: sig.F64Matrix,
    buffer: sig.F64Vector,
) -> tuple[float, float]:
    """Lay the moments out as `centre_products` would, and solve."""
    D, T = xy.shape
    n = D + T + 1
    G = dense(pointer_to(buffer), n, n)
    level1.fill(0.0, at(G, D, 0), (T + 1) * n)
    views.copy(view(xx), part(G, 0, 0, D, D))
    views.copy(views.transposed(view(xy)), part(G, D, 0, T, D))
    for t in range(T):
        at(G, D + t, D + t)[0] = yy[t]
    at(G, n - 1, n - 1)[0] = total
    model = Ridge(factors, l2, intercept, standardize)
    W = part(view(rows), 0, 0, T, D + 1)
    return _solve_moments(G, pointer_to(means), model, W, at(W, T, 0), at(G, n, 0))


def fit_moments(moments: Any, *model: Any) -> SmallFit:
    """As `fit`, from a record of moments. `model` is its last four arguments."""
    D, T = moments.xy.shape
    rows, work = np.empty((T + 1, D + 1)), workspace.empty(_cost(1, D, T, 1)[1])
    arrays = moments.xx, moments.xy, moments.yy, np.ascontiguousarray(moments.means[0])
    return SmallFit(rows, *_of_moments(*arrays, moments.total, *model, rows, work))
