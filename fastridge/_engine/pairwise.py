"""Kernel matrices in one fused pass: each tile goes from products to kernel values in cache.

A kernel arrives as a short stack program, so a new sum or product needs no new compilation.
"""

from typing import Any, NamedTuple

import numpy as np

from . import threads
from .cpu import BLOCK, BLOCK_STEP, DEPTH, MAX_LANES, TILE_ROWS, TILE_SIZE, TILE_VECTORS
from .elementary import exp, log1p
from .jit import Entry, inner
from .pack import (
    SQUARE,
    Panels,
    adjust,
    pack,
    panels,
    row_of,
    rows_of,
    scratch,
    scratch_size,
    zero_rows,
)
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
    magnitude,
    muladd,
    offset,
    out_of_line,
    pointer_to,
    prefetch,
    root,
    splat,
    stack,
    store,
    store_part,
    total,
    transpose_square,
    value_bytes,
    where_less,
)
from .team import PERMILLE, SEAT, Team, tasks
from .threads import Job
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
FAR, FAR_FLOAT32 = 1e290, 1e30  # distances are capped, so that infinity never meets 0

# What becomes of a tile. In the last three, X is Z and only the lower triangle is computed.
STORE, APPLY, STORE_LOWER, STORE_BOTH, APPLY_BOTH = 0, 1, 2, 3, 4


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
def pack_rows(X: View, P: Panels, code: View, shift: View, scale: View) -> None:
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
def _mend_distances(
    a: Pointer, b: Pointer, step: int, norms: int, depth: int, scale: Pointer, tile: Pointer
) -> None:
    """Take differences for close pairs, entry by entry, so that no value depends on its tile."""
    keep_compact()
    exact, width = stack(a, TILE_SIZE), lanes(a)
    for v in range(TILE_VECTORS):
        tile_distances(a, offset(b, v * step), depth, scale, exact)
        for r in range(TILE_ROWS):
            least = (load(b, v * step + norms) + a[norms + r]) * (1 / CANCELLATION)
            row = r * TILE_VECTORS * width
            value = load(tile, row + v * width)
            store(tile, row + v * width, where_less(least, value, value, load(exact, row)))


@inner
def _squared_distances(
    a: Pointer, b: Pointer, step: int, columns: int, depth: int, scale: Pointer, tile: Pointer
) -> None:
    out_of_line()
    width = lanes(a)
    span, scaled, norms = TILE_VECTORS * width, columns * width, 2 * columns * width
    if depth <= FEW_COLUMNS:
        for v in range(TILE_VECTORS):
            tile_distances(a, offset(b, v * step), depth, scale, offset(tile, v * width))
        return
    tile_products(offset(a, scaled), offset(b, scaled), step, depth, span, tile, nothing_ahead(a))
    doubts = splat(0.0, a)
    for v in range(TILE_VECTORS):
        b_norms = load(b, v * step + norms)
        for r in range(TILE_ROWS):
            sizes = b_norms + a[norms + r]
            value = muladd(load(tile, r * span + v * width), -2.0, sizes)
            margin = muladd(sizes, -1 / CANCELLATION, value)
            doubts += margin - magnitude(margin)  # not 0 for a NaN either
            store(tile, r * span + v * width, value)
    if total(doubts):
        _mend_distances(a, b, step, norms, depth, scale, tile)


@inner
def _transform(operation: int, p: float, q: float, tile: Pointer) -> None:
    keep_compact()
    far = FAR if value_bytes(tile) == 8 else FAR_FLOAT32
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
            s = root(where_less(t, far, t, far) * p)
            t = exp(s * -1.0) * muladd(muladd(s, q, 1.0), s * (1.0 if p > 1 else 0.0), 1.0)
        elif operation == RATIONAL:
            t = exp(log1p(where_less(t, far, t, far) * (0.5 / p)) * -p)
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
def _store_mirrored(tile: Pointer, out: View, i: int, j: int) -> None:
    """Store the transpose of the tile that belongs at (i, j)."""
    keep_compact()
    width, square, rows = lanes(tile), stack(tile, SQUARE), min(TILE_ROWS, out.rows - i)
    for c in range(0, min(TILE_VECTORS * width, i + rows - j), width):
        transpose_square(offset(tile, c), TILE_VECTORS * width, 0, TILE_ROWS, width, square)
        target = at(out, j + c, i)
        for r in range(min(width, i + rows - j - c)):
            store_part(target, r * out.row_stride, load(square, r * width), 0, rows)
            prefetch(offset(target, r * out.row_stride + 2 * TILE_ROWS))


