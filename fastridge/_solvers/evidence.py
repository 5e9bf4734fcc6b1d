"""The evidence as a function of the prior's and the noise's scales, and its maximum.

With M = K + l2/weights, y has covariance prior_variance·M, and l2 is noise over prior variance.
"""

from typing import Any, NamedTuple

import numpy as np

from .._engine.views import Array
from .search import lowest_useful
from .spaces import Space
from .spectrum import FeatureSpectrum, Spectrum

LEAST_VARIANCE = 1e-200  # what is learnt from a y that is explained exactly
ZOOM = np.linspace(-1, 1, 17)


class Fitness(NamedTuple):
    """All that the evidence needs to know about M, once the flat priors are integrated out."""

    misfit: Any  # yᵀM⁻¹y
    log_det: Any


class Scales(NamedTuple):
    """The variances that were given. None is to be learnt."""

    prior: float | None
    noise: float | None
    degrees: int  # rows, less the coefficients with a flat prior

    @property
    def l2(self) -> float | None:
        """The ratio, if it is settled."""
        if self.noise == 0:
            return 0.0
        return None if self.prior is None or self.noise is None else self.noise / self.prior

    def prior_variance(self, l2: Any, fitness: Fitness) -> Any:
        if self.prior is not None:
            return self.prior
        return (
            self.noise / l2
            if self.noise
            else np.maximum(fitness.misfit / self.degrees, LEAST_VARIANCE)
        )

    def log_evidence(self, l2: Any, fitness: Fitness) -> Any:
        variance = self.prior_variance(l2, fitness)
        return (
            -(
                self.degrees * np.log(2 * np.pi * variance)
                + fitness.log_det
                + fitness.misfit / variance
            )
            / 2
        )


def _fitness_along(spectrum: Spectrum, unexplained: float, count: int) -> Any:
    """Fitness at many l2, up to a constant in `log_det`."""
    held = spectrum.s < np.inf
    s, squares = spectrum.s[held], spectrum.c[held, 0] ** 2

    def fitness(l2s: Array) -> Fitness:
        sums = l2s[:, None] + s
        log_det = np.log(sums).sum(axis=1) + (count - len(s)) * np.log(l2s)
        return Fitness(unexplained / l2s + (squares / sums).sum(axis=1), log_det)

    return fitness


def learn_l2(space: Space, scales: Scales) -> float:
    """The global maximum over l2, from the spectrum."""
    spectrum, unexplained = space.spectrum(), 0.0
    explained = float((spectrum.c**2).sum())
    if isinstance(spectrum, FeatureSpectrum):
        if spectrum.unexplained[0] < 1e-8 * explained and spectrum.method != "qr+svd":
            spectrum = space.in_features(limit=0)  # the moments have cancelled
        unexplained = max(float(spectrum.unexplained[0]), 0.0)
    fitness, (least, greatest) = (
        _fitness_along(spectrum, unexplained, scales.degrees),
        spectrum.span(),
    )
    ends, spread = [least, greatest], (explained + unexplained) or 1.0
    if scales.prior is not None:  # then the noise is at most about that of y
        ends.append(spread / scales.prior)
    if scales.noise is not None:  # then the prior need be no wider than would explain all of y
        ends.append(scales.noise * least / spread)
    low, high = np.log([max(min(ends) * 1e-12, lowest_useful([spectrum])), max(ends) * 1e8])
    grid = np.linspace(low, high, int(high - low) * 2 + 2)
    for _ in range(7):
        best = grid[np.argmax(scales.log_evidence(np.exp(grid), fitness(np.exp(grid))))]
        grid = np.clip(best + ZOOM * np.diff(grid).max(), low, high)
    return float(np.exp(best))
