"""Moments in one pass: shift by a typical row while packing, then correct to the true means."""

import math
from typing import Any

import numpy as np

from ..blas.centring import FAR, find_ninther
from ..blas.gemv import two_sum
from ..blas.level1 import axpy, fill
from ..blas.syrk import Factors, gram_flops, gram_size, mirror_lower, shared_gram
from ..runtime import pool
from ..runtime import signatures as sig
from ..runtime.jit import Entry, device, inline
from ..runtime.pool import Job
from ..runtime.scheduler import Team, tasks
from ..runtime.simd import Pointer, keep_compact, offset, pointer_to, stack, value_bytes
from ..runtime.views import Array, View, at, constant, dense, part, transposed, view

# Sums of squares below these may have lost terms to underflow.
TINY, TINY_FLOAT32 = 1e-280, 1e-25
ROUNDING = 2.0**-50  # a column whose deviation is below this share of its mean is constant
# What `centre_products` found, as bits.
FINE, SHIFT_TOO_FAR, NOT_FINITE, UNDERFLOW = 0, 1, 2, 4
# Rows of a table with a column for each of X, then of Y, then for the constant 1. Under the
# constant, HIGH has the status.
HIGH, LOW, SHIFT, TABLE_ROWS = range(4)


@device
def centre_products(G: View, table: View, tiny: float) -> None:
    """Centre the lower triangle of a Gram matrix whose last variable is the constant 1.

    Its last row becomes the means less the shift, and keeps the total weight.
    """
    keep_compact()
    n, status = G.rows - 1, FINE
    sums = at(G, n, 0)
    for i in range(n):
        row, mean = at(G, i, 0), sums[i] / sums[n]
        squares = row[i]
        if not squares < math.inf:
            status |= NOT_FINITE
        if squares < tiny and (squares > 0 or sums[i] != 0):
            status |= UNDERFLOW
        axpy(-mean, sums, row, i + 1)
        if squares > FAR * row[i]:
            status |= SHIFT_TOO_FAR
    high, low, shift = at(table, HIGH, 0), at(table, LOW, 0), at(table, SHIFT, 0)
    for i in range(n):
        sums[i] /= sums[n]
        high[i], low[i] = two_sum(shift[i], sums[i])
        if at(G, i, i)[0] < sums[n] * (ROUNDING * high[i]) ** 2 and not status & NOT_FINITE:
            low[i] = 0
            fill(0.0, at(G, i, 0), i)
            for k in range(i, n):
                at(G, k, i)[0] = 0
    high[n] = status


@inline
def shifted_products(
    team: Team,
    workers: int,
    X: View,
    Y: View,
    weights: Array,
    guess: bool,
    G: View,
    table: View,
    work: Pointer,
) -> None:
    """The Gram matrix of [X, Y, 1] about the table's shift, which `guess` sets first."""
    shift = at(table, SHIFT, 0)
    for _ in tasks(team, 1 * guess):
        find_ninther(X, weights, shift)
        find_ninther(Y, weights, offset(shift, X.cols))
        shift[G.rows - 1] = -1.0
        for j in range(G.rows):  # as the products will round it
            work[0] = shift[j]
            shift[j] = work[0]
    one = constant(1.0, stack(weights, 1))
    row = dense(pointer_to(weights), 1, len(weights)) if len(weights) else one
    S = Factors(transposed(X), transposed(Y), dense(shift, G.rows, 1), row)
    shared_gram(team, workers, S, G, work)


@Job
def moments(
    team: Team,
    data: sig.FloatMatrix,
    targets: sig.FloatMatrix,
    weights: sig.FloatVector,
    guess: bool,
    products: sig.F64Matrix,
    means: sig.F64Matrix,
    work: sig.FloatVector,
    workers: int,
) -> None:
    X, G, table = view(data), view(products), view(means)
    shifted_products(team, workers, X, view(targets), weights, guess, G, table, pointer_to(work))
    for _ in tasks(team, 1):
        centre_products(G, table, TINY if value_bytes(pointer_to(work)) == 8 else TINY_FLOAT32)
    mirror_lower(team, part(G, 0, 0, X.cols, X.cols))


def dense_moments(
    X: Array, Y: Array, weights: Array, table: Array, guess: bool, dtype: Any
) -> Array:
    """As `centre_products` leaves them, with X's own block in both triangles."""
    n = table.shape[1]
    flops = gram_flops(n, len(X))
    workers = pool.count(flops)
    G, work = np.empty((n, n)), np.empty(gram_size(n, len(X), workers), dtype)
    pool.run(moments, flops, X, Y, weights, guess, G, table, work, workers)
    return G


@Entry
def centre(G: sig.F64Matrix, table: sig.F64Matrix) -> None:
    centre_products(view(G), view(table), TINY)


@Entry
def merge_means(
    heavy: sig.F64Matrix, light: sig.F64Matrix, share: float, out: sig.F64Matrix
) -> None:
    """The joint means in double-double, and below them the step from one set's to the other's."""
    high, low, step = at(view(out), 0, 0), at(view(out), 1, 0), at(view(out), 2, 0)
    for j in range(out.shape[1]):
        step[j] = (light[0, j] - heavy[0, j]) + (light[1, j] - heavy[1, j])
        high[j], low[j] = two_sum(heavy[0, j], heavy[1, j] + share * step[j])


@Entry
def add_products(
    xx: sig.F64Matrix,
    xy: sig.F64Matrix,
    yy: sig.F64Vector,
    step: sig.F64Vector,
    weight: float,
    add: bool,
    out: sig.F64Matrix,
) -> None:
    """Products, and weight·step·stepᵀ. `out` has rows for xx, then xyᵀ with yy at the end."""
    D, T = xy.shape
    root = math.sqrt(weight)
    for i in range(D + T):
        row, along = at(view(out), i, 0), step[i] * root
        for j in range(D):
            value = xx[i, j] if i < D else xy[j, i - D]
            row[j] = value + (row[j] if add else along * (step[j] * root))
        if i >= D:
            row[D] = yy[i - D] + (row[D] if add else along * along)
