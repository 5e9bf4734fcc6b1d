"""Batches, groups, rolling windows, and calls from Numba."""

import time

import numba
import numpy as np
import polars as pl

import fastridge as fr
from bench.timing import Case, Timed, distance, library


def stack(B, N, D, dtype=float, targets=()):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((B, N, D), dtype)
    Y = X @ rng.standard_normal((B, D, *(targets or [1])), dtype) + rng.standard_normal(
        (B, N, 1), dtype
    )
    y = Y if targets else Y[..., 0]

    def by_numpy(X=X, Y=Y):
        A = X - X.mean(axis=1, keepdims=True)
        return np.linalg.solve(A.mT @ A + np.eye(D, dtype=X.dtype), A.mT @ Y)

    truth = by_numpy(X[:50].astype(float), Y[:50].astype(float))
    return Case(
        lambda: fr.solve_many(X, y, l2=1.0).coef,
        {"NumPy": by_numpy},
        lambda coef: distance(coef[:50].reshape(truth.shape), truth),
        1e-8 if dtype is float else 1e-4,
    )


def slopes(N, labels):
    rng = np.random.default_rng(0)
    by, x = rng.permutation(N) % labels, rng.standard_normal(N)
    frame = pl.DataFrame({"label": by, "x": x, "y": x * (by % 7) + rng.standard_normal(N)})
    y, connections = frame["y"].to_numpy(), []
    truth = [np.polyfit(x[by == label], y[by == label], 1)[0] for label in range(10)]

    def by_duckdb(duckdb):
        if not connections:  # its own table, loaded beforehand
            connections.append(duckdb.connect())
            connections[0].from_arrow(frame.to_arrow()).create("t")
        start = time.perf_counter()
        query = "select label, regr_slope(y, x) s, regr_intercept(y, x) from t group by label"
        found = connections[0].sql(query).fetchnumpy()
        return Timed(time.perf_counter() - start, found["s"][found["label"].argsort()])

    return Case(
        lambda: fr.solve_many(frame["x"], frame["y"], by=frame["label"]).coef[:, 0],
        {"DuckDB": library("duckdb", by_duckdb)},
        lambda found: distance(found[:10], truth),
    )


def _frame(X, y):
    frame = pl.DataFrame(X, [f"x{j}" for j in range(X.shape[1])])
    return frame.with_columns(y=y), frame.columns


def window(X, y, size=252):
    (frame, names), truth = _frame(X, y), fr.solve(X[-size:], y[-size:]).coef

    def by_ds(ds):
        found = frame.select(
            ds.rolling_lin_reg(*names, target="y", window_size=size, add_bias=True)
        )
        return found[-1, 0]["coeffs"][: len(names)]

    def by_ols(_):
        model = {"window_size": size, "add_intercept": True, "mode": "coefficients"}
        found = frame.select(pl.col("y").least_squares.rolling_ols(*names, **model))
        return list(found[-1, 0].values())[: len(names)]

    peers = {"polars-ds": library("polars_ds", by_ds), "polars-ols": library("polars_ols", by_ols)}
    return Case(lambda: fr.rolling(X, y, size).coef[-1], peers, lambda w: distance(w, truth), 1e-6)


def half_life(X, y, rows=100):
    (frame, names), weights = _frame(X, y), 0.5 ** (np.arange(len(y))[::-1] / rows)
    truth = fr.solve(X, y, weights=weights).coef

    def by_ols(_):
        model = {"half_life": float(rows), "add_intercept": True, "mode": "coefficients"}
        found = frame.select(pl.col("y").least_squares.rls(*names, **model))
        return list(found[-1, 0].values())[: len(names)]

    peers = {"polars-ols": library("polars_ols", by_ols)}
    return Case(
        lambda: fr.rolling(X, y, half_life=rows).coef[-1], peers, lambda w: distance(w, truth), 1e-6
    )


def from_numba(X, y):
    ridge = numba.njit(lambda X, y: fr.compiled.ridge(X, y, 1.0))
    truth = fr.solve(X, y, l2=1.0).coef
    peers = {"our solve": lambda: fr.solve(X, y, l2=1.0).coef}
    return Case(lambda: ridge(X, y)[0], peers, lambda coef: distance(coef, truth))
