"""Ridge by a column-scaled SVD, and the objective. Nothing here is shared with fastridge."""

from typing import NamedTuple

import numpy as np
from scipy import linalg
from threadpoolctl import ThreadpoolController

# The oracles' matrices are small, and idle BLAS threads would spin against the engine's.
BLAS = ThreadpoolController().select(internal_api=["openblas", "mkl", "blis"])
EPS = np.finfo(float).eps
# Storing a coefficient rounds it once, but a solver's own and a prediction's sum round it more.
ROUNDINGS = 16


class Model(NamedTuple):
    coef: np.ndarray
    intercept: float


def _scaled_svd(X, l2, cut=None):
    """Of the centred X above diag(√l2), at unit column norms, cut at `cut` roundings."""
    centred = X - X[0]
    A = np.vstack([centred - centred.mean(axis=0), np.diag(np.sqrt(l2 * np.ones(len(X.T))))])
    norms = linalg.norm(A, axis=0)
    norms[norms == 0] = 1
    U, s, Vt = linalg.svd(A / norms, full_matrices=False, lapack_driver="gesvd")
    kept = s > EPS * (cut or max(A.shape)) * s[0]
    return U[: len(X), kept], Vt[kept].T / s[kept] / norms[:, None]


def ridge(X, y, l2, cut=None):
    U, V = _scaled_svd(X, l2, cut)
    coef = V @ (U.T @ (y - y.mean()))
    return Model(coef, float(np.mean(y - X.astype(np.longdouble) @ coef)))


def held_out(X, y, l2, folds, cut=None):
    """Each row's prediction by refits, where `folds` lists the rows that each leaves out."""
    predictions = np.full(len(y), np.nan)
    for test in folds:
        train, values = np.delete(X, test, axis=0), np.delete(y, test)
        coef = ridge(train, values, l2, cut).coef
        predictions[test] = values.mean() + (X[test] - train[0] - (train - train[0]).mean(0)) @ coef
    return predictions


def leave_one_out(X, y, l2, cut=None):
    U = _scaled_svd(X, l2, cut)[0]
    room = 1 - 1 / len(y) - (U**2).sum(axis=1)
    residuals, is_lone = y - y.mean() - U @ (U.T @ (y - y.mean())), room < 1e-4
    refits = held_out(X, y, l2, np.flatnonzero(is_lone)[:, None], cut)
    return np.where(is_lone, refits, y - residuals / np.maximum(room, 1e-4))


def objective(X, y, model, l2=0.0, l1=0.0):
    w = np.asarray(model.coef, np.longdouble)
    residuals = y - (X @ w + model.intercept)
    return float(residuals @ residuals + np.sum(l2 * w**2) + np.sum(l1 * abs(w)))


def rounding(X, model):
    """How far the predictions move when each coefficient is rounded."""
    return ROUNDINGS * EPS * linalg.norm(abs(X) @ abs(model.coef) + abs(model.intercept))


def excess(X, y, ours, rivals, **penalties):
    """By what share of y's squares our objective is above a rival's, beyond its rounding.

    The rounding is the rival's, so that huge coefficients are no excuse for themselves.
    """
    least = min((objective(X, y, m, **penalties) ** 0.5 + rounding(X, m)) ** 2 for m in rivals)
    return max(objective(X, y, ours, **penalties) - least, 0.0) / (len(y) * y.var())


def block_gap(X, Y, W, groups, l1):
    """The group lasso's duality gap over ‖Y‖², for centred X and Y (N, T), with joint targets."""
    R, limits = Y - X @ W, l1 * np.sqrt(np.bincount(groups))
    pulls, lengths = (
        np.sqrt(np.bincount(groups, np.square(A).sum(axis=1))) for A in (2 * X.T @ R, W)
    )
    shrink = np.min(limits / np.maximum(limits, pulls))
    dual = shrink * np.sum(R * (2 * Y - shrink * R))
    return (np.sum(R**2) + limits @ lengths - dual) / np.sum(Y**2)
