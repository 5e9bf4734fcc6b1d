"""The results of `solve_many` and `rolling`."""

import operator
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .. import _summary
from .._data import arrays
from .._data.frames import Names, check_same_index, is_frame
from .._data.labels import coded
from .._data.layout import Layout, spare_name
from .._solvers.many.passes import REPORTS
from .._typing import Array, FloatArray, MatrixLike, SupportsShape
from .fit import Fit

PREDICTED_VALUES = 1 << 20  # of the coefficients, gathered at a time


@dataclass(eq=False)
class Fits:
    """B linear fits, from `solve_many` or `rolling`. Their arrays have a last axis T if y had one.

    ``fits[i]`` is a `Fit`. One with too few rows is NaN.

    Attributes
    ----------
    coef : ndarray of shape (B, D)
        The coefficients.
    intercept : ndarray of shape (B,)
        0 with ``intercept=False``.
    count : ndarray of shape (B,)
        The rows of positive weight in each fit.
    labels : ndarray or None
        The distinct labels of `by`, sorted. From `solve_many`, fit i is that of label i.
    feature_names : tuple or None
        X's column names, if it was a data frame.
    forecast : ndarray of shape (B,), or None
        From `rolling`, each row as predicted by the fit that ends just before it.
    coef_std, intercept_std : ndarray, or None
        With ``statistics=True``, the standard errors.
    noise_std, r2 : ndarray of shape (B,), or None
        Likewise, the residuals' deviation at a weight of 1, and the share of variance explained.

    Examples
    --------
    >>> import fastridge as fr
    >>> fits = fr.solve_many([0, 1, 0, 1], [1, 3, 5, 4], by=["a", "a", "b", "b"])
    >>> fits.coef.round(3), fits[1].intercept
    (array([[ 2.],
           [-1.]]), 5.0)
    """

    coef: FloatArray
    intercept: FloatArray
    count: NDArray[np.int64]
    labels: Array | None
    feature_names: Names | None
    _status: Array
    _layout: Layout
    forecast: FloatArray | None = None
    coef_std: FloatArray | None = None
    intercept_std: FloatArray | None = None
    noise_std: FloatArray | None = None
    r2: FloatArray | None = None

    __repr__ = _summary.of_fits

    @property
    def target_names(self) -> Names | None:
        """y's column names, or its own name, if it was a data frame or a series."""
        return self._layout.target_names

    def __len__(self) -> int:
        return len(self.coef)

    def __getitem__(self, index: int) -> Fit:
        i = operator.index(index)
        b, report = self.intercept[i], REPORTS[int(self._status[i].max())]
        fit = Fit(self.coef[i].copy(), b.copy() if b.ndim else float(b), "primal", report)
        fit.feature_names, fit._layout = self.feature_names, self._layout._replace(row_index=None)
        return fit

    def __iter__(self) -> Iterator[Fit]:
        return map(self.__getitem__, range(len(self)))

    def predict(self, X: MatrixLike, by: ArrayLike | None = None) -> FloatArray:
        """Evaluate each row by its own fit.

        Parameters
        ----------
        X : array-like or data frame of shape (B, M, D), (M, D) or (B, D)
            M rows for each fit; or rows that `by` labels; or, for fits that have no label each, one
            row for each. A frame's columns are matched by name.
        by : array-like of shape (M,), optional
            Each row's label, for fits from `solve_many`.

        Returns
        -------
        ndarray of shape (B, M), (M,) or (B,)
            float32 if X is, and otherwise float64. It is NaN where the fit is.

        Raises
        ------
        ValueError
            If X has another shape or a value that is not finite, or a label has no fit.

        Examples
        --------
        >>> import fastridge as fr
        >>> fits = fr.solve_many([0, 1, 0, 1], [1, 3, 5, 4], by=["a", "a", "b", "b"])
        >>> fits.predict([2, 2], by=["b", "a"]).round(3)
        array([3., 5.])
        """
        check_same_index(X=X, by=by)
        (B, D), tail = self.coef.shape[:2], self.intercept.shape[1:]
        is_stack = not is_frame(X) and np.ndim(X) == 3  # type: ignore[arg-type]
        stack: Any = arrays.read_local(X, "X") if is_stack else None
        if stack is not None and (by is not None or stack.shape[::2] != (B, D)):
            raise ValueError(f"X has shape {stack.shape}, but must be ({B}, M, {D}), with no by")
        rows = arrays.read_rows(X if stack is None else stack.reshape(-1, D), D, self.feature_names)
        rows = arrays.as_unit_stride(arrays.dense(arrays.read_local(rows, "X")))
        arrays.check_values(rows, "X", self.feature_names)
        fits = np.arange(B).repeat(stack.shape[1]) if is_stack else self._fits_for(by, len(rows))
        values = np.empty((len(rows), *tail), rows.dtype)
        size = PREDICTED_VALUES // self.coef[0].size + 1
        for start in range(0, len(rows), size):
            some, own = slice(start, start + size), fits[start : start + size]
            products = np.einsum("ij,ij...->i...", rows[some], self.coef[own])
            values[some] = products + self.intercept[own]
        return values if stack is None else values.reshape(*stack.shape[:2], *tail)

    def _fits_for(self, by: Any, M: int) -> Array:
        known = self.labels if self.forecast is None else None
        if (by is None) != (known is None):
            raise ValueError("by is needed for, and only for, fits that solve_many made with by")
        if known is None:
            if len(self) != M:
                raise ValueError(f"X has {M} rows, but needs one for each of {len(self)} fits")
            return np.arange(M)
        labels, codes = coded(by, "by", M)
        try:
            places = np.searchsorted(known, labels).clip(max=len(known) - 1)
        except TypeError:
            places = np.zeros(len(labels), int)
        if (unknown := known[places] != labels).any():
            raise ValueError(f"by has labels that have no fit: {labels[unknown][:10].tolist()}")
        return places[codes]

    def to_frame(self) -> SupportsShape:
        """Make a table with a row for each fit, or for each fit and target.

        Returns
        -------
        data frame
            Of the kind that was given, or else of pandas, with its index or the labels. Its columns
            are the intercept, the features, and then the other arrays that are here.

        Examples
        --------
        >>> import fastridge as fr
        >>> fr.solve_many([0, 1, 0, 1], [1, 3, 5, 4], by=["a", "a", "b", "b"]).to_frame()
               intercept   x0  count
        label...
        a            1.0  2.0      2
        b            5.0 -1.0      2
        """
        layout, (B, D), T = self._layout, self.coef.shape[:2], self.intercept[0].size
        names = _summary.feature_labels(self.feature_names, range(D))
        taken, columns, keys = {*names, *map(str, names)}, {}, {}

        def own(name: Any) -> Any:
            taken.add(name := spare_name(name, taken))
            return name

        columns[own("intercept")] = self.intercept.ravel()
        columns |= {name: self.coef[:, j].ravel() for j, name in enumerate(names)}
        for name in "count", "forecast", "noise_std", "r2", "intercept_std":
            if getattr(self, name) is not None:
                columns[own(name)] = getattr(self, name).ravel()
        if self.coef_std is not None:
            columns |= {
                own(f"{name}_std"): self.coef_std[:, j].ravel() for j, name in enumerate(names)
            }
        if self.labels is not None and self.forecast is None:
            keys[own("label" if layout.key is None else layout.key)] = self.labels.repeat(T)
        elif self.intercept.ndim > 1 and layout.row_index is None:
            keys[own("fit")] = np.arange(B).repeat(T)
        if self.intercept.ndim > 1:
            keys[own("target")] = np.tile(layout.targets(T), B)
        return layout.frame(columns, keys, T)
