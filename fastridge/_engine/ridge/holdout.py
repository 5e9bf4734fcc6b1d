"""Held-out errors at many penalties and targets, with no rows × targets × penalties array.

For row i, target t and penalty k, the error is

    (R[i, t] + Σⱼ U[i, j]·F[k, j]·C[t, j]) / (d[i] + weights[i]·Σⱼ U[i, j]²·F[k, j])

The divisor turns a training residual into a leave-one-out error. It is left out when d is empty.

A tridiagonal form has no such factors. There, row k·T + t of a table stands for F[k]·C[t], and
the divisor squares z[j] = U[i, j] − L[k, j]·z[j − 1].
"""

import math
from typing import NamedTuple

import numpy as np

from ..blas.gemm import ZERO, Prefetch, fetch_from, upcoming
from ..blas.level1 import axpy, fill
from ..blas.microkernel import tile_products
from ..blas.pack import Panels, adjust, pack, panels, row_of, scratch_size, zero_rows
from ..runtime import pool
from ..runtime import signatures as sig
from ..runtime.cpu import MAX_LANES, TILE_ROWS, TILE_SIZE, TILE_VECTORS
from ..runtime.jit import Entry, device
from ..runtime.pool import Job
from ..runtime.scheduler import PERMILLE, THREAD_ID, Team, tasks
from ..runtime.simd import (
    Pointer,
    Vector,
    aligned,
    in_line,
    lanes,
    load,
    load_part,
    muladd,
    offset,
    pointer_to,
    splat,
    stack,
    store,
    store_part,
    total,
)
from ..runtime.views import Array, View, at, ceil_div, constant, part, view
from .leverage import SPAN, chained_squares, invert, plain_squares, scale_columns

NONE = np.empty((0, 0))


class Terms(NamedTuple):
    U: Array  # (N, r)
    R: Array  # (N, T)
    C: Array  # (T, r), contiguous
    d: Array  # (N,), contiguous, or empty
    weights: Array  # (N,), contiguous
    u_shift: Array = ZERO  # contiguous rows, to subtract from U and R as they are read
    r_shift: Array = ZERO


class Tables(NamedTuple):
    """A tridiagonal form at K penalties. F and L are only for a divisor."""

    solutions: Array  # (K·T, r)
    F: Array = NONE  # (K, r)
    L: Array = NONE  # (K, r)


@device
def _moments(squares: Pointer, weights: Pointer, count: int) -> tuple[Vector, Vector]:
    """Lane by lane, the weighted sums of a row of squared errors, and of their squares."""
    first = second = splat(0.0, squares)
    for c in range(0, SPAN, lanes(squares)):
        weighted = load(squares, c) * load_part(weights, c, count - c, squares)
        first += weighted
        second = muladd(weighted, load(squares, c), second)
    return first, second


@device
def _own_size(r: int, K: int, T: int) -> int:
    rows = 2 * scratch_size(SPAN, r) + scratch_size(SPAN, T)
    return rows + 2 * (K + 2 * TILE_ROWS) * SPAN + 2 * K * MAX_LANES


@device
def _load_rows(A: View, shift: View, one: View, P: Panels) -> None:
    pack(A, P)
    adjust(P, shift, one, 0, 0)
    zero_rows(P, A.rows, SPAN)


class _Rows(NamedTuple):
    """A worker's SPAN rows, from row `first`, and its room for them."""

    first: int
    size: int
    weights: Pointer
    U: Panels
    scaled: Panels
    R: Panels
    inverses: Pointer  # of the divisors: a row for each penalty
    pools: Pointer  # squared errors summed over the targets, likewise


@device
def _rows_in(
    work: Pointer, first: int, count: int, weights: Pointer, r: int, K: int, T: int
) -> _Rows:
    size = scratch_size(SPAN, r)
    U, scaled = panels(work, SPAN, r), panels(offset(work, size), SPAN, r)
    R = panels(offset(work, 2 * size), SPAN, T)
    inverses = aligned(offset(R.data, scratch_size(SPAN, T)))
    return _Rows(
        first, count, weights, U, scaled, R, inverses, offset(inverses, (K + TILE_ROWS) * SPAN)
    )


