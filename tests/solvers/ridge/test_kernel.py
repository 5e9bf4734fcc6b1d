"""Kernel ridge, through every call that fits it."""

from functools import partial

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastridge as fr
from fastridge import reference
from fastridge._plan.fallback import forced
from fastridge._solvers.ridge import kernel as kernel_ridge

RBF = fr.RBF(2.0)


@pytest.mark.parametrize(
    "kernel",
    [RBF, fr.Polynomial(2), RBF * fr.Linear(), lambda A, B: np.exp(A @ B.T / 9)],
    ids=["RBF", "polynomial", "product", "callable"],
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
def float32_first():
    with forced("float32 kernel", "kernel"):
        yield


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
    monkeypatch.setattr(kernel_ridge, "MAX_PCG_STEPS", steps)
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


def rounded_kinship(rng, N, markers):
    """VanRaden's centred matrix, as a text file would hold it, and a trait."""
    Z = rng.binomial(2, 0.3, (N, markers)).astype(float)
    Z -= Z.mean(axis=0)
    K, values = Z @ Z.T / (0.42 * markers), Z @ rng.standard_normal(markers)
    return K, K.round(4), values / values.std()


@pytest.mark.parametrize("cv", [None, 4])
def test_a_rounded_kinship_matrix_is_searched_as_it_is_solved(rng, cv):
    exact, K, y = rounded_kinship(rng, 120, 40)
    y += 0.5 * rng.standard_normal(120)
    assert np.linalg.eigvalsh(K)[0] < -1e-4
    model = {"kernel": "precomputed"}
    ours, expected = (fr.ridge_cv(A, y, cv=cv, **model) for A in (K, exact))
    assert ours.errors.min() == pytest.approx(expected.errors.min(), rel=1e-3)
    ours, expected = (fr.posterior(A, y, **model) for A in (K, exact))
    assert ours.noise_std == pytest.approx(expected.noise_std, rel=1e-3)
    path = fr.ridge_path(K, y, **model)
    for k in 0, 50, 99:
        fit = fr.solve(K, y, l2=path.penalties[k], **model)
        np.testing.assert_allclose(path[k].predict(K), fit.predict(K), atol=1e-7)
    refit = fr.solve(K[1:, 1:], y[1:], l2=0.01, **model).predict(K[0, 1:])
    assert fr.ridge_cv(K, y, [0.01], **model).held_out[0] == pytest.approx(refit[0], rel=1e-7)
    for call in partial(fr.solve, l2=1e-6), partial(fr.ridge_path, l2s=[1e-6]):
        with pytest.raises(fr.NotPositiveDefiniteError, match="rounding its values"):
            call(K, y, **model)


@pytest.mark.parametrize("markers", [20, 500])
def test_a_rounded_kinship_matrix_serves_a_trait_with_no_noise(rng, markers):
    _, K, y = rounded_kinship(rng, 60, markers)
    K -= 1e-5  # so that the eigenvalue along the ones is negative
    for result in fr.ridge_cv(K, y, kernel="precomputed"), fr.posterior(K, y, kernel="precomputed"):
        assert np.mean((result.predict(K) - y) ** 2) < (1e-3 if markers == 20 else 1)
    if markers == 500:
        ours, expected = (
            fr.posterior(A, y, kernel="precomputed", prior_std=1, noise_std=1e-4)
            for A in (K, K + 1)
        )
        np.testing.assert_allclose(ours.fit.dual_coef, expected.fit.dual_coef, atol=1e-9)
        assert ours.log_evidence == pytest.approx(expected.log_evidence, rel=1e-9)


def houses(rng, N):
    """Areas, years, rooms, lots and taxes in their own units, and prices."""
    X = rng.uniform([500, 1900, 1, 1e3, 1e3], [4000, 2020, 7, 5e4, 2e4], (N, 5)).round()
    return X, 100 * X[:, 0] + 2e4 * X[:, 2] + 1e4 * rng.standard_normal(N)


@pytest.mark.parametrize("N", [25, 60])
def test_a_polynomial_on_raw_columns_is_ridge_on_its_features(rng, N):
    (X, y), kernel = houses(rng, N), fr.Polynomial(3, 0.2)
    with mpmath.workdps(80):
        A = mpmath.matrix(X.tolist())
        K = (mpmath.mpf(0.2) * A * A.T).apply(lambda value: (value + 1) ** 3)
        residuals = np.array(mpmath.lu_solve(K + mpmath.eye(N), y.tolist()), float).ravel()
    model = {"kernel": kernel, "intercept": False}
    results = [fr.solve(X, y, l2=1.0, **model), fr.ridge_path(X, y, [1.0], **model)[0]]
    results += [fr.ridge_cv(X, y, [1.0], cv=cv, **model) for cv in (None, 3)]
    results += [fr.posterior(X, y, prior_std=1, noise_std=1, **model)]
    for result in results:
        np.testing.assert_allclose(result.predict(X), y - residuals, rtol=1e-7)
    with pytest.raises(fr.NotPositiveDefiniteError):
        fr.solve(np.tile(X, (2, 1)), np.tile(y, 2), l2=1.0, route="dual", **model)


def test_a_polynomial_with_repeated_rows_takes_any_positive_penalty(rng):
    X, y = rng.standard_normal((10, 5)), rng.standard_normal(10)
    model = {"kernel": fr.Polynomial(3), "l2": 1e-15}
    assert fr.solve(X, y, **model).route == "dual"
    fit = fr.solve(np.tile(X, (2, 1)), np.r_[y - 1, y + 1], **model)
    np.testing.assert_allclose(fit.predict(X), y, atol=1e-8)


def test_a_large_raw_polynomial_turns_to_its_features_only_for_one_fit(rng):
    X, y = houses(rng, 30)
    X = np.tile(np.c_[X, rng.random((30, 8))], (2, 1))
    y, model = np.r_[y - 1e4, y + 1e4], {"kernel": fr.Polynomial(3)}
    assert fr.ridge_cv(X, y, **model).fit.route == "dual"
    for result in (
        fr.solve(X, y, l2=1, **model),
        fr.posterior(X, y, prior_std=1, noise_std=1, **model),
    ):
        np.testing.assert_allclose(result.predict(X[:30]), y[:30] + 1e4, rtol=1e-6)
    with pytest.raises(fr.NotPositiveDefiniteError, match='Use route="primal"'):
        fr.ridge_path(X, y, [1.0], **model)
