"""Solves with a Cholesky factor, in place. Each row of B is one right-hand side."""

from typing import Any

import numpy as np

from . import threads
from .cholesky import block_columns, substitute
from .cpu import BLOCK
from .jit import Entry, inner
from .pack import pack, panels, rows_of, scratch, scratch_size, unpack
from .product import NOTHING, product, task_rows
from .simd import keep_compact, offset, stack
from .threads import PERMILLE, SEAT, TEAM_SIZE, join, tasks
from .vectors import axpy, dot
from .views import UNBOUNDED, Array, View, at, ceil_div, flipped, lower_view, part, transposed, view

FEW = 4  # right-hand sides that are not worth packing L for


@inner
def solve_rows(L: View, B: View, forward: bool, backward: bool) -> None:
    """One pass over L in each direction. L and B have dense rows, and B is float64."""
    keep_compact()
    for i in range(L.rows * forward):
        row = at(L, i, 0)
        inverse = 1.0 / row[i]
        for t in range(B.rows):
            x = offset(B.data, t * B.row_stride)
            x[i] = (x[i] - dot(row, x, i)) * inverse
    for i in range(L.rows * backward - 1, -1, -1):
        row = at(L, i, 0)
        inverse = 1.0 / row[i]
        for t in range(B.rows):
            x = offset(B.data, t * B.row_stride)
            x[i] *= inverse
            axpy(-x[i], row, x, i)


@Entry
def _solve_few(factor: Array, sides: Array, forward: bool, backward: bool) -> None:
    solve_rows(lower_view(factor), view(sides), forward, backward)


@Entry
def _triangular_solve(
    state: Any, factor: Array, sides: Array, backward: bool, upper: bool, shared: Array, own: Array
) -> None:
    team = join(state, stack(state, TEAM_SIZE))
    L, B = lower_view(factor), view(sides)
    n, step, height = L.rows, block_columns(L.rows), task_rows(B.rows, len(own))
    for done in range(0, n, step):
        team.job[PERMILLE] = 1000 * done // n
        size, rest = min(step, n - done), max(n - done - step, 0)
        if backward:  # with the block's columns reversed, Lᵀ is lower triangular too
            corner = flipped(transposed(flipped(part(L, rest, rest, size, size))))
            column = flipped(transposed(part(L, rest, 0, size, rest)))
            now, later = flipped(part(B, 0, rest, B.rows, size)), part(B, 0, 0, B.rows, rest)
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
            P = panels(at(view(own), team.own[SEAT], 0), rows, size)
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
    if count <= FEW and dense_rows and B.dtype == np.float64:
        _solve_few(L, B, forward, backward)
        return B
    flops, step = float(max(count, 32)) * n * n, block_columns(n)
    shared = np.empty((1, 2 * scratch_size(n, step)), B.dtype)
    own = scratch(min(count, BLOCK), step, B.dtype, threads.count(flops))
    for direction in [False] * forward + [True] * backward:
        threads.run(_triangular_solve, flops, L, B, direction, upper and not direction, shared, own)
    return B
