"""Integrating out the scales that were left open, on a grid of their ratio.

The data have two Gaussian sources, the prior and the noise. Multiply the variance of one by t, and
take the directions in which it makes up a share b of the data's variance. With r the source's
posterior mean, e its covariance with a prediction, and f = (t − 1)/(1 + (t − 1)·b):

    mean += Σ f·e·r     variance += Σ f·e²     misfit −= Σ f·r²     log det += Σ log(1 + (t − 1)b)

So one eigendecomposition gives every ratio. An open deviation has a half-Cauchy prior (Gelman,
2006), scaled to y's own. With both open, that is on the ratio of signal to noise, and the noise has
the prior 1/σ, which leaves Student's t.
"""

from typing import Any

import numpy as np

from ..._data import lapack
from ..._data.products import times
from ..._engine.blas.syrk import gram, mirror
from ..._engine.ridge.evidence import EvidenceTerms
from ..._typing import Array
from ..solution import EPS
from .covariance import FeatureCovariance
from .evidence import LEARNT, Variances
from .infer import Inference
from .mixture import Directions, Mixture

MEDIAN = 3.0  # of the half-Cauchy: at 1, intervals from 8 rows cover too little
REACH, STEP = 40.0, 0.5  # of the grid, in log l2
LEAST_NODES, LEAST_SHARE = 24, 1e-7  # on the span that holds all but this share of the variances
CANCELLED = 1e-6


def _directions(inference: Inference, target: int) -> tuple[Directions, float]:
    """Of the prior in feature space, or of the noise in sample space; and Σ signal/noise."""
    covariance, roots = inference.covariance, inference.roots
    if isinstance(covariance, FeatureCovariance):
        penalised = roots > 0
        root = covariance.coef_root()
        lost, E = lapack.eigh(mirror(gram(root[penalised] * roots[penalised, None])))
        sources = np.zeros((len(roots), len(E)))
        sources[penalised] = E * roots[penalised, None]
        loadings = times(root, times(root.T, sources))
        levels, mean = -covariance.x_mean @ loadings, inference.solution.coef[:, target]
        free = 0
    else:
        system, unit = covariance.system, covariance.unit
        lost, sources = lapack.eigh(mirror(gram(system.inverse_root() * roots[:, None])))
        loadings, levels = covariance.weights(*system.solve(-sources * roots[:, None] * unit**0.5))
        mean = system.solve(inference.targets[:, target, None])[0][:, 0] * roots / unit**0.5
        free = len(system.root)
    rounding = len(lost) * EPS
    lost, kept = np.clip(lost, rounding * lost[-1] + 1e-300, 1), np.clip(1 - lost, rounding, 1)
    signal = float((kept / lost)[free:].sum()) if (kept[free:] > 100 * rounding).any() else 0.0
    lost[:free], kept[:free] = 0, 1
    shares, rests = (kept, lost) if isinstance(covariance, FeatureCovariance) else (lost, kept)
    return Directions(np.ones(1), shares, rests, mean @ sources, loadings, levels, sources), signal


def integrate(
    inference: Inference, target: int, l2: float, given: Variances, spread: float, least_l2: float
) -> tuple[Mixture, float] | None:
    """The mixture over l2, and its mean log ratio to this one. None if the data cannot tell.

    `spread` is y's variance at a weight of 1.
    """
    directions, signal = _directions(inference, target)
    if not signal:
        return None
    in_features = isinstance(inference.covariance, FeatureCovariance)
    misfit, size = inference.misfits[target], signal * l2 / given.degrees
    parts = directions.means**2 / np.where(directions.shares, directions.shares, np.inf)  # of it

    def at(logs: Array) -> tuple[Directions, Array, Array, Array]:
        """At l2·exp(logs): the prior's and the noise's variances, and the density in log l2."""
        here = directions._replace(factors=np.exp(-logs if in_features else logs))
        t, l2s = here.factors, l2 * np.exp(logs)
        misfits = misfit - here.changes() @ here.means**2
        misfits = np.where(misfits > CANCELLED * misfit, misfits, (1 / here.growths()) @ parts)
        log_dets = np.log(here.growths()).sum(axis=1)
        if in_features:  # back to units of the prior's variance
            misfits, log_dets = misfits * t, log_dets + given.degrees * logs
        priors, odds = _variances(given, l2s, EvidenceTerms(misfits, log_dets), size, spread)
        log_density = np.log(odds) / 2 - np.log1p(odds / MEDIAN**2)
        log_density -= (given.degrees * np.log(priors) + log_dets + misfits / priors) / 2
        return here, priors, priors * l2s, np.exp(log_density - log_density.max())

    logs = np.arange(-REACH, REACH, STEP)
    logs = logs[l2 * np.exp(logs) >= least_l2]
    *_, noises, densities = at(logs)
    shares = densities * np.maximum(1, noises / noises[densities.argmax()])
    first, *_, last = np.flatnonzero(shares > LEAST_SHARE).repeat(2).tolist()
    low, high = logs[max(first - 1, 0)], logs[min(last + 1, len(logs) - 1)]
    logs = np.linspace(low, high, max(LEAST_NODES, last - first + 3))
    directions, priors, noises, densities = at(logs)
    probabilities = densities / densities.sum()
    degrees = given.degrees if given.prior == given.noise == LEARNT else np.inf
    variances = noises / l2 if in_features else priors
    scales = degrees, probabilities, variances, priors, noises
    return Mixture(inference.covariance, *scales, directions), float(probabilities @ logs)


def _variances(
    given: Variances, l2s: Array, terms: Any, size: float, spread: float
) -> tuple[Array, Array]:
    """The prior's variances at these l2, and the squares that have a half-Cauchy prior."""
    if given.prior != LEARNT:
        return np.full(len(l2s), given.prior), given.prior * l2s / spread
    if given.noise != LEARNT:
        return given.noise / l2s, given.noise / l2s * size / spread
    return terms.misfit / given.degrees, size / l2s
