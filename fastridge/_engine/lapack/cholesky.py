"""Blocked Cholesky in place, on square or one-triangle storage."""

import math
from typing import Any

import numpy as np

from ..blas.gemm import NOTHING, product, task_rows
from ..blas.microkernel import nothing_ahead, tile_products
from ..blas.pack import Panels, pack, panels, row_of, rows_of, scratch_size, unpack
from ..runtime import pool
from ..runtime import signatures as sig
from ..runtime.cpu import BLOCK, DEPTH, TALL, TILE_ROWS, TILE_SIZE, TILE_VECTORS
from ..runtime.jit import device, inline
from ..runtime.pool import Job
from ..runtime.scheduler import PERMILLE, STOP, Team, tasks
from ..runtime.simd import (
    Pointer,
    address,
    keep_compact,
    lanes,
    load,
    load_part,
    muladd,
    offset,
    out_of_line,
    splat,
    stack,
    store,
    total,
    value_bytes,
)
from ..runtime.views import (
    UNBOUNDED,
    Array,
    View,
    at,
    ceil_div,
    has_dense_rows,
    lower_view,
    order,
    part,
    view,
)

NOT_FINITE = -2
# Below this order, moving blocks between distant cores can cost more than sharing them saves.
SHARED_FROM = 200 + 20 * TILE_ROWS


@device
def block_columns(n: int) -> int:
    """Wide blocks make the update efficient, but leave more work to the slower substitution."""
    halves = 3 if n > 5000 else 2 if n > 1500 else 1
    return min(n, halves * DEPTH // 2)


@device
def _eliminate(columns: Pointer, sums: Pointer, corner: Pointer, c: int) -> Any:
    """Column c of a group times its pivot's root, once the columns before it are done."""
    width = lanes(columns)
    left = load(columns, c * width) - load(sums, c * TILE_VECTORS * width)
    for d in range(c):
        left = muladd(load(columns, d * width) * -1.0, corner[d * width + c], left)
    return left


@device
def _solve_group(
    columns: Pointer, sums: Pointer, corner: Pointer, inverses: Pointer, count: int
) -> None:
    """Finish one panel's group of columns. The loops have constant bounds, so they unroll."""
    out_of_line()
    for c in range(TILE_ROWS):
        if c < count:
            left = _eliminate(columns, sums, corner, c)
            store(columns, c * lanes(columns), left * inverses[c])


@device
def _factor_group(
    columns: Pointer, sums: Pointer, corner: Pointer, inverses: Pointer, count: int
) -> int:
    """The same for the panel that holds the pivots. Returns the order of a bad one, or 0."""
    keep_compact()
    width = lanes(columns)
    lane = (address(corner) - address(columns)) // value_bytes(columns)
    for c in range(count):
        left = _eliminate(columns, sums, corner, c)
        store(sums, 0, left)
        pivot = sums[lane + c]
        if not 0 < pivot < math.inf:
            return c + 1
        inverses[c] = math.sqrt(pivot) * (1 / pivot)  # the root and the quotient run side by side
        store(columns, c * width, left * inverses[c])
    return 0


@device
def substitute(L: Panels, B: Panels, factoring: bool) -> int:
    """B = B·L⁻ᵀ, a few columns at a time, each group reduced by one tile product.

    With `factoring`, L and B are the same block and each pivot is found as it is reached, which
    is the Cholesky factorisation. Returns the order of the first bad pivot, or 0.
    """
    keep_compact()
    width = lanes(B.data)
    tile = stack(B.data, TILE_SIZE)
    inverses = stack(B.data, TILE_ROWS)
    span = TILE_VECTORS * width
    for j in range(0, B.depth, TILE_ROWS):
        count, first = min(TILE_ROWS, B.depth - j), j & -width if factoring else 0
        corner = offset(row_of(L, j), j * width)
        for c in range(0 if factoring else count):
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


@inline
def factor_block(A: View, L: Panels) -> int:
    """Factor a diagonal block, and leave a packed copy in L."""
    pack(A, L)
    failed = substitute(L, L, True)
    unpack(L, A, 0)
    return failed


@device
def factor_size(n: int) -> int:
    step = block_columns(n)
    return scratch_size(step, step) + scratch_size(n, step)


@device
def factor(team: Team, workers: int, A: View, work: Pointer) -> None:
    """Overwrite A's lower triangle with L. A bad pivot stops the job, with its order."""
    keep_compact()
    n, step = A.rows, block_columns(A.rows)
    below = offset(work, scratch_size(step, step))
    for k in range(0, n, step):
        size, rest = min(step, n - k), max(n - k - step, 0)
        height = max(task_rows(rest, workers, BLOCK), task_rows(rest, 4 * workers, TALL))
        strips = ceil_div(rest, height)
        L, P = panels(work, size, size), panels(below, n - k, step)  # P is the previous block's
        # The next diagonal block is factored while other threads still apply the update.
        for task in tasks(team, 1 + strips * (k > 0)):
            i, rows = (size + (strips - task) * height, height) if task else (0, size)
            strip = part(A, k + i, k, rows, i + rows)
            if k:
                product(rows_of(P, i, rows), P, strip, -1.0, True, i, NOTHING)
            if task == 0:
                failed = factor_block(strip, L)
                if failed:
                    team.job[STOP] = k + failed
        height = task_rows(rest, workers, BLOCK)
        for task in tasks(team, ceil_div(rest, height)):
            strip = part(A, k + size + task * height, k, height, size)
            block = rows_of(P, task * height, strip.rows)
            pack(strip, block)
            substitute(L, block, False)
            unpack(block, strip, UNBOUNDED)
        left = rest / n
        team.job[PERMILLE] = int(1000 * (1 - left * left * left))


@device
def is_finite(A: View, first: int, step: int) -> bool:
    """Whether some lines of the lower triangle are finite. A has dense rows or columns."""
    keep_compact()
    by_rows, zeros = has_dense_rows(A), splat(0.0, A.data)
    for i in range(first, A.rows, step):
        line, count = (at(A, i, 0), i + 1) if by_rows else (at(A, i, i), A.rows - i)
        for j in range(0, count, lanes(line)):
            zeros = muladd(load_part(line, j, count - j, line), 0.0, zeros)
    return total(zeros) == 0


@Job
def _cholesky_factor(
    team: Team, matrix: sig.TiedMatrix, buffer: sig.TiedMatrix, workers: int, check: bool
) -> None:
    A = lower_view(matrix)
    for task in tasks(team, workers * check):
        if not is_finite(A, task, workers):
            team.job[STOP] = NOT_FINITE
    factor(team, workers, A, view(buffer).data)


def cholesky(A: Array, check: bool = False) -> int:
    """Overwrite the lower triangle with L. Returns the order of the first bad pivot, or 0.

    With `check`, a matrix that is not finite is left as it is, and gives NOT_FINITE.
    """
    n = order(*A.shape)
    flops = n**3 / 3 * (n >= SHARED_FROM)
    buffer = np.empty((1, factor_size(n)), A.dtype)
    return pool.run(_cholesky_factor, flops, A, buffer, pool.count(flops), check)
