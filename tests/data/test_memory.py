import tracemalloc
from contextlib import contextmanager
from functools import partial

import numpy as np
import pytest

import fastridge as fr
from fastridge import _cgroups


@contextmanager
def within(size):
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < size
    finally:
        tracemalloc.stop()


def test_a_container_limit_refuses_a_problem_before_it_is_allocated(monkeypatch, rng):
    monkeypatch.setattr(_cgroups, "free_bytes", lambda: 5e8)
    X, y = rng.standard_normal((30_000, 2)), rng.standard_normal(30_000)
    fr.solve(X[:500], y[:500], l2=1.0, kernel=fr.RBF(1.0))
    with within(2e7), pytest.raises(MemoryError, match=r"needs 1\.8 GB.* 0\.5 GB is.*Nystrom"):
        fr.solve(X, y, l2=1.0, kernel=fr.RBF(1.0))


@pytest.mark.parametrize("dtype", ["float64", "float32", "int16", ">f8"])
def test_a_memory_map_is_read_in_blocks(dtype, tmp_path, rng):
    N = 2_500_000
    X = np.memmap(tmp_path / "X", dtype, "w+", shape=(N, 8))
    y = np.memmap(tmp_path / "y", "float32", "w+", shape=N)
    X[:] = rng.integers(-50, 50, X.shape)
    X[:, 1] = 300 * X[:, 0] + X[:, 1] // 50  # so that the rows are read again, to refine
    y[:] = X[:, 2] + rng.standard_normal(N)
    expected = fr.solve(np.array(X, float), np.array(y), l2=1.0)
    fr.solve(X[:9000], y[:9000], l2=1.0, route="primal")
    with within(8 * X.size / 2):
        fit = fr.solve(X, y, l2=1.0)
    assert "refinement" in fit.report.method
    np.testing.assert_allclose(fit.coef, expected.coef, rtol=1e-10)


@pytest.mark.parametrize("l2, bytes_each", [(1.0, 4), (1e-9, 8)])
def test_exact_kernel_ridge_holds_one_triangle(l2, bytes_each, rng):
    N = 5000
    X, y = rng.standard_normal((N, 12)), rng.standard_normal(N)
    fr.solve(X[:2000], y[:2000], l2=l2, kernel=fr.RBF(3.0))
    with within(1.15 * bytes_each * N * N / 2):
        fit = fr.solve(X, y, l2=l2, kernel=fr.RBF(3.0))
        fitted = fit.predict(X)
    np.testing.assert_allclose(fitted + l2 * fit.dual_coef, y, atol=1e-8)


@pytest.mark.parametrize("shape", [(40_000, 100), (100, 40_000)], ids=["tall", "wide"])
def test_small_integers_take_the_memory_of_float32_and_keep_all_their_digits(shape, rng):
    X = rng.integers(3, size=shape, dtype=np.int8)
    X[:, 1] = X[:, 0] + (rng.random(len(X)) < 1e-4)
    y = X[:, 2] + rng.standard_normal(len(X))
    calls = {"solve": partial(fr.solve, l2=1e-3), "lasso_cv": partial(fr.lasso_cv, l1s=[50.0])}
    calls |= {"ridge_cv": partial(fr.ridge_cv, l2s=[1.0]), "posterior": fr.posterior}
    for name, call in calls.items():
        found, expected = call(X, y), call(X.astype(float), y)
        for part in (lambda r: getattr(r, "fit", r).coef, lambda r: getattr(r, "held_out", 0)):
            np.testing.assert_allclose(part(found), part(expected), atol=1e-10, err_msg=name)
    with within(5 * X.size):
        calls["solve"](X, y)
