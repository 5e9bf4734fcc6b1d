"""Bayesian linear regression and Gaussian processes."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin

from .. import posterior
from ._base import Estimator, require_rows


@dataclass(repr=False, eq=False)
class BayesianRegressor(RegressorMixin, Estimator):
    """`fastridge.posterior` as an estimator, with the same parameters.

    Attributes:
        coef_, coef_std_: the coefficients' means and deviations; None with a kernel.
        prior_std_, noise_std_, kernel_: as given, or as learnt from the evidence.
        intercept_, log_evidence_: as in `posterior_`, the whole `fastridge.Posterior`.
    """

    MANY_TARGETS = False

    _: KW_ONLY
    prior_std: Any = None
    noise_std: float | None = None
    prior_mean: Any = 0
    kernel: Any = None
    learn_kernel: Any = False
    fit_intercept: bool = True
    standardize: bool = False

    def fit(self, X: Any, y: Any, precision: Any = None) -> Self:
        """Row n has noise variance noise_std²/precision[n].

        That is not scikit-learn's `sample_weight`: two copies of a row would say more about the
        noise than one row of precision 2 does.
        """
        X, y, weights = self._read(X, y, precision)
        if self.prior_std is None or self.noise_std is None:
            require_rows(y)
        self.posterior_ = result = posterior(
            X,
            y,
            prior_std=self.prior_std,
            noise_std=self.noise_std,
            prior_mean=self.prior_mean,
            kernel=self.kernel,
            learn_kernel=self.learn_kernel,
            weights=weights,
            intercept=self.fit_intercept,
            standardize=self.standardize,
        )
        self.coef_ = result.coef
        self.intercept_ = np.float64(result.intercept)
        self.kernel_ = result.kernel
        self.prior_std_, self.noise_std_ = result.prior_std, result.noise_std
        self.log_evidence_, self.report_ = result.log_evidence, result.report
        return self

    @property
    def coef_std_(self) -> Any:
        return self.posterior_.coef_std

    def predict(self, X: Any, return_std: bool = False, *, include_noise: bool = True) -> Any:
        """The mean and, if asked, the deviation: with noise, as in `BayesianRidge`, by default."""
        X = self._read_new(X, "posterior_")
        mean = self.posterior_.predict(X)
        if not return_std:
            return mean
        return mean, self.posterior_.predict_std(X, include_noise=include_noise)
