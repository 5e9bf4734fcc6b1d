"""Sparse ridge, direct and iterative, keeps the dense accuracy."""

import numpy as np
import pytest
from scipy import sparse

import fastridge as fr
from fastridge import _models, reference
from fastridge._data import products


@pytest.fixture(params=[(150, 40), (40, 150)], ids=["tall", "wide"])
def scattered(request, problem, rng):
    """Mostly zeros, but with an offset column, a constant one and an empty one."""
    X, Y, weights = problem(*request.param, 2)
    X[:, 5:] *= rng.random(X[:, 5:].shape) < 0.15
    X[:, 2:5] = X[:, 2:5] * [1, 0, 0] + [1e3, 0.1, 0]
    weights[::7] = 0
    return X, Y, weights


@pytest.fixture(params=["conjugate gradients", "sparse product", "dense blocks"])
def method(request, monkeypatch):
    """Forces one way of solving, and gives a word from its report."""
    iterate = request.param == "conjugate gradients"
    monkeypatch.setattr(_models, "iteration_allowance", lambda _: _models.MOST_STEPS * iterate)
    monkeypatch.setattr(products, "SPARSE_FLOPS", 0 if request.param == "sparse product" else 1e9)
    return request.param if iterate else "cholesky"


@pytest.mark.parametrize("layout", [sparse.csr_array, sparse.csc_array])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize("penalty", ["even", "small", "by target", "some free"])
def test_it_is_the_dense_answer(
    scattered, method, assert_close, layout, intercept, standardize, penalty
):
    X, Y, weights = scattered
    free = (np.arange(X.shape[1]) > 1) * 3.0
    l2 = {"even": 2.0, "small": 1e-5, "by target": [[1.0, 9.0]], "some free": free}[penalty]
    model = {"l2": l2, "weights": weights, "intercept": intercept, "standardize": standardize}
    fit, expected = fr.solve(layout(X), Y, **model), reference.solve(X, Y, **model)
    norms = np.linalg.norm(X - intercept * X.mean(axis=0), axis=0)[:, None]
    assert_close(norms * fit.coef, norms * expected.coef)
    assert_close(fit.predict(layout(X)), expected.predict(X))
    assert not fit.coef[4 - intercept : 5].any()
    assert method in fit.report.method or (penalty == "small" and not intercept)


@pytest.mark.parametrize("standardize", [True, False])
def test_no_penalty_gives_the_shortest_answer(scattered, method, assert_close, standardize):
    X, Y, weights = scattered
    X[:, 0], model = 2 * X[:, 1], {"weights": weights, "standardize": standardize}
    assert_close(
        fr.solve(sparse.csr_array(X), Y, **model).coef, reference.solve(X, Y, **model).coef
    )


@pytest.mark.parametrize("scale", [2.0**-100, 2.0**100])
def test_a_far_offset_and_extreme_units_cost_no_digits(scattered, method, assert_close, scale):
    X, Y, _ = scattered
    X[:, 2] += 1e9
    fit = fr.solve(sparse.csr_array(X * scale), Y + 1e6, l2=scale**2)
    assert_close(fit.coef * scale, reference.solve(X, Y + 1e6, l2=1.0).coef)


def test_float32_entries_constant_targets_and_empty_matrices(scattered, method, assert_close):
    X, Y, _ = scattered
    X, Y[:, 1] = X.astype(np.float32), 5
    assert_close(fr.solve(sparse.csr_array(X), Y, l2=1.0).coef, reference.solve(X, Y, l2=1.0).coef)
    empty = fr.solve(sparse.csr_array(X.shape), Y, l2=1.0)
    assert not empty.coef.any()
    assert_close(empty.intercept, Y.mean(axis=0))


def test_an_iteration_that_runs_out_falls_back_or_raises(scattered, monkeypatch, assert_close):
    X, Y = scattered[0], scattered[1][:, 0]
    monkeypatch.setattr(_models, "FEWEST_STEPS", 1)
    monkeypatch.setattr(_models, "iteration_allowance", lambda _: 5)
    assert_close(fr.solve(sparse.csr_array(X), Y, l2=1.0).coef, fr.solve(X, Y, l2=1.0).coef)
    monkeypatch.setattr(_models, "can_factor", lambda _: False)
    with pytest.raises(fr.ConvergenceError, match="too large to factor") as caught:
        fr.solve(sparse.csr_array(X), Y, l2=1.0)
    assert (Y - caught.value.fit.predict(X)).var() < Y.var()


def test_a_large_problem_is_iterated_on_and_never_made_dense(rng, peak_bytes):
    X = sparse.random_array((20_000, 50_000), density=2e-4, format="csr", rng=rng)
    y = rng.normal(size=20_000)
    fit = fr.solve(X, y, l2=1.0)
    residual = y - fit.predict(X)
    assert fit.report.method == "conjugate gradients"
    assert np.abs([residual.sum(), *(X.T @ residual - fit.coef)]).max() < 1e-9
    assert peak_bytes(lambda: fr.solve(X, y, l2=1.0)) < 2e7


def test_standardising_for_a_kernel_keeps_the_digits_of_an_offset_column(rng):
    X, y = rng.standard_normal((60, 5)) * (rng.random((60, 5)) < 0.3), rng.standard_normal(60)
    X[:, 2] = 1e9 + rng.standard_normal(60)
    model = {"l2": 0.1, "kernel": fr.RBF(2.0), "standardize": True}
    fit = fr.solve(sparse.csr_array(X), y, **model)
    expected = reference.solve(X - 1e9 * np.eye(5)[2], y, **model).dual_coef
    np.testing.assert_allclose(fit.dual_coef, expected, atol=1e-11)
