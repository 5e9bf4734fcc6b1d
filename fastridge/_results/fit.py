"""The fitted model."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .. import _progress, _summary
from .._data import arrays
from .._data.blocks import MADE_VALUES, map_rows
from .._data.frames import Names
from .._data.layout import PLAIN, Layout
from .._data.products import SINGLE_THREADED, times
from .._engine.blas import gemv, scan
from .._problem import Problem
from .._solvers.solution import Report, Solution
from .._typing import Array, FloatArray, MatrixLike, SupportsShape
from ..kernels._basis import Basis, to_intercept
from . import tables

MAX_UNBLOCKED_VALUES = 1 << 25  # an X this small needs neither blocks nor a progress bar
FEW_ROWS = 64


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
    trend_coef : ndarray of shape (D,) or (D, T), or None
        With a kernel and a `trend`, each column's slope, and 0 for those that are not in it.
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
    _layout: Layout = PLAIN
    _spreads: Array | None = None  # (D,): `Problem.spreads`, for a linear model

    __repr__ = _summary.of_fit

    @property
    def n_features(self) -> int:
        """D, the number of columns of X."""
        return len(self._weights) if self._expansion is None else self._expansion.n_features

    @property
    def target_names(self) -> Names | None:
        """y's column names, or its own name, if it was a data frame or a series."""
        return self._layout.target_names

    @property
    def trend_coef(self) -> FloatArray | None:
        """With a kernel and a `trend`, each column's slope, and 0 for those that are not in it."""
        if self._basis is None or not self._basis.trend:
            return None
        slopes = np.zeros((self.n_features, self._matrix.shape[1]))
        slopes[list(self._basis.trend)] = self._matrix[-len(self._basis.trend) :]
        return slopes.reshape(-1, *np.shape(self.intercept))

    @property
    def _basis(self) -> Basis | None:
        return None if self._expansion is None else self._expansion.basis

    @property
    def _matrix(self) -> Array:
        """`_weights`, with an axis of targets."""
        return np.asarray(self._weights, np.float64).reshape(len(self._weights), -1)

    @property
    def _levels(self) -> Array:
        """(T,) the model where all its basis's values are 0."""
        return np.ravel(self.intercept) - to_intercept(self._basis, self._matrix)

    def _with(self, W: Array, levels: Array, basis: Basis | None, A: Array | None = None) -> "Fit":
        """The same kind of model, with other `_matrix`, `_levels`, basis and dual coefficients."""
        tail = np.shape(self.intercept)
        b = (levels + to_intercept(basis, W)).reshape(tail)
        fit = Fit(None, b if tail else float(b), self.route, self.report, self.feature_names)
        fit._layout, fit._spreads = self._layout, self._spreads
        if self._expansion is None:
            fit.coef = W.reshape(-1, *tail)
        else:
            fit._expansion = Expansion(basis, W, self.n_features)
            fit.dual_coef = None if A is None else A.reshape(-1, *tail)
        return fit

    def _target(self, t: int) -> "Fit":
        """With no axis of targets."""
        one, A = replace(self, intercept=0.0, _layout=PLAIN), self.dual_coef
        A = None if A is None else A.reshape(len(A), -1)[:, t]
        return one._with(self._matrix[:, t, None], self._levels[t, None], self._basis, A)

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

    def predict_gradient(self, X: MatrixLike) -> FloatArray:
        """Compute the gradient of `predict` at each row, in bounded memory.

        Parameters
        ----------
        X : array-like, sparse matrix, data frame or Dask array of shape (M, D)
            New rows; 1-D input is one row, unless D is 1. A frame's columns are matched by name.

        Returns
        -------
        ndarray of shape (M, D) or (M, D, T)
            In X's units and the training columns' order. A kernel's corner counts as flat.

        Raises
        ------
        ValueError
            If X has other columns than the training rows had, or a value that is not finite.
            Also for a kernel that is your own function, or is precomputed.

        Examples
        --------
        >>> import fastridge as fr
        >>> fit = fr.solve([0, 1, 2], [0, 1, 4], l2=1e-9, kernel=fr.Polynomial(2))
        >>> fit.predict_gradient([5]).round(3)
        array([[10.]])
        """
        basis, W = self._basis, self._matrix

        def gradient(block: Any, target: int) -> Array:
            w = W[None, :, target]
            return w.repeat(block.shape[0], axis=0) if basis is None else basis.gradient(block, w)

        width = 8 if basis and basis.long_series else len(W)
        return self._by_blocks(gradient, X, (self.n_features,), "gradients", width)

    def to_frame(self) -> SupportsShape:
        """Make a table with a row for the intercept and each feature, or for each and each target.

        Returns
        -------
        data frame
            Of the kind that was given, or else of pandas. Beside `coef` is its `effect`, which is
            its product with the feature's deviation in the training rows.

        Raises
        ------
        ValueError
            If there is a kernel.

        Examples
        --------
        >>> import fastridge as fr
        >>> fr.solve([0, 4, 0, 4], [1, 3, 1, 3]).to_frame()
                   coef  effect
        feature...
        intercept   1.0     NaN
        x0          0.5     1.0
        """
        return tables.of_terms(self, {})

    def _by_blocks(
        self,
        function: Callable[[Any, int], Array],
        X: Any,
        tail: tuple[int, ...],
        what: str,
        width: int,
        alike: bool = False,
    ) -> Any:
        """Stack `function(block, target)`, of shape (rows, *tail), over new rows and the targets.

        It needs `width` values for each row, and gives all the targets one answer if `alike`.
        """
        names, targets = self.feature_names, np.shape(self.intercept)

        def of_block(block: Any, first_row: int) -> Array:
            arrays.check_values(block, "X", names, first_row)
            with np.errstate(all="ignore"):
                values = function(block, 0)
                if targets:
                    others = (values if alike else function(block, t) for t in range(1, *targets))
                    values = np.stack([values, *others], axis=-1)
            if not abs(values).max() < np.inf:
                raise ValueError(f"The {what} for X overflow")
            return values

        X = arrays.read_rows(X, self.n_features, names)
        size = max(64, MADE_VALUES // max(width, X.shape[1]))
        if width < len(self._weights):  # each block costs a pass over the training rows
            size = max(size, 10 * len(self._weights) // width)
        if arrays.is_contiguous_float(X) and len(X) <= min(size, FEW_ROWS):
            return of_block(X, 0).astype(X.dtype, copy=False)
        with _progress.shown(True):
            return map_rows(of_block, X, tail + targets, size)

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
            basis = model.basis
            if basis is None or basis.is_approximate or basis.is_recentred:
                return None
            if not arrays.in_range(X):
                return None
            X = basis(X if X.flags.forc else X.copy())
        if isinstance(self.intercept, float) and W.dtype == arrays.FLOAT64:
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


class NamedByFit:
    """A result whose names are those of the fit that it holds."""

    fit: Fit

    @property
    def feature_names(self) -> Names | None:
        """X's column names, if it was a data frame."""
        return self.fit.feature_names

    @property
    def target_names(self) -> Names | None:
        """y's column names, or its own name, if it was a data frame or a series."""
        return self.fit.target_names


def make_fit(problem: Problem, solution: Solution, route: str) -> Fit:
    """Wrap a solution. With a kernel, its `coef` are the weights of the route's basis."""
    data, (W, intercept, report, A) = problem.data, solution
    if problem.kernel is not None:
        intercept = intercept + to_intercept(problem.basis(route), W)
    b = intercept.item() if data.one_target else intercept
    if problem.kernel is None:
        coef, spreads = W[:, 0] if data.one_target else W, problem.known.get("spreads")
        spreads = problem.spreads if spreads is None else spreads
        return Fit(coef, b, route, report, data.names, None, None, data.layout, spreads)
    dual_coef = A[:, 0] if data.one_target and A is not None else A
    expansion = Expansion(problem.basis(route), W, data.X.shape[1])
    return Fit(None, b, route, report, data.names, dual_coef, expansion, data.layout)
