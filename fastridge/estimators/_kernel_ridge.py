"""Kernel ridge, with kernels named as in scikit-learn or given as fastridge's own."""

from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin
from sklearn.metrics.pairwise import kernel_metrics, pairwise_kernels
from sklearn.utils import Tags

from .. import RBF, Fit, Kernel, Laplacian, Linear, Nystrom, Polynomial, ridge_cv, solve
from .._data.arrays import read
from .._typing import FloatArray, FoldsLike, KernelLike, MatrixLike
from ._base import CrossValidated, Estimator, Routed, best_effort, non_negative, per_target


def _promoted(X: Any, kernel: Any) -> Any:
    """X in float64 if `dual_coef_` may come from residuals, which float32 would leave too rough."""
    if isinstance(kernel, Linear | Polynomial) and (values := read(X, "X")[0]).dtype == np.float32:
        return values.astype(np.float64)
    return X


@dataclass(repr=False, eq=False)
class _KernelModel(RegressorMixin, Estimator):
    _: KW_ONLY
    kernel: KernelLike | str = "linear"
    gamma: ArrayLike | None = None
    degree: float = 3
    coef0: float = 1
    kernel_params: dict[str, object] | None = None
    fit_intercept: bool = False

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        return tags

    def _kernel(self, gamma: Any) -> Any:
        """The engine's kernel where it has this one, and otherwise scikit-learn's function."""
        name, degree, coef0 = self.kernel, self.degree, self.coef0
        if isinstance(name, Kernel | Nystrom) or name == "precomputed":
            return name
        if callable(name):
            return partial(pairwise_kernels, metric=name, **self.kernel_params or {})
        if name == "linear":
            return Linear()
        scale = 1 / self.n_features_in_ if gamma is None else non_negative(gamma, "gamma")
        if name == "rbf" and scale:
            return RBF((2 * scale) ** -0.5)
        if name == "laplacian" and scale:
            return Laplacian(1 / scale)
        if name in ("poly", "polynomial") and scale and coef0 >= 0 and degree == int(degree) > 0:
            return Polynomial(int(degree), scale, coef0)
        if name not in kernel_metrics():
            raise ValueError(
                f"kernel must be one of {sorted(kernel_metrics())}, 'precomputed', "
                f"a function or a fastridge kernel, not {name!r}"
            )
        given = {"degree": degree, "coef0": coef0} | ({} if gamma is None else {"gamma": gamma})
        return partial(pairwise_kernels, metric=name, filter_params=True, **given)

    def _keep(self, fit: Fit, X: Any, y: Any, weights: Any, l2: Any) -> Self:
        self.fit_, self.report_ = fit, fit.report
        self.X_fit_: MatrixLike = X
        self.__dict__.pop("dual_coef_", None)
        if fit.dual_coef is not None:
            self.dual_coef_: FloatArray = fit.dual_coef
        elif np.all(l2):  # with alpha=0 and a finite basis, they are not determined
            residuals = (y - np.asarray(fit._predict(X, np.float64))).reshape(len(y), -1)
            scale = 1.0 if weights is None else weights[:, None]
            self.dual_coef_ = (scale * residuals / l2).reshape(y.shape)
        return self

    def predict(self, X: MatrixLike) -> FloatArray:
        """Compute b + Σₙ aₙ·k(x, xₙ) at each row x, in bounded memory.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (M, D)
            New rows, with the columns that `fit` saw, in the same order.
            With "precomputed", their kernel values (M, N) against the training rows.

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
        >>> from fastridge.estimators import KernelRidge
        >>> X, y = [[0], [1], [2], [3]], [0, 1, 4, 9]
        >>> KernelRidge(1e-6, kernel="poly", degree=2).fit(X, y).predict([[4]]).round(2)
        array([16.])
        """
        X = self._read_new(X, "fit_")
        return self.fit_.predict(X)


