"""Ridge in arbitrary precision, for small problems that float64 cannot referee."""

import mpmath
import numpy as np

DIGITS = 250
NUDGE = 120  # decades down to a penalty too small to see, which picks the shortest of equal answers

_precise = np.frompyfunc(mpmath.mpf, 1, 1)


def _solve(H, B):
    """Gauss–Jordan elimination, which a positive definite H needs no pivoting for."""
    M = np.hstack([H, B])
    for j in range(len(H)):
        row = M[j, j:] / M[j, j]
        M[:, j:] -= np.outer(M[:, j], row)
        M[j, j:] = row
    return M[:, len(H) :]


def ridge(X, y, l2=0.0, weights=None, intercept=True, standardize=False):
    """The coefficients and the intercept of one target, rounded once at the end."""
    faintest = max(0, int(-np.log10(np.min(l2, initial=1.0, where=np.greater(l2, 0)))))
    with mpmath.workdps(DIGITS + faintest):
        X, y = _precise(np.asarray(X, float)), _precise(np.asarray(y, float))
        weights = _precise(np.ones(len(X)) if weights is None else np.asarray(weights, float))
        # Measured from a row that counts, a constant column is exactly 0.
        origin = X[np.argmax(weights)]
        x_mean = origin + weights @ (X - origin) / weights.sum()
        y_mean = weights @ y / weights.sum()
        variances = weights @ (X - x_mean) ** 2 / weights.sum()
        units = np.where((variances > 0) & standardize, variances, 1)
        if not intercept:
            x_mean, y_mean = 0 * x_mean, 0
        A = X - x_mean
        penalties = (
            _precise(l2 * np.ones(len(units))) + mpmath.mpf(10) ** -(NUDGE + faintest)
        ) * units
        H = (A.T * weights) @ A + np.diag(penalties)
        coef = _solve(H, (A.T @ (weights * (y - y_mean)))[:, None])[:, 0]
        return coef.astype(float), float(y_mean - x_mean @ coef)
