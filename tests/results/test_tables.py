"""Results keep the caller's names, and make tables of their numbers."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import fastridge as fr
from fastridge._plan.fallback import forced

NAMES, TARGETS = ["intercept", "penalty", 7], ("u", "v")
LINEAR = {
    "ridge": lambda X, y, **model: fr.solve(X, y, l2=0.5, **model),
    "lasso": lambda X, y, **model: fr.solve(X, y, l1=0.5, **model),
    "ridge_path": lambda X, y, **model: fr.ridge_path(X, y, 3, **model)[1:][0],
    "lasso_path": lambda X, y, **model: fr.lasso_path(X, y, 3, **model)[2],
    "ridge_cv": lambda X, y, **model: fr.ridge_cv(X, y, 3, cv=3, **model).fit,
    "lasso_cv": lambda X, y, **model: fr.lasso_cv(X, y, [0.5], **model).fit,
    "posterior": lambda X, y, **model: fr.posterior(X, y, **model).fit,
    "Moments": lambda X, y, weights, **model: (
        fr.Moments().update(X, y, weights).solve(l2=1, **model)
    ),
}


@pytest.fixture
def frames(problem):
    X, Y, _ = problem(30, 3, 2)
    return pd.DataFrame(X, columns=NAMES), pd.DataFrame(Y, columns=TARGETS)


def effects_of(fit, X, weights, intercept=True):
    centred = X - intercept * np.average(X, axis=0, weights=weights)
    return fit.coef * np.average(centred**2, axis=0, weights=weights) ** 0.5


@pytest.mark.parametrize("hold", [np.asarray, np.asfortranarray, sparse.csr_array])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("name", LINEAR)
def test_an_effect_is_a_coefficient_times_its_spread(tall_or_wide, name, intercept, hold):
    X, y, weights = tall_or_wide
    X = (X + 2) * np.geomspace(1, 5, X.shape[1])
    fit = LINEAR[name](hold(X), y, weights=weights, intercept=intercept)
    assert_allclose(fit.to_frame()["effect"][1:], effects_of(fit, X, weights, intercept))


@pytest.mark.parametrize("name", ["small dual", "dual", "float32 primal", "conjugate gradients"])
def test_effects_hold_across_blocks_of_columns(problem, name):
    X, y, weights = problem(9, 1100) if "dual" in name else problem(60, 9)
    with forced(name):
        fit = fr.solve(sparse.csr_array(X) if "grad" in name else X, y, l2=1.0, weights=weights)
    assert_allclose(fit.to_frame()["effect"][1:], effects_of(fit, X, weights), rtol=1e-5)


def test_every_call_keeps_the_targets_names(public_call, frames):
    X, Y = frames
    assert public_call(X, Y).target_names == TARGETS
    assert public_call(X.to_numpy(), Y["v"]).target_names == ("v",)
    assert public_call(X, Y.to_numpy()).target_names is None


def test_later_targets_are_matched_by_name(frames):
    (X, Y), scales = frames, {"prior_std": 1.0, "noise_std": 1.0}
    expected, swapped = fr.solve(X, Y, l2=1.0).coef, Y[9:][["v", "u"]]
    first, start = fr.Moments().update(X[:9], Y[:9]), fr.posterior(X[:9], Y[:9], **scales)
    assert_allclose((first + fr.Moments().update(X[9:], swapped)).solve(l2=1.0).coef, expected)
    assert_allclose(start.update(X[9:], swapped).coef, expected)
    one_row = start.update(X.iloc[9], swapped.iloc[0])
    assert_allclose(one_row.update(X[10:], Y[10:]).coef, expected)
    with pytest.raises(ValueError, match=r"y does not match.*missing \['v'\]"):
        first.update(X[9:], swapped.rename(columns={"v": "w"}))
    assert_allclose(first.update(X[9:], swapped).solve(l2=1.0).coef, expected)


def test_a_fit_has_a_row_for_each_term_and_target(frames):
    fit = fr.solve(*frames, l2=[1.0, np.inf, 1.0])
    table = fit.to_frame()
    assert list(table.index.unique("feature")) == ["(intercept)", *NAMES]
    assert_array_equal(table["coef"].xs("v", level="target"), [fit.intercept[1], *fit.coef[:, 1]])
    assert table["effect"]["penalty", "u"] == 0


def test_a_path_has_a_row_for_each_penalty_and_target(frames):
    path = fr.lasso_path(*frames, 4)
    table = path.to_frame()
    assert table.index.names == ["(penalty)", "target"]
    assert list(table.columns) == ["(intercept)", *NAMES, "gap"]
    expected = np.column_stack([path.intercepts[:, 0], path.coefs[..., 0], path.gaps])
    assert_array_equal(table.xs("u", level="target"), expected)


def test_a_posterior_has_the_intercepts_interval_too(frames):
    result = fr.posterior(*frames)
    table = result.to_frame(0.8).xs("v", level="target")
    at_origin = result.predict_interval(np.zeros(3), 0.8, include_noise=False)
    ends = np.concatenate([at_origin, result.coef_interval(0.8)], axis=1)[..., 1]
    assert_allclose(table[["low", "high"]].T, ends)
    assert_array_equal(table["std"], [result.intercept_std[1], *result.coef_std[:, 1]])


def test_draws_have_their_intervals_and_diagnostics(frames):
    draws = fr.laplace_posterior(frames[0], frames[1][["u"]], draws=400, rng=0)
    table = draws.to_frame(0.5)
    assert_array_equal(table[["low", "high", "ess"]][1:].T, [*draws.coef_interval(0.5), draws.ess])
    assert table["low"].iloc[0] == np.quantile(draws.intercept_draws, 0.25)


def test_polars_gives_polars(frames):
    X, Y = (pl.from_numpy(f.to_numpy(), list(map(str, f.columns))) for f in frames)
    for call in fr.solve, fr.ridge_path, fr.lasso_cv, fr.posterior:
        assert isinstance(call(X, Y).to_frame(), pl.DataFrame)
    assert fr.solve(X, Y).to_frame()["target"].to_list() == [*TARGETS] * 4
    assert fr.solve(X, Y["u"]).target_names == ("u",)


def test_a_kernel_has_no_table_of_coefficients(frames):
    for call in fr.ridge_path, fr.posterior, lambda *a, **k: fr.solve(*a, l2=1.0, **k):
        with pytest.raises(ValueError, match="no coefficients"):
            call(*frames, kernel=fr.RBF(1.0)).to_frame()
