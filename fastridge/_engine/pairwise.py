"""Kernel matrices in one fused pass: each tile goes from products to kernel values in cache.

A kernel arrives as a short stack program, so a new sum or product needs no new compilation.
"""

from typing import Any, NamedTuple

import numpy as np

from . import threads
from .cpu import BLOCK, BLOCK_STEP, DEPTH, MAX_LANES, TILE_ROWS, TILE_SIZE, TILE_VECTORS
from .elementary import exp, log1p
from .gram import mirror
from .jit import Entry, inner
from .pack import Panels, adjust, pack, panels, row_of, rows_of, scratch, scratch_size, zero_rows
from .product import Finish, store_tile, task_rows
from .simd import (
    WIDE,
    Pointer,
    aligned,
    keep_compact,
    lanes,
    load,
    load_part,
    load_wide,
    muladd,
    offset,
    pointer_to,
    root,
    splat,
    stack,
    store,
    total,
    where_less,
)
from .threads import PERMILLE, SEAT, TEAM_SIZE, join, tasks
from .tile import nothing_ahead, tile_distances, tile_products
from .views import UNBOUNDED, Array, View, at, ceil_div, lower_view, part, view

# An instruction is (operation, p, q). These push a tile, made from q columns starting at p:
SQUARED_DISTANCE, DOT = 0, 1
# These combine the top two:
ADD, MULTIPLY = 2, 3
# These change each value t of the top one:
AFFINE = 4  # p·t + q
POWER = 5  # t to the whole power p
GAUSSIAN = 6  # exp(−t/2)
MATERN = 7  # (1 + s + q·s²)·exp(−s) with s = √(p·t), or exp(−s) alone when p is 1
RATIONAL = 8  # (1 + t/(2p))^−p

FEW_COLUMNS = 6  # so few that close pairs are common, and differences are cheap
CANCELLATION = 32.0  # ‖x‖² + ‖z‖² − 2x·z is trusted while it loses no more than this factor
FAR = 1e30  # distances are capped, so that infinity never meets 0
MIRROR_FROM = 64  # columns from which copying a triangle is cheaper than computing it
STORE, STORE_LOWER, APPLY = 0, 1, 2


class Program(NamedTuple):
    code: Array  # (instructions, 3)
    shift: Array  # (1, columns): near the data's centre
    scale: Array  # (1, columns): inverse length scales
    last: int  # the first column of the last tile that is pushed


@inner
def packed_depth(columns: int, last: int) -> int:
    """Rows are packed as they are, then shifted and scaled, then with each distance's norms."""
    return 2 * columns + last + MAX_LANES


@inner
def _pack_rows(X: View, P: Panels, code: View, shift: View, scale: View) -> None:
    keep_compact()
    width, C = lanes(P.data), X.cols
    scaled = Panels(offset(P.data, C * width), P.rows, C, P.step)
    pack(X, Panels(P.data, P.rows, C, P.step))
    pack(X, scaled)
    adjust(scaled, shift, scale, 0, 0)
    for line in range(code.rows):
        step = at(code, line, 0)
        for i in range(0, P.rows * (step[0] == SQUARED_DISTANCE), width):
            panel, norms = offset(row_of(scaled, i), int(step[1]) * width), splat(0.0, P.data)
            for k in range(int(step[2])):
                norms = muladd(load(panel, k * width), load(panel, k * width), norms)
            store(panel, C * width, norms)
    zero_rows(P, P.rows, ceil_div(P.rows, BLOCK_STEP) * BLOCK_STEP)


