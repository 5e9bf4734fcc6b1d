"""Paths of fits, and the choice among them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from operator import index
from typing import Any, SupportsIndex, overload

import numpy as np

from .. import _summary
from .._data.arrays import is_sparse
from .._data.frames import Names
from .._problem import Problem
from .._solvers.solution import Report
from .._solvers.spectral.path import PathSolution
from .._typing import Array, FloatArray, KernelLike, MatrixLike
from ..kernels._basis import to_intercept
from .fit import Expansion, Fit


@dataclass(eq=False)
class Path:
    """A sequence of fits, one at each of K penalties, as `ridge_path` and `lasso_path` return it.

    ``path[k]`` is a `Fit`, and a slice is a `Path`. The arrays have a last axis T if y had one.

    Attributes
    ----------
    penalties : ndarray of shape (K,)
        In the order that they were given.
    coefs : ndarray of shape (K, D) or (K, D, T), or None
        The coefficients. None with a kernel.
    intercepts : ndarray of shape (K,) or (K, T)
        0 with ``intercept=False``.
    dual_coefs : ndarray of shape (K, N) or (K, N, T), or None
        Each training row's coefficient, for a kernel on the dual route.
    gaps : ndarray of shape (K,), or None
        The relative duality gaps, for the lasso.
    route : {"primal", "dual"}
        Whether the system that was solved is over the features or over the rows.
    reports : tuple of Report
        Each fit's report.
    feature_names : tuple or None
        X's column names, if it was a data frame.

    Examples
    --------
    >>> import fastridge as fr
    >>> X, y = [0, 1, 2, 3], [1, 3, 5, 7]
    >>> path = fr.ridge_path(X, y, [15.0, 5.0])
    >>> path.coefs
    array([[0.5],
           [1. ]])
    >>> path[1].predict([4])
    array([6.5])
    """

    penalties: FloatArray
    intercepts: FloatArray
    route: str
    reports: tuple[Report, ...]
    _stored: Any = None  # (K, width·T), each row a flattened (width, T): CSR for a large lasso
    feature_names: Names | None = None
    dual_coefs: FloatArray | None = None
    _expansion: Expansion | None = None  # any one fit's, for its basis

    __repr__ = _summary.of_path

    @cached_property
    def coefs(self) -> FloatArray | None:
        """(K, D), or None with a kernel. A lasso path is sparse until this is asked for."""
        return None if self._expansion else self._dense(slice(None))

    @property
    def gaps(self) -> FloatArray | None:
        """(K,) relative duality gaps, for the lasso."""
        return None if self.reports[0].gap is None else np.array([r.gap for r in self.reports])

    def _dense(self, rows: slice) -> Array:
        values = self._stored if rows == slice(None) else self._stored[rows]
        values = values.toarray() if is_sparse(values) else values
        return values.reshape(len(values), -1, *self.intercepts.shape[1:])

    def __len__(self) -> int:
        return len(self.penalties)

    def __iter__(self) -> Iterator[Fit]:
        return (self[k] for k in range(len(self)))

    def predict(self, X: MatrixLike) -> FloatArray:
        """Evaluate every fit at each row.

        Parameters
        ----------
        X : array-like, sparse matrix, data frame or Dask array of shape (M, D)
            New rows; 1-D input is one row, unless D is 1. A frame's columns are matched by name.

        Returns
        -------
        ndarray of shape (K, M) or (K, M, T)
            float32 if X is, and otherwise float64. For Dask input, a lazy Dask array.

        Raises
        ------
        ValueError
            If X has other columns than the training rows had, or a value that is not finite.

        Examples
        --------
        >>> import fastridge as fr
        >>> fr.ridge_path([0, 1, 2, 3], [1, 3, 5, 7], [15.0, 5.0]).predict([4])
        array([[5.25],
               [6.5 ]])
        """
        W = np.moveaxis(self._dense(slice(None)), 0, 1)
        W = np.ascontiguousarray(W).reshape(len(W), -1)
        every = Fit(W, self.intercepts.ravel(), self.route, self.reports[0], self.feature_names)
        if self._expansion:
            every.coef, every._expansion = None, replace(self._expansion, weights=W)
        values = every.predict(X)
        return values.reshape(len(values), *self.intercepts.shape).swapaxes(0, 1)

    @overload
    def __getitem__(self, k: SupportsIndex) -> Fit: ...

    @overload
    def __getitem__(self, k: slice) -> "Path": ...

    def __getitem__(self, k: SupportsIndex | slice) -> "Fit | Path":
        if isinstance(k, slice):
            if not self.reports[k]:
                raise IndexError(f"{k} leaves none of the path's {len(self)} fits")
            names = "penalties", "intercepts", "reports", "_stored", "dual_coefs"
            parts = {name: getattr(self, name) for name in names}
            return replace(self, **{name: v[k] for name, v in parts.items() if v is not None})
        k = range(len(self))[index(k)]
        coef = self._dense(slice(k, k + 1))[0].copy()
        b = self.intercepts[k].copy()
        fit = Fit(coef, b if b.ndim else float(b), self.route, self.reports[k], self.feature_names)
        if self._expansion:
            fit.coef = None
            fit._expansion = replace(self._expansion, weights=coef.reshape(len(coef), -1))
            fit.dual_coef = None if self.dual_coefs is None else self.dual_coefs[k].copy()
        return fit


@dataclass(eq=False)
class Selection:
    """The outcome of cross-validation, as `ridge_cv` and `lasso_cv` return it.

    Attributes
    ----------
    penalty : float or ndarray of shape (T,)
        The chosen penalty; one for each target with `per_target`. For banded ridge it has a first
        axis D, as `solve` takes it.
    kernel : Kernel, Nystrom, callable, "precomputed" or None
        The chosen kernel.
    fit : Fit
        The model of all the rows at that penalty.
    penalties : ndarray of shape (K,)
        All that were tried.
    errors : ndarray of shape (K,) or (K, T)
        The weighted mean squared errors on held-out rows; for each target with `per_target`.
    std_errors : ndarray of shape (K,) or (K, T)
        Their standard errors across the folds.
    held_out : ndarray of shape (N,) or (N, T)
        Each row's mean prediction by the folds that left it out, at the chosen penalty; NaN if none
        did. For Dask input, a lazy Dask array.
    fold_errors : ndarray of shape (K, folds) or (K, folds, T), or None
        `errors` for each fold. None for ridge's leave-one-out.
    report : Report or None
        Which scorer gave the errors, and which declined. `fit.report` is about the final fit.
    level : float or ndarray of shape (T,), or None
        For banded ridge, the one of `penalties` that was chosen. Those are then levels of all the
        groups' penalties together, at the best ratio between them.
    l2_ratio, relax : float or None
        From `lasso_cv`, the chosen `l2_ratio`, and the lasso's share in a relaxed fit, or else 1.

    Examples
    --------
    >>> import fastridge as fr
    >>> X, y = [0, 1, 2, 3], [1, 3, 5, 7]
    >>> best = fr.ridge_cv(X, y, [10.0, 1.0, 0.1])
    >>> print(best.penalty, best.errors.shape)
    0.1 (3,)
    """

    penalty: float | FloatArray
    kernel: KernelLike | None
    fit: Fit
    penalties: FloatArray
    errors: FloatArray
    std_errors: FloatArray
    held_out: FloatArray
    fold_errors: FloatArray | None = None
    report: Report | None = None
    level: float | FloatArray | None = None
    l2_ratio: float | None = None
    relax: float | None = None

    __repr__ = _summary.of_selection

    @property
    def _choice(self) -> Any:
        """Among `penalties`."""
        return self.penalty if self.level is None else self.level

    def predict(self, X: MatrixLike) -> FloatArray:
        """Evaluate the chosen model, `fit`, at each row.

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
        >>> fr.ridge_cv(X, y, [15.0, 5.0]).predict([4])
        array([6.5])
        """
        return self.fit.predict(X)


def make_path(problem: Problem, path: PathSolution, route: str) -> Path:
    """Wrap ridge's solutions."""
    data, (l2s, reports, W, b, A) = problem.data, path
    target: Any = 0 if data.one_target else slice(None)
    stored = W.swapaxes(0, 1).reshape(len(l2s), -1)
    made = Path(l2s, b[:, target], route, tuple(reports), stored, data.names)
    if problem.kernel is not None:
        made.intercepts = (b + to_intercept(problem.basis(route), W))[:, target]
        made._expansion = Expansion(problem.basis(route), W[:, 0].copy(), data.D)
        made.dual_coefs = None if A is None else A.swapaxes(0, 1)[..., target]
    return made
