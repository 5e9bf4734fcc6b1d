"""Random Fourier features (Rahimi and Recht, 2007), from the spectra of stationary kernels.

What a posterior still doubts lies at high frequencies, which plain draws seldom reach. So those are
drawn more often, with smaller weights.
"""

from typing import Any

import numpy as np

from .._data.products import times
from .._typing import Array
from ._kernel import RandomFeatures

WIDENINGS = np.array([1.0, 1.5, 2.5])


def normal_frequencies(D: int, count: int, rng: Any) -> tuple[Array, Array]:
    """Draws (D, count) and their weights (count,), which stand for a standard normal."""
    draws = rng.standard_normal((D, count)) * rng.choice(WIDENINGS, count)
    widenings = WIDENINGS[:, None]
    logs = np.square(draws).sum(axis=0) / 2 * (1 - widenings**-2) - D * np.log(widenings)
    return draws, 1 / np.exp(np.minimum(logs, 700)).mean(axis=0)


def gamma_frequencies(
    shape: float, power: float, D: int, count: int, rng: Any
) -> tuple[Array, Array]:
    """The same, times a power of a gamma variable of mean 1."""
    from scipy.special import gammainccinv, gammaincinv

    draws, weights = normal_frequencies(D, count, rng)
    even = (rng.permutation(count) + rng.uniform(0.01, 0.99, count)) / count
    gamma = (gammaincinv if power < 0 else gammainccinv)(shape, even**3) / shape
    return draws * gamma**power, weights * 3 * even**2


def fourier_features(origin: Array, frequencies: Array, weights: Array, rng: Any) -> RandomFeatures:
    phases, sizes = rng.uniform(0, 2 * np.pi, len(weights)), np.sqrt(2 * weights / weights.mean())

    def features(X: Array) -> Array:
        angles = times(X - origin, frequencies) + phases
        return np.multiply(np.cos(angles, out=angles), sizes, out=angles)

    return features