@inner
def _prefetch_tile(out: View, i: int, j: int, width: int) -> None:
    """A shallow product is over too soon to fetch its own destination."""
    keep_compact()
    for r in range(i, i + TILE_ROWS):
        target = at(out, r, j)
        for c in range(ceil_div(width, lanes(target))):
            prefetch(offset(target, c * lanes(target)))


@inner
def _apply_tile(tile: Pointer, a: View, i: int, j: int, sums: Pointer, mirrored: View) -> None:
    """Add the tile's part of K·aᵀ to `sums`, which has a vector for each target and row.

    If `mirrored` has rows, the tile is of a lower triangle, and they get its transpose's part.
    """
    out_of_line()
    width, span = lanes(sums), TILE_VECTORS * lanes(tile)
    for t in range(a.rows):
        row_sums, own = offset(sums, t * TILE_ROWS * width), at(a, t, i if mirrored.rows else 0)
        for c in range(0, span, width):
            count = min(a.cols, i + TILE_ROWS if mirrored.rows else a.cols) - j - c
            factors, down = load_part(at(a, t, j), c, count, sums), splat(0.0, sums)
            for r in range(TILE_ROWS):
                values = load_part(tile, r * span + c, width, sums)
                store(row_sums, r * width, muladd(values, factors, load(row_sums, r * width)))
                down = muladd(values, own[r], down)
            if mirrored.rows and j + c < i:
                target = at(mirrored, t, j + c)
                store(target, 0, load(target, 0) + down)


MOST_TARGETS = 4
SUMS_SIZE = MOST_TARGETS * TILE_ROWS * MAX_LANES


