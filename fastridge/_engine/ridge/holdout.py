"""Held-out errors at many penalties and targets, with no rows × targets × penalties array.

For row i, target t and penalty k, with filter factors F, the error is

    (R[i, t] + Σⱼ U[i, j]·F[k, j]·C[t, j]) / (d[i] + weights[i]·Σⱼ U[i, j]²·F[k, j])

The divisor, 1 − leverage, turns a training residual into a leave-one-out error (Allen, 1974). It is
left out when d is empty.

A tridiagonal form has no filter factors. There, row k·T + t of a table stands for F[k]·C[t], and
the divisor squares z[j] = U[i, j] − L[k, j]·z[j − 1] in place of U[i, j].
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ..blas.gemm import ZERO, Prefetch, fetch_from, upcoming
from ..blas.level1 import fill
from ..blas.microkernel import tile_products
from ..blas.pack import Panels, adjust, pack, panels, row_of, scratch_size, zero_rows
from ..runtime import (
    Entry,
    Job,
    Team,
    device,
    inline,
    pool,
    scheduler,
    sig,
    simd,
    tasks,
    workspace,
)
from ..runtime.cpu import MAX_LANES, TILE_ROWS, TILE_SIZE, TILE_VECTORS
from ..runtime.simd import Pointer, Vector, offset, pointer_to, stack
from ..runtime.views import Array, View, at, ceil_div, constant, part, view
from .leverage import GROUP_ROWS, diagonal_forms, invert_divisors, scale_columns, tridiagonal_forms

NONE = np.empty((0, 0))
MAX_TASK_FLOPS, MAX_TASKS = 4e9, 1024  # Ctrl-C is seen only between tasks


class Terms(NamedTuple):
    """All of the formula that does not depend on the penalty."""

    U: sig.FloatMatrix  # (N, r)
    R: sig.F64Matrix  # (N, T)
    C: sig.F64Matrix  # (T, r), contiguous
    d: sig.F64Vector  # (N,), contiguous, or empty
    weights: sig.F64Vector  # (N,), contiguous
    u_shift: sig.F64Matrix = ZERO  # contiguous rows, to subtract from U and R as they are read
    r_shift: sig.F64Matrix = ZERO


class Tables(NamedTuple):
    """A tridiagonal form at K penalties. F and L are only for a divisor."""

    solutions: Array  # (K·T, r)
    F: Array = NONE  # (K, r)
    L: Array = NONE  # (K, r)


class _Operands(NamedTuple):
    """The penalties' part of the formula, as `_score` and the divisors take it."""

    inner: sig.F64Matrix
    outer: sig.F64Matrix
    by_target: bool
    K: int
    F: sig.F64Matrix
    L: sig.F64Matrix


class _Results(NamedTuple):
    sums: sig.F64Matrix  # a row for each task
    least_divisors: sig.F64Vector  # (N,), or empty
    errors: sig.F64Matrix  # (T, N), or empty


@device
def _weighted_sums(squares: Pointer, weights: Pointer, count: int) -> tuple[Vector, Vector]:
    """Σ weights·e² and Σ weights·e⁴, lane by lane, from a group's squared errors."""
    first = second = simd.splat(0.0, squares)
    for c in range(0, GROUP_ROWS, simd.lanes(squares)):
        weighted = simd.load(squares, c) * simd.load_part(weights, c, count - c, squares)
        first += weighted
        second = simd.muladd(weighted, simd.load(squares, c), second)
    return first, second


@device
def _private_size(r: int, K: int, T: int) -> int:
    """Values of workspace for one worker: a `_Group`, and then its pooled sums."""
    rows = 2 * scratch_size(GROUP_ROWS, r) + scratch_size(GROUP_ROWS, T)
    return rows + 2 * (K + 2 * TILE_ROWS) * GROUP_ROWS + 2 * K * MAX_LANES


@device
def _load_rows(A: View, shift: View, one: View, P: Panels) -> None:
    """Pack A − shift into P, and pad it with zeros to a whole group."""
    pack(A, P)
    adjust(P, shift, one, 0, 0)
    zero_rows(P, A.rows, GROUP_ROWS)


class _Group(NamedTuple):
    """The `size` ≤ GROUP_ROWS rows from row `first` on, in a worker's workspace."""

    first: int
    size: int
    weights: Pointer
    U: Panels
    scaled: Panels
    R: Panels
    inverses: Pointer  # of the divisors: a row for each penalty
    pools: Pointer  # squared errors summed over the targets, likewise


