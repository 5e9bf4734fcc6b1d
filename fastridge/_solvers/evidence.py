"""The evidence as a function of the prior's and the noise's scales, and its maximum.

With M = K + l2/weights, y has covariance prior_variance·M, and l2 is noise over prior variance.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .._data.lapack import blas_threads
from .._engine.views import Array
from .search import lowest_useful
from .spaces import Space
from .spectrum import FOR_SEARCH, FeatureSpectrum

LEAST_VARIANCE = 1e-200  # what is learnt from a y that is explained exactly
ZOOM, ZOOMS = np.linspace(-1, 1, 25), 6
TIE = 1e-9  # where the log evidence is this flat, the largest l2 is the best conditioned
MANY_FEATURES = 200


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
        if self.noise:
            return self.noise / l2
        return np.maximum(fitness.misfit / self.degrees, LEAST_VARIANCE)

    def log_evidence(self, l2: Any, fitness: Fitness) -> Any:
        variance = self.prior_variance(l2, fitness)
        normaliser = self.degrees * np.log(2 * np.pi * variance) + fitness.log_det
        return -(normaliser + fitness.misfit / variance) / 2


class _Curve(NamedTuple):
    fitness: Callable[[Array], Fitness]  # at many l2, up to a constant in `log_det`
    span: tuple[float, float]  # of the spectrum
    spread: float  # of y, in squares
    lowest: float  # l2 that means anything


def _from_spectrum(space: Space, degrees: int) -> _Curve:
    spectrum, unexplained = space.spectrum(), 0.0
    explained = float((spectrum.c**2).sum())
    if isinstance(spectrum, FeatureSpectrum):
        if spectrum.unexplained[0] < explained / FOR_SEARCH and spectrum.method != "qr+svd":
            spectrum = space.in_features(limit=0)  # the moments have cancelled
        unexplained = max(float(spectrum.unexplained[0]), 0.0)
    held = spectrum.s < np.inf
    s, squares = spectrum.s[held], spectrum.c[held, 0] ** 2

    def fitness(l2s: Array) -> Fitness:
        sums = l2s[:, None] + s
        log_det = np.log(sums).sum(axis=1) + (degrees - len(s)) * np.log(l2s)
        return Fitness(unexplained / l2s + (squares / sums).sum(axis=1), log_det)

    return _Curve(fitness, spectrum.span(), explained + unexplained, lowest_useful([spectrum]))


def _from_tridiagonal(space: Space, degrees: int) -> _Curve | None:
    """A third of an eigendecomposition's work, for many features that are well conditioned.

    Make the moments of [y, X] tridiagonal, which leaves y where it is. Eliminating from the far end
    then gives the determinant, and the penalised residual as the last pivot, in O(D) for each l2.
    """
    from scipy.linalg import eigvalsh_tridiagonal, lapack

    if space.route == "dual" or space.mapped.D < MANY_FEATURES or not space.factors.all():
        return None
    m, D = space.moments if space.intercept else space.moments.about_origin(), space.mapped.D
    roots, A = (space.feature_factors * space.units) ** -0.5, np.empty((D + 1, D + 1), order="F")
    np.multiply(m.xx.T, roots, out=A[1:, 1:])
    A[1:, 0], A[0, 0] = m.xy[:, 0], m.yy[0]
    A[1:] *= roots[:, None]
    with blas_threads(D // 2):  # the products that follow would meet its spinning threads
        _, diagonal, off, _, _ = lapack.dsytrd(A, lower=True, lwork=32 * len(A), overwrite_a=True)
    least, greatest = (
        eigvalsh_tridiagonal(diagonal[1:], off[1:], "i", (i, i))[0] for i in (0, D - 1)
    )
    diagonal, off, penalised = diagonal[::-1].copy(), off[::-1].copy(), np.arange(D + 1) < D

    def pivots(l2s: Array) -> Array:
        return np.array([lapack.dpttrf(diagonal + l2 * penalised, off)[0] for l2 in l2s])

    def fitness(l2s: Array) -> Fitness:
        found = pivots(l2s)
        log_det = np.log(found[:, :D]).sum(axis=1) + (degrees - D) * np.log(l2s)
        return Fitness(found[:, D] / l2s, log_det)

    if not (greatest < FOR_SEARCH * least and m.yy[0] < FOR_SEARCH * pivots(np.zeros(1))[0, D]):
        return None
    return _Curve(fitness, (least, greatest), m.yy[0], 0.0)


def learn_l2(space: Space, scales: Scales) -> float:
    """The global maximum over l2: the best of a wide grid, and then of ever finer ones."""
    curve = _from_tridiagonal(space, scales.degrees) or _from_spectrum(space, scales.degrees)
    ends, spread = list(curve.span), curve.spread or 1.0
    if scales.prior is not None:  # then the noise is at most about that of y
        ends.append(spread / scales.prior)
    if scales.noise is not None:  # then the prior need be no wider than would explain all of y
        ends.append(scales.noise * curve.span[0] / spread)
    low, high = np.log([max(min(ends) * 1e-12, curve.lowest), max(ends) * 1e8])
    grid, step = np.linspace(low, high, int(high - low) * 2 + 2, retstep=True)
    for tie in [TIE] + [0.0] * ZOOMS:
        l2s = np.exp(grid)
        values = scales.log_evidence(l2s, curve.fitness(l2s))
        best = grid[values >= values.max() - tie][-1]
        grid = np.minimum(np.maximum(best + ZOOM * step, low), high)
        step *= ZOOM[1] - ZOOM[0]
    return float(np.exp(best))
