"""Sparse ridge, direct and iterative, keeps the dense accuracy."""

from fractions import Fraction

import numpy as np
import pytest
from scipy import sparse

import fastridge as fr
from bench import exact
from fastridge import _plan, reference
from fastridge._data import products
from fastridge._plan.fallback import forced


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
    monkeypatch.setattr(products, "SPARSE_FLOPS", 0 if request.param == "sparse product" else 1e9)
    with forced(*["conjugate gradients"] if iterate else ["primal", "dual", "qr"]):
        yield request.param if iterate else "cholesky"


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
    monkeypatch.setattr(_plan.ridge, "MIN_CG_STEPS", 1)
    monkeypatch.setattr(_plan.ridge, "_cg_steps", lambda _: 5)
    assert_close(fr.solve(sparse.csr_array(X), Y, l2=1.0).coef, fr.solve(X, Y, l2=1.0).coef)
    monkeypatch.setattr(_plan.ridge, "_can_factor", lambda _: False)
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


def one_hot(labels, count, value=1.0):
    N = len(labels)
    return sparse.csr_array((np.full(N, value), labels, np.arange(N + 1)), shape=(N, count))


@pytest.fixture
def too_large(monkeypatch):
    """Leaves conjugate gradients with nothing to fall back on."""
    monkeypatch.setattr(_plan.ridge, "_can_factor", lambda _: False)


@pytest.fixture(scope="module")
def few_valued():
    """One-hot X and binary y, an l2 that leaves a condition near 1e4, and the closed form."""
    rng, N, D, value = np.random.default_rng(1), 200_000, 8, 0.1
    labels = rng.integers(D, size=N)
    y, l2 = 1.0 * (rng.random(N) < np.linspace(0.2, 0.8, D)[labels]), N / D / 9000 * value**2
    counts = np.bincount(labels).astype(object)
    sums = np.bincount(labels, y).astype(int).astype(object)
    diagonal = counts * Fraction(value) ** 2 + Fraction(l2)
    intercept = (sums / diagonal).sum() / (counts / diagonal).sum()
    coef = Fraction(value) * (sums - counts * intercept) / diagonal
    return one_hot(labels, D, value), y, l2, coef.astype(float)


def test_long_sums_of_few_values_keep_their_digits(few_valued, method, assert_close):
    X, y, l2, expected = few_valued
    assert_close(fr.solve(X, y, l2=l2).coef, expected)


@pytest.mark.parametrize("layout", [sparse.csr_array, sparse.csc_array])
def test_they_do_so_in_every_call(few_valued, layout, monkeypatch, assert_close):
    monkeypatch.setattr(products, "SPARSE_FLOPS", 0)
    X, y, l2, expected = layout(few_valued[0]), *few_valued[1:]
    assert_close(fr.ridge_path(X, y, [l2])[0].coef, expected)
    assert_close(fr.ridge_cv(X, y, [l2], cv=3).fit.coef, expected)
    assert_close(fr.posterior(X, y, prior_std=l2**-0.5, noise_std=1).coef, expected)
    for T in 1, 50:  # many targets have a product of their own
        moments = fr.Moments().update(X, np.tile(y[:, None], T))
        assert_close(moments.solve(l2=l2).coef[:, -1], expected)


@pytest.mark.parametrize("l2", [1.0, 0.0])
@pytest.mark.parametrize("signal", [1e-4, 1e-9, 0])
def test_a_target_nearly_orthogonal_to_x_keeps_its_digits(too_large, rng, assert_close, l2, signal):
    X, y = rng.normal(size=(100, 8)) * (rng.random((100, 8)) < 0.3), rng.normal(size=100)
    y += signal * X[:, 0] - reference.solve(X, y).predict(X)
    assert_close(fr.solve(sparse.csr_array(X), y, l2=l2).coef, exact.ridge(X, y, l2)[0])


