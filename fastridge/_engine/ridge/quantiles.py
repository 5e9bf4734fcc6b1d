"""Quantiles of mixtures of one distribution, by Newton's method within a bracket.

The distribution is a table, at even steps of u = z/√(z² + STRETCH²) from −1 to 1.
"""

import math

from ..runtime import Entry, sig, simd
from ..runtime.views import at, view

STRETCH = 4.0
MAX_STEPS, TOLERANCE = 100, 1e-9


@Entry
def mixture_quantiles(
    means: sig.F64Matrix,
    scales: sig.F64Matrix,
    probabilities: sig.F64Vector,
    table: sig.F64Vector,
    tail: float,
    standard: float,
    out: sig.F64Vector,
) -> None:
    """out (M,) gets the point with `tail` below it, for each row of components (M, K).

    `standard` is that point for a mean of 0 and a scale of 1.
    """
    half = (len(table) - 1) / 2
    for i in range(len(out)):
        mean, scale = at(view(means), i, 0), at(view(scales), i, 0)
        low, high, point = math.inf, -math.inf, 0.0
        for k in range(len(probabilities)):
            own = mean[k] + scale[k] * standard
            low, high, point = min(low, own), max(high, own), point + probabilities[k] * own
        for _ in range(MAX_STEPS if low < high else 0):
            excess = -tail
            density = 0.0
            for k in range(len(probabilities)):
                distance = point - mean[k]
                inverse = 1 / max(math.hypot(distance, STRETCH * scale[k]), 1e-300)
                place = (1 + distance * inverse) * half
                j = max(0, min(int(place), len(table) - 2))
                rise = probabilities[k] * (table[j + 1] - table[j])
                excess += probabilities[k] * table[j] + (place - j) * rise
                density += rise * half * (STRETCH * scale[k] * inverse) ** 2 * inverse
            if abs(excess) <= TOLERANCE * tail:
                break
            low, high = (low, point) if excess > 0 else (point, high)
            point -= excess / density
            point = point if low < point < high else (low + high) / 2
        simd.pointer_to(out)[i] = point
