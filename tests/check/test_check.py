"""`check=True` passes right answers and catches wrong ones."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse

import fastridge as fr
from bench import problems
from fastridge import _plan
from fastridge._api import posterior as _posterior
from fastridge._api import solve as _solve
from fastridge._solvers.spectral import path

KERNELS = [None, fr.Linear(), fr.RBF(4.0), fr.Polynomial(2), fr.Nystrom(fr.Matern(4.0), 8)]
EACH_KERNEL = pytest.mark.parametrize("kernel", KERNELS, ids=repr)


@EACH_KERNEL
@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize("hold", [np.asarray, sparse.csr_array, np.float32])
def test_a_right_answer_passes_and_reports_its_error(tall_or_wide, kernel, standardize, hold):
    X, y, weights = tall_or_wide
    model = {"kernel": kernel, "weights": weights, "standardize": standardize, "check": True}
    for result in fr.solve(hold(X + 3), y, l2=0.3, **model), fr.posterior(hold(X + 3), y, **model):
        assert result.report.check_error < (1e-4 if hold is np.float32 else 1e-6)
    assert fr.solve(X, y, l2=0.3, kernel=kernel).report.check_error is None


@pytest.mark.parametrize("first", [0, pytest.param(200, marks=pytest.mark.slow)])
def test_awkward_problems_raise_no_false_alarm(first):
    for seed in range(first, first + 200):
        rng = np.random.default_rng(seed)
        problem = problems.draw(rng, "small")
        l2 = problems.penalty_scale(problem) * problems.pick(rng, 0, 1e-12, 1e-3)
        route = problems.pick(rng, "primal", "dual")
        fit = fr.solve(problem.given, problem.y, l2=l2, route=route, check=True, **problem.model)
        assert fit.report.check_error < 0.1
        if problem.y.ndim == 1 and np.count_nonzero(problem.weights) > 1:
            result = fr.posterior(
                problem.given, problem.y, route=route, check=True, **problem.model
            )
            assert result.report.check_error < 0.1


@EACH_KERNEL
@pytest.mark.parametrize("offset", [0, 1e4])
def test_a_slightly_wrong_penalty_is_caught(tall_or_wide, monkeypatch, kernel, offset):
    X, y, _ = tall_or_wide
    right = _solve.fit_ridge
    monkeypatch.setattr(_solve, "fit_ridge", lambda plan, l2, _: right(plan, l2 * 1.01))
    with pytest.raises(fr.CheckError, match="from SciPy's") as caught:
        fr.solve(X, y + offset, l2=1.0, kernel=kernel, check=True)
    ours, theirs = caught.value.fit.predict(X), caught.value.reference.predict(X)
    assert 0 < np.abs(ours - theirs).max() < 0.1


@EACH_KERNEL
def test_the_answer_that_is_checked_is_the_plain_calls(rng, kernel):
    X, y = rng.normal(size=(100, 12)), rng.normal(size=100)
    plain, checked = (fr.solve(X, y, l2=1.0, kernel=kernel, check=c) for c in (False, True))
    assert (plain.route, plain.report.method) == (checked.route, checked.report.method)
    np.testing.assert_array_equal(plain.predict(X), checked.predict(X))


def test_a_lasso_penalty_of_zero_keeps_the_route(tall_or_wide):
    for route in "primal", "dual":
        assert fr.solve(*tall_or_wide[:2], l1=0, l2=1, route=route, check=True).route == route


def test_a_wrong_lasso_is_caught(tall_or_wide, monkeypatch):
    right = _solve.fit_lasso
    monkeypatch.setattr(_solve, "fit_lasso", lambda d, o, l1, l2: right(d, o, l1 * 1.1, l2))
    with pytest.raises(fr.CheckError):
        fr.solve(*tall_or_wide[:2], l1=3.0, check=True)


@EACH_KERNEL
@pytest.mark.parametrize("field", ["_scale", "log_evidence"])
def test_a_wrong_variance_or_evidence_is_caught(tall_or_wide, monkeypatch, kernel, field):
    def wrong(*args, right=_posterior.infer):
        result = right(*args)
        return replace(result, **{field: getattr(result, field) * 1.01})

    monkeypatch.setattr(_posterior, "infer", wrong)
    with pytest.raises(fr.CheckError):
        fr.posterior(*tall_or_wide[:2], prior_std=1, noise_std=1, kernel=kernel, check=True)


@EACH_KERNEL
@pytest.mark.parametrize("standardize", [True, False])
def test_right_paths_and_searches_pass(tall_or_wide, kernel, standardize):
    X, y, weights = tall_or_wide
    model = {"kernel": kernel, "weights": weights, "standardize": standardize, "check": True}
    fits = [fr.ridge_cv(X + 3, y, [0.1, 3.0], cv=cv, **model).fit for cv in (None, 3)]
    for fit in *fits, *fr.ridge_path(X + 3, y, [0.1, 3.0], **model):
        assert fit.report.check_error < 1e-6


def test_a_wrong_path_is_caught(tall_or_wide, monkeypatch):
    right = path.along_path
    monkeypatch.setattr(path, "along_path", lambda s, f, l2s: right(s, f, l2s * 1.01))
    with pytest.raises(fr.CheckError):
        fr.ridge_path(*tall_or_wide[:2], [1.0, 10.0], check=True)


@pytest.mark.parametrize("cv", [None, 4])
def test_wrong_held_out_predictions_are_caught(tall_or_wide, monkeypatch, cv):
    def wrong(*args, right=_plan.ridge.search, **options):
        outcome = right(*args, **options)
        return outcome._replace(held_out=outcome.held_out * 1.001)

    monkeypatch.setattr(_plan.ridge, "search", wrong)
    with pytest.raises(fr.CheckError):
        fr.ridge_cv(*tall_or_wide[:2], [1.0, 10.0], cv=cv, check=True)
