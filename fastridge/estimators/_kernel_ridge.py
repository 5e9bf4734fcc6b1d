"""Kernel ridge, with kernels named as in scikit-learn or given as fastridge's own."""

from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.metrics.pairwise import kernel_metrics, pairwise_kernels
from sklearn.utils import Tags

from .. import RBF, Fit, Kernel, Linear, Nystrom, Polynomial, ridge_cv, solve
from .._data.arrays import read
from ._base import CrossValidated, Estimator, best_effort, non_negative, per_target, require_rows


def _precise(X: Any, kernel: Any) -> Any:
    """Residuals over alpha are the dual coefficients, but not those of a fit in float32."""
    if isinstance(kernel, Linear | Polynomial) and (values := read(X, "X")[0]).dtype == np.float32:
        return values.astype(np.float64)
    return X


@dataclass(repr=False, eq=False)
class _KernelModel(RegressorMixin, Estimator):
    _: KW_ONLY
    kernel: Any = "linear"
    gamma: Any = None
    degree: float = 3
    coef0: float = 1
    kernel_params: dict[str, Any] | None = None
    fit_intercept: bool = False

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        return tags

    def _kernel(self, gamma: float | None) -> Any:
        """The engine's kernel where it has this one, and otherwise scikit-learn's function."""
        name, degree, coef0 = self.kernel, self.degree, self.coef0
        if isinstance(name, Kernel | Nystrom) or name == "precomputed":
            return name
        if callable(name):
            return partial(pairwise_kernels, metric=name, **self.kernel_params or {})
        if name == "linear":
            return Linear()
        scale = 1 / self.n_features_in_ if gamma is None else non_negative(gamma, "gamma")
        if name == "rbf" and scale:
            return RBF((2 * scale) ** -0.5)
        if name in ("poly", "polynomial") and scale and coef0 >= 0 and degree == int(degree) > 0:
            return Polynomial(int(degree), scale, coef0)
        if name not in kernel_metrics():
            raise ValueError(
                f"kernel must be one of {sorted(kernel_metrics())}, 'precomputed', "
                f"a function or a fastridge kernel, not {name!r}"
            )
        given = {"degree": degree, "coef0": coef0} | ({} if gamma is None else {"gamma": gamma})
        return partial(pairwise_kernels, metric=name, filter_params=True, **given)

    def _keep(self, fit: Fit, X: Any, y: Any, weights: Any, l2: Any) -> Self:
        self.fit_, self.X_fit_, self.report_ = fit, X, fit.report
        self.__dict__.pop("dual_coef_", None)
        if fit.dual_coef is not None:
            self.dual_coef_ = fit.dual_coef
        elif np.all(l2):  # with alpha=0 and a finite basis, they are not determined
            residuals = (y - np.asarray(fit._predict(X, np.float64))).reshape(len(y), -1)
            scale = 1.0 if weights is None else weights[:, None]
            self.dual_coef_ = (scale * residuals / l2).reshape(y.shape)
        return self

    def predict(self, X: Any) -> Any:
        X = self._read_new(X, "fit_")
        return self.fit_.predict(X)


@dataclass(repr=False, eq=False)
class KernelRidge(_KernelModel):
    """The model of `sklearn.kernel_ridge.KernelRidge`, which has no intercept by default.

    `kernel` may also be a fastridge kernel, such as `Matern(2.0)` or `Nystrom(RBF(2.0))`.
    """

    alpha: Any = 1

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        X, y, weights = self._read(X, y, sample_weight)
        l2 = per_target(self.alpha, y)
        kernel = self._kernel(self.gamma)
        options = {"weights": weights, "intercept": self.fit_intercept}
        fit = best_effort(solve, _precise(X, kernel), y, l2=l2, kernel=kernel, **options)
        return self._keep(fit, X, y, weights, l2)


@dataclass(repr=False, eq=False)
class KernelRidgeCV(CrossValidated, _KernelModel):
    """`KernelRidge` with the `alpha`, and `gamma` if that is a list, of least held-out error.

    `alphas=None` searches the whole range, and `cv=None` is exact leave-one-out.

    Attributes:
        alpha_, gamma_: the choice.
        best_score_: minus the mean squared error over all the held-out rows.
        selection_: the `fastridge.Selection`, with the whole curve.
    """

    alphas: Any = None
    _: KW_ONLY
    cv: Any = None

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, **params: Any
    ) -> Self:
        X, y, weights = self._read(X, y, sample_weight)
        require_rows(y)
        gammas = list(self.gamma) if np.ndim(self.gamma) else [self.gamma]
        kernels = [self._kernel(gamma) for gamma in gammas]
        l2s = None if self.alphas is None else np.atleast_1d(non_negative(self.alphas, "alphas"))
        cv = self._folds(X, y, self._route(weights, groups, params))
        options = {"weights": weights, "intercept": self.fit_intercept, "shuffle": False}
        self.selection_ = best = ridge_cv(
            _precise(X, kernels[0]), y, l2s, cv=cv, kernel=kernels, **options
        )
        self.alpha_ = best.penalty
        self.gamma_ = gammas[kernels.index(best.kernel)]
        self.best_score_ = -best.errors.min()
        return self._keep(best.fit, X, y, weights, best.penalty)
