"""The engine's one-call fits and its longer loops, at awkward sizes, through the public calls."""

import numpy as np
import pytest
from scipy import sparse

import fastridge as fr
from fastridge import reference

SHAPES = [(2, 1), (3, 9), (9, 7), (17, 16), (23, 49), (49, 8), (130, 25), (31, 257), (300, 241)]


@pytest.fixture(params=SHAPES, ids=str)
def problem(request, rng):
    N, D = request.param
    return 1 + rng.standard_normal((N, D)), rng.standard_normal((N, 3)), 0.5 + rng.random(N)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("route", ["primal", "dual"])
@pytest.mark.parametrize("l2", [1.0, 1e-6])
def test_ridge_matches_the_reference(problem, order, route, l2):
    X, Y, weights = problem
    fit = fr.solve(np.asarray(X, order=order), Y, l2=l2, weights=weights, route=route)
    exact = reference.solve(X, Y, l2=l2, weights=weights)
    np.testing.assert_allclose(fit.coef, exact.coef, atol=1e-9 * np.abs(exact.coef).max())
    np.testing.assert_allclose(fit.predict(X), exact.predict(X), atol=1e-9)


@pytest.mark.parametrize("intercept", [True, False])
def test_kernel_ridge_matches_the_reference(problem, intercept):
    X, Y, weights = problem
    for kernel in fr.RBF(X.shape[1] ** 0.5), fr.Polynomial(2, 0.1):
        model = {"l2": 0.3, "kernel": kernel, "weights": weights, "intercept": intercept}
        ours, exact = fr.solve(X, Y, **model), reference.solve(X, Y, **model)
        np.testing.assert_allclose(ours.predict(X), exact.predict(X), atol=1e-9)


@pytest.mark.parametrize("T", [4, 5, 33])
@pytest.mark.parametrize("shape", [(3, 1), (40, 7), (9, 30), (130, 66)], ids=str)
@pytest.mark.parametrize("kernel", [None, fr.RBF(5.0)], ids=["linear", "RBF"])
def test_many_targets_match_the_reference(shape, T, kernel, rng):
    X, Y = rng.standard_normal(shape), 3 + rng.standard_normal((shape[0], T))
    ours, exact = (solve(X, Y, l2=0.5, kernel=kernel) for solve in (fr.solve, reference.solve))
    assert ours.report.solver.startswith("small")
    np.testing.assert_allclose(ours.predict(X), exact.predict(X), atol=1e-10)


@pytest.mark.parametrize("l2s", [[1.0], np.geomspace(0.1, 10, 11)], ids=["one", "eleven"])
def test_leave_one_out_matches_a_refit(problem, l2s):
    X, Y, weights = problem
    chosen = fr.ridge_cv(X, Y, l2s, weights=weights, route="primal")
    refit = reference.solve(X[:-1], Y[:-1], l2=chosen.penalty, weights=weights[:-1])
    np.testing.assert_allclose(chosen.held_out[-1:], refit.predict(X[-1:]), atol=1e-9)


@pytest.mark.parametrize("form", [np.ascontiguousarray, np.asfortranarray, sparse.csc_array])
def test_lasso_matches_the_reference(problem, form):
    X, Y, weights = problem
    ours, exact = (
        s(A, Y[:, 0], l1=0.5, weights=weights)
        for s, A in [(fr.solve, form(X)), (reference.solve, X)]
    )
    np.testing.assert_allclose(ours.predict(X), exact.predict(X), atol=1e-3)
    assert ours.report.gap <= 1e-8


def test_sparse_iteration_matches_the_dense_fit(rng):
    X, y = sparse.random_array((2001, 1203), density=0.004, rng=rng), rng.standard_normal(2001)
    fit = fr.solve(X, y, l2=1.0)
    assert fit.report.method == "conjugate gradients"
    np.testing.assert_allclose(fit.coef, fr.solve(X.toarray(), y, l2=1.0).coef, atol=1e-10)


@pytest.mark.parametrize(
    "spread, method", [(1.0, "float32 cholesky+refinement"), (1e-4, "cholesky+refinement")]
)
def test_float32_products_are_refined_to_float64_or_given_up(spread, method, rng):
    X, y = rng.standard_normal((1500, 620)), rng.standard_normal(1500)
    X[:, -1] = X[:, -2] + spread * X[:, -1]
    fit = fr.solve(X, y)
    assert fit.report.method == method
    exact = reference.solve(X, y).coef
    assert np.linalg.norm(fit.coef - exact) < 1e-10 * np.linalg.norm(exact)
