"""Classification by ridge regression on targets of −1 and 1."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags, assert_all_finite
from sklearn.utils.class_weight import compute_sample_weight
from sklearn.utils.multiclass import check_classification_targets, is_multilabel
from sklearn.utils.validation import column_or_1d

from .. import solve
from .._typing import FloatArray, MatrixLike
from ._base import LinearModel, Routed, best_effort, read_weights
from ._ridge import RidgeBase, RidgeCVBase

ClassWeight = Mapping[Any, float] | Literal["balanced"] | None


class _Classifier(ClassifierMixin, LinearModel):
    _multi_output = False

    class_weight: ClassWeight
    classes_: NDArray[np.generic]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def _read(self, X: Any, y: Any, sample_weight: Any, reset: bool = True) -> tuple[Any, Any, Any]:
        """X, the labels, and the weights with `class_weight` in them."""
        y = self._require_y(y)
        X = self._read_X(X, reset=reset)
        y = y.toarray() if hasattr(y, "toarray") else np.asarray(y)
        self._multilabel = y.ndim == 2 and is_multilabel(y)
        y = y if self._multilabel else _checked_labels(y)
        self.classes_ = np.arange(y.shape[1]) if self._multilabel else np.unique(y)
        weights = read_weights(sample_weight, y)
        if self.class_weight:
            by_class = compute_sample_weight(self.class_weight, y)
            weights = by_class if weights is None else by_class * weights
        return X, y, weights

    def _targets(self, y: Any) -> FloatArray:
        """(N, T): 1 where a row is in a class, and −1 elsewhere. Two classes need one column."""
        classes = self.classes_[1:] if len(self.classes_) == 2 else self.classes_
        return np.where(y > 0 if self._multilabel else y[:, None] == classes, 1.0, -1.0)

    def decision_function(self, X: MatrixLike) -> FloatArray:
        """Score each class. The prediction is the class with the highest score.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (M, D)
            New rows, with the columns that `fit` saw, in the same order.

        Returns
        -------
        ndarray of shape (M, T) or (M,)
            With two classes there is one score, which is positive in favour of the second.

        Raises
        ------
        sklearn.exceptions.NotFittedError
            Before `fit`.
        ValueError
            If X has other columns, or a value that is not finite.

        Examples
        --------
        >>> from fastridge.estimators import RidgeClassifier
        >>> X, y = [[0], [1], [2], [3]], ["low", "low", "high", "high"]
        >>> RidgeClassifier(alpha=3).fit(X, y).decision_function([[0], [3]])
        array([ 0.75, -0.75])
        """
        return self._linear_predictor(X)

    def predict(self, X: MatrixLike) -> NDArray[np.generic]:
        """Predict each row's class.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (M, D)
            New rows, with the columns that `fit` saw, in the same order.

        Returns
        -------
        ndarray of shape (M,) or (M, T)
            Labels from `classes_` or, after a multilabel fit, 0 or 1 for each class.

        Raises
        ------
        sklearn.exceptions.NotFittedError
            Before `fit`.
        ValueError
            If X has other columns, or a value that is not finite.

        Examples
        --------
        >>> from fastridge.estimators import RidgeClassifier
        >>> X, y = [[0], [1], [2], [3]], ["low", "low", "high", "high"]
        >>> RidgeClassifier().fit(X, y).predict([[0.5], [4]]).tolist()
        ['low', 'high']
        """
        scores = np.asarray(self._linear_predictor(X))
        if self._multilabel:
            return (scores > 0).astype(int)
        if scores.ndim == 2:
            return self.classes_[scores.argmax(axis=1)]
        return self.classes_[np.where(scores > 0, -1, 0)]


def _checked_labels(y: Any) -> Any:
    y = y if y.ndim == 1 else column_or_1d(y, warn=True)
    if y.dtype.kind not in "biuU":  # these are labels whatever their values
        assert_all_finite(y, input_name="y")
        check_classification_targets(y)
    return y


@dataclass(repr=False, eq=False)
class RidgeClassifier(_Classifier, RidgeBase):
    """Ridge regression on targets of −1 and 1, as in `sklearn.linear_model.RidgeClassifier`.

    Parameters
    ----------
    alpha : float or array-like of shape (T,), default=1.0
        The penalty on ‖w‖², for all classes or for each.
    fit_intercept : bool, default=True
        Whether to fit an intercept, which is never penalised.
    positive : bool, default=False
        Whether to hold every coefficient at 0 or above.
    penalty_factor : array-like of shape (D,) or mapping by column name, optional
        A multiplier on each feature's penalty. 0 leaves a feature unpenalised.
    class_weight : mapping by label or "balanced", optional
        A multiplier on the weight of each class's rows. "balanced" is inverse to their number.
    copy_X, max_iter, tol, solver, random_state
        Accepted as in scikit-learn, with no effect: they only pick an algorithm.

    Attributes
    ----------
    classes_ : ndarray
        The sorted labels. Each is one of the T targets, except that two classes share one.
    coef_ : ndarray of shape (D,) or (T, D)
        The coefficients, in float64.
    intercept_ : float or ndarray of shape (T,)
        0 with ``fit_intercept=False``.
    solver_ : str
        The method that gave the answer.
    n_iter_ : int
        Its iterations, or 1 for a direct method.
    report_ : Report
        What ran, and how good the answer is.
    n_features_in_ : int
        D, the number of features.
    feature_names_in_ : ndarray of shape (D,)
        X's column names, if all of them are text.

    Examples
    --------
    >>> from fastridge.estimators import RidgeClassifier
    >>> X, y = [[0], [1], [2], [3]], ["low", "low", "high", "high"]
    >>> RidgeClassifier().fit(X, y).score(X, y)
    1.0
    """

    _: KW_ONLY
    class_weight: ClassWeight = None

    def fit(self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit a ridge regression of each class against the rest.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (N, D)
            The training rows. They are never changed.
        y : array-like of shape (N,) or (N, T)
            Each row's label or, for a multilabel problem, 0 or 1 for each class.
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
        >>> from fastridge.estimators import RidgeClassifier
        >>> X, y = [[0], [1], [2], [3]], ["low", "low", "high", "high"]
        >>> RidgeClassifier().fit(X, y).classes_.tolist()
        ['high', 'low']
        """
        X, y, weights = self._read(X, y, sample_weight)
        Y = self._targets(y)
        self._keep(best_effort(solve, X, Y, weights=weights, **self._model(X, Y)))
        return self


