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

from . import threads
from .cpu import BLOCK_STEP, TILE_ROWS, TILE_SIZE, TILE_VECTORS
from .jit import Entry, inner
from .pack import Panels, adjust, pack, panels, row_of, scratch_size, zero_rows
from .product import ZERO, fetch_from, upcoming
from .simd import (
    Pointer,
    aligned,
    keep_compact,
    lanes,
    load,
    load_part,
    muladd,
    offset,
    out_of_line,
    pointer_to,
    splat,
    stack,
    store,
    store_part,
    total,
    where_less,
)
from .team import PERMILLE, SEAT, Team, tasks
from .threads import Job
from .tile import nothing_ahead, tile_products
from .vectors import axpy, fill
from .views import Array, View, at, ceil_div, dense, part, view

SPAN = BLOCK_STEP // 2  # rows in one float64 tile
NONE = np.empty((0, 0))


class Problem(NamedTuple):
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


@inner
def _scale_columns(P: Panels, by: Pointer, out: Panels, square: bool) -> None:
    keep_compact()
    width = lanes(P.data)
    for start in range(0, TILE_VECTORS * P.step, P.step):
        source, target = offset(P.data, start), offset(out.data, start)
        for j in range(P.depth):
            value = load(source, j * width)
            store(target, j * width, value * value if square else value * by[j])


@inner
def _chained_squares(P: Panels, F: View, L: View, out: Pointer) -> None:
    """Σⱼ z[j]²·F[k, j], as a row of SPAN for each penalty."""
    out_of_line()
    width = lanes(out)
    z, sums = stack(out, SPAN), stack(out, SPAN)  # these stay in registers
    for k in range(F.rows):
        factors, links = at(F, k, 0), at(L, k, 0)
        for v in range(TILE_VECTORS):
            store(z, v * width, splat(0.0, z))
            store(sums, v * width, splat(0.0, z))
        for j in range(P.depth):
            factor, link = factors[j * F.col_stride], -links[j * L.col_stride]
            for v in range(TILE_VECTORS):
                value = muladd(load(z, v * width), link, load(P.data, v * P.step + j * width))
                store(z, v * width, value)
                store(sums, v * width, muladd(value * factor, value, load(sums, v * width)))
        for v in range(TILE_VECTORS):
            store(out, k * SPAN + v * width, load(sums, v * width))


@inner
def _squares(P: Panels, F: Panels, room: Panels, out: Pointer) -> None:
    """The same where z is U."""
    keep_compact()
    _scale_columns(P, out, room, True)
    for k in range(0, F.rows, TILE_ROWS):
        target = offset(out, k * SPAN)
        tile_products(row_of(F, k), room.data, room.step, F.depth, SPAN, target, nothing_ahead(out))


@inner
def _invert(K: int, d: Pointer, weights: Pointer, count: int, out: Pointer, least: Pointer) -> None:
    """Turn those sums into inverse divisors, and note each row's least divisor."""
    keep_compact()
    for c in range(0, SPAN, lanes(out)):
        base, lowest = load_part(d, c, count - c, out), splat(np.inf, out)
        weight = load_part(weights, c, count - c, out)
        for k in range(K):
            divisor = muladd(load(out, k * SPAN + c), weight, base)
            lowest = where_less(divisor, lowest, divisor, lowest)
            inverse = where_less(splat(0.0, out), divisor, splat(1.0, out) / divisor, 0.0)
            store(out, k * SPAN + c, inverse)
        store_part(least, c, lowest, 0, count - c)


@inner
def _add_moments(squares: Pointer, weights: Pointer, count: int, sums: Pointer) -> None:
    """Add the weighted sums of a row of squared errors, and of their squares."""
    first = second = splat(0.0, squares)
    for c in range(0, SPAN, lanes(squares)):
        weighted = load(squares, c) * load_part(weights, c, count - c, squares)
        first += weighted
        second = muladd(weighted, load(squares, c), second)
    sums[0] += total(first)
    sums[1] += total(second)


@inner
def _own_size(r: int, K: int, T: int) -> int:
    return 2 * scratch_size(SPAN, r) + scratch_size(SPAN, T) + 2 * (K + 2 * TILE_ROWS) * SPAN


@inner
def _load_rows(A: View, shift: View, one: View, P: Panels) -> None:
    pack(A, P)
    adjust(P, shift, one, 0, 0)
    zero_rows(P, A.rows, SPAN)


