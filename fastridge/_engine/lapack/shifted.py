"""Solves with T + l2 for a tridiagonal form, a lane for each penalty and side."""

import numpy as np

from ..blas.level1 import fill
from ..runtime import pool
from ..runtime import signatures as sig
from ..runtime.cpu import LANES, LINE_BYTES
from ..runtime.jit import Entry, device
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
    stack,
    store,
    store_part,
)
from ..runtime.views import Array, View, at, ceil_div, view
from .band import BESIDE, COUNT, DIAGONAL, FACT_COUNT, FACTS, ORDER, PLACES, RANK, SCALES, SIDES
from .sytrd import padded, rotate_out


@device
def _solve(band: View, l2s: Array, first: int, sign: float, P: Pointer, inverses: Pointer) -> None:
    """P = sign·(T + l2)⁻¹·side for LANES columns from `first`, where the sides take turns."""
    keep_compact()
    d = at(band, DIAGONAL, 0)
    e = at(band, BESIDE, 0)
    rank = int(at(band, FACTS, RANK)[0])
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
    table: sig.F64Matrix,
    reflections: sig.F64Vector,
    levels: sig.F64Vector,
    l2s: sig.F64Vector,
    sign: float,
    result: sig.F64Matrix,
    work: sig.F64Matrix,
) -> None:
    """With no penalties, the columns of Q take the place of the solutions."""
    band, out, means = view(table), view(result), pointer_to(levels)
    facts, scales, places = at(band, FACTS, 0), at(band, SCALES, 0), at(band, PLACES, 0)
    count, width = int(facts[COUNT]), out.rows - 1
    A = padded(pointer_to(reflections), int(facts[ORDER]))
    P = at(view(work), team.private[THREAD_ID], 0)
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
    out = np.zeros((n + 1, cols))
    work = np.empty((pool.count(flops), 2 * n * LANES + LINE_BYTES))
    pool.run(coefficients, flops, band, reflections, means, l2s, sign, out, work)
    return out


def solutions(band: Array, reflections: Array, means: Array, l2s: Array, sign: float) -> Array:
    """A column for each penalty, with the sides taking turns: sign·S·z, and then the intercept."""
    return _columns(band, reflections, means, l2s, sign, len(l2s))


def directions(band: Array, reflections: Array, means: Array, rank: int, inverse: bool) -> Array:
    """S·Q, or S⁻¹·Q."""
    return _columns(band, reflections, means, means[:0], -1.0 if inverse else 1.0, rank)[:-1]


@device
def fill_tables(
    table: sig.F64Matrix,
    l2s: sig.F64Vector,
    sign: float,
    result: sig.F64Matrix,
    work: sig.F64Vector,
) -> None:
    band, out, P = view(table), view(result), aligned(pointer_to(work))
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
