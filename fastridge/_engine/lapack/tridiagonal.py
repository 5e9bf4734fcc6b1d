"""Ridge at every penalty from a tridiagonal form, at a fraction of an eigendecomposition's cost.

The system is (S·M·S + l2)·z = S·B, with S the roots of some weights. Variables of weight 0 are left
out. In sample space an intercept borders it: the first reflection then splits off the ones.
"""

import math

import numpy as np

from ..blas.level1 import axpy, dot, fill
from ..ridge.moments import TINY
from ..runtime import pool
from ..runtime import signatures as sig
from ..runtime.jit import device
from ..runtime.pool import Job
from ..runtime.scheduler import Team, tasks
from ..runtime.simd import Pointer, keep_compact, offset, pointer_to
from ..runtime.views import Array, View, at, ceil_div, part, round_up, view
from .band import (
    BESIDE,
    CENTRED_SAMPLES,
    COUNT,
    DIAGONAL,
    FACT_COUNT,
    FACTS,
    FEATURES,
    FLOOR,
    LEAST,
    ORDER,
    PLACES,
    RANK,
    SCALES,
    SIDES,
    find_span,
)
from .sytrd import WIDTH, padded, rotate_in, tridiagonalise, work_size

RANGE = 1e100  # of the trace, either way; squares of entries then stay in range
MOST_PARTS = 16
ROWS, TARGETS = 64, 8  # in a task


@device
def _choose(M: View, weights: Array, kind: int, band: View) -> None:
    """Number the variables that are in. FLOOR gets the trace, or NaN if a square underflows."""
    keep_compact()
    facts, count, trace = at(band, FACTS, 0), 0, 0.0
    for j in range(M.rows):
        weight, square = weights[j] if len(weights) else 1.0, at(M, j, j)[0]
        if weight > 0 and (square != 0 or kind != FEATURES):
            at(band, SCALES, count)[0], at(band, PLACES, count)[0] = math.sqrt(weight), j
            trace += abs(square) * weight if square >= TINY or kind != FEATURES else math.nan
            count += 1
    border = kind == CENTRED_SAMPLES
    facts[COUNT], facts[ORDER], facts[FLOOR] = count, count + border, trace
    facts[RANK] = count - border if 1 / RANGE < trace < RANGE else 0


@device
def _centre(M: View, B: View, band: View, means: Pointer) -> None:
    """The weighted mean row of M, and then of B. LEAST gets the mean of the former."""
    keep_compact()
    facts, scales, places = at(band, FACTS, 0), at(band, SCALES, 0), at(band, PLACES, 0)
    count, levels = int(facts[COUNT]), offset(means, M.cols)
    weight, first = dot(scales, scales, count), int(places[0])
    for a in range(count):
        share, i = scales[a] * scales[a] / weight, int(places[a])
        axpy(share, at(M, i, 0), means, M.cols)
        for t in range(B.cols):  # from the first row, so that a constant stays one
            levels[t] += share * (at(B, i, t)[0] - at(B, first, t)[0])
    for t in range(B.cols):
        levels[t] += at(B, first, t)[0]
    facts[LEAST] = 0.0
    for a in range(count):
        facts[LEAST] += scales[a] * scales[a] / weight * means[int(places[a])]


@device
def _copy_row(M: View, band: View, means: Pointer, centred: bool, A: View, a: int) -> None:
    keep_compact()
    facts, scales, places = at(band, FACTS, 0), at(band, SCALES, 0), at(band, PLACES, 0)
    count, row, stop = int(facts[COUNT]), at(A, a, 0), round_up(a + 1, WIDTH)
    fill(0.0, row, stop)
    if a < count:
        i = int(places[a])
        source, rest = at(M, i, 0), means[i] - facts[LEAST] if centred else 0.0
        for b in range(min(stop, count)):
            j = int(places[b])
            value = source[j] - means[j] - rest if centred else source[j]
            row[b] = value * (scales[a] * scales[b])
    elif a < A.rows:  # the border: its size is of no account
        axpy(1 / scales[0], scales, row, count)


@device
def _copy_side(b: View, band: View, level: float, out: Pointer) -> None:
    scales, places = at(band, SCALES, 0), at(band, PLACES, 0)
    for a in range(int(at(band, FACTS, COUNT)[0])):
        out[a] = (b.data[int(places[a]) * b.row_stride] - level) * scales[a]


@Job
def tridiagonal_form(
    team: Team,
    matrix: sig.F64Matrix,
    right: sig.F64Matrix,
    weights: sig.F64Vector,
    kind: int,
    precision: float,
    levels: sig.F64Vector,
    table: sig.F64Matrix,
    work: sig.F64Vector,
    parts: int,
) -> None:
    M, B, band, means = view(matrix), view(right), view(table), pointer_to(levels)
    facts, centred = at(band, FACTS, 0), kind == CENTRED_SAMPLES
    for _ in tasks(team, 1):
        _choose(M, weights, kind, band)
        if centred:
            _centre(M, B, band, means)
    A = padded(pointer_to(work), int(facts[ORDER]))
    rows = round_up(A.rows + 1, WIDTH)
    for task in tasks(team, ceil_div(rows, ROWS)):
        for a in range(task * ROWS, min((task + 1) * ROWS, rows)):
            _copy_row(M, band, means, centred, A, a)
    tridiagonalise(team, parts, A, at(band, DIAGONAL, 0), at(band, BESIDE, 0))
    for task in tasks(team, 1 + ceil_div(B.cols, TARGETS)):
        first = (task - 1) * TARGETS
        if task:
            sides = part(band, SIDES + first, 0, TARGETS, band.cols)
            for t in range(sides.rows):
                level = means[M.cols + first + t] if centred else 0.0
                _copy_side(part(B, 0, first + t, B.rows, 1), band, level, at(sides, t, 0))
            rotate_in(A, sides)
        elif facts[RANK]:
            find_span(band, kind, precision)


def reduce(
    M: Array, B: Array, weights: Array, kind: int, precision: float, means: Array
) -> tuple[Array, Array]:
    """The band and the reflections, for a symmetric M with dense rows. No weights stand for ones.

    `precision` is that of the span. With CENTRED_SAMPLES, `means` starts as zeros and is set.
    """
    n, T = B.shape
    flops = 2.0 * n * n * (n + 4 * T)
    parts = min(pool.count(flops), n // 200 + 1, MOST_PARTS)
    band = np.zeros((SIDES + T, n + FACT_COUNT))
    work = np.empty(work_size(n + 1, parts))
    pool.run(tridiagonal_form, flops, M, B, weights, kind, precision, means, band, work, parts)
    return band, work
