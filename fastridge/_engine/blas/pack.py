"""Packing: copies from any layout and dtype into the order in which the micro-kernel reads."""

from typing import NamedTuple

import numpy as np

from ..runtime import device, routine, simd, unrolled, workspace
from ..runtime.cpu import BLOCK, BLOCK_STEP, LINE_BYTES, MAX_LANES, PACK_STREAMS, SQUARE
from ..runtime.simd import Pointer, lanes, load_part, offset, store_part
from ..runtime.views import Array, View, at, ceil_div, has_dense_rows, transposed


class Panels(NamedTuple):
    """A packed matrix. Each panel holds one vector's worth of rows, column after column."""

    data: Pointer
    rows: int
    depth: int
    step: int  # from one panel to the next


@device
def _padded(depth: int) -> int:
    # Whole squares for the transposes, and an odd count so that panels share no cache sets.
    return ((depth + MAX_LANES - 1) & -MAX_LANES) + 1


@device
def scratch_size(rows: int, depth: int) -> int:
    """How many values the panels of a (rows, depth) matrix take, padding included."""
    return ceil_div(rows, BLOCK_STEP) * BLOCK_STEP * _padded(depth) + LINE_BYTES


def scratch(rows: int, depth: int, dtype: type | np.dtype, copies: int = 1) -> Array:
    """Workspace for the panels of `copies` matrices, one in each row."""
    return workspace.empty((copies, scratch_size(rows, depth)), dtype)


@device
def panels(work: Pointer, rows: int, depth: int) -> Panels:
    """Lay out a (rows, depth) matrix in `scratch_size` values of `work`."""
    return Panels(simd.aligned(work), rows, depth, _padded(depth) * lanes(work))


@device
def row_of(P: Panels, i: int) -> Pointer:
    """Where row i starts; its entries are a vector apart."""
    width = lanes(P.data)
    return offset(P.data, i // width * P.step + (i & (width - 1)))


@device
def rows_of(P: Panels, first: int, count: int) -> Panels:
    """At most `count` rows, from the start of a panel."""
    return Panels(row_of(P, first), min(count, P.rows - first), P.depth, P.step)


@device
def zero_rows(P: Panels, first: int, stop: int) -> None:
    """Clear the panels that start among these rows."""
    width = lanes(P.data)
    for i in range((first + width - 1) & -width, stop, width):
        panel = row_of(P, i)
        for k in range(P.depth):
            simd.store(panel, k * width, simd.splat(0.0, panel))


@routine
def pack_entries(A: View, P: Panels, first: int) -> None:
    """Copy A, an entry at a time, to rows that need not start a panel."""
    width = lanes(P.data)
    for i in range(A.rows):
        source, target, stride = at(A, i, 0), row_of(P, first + i), A.col_stride
        for k in range(A.cols):
            target[k * width] = source[0]
            stride += A.col_growth
            source = offset(source, stride)


@routine
def pack(A: View, P: Panels) -> None:
    """Copy A into P, and fill the rest of its last panel with zeros."""
    width = lanes(P.data)
    if A.rows > 1 and has_dense_rows(transposed(A)):
        for first in range(0, A.cols, PACK_STREAMS):
            corner, steps = at(A, 0, first), min(PACK_STREAMS, A.cols - first)
            for i in range(0, A.rows, width):
                source = offset(corner, i)
                stride = A.col_stride + first * A.col_growth
                target = offset(row_of(P, i), first * width)
                for k in range(steps):
                    simd.store(target, k * width, load_part(source, 0, A.rows - i, target))
                    stride += A.col_growth
                    source = offset(source, stride)
    elif has_dense_rows(A):
        for i in range(0, A.rows, width):
            source = at(A, i, 0)
            target = row_of(P, i)
            stride = A.row_stride + i * A.row_growth
            for k in range(0, A.cols, width):
                corner, square = offset(source, k), offset(target, k * width)
                if A.rows >= BLOCK:
                    for r in range(width, 2 * width):  # the next panel's rows
                        simd.prefetch(offset(corner, r * stride))
                simd.transpose_square(corner, stride, A.row_growth, A.rows - i, A.cols - k, square)
    else:
        zero_rows(P, (A.rows - 1) & -width, A.rows)
        pack_entries(A, P, 0)


@routine
def unpack(P: Panels, A: View, diagonal: int) -> None:
    """Copy P back to those entries (i, k) of A that have k ≤ i + diagonal."""
    width = lanes(P.data)
    square = simd.stack(P.data, SQUARE)
    dense_columns = has_dense_rows(transposed(A))
    for i in range(0, A.rows, width):
        source, rows = row_of(P, i), min(width, A.rows - i)
        cols = min(A.cols, i + rows + diagonal)
        if dense_columns:
            for k in range(cols):
                store_part(
                    at(A, i, k), 0, simd.load(source, k * width), max(k - i - diagonal, 0), rows
                )
        elif has_dense_rows(A):
            for k in range(0, cols, width):
                simd.transpose_square(offset(source, k * width), width, 0, width, width, square)
                for r in range(rows):
                    stop = min(cols, i + r + diagonal + 1) - k
                    store_part(at(A, i + r, k), 0, simd.load(square, r * width), 0, stop)
        else:
            for r in range(rows):
                for k in range(min(cols, i + r + diagonal + 1)):
                    at(A, i + r, k)[0] = source[k * width + r]


@unrolled
def adjust(P: Panels, shift: View, scale: View, first_row: int, first_col: int) -> None:
    """P = (P − shift)·scale while it is in cache. P starts at the given row and column.

    `shift` is a row, a column or one number; `scale` is a row or one number.
    """
    width = lanes(P.data)
    constant = not (shift.row_stride or shift.col_stride or scale.col_stride)
    if constant and shift.data[0] == 0 and scale.data[0] == 1:
        return
    shifts, scales = at(shift, first_row, first_col), at(scale, 0, first_col)
    for i in range(0, P.rows, width):
        panel = row_of(P, i)
        if shift.row_stride:
            by_row = load_part(shifts, i, P.rows - i, panel)
            for k in range(P.depth):
                value = simd.load(panel, k * width) - by_row
                simd.store(panel, k * width, value * scales[k * scale.col_stride])
        else:
            for k in range(P.depth):
                value = simd.load(panel, k * width) - shifts[k * shift.col_stride]
                simd.store(panel, k * width, value * scales[k * scale.col_stride])
