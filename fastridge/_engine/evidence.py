"""The log evidence, and its maximum over the ratio l2 of noise variance to prior variance.

With M = K + l2/weights, y has covariance prior_variance·M. The formulas serve Python callers too.
"""

import math
from typing import NamedTuple

from .jit import Entry, inner
from .views import Array

LEARNT = -1.0  # in place of a variance
LEAST_VARIANCE = 1e-200  # what is learnt from a y that is explained exactly
TIE = 1e-9  # where the log evidence is this flat, the largest l2 is the best conditioned
FIRST_STEP, LAST_STEP, ZOOM = 0.5, 1e-7, 4  # in log l2


class Fitness(NamedTuple):
    """All that the evidence needs to know about M, once the flat priors are integrated out."""

    misfit: float  # yᵀM⁻¹y
    log_det: float


class Scales(NamedTuple):
    """The variances that were given, or LEARNT."""

    prior: float
    noise: float
    degrees: int  # rows, less the coefficients with a flat prior


@inner
def prior_variance(scales: Scales, l2: float, fitness: Fitness) -> float:
    if scales.prior != LEARNT:
        return scales.prior
    if scales.noise > 0:
        return scales.noise / l2
    return max(fitness.misfit / scales.degrees, LEAST_VARIANCE)


@inner
def log_evidence(scales: Scales, l2: float, fitness: Fitness) -> float:
    variance = prior_variance(scales, l2, fitness)
    normaliser = scales.degrees * math.log(2 * math.pi * variance) + fitness.log_det
    return -(normaliser + fitness.misfit / variance) / 2


@inner
def _fitness(diagonal: Array, beside: Array, corner: float, degrees: int, l2: float) -> Fitness:
    """In O(D), from a spectrum or from a tridiagonal matrix.

    A spectrum has y's squared components beside its diagonal, and their complement as its corner.
    A tridiagonal matrix has one more entry beside it, which is 0, and y in its last row.
    """
    is_spectrum = len(beside) == len(diagonal)
    misfit, log_det = corner / l2, (degrees - len(diagonal)) * math.log(l2)
    product = pivot = 1.0
    for j in range(len(diagonal)):
        pivot = diagonal[j] + l2 - (0.0 if is_spectrum else beside[j] / pivot)
        misfit += beside[j] / pivot if is_spectrum else 0.0
        if 1e-100 < product < 1e100 and 1e-100 < pivot < 1e100:
            product *= pivot  # far cheaper than a logarithm each
        else:
            log_det, product = log_det + math.log(product), pivot
    if not is_spectrum:
        misfit -= beside[len(diagonal)] / pivot / l2
    return Fitness(misfit, log_det + math.log(product))


@Entry
def best_l2(
    diagonal: Array,
    beside: Array,
    corner: float,
    prior: float,
    noise: float,
    degrees: int,
    low: float,
    high: float,
) -> float:
    """The global maximum: the best of a wide grid, and then of ever finer ones around it."""
    scales, floor, ceiling = Scales(prior, noise, degrees), math.log(low), math.log(high)
    step, top, count = FIRST_STEP, ceiling, int((ceiling - floor) / FIRST_STEP) + 2
    best, margin = ceiling, TIE
    while step > LAST_STEP:
        highest = -math.inf
        for k in range(count):
            at = min(max(top - k * step, floor), ceiling)
            l2 = math.exp(at)
            value = log_evidence(scales, l2, _fitness(diagonal, beside, corner, degrees, l2))
            if value > highest + margin:
                best, highest = at, value
        step, top, count, margin = step / ZOOM, best + step, 2 * ZOOM + 1, 0.0
    return math.exp(best)
