"""What the jobs for many fits are given, and what they fill in."""

import math
from typing import Any, NamedTuple

import numpy as np

from ..blas import level1
from ..runtime import device, inline, sig, simd
from ..runtime.cpu import LANES, LINE_BYTES
from ..runtime.simd import Pointer, offset, pointer_to
from ..runtime.views import Array, View, round_up, view

# How a fit stands. One that is PENDING is for a more careful method.
PENDING, EMPTY, PLAIN, DOUBLED, DESCENT, BY_PLAN = range(6)


class Model(NamedTuple):
    l2: sig.F64Vector  # (D,)
    l1: sig.F64Vector  # (D,), or empty for ridge
    intercept: bool
    standardize: bool
    limit: float  # on the condition, for float64; or on a lasso's relative gap


class Results(NamedTuple):
    """For B fits of T targets. The matrices have contiguous rows."""

    coef: sig.F64Matrix  # (B, D·T)
    intercept: sig.F64Matrix  # (B, T)
    statistics: sig.F64Matrix  # (B, (D + 3)·T): coef_std, intercept_std, noise_std, r2; or empty
    counts: sig.I64Vector  # (B,)
    status: sig.U8Vector  # (B,)


class Table(NamedTuple):
    """The rows, all but X. Those of weight 0 are never used, so they may hold NaN."""

    Y: sig.F64Matrix
    weights: sig.F64Vector  # or empty, for ones
    order: sig.I64Vector  # the row at each position, with each group's together; or empty
    starts: sig.I64Vector  # (groups + 1,): positions


class Rows(NamedTuple):
    """A `Table` and X, in one type for either precision of X, so that less is compiled."""

    X: View  # its pointer is really `singles`, if `is_single`
    singles: Pointer
    is_single: bool
    Y: View
    weights: Pointer
    has_weights: bool
    order: Pointer
    has_order: bool


@device
def rows_of(data: Any, table: Table, single: Any) -> Rows:
    """`single` is any float32."""
    A, Y, weights = view(data), view(table.Y), pointer_to(table.weights)
    X = View(simd.recast(A.data, Y.data), A.rows, A.cols, A.row_stride, A.col_stride, 0, 0)
    singles, order = simd.recast(A.data, simd.stack(single, 1)), pointer_to(table.order)
    is_single, has_weights = simd.value_bytes(A.data) == 4, len(table.weights) > 0
    return Rows(X, singles, is_single, Y, weights, has_weights, order, len(table.order) > 0)


@inline
def row_at(rows: Rows, position: int) -> int:
    return rows.order[position] if rows.has_order else position


@inline
def weight_of(rows: Rows, row: int) -> float:
    return rows.weights[row] if rows.has_weights else 1.0


@inline
def _copy(source: Pointer, step: int, count: int, out: Pointer) -> None:
    if step == 1:
        for j in range(0, count, simd.lanes(out)):
            simd.store(out, j, simd.load_part(source, j, count - j, out))
    else:
        for j in range(count):
            out[j] = source[j * step]


@inline
def read_row(rows: Rows, row: int, out: Pointer) -> None:
    """[x, y] in float64. It may write up to a vector of zeros after x."""
    X, Y = rows.X, rows.Y
    if rows.is_single:
        _copy(offset(rows.singles, row * X.row_stride), X.col_stride, X.cols, out)
    else:
        _copy(offset(X.data, row * X.row_stride), X.col_stride, X.cols, out)
    for t in range(Y.cols):
        out[X.cols + t] = Y.data[row * Y.row_stride + t * Y.col_stride]


@inline
def prefetch_row(rows: Rows, row: int) -> None:
    if rows.is_single:
        simd.prefetch(offset(rows.singles, row * rows.X.row_stride))
    else:
        simd.prefetch(offset(rows.X.data, row * rows.X.row_stride))
    simd.prefetch(offset(rows.Y.data, row * rows.Y.row_stride))


@device
def leave_empty(out: Results, fit: int, count: int) -> None:
    for values in out.coef, out.intercept, out.statistics:
        level1.fill(math.nan, offset(pointer_to(values), fit * values.shape[1]), values.shape[1])
    pointer_to(out.counts)[fit], pointer_to(out.status)[fit] = count, EMPTY


def thread_memory(workers: int, size: int, doubled: bool) -> Array:
    """A row of zeros for each thread, on cache lines, for `size` numbers of either precision."""
    width = round_up(size, LANES) * (1 + doubled)
    memory = np.zeros(workers * width + LANES)
    return memory[-memory.ctypes.data % LINE_BYTES // 8 :][: workers * width].reshape(
        workers, width
    )