@device
def _group_at(
    work: Pointer, first: int, count: int, weights: Pointer, r: int, K: int, T: int
) -> _Group:
    """Lay out a `_Group` in a worker's workspace."""
    size = scratch_size(GROUP_ROWS, r)
    U, scaled = panels(work, GROUP_ROWS, r), panels(offset(work, size), GROUP_ROWS, r)
    R = panels(offset(work, 2 * size), GROUP_ROWS, T)
    inverses = simd.aligned(offset(R.data, scratch_size(GROUP_ROWS, T)))
    return _Group(
        first,
        count,
        weights,
        U,
        scaled,
        R,
        inverses,
        offset(inverses, (K + TILE_ROWS) * GROUP_ROWS),
    )


@inline
def _square_errors(rows: _Group, line: Pointer, k: int, t: int, divided: bool, E: View) -> None:
    """Finish the errors in `line` for penalty k and target t, and square them in place.

    The squares are also added to the group's pool. If E (T, N) has rows, it gets the errors.
    """
    width, pooled_row = simd.lanes(line), offset(rows.pools, k * GROUP_ROWS)
    for v in range(TILE_VECTORS):
        c = v * width
        error = simd.load(line, c) + simd.load(rows.R.data, v * rows.R.step + t * width)
        if divided:
            error *= simd.load(rows.inverses, k * GROUP_ROWS + c)
        if E.rows:
            simd.store_part(at(E, t, rows.first), c, error, 0, rows.size - c)
        simd.store(line, c, error * error)
        simd.store(pooled_row, c, simd.muladd(error, error, simd.load(pooled_row, c)))


@device
def _score(
    rows: _Group,
    inner: Panels,
    outer: View,
    by_target: bool,
    divided: bool,
    pooled: bool,
    following: Prefetch,
    E: View,
    out: Pointer,
) -> None:
    """All of a group's errors, with their sums added to `out` (K, T, 2) unless they are `pooled`.

    The rows of `inner` are the other operand of a matrix product with U. That is repeated for each
    row of `outer`, which scales U's columns first. The rows of `outer` are targets if `by_target`.
    """
    tile, fetched, T = stack(out, TILE_SIZE), 0, rows.R.depth
    P = rows.scaled if outer.rows else rows.U
    for q in range(max(outer.rows, 1)):
        if outer.rows:
            scale_columns(rows.U, at(outer, q, 0), P, False)
        k, t = (0, q) if by_target else (q, 0)
        for first in range(0, inner.rows, TILE_ROWS):
            ahead = fetch_from(following, fetched)
            if fetched + TILE_ROWS < following.runs:
                fetched += TILE_ROWS
            tile_products(row_of(inner, first), P.data, P.step, P.depth, GROUP_ROWS, tile, ahead)
            for p in range(min(TILE_ROWS, inner.rows - first)):
                line = offset(tile, p * GROUP_ROWS)
                _square_errors(rows, line, k, t, divided, E)
                if not pooled:
                    squares, fourths = _weighted_sums(line, rows.weights, rows.size)
                    out[2 * (k * T + t)] += simd.total(squares)
                    out[2 * (k * T + t) + 1] += simd.total(fourths)
                k, t = (k + 1, t) if by_target else (k, t + 1) if t + 1 < T else (k + 1, 0)


