"""Each method, forced, gives the reference's answer; and the report says what ran."""

import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import fastridge as fr
from fastridge import _plan, reference
from fastridge._plan.fallback import Method, first_accepted, forced
from fastridge._solvers.solution import Declined

RBF, TALL, WIDE = {"kernel": fr.RBF(3.0)}, (60, 7), (20, 45)
RIDGE = {
    "small primal": (TALL, np.asarray, {}),
    "small moments": (TALL, np.asarray, {}),
    "float32 primal": (TALL, np.asarray, {}),
    "primal": (TALL, np.asarray, {}),
    "small dual": (WIDE, np.asarray, {}),
    "float32 dual": (WIDE, np.float32, {}),
    "dual": (WIDE, np.asarray, {}),
    "cholesky qr": (TALL, np.asarray, {}),
    "qr": (TALL, np.asarray, {}),
    "conjugate gradients": (TALL, sparse.csr_array, {}),
    "shared tridiagonal": (TALL, np.asarray, {"l2": [[0.5, 2.0]]}),
    "small kernel": (TALL, np.asarray, RBF),
    "float32 kernel": (TALL, np.asarray, RBF),
    "kernel": (TALL, np.asarray, RBF),
}
REDUCTIONS = {
    "tridiagonal": TALL,
    "eigh": TALL,
    "cholesky+svd": TALL,
    "qr+svd": TALL,
    "sample tridiagonal": WIDE,
    "sample eigh": WIDE,
}
POSTERIORS = {
    "small process": (TALL, RBF),
    "process": (TALL, RBF),
    "sample posterior": (WIDE, {}),
    "feature posterior": (WIDE, {}),
}
L2S = [3.0, 0.3]


def test_every_method_is_forced_below():
    names = {
        value.name
        for value in (vars(_plan.ridge) | vars(_plan.bayes) | vars(_plan.lasso)).values()
        if isinstance(value, Method)
    }
    lasso = {"gram", "working set", "projection", "active set"}  # in solvers/lasso/test_methods.py
    only_way = {"moments", "moments eigh"}  # for rows that are gone
    series = {"kalman"}  # in api/test_series.py
    assert names <= {*RIDGE, *REDUCTIONS, *POSTERIORS, *lasso, *only_way, *series}


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("name", RIDGE)
def test_each_ridge_method_equals_the_reference(problem, name, intercept):
    shape, hold, model = RIDGE[name]
    X, Y, weights = problem(*shape, 2)
    model = {"l2": 0.5, "weights": weights, "intercept": intercept} | model
    with forced(name):
        fit = fr.solve(hold(X), Y, **model)
    assert (fit.report.solver, fit.report.declined) == (name, ())
    expected = reference.solve(hold(X), Y, **model).predict(X)
    assert_allclose(fit.predict(X), expected, atol=1e-5 if hold is np.float32 else 1e-9)


@pytest.mark.parametrize("name", REDUCTIONS)
def test_each_reduction_serves_paths_and_both_kinds_of_validation(problem, name):
    X, Y, weights = problem(*REDUCTIONS[name], 2)
    model = {"weights": weights, "check": True}
    with forced(name, f"k-fold by {name}" if "tridiagonal" in name else "k-fold"):
        path = fr.ridge_path(X, Y, L2S, **model)
        searches = [fr.ridge_cv(X, Y, L2S, cv=cv, per_target=True, **model) for cv in (None, 4)]
    assert path[0].report.solver == name
    assert searches[0].report.solver == f"leave-one-out by {name}"
    for search in searches:
        assert search.report.method == name.removeprefix("sample ")
        assert max(search.fit.report.check_error, path[1].report.check_error) < 1e-10


@pytest.mark.parametrize("name", REDUCTIONS)
def test_each_reduction_learns_the_same_scales(problem, name):
    X, y, weights = problem(*REDUCTIONS[name])
    expected = fr.posterior(X, y, weights=weights)
    with forced(name):
        found = fr.posterior(X, y, weights=weights)
    assert found.log_evidence == pytest.approx(expected.log_evidence, abs=1e-6)


@pytest.mark.parametrize(("name", "cv"), [("high leverage", None), ("hat blocks", 4)])
def test_each_other_scorer_equals_refits(tall_or_wide, name, cv):
    X, y, weights = tall_or_wide
    with forced(name):
        search = fr.ridge_cv(X, y, L2S, cv=cv, weights=weights, route="dual", check=True)
    assert search.report.solver == name
    assert search.fit.report.check_error < 1e-10


@pytest.mark.parametrize("name", POSTERIORS)
def test_each_posterior_method_equals_the_reference(problem, name):
    shape, model = POSTERIORS[name]
    X, y, weights = problem(*shape)
    with forced(name):
        found = fr.posterior(X, y, prior_std=2, noise_std=1, weights=weights, check=True, **model)
    assert found.report.solver == name
    assert found.report.check_error < 1e-10


def test_moments_have_a_method_of_their_own(problem):
    assert fr.Moments().update(*problem(*TALL)[:2]).solve(l2=1).report.solver == "moments"


def test_the_report_names_what_declined_and_why(problem):
    X, y, _ = problem(*TALL)
    X[:, 1] = X[:, 0] + 1e-4 * X[:, 1]
    report = fr.solve(X, y, l2=0).report
    ((name, reason),) = report.declined
    assert (report.solver, name) == ("primal", "small primal")
    assert "condition" in reason
    assert f"small primal declined: {reason}" in repr(report)


@pytest.mark.parametrize("kernel", [None, fr.RBF(3.0)], ids=repr)
def test_the_early_exit_is_the_plans_first_method(tall_or_wide, kernel, monkeypatch):
    X, y, _ = tall_or_wide
    planned = fr.solve(X, y, l2=1, kernel=kernel, check=True)
    monkeypatch.delattr(_plan.ridge.Plan, "ridge")
    assert fr.solve(X, y, l2=1, kernel=kernel).report.solver == planned.report.solver


def test_a_method_is_skipped_where_the_condition_rules_it_out():
    def declines():
        raise Declined("too hard", 1e9)

    methods = Method("a", declines), Method("b", pytest.fail, 1e8), Method("c", lambda: 3)
    assert first_accepted(methods) == (3, methods[2], (("a", "too hard"),))


def test_what_a_declined_method_allocated_is_freed_before_the_next_runs():
    seen = []

    def declines():
        seen.append(weakref.ref(large := np.empty(10)))
        raise Declined(f"{len(large)} values")

    assert first_accepted([Method("a", declines), Method("b", lambda: seen[0]())]).result is None
