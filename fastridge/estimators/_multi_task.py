"""The lasso and the elastic net with a feature in all the targets or in none."""

from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Tags

from .. import Fit
from ._lasso import ElasticNet, ElasticNetCV, Lasso, LassoCV, _ElasticNetBase


class _MultiTask(_ElasticNetBase):
    _multi_output = True
    _joint_targets: ClassVar = True

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.single_output = False
        return tags

    def _read(self, X: Any, y: Any, sample_weight: Any, reset: bool = True) -> tuple[Any, Any, Any]:
        X, y, weights = super()._read(X, y, sample_weight, reset)
        if y.ndim == 1:
            single = type(self).__name__.removeprefix("MultiTask")
            raise ValueError(f"y must have a column for each target; for one target, use {single}")
        return X, y, weights

    def _finish(self, fit: Fit, y: Any, weights: Any) -> Any:
        super()._finish(fit, y, weights)
        self.coef_ = np.atleast_2d(self.coef_)
        self.intercept_ = np.asarray(fit.intercept)
        self.dual_gap_, self.n_iter_ = float(np.sum(self.dual_gap_)), fit.report.iterations or 1
        return self


@dataclass(repr=False, eq=False)
class MultiTaskElasticNet(_MultiTask, ElasticNet):
    """The multi-task elastic net, as in `sklearn.linear_model.MultiTaskElasticNet`.

    Parameters
    ----------
    alpha : float, default=1.0
        The penalty.
    l1_ratio : float, default=0.5
        The share of the penalty that selects features.
    fit_intercept : bool, default=True
        Whether to fit an intercept, which is never penalised.
    tol : float, default=1e-4
        The relative duality gap to settle for where 1e-8 cannot be reached.
    feature_groups : array-like of shape (D,) or mapping by column name, optional
        A label for each feature. A group is kept or dropped as a whole.
    penalty_factor : array-like of shape (D,) or mapping by column name, optional
        A multiplier on each feature's penalty.
    max_iter, copy_X, random_state, selection, warm_start
        Accepted as in scikit-learn, with no effect.

    Attributes
    ----------
    positive, precompute : bool
        Always False.
    coef_ : ndarray of shape (T, D)
        The coefficients, in float64.
    intercept_ : ndarray of shape (T,)
        0 with ``fit_intercept=False``.
    dual_gap_, n_iter_ : float, int
        The fit's duality gap, and its sweeps.
    report_ : Report
        What ran, and how good the answer is.
    n_features_in_, feature_names_in_
        D, and X's column names if all of them are text.

    Examples
    --------
    >>> from fastridge.estimators import MultiTaskElasticNet
    >>> from sklearn.datasets import load_linnerud
    >>> MultiTaskElasticNet().fit(*load_linnerud(return_X_y=True)).coef_.shape
    (3, 3)
    """

    precompute: bool | str | ArrayLike = field(default=False, init=False)
    positive: bool = field(default=False, init=False)


@dataclass(repr=False, eq=False)
class MultiTaskLasso(_MultiTask, Lasso):
    """The multi-task lasso, as in `sklearn.linear_model.MultiTaskLasso`.

    Parameters
    ----------
    alpha : float, default=1.0
        The penalty.
    fit_intercept : bool, default=True
        Whether to fit an intercept, which is never penalised.
    tol : float, default=1e-4
        The relative duality gap to settle for where 1e-8 cannot be reached.
    feature_groups : array-like of shape (D,) or mapping by column name, optional
        A label for each feature. A group is kept or dropped as a whole.
    penalty_factor : array-like of shape (D,) or mapping by column name, optional
        A multiplier on each feature's penalty.
    max_iter, copy_X, random_state, selection, warm_start
        Accepted as in scikit-learn, with no effect.

    Attributes
    ----------
    positive, precompute : bool
        Always False.
    l1_ratio : float
        Always 1.
    coef_ : ndarray of shape (T, D)
        The coefficients, in float64.
    intercept_ : ndarray of shape (T,)
        0 with ``fit_intercept=False``.
    dual_gap_, n_iter_ : float, int
        The fit's duality gap, and its sweeps.
    report_ : Report
        What ran, and how good the answer is.
    n_features_in_, feature_names_in_
        D, and X's column names if all of them are text.

    Examples
    --------
    >>> from fastridge.estimators import MultiTaskLasso
    >>> from sklearn.datasets import load_linnerud
    >>> MultiTaskLasso().fit(*load_linnerud(return_X_y=True)).coef_.shape
    (3, 3)
    """

    precompute: bool | str | ArrayLike = field(default=False, init=False)
    positive: bool = field(default=False, init=False)


