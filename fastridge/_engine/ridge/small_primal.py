"""Small ridge problems in feature space, whole: a trip through Python costs more than a stage."""

import math
from functools import lru_cache
from typing import NamedTuple

from ..blas.level1 import axpy, dot, scaled
from ..blas.syrk import gram_size
from ..lapack.condition import fill_probe
from ..lapack.small_cholesky import factor_alone, inverse_norm, solve_size
from ..lapack.trsm import solve_many
from ..runtime import signatures as sig
from ..runtime.jit import Entry, inline
from ..runtime.pool import Job
from ..runtime.scheduler import THREAD_ID, Team
from ..runtime.simd import Pointer, offset, pointer_to
from ..runtime.views import Array, View, at, copy, dense, part, transposed, view
from .moments import FINE, HIGH, TABLE_ROWS, TINY, centre_products, shifted_products

FAR_OFFSET = 1e11  # mean over deviation, beyond which the rounding of X may decide the rank


class Model(NamedTuple):
    """Linear ridge, with penalties l2·factors. A single factor is every feature's."""

    factors: Array
    l2: float
    intercept: bool
    standardize: bool


@inline
def _solve_moments(
    G: View, yy: View, means: Pointer, weight: float, model: Model, out: View, work: Pointer
) -> tuple[float, float]:
    """G has the lower triangle of xx, then xyᵀ, then a spare row; yy is (T, 1).

    Returns the condition, and the largest factor by which rounding in xy is magnified in a w.
    """
    D, T = G.cols, out.rows
    reach = 0.0  # the largest squared norm of a column, at unit diagonal
    for j in range(D + T):
        row = at(G, j, 0)
        unit = row[j] / weight if j < D and model.standardize and row[j] > 0 else 1.0
        if not model.intercept:
            axpy(weight * means[j], means, row, min(j + 1, D))
        if j < D:
            if 0 < row[j] * FAR_OFFSET**2 < weight * means[j] ** 2:
                return math.inf, math.inf
            penalty = model.l2 * model.factors[j if len(model.factors) > 1 else 0] * unit
            reach = max(reach, row[j] / (row[j] + penalty)) if row[j] else reach
            row[j] = row[j] + penalty if row[j] else 1.0
    A, scales, work = part(G, 0, 0, D, D), work, offset(work, D)
    norm = factor_alone(A, scales, work)
    if norm == math.inf:
        return math.inf, math.inf
    W = part(G, D, 0, T + 1, D)
    probe = at(W, T, 0)
    fill_probe(probe, scales, D)
    solve_many(A, W, True, True, work)
    cancellation = 0.0
    for t in range(T):
        w, result = at(W, t, 0), at(out, t, 0)
        scaled(1.0, w, result, D)
        result[D] = means[D + t] - dot(means, w, D) if model.intercept else 0.0
        seen = at(yy, t, 0)[0] + (0.0 if model.intercept else weight * means[D + t] ** 2)
        size = 0.0
        for j in range(D):
            size += (w[j] / scales[j]) ** 2
        if seen * reach > cancellation * size:
            cancellation = seen * reach / size
    inverse = inverse_norm(A, probe, scales)
    return norm * inverse, inverse * math.sqrt(cancellation)


@lru_cache(maxsize=64)
def ridge_size(N: int, D: int, T: int, workers: int) -> int:
    n = D + T + 1
    return n * (n + TABLE_ROWS) + max(gram_size(n, N, workers), solve_size(D))


@Job
def ridge(
    team: Team,
    data: sig.FloatMatrix,
    targets: sig.FloatMatrix,
    weights: sig.FloatVector,
    factors: sig.F64Vector,
    l2: float,
    intercept: bool,
    standardize: bool,
    out: sig.F64Matrix,
    work: sig.F64Vector,
    workers: int,
) -> None:
    """Primal ridge. Row t of `out` gets target t's w, and then b.

    The room starts with what `_solve_moments` returns, or infinity if anything was unusual.
    """
    X, Y = view(data), view(targets)
    n = X.cols + Y.cols + 1
    table = dense(pointer_to(work), TABLE_ROWS, n)
    G = dense(at(table, TABLE_ROWS, 0), n, n)
    rest, means = offset(G.data, n * n), at(table, HIGH, 0)
    shifted_products(team, workers, X, Y, weights, True, G, table, rest)
    if team.private[THREAD_ID]:
        return
    centre_products(G, table, TINY)
    conditions, model = (math.inf, math.inf), Model(factors, l2, intercept, standardize)
    if means[n - 1] == FINE:
        weight, products = at(G, n - 1, n - 1)[0], part(G, 0, 0, n, X.cols)
        yy = View(at(G, X.cols, X.cols), Y.cols, 1, n + 1, 1, 0, 0)
        conditions = _solve_moments(products, yy, means, weight, model, view(out), rest)
    pointer_to(work)[0], pointer_to(work)[1] = conditions


@Entry
def ridge_of_moments(
    xx: sig.F64Matrix,
    xy: sig.F64Matrix,
    yy: sig.F64Matrix,
    means: sig.F64Matrix,
    weight: float,
    factors: sig.F64Vector,
    l2: float,
    intercept: bool,
    standardize: bool,
    out: sig.F64Matrix,
    work: sig.F64Vector,
) -> tuple[float, float]:
    """The same from moments, in the room for one row. `yy` is (T, 1)."""
    D, T = xy.shape
    G = dense(pointer_to(work), D + T + 1, D)
    for j in range(D):
        for t in range(0 if xx[j, j] >= TINY else T):
            if xx[j, j] or means[1, j] or xy[j, t]:  # no constant: its squares have underflowed
                return math.inf, math.inf
    copy(view(xx), G)
    copy(transposed(view(xy)), part(G, D, 0, T, D))
    level = offset(G.data, G.rows * D)
    copy(part(view(means), 0, 0, 1, D + T), dense(level, 1, D + T))
    model = Model(factors, l2, intercept, standardize)
    return _solve_moments(G, view(yy), level, weight, model, view(out), offset(level, D + T))
