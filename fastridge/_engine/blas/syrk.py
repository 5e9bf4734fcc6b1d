"""AAᵀ with centring and weights fused in: XᵀX for the primal route, XXᵀ for the dual."""

from typing import Any, NamedTuple

import numpy as np

from ..runtime import pool
from ..runtime import signatures as sig
from ..runtime.cpu import BLOCK, BLOCK_STEP, DEPTH, LINE_BYTES, MAX_LANES
from ..runtime.jit import device, inline
from ..runtime.pool import UNEVEN, Job
from ..runtime.scheduler import PERMILLE, TEAM_SIZE, THREAD_ID, Team, alone, tasks
from ..runtime.simd import (
    Pointer,
    aligned,
    keep_compact,
    lanes,
    load,
    load_part,
    offset,
    out_of_line,
    pointer_to,
    prefetch,
    recast,
    root,
    stack,
    store,
    store_part,
    transpose_square,
)
from ..runtime.views import (
    Array,
    View,
    along,
    at,
    ceil_div,
    dense,
    has_dense_rows,
    part,
    round_up,
    view,
)
from .gemm import ONE, ZERO, even_step, product, task_rows, upcoming
from .level1 import axpy, dot
from .pack import SQUARE, adjust, pack, pack_entries, panels, rows_of, scratch_size, zero_rows

FEW_LINES, FEW_DENSE_LINES = 6, 11  # rows that go without a tile, if they are strided and if not
LINE, LINES = 2 * DEPTH, 12 * DEPTH  # values at a time of one such row, and of all
NARROW = 16  # rows whose panels fit in L1 at half the depth
SEPARATE_SUMS = 1 << 22  # entries allowed for the threads' own copies of the result
STRIP = 32  # rows in a task that only moves values
NO_ROWS = ZERO[:0]


@device
def _step(rows: int) -> int:
    return DEPTH // 2 if rows <= NARROW else DEPTH


@device
def _fill_line(source: View, shift: View, scale: View, line: Pointer) -> None:
    """line = (source − shift)·scale, for one row of each."""
    out_of_line()
    strided = source.col_stride not in (0, 1)
    for k in range(source.cols * strided):
        line[k] = source.data[k * source.col_stride]
    for k in range(0, source.cols, lanes(line)):
        count = source.cols - k
        values = load_part(line, k, count, line) if strided else along(source, k, count, line)
        store(line, k, (values - along(shift, k, count, line)) * along(scale, k, count, line))


@device
def _roots(weights: View, k: int, count: int, out: Pointer) -> View:
    """The roots of some of a row of weights, or of the one weight that all columns have."""
    keep_compact()
    count = count if weights.col_stride else 1
    for j in range(0, count, lanes(out)):
        store(out, j, root(load_part(at(weights, 0, k), j, count - j, out)))
    return dense(out, 1, count)


@device
def _add_by_lines(
    A: View, extra: View, shift: View, scale: View, add: bool, out: View, work: Pointer
) -> None:
    """The same sums for so few rows that a tile would be mostly empty: a dot product for each."""
    keep_compact()
    zero, depth = stack(A.data, 1), A.cols
    zero[0] = 0.0
    stride = round_up(depth, MAX_LANES)
    for i in range(out.rows):
        line, row_shift = offset(work, i * stride), part(shift, i, 0, 1, depth)
        if A.rows <= i < A.rows + extra.rows:
            _fill_line(part(extra, i - A.rows, 0, 1, depth), row_shift, scale, line)
        else:
            source = part(A, i, 0, 1, depth) if i < A.rows else View(zero, 1, depth, 0, 0, 0, 0)
            _fill_line(source, row_shift, scale, line)
        for j in range(i + 1):
            entry = at(out, i, j)
            entry[0] = dot(line, offset(work, j * stride), depth) + (entry[0] if add else 0.0)


class Factors(NamedTuple):
    """S = ([A; extra; 0] − shift)·√weights, with as many rows of zeros as the result calls for.

    `shift` is a row or a column, where −1 makes ones out of the zeros. `weights` is a row.
    """

    A: View
    extra: View
    shift: View
    weights: View


