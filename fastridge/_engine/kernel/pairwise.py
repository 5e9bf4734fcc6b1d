"""Kernel matrices in one fused pass: each tile is evaluated, and then stored or applied."""

from typing import Any

import numpy as np

from ..blas import centring, scan
from ..blas.gemm import Epilogue, store_tile, task_rows
from ..blas.pack import Panels, panels, row_of, rows_of, scratch_size
from ..runtime import (
    Job,
    Team,
    cpu,
    device,
    pool,
    routine,
    sig,
    simd,
    tasks,
    unrolled,
    workspace,
)
from ..runtime.cpu import SQUARE
from ..runtime.scheduler import PERMILLE, THREAD_ID
from ..runtime.simd import Pointer, offset, pointer_to, stack
from ..runtime.views import UNBOUNDED, Array, View, at, ceil_div, lower_view, part, round_up, view
from .programs import Program, evaluate, evaluate_unpacked, pack_rows, packed_depth

MAX_UNPACKED_ROWS, MAX_UNPACKED_VALUES = 3, 1 << 19  # of X, and of Z, for which nothing is packed
MAX_APPLY_TARGETS = 4
SUMS_SIZE = MAX_APPLY_TARGETS * cpu.TILE_ROWS * cpu.MAX_LANES
# What becomes of a tile. In the last three, X is Z and only the lower triangle is computed.
STORE, APPLY, STORE_LOWER, STORE_BOTH, APPLY_BOTH = 0, 1, 2, 3, 4


@routine
def _store_mirrored(tile: Pointer, out: View, i: int, j: int) -> None:
    """Store the transpose of the tile that belongs at (i, j)."""
    width = simd.lanes(tile)
    square = stack(tile, SQUARE)
    rows = min(cpu.TILE_ROWS, out.rows - i)
    for c in range(0, min(cpu.TILE_VECTORS * width, i + rows - j), width):
        simd.transpose_square(
            offset(tile, c), cpu.TILE_VECTORS * width, 0, cpu.TILE_ROWS, width, square
        )
        target = at(out, j + c, i)
        for r in range(min(width, i + rows - j - c)):
            simd.store_part(target, r * out.row_stride, simd.load(square, r * width), 0, rows)
            simd.prefetch(offset(target, r * out.row_stride + 2 * cpu.TILE_ROWS))


@routine
def _prefetch_tile(out: View, i: int, j: int, width: int) -> None:
    """Prefetch the tile of `out` at (i, j): a shallow product ends too soon to hide that load."""
    for r in range(i, i + cpu.TILE_ROWS):
        target = at(out, r, j)
        for c in range(ceil_div(width, simd.lanes(target))):
            simd.prefetch(offset(target, c * simd.lanes(target)))


