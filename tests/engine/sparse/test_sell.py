"""Sparse lines, sliced and summed."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from fastridge._engine.sparse.cg import NormalSystem, StoppingRule, conjugate_gradients
from fastridge._engine.sparse.csr import line_sums
from fastridge._engine.sparse.sell import SLICE_HEIGHT, sliced

pytestmark = [
    pytest.mark.parametrize("layout", [sparse.csr_array, sparse.csc_array]),
    pytest.mark.parametrize("by_rows", [True, False]),
]


@pytest.fixture(params=[(1, 1), (1, 9), (7, 8), (17, 33), (64, 5), (3, 70_000)], ids=str)
def matrix(request, rng):
    """Its first row is full, and the others thin out to nothing."""
    N, D = request.param
    return rng.standard_normal((N, D)) * (rng.random((N, D)) < np.linspace(1, 0, N)[:, None])


def test_slices_hold_every_entry_and_zeros_besides(matrix, layout, by_rows):
    values, index, starts, lines = sliced(layout(matrix), by_rows)
    expected = matrix if by_rows else matrix.T
    entries = np.arange(starts[-1])
    lanes = (starts.searchsorted(entries, "right") - 1) * SLICE_HEIGHT + entries % SLICE_HEIGHT
    found = np.zeros((SLICE_HEIGHT * len(starts), expected.shape[1]))
    np.add.at(found, (lanes, index[entries]), values[entries])
    assert_array_equal(np.sort(lines), np.arange(len(expected)))
    assert_array_equal(found[: len(lines)], expected[lines])
    assert not found[len(lines) :].any()


def test_line_sums_are_the_dense_ones(matrix, layout, by_rows, rng):
    M = matrix if by_rows else matrix.T
    weights = rng.random(M.shape[1])
    found = line_sums(layout(matrix), by_rows, weights)
    assert_allclose(found, [M @ weights, M**2 @ weights], atol=1e-11)


@pytest.mark.parametrize("balanced", [False, True])
def test_the_iteration_solves_its_system(matrix, layout, by_rows, balanced, rng):
    M = matrix if by_rows else matrix.T
    count, n = M.shape
    weights, shift, g = rng.random(count), rng.random(n), rng.standard_normal(n)
    lines = sliced(layout(matrix), by_rows)
    system = NormalSystem(lines, weights, shift, np.full(n, 2.0), 1 + rng.random(n), balanced)
    stop = StoppingRule(np.ones(n), 1e-26, np.zeros(count))
    x, image, *_ = conjugate_gradients(system, g, stop, 500)
    residual = g - (M - shift).T @ image - 2 * x
    assert_allclose(image, weights * ((M - shift) @ x), atol=1e-10)
    assert_allclose(residual - balanced * residual.mean(), 0, atol=1e-8)
    assert abs(balanced * x.sum()) < 1e-9
