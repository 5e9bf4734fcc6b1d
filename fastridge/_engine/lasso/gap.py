"""The lasso's coordinates, their optimality conditions, and the duality gap.

Gradients are Xᵀr, which is half the loss's downhill slope, so they are compared with l1/2.
"""

import math
from typing import NamedTuple

from ..blas.level1 import scaled
from ..runtime import signatures as sig
from ..runtime.jit import Entry, device
from ..runtime.simd import (
    Pointer,
    keep_compact,
    lanes,
    load,
    load_part,
    magnitude,
    muladd,
    splat,
    total,
    where_less,
)
from ..runtime.views import Array, at, view

# The rows of a table that has a column for each feature. Python sets those up to W.
XY, NORMS, L1, L2, MEANS, W, GRADIENT, HALF, RIDGE, SCRATCH = range(10)
TABLE_ROWS = SCRATCH + 2

ROUNDING = 16 * 2.0**-52  # of a gradient, relative to the terms that it is the sum of


class Goal(NamedTuple):
    squares: float  # yᵀy
    null: float  # the objective that the gap is relative to
    tol: float
    positive: bool


class Coordinates(NamedTuple):
    n: int
    positive: bool
    norms: Pointer
    half: Pointer  # l1/2
    ridge: Pointer  # l2
    w: Pointer
    gradient: Pointer


@device
def row(table: Array, index: int) -> Pointer:
    return at(view(table), index, 0)


@device
def coordinates(table: Array, n: int, positive: bool, l1: float, l2: float) -> Coordinates:
    """The first n features, with their penalty factors multiplied by l1 and l2."""
    keep_compact()
    norms, half, ridge = row(table, NORMS), row(table, HALF), row(table, RIDGE)
    scaled(0.5 * l1, row(table, L1), half, n)
    scaled(l2, row(table, L2), ridge, n)
    return Coordinates(n, positive, norms, half, ridge, row(table, W), row(table, GRADIENT))


@device
def pull(c: Coordinates, j: int) -> float:
    """The whole objective's downhill slope, for a coefficient that is not 0."""
    return c.gradient[j] - c.ridge[j] * c.w[j] - math.copysign(c.half[j], c.w[j])


@device
def excess(c: Coordinates, j: int) -> float:
    """By how much a feature breaks its optimality condition."""
    if c.w[j] != 0:
        return abs(pull(c, j))
    return (c.gradient[j] if c.positive else abs(c.gradient[j])) - c.half[j]


@device
def minimiser(c: Coordinates, j: int, stretch: float) -> float:
    """The best value of one coefficient, with the others held; or past it, for 1 < stretch < 2."""
    curvature = (c.norms[j] * c.norms[j] + c.ridge[j]) / stretch
    z = c.gradient[j] + (curvature - c.ridge[j]) * c.w[j]
    size = (z if c.positive else abs(z)) - c.half[j]
    return math.copysign(size / curvature, z) if size > 0 else 0.0


@device
def keeps_sign(c: Coordinates, j: int) -> bool:
    """Whether the objective has a kink or a wall where this coefficient is 0."""
    return c.positive or c.half[j] > 0


@device
def sizes(c: Coordinates, squares: float) -> tuple[float, float]:
    """The penalty, and the size of the terms of y − Xw, which rounding is in proportion to."""
    keep_compact()
    penalty = terms = splat(0.0, c.w)
    for j in range(0, c.n, lanes(c.w)):
        w = magnitude(load_part(c.w, j, c.n - j, c.w))
        half = load_part(c.half, j, c.n - j, c.w)
        term = w * load_part(c.norms, j, c.n - j, c.w)
        terms = muladd(term, term, terms)
        penalty = muladd(w, muladd(w, load_part(c.ridge, j, c.n - j, c.w), half + half), penalty)
    return total(penalty), math.sqrt(squares + total(terms))


@device
def next_busy(c: Coordinates, j: int) -> int:
    """Feature j, or the first after it that is not in a whole vector of them resting at 0."""
    width = lanes(c.w)
    while j & (width - 1) == 0 and j + width <= c.n:
        busy = where_less(magnitude(load(c.gradient, j)), load(c.half, j), 0.0, 1.0)
        if total(busy + magnitude(load(c.w, j))) != 0:
            break
        j += width
    return j


@device
def duality_gap(c: Coordinates, goal: Goal, loss: float, noise: float) -> float:
    """The relative gap, at the residual scaled down until it is dual feasible.

    A condition that holds to within noise·norm counts as met; the caller adds what that can hide.
    No scaling makes a feature without l1 feasible, so its scaled violation counts as well.
    """
    keep_compact()
    scale = 1.0
    squares = max(loss, 0.0)
    slack = work = smooth = violation = 0.0
    following = next_busy(c, 0)
    while following < c.n:
        j, following = following, next_busy(c, following + 1)
        w = c.w[j]
        half = c.half[j]
        wrong = excess(c, j)
        met = wrong <= noise * c.norms[j]
        if met and w == 0:
            continue
        squares += c.ridge[j] * w * w
        if half > 0:
            slope = math.copysign(half, w) if met else c.gradient[j] - c.ridge[j] * w
            scale = min(scale, half / max(half, slope if c.positive else abs(slope)))
            slack += half * abs(w) - slope * w
            work += slope * w
        elif not met:
            violation = max(violation, wrong / c.norms[j])
            if c.ridge[j] > 0 or not c.positive:  # along the flattest direction that is resolved
                smooth += wrong * (wrong / (c.ridge[j] + ROUNDING * c.norms[j] * c.norms[j]))
    moved = (1 - scale) * math.sqrt(squares) + math.sqrt(smooth)
    gap = (moved * moved + 2 * (slack + (1 - scale) * work)) / goal.null
    return max(gap, violation / math.sqrt(goal.squares)) if gap + loss < math.inf else math.inf


@device
def hidden_gap(goal: Goal, size: float) -> float:
    """What rounding in the gradient can hide, to first order."""
    return 2 * ROUNDING * size * (size / goal.null)


@device
def certified_gap(c: Coordinates, goal: Goal, loss: float, size: float) -> float:
    return duality_gap(c, goal, loss, ROUNDING * size) + hidden_gap(goal, size)


@Entry
def measure_gap(table: sig.F64Matrix, goal: Goal, l1: float, l2: float, loss: float) -> float:
    """The gap of a table whose gradient is set."""
    c = coordinates(table, table.shape[1], goal.positive, l1, l2)
    return certified_gap(c, goal, loss, sizes(c, goal.squares)[1])
