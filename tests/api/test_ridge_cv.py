"""`ridge_path` and `ridge_cv` against explicit refits."""

from itertools import pairwise

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.model_selection import GroupKFold, KFold, ShuffleSplit, TimeSeriesSplit

import fastridge as fr
from bench import exact
from fastridge import reference
from fastridge._data.dealt import deal
from fastridge._plan.fallback import forced
from fastridge._solvers.spectral import leave_one_out, scoring

L2S = [0.5, 20.0, 0.01]
MODELS = {
    "primal": {"route": "primal"},
    "dual": {"route": "dual"},
    "Linear": {"kernel": fr.Linear(), "route": "dual"},
    "RBF": {"kernel": fr.RBF(4.0)},
    "quadratic": {"kernel": fr.Polynomial(2, 0.2), "route": "primal"},
    "function": {"kernel": lambda A, B: (A @ B.T / 9 + 1) ** 2},
}
EACH_MODEL = pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
ROUTES = pytest.mark.parametrize("route", ["primal", "dual"])


def refits(X, y, l2, splits, weights, route=None, **model):
    """Each fold's test rows, and their predictions by a model of its training rows."""
    for train, test in splits:
        fit = reference.solve(X[train], y[train], l2=l2, weights=weights[train], **model)
        yield test, fit.predict(X[test])


def assert_equals_refits(selection, X, y, splits, weights, penalty_factor=1.0, **model):
    for k, l2 in enumerate(selection.penalties):
        folds = [*refits(X, y, l2 * penalty_factor, splits, weights, **model)]
        folds = [(test, values) for test, values in folds if weights[test].any()]
        errors = [np.average((y[t] - p) ** 2, 0, weights[t]).mean() for t, p in folds]
        shares = [weights[test].sum() for test, _ in folds]
        mean = np.average(errors, weights=shares)
        variance = np.average((errors - mean) ** 2, weights=shares) / (len(folds) - 1)
        assert_allclose(selection.errors[k], mean, rtol=1e-9)
        assert_allclose(selection.std_errors[k], variance**0.5, rtol=1e-8)
    assert selection.penalty == selection.penalties[selection.errors.argmin()]
    sums, counts = np.zeros_like(y), np.zeros_like(y)
    for test, values in refits(X, y, selection.penalty * penalty_factor, splits, weights, **model):
        sums[test] += values
        counts[test] += 1
    assert_allclose(selection.held_out, sums / np.where(counts, counts, np.nan), 1e-9, 1e-9)


def dealt(N, cv):
    """The (train, test) pairs that a count of folds gives by default."""
    if cv is None:
        return each_row(N)
    masks = (fold.mask(0, N) for fold in deal(N, cv, np.random.default_rng(0)))
    return [(np.flatnonzero(~mask), np.flatnonzero(mask)) for mask in masks]


def each_row(N):
    return [*KFold(N).split(range(N))]


@EACH_MODEL
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("standardize", [True, False])
def test_each_fit_on_a_path_is_solves(tall_or_wide, assert_close, model, intercept, standardize):
    X, y, weights = tall_or_wide
    Y, weights[3] = np.column_stack([y, y**2]), 0
    model = model | {"weights": weights, "intercept": intercept, "standardize": standardize}
    path = fr.ridge_path(X + 1, Y, L2S, **model)
    assert_array_equal(path.penalties, L2S)
    for k, fit in enumerate(path):
        expected = fr.solve(X + 1, Y, l2=L2S[k], **model)
        assert_close(fit.predict(X), expected.predict(X), 1e-9)
        assert_close(path.intercepts[k], expected.intercept, 1e-9)
        if "kernel" not in model:
            assert_close(path.coefs[k], expected.coef)
        elif expected.route == "dual":
            assert_close(fit.dual_coef, expected.dual_coef, 1e-9)
    assert (path.coefs is None) == ("kernel" in model)


def test_a_counted_grid_falls_from_no_model_to_least_squares(tall_or_wide, assert_close):
    X, y, _ = tall_or_wide
    path, free = fr.ridge_path(X * 1e5, y), fr.solve(X * 1e5, y).coef
    assert path.coefs.shape == (100, X.shape[1])
    steps = np.diff(np.log(path.penalties))
    assert_allclose(steps, -abs(steps[0]))
    assert np.linalg.norm(path[0].coef) < 0.01 * np.linalg.norm(free)
    assert_close(path[-1].coef, free, 0.01)


