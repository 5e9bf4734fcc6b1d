"""Kernel matrices in one fused pass: each tile is evaluated, and then stored or applied."""

from typing import Any

import numpy as np

from ..blas.centring import find_ninther
from ..blas.gemm import Finish, store_tile, task_rows
from ..blas.pack import SQUARE, Panels, panels, row_of, rows_of, scratch_size
from ..blas.scan import survey
from ..runtime import pool
from ..runtime import signatures as sig
from ..runtime.cpu import (
    BLOCK,
    BLOCK_STEP,
    DEPTH,
    LINE_BYTES,
    MAX_LANES,
    TILE_ROWS,
    TILE_SIZE,
    TILE_VECTORS,
)
from ..runtime.jit import device
from ..runtime.pool import Job
from ..runtime.scheduler import PERMILLE, THREAD_ID, Team, tasks
from ..runtime.simd import (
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
    prefetch,
    recast,
    splat,
    stack,
    store,
    store_part,
    total,
    transpose_square,
)
from ..runtime.views import UNBOUNDED, Array, View, at, ceil_div, lower_view, part, round_up, view
from .programs import Program, evaluate, few_rows, pack_rows, packed_depth

FEW_ROWS, FEW_VALUES = 3, 1 << 19  # of X, and of Z, for which nothing is packed
# What becomes of a tile. In the last three, X is Z and only the lower triangle is computed.
STORE, APPLY, STORE_LOWER, STORE_BOTH, APPLY_BOTH = 0, 1, 2, 3, 4


@device
def _store_mirrored(tile: Pointer, out: View, i: int, j: int) -> None:
    """Store the transpose of the tile that belongs at (i, j)."""
    keep_compact()
    width = lanes(tile)
    square = stack(tile, SQUARE)
    rows = min(TILE_ROWS, out.rows - i)
    for c in range(0, min(TILE_VECTORS * width, i + rows - j), width):
        transpose_square(offset(tile, c), TILE_VECTORS * width, 0, TILE_ROWS, width, square)
        target = at(out, j + c, i)
        for r in range(min(width, i + rows - j - c)):
            store_part(target, r * out.row_stride, load(square, r * width), 0, rows)
            prefetch(offset(target, r * out.row_stride + 2 * TILE_ROWS))


@device
def _prefetch_tile(out: View, i: int, j: int, width: int) -> None:
    """A shallow product is over too soon to fetch its own destination."""
    keep_compact()
    for r in range(i, i + TILE_ROWS):
        target = at(out, r, j)
        for c in range(ceil_div(width, lanes(target))):
            prefetch(offset(target, c * lanes(target)))


@device
def _apply_tile(tile: Pointer, a: View, i: int, j: int, sums: Pointer, mirrored: View) -> None:
    """Add the tile's part of K·aᵀ to `sums`, which has a vector for each target and row.

    If `mirrored` has rows, the tile is of a lower triangle, and they get its transpose's part.
    """
    out_of_line()
    width, span = lanes(sums), TILE_VECTORS * lanes(tile)
    for t in range(a.rows):
        row_sums = offset(sums, t * TILE_ROWS * width)
        private = at(a, t, i if mirrored.rows else 0)
        for c in range(0, span, width):
            count = min(a.cols, i + TILE_ROWS if mirrored.rows else a.cols) - j - c
            factors = load_part(at(a, t, j), c, count, sums)
            down = splat(0.0, sums)
            for r in range(TILE_ROWS):
                values = load_part(tile, r * span + c, width, sums)
                store(row_sums, r * width, muladd(values, factors, load(row_sums, r * width)))
                down = muladd(values, private[r], down)
            if mirrored.rows and j + c < i:
                target = at(mirrored, t, j + c)
                store(target, 0, load(target, 0) + down)


MOST_TARGETS = 4
SUMS_SIZE = MOST_TARGETS * TILE_ROWS * MAX_LANES


