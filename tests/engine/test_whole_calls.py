"""Posteriors from end to end. They are in this folder so that the guard-page runs include them."""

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
