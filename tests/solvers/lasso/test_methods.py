"""Each of the lasso's methods, forced, and the hand-over from one to the next."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import fastridge as fr
from fastridge import reference
from fastridge._plan.fallback import forced

solvers = pytest.mark.parametrize("solver", ["gram", "working set", "projection", "active set"])
containers = pytest.mark.parametrize("container", [np.asarray, sparse.csc_array])


def refusers(fit):
    assert all(reason for _, reason in fit.report.declined)
    return [name for name, _ in fit.report.declined]


@solvers
@containers
@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize("standardize", [False, True])
def test_each_method_gives_the_reference_path(
    tall_or_wide, solver, container, intercept, standardize
):
    X, y, weights = tall_or_wide
    factors = np.linspace(0.5, 2, X.shape[1]) * (np.arange(X.shape[1]) > 1)
    model = {"weights": weights, "intercept": intercept, "standardize": standardize}
    with forced(solver):
        path = fr.lasso_path(
            container(X), y, 6, l2_ratio=0.1, penalty_factor=factors, tol=1e-11, **model
        )
    for fit, l1 in zip(path, path.penalties, strict=True):
        expected = reference.solve(X, y, l1=l1 * factors, l2=0.1 * l1 * factors, **model)
        assert (fit.report.solver, fit.report.declined) == (solver, ())
        assert_allclose(fit.predict(X), expected.predict(X), atol=1e-6 * y.std())


@containers
@pytest.mark.parametrize("solver", ["gram", "working set", "active set"])
def test_each_method_holds_coefficients_positive(tall_or_wide, solver, container):
    X, y, _ = tall_or_wide
    with forced(solver):
        fit = fr.solve(container(X), y, l1=0.5, positive=True, tol=1e-11)
    assert fit.report.solver == solver
    assert_allclose(fit.coef, reference.solve(X, y, l1=0.5, positive=True).coef, atol=1e-7)


@solvers
def test_each_method_gives_the_same_cross_validation(tall_or_wide, solver):
    X, y, _ = tall_or_wide
    model = {"l1s": [8.0, 2.0, 0.5], "cv": 3, "penalty_factor": np.arange(X.shape[1]) > 0}
    with forced(solver):
        chosen = fr.lasso_cv(X, y, check=True, **model)
    assert chosen.fit.report.solver == solver
    assert_allclose(chosen.errors, fr.lasso_cv(X, y, **model).errors, rtol=1e-6)


def test_a_working_set_that_outgrows_tall_data_hands_over_to_the_gram_matrix(problem):
    X, y, _ = problem(200, 150)
    with forced("working set", "gram"):
        few, *_, most = fr.lasso_path(X, y, 30, check=True)
    assert (few.report.solver, refusers(few)) == ("working set", [])
    assert (most.report.solver, refusers(most)) == ("gram", ["working set"])


@pytest.mark.parametrize("descent", ["gram", "working set"])
def test_only_the_steps_after_a_refusal_report_it(rng, descent):
    X, differences = rng.standard_normal((2, 200, 4))
    X, y = np.c_[X, X + 1e-9 * differences], X[:, 0] + differences[:, 0]
    with forced(descent, "active set"):
        easy, hard = fr.lasso_path(X, y, [1.0, 1e-12])
    assert (easy.report.solver, refusers(easy)) == (descent, [])
    assert (hard.report.solver, refusers(hard)) == ("active set", [descent])


def test_dependent_free_columns_go_from_descent_to_the_projection(problem):
    X, y, _ = problem(80, 12)
    X[:, :4] = np.eye(4)[np.arange(80) % 4]
    fit = fr.solve(X, y, l1=3.0 * (np.arange(12) >= 4))
    assert (fit.report.solver, refusers(fit)) == ("projection", ["gram"])
