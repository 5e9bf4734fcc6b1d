"""The fitted model."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import _progress, _summary
from .._data.arrays import FLOAT64, check_values, in_range, is_plain, native, read_rows
from .._data.blocks import MADE_VALUES, map_rows
from .._data.frames import Names
from .._data.products import SINGLE_THREADED, times
from .._engine.blas.gemv import few_predictions
from .._engine.blas.scan import survey
from .._engine.runtime.views import Array
from .._problem import Problem
from .._solvers.solution import Report, Solution
from ..kernels._basis import Basis

BRIEF = 1 << 25  # values of X that need neither blocks nor a progress bar


@dataclass(slots=True)
class Expansion:
    """A kernel model: weights on a basis, or on the features themselves if there is none."""

    basis: Basis | None
    weights: Array  # (functions, T)
    n_features: int


@dataclass(slots=True, eq=False)
class Fit:
    """A fitted model. With several targets, its arrays gain a last axis T.

    Attributes:
        coef: (D,), in the caller's units. None with a kernel.
        intercept: 0 with `intercept=False`.
        route: "primal" or "dual".
        report: what ran, and how good the answer is.
        feature_names: X's column names, if it was a data frame.
        dual_coef: (N,), for a kernel on the dual route.
    """

    coef: Any
    intercept: Any
    route: str
    report: Report
    feature_names: Names | None = None
    dual_coef: Any = None
    _expansion: Expansion | None = None

    __repr__ = _summary.of_fit

    @property
    def n_features(self) -> int:
        return len(self.coef) if self._expansion is None else self._expansion.n_features

    def predict(self, X: Any) -> Any:
        """Predictions (M,) or (M, T), in X's dtype. One dimension is one row, unless D is 1."""
        if (values := self._predict_few(X)) is not None:
            return values
        return self._predict(X)

    def _predict(self, X: Any, dtype: Any = None) -> Any:
        D = self.n_features
        X = read_rows(X, D, self.feature_names)
        linear = self._expansion is None or self._expansion.basis is None
        if linear and is_plain(X) and X.dtype is FLOAT64 and X.size < BRIEF:
            return self._predict_block(X, 0)
        tail = np.shape(self.intercept)
        size = None if linear else max(1024, MADE_VALUES // D)
        with _progress.shown(True):
            return map_rows(self._predict_block, X, tail, size, dtype)

    def _predict_few(self, X: Any) -> Array | None:
        """A few plain rows, without the checks that would outlast them. None for anything else."""
        if type(X) is not np.ndarray or X.dtype is not FLOAT64 or not X.flags.aligned:
            return None
        model, W = self._expansion, self.coef
        D = len(W) if model is None else model.n_features
        X = X[None] if X.ndim == 1 and D > 1 else X
        products = len(X) * (W if model is None else model.weights).size if X.ndim else 0
        if X.shape[1:] != (D,) or not 0 < products < 2 * SINGLE_THREADED:
            return None
        if model is not None:
            # Whitening each row would cost more than `apply` does.
            if model.basis is None or model.basis.is_approximate or not in_range(X):
                return None
            X, W = model.basis(X if X.flags.forc else X.copy()), model.weights
        if isinstance(self.intercept, float) and W.dtype is FLOAT64:
            values = np.empty(len(X))
            if few_predictions(X, W, self.intercept, values):
                return values
        with np.errstate(all="ignore"):
            values = X @ W + self.intercept
        if not in_range(values):
            return None
        return values if np.ndim(self.intercept) else values.ravel()

    def _predict_block(self, X: Any, first_row: int) -> Array:
        model = self._expansion
        with np.errstate(all="ignore"):
            if model is None or model.basis is None:
                W = self.coef.reshape(len(self.coef), -1) if model is None else model.weights
                values = times(X, native(np.asarray(W, FLOAT64)))  # `coef` can be assigned to
            else:
                check_values(X, "X", self.feature_names, first_row)
                values = model.basis.apply(X, model.weights)
            values += self.intercept
            if not survey(values)[1] < np.inf:
                check_values(X, "X", self.feature_names, first_row)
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
