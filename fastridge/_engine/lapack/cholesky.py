"""Right-looking blocked Cholesky with look-ahead (LAPACK's potrf), on square or packed storage.

Blocks are packed as for a matrix product, so nearly all flops are the micro-kernel's.
"""

import math
from typing import Any

from ..blas.gemm import NOTHING, product, task_rows
from ..blas.microkernel import nothing_ahead, tile_products
from ..blas.pack import Panels, pack, panels, row_of, rows_of, scratch_size, unpack
from ..runtime import (
    Job,
    Team,
    device,
    pool,
    routine,
    scheduler,
    sig,
    simd,
    tasks,
    unrolled,
    views,
    workspace,
)
from ..runtime.cpu import BLOCK, DEPTH, TALL, TILE_ROWS, TILE_SIZE, TILE_VECTORS
from ..runtime.simd import Pointer, offset, stack
from ..runtime.views import Array, View, at, ceil_div, part, view

NOT_FINITE = -2
# Below this order, moving blocks between distant cores can cost more than sharing them saves.
MIN_THREADED_ORDER = 200 + 20 * TILE_ROWS


@device
def block_columns(n: int) -> int:
    """The block size at order n. Wide blocks speed up the update, but slow the substitution."""
    halves = 3 if n > 5000 else 2 if n > 1500 else 1
    return min(n, halves * DEPTH // 2)


@device
def _eliminate(columns: Pointer, sums: Pointer, corner: Pointer, c: int) -> Any:
    """Column c of a group, less `sums` and the group's earlier columns: not yet scaled."""
    width = simd.lanes(columns)
    left = simd.load(columns, c * width) - simd.load(sums, c * TILE_VECTORS * width)
    for d in range(c):
        left = simd.muladd(simd.load(columns, d * width) * -1.0, corner[d * width + c], left)
    return left


@unrolled
def _solve_group(
    columns: Pointer, sums: Pointer, corner: Pointer, inverses: Pointer, count: int
) -> None:
    """Solve one panel's `count` columns against L's `corner`. Constant loop bounds unroll."""
    for c in range(TILE_ROWS):
        if c < count:
            left = _eliminate(columns, sums, corner, c)
            simd.store(columns, c * simd.lanes(columns), left * inverses[c])


@routine
def _factor_group(
    columns: Pointer, sums: Pointer, corner: Pointer, inverses: Pointer, count: int
) -> int:
    """Factor the panel that holds the pivots. Returns the first bad one, from 1, or 0."""
    width = simd.lanes(columns)
    lane = (simd.address(corner) - simd.address(columns)) // simd.value_bytes(columns)
    for c in range(count):
        left = _eliminate(columns, sums, corner, c)
        simd.store(sums, 0, left)
        pivot = sums[lane + c]
        if not 0 < pivot < math.inf:
            return c + 1
        inverses[c] = math.sqrt(pivot) * (1 / pivot)  # the root and the quotient run side by side
        simd.store(columns, c * width, left * inverses[c])
    return 0


@routine
def substitute(L: Panels, B: Panels, factoring: bool) -> int:
    """B = B·L⁻ᵀ on packed blocks, TILE_ROWS columns at a time, each group by one tile product.

    With `factoring`, L and B are the same block and each pivot is found as it is reached, which is
    the Cholesky factorisation. Returns the first pivot that is not positive, from 1, or 0.
    """
    width = simd.lanes(B.data)
    tile = stack(B.data, TILE_SIZE)
    inverses = stack(B.data, TILE_ROWS)
    span = TILE_VECTORS * width
    for j in range(0, B.depth, TILE_ROWS):
        count, first = min(TILE_ROWS, B.depth - j), j & -width if factoring else 0
        corner = offset(row_of(L, j), j * width)
        if not factoring:
            for c in range(count):
                inverses[c] = 1 / corner[c * width + c]
        for i in range(first, B.rows, span):
            rows = row_of(B, i)
            tile_products(row_of(L, j), rows, B.step, j, B.rows - i, tile, nothing_ahead(corner))
            for v in range(ceil_div(min(span, B.rows - i), width)):
                columns, sums = offset(rows, v * B.step + j * width), offset(tile, v * width)
                if not factoring or i + v > first:
                    _solve_group(columns, sums, corner, inverses, count)
                    continue
                failed = _factor_group(columns, sums, corner, inverses, count)
                if failed:
                    return j + failed
    return 0


@device
def factor_size(n: int) -> int:
    """Values of workspace that `factor` needs at order n."""
    step = block_columns(n)
    return scratch_size(step, step) + scratch_size(n, step)


@routine
def factor(team: Team, workers: int, A: View, work: Pointer) -> None:
    """Overwrite A's lower triangle with L. A bad pivot stops the job: STOP is its row, from 1."""
    n, step = A.rows, block_columns(A.rows)
    below = offset(work, scratch_size(step, step))
    for k in range(0, n, step):
        size, rest = min(step, n - k), max(n - k - step, 0)
        height = max(task_rows(rest, workers, BLOCK), task_rows(rest, 4 * workers, TALL))
        strips = ceil_div(rest, height)
        L, P = panels(work, size, size), panels(below, n - k, step)  # P is the previous block's
        # The next diagonal block is factored while other threads still apply the update.
        for task in tasks(team, 1 + strips if k else 1):
            i, rows = (size + (strips - task) * height, height) if task else (0, size)
            strip = part(A, k + i, k, rows, i + rows)
            if k:
                product(rows_of(P, i, rows), P, strip, -1.0, True, i, NOTHING)
            if task == 0:
                pack(strip, L)
                failed = substitute(L, L, True)
                unpack(L, strip, 0)
                if failed:
                    team.job[scheduler.STOP] = k + failed
        height = task_rows(rest, workers, BLOCK)
        for task in tasks(team, ceil_div(rest, height)):
            strip = part(A, k + size + task * height, k, height, size)
            block = rows_of(P, task * height, strip.rows)
            pack(strip, block)
            substitute(L, block, False)
            unpack(block, strip, views.UNBOUNDED)
        left = rest / n
        team.job[scheduler.PERMILLE] = int(1000 * (1 - left * left * left))


@routine
def _is_finite(A: View, first: int, step: int) -> bool:
    """Whether every `step`-th row, or column, of the lower triangle is finite, from `first` on."""
    by_rows, zeros = views.has_dense_rows(A), simd.splat(0.0, A.data)
    for i in range(first, A.rows, step):
        line, count = (at(A, i, 0), i + 1) if by_rows else (at(A, i, i), A.rows - i)
        for j in range(0, count, simd.lanes(line)):
            zeros = simd.muladd(simd.load_part(line, j, count - j, line), 0.0, zeros)
    return simd.total(zeros) == 0


@Job
def _cholesky_factor(
    team: Team, matrix: sig.TiedMatrix, buffer: sig.TiedMatrix, workers: int, check: bool
) -> None:
    A = views.lower_view(matrix)
    for task in tasks(team, workers if check else 0):
        if not _is_finite(A, task, workers):
            team.job[scheduler.STOP] = NOT_FINITE
    factor(team, workers, A, view(buffer).data)


def factor_flops(n: int) -> float:
    """The work that threads can share."""
    return n**3 / 3 if n >= MIN_THREADED_ORDER else 0.0


def cholesky(A: Array, check: bool = False) -> int:
    """Overwrite A's lower triangle with L. Returns the first bad pivot's row, from 1, or 0.

    With `check`, a matrix that is not finite is left as it is, and gives NOT_FINITE.
    """
    n = views.order(*A.shape)
    flops = factor_flops(n)
    buffer = workspace.empty((1, factor_size(n)), A.dtype)
    return pool.run(_cholesky_factor, flops, A, buffer, pool.count(flops), check)