@device
def _square_errors(rows: _Rows, line: Pointer, k: int, t: int, divided: bool, E: View) -> None:
    """Turn a row of the tile into squared errors, and pool them. Any E gets the errors."""
    in_line()
    width, pooled_row = lanes(line), offset(rows.pools, k * SPAN)
    for v in range(TILE_VECTORS):
        c = v * width
        error = load(line, c) + load(rows.R.data, v * rows.R.step + t * width)
        if divided:
            error *= load(rows.inverses, k * SPAN + c)
        if E.rows:
            store_part(at(E, t, rows.first), c, error, 0, rows.size - c)
        store(line, c, error * error)
        store(pooled_row, c, muladd(error, error, load(pooled_row, c)))


@device
def _score(
    rows: _Rows,
    inside: Panels,
    outside: View,
    by_target: bool,
    divided: bool,
    pooled: bool,
    following: Prefetch,
    E: View,
    out: Pointer,
) -> None:
    """The rows of `inside` fill the tile, and each row of `outside` scales a copy of U."""
    tile, fetched, T = stack(out, TILE_SIZE), 0, rows.R.depth
    P = rows.scaled if outside.rows else rows.U
    for q in range(max(outside.rows, 1)):
        if outside.rows:
            scale_columns(rows.U, at(outside, q, 0), P, False)
        k, t = (0, q) if by_target else (q, 0)
        for first in range(0, inside.rows, TILE_ROWS):
            ahead = fetch_from(following, fetched)
            fetched += TILE_ROWS * (fetched + TILE_ROWS < following.runs)
            tile_products(row_of(inside, first), P.data, P.step, P.depth, SPAN, tile, ahead)
            for p in range(min(TILE_ROWS, inside.rows - first)):
                line = offset(tile, p * SPAN)
                _square_errors(rows, line, k, t, divided, E)
                if not pooled:
                    squares, fourths = _moments(line, rows.weights, rows.size)
                    out[2 * (k * T + t)] += total(squares)
                    out[2 * (k * T + t) + 1] += total(fourths)
                k, t = (k + 1, t) if by_target else (k, t + 1) if t + 1 < T else (k + 1, 0)