@device
def _accumulate(
    team: Team, height: int, S: Factors, first: int, stop: int, out: View, work: Pointer
) -> None:
    """The lower triangle of SSᵀ over columns `first` to `stop`."""
    keep_compact()
    A, extra, shift, weights = S
    n, roots = out.rows, stack(out.data, LINE)
    by_lines = n <= min(BLOCK_STEP, FEW_DENSE_LINES if has_dense_rows(A) else FEW_LINES)
    most = min(LINE, min(LINES, BLOCK_STEP * _step(n)) // n & -MAX_LANES)
    step = most if by_lines else even_step(stop - first, _step(n))
    for k in range(first, stop, step):
        depth = min(step, stop - k)
        scale = _roots(weights, k, depth, roots)
        shifts = part(shift, 0, k, n, depth)
        if by_lines:
            for _ in tasks(team, 1):
                lines, below = part(A, 0, k, n, depth), part(extra, 0, k, n, depth)
                _add_by_lines(lines, below, shifts, scale, k > first, out, aligned(work))
            continue
        P, strips = panels(work, n, depth), ceil_div(n, height)
        for task in tasks(team, ceil_div(n, BLOCK)):
            i = task * BLOCK
            block, row = rows_of(P, i, BLOCK), max(i, A.rows)
            zero_rows(P, row, i + block.rows)
            if i < A.rows:
                pack(part(A, i, k, BLOCK, depth), block)
            pack_entries(part(extra, row - A.rows, k, i + BLOCK - row, depth), P, row)
            for c in range(0, step * (extra.rows > 0), lanes(extra.data)):
                prefetch(at(extra, 0, k + step + c))
            adjust(block, shifts, scale, i, 0)
        for task in tasks(team, strips):
            i = (strips - 1 - task) * height  # the longest strips go first
            strip = part(out, i, 0, height, i + height)
            following = upcoming(part(A, i, k + step, height, step))
            product(rows_of(P, i, height), P, strip, 1.0, k > first, i, following)
        if first == 0:
            team.job[PERMILLE] = 1000 * k // stop


@device
def _parts(n: int, depth: int, workers: int) -> int:
    """A small result is summed in separate parts, so that threads never wait for each other."""
    if workers == 1:
        return 1
    long = n <= 128 and (n + 32) * (n + 32) * depth > workers * UNEVEN
    parts = 4 * workers if long else workers
    return 1 if parts * n * n > SEPARATE_SUMS or depth < parts * max(64, 2 * n) else parts


@device
def gram_size(n: int, depth: int, workers: int) -> int:
    """The room that `shared_gram` needs, in values of either dtype."""
    parts, private = _parts(n, depth, workers), scratch_size(n, min(depth, _step(n)))
    return private if parts == 1 else workers * private + 2 * parts * n * n + LINE_BYTES


@inline
def shared_gram(team: Team, workers: int, S: Factors, out: View, work: Pointer) -> None:
    """The lower triangle of SSᵀ. Products are taken in the dtype of `work`."""
    n, depth = out.rows, S.A.cols
    parts, private = _parts(n, depth, workers), scratch_size(n, min(depth, _step(n)))
    if parts == 1:
        _accumulate(
            team, n if workers == 1 else task_rows(n, workers, BLOCK), S, 0, depth, out, work
        )
        return
    sums = dense(recast(aligned(offset(work, workers * private)), out.data), parts * n, n)
    for task in tasks(team, parts):
        solo = alone(team.job, stack(team.job, TEAM_SIZE))
        first, stop = task * depth // parts, (task + 1) * depth // parts
        target = part(sums, task * n, 0, n, n) if task else out
        _accumulate(
            solo, n, S, first, stop, target, offset(work, team.private[THREAD_ID] * private)
        )
    for task in tasks(team, ceil_div(n, STRIP)):
        for p in range(1, parts):
            for i in range(task * STRIP, min(n, (task + 1) * STRIP)):
                axpy(1.0, at(sums, p * n + i, 0), at(out, i, 0), i + 1)


def gram_flops(n: int, depth: int) -> float:
    return float(n + 24) ** 2 * depth


@Job
def gram_matrix(
    team: Team,
    matrix: sig.FloatMatrix,
    extra: sig.FloatMatrix,
    shift: sig.F64Matrix,
    weights: sig.FloatMatrix,
    out: sig.F64Matrix,
    work: sig.FloatVector,
    workers: int,
) -> None:
    S = Factors(view(matrix), view(extra), view(shift), view(weights))
    shared_gram(team, workers, S, view(out), pointer_to(work))


def gram(
    A: Array,
    extra: Array = NO_ROWS,
    *,
    shift: Array = ZERO,
    weights: Array = ONE,
    dtype: Any = np.float64,
) -> Array:
    """SSᵀ in float64, for the `Factors` given. Only its lower triangle is set.

    `shift` and `weights` are contiguous. A column of shifts says how many rows of zeros there are.
    Products are taken in `dtype`, and summed in float64 every DEPTH terms.
    """
    n, depth = max(len(A) + len(extra), len(shift)), A.shape[1]
    flops = gram_flops(n, depth)
    workers = pool.count(flops)
    out, work = np.zeros((n, n)), np.empty(gram_size(n, depth, workers), dtype)
    pool.run(gram_matrix, flops, A, extra, shift, weights, out, work, workers)
    return out


@device
def mirror_lower(team: Team, A: View) -> None:
    keep_compact()
    width, square = lanes(A.data), stack(A.data, SQUARE)
    for task in tasks(team, ceil_div(A.rows, STRIP)):
        for i in range(task * STRIP, A.rows, width):
            rows = min(width, A.rows - i)
            for j in range(task * STRIP, min((task + 1) * STRIP, i + 1), width):
                transpose_square(at(A, i, j), A.row_stride, 0, rows, A.cols - j, square)
                for r in range(min(width, A.rows - j)):
                    store_part(
                        at(A, j + r, i), 0, load(square, r * width), max(j + r + 1 - i, 0), rows
                    )


@Job
def _mirror(team: Team, matrix: sig.FloatMatrix) -> None:
    mirror_lower(team, view(matrix))


def mirror(A: Array) -> Array:
    """Copy A's lower triangle to its upper one. Its rows are dense."""
    pool.run(_mirror, pool.BYTE * 2.0 * A.nbytes, A)
    return A
