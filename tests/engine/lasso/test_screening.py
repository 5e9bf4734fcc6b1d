"""Scoring features, and making room for them in a working set."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastridge._engine.lasso.gap import L1, L2, NORMS
from fastridge._engine.lasso.screening import (
    FEATURE_ROWS,
    OUTSIDE,
    SCORES,
    copy_columns,
    exchange,
    set_products,
    survey,
)

pytestmark = pytest.mark.parametrize("D", [1, 2, 7, 8, 9, 33])


@pytest.mark.parametrize("B", [1, 2, 5])
@pytest.mark.parametrize("positive", [False, True])
def test_a_score_is_the_worst_excess_so_far_or_soon_after(rng, D, B, positive):
    gradients, levels = rng.standard_normal((B, D)), 3 * 0.9 ** np.arange(B)
    table, gains = rng.random((FEATURE_ROWS, D)), np.zeros(B)
    table[OUTSIDE] = rng.random(D) < 0.7
    table[NORMS, 1:2] = 0
    survey(gradients, levels, table, positive, 1e-15, gains)
    varies = table[NORMS] > 0
    ratios = (gradients if positive else abs(gradients)) / levels[:, None] - table[L1] / 2
    ratios = ratios[:, varies] / table[NORMS, varies]
    expected = np.maximum(ratios.max(axis=0), 2 * ratios[-1] - ratios[B // 2])
    assert_allclose(table[SCORES, varies], expected)
    assert_array_equal(table[SCORES, ~varies], -np.inf)
    assert_allclose(gains, levels**2 * (ratios.clip(0) ** 2 @ table[OUTSIDE, varies]))


def test_features_keep_their_places_for_as_long_as_they_are_wanted(rng, D):
    every, table = rng.random((FEATURE_ROWS, D)), np.zeros((L2 + 1, D))
    every[OUTSIDE] = 1
    held, changed, n = np.full(D, -1), np.empty(D, np.intp), 0
    for count in rng.integers(1, D + 1, 10).tolist():
        wanted, before = rng.permutation(D)[:count], held.copy()
        new = exchange(wanted, every, table, held, n, changed)
        n = max(n, count)
        assert set(wanted) <= set(held[:n])
        assert_array_equal(changed[:new], np.flatnonzero(held != before))
        assert not set(before[changed[:new]]) & set(wanted)
        assert_array_equal(np.sort(held[:n]), np.flatnonzero(every[OUTSIDE] == 0))
        assert_array_equal(table[:, :n], every[: L2 + 1, held[:n]])


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("N", [1, 5, 70])
def test_columns_and_their_products_are_written_at_their_places(rng, D, N, order):
    X = np.asarray(rng.standard_normal((N, D)), order=order)
    means, roots, features = rng.random((2, D)), rng.random(N), rng.permutation(D)
    expected = (X - means.sum(axis=0)).T[features] * roots
    places = np.arange(0, D, 2)
    Z, G = expected.copy(), expected @ expected.T
    Z[places] = G[places] = G[:, places] = np.nan
    copy_columns(X, means, roots, features, places, Z)
    set_products(G, places, Z[places] @ Z.T)
    assert_allclose(Z, expected)
    assert_allclose(G, expected @ expected.T)
