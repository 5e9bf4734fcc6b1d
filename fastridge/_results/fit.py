"""The fitted model."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import _progress, _summary
from .._data import arrays
from .._data.blocks import MADE_VALUES, map_rows
from .._data.frames import Names
from .._data.products import SINGLE_THREADED, times
from .._engine.blas import gemv, scan
from .._problem import Problem
from .._solvers.solution import Report, Solution
from .._typing import Array, FloatArray, MatrixLike
from ..kernels._basis import Basis

MAX_UNBLOCKED_VALUES = 1 << 25  # an X this small needs neither blocks nor a progress bar


@dataclass(slots=True)
class Expansion:
    """A kernel model: weights on a basis, or on the features themselves if there is none."""

    basis: Basis | None
    weights: Array  # (functions, T)
    n_features: int


@dataclass(slots=True, eq=False)
class Fit:
    """A fitted model, as `solve` returns it. Its arrays have a last axis T if y had one.

    Attributes
    ----------
    coef : ndarray of shape (D,) or (D, T), or None
        The coefficients, in float64 and in X's units. None with a kernel.
    intercept : float or ndarray of shape (T,)
        0 with ``intercept=False``.
    dual_coef : ndarray of shape (N,) or (N, T), or None
        Each training row's coefficient, for a kernel on the dual route.
    route : {"primal", "dual"}
        Whether the system that was solved is over the features or over the rows.
    report : Report
        What ran, and how good the answer is.
    feature_names : tuple or None
        X's column names, if it was a data frame.
    n_features : int
        D, the number of columns of X.

    Examples
    --------
    >>> import fastridge as fr
    >>> X, y = [0, 1, 2, 3], [1, 3, 5, 7]
    >>> fit = fr.solve(X, y, l2=5.0)
    >>> print(fit.coef, round(fit.intercept, 2), fit.route)
    [1.] 2.5 primal
    """

    coef: FloatArray | None
    intercept: float | FloatArray
    route: str
    report: Report
    feature_names: Names | None = None
    dual_coef: FloatArray | None = None
    _expansion: Expansion | None = None

    __repr__ = _summary.of_fit

    @property
    def n_features(self) -> int:
        """D, the number of columns of X."""
        return len(self._weights) if self._expansion is None else self._expansion.n_features

    @property
    def _weights(self) -> Any:
        """What multiplies the features or, with a kernel, its basis functions."""
        return self.coef if self._expansion is None else self._expansion.weights

    def predict(self, X: MatrixLike) -> FloatArray:
        """Evaluate the model at each row, in bounded memory.

        Parameters
        ----------
        X : array-like, sparse matrix, data frame or Dask array of shape (M, D)
            New rows; 1-D input is one row, unless D is 1. A frame's columns are matched by name.

        Returns
        -------
        ndarray of shape (M,) or (M, T)
            float32 if X is, and otherwise float64. For Dask input, a lazy Dask array.

        Raises
        ------
        ValueError
            If X has other columns than the training rows had, or a value that is not finite.

        Examples
        --------
        >>> import fastridge as fr
        >>> X, y = [0, 1, 2, 3], [1, 3, 5, 7]
        >>> fr.solve(X, y, l2=5.0).predict([4, 5])
        array([6.5, 7.5])
        """
        if (values := self._predict_few(X)) is not None:
            return values
        return self._predict(X)

    def _predict(self, X: Any, dtype: Any = None) -> Any:
        D = self.n_features
        X = arrays.read_rows(X, D, self.feature_names)
        linear = self._expansion is None or self._expansion.basis is None
        is_small = arrays.is_contiguous_float(X) and X.size < MAX_UNBLOCKED_VALUES
        if linear and is_small and X.dtype is arrays.FLOAT64:
            return self._predict_block(X, 0)
        tail = np.shape(self.intercept)
        size = None if linear else max(1024, MADE_VALUES // D)
        with _progress.shown(True):
            return map_rows(self._predict_block, X, tail, size, dtype)

    def _predict_few(self, X: Any) -> Array | None:
        """The fast path for a small float64 array, which skips conversion. None for other input."""
        if type(X) is not np.ndarray or X.dtype is not arrays.FLOAT64 or not X.flags.aligned:
            return None
        model, W = self._expansion, self._weights
        D = len(W) if model is None else model.n_features
        X = X[None] if X.ndim == 1 and D > 1 else X
        products = len(X) * W.size if X.ndim else 0
        if X.shape[1:] != (D,) or not 0 < products < 2 * SINGLE_THREADED:
            return None
        if model is not None:
            # Whitening each row would cost more than `apply` does.
            if model.basis is None or model.basis.is_approximate or not arrays.in_range(X):
                return None
            X = model.basis(X if X.flags.forc else X.copy())
        if isinstance(self.intercept, float) and W.dtype is arrays.FLOAT64:
            values = np.empty(len(X))
            if gemv.few_predictions(X, W, self.intercept, values):
                return values
        with np.errstate(all="ignore"):
            values = X @ W + self.intercept
        if not arrays.in_range(values):
            return None
        return values if np.ndim(self.intercept) else values.ravel()

    def _predict_block(self, X: Any, first_row: int) -> Array:
        model = self._expansion
        with np.errstate(all="ignore"):
            if model is None or model.basis is None:
                W = np.asarray(self._weights, arrays.FLOAT64)  # `coef` can be assigned to
                values = times(X, arrays.as_unit_stride(W.reshape(len(W), -1)))
            else:
                arrays.check_values(X, "X", self.feature_names, first_row)
                values = model.basis.apply(X, model.weights)
            values += self.intercept
            if not scan.extrema(values)[1] < np.inf:
                arrays.check_values(X, "X", self.feature_names, first_row)
                raise ValueError("The predictions for X overflow")
        return values if getattr(self.intercept, "ndim", 0) else values[:, 0]


def make_fit(problem: Problem, solution: Solution, route: str) -> Fit:
    """Wrap a solution. With a kernel, its `coef` are the weights of the route's basis."""
    data, (W, intercept, report, A) = problem.data, solution
    b = intercept.item() if data.one_target else intercept
    if problem.kernel is None:
        return Fit(W[:, 0] if data.one_target else W, b, route, report, data.names)
    dual_coef = A[:, 0] if data.one_target and A is not None else A
    expansion = Expansion(problem.basis(route), W, data.X.shape[1])
    return Fit(None, b, route, report, data.names, dual_coef, expansion)
