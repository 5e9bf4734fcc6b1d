"""The lasso and the elastic net. scikit-learn divides the loss by twice the weight total N:

l1 = 2N·alpha·l1_ratio,    l2 = N·alpha·(1 − l1_ratio)
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import partial
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import RegressorMixin
from sklearn.model_selection import check_cv

from .. import ConvergenceError, Fit, Selection, lasso_cv, lasso_path, ridge_cv, solve
from ._base import (
    CrossValidated,
    LinearModel,
    best_effort,
    non_negative,
    require_rows,
    total_weight,
)

TIGHT, TIGHTEST = 1e-8, 1e-12


def _penalties(alpha: Any, l1_ratio: float, total: float) -> tuple[Any, Any]:
    if not 0 <= l1_ratio <= 1:
        raise ValueError(f"l1_ratio must be from 0 to 1, not {l1_ratio!r}")
    return 2 * total * alpha * l1_ratio, total * alpha * (1 - l1_ratio)


def _mean_squares(y: Any, weights: Any, centred: bool) -> Any:
    """Each target's, about its mean or about 0."""
    total = total_weight(weights, y)

    def mean(values: Any) -> Any:
        return np.add.reduce(values if weights is None else values * weights, -1) / total

    Y = np.asarray(y.T, np.float64)
    return mean(np.square(Y - mean(Y)[..., None] if centred else Y))


@dataclass(repr=False, eq=False)
class _Net(RegressorMixin, LinearModel):
    _: KW_ONLY
    fit_intercept: bool = True
    precompute: Any = False
    max_iter: int = 1000
    copy_X: bool = True
    tol: float = 1e-4
    positive: bool = False
    random_state: Any = None
    selection: str = "cyclic"
    penalty_factor: Any = None

    def predict(self, X: Any) -> Any:
        return self._decide(X)

    def _certified(self, function: Callable[..., Any], *data: Any, **model: Any) -> Any:
        """A tight gap costs little more than a loose one, so `tol` is only what to settle for."""
        call = partial(function, *data, intercept=self.fit_intercept, positive=self.positive)
        tol = non_negative(self.tol, "tol")
        if tol > TIGHT:
            with suppress(ConvergenceError):
                return call(tol=TIGHT, **model)
        return best_effort(call, tol=max(tol, TIGHTEST), **model)

    def _solve(self, X: Any, y: Any, weights: Any, alpha: float, l1_ratio: float) -> Fit:
        l1, l2 = _penalties(alpha, l1_ratio, total_weight(weights, y))
        l1, l2 = self._penalty(l1, X), self._penalty(l2, X)
        return self._certified(solve, X, y, l1=l1, l2=l2, weights=weights)

    def _finish(self, fit: Fit, y: Any, weights: Any) -> Self:
        self._keep(fit)
        # The report's gap is relative to the null model's objective, and is the worst target's.
        gaps = (fit.report.gap or 0.0) / 2 * _mean_squares(y, weights, self.fit_intercept)
        steps = fit.report.iterations or 1
        self.dual_gap_ = gaps if gaps.size > 1 else gaps.flat[0]
        self.n_iter_ = [steps] * gaps.size if gaps.size > 1 else steps
        return self


@dataclass(repr=False, eq=False)
class ElasticNet(_Net):
    """The model of `sklearn.linear_model.ElasticNet`, to a duality gap of 1e-8 or `tol` if less.

    `penalty_factor` multiplies both of each feature's penalties, and may be keyed by column name.
    `precompute`, `max_iter`, `copy_X`, `warm_start`, `random_state` and `selection` have no effect.
    """

    alpha: float = 1.0
    _: KW_ONLY
    l1_ratio: float = 0.5
    warm_start: bool = False

    def fit(self, X: Any, y: Any, sample_weight: Any = None, check_input: bool = True) -> Self:
        X, y, weights = self._read(X, y, sample_weight)
        alpha = non_negative(self.alpha, "alpha")
        if not isinstance(alpha, float):
            raise ValueError("alpha must be one number; for one per feature, use penalty_factor")
        return self._finish(self._solve(X, y, weights, alpha, self.l1_ratio), y, weights)

    @property
    def sparse_coef_(self) -> Any:
        return sparse.csr_array(np.atleast_2d(self.coef_))


@dataclass(repr=False, eq=False)
class Lasso(ElasticNet):
    """The model of `sklearn.linear_model.Lasso`: `ElasticNet` with `l1_ratio=1`."""

    l1_ratio: float = field(default=1.0, init=False)


