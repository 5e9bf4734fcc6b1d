from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import fastridge as fr
from fastridge._engine.blas.gemm import matmul
from fastridge._engine.blas.gemv import exact_matvec, matvec
from fastridge._engine.blas.syrk import gram, mirror
from fastridge._engine.sparse.csr import sparse_matvec

ORDERS = pytest.mark.parametrize("order", "CF")


def assert_product(ours, A, B, eps):
    """Within a few roundings of each entry's own terms."""
    assert (np.abs(ours - A @ B) <= 20 * eps * (np.abs(A) @ np.abs(B))).all()


@ORDERS
def test_gram_is_right_at_every_size(sizes, dtype, eps, order, rng):
    for n, depth in [(n, 37) for n in sizes] + [(11, depth) for depth in sizes]:
        A = np.asarray(rng.standard_normal((n, depth)), dtype, order=order)
        exact = A.astype(float)
        assert_product(mirror(gram(A, dtype=dtype)), exact, exact.T, eps)


@ORDERS
def test_gram_fuses_shift_weights_targets_and_ones(sizes, dtype, eps, order, rng):
    for n in sizes:
        A = np.asarray(3 + rng.standard_normal((n, 300)), dtype, order=order)
        extra, scale = (
            rng.standard_normal((3, 300)).astype(dtype).astype(float),
            rng.random((1, 300)),
        )
        shift = np.vstack([np.full((n, 1), 3.0), np.zeros((3, 1)), -1])
        S = (np.vstack([A, extra, np.zeros(300)]) - shift) * scale
        assert_product(
            mirror(gram(A, extra, shift=shift, weights=scale**2, dtype=dtype)), S, S.T, eps
        )


@pytest.mark.parametrize("shape", [(20, 100_000), (300, 5000), (1500, 600)])
@pytest.mark.parametrize("threads", [1, 2])
def test_gram_is_right_however_threads_share_it(shape, threads, rng):
    A = rng.standard_normal(shape)
    with fr.threads(threads):
        assert_product(mirror(gram(A)), A, A.T, 2e-16)


@given(st.tuples(*[st.integers(1, 600)] * 3), st.text("CF", min_size=3, max_size=3))
def test_matmul_takes_any_shape_and_layout(shape, orders):
    (M, depth, N), rng = shape, np.random.default_rng(shape)
    A = np.asarray(rng.standard_normal((M, depth)), order=orders[0])
    B = np.asarray(rng.standard_normal((depth, N)), order=orders[1])
    a, b, scale = rng.random((M, 1)), rng.random((1, N)), rng.random((1, depth))
    out = matmul(A, B, a_shift=a, b_shift=b, scale=scale, out=np.empty((M, N), order=orders[2]))
    assert_product(out, (A - a) * scale, B - b, 2e-16)


@ORDERS
def test_matvec_is_right_at_every_size(sizes, dtype, order, rng):
    for M, depth in [(n, 19) for n in sizes] + [(19, n) for n in sizes] + [(9000, 500), (3, 10**6)]:
        A = np.asarray(rng.standard_normal((M, depth)), dtype, order=order)
        v = rng.standard_normal(depth)
        for shift in rng.random((M, 1)), rng.random((1, depth)):
            assert_product(matvec(A, v, shift), A - shift, v, 2e-16)


@pytest.mark.parametrize(
    "form", [np.ascontiguousarray, np.asfortranarray, sparse.csr_array, sparse.csc_array]
)
def test_exact_products_keep_thirty_digits(form, dtype, rng):
    A, v = (
        rng.standard_normal((13, 29)).astype(dtype),
        rng.standard_normal((2, 29)) * [[1], [1e-17]],
    )
    stored = form(A)
    high, low = (sparse_matvec if sparse.issparse(stored) else exact_matvec)(stored, v)
    exact = np.vectorize(lambda x: Fraction(float(x)), otypes=[object])
    errors = exact(A) @ exact(v).sum(axis=0) - exact(high) - exact(low)
    assert max(map(abs, errors)) < 1e-29


@pytest.mark.parametrize("form", [sparse.csr_array, sparse.csc_array])
def test_sparse_products_are_right_when_shared_between_threads(form, rng):
    A = form(sparse.random_array((4000, 3000), density=0.1, rng=rng))
    v = rng.standard_normal(3000)
    np.testing.assert_allclose(sparse_matvec(A, v[None])[0], A @ v, atol=1e-12)
