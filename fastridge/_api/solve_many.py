"""`solve_many`: a fit for each problem of a stack, or for each label."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .. import _progress
from .._data import arrays
from .._data.dataset import Dataset
from .._data.frames import check_same_index
from .._data.labels import NONE, Groups, read_groups
from .._data.layout import layout_of
from .._results.fits import Fits
from .._typing import MatrixLike, Missing, PenaltyLike
from .many import fit_many, read_dense


def solve_many(
    X: MatrixLike,
    y: MatrixLike,
    *,
    by: ArrayLike | None = None,
    l2: PenaltyLike | None = None,
    l1: PenaltyLike | None = None,
    weights: ArrayLike | None = None,
    intercept: bool = True,
    standardize: bool = False,
    missing: Missing = "raise",
    statistics: bool = False,
    check: bool = False,
) -> Fits:
    """Fit many linear models. Each is what `solve` gives on its rows, singular ones included.

    Parameters
    ----------
    X : array-like of shape (B, N, D); or with `by`, array-like or data frame of shape (N, D)
        The rows of B problems.
    y : array-like of shape (B, N), or (N,) with `by`
        The targets. It may have a last axis T, and results then have one too.
    by : array-like of shape (N,), optional
        A label for each row, in any order: integers, text, categories or datetimes.
    l2, l1 : float, array-like or mapping, optional
        As in `solve`, and the same for every problem.
    weights : array-like of shape (B, N) or (N,), optional
        One for each row, never rescaled.
    intercept : bool, default=True
        Whether each fit has one. It is never penalised.
    standardize : bool, default=False
        Fit on columns of unit variance within each problem.
    missing : {"raise", "drop"}, default="raise"
        "drop" leaves out a row with NaN, for each target separately.
    statistics : bool, default=False
        Add `coef_std`, `intercept_std`, `noise_std` and `r2`. It cannot go with `l1`.
    check : bool, default=False
        Compare up to 100 of the fits with `fastridge.reference`.

    Returns
    -------
    Fits
        In the order of the stack, or of the sorted labels. A problem with no rows is NaN.

    Raises
    ------
    ValueError, TypeError
        If an argument is bad, or a label is missing.
    ConvergenceError
        If a lasso could not be certified. Its `fit` has all the fits.
    CheckError
        If `check` finds a difference that the conditioning does not explain.
    MemoryError
        If the result is too large, before it is allocated.

    Examples
    --------
    >>> import fastridge as fr
    >>> fits = fr.solve_many([0, 1, 0, 1], [1, 3, 5, 4], by=["a", "a", "b", "b"])
    >>> fits.labels, fits.coef[:, 0].round(3)
    (array(['a', 'b'], dtype='<U1'), array([ 2., -1.]))
    """
    check_same_index(X=X, y=y, by=by, weights=weights)
    if by is None:
        data, groups = _read_stack(X, y, weights)
    else:
        data = read_dense(X, y, weights, "solve_many")
        groups = read_groups(by, data.N)

    def check_values() -> None:
        if by is not None or (arrays.in_range(data.X) and arrays.in_range(data.Y)):
            data.check_values()
            return
        for values, name in (data.X, "X"), (data.y, "y"):
            stack = values.reshape(len(groups.starts) - 1, -1, *values.shape[1:])
            b = np.argmin(
                (abs(stack) < np.float64(arrays.LARGEST)).reshape(len(stack), -1).all(axis=1)
            )
            arrays.check_values(stack[b], f"{name}[{b}]")

    options = {"l2": l2, "l1": l1, "intercept": intercept, "standardize": standardize}
    options |= {"missing": missing, "statistics": statistics, "check": check}
    with _progress.shown(True):
        return fit_many(data, groups, None, layout_of(X, y, by), check_values, **options)


def _read_stack(X: Any, y: Any, weights: Any) -> tuple[Dataset, Groups]:
    X, y = arrays.read_local(X, "X"), arrays.read_local(y, "y")
    if X.ndim != 3:
        raise ValueError(
            f"X has shape {X.shape}. Give a stack of shape (B, N, D), or by, a label for each row."
        )
    (B, N, D), tail = X.shape, y.shape[2:]
    if y.shape[:2] != (B, N) or len(tail) > 1:
        raise ValueError(
            f"X has shape {X.shape}, so y must be ({B}, {N}) or ({B}, {N}, T), not {y.shape}"
        )
    if weights is not None:
        weights = arrays.read_floats(weights, "weights")
        if weights.shape not in ((N,), (B, N)):
            raise ValueError(f"weights must have shape ({B}, {N}) or ({N},), not {weights.shape}")
        weights = np.broadcast_to(weights, (B, N)).ravel()
    data = read_dense(X.reshape(B * N, D), y.reshape(B * N, *tail), weights, "solve_many")
    return data, Groups(None, NONE, np.arange(B + 1) * N)
