"""What the estimators have beyond scikit-learn's."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import linear_model
from sklearn.gaussian_process import GaussianProcessRegressor, kernels
from sklearn.kernel_ridge import KernelRidge
from sklearn.model_selection import GridSearchCV

import fastridge as fr
from fastridge import estimators as fe


@pytest.fixture
def problem(rng):
    X = rng.standard_normal((80, 3))
    return X, np.sin(2 * X[:, 0]) + X[:, 1] + 0.3 * rng.standard_normal(80)


def test_batches_give_the_fit_of_all_their_rows(problem, rng):
    (X, y), weights, model = problem, rng.uniform(0, 2, 80), fe.Ridge(2.0)
    for rows in np.split(np.arange(80), [1, 30]):
        model.partial_fit(X[rows], y[rows], weights[rows])
    expected = linear_model.Ridge(2.0).fit(X, y, weights)
    assert_allclose(model.predict(X), expected.predict(X), atol=1e-12)


def test_a_refused_batch_changes_nothing(problem):
    X, y = problem
    model = fe.Ridge().partial_fit(X, y)
    with pytest.raises(ValueError, match="NaN"):
        model.partial_fit(X * np.nan, y)
    assert model.moments_.count == 80


@pytest.mark.parametrize("pickled", [False, True])
@pytest.mark.parametrize(
    ("N", "make"),
    [(3, np.array), (80, sparse.csr_array), (80, pd.DataFrame), (30_000, np.array)],
)
def test_partial_fit_carries_on_from_the_rows_of_fit(N, make, pickled, rng):
    X, y, weights = rng.standard_normal((N + 20, 5)), rng.random(N + 20), rng.random(N + 20)
    first = [X[:N].copy(), y[:N].copy(), weights[:N].copy()]
    given = first[0] if make is np.array else make(first[0])
    model = fe.Ridge().partial_fit(make(-X), y).fit(given, *first[1:])
    for values in first:
        values[:] = 1  # the caller reuses its buffers
    if pickled:
        stored = pickle.dumps(model)
        assert X[1, 1].tobytes() not in stored
        model = pickle.loads(stored)
    for rows in slice(N, N + 5), slice(N + 5, None):
        model.partial_fit(make(X[rows]), y[rows], weights[rows])
    assert_allclose(model.coef_, linear_model.Ridge().fit(X, y, weights).coef_, atol=1e-12)


def test_partial_fit_refuses_after_a_fit_that_kept_no_moments(rng):
    X, y = rng.standard_normal((10, 300)), rng.standard_normal(10)
    model = fe.Ridge().fit(X, y)
    with pytest.raises(ValueError, match="cannot carry on"):
        model.partial_fit(X, y)


@pytest.mark.parametrize("kind", [fe.KernelRidge, lambda alpha: fe.KernelRidgeCV([alpha])])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_dual_coefficients_are_those_of_the_rows_as_they_were_fitted(kind, dtype, rng):
    X = (rng.standard_normal((200, 3)) + 10).astype(dtype)
    y = (X @ [1, 2, 3] + 1e-3 * rng.standard_normal(200)).astype(dtype)
    K = X.astype(float) @ X.astype(float).T
    model = kind(1e-3).fit(X, y)
    X *= 2
    assert_allclose(K @ model.dual_coef_, K @ np.linalg.solve(K + 1e-3 * np.eye(200), y), 1e-6)


@pytest.mark.parametrize(
    ("name", "power", "parameters"),
    [
        ("Ridge", 0.5, {"alpha": 20.0}),
        ("RidgeCV", 0.5, {}),
        ("RidgeCV", 0.5, {"cv": 4}),
        ("Lasso", 1, {"alpha": 0.05, "tol": 1e-12}),
        ("LassoCV", 1, {"tol": 1e-12}),
    ],
)
def test_a_penalty_factor_is_a_change_of_units(name, power, parameters, problem):
    (X, y), factors = problem, {"c": 3.0, "a": 0.5, "b": 2.0}
    frame, units = pd.DataFrame(X, columns=["a", "b", "c"]), np.array([0.5, 2.0, 3.0]) ** power
    expected = getattr(linear_model, name)(**parameters).fit(X / units, y).coef_ / units
    for given in (factors, pd.Series(factors), [0.5, 2.0, 3.0]):
        model = getattr(fe, name)(penalty_factor=given, **parameters).fit(frame, y)
        assert_allclose(model.coef_, expected, atol=1e-9)


def test_an_unpenalised_linear_kernel_is_least_squares_with_no_dual_coefficients(problem):
    model = fe.KernelRidge(alpha=0).fit(*problem)
    assert_allclose(model.predict(np.eye(3)), np.linalg.lstsq(*problem)[0])
    assert not hasattr(model, "dual_coef_")


def test_the_kernel_search_agrees_with_a_grid_search(problem):
    alphas, gammas = [0.01, 0.1, 1.0], [0.03, 0.3, 3.0]
    ours = fe.KernelRidgeCV(alphas, kernel="rbf", gamma=gammas, cv=4).fit(*problem)
    grid = {"alpha": alphas, "gamma": gammas}
    theirs = GridSearchCV(KernelRidge(kernel="rbf"), grid, cv=4, scoring="neg_mean_squared_error")
    theirs.fit(*problem)
    assert {"alpha": ours.alpha_, "gamma": ours.gamma_} == theirs.best_params_
    assert ours.best_score_ == pytest.approx(theirs.best_score_, rel=1e-9)
    assert_allclose(ours.dual_coef_, theirs.best_estimator_.dual_coef_, atol=1e-9)


def test_the_gaussian_process_agrees_with_scikit_learns(problem):
    X, y = problem
    ours = fe.BayesianRegressor(kernel=fr.RBF(1.5), prior_std=1, noise_std=0.3, fit_intercept=False)
    theirs = GaussianProcessRegressor(kernels.RBF(1.5), alpha=0.09, optimizer=None).fit(X, y)
    mean, std = theirs.predict(X + 0.1, return_std=True)
    assert_allclose(
        ours.fit(X, y).predict(X + 0.1, True, include_noise=False), (mean, std), atol=1e-9
    )
    assert_allclose(ours.predict(X + 0.1, return_std=True)[1], np.hypot(std, 0.3))


def test_learnt_scales_agree_with_bayesian_ridge(problem):
    flat = dict.fromkeys(["alpha_1", "alpha_2", "lambda_1", "lambda_2"], 0.0)
    theirs = linear_model.BayesianRidge(fit_intercept=False, tol=1e-14, **flat).fit(*problem)
    ours = fe.BayesianRegressor(fit_intercept=False).fit(*problem)
    assert_allclose(
        [ours.prior_std_**-2, ours.noise_std_**-2], [theirs.lambda_, theirs.alpha_], 1e-5
    )
    held = ours.set_params(prior_std=ours.prior_std_, noise_std=ours.noise_std_).fit(*problem)
    assert_allclose(held.coef_std_**2, theirs.sigma_.diagonal(), 1e-5)
