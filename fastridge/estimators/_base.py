"""What the estimators share: scikit-learn's conventions for input and for linear models.

The functions check values as they compute. So ordinary input goes straight to them, and only the
rest meets scikit-learn's own validation, which takes longer than a small fit.
"""

import warnings
from abc import abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from narwhals.dependencies import is_pandas_dataframe, is_polars_dataframe
from numpy.typing import ArrayLike, NDArray
from sklearn import get_config
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing
from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d, validate_data

from .. import ConvergenceError, Fit, Report
from .._data.arguments import check_sign, number, read_factors
from .._data.arrays import checked_sparse, is_dask, is_sparse, read_floats
from .._data.frames import is_dask_frame
from .._typing import FloatArray, FoldsLike, MatrixLike, PenaltyLike
from ..kernels._base_kernel import Parametrised

CHECK_ARRAY_OPTIONS = {"accept_sparse": True, "ensure_all_finite": False}


def _is_numeric(values: Any) -> bool:
    dtype = getattr(values, "dtype", None)
    return isinstance(dtype, np.dtype) and dtype.kind in "fiub" and 0 not in values.shape


def _is_frame(X: Any) -> bool:
    if type(X) is np.ndarray:
        return False
    return is_pandas_dataframe(X) or is_polars_dataframe(X) or (is_dask_frame(X) and X.ndim == 2)


def _convertible(values: Any, name: str) -> Any:
    """Refuse what scikit-learn's conversion would miss: masked values and bad sparse indices."""
    if type(values) is np.ndarray:
        return values
    values = values.compute() if is_dask(values) or is_dask_frame(values) else values
    if isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
        raise ValueError(f"{name} has a masked value")
    return checked_sparse(values, name) if is_sparse(values) else values


def _text_columns(X: Any) -> Any:
    """scikit-learn keeps a frame's column names only if they are all text."""
    names = np.array(X.columns, object) if _is_frame(X) else ()
    return names if set(map(type, names)) == {str} else None


def non_negative(value: Any, name: str) -> Any:
    """A penalty as a float, or an array of them."""
    if np.isscalar(value) or not np.ndim(value):
        return number(value, name)
    if not np.size(value):
        raise ValueError(f"{name} is empty")
    return check_sign(read_floats(value, name), name)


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
    weights = check_sign(read_floats(sample_weight, "sample_weight"), "sample_weight")
    if weights.shape not in ((), y.shape[:1]):
        raise ValueError(f"y has {len(y)} rows, but sample_weight has shape {weights.shape}")
    if not weights.any():
        raise ValueError("sample_weight must not be all zero")
    return weights if weights.ndim else np.full(len(y), weights)


def total_weight(weights: Any, y: Any) -> float:
    return float(len(y) if weights is None else weights.sum())


def require_rows(y: Any) -> None:
    if len(y) < 2:
        raise ValueError("Choosing a penalty takes 2 samples or more, but there is 1 sample")


def best_effort(function: Callable[..., Any], *data: Any, **model: Any) -> Any:
    """The function's result or, as scikit-learn has it, the best that it found and a warning."""
    try:
        return function(*data, **model)
    except ConvergenceError as error:
        warnings.warn(str(error), ConvergenceWarning, stacklevel=3)
        return error.fit


def is_routing() -> bool:
    return get_config()["enable_metadata_routing"]


def given(**metadata: Any) -> dict[str, Any]:
    return {name: value for name, value in metadata.items() if value is not None}


class Routed(NamedTuple):
    """The metadata of a call of `fit`."""

    split: dict[str, Any]  # for the splitter
    score: dict[str, Any]  # for the scorer
    passed: dict[str, Any]  # all of it under the caller's names, if routing is enabled


