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
