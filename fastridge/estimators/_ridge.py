"""Ridge regression. scikit-learn's `alpha` is `l2`."""

import warnings
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn import config_context
from sklearn.base import RegressorMixin
from sklearn.metrics import check_scoring
from sklearn.model_selection import GridSearchCV, check_cv

from .. import Fit, Moments, Selection, ridge_cv, solve
from ._base import LinearModel, non_negative, per_target, read_folds, require_rows, total_weight

SQUARED_ERROR = "neg_mean_squared_error"


@dataclass(repr=False, eq=False)
class RidgeBase(LinearModel):
    alpha: Any = 1.0
    _: KW_ONLY
    fit_intercept: bool = True
    copy_X: bool = True
    max_iter: int | None = None
    tol: float = 1e-4
    solver: str = "auto"
    positive: bool = False
    random_state: Any = None
    penalty_factor: Any = None

    def _model(self, X: Any, y: Any) -> dict[str, Any]:
        l2 = self._penalty(per_target(self.alpha, y), X)
        return {"l2": l2, "intercept": self.fit_intercept, "positive": self.positive}

    def _keep(self, fit: Fit) -> None:
        super()._keep(fit)
        self.solver_ = fit.report.method
        self.n_iter_ = fit.report.iterations or 1


class Ridge(RegressorMixin, RidgeBase):
    """Minimise ‖y − b − Xw‖² + alpha·‖w‖², as `sklearn.linear_model.Ridge` does.

    `penalty_factor` multiplies each feature's penalty, and may be keyed by column name.
    `solver`, `tol`, `max_iter`, `random_state` and `copy_X` have no effect.
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        X, y, weights = self._read(X, y, sample_weight)
        self._keep(solve(X, y, weights=weights, **self._model(X, y)))
        self.__dict__.pop("moments_", None)
        return self

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Add a batch. The model is the exact fit of all the batches, which `moments_` sums up."""
        first = not hasattr(self, "moments_")
        if first and hasattr(self, "coef_"):
            message = "partial_fit starts afresh after fit, which keeps nothing of its rows"
            warnings.warn(message, stacklevel=2)
        X, y, weights = self._read(X, y, sample_weight, reset=first)
        moments = Moments().update(X, y, weights)
        moments = moments if first else self.moments_ + moments
        self._keep(moments.solve(**self._model(X, y)))
        self.moments_: Moments = moments
        return self

    def predict(self, X: Any) -> Any:
        return self._decide(X)


@dataclass(repr=False, eq=False)
class RidgeCVBase(LinearModel):
    alphas: Any = (0.1, 1.0, 10.0)
    _: KW_ONLY
    fit_intercept: bool = True
    scoring: Any = None
    cv: Any = None
    store_cv_results: bool = False
    penalty_factor: Any = None

    def _grid(self, each: bool = False) -> Any:
        if self.cv is not None and (self.store_cv_results or each):
            raise ValueError("store_cv_results and alpha_per_target need cv=None")
        return np.atleast_1d(non_negative(self.alphas, "alphas"))

    def _search(self, X: Any, y: Any, weights: Any) -> partial[Selection]:
        options = {"intercept": self.fit_intercept, "penalty_factor": self._factors(X)}
        return partial(ridge_cv, X, y, weights=weights, **options)

    def _single(self, kind: Any) -> Any:
        return kind(fit_intercept=self.fit_intercept, penalty_factor=self.penalty_factor)

    def _leave_one_out(self, X: Any, y: Any, weights: Any, score: Any, each: bool = False) -> None:
        """`score` rates one penalty's held-out predictions, if there is a `scoring`."""
        require_rows(y)
        alphas = self._grid()
        search = self._search(X, y, weights)
        selection = search(alphas, per_target=each)
        scores = selection.errors * (-total_weight(weights, y) / len(y))
        # A selection holds the predictions at its own penalty only.
        held_out = (search([alpha]).held_out for alpha in alphas)
        if self.store_cv_results:
            stored = np.stack(list(held_out), axis=-1)
            held_out = (stored[..., k] for k in range(len(alphas)))
            squares = ((stored.T - y.T) ** 2 * (1 if weights is None else weights)).T
            self.cv_results_ = squares if self.scoring is None else stored
        if self.scoring is not None:
            scores = np.array([score(values) for values in held_out])
        self._choose(X, y, weights, selection, scores)

    def _choose(self, X: Any, y: Any, weights: Any, selection: Selection, scores: Any) -> None:
        """Keep the model with the best score, which is usually the one that is fitted already."""
        scores = np.where(np.isnan(scores), -np.inf, scores)
        self.alpha_ = selection.penalties[scores.argmax(axis=0)]
        self.best_score_ = scores.max(axis=0)
        fit = selection.fit
        if np.any(self.alpha_ != selection.penalty):
            l2 = self._penalty(per_target(self.alpha_, y), X)
            fit = solve(X, y, l2=l2, weights=weights, intercept=self.fit_intercept)
        self._keep(fit)

    def _refit_each(self, kind: Any, X: Any, y: Any, weights: Any, folds: Any) -> None:
        """Any scorer on any folds, at the price of a fit for each fold and penalty."""
        grid = {"alpha": self._grid()}
        search = GridSearchCV(self._single(kind), grid, cv=folds, scoring=self.scoring)
        with config_context(enable_metadata_routing=False):  # the weights are for fits and scores
            best = search.fit(X, y, **_weighted(weights)).best_estimator_
        self.alpha_, self.best_score_ = best.alpha, search.best_score_
        self.coef_ = best.coef_
        self.intercept_ = best.intercept_
        self.report_ = best.report_

    def _rate(self, model: Any, predictions: Any, y: Any, weights: Any) -> float:
        """A scorer wants a model and its input: give it the identity, and the predictions."""
        values = predictions.reshape(len(predictions), -1)
        T = model.n_features_in_ = values.shape[1]
        model.coef_ = np.eye(T) if T > 1 else np.ones(1)
        model.intercept_ = 0.0
        return check_scoring(model, self.scoring)(model, values, y, **_weighted(weights))


