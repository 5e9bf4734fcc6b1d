"""Matrix products: cache blocking and packing around the micro-kernel, and its epilogue.

The loops are those of Goto and van de Geijn, "Anatomy of High-Performance Matrix Multiplication",
ACM TOMS 34(3), 2008. Centring and scaling are fused into the packing.
"""

from typing import Any, NamedTuple

import numpy as np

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
    views,
)
from ..runtime.cpu import BLOCK, BLOCK_STEP, DEPTH, TILE_ROWS, TILE_SIZE, TILE_VECTORS
from ..runtime.scheduler import PERMILLE, THREAD_ID
from ..runtime.simd import Pointer, lanes, load_part, offset, store_part
from ..runtime.views import UNBOUNDED, Array, View, at, ceil_div, has_dense_rows, part, view
from .microkernel import PrefetchTarget, tile_products
from .pack import Panels, adjust, pack, panels, row_of, rows_of, scratch

ZERO, ONE = np.zeros((1, 1)), np.ones((1, 1))  # no shift, and no scale


class Epilogue(NamedTuple):
    """out = factor·tile, plus out if `add`, for the entries with low ≤ j − i ≤ high."""

    factor: float
    add: bool
    low: int
    high: int


class Prefetch(NamedTuple):
    """The block that will be packed next, as runs of bytes for the tiles to fetch."""

    start: int
    stride: int
    length: int
    runs: int


NOTHING = Prefetch(0, 0, 0, 0)


@device
def upcoming(A: View) -> Prefetch:
    """A's memory as runs. Fetching it during a product hides the latency of packing it next."""
    start, size = simd.address(A.data), simd.value_bytes(A.data)
    if A.cols <= 0:
        return NOTHING
    if has_dense_rows(A):
        return Prefetch(start, A.row_stride * size, A.cols * size, A.rows)
    if A.col_stride == A.rows:  # one stretch of memory, cut into a run for each row
        return Prefetch(start, A.cols * size, A.cols * size, A.rows)
    return Prefetch(start, A.col_stride * size, A.rows * size, A.cols)


@device
def fetch_from(following: Prefetch, run: int) -> PrefetchTarget:
    """The TILE_ROWS runs from number `run` on."""
    return PrefetchTarget(
        following.start + run * following.stride, following.stride, following.length
    )


@device
def _store_vector(
    source: Pointer, target: Pointer, c: int, first: int, stop: int, epilogue: Epilogue
) -> None:
    value = load_part(source, c, stop - c, target)
    if epilogue.add:
        value = simd.muladd(value, epilogue.factor, load_part(target, c, stop - c, target))
    else:
        value *= epilogue.factor
    store_part(target, c, value, first - c, stop - c)


@unrolled
def store_tile(tile: Pointer, out: View, i: int, j: int, epilogue: Epilogue) -> None:
    """Apply the epilogue to the tile that belongs at (i, j). The rows of `out` are dense."""
    width, step = TILE_VECTORS * lanes(tile), lanes(out.data)
    target, stride = at(out, i, j), out.row_stride + i * out.row_growth
    inside = j >= i + TILE_ROWS + epilogue.low and j + width <= min(out.cols, i + epilogue.high + 1)
    for r in range(i, min(i + TILE_ROWS, out.rows)):
        # The count is constant, so these loops unroll; inside, the masks go too.
        if inside:
            for c in range(ceil_div(width, step)):
                _store_vector(tile, target, c * step, 0, width, epilogue)
        else:
            first = max(r + epilogue.low - j, 0)
            stop = min(min(out.cols, r + epilogue.high + 1) - j, width)
            for c in range(ceil_div(width, step)):
                if c * step < stop:
                    _store_vector(tile, target, c * step, first, stop, epilogue)
        stride += out.row_growth
        tile, target = offset(tile, width), offset(target, stride)