@EACH_MODEL
@pytest.mark.parametrize("intercept", [True, False])
def test_leave_one_out_equals_refits(tall_or_wide, model, intercept):
    X, y, weights = tall_or_wide
    X, weights[3], model = X[:, :14], 0, model | {"intercept": intercept}
    selection = fr.ridge_cv(X, y, L2S, weights=weights, **model)
    assert_equals_refits(selection, X, y, each_row(len(X)), weights, **model)


@EACH_MODEL
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize("idle", [[], [3]])
def test_k_fold_equals_refits(tall_or_wide, model, intercept, standardize, idle):
    X, y, weights = tall_or_wide
    X, Y, weights[idle] = X[:, :14], np.column_stack([y, y**2]), 0
    model = model | {"intercept": intercept, "standardize": standardize}
    selection = fr.ridge_cv(X, Y, L2S, cv=3, weights=weights, **model)
    assert_equals_refits(selection, X, Y, dealt(len(X), 3), weights, **model)


@EACH_MODEL
@pytest.mark.parametrize(
    "splitter",
    [
        KFold(3, shuffle=True, random_state=0),
        ShuffleSplit(4, test_size=0.4, random_state=0),
        TimeSeriesSplit(3),
    ],
    ids=lambda splitter: type(splitter).__name__,
)
def test_any_splitter_or_its_pairs_equals_refits(problem, model, splitter):
    X, y, weights = problem(24, 5)
    splits = [*splitter.split(X)]
    for cv in splitter, splits:
        selection = fr.ridge_cv(X, y, L2S, cv=cv, weights=weights, **model)
        assert_equals_refits(selection, X, y, splits, weights, **model)


@EACH_MODEL
def test_a_fold_of_no_weight_holds_nothing_out(problem, model):
    X, y, weights = problem(24, 5)
    weights[:6] = 0
    selection = fr.ridge_cv(X, y, L2S, cv=4, shuffle=False, weights=weights, **model)
    assert_equals_refits(selection, X, y, [*KFold(4).split(X)][1:], weights, **model)


@ROUTES
@pytest.mark.parametrize("cv", [None, 4, GroupKFold(4)], ids=str)
def test_groups_stay_together(problem, route, cv):
    X, y, weights = problem(24, 5)
    groups = np.array(list("abcd") * 6)
    selection = fr.ridge_cv(X, y, L2S, cv=cv, groups=groups, weights=weights, route=route)
    assert_equals_refits(selection, X, y, [*GroupKFold(4).split(X, y, groups)], weights)


@ROUTES
@pytest.mark.parametrize("cv", [None, 3])
@pytest.mark.parametrize("free", [0, 2])
def test_penalty_factors_and_sparse_rows_equal_refits(tall_or_wide, rng, route, cv, free):
    X, y, weights = tall_or_wide
    X[X < -0.3], D = 0, X.shape[1]
    model = {"penalty_factor": rng.uniform(0.2, 5, D) * (np.arange(D) >= free), "route": route}
    selection = fr.ridge_cv(sparse.csc_array(X), y, L2S, cv=cv, weights=weights, **model)
    assert_equals_refits(selection, X, y, dealt(len(X), cv), weights, **model)


@pytest.mark.parametrize("cv", [None, 3])
def test_precomputed_and_nystrom_kernels_equal_refits(problem, assert_close, cv):
    X, y, weights = problem(24, 3)
    kernel, splits = fr.RBF(2.0), dealt(24, cv)
    selection = fr.ridge_cv(kernel(X), y, L2S, cv=cv, kernel="precomputed", weights=weights)
    assert_equals_refits(selection, X, y, splits, weights, kernel=kernel)
    kernel = fr.Nystrom(kernel, X[:6])
    selection = fr.ridge_cv(X, y, L2S, cv=cv, kernel=kernel, weights=weights)
    assert_equals_refits(selection, X, y, splits, weights, kernel=kernel)


