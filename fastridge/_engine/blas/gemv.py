"""Matrix times vector, straight from memory, in float64 or in double-double.

A double-double vector is two rows, high and low, whose exact sum is its value.
"""

import math
from functools import reduce
from typing import Any

import numpy as np

from ..runtime import pool
from ..runtime import signatures as sig
from ..runtime.cpu import MAX_LANES
from ..runtime.jit import Entry, device
from ..runtime.pool import Job
from ..runtime.scheduler import Team, tasks
from ..runtime.simd import (
    Pointer,
    Vector,
    lanes,
    load,
    load_part,
    muladd,
    offset,
    out_of_line,
    pointer_to,
    prefetch,
    product_error,
    splat,
    stack,
    store,
    store_part,
    total,
)
from ..runtime.views import (
    Array,
    View,
    along,
    at,
    ceil_div,
    four_rows,
    has_dense_rows,
    part,
    transposed,
    view,
)
from .gemm import ZERO
from .level1 import dot, dot4

STREAMS = 8  # columns read side by side; more would defeat the hardware prefetcher
AHEAD = 2048  # values to prefetch: masked loads do not train the hardware prefetcher
CACHED = 1 << 19  # values that are likely to be in cache, where prefetching only costs
CHUNK = 2048  # results in a task: they stay in L1


@device
def two_sum(a: Any, b: Any) -> tuple[Any, Any]:
    """a + b, and what rounding took from it."""
    high = a + b
    b_part = high - a
    return high, (a - (high - b_part)) + (b - b_part)


@device
def add_exactly(high: Vector, low: Vector, x: Vector, v: Any, v_low: Any) -> tuple[Vector, Vector]:
    """(high, low) + x·(v, v_low)"""
    product = x * v
    high, lost = two_sum(high, product)
    return high, low + (lost + muladd(x, v_low, product_error(x, v, product)))


@device
def exact_total(high: Vector, low: Vector, work: Pointer) -> tuple[float, float]:
    """The double-double sum of the lanes. `work` holds one vector."""
    store(work, 0, high)
    value, rest = work[0], total(low)
    for lane in range(1, lanes(work)):
        value, lost = two_sum(value, work[lane])
        rest += lost
    return value, rest


@device
def _dots(A: View, v: Pointer, level: float, out: Pointer) -> None:
    """out = A·v + level, for dense rows that are in cache."""
    for i in range(0, A.rows - 3, 4):
        for r, value in enumerate(dot4(four_rows(A, i), v, A.cols)):
            out[i + r] = value + level
    for i in range(A.rows & -4, A.rows):
        out[i] = dot(at(A, i, 0), v, A.cols) + level


@device
def _by_rows(A: View, shift: View, v: View, out: View) -> None:
    out_of_line()
    work, zero = stack(v.data, MAX_LANES), splat(0.0, v.data)
    for i in range(A.rows):
        row, high, low = offset(A.data, i * A.row_stride), zero, zero
        row_shift = part(shift, i, 0, 1, 1)
        for j in range(0, A.cols, lanes(work)):
            count = A.cols - j
            prefetch(offset(row, j + AHEAD))
            x, factor = load_part(row, j, count, work), load_part(v.data, j, count, work)
            if v.rows == 2:
                rest = load_part(v.data, v.row_stride + j, count, work)
                high, low = add_exactly(high, low, x, factor, rest)
            else:  # the sums take turns, which halves the chain of dependent additions
                high, low = low, muladd(x - along(row_shift, j, count, work), factor, high)
        if v.rows == 2:
            out.data[i], out.data[out.row_stride + i] = exact_total(high, low, work)
        else:
            out.data[i] = total(high + low)


