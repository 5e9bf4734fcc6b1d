"""Ridge and Cholesky."""

from functools import cache

import numpy as np
from scipy import sparse
from scipy.linalg import get_lapack_funcs
from sklearn.linear_model import Ridge

import fastridge as fr
from bench import by_hand
from bench.timing import BY_HAND, Case, Entry, distance, library

L2 = 1.0


def tolerance(X):
    return 1e-4 if X.dtype == np.float32 else 1e-8


def stationarity(X, y, weights=None, l2=L2):
    """The size of the gradient at some coefficients, over its size at 0."""
    weights = np.ones(len(y)) if weights is None else weights.astype(float)

    def pull(residual):
        return X.T @ ((residual - weights @ residual / weights.sum()).T * weights).T

    def error(coef):
        coef = coef.astype(float)
        return np.linalg.norm(pull(y - X @ coef) - l2 * coef) / np.linalg.norm(pull(y))

    return error


def fit(X, y, weights=None):
    (N, D), dense = X.shape, not sparse.issparse(X)

    def coef(model):
        return model.fit(X, y, weights).coef_.T

    if dense:
        peers = {
            "intelex": library("sklearnex.linear_model", lambda m: coef(m.Ridge(L2))),
            "scikit-learn": lambda: coef(Ridge(L2)),
            BY_HAND: lambda: by_hand.ridge(X, y, L2, weights),
        }
        if D > N:
            del peers["intelex"]  # it would form a D × D matrix, and cannot be interrupted
    else:
        peers = {
            "scikit-learn": lambda: coef(Ridge(L2, tol=1e-10)),
            "scikit-learn lsqr": lambda: coef(Ridge(L2, tol=1e-10, solver="lsqr")),
        }
    return Case(
        lambda: fr.solve(X, y, l2=L2, weights=weights).coef,
        peers,
        stationarity(X, y, weights),
        tolerance(X),
        flops=N * D * min(N, D) + min(N, D) ** 3 / 3 if dense else None,
    )


def predict(X, y, rows):
    new = X[:rows].copy()
    ours, model = cache(lambda: fr.solve(X, y, l2=L2)), Ridge(L2).fit(X, y)
    coef, intercept = model.coef_.T, model.intercept_
    return Case(
        Entry(lambda: ours().predict(new), ours),
        {BY_HAND: lambda: new @ coef + intercept, "scikit-learn": lambda: model.predict(new)},
        lambda answer: np.abs(answer - model.predict(new)).max() / np.abs(y).max(),
        100 * tolerance(X),
    )


def path(X, y):
    l2s = np.geomspace(1e4, 1, 30)
    repeated = np.repeat(y[:, None], len(l2s), axis=1)
    return Case(
        lambda: fr.ridge_path(X, y, l2s).coefs,
        {
            BY_HAND: lambda: by_hand.ridge_path(X, y, l2s),
            "scikit-learn": lambda: Ridge(l2s, solver="svd").fit(X, repeated).coef_,
        },
        lambda coefs: stationarity(X, y, l2=l2s[-1])(coefs[-1]),
        tolerance(X),
    )


def cholesky(n, dtype=float):
    rng = np.random.default_rng(0)
    A = rng.random((n, n)).astype(dtype)
    A += A.T + n * np.eye(n, dtype=dtype)
    work, probe = A.copy(), rng.standard_normal(n)
    potrf = get_lapack_funcs("potrf", [A])

    def error(L):
        L = np.tril(L)
        return distance(L @ (probe @ L), A @ probe)

    def restore():
        np.copyto(work, A)

    # LAPACK gets the transpose: Fortran order with no copy, and its faster triangle.
    theirs = Entry(lambda: potrf(work.T, lower=True, overwrite_a=True, clean=False)[0], restore)
    ours = Entry(lambda: fr.cholesky_in_place(work), restore)
    return Case(ours, {"potrf": theirs}, error, tolerance(A), flops=n**3 / 3)