@inner
def _squared_distances(
    a: Pointer, b: Pointer, step: int, columns: int, depth: int, scale: Pointer, tile: Pointer
) -> None:
    keep_compact()
    width = lanes(a)
    span, scaled, norms = TILE_VECTORS * width, columns * width, 2 * columns * width
    if depth <= FEW_COLUMNS:
        for v in range(TILE_VECTORS):
            tile_distances(a, offset(b, v * step), depth, scale, offset(tile, v * width))
        return
    tile_products(offset(a, scaled), offset(b, scaled), step, depth, span, tile, nothing_ahead(a))
    exact = stack(a, TILE_SIZE)
    for v in range(TILE_VECTORS):
        b_norms, doubts = load(b, v * step + norms), splat(0.0, a)
        for r in range(TILE_ROWS):
            sizes = b_norms + a[norms + r]
            value = muladd(load(tile, r * span + v * width), -2.0, sizes)
            doubts = where_less(sizes * (1 / CANCELLATION), value, doubts, 1.0)
            store(tile, r * span + v * width, value)
        if total(doubts):
            # Chosen entry by entry, so that a value never depends on the rows around it.
            tile_distances(a, offset(b, v * step), depth, scale, exact)
            for r in range(TILE_ROWS):
                least = (b_norms + a[norms + r]) * (1 / CANCELLATION)
                value = load(tile, r * span + v * width)
                value = where_less(least, value, value, load(exact, r * span))
                store(tile, r * span + v * width, value)


@inner
def _transform(operation: int, p: float, q: float, tile: Pointer) -> None:
    keep_compact()
    for c in range(0, TILE_ROWS * TILE_VECTORS * lanes(tile), WIDE * lanes(tile)):
        t = load_wide(tile, c)
        if operation == GAUSSIAN:
            t = exp(t * -0.5)
        elif operation == AFFINE:
            t = muladd(t, p, q)
        elif operation == POWER:
            base = t
            for _ in range(int(p) - 1):
                t *= base
        elif operation == MATERN:
            s = root(where_less(t, FAR, t, FAR) * p)
            t = exp(s * -1.0) * muladd(muladd(s, q, 1.0), s * (1.0 if p > 1 else 0.0), 1.0)
        elif operation == RATIONAL:
            t = exp(log1p(where_less(t, FAR, t, FAR) * (0.5 / p)) * -p)
        else:
            other = load_wide(tile, c + TILE_SIZE)
            t = t + other if operation == ADD else t * other
        store(tile, c, t)


@inner
def _evaluate(code: View, scale: View, a: Pointer, b: Pointer, step: int, tiles: Pointer) -> None:
    """Run the program for one tile. The result is at the bottom of the stack."""
    width, top = lanes(a), offset(tiles, -TILE_SIZE)
    for line in range(code.rows):
        operation, p, q = int(code.data[3 * line]), code.data[3 * line + 1], code.data[3 * line + 2]
        if operation > DOT:
            top = offset(top, -TILE_SIZE * (operation <= MULTIPLY))
            _transform(operation, p, q, top)
            continue
        top, x, z = offset(top, TILE_SIZE), offset(a, int(p) * width), offset(b, int(p) * width)
        if operation == DOT:
            tile_products(x, z, step, int(q), TILE_VECTORS * width, top, nothing_ahead(a))
        else:
            _squared_distances(x, z, step, scale.cols, int(q), offset(scale.data, int(p)), top)


@inner
def _apply_tile(tile: Pointer, weights: View, j: int, sums: Pointer) -> None:
    """Add the tile's part of K·weightsᵀ to `sums`, which has a vector for each target and row."""
    width, span = lanes(sums), TILE_VECTORS * lanes(tile)
    for t in range(weights.rows):
        for c in range(0, span, width):
            factors = load_part(at(weights, t, j), c, weights.cols - j - c, sums)
            for r in range(TILE_ROWS):
                place, values = (
                    (t * TILE_ROWS + r) * width,
                    load_part(tile, r * span + c, width, sums),
                )
                store(sums, place, muladd(values, factors, load(sums, place)))


MOST_TARGETS = 4
SUMS_SIZE = MOST_TARGETS * TILE_ROWS * MAX_LANES


