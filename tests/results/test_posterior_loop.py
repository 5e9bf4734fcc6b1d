"""What Bayesian optimisation asks of a posterior: updates, gradients and whole draws."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import fastridge as fr
from fastridge import reference
from tests.api.test_posterior_models import MODELS, SCALES

EACH_MODEL = pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
EXTRAS = pytest.mark.parametrize("extra", [{}, {"trend": [0, 3]}, {"intercept": False}], ids=str)


@pytest.fixture
def assert_same(assert_close):
    def check(found, expected, X, tolerance=1e-9):
        for call in (
            lambda p: [p.log_evidence, p.intercept, p.intercept_std],
            lambda p: p.predict(X),
            lambda p: p.predict_std(X, include_noise=False),
            lambda p: np.nan_to_num(p.leave_one_out()),
        ):
            assert_close(call(found), call(expected), tolerance)

    return check


@EACH_MODEL
@EXTRAS
def test_leave_one_out_is_a_refit_for_each_row(problem, rng, model, extra):
    X, y, weights = problem(12, 4)
    weights[5] = 0
    options = extra | SCALES | {"weights": weights, "y_std": rng.uniform(0, 1, 12)}
    expected = reference.posterior(X, y, kernel=model.get("kernel"), **options).leave_one_out()
    found = fr.posterior(X, y, **model, **options).leave_one_out()
    assert_allclose(found, expected, rtol=1e-8)


def test_leave_one_out_notices_rows_that_have_changed(problem):
    X, y, _ = problem(30, 3)
    result = fr.posterior(X, y)
    copied = pickle.loads(pickle.dumps(result))
    assert_array_equal(copied.leave_one_out(), result.leave_one_out())
    y[3] += 1e-3
    with pytest.raises(ValueError, match="has changed since the fit"):
        result.leave_one_out()
    assert_array_equal(pickle.loads(pickle.dumps(result)).predict(X), copied.predict(X))


@EACH_MODEL
@EXTRAS
@pytest.mark.parametrize("targets", [(), (2,)], ids=["one", "two"])
def test_updates_give_the_posterior_of_all_the_rows(problem, assert_same, model, extra, targets):
    X, y, weights = problem(40, 4, *targets)
    weights[[2, 20]] = 0
    first = fr.posterior(X[:12], y[:12], weights=weights[:12], **model, **extra)
    found = first.update(X[12], y[12], weights[12]).update(X[:0], y[:0])
    found = found.update(sparse.csr_array(X[13:]), y[13:], weights[13:])
    scales = {"prior_std": first.prior_std, "noise_std": first.noise_std}
    expected = fr.posterior(X, y, weights=weights, **scales, **model, **extra)
    assert_same(found, expected, X + 0.3, 1e-7)
    if expected.fit.dual_coef is not None:
        assert_allclose(found.fit.dual_coef, expected.fit.dual_coef, rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize("kernel", [None, fr.Matern(3.0)], ids=repr)
def test_a_thousand_updates_lose_nothing(problem, assert_same, kernel):
    X, y, _ = problem(1005, 10)
    X += 1e3
    result = fr.posterior(X[:5], y[:5], kernel=kernel, y_std=0.1, **SCALES)  # wide, at first
    for row, value in zip(X[5:], y[5:], strict=True):
        result = result.update(row, value, y_std=0.1)
    assert_same(result, fr.posterior(X, y, kernel=kernel, y_std=0.1, **SCALES), X[:9] + 0.3)


@pytest.mark.parametrize("kernel", [None, fr.RBF(9.0)], ids=repr)
def test_updates_of_one_posterior_do_not_disturb_each_other(problem, assert_same, kernel):
    X, y, _ = problem(30, 50)
    shared = fr.posterior(X[:19], y[:19], kernel=kernel, **SCALES).update(X[19], y[19])
    with ThreadPoolExecutor(4) as pool:
        branches = list(pool.map(shared.update, X[20:], y[20:]))
    assert_same(shared, fr.posterior(X[:20], y[:20], kernel=kernel, **SCALES), X)
    for n, branch in enumerate(branches, 20):
        rows = [*range(20), n]
        assert_same(branch, fr.posterior(X[rows], y[rows], kernel=kernel, **SCALES), X)


def test_with_no_noise_a_row_may_repeat_but_not_contradict():
    x = np.linspace(0, 3, 8)
    result = fr.posterior(x, np.sin(x), kernel=fr.RBF(1.0), noise_std=0)
    for point in x[2], x[2] + 1e-9, x[2], 1.0, 1.0 + 1e-7:
        result = result.update([point], [np.sin(point)])
    assert_allclose(result.predict(x + 0.1), np.sin(x + 0.1), atol=2e-3)
    with pytest.raises(fr.NotPositiveDefiniteError, match=r"contradicts.*noise_std"):
        result.update([1.0], [5.0])


def test_new_rows_are_checked_and_matched_by_name(problem):
    X, y, _ = problem(20, 2)
    frame = pd.DataFrame(X, columns=["a", "b"])
    result = fr.posterior(frame[:15], y[:15], kernel=fr.RBF([1.0, 3.0]), standardize=True)
    expected = result.update(X[15:], y[15:]).predict(X)
    assert_array_equal(result.update(frame[15:][["b", "a"]], y[15:]).predict(X), expected)
    for rows, message in [
        ((X[:2], [1, np.nan]), "y has NaN in row 1"),
        ((X[:2, :1], y[:2]), "the model has 2 columns"),
        ((X[:2], np.ones((2, 2))), "y has 2 targets"),
        ((X[:2], y[:2], [1, -1]), "weights must be"),
    ]:
        with pytest.raises(ValueError, match=message):
            result.update(*rows)


@EACH_MODEL
@pytest.mark.parametrize("extra", [SCALES, {"trend": 1, "standardize": True}], ids=["held", "open"])
def test_gradients_match_finite_differences(problem, model, extra):
    X, y, _ = problem(15, 4)
    result, rows = fr.posterior(X * [1, 2, 3, 1] + 9, y, **model, **extra), X[:3] + 9.3

    def slopes(function):
        return (
            np.transpose([function(rows + h) - function(rows - h) for h in 1e-5 * np.eye(4)]) / 2e-5
        )

    assert_allclose(result.predict_gradient(rows), slopes(result.predict), rtol=1e-5, atol=1e-6)
    for noisy in True, False:
        expected = slopes(lambda Z, noisy=noisy: result.predict_std(Z, include_noise=noisy))
        assert_allclose(
            result.predict_std_gradient(rows, include_noise=noisy), expected, rtol=1e-5, atol=1e-6
        )


@EACH_MODEL
@pytest.mark.parametrize("scales", [SCALES, {}, {"noise_std": 0.4}], ids=str)
def test_draws_have_the_predicted_mean_covariance_and_intervals(
    problem, assert_close, model, scales
):
    X, y, _ = problem(14, 4)
    result, rows = fr.posterior(X, y, trend=3, **model, **scales), X[:4] + 0.7
    drawn = [result.sample_functions(2500, rng=seed)(rows) for seed in range(8)]
    for draws in np.vstack(drawn), result.sample(rows, 20_000, include_noise=False, rng=0):
        assert (abs(draws.mean(axis=0) - result.predict(rows)) < 0.04 * draws.std(axis=0)).all()
        assert_close(np.cov(draws.T), result.predict_cov(rows, include_noise=False), 0.08)
        low, high = result.predict_interval(rows, 0.9, include_noise=False)
        assert_allclose([(draws < low).mean(axis=0), (draws > high).mean(axis=0)], 0.05, atol=0.012)


def test_drawn_functions_are_the_same_at_each_call_and_fill_a_grid(rng, peak_bytes):
    X = rng.uniform(size=(100, 2))
    result = fr.posterior(X, np.sin(5 * X).sum(axis=1), kernel=fr.Matern(0.5), noise_std=0.01)
    f, axis, found = result.sample_functions(3, rng=1), np.linspace(0, 1, 200), []
    grid = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
    assert peak_bytes(lambda: found.append(f(grid))) < 5e7
    assert_allclose(f(grid[::999]), found[0][:, ::999], rtol=0, atol=1e-9)
    assert_allclose(pickle.loads(pickle.dumps(f))(grid[:9]), f(grid[:9]), rtol=1e-12)


def test_a_kernel_that_is_a_function_says_what_it_cannot_do(problem):
    X, y, _ = problem(10, 2)
    result = fr.posterior(X, y, kernel=lambda A, B: np.exp(A @ B.T / 9), **SCALES).update(X + 1, y)
    for call in lambda: result.predict_gradient(X), lambda: result.sample_functions(1):
        with pytest.raises(ValueError, match="needs one of fastridge's kernels"):
            call()
