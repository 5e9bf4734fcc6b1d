"""AAᵀ with centring and weights fused in: XᵀX for the primal route, XXᵀ for the dual."""

from typing import Any

import numpy as np

from . import threads
from .cpu import BLOCK, BLOCK_STEP, DEPTH, MAX_LANES
from .jit import inner
from .pack import adjust, pack, pack_entries, panels, rows_of, scratch, unpack, zero_rows
from .product import ONE, ZERO, even_step, product, task_rows, upcoming
from .simd import (
    Pointer,
    aligned,
    keep_compact,
    lanes,
    load_part,
    offset,
    prefetch,
    stack,
    store,
)
from .team import PERMILLE, SEAT, TEAM_SIZE, Team, alone, tasks
from .threads import Job
from .vectors import dot
from .views import Array, View, along, at, ceil_div, part, transposed, view

FEW_LINES = 5
NARROW = 16  # rows whose panels fit in L1 at half the depth
SEPARATE_SUMS = 1 << 22  # entries allowed for the threads' own copies of the result


@inner
def gram_step(rows: int) -> int:
    return DEPTH // 2 if rows <= NARROW else DEPTH


@inner
def _fill_line(source: View, shift: View, scale: View, line: Pointer) -> None:
    """line = (source − shift)·scale, for one row of each."""
    keep_compact()
    strided = source.col_stride not in (0, 1)
    for k in range(source.cols * strided):
        line[k] = source.data[k * source.col_stride]
    for k in range(0, source.cols, lanes(line)):
        count = source.cols - k
        values = load_part(line, k, count, line) if strided else along(source, k, count, line)
        store(line, k, (values - along(shift, k, count, line)) * along(scale, k, count, line))


@inner
def _add_by_lines(
    A: View, extra: View, shift: View, scale: View, add: bool, out: View, room: Pointer
) -> None:
    """The same sums for so few rows that a tile would be mostly empty: a dot product for each."""
    keep_compact()
    zero, depth = stack(A.data, 1), A.cols
    zero[0], stride = 0.0, ceil_div(depth, MAX_LANES) * MAX_LANES
    for i in range(out.rows):
        line, row_shift = offset(room, i * stride), part(shift, i, 0, 1, depth)
        if A.rows <= i < A.rows + extra.rows:
            _fill_line(part(extra, i - A.rows, 0, 1, depth), row_shift, scale, line)
        else:
            source = part(A, i, 0, 1, depth) if i < A.rows else View(zero, 1, depth, 0, 0, 0, 0)
            _fill_line(source, row_shift, scale, line)
        for j in range(i + 1):
            entry = at(out, i, j)
            entry[0] = dot(line, offset(room, j * stride), depth) + (entry[0] if add else 0.0)


