"""What the estimators share: scikit-learn's conventions for input and for linear models.

The functions check values as they compute. So ordinary input goes straight to them, and only the
rest meets scikit-learn's own validation, which takes longer than a small fit.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from narwhals.dependencies import is_pandas_dataframe, is_polars_dataframe
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d, validate_data

from .. import Fit, Report

CONVERSION = {"accept_sparse": True, "ensure_all_finite": False}


def _is_numeric(values: Any) -> bool:
    dtype = getattr(values, "dtype", None)
    return isinstance(dtype, np.dtype) and dtype.kind in "fiub" and 0 not in values.shape


def _is_frame(X: Any) -> bool:
    return type(X) is not np.ndarray and (is_pandas_dataframe(X) or is_polars_dataframe(X))


def _refuse_masked(values: Any, name: str) -> None:
    """Converting a masked array would bring back the values under its mask."""
    if isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
        raise ValueError(f"{name} has a masked value")


def _text_columns(X: Any) -> Any:
    """scikit-learn keeps a frame's column names only if they are all text."""
    names = np.array(X.columns, object) if _is_frame(X) else ()
    return names if set(map(type, names)) == {str} else None


def non_negative(value: Any, name: str) -> Any:
    """A penalty as a float, or an array of them."""
    if isinstance(value, float | int) and 0 <= value < np.inf:
        return float(value)
    values = np.asarray(value)
    if not (_is_numeric(values) and ((values >= 0) & (values < np.inf)).all()):
        raise ValueError(f"{name} must be finite and not negative, not {value!r}")
    return values.astype(np.float64) if values.ndim else float(values)


def per_target(alpha: Any, y: Any) -> Any:
    """scikit-learn's `alpha`, one number or one for each target, as the functions' `l2`."""
    alpha = non_negative(alpha, "alpha")
    if isinstance(alpha, float):
        return alpha
    T = y.shape[1] if y.ndim > 1 else 1
    if alpha.size not in (1, T):
        raise ValueError(
            f"alpha has {alpha.size} values, but y has {T} targets; "
            "for a penalty on each feature, use penalty_factor"
        )
    return alpha.reshape(1, -1)


def read_weights(sample_weight: Any, y: Any) -> Any:
    """One weight for each row of y, or None."""
    if sample_weight is None:
        return None
    _refuse_masked(sample_weight, "sample_weight")
    weights = np.asarray(sample_weight, np.float64)
    if weights.shape not in ((), y.shape[:1]):
        raise ValueError(f"y has {len(y)} rows, but sample_weight has shape {weights.shape}")
    if not (weights.any() and ((weights >= 0) & (weights < np.inf)).all()):
        raise ValueError("sample_weight must be finite, not negative, and not all zero")
    return weights if weights.ndim else np.full(len(y), weights)


def total_weight(weights: Any, y: Any) -> float:
    return float(len(y) if weights is None else weights.sum())


def require_rows(y: Any) -> None:
    if len(y) < 2:
        raise ValueError("Choosing a penalty takes 2 samples or more, but there is 1 sample")


def read_folds(cv: Any, X: Any, y: Any, groups: Any) -> Any:
    """`cv` as the functions take it. A count stays one, since its folds need no copy of X."""
    if hasattr(cv, "split") and not isinstance(cv, str):
        return list(cv.split(X, y) if groups is None else cv.split(X, y, groups))
    if groups is not None:
        raise ValueError("groups needs a splitter that takes them, such as cv=GroupKFold()")
    return list(cv) if np.iterable(cv) and not isinstance(cv, str) else cv


class Estimator(BaseEstimator):
    """Subclasses are dataclasses, whose `__init__` only stores: just what scikit-learn asks."""

    MANY_TARGETS = True

    n_features_in_: int
    feature_names_in_: Any

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.target_tags.multi_output = self.MANY_TARGETS
        return tags

    def _read_X(self, X: Any, *, reset: bool) -> Any:
        """Record X's columns, or check them against the record."""
        if not ((_is_numeric(X) and X.ndim == 2) or (_is_frame(X) and 0 not in X.shape)):
            return validate_data(self, X, reset=reset, **CONVERSION)
        names = _text_columns(X)
        if reset:
            self.n_features_in_ = X.shape[1]
            self.__dict__.pop("feature_names_in_", None)
            if names is not None:
                self.feature_names_in_ = names
            return X
        known: Any = getattr(self, "feature_names_in_", None)
        same_names = names is known or np.array_equal(names, known)
        if X.shape[1] != self.n_features_in_ or not same_names:
            validate_data(self, X, reset=False, skip_check_array=True)  # for its error or warning
        return X

    def _read_new(self, X: Any, fitted: str) -> Any:
        if fitted not in vars(self):
            check_is_fitted(self, fitted)
        return self._read_X(X, reset=False)

    def _require_y(self, y: Any) -> None:
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None"
            )
        _refuse_masked(y, "y")

    def _read(self, X: Any, y: Any, sample_weight: Any, reset: bool = True) -> tuple[Any, Any, Any]:
        """Training data. As in scikit-learn, rows are paired by position whatever their index."""
        self._require_y(y)
        X = self._read_X(X, reset=reset)
        y = y.to_numpy() if hasattr(y, "to_numpy") else y
        if not (_is_numeric(y) and y.ndim in (1, 2) and type(y) is np.ndarray):
            y = check_array(y, ensure_2d=False, dtype=np.float64, input_name="y", estimator=self)
        if y.ndim == 2 and not self.MANY_TARGETS:
            y = column_or_1d(y, warn=True)
        return X, y, read_weights(sample_weight, y)


class LinearModel(Estimator):
    fit_intercept: bool
    penalty_factor: Any

    def _factors(self, X: Any) -> Any:
        """`penalty_factor` in the order of X's columns, or None."""
        factors = self.penalty_factor
        if isinstance(factors, Mapping) or (hasattr(factors, "keys") and _is_frame(X)):
            names = list(X.columns) if _is_frame(X) else []
            if strays := set(names) ^ set(factors.keys()):
                raise ValueError(
                    "penalty_factor must be keyed by the columns of a data frame X, "
                    f"but they differ in {sorted(strays, key=str)[:10]}"
                )
            factors = [factors[name] for name in names]
        if factors is None:
            return None
        factors = non_negative(factors, "penalty_factor")
        if np.shape(factors) not in ((), X.shape[1:]):
            raise ValueError(
                f"penalty_factor must have one value for each of {X.shape[1]} features"
            )
        return np.full(X.shape[1], factors)

    def _penalty(self, level: Any, X: Any) -> Any:
        factors = self._factors(X)
        return level if factors is None else level * factors[:, None]

    def _keep(self, fit: Fit) -> None:
        """Take scikit-learn's shapes: targets come first, and a single one has no axis."""
        self.coef_ = fit.coef.T[0] if fit.coef.shape[1:] == (1,) else fit.coef.T
        self.intercept_ = fit.intercept if self.fit_intercept else 0.0
        self.report_ = fit.report

    def _decide(self, X: Any) -> Any:
        """Predict from `coef_` and `intercept_` as they are now: callers do assign to them."""
        X = self._read_new(X, "coef_")
        W = np.asarray(self.coef_, np.float64).T
        b = np.broadcast_to(self.intercept_, W.shape[1:] or 1)
        return Fit(W, b if W.ndim > 1 else b[0], "primal", Report("given")).predict(X)