@inner
def finish_strip(
    A: Panels,
    top: int,
    B: Panels,
    code: View,
    scale: View,
    tiles: Pointer,
    mode: int,
    a: View,
    out: View,
    mirrored: View,
) -> None:
    """Evaluate and finish every tile for the rows of A, the first of which is row `top` of K."""
    sums, span = stack(a.data, SUMS_SIZE), TILE_VECTORS * lanes(tiles)
    how = Finish(1.0, False, -UNBOUNDED, 0 if mode >= STORE_LOWER else UNBOUNDED)
    # A block of B stays in L2; so do the rows that a mirror image is written to.
    block = ceil_div(BLOCK * DEPTH // scale.cols + 1, BLOCK_STEP) * BLOCK_STEP
    block = min(block, BLOCK) if mode == STORE_BOTH else block
    for first in range(0, min(B.rows, top + A.rows + how.high), block):
        for i in range(top, top + A.rows, TILE_ROWS):
            for c in range(0, a.rows * TILE_ROWS * lanes(sums), lanes(sums)):
                store(sums, c, splat(0.0, sums))
            for j in range(first, min(first + block, B.rows, i + TILE_ROWS + how.high), span):
                if not a.rows:
                    _prefetch_tile(out, i, j + lanes(out.data), span)
                _evaluate(code, scale, row_of(A, i - top), row_of(B, j), B.step, tiles)
                if a.rows:
                    _apply_tile(tiles, a, i, j, sums, mirrored)
                else:
                    store_tile(tiles, out, i, j, how)
                if mode == STORE_BOTH:
                    _store_mirrored(tiles, out, i, j)
            for t in range(a.rows):
                for r in range(min(TILE_ROWS, top + A.rows - i)):
                    at(out, t, i + r)[0] += total(load(sums, (t * TILE_ROWS + r) * lanes(sums)))


@Job
def _kernel_matrix(
    team: Team,
    left: Array,
    right: Array,
    codes: Array,
    shifts: Array,
    scales: Array,
    last: int,
    mode: int,
    coefficients: Array,
    mirrors: Array,
    result: Array,
    shared: Array,
    own: Array,
    height: int,
) -> None:
    X, Z, code, shift, scale = view(left), view(right), view(codes), view(shifts), view(scales)
    out, a = lower_view(result) if mode == STORE_LOWER else view(result), view(coefficients)
    depth, strips = packed_depth(X.cols, last), ceil_div(X.rows, height)
    B = panels(pointer_to(shared), Z.rows, depth)
    for task in tasks(team, ceil_div(Z.rows, BLOCK)):
        j = task * BLOCK
        pack_rows(part(Z, j, 0, BLOCK, Z.cols), rows_of(B, j, BLOCK), code, shift, scale)

    room = at(view(own), team.own[SEAT], 0)
    tiles = aligned(offset(room, scratch_size(height, depth)))
    for task in tasks(team, strips):
        team.job[PERMILLE] = 1000 * task // strips
        top = (strips - 1 - task) * height  # in a triangle, the longest strips go first
        A = rows_of(B, top, height)
        if mode < STORE_LOWER:
            A = panels(room, min(height, X.rows - top), depth)
            pack_rows(part(X, top, 0, height, X.cols), A, code, shift, scale)
        # Each strip has its own sums for the mirror image, so their order never varies.
        count = a.rows * (mode == APPLY_BOTH)
        mirrored = part(view(mirrors), task * count, 0, count, Z.rows)
        finish_strip(
            A, top, B, code, scale, tiles, mode, part(a, 0, 0, a.rows, Z.rows), out, mirrored
        )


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


_NO_COEFFICIENTS = np.empty((0, 1))


def _run(
    program: Program, X: Array, Z: Array, mode: int, a: Array, out: Array, dtype: Any
) -> Array:
    (M, columns), N = X.shape, len(Z)
    flops = (2.0 * columns + 30 * len(program.code)) * max(M, TILE_ROWS) * N
    flops /= 2 if mode >= STORE_LOWER else 1
    workers, depth = threads.count(flops), packed_depth(columns, program.last)
    height = task_rows(M, workers, BLOCK)
    mirrors = np.zeros((len(a) * ceil_div(M, height), a.shape[1])) if mode == APPLY_BOTH else a
    room = scratch_size(height, depth) + (len(program.code) + 1) * TILE_SIZE
    buffers = scratch(N, depth, dtype), np.empty((workers, room), dtype)
    threads.run(_kernel_matrix, flops, X, Z, *program, mode, a, mirrors, out, *buffers, height)
    if mode == APPLY_BOTH:
        out += mirrors.reshape(-1, *a.shape).sum(axis=0)[:, :M]
    return out


def matrix(program: Program, X: Array, Z: Array, out: Array) -> Array:
    """k(X, Z) into dense rows. It is computed in float32 only if nothing is lost by that."""
    single = X.dtype == Z.dtype == out.dtype == np.float32
    dtype = (
        np.float32
        if single and 1e-9 < program.scale.min() <= program.scale.max() < 1e9
        else np.float64
    )
    return _run(program, X, Z, STORE_BOTH if Z is X else STORE, _NO_COEFFICIENTS, out, dtype)


def lower(program: Program, X: Array, out: Array) -> Array:
    """The lower triangle of k(X, X), computed in float64, into a square or a triangle."""
    return _run(program, X, X, STORE_LOWER, _NO_COEFFICIENTS, out, np.float64)


def apply(program: Program, X: Array, Z: Array, A: Array) -> Array:
    """k(X, Z)·A for up to MOST_TARGETS columns, without ever storing k(X, Z)."""
    a = np.zeros((A.shape[1], len(Z) + TILE_ROWS))  # the last tile reads past the end
    a[:, : len(Z)] = A.T
    out = np.zeros((len(a), len(X)))
    return _run(program, X, Z, APPLY_BOTH if Z is X else APPLY, a, out, np.float64).T
