"""Results print as a few readable lines."""

import numpy as np
import pandas as pd
import pytest

import fastridge as fr


def test_a_fit_lists_its_coefficients_by_name():
    frame = pd.DataFrame({"{size} %s": [1.0, 2, 3, 4], "two\nlines": [0.0, 1, 0, 1]})
    fit = fr.solve(frame, 1 + frame @ np.array([2.0, -0.5]))
    assert repr(fit).splitlines()[:5] == [
        "Fit: 2 features, primal route",
        "                coef",
        "  (intercept)      1",
        "  {size} %s        2",
        "  'two\\nlines'  -0.5",
    ]


def test_a_report_leaves_out_what_does_not_apply():
    assert repr(fr.Report("qr", 1234.5, 300)) == "Report(method='qr', condition=1.2e+03, rank=300)"


def test_a_wide_fit_shows_its_largest_coefficients(rng):
    X = rng.standard_normal((40, 500))
    lines = repr(fr.solve(X, X[:, 7] - 3 * X[:, 321], l1=20.0)).splitlines()
    assert [line.split()[0] for line in lines[3:5]] == ["x321", "x7"]
    assert "2 of 500 are nonzero" in lines[5]


@pytest.mark.parametrize("shape", [(300, 40), (30, 40)], ids=["tall", "wide"])
def test_features_are_ranked_by_effect_whatever_their_units(shape, rng):
    X = rng.standard_normal(shape)
    y, units = 50 * X[:, 17] + 0.2 * X.sum(axis=1), np.where(np.arange(40) == 17, 1e4, 1.0)
    for result in fr.solve(X * units, y, l2=1.0), fr.posterior(X * units, y, standardize=True):
        assert abs(result.coef).argmax() != 17
        assert repr(result).split("(intercept)")[1].splitlines()[1].split()[0] == "x17"


def test_targets_are_shown_by_name(rng):
    y = pd.DataFrame(rng.standard_normal((9, 2)), columns=["height", "weight"])
    assert repr(fr.solve(np.arange(9), y)).splitlines()[1].split() == ["height", "weight"]
    assert "target weight," in repr(fr.solve(np.arange(9), y["weight"]))


def test_a_selection_states_its_choice_and_the_error_there(rng):
    X = rng.standard_normal((40, 3))
    best = fr.ridge_cv(X, X[:, 0] + rng.standard_normal(40))
    assert f"penalty {best.penalty:.4g}," in repr(best)
    assert f"error {best.errors.min():.4g} ±" in repr(best)


@pytest.mark.parametrize(
    "make",
    [
        lambda X, Y: fr.solve(X, Y, l2=1.0),
        lambda X, Y: fr.solve(X, Y, l1=1e9),
        lambda X, Y: fr.solve(X, Y, l2=1.0, kernel=fr.RBF(np.ones(60))),
        lambda X, Y: fr.solve(X, Y, l2=1.0, kernel=lambda A, B: A @ B.T),
        lambda X, Y: fr.solve(X @ X.T, Y, l2=1.0, kernel="precomputed"),
        lambda X, Y: fr.ridge_path(X, Y),
        lambda X, Y: fr.ridge_path(X, Y, 1, kernel=fr.Linear()),
        lambda X, Y: fr.lasso_path(X, Y[:, 0]),
        lambda X, Y: fr.ridge_cv(X, Y, per_target=True),
        lambda X, Y: fr.posterior(X, Y[:, 0], prior_std=np.ones(60)),
        lambda X, Y: fr.posterior(X, Y[:, 0], kernel=fr.Nystrom(fr.RBF(8.0), 5)),
        lambda X, Y: fr.Moments().update(X, Y),
    ],
)
def test_a_summary_is_short_whatever_the_size(make, rng):
    result = make(rng.standard_normal((30, 60)), rng.standard_normal((30, 20)))
    lines = repr(result).splitlines()
    assert lines[0].startswith(type(result).__name__)
    assert len(lines) <= 18
    assert max(map(len, lines)) <= 120
