"""The estimators behave as scikit-learn expects of any estimator."""

import inspect
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context, kernel_ridge, linear_model
from sklearn.base import clone, is_classifier
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    parametrize_with_checks,
)

import fastridge as fr
from fastridge import estimators as fe

KINDS = [getattr(fe, name) for name in fe.__all__]
VARIANTS = [
    fe.Ridge(positive=True),
    fe.KernelRidge(kernel="rbf"),
    fe.BayesianRegressor(kernel=fr.RBF(3.0)),
]
COUNTERPARTS = vars(linear_model) | {"KernelRidge": kernel_ridge.KernelRidge}


@pytest.fixture
def table(rng):
    X = pd.DataFrame(rng.standard_normal((60, 3)), columns=["a", "b", "c"])
    return X, X.a - 2 * X.c + rng.standard_normal(60)


def target_for(model, y):
    return y > 0 if is_classifier(model) else y


@parametrize_with_checks([kind() for kind in KINDS] + VARIANTS)
def test_scikit_learns_checks_pass_with_none_waived(estimator, check):
    check(estimator)


@pytest.mark.parametrize("kind", KINDS)
def test_column_names_are_recorded_and_checked(kind):
    check_dataframe_column_names_consistency(kind.__name__, kind())


@pytest.mark.parametrize("name", [name for name in fe.__all__ if name in COUNTERPARTS])
def test_parameters_and_defaults_are_scikit_learns(name):
    ours, theirs = (
        inspect.signature(k).parameters for k in (getattr(fe, name), COUNTERPARTS[name])
    )
    assert {key: (ours[key].kind, ours[key].default) for key in theirs} == {
        key: (parameter.kind, parameter.default) for key, parameter in theirs.items()
    }
    assert ours.keys() - theirs.keys() <= {"penalty_factor", "fit_intercept"}


@pytest.mark.parametrize("kind", KINDS)
def test_frames_give_the_model_of_their_values_and_it_pickles(kind, table):
    X, y = table[0], target_for(kind(), table[1])
    expected = kind().fit(X.to_numpy(), y.to_numpy()).predict(X.to_numpy())
    for frame, series in ((X, y), (X.convert_dtypes(), y), (pl.from_pandas(X), pl.Series(y))):
        model = pickle.loads(pickle.dumps(kind().fit(frame, series)))
        assert list(model.feature_names_in_) == ["a", "b", "c"]
        assert_allclose(model.predict(frame), expected, rtol=1e-6)


def test_rows_are_paired_by_position_as_in_scikit_learn(table):
    X, y = table
    shuffled = y.set_axis(y.index[::-1])
    assert_array_equal(fe.Ridge().fit(X, shuffled).coef_, fe.Ridge().fit(X, y).coef_)


def test_a_refit_on_an_array_forgets_the_names(table):
    X, y = table
    assert not hasattr(fe.Ridge().fit(X, y).fit(X.to_numpy(), y), "feature_names_in_")


def test_a_parallel_search_over_a_pipeline_agrees_with_scikit_learn(table):
    def search(model, n_jobs):
        grid = {"ridge__alpha": [0.1, 3.0, 100.0]}
        pipeline = clone(make_pipeline(StandardScaler(), model))
        return GridSearchCV(pipeline, grid, n_jobs=n_jobs).fit(*table).cv_results_

    ours, theirs = search(fe.Ridge(), 2), search(linear_model.Ridge(), None)
    assert_allclose(ours["mean_test_score"], theirs["mean_test_score"], rtol=1e-10)


def test_predictions_follow_assigned_coefficients(table):
    model = fe.Ridge().fit(*table)
    model.coef_, model.intercept_ = np.array([0, 1, 0]), 5
    assert_allclose(model.predict(table[0]), table[0].b + 5)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (fe.Ridge(-1.0), "alpha must be finite"),
        (fe.Ridge([1.0, 2.0, 3.0]), "use penalty_factor"),
        (fe.Lasso([1.0, 2.0, 3.0]), "use penalty_factor"),
        (fe.Ridge(penalty_factor=[1.0, 2.0]), "each of 3 features"),
        (fe.Lasso(penalty_factor={"a": 1, "b": 1, "z": 1}), r"\['c', 'z'\]"),
        (fe.ElasticNet(l1_ratio=1.5), "l1_ratio"),
        (fe.ElasticNetCV(l1_ratio=0), "give a list of alphas"),
        (fe.LassoCV(alphas=0), "alphas"),
        (fe.RidgeCV(cv=3, store_cv_results=True), "need cv=None"),
        (fe.RidgeCV(cv=3, alpha_per_target=True), "need cv=None"),
        (fe.RidgeCV(cv=60), "R² needs 2 rows"),
        (fe.KernelRidge(kernel="gauss"), "kernel must be one of"),
    ],
)
def test_bad_parameters_are_refused_by_name(model, message, table):
    with pytest.raises(ValueError, match=message):
        model.fit(*table)


def test_masked_values_are_refused(table):
    X, y = table[0].to_numpy(), table[1].to_numpy()
    for name, data in {
        "X": (np.ma.masked_less(X, 0), y),
        "y": (X, np.ma.masked_less(y, 0)),
        "sample_weight": (X, y, np.ma.masked_less(y**2, 1)),
    }.items():
        with pytest.raises(ValueError, match=f"{name} has a masked value"):
            fe.Ridge().fit(*data)


def test_metadata_routing_leaves_a_weighted_search_as_it_was(table):
    model, X, y = fe.RidgeClassifierCV(cv=3, class_weight="balanced"), table[0], table[1] > 1
    expected = model.fit(X, y).best_score_
    with config_context(enable_metadata_routing=True):
        assert model.fit(X, y).best_score_ == expected


def test_extras_are_imported_only_on_request_and_say_what_to_install():
    code = """
import importlib, sys, fastridge
assert not {"sklearn", "matplotlib", "pandas"} & set(sys.modules)
sys.modules.update(sklearn=None, matplotlib=None)
for name in ("estimators", "plot"):
    try:
        importlib.import_module("fastridge." + name)
    except ImportError as error:
        print(error)
"""
    said = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert "pip install scikit-learn" in said.stdout
    assert "pip install matplotlib" in said.stdout