@device
def tiles_ahead(out: View, i: int, j: int, width: int) -> PrefetchTarget:
    """As a prefetch target, `width` columns of the rows of `out` that a tile at (i, j) covers."""
    size = simd.value_bytes(out.data)
    stride = out.row_stride + (i + TILE_ROWS // 2) * out.row_growth
    return PrefetchTarget(simd.address(at(out, i, j)), stride * size, width * size)


@routine
def product(
    A: Panels, B: Panels, out: View, factor: float, add: bool, diagonal: int, following: Prefetch
) -> None:
    """The macro-kernel: out = factor·ABᵀ, plus out if `add`, where j ≤ i + diagonal."""
    epilogue = Epilogue(factor, add, -UNBOUNDED, diagonal)
    if not has_dense_rows(out):
        A, B, out = B, A, views.transposed(out)
        epilogue = Epilogue(factor, add, -diagonal, UNBOUNDED)
    tile, width = simd.stack(A.data, TILE_SIZE), TILE_VECTORS * lanes(A.data)
    fetched = 0
    # A block of B stays in L2 while strips of A pass through L1.
    block = BLOCK * DEPTH // max(A.depth, DEPTH) * lanes(A.data) // TILE_ROWS // width * width
    for left in range(0, out.cols, block):
        reach = part(out, 0, 0, out.rows, left + block)
        for i in range(0, out.rows, TILE_ROWS):
            a, stop = row_of(A, i), min(reach.cols, i + TILE_ROWS + epilogue.high)
            j = max(left, (i + epilogue.low) & -lanes(a))
            turn = j + width if j + width < stop else j  # one tile in a strip fetches `following`
            while j < stop:
                if j == turn and fetched < following.runs:
                    ahead = fetch_from(following, fetched)
                    fetched += TILE_ROWS
                elif j > turn and j + width >= stop:
                    run = A.depth * cpu.VECTOR_BYTES // TILE_ROWS
                    ahead = PrefetchTarget(simd.address(row_of(A, i + lanes(a))), run, run)
                else:
                    ahead = tiles_ahead(out, i, j, 2 * width + TILE_ROWS)
                tile_products(a, row_of(B, j), B.step, A.depth, stop - j, tile, ahead)
                store_tile(tile, reach, i, j, epilogue)
                j += width


@device
def task_rows(rows: int, workers: int, most: int) -> int:
    """Rows in a task: `most`, or fewer where that shares the work more evenly."""
    return min(most, max(ceil_div(rows, 4 * workers * BLOCK_STEP), 1) * BLOCK_STEP)


@device
def even_step(size: int, limit: int) -> int:
    """A step of at most `limit` that leaves no short remainder."""
    return ceil_div(size, ceil_div(size, limit))


@Job
def matrix_product(
    team: Team,
    left: sig.FloatMatrix,
    right: sig.FloatMatrix,
    left_shift: sig.F64Matrix,
    right_shift: sig.F64Matrix,
    scales: sig.F64Matrix,
    result: sig.FloatMatrix,
    shared: sig.TiedMatrix,
    private: sig.TiedMatrix,
    share: int,
) -> None:
    """result = (left − left_shift)·diag(scales)·(right − right_shift)ᵀ.

    `right` is packed once into `shared`. A task packs `share` rows of `left` into its thread's row
    of `private`.
    """
    A, B, out = view(left), view(right), view(result)
    unscaled = views.constant(1.0, simd.stack(0.0, 1))
    step = even_step(A.cols, DEPTH)
    for k in range(0, A.cols, step):
        team.job[PERMILLE] = 1000 * k // A.cols
        Q = panels(view(shared).data, B.rows, min(step, A.cols - k))
        for task in tasks(team, ceil_div(B.rows, BLOCK)):
            j = task * BLOCK
            pack(part(B, j, k, BLOCK, step), rows_of(Q, j, BLOCK))
            adjust(rows_of(Q, j, BLOCK), view(right_shift), view(scales), j, k)
        for task in tasks(team, ceil_div(A.rows, share)):
            for i in range(task * share, min((task + 1) * share, A.rows), BLOCK):
                block = part(A, i, k, min(BLOCK, (task + 1) * share - i), step)
                P = panels(at(view(private), team.private[THREAD_ID], 0), block.rows, block.cols)
                pack(block, P)
                adjust(P, view(left_shift), unscaled, i, k)
                strip = part(out, i, 0, block.rows, out.cols)
                product(P, Q, strip, 1.0, k > 0, UNBOUNDED, NOTHING)


def matmul(
    A: Array,
    B: Array,
    *,
    a_shift: Array = ZERO,
    b_shift: Array = ZERO,
    scale: Array = ONE,
    dtype: Any = np.float64,
    out: Array | None = None,
) -> Array:
    """(A − a_shift)·diag(scale)·(B − b_shift) for A (M, K) and B (K, N), computed in `dtype`.

    A shift is a contiguous float64 row or column; `scale` is (1, K). Nothing may be empty.
    B is packed for all threads to share, so A should be the taller one.
    """
    (M, depth), N = A.shape, B.shape[1]
    out = np.empty((M, N), dtype) if out is None else out
    flops = 2.0 * M * depth * max(N, 32)
    step, workers = min(depth, DEPTH), pool.count(flops)
    buffers = scratch(N, step, dtype), scratch(min(M, BLOCK), step, dtype, workers)
    # In a short product each thread keeps to one stretch of rows, as it will in the next job.
    if pool.task_count(flops) == workers:
        share = views.round_up(ceil_div(M, workers), cpu.MAX_LANES)
    else:
        share = task_rows(M, workers, BLOCK)
    pool.run(matrix_product, flops, A, B.T, a_shift, b_shift.T, scale, out, *buffers, share)
    return out
