"""`posterior`, and its result."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from operator import attrgetter
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from ._arrays import Array, _dense, _diagonal, _matrix, _slopes
from ._data import Fit, _Data
from ._gaussian import _Gaussian
from ._mixture import _group_scales, _infer, _Target

if TYPE_CHECKING:
    from .._typing import ColumnsLike, KernelLike, MatrixLike


@dataclass(frozen=True)
class Posterior(Fit):
    """The distribution that `reference.posterior` returns: a `Fit` with its uncertainty.

    Attributes
    ----------
    coef : ndarray of shape (D,) or (D, T), or None
        The coefficients. None with a kernel.
    intercept : float or ndarray of shape (T,)
        0 with ``intercept=False``.
    dual_coef : ndarray of shape (N,) or (N, T), or None
        Each training row's coefficient, with a kernel.
    predict : callable
        From rows (M, D) to predictions (M,) or (M, T).
    coef_std : ndarray of shape (D,), or None
        The coefficients' standard deviations. None with a kernel.
    intercept_std : float
        The intercept's standard deviation.
    prior_std, noise_std : float
        As given, or where the evidence is greatest.
    log_evidence : float
        The log marginal likelihood of y.

    Examples
    --------
    >>> from fastridge import reference
    >>> result = reference.posterior([0, 1, 2, 3], [1, 3, 5, 7], prior_std=1, noise_std=2)
    >>> result.coef_std.round(3)
    array([0.667])
    """

    prior_std: float | Array
    noise_std: float | Array
    log_evidence: float | Array
    _targets: list[_Target]
    _call: dict[str, Any]  # the arguments, with the scales held

    def _each(self, function: Callable[[_Target], Any]) -> Any:
        return _stacked(list(map(function, self._targets)), self._call["y"])

    def _rows(self, X: Any) -> Array:
        return _dense(X).reshape(-1, self._call["X"].shape[1])

    def _variances(self, X: Any, noisy: bool) -> tuple[Any, Any]:
        """A Gaussian's means and variances at these rows."""
        rows = self._rows(X)

        def variances(g: _Gaussian) -> Array:
            return (
                np.maximum(_diagonal(lambda s: g.cov(rows[s]), len(rows)), 0)
                + noisy * g.noise_std**2
            )

        return lambda g: g.fit.predict(rows), variances

    def covariance(self) -> Array | None:
        """Compute the covariance of the coefficients.

        Returns
        -------
        ndarray of shape (D, D), or None
            None with a kernel.

        Examples
        --------
        >>> from fastridge import reference
        >>> result = reference.posterior([0, 1, 2, 3], [1, 3, 5, 7], prior_std=1, noise_std=2)
        >>> result.covariance().round(3)
        array([[0.444]])
        """
        if self.coef is None:
            return None
        axes = np.eye(len(self.coef))
        return self._each(
            lambda t: t.spread(
                lambda g: g.fit.coef, lambda g: g.coef_cov and g.coef_cov(axes), np.outer
            )
        )

    @cached_property
    def coef_std(self) -> Array | None:
        """The coefficients' standard deviations (D,), or None with a kernel."""
        if self.coef is None:
            return None
        return self._each(
            lambda t: np.sqrt(t.spread(lambda g: g.fit.coef, _coef_variances, np.multiply))
        )

    @cached_property
    def intercept_std(self) -> float | Array:
        """The intercept's standard deviation."""
        of = attrgetter("fit.intercept"), attrgetter("intercept_variance")
        return self._each(lambda target: np.sqrt(target.spread(*of, np.multiply)))

    def coef_interval(self, level: float = 0.95) -> tuple[Array, Array]:
        """Compute each coefficient's central credible interval.

        Parameters
        ----------
        level : float, default=0.95
            The probability within the interval.

        Returns
        -------
        low, high : ndarray of shape (D,)
            Its ends.

        Examples
        --------
        >>> from fastridge import reference
        >>> result = reference.posterior([0, 1, 2, 3], [1, 3, 5, 7], prior_std=1, noise_std=2)
        >>> result.coef_interval()[1].round(2)
        array([2.42])
        """
        return tuple(self._each(lambda t: t.interval(lambda g: g.fit.coef, _coef_variances, level)))

    def predict_cov(self, X: "MatrixLike", *, include_noise: bool) -> Array:
        """Compute the joint covariance of the predictions.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (M, D)
            New rows.
        include_noise : bool
            Whether to add the noise of a new observation of weight 1.

        Returns
        -------
        ndarray of shape (M, M)
            The covariance.

        Examples
        --------
        >>> from fastridge import reference
        >>> result = reference.posterior([0, 1, 2, 3], [1, 3, 5, 7], prior_std=1, noise_std=2)
        >>> result.predict_cov([1.5], include_noise=True)
        array([[5.]])
        """
        rows = self._rows(X)

        def own(g: _Gaussian) -> Array:
            return g.cov(rows) + include_noise * g.noise_std**2 * np.eye(len(rows))

        return self._each(
            lambda target: target.spread(lambda g: g.fit.predict(rows), own, np.outer)
        )

    def predict_std(self, X: "MatrixLike", *, include_noise: bool) -> Array:
        """Compute the standard deviation of each prediction.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (M, D)
            New rows.
        include_noise : bool
            Whether to add the noise of a new observation of weight 1.

        Returns
        -------
        ndarray of shape (M,)
            The standard deviations.

        Examples
        --------
        >>> from fastridge import reference
        >>> result = reference.posterior([0, 1, 2, 3], [1, 3, 5, 7], prior_std=1, noise_std=2)
        >>> result.predict_std([1.5], include_noise=False)
        array([1.])
        """
        of = self._variances(X, include_noise)
        return self._each(lambda target: np.sqrt(target.spread(*of, np.multiply)))

    def predict_interval(
        self, X: "MatrixLike", level: float = 0.95, *, include_noise: bool
    ) -> tuple[Array, Array]:
        """Compute the central interval of each prediction.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (M, D)
            New rows.
        level : float, default=0.95
            The probability within the interval.
        include_noise : bool
            Whether to add the noise of a new observation of weight 1.

        Returns
        -------
        low, high : ndarray of shape (M,)
            Its ends.

        Examples
        --------
        >>> from fastridge import reference
        >>> result = reference.posterior([0, 1, 2, 3], [1, 3, 5, 7], prior_std=1, noise_std=2)
        >>> result.predict_interval([1.5], include_noise=False)[1].round(2)
        array([5.96])
        """
        of = self._variances(X, include_noise)
        return tuple(self._each(lambda target: target.interval(*of, level)))

    def predict_std_gradient(self, X: "MatrixLike", *, include_noise: bool) -> Array:
        """Compute the gradient of `predict_std`, by central differences.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (M, D)
            New rows.
        include_noise : bool
            Whether to add the noise of a new observation of weight 1.

        Returns
        -------
        ndarray of shape (M, D)
            The gradients.

        Examples
        --------
        >>> from fastridge import reference
        >>> result = reference.posterior([0, 1, 2, 3], [1, 3, 5, 7], prior_std=1, noise_std=2)
        >>> result.predict_std_gradient([4.5], include_noise=False).round(3)
        array([[0.596]])
        """
        return _slopes(partial(self.predict_std, include_noise=include_noise), self._rows(X))

    def leave_one_out(self) -> tuple[Array, Array]:
        """Predict each training row by a refit to the others, with the scales held.

        Returns
        -------
        mean, std : ndarray of shape (N,)
            The row's own noise is included. A row of weight 0 gets NaN.

        Examples
        --------
        >>> from fastridge import reference
        >>> result = reference.posterior([0, 1, 2, 3], [1, 3, 5, 7], prior_std=1, noise_std=2)
        >>> result.leave_one_out()[0].round(2)
        array([3.67, 3.62, 4.38, 4.33])
        """
        call: Any = self._call
        found = np.full((2, *call["y"].shape), np.nan)
        for n in np.flatnonzero(call["weights"]):
            others = posterior(
                **call | {"weights": call["weights"] * (np.arange(len(call["y"])) != n)}
            )
            noise = np.square(self.noise_std) / call["weights"][n] + call["y_std"][n] ** 2
            variance = others.predict_std(call["X"][n], include_noise=False)[0] ** 2 + noise
            found[:, n] = others.predict(call["X"][n])[0], np.sqrt(variance)
        return found[0], found[1]

    def update(
        self, X: "MatrixLike", y: ArrayLike, weights: ArrayLike | None = None
    ) -> "Posterior":
        """Refit with more rows, with the scales held. `standardize` is learnt again.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (M, D)
            New rows.
        y : array-like of shape (M,) or (M, T)
            Their targets.
        weights : array-like of shape (M,), optional
            One for each row.

        Returns
        -------
        Posterior
            Of all the rows.

        Examples
        --------
        >>> from fastridge import reference
        >>> result = reference.posterior([0, 1, 2, 3], [1, 3, 5, 7], prior_std=1, noise_std=2)
        >>> result.update([4], [9]).coef.round(3)
        array([1.429])
        """
        rows, y = self._rows(X), _dense(y)
        new = {
            "X": rows,
            "y": y,
            "weights": np.ones(len(y)) if weights is None else weights,
            "y_std": 0 * y,
        }
        joined: Any = {name: np.concatenate([self._call[name], v]) for name, v in new.items()}
        return posterior(**self._call | joined)