@ROUTES
def test_leave_one_out_standardises_once(tall_or_wide, route):
    X, y, weights = tall_or_wide
    selection = fr.ridge_cv(X, y, L2S, weights=weights, standardize=True, route=route)
    scaled = X / np.cov(X.T, aweights=weights, ddof=0).diagonal() ** 0.5
    assert_equals_refits(selection, scaled, y, each_row(len(X)), weights)


@ROUTES
def test_a_worked_leave_one_out_error(route):
    selection = fr.ridge_cv([[0, 0], [0, 1], [1, 0], [1, 1]], [0, -1, 1, 3], [1], route=route)
    assert selection.errors == pytest.approx([3.875], rel=1e-13)


@ROUTES
@pytest.mark.parametrize(("N", "D"), [(14, 4), (7, 6), (7, 12)])
@pytest.mark.parametrize("l2", [1e-3, 1e-9, 1e-15])
def test_noiseless_leave_one_out_equals_exact_refits(rng, route, N, D, l2):
    X = rng.normal(size=(N, D))
    y = X @ rng.normal(size=D) + 1
    fits = [exact.ridge(X[train], y[train], l2) for train, _ in each_row(N)]
    expected = np.array([x @ coef + b for x, (coef, b) in zip(X, fits, strict=True)])
    selection = fr.ridge_cv(X, y, [l2], route=route)
    assert_allclose(selection.held_out, expected, rtol=1e-10, atol=1e-12)
    assert_allclose(selection.errors**0.5, np.mean((y - expected) ** 2) ** 0.5, 1e-10, 1e-13)


@pytest.mark.parametrize("l2", [1e-12, 1e-4])
def test_a_row_with_a_feature_of_its_own_equals_its_refit(problem, l2):
    X, y, weights = problem(20, 4)
    X[:, 0], X[5, 1] = np.arange(20) == 3, 1e5
    selection = fr.ridge_cv(X, y, [l2], weights=weights)
    assert_equals_refits(selection, X, y, each_row(20), weights)


@pytest.mark.parametrize("cv", [None, 3])
def test_rows_that_are_too_many_to_keep_give_the_same_errors(problem, monkeypatch, cv):
    X, y, weights = problem(50, 4)
    X[7, 1] = 1e5
    expected = fr.ridge_cv(X, y, L2S, cv=cv, weights=weights)
    monkeypatch.setattr(scoring, "KEPT_BYTES", 0)
    monkeypatch.setattr(leave_one_out, "MADE_VALUES", 64)
    found = fr.ridge_cv(X, y, L2S, cv=cv, weights=weights)
    assert_allclose([*found.errors, *found.held_out], [*expected.errors, *expected.held_out], 1e-9)


@EACH_MODEL
@pytest.mark.parametrize("cv", [None, 4])
def test_the_search_is_as_good_as_a_fine_grid(tall_or_wide, assert_close, model, cv):
    X, y, _ = tall_or_wide
    chosen = fr.ridge_cv(X, y, cv=cv, **model)
    fine = fr.ridge_cv(X, y, np.logspace(-6, 9, 200), cv=cv, **model)
    assert chosen.errors.min() <= fine.errors.min() * (1 + 1e-5)
    assert all(high > low for high, low in pairwise(chosen.penalties))
    assert_close(chosen.predict(X), fr.solve(X, y, l2=chosen.penalty, **model).predict(X))


@pytest.mark.parametrize("cv", [None, 4])
@pytest.mark.parametrize("kernel", [lambda scale: None, lambda scale: fr.RBF(3.0 * scale)])
@pytest.mark.parametrize(("a", "b"), [(1e6, 1), (1e-6, 1), (1, 1e6), (1, 1e-6)])
def test_the_choice_is_free_of_units(tall_or_wide, assert_close, cv, kernel, a, b):
    X, y, _ = tall_or_wide
    plain = fr.ridge_cv(X, y, cv=cv, kernel=kernel(1))
    scaled = fr.ridge_cv(a * X, b * y, cv=cv, kernel=kernel(a))
    assert_close(scaled.predict(a * (X + 0.3)) / b, plain.predict(X + 0.3), 1e-7)


