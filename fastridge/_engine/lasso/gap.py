"""The lasso's optimality (KKT) conditions, its coordinate update, and its duality gap.

The objective is ‖r‖² + Σ l2·w² + Σ l1·|w|, with r = y − Xw. Gradients are those of half of it, so
the correlations Xᵀr are compared with l1/2.
"""

import math
from typing import NamedTuple

from ..blas import level1
from ..runtime import Entry, device, routine, sig, simd, views
from ..runtime.simd import Pointer, pointer_to
from ..runtime.views import view

ROUNDOFF = 16 * 2.0**-52  # of a correlation, relative to the terms that it is the sum of
MIN_L1_OVER_ROUNDOFF = 1e3  # a smaller l1 cannot be relied on to keep a column out
MIN_NULL_SHARE = 1e-6  # of yᵀy; what free features leave of it is known no better


class StoppingCriterion(NamedTuple):
    """A solution stands once its duality gap is at most tol·null_objective."""

    yy: float
    null_objective: float  # of the model that has only the features without l1
    tol: float
    positive: bool  # whether the gap is that of the problem with w ≥ 0


class Features(NamedTuple):
    """What defines n features. Each field is (n,). A step of a path multiplies l1 and l2."""

    xy: sig.F64Vector
    norms: sig.F64Vector
    l1: sig.F64Vector
    l2: sig.F64Vector


class Iterate(NamedTuple):
    """Where a solver stands. Each field is (n,), and only `w` lasts from step to step."""

    w: sig.F64Vector
    correlation: sig.F64Vector  # Xᵀr
    half_l1: sig.F64Vector
    l2: sig.F64Vector


class Solutions(NamedTuple):
    """A solver's output at K steps."""

    coefs: sig.F64Matrix  # (K, n)
    gaps: sig.F64Vector  # (K,), relative
    iterations: sig.I64Vector  # (K,)


class Coordinates(NamedTuple):
    """An `Iterate` at one step, as compiled code passes it around."""

    n: int
    positive: bool
    norms: Pointer
    w: Pointer
    correlation: Pointer
    half_l1: Pointer
    l2: Pointer


@routine
def coordinates(
    features: Features, iterate: Iterate, n: int, positive: bool, l1: float, l2: float
) -> Coordinates:
    """The first n features, with their penalties multiplied by l1 and l2."""
    w, correlation = pointer_to(iterate.w), pointer_to(iterate.correlation)
    half_l1s, l2s = pointer_to(iterate.half_l1), pointer_to(iterate.l2)
    level1.scaled(0.5 * l1, pointer_to(features.l1), half_l1s, n)
    level1.scaled(l2, pointer_to(features.l2), l2s, n)
    return Coordinates(n, positive, pointer_to(features.norms), w, correlation, half_l1s, l2s)


@device
def negative_gradient(c: Coordinates, j: int) -> float:
    """Of the objective, in a coefficient that is not 0."""
    return c.correlation[j] - c.l2[j] * c.w[j] - math.copysign(c.half_l1[j], c.w[j])


@device
def kkt_violation(c: Coordinates, j: int) -> float:
    """By how much feature j breaks its optimality condition; at most 0 if it holds."""
    if c.w[j] != 0:
        return abs(negative_gradient(c, j))
    return (c.correlation[j] if c.positive else abs(c.correlation[j])) - c.half_l1[j]


@device
def coordinate_update(c: Coordinates, j: int, sor_factor: float) -> float:
    """The new w[j], by soft thresholding. An SOR factor between 1 and 2 overshoots the minimum."""
    curvature = (c.norms[j] * c.norms[j] + c.l2[j]) / sor_factor
    z = c.correlation[j] + (curvature - c.l2[j]) * c.w[j]
    shrunk = (z if c.positive else abs(z)) - c.half_l1[j]
    return math.copysign(shrunk / curvature, z) if shrunk > 0 else 0.0


@device
def keeps_sign(c: Coordinates, j: int) -> bool:
    """Whether the objective has a kink or a bound at w[j] = 0, where a step must stop."""
    return c.positive or c.half_l1[j] > 0