@Job
def _held_out_errors(
    team: Team,
    terms: Terms,
    operands: _Operands,
    pooled: bool,
    results: _Results,
    buffer: sig.F64Vector,
) -> None:
    """Fill `results`. Each task takes a range of rows, a group at a time."""
    U, R, F, work = view(terms.U), view(terms.R), view(operands.F), pointer_to(buffer)
    N, r, T, K, parts = U.rows, U.cols, R.cols, operands.K, len(results.sums)
    divided, is_tridiagonal = len(terms.d) > 0, len(operands.L) > 0
    inner = panels(work, len(operands.inner), r)
    work = offset(work, scratch_size(inner.rows, r))
    packed_F = panels(work, K, r)
    for task in tasks(team, 2 if divided and not is_tridiagonal else 1):
        pack(F if task else view(operands.inner), packed_F if task else inner)
    size, width = _private_size(r, K, T), simd.lanes(work)
    private = offset(work, scratch_size(K, r) + team.private[scheduler.THREAD_ID] * size)
    totals = simd.aligned(offset(private, size - 2 * K * MAX_LANES))  # pooled, lane by lane
    one, groups = constant(1.0, stack(private, 1)), ceil_div(N, GROUP_ROWS)
    outer, E = view(operands.outer), view(results.errors)
    for task in tasks(team, parts):
        team.job[scheduler.PERMILLE] = 1000 * task // parts
        out = at(view(results.sums), task, 0)
        fill(0.0, totals, 2 * K * width)
        for group in range(task * groups // parts, (task + 1) * groups // parts):
            i = group * GROUP_ROWS
            weights = offset(pointer_to(terms.weights), i)
            rows = _group_at(private, i, min(GROUP_ROWS, N - i), weights, r, K, T)
            _load_rows(part(U, i, 0, GROUP_ROWS, r), view(terms.u_shift), one, rows.U)
            _load_rows(part(R, i, 0, GROUP_ROWS, T), view(terms.r_shift), one, rows.R)
            if divided:
                if is_tridiagonal:
                    tridiagonal_forms(rows.U, F, view(operands.L), rows.inverses)
                else:
                    diagonal_forms(rows.U, packed_F, rows.scaled, rows.inverses)
                least = offset(pointer_to(results.least_divisors), i)
                d = offset(pointer_to(terms.d), i)
                invert_divisors(K, d, weights, rows.size, rows.inverses, least)
            fill(0.0, rows.pools, K * GROUP_ROWS)
            following = upcoming(part(U, i + GROUP_ROWS, 0, GROUP_ROWS, r))
            _score(rows, inner, outer, operands.by_target, divided, pooled, following, E, out)
            if pooled:
                for k in range(K):
                    pair = _weighted_sums(offset(rows.pools, k * GROUP_ROWS), weights, rows.size)
                    for m in range(2):
                        place = (2 * k + m) * width
                        simd.store(totals, place, simd.load(totals, place) + pair[m])
        if pooled:
            for m in range(2 * K):
                out[m] = simd.total(simd.load(totals, m * width))


@lru_cache(maxsize=64)
def _work_size(inner: int, r: int, K: int, T: int, workers: int) -> int:
    return scratch_size(inner, r) + scratch_size(K, r) + workers * _private_size(r, K, T)


def _run(terms: Terms, F: Array | Tables, pooled: bool, errors: Array) -> tuple[Array, Array]:
    """As `error_sums`. If `errors` (T, N) has rows, it gets the errors themselves."""
    (N, r), T = terms.U.shape, terms.R.shape[1]
    if isinstance(F, Tables):
        operands = _Operands(F.solutions, NONE, False, len(F.solutions) // T, F.F, F.L)
    elif len(F) > T:  # the longer of penalties and targets is the product's dimension
        operands = _Operands(F, terms.C, True, len(F), F, NONE)
    else:
        operands = _Operands(terms.C, F, False, len(F), F, NONE)
    K = operands.K
    flops = 2.0 * N * (r + 16) * (K * T + K + 16)
    parts = max(pool.task_count(flops), min(int(flops / MAX_TASK_FLOPS), MAX_TASKS))
    sums = np.zeros((parts, 2 * K * (1 if pooled else T)))
    results = _Results(sums, np.empty(len(terms.d)), errors)
    work = workspace.empty(_work_size(len(operands.inner), r, K, T, pool.count(flops)))
    pool.run(_held_out_errors, flops, terms, operands, pooled, results, work)
    if parts > 1:
        sums = np.einsum("pk->k", sums)  # which, unlike `sum`, does not warn of an overflow
    return sums.reshape(K, -1, 2), results.least_divisors


def error_sums(terms: Terms, F: Array | Tables, pooled: bool) -> tuple[Array, Array]:
    """Σ weights·e² and Σ weights·e⁴ as (K, T, 2), and each row's least divisor.

    With `pooled`, e² is summed over the targets first, and the shape is (K, 1, 2).
    """
    return _run(terms, F, pooled or terms.R.shape[1] == 1, NONE)


@Entry
def _mean_and_error(
    sums: sig.F64Matrix, total: float, count: int, scale: float, out: sig.F64Matrix
) -> None:
    for k in range(len(sums)):
        mean = sums[k, 0] / total
        variance = max(sums[k, 1] / total - mean * mean, 0.0) / (count - 1)
        at(view(out), 0, k)[0], at(view(out), 1, k)[0] = scale * mean, scale * math.sqrt(variance)


def across_rows(sums: Array, total: float, count: int, scale: float) -> Array:
    """scale·(mean e², its standard error) as (2, K, T), for `count` rows of weight `total`."""
    out = np.empty((2, sums.size // 2))
    _mean_and_error(sums.reshape(-1, 2), total, count, scale, out)
    return out.reshape(2, len(sums), -1)


def errors_at(terms: Terms, F: Array | Tables) -> Array:
    """The errors (N, T) at one penalty."""
    errors = np.empty(terms.R.shape[::-1])
    _run(terms, F, True, errors)
    return errors.T
