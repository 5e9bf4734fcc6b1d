"""The factor that follows the support."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastridge._engine.lasso.gap import Features, StoppingCriterion
from fastridge._solvers.lasso.subproblem import Subproblem


@pytest.mark.parametrize("D", [*range(1, 20), 31, 32, 33, 70, 150])
def test_the_factor_stays_that_of_the_support_as_features_come_and_go(rng, D):
    X = rng.standard_normal((D + 5, D)).cumsum(axis=1)
    y = rng.standard_normal(D + 5)
    G, xy, stop = X.T @ X, X.T @ y, StoppingCriterion(y @ y, y @ y, 1e-10, False)
    sub = Subproblem(Features(xy, np.sqrt(G.diagonal()), np.ones(D), np.ones(D)))
    for l1 in 2 * np.abs(xy).max() * np.array([0.5, 1e-2, 0.1, 1e-5, 1e-3, 0.3]):
        (found,) = sub.on_gram(G, np.array([[l1], [0.01]]), stop)
        active, w = sub.factor.active[: sub.factor.size[0]], found.coefs[0]
        U = np.triu(sub.factor.U[: len(active), : len(active)])
        assert sorted(active) == np.flatnonzero(w).tolist()
        expected = G[np.ix_(active, active)] + 0.01 * np.eye(len(active))
        assert_allclose(U.T @ U, expected, atol=1e-12 * G.max())
        assert_allclose((xy - G @ w - 0.01 * w)[active], l1 / 2 * np.sign(w[active]), rtol=1e-6)
