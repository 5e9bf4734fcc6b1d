"""One target's posterior, as a mixture over its scales of normal or Student's t distributions.

`open_scales` has the formulas. With both scales given, there is one normal component.
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np

from ..._data import memory
from ..._data.products import times
from ..._engine.blas.syrk import gram, mirror
from ..._engine.ridge.quantiles import STRETCH, mixture_quantiles
from ..._typing import Array
from ...kernels._basis import values_of
from .covariance import Covariance, Parts, squares
from .series import SeriesCovariance

LEAST_DEGREES = 3  # for variances, which with fewer would be infinite
TABLE_SIZE = 4097


class Directions(NamedTuple):
    """How each of K components departs from the covariance's own scales, along r directions."""

    factors: Array  # (K,): t
    shares: Array  # (r,): b
    rests: Array  # (r,): 1 − b, without the cancellation
    means: Array  # (r,): r
    loadings: Array  # (W, r): e is `levels` plus the basis's values times these
    levels: Array  # (r,)
    sources: Array  # the directions, in terms of `Draws.sources`

    def growths(self) -> Array:
        """(K, r): 1 + (t − 1)·b"""
        return self.rests + self.factors[:, None] * self.shares

    def changes(self) -> Array:
        """(K, r): f"""
        return (self.factors[:, None] - 1) / self.growths()


class Terms(NamedTuple):
    """What M linear functions of the model need for their variances."""

    explicit: Array  # (M,): ‖plus‖²
    remaining: Array | float  # (M,): k(x, x) − ‖minus‖²
    e: Array | None  # (M, r)


