"""Solves with a Cholesky factor, in place. Each row of B is one right-hand side."""

import numpy as np

from ..blas.gemm import NOTHING, product, task_rows
from ..blas.level1 import axpy4, dot4, fill
from ..blas.pack import pack, panels, rows_of, scratch, scratch_size, unpack
from ..runtime import pool
from ..runtime import signatures as sig
from ..runtime.cpu import BLOCK, LANES
from ..runtime.jit import Entry, device, inline
from ..runtime.pool import Job
from ..runtime.scheduler import PERMILLE, THREAD_ID, Team, tasks
from ..runtime.simd import (
    Pointer,
    aligned,
    keep_compact,
    load_wide,
    muladd,
    offset,
    pointer_to,
    splat_wide,
    store,
)
from ..runtime.views import (
    UNBOUNDED,
    Array,
    View,
    at,
    ceil_div,
    copy,
    flipped,
    four_rows,
    lower_view,
    part,
    transposed,
    view,
)
from .cholesky import block_columns, substitute

BAND = 64  # rows of L that one thread solves alone, before all share their effect on the rest
FEW = 4  # right-hand sides that are not worth packing L for


@device
def solve_rows(L: View, B: View, forward: bool, backward: bool) -> None:
    """One pass over L in each direction. L and B have dense rows, and B is float64.

    Rows go four at a time: each would otherwise wait for a sum over the one before it.
    """
    keep_compact()
    odd = L.rows & 3
    for t in range(B.rows * forward):
        x = at(B, t, 0)
        for i in range(odd):
            row = at(L, i, 0)
            for j in range(i):
                x[i] -= row[j] * x[j]
            x[i] /= row[i]
    for i in range(odd, L.rows * forward, 4):
        a, b, c, d = rows = four_rows(L, i)
        by_a, by_b, by_c, by_d = 1.0 / a[i], 1.0 / b[i + 1], 1.0 / c[i + 2], 1.0 / d[i + 3]
        for t in range(B.rows):
            x = offset(B.data, t * B.row_stride)
            known = dot4(rows, x, i)
            p = (x[i] - known[0]) * by_a
            q = (x[i + 1] - known[1] - b[i] * p) * by_b
            r = (x[i + 2] - known[2] - c[i] * p - c[i + 1] * q) * by_c
            s = (x[i + 3] - known[3] - d[i] * p - d[i + 1] * q - d[i + 2] * r) * by_d
            x[i], x[i + 1], x[i + 2], x[i + 3] = p, q, r, s
    for i in range(L.rows * backward - 4, -1, -4):
        a, b, c, d = rows = four_rows(L, i)
        by_a, by_b, by_c, by_d = 1.0 / a[i], 1.0 / b[i + 1], 1.0 / c[i + 2], 1.0 / d[i + 3]
        for t in range(B.rows):
            x = offset(B.data, t * B.row_stride)
            s = x[i + 3] * by_d
            r = (x[i + 2] - d[i + 2] * s) * by_c
            q = (x[i + 1] - d[i + 1] * s - c[i + 1] * r) * by_b
            p = (x[i] - d[i] * s - c[i] * r - b[i] * q) * by_a
            axpy4((-p, -q, -r, -s), rows, x, i)
            x[i], x[i + 1], x[i + 2], x[i + 3] = p, q, r, s
    for t in range(B.rows * backward):
        x = at(B, t, 0)
        for i in range(odd - 1, -1, -1):
            row = at(L, i, 0)
            x[i] /= row[i]
            for j in range(i):
                x[j] -= row[j] * x[i]


@device
def _forward_in_lanes(L: View, P: Pointer) -> None:
    """Rows go in pairs, so that each value that is loaded serves twice."""
    if L.rows & 1:
        store(P, 0, load_wide(P, 0) * (1.0 / L.data[0]))
    for i in range(L.rows & 1, L.rows, 2):
        a, b = at(L, i, 0), at(L, i + 1, 0)
        of_a = of_b = splat_wide(0.0, P)
        for j in range(i):
            x = load_wide(P, j * LANES)
            of_a, of_b = muladd(x, a[j], of_a), muladd(x, b[j], of_b)
        x = (load_wide(P, i * LANES) - of_a) * (1.0 / a[i])
        store(P, i * LANES, x)
        left = load_wide(P, (i + 1) * LANES) - muladd(x, b[i], of_b)
        store(P, (i + 1) * LANES, left * (1.0 / b[i + 1]))


@device
def _backward_in_lanes(L: View, P: Pointer) -> None:
    for i in range(L.rows - 2, -1, -2):
        a, b = at(L, i, 0), at(L, i + 1, 0)
        y = load_wide(P, (i + 1) * LANES) * (1.0 / b[i + 1])
        x = muladd(y, -b[i], load_wide(P, i * LANES)) * (1.0 / a[i])
        store(P, (i + 1) * LANES, y)
        store(P, i * LANES, x)
        for j in range(i):
            store(P, j * LANES, muladd(x, -a[j], muladd(y, -b[j], load_wide(P, j * LANES))))
    if L.rows & 1:
        store(P, 0, load_wide(P, 0) * (1.0 / L.data[0]))


@inline
def solve_many(L: View, B: View, forward: bool, backward: bool, work: Pointer) -> None:
    """The same on one thread, a lane for each right-hand side. `work` has LANES values a row."""
    if B.rows <= FEW:
        solve_rows(L, B, forward, backward)
        return
    P = aligned(work)
    for first in range(0, B.rows, LANES):
        some = part(B, first, 0, LANES, L.rows)
        fill(0.0, P, LANES * L.rows)
        copy(transposed(some), View(P, L.rows, some.rows, LANES, 1, 0, 0))
        if forward:
            _forward_in_lanes(L, P)
        if backward:
            _backward_in_lanes(L, P)
        copy(View(P, some.rows, L.rows, 1, LANES, 0, 0), some)


