"""The symmetric product AAᵀ, with centring and weights fused into the packing.

It makes XᵀX for the primal route and XXᵀ for the dual. One packed copy serves as both operands.
"""

from typing import Any, NamedTuple

import numpy as np

from ..runtime import (
    Job,
    Team,
    device,
    pool,
    routine,
    sig,
    simd,
    tasks,
    unrolled,
    views,
    workspace,
)
from ..runtime.cpu import BLOCK, BLOCK_STEP, COPY_ROWS, DEPTH, LINE_BYTES, MAX_LANES, SQUARE
from ..runtime.scheduler import PERMILLE, TEAM_SIZE, THREAD_ID, alone
from ..runtime.simd import Pointer, lanes, load_part, offset, store_part
from ..runtime.views import Array, View, at, ceil_div, has_dense_rows, part, view
from .gemm import ONE, ZERO, even_step, product, task_rows, upcoming
from .level1 import axpy, dot
from .pack import adjust, pack, pack_entries, panels, rows_of, scratch_size, zero_rows

MAX_STRIDED_DOT_ROWS, MAX_DENSE_DOT_ROWS = 6, 11  # up to here dot products beat a tile
DOT_DEPTH, DOT_VALUES = 2 * DEPTH, 12 * DEPTH  # values at a time of one such row, and of all
NARROW = 16  # rows whose panels fit in L1 at half the depth
MAX_PARTIAL_SUMS = 1 << 22  # entries in all the threads' own copies of the result
NO_ROWS = ZERO[:0]


@device
def _max_depth(rows: int) -> int:
    return DEPTH // 2 if rows <= NARROW else DEPTH


@unrolled
def _fill_line(source: View, shift: View, scale: View, line: Pointer) -> None:
    """line = (source − shift)·scale, for one row of each."""
    strided = source.col_stride not in (0, 1)
    if strided:
        for k in range(source.cols):
            line[k] = source.data[k * source.col_stride]
    for k in range(0, source.cols, lanes(line)):
        count = source.cols - k
        values = load_part(line, k, count, line) if strided else views.along(source, k, count, line)
        simd.store(
            line,
            k,
            (values - views.along(shift, k, count, line)) * views.along(scale, k, count, line),
        )


@routine
def _roots(weights: View, k: int, count: int, out: Pointer) -> View:
    """√weights for `count` columns from k, as a row in `out`. A single weight broadcasts."""
    count = count if weights.col_stride else 1
    for j in range(0, count, lanes(out)):
        simd.store(out, j, simd.root(load_part(at(weights, 0, k), j, count - j, out)))
    return views.dense(out, 1, count)


@routine
def _add_by_dots(
    A: View, extra: View, shift: View, scale: View, add: bool, out: View, work: Pointer
) -> None:
    """As `_accumulate`, by a dot product for each entry: a tile would be mostly empty."""
    zero, depth = simd.stack(A.data, 1), A.cols
    zero[0] = 0.0
    stride = views.round_up(depth, MAX_LANES)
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