@dataclass(repr=False, eq=False)
class RidgeClassifierCV(_Classifier, RidgeCVBase):
    """`RidgeClassifier` with a cross-validated alpha, as in scikit-learn's `RidgeClassifierCV`.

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
    class_weight : mapping by label or "balanced", optional
        A multiplier on the weight of each class's rows. "balanced" is inverse to their number.

    Attributes
    ----------
    alpha_, best_score_ : float
        The chosen penalty, and its score.
    penalty_ : ndarray of shape (D,)
        Each feature's penalty. Only with `feature_groups`.
    classes_ : ndarray
        The sorted labels. Each is one of the T targets, except that two classes share one.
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
    >>> from fastridge.estimators import RidgeClassifierCV
    >>> from sklearn.datasets import load_wine
    >>> X, y = load_wine(return_X_y=True)
    >>> RidgeClassifierCV().fit(X, y).predict(X[[0, 100, 170]])
    array([0, 1, 2])
    """

    _: KW_ONLY
    class_weight: ClassWeight = None

    def _select(self, X: Any, y: Any, weights: Any, folds: Any, routed: Routed) -> None:
        if self.feature_groups is not None:
            self._banded(X, self._targets(y), weights, folds)
        elif folds is None:
            self._leave_one_out(X, self._targets(y), weights, partial(self._score, y, routed))
        else:
            self._grid_search(RidgeClassifier, X, y, weights, folds, routed)

    def _score(self, y: Any, routed: Routed, scores: Any) -> float:
        model = RidgeClassifier()
        model.classes_, model._multilabel = self.classes_, self._multilabel
        return self._score_predictions(model, scores, y, routed)
