"""Held-out errors at many penalties and targets, with no rows × targets × penalties array.

For row i, target t and penalty k, the error is

    (R[i, t] + Σⱼ U[i, j]·F[k, j]·C[t, j]) / (d[i] + weights[i]·Σⱼ U[i, j]²·F[k, j])

The divisor turns a training residual into a leave-one-out error. It is left out when d is empty.
"""

from typing import NamedTuple

import numpy as np

from . import threads
from .cpu import BLOCK_STEP, TILE_ROWS, TILE_SIZE, TILE_VECTORS
from .jit import inner
from .pack import Panels, pack, panels, row_of, scratch, scratch_size, zero_rows
from .product import fetch_from, upcoming
from .simd import (
    Pointer,
    aligned,
    keep_compact,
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
    where_less,
)
from .team import PERMILLE, SEAT, Team, tasks
from .threads import Job
from .tile import nothing_ahead, tile_products
from .views import Array, at, ceil_div, part, view

SPAN = BLOCK_STEP // 2  # rows in one float64 tile
NONE = np.empty((0, 0))


class Problem(NamedTuple):
    U: Array  # (N, r)
    R: Array  # (N, T)
    C: Array  # (T, r), contiguous
    d: Array  # (N,), contiguous, or empty
    weights: Array  # (N,), contiguous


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
def _divisors(
    F: Panels,
    squares: Panels,
    d: Pointer,
    weights: Pointer,
    count: int,
    out: Pointer,
    least: Pointer,
) -> None:
    """A row of SPAN inverse divisors for each penalty, and each row's least divisor."""
    keep_compact()
    width = lanes(out)
    for k in range(0, F.rows, TILE_ROWS):
        target = offset(out, k * SPAN)
        tile_products(
            row_of(F, k), squares.data, squares.step, F.depth, SPAN, target, nothing_ahead(d)
        )
    for c in range(0, SPAN, width):
        base, smallest = load_part(d, c, count - c, out), splat(np.inf, out)
        weight = load_part(weights, c, count - c, out)
        for k in range(F.rows):
            divisor = muladd(load(out, k * SPAN + c), weight, base)
            smallest = where_less(divisor, smallest, divisor, smallest)
            inverse = where_less(splat(0.0, out), divisor, splat(1.0, out) / divisor, 0.0)
            store(out, k * SPAN + c, inverse)
        store_part(least, c, smallest, 0, count - c)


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
def _room_size(r: int, K: int, T: int) -> int:
    return 2 * scratch_size(SPAN, r) + scratch_size(SPAN, T) + 2 * (K + 2 * TILE_ROWS) * SPAN


@Job
def _held_out_errors(
    team: Team,
    coordinates: Array,
    residuals: Array,
    coefficients: Array,
    d: Array,
    weights: Array,
    factors: Array,
    pooled: bool,
    sums: Array,
    least: Array,
    errors: Array,
    shared: Array,
    own: Array,
) -> None:
    U, R, C, F, E = (
        view(coordinates),
        view(residuals),
        view(coefficients),
        view(factors),
        view(errors),
    )
    N, r, K, T, parts = U.rows, U.cols, F.rows, C.rows, len(sums)
    packed_F, packed_C = panels(at(view(shared), 0, 0), K, r), panels(at(view(shared), 1, 0), T, r)
    for task in tasks(team, 2):
        pack(C if task else F, packed_C if task else packed_F)
    # The longer list fills the tile; each item of the shorter one scales a copy of U.
    by_target = T < K
    inside, outside = (packed_F, C) if by_target else (packed_C, F)

    room, tile = at(view(own), team.own[SEAT], 0), stack(own, TILE_SIZE)
    P, S = panels(room, SPAN, r), panels(offset(room, scratch_size(SPAN, r)), SPAN, r)
    Y = panels(offset(room, 2 * scratch_size(SPAN, r)), SPAN, T)
    inverses = aligned(offset(Y.data, scratch_size(SPAN, T)))
    pools, width, groups = offset(inverses, (K + TILE_ROWS) * SPAN), lanes(room), ceil_div(N, SPAN)
    for task in tasks(team, parts):
        team.job[PERMILLE] = 1000 * task // parts
        out = at(view(sums), task, 0)
        for i in range(task * groups // parts * SPAN, (task + 1) * groups // parts * SPAN, SPAN):
            count, row_weights = min(SPAN, N - i), offset(pointer_to(weights), i)
            following, fetched = upcoming(part(U, i + SPAN, 0, SPAN, r)), 0
            pack(part(U, i, 0, SPAN, r), P)
            pack(part(R, i, 0, SPAN, T), Y)
            zero_rows(P, count, SPAN)
            zero_rows(Y, count, SPAN)
            if len(d):
                _scale_columns(P, room, S, True)
                _divisors(
                    packed_F,
                    S,
                    offset(pointer_to(d), i),
                    row_weights,
                    count,
                    inverses,
                    offset(pointer_to(least), i),
                )
            for c in range(0, K * SPAN, width):
                store(pools, c, splat(0.0, pools))
            for q in range(outside.rows):
                _scale_columns(P, at(outside, q, 0), S, False)
                for first in range(0, inside.rows, TILE_ROWS):
                    ahead = fetch_from(following, fetched)
                    fetched += TILE_ROWS * (fetched + TILE_ROWS < following.runs)
                    tile_products(row_of(inside, first), S.data, S.step, r, SPAN, tile, ahead)
                    for p in range(first, min(first + TILE_ROWS, inside.rows)):
                        k, t = (p, q) if by_target else (q, p)
                        line = offset(tile, (p - first) * SPAN)
                        for v in range(TILE_VECTORS):
                            c = v * width
                            error = load(line, c) + load(Y.data, v * Y.step + t * width)
                            if len(d):
                                error *= load(inverses, k * SPAN + c)
                            if E.rows:
                                store_part(at(E, t, i), c, error, 0, count - c)
                            store(line, c, error * error)
                            store(
                                pools, k * SPAN + c, muladd(error, error, load(pools, k * SPAN + c))
                            )
                        if not pooled:
                            _add_moments(line, row_weights, count, offset(out, 2 * (k * T + t)))
            for k in range(K * pooled):
                _add_moments(offset(pools, k * SPAN), row_weights, count, offset(out, 2 * k))


def _run(problem: Problem, F: Array, pooled: bool, errors: Array) -> tuple[Array, Array]:
    (N, r), K, T = problem.U.shape, len(F), len(problem.C)
    flops = 2.0 * N * (r + 16) * (K * T + K + 16)
    workers = threads.count(flops)
    parts = min(max(int(flops / 4e9), 1 if workers == 1 else 4 * workers), 1024)
    sums, least = np.zeros((parts, 2 * K * (1 if pooled else T))), np.empty(len(problem.d))
    buffers = scratch(max(K, T), r, np.float64, 2), np.empty((workers, _room_size(r, K, T)))
    threads.run(_held_out_errors, flops, *problem, F, pooled, sums, least, errors, *buffers)
    return (sums.sum(axis=0) if parts > 1 else sums).reshape(K, -1, 2), least


def error_sums(problem: Problem, F: Array, pooled: bool) -> tuple[Array, Array]:
    """Σ weights·e² and Σ weights·e⁴ as (K, T, 2), and each row's least divisor.

    With `pooled`, e² is summed over the targets first, and the shape is (K, 1, 2).
    """
    return _run(problem, F, pooled, NONE)


def errors_at(problem: Problem, factors: Array) -> Array:
    """The errors (N, T) for one row of F."""
    errors = np.empty((len(problem.C), len(problem.U)))
    _run(problem, factors[None], True, errors)
    return errors.T
