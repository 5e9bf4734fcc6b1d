"""Each column's weighted sum and sum of squares about a shift, in one pass."""

import math

import numpy as np

from ..blas.level1 import fill
from ..runtime import Job, Team, pool, routine, sig, simd, tasks
from ..runtime.cpu import PREFETCH_VALUES, STREAMS
from ..runtime.simd import Pointer, offset, pointer_to
from ..runtime.views import Array, View, at, ceil_div, dense, has_dense_rows, part, view

TASK_COLUMNS = 512  # whose sums stay in L1
TASK_SUMS = 2 * TASK_COLUMNS


@routine
def _down_columns(X: View, shift: Pointer, weights: Pointer, out: View) -> None:
    """Set `out` (2, D) to the sums and the squares, for an X with contiguous columns."""
    for j in range(X.cols):
        x = at(X, 0, j)
        sums = squares = simd.splat(0.0, shift)
        for i in range(0, X.rows, simd.lanes(shift)):
            simd.prefetch(offset(x, i + PREFETCH_VALUES))
            value = simd.load_part(x, i, X.rows - i, shift) - shift[j]
            weighted = value * simd.load_part(weights, i, X.rows - i, shift)
            sums, squares = sums + weighted, simd.muladd(weighted, value, squares)
        out.data[j], out.data[out.row_stride + j] = simd.total(sums), simd.total(squares)


@routine
def _along_rows(X: View, shift: Pointer, weights: Pointer, out: View) -> None:
    """Add the sums and the squares to `out` (2, D), for an X with contiguous rows."""
    second = offset(out.data, out.row_stride)
    for first in range(0, X.rows, STREAMS):
        for j in range(0, X.cols, simd.lanes(shift)):
            count = X.cols - j
            sums = simd.load_part(out.data, j, count, shift)
            squares = simd.load_part(second, j, count, shift)
            centre = simd.load_part(shift, j, count, shift)
            for i in range(first, min(first + STREAMS, X.rows)):
                simd.prefetch(offset(X.data, i * X.row_stride + j + PREFETCH_VALUES // STREAMS))
                value = simd.load_part(X.data, i * X.row_stride + j, count, shift) - centre
                weighted = value * weights[i]
                sums, squares = sums + weighted, simd.muladd(weighted, value, squares)
            simd.store_part(out.data, j, sums, 0, count)
            simd.store_part(second, j, squares, 0, count)


@Job
def _column_sums(
    team: Team,
    matrix: sig.FloatMatrix,
    shifts: sig.F64Vector,
    weights: sig.FloatVector,
    sums: sig.F64Matrix,
) -> None:
    """Tasks share the rows, with two rows of `sums` each, or else the contiguous columns."""
    X, parts = view(matrix), len(sums) // 2
    by_rows = X.cols > 1 and has_dense_rows(X)
    for task in tasks(team, parts):
        size = X.rows if by_rows else X.cols
        first, stop = task * size // parts, (task + 1) * size // parts
        shift, weight = pointer_to(shifts), pointer_to(weights)
        if by_rows:
            out = part(view(sums), 2 * task, 0, 2, X.cols)
            _along_rows(part(X, first, 0, stop - first, X.cols), shift, offset(weight, first), out)
        else:
            out = part(view(sums), 0, first, 2, X.cols)
            _down_columns(
                part(X, 0, first, X.rows, stop - first), offset(shift, first), weight, out
            )


def column_sums(X: Array, shift: Array, weights: Array) -> Array:
    """Σ weights·(x − shift) and Σ weights·(x − shift)² as (2, D). X is contiguous on one axis."""
    flops = pool.BYTE * X.nbytes
    parts = pool.task_count(flops)
    sums = np.zeros((2 * parts, X.shape[1]))
    pool.run(_column_sums, flops, X, shift, weights, sums)
    return sums if parts == 1 else sums.reshape(parts, 2, -1).sum(axis=0)


@routine
def find_spreads(
    team: Team, X: View, shift: Pointer, weights: Pointer, centred: bool, out: Pointer
) -> None:
    """Each column's weighted root mean square: about its mean if `centred`, or else its shift."""
    sums, total = simd.stack(out, TASK_SUMS), 0.0
    for i in range(X.rows):
        total += weights[i]
    for task in tasks(team, ceil_div(X.cols, TASK_COLUMNS)):
        first = task * TASK_COLUMNS
        some = part(X, 0, first, X.rows, TASK_COLUMNS)
        fill(0.0, sums, TASK_SUMS)
        if X.cols > 1 and has_dense_rows(X):
            _along_rows(some, offset(shift, first), weights, dense(sums, 2, TASK_COLUMNS))
        else:
            _down_columns(some, offset(shift, first), weights, dense(sums, 2, TASK_COLUMNS))
        for j in range(some.cols):
            mean = sums[j] / total if centred else 0.0
            out[first + j] = math.sqrt(max(sums[TASK_COLUMNS + j] / total - mean * mean, 0.0))


@Job
def _spreads(
    team: Team,
    X: sig.FloatMatrix,
    shift: sig.F64Vector,
    weights: sig.F64Vector,
    centred: bool,
    out: sig.F64Vector,
) -> None:
    find_spreads(team, view(X), pointer_to(shift), pointer_to(weights), centred, pointer_to(out))


def column_spreads(X: Array, shift: Array, weights: Array, centred: bool) -> Array:
    """(D,) from `find_spreads`, for a wide X. The shift is near the mean, or 0 if not `centred`."""
    out = np.empty(X.shape[1])
    pool.run(_spreads, pool.BYTE * X.nbytes, X, shift, weights, centred, out)
    return out