@dataclass(repr=False, eq=False)
class _NetCV(CrossValidated, _Net):
    MANY_TARGETS = False

    _: KW_ONLY
    eps: float = 1e-3
    alphas: Any = 100
    precompute: Any = "auto"
    cv: Any = None
    verbose: int = 0
    n_jobs: int | None = None

    def _search(
        self, X: Any, y: Any, sample_weight: Any, groups: Any, params: dict[str, Any], ratios: Any
    ) -> float:
        """Fit the best pair of `alpha` and a ratio, and return that ratio."""
        X, y, weights = self._read(X, y, sample_weight)
        require_rows(y)
        folds = self._folds(X, y, self._route(weights, groups, params))
        folds = 5 if folds is None else folds
        grids = self._grids(X, y, weights, ratios)
        selections = list(map(partial(self._validate, X, y, weights, folds), grids, ratios))
        errors = np.array([selection.fold_errors for selection in selections])
        # scikit-learn counts each fold once, where `lasso_cv` counts each row once.
        r, k = np.unravel_index(errors.mean(axis=2).argmin(), grids.shape)
        self.alpha_ = grids[r, k]
        self.mse_path_ = errors.squeeze()
        self.alphas_ = grids if len(grids) > 1 and np.ndim(self.alphas) == 0 else grids[0]
        best, fit = selections[r], selections[r].fit
        if best.penalty != best.penalties[k] or not ratios[r]:
            fit = self._solve(X, y, weights, self.alpha_, ratios[r])
        self._finish(fit, y, weights)
        return ratios[r]

    def _grids(self, X: Any, y: Any, weights: Any, ratios: Any) -> Any:
        """Falling values of alpha, a row for each ratio."""
        if np.ndim(self.alphas):
            return np.tile(np.sort(non_negative(self.alphas, "alphas"))[::-1], (len(ratios), 1))
        if not isinstance(self.alphas, int | np.integer) or self.alphas < 1 or not self.eps > 0:
            raise ValueError("alphas must be a list, or a count of 1 or more with eps above 0")
        if not ratios.all():
            raise ValueError(
                "With l1_ratio=0 no alpha removes every feature; give a list of alphas"
            )
        factors = self._factors(X)
        start = self._certified(lasso_path, X, y, 1, weights=weights, penalty_factor=factors)
        tops = start.penalties[0] / (2 * total_weight(weights, y) * ratios)
        return np.outer(tops, self.eps ** np.linspace(0, 1, self.alphas))

    def _validate(
        self, X: Any, y: Any, weights: Any, folds: Any, alphas: Any, ratio: float
    ) -> Selection:
        total = total_weight(weights, y)
        factors = self._factors(X)
        if ratio:
            l1, l2 = _penalties(1.0, ratio, total)
            options = {"cv": folds, "shuffle": False, "weights": weights, "penalty_factor": factors}
            return self._certified(lasso_cv, X, y, l1 * alphas, l2_ratio=l2 / l1, **options)
        if self.positive:
            raise ValueError("l1_ratio=0 cannot be cross-validated with positive=True")
        return _ridge_by_fold(X, y, weights, folds, alphas, self.fit_intercept, factors)


def _ridge_by_fold(
    X: Any, y: Any, weights: Any, folds: Any, alphas: Any, intercept: bool, factors: Any
) -> Selection:
    """For `l1_ratio=0`. Each fold's `l2` follows its own weight total, so each is a search."""
    weights = np.ones(len(y)) if weights is None else weights
    search = partial(ridge_cv, X, y, weights=weights, intercept=intercept, penalty_factor=factors)
    parts = [
        search(weights[train].sum() * alphas, cv=[(train, test)])
        for train, test in check_cv(folds).split(y)
        if weights[test].any()
    ]
    return replace(parts[0], fold_errors=np.column_stack([part.errors for part in parts]))


class LassoCV(_NetCV):
    """The lasso with `alpha` chosen on folds, as in `sklearn.linear_model.LassoCV`. See `Lasso`."""

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, **params: Any
    ) -> Self:
        self._search(X, y, sample_weight, groups, params, np.ones(1))
        return self


@dataclass(repr=False, eq=False)
class ElasticNetCV(_NetCV):
    """As `sklearn.linear_model.ElasticNetCV`; `l1_ratio` may be a list. See `ElasticNet`."""

    _: KW_ONLY
    l1_ratio: Any = 0.5

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, **params: Any
    ) -> Self:
        ratios = np.atleast_1d(non_negative(self.l1_ratio, "l1_ratio"))
        self.l1_ratio_ = self._search(X, y, sample_weight, groups, params, ratios)
        return self
