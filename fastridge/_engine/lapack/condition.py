"""The condition of a symmetric matrix once it is scaled to a unit diagonal.

Cholesky's error does not depend on that scaling, so this is the condition that predicts it.
"""

import math

import numpy as np

from ..runtime import pool
from ..runtime import signatures as sig
from ..runtime.jit import Entry, device
from ..runtime.pool import Job
from ..runtime.scheduler import Team, tasks
from ..runtime.simd import (
    Pointer,
    keep_compact,
    lanes,
    load_part,
    magnitude,
    muladd,
    pointer_to,
    splat,
    store_part,
    total,
)
from ..runtime.views import Array, View, at, lower_view, order, view
from . import trsm


@device
def unit_scales(A: View, scales: Pointer) -> None:
    for i in range(A.rows):
        scales[i] = 1 / math.sqrt(at(A, i, i)[0] * 1.0)


@device
def add_row_sums(A: View, scales: Pointer, first: int, step: int, sums: Pointer) -> None:
    """Set `sums` to what some rows of the lower triangle give to the scaled matrix's 1-norms."""
    keep_compact()
    for i in range(A.rows):
        sums[i] = 0.0
    for i in range(first, A.rows, step):
        row, along, scale = at(A, i, 0), splat(0.0, scales), scales[i]
        for j in range(0, i, lanes(scales)):
            size = magnitude(load_part(row, j, i - j, scales)) * load_part(scales, j, i - j, scales)
            along += size
            store_part(sums, j, muladd(size, scale, load_part(sums, j, i - j, sums)), 0, i - j)
        sums[i] = 1 + total(along) * scale


@device
def fill_probe(x: Pointer, scales: Pointer, n: int) -> None:
    """An irregular start for inverse iteration: a regular one would miss a repeated column."""
    seed = 1
    for i in range(n):
        seed = (seed * 1103515245 + 12345) & 0x7FFFFFFF
        x[i] = (seed / 0x40000000 - 1) / scales[i]


@device
def renew_probe(x: Pointer, scales: Pointer, n: int) -> None:
    """Make the solved probe the next right-hand side, of length 1 in the scaled matrix's terms.

    After one more forward solve, its squared length is the inverse's 2-norm, from below.
    """
    squares = 0.0
    for i in range(n):
        x[i] /= scales[i]
        squares += x[i] * x[i]
    for i in range(n):
        x[i] /= scales[i] * math.sqrt(squares)


@Job
def _row_sums(team: Team, matrix: sig.FloatMatrix, work: sig.F64Matrix) -> None:
    A, rows = lower_view(matrix), view(work)
    for _ in tasks(team, 1):
        unit_scales(A, rows.data)
        fill_probe(at(rows, 1, 0), rows.data, A.rows)
    for task in tasks(team, rows.rows - 2):
        add_row_sums(A, rows.data, task, rows.rows - 2, at(rows, 2 + task, 0))


@Entry
def _renew(work: sig.F64Matrix) -> None:
    renew_probe(at(view(work), 1, 0), pointer_to(work), work.shape[1])


class Estimator:
    """Made from a matrix with dense rows before it is factored, and asked afterwards."""

    def __init__(self, A: Array) -> None:
        n = order(*A.shape)
        flops = pool.BYTE * 4.0 * n * n
        self.work = np.empty((2 + pool.count(flops), n))  # scales, probe, and sums
        pool.run(_row_sums, flops, A, self.work)
        self.norm = float(self.work[2:].sum(axis=0).max())

    def inverse_norm(self, L: Array) -> float:
        probe = trsm.solve(L, self.work[1:2])
        _renew(self.work)
        return float(np.einsum("ij,ij", trsm.solve(L, probe, backward=False), probe))
