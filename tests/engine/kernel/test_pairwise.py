import numpy as np
import pytest

import fastridge as fr
from fastridge import reference
from fastridge._engine.kernel import programs
from fastridge._engine.runtime.views import empty_triangle

KERNELS = [fr.RBF(3.0), fr.Polynomial(3, 0.1), 2 * fr.Matern(2.0, 0.5) * fr.RBF(4.0) + fr.Linear()]


def assert_gram(ours, exact, eps):
    np.testing.assert_allclose(ours, exact, rtol=0, atol=30 * eps * np.abs(exact).max())


@pytest.mark.parametrize("kernel", KERNELS, ids=["rbf", "cubic", "composite"])
@pytest.mark.parametrize("D", [3, 9])
def test_matrix_is_right_at_every_size(kernel, D, sizes, dtype, eps, rng):
    for n in sizes:
        X, Z = (rng.standard_normal((rows, D)).astype(dtype) for rows in (n, 53))
        K, cross = kernel(X), reference.gram(kernel, X, Z)
        assert K.dtype == dtype
        np.testing.assert_array_equal(K, K.T)
        assert_gram(K, reference.gram(kernel, X), eps)
        assert_gram(kernel(X, Z), cross, eps)
        assert_gram(kernel(Z, X), cross.T, eps)


@pytest.mark.parametrize("order", "CF")
def test_matrix_is_right_for_every_number_of_features(sizes, dtype, eps, order, rng):
    for D in sizes:
        X = np.asarray(rng.standard_normal((27, D)), dtype, order=order)
        kernel = fr.RBF(np.sqrt(D) * (0.5 + rng.random(D)))
        assert_gram(kernel(X), reference.gram(kernel, X), eps)


@pytest.mark.parametrize("T", [1, 4])
def test_triangle_and_products_agree_with_the_matrix(T, sizes, rng):
    for n in [*sizes, 2500]:
        X, A, kernel = rng.standard_normal((n, 8)), rng.standard_normal((n, T)), KERNELS[0]
        K = kernel(X)
        np.testing.assert_array_equal(
            kernel._lower(X, X, empty_triangle(n))[0], K[np.tril_indices(n)]
        )
        np.testing.assert_allclose(kernel._apply(X, X, A), K @ A, atol=1e-12)
        np.testing.assert_allclose(kernel._apply(X[::-3].copy(), X, A), K[::-3] @ A, atol=1e-12)


@pytest.mark.parametrize("kernel", [fr.RBF(1e-50), fr.RationalQuadratic(1e-20, 0.01)], ids=str)
def test_an_extreme_length_scale_gives_the_kernel_it_describes(kernel, dtype, eps, rng):
    X = rng.standard_normal((30, 9)).astype(dtype)
    assert_gram(kernel(X), reference.gram(kernel, X), eps)


def test_float64_columns_keep_their_digits_beside_float32_rows():
    X, Z = np.float32([2**24, 2**24 + 2]), 2**24 + np.array([0.25, 0.5, 0.75])
    np.testing.assert_allclose(fr.RBF(1.0)(X, Z), np.exp(-((X[:, None] - Z) ** 2) / 2), rtol=1e-6)


def test_exp_is_good_to_two_roundings_over_its_whole_range():
    t = np.concatenate([[0.0], np.geomspace(1e-20, 1400, 20_000)])
    ours = programs.transformed(programs.GAUSSIAN, 0, 0, t)
    np.testing.assert_allclose(ours, np.exp(-t / 2), rtol=5e-16)
    assert not programs.transformed(programs.GAUSSIAN, 0, 0, np.array([1500, 1e300, np.inf])).any()


@pytest.mark.parametrize("alpha", [0.01, 1.0, 1e9])
def test_rational_quadratic_keeps_its_digits_for_any_alpha(alpha):
    t = np.geomspace(1e-20, 30, 5000)
    ours = programs.transformed(programs.RATIONAL, alpha, 0, t)
    np.testing.assert_allclose(ours, np.exp(-alpha * np.log1p(t / (2 * alpha))), rtol=1e-14)
