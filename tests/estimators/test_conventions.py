"""The estimators behave as scikit-learn expects of any estimator."""

import inspect
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import config_context, kernel_ridge, linear_model
from sklearn.base import clone, is_classifier
from sklearn.exceptions import ConvergenceWarning, UnsetMetadataPassedError
from sklearn.metrics import make_scorer
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import get_tags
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
IS_OLD = sklearn.__version__.startswith("1.6")
COUNTERPARTS = vars(linear_model) | {"KernelRidge": kernel_ridge.KernelRidge}


@pytest.fixture
def table(rng):
    X = pd.DataFrame(rng.standard_normal((60, 3)), columns=["a", "b", "c"])
    return X, X.a - 2 * X.c + rng.standard_normal(60)


def target_for(model, y):
    if not get_tags(model).target_tags.single_output:
        return pd.DataFrame({"u": y, "v": -2.0 * y})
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
    if IS_OLD and theirs.keys() & {"n_alphas", "store_cv_values"}:
        pytest.skip("scikit-learn has since deprecated some of these parameters")
    assert {key: (ours[key].kind, ours[key].default) for key in theirs} == {
        key: (parameter.kind, parameter.default) for key, parameter in theirs.items()
    }
    assert ours.keys() - theirs.keys() <= {"penalty_factor", "feature_groups", "fit_intercept"}


@pytest.mark.parametrize("kind", KINDS)
def test_frames_give_the_model_of_their_values_and_it_pickles(kind, table):
    X, y = table[0], target_for(kind(), table[1])
    expected = kind().fit(X.to_numpy(), y.to_numpy()).predict(X.to_numpy())
    for frame, series in ((X, y), (X.convert_dtypes(), y), (pl.from_pandas(X), pl.from_pandas(y))):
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
        (fe.Ridge(penalty_factor=[1.0, 2.0]), "penalty_factor must be one number or 3"),
        (fe.Lasso(penalty_factor={"a": 1, "b": 1, "z": 1}), r"unexpected \['z'\]"),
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


@pytest.mark.skipif(IS_OLD, reason="its searches do not weigh their scores")
def test_metadata_routing_leaves_a_weighted_search_as_it_was(table):
    model, X, y = fe.RidgeClassifierCV(cv=3, class_weight="balanced"), table[0], table[1] > 1
    expected = model.fit(X, y).best_score_
    with config_context(enable_metadata_routing=True):
        assert model.fit(X, y).best_score_ == expected


@pytest.fixture
def routing():
    with config_context(enable_metadata_routing=True):
        yield


def costly_error(y, predictions, sample_weight=None, cost=1.0):
    return np.average(cost * np.abs(y - predictions), weights=sample_weight)


@pytest.mark.parametrize(
    ("name", "cv"), [("RidgeCV", None), ("RidgeCV", GroupKFold(3)), ("RidgeClassifierCV", 3)]
)
@pytest.mark.parametrize("request_weights", [True, False, "other"])
def test_a_scorer_gets_the_metadata_that_it_asks_for(name, cv, request_weights, table, routing):
    (X, y), ramp = table, np.linspace(0.1, 3, 60)
    y = y if name == "RidgeCV" else (y > 0).astype(int)
    scorer = make_scorer(costly_error, greater_is_better=False)
    scorer.set_score_request(sample_weight=request_weights, cost=True)
    metadata = {"sample_weight": ramp, "cost": ramp**2}
    metadata |= {"other": ramp[::-1]} if request_weights == "other" else {}
    metadata |= {"groups": np.arange(60) % 7} if isinstance(cv, GroupKFold) else {}
    ours, theirs = (
        kind(cv=cv, scoring=scorer).fit(X, y, **metadata)
        for kind in (getattr(fe, name), COUNTERPARTS[name])
    )
    assert ours.best_score_ == pytest.approx(theirs.best_score_, rel=1e-9)
    assert_allclose(ours.coef_, theirs.coef_)


def test_metadata_that_nothing_asked_for_is_refused(table):
    with pytest.raises(ValueError, match="enable_metadata_routing"):
        fe.LassoCV().fit(*table, cost=1)
    with config_context(enable_metadata_routing=True):
        unset = make_scorer(costly_error).set_score_request(sample_weight=None)
        with pytest.raises(UnsetMetadataPassedError):
            fe.RidgeCV(scoring=unset).fit(*table, sample_weight=np.ones(60))
        with pytest.raises(TypeError, match="unexpected argument"):
            fe.LassoCV().fit(*table, groups=np.arange(60))


