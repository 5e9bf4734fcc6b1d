"""`rolling`: a fit for each row, on the rows that end with it."""

from datetime import timedelta

import numpy as np
from numpy.typing import ArrayLike

from .. import _progress
from .._data.arguments import whole_number
from .._data.frames import check_same_index
from .._data.labels import read_duration, read_groups, read_times
from .._data.layout import layout_of
from .._results.fits import Fits
from .._solvers.many.passes import Window
from .._typing import MatrixLike, Missing, PenaltyLike
from .many import fit_many, read_dense


def rolling(
    X: MatrixLike,
    y: MatrixLike,
    window: float | str | timedelta | np.timedelta64 | None = None,
    *,
    half_life: float | str | timedelta | np.timedelta64 | None = None,
    times: ArrayLike | None = None,
    min_rows: int | None = None,
    by: ArrayLike | None = None,
    l2: PenaltyLike | None = None,
    weights: ArrayLike | None = None,
    intercept: bool = True,
    missing: Missing = "raise",
    statistics: bool = False,
    check: bool = False,
) -> Fits:
    """Fit a linear model at each row. It is what `solve` gives on the window that ends there.

    Parameters
    ----------
    X : array-like or data frame of shape (N, D) or (N,)
        The rows, oldest first.
    y : array-like of shape (N,) or (N, T)
        The targets. Results have a last axis T if `y` has one.
    window : int, float or duration, optional
        A count of rows; or with `times`, the rows less than this much older. For datetimes it is a
        timedelta, or text such as "30d". By default the window holds all the earlier rows.
    half_life : float or duration, optional
        The age at which a row's weight is halved, in the same units. The newest row keeps its own.
    times : array-like of shape (N,), optional
        Numbers or datetimes, sorted within each label. Among ties, the order of the rows decides.
    min_rows : int, optional
        A fit with fewer rows is NaN. By default it is a `window` of rows, or else D + 1.
    by : array-like of shape (N,), optional
        A label for each row. A window holds only rows with its own label.
    l2 : float, array-like or mapping, optional
        As in `solve`.
    weights : array-like of shape (N,), optional
        One for each row, never rescaled.
    intercept : bool, default=True
        Whether each fit has one. It is never penalised.
    missing : {"raise", "drop"}, default="raise"
        "drop" leaves out a row with NaN, for each target separately. It keeps its place in the
        window, but does not count towards `min_rows`.
    statistics : bool, default=False
        Add `coef_std`, `intercept_std`, `noise_std` and `r2`.
    check : bool, default=False
        Compare up to 100 of the fits with `fastridge.reference`.

    Returns
    -------
    Fits
        One for each row, in X's order, with a `forecast` of each row from the fit before it.

    Raises
    ------
    ValueError, TypeError
        If an argument is bad, a label or a time is missing, or the times are not sorted.
    CheckError
        If `check` finds a difference that the conditioning does not explain.
    MemoryError
        If the result is too large, before it is allocated.

    Examples
    --------
    >>> import fastridge as fr
    >>> fits = fr.rolling([0, 1, 2, 3], [0, 1, 4, 9], 2)
    >>> fits.coef[:, 0].round(3), fits.forecast.round(3)
    (array([nan,  1.,  3.,  5.]), array([nan, nan,  2.,  7.]))
    """
    check_same_index(X=X, y=y, by=by, times=times, weights=weights)
    data = read_dense(X, y, weights, "rolling")
    groups = read_groups(by, data.N)
    moments = None if times is None else read_times(times, groups, data.N)
    length, least = read_duration(window, "window", moments), data.D + 1
    if window is not None and times is None:
        least = whole_number(window, "window")
    if min_rows is not None:
        least = whole_number(min_rows, "min_rows")
    if times is None and least > length:
        raise ValueError(f"min_rows={least} is more than a window of {window} rows can hold")
    span = Window(
        moments, length, read_duration(half_life, "half_life", moments), min(least, data.N + 1)
    )
    options = {"l2": l2, "l1": None, "intercept": intercept, "standardize": False}
    options |= {"missing": missing, "statistics": statistics, "check": check}
    with _progress.shown(True):
        layout = layout_of(X, y, by, has_rows=True)
        return fit_many(data, groups, span, layout, data.check_values, **options)
