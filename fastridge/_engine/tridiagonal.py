"""Ridge at every penalty from a tridiagonal form, at a fraction of an eigendecomposition's cost.

The system is (S·M·S + l2)·z = S·B, with S the roots of some weights. Variables of weight 0 are left
out. In sample space an intercept borders it: the first reflection then splits off the ones.
"""

import math

import numpy as np

from . import threads
from .cpu import LANES, LINE_BYTES
from .householder import WIDTH, padded, room_size, rotate_in, rotate_out, tridiagonalise
from .jit import Entry, inner
from .moments import TINY
from .simd import (
    Pointer,
    aligned,
    keep_compact,
    load_wide,
    muladd,
    offset,
    pointer_to,
    splat_wide,
    stack,
    store,
    store_part,
    total,
    where_less,
)
from .team import PERMILLE, SEAT, Team, tasks
from .threads import Job
from .vectors import axpy, dot, fill
from .views import Array, View, at, ceil_div, part, round_up, view

# Rows of a band, with a column for each variable that is in. A row for each side, Qᵀ·S·B, follows.
FACTS, SCALES, PLACES, DIAGONAL, BESIDE, SIDES = range(6)
# The facts. RANK is 0 if the form cannot serve. Eigenvalues below FLOOR are rounding error:
# RESOLVED is the least that is clear of it, and LEAST is 0 unless it is that one.
COUNT, ORDER, RANK, LEAST, RESOLVED, GREATEST, FLOOR, FACT_COUNT = range(8)
FEATURES, SAMPLES, CENTRED_SAMPLES = range(3)
PRECISE, ROUGH = 1e-10, 0.05  # the span's error, for making a grid and for a report alone
EPS = 2.0**-52
RANGE = 1e100  # of the trace, either way; squares of entries then stay in range
MOST_PARTS = 16
ROWS, TARGETS = 64, 8  # in a task


@inner
def serves(least: float, greatest: float, floor: float, limit: float) -> bool:
    """Whether a span, with the least penalty added to `least`, has a condition within `limit`."""
    return max(greatest, floor / (4 * EPS)) <= limit * least


@inner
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


@inner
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


@inner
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


@inner
def _copy_side(b: View, band: View, level: float, out: Pointer) -> None:
    scales, places = at(band, SCALES, 0), at(band, PLACES, 0)
    for a in range(int(at(band, FACTS, COUNT)[0])):
        out[a] = (b.data[int(places[a]) * b.row_stride] - level) * scales[a]


@inner
def _count_below(band: View, shifts: Pointer, counts: Pointer) -> None:
    """How many eigenvalues lie below each of LANES shifts, by the signs of the pivots."""
    keep_compact()
    d, e, x = at(band, DIAGONAL, 0), at(band, BESIDE, 0), load_wide(shifts, 0)
    pivot, count = splat_wide(1.0, d), splat_wide(0.0, d)
    for j in range(int(at(band, FACTS, RANK)[0])):
        pivot = splat_wide(d[j], d) - x - splat_wide(e[j] * e[j] + TINY, d) / pivot
        count += where_less(pivot, 0.0, 1.0, 0.0)
    store(counts, 0, count)


@inner
def _eigenvalue(band: View, index: float, low: float, high: float, precision: float) -> float:
    """The eigenvalue that has `index` below it, by cutting a range into LANES pieces at a time."""
    keep_compact()
    shifts, counts = stack(low, LANES), stack(low, LANES)
    while high > low * (1 + precision):
        step, shift = math.pow(high / low, 1 / (LANES + 1)), low
        for lane in range(LANES):
            shift *= step
            shifts[lane] = shift
        _count_below(band, shifts, counts)
        below = int(total(where_less(load_wide(counts, 0), index + 0.5, 1.0, 0.0)))
        low, high = shifts[below - 1] if below else low, shifts[below] if below < LANES else high
    return high


