import numpy as np
import pytest
from scipy import linalg

import fastridge as fr
from fastridge._engine.lapack import trsm as triangular
from fastridge._engine.lapack.cholesky import cholesky
from fastridge._solvers.linalg.cholesky import Factor


def positive_definite(n, rng, dtype=float):
    A = rng.uniform(-1, 1, (n, n))
    return (A + A.T + (2 + 3 * np.sqrt(n)) * np.eye(n)).astype(dtype)


def triangle(A):
    return A[np.tril_indices(len(A))][None]


@pytest.mark.parametrize("order", "CF")
def test_factor_is_right_at_every_size_and_spares_the_upper_triangle(sizes, dtype, eps, order, rng):
    for n in [*sizes, 3001]:
        A = positive_definite(n, rng, dtype)
        work = np.array(np.where(np.tri(n, dtype=bool), A, np.nan), order=order)
        assert fr.cholesky_in_place(work) is work
        exact = linalg.cholesky(A.astype(float), lower=True)
        np.testing.assert_allclose(np.tril(work), exact, rtol=0, atol=10 * eps * exact.max())
        assert np.isnan(work[~np.tri(n, dtype=bool)]).all()


def test_one_triangle_gives_the_same_bits_as_a_square(sizes, dtype, rng):
    for n in sizes:
        A = positive_definite(n, rng, dtype)
        packed = triangle(A)
        assert cholesky(packed) == cholesky(A) == 0
        np.testing.assert_array_equal(packed, triangle(A))


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("tail", [(), (3,), (29,)])
def test_solve_is_right_at_every_size(sizes, dtype, eps, order, tail, rng):
    for n in sizes:
        A = positive_definite(n, rng, dtype)
        B = np.asarray(rng.standard_normal((n, *tail)), dtype, order=order)
        exact = linalg.solve(A.astype(float), B.astype(float))
        L = fr.cholesky_in_place(np.array(A, order=order))
        assert fr.cholesky_solve_in_place(L, B) is B
        np.testing.assert_allclose(B, exact, rtol=0, atol=100 * eps * np.abs(exact).max())


@pytest.mark.parametrize("count", [1, 4, 300])
@pytest.mark.parametrize("n", [1, 63, 130, 1601])
def test_each_direction_is_right_on_one_triangle(n, count, rng):
    L, B = linalg.cholesky(positive_definite(n, rng), lower=True), rng.standard_normal((count, n))
    for trans, skip in ("N", "backward"), ("T", "forward"):
        ours = triangular.solve(triangle(L), B.copy(), **{skip: False})
        exact = linalg.solve_triangular(L, B.T, lower=True, trans=trans).T
        np.testing.assert_allclose(ours, exact, atol=1e-13)


def test_an_upper_triangular_side_gives_the_inverse(rng):
    L = np.ascontiguousarray(linalg.cholesky(positive_definite(700, rng), lower=True))
    inverse = triangular.solve(L, np.eye(700), backward=False, upper=True)
    np.testing.assert_allclose(inverse, linalg.inv(L).T, atol=1e-14)


@pytest.mark.parametrize("n", [5, 80, 1700])
def test_condition_is_estimated_whatever_the_units(n, rng):
    Q, units = linalg.qr(rng.standard_normal((n, n)))[0], 10 ** rng.uniform(-8, 8, n)
    A = (Q * np.append(np.ones(n - 1), 1e-9)) @ Q.T
    true = np.linalg.cond(A / np.sqrt(np.outer(A.diagonal(), A.diagonal())))
    assert true / 3 < Factor.of(A * np.outer(units, units)).condition < true * 10


@pytest.mark.parametrize("n, pivot", [(1, 0), (20, 13), (200, 64), (900, 899)])
def test_the_failing_pivot_is_named(n, pivot, dtype, rng):
    A = positive_definite(n, rng, dtype)
    A[pivot, pivot] = -1
    with pytest.raises(fr.NotPositiveDefiniteError, match=f"row {pivot} ") as caught:
        fr.cholesky_in_place(A)
    assert caught.value.pivot == pivot
    assert isinstance(caught.value, np.linalg.LinAlgError)


@pytest.mark.parametrize("n", [9, 300])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("value, word", [(np.nan, "NaN"), (np.inf, "infinity")])
def test_values_that_are_not_finite_are_refused_before_any_is_overwritten(
    n, order, value, word, rng
):
    A = np.array(positive_definite(n, rng), order=order)
    A[n - 1, 4] = value
    before = A.copy()
    with pytest.raises(ValueError, match=rf"{word} at \[{n - 1}, 4\]"):
        fr.cholesky_in_place(A)
    np.testing.assert_array_equal(A, before)


def test_strided_views_are_factored_where_they_lie(rng):
    A, work = positive_definite(70, rng), np.zeros((140, 140))
    for view in work[::2, ::2], work[:70, :70], work[::-2, ::-2]:
        view[...] = A
        fr.cholesky_in_place(view)
        np.testing.assert_allclose(np.tril(view), linalg.cholesky(A, lower=True), atol=1e-14)


def test_unusable_arguments_are_named():
    frozen = np.eye(3)
    frozen.flags.writeable = False
    for A, error, words in [
        ([[1.0]], TypeError, "NumPy array"),
        (np.eye(3, dtype=int), TypeError, "float64 or float32"),
        (np.ones((2, 3)), ValueError, "square"),
        (frozen, ValueError, "read-only"),
    ]:
        with pytest.raises(error, match=words):
            fr.cholesky_in_place(A)
    for L, B, words in [
        (np.eye(3), np.ones(4), "shape"),
        (np.eye(3), np.array([1, np.nan, 1]), "B has NaN"),
        (np.diag([1.0, 0, 1]), np.ones(3), "singular"),
    ]:
        before = B.copy()
        with pytest.raises(ValueError, match=words):
            fr.cholesky_solve_in_place(L, B)
        np.testing.assert_array_equal(B, before)
