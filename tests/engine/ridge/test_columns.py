import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastridge._engine.ridge.columns import column_sums


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(
    "shape", [(1, 1), (1, 9), (9, 1), (7, 17), (33, 8), (3, 2_000_001), (2_000_001, 3)]
)
def test_column_sums_match_numpy(rng, shape, order, dtype):
    X = np.asarray(rng.random(shape), dtype, order)
    shift, weights = rng.random(shape[1]), rng.random(shape[0])
    expected = [weights @ (X - shift), weights @ (X - shift) ** 2]
    assert_allclose(column_sums(X, shift, weights), expected, rtol=1e-10, atol=1e-14)
