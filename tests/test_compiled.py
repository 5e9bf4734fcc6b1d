"""`fastridge.compiled`, from the caller's own Numba code."""

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastridge as fr
from fastridge._engine.many import single
from fastridge._engine.runtime.signatures import annotations
from tests.scripts import output, start

RIDGE = numba.njit(lambda X, y, l2: fr.compiled.ridge(X, y, l2))
LASSO = numba.njit(lambda X, y, l1: fr.compiled.lasso(X, y, l1))
FORMS = [
    np.asarray,
    np.asfortranarray,
    np.float32,
    lambda X: X[:, ::2],
    lambda X: (9 * X).astype(int),
]


@pytest.mark.parametrize("form", FORMS)
def test_ridge_is_solves_in_any_layout(tall_or_wide, assert_close, form):
    X, y = form(tall_or_wide[0]), tall_or_wide[1]
    for ridge in RIDGE, fr.compiled.ridge:
        for l2 in 0.0, 0.5:
            expected = fr.solve(X.astype(float), y, l2=l2)
            assert_close(np.r_[ridge(X, y, l2)], np.r_[expected.coef, expected.intercept])


def test_hard_problems_keep_the_promise_or_raise(problem, assert_close):
    X, y, _ = problem(50, 3)
    for A in np.c_[X, X[:, 0]], (20 + X[:, :1]) ** np.arange(1, 6), X + 1.7e9:
        assert_close(RIDGE(A, y, 0.0)[0], fr.solve(A, y).coef, 1e-9)
    with pytest.raises(ValueError, match=r"call fastridge\.solve"):
        RIDGE(X * 1e-170, y, 0.0)
    for fit in RIDGE, LASSO:
        for arguments, message in [
            ((X, y[1:], 1.0), "must have shape"),
            ((X, y, -1.0), "not negative"),
            ((np.where(X > 2, np.nan, X), y, 1.0), "X has NaN"),
            ((X, y * np.inf, 1.0), "y has NaN"),
        ]:
            with pytest.raises(ValueError, match=message):
                fit(*arguments)


@pytest.mark.parametrize("l1", [0.0, 0.01, 5.0, 1e5])
def test_the_lasso_is_solves(tall_or_wide, l1):
    X, y, _ = tall_or_wide
    expected = fr.solve(X, y, l1=l1)
    assert_allclose(np.r_[LASSO(X, y, l1)], np.r_[expected.coef, expected.intercept], atol=1e-6)


@numba.njit
def solved(A, B):
    return fr.compiled.cholesky_solve_in_place(fr.compiled.cholesky_in_place(A), B)


@pytest.mark.parametrize("form", [np.array, np.asfortranarray, lambda A: A.repeat(2, 1)[:, ::2]])
@pytest.mark.parametrize("n, shape", [(0, ()), (7, ()), (150, (6,))])
def test_cholesky_in_place(rng, form, n, shape):
    G, B = rng.normal(size=(n, 2 * n)), rng.normal(size=(n, *shape))
    for solve in solved, solved.py_func:
        A, found = form(np.tril(G @ G.T) + np.triu(np.full((n, n), np.nan), 1)), B.copy()
        solve(A, found)
        assert_allclose(G @ G.T @ found, B, atol=1e-10)
        assert_allclose(np.tril(A), np.linalg.cholesky(G @ G.T), atol=1e-10)
        assert_array_equal(np.isnan(A), np.triu(np.ones((n, n), bool), 1))
    with pytest.raises(np.linalg.LinAlgError):
        solved(-np.eye(2), np.ones(2))


def test_a_cached_prange_loop_calls_the_installed_engine(tmp_path):
    (tmp_path / "mine.py").write_text("""
import numba, numpy as np, fastridge as fr

@numba.njit(parallel=True, cache=True)
def slopes(X, y):
    out = np.empty(len(X))
    for b in numba.prange(len(X)):
        out[b] = fr.compiled.ridge(X[b], y[b], 0.5)[0][0]
    return out
""")
    code = """
        from mine import slopes
        X, y = np.random.default_rng(0).normal(size=(2, 200, 30, 3))
        assert np.allclose(slopes(X, y[..., 0]), fr.solve_many(X, y[..., 0], l2=0.5).coef[:, 0])
        print(sum(slopes.stats.cache_hits.values()))
    """
    assert [output(start(code, tmp_path)) for _ in range(2)] == ["0", "1"]


def test_the_entries_that_users_caches_call_keep_their_signatures():
    def shapes(name):
        kinds = getattr(single, name).signatures[0]
        assert len(kinds) == len(annotations(getattr(single, name).function))
        return " ".join(f"{getattr(k, 'dtype', k)}{'[]' * getattr(k, 'ndim', 0)}" for k in kinds)

    fit = "float64[][] float64[][] float64 float64[] float64[]"
    assert shapes("work_size") == "int64 int64 int64"
    assert (single.RIDGE, single.CAREFUL_RIDGE, single.LASSO, single.FACTOR) == (0, 1, 2, 3)
    assert shapes("ridge") == fit
    assert shapes("careful_ridge") == shapes("lasso") == f"{fit} int64[]"
    assert shapes("factor") == "float64[][] float64[]"
    assert shapes("solve_factored") == "float64[][] float64[][]"