@dataclass(repr=False, eq=False)
class KernelRidge(_KernelModel):
    """Kernel ridge regression, as in `sklearn.kernel_ridge.KernelRidge`.

    It minimises ‖y − b − Ka‖² + alpha·aᵀKa. There is no intercept b by default.

    Parameters
    ----------
    alpha : float or array-like of shape (T,), default=1
        The penalty, for all targets or for each.
    kernel : str, callable, Kernel or Nystrom, default="linear"
        A name from `sklearn.metrics.pairwise.kernel_metrics`, "precomputed", a function of two
        rows, or a fastridge kernel such as ``Nystrom(RBF(2.0))``.
    gamma : float, optional
        The scale of a named kernel, as in exp(−gamma·‖x − z‖²). For most, the default is 1/D.
    degree : float, default=3
        The degree of the polynomial kernel.
    coef0 : float, default=1
        The constant of the polynomial and sigmoid kernels.
    kernel_params : dict, optional
        Keyword arguments for a kernel that is a function.
    fit_intercept : bool, default=False
        Whether to fit an intercept, which is never penalised.

    Attributes
    ----------
    dual_coef_ : ndarray of shape (N,) or (N, T)
        Each training row's coefficient. Absent where alpha is 0 and the basis is finite.
    X_fit_ : array-like of shape (N, D)
        The training rows.
    fit_ : Fit
        The model that predicts.
    report_ : Report
        What ran, and how good the answer is.
    n_features_in_ : int
        D, the number of features.
    feature_names_in_ : ndarray of shape (D,)
        X's column names, if all of them are text.

    Examples
    --------
    >>> from fastridge.estimators import KernelRidge
    >>> from fastridge import Matern
    >>> X, y = [[0], [1], [2], [3]], [0, 1, 0, 1]
    >>> KernelRidge(1e-6, kernel=Matern(1.0)).fit(X, y).predict([[1]]).round(2)
    array([1.])
    """

    alpha: ArrayLike = 1

    def fit(self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (N, D)
            The training rows or, with "precomputed", their kernel matrix (N, N).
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
        NotPositiveDefiniteError
            If the kernel matrix plus alpha is not positive definite.
        MemoryError
            If the kernel matrix would not fit in memory. Use a `Nystrom` kernel.

        Examples
        --------
        >>> from fastridge.estimators import KernelRidge
        >>> KernelRidge(kernel="precomputed").fit([[1, 0], [0, 1]], [2, 4]).dual_coef_
        array([1., 2.])
        """
        X, y, weights = self._read(X, y, sample_weight)
        l2 = per_target(self.alpha, y)
        kernel = self._kernel(self.gamma)
        model = {"l2": l2, "kernel": kernel, "weights": weights, "intercept": self.fit_intercept}
        fit = best_effort(solve, _promoted(X, kernel), y, **model)
        return self._keep(fit, X, y, weights, l2)


@dataclass(repr=False, eq=False)
class KernelRidgeCV(CrossValidated, _KernelModel):
    """`KernelRidge` with the alpha and gamma of least held-out mean squared error.

    Parameters
    ----------
    alphas : array-like of shape (K,), optional
        The penalties to try. By default the whole range is searched.
    kernel : str, callable, Kernel or Nystrom, default="linear"
        A name from `sklearn.metrics.pairwise.kernel_metrics`, "precomputed", a function of two
        rows, or a fastridge kernel such as ``Nystrom(RBF(2.0))``.
    gamma : float or array-like, optional
        The scale of a named kernel, as in exp(−gamma·‖x − z‖²), or several to try.
    degree : float, default=3
        The degree of the polynomial kernel.
    coef0 : float, default=1
        The constant of the polynomial and sigmoid kernels.
    kernel_params : dict, optional
        Keyword arguments for a kernel that is a function.
    fit_intercept : bool, default=False
        Whether to fit an intercept, which is never penalised.
    cv : int, splitter or iterable of (train, test) pairs, optional
        The folds. By default, exact leave-one-out.

    Attributes
    ----------
    alpha_, gamma_ : float
        The choice.
    best_score_ : float
        Minus the mean squared error over all the held-out rows.
    selection_ : Selection
        The whole curve of errors, for the chosen gamma.
    dual_coef_ : ndarray of shape (N,) or (N, T)
        Each training row's coefficient. Absent where alpha is 0 and the basis is finite.
    X_fit_ : array-like of shape (N, D)
        The training rows.
    fit_ : Fit
        The model that predicts.
    report_ : Report
        What ran, and how good the answer is.
    n_features_in_ : int
        D, the number of features.
    feature_names_in_ : ndarray of shape (D,)
        X's column names, if all of them are text.

    Examples
    --------
    >>> from fastridge.estimators import KernelRidgeCV
    >>> import numpy as np
    >>> X = np.linspace(0, 6, 30)[:, None]
    >>> KernelRidgeCV(kernel="rbf", gamma=[0.5, 500]).fit(X, np.sin(X[:, 0])).gamma_
    0.5
    """

    alphas: ArrayLike | None = None
    _: KW_ONLY
    cv: FoldsLike | None = None

    def _select(self, X: Any, y: Any, weights: Any, folds: Any, routed: Routed) -> None:
        gammas = np.ravel(np.asarray(self.gamma)).tolist()
        kernels = [self._kernel(gamma) for gamma in gammas]
        l2s = None if self.alphas is None else np.atleast_1d(non_negative(self.alphas, "alphas"))
        search = partial(ridge_cv, weights=weights, intercept=self.fit_intercept, shuffle=False)
        self.selection_ = best = search(_promoted(X, kernels[0]), y, l2s, cv=folds, kernel=kernels)
        self.alpha_ = best.penalty
        self.gamma_: float | None = gammas[kernels.index(best.kernel)]
        self.best_score_: float = -best.errors.min()
        self._keep(best.fit, X, y, weights, best.penalty)
