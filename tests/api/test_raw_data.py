"""Tables in raw units, and the designs that people make of them, with default settings."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.model_selection import KFold

import fastridge as fr
from bench import differential, exact, judges, oracles, real, tables
from bench.judges import relative
from fastridge import estimators, reference

SOLVERS = pytest.mark.parametrize("solve", [fr.solve, reference.solve], ids=["fast", "reference"])


def unexplained(fit, X, y):
    return np.mean((y - fit.predict(X)) ** 2) / y.var()


def refits(X, y, l2, **model):
    fits = [exact.ridge(X, y, l2, np.arange(len(y)) != i, **model) for i in range(len(y))]
    return np.array([x @ coef + b for x, (coef, b) in zip(X, fits, strict=True)])


@pytest.fixture
def timed_groups(rng):
    """The cubic terms of a Unix time and a full set of dummies, and the same span well scaled."""
    group, time = rng.integers(0, 3, 40), 1.7e9 + rng.integers(0, 30_000_000, 40)
    times = time, (time - time.mean()) / time.std()
    X, scaled = (tables.products(np.c_[t, np.eye(3)[group]], 3) for t in times)
    return X, scaled, time / 1e7 + group + 0.1 * rng.standard_normal(40)


@pytest.mark.parametrize("table", list(tables.tables(6)), ids=lambda table: table.name)
def test_real_tables_fit_as_well_as_the_oracles(table):
    found = (f for X in tables.designs(table).values() for f in real.examine(X, table.y))
    assert [(what, error) for what, error, allowed in found if not error <= allowed] == []


def test_made_up_tables_fit_as_well_as_the_oracles():
    found = (f for seed in range(120) for f in differential.examine(seed, judges.raw_table))
    assert [finding for finding in found if finding.failed] == []


@SOLVERS
@pytest.mark.parametrize("degree", range(4, 13))
def test_more_raw_powers_never_fit_worse(solve, degree):
    year = np.arange(1980.0, 2021)
    X, y = tables.powers(year, degree), np.sin(3 * (year - 2000) / 20)
    bound = 1 - np.corrcoef(y, np.polyval(np.polyfit(year - 2000, y, 4), year - 2000))[0, 1] ** 2
    assert unexplained(solve(X, y), X, y) < (1.001 * bound if degree < 6 else 1e-4)


def test_estimators_fit_raw_powers():
    year = np.arange(1980.0, 2021)
    X, y = tables.powers(year, 7), np.sin(3 * (year - 2000) / 20)
    searched = estimators.RidgeCV([0, 1], cv=KFold(5, shuffle=True, random_state=0))
    for model in estimators.Ridge(0), searched:
        assert model.fit(X, y).score(X, y) > 0.9999


@SOLVERS
def test_the_minimum_norm_keeps_the_predictions(solve, timed_groups):
    X, scaled, y = timed_groups
    A = np.c_[np.ones(len(y)), scaled]
    assert_allclose(solve(X, y).predict(X), A @ np.linalg.lstsq(A, y)[0], atol=1e-6)


def test_leave_one_out_takes_dependent_raw_powers(timed_groups):
    X, _, y = timed_groups
    expected = oracles.leave_one_out(X, y, 1.0)
    assert_allclose(fr.ridge_cv(X, y, [1.0]).held_out, expected, atol=1e-6)
    assert fr.ridge_cv(X, y).errors.min() <= np.mean((y - expected) ** 2)


@pytest.mark.parametrize(("N", "D"), [(40, 4), (14, 12), (8, 12)])
@pytest.mark.parametrize("code", [1e12, 1e15])
@pytest.mark.parametrize("more", [None, "cell", "row"])
@pytest.mark.parametrize("intercept", [True, False])
def test_a_missing_value_code_leaves_the_other_rows_their_digits(rng, N, D, code, more, intercept):
    X = rng.standard_normal((N, D))
    y = X[:, 0] + X[:, 1] + 0.3 * rng.standard_normal(N)
    X[3] = code
    X[5, {None: [], "cell": [1], "row": slice(None)}[more]] = code
    ordinary = X.max(axis=1) < code
    coef, b = exact.ridge(X, y, 1.0, intercept=intercept)
    path = fr.ridge_path(X, y, [1.0], intercept=intercept)
    for fit in fr.solve(X, y, l2=1.0, intercept=intercept), path[0]:
        assert_allclose(fit.predict(X[ordinary]), X[ordinary] @ coef + b, atol=1e-8)
    held_out = fr.ridge_cv(X, y, [1.0], intercept=intercept).held_out
    rows = ordinary | (more is None)  # elsewhere the oracle's own sum cancels
    assert_allclose(held_out[rows], refits(X, y, 1.0, intercept=intercept)[rows], 1e-8, 1e-8)


@pytest.mark.parametrize("l2s", [None, [1.0]], ids=str)
@pytest.mark.parametrize(
    ("package", "item", "kind"),
    [
        ("openintro", "mcu_films", "interactions"),  # rows that only huge columns interpolate
        ("survival", "imotor", "bumps"),  # rows that tie in the columns that they dominate
        ("ggplot2", "midwest", "powers"),  # a leverage within 1e-6 of 1
    ],
)
def test_leave_one_out_equals_the_oracle_on_hard_real_tables(package, item, kind, l2s):
    table = tables.load(package, item)
    X, y = tables.designs(table)[kind], table.y
    chosen = fr.ridge_cv(X, y, l2s)
    assert relative(chosen.held_out, oracles.leave_one_out(X, y, chosen.penalty)) < 1e-6


@SOLVERS
def test_wide_raw_powers_fit_as_well_as_the_oracle(solve):
    table = tables.load("MASS", "waders")
    X, y = tables.designs(table)["powers"], table.y
    assert oracles.excess(X, y, solve(X, y, l2=1), [oracles.ridge(X, y, 1.0)], l2=1) < 1e-9


def test_a_code_that_hides_behind_another_is_refitted(rng):
    X = rng.standard_normal((40, 4))
    y = X[:, 0] + X[:, 1] + 0.3 * rng.standard_normal(40)
    X[3] = X[5, 1] = 1e12
    assert_allclose(fr.ridge_cv(X, y, [1.0]).held_out, refits(X, y, 1.0), 1e-8, 1e-8)


@pytest.mark.parametrize(("N", "D"), [(200_000, 32), (40_000, 140), (140, 40_000)])
def test_float32_dummies_keep_four_digits(rng, N, D):
    B = rng.random((N, D), np.float32) < 0.3
    X, y = (B - B.mean(0, np.float32)) / B.std(0, np.float32), 1.0 * (rng.random(N) < 0.3)
    expected = fr.solve(X.astype(float), y, l2=1.0).coef
    assert relative(fr.solve(X, y, l2=1.0).coef, expected) < 1e-5


@pytest.mark.parametrize("route", ["primal", "dual"])
@pytest.mark.parametrize("targets", [1, 10])
def test_a_y_that_is_nearly_orthogonal_to_x_keeps_ten_digits(rng, route, targets):
    X, Y = 0.1 * rng.integers(0, 3, (300, 4)), 0.1 * rng.integers(0, 2, (300, targets))
    A = np.c_[np.ones(300), X]
    Y[:, 0] -= (1 - 1e-8) * (A @ np.linalg.lstsq(A, Y[:, 0])[0])
    expected = exact.ridge(X, Y[:, 0], 1.0)[0]
    for fit in fr.solve(X, Y, l2=1.0, route=route), fr.ridge_path(X, Y, [1.0], route=route)[0]:
        assert relative(fit.coef[:, 0], expected) < 1e-10


def _streamed(X, y):
    return sum((fr.Moments().update(X[i::50], y[i::50]) for i in range(50)), fr.Moments())


@pytest.mark.parametrize(
    "fit",
    [
        fr.solve,
        reference.solve,
        lambda X, y: fr.solve(X, y, l2=1, standardize=True),
        lambda X, y: fr.solve(X, y, l2=1, standardize=True, route="dual"),
        lambda X, y: fr.solve(X, y, l2=[1, 0], route="dual"),
        lambda X, y: fr.solve(X, y, l1=0.1, standardize=True),
        lambda X, y: fr.solve(X, y, l2=1, kernel=fr.RBF(30.0), standardize=True),
        lambda X, y: fr.ridge_cv(X, y, standardize=True),
        lambda X, y: fr.ridge_cv(X, y, cv=5, standardize=True),
        lambda X, y: fr.lasso_cv(X, y, standardize=True),
        lambda X, y: fr.posterior(X, y, standardize=True),
        lambda X, y: _streamed(X, y).solve(l2=1, standardize=True),
        lambda X, y: estimators.BayesianRegressor(standardize=True).fit(X, y),
    ],
)
def test_a_column_that_is_constant_up_to_rounding_is_constant(rng, fit):
    parts, x = rng.uniform(size=(200, 3)), rng.standard_normal(200)
    total = (parts / parts.sum(axis=1, keepdims=True)).sum(axis=1)
    assert np.ptp(total) > 0
    predictions = fit(np.c_[x, total], x + 0.1 * rng.standard_normal(200)).predict(
        np.array([[0, 1.0], [0, 1 + 1e-9], [0, 0.999]])
    )
    assert np.ptp(predictions) < 1e-8
    assert abs(predictions[0]) < 0.1


def test_many_targets_are_refined_as_far_as_one(rng, assert_close):
    U, V = (np.linalg.qr(rng.normal(size=shape))[0] for shape in [(200, 30), (30, 30)])
    X = U * np.geomspace(1, 2e-4, 30) @ V
    noise = rng.normal(size=(200, 12))
    Y = X @ rng.normal(size=(30, 12)) + 0.3 * (noise - U @ (U.T @ noise))
    alone = np.transpose([fr.solve(X, y, intercept=False).coef for y in Y.T])
    assert_close(fr.solve(X, Y, intercept=False).coef, alone, 3e-11)


def real_design(package, item, kind):
    table = tables.load(package, item)
    return tables.designs(table)[kind], table.y


@pytest.mark.parametrize(
    "design", [("AER", "DutchSales", "powers"), ("mlmRev", "Exam", "timestamps")]
)
def test_learnt_priors_reach_the_evidence_of_one_prior_on_collinear_columns(design):
    X, y = real_design(*design)
    each = fr.posterior(X, y, standardize=True, feature_groups="each")
    assert each.log_evidence > fr.posterior(X, y, standardize=True).log_evidence - 0.5


def test_leave_one_out_answers_where_the_weakest_directions_are_rounding():
    X, y = real_design("Ecdat", "breaches", "bumps")
    chosen = fr.ridge_cv(X, y, check=True)
    assert chosen.errors.min() <= fr.ridge_cv(X, y, [0.01, 1, 100]).errors.min()


def test_a_y_that_is_orthogonal_to_x_passes_its_check():
    assert fr.solve(*real_design("HistData", "Fingerprints", "plain"), check=True).coef == 0


def test_narrow_bumps_over_isolated_rows_keep_their_whole_spectrum():
    table = tables.load("robustbase", "pension")
    X, y = tables.designs(table)["bumps"], table.y / table.y.std()
    expected = np.linalg.solve((Z := X - X.mean(axis=0)).T @ Z + np.eye(32), Z.T @ y)
    assert_allclose(fr.ridge_path(X, y, [1.0, 1e-9]).coefs[0], expected, atol=1e-10)
    chosen = fr.ridge_cv(X, y)
    refit = fr.solve(X[:-1], y[:-1], l2=chosen.penalty)
    assert_allclose(chosen.held_out[-1], refit.predict(X[-1])[0], rtol=1e-6)


def test_a_row_far_along_smooth_bumps_is_predicted_as_a_refit_would():
    X, y = real_design("DAAG", "hills2000", "bumps")
    far, l2 = X[:, -1].argmax(), 4e-9
    coef, level = exact.ridge(X, y, l2, np.arange(len(y)) != far)
    assert_allclose(fr.ridge_cv(X, y, [l2]).held_out[far], X[far] @ coef + level, rtol=1e-8)


@pytest.mark.parametrize("intercept", [True, False])
def test_a_path_over_raw_powers_refines_its_penalties_together(rng, intercept):
    x, Y = rng.uniform(100, 200, 40), rng.normal(size=(40, 2))
    X, l2s, weights = x[:, None] ** np.arange(1, 9), [1e-2, 1e-4, 1e-6], rng.uniform(1, 3, 40)
    path = fr.ridge_path(X, Y, l2s, weights=weights, intercept=intercept)
    for fit, l2 in zip(path, l2s, strict=True):
        assert fit.report.method == "qr+svd+refinement"
        expected = [exact.ridge(X, y, l2, weights, intercept=intercept)[0] for y in Y.T]
        assert_allclose(fit.coef.T, expected, rtol=1e-10)