@device
def _by_columns(A: View, shift: View, v: View, out: View) -> None:
    out_of_line()
    lows, zero = offset(out.data, out.row_stride), splat(0.0, out.data)
    for first in range(0, A.cols, STREAMS):
        streams, factors = min(STREAMS, A.cols - first), offset(v.data, first)
        levels = offset(shift.data, first * shift.col_stride)
        for i in range(0, A.rows, lanes(lows)):
            count, column = A.rows - i, offset(A.data, first * A.col_stride + i)
            high, low = load(out.data, i), load(lows, i)
            level = load_part(shift.data, i, count, lows) if shift.row_stride else zero + levels[0]
            for j in range(streams):
                prefetch(offset(column, AHEAD // STREAMS))
                x, column = load_part(column, 0, count, lows), offset(column, A.col_stride)
                if v.rows == 2:
                    high, low = add_exactly(high, low, x, factors[j], factors[v.row_stride + j])
                elif shift.col_stride:
                    high = muladd(x - levels[j], factors[j], high)
                else:
                    high = muladd(x - level, factors[j], high)
            store(lows, i, low)
            store(out.data, i, high)  # last: without a low row, both are the same place


@device
def multiply(A: View, shift: View, v: View, out: View, by_rows: bool) -> None:
    """out = (A − shift)·v. The rows of `out` have room for whole vectors."""
    if by_rows:
        _by_rows(A, shift, v, out)
        return
    for c in range(0, out.cols, lanes(out.data)):
        store(out.data, c, splat(0.0, out.data))
        store(out.data, out.row_stride + c, splat(0.0, out.data))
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
    A, v = view(matrix), view(vector)
    parts = len(sums) // v.rows
    by_rows = A.cols > 1 and has_dense_rows(A)
    plain = v.rows == 1 and shifts.size == 1 and shifts[0, 0] == 0
    for task in tasks(team, parts * ceil_div(A.rows, height)):
        i, p = task // parts * height, task % parts
        j, stop = p * A.cols // parts, (p + 1) * A.cols // parts
        out = part(view(sums), p * v.rows, i, v.rows, height)
        out = View(out.data, out.rows, out.cols, out.row_stride * (v.rows - 1), 1, 0, 0)
        block, piece = part(A, i, j, height, stop - j), part(v, 0, j, v.rows, stop - j)
        shift = part(view(shifts), i, j, 1, 1)
        if by_rows and plain and A.rows * A.cols <= CACHED:
            _dots(block, piece.data, 0.0, out.data)
        else:
            multiply(block, shift, piece, out, by_rows)


def exact_sum(a: Array, b: Array) -> Array:
    """The sum of two double-double arrays."""
    high, lost = two_sum(a[0], b[0])
    return np.array([high, lost + a[1] + b[1]])


def sum_of_parts(sums: Array, rows: int) -> Array:
    """Add up vectors of one row each, or double-double vectors of two."""
    if len(sums) == rows:
        return sums
    return (
        sums.sum(axis=0)[None]
        if rows == 1
        else reduce(exact_sum, sums.reshape(-1, 2, sums.shape[1]))
    )


def _product(A: Array, v: Array, shift: Array) -> Array:
    M, depth = A.shape
    if depth == 1:  # a single column need not be dense
        A = np.ascontiguousarray(A)
    flops = pool.BYTE * A.nbytes * len(v) ** 2
    wanted = pool.task_count(flops)
    height = CHUNK
    if A.strides[1] == A.itemsize and depth > 1:  # whole rows make the longest runs
        height = min(CHUNK, ceil_div(M, wanted))
    parts = min(ceil_div(wanted, ceil_div(M, height)), depth)
    sums = np.empty((parts * len(v), -(-M // MAX_LANES) * MAX_LANES))
    pool.run(_matrix_times_vector, flops, A, shift, v, sums, height)
    return sum_of_parts(sums[:, :M], len(v))


def matvec(A: Array, v: Array, shift: Array = ZERO) -> Array:
    """(A − shift)·v, for a contiguous float64 v, and a shift that is a row or a column."""
    return _product(A, v[None], shift)[0]


def exact_matvec(A: Array, v: Array) -> Array:
    """A·v in double-double, for v of shape (2, depth) with dense rows."""
    return _product(A, v, ZERO)


@Entry
def few_predictions(
    data: sig.FloatMatrix, coef: sig.F64Array, intercept: float, out: sig.F64Vector
) -> bool:
    """out = X·w + b, if X has dense rows and w is contiguous. Returns whether all went well."""
    X, w, values = view(data), view(coef), pointer_to(out)
    if not (has_dense_rows(X) and has_dense_rows(transposed(w))):
        return False
    _dots(X, w.data, intercept, values)
    return dot(values, values, X.rows) < math.inf


@Entry
def exact_residual(
    fitted: sig.F64Matrix, y: sig.FloatVector, b: sig.F64Vector, weights: sig.FloatVector
) -> tuple[float, float]:
    """Overwrite `fitted` with weights·(y − b − fitted), and return its sum, all in double-double.

    `y` and `weights` are contiguous; empty weights stand for ones.
    """
    highs, lows = at(view(fitted), 0, 0), at(view(fitted), 1, 0)
    zero, one = splat(0.0, highs), splat(1.0, highs)
    sum_high = sum_low = zero
    for i in range(0, len(y), lanes(highs)):
        count = len(y) - i
        high, low = two_sum(load_part(pointer_to(y), i, count, highs), splat(-b[0], highs))
        high, lost = two_sum(high, load_part(highs, i, count, highs) * -1.0)
        high, low = two_sum(high, low + lost - load_part(lows, i, count, lows) - b[1])
        weight = load_part(pointer_to(weights), i, count, highs) if len(weights) else one
        high, low = add_exactly(zero, zero, weight, high, low)
        store_part(highs, i, high, 0, count)
        store_part(lows, i, low, 0, count)
        sum_high, lost = two_sum(sum_high, load_part(highs, i, count, highs))
        sum_low += lost + load_part(lows, i, count, lows)
    return exact_total(sum_high, sum_low, stack(highs, MAX_LANES))
