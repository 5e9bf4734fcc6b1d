"""Answers that others have certified or printed, and real data against the reference."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, stats

import fastridge as fr

NIST = ["Norris", "Pontius", "NoInt1", "NoInt2", "Filip", "Longley"]
NIST += [f"Wampler{k}" for k in range(1, 6)]


@pytest.fixture
def published(data_file):
    return json.loads(data_file("published_answers.json").read_text())


@pytest.fixture
def table(data_file):
    return lambda name: np.loadtxt(data_file(name), delimiter=",", skiprows=1)


@pytest.fixture(params=NIST)
def nist(request, data_file):
    """X, y, whether there is an intercept, and a check of a fit's digits."""
    case = json.loads(data_file("nist_strd_linear.json").read_text())[request.param]
    x, intercept = np.array(case["x"], float), case["intercept"]
    X = x if case["degree"] is None else x[:, None] ** np.arange(1, case["degree"] + 1)

    def check(fit):
        found = [fit.intercept] * intercept + [*fit.coef]
        assert_allclose(found, case["certified_coef"], rtol=1e-7 if len(found) > 10 else 1e-11)

    return X, np.array(case["y"], float), intercept, check


def test_nist_has_11_digits_and_filip_7(nist, fit_singular):
    X, y, intercept, check = nist
    check(fit_singular(X, y, 0.0, intercept=intercept))


def test_nist_keeps_its_digits_as_one_window_or_group_among_many(nist, rng):
    X, y, intercept, check = nist
    around = 1e3 * rng.normal(size=(2, 1000, X.shape[1] + 1))
    rows, by = np.r_[around[0], np.c_[X, y], around[1]], np.repeat([0, 1, 2], [1000, len(y), 1000])
    check(fr.rolling(rows[:, :-1], rows[:, -1], len(y), intercept=intercept)[999 + len(y)])
    check(fr.solve_many(rows[:, :-1], rows[:, -1], by=by, intercept=intercept)[1])


def test_nist_keeps_its_digits_when_sparse_standardised_or_under_a_flat_prior(nist):
    X, y, intercept, check = nist
    check(fr.solve(sparse.csr_array(X), y, intercept=intercept))
    check(fr.solve(X, y, intercept=intercept, standardize=True))
    check(fr.posterior(X, y, prior_std=np.inf, intercept=intercept))


def test_a_flat_prior_gives_longleys_certified_deviations(data_file):
    case = json.loads(data_file("nist_strd_linear.json").read_text())["Longley"]
    result = fr.posterior(case["x"], case["y"], prior_std=np.inf)
    assert_allclose(result.noise_std, case["residual_sd"], rtol=1e-7)
    t, errors = stats.t(16 - 7), np.array(case["certified_sd"])
    assert_allclose([result.intercept_std, *result.coef_std], errors * t.std(), rtol=1e-7)
    assert_allclose(result.coef_interval()[1] - result.coef, errors[1:] * t.ppf(0.975), rtol=1e-7)


def test_prostate_least_squares_has_every_printed_digit(published, table, fit_linear):
    rows, printed = table("prostate.csv"), published["prostate_esl_table_3_3"]["ls"]
    X, y, train = rows[:, :8], rows[:, 8], rows[:, 9] == 1
    X = (X - X.mean(axis=0)) / X.std(axis=0, ddof=1)
    fit = fit_linear(X[train], y[train], 0.0)
    error = np.mean((y[~train] - fit.predict(X[~train])) ** 2)
    expected = [*printed["coef"], printed["test_mse"]]
    assert_allclose([fit.intercept, *fit.coef, error], expected, atol=5e-4, rtol=0)


@pytest.mark.parametrize("number", range(4))
def test_hitters_ridge_is_as_near_glmnet_as_the_exact_answer(
    published, table, fit_linear, assert_close, number
):
    rows, case = table("hitters.csv"), published["hitters_islr_glmnet"]["cases"][number]
    X, y = rows[:, :-1], rows[:, -1]
    fit = fit_linear(X, y, len(y) * case["glmnet_lambda"] / y.std(), standardize=True)
    spread = X.std(axis=0)
    assert_close(case["coef"] * spread, fit.coef * spread, 1.05 * case["measured_rel_gap_to_exact"])


def test_mauna_loa_has_the_published_evidence_and_learning_does_no_worse(table):
    time, co2 = table("co2_monthly_1959_1997.csv")[:, 2:].T
    kernel = (
        34.4**2 * fr.RBF(41.8)
        + 3.27**2 * fr.RBF(180) * fr.Periodic(1.44, 1)
        + 0.446**2 * fr.RationalQuadratic(0.957, 17.7)
        + 0.197**2 * fr.RBF(0.138)
    )
    model = {"kernel": kernel, "intercept": False, "prior_std": 1, "noise_std": 0.0336**0.5}
    given = fr.posterior(time, co2 - co2.mean(), check=True, **model)
    assert given.log_evidence == pytest.approx(-83.2147, abs=1e-4)
    learnt = fr.posterior(time, co2 - co2.mean(), learn_kernel=True, **model)
    assert learnt.log_evidence >= given.log_evidence


@pytest.mark.parametrize(
    ("name", "model", "route"),
    [
        ("california_housing", {"l2": 1.0}, "primal"),
        ("diamonds", {}, "primal"),
        ("riboflavin", {"l2": 1.0}, "dual"),
        ("leukemia", {"l1": 5.0, "standardize": True}, "primal"),
        pytest.param("kin40k", {"l2": 0.1, "kernel": fr.RBF(2.0)}, "dual", marks=pytest.mark.slow),
    ],
)
def test_real_data_agrees_with_the_reference(real_data, name, model, route):
    X, y = real_data(name)
    rows = slice(2500 if "kernel" in model else None)
    fit = fr.solve(X[rows], y[rows], check=True, **model)
    assert fit.route == route
    assert fit.report.check_error < 1e-10


def test_real_sparse_counts_give_the_dense_answer(data_file, assert_close):
    X, y = sparse.load_npz(data_file("we8there_X.npz")), np.load(data_file("we8there_y.npz"))["y"]
    assert_close(fr.solve(X, y, l2=10.0).coef, fr.solve(X.toarray(), y, l2=10.0).coef)


@pytest.mark.slow
def test_learning_from_raw_columns_is_as_good_as_from_standardised_ones(real_data):
    X, y = (values[::10][:2000] for values in real_data("california_housing"))
    model = {"kernel": fr.RBF(np.ones(8)), "learn_kernel": True}
    raw, scaled = (fr.posterior(X, y, standardize=s, **model).log_evidence for s in (False, True))
    assert raw > scaled - 0.1
