"""Calls from end to end. They are in this folder so that the guard-page runs include them."""

import numpy as np
import pytest

import fastridge as fr


@pytest.mark.parametrize(
    "shape, kernel",
    [
        ((37, 5), None),
        ((3001, 67), None),
        ((131, 901), None),
        ((37, 5), fr.RBF(2.0)),
        ((523, 5), fr.Matern(2.0)),
    ],
)
def test_a_posterior_passes_its_check(shape, kernel, rng):
    X = rng.standard_normal(shape)
    y = np.sin(X[:, 0]) + X[:, 1] + 0.3 * rng.standard_normal(len(X))
    result = fr.posterior(X, y, kernel=kernel, check=True)
    std = result.predict_std(X, include_noise=False)
    covariance = result.predict_cov(X[:9], include_noise=False)
    np.testing.assert_allclose(np.diag(covariance), std[:9] ** 2, rtol=1e-7)


@pytest.mark.parametrize("N", [511, 512, 577])
@pytest.mark.parametrize("kernel", [fr.Matern(2.0), fr.Matern(1.0, 0.5) + fr.Matern(3.0, 1.5)])
def test_a_series_passes_its_check(N, kernel, rng):
    t, new = rng.uniform(0, 30, N), rng.uniform(-1, 31, 333)
    result = fr.posterior(t, np.sin(t) + 0.3 * rng.standard_normal(N), kernel=kernel, check=True)
    draws = result.sample(new, 50, include_noise=False, rng=0) - result.predict(new)
    assert 0.8 < np.std(draws / result.predict_std(new, include_noise=False)) < 1.2


@pytest.mark.parametrize("shape", [(19, 7, 1), (5, 33, 6), (3, 1100, 3), (3, 61, 21), (2, 70, 43)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_many_fits_pass_their_checks(shape, dtype, rng):
    X, y = rng.standard_normal(shape, dtype), rng.standard_normal(shape[:2])
    X[0, :, -1] = X[0, :, 0]
    rows, by = X.reshape(-1, shape[2]), np.arange(shape[0]).repeat(shape[1])
    fits = fr.solve_many(X, y, l2=0.5, check=True)
    grouped = fr.solve_many(rows, y.ravel(), by=by, l2=0.5, statistics=True)
    np.testing.assert_allclose(grouped.coef, fits.coef, atol=1e-8)
    np.testing.assert_allclose(fr.compiled.ridge(X[1], y[1], 0.5)[0], fits.coef[1], atol=1e-8)
    lassos = fr.solve_many(X, y, l1=2.0)
    np.testing.assert_allclose(fr.compiled.lasso(X[1], y[1], 2.0)[0], lassos.coef[1], atol=1e-6)
    windows = fr.rolling(rows, y.ravel(), shape[1], half_life=1e300, statistics=True)
    np.testing.assert_allclose(
        windows.coef[shape[1] - 1], fr.compiled.ridge(X[0], y[0], 0.0)[0], atol=1e-8
    )


@pytest.mark.parametrize("N, D, T", [(37, 5, 1), (301, 67, 3), (23, 131, 9)])
def test_block_fits_pass_their_checks(N, D, T, rng):
    X, Y = rng.standard_normal((N, D)), rng.standard_normal((N, T))
    groups = {"feature_groups": rng.integers(0, D // 2, D)}
    for model in groups, groups | {"joint_targets": True}, {"bounds": (-0.05, 0.1)}:
        assert fr.lasso_path(X, Y, 4, check=True, **model).gaps.max() <= 1e-8


@pytest.mark.parametrize("N, D", [(37, 5), (131, 35), (9, 43)])
def test_a_sampler_with_a_narrow_prior_gives_that_prior(N, D, rng):
    X, y = rng.standard_normal((N, D)), rng.standard_normal(N)
    found = fr.laplace_posterior(X, y, rate=1e3, noise_std=1.0, draws=2000, rng=0)
    np.testing.assert_allclose(found.coef_std, 2**0.5 / 1e3, rtol=0.15)
