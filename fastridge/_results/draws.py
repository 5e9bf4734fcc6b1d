"""The draws that `laplace_posterior` returns."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from .. import _summary
from .._data.arguments import flag, read_level, whole_number
from .._data.products import times
from .._solvers.solution import Report
from .._typing import Array, FloatArray, MatrixLike, SupportsShape
from . import tables
from .fit import Fit, NamedByFit


@dataclass(eq=False)
class Draws(NamedByFit):
    """A sample of the posterior under a Laplace prior, from `laplace_posterior`.

    Attributes
    ----------
    draws : ndarray of shape (chains, draws, D)
        Of the coefficients, in X's units.
    intercept_draws, noise_draws : ndarray of shape (chains, draws)
        Of the intercept, and of the noise's deviation.
    rate_draws : ndarray of shape (chains, draws), or None
        Of the rate, unless it was given.
    ess, r_hat : ndarray of shape (D,)
        Each coefficient's effective number of draws, and its split R̂, which is near 1.
    fit : Fit
        The posterior mean. Its report's `iterations` is the number of steps for each draw.

    Examples
    --------
    >>> import fastridge as fr
    >>> fr.laplace_posterior([0, 1, 2, 3, 4], [1, 3, 4, 7, 9], rng=0).draws.shape
    (4, 4000, 1)
    """

    draws: FloatArray
    intercept_draws: FloatArray
    noise_draws: FloatArray
    rate_draws: FloatArray | None
    ess: FloatArray
    r_hat: FloatArray
    fit: Fit

    __repr__ = _summary.of_draws

    @property
    def coef(self) -> FloatArray:
        """The coefficients' means (D,)."""
        return np.asarray(self.fit.coef)

    @cached_property
    def coef_std(self) -> FloatArray:
        """Their standard deviations (D,)."""
        return self.draws.std(axis=(0, 1))

    @property
    def intercept(self) -> float:
        """The intercept's mean."""
        return float(self.fit.intercept)

    @property
    def intercept_std(self) -> float:
        """Its standard deviation."""
        return float(self.intercept_draws.std())

    @property
    def noise_std(self) -> float:
        """As given, or the root of its mean square."""
        return float(np.sqrt(np.mean(self.noise_draws**2)))

    @property
    def report(self) -> Report:
        """What ran, and whether the chains agreed."""
        return self.fit.report

    def coef_interval(self, level: float = 0.95) -> tuple[FloatArray, FloatArray]:
        """Compute each coefficient's central credible interval.

        Parameters
        ----------
        level : float, default=0.95
            The probability within the interval, between 0 and 1.

        Returns
        -------
        low, high : ndarray of shape (D,)
            Its ends.

        Examples
        --------
        >>> import fastridge as fr
        >>> low, high = fr.laplace_posterior([0, 1, 2, 3, 4], [1, 3, 4, 7, 9]).coef_interval()
        >>> bool(low[0] < 2 < high[0])
        True
        """
        low, high = np.quantile(self.draws, _tails(level), axis=(0, 1))
        return low, high

    def to_frame(self, level: float = 0.95) -> SupportsShape:
        """Make the table of `Posterior.to_frame`, with each coefficient's diagnostics.

        Parameters
        ----------
        level : float, default=0.95
            The probability between `low` and `high`.

        Returns
        -------
        data frame
            With the columns `coef`, `std`, `low`, `high`, `ess`, `r_hat` and `effect`.

        Examples
        --------
        >>> import fastridge as fr
        >>> fr.laplace_posterior([0, 1, 2, 3, 4], [1, 3, 4, 7, 9]).to_frame().shape
        (2, 7)
        """
        ends = zip(
            np.quantile(self.intercept_draws, _tails(level)), self.coef_interval(level), strict=True
        )
        columns = {"std": (self.intercept_std, self.coef_std)}
        columns |= dict(zip(("low", "high"), ends, strict=True))
        columns |= {"ess": (np.nan, self.ess), "r_hat": (np.nan, self.r_hat)}
        return tables.of_terms(self.fit, columns)

    def predict(self, X: MatrixLike) -> FloatArray:
        """Compute the predictive mean at each row.

        Parameters
        ----------
        X : array-like, sparse matrix, data frame or Dask array of shape (M, D)
            New rows, as for `Fit.predict`.

        Returns
        -------
        ndarray of shape (M,)
            float32 if X is, and otherwise float64.

        Examples
        --------
        >>> import fastridge as fr
        >>> fr.laplace_posterior([0, 1, 2, 3, 4], [1, 3, 4, 7, 10]).predict([2]).round()
        array([5.])
        """
        return self.fit.predict(X)

    def _at_rows(
        self,
        summary: Callable[[Array], Array],
        X: Any,
        tail: tuple[int, ...],
        noisy: bool,
        some: Any = slice(None),
    ) -> Any:
        """A summary of each row's values (rows, draws), in bounded memory."""
        W = self.draws.reshape(-1, len(self.coef))[some].T
        levels = self.intercept_draws.ravel()[some]
        if noisy:
            noise = np.random.default_rng(0).standard_normal(len(levels))
            levels = levels + self.noise_draws.ravel()[some] * noise
        return self.fit._by_blocks(
            lambda rows, _: summary(times(rows, W) + levels), X, tail, "draws", len(levels)
        )

    def predict_std(self, X: MatrixLike, *, include_noise: bool) -> FloatArray:
        """Compute the predictive standard deviation at each row.

        Parameters
        ----------
        X : array-like, sparse matrix, data frame or Dask array of shape (M, D)
            New rows, as for `Fit.predict`.
        include_noise : bool
            Whether to describe new observations of weight 1, or the function alone.

        Returns
        -------
        ndarray of shape (M,)
            float32 if X is, and otherwise float64.

        Examples
        --------
        >>> import fastridge as fr
        >>> result = fr.laplace_posterior([0, 1, 2, 3], [1, 3, 4, 7], noise_std=2.0)
        >>> result.predict_std([1.5], include_noise=False).round()
        array([1.])
        """
        noise = self.noise_std**2 * flag(include_noise, "include_noise")
        return self._at_rows(lambda values: np.sqrt(values.var(axis=1) + noise), X, (), False)

    def predict_interval(
        self, X: MatrixLike, level: float = 0.95, *, include_noise: bool
    ) -> tuple[FloatArray, FloatArray]:
        """Compute the central predictive interval at each row.

        Parameters
        ----------
        X : array-like, sparse matrix, data frame or Dask array of shape (M, D)
            New rows, as for `Fit.predict`.
        level : float, default=0.95
            The probability within the interval, between 0 and 1.
        include_noise : bool
            Whether to describe new observations of weight 1, or the function alone.

        Returns
        -------
        low, high : ndarray of shape (M,)
            Its ends.

        Examples
        --------
        >>> import fastridge as fr
        >>> result = fr.laplace_posterior([0, 1, 2, 3], [1, 3, 5, 7], noise_std=2.0)
        >>> result.predict_interval([1.5], include_noise=False)[1].round()
        array([6.])
        """
        tails, noisy = _tails(level), flag(include_noise, "include_noise")
        ends = self._at_rows(lambda values: np.quantile(values, tails, axis=1).T, X, (2,), noisy)
        return ends[:, 0], ends[:, 1]

    def sample(
        self,
        X: MatrixLike,
        size: int,
        *,
        include_noise: bool,
        rng: np.random.Generator | int | None = None,
    ) -> FloatArray:
        """Draw from the joint predictive distribution of the rows, by picking among the draws.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (M, D)
            New rows, as for `Fit.predict`.
        size : int
            The number of draws.
        include_noise : bool
            Whether to describe new observations of weight 1, or the function alone.
        rng : numpy.random.Generator or int, optional
            The generator, or its seed.

        Returns
        -------
        ndarray of shape (size, M)
            A draw in each row.

        Examples
        --------
        >>> import fastridge as fr
        >>> result = fr.laplace_posterior([0, 1, 2, 3, 4], [1, 3, 4, 7, 9])
        >>> result.sample([4, 5, 6], 100, include_noise=False).shape
        (100, 3)
        """
        generator = np.random.default_rng(rng)
        some = generator.integers(self.noise_draws.size, size=whole_number(size, "size"))
        values = self._at_rows(lambda values: values, X, (size,), False, some).T
        noise = self.noise_draws.ravel()[some, None] * flag(include_noise, "include_noise")
        return (values + noise * generator.standard_normal(values.shape)).astype(values.dtype)


def _tails(level: Any) -> list[float]:
    return [(1 - read_level(level)) / 2, (1 + level) / 2]
