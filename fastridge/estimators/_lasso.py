"""The lasso and the elastic net. scikit-learn divides the loss by twice the weight total N:

l1 = 2N·alpha·l1_ratio,    l2 = N·alpha·(1 − l1_ratio)
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.model_selection import check_cv

from .. import ConvergenceError, Fit, Selection, lasso_cv, lasso_path, ridge_cv, solve
from .._typing import FloatArray, FoldsLike, LabelsLike, MatrixLike, PenaltyLike
from ._base import CrossValidated, LinearRegressor, Routed, best_effort, non_negative, total_weight

PREFERRED_GAP = 1e-8  # the relative duality gap that is tried first
MIN_GAP = 1e-12  # a smaller `tol` is raised to this


def _penalties(alpha: Any, l1_ratio: float, total: float) -> tuple[Any, Any]:
    if not 0 <= l1_ratio <= 1:
        raise ValueError(f"l1_ratio must be from 0 to 1, not {l1_ratio!r}")
    return 2 * total * alpha * l1_ratio, total * alpha * (1 - l1_ratio)


def _mean_squares(y: Any, weights: Any, centred: bool) -> Any:
    """Each target's weighted mean square, about its mean or about 0."""
    total = total_weight(weights, y)

    def mean(values: Any) -> Any:
        return np.add.reduce(values if weights is None else values * weights, -1) / total

    Y = np.asarray(y.T, np.float64)
    return mean(np.square(Y - mean(Y)[..., None] if centred else Y))


@dataclass(repr=False, eq=False)
class _ElasticNetBase(LinearRegressor):
    _: KW_ONLY
    fit_intercept: bool = True
    precompute: bool | str | ArrayLike = False
    max_iter: int = 1000
    copy_X: bool = True
    tol: float = 1e-4
    positive: bool = False
    random_state: int | np.random.RandomState | None = None
    selection: str = "cyclic"
    penalty_factor: PenaltyLike | None = None
    feature_groups: LabelsLike | None = None

    _joint_targets: ClassVar = False

    def _call_to_gap(self, function: Callable[..., Any], *data: Any, **model: Any) -> Any:
        """Call a solver to the preferred gap, which costs little more, or failing that to `tol`."""
        model |= {"feature_groups": self.feature_groups, "joint_targets": self._joint_targets}
        call = partial(function, *data, intercept=self.fit_intercept, positive=self.positive)
        tol = non_negative(self.tol, "tol")
        if tol > PREFERRED_GAP:
            with suppress(ConvergenceError):
                return call(tol=PREFERRED_GAP, **model)
        return best_effort(call, tol=max(tol, MIN_GAP), **model)

    def _solve(self, X: Any, y: Any, weights: Any, alpha: float, l1_ratio: float) -> Fit:
        l1, l2 = _penalties(alpha, l1_ratio, total_weight(weights, y))
        l1, l2 = self._penalty(l1, X), self._penalty(l2, X)
        return self._call_to_gap(solve, X, y, l1=l1, l2=l2, weights=weights)

    def _finish(self, fit: Fit, y: Any, weights: Any) -> Self:
        self._keep(fit)
        # The report's gap is relative to the null model's objective, and is the worst target's.
        gaps = (fit.report.gap or 0.0) / 2 * _mean_squares(y, weights, self.fit_intercept)
        steps = fit.report.iterations or 1
        self.dual_gap_: float | FloatArray = gaps if gaps.size > 1 else gaps.flat[0]
        self.n_iter_: int | list[int] = [steps] * gaps.size if gaps.size > 1 else steps
        return self