@Job
def held_out_errors(
    team: Team,
    coordinates: sig.FloatMatrix,
    residuals: sig.F64Matrix,
    d: sig.F64Vector,
    weights: sig.F64Vector,
    u_shift: sig.F64Matrix,
    r_shift: sig.F64Matrix,
    packed: sig.F64Matrix,
    scaling: sig.F64Matrix,
    factors: sig.F64Matrix,
    links: sig.F64Matrix,
    K: int,
    by_target: bool,
    pooled: bool,
    sums: sig.F64Matrix,
    least: sig.F64Vector,
    errors: sig.F64Matrix,
    work: sig.F64Vector,
) -> None:
    U, R, F = view(coordinates), view(residuals), view(factors)
    N, r, T, parts = U.rows, U.cols, R.cols, len(sums)
    size = scratch_size(len(packed), r)
    inside = panels(pointer_to(work), len(packed), r)
    packed_F = panels(offset(pointer_to(work), size), K, r)
    for task in tasks(team, 1 + (len(d) > 0 and not len(links))):
        pack(F if task else view(packed), packed_F if task else inside)
    private = offset(
        pointer_to(work), size + scratch_size(K, r) + team.private[THREAD_ID] * _own_size(r, K, T)
    )
    one, groups = constant(1.0, stack(private, 1)), ceil_div(N, SPAN)
    width = lanes(private)
    totals = aligned(
        offset(private, _own_size(r, K, T) - 2 * K * MAX_LANES)
    )  # pooled, lane by lane
    for task in tasks(team, parts):
        team.job[PERMILLE] = 1000 * task // parts
        out = at(view(sums), task, 0)
        fill(0.0, totals, 2 * K * width)
        for i in range(task * groups // parts * SPAN, (task + 1) * groups // parts * SPAN, SPAN):
            rows = _rows_in(private, i, min(SPAN, N - i), offset(pointer_to(weights), i), r, K, T)
            _load_rows(part(U, i, 0, SPAN, r), view(u_shift), one, rows.U)
            _load_rows(part(R, i, 0, SPAN, T), view(r_shift), one, rows.R)
            if len(links):
                chained_squares(rows.U, F, view(links), rows.inverses)
            elif len(d):
                plain_squares(rows.U, packed_F, rows.scaled, rows.inverses)
            if len(d):
                bases, lowest = offset(pointer_to(d), i), offset(pointer_to(least), i)
                invert(K, bases, rows.weights, rows.size, rows.inverses, lowest)
            fill(0.0, rows.pools, K * SPAN)
            following, E = upcoming(part(U, i + SPAN, 0, SPAN, r)), view(errors)
            _score(rows, inside, view(scaling), by_target, len(d) > 0, pooled, following, E, out)
            for k in range(K * pooled):
                pair = _moments(offset(rows.pools, k * SPAN), rows.weights, rows.size)
                for m in range(2):
                    store(totals, (2 * k + m) * width, load(totals, (2 * k + m) * width) + pair[m])
        for m in range(2 * K * pooled):
            out[m] = total(load(totals, m * width))
    for task in range(1, 0 if team.private[THREAD_ID] else parts):
        axpy(1.0, at(view(sums), task, 0), pointer_to(sums), sums.shape[1])


def work_size(packed: int, r: int, K: int, T: int, workers: int) -> int:
    return scratch_size(packed, r) + scratch_size(K, r) + workers * _own_size(r, K, T)


def _run(terms: Terms, F: Array | Tables, pooled: bool, errors: Array) -> tuple[Array, Array]:
    U, R, C, *rest = terms
    (N, r), T = U.shape, R.shape[1]
    if isinstance(F, Tables):
        K = len(F.solutions) // T
        lists = F.solutions, NONE, F.F, F.L, K, False
    else:  # the longer list fills the tile
        K = len(F)
        lists = (F, C, F, NONE, K, True) if T < K else (C, F, F, NONE, K, False)
    flops = 2.0 * N * (r + 16) * (K * T + K + 16)
    workers = pool.count(flops)
    parts = pool.task_count(flops)
    parts = parts if flops < 4e9 else min(max(int(flops / 4e9), parts), 1024)
    sums = np.zeros((parts, 2 * K * (1 if pooled else T)))
    least = np.empty(len(terms.d))
    work = np.empty(work_size(len(lists[0]), r, K, T, workers))
    pool.run(held_out_errors, flops, U, R, *rest, *lists, pooled, sums, least, errors, work)
    return sums[0].reshape(K, -1, 2), least


def error_sums(terms: Terms, F: Array | Tables, pooled: bool) -> tuple[Array, Array]:
    """Σ weights·e² and Σ weights·e⁴ as (K, T, 2), and each row's least divisor.

    With `pooled`, e² is summed over the targets first, and the shape is (K, 1, 2).
    """
    return _run(terms, F, pooled or terms.R.shape[1] == 1, NONE)


@device
def summarise(
    sums: sig.F64Cube, total: float, count: int, scale: float, out: sig.F64Matrix
) -> None:
    """From pairs of sums over `count` rows to a row of mean errors, and one of standard errors."""
    means, spreads = at(view(out), 0, 0), at(view(out), 1, 0)
    for k in range(out.shape[1]):
        mean = pointer_to(sums)[2 * k] / total
        variance = max(pointer_to(sums)[2 * k + 1] / total - mean * mean, 0.0)
        means[k], spreads[k] = scale * mean, scale * math.sqrt(variance / (count - 1))


_summarise = Entry(summarise)


def across_rows(sums: Array, total: float, count: int, scale: float) -> Array:
    """Leave-one-out's errors and standard errors, as (2, K, targets), from `error_sums`."""
    out = np.empty((2, sums.size // 2))
    _summarise(sums, total, count, scale, out)
    return out.reshape(2, len(sums), -1)


def errors_at(terms: Terms, F: Array | Tables) -> Array:
    """The errors (N, T) at one penalty."""
    errors = np.empty(terms.R.shape[::-1])
    _run(terms, F, True, errors)
    return errors.T