@inner
def _find_span(band: View, kind: int, precision: float) -> None:
    keep_compact()
    facts, d, e = at(band, FACTS, 0), at(band, DIAGONAL, 0), at(band, BESIDE, 0)
    rank, largest = int(facts[RANK]), 0.0
    for j in range(rank):
        largest = max(largest, d[j], abs(e[j]))
    largest = max(largest, EPS * facts[FLOOR])
    greatest = _eigenvalue(band, rank - 1.0, largest, 3 * largest, precision)
    floor = 4 * EPS * max(greatest, facts[FLOOR] / math.sqrt(facts[COUNT]) * (kind != FEATURES))
    shifts, counts = stack(floor, LANES), stack(floor, LANES)
    fill(10 * floor, shifts, LANES)
    shifts[0] = -100 * floor
    _count_below(band, shifts, counts)
    facts[RESOLVED] = _eigenvalue(band, counts[1], 10 * floor, greatest, precision)
    facts[LEAST], facts[GREATEST], facts[FLOOR] = facts[RESOLVED] * (not counts[1]), greatest, floor
    if counts[0] or counts[1] == rank or not dot(d, e, rank) < math.inf:
        facts[RANK] = 0


@Job
def tridiagonal_form(
    team: Team,
    matrix: Array,
    right: Array,
    weights: Array,
    kind: int,
    precision: float,
    levels: Array,
    table: Array,
    room: Array,
    parts: int,
) -> None:
    M, B, band, means = view(matrix), view(right), view(table), pointer_to(levels)
    facts, centred = at(band, FACTS, 0), kind == CENTRED_SAMPLES
    for _ in tasks(team, 1):
        _choose(M, weights, kind, band)
        if centred:
            _centre(M, B, band, means)
    A = padded(pointer_to(room), int(facts[ORDER]))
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
            _find_span(band, kind, precision)