@device
def _subtract_block(L: View, x: Pointer, y: Pointer, backward: bool) -> None:
    """y −= L·x, or x −= Lᵀ·y if `backward`. L's rows are dense, and a multiple of four."""
    keep_compact()
    for i in range(0, L.rows, 4):
        rows = four_rows(L, i)
        if backward:
            axpy4((-y[i], -y[i + 1], -y[i + 2], -y[i + 3]), rows, x, L.cols)
        else:
            for r, value in enumerate(dot4(rows, x, L.cols)):
                y[i + r] -= value


@Job
def _substitution(
    team: Team,
    factor: sig.FloatMatrix,
    sides: sig.F64Matrix,
    forward: bool,
    backward: bool,
    parts: int,
) -> None:
    L, B = lower_view(factor), view(sides)
    blocks = ceil_div(L.rows, BAND)
    for step in range(0 if forward else blocks, 2 * blocks if backward else blocks):
        back = step >= blocks
        stop = L.rows - BAND * (step - blocks if back else blocks - 1 - step)
        top = max(stop - BAND, 0)  # the short block comes first, where nothing is left of it
        corner, x = part(L, top, top, stop - top, stop - top), part(B, 0, top, B.rows, stop - top)
        for _ in tasks(team, 1 if back else 0):
            solve_rows(corner, x, False, True)
        size = ceil_div(top if back else BAND, 8 * parts) * 8
        for task in tasks(team, ceil_div(top if back else BAND, size) if top else 0):
            i, j = (top, task * size) if back else (top + task * size, 0)
            block = part(
                L, i, j, BAND if back else min(size, stop - i), min(size, top - j) if back else top
            )
            for t in range(B.rows):
                _subtract_block(block, at(B, t, j), at(B, t, i), back)
        for _ in tasks(team, 0 if back else 1):
            solve_rows(corner, x, True, False)


@Entry
def _solve_alone(
    factor: sig.F64Matrix, sides: sig.F64Matrix, forward: bool, backward: bool, work: sig.F64Vector
) -> None:
    solve_many(lower_view(factor), view(sides), forward, backward, pointer_to(work))


@Job
def _triangular_solve(
    team: Team,
    factor: sig.FloatMatrix,
    sides: sig.TiedMatrix,
    backward: bool,
    upper: bool,
    shared: sig.TiedMatrix,
    private: sig.TiedMatrix,
) -> None:
    L, B = lower_view(factor), view(sides)
    n = L.rows
    step = block_columns(L.rows)
    height = task_rows(B.rows, len(private), BLOCK)
    for done in range(0, n, step):
        team.job[PERMILLE] = 1000 * done // n
        size, rest = min(step, n - done), max(n - done - step, 0)
        if backward:  # with the block's columns reversed, Lᵀ is lower triangular too
            corner = flipped(transposed(flipped(part(L, rest, rest, size, size))))
            column = flipped(transposed(part(L, rest, 0, size, rest)))
            now = flipped(part(B, 0, rest, B.rows, size))
            later = part(B, 0, 0, B.rows, rest)
        else:
            corner, column = part(L, done, done, size, size), part(L, done + size, done, rest, size)
            now, later = part(B, 0, done, B.rows, size), part(B, 0, done + size, B.rows, rest)
        C = panels(view(shared).data, size, size)
        Q = panels(offset(view(shared).data, scratch_size(step, step)), rest, size)
        for task in tasks(team, 1 + ceil_div(rest, BLOCK)):
            j = (task - 1) * BLOCK
            if task:
                pack(part(column, j, 0, BLOCK, size), rows_of(Q, j, BLOCK))
            else:
                pack(corner, C)
        active = min(B.rows, done + size) if upper else B.rows
        for task in tasks(team, ceil_div(active, height)):
            i, rows = task * height, min(height, active - task * height)
            P = panels(at(view(private), team.private[THREAD_ID], 0), rows, size)
            pack(part(now, i, 0, rows, size), P)
            substitute(C, P, False)
            unpack(P, part(now, i, 0, rows, size), UNBOUNDED)
            product(P, Q, part(later, i, 0, rows, rest), -1.0, True, UNBOUNDED, NOTHING)


def solve(
    L: Array, B: Array, *, forward: bool = True, backward: bool = True, upper: bool = False
) -> Array:
    """Overwrite each row b of B with L⁻¹b if `forward`, and then with L⁻ᵀb if `backward`.

    `upper` promises that B is upper triangular, which saves two thirds of a forward solve.
    """
    count, n = B.shape
    dense_rows = L.strides[1] == L.itemsize and (B.strides[1] == 8 or n == 1)
    in_rows = dense_rows and B.itemsize == 8
    if in_rows and L.itemsize == 8 and n <= 2 * BAND and count * n <= 2 * BAND * LANES:
        _solve_alone(L, B, forward, backward, np.empty((n + 1) * LANES))
        return B
    if in_rows and count <= FEW:
        flops = pool.BYTE * L.itemsize * float(count * n * n) / 2
        pool.run(_substitution, flops, L, B, forward, backward, pool.count(flops))
        return B
    flops, step = float(max(count, 32)) * n * n, block_columns(n)
    shared = np.empty((1, 2 * scratch_size(n, step)), B.dtype)
    private = scratch(min(count, BLOCK), step, B.dtype, pool.count(flops))
    for direction in [False] * forward + [True] * backward:
        pool.run(
            _triangular_solve, flops, L, B, direction, upper and not direction, shared, private
        )
    return B
