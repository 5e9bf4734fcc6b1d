"""A fit at each of many penalties."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from operator import index
from typing import Any, SupportsIndex, overload

import numpy as np

from .. import _summary
from .._data.arrays import is_sparse
from .._data.frames import Names
from .._data.layout import PLAIN, Layout
from .._problem import Problem
from .._solvers.solution import Report
from .._solvers.spectral.path import PathSolution
from .._typing import Array, FloatArray, MatrixLike, SupportsShape
from ..kernels._basis import to_intercept
from . import tables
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
    _layout: Layout = PLAIN
    _spreads: Array | None = None

    __repr__ = _summary.of_path

    @cached_property
    def coefs(self) -> FloatArray | None:
        """(K, D), or None with a kernel. A lasso path is sparse until this is asked for."""
        return None if self._expansion else self._dense(slice(None))

    @property
    def gaps(self) -> FloatArray | None:
        """(K,) relative duality gaps, for the lasso."""
        return None if self.reports[0].gap is None else np.array([r.gap for r in self.reports])

    @property
    def target_names(self) -> Names | None:
        """y's column names, or its own name, if it was a data frame or a series."""
        return self._layout.target_names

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

    def to_frame(self) -> SupportsShape:
        """Make a table with a row for each penalty, or for each penalty and target.

        Returns
        -------
        data frame
            Of the kind that was given, or else of pandas. Its columns are the intercept, the
            features and, for the lasso, the gap.

        Raises
        ------
        ValueError
            If there is a kernel.

        Examples
        --------
        >>> import fastridge as fr
        >>> fr.ridge_path([0, 1, 2, 3], [1, 3, 5, 7], [15.0, 5.0]).to_frame()
                 intercept   x0
        penalty...
        15.0          3.25  0.5
        5.0           2.50  1.0
        """
        return tables.of_path(self)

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
        fit._layout, fit._spreads = self._layout, self._spreads
        if self._expansion:
            fit.coef = None
            fit._expansion = replace(self._expansion, weights=coef.reshape(len(coef), -1))
            fit.dual_coef = None if self.dual_coefs is None else self.dual_coefs[k].copy()
        return fit


def make_path(problem: Problem, path: PathSolution, route: str) -> Path:
    """Wrap ridge's solutions."""
    data, (l2s, reports, W, b, A) = problem.data, path
    target: Any = 0 if data.one_target else slice(None)
    stored = W.swapaxes(0, 1).reshape(len(l2s), -1)
    made = Path(l2s, b[:, target], route, tuple(reports), stored, data.names, _layout=data.layout)
    if problem.kernel is None:
        made._spreads = problem.spreads
    else:
        made.intercepts = (b + to_intercept(problem.basis(route), W))[:, target]
        made._expansion = Expansion(problem.basis(route), W[:, 0].copy(), data.D)
        made.dual_coefs = None if A is None else A.swapaxes(0, 1)[..., target]
    return made


def path_of(penalties: Array, fits: list[Fit]) -> Path:
    """From linear fits of the same data."""
    first, intercepts = fits[0], np.array([fit.intercept for fit in fits])
    stored, reports = np.array([fit._matrix.ravel() for fit in fits]), [fit.report for fit in fits]
    made = Path(penalties, intercepts, first.route, tuple(reports), stored, first.feature_names)
    made._layout, made._spreads = first._layout, first._spreads
    return made
