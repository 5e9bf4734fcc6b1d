"""Classification by ridge regression on targets of −1 and 1."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags, assert_all_finite
from sklearn.utils.class_weight import compute_sample_weight
from sklearn.utils.multiclass import check_classification_targets, is_multilabel
from sklearn.utils.validation import column_or_1d

from .. import solve
from ._base import LinearModel, Routed, best_effort, read_weights
from ._ridge import RidgeBase, RidgeCVBase


class _Classifier(ClassifierMixin, LinearModel):
    MANY_TARGETS = False

    class_weight: Any

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def _encode(self, X: Any, y: Any, sample_weight: Any) -> tuple[Any, Any, Any, Any]:
        """X, the labels, their targets (N, T), and the weights with `class_weight` in them."""
        y = self._require_y(y)
        X = self._read_X(X, reset=True)
        y = y.toarray() if hasattr(y, "toarray") else np.asarray(y)
        self._multilabel = y.ndim == 2 and is_multilabel(y)
        if self._multilabel:
            self.classes_ = np.arange(y.shape[1])
            members = y > 0
        else:
            y = _checked_labels(y)
            self.classes_ = np.unique(y)
            members = y[:, None] == self.classes_[1 if len(self.classes_) == 2 else 0 :]
        weights = read_weights(sample_weight, y)
        if self.class_weight:
            by_class = compute_sample_weight(self.class_weight, y)
            weights = by_class if weights is None else by_class * weights
        return X, y, np.where(members, 1.0, -1.0), weights

    def decision_function(self, X: Any) -> Any:
        """A score (M, classes); with two classes, (M,) in favour of the second."""
        return self._decide(X)

    def predict(self, X: Any) -> Any:
        scores = np.asarray(self._decide(X))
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
    """One ridge fit for each class, as in `sklearn.linear_model.RidgeClassifier`. See `Ridge`."""

    _: KW_ONLY
    class_weight: Any = None

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        X, _, Y, weights = self._encode(X, y, sample_weight)
        self._keep(best_effort(solve, X, Y, weights=weights, **self._model(X, Y)))
        return self


@dataclass(repr=False, eq=False)
class RidgeClassifierCV(_Classifier, RidgeCVBase):
    """As `sklearn.linear_model.RidgeClassifierCV`. `penalty_factor` is as in `Ridge`."""

    _: KW_ONLY
    class_weight: Any = None

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, **params: Any
    ) -> Self:
        X, y, Y, weights = self._encode(X, y, sample_weight)
        routed = self._route(weights, groups, params)
        folds = self._folds(X, y, routed)
        if folds is None:
            self._leave_one_out(X, Y, weights, lambda scores: self._score(scores, y, routed))
        else:
            self._refit_each(RidgeClassifier, X, y, weights, folds, routed)
        return self

    def _score(self, scores: Any, y: Any, routed: Routed) -> float:
        model = RidgeClassifier()
        model.classes_, model._multilabel = self.classes_, self._multilabel
        return self._rate(model, scores, y, routed)