@ROUTES
@pytest.mark.parametrize("cv", [None, 4])
@pytest.mark.parametrize("rule", ["min", "1se"])
def test_each_target_chooses_as_if_alone(problem, rng, assert_close, route, cv, rule):
    X, Y, weights = problem(40, 6, 11)
    Y += rng.normal(size=Y.shape) * np.logspace(-1, 1, 11)
    model = {"l2s": np.logspace(3, -2, 12), "cv": cv, "rule": rule, "weights": weights}
    together = fr.ridge_cv(X, Y, per_target=True, route=route, **model)
    assert len(set(together.penalty)) > 2
    for t, y in enumerate(Y.T):
        alone = fr.ridge_cv(X, y, **model)
        assert together.penalty[t] == alone.penalty
        for name in "errors", "std_errors", "held_out":
            assert_close(getattr(together, name)[:, t], getattr(alone, name))
        assert_close(together.fit.coef[:, t], alone.fit.coef)


def test_many_targets_need_no_array_of_rows_targets_and_penalties(problem, peak_bytes):
    X, Y, _ = problem(500, 10, 400)
    assert peak_bytes(lambda: fr.ridge_cv(X, Y, 100, per_target=True)) < 20 * Y.nbytes


def test_one_standard_error_takes_the_largest_penalty_within_it(problem):
    X, y, _ = problem(40, 6)
    selection = fr.ridge_cv(X, y, np.logspace(-2, 3, 40), cv=5, rule="1se")
    bar = selection.errors.min() + selection.std_errors[selection.errors.argmin()]
    assert selection.penalty == selection.penalties[selection.errors <= bar].max()


@pytest.mark.parametrize("cv", [None, 3])
def test_the_best_of_a_list_of_kernels_is_chosen(rng, cv):
    x = rng.uniform(0, 10, 60)
    y, kernels = np.sin(2 * x) + 0.1 * rng.normal(size=60), [fr.RBF(s) for s in (0.01, 1.0, 100.0)]
    selection = fr.ridge_cv(x, y, cv=cv, kernel=kernels)
    assert selection.kernel == kernels[1]
    assert_array_equal(selection.errors, fr.ridge_cv(x, y, cv=cv, kernel=kernels[1]).errors)


@EACH_MODEL
@pytest.mark.parametrize("cv", [None, 3])
def test_nothing_to_learn_gives_the_mean(problem, model, cv):
    X, y, _ = problem(12, 3)
    assert_allclose(fr.ridge_cv(X, 0 * y + 7, cv=cv, **model).predict(X), 7)
    assert_allclose(fr.ridge_cv(0 * X + 7, y, cv=cv, **model).predict(X), y.mean())


@EACH_MODEL
@pytest.mark.parametrize("cv", [None, 3])
@pytest.mark.parametrize("fading", [0.5, 0.1, 0.003])
def test_rows_of_fading_weight_are_still_predicted(tall_or_wide, rng, model, cv, fading):
    X, y, _ = tall_or_wide
    X, weights = X[:, :14], rng.permutation(fading ** np.arange(len(y)))
    selection = fr.ridge_cv(X, y, [0.1], cv=cv, weights=weights, **model)
    for test, expected in refits(X, y, 0.1, dealt(len(y), cv), weights, **model):
        assert_allclose(selection.held_out[test], expected, atol=1e-8)
    assert selection.std_errors < np.max((y - selection.held_out) ** 2)


@pytest.mark.parametrize("powers", [13, 18, 25])
@pytest.mark.parametrize("cv", [None, 4])
def test_a_search_down_to_interpolation_keeps_the_digits_of_ordinary_penalties(rng, powers, cv):
    X = np.vander(rng.uniform(size=20), powers)
    y, weights = X @ rng.normal(size=powers) + 0.1 * rng.normal(size=20), np.ones(20)
    selection = fr.ridge_cv(X, y, cv=cv)
    ordinary = selection.penalties > 1e-5
    selection.penalties, selection.errors, selection.std_errors = (
        values[ordinary] for values in (selection.penalties, selection.errors, selection.std_errors)
    )
    assert_equals_refits(selection, X, y, dealt(20, cv), weights)


