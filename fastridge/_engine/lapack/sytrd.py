"""A = QTQᵀ with T tridiagonal, by reflections from the last row upwards.

Each step makes one pass over the triangle: it finishes the last reflection's update while it takes
the product that the next one needs. Row i ends as the vector v of reflection I − vvᵀ on 0 … i − 1.

Rows are aligned and padded with zeros. The squares on the diagonal, a vector wide, are kept whole,
so that no load needs a mask.
"""

import math

from ..blas.level1 import axpy, dot, fill
from ..ridge.moments import TINY
from ..runtime.cpu import LANES, LINE_BYTES, MAX_LANES
from ..runtime.jit import device
from ..runtime.scheduler import PERMILLE, Team, preferred_part, tasks
from ..runtime.simd import (
    Pointer,
    aligned,
    keep_compact,
    load,
    load_part,
    load_wide,
    muladd,
    offset,
    out_of_line,
    recast,
    splat,
    splat_wide,
    stack,
    store,
    total,
)
from ..runtime.views import View, at, round_up

WIDTH = MAX_LANES // 2
FOUR_VECTORS = 4 * WIDTH
SHARED_FROM = 300  # rows, from which a step outlasts the two barriers that sharing it takes
# Rows after the matrix: who has which part, the last reflection and its update, the next
# reflection, and each part's product.
MARKS, LAST, UPDATE, NEXT, PARTS = range(5)


@device
def _stride(n: int) -> int:
    return round_up(n + 1, WIDTH) | WIDTH  # an odd count of vectors


@device
def work_size(n: int, parts: int) -> int:
    return (round_up(n + 1, WIDTH) + PARTS + parts) * _stride(n) + LINE_BYTES


@device
def padded(work: Pointer, n: int) -> View:
    """The matrix of order n in its room. At least one row of padding follows it."""
    return View(aligned(work), n, n, _stride(n), 1, 0, 0)


@device
def _vector(A: View, row: int) -> Pointer:
    return at(A, round_up(A.rows + 1, WIDTH) + row, 0)


@device
def _sweep(A: View, rows: int, part: int, parts: int) -> None:
    """A −= uwᵀ + wuᵀ, and p = A·v, over this part's share of the first rows."""
    out_of_line()
    u, w, v, p = _vector(A, LAST), _vector(A, UPDATE), _vector(A, NEXT), _vector(A, PARTS + part)
    dots, stride = stack(p, FOUR_VECTORS), A.row_stride
    fill(0.0, p, round_up(rows, WIDTH))
    for i in range((rows - 1) & -4, -1, -4):
        if parts > 1 and i // (2 * WIDTH) % parts != part:
            continue
        top, corner = offset(A.data, i * stride), i & -WIDTH
        us = -u[i], -u[i + 1], -u[i + 2], -u[i + 3]
        ws = -w[i], -w[i + 1], -w[i + 2], -w[i + 3]
        vs = v[i], v[i + 1], v[i + 2], v[i + 3]
        for r in range(4):
            store(dots, r * WIDTH, splat(0.0, p))
        for j in range(0, corner + 1, WIDTH):
            u_j, w_j, v_j, p_j = load(u, j), load(w, j), load(v, j), load(p, j)
            for r in range(4):
                a = muladd(u_j, ws[r], muladd(w_j, us[r], load(top, r * stride + j)))
                store(top, r * stride + j, a)
                store(dots, r * WIDTH, muladd(a, v_j, load(dots, r * WIDTH)))
                p_j = muladd(a, vs[r], p_j)
            if j < corner:
                store(p, j, p_j)
        for r in range(4):
            p[i + r] += total(load(dots, r * WIDTH))


@device
def _reflect(A: View, i: int, parts: int, diagonal: Pointer, beside: Pointer) -> None:
    """Bring row i up to date, and turn it into its reflection."""
    keep_compact()
    u, w, v, p = _vector(A, LAST), _vector(A, UPDATE), _vector(A, NEXT), _vector(A, PARTS)
    row, span = at(A, i, 0), round_up(i + 1, WIDTH)
    for part in range(1, parts):
        axpy(1.0, _vector(A, PARTS + part), p, span)
    half = -0.5 * dot(v, p, span)
    u_i, w_i, squares = v[i], p[i] + half * v[i], splat(0.0, p)
    diagonal[i] = row[i] - 2 * u_i * w_i
    for j in range(0, span, WIDTH):
        u_j = load_part(v, j, i - j, p)
        w_j = muladd(u_j, half, load_part(p, j, i - j, p))
        x = muladd(u_j, -w_i, muladd(w_j, -u_i, load_part(row, j, i - j, p)))
        store(u, j, u_j)
        store(w, j, w_j)
        store(row, j, x)
        squares = muladd(x, x, squares)
    norm, last = math.sqrt(total(squares)), row[max(i - 1, 0)]
    beside[i] = -math.copysign(norm, last)
    if i:
        row[i - 1] -= beside[i]
    scale = 1 / math.sqrt(norm * (norm + abs(last))) if norm * norm > TINY else 0.0
    for j in range(0, span, WIDTH):
        x = load(row, j) * scale
        store(row, j, x)
        store(v, j, x)


@device
def tridiagonalise(team: Team, parts: int, A: View, diagonal: Pointer, beside: Pointer) -> None:
    """beside[i] is left of diagonal[i]."""
    keep_compact()
    for _ in tasks(team, 1):
        fill(0.0, _vector(A, MARKS), (PARTS + parts) * A.row_stride)
    marks = recast(_vector(A, MARKS), team.job)
    shared = min(A.rows, SHARED_FROM) if parts > 1 else A.rows
    for i in range(A.rows - 1, shared - 1, -1):
        for _ in tasks(team, 1):
            team.job[PERMILLE] = 1000 - 1000 * i * i * i // (A.rows * A.rows * A.rows)
            _reflect(A, i, parts, diagonal, beside)
        for _task in tasks(team, parts):
            _sweep(A, i, preferred_part(team, marks, parts, i), parts)
    for _ in tasks(team, 1):
        for i in range(shared - 1, -1, -1):
            _reflect(A, i, parts if i == shared - 1 else 1, diagonal, beside)
            _sweep(A, i, 0, 1)


@device
def rotate_in(A: View, B: View) -> None:
    """x = Qᵀx, for each dense row x of B."""
    keep_compact()
    for i in range(A.rows - 1, 0, -1):
        v = at(A, i, 0)
        for t in range(B.rows):
            x = offset(B.data, t * B.row_stride)
            axpy(-dot(v, x, i), v, x, i)


@device
def rotate_out(A: View, P: Pointer, rows: int, first: int) -> None:
    """P = Q·P, for rows of LANES values that are 0 above row `first`."""
    keep_compact()
    along = splat_wide(0.0, P)
    for i in range(first + 1, A.rows + 1):  # one pass applies a reflection and measures the next
        v, following, sums = at(A, i - 1, 0), at(A, i, 0), splat_wide(0.0, P)
        for j in range(min(i, rows)):
            x = muladd(along, v[j], load_wide(P, j * LANES))
            store(P, j * LANES, x)
            sums = muladd(x, following[j], sums)
        along = sums * -1.0
