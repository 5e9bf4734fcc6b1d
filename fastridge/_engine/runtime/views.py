"""One description of a matrix in memory, so that no routine is compiled again for a layout."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .jit import device, routine
from .signatures import Array as Array
from .simd import Pointer, Vector, load_part, offset, pointer_to, splat

UNBOUNDED = 1 << 40  # further than any row or column


class View(NamedTuple):
    """Entry (i, j) is at i·row_stride + j·col_stride + row_growth·T(i) + col_growth·T(j).

    T(i) = i(i + 1)/2. A growth of 1 describes a triangle stored row after row, so square and
    one-triangle storage share every routine. An axis of length 1 has stride 0: it broadcasts.
    """

    data: Pointer
    rows: int
    cols: int
    row_stride: int
    col_stride: int
    row_growth: int
    col_growth: int


@device
def view(array: Array) -> View:
    """A matrix as it is, or a vector as one column."""
    rows, cols = array.shape[0], array.shape[-1] if array.ndim > 1 else 1
    row_stride = array.strides[0] // array.itemsize * (rows != 1)
    col_stride = array.strides[-1] // array.itemsize * (cols != 1)
    return View(pointer_to(array), rows, cols, row_stride, col_stride, 0, 0)


@device
def dense(data: Pointer, rows: int, cols: int) -> View:
    """Contiguous values, row after row."""
    return View(data, rows, cols, cols * (rows != 1), 1 * (cols != 1), 0, 0)


@device
def constant(value: float, work: Pointer) -> View:
    """One number, which broadcasts."""
    work[0] = value
    return dense(work, 1, 1)


@device
def order(rows: int, cols: int) -> int:
    """The order of a square matrix, or of the triangle that a single longer row holds."""
    return int(math.sqrt(2 * cols)) if rows == 1 else rows


@device
def lower_view(array: Array) -> View:
    """A square matrix, or a packed lower triangle from `empty_triangle`."""
    A = view(array)
    n = order(A.rows, A.cols)
    return A if n == A.rows else View(A.data, n, n, 0, 1, 1, 0)


@device
def at(A: View, i: int, j: int) -> Pointer:
    """The address of entry (i, j)."""
    grown = (A.row_growth * i * (i + 1) + A.col_growth * j * (j + 1)) >> 1
    return offset(A.data, i * A.row_stride + j * A.col_stride + grown)


@device
def four_rows(A: View, i: int) -> tuple[Pointer, ...]:
    return at(A, i, 0), at(A, i + 1, 0), at(A, i + 2, 0), at(A, i + 3, 0)


@device
def part(A: View, i: int, j: int, rows: int, cols: int) -> View:
    """At most rows × cols entries, from (i, j) on."""
    row_stride, col_stride = A.row_stride + i * A.row_growth, A.col_stride + j * A.col_growth
    rows, cols = min(rows, A.rows - i), min(cols, A.cols - j)
    return View(at(A, i, j), rows, cols, row_stride, col_stride, A.row_growth, A.col_growth)


@device
def transposed(A: View) -> View:
    return View(A.data, A.cols, A.rows, A.col_stride, A.row_stride, A.col_growth, A.row_growth)


@device
def flipped(A: View) -> View:
    """The columns in reverse order."""
    stride = -A.col_stride - A.cols * A.col_growth
    data = at(A, 0, A.cols - 1)
    return View(data, A.rows, A.cols, A.row_stride, stride, A.row_growth, A.col_growth)


@device
def has_dense_rows(A: View) -> bool:
    return A.cols == 1 or (A.col_stride == 1 and A.col_growth == 0)


@device
def along(row: View, j: int, count: int, like: Pointer) -> Vector:
    """A vector of a dense or broadcast row's entries from j on, in the dtype of `like`."""
    return load_part(row.data, j, count, like) if row.col_stride else splat(row.data[0], like)


@routine
def copy(A: View, out: View) -> None:
    """out = A, an entry at a time, between any two rectangular layouts."""
    for i in range(A.rows):
        source, target = at(A, i, 0), at(out, i, 0)
        for j in range(A.cols):
            target[j * out.col_stride] = source[j * A.col_stride]


@device
def ceil_div(a: int, b: int) -> int:
    return (a + b - 1) // b


@device
def round_up(a: int, b: int) -> int:
    return (a + b - 1) // b * b


def filled(shape: Any, value: float) -> Array:
    """As `np.full`, at a third of its cost for each call."""
    array = np.empty(shape)
    array.fill(value)
    return array


def empty_triangle(n: int, dtype: type | np.dtype = np.float64) -> Array:
    """Packed storage for a lower triangle of order n, row after row: (1, n(n + 1)/2)."""
    return np.empty((1, n * (n + 1) // 2), dtype)


def fill_triangle(triangle: Array, rows: Array, first: int = 0) -> Array:
    """Copy in the lower parts of a square matrix's rows, from row `first` on."""
    for i, row in enumerate(rows, first):
        triangle[0, i * (i + 1) // 2 :][: i + 1] = row[: i + 1]
    return triangle


def diagonal_index(A: Array) -> tuple[NDArray[np.intp] | int, NDArray[np.intp]]:
    """The index of the diagonal of a square matrix, or of a packed triangle."""
    i = np.arange(order(*A.shape))
    return (i, i) if len(A) > 1 else (0, i * (i + 3) // 2)