@inner
def accumulate_gram(
    team: Team,
    height: int,
    A: View,
    extra: View,
    shift: View,
    scale: View,
    first: int,
    stop: int,
    out: View,
    room: Pointer,
) -> None:
    """Lower triangle of SSᵀ over columns `first` to `stop`, for S = ([A; extra; 0] − shift)·scale.

    S has as many rows as `out`. A shift of −1 makes a row of ones out of the zeros.
    """
    keep_compact()
    n, step = out.rows, even_step(stop - first, gram_step(out.rows))
    if n <= FEW_LINES:
        step = BLOCK_STEP * (DEPTH // 2) // n & -MAX_LANES  # as much as the room holds
        for k in range(first, stop, step):
            for _ in tasks(team, 1):
                depth = min(step, stop - k)
                lines, below = part(A, 0, k, n, depth), part(extra, 0, k, n, depth)
                shifts, scales = part(shift, 0, k, n, depth), part(scale, 0, k, 1, depth)
                _add_by_lines(lines, below, shifts, scales, k > first, out, aligned(room))
        return
    blocks, strips = ceil_div(n, BLOCK), ceil_div(n, height)
    for k in range(first, stop, step):
        P = panels(room, n, min(step, stop - k))
        for task in tasks(team, blocks):
            i = task * BLOCK
            block, row = rows_of(P, i, BLOCK), max(i, A.rows)
            zero_rows(P, row, i + block.rows)
            if i < A.rows:
                pack(part(A, i, k, BLOCK, P.depth), block)
            pack_entries(part(extra, row - A.rows, k, i + BLOCK - row, P.depth), P, row)
            for c in range(0, step * (extra.rows > 0), lanes(extra.data)):
                prefetch(at(extra, 0, k + step + c))
            adjust(block, shift, scale, i, k)
        for task in tasks(team, strips):
            i = (strips - 1 - task) * height  # the longest strips go first
            strip = part(out, i, 0, height, i + height)
            following = upcoming(part(A, i, k + step, height, step))
            product(rows_of(P, i, height), P, strip, 1.0, k > first, i, following)
        if first == 0:
            team.job[PERMILLE] = 1000 * k // stop


@Job
def _gram_matrix(
    team: Team,
    matrix: Array,
    extra: Array,
    shift: Array,
    scale: Array,
    sums: Array,
    buffers: Array,
    workers: int,
) -> None:
    operands = view(matrix), view(extra), view(shift), view(scale)
    n, depth = sums.shape[1], matrix.shape[1]
    parts = len(sums) // n
    if parts == 1:
        height = task_rows(n, workers, BLOCK)
        accumulate_gram(team, height, *operands, 0, depth, view(sums), view(buffers).data)
        return
    room = at(view(buffers), team.own[SEAT], 0)
    for task in tasks(team, parts):
        solo = alone(team.job, stack(team.job, TEAM_SIZE))
        first, stop = task * depth // parts, (task + 1) * depth // parts
        accumulate_gram(solo, n, *operands, first, stop, part(view(sums), task * n, 0, n, n), room)


def gram(
    A: Array,
    extra: Array | None = None,
    *,
    shift: Array = ZERO,
    scale: Array = ONE,
    dtype: Any = np.float64,
) -> Array:
    """SSᵀ in float64, for S = ([A; extra; 0] − shift)·scale. Only its lower triangle is set.

    `shift` is a contiguous row, or a column whose length says how many rows of zeros there are.
    `scale` is a row. Products are taken in `dtype`, and summed in float64 every DEPTH terms.
    """
    extra = ZERO[:0] if extra is None else extra
    n, depth = max(len(A) + len(extra), len(shift)), A.shape[1]
    flops = float(n + 32) ** 2 * depth
    workers = threads.count(flops)
    # A small result is summed in separate parts, so that threads never wait for each other.
    parts = workers * (4 if n <= 128 and workers > 1 else 1)
    if parts * n * n > SEPARATE_SUMS or depth < parts * max(DEPTH, 2 * n):
        parts = 1
    sums = np.zeros((parts * n, n))
    buffers = scratch(n, min(depth, gram_step(n)), dtype, min(parts, workers))
    threads.run(_gram_matrix, flops, A, extra, shift, scale, sums, buffers, workers)
    return sums if parts == 1 else sums.reshape(parts, n, n).sum(axis=0)


@Job
def _mirror(team: Team, matrix: Array, buffers: Array) -> None:
    A = view(matrix)
    strips = ceil_div(A.rows, BLOCK)
    for task in tasks(team, strips):
        j = task * BLOCK
        for i in range(j, A.rows, BLOCK):
            block = part(A, i, j, BLOCK, BLOCK)
            P = panels(at(view(buffers), team.own[SEAT], 0), block.rows, block.cols)
            pack(block, P)
            unpack(P, part(transposed(A), i, j, BLOCK, BLOCK), i - j - 1)


def mirror(A: Array) -> Array:
    """Copy A's lower triangle to its upper one."""
    flops, block = threads.BYTE * 2.0 * A.nbytes, min(len(A), BLOCK)
    threads.run(_mirror, flops, A, scratch(block, block, A.dtype, threads.count(flops)))
    return A
