"""The posterior distribution that `posterior` returns."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .. import _summary
from .._data import arguments
from .._data.arrays import as_unit_stride, check_values, is_dask, read_rows
from .._data.memory import require_memory
from .._solvers.bayes import draws
from .._solvers.bayes.covariance import Covariance
from .._solvers.bayes.leave_one_out import Batch
from .._solvers.bayes.mixture import Mixture
from .._solvers.solution import Report
from .._typing import Array, FloatArray, KernelLike, MatrixLike, SupportsShape
from . import held, tables
from .fit import Fit, NamedByFit


@dataclass(eq=False)
class Posterior(NamedByFit):
    """A distribution over functions, from `posterior`. Its arrays have a last axis T if y had one.

    Attributes
    ----------
    fit : Fit
        The posterior mean. With both scales given, it is a ridge fit.
    coef, coef_std : ndarray of shape (D,), or None
        The coefficients' means and standard deviations. None with a kernel.
    intercept, intercept_std : float
        The intercept's mean and standard deviation.
    prior_std : float or ndarray of shape (D,)
        As given, or where the evidence is greatest.
    noise_std : float
        Likewise. With `prior_std` and `kernel`, it gives the posterior with no doubt about them.
    kernel : Kernel, Nystrom, callable, "precomputed" or None
        As given or as learnt.
    log_evidence : float
        The log marginal likelihood of y at those scales, in which a flat prior has density 1.
    route : {"primal", "dual"}
        Whether the system that was solved is over the features or over the rows.
    report : Report
        What ran, and how good the answer is.
    feature_names : tuple or None
        X's column names, if it was a data frame.

    Examples
    --------
    >>> import fastridge as fr
    >>> X, y = [0, 1, 2, 3], [1, 3, 5, 7]
    >>> result = fr.posterior(X, y, prior_std=1, noise_std=2)
    >>> print(result.coef.round(3), result.coef_std.round(3))
    [1.111] [0.667]
    """

    fit: Fit
    _covariance: Any  # at the scales below; a tuple, if there is an axis of targets
    _scale: Any  # `_covariance` is in units of its square
    prior_std: float | FloatArray
    noise_std: float | FloatArray
    kernel: KernelLike | None
    log_evidence: float | FloatArray
    _mixtures: tuple[Mixture | None, ...] | None = None  # for the targets with an open scale
    _peak: Fit | None = None  # the mean at the scales above, where that is not `fit`
    _batches: tuple[Batch, ...] | None = None
    _held_out: tuple[Array, Array] | None = None  # in place of rows that were not saved

    __repr__ = _summary.of_posterior

    def __getstate__(self) -> dict[str, Any]:
        return vars(held.portable(self))

    @property
    def coef(self) -> FloatArray | None:
        """The coefficients' means (D,), or None with a kernel."""
        return self.fit.coef

    @property
    def intercept(self) -> float | FloatArray:
        """The intercept's mean."""
        return self.fit.intercept

    @property
    def route(self) -> str:
        """Whether the system solved is over the features, "primal", or the rows, "dual"."""
        return self.fit.route

    @property
    def report(self) -> Report:
        """What ran, and how good the answer is."""
        return self.fit.report

    @property
    def _covariances(self) -> tuple[Covariance, ...]:
        return self._covariance if isinstance(self._covariance, tuple) else (self._covariance,)

    @cached_property
    def _targets(self) -> list[Mixture]:
        scales = np.array([self._scale, self.noise_std]).reshape(2, -1).T ** 2
        mixtures = self._mixtures or [None] * len(scales)
        return [
            mixture or Mixture.single(covariance, prior, noise, np.inf)
            for mixture, covariance, (prior, noise) in zip(
                mixtures, self._covariances, scales, strict=True
            )
        ]

    def _each(self, function: Callable[[Mixture], Any]) -> Any:
        found = list(map(function, self._targets))
        return np.stack(found, axis=-1) if isinstance(self._covariance, tuple) else found[0]

    def _at_rows(
        self, function: Callable[[Mixture, Any], Array], X: Any, tail: tuple[int, ...] = ()
    ) -> Any:
        targets, covariances = self._targets, self._covariances
        width = max(len(target.probabilities) + target.covariance.width for target in targets)
        alike = self._mixtures is None and all(c is covariances[0] for c in covariances)
        return self.fit._by_blocks(
            lambda block, t: function(targets[t], block), X, tail, "variances", width, alike
        )

    def _held(self, t: int) -> "Posterior":
        """One target's, with no doubt about its scales."""
        prior_std = np.take(self.prior_std, t, -1) if np.ndim(self.intercept) else self.prior_std
        numbers = self._scale, self.noise_std, self.log_evidence
        scale, noise, evidence = (np.ravel(values)[t].item() for values in numbers)
        fit = (self._peak or self.fit)._target(t)
        return Posterior(fit, self._covariances[t], scale, prior_std, noise, self.kernel, evidence)

    @cached_property
    def coef_std(self) -> FloatArray | None:
        """The coefficients' standard deviations (D,), or None with a kernel."""
        return None if self.coef is None else self._each(lambda t: t.std(t.of_coefficients()))

    @cached_property
    def intercept_std(self) -> float | FloatArray:
        """The intercept's standard deviation, or 0 if there is none."""
        return self._each(lambda t: float(t.std(t.of_intercept(self.fit.n_features))[0]))

    def covariance(self) -> FloatArray | None:
        """Compute the covariance of the coefficients.

        Returns
        -------
        ndarray of shape (D, D), or None
            None with a kernel.

        Raises
        ------
        MemoryError
            If it would not fit in memory. `coef_std` needs little.

        Examples
        --------
        >>> import fastridge as fr
        >>> X, y = [0, 1, 2, 3], [1, 3, 5, 7]
        >>> result = fr.posterior(X, y, prior_std=1, noise_std=2)
        >>> result.covariance().round(3)
        array([[0.444]])
        """
        if self.coef is None:
            return None
        size = 8.0 * (4 + len(self._targets)) * len(self.coef) ** 2
        require_memory(size, "The covariance", "Use coef_std, its diagonal's root.")
        return self._each(Mixture.coef_covariance)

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

        Raises
        ------
        ValueError
            If there is a kernel, or `level` is out of range.

        Examples
        --------
        >>> import fastridge as fr
        >>> X, y = [0, 1, 2, 3], [1, 3, 5, 7]
        >>> result = fr.posterior(X, y, prior_std=1, noise_std=2)
        >>> [end.round(2) for end in result.coef_interval()]
        [array([-0.2]), array([2.42])]
        """
        level = arguments.read_level(level)
        if self.coef is None:
            raise ValueError("A model with a kernel has no coefficients; use predict_interval")
        margins = self._each(lambda target: target.margins(target.of_coefficients(), level))
        return self.coef + margins[:, 0], self.coef + margins[:, 1]

    def to_frame(self, level: float = 0.95) -> SupportsShape:
        """Make the table of `Fit.to_frame`, with each deviation and credible interval.

        Parameters
        ----------
        level : float, default=0.95
            The probability between `low` and `high`.

        Returns
        -------
        data frame
            With the columns `coef`, `std`, `low`, `high` and `effect`.

        Raises
        ------
        ValueError
            If there is a kernel, or `level` is out of range.

        Examples
        --------
        >>> import fastridge as fr
        >>> X, y = [0, 1, 2, 3], [1, 3, 5, 7]
        >>> fr.posterior(X, y, prior_std=1, noise_std=2).to_frame().round(2)
                   coef   std   low  high  effect
        feature...
        intercept  2.33  1.41 -0.44  5.11     NaN
        x0         1.11  0.67 -0.20  2.42    1.24
        """
        (low, high), D = self.coef_interval(level), self.fit.n_features
        below, above = self._each(lambda target: target.margins(target.of_intercept(D), level))[0]
        columns: dict[str, Any] = {"std": (self.intercept_std, self.coef_std)}
        columns |= {"low": (self.intercept + below, low), "high": (self.intercept + above, high)}
        return tables.of_terms(self.fit, columns)

    def predict(self, X: MatrixLike) -> FloatArray:
        """Compute the predictive mean at each row.

        Parameters
        ----------
        X : array-like, sparse matrix, data frame or Dask array of shape (M, D)
            New rows; 1-D input is one row, unless D is 1. A frame's columns are matched by name.

        Returns
        -------
        ndarray of shape (M,)
            float32 if X is, and otherwise float64. For Dask input, a lazy Dask array.

        Raises
        ------
        ValueError
            If X has other columns than the training rows had, or a value that is not finite.

        Examples
        --------
        >>> import fastridge as fr
        >>> X, y = [0, 1, 2, 3], [1, 3, 5, 7]
        >>> result = fr.posterior(X, y, prior_std=1, noise_std=2)
        >>> result.predict([1.5])
        array([4.])
        """
        return self.fit.predict(X)

    def predict_std(self, X: MatrixLike, *, include_noise: bool) -> FloatArray:
        """Compute the predictive standard deviation at each row, in bounded memory.

        Parameters
        ----------
        X : array-like, sparse matrix, data frame or Dask array of shape (M, D)
            New rows; 1-D input is one row, unless D is 1. A frame's columns are matched by name.
        include_noise : bool
            Whether to describe new observations of weight 1, or the function alone.

        Returns
        -------
        ndarray of shape (M,)
            float32 if X is, and otherwise float64. For Dask input, a lazy Dask array.

        Raises
        ------
        ValueError
            If X has other columns than the training rows had, or a value that is not finite.
            Also with a precomputed kernel, which does not give k(x, x) for new rows.

        Examples
        --------
        >>> import fastridge as fr
        >>> X, y = [0, 1, 2, 3], [1, 3, 5, 7]
        >>> result = fr.posterior(X, y, prior_std=1, noise_std=2)
        >>> result.predict_std([1.5, 4.5], include_noise=False).round(3)
        array([1.   , 2.236])
        """
        noisy = arguments.flag(include_noise, "include_noise")
        return self._at_rows(lambda target, rows: target.std(target.at(rows)[2], noisy), X)

    def predict_interval(
        self, X: MatrixLike, level: float = 0.95, *, include_noise: bool
    ) -> tuple[FloatArray, FloatArray]:
        """Compute the central predictive interval at each row, in bounded memory.

        Parameters
        ----------
        X : array-like, sparse matrix, data frame or Dask array of shape (M, D)
            New rows; 1-D input is one row, unless D is 1. A frame's columns are matched by name.
        level : float, default=0.95
            The probability within the interval, between 0 and 1.
        include_noise : bool
            Whether to describe new observations of weight 1, or the function alone.

        Returns
        -------
        low, high : ndarray of shape (M,)
            Its ends.

        Raises
        ------
        ValueError
            If X has other columns than the training rows had, or a value that is not finite.
            Also if `level` is out of range.

        Examples
        --------
        >>> import fastridge as fr
        >>> X, y = [0, 1, 2, 3], [1, 3, 5, 7]
        >>> result = fr.posterior(X, y, prior_std=1, noise_std=2)
        >>> [end.round(2) for end in result.predict_interval([1.5], include_noise=False)]
        [array([2.04]), array([5.96])]
        """
        level, noisy = arguments.read_level(level), arguments.flag(include_noise, "include_noise")
        margins = self._at_rows(lambda t, rows: t.margins(t.at(rows)[2], level, noisy), X, (2,))
        mean = self.predict(X)
        return mean + margins[:, 0], mean + margins[:, 1]

    def predict_gradient(self, X: MatrixLike) -> FloatArray:
        """Compute the gradient of the predictive mean at each row, as `Fit.predict_gradient` does.

        Parameters
        ----------
        X : array-like, sparse matrix, data frame or Dask array of shape (M, D)
            New rows; 1-D input is one row, unless D is 1. A frame's columns are matched by name.

        Returns
        -------
        ndarray of shape (M, D)
            In X's units.

        Raises
        ------
        ValueError
            If X has other columns than the training rows had, or a value that is not finite.

        Examples
        --------
        >>> import fastridge as fr
        >>> X, y = [0, 1, 2, 3], [1, 3, 5, 7]
        >>> result = fr.posterior(X, y, prior_std=1, noise_std=2)
        >>> result.predict_gradient([1.5]).round(3)
        array([[1.111]])
        """
        return self.fit.predict_gradient(X)

    def predict_std_gradient(self, X: MatrixLike, *, include_noise: bool) -> FloatArray:
        """Compute the gradient of `predict_std` at each row, in bounded memory.

        Parameters
        ----------
        X : array-like, sparse matrix, data frame or Dask array of shape (M, D)
            New rows; 1-D input is one row, unless D is 1. A frame's columns are matched by name.
        include_noise : bool
            Whether to describe new observations of weight 1, or the function alone.

        Returns
        -------
        ndarray of shape (M, D)
            In X's units. It is 0 where the deviation is.

        Raises
        ------
        ValueError
            If X has other columns than the training rows had, or a value that is not finite.
            Also for a kernel that is your own function, or is precomputed.

        Examples
        --------
        >>> import fastridge as fr
        >>> X, y = [0, 1, 2, 3], [1, 3, 5, 7]
        >>> result = fr.posterior(X, y, prior_std=1, noise_std=2)
        >>> result.predict_std_gradient([1.5, 4.5], include_noise=False).round(3)
        array([[0.   ],
               [0.596]])
        """
        noisy, tail = arguments.flag(include_noise, "include_noise"), (self.fit.n_features,)
        return self._at_rows(lambda target, rows: target.std_gradient(rows, noisy), X, tail)

    def predict_cov(self, X: MatrixLike, *, include_noise: bool) -> FloatArray:
        """Compute the joint predictive covariance of the rows.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (M, D)
            New rows; 1-D input is one row, unless D is 1. A frame's columns are matched by name.
        include_noise : bool
            Whether to describe new observations of weight 1, or the function alone.

        Returns
        -------
        ndarray of shape (M, M)
            float32 if X is, and otherwise float64.

        Raises
        ------
        ValueError
            If X has other columns than the training rows had, or a value that is not finite.
        MemoryError
            If it would not fit in memory. `predict_std` needs little.

        Examples
        --------
        >>> import fastridge as fr
        >>> X, y = [0, 1, 2, 3], [1, 3, 5, 7]
        >>> result = fr.posterior(X, y, prior_std=1, noise_std=2)
        >>> result.predict_cov([1.5, 4.5], include_noise=True)
        array([[5., 1.],
               [1., 9.]])
        """
        rows, noisy = self._joint_rows(X), arguments.flag(include_noise, "include_noise")
        C = self._each(lambda t: t.joint(rows, noisy) if rows.shape[0] else np.empty((0, 0)))
        return C.astype(rows.dtype, copy=False)

    def sample(
        self,
        X: MatrixLike,
        size: int,
        *,
        include_noise: bool,
        rng: np.random.Generator | int | None = None,
    ) -> FloatArray:
        """Draw from the joint predictive distribution of the rows.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (M, D)
            New rows; 1-D input is one row, unless D is 1. A frame's columns are matched by name.
        size : int
            The number of draws.
        include_noise : bool
            Whether to describe new observations of weight 1, or the function alone.
        rng : numpy.random.Generator or int, optional
            The generator, or its seed. By default, the draws differ from call to call.

        Returns
        -------
        ndarray of shape (size, M)
            A draw in each row; float32 if X is, and otherwise float64.

        Raises
        ------
        ValueError
            If X has other columns than the training rows had, or a value that is not finite.
        MemoryError
            If it would not fit in memory. `predict_std` needs little.

        Examples
        --------
        >>> import fastridge as fr
        >>> X, y = [0, 1, 2, 3], [1, 3, 5, 7]
        >>> result = fr.posterior(X, y, prior_std=1, noise_std=2)
        >>> result.sample([4, 5, 6], 100, include_noise=False, rng=0).shape
        (100, 3)
        """
        rows, noisy = self._joint_rows(X), arguments.flag(include_noise, "include_noise")
        size, generator = arguments.whole_number(size, "size"), np.random.default_rng(rng)
        if not rows.shape[0]:
            return np.empty((size, 0, *np.shape(self.intercept)), rows.dtype)
        found = self._each(lambda target: draws.at_rows(target, rows, size, noisy, generator).T)
        return (found + self.predict(rows)).astype(rows.dtype, copy=False)

    def sample_functions(
        self, size: int, *, rng: np.random.Generator | int | None = None
    ) -> Callable[[MatrixLike], FloatArray]:
        """Draw whole functions, which can be evaluated anywhere, in bounded memory.

        With an exact kernel or Nyström, their prior is made of 2,048 random features.

        Parameters
        ----------
        size : int
            The number of functions.
        rng : numpy.random.Generator or int, optional
            The generator, or its seed. By default, the draws differ from call to call.

        Returns
        -------
        callable
            ``f(X)`` has shape (size, M), from the same functions at each call.

        Raises
        ------
        ValueError
            For a kernel that is your own function, or is precomputed.

        Examples
        --------
        >>> import fastridge as fr
        >>> X, y = [0, 1, 2, 3], [1, 3, 5, 7]
        >>> result = fr.posterior(X, y, prior_std=1, noise_std=2)
        >>> f = result.sample_functions(100, rng=0)
        >>> f([4, 5, 6]).shape
        (100, 3)
        """
        seed = int(np.random.default_rng(rng).integers(1 << 62))
        return Functions(self.fit, self._targets, arguments.whole_number(size, "size"), seed)

    def leave_one_out(self) -> tuple[FloatArray, FloatArray]:
        """Predict each training row from the others, with the kernel and the scales held.

        A model in feature space keeps no copy of its rows, and reads the caller's again.

        Returns
        -------
        mean, std : ndarray of shape (N,)
            The row's own noise is included. They are NaN for a row of weight 0, and for one that
            alone determines a coefficient with a flat prior.

        Raises
        ------
        ValueError
            If the rows are gone, as with `Moments`, or have been changed.

        Examples
        --------
        >>> import fastridge as fr
        >>> X, y = [0, 1, 2, 3], [1, 3, 5, 7]
        >>> result = fr.posterior(X, y, prior_std=1, noise_std=2)
        >>> result.leave_one_out()[0].round(2)
        array([3.67, 3.62, 4.38, 4.33])
        """
        return self._held_out or held.leave_one_out(self)

    def update(
        self,
        X: MatrixLike,
        y: MatrixLike,
        weights: ArrayLike | None = None,
        *,
        y_std: ArrayLike | None = None,
    ) -> "Posterior":
        """Add rows, in O(N²) or O(D²) for each. Nothing is learnt again.

        The kernel, `prior_std`, `noise_std`, any scaling and Nyström's centres are all held.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (M, D)
            New rows; 1-D input is one row, unless D is 1. A frame's columns are matched by name.
        y : array-like of shape (M,) or (M, T)
            Their targets. A frame's columns are matched by name.
        weights : array-like of shape (M,), optional
            One for each row, never rescaled.
        y_std : float or array-like of shape (M,) or (M, T), optional
            Known error bars.

        Returns
        -------
        Posterior
            A new one. This one stays as it is.

        Raises
        ------
        ValueError
            If X has other columns than the training rows had, or a value that is not finite.
            Also for a precomputed kernel.

        Examples
        --------
        >>> import fastridge as fr
        >>> X, y = [0, 1, 2, 3], [1, 3, 5, 7]
        >>> result = fr.posterior(X, y, prior_std=1, noise_std=2)
        >>> result.update([4], [9]).coef.round(3)
        array([1.429])
        """
        return held.update(self, X, y, weights, y_std)

    def _joint_rows(self, X: Any) -> Any:
        X = read_rows(X, self.fit.n_features, self.feature_names)
        if is_dask(X):
            raise ValueError(
                "A joint distribution cannot be distributed. Use predict_std, or compute X."
            )
        size = 3 * 8.0 * X.shape[0] * self._covariances[0].width
        require_memory(size, "A joint distribution", "Use predict_std.")
        X = as_unit_stride(X)
        check_values(X, "X", self.feature_names)
        return X


@dataclass(eq=False, repr=False)
class Functions:
    """Draws from a posterior. They are made again from the seed after pickling."""

    _fit: Fit
    _targets: list[Mixture]
    _size: int
    _seed: int

    def __post_init__(self) -> None:
        rng = np.random.default_rng(self._seed)
        self._drawn = [draws.functions(target, self._size, rng) for target in self._targets]

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        return Functions, (self._fit, self._targets, self._size, self._seed)

    def __repr__(self) -> str:
        return f"Functions: {self._size:,} drawn from a posterior"

    def __call__(self, X: MatrixLike) -> FloatArray:
        size, basis = self._size, self._fit._basis
        width = size if basis and basis.long_series else max(size, len(self._fit._weights))
        found = self._fit._by_blocks(
            lambda rows, t: self._drawn[t](rows), X, (size,), "draws", width
        )
        return found.swapaxes(0, 1) + self._fit.predict(X)
