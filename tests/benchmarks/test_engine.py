"""Run with `pytest --benchmark-only`."""

import numpy as np
import pytest

import fastridge as fr
from fastridge._engine.blas.gemm import matmul
from fastridge._engine.blas.gemv import exact_matvec, matvec
from fastridge._engine.blas.syrk import gram

pytestmark = pytest.mark.benchmark(max_time=0.3, warmup=True, warmup_iterations=1)
DTYPES = pytest.mark.parametrize("dtype", ["float64", "float32"])
KERNELS = {
    "rbf": fr.RBF(3.0),
    "polynomial": fr.Polynomial(3),
    "matern": fr.Matern(3.0),
    "rational": fr.RationalQuadratic(3.0),
    "periodic": fr.Periodic(3.0, 2.0),
    "composite": 2 * fr.RBF(3.0) * fr.Matern(5.0) + fr.Linear(),
}


@DTYPES
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("shape", [(100, 10), (500_000, 20), (10_000, 500)], ids=str)
def test_gram(benchmark, shape, order, dtype, rng):
    X = np.asarray(rng.standard_normal(shape), dtype, order=order)
    G = benchmark(gram, X.T, dtype=dtype)
    assert G[0, 0] == pytest.approx(np.square(X[:, 0], dtype=float).sum(), rel=1e-5)


@pytest.mark.parametrize("n", [30, 1500])
def test_matmul(benchmark, n, rng):
    A = rng.standard_normal((n, n))
    assert benchmark(matmul, A, A)[0, 0] == pytest.approx(A[0] @ A[:, 0])


@pytest.mark.parametrize("product", [matvec, exact_matvec])
@pytest.mark.parametrize("n", [30, 3000])
def test_matvec(benchmark, product, n, rng):
    A, v = rng.standard_normal((n, n)), np.array([np.ones(n), np.zeros(n)])
    result = benchmark(product, A, v if product is exact_matvec else v[0])
    assert result.flat[0] == pytest.approx(A[0].sum())


@DTYPES
@pytest.mark.parametrize("N", [100, 3000])
@pytest.mark.parametrize("name", KERNELS)
def test_kernel_matrix(benchmark, name, N, dtype, rng):
    X, kernel = rng.standard_normal((N, 10)).astype(dtype), KERNELS[name]
    K = benchmark(kernel, X, out=np.empty((N, N), dtype))
    np.testing.assert_allclose(K.diagonal(), kernel.diagonal(X), rtol=1e-5)


@DTYPES
@pytest.mark.parametrize("n", [16, 256, 3000])
def test_cholesky(benchmark, n, dtype, rng):
    A = (rng.random((n, n)) + n * np.eye(n)).astype(dtype)
    rounds = {"rounds": 5 if n > 1000 else 500, "warmup_rounds": 1}
    L = benchmark.pedantic(fr.cholesky_in_place, setup=lambda: ((A.copy(),), {}), **rounds)
    assert L[0, 0] ** 2 == pytest.approx(A[0, 0], rel=1e-5)


@pytest.mark.parametrize("n, T", [(16, 1), (2000, 1), (2000, 300)])
def test_cholesky_solve(benchmark, n, T):
    assert (benchmark(fr.cholesky_solve_in_place, np.eye(n), np.ones((n, T))) == 1).all()