@routine
def _accumulate(
    team: Team, height: int, S: Factors, first: int, stop: int, out: View, work: Pointer
) -> None:
    """The lower triangle of SSᵀ over columns `first` to `stop`, in tasks of `height` rows."""
    A, extra, shift, weights = S
    n, roots = out.rows, simd.stack(out.data, DOT_DEPTH)
    dot_rows = MAX_DENSE_DOT_ROWS if has_dense_rows(A) else MAX_STRIDED_DOT_ROWS
    by_dots = n <= min(BLOCK_STEP, dot_rows)
    most = min(DOT_DEPTH, min(DOT_VALUES, BLOCK_STEP * _max_depth(n)) // n & -MAX_LANES)
    step = most if by_dots else even_step(stop - first, _max_depth(n))
    for k in range(first, stop, step):
        depth = min(step, stop - k)
        scale = _roots(weights, k, depth, roots)
        shifts = part(shift, 0, k, n, depth)
        if by_dots:
            for _ in tasks(team, 1):
                lines, below = part(A, 0, k, n, depth), part(extra, 0, k, n, depth)
                _add_by_dots(lines, below, shifts, scale, k > first, out, simd.aligned(work))
            continue
        P, strips = panels(work, n, depth), ceil_div(n, height)
        for task in tasks(team, ceil_div(n, BLOCK)):
            i = task * BLOCK
            block, row = rows_of(P, i, BLOCK), max(i, A.rows)
            zero_rows(P, row, i + block.rows)
            if i < A.rows:
                pack(part(A, i, k, BLOCK, depth), block)
            pack_entries(part(extra, row - A.rows, k, i + BLOCK - row, depth), P, row)
            if extra.rows > 0:
                for c in range(0, step, lanes(extra.data)):
                    simd.prefetch(at(extra, 0, k + step + c))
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
    """How many parts to split the depth into. Threads with sums of their own never wait."""
    if workers == 1:
        return 1
    long = n <= 128 and (n + 32) * (n + 32) * depth > workers * pool.IMBALANCE_FLOPS
    parts = 4 * workers if long else workers
    return 1 if parts * n * n > MAX_PARTIAL_SUMS or depth < parts * max(64, 2 * n) else parts


@device
def gram_size(n: int, depth: int, workers: int) -> int:
    """The workspace that `shared_gram` needs, in values of either dtype."""
    parts, private = _parts(n, depth, workers), scratch_size(n, min(depth, _max_depth(n)))
    return private if parts == 1 else workers * private + 2 * parts * n * n + LINE_BYTES


@device
def shared_gram(team: Team, workers: int, S: Factors, out: View, work: Pointer) -> None:
    """The lower triangle of SSᵀ. Products are taken in the dtype of `work`."""
    n, depth = out.rows, S.A.cols
    parts, private = _parts(n, depth, workers), scratch_size(n, min(depth, _max_depth(n)))
    if parts == 1:
        height = n if workers == 1 else task_rows(n, workers, BLOCK)
        _accumulate(team, height, S, 0, depth, out, work)
        return
    sums = views.dense(
        simd.recast(simd.aligned(offset(work, workers * private)), out.data), parts * n, n
    )
    for task in tasks(team, parts):
        solo = alone(team.job, simd.stack(team.job, TEAM_SIZE))
        first, stop = task * depth // parts, (task + 1) * depth // parts
        target = part(sums, task * n, 0, n, n) if task else out
        own_work = offset(work, team.private[THREAD_ID] * private)
        _accumulate(solo, n, S, first, stop, target, own_work)
    for task in tasks(team, ceil_div(n, COPY_ROWS)):
        for p in range(1, parts):
            for i in range(task * COPY_ROWS, min(n, (task + 1) * COPY_ROWS)):
                axpy(1.0, at(sums, p * n + i, 0), at(out, i, 0), i + 1)


def gram_flops(n: int, depth: int) -> float:
    """The cost of an (n, depth) product, with an allowance for packing and for edge tiles."""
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
    shared_gram(team, workers, S, view(out), simd.pointer_to(work))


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
    out = np.zeros((n, n))
    work = workspace.empty(gram_size(n, depth, workers), dtype)
    pool.run(gram_matrix, flops, A, extra, shift, weights, out, work, workers)
    return out


@routine
def mirror_lower(team: Team, A: View) -> None:
    """Copy A's lower triangle to its upper one, by transposes in registers."""
    width, square = lanes(A.data), simd.stack(A.data, SQUARE)
    for task in tasks(team, ceil_div(A.rows, COPY_ROWS)):
        for i in range(task * COPY_ROWS, A.rows, width):
            rows = min(width, A.rows - i)
            for j in range(task * COPY_ROWS, min((task + 1) * COPY_ROWS, i + 1), width):
                simd.transpose_square(at(A, i, j), A.row_stride, 0, rows, A.cols - j, square)
                for r in range(min(width, A.rows - j)):
                    first = max(j + r + 1 - i, 0)
                    store_part(at(A, j + r, i), 0, simd.load(square, r * width), first, rows)


@Job
def _mirror(team: Team, matrix: sig.FloatMatrix) -> None:
    mirror_lower(team, view(matrix))


def mirror(A: Array) -> Array:
    """Copy A's lower triangle to its upper one. Its rows are dense."""
    pool.run(_mirror, pool.BYTE * 2.0 * A.nbytes, A)
    return A