@dataclass(repr=False, eq=False)
class ElasticNet(_ElasticNetBase):
    """The elastic net, as in `sklearn.linear_model.ElasticNet`, with a certified duality gap.

    It minimises ‖y − b − Xw‖²/(2N) + alpha·l1_ratio·‖w‖₁ + alpha·(1 − l1_ratio)·‖w‖²/2, where N is
    the total of the weights.

    Parameters
    ----------
    alpha : float, default=1.0
        The size of both penalties.
    l1_ratio : float, default=0.5
        The lasso's share of alpha, from 0 to 1.
    fit_intercept : bool, default=True
        Whether to fit an intercept, which is never penalised.
    tol : float, default=1e-4
        The relative duality gap to settle for where 1e-8 cannot be reached. A `tol` below 1e-8 is
        the goal itself, down to 1e-12.
    positive : bool, default=False
        Whether to hold every coefficient at 0 or above.
    feature_groups : array-like of shape (D,) or mapping by column name, optional
        A label for each feature. A group is kept or dropped as a whole.
    penalty_factor : array-like of shape (D,) or mapping by column name, optional
        A multiplier on each feature's penalty. 0 leaves a feature unpenalised.
    precompute, max_iter, copy_X, warm_start, random_state, selection
        Accepted as in scikit-learn, with no effect: they only pick an algorithm.

    Attributes
    ----------
    coef_ : ndarray of shape (D,) or (T, D)
        The coefficients, in float64.
    intercept_ : float or ndarray of shape (T,)
        0 with ``fit_intercept=False``.
    sparse_coef_ : scipy.sparse.csr_array of shape (T, D)
        The coefficients as a sparse matrix.
    dual_gap_ : float or ndarray of shape (T,)
        The duality gap of the objective above; with several targets, a bound on each.
    n_iter_ : int or list of int
        The solver's iterations.
    report_ : Report
        What ran, and how good the answer is.
    n_features_in_ : int
        D, the number of features.
    feature_names_in_ : ndarray of shape (D,)
        X's column names, if all of them are text.

    Examples
    --------
    >>> from fastridge.estimators import ElasticNet
    >>> X, y = [[0], [1], [2], [3]], [1, 3, 5, 7]
    >>> ElasticNet(alpha=1.0, l1_ratio=0.5).fit(X, y).coef_.round(3)
    array([1.143])
    """

    alpha: float = 1.0
    _: KW_ONLY
    l1_ratio: float = 0.5
    warm_start: bool = False

    def fit(
        self,
        X: MatrixLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        check_input: bool = True,
    ) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (N, D)
            The training rows. They are never changed.
        y : array-like of shape (N,) or (N, T)
            The targets, paired with the rows by position.
        sample_weight : float or array-like of shape (N,), optional
            Weights that are not negative. A weight of 2 repeats a row.
        check_input : bool, default=True
            Accepted as in scikit-learn. The input is always checked.

        Returns
        -------
        self
            The fitted estimator.

        Raises
        ------
        ValueError, TypeError
            If a parameter or the data is invalid. The message names which.

        Warns
        -----
        sklearn.exceptions.ConvergenceWarning
            If the answer could not be certified. The best one found is kept.

        Examples
        --------
        >>> from fastridge.estimators import Lasso
        >>> X, y = [[0], [1], [2], [3]], [1, 3, 5, 7]
        >>> Lasso(alpha=0.5).fit(X, y).coef_
        array([1.6])
        """
        X, y, weights = self._read(X, y, sample_weight)
        alpha = non_negative(self.alpha, "alpha")
        if not isinstance(alpha, float):
            raise ValueError("alpha must be one number; for one per feature, use penalty_factor")
        return self._finish(self._solve(X, y, weights, alpha, self.l1_ratio), y, weights)

    @property
    def sparse_coef_(self) -> sparse.csr_array:
        """The coefficients as a sparse matrix (T, D)."""
        return sparse.csr_array(np.atleast_2d(self.coef_))


@dataclass(repr=False, eq=False)
class Lasso(ElasticNet):
    """The lasso, as in `sklearn.linear_model.Lasso`, with a certified duality gap.

    It minimises ‖y − b − Xw‖²/(2N) + alpha·‖w‖₁, where N is the total of the weights.

    Parameters
    ----------
    alpha : float, default=1.0
        The penalty.
    fit_intercept : bool, default=True
        Whether to fit an intercept, which is never penalised.
    tol : float, default=1e-4
        The relative duality gap to settle for where 1e-8 cannot be reached. A `tol` below 1e-8 is
        the goal itself, down to 1e-12.
    positive : bool, default=False
        Whether to hold every coefficient at 0 or above.
    feature_groups : array-like of shape (D,) or mapping by column name, optional
        A label for each feature. A group is kept or dropped as a whole.
    penalty_factor : array-like of shape (D,) or mapping by column name, optional
        A multiplier on each feature's penalty. 0 leaves a feature unpenalised.
    precompute, max_iter, copy_X, warm_start, random_state, selection
        Accepted as in scikit-learn, with no effect: they only pick an algorithm.

    Attributes
    ----------
    l1_ratio : float
        1: the lasso is an `ElasticNet` with no ridge part.
    coef_ : ndarray of shape (D,) or (T, D)
        The coefficients, in float64.
    intercept_ : float or ndarray of shape (T,)
        0 with ``fit_intercept=False``.
    sparse_coef_ : scipy.sparse.csr_array of shape (T, D)
        The coefficients as a sparse matrix.
    dual_gap_ : float or ndarray of shape (T,)
        The duality gap of the objective above; with several targets, a bound on each.
    n_iter_ : int or list of int
        The solver's iterations.
    report_ : Report
        What ran, and how good the answer is.
    n_features_in_ : int
        D, the number of features.
    feature_names_in_ : ndarray of shape (D,)
        X's column names, if all of them are text.

    Examples
    --------
    >>> from fastridge.estimators import Lasso
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True)
    >>> Lasso(alpha=1.0).fit(X, y).coef_.nonzero()
    (array([2, 3, 8]),)
    """

    l1_ratio: float = field(default=1.0, init=False)


@dataclass(repr=False, eq=False)
class _ElasticNetCVBase(CrossValidated, _ElasticNetBase):
    _multi_output = False

    _: KW_ONLY
    eps: float = 1e-3
    alphas: int | ArrayLike = 100
    precompute: bool | str | ArrayLike = "auto"
    cv: FoldsLike | None = None
    verbose: int = 0
    n_jobs: int | None = None

    def _search(self, X: Any, y: Any, weights: Any, folds: Any, ratios: Any) -> float:
        """Fit the best pair of `alpha` and a ratio, and return that ratio."""
        folds = 5 if folds is None else folds
        grids = self._grids(X, y, weights, ratios)
        selections = list(map(partial(self._validate, X, y, weights, folds), grids, ratios))
        errors = np.array([selection.fold_errors for selection in selections])
        # scikit-learn counts each fold once, where `lasso_cv` counts each row once.
        r, k = np.unravel_index(errors.mean(axis=2).argmin(), grids.shape)
        self.alpha_: float = grids[r, k]
        self.mse_path_: FloatArray = errors.squeeze()
        shared = len(grids) == 1 or np.ndim(self.alphas)
        self.alphas_: FloatArray = grids[0] if shared else grids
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
        start = self._call_to_gap(lasso_path, X, y, 1, weights=weights, penalty_factor=factors)
        tops = start.penalties[0] / (2 * total_weight(weights, y) * ratios)
        return np.outer(tops, self.eps ** np.linspace(0, 1, self.alphas))

    def _validate(
        self, X: Any, y: Any, weights: Any, folds: Any, alphas: Any, ratio: float
    ) -> Selection:
        """Cross-validate one ratio's grid."""
        total = total_weight(weights, y)
        factors = self._factors(X)
        if ratio:
            l1, l2 = _penalties(1.0, ratio, total)
            options = {"cv": folds, "shuffle": False, "weights": weights, "penalty_factor": factors}
            return self._call_to_gap(lasso_cv, X, y, l1 * alphas, l2_ratio=l2 / l1, **options)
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


