"""Draws from a mixture, less its mean: at given rows, or as whole functions.

A function is a draw from the prior, by random features, that is then conditioned on the data
(Wilson, Borovitskiy, Terenin, Mostowsky and Deisenroth, 2020).
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..._data import lapack
from ..._data.products import times
from ..._engine.blas.syrk import gram, mirror
from ..._engine.lapack import trsm
from ..._typing import Array
from ...kernels._base_kernel import row_blocks
from ...kernels._basis import as_doubles, own_kernel, to_intercept
from .covariance import Draws, KernelCovariance
from .mixture import Mixture, require_square
from .series import SeriesCovariance

RANDOM_FEATURES = 2048


class _Scales(NamedTuple):
    """For each draw, its component and its three deviations."""

    components: Array
    own: Array
    prior: Array
    noise: Array


def _scales(mixture: Mixture, size: int, rng: np.random.Generator) -> _Scales:
    k = rng.choice(len(mixture.probabilities), size, p=mixture.probabilities)
    squares = np.array([mixture.variances, mixture.priors, mixture.noises])[:, k]
    if mixture.degrees < np.inf:
        squares *= mixture.degrees / rng.chisquare(mixture.degrees, size)
    return _Scales(k, *np.sqrt(squares))


def _along(mixture: Mixture, scales: _Scales, sources: Array) -> Array:
    """(r, size): multiples of e that take draws with these sources to their own components."""
    directions, k = mixture.directions, scales.components
    assert directions
    stretches = directions.changes() / (
        1 + np.sqrt(directions.factors[:, None] / directions.growths())
    )
    return stretches[k].T * sources * scales.own + mixture.moves[1][k].T


def _scaled(mixture: Mixture, scales: _Scales, draws: Draws) -> tuple[Array, Array]:
    """Weights on the basis, and levels."""
    W, levels = draws.weights * scales.own, draws.levels * scales.own
    if directions := mixture.directions:
        along = _along(mixture, scales, times(directions.sources.T, draws.sources))
        W, levels = W + times(directions.loadings, along), levels + directions.levels @ along
    return W, levels


def _normal(C: Array, size: int, rng: np.random.Generator) -> Array:
    """(M, size), from the lower triangle of a covariance that may be singular."""
    L, order = lapack.pivoted_cholesky(C)
    return times(L[np.argsort(order)], rng.standard_normal((L.shape[1], size)))


def at_rows(mixture: Mixture, X: Any, size: int, noisy: bool, rng: np.random.Generator) -> Array:
    """(M, size), exactly."""
    covariance, scales = mixture.covariance, _scales(mixture, size, rng)
    if isinstance(covariance, SeriesCovariance):
        draws = covariance.sample(X, size, rng) * scales.own
    elif isinstance(covariance, KernelCovariance):
        require_square(len(values := mixture.values(X)))
        (plus, minus), e = covariance.parts(values), mixture.loadings(values)
        assert minus is not None
        C = mixture.remaining(X, minus) + (gram(plus) if plus.size else 0.0)
        if mixture.directions is None or e is None:
            draws = _normal(C, size, rng) * scales.own
        else:  # the noise is drawn along with them, at a like size
            unit = C.diagonal().max() if C.diagonal().max() > 0 else 1.0
            cross, own = e * unit**0.5, np.diag(unit * mixture.directions.rests)
            both = _normal(np.block([[mirror(C), cross], [cross.T, own]]), size, rng)
            along = _along(mixture, scales, both[len(C) :] / unit**0.5)
            draws = both[: len(C)] * scales.own + times(e, along)
    else:
        W, levels = _scaled(mixture, scales, covariance.draw(size, rng))
        draws = times(values := mixture.values(X), W) + levels
        if covariance.basis is not None and covariance.basis.is_approximate:
            require_square(len(values))
            missed = mixture.remaining(X, values[:, : covariance.basis.functions.width])
            draws += _normal(missed, size, rng) * scales.prior
    return draws + scales.noise * rng.standard_normal(draws.shape) if noisy else draws


def functions(mixture: Mixture, size: int, rng: np.random.Generator) -> Callable[[Any], Array]:
    """From rows (M, D) to values (M, size)."""
    covariance, scales = mixture.covariance, _scales(mixture, size, rng)
    basis: Any = covariance.basis
    prior = None
    if isinstance(covariance, KernelCovariance) or (basis and basis.is_approximate):
        centers = as_doubles(basis.functions.centers)
        prior = _from_prior(basis.functions.kernel, centers, size, rng)
        at_centers = prior(centers)
    if isinstance(covariance, KernelCovariance):
        W, levels = _scaled(mixture, scales, covariance.conditioned(at_centers, rng))
    else:
        W, levels = _scaled(mixture, scales, covariance.draw(size, rng))
        if prior:  # Nyström's features have their own draws, so only what they miss is added
            seen = trsm.solve(basis.functions.L, at_centers.T.copy(), backward=False).T
            W[: len(seen)] -= seen * scales.prior
    levels = levels + to_intercept(basis, W)

    def values(X: Any) -> Array:
        found = levels + (times(X, W) if basis is None else basis.apply(X, W))
        return found + prior(as_doubles(basis.inputs(X))) * scales.prior if prior else found

    return values


def _from_prior(kernel: Any, centers: Array, size: int, rng: Any) -> Callable[[Array], Array]:
    kernel = own_kernel(kernel, "sample_functions")
    features = kernel._random_features(centers.mean(axis=0), RANDOM_FEATURES, rng)
    weights = rng.normal(0, RANDOM_FEATURES**-0.5, (RANDOM_FEATURES, size))

    def values(X: Array) -> Array:
        blocks = row_blocks(len(X), RANDOM_FEATURES, 1 << 18)
        return np.vstack([times(features(X[rows]), weights) for rows in blocks])

    return values