def _weighted(weights: Any) -> dict[str, Any]:
    return {} if weights is None else {"sample_weight": weights}


@dataclass(repr=False, eq=False)
class RidgeCV(RegressorMixin, RidgeCVBase):
    """Ridge with `alpha` chosen by cross-validation, as `sklearn.linear_model.RidgeCV` does.

    `penalty_factor` is as in `Ridge`, and `gcv_mode` has no effect.
    """

    _: KW_ONLY
    gcv_mode: str | None = None
    alpha_per_target: bool = False

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        X, y, weights = self._read(X, y, sample_weight)
        folds = read_folds(self.cv, X, y, groups)
        alphas = self._grid(self.alpha_per_target)
        if folds is None:
            each = self.alpha_per_target and y.size > len(y)
            self._leave_one_out(X, y, weights, partial(self._score, y, weights, each), each)
        elif self.scoring in (None, "r2", SQUARED_ERROR):
            by_r2 = self.scoring != SQUARED_ERROR
            selection = self._search(X, y, weights)(alphas, cv=folds, per_target=by_r2)
            errors: Any = selection.fold_errors
            scores = _r2(errors, y, weights, folds) if by_r2 else -errors
            self._choose(X, y, weights, selection, scores.reshape(len(alphas), -1).mean(axis=1))
        else:
            self._refit_each(Ridge, X, y, weights, folds)
        return self

    def predict(self, X: Any) -> Any:
        return self._decide(X)

    def _score(self, y: Any, weights: Any, each: bool, predictions: Any) -> Any:
        rate = partial(self._rate, Ridge(), weights=weights)
        return list(map(rate, predictions.T, y.T)) if each else rate(predictions, y)


def _r2(errors: Any, y: Any, weights: Any, folds: Any) -> Any:
    """R² from the folds' mean squared errors. As in `r2_score`, a constant target scores 0 or 1."""
    weights = np.ones(len(y)) if weights is None else weights
    variances = []
    for _, test in check_cv(folds).split(y):
        if len(y[test]) == 1:
            raise ValueError(f"R² needs 2 rows in each fold; use scoring={SQUARED_ERROR!r}")
        if weights[test].any():  # `ridge_cv` drops the others
            mean = partial(np.average, axis=0, weights=weights[test])
            variances.append(mean((y[test] - mean(y[test])) ** 2))
    spread = np.reshape(variances, errors.shape[1:])
    return 1 - np.divide(errors, spread, out=np.sign(errors), where=spread > 0)
