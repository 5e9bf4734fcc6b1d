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
