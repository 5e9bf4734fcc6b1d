"""The group lasso, the multi-task lasso, and bounds."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, sparse
from sklearn import linear_model

import fastridge as fr
from fastridge import reference
from fastridge._plan.fallback import forced
from fastridge._solvers.lasso import block_set


def structure(rng, D):
    kind = rng.integers(4)
    if kind == 3:
        lower = np.where(rng.random(D) < 0.3, -np.inf, rng.normal(-0.3, 0.3, D))
        return {
            "bounds": (
                lower,
                np.where(rng.random(D) < 0.3, np.inf, np.maximum(lower, -1) + rng.random(D)),
            )
        }
    return {
        "feature_groups": rng.integers(0, D // 2 + 1, D) if kind else None,
        "joint_targets": kind != 1,
    }


@pytest.mark.parametrize("method", ["gram", "working set"])
@given(st.integers(0, 10**6))
def test_any_structure_gives_the_references_fit(method, seed):
    rng = np.random.default_rng(seed)
    N, D = rng.integers(5, 50), rng.integers(3, 60)
    X = rng.normal(size=(N, D)) * (rng.random((N, D)) < 0.7) * rng.uniform(0.3, 3, D)
    X[:, -1] = X[:, 0] * rng.integers(2)
    Y = X[:, :3] @ rng.normal(size=(3, 2)) + rng.normal(size=(N, 2))
    model = structure(rng, D) | {
        "weights": rng.uniform(0.5, 2, N),
        "l1": N * 10 ** rng.uniform(-2, 0.5),
    }
    model |= {
        "l2": rng.choice([0, 2.0]),
        "standardize": bool(rng.integers(2)),
        "intercept": bool(rng.integers(2)),
    }
    with forced(method):
        fit = fr.solve(sparse.csr_array(X) if seed % 2 else X, Y, check=True, **model)
    assert fit.report.gap <= 1e-8
    assert_allclose(fit.predict(X), reference.solve(X, Y, **model).predict(X), atol=1e-4)


@pytest.mark.parametrize("shape", [(200, 40), (40, 600)], ids=str)
@pytest.mark.parametrize("seed", range(6))
def test_a_path_starts_where_a_block_enters_and_holds_the_single_fits(problem, shape, seed):
    (X, Y, _), model = problem(*shape, 2), structure(np.random.default_rng(seed), shape[1])
    path = fr.lasso_path(X, Y, 30, l2_ratio=0.1 * (seed % 2), **model)
    assert path.gaps.max() <= 1e-8
    nearest = np.clip(0, *model.get("bounds", (0, 0)))
    assert_allclose(path.coefs[0].T - nearest, 0, atol=1e-7)
    assert not np.allclose(path.coefs[1].T, nearest)
    for l1, fit in list(zip(path.penalties, path, strict=True))[9::10]:
        alone = fr.solve(X, Y, l1=l1, l2=0.1 * (seed % 2) * l1, **model)
        assert_allclose(fit.predict(X), alone.predict(X), atol=2e-3)


def test_the_multi_task_fit_is_scikit_learns(tall_or_wide, rng):
    X, y, _ = tall_or_wide
    Y, N = y[:, None] * [1, -1, 0.3] + rng.normal(size=(len(y), 3)), len(y)
    theirs = linear_model.MultiTaskElasticNet(0.4, l1_ratio=0.7, tol=1e-14, max_iter=10**6).fit(
        X, Y
    )
    ours = fr.solve(X, Y, l1=2 * N * 0.28, l2=N * 0.12, joint_targets=True, tol=1e-12)
    assert_allclose(ours.coef, theirs.coef_.T, atol=1e-8)


def test_bounded_least_squares_is_scipys_on_raw_columns(problem):
    X, y, _ = problem(200, 8)
    X = (X + 3 * X[:, :1]) * 10.0 ** np.arange(-4, 4)
    bounds = -0.5 / 10.0 ** np.arange(-4, 4), 0.8 / 10.0 ** np.arange(-4, 4)
    theirs = optimize.lsq_linear(X - X.mean(axis=0), y - y.mean(), bounds, "bvls", 1e-14)
    for standardize in False, True:
        ours = fr.solve(X, y, bounds=bounds, standardize=standardize)
        assert_allclose(ours.coef, theirs.x, 1e-7)
        assert_array_equal(
            (ours.coef == bounds[0]) | (ours.coef == bounds[1]), theirs.active_mask != 0
        )


def test_what_squaring_loses_is_not_certified(rng):
    x = np.linspace(1900, 2000, 80)
    with pytest.raises(fr.ConvergenceError):
        fr.solve(x[:, None] ** np.arange(1, 9), rng.normal(size=80), bounds=(-1e30, 1e30))


@pytest.mark.parametrize(
    "model",
    [{"feature_groups": [0, 1, 0, 2, 1, 3]}, {"joint_targets": True}, {"bounds": (-9, 9)}],
    ids=str,
)
def test_newtons_method_finishes_where_descent_crawls(rng, monkeypatch, model):
    X = rng.normal(size=(100, 1)) + 1e-3 * rng.normal(size=(100, 6))
    Y = X @ rng.normal(0, 5, (6, 2)) + 1e-3 * rng.normal(size=(100, 2))
    calls, newton = [], block_set.BlockSet._newton
    monkeypatch.setattr(
        block_set.BlockSet, "_newton", lambda *args: calls.append(1) or newton(*args)
    )
    assert fr.lasso_path(X, Y, np.geomspace(100, 1e-3, 12), **model).gaps.max() <= 1e-8
    assert calls


@pytest.mark.parametrize(
    "model",
    [{"feature_groups": {"a": 1, "d": 1}}, {"joint_targets": True}, {"bounds": ({"b": 0.1}, 1)}],
    ids=str,
)
def test_cross_validation_passes_its_check(problem, model):
    X, Y, weights = problem(60, 5, 2)
    model = model | {
        "penalty_factor": {"c": 0, "e": np.inf},
        "weights": weights,
        "standardize": True,
    }
    chosen = fr.lasso_cv(pd.DataFrame(X, columns=list("abcde")), Y, 20, check=True, **model)
    assert chosen.fit.coef[2].all()
    assert not chosen.fit.coef[4].any()


@pytest.mark.parametrize(
    "options, message",
    [
        ({"feature_groups": [0, 1]}, "a label for each of the 3 features"),
        ({"feature_groups": [0, None, 1]}, "missing label for column 1"),
        ({"feature_groups": "all"}, 'or "each"'),
        ({"feature_groups": [0, 0, 1], "l1": [1, 2, 3]}, "Columns 0 and 1 are in one group"),
        ({"feature_groups": [0, 0, 1], "positive": True}, "cannot go with feature_groups"),
        ({"joint_targets": True, "bounds": (0, 1)}, "cannot go with feature_groups or joint"),
        ({"joint_targets": True, "l1": [[1, 2]]}, "need the same penalties"),
        ({"bounds": ([0, 2, 0], 1)}, "no room for column 1: from 2 to 1"),
        ({"bounds": (np.nan, 1)}, "no room"),
        ({"bounds": 3}, "must be a pair"),
        ({"bounds": (1, 2), "l1": [1, np.inf, 1]}, "its bounds forbid"),
        ({"bounds": (0, 1), "l1": None, "l2": 1, "kernel": fr.RBF(1.0)}, "with a kernel"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_not_offered_is_refused(problem, options, message):
    with pytest.raises(ValueError, match=message):
        fr.solve(*problem(9, 3, 2)[:2], **{"l1": 1.0} | options)


def test_a_path_on_near_copies_of_a_column_is_certified(rng):
    x = rng.integers(1, 8, 400)
    X = np.exp(-(((x[:, None] - np.linspace(1, 7, 36)) * 6) ** 2) / 2)
    Y = rng.normal(size=(7, 2))[x - 1] + rng.normal(size=(400, 2))
    assert fr.lasso_path(X, Y, joint_targets=True, standardize=True).gaps.max() <= 1e-8


def test_a_y_that_is_orthogonal_to_x_has_a_path_of_zeros():
    x, y = np.tile(np.arange(6) / 7, 6), np.repeat(np.arange(6.0), 6)
    path = fr.lasso_path(np.c_[x, x**2, x**3], y, feature_groups=[0, 0, 1], standardize=True)
    assert not path.coefs.any()
