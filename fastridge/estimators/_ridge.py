"""Ridge regression. scikit-learn's `alpha` is `l2`."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import is_classifier
from sklearn.metrics import check_scoring, get_scorer
from sklearn.model_selection import GridSearchCV, check_cv
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, get_routing_for_object

from .. import Fit, Moments, Selection, ridge_cv, solve
from .._data import arrays, distributed, frames
from .._typing import FloatArray, FoldsLike, LabelsLike, MatrixLike, PenaltyLike
from . import _base
from ._base import CrossValidated, LinearModel, LinearRegressor, Routed
from ._resume import PendingMoments, solve_and_keep

SQUARED_ERROR = "neg_mean_squared_error"


@dataclass(repr=False, eq=False)
class RidgeBase(LinearModel):
    alpha: ArrayLike = 1.0
    _: KW_ONLY
    fit_intercept: bool = True
    copy_X: bool = True
    max_iter: int | None = None
    tol: float = 1e-4
    solver: str = "auto"
    positive: bool = False
    random_state: int | np.random.RandomState | None = None
    penalty_factor: PenaltyLike | None = None

    def _model(self, X: Any, y: Any) -> dict[str, Any]:
        l2 = self._penalty(_base.per_target(self.alpha, y), X)
        return {"l2": l2, "intercept": self.fit_intercept, "positive": self.positive}

    def _keep(self, fit: Fit) -> None:
        super()._keep(fit)
        self.solver_ = fit.report.method
        self.n_iter_ = fit.report.iterations or 1


class Ridge(LinearRegressor, RidgeBase):
    """Ridge regression, as in `sklearn.linear_model.Ridge`.

    It minimises ‖y − b − Xw‖² + alpha·‖w‖².

    Parameters
    ----------
    alpha : float or array-like of shape (T,), default=1.0
        The penalty, for all targets or for each.
    fit_intercept : bool, default=True
        Whether to fit an intercept, which is never penalised.
    positive : bool, default=False
        Whether to hold every coefficient at 0 or above.
    penalty_factor : array-like of shape (D,) or mapping by column name, optional
        A multiplier on each feature's penalty. 0 leaves a feature unpenalised.
    copy_X, max_iter, tol, solver, random_state
        Accepted as in scikit-learn, with no effect: they only pick an algorithm.

    Attributes
    ----------
    coef_ : ndarray of shape (D,) or (T, D)
        The coefficients, in float64.
    intercept_ : float or ndarray of shape (T,)
        0 with ``fit_intercept=False``.
    solver_ : str
        The method that gave the answer.
    n_iter_ : int
        Its iterations, or 1 for a direct method.
    moments_ : Moments
        After `partial_fit`: the moments of all the rows so far.
    report_ : Report
        What ran, and how good the answer is.
    n_features_in_ : int
        D, the number of features.
    feature_names_in_ : ndarray of shape (D,)
        X's column names, if all of them are text.

    Examples
    --------
    >>> from fastridge.estimators import Ridge
    >>> X, y = [[0], [1], [2], [3]], [1, 3, 5, 7]
    >>> model = Ridge(alpha=5).fit(X, y)
    >>> print(model.coef_.round(2), model.intercept_.round(2))
    [1.] 2.5
    """

    def fit(self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the model, forgetting any earlier rows.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (N, D)
            The training rows. They are never changed.
        y : array-like of shape (N,) or (N, T)
            The targets, paired with the rows by position.
        sample_weight : float or array-like of shape (N,), optional
            Weights that are not negative. A weight of 2 repeats a row.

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
        >>> from fastridge.estimators import Ridge
        >>> X, y = [[0], [1], [2], [3]], [1, 3, 5, 7]
        >>> Ridge(alpha=5).fit(X, y, sample_weight=[2, 2, 2, 2]).coef_.round(2)
        array([1.33])
        """
        X, y, weights = self._read(X, y, sample_weight)
        fit, self._earlier = solve_and_keep(X, y, weights, **self._model(X, y))
        self._keep(fit)
        self.__dict__.pop("moments_", None)
        return self

    def partial_fit(
        self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Add a batch. The model is the exact fit of all the rows, those of an earlier `fit` too.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (N, D)
            More rows, with the same columns as before.
        y : array-like of shape (N,) or (N, T)
            The targets, paired with the rows by position.
        sample_weight : float or array-like of shape (N,), optional
            Weights that are not negative. A weight of 2 repeats a row.

        Returns
        -------
        self
            The fitted estimator.

        Raises
        ------
        ValueError
            If the batch is invalid, or an earlier `fit` was too large to keep its moments.
        numpy.linalg.LinAlgError
            If the problem is too ill-conditioned to be solved from moments.

        Examples
        --------
        >>> from fastridge.estimators import Ridge
        >>> model = Ridge(alpha=5).partial_fit([[0], [1]], [1, 3])
        >>> model.partial_fit([[2], [3]], [5, 7]).coef_
        array([1.])
        """
        first = not hasattr(self, "coef_")
        X, y, weights = self._read(X, y, sample_weight, reset=first)
        earlier = Moments() if first else self._earlier_moments()
        moments = earlier + Moments().update(X, y, weights)
        self._keep(_base.best_effort(moments.solve, **self._model(X, y)))
        self.moments_: Moments = moments
        self._earlier = None
        return self

    def _earlier_moments(self) -> Moments:
        kept = getattr(self, "moments_", None) or getattr(self, "_earlier", None)
        if kept is None:
            raise ValueError(
                "partial_fit cannot carry on from this fit, which would have been slower or larger "
                "had it kept its rows' moments. Give a new Ridge every batch through partial_fit."
            )
        return kept.made() if isinstance(kept, PendingMoments) else kept


@dataclass(repr=False, eq=False)
class RidgeCVBase(CrossValidated, LinearModel):
    alphas: ArrayLike = (0.1, 1.0, 10.0)
    _: KW_ONLY
    fit_intercept: bool = True
    scoring: str | Callable[..., float] | None = None
    cv: FoldsLike | None = None
    store_cv_results: bool = False
    feature_groups: LabelsLike | None = None
    penalty_factor: PenaltyLike | None = None

    def get_metadata_routing(self) -> MetadataRouter:
        """Say what metadata `fit` takes for itself, and what it passes to the splitter and scorer.

        Returns
        -------
        sklearn.utils.metadata_routing.MetadataRouter
            The routing, for scikit-learn's meta-estimators.

        Examples
        --------
        >>> from fastridge.estimators import RidgeCV
        >>> from sklearn.model_selection import GroupKFold
        >>> RidgeCV(cv=GroupKFold()).get_metadata_routing().consumes("fit", ["groups"])
        {'groups'}
        """
        mapping = MethodMapping().add(caller="fit", callee="score")
        return super().get_metadata_routing().add(scorer=self._scorer(), method_mapping=mapping)

    def _scorer(self) -> Any:
        if self.scoring is not None:
            return check_scoring(self, self.scoring)
        # Not the estimator's own `score`, whose routing would lead back here.
        default = get_scorer("accuracy" if is_classifier(self) else "r2")
        return default.set_score_request(sample_weight=True) if _base.is_routing() else default

    def _grid(self, each: bool = False) -> Any:
        if self.cv is not None and (self.store_cv_results or each):
            raise ValueError("store_cv_results and alpha_per_target need cv=None")
        return np.atleast_1d(_base.non_negative(self.alphas, "alphas"))

    def _search(self, X: Any, y: Any, weights: Any) -> partial[Selection]:
        options = {"intercept": self.fit_intercept, "penalty_factor": self._factors(X)}
        return partial(ridge_cv, X, y, weights=weights, shuffle=False, **options)

    def _banded(self, X: Any, y: Any, weights: Any, folds: Any, each: bool = False) -> None:
        """`alphas` are the levels, and the ratios between the groups are searched for."""
        if self.scoring not in (None, SQUARED_ERROR) or self.store_cv_results:
            raise ValueError("feature_groups goes by the squared error, and stores no results")
        search = partial(self._search(X, y, weights), feature_groups=self.feature_groups)
        selection = search(self._grid(each), cv=folds, per_target=each)
        self.alpha_: float | FloatArray = selection._choice
        self.best_score_: float | FloatArray = -selection.errors.min(axis=0)
        self.penalty_: FloatArray = np.transpose(selection.penalty)
        self._keep(selection.fit)

    def _leave_one_out(self, X: Any, y: Any, weights: Any, score: Any, each: bool = False) -> None:
        """Choose alpha, for `each` target or for all. `score` applies `scoring` to predictions."""
        alphas = self._grid()
        search = self._search(X, y, weights)
        selection = search(alphas, per_target=each)
        scores = selection.errors * (-_base.total_weight(weights, y) / len(y))
        # A selection holds the predictions at its own penalty only.
        held_out = (search([alpha]).held_out for alpha in alphas)
        if self.store_cv_results:
            stored = np.stack(list(held_out), axis=-1)
            held_out = (stored[..., k] for k in range(len(alphas)))
            squares = ((stored.T - y.T) ** 2 * (1 if weights is None else weights)).T
            self.cv_results_: FloatArray = squares if self.scoring is None else stored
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
            l2 = self._penalty(_base.per_target(self.alpha_, y), X)
            model = {"l2": l2, "weights": weights, "intercept": self.fit_intercept}
            fit = _base.best_effort(solve, X, y, **model)
        self._keep(fit)

    def _grid_search(
        self, kind: Any, X: Any, y: Any, weights: Any, folds: Any, routed: Routed
    ) -> None:
        """Choose alpha by fitting a `kind` of estimator for each fold and penalty."""
        single = kind(fit_intercept=self.fit_intercept, penalty_factor=self._factors(X))
        scorer, metadata = self._scorer(), _base.given(sample_weight=weights)
        if _base.is_routing():
            single.set_fit_request(sample_weight=True)
            wanted = get_routing_for_object(scorer).consumes("score", routed.passed)
            metadata |= {name: routed.passed[name] for name in wanted}
        if frames.is_dask_frame(X):  # which has no rows by number
            X = distributed.with_known_sizes(arrays.read(X, "X")[0])
        search = GridSearchCV(single, {"alpha": self._grid()}, cv=folds, scoring=scorer)
        best = search.fit(X, y, **metadata).best_estimator_
        self.alpha_, self.best_score_ = best.alpha, search.best_score_
        self.coef_ = best.coef_
        self.intercept_ = best.intercept_
        self.report_ = best.report_

    def _score_predictions(self, model: Any, predictions: Any, y: Any, routed: Routed) -> float:
        """Score predictions. A scorer calls a model, so it gets one that returns its input."""
        values = predictions.reshape(len(predictions), -1)
        T = model.n_features_in_ = values.shape[1]
        model.coef_ = np.eye(T) if T > 1 else np.ones(1)
        model.intercept_ = 0.0
        return self._scorer()(model, values, y, **routed.score)


@dataclass(repr=False, eq=False)
class RidgeCV(LinearRegressor, RidgeCVBase):
    """`Ridge` with alpha chosen by cross-validation, as in `sklearn.linear_model.RidgeCV`.

    Parameters
    ----------
    alphas : array-like of shape (K,), default=(0.1, 1.0, 10.0)
        The penalties to try.
    fit_intercept : bool, default=True
        Whether to fit an intercept, which is never penalised.
    scoring : str or callable, optional
        A scikit-learn scorer. By default, minus the mean squared error in leave-one-out, and the
        estimator's `score` on folds.
    cv : int, splitter or iterable of (train, test) pairs, optional
        The folds. By default, exact leave-one-out.
    store_cv_results : bool, default=False
        Whether to keep `cv_results_`. It needs ``cv=None``.
    feature_groups : array-like of shape (D,) or mapping by column name, optional
        A label for each feature. Each group gets a penalty of its own, about the level `alpha_`.
    penalty_factor : array-like of shape (D,) or mapping by column name, optional
        A multiplier on each feature's penalty. 0 leaves a feature unpenalised.
    gcv_mode : str, optional
        Accepted as in scikit-learn, with no effect.
    alpha_per_target : bool, default=False
        Whether to choose a penalty for each target. It needs ``cv=None``.

    Attributes
    ----------
    alpha_, best_score_ : float or ndarray of shape (T,)
        The chosen penalty, and its score.
    penalty_ : ndarray of shape (D,) or (T, D)
        Each feature's penalty. Only with `feature_groups`.
    coef_ : ndarray of shape (D,) or (T, D)
        The coefficients, in float64.
    intercept_ : float or ndarray of shape (T,)
        0 with ``fit_intercept=False``.
    cv_results_ : ndarray of shape (N, K) or (N, T, K)
        With `store_cv_results`: each row's held-out squared error or, with `scoring`, prediction.
    report_ : Report
        What ran, and how good the answer is.
    n_features_in_ : int
        D, the number of features.
    feature_names_in_ : ndarray of shape (D,)
        X's column names, if all of them are text.

    Examples
    --------
    >>> from fastridge.estimators import RidgeCV
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True)
    >>> print(RidgeCV(alphas=[0.001, 0.01, 0.1, 1]).fit(X, y).alpha_)
    0.01
    """

    _: KW_ONLY
    gcv_mode: str | None = None
    alpha_per_target: bool = False

    def _select(self, X: Any, y: Any, weights: Any, folds: Any, routed: Routed) -> None:
        alphas = self._grid(self.alpha_per_target)
        if self.feature_groups is not None:
            self._banded(X, y, weights, folds, self.alpha_per_target)
        elif folds is None:
            each = self.alpha_per_target and y.size > len(y)
            self._leave_one_out(X, y, weights, partial(self._score, y, routed, each), each)
        elif self.scoring in (None, "r2", SQUARED_ERROR):
            by_r2 = self.scoring != SQUARED_ERROR
            selection = self._search(X, y, weights)(alphas, cv=folds, per_target=by_r2)
            errors: Any = selection.fold_errors
            scores = _r2(errors, y, weights, folds) if by_r2 else -errors
            self._choose(X, y, weights, selection, scores.reshape(len(alphas), -1).mean(axis=1))
        else:
            self._grid_search(Ridge, X, y, weights, folds, routed)

    def _score(self, y: Any, routed: Routed, each: bool, predictions: Any) -> Any:
        score = partial(self._score_predictions, Ridge(), routed=routed)
        return list(map(score, predictions.T, y.T)) if each else score(predictions, y)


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
    variance = np.reshape(variances, errors.shape[1:])
    return 1 - np.divide(errors, variance, out=np.sign(errors), where=variance > 0)
