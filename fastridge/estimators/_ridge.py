"""Ridge regression. scikit-learn's `alpha` is `l2`."""

from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin, is_classifier
from sklearn.metrics import check_scoring, get_scorer
from sklearn.model_selection import GridSearchCV, check_cv
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, get_routing_for_object

from .. import Fit, Moments, Selection, ridge_cv, solve
from .._data.arrays import read
from .._data.distributed import with_known_sizes
from .._data.frames import is_dask_frame
from ._base import (
    CrossValidated,
    LinearModel,
    Routed,
    best_effort,
    given,
    is_routing,
    non_negative,
    per_target,
    require_rows,
    total_weight,
)
from ._resume import PendingMoments, solve_and_keep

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
        fit, self._earlier = solve_and_keep(X, y, weights, **self._model(X, y))
        self._keep(fit)
        self.__dict__.pop("moments_", None)
        return self

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Add a batch. The model is the exact fit of all the rows, which `moments_` sums up.

        Those of an earlier `fit` count too. If it did not keep their moments, this is an error.
        """
        first = not hasattr(self, "coef_")
        X, y, weights = self._read(X, y, sample_weight, reset=first)
        moments = (Moments() if first else self._so_far()) + Moments().update(X, y, weights)
        self._keep(best_effort(moments.solve, **self._model(X, y)))
        self.moments_: Moments = moments
        self._earlier = None
        return self

    def _so_far(self) -> Moments:
        kept = getattr(self, "moments_", None) or getattr(self, "_earlier", None)
        if kept is None:
            raise ValueError(
                "partial_fit cannot carry on from this fit, which would have been slower or larger "
                "had it kept its rows' moments. Give a new Ridge every batch through partial_fit."
            )
        return kept.made() if isinstance(kept, PendingMoments) else kept

    def predict(self, X: Any) -> Any:
        return self._decide(X)


@dataclass(repr=False, eq=False)
class RidgeCVBase(CrossValidated, LinearModel):
    alphas: Any = (0.1, 1.0, 10.0)
    _: KW_ONLY
    fit_intercept: bool = True
    scoring: Any = None
    cv: Any = None
    store_cv_results: bool = False
    penalty_factor: Any = None

    def get_metadata_routing(self) -> MetadataRouter:
        """What `fit` takes for itself, and what it passes to its splitter and its scorer."""
        mapping = MethodMapping().add(caller="fit", callee="score")
        return super().get_metadata_routing().add(scorer=self._scorer(), method_mapping=mapping)

    def _scorer(self) -> Any:
        if self.scoring is None and is_routing():  # the default score always takes the weights
            default = get_scorer("accuracy" if is_classifier(self) else "r2")
            return default.set_score_request(sample_weight=True)
        return check_scoring(self, self.scoring)

    def _grid(self, each: bool = False) -> Any:
        if self.cv is not None and (self.store_cv_results or each):
            raise ValueError("store_cv_results and alpha_per_target need cv=None")
        return np.atleast_1d(non_negative(self.alphas, "alphas"))

    def _search(self, X: Any, y: Any, weights: Any) -> partial[Selection]:
        options = {"intercept": self.fit_intercept, "penalty_factor": self._factors(X)}
        return partial(ridge_cv, X, y, weights=weights, shuffle=False, **options)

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
            fit = best_effort(solve, X, y, l2=l2, weights=weights, intercept=self.fit_intercept)
        self._keep(fit)

    def _refit_each(
        self, kind: Any, X: Any, y: Any, weights: Any, folds: Any, routed: Routed
    ) -> None:
        """Any scorer on any folds, at the price of a fit for each fold and penalty."""
        single = kind(fit_intercept=self.fit_intercept, penalty_factor=self._factors(X))
        scorer, metadata = self._scorer(), given(sample_weight=weights)
        if is_routing():
            single.set_fit_request(sample_weight=True)
            wanted = get_routing_for_object(scorer).consumes("score", routed.passed)
            metadata |= {name: routed.passed[name] for name in wanted}
        if is_dask_frame(X):  # which has no rows by number
            X = with_known_sizes(read(X, "X")[0])
        search = GridSearchCV(single, {"alpha": self._grid()}, cv=folds, scoring=scorer)
        best = search.fit(X, y, **metadata).best_estimator_
        self.alpha_, self.best_score_ = best.alpha, search.best_score_
        self.coef_ = best.coef_
        self.intercept_ = best.intercept_
        self.report_ = best.report_

    def _rate(self, model: Any, predictions: Any, y: Any, routed: Routed) -> float:
        """A scorer wants a model and its input: give it the identity, and the predictions."""
        values = predictions.reshape(len(predictions), -1)
        T = model.n_features_in_ = values.shape[1]
        model.coef_ = np.eye(T) if T > 1 else np.ones(1)
        model.intercept_ = 0.0
        return self._scorer()(model, values, y, **routed.score)


@dataclass(repr=False, eq=False)
class RidgeCV(RegressorMixin, RidgeCVBase):
    """Ridge with `alpha` chosen by cross-validation, as `sklearn.linear_model.RidgeCV` does.

    `penalty_factor` is as in `Ridge`, and `gcv_mode` has no effect.
    """

    _: KW_ONLY
    gcv_mode: str | None = None
    alpha_per_target: bool = False

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, **params: Any
    ) -> Self:
        X, y, weights = self._read(X, y, sample_weight)
        routed = self._route(weights, groups, params)
        folds = self._folds(X, y, routed)
        alphas = self._grid(self.alpha_per_target)
        if folds is None:
            each = self.alpha_per_target and y.size > len(y)
            self._leave_one_out(X, y, weights, partial(self._score, y, routed, each), each)
        elif self.scoring in (None, "r2", SQUARED_ERROR):
            by_r2 = self.scoring != SQUARED_ERROR
            selection = self._search(X, y, weights)(alphas, cv=folds, per_target=by_r2)
            errors: Any = selection.fold_errors
            scores = _r2(errors, y, weights, folds) if by_r2 else -errors
            self._choose(X, y, weights, selection, scores.reshape(len(alphas), -1).mean(axis=1))
        else:
            self._refit_each(Ridge, X, y, weights, folds, routed)
        return self

    def predict(self, X: Any) -> Any:
        return self._decide(X)

    def _score(self, y: Any, routed: Routed, each: bool, predictions: Any) -> Any:
        rate = partial(self._rate, Ridge(), routed=routed)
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
