"""Bayesian linear regression and Gaussian processes."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin

from .. import posterior
from .._typing import ColumnsLike, FloatArray, KernelLike, LabelsLike, MatrixLike, PenaltyLike
from ._base import Estimator, require_rows


@dataclass(repr=False, eq=False)
class BayesianRegressor(RegressorMixin, Estimator):
    """Bayesian linear regression or a Gaussian process: `fastridge.posterior` as an estimator.

    Parameters
    ----------
    prior_std : float, array-like of shape (D,) or mapping by column name, optional
        The prior's standard deviation; infinity is flat. With a kernel, the prior covariance is
        prior_std²·k. By default it is learnt, by maximising the evidence.
    noise_std : float or array-like of shape (T,), optional
        The noise's standard deviation. By default it is learnt.
    prior_mean : float, array-like of shape (D,) or mapping by column name, default=0
        The prior's mean. It must be 0 with a kernel.
    feature_groups : array-like of shape (D,) or mapping by column name, optional
        A label for each feature. Each group learns a prior; "each" makes every feature one.
    kernel : Kernel, Nystrom, callable or "precomputed", optional
        The covariance function of a Gaussian process. By default the model is linear. Its own
        `parameters` are the estimator's too, as in ``kernel__length_scale``.
    learn_kernel : bool or sequence of str, default=False
        Whether to learn the kernel's parameters too, or the names of those to learn.
    restarts : int, default=0
        Further random starts for `learn_kernel`.
    trend : "all", int, str or iterable of them, optional
        Columns, by position or name, that enter linearly with a flat prior.
    fit_intercept : bool, default=True
        Whether to fit an intercept, which has a flat prior.
    standardize : bool, default=False
        Whether the prior, or the kernel, applies to columns scaled to unit variance.

    Attributes
    ----------
    coef_, coef_std_ : ndarray of shape (D,) or (T, D), or None
        The coefficients' posterior means and standard deviations. None with a kernel.
    intercept_ : float or ndarray of shape (T,)
        The intercept's posterior mean.
    prior_std_, noise_std_, kernel_
        As given, or as learnt.
    log_evidence_ : float
        The log marginal likelihood of y.
    posterior_ : Posterior
        The whole posterior, for covariances and draws.
    report_ : Report
        What ran, and how good the answer is.
    n_features_in_ : int
        D, the number of features.
    feature_names_in_ : ndarray of shape (D,)
        X's column names, if all of them are text.

    Examples
    --------
    >>> from fastridge.estimators import BayesianRegressor
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True)
    >>> round(BayesianRegressor().fit(X, y).noise_std_)
    54
    """

    _: KW_ONLY
    prior_std: PenaltyLike | None = None
    noise_std: ArrayLike | None = None
    prior_mean: PenaltyLike = 0
    feature_groups: LabelsLike | None = None
    kernel: KernelLike | None = None
    learn_kernel: bool | Sequence[str] = False
    restarts: int = 0
    trend: ColumnsLike | None = None
    fit_intercept: bool = True
    standardize: bool = False

    def fit(
        self,
        X: MatrixLike,
        y: ArrayLike,
        precision: ArrayLike | None = None,
        y_std: ArrayLike | None = None,
    ) -> Self:
        """Learn the scales that were not given, and compute the posterior.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (N, D)
            The training rows. They are never changed.
        y : array-like of shape (N,) or (N, T)
            The targets, paired with the rows by position.
        precision : array-like of shape (N,), optional
            Row n has noise variance noise_std²/precision[n]. This is no `sample_weight`: two copies
            of a row would say more about the noise than one row of precision 2 does.
        y_std : float or array-like of shape (N,) or (N, T), optional
            Known error bars, whose squares are added to the noise's variance.

        Returns
        -------
        self
            The fitted estimator.

        Raises
        ------
        ValueError, TypeError
            If a parameter or the data is invalid. The message names which.

        Examples
        --------
        >>> from fastridge.estimators import BayesianRegressor
        >>> X, y = [[0], [1], [2], [3]], [1, 3, 5, 7]
        >>> BayesianRegressor(prior_std=1, noise_std=2).fit(X, y).coef_std_.round(3)
        array([0.667])
        """
        X, y, weights = self._read(X, y, precision)
        y = y[:, 0] if y.shape[1:] == (1,) else y  # as scikit-learn's own have it
        if self.prior_std is None or self.noise_std is None:
            require_rows(y)
        self.posterior_ = result = posterior(
            X,
            y,
            prior_std=self.prior_std,
            noise_std=self.noise_std,
            prior_mean=self.prior_mean,
            feature_groups=self.feature_groups,
            kernel=self.kernel,
            learn_kernel=self.learn_kernel,
            restarts=self.restarts,
            trend=self.trend,
            y_std=None if y_std is None else np.asarray(y_std),
            weights=weights,
            intercept=self.fit_intercept,
            standardize=self.standardize,
        )
        self.coef_ = None if result.coef is None else result.coef.T
        self.intercept_ = np.asarray(result.intercept)[()]
        self.kernel_ = result.kernel
        self.prior_std_, self.noise_std_ = result.prior_std, result.noise_std
        self.log_evidence_, self.report_ = result.log_evidence, result.report
        return self

    @property
    def coef_std_(self) -> FloatArray | None:
        """The coefficients' posterior standard deviations, as `coef_` has them."""
        stds = self.posterior_.coef_std
        return None if stds is None else stds.T

    def predict(
        self, X: MatrixLike, return_std: bool = False, *, include_noise: bool = True
    ) -> FloatArray | tuple[FloatArray, FloatArray]:
        """Compute the predictive mean and, if asked, its standard deviation.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (M, D)
            New rows, with the columns that `fit` saw, in the same order.
        return_std : bool, default=False
            Whether to return the standard deviation too.
        include_noise : bool, default=True
            Whether that is of a new observation, as in `BayesianRidge`, or of the function alone.

        Returns
        -------
        mean : ndarray of shape (M,)
            The predictive mean.
        std : ndarray of shape (M,)
            Only with `return_std`.

        Raises
        ------
        sklearn.exceptions.NotFittedError
            Before `fit`.
        ValueError
            If X has other columns, or a value that is not finite.

        Examples
        --------
        >>> from fastridge.estimators import BayesianRegressor
        >>> X, y = [[0], [1], [2], [3]], [1, 3, 5, 7]
        >>> model = BayesianRegressor(prior_std=1, noise_std=2).fit(X, y)
        >>> model.predict([[1.5]], return_std=True, include_noise=False)
        (array([4.]), array([1.]))
        """
        X = self._read_new(X, "posterior_")
        mean = self.posterior_.predict(X)
        if not return_std:
            return mean
        return mean, self.posterior_.predict_std(X, include_noise=include_noise)