@pytest.mark.parametrize("name", ["RidgeCV", "LassoCV", "ElasticNetCV", "KernelRidgeCV"])
def test_groups_reach_an_inner_splitter(name, table, routing):
    (X, y), groups = table, np.arange(60) % 7
    outer = {"cv": [(np.arange(50), np.arange(50, 60))], "return_estimator": True}
    model = getattr(fe, name)(cv=GroupKFold(3))
    expected = clone(model).fit(X[:50], y[:50], groups=groups[:50]).alpha_
    for inner in model, clone(model).set_fit_request(groups=True):
        found = cross_validate(inner, X, y, params={"groups": groups}, **outer)
        assert found["estimator"][0].alpha_ == expected


@pytest.mark.parametrize("name", ["Ridge", "RidgeCV", "Lasso", "LassoCV", "ElasticNetCV"])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_the_intercept_has_scikit_learns_type(name, fit_intercept, table):
    kinds = getattr(fe, name), COUNTERPARTS[name]
    ours, theirs = (kind(fit_intercept=fit_intercept).fit(*table).intercept_ for kind in kinds)
    assert type(ours) is type(theirs)


@pytest.mark.parametrize(
    ("model", "module", "function"),
    [
        (fe.Lasso(0.1), "_lasso", "solve"),
        (fe.ElasticNet(0.1, tol=1e-10), "_lasso", "solve"),
        (fe.LassoCV(alphas=5), "_lasso", "lasso_cv"),
        (fe.Ridge(positive=True), "_resume", "solve"),
        (fe.RidgeClassifier(positive=True), "_classifiers", "solve"),
        (fe.KernelRidge(), "_kernel_ridge", "solve"),
    ],
)
def test_an_uncertified_fit_comes_with_a_warning(model, module, function, table, monkeypatch):
    X, y = table[0], table[1] > 0
    expected = clone(model).fit(X, y).predict(X)

    def uncertified(*data, **options):
        raise fr.ConvergenceError("no certificate", getattr(fr, function)(*data, **options))

    monkeypatch.setattr(f"fastridge.estimators.{module}.{function}", uncertified)
    with pytest.warns(ConvergenceWarning, match="no certificate"):
        assert_allclose(model.fit(X, y).predict(X), expected, atol=1e-3)


@pytest.mark.parametrize("kind", KINDS)
def test_sparse_indices_out_of_range_are_refused(kind, table):
    X, y = sparse.csc_array(table[0]), target_for(kind(), table[1])
    model = kind(cv=GroupKFold(2)) if kind.__name__.endswith("CV") else kind()
    groups = {"groups": np.arange(60) % 4} if hasattr(model, "cv") else {}
    model.fit(X, y, **groups)
    X.indices[-1] = 10**9
    for call in lambda: model.predict(X), lambda: model.fit(X, y, **groups):
        with pytest.raises(ValueError, match="X is not a valid sparse matrix"):
            call()


@pytest.mark.parametrize(
    "model",
    [
        fe.Ridge(penalty_factor={"c": 0, "b": 9, "a": 1}),
        fe.RidgeCV(cv=2, scoring="neg_mean_absolute_error"),
        fe.LassoCV(alphas=3, cv=2),
        fe.KernelRidge(),
        fe.BayesianRegressor(),
    ],
)
def test_a_dask_frame_is_read_lazily_and_its_names_are_checked(model, table):
    X, y = (pytest.importorskip("dask.dataframe").from_pandas(part, 2) for part in table)
    predictions = model.fit(X, y).predict(X)
    assert_allclose(predictions.compute(), clone(model).fit(*table).predict(table[0]))
    with pytest.raises(ValueError, match="same order"):
        model.predict(X[["c", "b", "a"]])


def test_a_dask_target_keeps_its_mask(table):
    lazy = pytest.importorskip("dask.array").from_array(np.ma.masked_less(table[1].values, 0))
    for model in fe.Ridge(), fe.RidgeClassifier():
        with pytest.raises(ValueError, match="y has a masked value"):
            model.fit(table[0], lazy)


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
