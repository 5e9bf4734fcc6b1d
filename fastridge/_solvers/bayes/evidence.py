"""The ratio l2 of noise variance to prior variance that maximises the evidence (MacKay, 1992)."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..._engine.ridge.evidence import LEARNT as LEARNT
from ..._engine.ridge.evidence import Variances as Variances
from ..._engine.ridge.evidence import best_l2
from ..._typing import Array
from ..spectral.reduction import Reduction

NOISE_SHARES = 10.0 ** np.arange(-10, 2)  # of y's variance
MAX_PARABOLAS, NATS_PER_ROW = 20, 1e-6  # the second is what a step must promise
EXACT = 1e-16  # of the other rows' noise, for a row that has none


class Peak(NamedTuple):
    """Where one target's evidence is greatest."""

    l2: float
    noise: float  # its variance; or LEARNT, where it follows from l2
    curvature: float = np.inf  # of the log evidence in log l2
    converged: bool | None = None
    at_bounds: tuple[str, ...] | None = None
    is_least: bool = False  # no smaller l2 can be resolved
    prior: float = LEARNT  # its variance, where the rows have errors of their own


def given_l2(variances: Variances) -> float | None:
    """None if it has to be learnt."""
    if variances.noise == 0:
        return 0.0
    return None if LEARNT in variances[:2] else variances.noise / variances.prior


def learn_l2(reduction: Reduction, variances: Variances) -> Peak:
    """The global maximum, over the spectrum and all that a given variance calls for."""
    form, ends = reduction.evidence_form(), list(reduction.resolved_span())
    squares = form.squares or 1.0
    if variances.prior != LEARNT:  # then the noise is at most about that of y
        ends.append(squares / variances.prior)
    if variances.noise != LEARNT:  # then the prior need be no wider than would explain all of y
        ends.append(variances.noise * ends[0] / squares)
    low = float(max(min(ends) * 1e-12, reduction.lowest_useful(), 1e-300))
    high = float(min(max(*ends, low) * 1e8, 1e300))
    l2, curvature = best_l2(*form[:3], *variances, low, high)
    least = "noise_std" if variances.noise == LEARNT else "prior_std"
    most = "prior_std" if variances.prior == LEARNT else "noise_std"
    at_bounds = (least,) if l2 < 2 * low else (most,) if l2 > high / 100 else ()
    return Peak(l2, variances.noise, curvature, True, at_bounds, l2 < 2 * low)


def precisions(weights: Array, noise: float, errors: Array) -> tuple[Array, float]:
    """Weights, and a variance over which they give noise/weights + errors."""
    seen = weights > 0
    variances = noise / np.where(seen, weights, 1.0) + errors
    unit = float(np.exp(np.log(variances[seen & (variances > 0)]).mean()))
    return seen * unit / np.maximum(variances, EXACT * unit), unit


def best_noise(log_evidence: Callable[[float], float], spread: float) -> float:
    """The best variance to add to the rows' own, for a y of this variance."""
    from scipy.optimize import minimize_scalar

    logs = np.log(spread * NOISE_SHARES)
    best = int(np.argmax([log_evidence(np.exp(value)) for value in logs]))
    bracket = logs[max(best - 1, 0)], logs[min(best + 1, len(logs) - 1)]
    found = minimize_scalar(
        lambda u: -log_evidence(np.exp(u)), bounds=bracket, options={"xatol": 1e-4}
    )
    return float(np.exp(found.x))


def best_nearby(log_evidence: Callable[[float], float], start: float, rows: int) -> float:
    """The top of the nearest peak, by parabolas in the log. Values are costly, so few are taken."""
    found = {u: log_evidence(start * np.exp(u)) for u in (-0.5, 0.0)}
    for _ in range(MAX_PARABOLAS):
        logs = sorted(found)
        values = [found[u] for u in logs]
        k = int(np.argmax(values))
        if k in (0, len(logs) - 1):
            inner = 1 if k == 0 else k - 1
            u = logs[k] + min(abs(step := logs[k] - logs[inner]) * 1.5, 3.0) * np.sign(step)
            gain = values[k] - values[inner] if len(logs) > 2 else np.inf
        else:
            a, b, _c = np.polyfit(
                np.subtract(logs[k - 1 : k + 2], logs[k]), values[k - 1 : k + 2], 2
            )
            if not a < 0:
                break
            u, gain = logs[k] - b / (2 * a), -b * b / (4 * a)
        if not gain > NATS_PER_ROW * rows:
            break
        found[u] = log_evidence(start * np.exp(u))
    return float(start * np.exp(max(found, key=found.__getitem__)))
