"""The outcome of cross-validation."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from .. import _summary
from .._errors import ConvergenceError
from .._solvers.selection import RULES, choose
from .._solvers.solution import Report
from .._typing import FloatArray, KernelLike, MatrixLike, SupportsShape
from . import tables
from .fit import Fit, NamedByFit
from .path import Path
from .refits import Refits


class Curve(NamedTuple):
    """One candidate's held-out errors, in `Selection.curves`.

    Attributes
    ----------
    penalties, errors, std_errors : ndarray
        As in a `Selection`.
    kernel : Kernel, Nystrom, callable, "precomputed" or None
        From `ridge_cv`, the candidate.
    l2_ratio, relax : float or None
        From `lasso_cv`, the candidate.

    Examples
    --------
    >>> import fastridge as fr
    >>> best = fr.ridge_cv([0, 1, 2, 3], [1, 3, 5, 7], [1.0], kernel=[fr.RBF(1), fr.Linear()])
    >>> [curve.errors.round(1) for curve in best.curves]
    [array([5.7]), array([0.9])]
    """

    penalties: FloatArray
    errors: FloatArray
    std_errors: FloatArray
    kernel: KernelLike | None = None
    l2_ratio: float | None = None
    relax: float | None = None


@dataclass(eq=False)
class Selection(NamedByFit):
    """The outcome of cross-validation, as `ridge_cv` and `lasso_cv` return it.

    It keeps the caller's X and y, not copies, from which `path` and the other rule's fit are made
    when they are first read.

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
    _curves: tuple[Curve, ...] = ()  # if there were several
    _path: Path | None = None
    _other_fit: Fit | None = None  # by the rule that did not choose
    _refits: Refits | None = None

    __repr__ = _summary.of_selection

    @property
    def _choice(self) -> Any:
        """Among `penalties`."""
        return self.penalty if self.level is None else self.level

    @property
    def curves(self) -> tuple[Curve, ...]:
        """A `Curve` for each kernel, or for each `l2_ratio` and `relax`, in the order tried."""
        own = self.penalties, self.errors, self.std_errors, self.kernel, self.l2_ratio, self.relax
        return self._curves or (Curve(*own),)

    @property
    def path(self) -> Path:
        """The `Path` of all the rows at `penalties`, for the candidate that was chosen."""
        if self._path is None:
            self._path = self._rows("path").path()
        return self._path

    @property
    def penalty_min(self) -> float | FloatArray:
        """`penalty` by the least error."""
        return self._penalty_by("min")

    @property
    def penalty_1se(self) -> float | FloatArray:
        """The largest that was tried whose error is within a standard error of the least."""
        return self._penalty_by("1se")

    @property
    def fit_min(self) -> Fit:
        """The model of all the rows at `penalty_min`."""
        return self._fit_by("min")

    @property
    def fit_1se(self) -> Fit:
        """The model of all the rows at `penalty_1se`."""
        return self._fit_by("1se")

    def _choices(self) -> dict[str, Any]:
        """`_choice` by each rule."""
        curve = self.penalties, self.errors, self.std_errors
        return {rule: self.penalties[choose(*curve, rule)] for rule in RULES}

    def _penalty_by(self, rule: str) -> Any:
        choice = self._choices()[rule]
        if self.level is None:
            return choice if choice.ndim else float(choice)
        return self.penalty * (choice / np.where(self.level, self.level, 1.0))

    def _fit_by(self, rule: str) -> Fit:
        if np.array_equal(choice := self._choices()[rule], self._choice):
            return self.fit
        if self._other_fit is None:
            self._other_fit = self._rows(f"fit_{rule}").fit(choice)
        return self._other_fit

    def _rows(self, wanted: str) -> Refits:
        if self._refits is None:
            raise ValueError(
                f"{wanted} needs the training rows, which were not saved or pickled with this "
                "selection. Read it before saving, or fit the rows at these penalties again."
            )
        return self._refits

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

    def to_frame(self) -> SupportsShape:
        """Make a table of `curves`, with a row for each penalty that was tried.

        Returns
        -------
        data frame
            Of the kind that was given, or else of pandas, with an `error` and a `std_error`. Rows
            go by penalty and, where there are several, by kernel, `l2_ratio`, `relax` and target.

        Examples
        --------
        >>> import fastridge as fr
        >>> fr.ridge_cv([0, 1, 2, 3], [1, 3, 5, 7], [15.0, 5.0]).to_frame().round()
                 error  std_error
        penalty...
        15.0       7.0        3.0
        5.0        4.0        2.0
        """
        return tables.of_curves(self.curves, self.fit._layout)

    def _portable(self) -> "Selection":
        """Without the training rows, but with what is fitted from them, if that is quick."""
        if self._refits and self._refits.is_quick(self.fit, len(self.penalties)):
            for name in "path", "fit_min", "fit_1se":
                with suppress(ValueError, ConvergenceError):
                    getattr(self, name)
        return replace(self, _refits=None)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self._portable())
