"""Open scales, several targets, trends and error bars, against the reference."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, stats

import fastridge as fr
from fastridge import _plan, reference
from fastridge._plan.fallback import forced

SCALES = {"prior_std": 1.5, "noise_std": 0.4}
MODELS = {
    "primal": {"route": "primal"},
    "dual": {"route": "dual"},
    "Matern": {"kernel": fr.Matern(3.0)},
    "quadratic primal": {"kernel": fr.Polynomial(2, 0.2), "route": "primal"},
    "quadratic dual": {"kernel": fr.Polynomial(2, 0.2), "route": "dual"},
    "Nystrom": {"kernel": fr.Nystrom(fr.RBF(2.0), np.eye(4) * 2 - 1)},
    "with a line": {"kernel": fr.RBF(2.0) + 0.3 * fr.Linear().on([1, 2])},
}
EACH_MODEL = pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
OPEN = pytest.mark.parametrize("given", [{}, {"noise_std": 0.4}, {"prior_std": 1.5}], ids=str)


def of_reference(X, y, route=None, **model):
    return reference.posterior(X, y, **model)


@pytest.fixture
def assert_same(assert_close):
    def check(found, expected, X, tolerance=1e-9):
        for name in "intercept", "intercept_std", "log_evidence", "noise_std":
            assert_close(getattr(found, name), getattr(expected, name), tolerance)
        assert_close(found.predict(X), expected.predict(X), tolerance)
        for name in "predict_std", "predict_cov", "predict_interval":
            for noisy in True, False:
                pair = (getattr(p, name)(X, include_noise=noisy) for p in (found, expected))
                assert_close(*pair, tolerance)
        if expected.coef is not None:
            assert_close(found.coef, expected.coef, tolerance)
            assert_close(found.coef_std, expected.coef_std, tolerance)
            assert_close(found.covariance(), expected.covariance(), tolerance)
            assert_close(found.coef_interval(0.8), expected.coef_interval(0.8), tolerance)

    return check


@EACH_MODEL
@OPEN
def test_open_scales_are_integrated_out_as_by_brute_force(problem, assert_same, model, given):
    X, y, weights = problem(14, 4)
    if isinstance(
        model.get("kernel"), fr.Nystrom
    ):  # the ratio is held, where its features miss any
        model = {"kernel": fr.Nystrom(fr.RBF(2.0), X)}
    options = model | given | {"weights": weights, "trend": 3 if given else None}
    assert_same(fr.posterior(X, y, **options), of_reference(X, y, **options), X[:2] + 0.5, 1e-4)


@pytest.mark.parametrize("route", ["primal", "dual"])
@pytest.mark.parametrize("D, signal", [(3, 0), (9, 0), (9, 30), (3, 1e3)])
def test_that_holds_where_the_peak_is_at_an_end(rng, assert_same, route, D, signal):
    X, y = rng.normal(size=(8, D)), rng.normal(size=8)
    y = y + signal * X[:, 0] if signal else np.linalg.svd(X - X.mean(axis=0))[0][:, 6] + 0.01 * y
    assert_same(fr.posterior(X, y, route=route), of_reference(X, y), X[:2] + 0.5, 1e-4)


def test_with_no_noise_or_a_sharp_ratio_the_distribution_is_students(problem, monkeypatch):
    X, y, _ = problem(12, 2)
    monkeypatch.setattr(_plan.bayes, "SHARP_PEAK", 0.0)
    for given in {}, {"noise_std": 0}:
        found = fr.posterior(X, y, kernel=fr.Matern(1.0), **given)
        held, t = found._held(0), stats.t(11)
        std = held.predict_std(X + 1, include_noise=True)
        assert_allclose(found.predict_std(X + 1, include_noise=True), std * t.std())
        high = found.predict_interval(X + 1, 0.9, include_noise=True)[1]
        assert_allclose(high, held.predict(X + 1) + std * t.ppf(0.95))


@pytest.mark.parametrize("N, D", [(8, 3), (8, 10), (30, 5)])
@pytest.mark.parametrize("signal", [0.3, 1, 3])
def test_intervals_cover_from_eight_rows_up(rng, N, D, signal):
    coefficients, predictions = [], []
    for _ in range(1000):
        X, w = rng.normal(size=(N + 20, D)), signal * rng.normal(size=D)
        y = X @ w + rng.normal(size=N + 20)
        result = fr.posterior(X[:N], y[:N])
        low, high = result.coef_interval()
        coefficients.append((low < w) & (w < high))
        low, high = result.predict_interval(X[N:], include_noise=True)
        predictions.append((low < y[N:]) & (y[N:] < high))
    assert 0.92 < np.mean(coefficients) < 0.98
    assert 0.92 < np.mean(predictions) < 0.98


@pytest.mark.parametrize("N", [2, 3, 4])
def test_a_few_rows_give_finite_deviations(problem, N):
    X, y, _ = problem(N, 2)
    for kernel in None, fr.RBF(1.0):
        result = fr.posterior(X, y, kernel=kernel, learn_kernel=kernel is not None)
        assert 0 < result.predict_std(X[:1] + 1, include_noise=False)[0] < np.inf


@EACH_MODEL
@pytest.mark.parametrize(
    "scales", [{}, SCALES, {"prior_std": [1, 2, 3], "noise_std": [3, 1, 2]}], ids=str
)
def test_each_target_has_the_posterior_that_it_would_alone(problem, assert_close, model, scales):
    X, Y, weights = problem(20, 4, 3)
    joint = fr.posterior(X, Y, weights=weights, check=True, **model, **scales)
    again = fr.posterior(
        X, Y, weights=weights, prior_std=joint.prior_std, noise_std=joint.noise_std, **model
    )
    assert_close(again.log_evidence, joint.log_evidence)
    assert joint.sample(X[:2], 5, include_noise=True).shape == (5, 2, 3)
    assert joint.sample_functions(5)(X[:2]).shape == (5, 2, 3)
    assert "3 targets" in repr(joint)
    for t in range(3):
        own = {name: np.broadcast_to(value, 3)[t] for name, value in scales.items()}
        alone = fr.posterior(X, Y[:, t], weights=weights, **model, **own)
        for call in (
            lambda p: [p.log_evidence, p.noise_std, p.prior_std, p.intercept, p.intercept_std],
            lambda p: p.predict_interval(X, include_noise=True),
            lambda p: p.predict_cov(X, include_noise=False),
            lambda p: p.predict_gradient(X),
            lambda p: p.predict_std_gradient(X, include_noise=True),
            lambda p: p.leave_one_out(),
        ):
            assert_close(np.array(call(joint))[..., t], call(alone), 1e-7)


@EACH_MODEL
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("standardize", [True, False])
def test_a_trend_and_error_bars_are_the_references(
    problem, rng, assert_same, model, intercept, standardize
):
    X, y, weights = problem(25, 4)
    weights[3] = 0
    options = model | SCALES | {"trend": [2, 0], "y_std": rng.uniform(0, 1, 25), "weights": weights}
    options |= {"intercept": intercept, "standardize": standardize}
    found = fr.posterior(X + 1, y, check=True, **options)
    assert_same(found, of_reference(X + 1, y, **options), X[:3], 1e-8)


@EACH_MODEL
@OPEN
def test_scales_beside_error_bars_maximise_the_evidence(problem, rng, model, given):
    X, y, _ = problem(40, 4)
    model = model | {"y_std": rng.uniform(0, 0.3, 40)}
    learnt = fr.posterior(X, y, **given, **model)
    scales = {name: getattr(learnt, name) for name in SCALES}
    assert fr.posterior(X, y, **scales, **model).log_evidence == pytest.approx(learnt.log_evidence)
    for name in scales.keys() - given.keys():
        for step in 0.1, 0.97, 1.03, 10:
            moved = fr.posterior(X, y, **scales | {name: scales[name] * step}, **model)
            assert moved.log_evidence < learnt.log_evidence + 1e-4


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("intercept", [True, False])
def test_every_ridge_call_takes_a_trend(problem, assert_close, name, intercept):
    X, Y, weights = problem(30, 4, 2)
    weights[4], X = 0, pd.DataFrame(X + 2, columns=list("abcd"))
    model = MODELS[name] | {
        "weights": weights,
        "intercept": intercept,
        "trend": ["d", 1],
        "check": True,
    }
    fit = fr.solve(X, Y, l2=0.5, **model)
    assert_close(fr.ridge_path(X, Y, [2, 0.5], **model)[1].predict(X), fit.predict(X), 1e-9)
    for cv in None, 3, 15:
        assert_close(fr.ridge_cv(X, Y, [0.5], cv=cv, **model).predict(X), fit.predict(X))
    sloped = fr.solve(X, Y + np.c_[7 * X.d], l2=0.5, **model)
    assert_close(sloped.predict(X), fit.predict(X) + np.c_[7 * X.d])
    slopes = [f.coef if f.trend_coef is None else f.trend_coef for f in (sloped, fit)]
    assert_close(slopes[0] - slopes[1], np.outer([0, 0, 0, 7], [1, 1]), 1e-9)


def test_a_trend_is_solved_with_a_float32_factor_and_on_sparse_rows(problem, assert_close):
    X, y, _ = problem(60, 3)
    model = {"kernel": fr.RBF(1.0), "l2": 0.5, "trend": "all"}
    expected = reference.solve(X, y, **model).predict(X)
    with forced("float32 kernel"):
        assert_close(fr.solve(X, y, **model).predict(X), expected)
    assert_close(fr.solve(sparse.csr_array(X), y, **model).predict(sparse.csc_array(X)), expected)


def test_a_dependent_trend_is_fitted_but_has_no_posterior(problem, assert_close):
    X, y, _ = problem(30, 2)
    X, model = np.c_[X, np.eye(3)[np.arange(30) % 3]], {"kernel": fr.RBF(1.0).on([0, 1])}
    expected = fr.solve(X, y, l2=1.0, trend=[2, 3], **model).predict(X)
    assert_close(fr.solve(X, y, l2=1.0, trend=[2, 3, 4], **model).predict(X), expected)
    assert_close(fr.ridge_path(X, y, [1.0], trend=[2, 3, 4], **model)[0].predict(X), expected)
    with pytest.raises(ValueError, match=r"trend.*improper"):
        fr.posterior(X, y, trend=[2, 3, 4], **model)
    X[:, 2] = np.arange(30) == 7
    with pytest.raises(ValueError, match="Row 7 alone determines"):
        fr.ridge_cv(X, y, trend=2, **model)
    assert np.flatnonzero(np.isnan(fr.posterior(X, y, trend=2, **model).leave_one_out()[0])) == [7]


def test_a_line_in_a_sum_does_not_depend_on_the_origin(rng, assert_close):
    x = np.sort(rng.uniform(0, 100, 60))
    y, far = np.sin(x / 3) + x / 20 + 0.1 * rng.normal(size=60), x + 2_458_000
    model = {"kernel": 8 * fr.RBF(7.0) + 0.01 * fr.Linear()}
    for call in (
        lambda x: fr.solve(x, y, l2=0.04, **model),
        lambda x: fr.ridge_path(x, y, [0.04], **model)[0],
        lambda x: fr.ridge_cv(x, y, cv=4, **model),
        lambda x: fr.posterior(x, y, **model),
        lambda x: fr.posterior(x[:50], y[:50], **model).update(x[50:], y[50:]),
    ):
        assert_close(call(far).predict(far), call(x).predict(x), 1e-7)
    found, expected = (
        f(x + 999, y, **model, **SCALES) for f in (fr.posterior, reference.posterior)
    )
    assert_close(found.intercept, expected.intercept, 1e-7)
    assert_close(found.intercept_std, expected.intercept_std, 1e-7)


@pytest.mark.parametrize(
    "scales", [{}, SCALES | {"prior_mean": 0.3}, {"trend": 0, "standardize": True}], ids=str
)
def test_moments_give_the_posterior_of_their_rows(problem, assert_same, scales):
    X, Y, weights = problem(30, 4, 2)
    moments = fr.Moments().update(X[:9], Y[:9], weights[:9]) + fr.Moments().update(
        X[9:], Y[9:], weights[9:]
    )
    found = moments.posterior(**scales)
    assert_same(found, fr.posterior(X, Y, weights=weights, **scales), X[:3], 1e-7)
    with pytest.raises(ValueError, match="needs the training rows"):
        found.leave_one_out()


def test_moments_take_a_dummy_trap_and_a_noiseless_line(problem, assert_close):
    X, y, _ = problem(60, 2)
    X = np.c_[X, np.eye(3)[np.arange(60) % 3]]
    assert_close(fr.Moments().update(X, y).posterior().coef, fr.posterior(X, y).coef, 1e-6)
    assert_close(fr.Moments().update(X[:, :2], X[:, :2] @ [1, 2]).posterior().coef, [1, 2], 1e-6)


@pytest.mark.parametrize(
    "options, message",
    [
        ({"y_std": [1, 2]}, r"y_std has shape \(2,\)"),
        ({"y_std": -1}, "y_std must be finite and not negative"),
        ({"noise_std": [1, 2]}, "one number or one per target"),
        ({"noise_std": fr.between(1, 2)}, "between is for a kernel's parameters"),
        ({"restarts": -1}, "restarts must be a whole number"),
        ({"trend": 5}, "trend takes column 5, but X has 5 columns"),
        ({"trend": "age"}, "X has no column names"),
        ({"trend": 0, "kernel": "precomputed"}, "does not hold"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_model_is_refused(problem, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fr.posterior(*problem(5, 5)[:2], **options)


def test_a_number_that_names_one_column_and_places_another_is_refused(problem):
    X, y, _ = problem(20, 3)
    frame = pd.DataFrame(X, columns=[1, 2, 2020])
    assert_allclose(fr.solve(frame, y, l2=9, trend=2020).coef, fr.solve(X, y, l2=9, trend=2).coef)
    with pytest.raises(ValueError, match="one column's name and another's position"):
        fr.solve(frame, y, l2=9, trend=1)
