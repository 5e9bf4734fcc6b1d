"""Means and centred cross-products in one pass, and their pairwise merging.

Products are taken about a shift near the means, and then corrected: the shifted-data algorithm
and the pairwise update of Chan, Golub and LeVeque (1983).
"""

import math
from typing import Any, NamedTuple

import numpy as np

from ..blas import centring, compensated, level1
from ..blas.syrk import Factors, gram_flops, gram_size, mirror_lower, shared_gram
from ..lapack.limits import TINY, TINY_FLOAT32
from ..runtime import (
    Entry,
    Job,
    Team,
    device,
    pool,
    routine,
    sig,
    tasks,
    workspace,
)
from ..runtime.simd import Pointer, offset, pointer_to, stack, value_bytes
from ..runtime.views import Array, View, at, constant, dense, part, transposed, view

CONSTANT_SPREAD = 2.0**-50  # a column whose deviation is below this share of its mean is constant
SHIFT_TOO_FAR, SQUARES_NOT_FINITE, SQUARES_UNDERFLOW = 1, 2, 4  # bits of a status


class CentredGram(NamedTuple):
    """The moments of the n columns of [X, Y]."""

    products: Array  # (n, n): the lower triangle, and X's own block in both
    means: Array  # (2, n), in double-double
    shift: Array  # (n,): about which the products were taken
    offsets: Array  # (n,): the means less the shift
    total: float  # Σ weights
    status: int


def _record(G: Array, means: Array, shift: Array, status: int) -> CentredGram:
    return CentredGram(G[:-1, :-1], means, shift[:-1], G[-1, :-1], G.item(-1), status)


@routine
def centre_products(G: View, shift: Pointer, means: View, tiny: float) -> int:
    """Centre the lower triangle of G (n + 1, n + 1), the Gram matrix of [X, Y] − shift and of 1.

    Its last row becomes the means less the shift, and keeps the total weight. The means go to
    `means` (2, n). Returns a status, which counts squares below `tiny` as having underflowed.
    """
    n, status = G.rows - 1, 0
    sums = at(G, n, 0)
    for i in range(n):
        row, mean = at(G, i, 0), sums[i] / sums[n]
        squares = row[i]
        if not squares < math.inf:
            status |= SQUARES_NOT_FINITE
        if squares < tiny and (squares > 0 or sums[i] != 0):
            status |= SQUARES_UNDERFLOW
        level1.axpy(-mean, sums, row, i + 1)
        if squares > centring.MAX_SQUARES_RATIO * row[i]:
            status |= SHIFT_TOO_FAR
    high, low = at(means, 0, 0), at(means, 1, 0)
    for i in range(n):
        sums[i] /= sums[n]
        high[i], low[i] = compensated.two_sum(shift[i], sums[i])
        is_constant = at(G, i, i)[0] < sums[n] * (CONSTANT_SPREAD * high[i]) ** 2
        if is_constant and not status & SQUARES_NOT_FINITE:
            low[i] = 0
            level1.fill(0.0, at(G, i, 0), i)
            for k in range(i, n):
                at(G, k, i)[0] = 0
    return status


@device
def shifted_products(
    team: Team,
    workers: int,
    X: View,
    Y: View,
    weights: Array,
    shift: Pointer,
    find_shift: bool,
    G: View,
    work: Pointer,
) -> None:
    """G = the weighted Gram matrix of [X, Y, 0] − shift, where the shift's last entry is −1."""
    for _ in tasks(team, 1 if find_shift else 0):
        centring.find_ninther(X, weights, shift)
        centring.find_ninther(Y, weights, offset(shift, X.cols))
        shift[G.rows - 1] = -1.0
        for j in range(G.rows):  # round it to the products' precision
            work[0] = shift[j]
            shift[j] = work[0]
    one = constant(1.0, stack(weights, 1))
    row = dense(pointer_to(weights), 1, len(weights)) if len(weights) else one
    S = Factors(transposed(X), transposed(Y), dense(shift, G.rows, 1), row)
    shared_gram(team, workers, S, G, work)


class _Outputs(NamedTuple):
    G: sig.F64Matrix
    means: sig.F64Matrix
    shift: sig.F64Vector
    status: sig.I64Vector