def _coef_variances(g: Any) -> Array:
    D = len(g.fit.coef)
    return _diagonal(lambda s: g.coef_cov(np.eye(s.stop - s.start, D, s.start)), D)


def _stacked(values: list[Any], y: Array) -> Any:
    return values[0] if y.ndim == 1 or values[0] is None else np.stack(values, axis=-1)


def posterior(
    X: "MatrixLike",
    y: ArrayLike,
    *,
    prior_std: ArrayLike | None = None,
    noise_std: ArrayLike | None = None,
    y_std: ArrayLike | None = None,
    prior_mean: ArrayLike = 0,
    feature_groups: ArrayLike | None = None,
    kernel: "KernelLike | None" = None,
    trend: "ColumnsLike | None" = None,
    weights: ArrayLike | None = None,
    intercept: bool = True,
    standardize: bool = False,
) -> Posterior:
    """Compute the posterior of `fastridge.posterior`, for a given kernel.

    A scale that is None is integrated out by brute force, with a fit at each of 350 values.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (N, D) or (N,)
        The training rows.
    y : array-like of shape (N,) or (N, T)
        The targets.
    prior_std : float or array-like of shape (D,), (T,) or (D, T), optional
        The prior's standard deviation; infinity is flat.
    noise_std : float or array-like of shape (T,), optional
        Row n has noise variance noise_std²/weights[n].
    y_std : float or array-like of shape (N,) or (N, T), optional
        Known error bars, whose squares add to that. They need both scales.
    prior_mean : float or array-like of shape (D,), default=0
        The prior's mean. With `standardize`, the prior is on the standardised coefficients.
    feature_groups : array-like of shape (D,), optional
        A label for each feature. The result is at the peak of the evidence, with no doubt about it.
    kernel : Kernel, Nystrom, callable or "precomputed", optional
        By default the model is linear.
    trend : "all", int or iterable of int, optional
        Positions of the columns that enter linearly with no penalty.
    weights : array-like of shape (N,), optional
        One for each row, never rescaled.
    intercept : bool, default=True
        Whether to fit an intercept, which is never penalised.
    standardize : bool, default=False
        Whether to fit on columns of unit variance. The coefficients keep X's units.

    Returns
    -------
    Posterior
        The reference's own, which is not `fastridge.Posterior`.

    Raises
    ------
    ValueError
        If `prior_mean` is not 0 with a kernel, or `noise_std` is 0 without one.
    numpy.linalg.LinAlgError
        If the columns with a flat prior are dependent, or the kernel matrix is singular.

    Examples
    --------
    >>> from fastridge import reference
    >>> result = reference.posterior([0, 1, 2, 3], [1, 3, 5, 7], prior_std=1, noise_std=2)
    >>> result.coef.round(3)
    array([1.111])
    """
    X, y = _matrix(X), _dense(y)
    Y, weights = _matrix(y), np.ones(len(y)) if weights is None else _dense(weights)
    errors = np.broadcast_to(_matrix(0 if y_std is None else y_std), Y.shape)
    stds = None if prior_std is None else _matrix(prior_std)
    if stds is not None and y.ndim == 2 and _dense(prior_std).shape == y.shape[1:]:
        stds = stds.T
    targets = []
    for t, noise in enumerate(np.broadcast_to(np.ravel(noise_std), Y.shape[1:])):  # type: ignore[arg-type]
        prior = (
            None
            if stds is None
            else np.atleast_2d(stds)[:, t % np.atleast_2d(stds).shape[1]].squeeze()[()]
        )
        data = _Data(X, Y[:, t], weights, intercept, standardize, kernel, trend)
        if feature_groups is not None:
            prior, noise = _group_scales(data, feature_groups, noise, prior_mean)
        targets.append(
            _infer(data, prior, noise, prior_mean, errors[:, t] if errors[:, t].any() else None)
        )

    def mean(name: str) -> Any:
        is_none = attrgetter(name)(targets[0].peak) is None
        return None if is_none else _stacked([t.mean(attrgetter(name)) for t in targets], y)

    def predict(Z: Any) -> Array:
        return _stacked([t.mean(lambda g: g.fit.predict(Z)) for t in targets], y)

    names = "prior_std", "peak.noise_std", "peak.log_evidence"
    priors, noises, evidences = (_stacked(list(map(attrgetter(n), targets)), y) for n in names)
    call = {
        "X": X,
        "y": y,
        "weights": weights,
        "y_std": errors.reshape(y.shape),
        "noise_std": noises,
    }
    call |= {"prior_std": priors, "prior_mean": prior_mean, "kernel": kernel, "trend": trend}
    call |= {"intercept": intercept, "standardize": standardize}
    fit = mean("fit.coef"), mean("fit.intercept"), mean("fit.dual_coef"), predict
    return Posterior(*fit, priors, noises, evidences, targets, call)