@Entry
def _kernel_matrix(
    state: Any,
    left: Array,
    right: Array,
    codes: Array,
    shifts: Array,
    scales: Array,
    last: int,
    mode: int,
    coefficients: Array,
    result: Array,
    shared: Array,
    own: Array,
    height: int,
) -> None:
    team = join(state, stack(state, TEAM_SIZE))
    X, Z, code, shift, scale = view(left), view(right), view(codes), view(shifts), view(scales)
    out, weights = lower_view(result) if mode == STORE_LOWER else view(result), view(coefficients)
    depth, strips = packed_depth(X.cols, last), ceil_div(X.rows, height)
    B = panels(pointer_to(shared), Z.rows, depth)
    for task in tasks(team, ceil_div(Z.rows, BLOCK)):
        j = task * BLOCK
        _pack_rows(part(Z, j, 0, BLOCK, Z.cols), rows_of(B, j, BLOCK), code, shift, scale)

    room, sums = at(view(own), team.own[SEAT], 0), stack(coefficients, SUMS_SIZE)
    tiles, span = aligned(offset(room, scratch_size(height, depth))), TILE_VECTORS * lanes(room)
    block = ceil_div(BLOCK * DEPTH // X.cols + 1, BLOCK_STEP) * BLOCK_STEP  # of B, to stay in L2
    for task in tasks(team, strips):
        team.job[PERMILLE] = 1000 * task // strips
        top = (strips - 1 - task) * height  # in a triangle, the longest strips go first
        A = panels(room, min(height, X.rows - top), depth)
        _pack_rows(part(X, top, 0, height, X.cols), A, code, shift, scale)
        how = Finish(1.0, False, -UNBOUNDED, 0 if mode == STORE_LOWER else UNBOUNDED)
        for first in range(0, Z.rows, block):
            for i in range(top, top + A.rows, TILE_ROWS):
                for c in range(0, weights.rows * TILE_ROWS * lanes(sums), lanes(sums)):
                    store(sums, c, splat(0.0, sums))
                for j in range(first, min(first + block, Z.rows, i + TILE_ROWS + how.high), span):
                    _evaluate(code, scale, row_of(A, i - top), row_of(B, j), B.step, tiles)
                    if mode == APPLY:
                        _apply_tile(tiles, weights, j, sums)
                    else:
                        store_tile(tiles, out, i, j, how)
                for t in range(weights.rows):
                    for r in range(min(TILE_ROWS, X.rows - i)):
                        at(out, i + r, t)[0] += total(load(sums, (t * TILE_ROWS + r) * lanes(sums)))


@Entry
def _transform_values(operation: int, p: float, q: float, values: Array) -> None:
    tile = pointer_to(values)
    for start in range(0, len(values), TILE_SIZE // 2):
        _transform(operation, p, q, offset(tile, start))


def transformed(operation: int, p: float, q: float, values: Array) -> Array:
    """One of the operations on single values, applied to a float64 matrix."""
    padded = np.append(values, np.zeros(-values.size % TILE_SIZE))
    _transform_values(operation, float(p), float(q), padded)
    return padded[: values.size].reshape(values.shape)


_NO_WEIGHTS = np.empty((0, 1))


def _run(
    program: Program, X: Array, Z: Array, mode: int, weights: Array, out: Array, dtype: Any
) -> Array:
    (M, columns), N = X.shape, len(Z)
    flops = (2.0 * columns + 30 * len(program.code)) * max(M, TILE_ROWS) * N
    flops /= 2 if mode == STORE_LOWER else 1
    workers, depth = threads.count(flops), packed_depth(columns, program.last)
    height = task_rows(M, workers)
    own = np.empty(
        (workers, scratch_size(height, depth) + (len(program.code) + 1) * TILE_SIZE), dtype
    )
    shared = scratch(N, depth, dtype)
    threads.run(_kernel_matrix, flops, X, Z, *program, mode, weights, out, shared, own, height)
    return out


def matrix(program: Program, X: Array, Z: Array, out: Array) -> Array:
    """k(X, Z), computed in the dtype of `out`, whose rows are dense."""
    if Z is X and X.shape[1] >= MIRROR_FROM:
        return mirror(_run(program, X, X, STORE_LOWER, _NO_WEIGHTS, out, out.dtype))
    return _run(program, X, Z, STORE, _NO_WEIGHTS, out, out.dtype)


def lower(program: Program, X: Array, out: Array) -> Array:
    """The lower triangle of k(X, X), computed in float64, into a square or a triangle."""
    return _run(program, X, X, STORE_LOWER, _NO_WEIGHTS, out, np.float64)


def apply(program: Program, X: Array, Z: Array, weights: Array) -> Array:
    """k(X, Z)·weights for up to MOST_TARGETS columns, without ever storing k(X, Z)."""
    out = np.zeros((len(X), weights.shape[1]))
    return _run(program, X, Z, APPLY, np.ascontiguousarray(weights.T), out, np.float64)