@dataclass(repr=False, eq=False)
class MultiTaskElasticNetCV(_MultiTask, ElasticNetCV):
    """With its penalties chosen on folds, as in `sklearn.linear_model.MultiTaskElasticNetCV`.

    Parameters
    ----------
    l1_ratio : float or array-like, default=0.5
        The share of the penalty that selects features.
    alphas : int or array-like of shape (K,), default=100
        The penalties, or how many to space logarithmically.
    eps : float, default=1e-3
        The smallest alpha of a counted grid, over the largest.
    cv : int, splitter or iterable of (train, test) pairs, optional
        The folds. By default, 5 blocks of consecutive rows.
    fit_intercept : bool, default=True
        Whether to fit an intercept, which is never penalised.
    tol : float, default=1e-4
        The relative duality gap to settle for where 1e-8 cannot be reached.
    feature_groups : array-like of shape (D,) or mapping by column name, optional
        A label for each feature. A group is kept or dropped as a whole.
    penalty_factor : array-like of shape (D,) or mapping by column name, optional
        A multiplier on each feature's penalty.
    max_iter, copy_X, random_state, selection, verbose, n_jobs
        Accepted as in scikit-learn, with no effect.

    Attributes
    ----------
    positive, precompute : bool
        Always False.
    alpha_, alphas_, mse_path_, l1_ratio_
        The choice, the penalties that were tried, and each fold's errors.
    coef_ : ndarray of shape (T, D)
        The coefficients, in float64.
    intercept_ : ndarray of shape (T,)
        0 with ``fit_intercept=False``.
    dual_gap_, n_iter_ : float, int
        The fit's duality gap, and its sweeps.
    report_ : Report
        What ran, and how good the answer is.
    n_features_in_, feature_names_in_
        D, and X's column names if all of them are text.

    Examples
    --------
    >>> from fastridge.estimators import MultiTaskElasticNetCV
    >>> from sklearn.datasets import load_linnerud
    >>> MultiTaskElasticNetCV().fit(*load_linnerud(return_X_y=True)).coef_.shape
    (3, 3)
    """

    precompute: bool | str | ArrayLike = field(default=False, init=False)
    positive: bool = field(default=False, init=False)


@dataclass(repr=False, eq=False)
class MultiTaskLassoCV(_MultiTask, LassoCV):
    """With alpha chosen on folds, as in `sklearn.linear_model.MultiTaskLassoCV`.

    Parameters
    ----------
    alphas : int or array-like of shape (K,), default=100
        The penalties, or how many to space logarithmically.
    eps : float, default=1e-3
        The smallest alpha of a counted grid, over the largest.
    cv : int, splitter or iterable of (train, test) pairs, optional
        The folds. By default, 5 blocks of consecutive rows.
    fit_intercept : bool, default=True
        Whether to fit an intercept, which is never penalised.
    tol : float, default=1e-4
        The relative duality gap to settle for where 1e-8 cannot be reached.
    feature_groups : array-like of shape (D,) or mapping by column name, optional
        A label for each feature. A group is kept or dropped as a whole.
    penalty_factor : array-like of shape (D,) or mapping by column name, optional
        A multiplier on each feature's penalty.
    max_iter, copy_X, random_state, selection, verbose, n_jobs
        Accepted as in scikit-learn, with no effect.

    Attributes
    ----------
    positive, precompute : bool
        Always False.
    alpha_, alphas_, mse_path_
        The choice, the penalties that were tried, and each fold's errors.
    coef_ : ndarray of shape (T, D)
        The coefficients, in float64.
    intercept_ : ndarray of shape (T,)
        0 with ``fit_intercept=False``.
    dual_gap_, n_iter_ : float, int
        The fit's duality gap, and its sweeps.
    report_ : Report
        What ran, and how good the answer is.
    n_features_in_, feature_names_in_
        D, and X's column names if all of them are text.

    Examples
    --------
    >>> from fastridge.estimators import MultiTaskLassoCV
    >>> from sklearn.datasets import load_linnerud
    >>> MultiTaskLassoCV().fit(*load_linnerud(return_X_y=True)).coef_.shape
    (3, 3)
    """

    precompute: bool | str | ArrayLike = field(default=False, init=False)
    positive: bool = field(default=False, init=False)