@device
def _finish_strip(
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
    block = round_up(BLOCK * DEPTH // scale.cols + 1, BLOCK_STEP)
    block = min(block, BLOCK) if mode == STORE_BOTH else block
    for first in range(0, min(B.rows, top + A.rows + how.high), block):
        for i in range(top, top + A.rows, TILE_ROWS):
            for c in range(0, a.rows * TILE_ROWS * lanes(sums), lanes(sums)):
                store(sums, c, splat(0.0, sums))
            for j in range(first, min(first + block, B.rows, i + TILE_ROWS + how.high), span):
                if not a.rows:
                    _prefetch_tile(out, i, j + lanes(out.data), span)
                evaluate(code, scale, row_of(A, i - top), row_of(B, j), B.step, tiles)
                if a.rows:
                    _apply_tile(tiles, a, i, j, sums, mirrored)
                else:
                    store_tile(tiles, out, i, j, how)
                if mode == STORE_BOTH:
                    _store_mirrored(tiles, out, i, j)
            for t in range(a.rows):
                for r in range(min(TILE_ROWS, top + A.rows - i)):
                    at(out, t, i + r)[0] += total(load(sums, (t * TILE_ROWS + r) * lanes(sums)))


@device
def _own_size(height: int, depth: int, instructions: int) -> int:
    return scratch_size(height, depth) + (instructions + 1) * TILE_SIZE


@device
def work_size(M: int, N: int, depth: int, instructions: int, workers: int) -> int:
    """For the shift, all of Z, and each worker's strip of X and stack of tiles."""
    private = _own_size(task_rows(M, workers, BLOCK), depth, instructions)
    return depth + LINE_BYTES + scratch_size(N, depth) + workers * private


@device
def shared_matrix(
    team: Team,
    workers: int,
    X: View,
    Z: View,
    program: Program,
    mode: int,
    a: View,
    mirrors: View,
    out: View,
    work: Pointer,
) -> None:
    keep_compact()
    code, scale = view(program.code), view(program.scale)
    depth = packed_depth(X.cols, program.last)
    height = task_rows(X.rows, workers, BLOCK)
    shift, strips = recast(aligned(work), code.data), ceil_div(X.rows, height)
    B = panels(offset(work, depth + LINE_BYTES), Z.rows, depth)
    for _ in tasks(team, 1):
        find_ninther(Z, program.code[:0, 0], shift)
    for task in tasks(team, ceil_div(Z.rows, BLOCK)):
        j = task * BLOCK
        pack_rows(part(Z, j, 0, BLOCK, Z.cols), rows_of(B, j, BLOCK), code, shift, scale)
    shared = depth + LINE_BYTES + scratch_size(Z.rows, depth)
    private = offset(work, shared + team.private[THREAD_ID] * _own_size(height, depth, code.rows))
    tiles = aligned(offset(private, scratch_size(height, depth)))
    for task in tasks(team, strips):
        team.job[PERMILLE] = 1000 * task // strips
        top = (strips - 1 - task) * height  # in a triangle, the longest strips go first
        A = rows_of(B, top, height)
        if mode < STORE_LOWER:
            A = panels(private, min(height, X.rows - top), depth)
            pack_rows(part(X, top, 0, height, X.cols), A, code, shift, scale)
        # Each strip has its own sums for the mirror image, so their order never varies.
        count = a.rows * (mode == APPLY_BOTH)
        mirrored = part(mirrors, task * count, 0, count, Z.rows)
        _finish_strip(A, top, B, code, scale, tiles, mode, a, out, mirrored)


@Job
def _kernel_matrix(
    team: Team,
    left: sig.FloatMatrix,
    right: sig.FloatMatrix,
    code: sig.F64Matrix,
    scale: sig.F64Matrix,
    last: int,
    mode: int,
    coefficients: sig.F64Matrix,
    mirrors: sig.F64Matrix,
    result: sig.FloatMatrix,
    work: sig.FloatVector,
    workers: int,
) -> None:
    X, Z, program = view(left), view(right), Program(code, scale, last)
    out = lower_view(result) if mode == STORE_LOWER else view(result)
    a = part(view(coefficients), 0, 0, MOST_TARGETS, Z.rows)
    shared_matrix(team, workers, X, Z, program, mode, a, view(mirrors), out, pointer_to(work))


_NO_COEFFICIENTS = np.empty((0, 1))


def kernel_flops(program: Program, M: int, N: int) -> float:
    return (2.0 * program.scale.size + 50 * len(program.code)) * (M + TILE_ROWS) * N


def _run(
    program: Program, X: Array, Z: Array, mode: int, a: Array, out: Array, dtype: Any
) -> Array:
    (M, columns), N, instructions = X.shape, len(Z), len(program.code)
    flops = kernel_flops(program, M, N) / (2 if mode >= STORE_LOWER else 1)
    workers, mirrors = pool.count(flops), a
    if mode == APPLY_BOTH:
        mirrors = np.zeros((len(a) * ceil_div(M, task_rows(M, workers, BLOCK)), a.shape[1]))
    size = work_size(M, N, packed_depth(columns, program.last), instructions, workers)
    work = np.empty(size, dtype)
    pool.run(_kernel_matrix, flops, X, Z, *program, mode, a, mirrors, out, work, workers)
    if mode == APPLY_BOTH:
        out += mirrors.reshape(-1, *a.shape).sum(axis=0)[:, :M]
    return out


def matrix(program: Program, X: Array, Z: Array, out: Array) -> Array:
    """k(X, Z) into dense rows. It is computed in float32 only if nothing is lost by that."""
    if len(X) <= FEW_ROWS and Z.size <= FEW_VALUES and Z.strides[1] == Z.itemsize and Z is not X:
        work = np.empty((len(program.code) + 1) * TILE_SIZE)
        few_rows(np.ascontiguousarray(X), Z, program.code, program.scale, out, work)
        return out
    single = out.itemsize == X.itemsize == Z.itemsize == 4
    if single:
        least, largest, _ = survey(program.scale)
        single = least > 1e-9 and largest < 1e9
    mode = STORE_BOTH if Z is X else STORE
    return _run(program, X, Z, mode, _NO_COEFFICIENTS, out, np.float32 if single else np.float64)


def lower(program: Program, X: Array, out: Array) -> Array:
    """The lower triangle of k(X, X), computed in float64, into a square or a triangle."""
    return _run(program, X, X, STORE_LOWER, _NO_COEFFICIENTS, out, np.float64)


def apply(program: Program, X: Array, Z: Array, A: Array) -> Array:
    """k(X, Z)·A for up to MOST_TARGETS columns, without ever storing k(X, Z)."""
    a = np.zeros((A.shape[1], len(Z) + TILE_ROWS))  # the last tile reads past the end
    a[:, : len(Z)] = A.T
    out = np.zeros((len(a), len(X)))
    return _run(program, X, Z, APPLY_BOTH if Z is X else APPLY, a, out, np.float64).T
