"""Matrix times vector, straight from memory, in float64 or in double-double.

A vector is one row, or two for double-double. The shift is ignored in double-double.
"""

import math

import numpy as np

from ..runtime import (
    Entry,
    Job,
    Team,
    device,
    pool,
    sig,
    simd,
    tasks,
    unrolled,
    views,
)
from ..runtime.cpu import CACHED_VALUES, L1_VALUES, MAX_LANES, PREFETCH_VALUES, STREAMS
from ..runtime.simd import Pointer, lanes, load_part, offset
from ..runtime.views import Array, View, at, ceil_div, has_dense_rows, part, view
from . import gemm, level1
from .compensated import add_exactly, exact_total, sum_of_parts


@device
def dots(A: View, v: Pointer, intercept: float, out: Pointer) -> None:
    """out = A·v + intercept, for dense rows that are in cache."""
    for i in range(0, A.rows - 3, 4):
        for r, value in enumerate(level1.dot4(views.four_rows(A, i), v, A.cols)):
            out[i + r] = value + intercept
    for i in range(A.rows & -4, A.rows):
        out[i] = level1.dot(at(A, i, 0), v, A.cols) + intercept


@unrolled
def _by_rows(A: View, shift: View, v: View, out: View) -> None:
    """out = (A − shift)·v, as a dot product for each of A's dense rows."""
    work, zero = simd.stack(v.data, MAX_LANES), simd.splat(0.0, v.data)
    for i in range(A.rows):
        row, high, low = offset(A.data, i * A.row_stride), zero, zero
        row_shift = part(shift, i, 0, 1, 1)
        for j in range(0, A.cols, lanes(work)):
            count = A.cols - j
            simd.prefetch(offset(row, j + PREFETCH_VALUES))
            x, factor = load_part(row, j, count, work), load_part(v.data, j, count, work)
            if v.rows == 2:
                rest = load_part(v.data, v.row_stride + j, count, work)
                high, low = add_exactly(high, low, x, factor, rest)
            else:  # the sums take turns, which halves the chain of dependent additions
                high, low = (
                    low,
                    simd.muladd(x - views.along(row_shift, j, count, work), factor, high),
                )
        if v.rows == 2:
            out.data[i], out.data[out.row_stride + i] = exact_total(high, low, work)
        else:
            out.data[i] = simd.total(high + low)


@unrolled
def _by_columns(A: View, shift: View, v: View, out: View) -> None:
    """out += (A − shift)·v, as a sum of A's dense columns, STREAMS at a time."""
    lows, zero = offset(out.data, out.row_stride), simd.splat(0.0, out.data)
    for first in range(0, A.cols, STREAMS):
        streams, factors = min(STREAMS, A.cols - first), offset(v.data, first)
        shifts = offset(shift.data, first * shift.col_stride)
        for i in range(0, A.rows, lanes(lows)):
            count, column = A.rows - i, offset(A.data, first * A.col_stride + i)
            high, low = simd.load(out.data, i), simd.load(lows, i)
            row_shifts = zero + shifts[0]
            if shift.row_stride:
                row_shifts = load_part(shift.data, i, count, lows)
            for j in range(streams):
                simd.prefetch(offset(column, PREFETCH_VALUES // STREAMS))
                x, column = load_part(column, 0, count, lows), offset(column, A.col_stride)
                if v.rows == 2:
                    high, low = add_exactly(high, low, x, factors[j], factors[v.row_stride + j])
                elif shift.col_stride:
                    high = simd.muladd(x - shifts[j], factors[j], high)
                else:
                    high = simd.muladd(x - row_shifts, factors[j], high)
            simd.store(lows, i, low)
            simd.store(out.data, i, high)  # last: without a low row, both are the same place


@device
def multiply(A: View, shift: View, v: View, out: View, by_rows: bool) -> None:
    """out = (A − shift)·v. The rows of `out` are padded to whole vectors."""
    if by_rows:
        _by_rows(A, shift, v, out)
        return
    for c in range(0, out.cols, lanes(out.data)):
        simd.store(out.data, c, simd.splat(0.0, out.data))
        simd.store(out.data, out.row_stride + c, simd.splat(0.0, out.data))
    _by_columns(A, shift, v, out)


@Job
def _matrix_times_vector(
    team: Team,
    matrix: sig.FloatMatrix,
    shifts: sig.F64Matrix,
    vector: sig.F64Matrix,
    sums: sig.F64Matrix,
    height: int,
) -> None:
    """A task takes `height` rows and a part of the columns. `sums` has a vector for each part."""
    A, v = view(matrix), view(vector)
    parts = len(sums) // v.rows
    by_rows = A.cols > 1 and has_dense_rows(A)
    is_unshifted = v.rows == 1 and shifts.size == 1 and shifts[0, 0] == 0
    for task in tasks(team, parts * ceil_div(A.rows, height)):
        i, p = task // parts * height, task % parts
        j, stop = p * A.cols // parts, (p + 1) * A.cols // parts
        out = part(view(sums), p * v.rows, i, v.rows, height)
        out = View(out.data, out.rows, out.cols, out.row_stride * (v.rows - 1), 1, 0, 0)
        block, piece = part(A, i, j, height, stop - j), part(v, 0, j, v.rows, stop - j)
        shift = part(view(shifts), i, j, 1, 1)
        if by_rows and is_unshifted and A.rows * A.cols <= CACHED_VALUES:
            dots(block, piece.data, 0.0, out.data)
        else:
            multiply(block, shift, piece, out, by_rows)


def _product(A: Array, v: Array, shift: Array) -> Array:
    M, depth = A.shape
    if depth == 1:  # a single column need not be dense
        A = np.ascontiguousarray(A)
    flops = pool.BYTE * A.nbytes * len(v) ** 2
    wanted = pool.task_count(flops)
    height = L1_VALUES
    if A.strides[1] == A.itemsize and depth > 1:  # whole rows make the longest runs
        height = min(L1_VALUES, ceil_div(M, wanted))
    parts = min(ceil_div(wanted, ceil_div(M, height)), depth)
    sums = np.empty((parts * len(v), views.round_up(M, MAX_LANES)))
    pool.run(_matrix_times_vector, flops, A, shift, v, sums, height)
    return sum_of_parts(sums[:, :M], len(v))


def matvec(A: Array, v: Array, shift: Array = gemm.ZERO) -> Array:
    """(A − shift)·v, for A (M, K) and a contiguous float64 v. `shift` is (M, 1) or (1, K)."""
    return _product(A, v[None], shift)[0]


def exact_matvec(A: Array, v: Array) -> Array:
    """A·v in double-double as (2, M), for A (M, K), and v (2, K) with dense rows."""
    return _product(A, v, gemm.ZERO)


@Entry
def few_predictions(
    data: sig.FloatMatrix, coef: sig.F64Array, intercept: float, out: sig.F64Vector
) -> bool:
    """out = X·w + b. Returns False if X's rows or w are strided, or a result is not finite."""
    X, w, values = view(data), view(coef), simd.pointer_to(out)
    if not (has_dense_rows(X) and has_dense_rows(views.transposed(w))):
        return False
    dots(X, w.data, intercept, values)
    return level1.dot(values, values, X.rows) < math.inf
