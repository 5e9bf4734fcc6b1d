"""The log evidence, and its maximum over the ratio l2 of noise variance to prior variance.

With M = K + l2/weights, y has covariance prior_variance·M. The formulas serve Python callers too.
"""

import math
from typing import NamedTuple

from ..runtime import signatures as sig
from ..runtime.cpu import LANES
from ..runtime.elementary import log1p
from ..runtime.jit import Entry, device
from ..runtime.simd import (
    Pointer,
    keep_compact,
    load_wide,
    magnitude,
    muladd,
    splat_wide,
    stack,
    store,
    where_less,
)
from ..runtime.views import View, at, dense, view

LEARNT = -1.0  # in place of a variance
LEAST_VARIANCE = 1e-200  # what is learnt from a y that is explained exactly
TIE = 1e-9  # where the log evidence is this flat, the largest l2 is the best conditioned
FIRST_STEP, LAST_STEP = 0.5, 2e-4  # in log l2
TWO_ROWS = 2 * LANES


class EvidenceTerms(NamedTuple):
    """All that the evidence needs to know about M, once the flat priors are integrated out."""

    misfit: float  # yᵀM⁻¹y
    log_det: float


class Variances(NamedTuple):
    """The variances that were given, or LEARNT."""

    prior: float
    noise: float
    degrees: int  # rows, less the coefficients with a flat prior


@device
def prior_variance(scales: Variances, l2: float, fitness: EvidenceTerms) -> float:
    if scales.prior != LEARNT:
        return scales.prior
    if scales.noise > 0:
        return scales.noise / l2
    return max(fitness.misfit / scales.degrees, LEAST_VARIANCE)


@device
def log_evidence(scales: Variances, l2: float, fitness: EvidenceTerms) -> float:
    variance = prior_variance(scales, l2, fitness)
    normaliser = scales.degrees * math.log(2 * math.pi * variance) + fitness.log_det
    return -(normaliser + fitness.misfit / variance) / 2


@device
def _fitnesses(
    form: View, corner: float, degrees: int, by_features: bool, l2s: Pointer, out: View
) -> None:
    """The misfit and the log determinant at LANES penalties, in O(order) for each.

    The rows of `form` are a tridiagonal matrix's two diagonals, and a side c. The misfit is
    corner/l2 + cᵀ(T + l2)⁻¹c, or for the features' own products (corner − cᵀ(T + l2)⁻¹c)/l2.
    """
    keep_compact()
    d, e, c, l2 = at(form, 0, 0), at(form, 1, 0), at(form, 2, 0), load_wide(l2s, 0)
    one = splat_wide(1.0, d)
    inverse = z = squares = logs = splat_wide(0.0, d)
    for j in range(form.cols):
        link = inverse * -e[j]
        excess = muladd(link, e[j], splat_wide(d[j], d))  # the pivot, less l2
        inverse, z = one / (excess + l2), muladd(link, z, splat_wide(c[j], d))
        squares = muladd(z * inverse, z, squares)
        ratio = magnitude(excess) / l2
        logs += log1p(where_less(ratio, 1e300, ratio, 1e300))
    store(
        out.data, 0, (one * corner - squares) / l2 if by_features else one * corner / l2 + squares
    )
    store(at(out, 1, 0), 0, logs)
    for lane in range(LANES):
        at(out, 1, lane)[0] += degrees * math.log(l2s[lane])


@Entry
def best_l2(
    table: sig.F64Matrix,
    corner: float,
    by_features: bool,
    prior: float,
    noise: float,
    degrees: int,
    low: float,
    high: float,
) -> float:
    """The global maximum: the best of a wide grid, then of finer ones, and last of a parabola."""
    scales = Variances(prior, noise, degrees)
    step = FIRST_STEP
    top = high
    count = int((math.log(high) - math.log(low)) / FIRST_STEP) + 2
    best, margin = high, TIE
    l2s, values = stack(low, LANES), stack(low, LANES)
    out = dense(stack(low, TWO_ROWS), 2, LANES)
    while True:
        highest, l2, ratio, place = -math.inf, top, math.exp(-step), 0
        for _ in range(0, count, LANES):
            for lane in range(LANES):
                l2s[lane] = min(max(l2, low), high)
                l2 *= ratio
            _fitnesses(view(table), corner, degrees, by_features, l2s, out)
            for lane in range(LANES):
                fitness = EvidenceTerms(out.data[lane], out.data[LANES + lane])
                values[lane] = log_evidence(scales, l2s[lane], fitness)
                if values[lane] > highest + margin:
                    best, highest, place = l2s[lane], values[lane], lane
        if step < LAST_STEP:
            break
        step, top, count, margin = step / (LANES // 2), best / ratio, LANES, 0.0
    if not (0 < place < LANES - 1 and low < l2s[place + 1] and l2s[place - 1] < high):
        return best
    above, below = highest - values[place - 1], highest - values[place + 1]
    return best * math.exp(step / 2 * (below - above) / (below + above)) if above > 0 else best
