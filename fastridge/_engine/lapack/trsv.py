"""Forward and back substitution that reads L where it lies, without packing it (BLAS's trsv).

L (n, n) is lower triangular. Each row of B (T, n) is a float64 right-hand side, and is overwritten.
Both have contiguous rows. L is read four rows at a time, which gives four independent sums.
"""

from ..blas.level1 import axpy4, dot4, fill
from ..runtime import Team, device, routine, tasks
from ..runtime.cpu import LANES
from ..runtime.simd import (
    Pointer,
    aligned,
    load_wide,
    muladd,
    offset,
    splat_wide,
    store,
)
from ..runtime.views import View, at, ceil_div, copy, four_rows, part, round_up, transposed

DIAGONAL_BLOCK = 64  # rows that one thread solves, before all share their effect on the rest
MAX_UNPACKED_RHS = 4  # right-hand sides that are not worth rearranging anything for


@routine
def _forward_block(L: View, B: View) -> None:
    """b = L⁻¹b on one thread."""
    odd = L.rows & 3
    for t in range(B.rows):
        x = at(B, t, 0)
        for i in range(odd):
            row = at(L, i, 0)
            for j in range(i):
                x[i] -= row[j] * x[j]
            x[i] /= row[i]
    for i in range(odd, L.rows, 4):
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


@routine
def _backward_block(L: View, B: View) -> None:
    """b = L⁻ᵀb on one thread."""
    for i in range(L.rows - 4, -1, -4):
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
    for t in range(B.rows):
        x = at(B, t, 0)
        for i in range((L.rows & 3) - 1, -1, -1):
            row = at(L, i, 0)
            x[i] /= row[i]
            for j in range(i):
                x[j] -= row[j] * x[i]


@device
def _forward_in_lanes(L: View, P: Pointer) -> None:
    """P = L⁻¹P for a contiguous P (n, LANES). Rows go in pairs, so that each load serves twice."""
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
    """P = L⁻ᵀP, likewise."""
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


@device
def solve_serial(L: View, B: View, by_L: bool, by_LT: bool, work: Pointer) -> None:
    """b = L⁻¹b if `by_L`, then b = L⁻ᵀb if `by_LT`, on one thread, in (n + 1)·LANES of `work`.

    Many right-hand sides get a vector lane each, which spares the sums across lanes.
    """
    if B.rows <= MAX_UNPACKED_RHS:
        if by_L:
            _forward_block(L, B)
        if by_LT:
            _backward_block(L, B)
        return
    P = aligned(work)
    for first in range(0, B.rows, LANES):
        some = part(B, first, 0, LANES, L.rows)
        fill(0.0, P, LANES * L.rows)
        copy(transposed(some), View(P, L.rows, some.rows, LANES, 1, 0, 0))
        if by_L:
            _forward_in_lanes(L, P)
        if by_LT:
            _backward_in_lanes(L, P)
        copy(View(P, some.rows, L.rows, 1, LANES, 0, 0), some)


@routine
def forward(team: Team, workers: int, L: View, B: View) -> None:
    """b = L⁻¹b by a team. The short block comes first, so the others have whole groups of four."""
    top, height = 0, round_up(ceil_div(DIAGONAL_BLOCK, workers), 8)
    for stop in range((L.rows - 1) % DIAGONAL_BLOCK + 1, L.rows + 1, DIAGONAL_BLOCK):
        for task in tasks(team, ceil_div(DIAGONAL_BLOCK, height) if top else 0):
            for i in range(top + task * height, min(top + (task + 1) * height, stop), 4):
                rows = four_rows(L, i)
                for t in range(B.rows):
                    x = offset(B.data, t * B.row_stride)
                    for r, known in enumerate(dot4(rows, x, top)):
                        x[i + r] -= known
        size = stop - top
        for _ in tasks(team, 1):
            _forward_block(part(L, top, top, size, size), part(B, 0, top, B.rows, size))
        top = stop


@routine
def backward(team: Team, workers: int, L: View, B: View) -> None:
    """b = L⁻ᵀb by a team."""
    for stop in range(L.rows, 0, -DIAGONAL_BLOCK):
        size = min(stop, DIAGONAL_BLOCK)
        top = stop - size
        for _ in tasks(team, 1):
            _backward_block(part(L, top, top, size, size), part(B, 0, top, B.rows, size))
        if not top:
            break
        width = round_up(ceil_div(top, workers), 8)
        for task in tasks(team, ceil_div(top, width)):
            j = task * width
            block = part(L, top, j, size, min(width, top - j))
            for i in range(0, size, 4):
                rows = four_rows(block, i)
                for t in range(B.rows):
                    x = offset(B.data, t * B.row_stride)
                    y = offset(x, top + i)
                    axpy4((-y[0], -y[1], -y[2], -y[3]), rows, offset(x, j), block.cols)