@dataclass
class Mixture:
    """Each of the K components has squared scales, which are variances if `degrees` is infinite."""

    covariance: Covariance
    degrees: float
    probabilities: Array  # (K,)
    variances: Array  # (K,): the unit of `covariance`
    priors: Array  # (K,)
    noises: Array  # (K,)
    directions: Directions | None = None

    @classmethod
    def single(
        cls, covariance: Covariance, prior: float, noise: float, degrees: float
    ) -> "Mixture":
        return cls(covariance, degrees, *np.array([[1.0], [prior], [prior], [noise]]))

    @cached_property
    def _weights(self) -> Array:
        """(K,) what turns the components' squared scales into the mixture's variance."""
        return self.probabilities / (1 - 2 / max(self.degrees, LEAST_DEGREES))

    @cached_property
    def _averages(self) -> tuple[float, float, float]:
        """Of the three kinds of variance."""
        variance, prior, noise = (
            np.array([self.variances, self.priors, self.noises]) @ self._weights
        )
        return float(variance), float(prior), float(noise)

    @cached_property
    def moves(self) -> tuple[Array, Array]:
        """The mixture's mean (r,) along the directions, and each component's from that, (K, r)."""
        assert self.directions
        moves = self.directions.changes() * self.directions.means
        return self.probabilities @ moves, moves - self.probabilities @ moves

    @cached_property
    def _extra(self) -> Array:
        """(r, r): the mixture adds e·this·eᵀ to a covariance."""
        assert self.directions
        within = (self._weights * self.variances) @ self.directions.changes()
        return mirror(gram(self.moves[1].T, weights=self.probabilities[None])) + np.diag(within)

    def values(self, X: Any) -> Array:
        return values_of(self.covariance.basis, X)

    def loadings(self, values: Array) -> Array | None:
        if self.directions is None:
            return None
        return times(values, self.directions.loadings) + self.directions.levels

    def _prior_at(self, X: Any) -> tuple[Any, Any]:
        """The exact kernel, and X as it sees it."""
        basis: Any = self.covariance.basis
        return basis.functions.kernel, basis.inputs(X)

    def _terms(self, values: Array, parts: Parts, prior: Any) -> Terms:
        remaining = 0.0 if parts.minus is None else prior - squares(parts.minus)
        if parts.minus is not None:  # which keeps an overflow as NaN
            remaining = (remaining + abs(remaining)) / 2
        return Terms(squares(parts.plus), remaining, self.loadings(values))

    def at(self, X: Any) -> tuple[Array, Parts, Terms]:
        """For the model's value at each row.

        The answer for one row is kept, since an optimiser asks for its deviation and its gradient.
        """
        if type(X) is not np.ndarray or len(X) != 1:
            return self._at(X)
        key, last = (X.dtype, X.tobytes()), self.__dict__.get("_last")
        if last is None or last[0] != key:
            self._last = last = key, self._at(X.copy())
        return last[1]

    def _at(self, X: Any) -> tuple[Array, Parts, Terms]:
        if isinstance(self.covariance, SeriesCovariance):  # which has slopes in place of values
            plus, remaining, slopes = self.covariance.variances(X)
            return slopes, Parts(plus, None), Terms(squares(plus), np.maximum(remaining, 0), None)
        values = self.values(X)
        parts, prior = self.covariance.parts(values), None
        if parts.minus is not None:
            kernel, inputs = self._prior_at(X)
            prior = kernel._diagonal(inputs)
        return values, parts, self._terms(values, parts, prior)

    def of_coefficients(self) -> Terms:
        covariance: Any = self.covariance
        return Terms(covariance.coef_variances(), 0.0, self.directions and self.directions.loadings)

    def of_intercept(self, D: int) -> Terms:
        basis = self.covariance.basis
        values, prior = (np.zeros((1, D)), 0.0) if basis is None else basis.origin()
        return self._terms(values, self.covariance.parts(values), prior)

    def std(self, terms: Terms, noisy: bool = False) -> Array:
        variance, prior, noise = self._averages
        total = variance * terms.explicit + prior * terms.remaining
        if terms.e is not None:
            total = np.maximum(
                total + np.einsum("ij,ij->i", times(terms.e, self._extra), terms.e), 0
            )
        return np.sqrt(total + noise if noisy else total)

    def std_gradient(self, X: Any, noisy: bool) -> Array:
        values, parts, terms = self.at(X)
        if isinstance(self.covariance, SeriesCovariance):
            slopes = self._averages[0] * self.covariance.gradient(X, parts.plus, values)
        else:
            slopes = self._half_gradient(X, values, parts, terms)
        std = self.std(terms, noisy)
        return slopes / np.where(std == 0, np.inf, std)[:, None]

    def _half_gradient(self, X: Any, values: Array, parts: Parts, terms: Terms) -> Array:
        """Of the variance."""
        (variance, prior, _), basis = self._averages, self.covariance.basis
        slopes = variance * self.covariance.slopes(values, parts, prior / variance)
        if self.directions and terms.e is not None:
            slopes += times(times(terms.e, self._extra), self.directions.loadings.T)
        if basis is None:
            return slopes
        return basis.gradient(X, slopes, None if parts.minus is None else prior)

    def margins(self, terms: Terms, level: float, noisy: bool = False) -> Array:
        """(M, 2): the ends of the central interval, less the mean."""
        from scipy.special import stdtrit

        tail = (1 - level) / 2
        standard = float(stdtrit(min(self.degrees, 1e15), tail))
        squared = np.outer(terms.explicit, self.variances)
        squared += np.outer(terms.remaining, self.priors)
        if self.directions is None or terms.e is None:
            return np.sqrt(squared + noisy * self.noises) * [standard, -standard]
        squared += times(terms.e**2, self.directions.changes().T) * self.variances
        scales = np.sqrt(np.maximum(squared, 0) + noisy * self.noises)
        means, ends = times(terms.e, self.moves[1].T), np.empty((2, len(scales)))
        for sign, end in zip((1, -1), ends, strict=True):
            arguments = self.probabilities, _distribution(self.degrees), tail, standard
            mixture_quantiles(np.multiply(means, sign, order="C"), scales, *arguments, end)
        return ends.T * [1, -1]

    def remaining(self, X: Any, minus: Array) -> Array:
        """The lower triangle of k(X, X) − minus·minusᵀ."""
        kernel, inputs = self._prior_at(X)
        kernel._diagonal(inputs[:1])  # which a precomputed kernel refuses
        return kernel._matrix(inputs, inputs) - gram(minus)

    def joint(self, X: Any, noisy: bool) -> Array:
        """The covariance of the model's values at these rows."""
        require_square(X.shape[0])
        variance, prior, noise = self._averages
        if isinstance(self.covariance, SeriesCovariance):
            C = variance * self.covariance.joint(X)
        else:
            plus, minus = self.covariance.parts(values := self.values(X))
            C = self._summed(plus, variance, self.loadings(values))
            C += 0.0 if minus is None else prior * self.remaining(X, minus)
        np.fill_diagonal(C, np.maximum(C.diagonal(), 0) + noisy * noise)
        return mirror(C)

    def coef_covariance(self) -> Array:
        covariance: Any = self.covariance
        e = self.directions and self.directions.loadings
        return mirror(self._summed(covariance.coef_root(), self._averages[0], e))

    def _summed(self, plus: Array, variance: float, e: Array | None) -> Array:
        C = variance * gram(plus) if plus.size else np.zeros((len(plus), len(plus)))
        return C if e is None else C + times(times(e, self._extra), e.T)


def require_square(M: int) -> None:
    memory.require_memory(4 * 8.0 * M**2, f"The covariance of {M:,} rows", "Use predict_std.")


@lru_cache(maxsize=8)
def _distribution(degrees: float) -> Array:
    """Student's, as `mixture_quantiles` takes it."""
    from scipy.special import stdtr

    u = np.linspace(-1, 0, TABLE_SIZE // 2 + 1)[1:]
    lower = np.append(0, stdtr(min(degrees, 1e15), STRETCH * u / np.sqrt(1 - u**2)))
    return np.append(lower, 1 - lower[-2::-1])
