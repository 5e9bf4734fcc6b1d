"""Products and sums of a CSR or CSC matrix, in float64 or in double-double.

A "line" is a row or a column. A vector in double-double is two rows: high parts, then low ones.
"""

from typing import Any

import numpy as np
from numba import uintp

from ..blas.compensated import add_exactly, sum_of_parts
from ..runtime import Entry, Job, Team, device, pool, routine, sig, tasks
from ..runtime.simd import Pointer, pointer_to
from ..runtime.views import Array, View, at, view

ENTRY_FLOPS = 100  # an indexed multiplication, at the tile's rate


@device
def _dot_row(
    values: Pointer, index: Pointer, start: int, stop: int, v: View, i: int, out: View
) -> None:
    """out[i] = row·v, for the CSR row whose entries are `start` to `stop`."""
    high = low = 0.0
    if v.rows == 1:
        for e in range(start, stop):
            high += values[e] * v.data[uintp(index[e])]
    else:
        for e in range(start, stop):
            j = index[e]
            high, low = add_exactly(high, low, 1.0 * values[e], v.data[j], v.data[v.row_stride + j])
        out.data[out.row_stride + i] = low
    out.data[i] = high


@device
def _add_column(
    values: Pointer, index: Pointer, start: int, stop: int, v: View, j: int, out: View
) -> None:
    """out += column·v[j], for the CSC column whose entries are `start` to `stop`."""
    factor = v.data[j]
    if v.rows == 1:
        for e in range(start, stop):
            out.data[uintp(index[e])] += values[e] * factor
    else:
        lows = at(out, 1, 0)
        rest = v.data[v.row_stride + j]
        for e in range(start, stop):
            i = index[e]
            out.data[i], lows[i] = add_exactly(out.data[i], lows[i], 1.0 * values[e], factor, rest)


@Job
def _sparse_product(
    team: Team,
    data: sig.FloatVector,
    indices: sig.IndexVector,
    starts: sig.IndexVector,
    by_rows: bool,
    edges: sig.I64Vector,
    vector: sig.F64Matrix,
    sums: sig.F64Matrix,
) -> None:
    """A·v, with a task for each range of lines in `edges`. For CSC each has its own `sums`."""
    values = pointer_to(data)
    index = pointer_to(indices)
    v = view(vector)
    all_sums = view(sums)
    for task in tasks(team, len(edges) - 1):
        private = at(all_sums, 0 if by_rows else task * v.rows, 0)
        out = View(private, v.rows, all_sums.cols, all_sums.row_stride, 1, 0, 0)
        for line in range(edges[task], edges[task + 1]):
            if by_rows:
                _dot_row(values, index, starts[line], starts[line + 1], v, line, out)
            else:
                _add_column(values, index, starts[line], starts[line + 1], v, line, out)


@Entry
@routine
def _line_sums(
    data: sig.FloatVector,
    indices: sig.IndexVector,
    starts: sig.IndexVector,
    as_stored: bool,
    weights: sig.F64Vector,
    out: sig.F64Matrix,
) -> None:
    """Add to `out` (2, lines) the sums along the stored lines, or else across them."""
    values, index, factors = pointer_to(data), pointer_to(indices), pointer_to(weights)
    sums, squares = at(view(out), 0, 0), at(view(out), 1, 0)
    for line in range(len(starts) - 1):
        entries = range(np.int64(starts[line]), np.int64(starts[line + 1]))
        if as_stored:
            first = second = 0.0
            for e in entries:
                term = values[e] * factors[index[e]]
                first += term
                second += term * values[e]
            sums[line], squares[line] = first, second
        else:
            factor = factors[line]
            for e in entries:
                i, value = index[e], values[e]
                sums[i] += value * factor
                squares[i] += value * factor * value


def stored_arrays(A: Any) -> tuple[Array, Any, Any]:
    """The data, indices and indptr of a CSR or CSC matrix, contiguous."""
    contiguous = np.ascontiguousarray
    return contiguous(A.data), contiguous(A.indices), contiguous(A.indptr)


def line_sums(A: Any, by_rows: bool, weights: Array) -> Array:
    """Σ weights·x and Σ weights·x² along each row, or down each column, as (2, lines)."""
    out = np.zeros((2, A.shape[not by_rows]))
    as_stored = by_rows == (A.format == "csr")
    _line_sums(*stored_arrays(A), as_stored, np.ascontiguousarray(weights, np.float64), out)
    return out


def even_edges(starts: Any, parts: int) -> Array:
    """The (parts + 1,) line numbers that cut a matrix into parts with about equal entries."""
    edges = np.searchsorted(starts, np.arange(parts + 1) * (int(starts[-1]) // parts))
    edges[-1] = len(starts) - 1
    return edges


def sparse_matvec(A: Any, v: Array) -> Array:
    """A·v for a CSR or CSC matrix (M, N). v is (1, N), or (2, N) in double-double; so is A·v."""
    by_rows = A.format == "csr"
    flops = ENTRY_FLOPS * float(len(A.data)) * len(v)
    parts = pool.count(flops / 4)
    edges = even_edges(A.indptr, parts)
    sums = np.zeros((len(v) * (1 if by_rows else parts), A.shape[0]))
    pool.run(_sparse_product, flops / 4, *stored_arrays(A), by_rows, edges, v, sums)
    return sum_of_parts(sums, len(v))