@Job
def _moments(
    team: Team,
    data: sig.FloatMatrix,
    targets: sig.FloatMatrix,
    weights: sig.FloatVector,
    find_shift: bool,
    out: _Outputs,
    buffer: sig.FloatVector,
    workers: int,
) -> None:
    """`shifted_products` in the dtype of `buffer`, and then `centre_products`."""
    X, G, shift, work = view(data), view(out.G), pointer_to(out.shift), pointer_to(buffer)
    shifted_products(team, workers, X, view(targets), weights, shift, find_shift, G, work)
    for _ in tasks(team, 1):
        tiny = TINY if value_bytes(work) == 8 else TINY_FLOAT32
        pointer_to(out.status)[0] = centre_products(G, shift, view(out.means), tiny)
    mirror_lower(team, part(G, 0, 0, X.cols, X.cols))


def dense_moments(
    X: Array, Y: Array, weights: Array, shift: Array | None, dtype: Any
) -> CentredGram:
    """Of X (N, D) and Y (N, T), with products in `dtype`. With no `shift`, the ninther is taken."""
    n = X.shape[1] + Y.shape[1] + 1
    flops = gram_flops(n, len(X))
    workers = pool.count(flops)
    full_shift = np.empty(n) if shift is None else np.append(shift, -1.0)
    G = workspace.empty((n, n))
    out = _Outputs(G, np.empty((2, n - 1)), full_shift, np.empty(1, np.int64))
    work = workspace.empty(gram_size(n, len(X), workers), dtype)
    pool.run(_moments, flops, X, Y, weights, shift is None, out, work, workers)
    return _record(out.G, out.means, out.shift, out.status.item())


@Entry
def _centre(G: sig.F64Matrix, shift: sig.F64Vector, means: sig.F64Matrix) -> int:
    return centre_products(view(G), pointer_to(shift), view(means), TINY)


def centred(G: Array, shift: Array) -> CentredGram:
    """From a G and a shift as `shifted_products` has them. Only the lower triangle is centred."""
    means = np.empty((2, len(G) - 1))
    return _record(G, means, shift, _centre(G, shift, means))


@Entry
def _merge_means(
    heavy: sig.F64Matrix,
    light: sig.F64Matrix,
    share: float,
    step: sig.F64Vector,
    out: sig.F64Matrix,
) -> None:
    high, low = at(view(out), 0, 0), at(view(out), 1, 0)
    for j in range(len(step)):
        pointer_to(step)[j] = (light[0, j] - heavy[0, j]) + (light[1, j] - heavy[1, j])
        high[j], low[j] = compensated.two_sum(heavy[0, j], heavy[1, j] + share * step[j])


def merge_means(heavy: Array, light: Array, share: float) -> tuple[Array, Array]:
    """step = light − heavy as (n,), and heavy + share·step. Means are (2, n), in double-double."""
    step, means = np.empty(heavy.shape[1]), np.empty(heavy.shape)
    _merge_means(heavy, light, share, step, means)
    return step, means


@Entry
def _add_products(
    xx: sig.F64Matrix,
    xy: sig.F64Matrix,
    yy: sig.F64Vector,
    step: sig.F64Vector,
    weight: float,
    add: bool,
    out: sig.F64Matrix,
) -> None:
    """out = products + (out if `add`, or else weight·step·stepᵀ), laid out as [xx, ·; xyᵀ, yy]."""
    D, T = xy.shape
    root = math.sqrt(weight)
    for i in range(D + T):
        row, step_i = at(view(out), i, 0), step[i] * root
        for j in range(D):
            value = xx[i, j] if i < D else xy[j, i - D]
            row[j] = value + (row[j] if add else step_i * (step[j] * root))
        if i >= D:
            row[D] = yy[i - D] + (row[D] if add else step_i * step_i)


def sum_of_products(step: Array, weight: float, *records: Any) -> tuple[Array, Array, Array]:
    """The records' summed xx (D, D), xy (D, T) and yy (T,), plus a row `step` of this weight."""
    D, T = records[0].xy.shape
    out = np.empty((D + T, D + 1))
    for k, m in enumerate(records):
        _add_products(m.xx, m.xy, m.yy, step, weight, k > 0, out)
    return out[:D, :D], out[D:, :D].T, out[D:, D]