@routine
def penalty_and_term_size(c: Coordinates, yy: float) -> tuple[float, float]:
    """The penalty, and √(yᵀy + Σ ‖xⱼ‖²wⱼ²), to which the roundoff in r is proportional."""
    penalty = terms = simd.splat(0.0, c.w)
    for j in range(0, c.n, simd.lanes(c.w)):
        w = simd.magnitude(simd.load_part(c.w, j, c.n - j, c.w))
        half_l1 = simd.load_part(c.half_l1, j, c.n - j, c.w)
        l2 = simd.load_part(c.l2, j, c.n - j, c.w)
        term = w * simd.load_part(c.norms, j, c.n - j, c.w)
        terms = simd.muladd(term, term, terms)
        penalty = simd.muladd(w, simd.muladd(w, l2, half_l1 + half_l1), penalty)
    return simd.total(penalty), math.sqrt(yy + simd.total(terms))


@device
def _skip_inactive(c: Coordinates, j: int) -> int:
    """Advance j past whole SIMD vectors of features that are 0 and meet their conditions."""
    width = simd.lanes(c.w)
    while j & (width - 1) == 0 and j + width <= c.n:
        size = simd.magnitude(simd.load(c.correlation, j))
        violates = simd.where_less(size, simd.load(c.half_l1, j), 0.0, 1.0)
        if simd.total(violates + simd.magnitude(simd.load(c.w, j))) != 0:
            break
        j += width
    return j


@routine
def duality_gap(c: Coordinates, stop: StoppingCriterion, loss: float, roundoff: float) -> float:
    """The relative gap, at the dual point that is the residual scaled down to be feasible.

    A condition that holds to within roundoff·‖xⱼ‖ counts as met; the caller adds `hidden_gap`.
    No scaling makes a feature without l1 feasible, so its relative violation counts as well.
    """
    scale = 1.0
    squares = max(loss, 0.0)  # of the residual, augmented by the rows of the ridge penalty
    slack = alignment = smooth_gap = worst_violation = 0.0
    following = _skip_inactive(c, 0)
    while following < c.n:
        j, following = following, _skip_inactive(c, following + 1)
        w, half_l1 = c.w[j], c.half_l1[j]
        violation = kkt_violation(c, j)
        is_met = violation <= roundoff * c.norms[j]
        if is_met and w == 0:
            continue
        squares += c.l2[j] * w * w
        if half_l1 > 0:
            slope = math.copysign(half_l1, w) if is_met else c.correlation[j] - c.l2[j] * w
            scale = min(scale, half_l1 / max(half_l1, slope if c.positive else abs(slope)))
            slack += half_l1 * abs(w) - slope * w
            alignment += slope * w
        elif not is_met:
            worst_violation = max(worst_violation, violation / c.norms[j])
            if c.l2[j] > 0 or not c.positive:
                least_curvature = c.l2[j] + ROUNDOFF * c.norms[j] * c.norms[j]
                smooth_gap += violation * (violation / least_curvature)
    distance = (1 - scale) * math.sqrt(squares) + math.sqrt(smooth_gap)
    gap = (distance * distance + 2 * (slack + (1 - scale) * alignment)) / stop.null_objective
    return max(gap, worst_violation / math.sqrt(stop.yy)) if gap + loss < math.inf else math.inf


@device
def hidden_gap(stop: StoppingCriterion, term_size: float) -> float:
    """The relative gap that roundoff in the correlations can hide, to first order."""
    return 2 * ROUNDOFF * term_size * (term_size / stop.null_objective)


@device
def certified_gap(c: Coordinates, stop: StoppingCriterion, loss: float, term_size: float) -> float:
    """The relative gap, with an allowance for roundoff."""
    return duality_gap(c, stop, loss, ROUNDOFF * term_size) + hidden_gap(stop, term_size)


@device
def record(out: Solutions, k: int, c: Coordinates, gap: float, iterations: int) -> None:
    """Store the solution at step k."""
    level1.scaled(1.0, c.w, views.at(view(out.coefs), k, 0), c.n)
    pointer_to(out.gaps)[k] = gap
    pointer_to(out.iterations)[k] = iterations


@Entry
def measure_gap(
    features: Features, iterate: Iterate, stop: StoppingCriterion, l1: float, l2: float, loss: float
) -> float:
    """The certified gap of an iterate whose `w` and `correlation` are set. `loss` is ‖r‖²."""
    c = coordinates(features, iterate, len(iterate.w), stop.positive, l1, l2)
    return certified_gap(c, stop, loss, penalty_and_term_size(c, stop.yy)[1])
