"""Linear ridge, through every call and route that fits it."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import fastridge as fr
from bench import exact
from fastridge import reference

ROUTES = pytest.mark.parametrize("route", ["primal", "dual"])


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("standardize", [True, False])
def test_fit_is_the_references(fit_linear, tall_or_wide, assert_close, rng, intercept, standardize):
    X, y, weights = tall_or_wide
    l2 = rng.uniform(0.1, 3, X.shape[1]) * (np.arange(X.shape[1]) > 1)
    model = {"weights": weights, "intercept": intercept, "standardize": standardize}
    fit, expected = fit_linear(X + 2, y, l2, **model), reference.solve(X + 2, y, l2=l2, **model)
    assert_close(fit.coef, expected.coef)
    assert_close(fit.intercept, expected.intercept)
    assert_close(fit.predict(X), expected.predict(X))
    assert fit.dual_coef is None


@given(st.integers(1, 40), st.integers(1, 40), st.floats(-4, 4), st.booleans(), st.integers(0, 99))
def test_the_gradient_vanishes_at_any_shape(N, D, exponent, dual, seed):
    rng, l2 = np.random.default_rng(seed), 10**exponent
    X, y = rng.normal(size=(N, D)), rng.normal(size=N)
    fit = fr.solve(X, y, l2=l2, route="dual" if dual else "primal")
    residual = y - fit.predict(X)
    assert_allclose([residual.sum(), *(X.T @ residual - l2 * fit.coef)], 0, atol=1e-10)


@pytest.mark.parametrize("standardize", [True, False])
def test_whole_weights_repeat_or_drop_rows(fit_linear, tall_or_wide, assert_close, standardize):
    X, y, _ = tall_or_wide
    counts = np.arange(len(X)) % 4
    X[counts == 0] *= 1e12
    weighted = fit_linear(X, y, 0.7, weights=counts, standardize=standardize)
    repeated = fr.solve(X.repeat(counts, 0), y.repeat(counts), l2=0.7, standardize=standardize)
    assert_close([weighted.intercept, *weighted.coef], [repeated.intercept, *repeated.coef])


@ROUTES
@pytest.mark.parametrize("T", [1, 3, 20])
@pytest.mark.parametrize("shape", [lambda D, T: (), lambda D, T: (1, T), lambda D, T: (D, T)])
def test_each_target_is_fitted_as_if_alone(problem, assert_close, rng, route, T, shape):
    X, Y, weights = problem(25, 5, T)
    l2 = rng.choice([0.5, 1, 8], shape(5, T))
    fit = fr.solve(X, Y, l2=l2, weights=weights, route=route)
    alone = [
        fr.solve(X, y, l2=column, weights=weights)
        for y, column in zip(Y.T, np.broadcast_to(l2, (5, T)).T, strict=True)
    ]
    assert_close(fit.coef, np.transpose([one.coef for one in alone]))
    assert_close(fit.intercept, [one.intercept for one in alone])
    assert_close(fit.predict(X), np.transpose([one.predict(X) for one in alone]))


def test_auto_takes_the_cheaper_route(problem):
    tall, wide = problem(2000, 20)[:2], problem(20, 2000)[:2]
    assert fr.solve(*tall, l2=1.0).route == "primal"
    assert fr.solve(*wide, l2=1.0).route == "dual"
    assert fr.solve(tall[0][:, :3], tall[1], l2=1.0, kernel=fr.Polynomial()).route == "primal"
    assert fr.solve(*wide, l2=1.0, kernel=fr.Polynomial()).route == "dual"


def test_one_dimension_is_one_row_unless_there_is_one_feature(public_call, problem):
    X, y, _ = problem(20, 3)
    assert public_call(X, y).predict(X[0]).shape == (1,)
    assert public_call(X[:, 0], y).predict(X[:7, 0]).shape == (7,)
    assert public_call(X, y).predict(X[:0]).shape == (0,)


def test_a_row_is_predicted_the_same_alone_or_in_a_batch(public_call, problem):
    X, y, _ = problem(200, 9)
    result, batch = public_call(X, y), np.vstack([X + 0.1] * 50 + [X + 1e6])
    assert_allclose(result.predict(batch[17]), result.predict(batch)[17], rtol=1e-13)


def test_a_result_keeps_nothing_of_the_callers_arrays(public_call, problem):
    X, y, weights = problem(20, 3)
    result, rows = public_call(X, y, weights=weights), X.copy()
    before = result.predict(rows)
    X[:], y[:], weights[:] = 0, 0, 0
    assert_array_equal(result.predict(rows), before)


@pytest.mark.parametrize(
    ("spread", "method"), [(1, "cholesky"), (1e-4, "cholesky+refinement"), (1e-9, "qr+refinement")]
)
def test_the_method_follows_the_condition_and_stays_exact(problem, assert_close, spread, method):
    X, y, weights = problem(50, 4)
    X[:, 1] = X[:, 0] + spread * X[:, 1]
    fit = fr.solve(X, y, weights=weights)
    assert_close(fit.coef, exact.ridge(X, y, weights=weights)[0])
    assert (fit.report.method, fit.report.rank, fit.report.gap) == (method, 4, None)
    assert 0.1 < fit.report.condition * spread**2 < 100


@pytest.mark.parametrize("T", [3, 12, 20])
@pytest.mark.parametrize(("N", "D"), [(60, 8), (8, 30)])
def test_many_ill_conditioned_targets_stay_exact(problem, assert_close, N, D, T):
    X, Y, _ = problem(N, D, T)
    X = X[:, :1] + 5e-4 * X
    fit = fr.solve(X, Y, l2=1e-9, route="primal" if N > D else "dual")
    assert_close(fit.coef[:, -1], exact.ridge(X, Y[:, -1], 1e-9)[0])


@pytest.mark.parametrize(("N", "D"), [(20_000, 100), (100, 20_000)])
@pytest.mark.parametrize("order", "CF")
def test_float32_is_accurate_and_never_copied(problem, assert_close, peak_bytes, N, D, order):
    X, y, _ = problem(N, D)
    X = np.asarray(X + X[:, :1] + 50, np.float32, order)
    fit = fr.solve(X, y, l2=1.0)
    assert_close(fit.coef, fr.solve(X.astype(float), y, l2=1.0).coef, 1e-4)
    assert (fit.coef.dtype, fit.predict(X).dtype) == (np.float64, np.float32)
    assert peak_bytes(lambda: fr.solve(X, y, l2=1.0)) < X.nbytes


def test_an_offset_leaves_the_slopes_and_a_constant_gets_zero(fit_linear, problem, assert_close):
    X, y, _ = problem(200, 3)
    X = X * [1, 0, 1] + [1e8, 0.1, 0]
    for l2 in 1e-3, 1.0:
        coef = fit_linear(X, y, l2).coef
        assert_close(coef, reference.solve(X - [1e8, 0.1, 0], y, l2=l2).coef)
        assert coef[1] == 0


def test_a_constant_gets_zero_with_no_penalty(fit_singular, tall_or_wide):
    X, y, weights = tall_or_wide
    X[:, 1] = 0.1
    assert fit_singular(X, y, 0.0, weights=weights).coef[1] == 0


@pytest.mark.parametrize("column", [np.linspace(0, 1e9, 300), np.r_[1e12, np.zeros(299)]])
def test_drift_or_a_first_outlier_does_not_depend_on_row_order(fit_linear, problem, rng, column):
    X, y, _ = problem(300, 3)
    X[:, 0] += column
    rows = rng.permutation(300)
    expected = exact.ridge(X, y, 1.0)[0]
    for fit in fit_linear(X, y, 1.0), fit_linear(X[rows], y[rows], 1.0):
        assert_allclose(fit.coef, expected, rtol=1e-9)


def test_units_do_not_change_least_squares(fit_linear, problem, assert_close):
    X, y, _ = problem(60, 9)
    scaled = X * np.logspace(-8, 8, 9)
    assert_close(fit_linear(scaled, y, 0.0).predict(scaled), fr.solve(X, y).predict(X))


SINGULAR = {
    "stacked": lambda X: np.vstack([X[:5], X[:5]]),
    "repeated": lambda X: X[:, [0, 1, 2, 0]],
    "dummies": lambda X: np.hstack([X[:, :2], np.eye(3)[np.arange(len(X)) % 3]]),
}


@pytest.mark.parametrize("case", SINGULAR)
@pytest.mark.parametrize("standardize", [True, False])
def test_singular_least_squares_is_shortest(fit_singular, problem, assert_close, case, standardize):
    X, y, _ = problem(30, 20)
    X = SINGULAR[case](X * np.arange(1, 21))
    y, scale = y[: len(X)], X.std(axis=0) ** standardize
    centred = (X - X.mean(axis=0)) / scale
    fit = fit_singular(X, y, 0.0, standardize=standardize)
    assert_close(fit.coef * scale, np.linalg.pinv(centred, 1e-12) @ y)
    assert "qr" in fit.report.method
    assert fit.report.rank == np.linalg.matrix_rank(centred)


def test_a_tiny_penalty_shares_a_repeated_column_evenly(fit_singular, problem, assert_close):
    X, y, _ = problem(30, 3)
    X = X[:, [0, 1, 2, 0]]
    assert_close(fit_singular(X, y, 1e-20).coef, fr.solve(X, y).coef)


@pytest.mark.parametrize("free", [1, 5, 11, 12, 20])
def test_free_features_of_a_wide_problem_are_the_same_on_both_routes(problem, assert_close, free):
    X, y, _ = problem(12, 400)
    l2 = 1.0 * (np.arange(400) >= free)
    expected = reference.solve(X, y, l2=l2).coef
    for route in "primal", "dual":
        assert_close(fr.solve(X, y, l2=l2, route=route).coef, expected)


def test_huge_weights_are_never_rescaled(fit_linear, problem, assert_close, rng):
    X, y, _ = problem(40, 6)
    weights = 2 * 10 ** rng.uniform(5, 11, 40)
    expected = reference.solve(X, y, l2=1e9, weights=weights).coef
    for scale in 1, 1e-20, 1e20:
        assert_close(fit_linear(X, y, 1e9 * scale, weights=weights * scale).coef, expected)


def test_doubled_weights_on_sparse_rows_halve_the_penalty(fit_linear, tall_or_wide, assert_close):
    X, y, _ = tall_or_wide
    X[X < 0.5] = 0
    fit = fit_linear(sparse.csr_array(X), y, 0.1, weights=np.full(len(X), 2))
    expected = fr.solve(X, y, l2=0.05)
    assert_close([fit.intercept, *fit.coef], [expected.intercept, *expected.coef])


def test_a_worked_example(fit_linear):
    fit = fit_linear([[0, 5], [1, 7], [2, 11], [3, 13]], [17, 19, 23, 29], 0.1)
    assert_allclose([fit.intercept, *fit.coef], [12.9048179, 2.1151586, 0.6580494], atol=5e-8)


@pytest.mark.parametrize("scale", [1e-100, 1e100])
def test_extreme_units_give_the_same_model(fit_linear, tall_or_wide, assert_close, scale):
    X, y, _ = tall_or_wide
    expected = fr.solve(X, y, l2=1.0).coef
    assert_close(fit_linear(X * scale, y, scale**2).coef * scale, expected)
    assert_close(fit_linear(X, y * scale, 1.0).coef / scale, expected)


def test_a_weight_that_has_faded_to_a_subnormal_is_harmless(public_call, problem, assert_close):
    X, y, weights = problem(20, 3)
    faded, faint = (np.where(np.arange(20) == 4, value, weights) for value in (1e-320, 1e-30))
    expected = public_call(X, y, weights=faint).predict(X)
    assert_close(public_call(X, y, weights=faded).predict(X), expected)


def test_a_small_fit_reports_the_rank_that_a_constant_column_leaves(rng):
    X, y = rng.standard_normal((30, 4)), rng.standard_normal(30)
    X[:, 2] = 0.1
    assert fr.solve(X, y, l2=0.0).report.rank == fr.Moments().update(X, y).solve().report.rank == 3


@pytest.mark.parametrize("D", [1, 4, 9])
def test_long_float32_columns_give_the_float64_answer(D, rng):
    X, y, weights = (rng.random(shape, np.float32) for shape in [(40_001, D), 40_001, 40_001])
    exact = reference.solve(X.astype(float), y.astype(float), l2=1.0, weights=weights.astype(float))
    fit = fr.solve(X, y, l2=1.0, weights=weights)
    np.testing.assert_allclose(fit.coef, exact.coef, atol=1e-12)
    weights[-1] = -1
    with pytest.raises(ValueError, match="weights must be"):
        fr.solve(X, y, l2=1.0, weights=weights)


@pytest.mark.parametrize("weighted", [False, True])
def test_wide_float32_rows_are_centred_well_enough_for_one_step_of_refinement(weighted, rng):
    X, Y = 5 + rng.standard_normal((300, 1500), np.float32), rng.standard_normal((300, 3))
    X[:, 7] = 0.1
    weights = 0.5 + rng.random(300) if weighted else None
    fit = fr.solve(X, Y, l2=1.0, weights=weights)
    exact = reference.solve(X.astype(float), Y, l2=1.0, weights=weights)
    assert (fit.report.method, fit.report.iterations) == ("float32 cholesky+refinement", 1)
    assert not fit.coef[7].any()
    assert np.linalg.norm(fit.coef - exact.coef) < 1e-5 * np.linalg.norm(exact.coef)
    np.testing.assert_allclose(fit.predict(X), exact.predict(X.astype(float)), atol=1e-4)
