"""Descent on the columns, with one penalty in each lane."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from fastridge import reference
from fastridge._data.dataset import read_dataset
from fastridge._engine.lasso.gap import Goal
from fastridge._solvers.lasso.design import design_of
from fastridge._solvers.lasso.subproblem import Subproblem, Task, describe


@pytest.mark.parametrize("container", [np.asarray, sparse.csc_array])
@pytest.mark.parametrize("K", [1, 2, 3, 8, 9, 19])
@pytest.mark.parametrize(("l2_ratio", "positive"), [(0.0, False), (0.3, True)])
def test_every_lane_has_the_answer_at_its_own_penalty(rng, container, K, l2_ratio, positive):
    N, D = 61, 23
    X = rng.standard_normal((N, D)) * (rng.random((N, D)) < np.linspace(1, 0, D))
    y, weights = X @ rng.standard_normal(D) + rng.standard_normal(N), 0.5 + rng.random(N)
    factors = np.r_[0, 0.5 + rng.random(D - 1)]
    design = design_of(read_dataset(container(X), y, weights), True)
    steps = np.outer([1, l2_ratio], 40 * 0.8 ** np.arange(K))
    goal = Goal(design.yy[0], design.yy[0], 1e-12, positive)
    sub, columns = Subproblem(D), design.columns()
    describe(sub.table, Task(0, factors, factors, steps, goal), design.xy[:, 0], design.squares)
    columns.select(np.arange(D), np.arange(D), D)
    rows = sub.on_columns(columns, design.Y[0], steps, goal, 1000)
    for row, (l1, l2) in zip(rows, steps.T, strict=True):
        model = {"l1": l1 * factors, "l2": l2 * factors, "weights": weights, "positive": positive}
        assert row[-2] <= 1e-12
        assert_allclose(row[:-2], reference.solve(X, y, **model).coef, atol=1e-7)
