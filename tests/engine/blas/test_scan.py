import numpy as np
import pytest

from fastridge._engine.blas.scan import extrema, widened

LAYOUTS = [np.asarray, np.asfortranarray, lambda A: A[::2, ::-3], lambda A: A[:, 1:], np.ravel]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_survey_agrees_with_numpy_at_every_size(layout, dtype, rng):
    for n in range(1, 40):
        A = layout((rng.standard_normal((n, 41 - n)) + n % 5).astype(dtype))
        assert extrema(A) == (A.min(), abs(A).max(), (A > 0).sum())


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_a_survey_finds_one_value_that_is_not_finite(bad):
    for place in range(35):
        values = np.ones(35)
        values[place] = bad
        assert np.isnan(extrema(values.reshape(5, 7))[:2]).all()


@pytest.mark.parametrize("shape, order", [((7,), "C"), ((100_003,), "C"), ((30_001, 3), "F")])
def test_widening_changes_no_value(shape, order, rng):
    values = np.asarray(rng.standard_normal(shape), np.float32, order=order)
    np.testing.assert_array_equal(widened(values), values.astype(float), strict=True)