@unrolled
def _apply_tile(tile: Pointer, a: View, i: int, j: int, sums: Pointer, mirrored: View) -> None:
    """Add the tile at (i, j)'s part of K·aᵀ to `sums`, which has a vector for each target and row.

    a is (T, N). If `mirrored` (T, N) has rows, K is symmetric, and they get the part of the tile's
    transpose.
    """
    width, span = simd.lanes(sums), cpu.TILE_VECTORS * simd.lanes(tile)
    for t in range(a.rows):
        row_sums = offset(sums, t * cpu.TILE_ROWS * width)
        row_factors = at(a, t, i if mirrored.rows else 0)
        for c in range(0, span, width):
            count = min(a.cols, i + cpu.TILE_ROWS if mirrored.rows else a.cols) - j - c
            factors = simd.load_part(at(a, t, j), c, count, sums)
            down = simd.splat(0.0, sums)
            for r in range(cpu.TILE_ROWS):
                values = simd.load_part(tile, r * span + c, width, sums)
                simd.store(
                    row_sums,
                    r * width,
                    simd.muladd(values, factors, simd.load(row_sums, r * width)),
                )
                down = simd.muladd(values, row_factors[r], down)
            if mirrored.rows and j + c < i:
                target = at(mirrored, t, j + c)
                simd.store(target, 0, simd.load(target, 0) + down)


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
    """Evaluate the rows of K from `top` on, as many as A has, and store or apply each tile."""
    sums, span = stack(a.data, SUMS_SIZE), cpu.TILE_VECTORS * simd.lanes(tiles)
    how = Epilogue(1.0, False, -UNBOUNDED, 0 if mode >= STORE_LOWER else UNBOUNDED)
    # A block of B stays in L2; so do the rows that a mirror image is written to.
    block = round_up(cpu.BLOCK * cpu.DEPTH // scale.cols + 1, cpu.BLOCK_STEP)
    block = min(block, cpu.BLOCK) if mode == STORE_BOTH else block
    for first in range(0, min(B.rows, top + A.rows + how.high), block):
        for i in range(top, top + A.rows, cpu.TILE_ROWS):
            for c in range(0, a.rows * cpu.TILE_ROWS * simd.lanes(sums), simd.lanes(sums)):
                simd.store(sums, c, simd.splat(0.0, sums))
            for j in range(first, min(first + block, B.rows, i + cpu.TILE_ROWS + how.high), span):
                if not a.rows:
                    _prefetch_tile(out, i, j + simd.lanes(out.data), span)
                evaluate(code, scale, row_of(A, i - top), row_of(B, j), B.step, tiles)
                if a.rows:
                    _apply_tile(tiles, a, i, j, sums, mirrored)
                else:
                    store_tile(tiles, out, i, j, how)
                if mode == STORE_BOTH:
                    _store_mirrored(tiles, out, i, j)
            for t in range(a.rows):
                for r in range(min(cpu.TILE_ROWS, top + A.rows - i)):
                    at(out, t, i + r)[0] += simd.total(
                        simd.load(sums, (t * cpu.TILE_ROWS + r) * simd.lanes(sums))
                    )


@device
def _private_size(height: int, depth: int, instructions: int) -> int:
    return scratch_size(height, depth) + (instructions + 1) * cpu.TILE_SIZE


def _work_size(M: int, N: int, depth: int, instructions: int, workers: int) -> int:
    """Values of workspace: the shift, Z packed, and each worker's strip of X and its stack."""
    private = _private_size(task_rows(M, workers, cpu.BLOCK), depth, instructions)
    return depth + cpu.LINE_BYTES + scratch_size(N, depth) + workers * private


@Job
def _kernel_matrix(
    team: Team,
    left: sig.FloatMatrix,
    right: sig.FloatMatrix,
    program: Program,
    mode: int,
    coefficients: sig.F64Matrix,
    mirrors: sig.F64Matrix,
    result: sig.FloatMatrix,
    buffer: sig.FloatVector,
    workers: int,
) -> None:
    """K = k(X, Z), for X (M, D) and Z (N, D).

    The STORE modes write K to `result`. The APPLY modes add coefficients·Kᵀ to it, as (T, M).
    APPLY_BOTH leaves the upper triangle's part in `mirrors`, T rows a strip, to be added later.
    """
    X, Z, work = view(left), view(right), pointer_to(buffer)
    out = lower_view(result) if mode == STORE_LOWER else view(result)
    a = part(view(coefficients), 0, 0, MAX_APPLY_TARGETS, Z.rows)
    code, scale = view(program.code), view(program.scale)
    depth = packed_depth(X.cols, program.last)
    height = task_rows(X.rows, workers, cpu.BLOCK)
    shift, strips = simd.recast(simd.aligned(work), code.data), ceil_div(X.rows, height)
    B = panels(offset(work, depth + cpu.LINE_BYTES), Z.rows, depth)
    for _ in tasks(team, 1):
        centring.find_ninther(Z, program.code[:0, 0], shift)
    for task in tasks(team, ceil_div(Z.rows, cpu.BLOCK)):
        j = task * cpu.BLOCK
        pack_rows(part(Z, j, 0, cpu.BLOCK, Z.cols), rows_of(B, j, cpu.BLOCK), code, shift, scale)
    shared = depth + cpu.LINE_BYTES + scratch_size(Z.rows, depth)
    private = offset(
        work, shared + team.private[THREAD_ID] * _private_size(height, depth, code.rows)
    )
    tiles = simd.aligned(offset(private, scratch_size(height, depth)))
    for task in tasks(team, strips):
        team.job[PERMILLE] = 1000 * task // strips
        top = (strips - 1 - task) * height  # in a triangle, the longest strips go first
        A = rows_of(B, top, height)
        if mode < STORE_LOWER:
            A = panels(private, min(height, X.rows - top), depth)
            pack_rows(part(X, top, 0, height, X.cols), A, code, shift, scale)
        # Each strip has its own sums for the mirror image, so their order never varies.
        count = a.rows if mode == APPLY_BOTH else 0
        mirrored = part(view(mirrors), task * count, 0, count, Z.rows)
        _finish_strip(A, top, B, code, scale, tiles, mode, a, out, mirrored)


_NO_COEFFICIENTS = np.empty((0, 1))


def _flops(program: Program, M: int, N: int) -> float:
    """The cost of an (M, N) kernel matrix, in flops at the micro-kernel's rate."""
    return (2.0 * program.scale.size + 50 * len(program.code)) * (M + cpu.TILE_ROWS) * N


def _run(
    program: Program, X: Array, Z: Array, mode: int, a: Array, out: Array, dtype: Any
) -> Array:
    """Run `_kernel_matrix` with its arithmetic in `dtype`, and return `out`."""
    (M, columns), N, instructions = X.shape, len(Z), len(program.code)
    flops = _flops(program, M, N) / (2 if mode >= STORE_LOWER else 1)
    workers, mirrors = pool.count(flops), a
    if mode == APPLY_BOTH:
        mirrors = np.zeros((len(a) * ceil_div(M, task_rows(M, workers, cpu.BLOCK)), a.shape[1]))
    size = _work_size(M, N, packed_depth(columns, program.last), instructions, workers)
    work = workspace.empty(size, dtype)
    pool.run(_kernel_matrix, flops, X, Z, program, mode, a, mirrors, out, work, workers)
    if mode == APPLY_BOTH:
        out += mirrors.reshape(-1, *a.shape).sum(axis=0)[:, :M]
    return out


def matrix(program: Program, X: Array, Z: Array, out: Array) -> Array:
    """Write k(X, Z) to `out` (M, N), which has contiguous rows.

    The arithmetic is float32 only if all three arrays are, and the length scales are moderate.
    """
    if (
        len(X) <= MAX_UNPACKED_ROWS
        and Z.size <= MAX_UNPACKED_VALUES
        and Z.strides[1] == Z.itemsize
        and Z is not X
    ):
        work = np.empty((len(program.code) + 1) * cpu.TILE_SIZE)
        evaluate_unpacked(np.ascontiguousarray(X), Z, program.code, program.scale, out, work)
        return out
    single = out.itemsize == X.itemsize == Z.itemsize == 4
    if single:
        least, largest, _ = scan.extrema(program.scale)
        single = least > 1e-9 and largest < 1e9
    mode = STORE_BOTH if Z is X else STORE
    return _run(program, X, Z, mode, _NO_COEFFICIENTS, out, np.float32 if single else np.float64)


def lower(program: Program, X: Array, out: Array) -> Array:
    """Write the lower triangle of k(X, X), computed in float64, to square or packed storage."""
    return _run(program, X, X, STORE_LOWER, _NO_COEFFICIENTS, out, np.float64)


def apply(program: Program, X: Array, Z: Array, A: Array) -> Array:
    """k(X, Z)·A as (M, T), for A (N, T) with T ≤ MAX_APPLY_TARGETS. k(X, Z) is never stored."""
    a = np.zeros((A.shape[1], len(Z) + cpu.TILE_ROWS))  # the last tile reads past the end
    a[:, : len(Z)] = A.T
    out = np.zeros((len(a), len(X)))
    return _run(program, X, Z, APPLY_BOTH if Z is X else APPLY, a, out, np.float64).T