def reduce(
    M: Array, B: Array, weights: Array, kind: int, precision: float, means: Array
) -> tuple[Array, Array]:
    """The band and the reflections, for a symmetric M with dense rows. No weights stand for ones.

    `precision` is that of the span. With CENTRED_SAMPLES, `means` starts as zeros and is set.
    """
    n, T = B.shape
    flops = 2.0 * n * n * (n + 4 * T)
    parts = min(threads.count(flops), n // 200 + 1, MOST_PARTS)
    band, room = np.empty((SIDES + T, n + FACT_COUNT)), np.empty(room_size(n + 1, parts))
    threads.run(tridiagonal_form, flops, M, B, weights, kind, precision, means, band, room, parts)
    return band, room


@inner
def _solve(band: View, l2s: Array, first: int, sign: float, P: Pointer, inverses: Pointer) -> None:
    """P = sign·(T + l2)⁻¹·side for LANES columns from `first`, where the sides take turns."""
    keep_compact()
    d, e, rank = at(band, DIAGONAL, 0), at(band, BESIDE, 0), int(at(band, FACTS, RANK)[0])
    T, penalties = band.rows - SIDES, stack(P, LANES)
    for lane in range(LANES):
        penalties[lane] = l2s[min(first + lane, len(l2s) - 1)]
    for lane in range(LANES * (T > 1)):
        side = at(band, SIDES + (first + lane) % T, 0)
        for j in range(rank):
            P[j * LANES + lane] = side[j]
    x = inverse = splat_wide(0.0, P)
    for j in range(rank):
        side_j = load_wide(P, j * LANES) if T > 1 else splat_wide(at(band, SIDES, j)[0], P)
        link = inverse * -e[j]
        inverse = splat_wide(1.0, P) / muladd(link, e[j], load_wide(penalties, 0) + d[j])
        x = muladd(link, x, side_j * sign)
        store(P, j * LANES, x)
        store(inverses, j * LANES, inverse)
    x, coupling = splat_wide(0.0, P), 0.0
    for j in range(rank - 1, -1, -1):
        x = muladd(x, coupling, load_wide(P, j * LANES)) * load_wide(inverses, j * LANES)
        store(P, j * LANES, x)
        coupling = -e[j]


@Job
def coefficients(
    team: Team,
    table: Array,
    reflections: Array,
    levels: Array,
    l2s: Array,
    sign: float,
    result: Array,
    room: Array,
) -> None:
    """With no penalties, the columns of Q take the place of the solutions."""
    band, out, means = view(table), view(result), pointer_to(levels)
    facts, scales, places = at(band, FACTS, 0), at(band, SCALES, 0), at(band, PLACES, 0)
    count, width = int(facts[COUNT]), out.rows - 1
    A, P = padded(pointer_to(reflections), int(facts[ORDER])), at(view(room), team.own[SEAT], 0)
    P, panels = aligned(P), ceil_div(out.cols, LANES)
    for task in tasks(team, panels):
        team.job[PERMILLE] = 1000 * task // panels
        first, cols = task * LANES, min(LANES, out.cols - task * LANES)
        fill(0.0, P, count * LANES)
        if len(l2s):
            _solve(band, l2s, first, sign, P, offset(P, count * LANES))
        for lane in range(0 if len(l2s) else cols):
            P[(first + lane) * LANES + lane] = 1.0
        rotate_out(A, P, count, 0 if len(l2s) else first)
        level = splat_wide(0.0, P)
        for a in range(count):
            j = int(places[a])
            x = load_wide(P, a * LANES) * (scales[a] if len(l2s) or sign > 0 else 1 / scales[a])
            store_part(at(out, j, first), 0, x, 0, cols)
            level = muladd(x, means[j], level)
        store(P, 0, level)
        T = band.rows - SIDES
        for lane in range(cols):
            at(out, width, first)[lane] = means[width + (first + lane) % T] - sign * P[lane]


def _columns(
    band: Array, reflections: Array, means: Array, l2s: Array, sign: float, cols: int
) -> Array:
    n = band.shape[1] - FACT_COUNT
    flops = 3.0 * n * (n + 40) * cols
    out, room = (
        np.zeros((n + 1, cols)),
        np.empty((threads.count(flops), 2 * n * LANES + LINE_BYTES)),
    )
    threads.run(coefficients, flops, band, reflections, means, l2s, sign, out, room)
    return out


def solutions(band: Array, reflections: Array, means: Array, l2s: Array, sign: float) -> Array:
    """A column for each penalty, with the sides taking turns: sign·S·z, and then the intercept."""
    return _columns(band, reflections, means, l2s, sign, len(l2s))


def directions(band: Array, reflections: Array, means: Array, rank: int, inverse: bool) -> Array:
    """S·Q, or S⁻¹·Q."""
    return _columns(band, reflections, means, means[:0], -1.0 if inverse else 1.0, rank)[:-1]


@inner
def fill_tables(table: Array, l2s: Array, sign: float, result: Array, room: Array) -> None:
    band, out, P = view(table), view(result), aligned(pointer_to(room))
    rank = int(at(band, FACTS, RANK)[0])
    inverses = offset(P, rank * LANES)
    for first in range(0, len(l2s), LANES):
        _solve(band, l2s, first, sign, P, inverses)
        cols, inverse = len(l2s) - first, splat_wide(0.0, P)
        for j in range(rank):
            store_part(at(out, j, first), 0, load_wide(P, j * LANES), 0, cols)
        for j in range(rank * (out.rows > rank)):
            store_part(at(out, 2 * rank + j, first), 0, inverse * at(band, BESIDE, j)[0], 0, cols)
            inverse = load_wide(inverses, j * LANES)
            store_part(at(out, rank + j, first), 0, inverse * sign, 0, cols)


_tables = Entry(fill_tables)


def tables(band: Array, rank: int, l2s: Array, sign: float, factors: bool) -> Array:
    """A row for each penalty: sign·(T + l2)⁻¹·side; with `factors`, then sign/D and L of LDLᵀ."""
    out = np.empty((3 * rank if factors else rank, len(l2s)))
    _tables(band, l2s, sign, out, np.empty(2 * rank * LANES + LINE_BYTES))
    return out.T
