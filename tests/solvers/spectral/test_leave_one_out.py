"""Leave-one-out keeps its digits where a row's leverage is nearly 1."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastridge as fr
from bench import exact


@pytest.mark.parametrize(("N", "D"), [(20, 4), (9, 7), (8, 12)])
@pytest.mark.parametrize(("intercept", "weight"), [(False, 1e8), (True, 1e8), (True, 1e16)])
@pytest.mark.parametrize("l2", [1.0, 1e4])
def test_a_row_that_outweighs_the_rest_equals_its_refit(rng, N, D, intercept, weight, l2):
    X, weights = rng.normal(size=(N, D)) + 3, np.where(np.arange(N) == 3, weight, 1.0)
    y = X @ rng.normal(size=D) + rng.normal(size=N)
    fits = [exact.ridge(X, y, l2, weights * (np.arange(N) != i), intercept) for i in range(N)]
    expected = [x @ coef + b for x, (coef, b) in zip(X, fits, strict=True)]
    selection = fr.ridge_cv(X, y, [l2], weights=weights, intercept=intercept)
    assert_allclose(selection.held_out, expected, rtol=0, atol=1e-10 * abs(y).max())


@pytest.mark.parametrize("intercept", [True, False])
def test_a_far_outlier_is_not_taken_for_a_row_with_a_feature_of_its_own(rng, intercept):
    X = rng.normal(size=(9, 7)) + 3
    X[3] *= 1e7
    y, others = X @ rng.normal(size=7) + rng.normal(size=9), np.arange(9) != 3
    coef, b = exact.ridge(X[others], y[others], 1.0, intercept=intercept)
    held_out = fr.ridge_cv(X, y, [1.0], intercept=intercept).held_out
    assert held_out[3] == pytest.approx(X[3] @ coef + b, rel=1e-6)