@pytest.mark.parametrize("l2", [1.0, 0.0])
def test_a_balanced_design_with_no_effects_is_solved(too_large, l2):
    X, y = one_hot(np.arange(4000) % 40, 40, 0.1), 0.1 * (np.arange(4000) // 40 % 2)
    assert np.abs(fr.solve(X, y, l2=l2).coef).max() < 1e-16


@pytest.mark.parametrize("D", [150, 600], ids=["tall", "wide"])
@pytest.mark.parametrize("scale", [1e3, 1e5, 1e8])
def test_a_raw_column_among_dummies_is_solved_promptly(too_large, rng, assert_close, D, scale):
    dummies = one_hot(rng.integers(D, size=400), D).toarray()
    X, y = np.c_[dummies, scale * rng.lognormal(size=400)], rng.normal(size=400)
    fit, norms = fr.solve(sparse.csr_array(X), y, l2=1.0), X.std(axis=0)
    assert_close(norms * fit.coef, norms * reference.solve(X, y, l2=1.0).coef)
    assert fit.report.iterations < 100


@pytest.mark.parametrize("l2", [1.0, 0.0])
@pytest.mark.parametrize("standardize", [True, False])
def test_a_column_that_is_constant_up_to_rounding_is_left_out(
    scattered, too_large, rng, assert_close, l2, standardize
):
    X, Y, _ = scattered
    model = {"l2": l2, "standardize": standardize}
    expected = reference.solve(X, Y, **model).coef
    parts = rng.uniform(size=(len(X), 3))
    X[:, 3] = (parts / parts.sum(axis=1, keepdims=True)).sum(axis=1)
    assert np.ptp(X[:, 3])
    coef = fr.solve(sparse.csr_array(X), Y, **model).coef
    assert not coef[3].any()
    assert_close(coef, expected)


def small_blocks(rng, count):
    return np.eye(6, 3) + 0.1 * rng.normal(size=(count, 6, 3))


@pytest.mark.parametrize("gap", [1e-4, 1e-6, 1e-8, 1e-12])
def test_free_columns_that_nearly_repeat_are_told_apart(too_large, rng, assert_close, gap):
    blocks = small_blocks(rng, 300)
    blocks[0, :, 1] = blocks[0, :, 0] + gap * blocks[0, :, 1]
    X = sparse.block_diag(blocks, format="csr")
    y = X @ rng.normal(size=900)
    expected = exact.ridge(blocks[0], y[:6], intercept=False)[0]
    assert_close(
        fr.solve(X, y, intercept=False).coef[:3], expected, max(1e-10, 1e-16 / gap)
    )  # as QR


def test_free_columns_in_mixed_units_are_solved_promptly(too_large, rng, assert_close):
    X, w = sparse.csr_array(sparse.block_diag(small_blocks(rng, 300))), rng.normal(size=900)
    units = 10 ** rng.uniform(0, 8, 900)
    fit = fr.solve(X * units, X @ w, intercept=False)
    assert_close(fit.coef * units, w)
    assert fit.report.iterations < 100


def test_a_full_set_of_uneven_dummies_gets_the_minimum_norm(too_large, rng, assert_close):
    labels = np.r_[np.arange(2000), np.minimum(rng.zipf(1.3, 100_000), 2000) - 1]
    y = 1.0 * (rng.random(len(labels)) < 0.3)
    means = np.bincount(labels, y) / np.bincount(labels)
    fit = fr.solve(one_hot(labels, 2000, 0.1), y)
    assert_close(0.1 * fit.coef, means - means.mean())
    assert fit.report.method.endswith("minimum norm")


def test_columns_that_are_dependent_up_to_rounding_get_the_minimum_norm(
    too_large, rng, assert_close
):
    shares = rng.random((200, 12)) * (rng.random((200, 12)) < 0.3) + np.eye(12)[0]
    X, y = shares / shares.sum(axis=1, keepdims=True), rng.normal(size=200)
    expected = np.linalg.lstsq(X - X.mean(axis=0), y, rcond=1e-10)[0]
    assert_close(fr.solve(sparse.csr_array(X), y).coef, expected)


def test_raw_powers_among_many_free_dummies_give_the_best_predictions(too_large, rng):
    dummies, year = one_hot(rng.integers(400, size=3000), 400), rng.integers(1990, 2020, 3000)
    y = np.sin(year / 5) + rng.normal(size=3000)
    X = sparse.hstack([dummies, np.vander(1.0 * year, 4)[:, :-1]], format="csr")
    tame = np.c_[dummies.toarray(), np.vander((year - 2005) / 15, 4)]
    expected = tame @ np.linalg.lstsq(tame, y, rcond=1e-10)[0]
    np.testing.assert_allclose(fr.solve(X, y).predict(X), expected, atol=1e-7)


def test_too_many_nearly_dependent_free_columns_are_refused(too_large, rng):
    blocks = small_blocks(rng, 300)
    blocks[:, :, 1] = blocks[:, :, 0] + 1e-11 * blocks[:, :, 1]
    with pytest.raises(fr.ConvergenceError):
        fr.solve(sparse.block_diag(blocks, format="csr"), rng.normal(size=1800), intercept=False)
