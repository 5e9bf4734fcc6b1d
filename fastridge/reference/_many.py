"""`solve_many` and `rolling`, as loops over `solve`."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ._arrays import Array, _dense, _matrix
from ._solve import solve


@dataclass(frozen=True)
class Fits:
    """What `reference.solve_many` and `reference.rolling` return, with a last axis T if y had one.

    Attributes
    ----------
    coef, coef_std : ndarray of shape (B, D)
        The coefficients, and their standard errors.
    intercept, intercept_std, noise_std, r2, count : ndarray of shape (B,)
        As in `fastridge.Fits`.
    forecast : ndarray of shape (B,), or None
        Each row, by the fit before it.

    Examples
    --------
    >>> from fastridge import reference
    >>> reference.rolling([0, 1, 2, 3], [0, 1, 4, 9], 2).count
    array([1., 2., 2., 2.])
    """

    coef: Array
    coef_std: Array
    intercept: Array
    intercept_std: Array
    noise_std: Array
    r2: Array
    count: Array
    forecast: Array | None = None


def _one(X: Array, y: Array, weights: Array, fading: Array, least: int, **model: Any) -> list[Any]:
    """The fields of one fit of one target."""
    kept = (weights > 0) & ~np.isnan(X).any(axis=1) & ~np.isnan(y)
    X, y, weights, fading = X[kept], y[kept], weights[kept], fading[kept]
    if len(y) < least:
        return [np.full(X.shape[1], np.nan)] * 2 + [np.nan] * 4 + [len(y)]
    total, level = weights * fading, model["intercept"]
    fit: Any = solve(X, y, weights=total, **model)
    mean = np.average(X, axis=0, weights=total)
    variances = np.average((X - mean) ** 2, axis=0, weights=total)
    roots = np.sqrt(np.where(variances > 0, variances, 1.0) if model["standardize"] else 1.0)
    Z, penalties = (X - level * mean) / roots, np.broadcast_to(model["l2"], X.shape[1:])
    # Each estimate is linear in y, and in the prior's own rows.
    inverse = np.linalg.pinv(
        np.vstack([Z * np.sqrt(total)[:, None], np.diag(np.sqrt(penalties))]), 1e-13
    )
    slopes = inverse * np.append(np.sqrt(fading), np.ones(len(mean))) / np.reshape(roots, (-1, 1))
    share = np.append(np.sqrt(total * fading) / total.sum(), np.zeros(len(mean)))
    leverages = total * (np.square(inverse.T @ Z.T).sum(axis=0) + level / total.sum())
    degrees, squares = fading @ (1 - leverages), total @ (y - fit.predict(X)) ** 2
    noise = np.sqrt(squares / degrees) if degrees > 1e-6 else np.nan
    spread = total @ (y - level * np.average(y, weights=total)) ** 2
    errors = (
        noise * np.linalg.norm(slopes, axis=1),
        noise * level * np.linalg.norm(share - mean @ slopes),
    )
    return [
        fit.coef,
        errors[0],
        fit.intercept,
        errors[1],
        noise,
        1 - squares / spread if spread else np.nan,
        len(y),
    ]


def _each(
    X: Array, y: Array, members: list[Any], weights: Any, least: int, **model: Any
) -> list[Array]:
    """`members` are pairs of rows and their fading."""
    weights = np.ones(len(y)) if weights is None else weights
    found = [
        [
            _one(X[rows], column[rows], weights[rows], fading, least, **model)
            for rows, fading in members
        ]
        for column in _matrix(y).T
    ]
    fields = [np.stack([[fit[k] for fit in fits] for fits in found], axis=-1) for k in range(7)]
    return [field.astype(float) if y.ndim > 1 else field[..., 0].astype(float) for field in fields]


def solve_many(
    X: ArrayLike,
    y: ArrayLike,
    *,
    by: ArrayLike | None = None,
    l2: ArrayLike = 0,
    l1: ArrayLike = 0,
    weights: ArrayLike | None = None,
    intercept: bool = True,
    standardize: bool = False,
) -> Fits:
    """Compute the fits of `fastridge.solve_many`. Rows with NaN are dropped.

    Parameters
    ----------
    X, y : array-like
        Stacks (B, N, D) and (B, N), or rows that `by` labels. y may have a last axis T.
    by : array-like of shape (N,), optional
        Each row's label.
    l2, l1 : float or array-like of shape (D,), default=0
        The penalties.
    weights : array-like of shape (B, N) or (N,), optional
        One for each row.
    intercept, standardize : bool
        As in `solve`.

    Returns
    -------
    Fits
        The reference's own. Its statistics take no account of `l1`.

    Examples
    --------
    >>> from fastridge import reference
    >>> reference.solve_many([0, 1, 0, 1], [1, 3, 5, 4], by=[7, 7, 9, 9]).coef.round(3)
    array([[ 2.],
           [-1.]])
    """
    X, y = _dense(X), _dense(y)
    if by is None:
        B, N, D = X.shape
        weights = None if weights is None else np.broadcast_to(weights, (B, N)).ravel()
        X, y, by = X.reshape(-1, D), y.reshape(B * N, *y.shape[2:]), np.arange(B).repeat(N)
    groups = [np.flatnonzero(np.asarray(by) == label) for label in np.unique(by)]
    model: Any = {"l2": l2, "l1": l1, "intercept": intercept, "standardize": standardize}
    members = [(rows, np.ones(len(rows))) for rows in groups]
    return Fits(
        *_each(_matrix(X), y, members, None if weights is None else _dense(weights), 1, **model)
    )


def rolling(
    X: ArrayLike,
    y: ArrayLike,
    window: float | None = None,
    *,
    half_life: float | None = None,
    times: ArrayLike | None = None,
    min_rows: int | None = None,
    by: ArrayLike | None = None,
    l2: ArrayLike = 0,
    weights: ArrayLike | None = None,
    intercept: bool = True,
) -> Fits:
    """Compute the fits of `fastridge.rolling`. Rows with NaN are dropped.

    Parameters
    ----------
    X, y : array-like of shape (N, D), and (N,) or (N, T)
        The rows, oldest first.
    window, half_life : float, optional
        In rows, or in the units of `times`.
    times : array-like of shape (N,), optional
        Numbers.
    min_rows : int, optional
        By default a `window` of rows, or else D + 1.
    by : array-like of shape (N,), optional
        Each row's label.
    l2 : float or array-like of shape (D,), default=0
        The penalty.
    weights : array-like of shape (N,), optional
        One for each row.
    intercept : bool, default=True
        Whether to fit one.

    Returns
    -------
    Fits
        The reference's own.

    Examples
    --------
    >>> from fastridge import reference
    >>> reference.rolling([0, 1, 2, 3], [0, 1, 4, 9], 2).forecast.round(3)
    array([nan, nan,  2.,  7.])
    """
    X, y = _matrix(X), _dense(y)
    labels, members = np.zeros(len(X)) if by is None else np.asarray(by), []
    before: dict[int, int] = {}
    for n in range(len(X)):
        rows = np.flatnonzero(labels[: n + 1] == labels[n])
        moments = np.arange(len(rows)) if times is None else np.asarray(times)[rows]
        ages = moments[-1] - moments
        within = ages < (window or np.inf)
        members.append((rows[within], 0.5 ** (ages[within] / (half_life or np.inf))))
        before |= {n: rows[-2]} if len(rows) > 1 else {}
    least = min_rows or (int(window) if window and times is None else X.shape[1] + 1)
    model: Any = {"l2": l2, "intercept": intercept, "standardize": False}
    fields = _each(X, y, members, None if weights is None else _dense(weights), least, **model)
    forecast = np.full(y.shape, np.nan)
    for n, earlier in before.items():
        forecast[n] = fields[2][earlier] + X[n] @ fields[0][earlier]
    return Fits(*fields[:7], forecast)  # type: ignore[call-arg]