class LassoCV(_ElasticNetCVBase):
    """`Lasso` with alpha chosen on folds, as in `sklearn.linear_model.LassoCV`.

    Parameters
    ----------
    eps : float, default=1e-3
        The smallest alpha of a counted grid, over the largest.
    alphas : int or array-like of shape (K,), default=100
        The penalties, or how many to space logarithmically below the least that gives w = 0.
    cv : int, splitter or iterable of (train, test) pairs, optional
        The folds. By default, 5 blocks of consecutive rows.
    fit_intercept : bool, default=True
        Whether to fit an intercept, which is never penalised.
    tol : float, default=1e-4
        The relative duality gap to settle for where 1e-8 cannot be reached. A `tol` below 1e-8 is
        the goal itself, down to 1e-12.
    positive : bool, default=False
        Whether to hold every coefficient at 0 or above.
    feature_groups : array-like of shape (D,) or mapping by column name, optional
        A label for each feature. A group is kept or dropped as a whole.
    penalty_factor : array-like of shape (D,) or mapping by column name, optional
        A multiplier on each feature's penalty. 0 leaves a feature unpenalised.
    precompute, max_iter, copy_X, random_state, selection, verbose, n_jobs
        Accepted as in scikit-learn, with no effect: they only pick an algorithm.

    Attributes
    ----------
    alpha_ : float
        The chosen penalty.
    alphas_ : ndarray of shape (K,)
        The penalties that were tried, in falling order.
    mse_path_ : ndarray of shape (K, folds)
        Each fold's held-out mean squared error.
    coef_ : ndarray of shape (D,)
        The coefficients, in float64.
    intercept_ : float
        0 with ``fit_intercept=False``.
    dual_gap_ : float
        The duality gap of the final fit.
    n_iter_ : int
        Its iterations.
    report_ : Report
        What ran, and how good the answer is.
    n_features_in_ : int
        D, the number of features.
    feature_names_in_ : ndarray of shape (D,)
        X's column names, if all of them are text.

    Examples
    --------
    >>> from fastridge.estimators import LassoCV
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True)
    >>> print(LassoCV(alphas=[0.1, 1, 10]).fit(X, y).alpha_)
    0.1
    """

    def _select(self, X: Any, y: Any, weights: Any, folds: Any, routed: Routed) -> None:
        self._search(X, y, weights, folds, np.ones(1))


