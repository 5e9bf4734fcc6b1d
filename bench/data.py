"""Seeded made-up problems, and real ones from the data folder. Each gives X and y."""

import os
from pathlib import Path

import numpy as np
from scipy import sparse

from bench.results import ROOT

FOLDER = Path(os.getenv("FASTRIDGE_DATA", ROOT.parent / "shared" / "data"))


class MissingData(Exception):
    pass


def real(name, rows=None):
    def file(suffix):
        path = FOLDER / (name + suffix)
        if not path.exists():
            raise MissingData(f"no {path.name} in the data folder (set FASTRIDGE_DATA)")
        return path

    if name == "we8there":
        return sparse.load_npz(file("_X.npz")).astype(float), np.load(file("_y.npz"))["y"]
    if name in ("gasoline", "diabetes_lars"):
        target = "octane" if name == "gasoline" else "y"
        table = np.genfromtxt(file(".csv"), delimiter=",", names=True)
        columns = [table[column] for column in table.dtype.names if column != target]
        return np.column_stack(columns), table[target].copy()
    with np.load(file(".npz")) as arrays:
        return arrays["X"][:rows], arrays["y"][:rows]


def linear(N, D, targets=None, correlation=0.0):
    """Autoregressive columns, up to 100 true features, and noise at a third of the signal."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((N, D))
    if correlation:
        for j in range(1, D):
            X[:, j] = correlation * X[:, j - 1] + np.sqrt(1 - correlation**2) * X[:, j]
    return X, _response(X, targets, rng)


def correlated(N, D):
    return linear(N, D, correlation=0.6 if D > N else 0.9)


def scattered(N, D, entries):
    rng = np.random.default_rng(0)
    where = rng.integers(N, size=entries, dtype="i4"), rng.integers(D, size=entries, dtype="i4")
    X = sparse.csc_array((rng.standard_normal(entries), where), shape=(N, D))
    return X, _response(X, None, rng)


def smooth(N, D):
    """A curved function in which the later features matter less."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((N, D))
    waves = np.sin(X * np.linspace(1.5, 0.3, D))
    return X, waves.sum(axis=1) + waves[:, 0] * waves[:, -1] + 0.2 * rng.standard_normal(N)


def standardised(X, y):
    # A unit variance in y undoes glmnet's own scaling, which would change the elastic net.
    return (X - X.mean(axis=0)) / X.std(axis=0), (y - y.mean()) / y.std()


def _response(X, targets, rng):
    D, tail = X.shape[1], (targets,) if targets else ()
    true = rng.choice(D, min(D, 100), replace=False)
    w = np.zeros((D, *tail))
    w[true] = rng.standard_normal((len(true), *tail))
    signal = X @ w
    return signal + signal.std() / 3 * rng.standard_normal(signal.shape)
