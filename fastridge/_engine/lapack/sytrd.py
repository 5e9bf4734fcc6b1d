"""Householder tridiagonalisation A = QTQᵀ (LAPACK's sytrd), from the last row upwards.

Each step makes one pass over the triangle: it applies the last reflector's rank-2 update while it
takes the product that the next one needs. Row i ends as the v of reflector I − vvᵀ on 0 … i − 1.

Rows are aligned and padded with zeros. The squares on the diagonal, a vector wide, are kept whole,
so that no load needs a mask.
"""

import math

from ..blas.level1 import axpy, dot, fill
from ..runtime import Team, cpu, device, routine, scheduler, simd, tasks, unrolled
from ..runtime.simd import Pointer, offset, stack
from ..runtime.views import View, at, round_up
from .limits import TINY

VECTOR = cpu.MAX_LANES // 2  # values of float64
FOUR_VECTORS = 4 * VECTOR
MIN_THREADED_ROWS = 300  # rows, from which a step outlasts the two barriers that sharing it takes
# Work vectors, as rows after the matrix: the parts' owners, the pending update's u and w, the next
# reflector v, and each part's share of A·v.
MARKS, LAST, UPDATE, NEXT, PARTS = range(5)


@device
def _stride(n: int) -> int:
    return round_up(n + 1, VECTOR) | VECTOR  # an odd count of vectors


@device
def work_size(n: int, parts: int) -> int:
    """Values of workspace for a padded matrix of order n and its work vectors."""
    return (round_up(n + 1, VECTOR) + PARTS + parts) * _stride(n) + cpu.LINE_BYTES


@device
def padded(work: Pointer, n: int) -> View:
    """The matrix of order n within its workspace. At least one row of zeros follows it."""
    return View(simd.aligned(work), n, n, _stride(n), 1, 0, 0)


@device
def _vector(A: View, row: int) -> Pointer:
    return at(A, round_up(A.rows + 1, VECTOR) + row, 0)


@unrolled
def _update_and_multiply(A: View, rows: int, part: int, parts: int) -> None:
    """A −= uwᵀ + wuᵀ and then p = A·v, over this part's share of the first `rows` rows."""
    u, w, v, p = _vector(A, LAST), _vector(A, UPDATE), _vector(A, NEXT), _vector(A, PARTS + part)
    dots, stride = stack(p, FOUR_VECTORS), A.row_stride
    fill(0.0, p, round_up(rows, VECTOR))
    for i in range((rows - 1) & -4, -1, -4):
        if parts > 1 and i // (2 * VECTOR) % parts != part:
            continue
        top, corner = offset(A.data, i * stride), i & -VECTOR
        us = -u[i], -u[i + 1], -u[i + 2], -u[i + 3]
        ws = -w[i], -w[i + 1], -w[i + 2], -w[i + 3]
        vs = v[i], v[i + 1], v[i + 2], v[i + 3]
        for r in range(4):
            simd.store(dots, r * VECTOR, simd.splat(0.0, p))
        for j in range(0, corner + 1, VECTOR):
            u_j, w_j, v_j, p_j = simd.load(u, j), simd.load(w, j), simd.load(v, j), simd.load(p, j)
            for r in range(4):
                a = simd.muladd(u_j, ws[r], simd.muladd(w_j, us[r], simd.load(top, r * stride + j)))
                simd.store(top, r * stride + j, a)
                simd.store(dots, r * VECTOR, simd.muladd(a, v_j, simd.load(dots, r * VECTOR)))
                p_j = simd.muladd(a, vs[r], p_j)
            if j < corner:
                simd.store(p, j, p_j)
        for r in range(4):
            p[i + r] += simd.total(simd.load(dots, r * VECTOR))


@routine
def _reflect(A: View, i: int, parts: int, diagonal: Pointer, off_diagonal: Pointer) -> None:
    """Form the pending update's u and w, apply it to row i, and make that row a reflector."""
    u, w, v, p = _vector(A, LAST), _vector(A, UPDATE), _vector(A, NEXT), _vector(A, PARTS)
    row, span = at(A, i, 0), round_up(i + 1, VECTOR)
    for part in range(1, parts):
        axpy(1.0, _vector(A, PARTS + part), p, span)
    half = -0.5 * dot(v, p, span)
    u_i, w_i, squares = v[i], p[i] + half * v[i], simd.splat(0.0, p)
    diagonal[i] = row[i] - 2 * u_i * w_i
    for j in range(0, span, VECTOR):
        u_j = simd.load_part(v, j, i - j, p)
        w_j = simd.muladd(u_j, half, simd.load_part(p, j, i - j, p))
        x = simd.muladd(u_j, -w_i, simd.muladd(w_j, -u_i, simd.load_part(row, j, i - j, p)))
        simd.store(u, j, u_j)
        simd.store(w, j, w_j)
        simd.store(row, j, x)
        squares = simd.muladd(x, x, squares)
    norm, last = math.sqrt(simd.total(squares)), row[max(i - 1, 0)]
    off_diagonal[i] = -math.copysign(norm, last)
    if i:
        row[i - 1] -= off_diagonal[i]
    scale = 1 / math.sqrt(norm * (norm + abs(last))) if norm * norm > TINY else 0.0
    for j in range(0, span, VECTOR):
        x = simd.load(row, j) * scale
        simd.store(row, j, x)
        simd.store(v, j, x)


@routine
def tridiagonalise(
    team: Team, parts: int, A: View, diagonal: Pointer, off_diagonal: Pointer
) -> None:
    """Overwrite a `padded` A with its reflectors. off_diagonal[i] is T[i, i − 1]."""
    for _ in tasks(team, 1):
        fill(0.0, _vector(A, MARKS), (PARTS + parts) * A.row_stride)
    marks = simd.recast(_vector(A, MARKS), team.job)
    shared = min(A.rows, MIN_THREADED_ROWS) if parts > 1 else A.rows
    for i in range(A.rows - 1, shared - 1, -1):
        for _ in tasks(team, 1):
            team.job[scheduler.PERMILLE] = 1000 - 1000 * i * i * i // (A.rows * A.rows * A.rows)
            _reflect(A, i, parts, diagonal, off_diagonal)
        for _task in tasks(team, parts):
            _update_and_multiply(A, i, scheduler.preferred_part(team, marks, parts, i), parts)
    for _ in tasks(team, 1):
        for i in range(shared - 1, -1, -1):
            _reflect(A, i, parts if i == shared - 1 else 1, diagonal, off_diagonal)
            _update_and_multiply(A, i, 0, 1)


@routine
def apply_q_transposed(A: View, B: View) -> None:
    """x = Qᵀx for each contiguous row x of B, where A holds the reflectors."""
    for i in range(A.rows - 1, 0, -1):
        v = at(A, i, 0)
        for t in range(B.rows):
            x = offset(B.data, t * B.row_stride)
            axpy(-dot(v, x, i), v, x, i)


@routine
def apply_q(A: View, P: Pointer, rows: int, first: int) -> None:
    """P = Q·P, for a contiguous P (rows, LANES) that is 0 above row `first`."""
    projection = simd.splat_wide(0.0, P)
    for i in range(first + 1, A.rows + 1):  # one pass applies a reflection and measures the next
        v, following, sums = at(A, i - 1, 0), at(A, i, 0), simd.splat_wide(0.0, P)
        for j in range(min(i, rows)):
            x = simd.muladd(projection, v[j], simd.load_wide(P, j * cpu.LANES))
            simd.store(P, j * cpu.LANES, x)
            sums = simd.muladd(x, following[j], sums)
        projection = sums * -1.0