def test_a_penalty_that_folds_choose_can_be_fitted_to_all_the_rows():
    x = np.linspace(0, 1, 12)[np.argsort(np.arange(12) % 2, kind="stable")]
    for length in np.geomspace(0.3, 3, 8):
        model = {"cv": 2, "shuffle": False, "kernel": fr.RBF(length)}
        selection = fr.ridge_cv(x, np.sin(x), standardize=True, **model)
        assert_allclose(selection.predict(x), np.sin(x), atol=0.01)
        selection = fr.ridge_cv(x, np.sin(x), weights=x + 1e-9, **model)
        assert_allclose(selection.predict(x)[1:], np.sin(x)[1:], atol=0.01)


@pytest.mark.parametrize("code", [1e7, 1e10, 1e13])
@pytest.mark.parametrize("columns", [slice(1), slice(None)], ids=["one column", "all"])
def test_a_row_far_from_the_rest_is_predicted_by_the_rest(code, columns, rng):
    X, y = rng.standard_normal((40, 4)), rng.standard_normal(40)
    X[7, columns] = code
    chosen = fr.ridge_cv(X, y, [0.5])
    refit = reference.solve(np.delete(X, 7, axis=0), np.delete(y, 7), l2=0.5)
    assert_allclose(chosen.held_out[7], refit.predict(X[7:8])[0], rtol=1e-10)
    assert_allclose(chosen.errors[0], np.mean((chosen.held_out - y) ** 2), rtol=1e-10)


def awkward(kind, rng):
    X, model = rng.normal(size=(40, 150)), {"weights": rng.uniform(0.5, 2, 40)}
    if kind == "free columns":
        X[:, 3] = 2000 + 10 * X[:, 3]
        model["penalty_factor"] = 1.0 * ~np.isin(np.arange(150), [3, 70])
    elif kind == "repeated rows":
        X[[5, 6]] = X[0]
    else:
        X = np.hstack([np.eye(5)[rng.permutation(40) % 5] for _ in range(3)])
    return X, X[:, 3] / 9 + X[:, 4] + rng.normal(size=40), model


@pytest.mark.parametrize("cv", [None, 4])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("kind", ["free columns", "repeated rows", "dummies"])
def test_ordinary_awkward_designs_need_no_qr(kind, intercept, cv, rng):
    X, y, model = awkward(kind, rng)
    model |= {"cv": cv, "intercept": intercept}
    chosen = fr.ridge_cv(X, y, check=True, **model)
    assert chosen.report.method == ("cholesky+svd" if kind == "dummies" else "eigh")
    with forced("qr+svd", "high leverage", "k-fold"):
        careful = fr.ridge_cv(X, y, chosen.penalties, **model)
    assert "svd" in careful.report.method
    assert_allclose(chosen.errors, careful.errors, rtol=1e-6)


def test_a_wide_path_with_free_columns_passes_its_check(rng):
    X, y, model = awkward("free columns", rng)
    path = fr.ridge_path(X, np.c_[y, y**2], [30.0, 0.1], standardize=True, check=True, **model)
    assert path.reports[0].method == "eigh"


@pytest.mark.parametrize("targets", [(), (2,)])
def test_a_path_predicts_and_slices_as_its_fits_do(problem, targets):
    X, y, _ = problem(30, 4, *targets)
    for path in fr.lasso_path(X, y, 5), fr.ridge_path(X, y, 5, kernel=fr.RBF(2.0)):
        expected = np.array([fit.predict(X[:7]) for fit in path])
        assert_allclose(path.predict(X[:7]), expected, atol=1e-9)
        assert_allclose(path[3:0:-2].predict(X[:7]), expected[3:0:-2], atol=1e-9)
        assert list(path[1:3].penalties) == list(path.penalties[1:3])
        with pytest.raises(IndexError, match="none of the path's 5 fits"):
            path[5:]


def test_folds_that_extrapolate_on_dependent_columns_are_predicted_as_by_solve(rng):
    x = rng.standard_cauchy(60)
    X, y = np.exp(-(((x[:, None] - np.linspace(-9, 9, 30)) / 3) ** 2)), np.sin(x)
    chosen = fr.ridge_cv(X, y, [1e-9], cv=3, shuffle=False)
    expected = fr.solve(X[20:], y[20:], l2=1e-9).predict(X[:20])
    assert_allclose(chosen.held_out[:20], expected, rtol=1e-9)
