"""Descent on the columns, with one penalty in each lane."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from fastridge import reference
from fastridge._data.dataset import read_dataset
from fastridge._engine.lasso.gap import Features, StoppingCriterion
from fastridge._problem import Problem
from fastridge._solvers.lasso.design import design_of
from fastridge._solvers.lasso.subproblem import Subproblem


@pytest.mark.parametrize("container", [np.asarray, sparse.csc_array])
@pytest.mark.parametrize("K", [1, 2, 3, 8, 9, 19])
@pytest.mark.parametrize(("l2_ratio", "positive"), [(0.0, False), (0.3, True)])
def test_every_lane_has_the_answer_at_its_own_penalty(rng, container, K, l2_ratio, positive):
    N, D = 61, 23
    X = rng.standard_normal((N, D)) * (rng.random((N, D)) < np.linspace(1, 0, D))
    y, weights = X @ rng.standard_normal(D) + rng.standard_normal(N), 0.5 + rng.random(N)
    factors = np.r_[0, 0.5 + rng.random(D - 1)]
    design = design_of(Problem(read_dataset(container(X), y, weights)))
    steps = np.outer([1, l2_ratio], 40 * 0.8 ** np.arange(K))
    stop = StoppingCriterion(design.yy[0], design.yy[0], 1e-12, positive)
    sub = Subproblem(Features(*np.array([design.xy[:, 0], design.norms, factors, factors])))
    columns = design.columns()
    columns.select(np.arange(D), np.arange(D), D)
    found = sub.on_columns(columns.compressed(), design.Y[0], steps, stop, 1000)
    for w, gap, (l1, l2) in zip(found.coefs, found.gaps, steps.T, strict=True):
        model = {"l1": l1 * factors, "l2": l2 * factors, "weights": weights, "positive": positive}
        assert gap <= 1e-12
        assert_allclose(w, reference.solve(X, y, **model).coef, atol=1e-7)