class Estimator(BaseEstimator):
    """Reads input. Subclasses are dataclasses, as scikit-learn wants `__init__` only to store."""

    _multi_output = True

    n_features_in_: int
    feature_names_in_: NDArray[np.object_]
    report_: Report

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.target_tags.multi_output = self._multi_output
        return tags

    def get_params(self, deep: bool = True) -> dict[str, object]:
        """Get the parameters, as scikit-learn's estimators do.

        Parameters
        ----------
        deep : bool, default=True
            Whether to add those of a fastridge kernel, as ``kernel__…``.

        Returns
        -------
        dict
            Each parameter by name.

        Examples
        --------
        >>> from fastridge import RBF, estimators
        >>> estimators.BayesianRegressor(kernel=RBF(2.0)).get_params()["kernel__length_scale"]
        2.0
        """
        found = super().get_params(deep)
        if deep and isinstance(kernel := found.get("kernel"), Parametrised):
            found |= {f"kernel__{name}": value for name, value in kernel.parameters.items()}
        return found

    def set_params(self, **params: object) -> Self:
        """Set parameters, as scikit-learn's estimators do.

        Parameters
        ----------
        **params
            New values. Any ``kernel__…`` replace a fastridge kernel with one that has them.

        Returns
        -------
        self
            The estimator.

        Examples
        --------
        >>> from fastridge import RBF, estimators
        >>> estimators.BayesianRegressor(kernel=RBF(2.0)).set_params(kernel__length_scale=3).kernel
        RBF(length_scale=3.0)
        """
        kernel = params.get("kernel", getattr(self, "kernel", None))
        inner = [name for name in params if name.startswith("kernel__")]
        if inner and isinstance(kernel, Parametrised):
            changes = {name.removeprefix("kernel__"): params.pop(name) for name in inner}
            params["kernel"] = kernel.with_parameters(**changes)
        return super().set_params(**params)

    def _read_X(self, X: Any, *, reset: bool) -> Any:
        """Record X's columns, or check them against the record."""
        if reset and is_sparse(X):  # a splitter may convert it before the functions see it
            X = checked_sparse(X, "X")
        frame = _is_frame(X) and (is_dask_frame(X) or 0 not in X.shape)
        if not (frame or (getattr(X, "ndim", 0) == 2 and _is_numeric(X))):
            return validate_data(self, _convertible(X, "X"), reset=reset, **CHECK_ARRAY_OPTIONS)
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
            columns = X.head(0) if is_dask_frame(X) else X
            validate_data(self, columns, reset=False, skip_check_array=True)  # to raise or warn
        return X

    def _read_new(self, X: Any, fitted: str) -> Any:
        """Rows to predict, for a model that has the attribute `fitted`."""
        if fitted not in vars(self):
            check_is_fitted(self, fitted)
        return self._read_X(X, reset=False)

    def _require_y(self, y: Any) -> Any:
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None"
            )
        return _convertible(y, "y")

    def _read(self, X: Any, y: Any, sample_weight: Any, reset: bool = True) -> tuple[Any, Any, Any]:
        """Training data. As in scikit-learn, rows are paired by position whatever their index."""
        y = self._require_y(y)
        X = self._read_X(X, reset=reset)
        y = y.to_numpy() if hasattr(y, "to_numpy") else y
        if not (_is_numeric(y) and y.ndim in (1, 2) and type(y) is np.ndarray):
            y = check_array(y, ensure_2d=False, dtype=np.float64, input_name="y", estimator=self)
        if y.ndim == 2 and not self._multi_output:
            y = column_or_1d(y, warn=True)
        return X, y, read_weights(sample_weight, y)


