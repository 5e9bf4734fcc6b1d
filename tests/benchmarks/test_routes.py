"""Run with `pytest --benchmark-only`."""

import numpy as np
import pytest
from scipy import sparse

import fastridge as fr

pytestmark = pytest.mark.benchmark(max_time=0.3, warmup=True, warmup_iterations=1)


@pytest.fixture
def problem(shape, rng):
    X = rng.standard_normal(shape)
    return X, np.sin(X[:, 0]) + X[:, 1] + 0.1 * rng.standard_normal(len(X))


def cases(names, *rows):
    return pytest.mark.parametrize(f"shape, {names}" if names else "shape", rows, ids=str)


@cases(
    "route",
    ((100, 10), "primal"),
    ((200_000, 100), "primal"),
    ((5000, 1000), "primal"),
    ((20, 100), "dual"),
    ((500, 20_000), "dual"),
)
def test_ridge(benchmark, problem, route):
    assert benchmark(fr.solve, *problem, l2=1.0).route == route


@cases("gap, method", ((20_000, 50), 1e-4, "cholesky+refinement"), ((20_000, 50), 0, "qr"))
def test_ill_conditioned_ridge(benchmark, problem, gap, method):
    X, y = problem
    X[:, -1] = X[:, -2] + gap * X[:, -1]
    assert benchmark(fr.solve, X, y).report.method.startswith(method)


@pytest.mark.parametrize("l2, method", [(0.0, "cholesky"), (1.0, "conjugate gradients")])
@pytest.mark.parametrize("N", [300, 12_000])
def test_sparse_ridge(benchmark, N, l2, method, rng):
    X = sparse.random_array((N, N // 6), density=60 / N, rng=rng, format="csr")
    assert benchmark(fr.solve, X, rng.standard_normal(N), l2=l2).report.method == method


@cases(
    "kernel, route",
    ((200, 5), fr.RBF(2.0), "dual"),
    ((4000, 10), fr.RBF(3.0), "dual"),
    ((8000, 8), fr.Polynomial(3), "primal"),
    ((30_000, 10), fr.Nystrom(fr.RBF(3.0), 500), "primal"),
)
def test_kernel_ridge(benchmark, problem, kernel, route):
    assert benchmark(fr.solve, *problem, l2=1.0, kernel=kernel).route == route


@cases("kernel", ((100, 10), None), ((200_000, 50), None), ((3000, 10), fr.RBF(3.0)))
def test_predict(benchmark, problem, kernel):
    X, y = problem
    assert np.var(benchmark(fr.solve(X, y, l2=1.0, kernel=kernel).predict, X) - y) < y.var()


@cases("", (100, 10), (2000, 400), (100, 5000))
def test_ridge_path(benchmark, problem):
    path = benchmark(fr.ridge_path, *problem, np.geomspace(1e3, 1, 30))
    assert path.reports[0].method == "tridiagonal"


@pytest.mark.parametrize("cv", [None, 5])
@cases("", (100, 10), (50_000, 100), (300, 5000))
def test_ridge_cv(benchmark, problem, cv):
    assert benchmark(fr.ridge_cv, *problem, cv=cv).errors.min() < 1.1 * problem[1].var()


@cases("kernel", ((100, 10), None), ((50_000, 100), None), ((500, 3), fr.RBF(np.ones(3))))
def test_posterior(benchmark, problem, kernel):
    result = benchmark(fr.posterior, *problem, kernel=kernel, learn_kernel=kernel is not None)
    assert result.noise_std < 0.5
