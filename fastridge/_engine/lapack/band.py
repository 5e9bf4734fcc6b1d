"""The table that holds a tridiagonal form, and the ends of its spectrum by Sturm's counts."""

import math

from ..blas.level1 import dot, fill
from ..ridge.moments import TINY
from ..runtime.cpu import LANES
from ..runtime.jit import device
from ..runtime.simd import (
    Pointer,
    keep_compact,
    load_wide,
    splat_wide,
    stack,
    store,
    total,
    where_less,
)
from ..runtime.views import View, at

# Rows of a band, with a column for each variable that is in. A row for each side, Qᵀ·S·B, follows.
FACTS, SCALES, PLACES, DIAGONAL, BESIDE, SIDES = range(6)
# The facts. RANK is 0 if the form cannot serve. Eigenvalues below FLOOR are rounding error:
# RESOLVED is the least that is clear of it, and LEAST is 0 unless it is that one.
COUNT, ORDER, RANK, LEAST, RESOLVED, GREATEST, FLOOR, FACT_COUNT = range(8)
FEATURES, SAMPLES, CENTRED_SAMPLES = range(3)
PRECISE, ROUGH = 1e-10, 0.05  # the span's error, for making a grid and for a report alone
EPS = 2.0**-52


@device
def serves(least: float, greatest: float, floor: float, limit: float) -> bool:
    """Whether a span, with the least penalty added to `least`, has a condition within `limit`."""
    return max(greatest, floor / (4 * EPS)) <= limit * least


@device
def _count_below(band: View, shifts: Pointer, counts: Pointer) -> None:
    """How many eigenvalues lie below each of LANES shifts, by the signs of the pivots."""
    keep_compact()
    d, e, x = at(band, DIAGONAL, 0), at(band, BESIDE, 0), load_wide(shifts, 0)
    pivot, count = splat_wide(1.0, d), splat_wide(0.0, d)
    for j in range(int(at(band, FACTS, RANK)[0])):
        pivot = splat_wide(d[j], d) - x - splat_wide(e[j] * e[j] + TINY, d) / pivot
        count += where_less(pivot, 0.0, 1.0, 0.0)
    store(counts, 0, count)


@device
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


@device
def find_span(band: View, kind: int, precision: float) -> None:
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