class CrossValidated(Estimator):
    """An estimator with a `cv`, to which it routes metadata as scikit-learn's do."""

    cv: FoldsLike | None

    __metadata_request__fit: ClassVar = {"groups": False}  # it is the splitter that asks for them

    def fit(
        self,
        X: MatrixLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        **params: object,
    ) -> Self:
        """Choose the penalty by cross-validation, and fit all the rows with it.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (N, D)
            The training rows. They are never changed.
        y : array-like of shape (N,) or (N, T)
            The targets or labels. `LassoCV` and `ElasticNetCV` take one target.
        sample_weight : float or array-like of shape (N,), optional
            Weights that are not negative. A weight of 2 repeats a row.
        groups : array-like of shape (N,), optional
            Each row's group, for a splitter such as `GroupKFold`.
        **params
            Metadata for the splitter and the scorer, if metadata routing is enabled.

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
        >>> from fastridge.estimators import RidgeCV
        >>> X, y = [[0], [1], [2], [3]], [1, 3, 5, 7]
        >>> print(RidgeCV(alphas=[0.1, 10]).fit(X, y).alpha_)
        0.1
        """
        X, y, weights = self._read(X, y, sample_weight)
        require_rows(y)
        routed = self._route(weights, groups, params)
        self._select(X, y, weights, self._folds(X, y, routed), routed)
        return self

    @abstractmethod
    def _select(self, X: Any, y: Any, weights: Any, folds: Any, routed: Routed) -> None:
        """Choose the penalty on the folds, and set the fitted attributes."""

    def get_metadata_routing(self) -> MetadataRouter:
        """Say what metadata `fit` takes for itself, and what it passes to the splitter.

        Returns
        -------
        sklearn.utils.metadata_routing.MetadataRouter
            The routing, for scikit-learn's meta-estimators.

        Examples
        --------
        >>> from fastridge.estimators import LassoCV
        >>> from sklearn.model_selection import GroupKFold
        >>> LassoCV(cv=GroupKFold()).get_metadata_routing().consumes("fit", ["groups"])
        {'groups'}
        """
        mapping = MethodMapping().add(caller="fit", callee="split")
        router = MetadataRouter(owner=self).add_self_request(self)
        return router.add(splitter=self.cv, method_mapping=mapping)

    def _route(self, weights: Any, groups: Any, params: dict[str, Any]) -> Routed:
        if is_routing():
            metadata = given(sample_weight=weights, groups=groups) | params
            routed = process_routing(self, "fit", **metadata)
            score = routed.scorer.score if hasattr(routed, "scorer") else {}
            return Routed(routed.splitter.split, score, metadata)
        if params:
            raise ValueError(
                f"{type(self).__name__}.fit takes {sorted(params)} only after "
                "sklearn.set_config(enable_metadata_routing=True)"
            )
        return Routed(given(groups=groups), given(sample_weight=weights), {})

    def _folds(self, X: Any, y: Any, routed: Routed) -> Any:
        """`cv` as the functions take it. A count stays one, since its folds need no copy of X."""
        cv: Any = self.cv
        if hasattr(cv, "split") and not isinstance(cv, str):
            return list(cv.split(X, y, **routed.split))
        if routed.split:
            raise ValueError("groups needs a splitter that takes them, such as cv=GroupKFold()")
        return list(cv) if np.iterable(cv) and not isinstance(cv, str) else cv


class LinearModel(Estimator):
    fit_intercept: bool
    penalty_factor: PenaltyLike | None
    coef_: FloatArray
    intercept_: float | FloatArray

    def _factors(self, X: Any) -> Any:
        """`penalty_factor` in the order of X's columns, or None."""
        if self.penalty_factor is None:
            return None
        names = tuple(X.columns) if _is_frame(X) else None
        return read_factors(self.penalty_factor, X.shape[1], names)

    def _penalty(self, level: Any, X: Any) -> Any:
        """A penalty, one number or (1, T), times the factors (D, 1)."""
        factors = self._factors(X)
        if factors is None:
            return level
        is_out = np.isinf(factors[:, None])  # even at a level of 0
        return np.where(is_out, np.inf, level * np.where(is_out, 0, factors[:, None]))

    def _keep(self, fit: Fit) -> None:
        """Take scikit-learn's shapes: targets come first, and a single one has no axis."""
        W = np.asarray(fit.coef)
        self.coef_ = W[:, 0] if W.shape[1:] == (1,) else W.T
        self.intercept_ = np.asarray(fit.intercept)[()] if self.fit_intercept else 0.0
        self.report_ = fit.report

    def _linear_predictor(self, X: Any) -> Any:
        """Predict from `coef_` and `intercept_` as they are now: callers do assign to them."""
        X = self._read_new(X, "coef_")
        W = np.asarray(self.coef_, np.float64).T
        b = np.broadcast_to(self.intercept_, W.shape[1:] or 1)
        return Fit(W, b if W.ndim > 1 else b[0], "primal", Report("given")).predict(X)


class LinearRegressor(RegressorMixin, LinearModel):
    def predict(self, X: MatrixLike) -> FloatArray:
        """Compute ``X @ coef_.T + intercept_``.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (M, D)
            New rows, with the columns that `fit` saw, in the same order.

        Returns
        -------
        ndarray of shape (M,) or (M, T)
            The predictions, in X's dtype. They are lazy if X is a Dask collection.

        Raises
        ------
        sklearn.exceptions.NotFittedError
            Before `fit`.
        ValueError
            If X has other columns, or a value that is not finite.

        Examples
        --------
        >>> from fastridge.estimators import Ridge
        >>> X, y = [[0], [1], [2], [3]], [1, 3, 5, 7]
        >>> Ridge(alpha=5).fit(X, y).predict([[4]])
        array([6.5])
        """
        return self._linear_predictor(X)