@Job
def held_out_errors(
    team: Team,
    coordinates: Array,
    residuals: Array,
    d: Array,
    weights: Array,
    u_shift: Array,
    r_shift: Array,
    packed: Array,
    scaling: Array,
    factors: Array,
    links: Array,
    K: int,
    by_target: bool,
    pooled: bool,
    sums: Array,
    least: Array,
    errors: Array,
    room: Array,
) -> None:
    """The rows of `packed` fill the tile, and each row of `scaling` scales a copy of U."""
    U, R, F, E = view(coordinates), view(residuals), view(factors), view(errors)
    N, r, T, parts = U.rows, U.cols, R.cols, len(sums)
    inside, outside = panels(pointer_to(room), len(packed), r), view(scaling)
    packed_F = panels(offset(pointer_to(room), scratch_size(len(packed), r)), K, r)
    for task in tasks(team, 1 + (len(d) > 0 and not len(links))):
        pack(F if task else view(packed), packed_F if task else inside)
    shared = scratch_size(len(packed), r) + scratch_size(K, r)
    own = offset(pointer_to(room), shared + team.own[SEAT] * _own_size(r, K, T))
    P, S = panels(own, SPAN, r), panels(offset(own, scratch_size(SPAN, r)), SPAN, r)
    Y = panels(offset(own, 2 * scratch_size(SPAN, r)), SPAN, T)
    inverses = aligned(offset(Y.data, scratch_size(SPAN, T)))
    pools, tile = offset(inverses, (K + TILE_ROWS) * SPAN), stack(own, TILE_SIZE)
    one, width, groups = dense(stack(own, 1), 1, 1), lanes(own), ceil_div(N, SPAN)
    one.data[0] = 1.0
    for task in tasks(team, parts):
        team.job[PERMILLE] = 1000 * task // parts
        out = at(view(sums), task, 0)
        for i in range(task * groups // parts * SPAN, (task + 1) * groups // parts * SPAN, SPAN):
            count, row_weights = min(SPAN, N - i), offset(pointer_to(weights), i)
            following, fetched = upcoming(part(U, i + SPAN, 0, SPAN, r)), 0
            _load_rows(part(U, i, 0, SPAN, r), view(u_shift), one, P)
            _load_rows(part(R, i, 0, SPAN, T), view(r_shift), one, Y)
            if len(d):
                if len(links):
                    _chained_squares(P, F, view(links), inverses)
                else:
                    _squares(P, packed_F, S, inverses)
                bases, lowest = offset(pointer_to(d), i), offset(pointer_to(least), i)
                _invert(K, bases, row_weights, count, inverses, lowest)
            fill(0.0, pools, K * SPAN)
            for q in range(max(outside.rows, 1)):
                if outside.rows:
                    _scale_columns(P, at(outside, q, 0), S, False)
                rows = S if outside.rows else P
                k, t = (0, q) if by_target else (q, 0)
                for first in range(0, inside.rows, TILE_ROWS):
                    ahead = fetch_from(following, fetched)
                    fetched += TILE_ROWS * (fetched + TILE_ROWS < following.runs)
                    tile_products(row_of(inside, first), rows.data, P.step, r, SPAN, tile, ahead)
                    for p in range(min(TILE_ROWS, inside.rows - first)):
                        line, pool = offset(tile, p * SPAN), offset(pools, k * SPAN)
                        for v in range(TILE_VECTORS):
                            c = v * width
                            error = load(line, c) + load(Y.data, v * Y.step + t * width)
                            if len(d):
                                error *= load(inverses, k * SPAN + c)
                            if E.rows:
                                store_part(at(E, t, i), c, error, 0, count - c)
                            store(line, c, error * error)
                            store(pool, c, muladd(error, error, load(pool, c)))
                        if not pooled:
                            _add_moments(line, row_weights, count, offset(out, 2 * (k * T + t)))
                        k, t = (k + 1, t) if by_target else (k, t + 1) if t + 1 < T else (k + 1, 0)
            for k in range(K * pooled):
                _add_moments(offset(pools, k * SPAN), row_weights, count, offset(out, 2 * k))
    for task in range(1, 0 if team.own[SEAT] else parts):
        axpy(1.0, at(view(sums), task, 0), pointer_to(sums), sums.shape[1])


def room_size(packed: int, r: int, K: int, T: int, workers: int) -> int:
    return scratch_size(packed, r) + scratch_size(K, r) + workers * _own_size(r, K, T)


def _run(problem: Problem, F: Array | Tables, pooled: bool, errors: Array) -> tuple[Array, Array]:
    U, R, C, *rest = problem
    (N, r), T = U.shape, R.shape[1]
    if isinstance(F, Tables):
        K = len(F.solutions) // T
        lists = F.solutions, NONE, F.F, F.L, K, False
    else:  # the longer list fills the tile
        K = len(F)
        lists = (F, C, F, NONE, K, True) if T < K else (C, F, F, NONE, K, False)
    flops = 2.0 * N * (r + 16) * (K * T + K + 16)
    workers = threads.count(flops)
    parts = threads.task_count(flops)
    parts = parts if flops < 4e9 else min(max(int(flops / 4e9), parts), 1024)
    sums, least = np.zeros((parts, 2 * K * (1 if pooled else T))), np.empty(len(problem.d))
    room = np.empty(room_size(len(lists[0]), r, K, T, workers))
    threads.run(held_out_errors, flops, U, R, *rest, *lists, pooled, sums, least, errors, room)
    return sums[0].reshape(K, -1, 2), least


def error_sums(problem: Problem, F: Array | Tables, pooled: bool) -> tuple[Array, Array]:
    """Σ weights·e² and Σ weights·e⁴ as (K, T, 2), and each row's least divisor.

    With `pooled`, e² is summed over the targets first, and the shape is (K, 1, 2).
    """
    return _run(problem, F, pooled or problem.R.shape[1] == 1, NONE)


@inner
def summarise(sums: Array, total: float, count: int, scale: float, out: Array) -> None:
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


def errors_at(problem: Problem, F: Array | Tables) -> Array:
    """The errors (N, T) at one penalty."""
    errors = np.empty(problem.R.shape[::-1])
    _run(problem, F, True, errors)
    return errors.T
