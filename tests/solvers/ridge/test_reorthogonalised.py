"""Weak and dependent columns, by Cholesky QR, against mpmath."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import fastridge as fr
from bench import exact
from fastridge._plan.fallback import forced
from fastridge._solvers.linalg import refine


def design(kind, rng):
    X = rng.normal(size=(80, 4)) * [1, 1, 3e4, 1e-3] + [0, 0, 1e6, 0]
    if kind == "dummies":
        return np.hstack([X, *(np.eye(k)[rng.permutation(80) % k] for k in (3, 4))])
    counts = rng.integers(50, size=(80, 2))
    return (
        np.c_[X, counts, counts @ [1, 2]]
        if kind == "a sum"
        else np.c_[X, X[:, 0] + kind * X[:, 1] ** 2]
    )


def assert_exact(W, X, Y, l2, **model):
    expected = np.transpose([exact.ridge(X, y, l2, **model)[0] for y in Y.T])
    errors, sizes = (np.linalg.norm(A.T * X.std(axis=0), axis=1) for A in (W - expected, expected))
    assert (errors < 1e-10 * sizes).all()


@pytest.mark.parametrize("hold", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("kind", ["dummies", "a sum", 1e-7])
def test_least_squares_needs_no_householder_qr(kind, standardize, hold, rng):
    X, Y = design(kind, rng), rng.normal(size=(80, 2))
    model = {"weights": rng.uniform(0.5, 2, 80), "standardize": standardize}
    fit = fr.solve(hold(X), Y, **model)
    assert fit.report.solver == "cholesky qr"
    assert fit.report.rank == X.shape[1] - {"dummies": 2, "a sum": 1}.get(kind, 0)
    assert_exact(fit.coef, X, Y, 0.0, **model)


@pytest.mark.parametrize("kind", ["dummies", "a sum", 1e-5])
def test_many_targets_share_the_work_of_refining(kind, rng, monkeypatch):
    X, Y = design(kind, rng), rng.normal(size=(80, 12))
    monkeypatch.delattr(refine, "_exact_gradient")
    assert_exact(fr.solve(X, Y, l2=1e-6).coef, X, Y, 1e-6)


def test_targets_that_the_weak_column_does_not_explain_are_refined(rng):
    X = design(1e-6, rng)
    Y = X[:, :2] @ rng.normal(size=(2, 12))
    assert_exact(fr.solve(X, Y).coef, X, Y, 0.0)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("kind", ["dummies", "a sum", 1e-4])
def test_a_path_and_a_search_agree_with_qr(kind, intercept, rng):
    X, y = design(kind, rng), rng.normal(size=80)
    path = fr.ridge_path(X, y, [1e3, 1.0, 1e-3], intercept=intercept)
    assert path.reports[-1].solver == "cholesky+svd"
    for fit, l2 in zip(path, path.penalties, strict=True):
        assert_exact(fit.coef[:, None], X, y[:, None], l2, intercept=intercept)
    search = fr.ridge_cv(X, y, intercept=intercept)
    with forced("qr+svd"):
        careful = fr.ridge_cv(X, y, search.penalties, intercept=intercept)
    assert_allclose(search.errors, careful.errors, rtol=1e-8)


@pytest.mark.parametrize("code", [1e9, 1e20, 9.97e36])
def test_a_row_of_missing_value_codes_does_not_make_columns_dependent(code, rng):
    X, y = rng.normal(size=(300, 3)) * (rng.random((300, 3)) < 0.03), rng.normal(size=300)
    X[7, :2] = code
    declined = dict(fr.solve(X, y).report.declined)
    assert "far rows" in declined["cholesky qr"]
    others = np.arange(300) != 7
    coef, level = exact.ridge(X[others], y[others], 1.0)
    assert_allclose(fr.ridge_cv(X, y, [1.0]).held_out[7], X[7] @ coef + level, rtol=1e-9)
