"""Kernel ridge, through every call that fits it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastridge as fr
from fastridge import reference
from fastridge._solvers import kernel_ridge, one_call

RBF = fr.RBF(2.0)


@pytest.mark.parametrize(
    "kernel", [RBF, fr.Polynomial(2), RBF * fr.Linear(), lambda A, B: np.exp(A @ B.T / 9)], ids=repr
)
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("standardize", [True, False])
def test_it_is_the_references(fit_kernel, problem, assert_close, kernel, intercept, standardize):
    X, y, weights = problem(30, 3)
    weights[4] = 0
    model = {
        "kernel": kernel,
        "weights": weights,
        "intercept": intercept,
        "standardize": standardize,
    }
    fit = fit_kernel(X + 1, y, 0.3, route="dual", **model)
    expected = reference.solve(X + 1, y, l2=0.3, **model)
    assert_close(fit.predict(X), expected.predict(X))
    assert_close(fit.dual_coef, expected.dual_coef)
    assert fit.coef is None


def test_with_no_intercept_it_is_the_textbook_formula(problem, assert_close):
    X, Y, _ = problem(30, 3, 6)
    l2 = np.arange(1.0, 7)
    fit = fr.solve(X, Y, l2=l2[None], kernel=RBF, intercept=False)
    A = np.transpose([np.linalg.solve(RBF(X) + l2[t] * np.eye(30), Y[:, t]) for t in range(6)])
    assert_close(fit.dual_coef, A)
    assert_close(fit.predict(X + 1), RBF(X + 1, X) @ A)


def test_a_precomputed_matrix_is_its_kernel(fit_kernel, problem, assert_close):
    X, y, weights = problem(30, 3)
    weights[4], K = 0, RBF(X)
    fit = fit_kernel(K, y, 0.3, kernel="precomputed", weights=weights)
    expected = fr.solve(X, y, l2=0.3, kernel=RBF, weights=weights)
    assert_close(fit.predict(RBF(X[:7] + 1, X)), expected.predict(X[:7] + 1))
    assert (RBF(X) == K).all()


@pytest.mark.parametrize("route", ["primal", "dual"])
@pytest.mark.parametrize("standardize", [True, False])
def test_the_linear_kernel_is_ridge(fit_kernel, tall_or_wide, assert_close, route, standardize):
    X, y, weights = tall_or_wide
    X, model = 3 * X + 1e4, {"weights": weights, "standardize": standardize}
    fit = fit_kernel(X, y, 0.3, kernel=fr.Linear(), route=route, **model)
    assert_close(fit.predict(X + 1), fr.solve(X, y, l2=0.3, **model).predict(X + 1))
    assert fit.coef is None
    if route == "dual":
        assert_close(fit.dual_coef, weights * (y - fit.predict(X)) / 0.3, 1e-8)
    else:
        assert fit.dual_coef is None


def test_a_polynomial_is_the_same_on_both_routes(fit_kernel, problem, assert_close):
    X, y, _ = problem(50, 3)
    primal, dual = (
        fit_kernel(X, y, 0.3, kernel=fr.Polynomial(), route=r) for r in ("primal", "dual")
    )
    assert_close(primal.predict(X + 1), dual.predict(X + 1))


def test_an_offset_in_y_is_added_to_the_predictions(fit_kernel):
    x, grid = np.linspace(0, 10, 50), np.linspace(-20, 30, 77)
    plain, raised = (
        fit_kernel(x, np.sin(x) + c, 0.01, kernel=RBF).predict(grid) for c in (0, 1000)
    )
    assert_allclose(raised, plain + 1000, rtol=0, atol=1e-10)


def test_timestamps_give_the_fit_of_centred_times(fit_kernel, assert_close):
    x = 10.0 * np.arange(60)
    y, kernel = np.sin(x / 50), fr.RBF(60.0)
    expected = fr.solve(x, y, l2=0.01, kernel=kernel).predict(x + 3)
    assert_close(fit_kernel(x + 1.7e9, y, 0.01, kernel=kernel).predict(x + 1.7e9 + 3), expected)


@pytest.mark.parametrize(
    "call",
    [
        lambda X, y, l2, **model: fr.solve(X, y, l2=l2, **model),
        lambda X, y, l2, **model: fr.ridge_path(X, y, [l2], **model)[0],
        lambda X, y, l2, **model: fr.ridge_cv(X, y, [l2], **model),
        lambda X, y, l2, **model: fr.ridge_cv(X, y, [l2], cv=3, **model),
    ],
    ids=["solve", "ridge_path", "leave-one-out", "K-fold"],
)
@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
def test_repeated_rows_with_no_penalty_suggest_one_that_works(problem, call, scale):
    X, y, weights = problem(20, 3)
    X[9], y[9], model = X[2], y[2], {"kernel": scale * RBF, "weights": weights * scale}
    with pytest.raises(fr.NotPositiveDefiniteError, match="at row 9") as caught:
        call(X, y, 0.0, **model)
    assert caught.value.pivot == 9
    enough = float(str(caught.value).split("l2=")[1].split()[0])
    assert_allclose(call(X, y, enough, **model).predict(X), y, atol=1e-5)


@pytest.fixture
def float32_first(monkeypatch):
    monkeypatch.setattr(kernel_ridge, "_worth_float32", lambda *_: True)
    monkeypatch.setattr(one_call, "MOST_ROWS", 0)


def backward_error(fit, K, Y):
    """The residual, beside the sizes that were summed to give it."""
    residual = Y - fit.intercept - K.astype(np.longdouble) @ fit.dual_coef
    return np.linalg.norm(residual) / (np.linalg.norm(K, 2) * np.linalg.norm(fit.dual_coef))


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("l2", [10.0, 0.1, 1e-3])
@pytest.mark.parametrize("kernel", [RBF, fr.Matern(2.0) + 0.1 * fr.Linear()], ids=repr)
def test_a_float32_factor_leaves_a_float64_residual(float32_first, problem, intercept, l2, kernel):
    X, Y, weights = problem(300, 4, 2)
    Y[:, 1], model = 4, {"l2": l2, "kernel": kernel, "weights": weights, "intercept": intercept}
    fit, expected = fr.solve(X, Y, **model), reference.solve(X, Y, **model)
    assert fit.report.method == "float32 cholesky+conjugate gradients"
    K = reference.gram(kernel, X) + np.diag(l2 / weights)
    assert backward_error(fit, K, Y) < 3 * backward_error(expected, K, Y)
    assert not intercept or abs(fit.dual_coef.sum()) < 1e-14 * abs(fit.dual_coef).sum()


@pytest.mark.parametrize(("l2", "steps"), [(1e-9, 40), (1e-2, 1)], ids=["breaks down", "stalls"])
def test_a_float32_factor_that_fails_gives_way(float32_first, problem, monkeypatch, l2, steps):
    monkeypatch.setattr(kernel_ridge, "MOST_STEPS", steps)
    X, y, _ = problem(300, 2)
    fit = fr.solve(X, y, l2=l2, kernel=RBF)
    assert fit.report.method == "cholesky"
    assert backward_error(fit, RBF(X) + l2 * np.eye(300), y) < 1e-15


@pytest.mark.parametrize("scale", [1e-100, 1e100])
def test_a_float32_factor_takes_any_size_of_y(float32_first, problem, assert_close, scale):
    X, y, _ = problem(100, 4)
    fit = fr.solve(X, scale * y, l2=0.1, kernel=RBF)
    assert_close(fit.dual_coef / scale, reference.solve(X, y, l2=0.1, kernel=RBF).dual_coef)


def test_a_fit_holds_one_triangle_and_predicts_in_less(problem, peak_bytes):
    X, y, _ = problem(2000, 4)
    fit = fr.solve(X, y, l2=0.1, kernel=RBF)
    assert peak_bytes(lambda: fr.solve(X, y, l2=0.1, kernel=RBF)) < 0.75 * 8 * 2000**2
    assert peak_bytes(lambda: fit.predict(X)) < 0.1 * 8 * 2000**2
