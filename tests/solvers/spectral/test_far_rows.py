"""Rows that each dominate a column are left out with no refit."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastridge as fr
from bench import exact


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("kind", ["cells", "lone dummies", "both", "raw units"])
def test_held_out_rows_equal_refits(problem, kind, intercept):
    X, Y, weights = problem(40, 4, 2)
    weights[9] = 0
    if kind != "lone dummies":
        X[[0, 1, 9], [0, 1, 2]] = 1e9, -1e5, 1e12
    if kind != "cells":
        X = np.c_[X, np.eye(4)[np.r_[2, 0, 3, np.arange(37) % 2]]]
    if kind == "raw units":
        X[:, 3] = 1e15 * (X[:, 3] + 50)
    model = {"weights": weights, "intercept": intercept}
    best = fr.ridge_cv(X, Y, [1e-4, 0.3, 1e4], per_target=True, **model)
    assert best.report.solver == "far rows"
    for t, l2 in enumerate(best.penalty):
        for row in 0, 1, 2, 3, 9:
            others = model | {"weights": weights * (np.arange(40) != row)}
            coef, level = exact.ridge(X, Y[:, t], l2, **others)
            assert_allclose(best.held_out[row, t], X[row] @ coef + level, rtol=1e-8)
    errors = np.average((best.held_out - Y) ** 2, axis=0, weights=weights)
    assert_allclose(best.errors.min(axis=0), errors)


def test_the_search_reaches_penalties_that_tame_the_far_cell(problem):
    X, y, _ = problem(40, 4)
    X[0, 0] = 1e9
    best = fr.ridge_cv(X, y)
    assert best.report.solver == "far rows"
    assert best.errors.min() <= 1.001 * fr.ridge_cv(X, y, np.logspace(-4, 26, 200)).errors.min()
