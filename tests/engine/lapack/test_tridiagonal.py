import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import fastridge as fr
from fastridge import reference
from fastridge._engine.blas.centring import NO_WEIGHTS
from fastridge._engine.lapack import ptsv
from fastridge._engine.lapack.tridiagonal import reduce

L2S = np.array([3.0, 0.2, 40.0])


def symmetric(n, rng, rank=None):
    A = rng.standard_normal((n, rank or 2 * n))
    return A @ A.T / A.shape[1]


def in_samples(K, Y, weights=NO_WEIGHTS, intercept=False):
    return reduce(K, Y, weights, None, intercept, 1e-10)


def test_the_form_is_similar_to_its_matrix_at_every_size(sizes, rng):
    for n in sizes:
        K, Y = symmetric(n, rng), rng.standard_normal((n, 2))
        form, bounds = in_samples(K, Y)
        Q, s = ptsv.basis(form, False), np.linalg.eigvalsh(K)
        assert_allclose(Q.T @ Q, np.eye(n), atol=1e-14)
        assert_allclose(np.tril(Q.T @ K @ Q, -2), 0, atol=1e-14)
        assert_allclose([bounds.least, bounds.greatest], s[[0, -1]], rtol=1e-9)
        exact = np.hstack([np.linalg.solve(K + l2 * np.eye(n), Y) for l2 in L2S])
        assert_allclose(ptsv.coefficients(form, L2S.repeat(2), 1.0)[0], exact, atol=1e-12)


@given(st.integers(3, 70), st.integers(1, 40), st.booleans())
def test_rows_of_no_weight_are_left_out(N, T, intercept):
    rng = np.random.default_rng([N, T])
    K, Y = symmetric(N, rng), 5 + rng.standard_normal((N, T))
    weights = (0.5 + rng.random(N)) * (np.arange(N) % 3 != 1)
    form, _ = in_samples(K, Y, weights, intercept)
    A, b = ptsv.coefficients(form, L2S[:1].repeat(T), 1.0)
    model = {"kernel": "precomputed", "weights": weights, "intercept": intercept}
    exact = reference.solve(K, Y, l2=L2S[0], **model)
    assert not A[weights == 0].any()
    assert_allclose(K @ A + b, exact.predict(K), atol=1e-12)


def test_rounding_is_told_from_the_least_real_eigenvalue(rng):
    K = symmetric(40, rng, rank=7)
    _, bounds = in_samples(K, np.ones((40, 1)))
    assert bounds.least == 0
    assert_allclose(bounds.resolved, np.linalg.eigvalsh(K)[-7], rtol=1e-9)


@pytest.mark.parametrize("K", [np.diag([1.0, -1e-6, 2]), np.zeros((3, 3)), np.full((3, 3), np.nan)])
def test_a_matrix_that_is_no_kernel_has_no_form(K):
    assert in_samples(K, np.ones((3, 1))) is None


@pytest.mark.parametrize("shape", [(3, 1), (4, 9), (25, 7), (17, 33), (49, 40), (90, 70), (70, 90)])
@pytest.mark.parametrize("order", "CF")
def test_one_target_searches_match_refits(shape, order, dtype, rng):
    X = np.asarray(2 + rng.standard_normal(shape), dtype, order=order)
    y, exact = rng.standard_normal(len(X)), X.astype(float)
    path, chosen = fr.ridge_path(X, y, L2S), fr.ridge_cv(X, y, L2S)
    for fit, l2 in zip(path, L2S, strict=True):
        assert fit.report.method == "tridiagonal"
        assert_allclose(
            fit.predict(exact), reference.solve(exact, y, l2=l2).predict(exact), atol=1e-11
        )
    others = [np.arange(len(y)) != i for i in range(len(y))]
    refits = [
        reference.solve(exact[o], y[o], l2=chosen.penalty).predict(exact[~o])[0] for o in others
    ]
    assert_allclose(chosen.held_out, refits, atol=1e-10)
    assert_allclose(chosen.errors.min(), np.mean((refits - y) ** 2), rtol=1e-10)


@pytest.mark.parametrize("shape", [(31, 5), (23, 50)])
def test_each_target_gets_its_own_penalty_from_one_form(shape, rng):
    X, Y = rng.standard_normal(shape), rng.standard_normal((shape[0], 37))
    l2 = rng.uniform(0.1, 9, (1, 37))
    fit = fr.solve(X, Y, l2=l2)
    assert fit.report.method == "tridiagonal"
    assert_allclose(fit.predict(X), reference.solve(X, Y, l2=l2).predict(X), atol=1e-12)
    chosen = fr.ridge_cv(X, Y, L2S, cv=[(np.arange(9, len(X)), np.arange(9))], per_target=True)
    refit = reference.solve(X[9:], Y[9:], l2=chosen.penalty[None])
    assert_allclose(chosen.held_out[:9], refit.predict(X[:9]), atol=1e-12)
