"""The log evidence (MacKay, 1992), and its maximum over l2 = noise variance / prior variance.

With M = K + l2/weights, y has covariance prior_variance·M. The formulas serve Python callers too.
"""

import math
from typing import NamedTuple

from ..runtime import Entry, device, elementary, routine, sig, simd
from ..runtime.cpu import LANES
from ..runtime.simd import Pointer, stack
from ..runtime.views import View, at, dense, view

LEARNT = -1.0  # in place of a variance
MIN_VARIANCE = 1e-200  # what is learnt from a y that is explained exactly
TIE_MARGIN = 1e-9  # where the log evidence is this flat, the largest l2 is the best conditioned
FIRST_STEP, LAST_STEP = 0.5, 2e-4  # in log l2
CURVATURE_STEP = 0.01  # over less than this, rounding could swamp a second difference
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
def prior_variance(given: Variances, l2: float, terms: EvidenceTerms) -> float:
    """The prior variance at this l2: as given, as the noise implies, or else the most likely."""
    if given.prior != LEARNT:
        return given.prior
    if given.noise > 0:
        return given.noise / l2
    return max(terms.misfit / given.degrees, MIN_VARIANCE)


@device
def log_evidence(given: Variances, l2: float, terms: EvidenceTerms) -> float:
    """log p(y) at this l2, with the variance from `prior_variance`."""
    variance = prior_variance(given, l2, terms)
    normaliser = given.degrees * math.log(2 * math.pi * variance) + terms.log_det
    return -(normaliser + terms.misfit / variance) / 2


@routine
def _evidence_terms(
    form: View, constant: float, degrees: int, in_features: bool, l2s: Pointer, out: View
) -> None:
    """Write yᵀM⁻¹y and log det M to `out` (2, LANES), for LANES penalties, by LDLᵀ of T + l2.

    The rows of `form` (3, r) are T's diagonal and off-diagonal, and a right-hand side c. yᵀM⁻¹y is
    constant/l2 + cᵀ(T + l2)⁻¹c, or (constant − cᵀ(T + l2)⁻¹c)/l2 if T was reduced `in_features`.
    """
    d, e, c, l2 = at(form, 0, 0), at(form, 1, 0), at(form, 2, 0), simd.load_wide(l2s, 0)
    one = simd.splat_wide(1.0, d)
    inverse = z = squares = logs = simd.splat_wide(0.0, d)
    for j in range(form.cols):
        multiplier = inverse * -e[j]
        excess = simd.muladd(multiplier, e[j], simd.splat_wide(d[j], d))  # the pivot, less l2
        inverse, z = one / (excess + l2), simd.muladd(multiplier, z, simd.splat_wide(c[j], d))
        squares = simd.muladd(z * inverse, z, squares)
        ratio = simd.magnitude(excess) / l2
        logs += elementary.log1p(simd.where_less(ratio, 1e300, ratio, 1e300))
    simd.store(
        out.data,
        0,
        (one * constant - squares) / l2 if in_features else one * constant / l2 + squares,
    )
    simd.store(at(out, 1, 0), 0, logs)
    for lane in range(LANES):
        at(out, 1, lane)[0] += degrees * math.log(l2s[lane])


@Entry
def best_l2(
    table: sig.F64Matrix,
    constant: float,
    in_features: bool,
    prior: float,
    noise: float,
    degrees: int,
    low: float,
    high: float,
) -> tuple[float, float]:
    """The l2 in [low, high] of greatest evidence, and the curvature there in log l2, or 0.

    The problem is as `_evidence_terms` takes it. A wide logarithmic grid finds the global peak,
    finer grids close in, and a parabola ends it.
    """
    given = Variances(prior, noise, degrees)
    step = FIRST_STEP
    top = high
    count = int((math.log(high) - math.log(low)) / FIRST_STEP) + 2
    best, margin, curvature = high, TIE_MARGIN, 0.0
    l2s, values = stack(low, LANES), stack(low, LANES)
    out = dense(stack(low, TWO_ROWS), 2, LANES)
    while True:
        highest, l2, ratio, place = -math.inf, top, math.exp(-step), 0
        for _ in range(0, count, LANES):
            for lane in range(LANES):
                l2s[lane] = min(max(l2, low), high)
                l2 *= ratio
            _evidence_terms(view(table), constant, degrees, in_features, l2s, out)
            for lane in range(LANES):
                terms = EvidenceTerms(out.data[lane], out.data[LANES + lane])
                values[lane] = log_evidence(given, l2s[lane], terms)
                if values[lane] > highest + margin:
                    best, highest, place = l2s[lane], values[lane], lane
        is_peak = 0 < place < LANES - 1 and low < l2s[place + 1] and l2s[place - 1] < high
        above = highest - values[place - 1] if is_peak else 0.0
        below = highest - values[place + 1] if is_peak else 0.0
        if count == LANES and step > CURVATURE_STEP and is_peak:
            curvature = (below + above) / step**2
        if step < LAST_STEP:
            break
        step, top, count, margin = step / (LANES // 2), best / ratio, LANES, 0.0
    if not above > 0:
        return best, curvature
    return best * math.exp(step / 2 * (below - above) / (below + above)), curvature
