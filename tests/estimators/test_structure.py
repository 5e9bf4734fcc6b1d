"""The multi-task drop-ins, and `feature_groups` on the estimators."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import linear_model

import fastridge as fr
from fastridge import estimators

GROUPS = np.arange(12) % 4


@pytest.fixture
def rows(rng):
    X = rng.standard_normal((80, 12)) * rng.uniform(0.5, 3, 12) + 2
    W = rng.standard_normal((12, 3)) * (GROUPS < 2)[:, None]
    return X, X @ W + rng.standard_normal((80, 3))


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize(
    "name, parameters",
    [
        ("MultiTaskLasso", {"alpha": 0.3}),
        ("MultiTaskElasticNet", {"alpha": 0.3, "l1_ratio": 0.7}),
        ("MultiTaskLassoCV", {"alphas": [1.0, 0.3, 0.1, 0.01]}),
        ("MultiTaskLassoCV", {"cv": 3}),
        ("MultiTaskElasticNetCV", {"l1_ratio": [0.5, 0.9], "cv": 3}),
    ],
)
def test_a_multi_task_estimator_is_scikit_learns(rows, name, parameters, fit_intercept):
    parameters = parameters | {"fit_intercept": fit_intercept, "tol": 1e-12, "max_iter": 100_000}
    ours, theirs = (getattr(m, name)(**parameters).fit(*rows) for m in (estimators, linear_model))
    for attribute in "coef_", "intercept_", "alpha_", "alphas_", "mse_path_", "l1_ratio_":
        if hasattr(theirs, attribute):
            assert_allclose(getattr(ours, attribute), getattr(theirs, attribute), atol=1e-6)


def test_one_target_is_sent_to_the_plain_estimator(rows):
    with pytest.raises(ValueError, match="use LassoCV"):
        estimators.MultiTaskLassoCV().fit(rows[0], rows[1][:, 0])


def test_the_lassos_keep_or_drop_whole_groups(rows):
    X, y = rows[0], rows[1][:, 0]
    model = estimators.LassoCV(feature_groups=GROUPS).fit(X, y)
    fit = fr.solve(X, y, l1=2 * len(y) * model.alpha_, feature_groups=GROUPS)
    assert_allclose(model.coef_, fit.coef, atol=1e-6)
    coef = estimators.ElasticNet(alpha=0.6, feature_groups=GROUPS).fit(X, y).coef_
    assert ((coef != 0) == (GROUPS < 2)).all()


def test_ridge_cv_learns_a_penalty_for_each_group(rows):
    X, y = rows[0], rows[1][:, 0]
    model = estimators.RidgeCV(feature_groups=GROUPS).fit(X, y)
    assert model.penalty_[GROUPS >= 2].min() > 10 * model.penalty_[GROUPS < 2].max()
    assert_allclose(model.coef_, fr.solve(X, y, l2=model.penalty_).coef, atol=1e-9)
    classifier = estimators.RidgeClassifierCV(feature_groups=GROUPS).fit(X, y > np.median(y))
    assert classifier.score(X, y > np.median(y)) > 0.85


def test_the_bayesian_regressor_learns_a_prior_for_each_group(rows):
    X, y = rows[0], rows[1][:, 0]
    model = estimators.BayesianRegressor(feature_groups=GROUPS).fit(X, y)
    assert_allclose(model.coef_, fr.posterior(X, y, feature_groups=GROUPS).coef)