@dataclass(repr=False, eq=False)
class ElasticNetCV(_ElasticNetCVBase):
    """`ElasticNet` with its penalties chosen on folds, as in `sklearn.linear_model.ElasticNetCV`.

    Parameters
    ----------
    l1_ratio : float or array-like of shape (R,), default=0.5
        The lasso's share of alpha, from 0 to 1, or several to try.
    eps : float, default=1e-3
        The smallest alpha of a counted grid, over the largest.
    alphas : int or array-like of shape (K,), default=100
        The penalties, or how many to space logarithmically below the least that gives w = 0.
    cv : int, splitter or iterable of (train, test) pairs, optional
        The folds. By default, 5 blocks of consecutive rows.
    fit_intercept : bool, default=True
        Whether to fit an intercept, which is never penalised.
    tol : float, default=1e-4
        The relative duality gap to settle for where 1e-8 cannot be reached. A `tol` below 1e-8 is
        the goal itself, down to 1e-12.
    positive : bool, default=False
        Whether to hold every coefficient at 0 or above.
    feature_groups : array-like of shape (D,) or mapping by column name, optional
        A label for each feature. A group is kept or dropped as a whole.
    penalty_factor : array-like of shape (D,) or mapping by column name, optional
        A multiplier on each feature's penalty. 0 leaves a feature unpenalised.
    precompute, max_iter, copy_X, random_state, selection, verbose, n_jobs
        Accepted as in scikit-learn, with no effect: they only pick an algorithm.

    Attributes
    ----------
    alpha_, l1_ratio_ : float
        The choice.
    alphas_ : ndarray of shape (K,) or (R, K)
        The penalties that were tried, in falling order. Each ratio has its own counted grid.
    mse_path_ : ndarray of shape (K, folds) or (R, K, folds)
        Each fold's held-out mean squared error.
    coef_ : ndarray of shape (D,)
        The coefficients, in float64.
    intercept_ : float
        0 with ``fit_intercept=False``.
    dual_gap_ : float
        The duality gap of the final fit.
    n_iter_ : int
        Its iterations.
    report_ : Report
        What ran, and how good the answer is.
    n_features_in_ : int
        D, the number of features.
    feature_names_in_ : ndarray of shape (D,)
        X's column names, if all of them are text.

    Examples
    --------
    >>> from fastridge.estimators import ElasticNetCV
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True)
    >>> print(ElasticNetCV(l1_ratio=[0.1, 0.9]).fit(X, y).l1_ratio_)
    0.9
    """

    _: KW_ONLY
    l1_ratio: ArrayLike = 0.5

    def _select(self, X: Any, y: Any, weights: Any, folds: Any, routed: Routed) -> None:
        ratios = np.atleast_1d(non_negative(self.l1_ratio, "l1_ratio"))
        self.l1_ratio_ = self._search(X, y, weights, folds, ratios)
