"""Scoring features, and making room for them in a working set."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastridge._engine.lasso.gap import Features
from fastridge._engine.lasso.screening import Candidates, copy_columns, score, set_products, swap_in

pytestmark = pytest.mark.parametrize("D", [1, 2, 7, 8, 9, 33])


@pytest.mark.parametrize("B", [1, 2, 5])
@pytest.mark.parametrize("positive", [False, True])
def test_a_score_is_the_worst_kkt_violation_so_far_or_soon_after(rng, D, B, positive):
    correlations, levels = rng.standard_normal((B, D)), 3 * 0.9 ** np.arange(B)
    features, gains = Features(*rng.random((4, D))), np.zeros(B)
    is_outside, scores = 1.0 * (rng.random(D) < 0.7), np.empty(D)
    features.norms[1:2] = 0
    score(correlations, levels, features, Candidates(is_outside, scores), positive, 1e-15, gains)
    varies = features.norms > 0
    ratios = (correlations if positive else abs(correlations)) / levels[:, None] - features.l1 / 2
    ratios = ratios[:, varies] / features.norms[varies]
    expected = np.maximum(ratios.max(axis=0), 2 * ratios[-1] - ratios[B // 2])
    assert_allclose(scores[varies], expected)
    assert_array_equal(scores[~varies], -np.inf)
    assert_allclose(gains, levels**2 * (ratios.clip(0) ** 2 @ is_outside[varies]))


def test_features_keep_their_places_for_as_long_as_they_are_wanted(rng, D):
    every, table = rng.random((4, D)), np.zeros((4, D))
    is_outside = np.ones(D)
    held, changed, n = np.full(D, -1), np.empty(D, np.intp), 0
    for count in rng.integers(1, D + 1, 10).tolist():
        wanted, before = rng.permutation(D)[:count], held.copy()
        new = swap_in(wanted, Features(*every), is_outside, held, n, Features(*table), changed)
        n = max(n, count)
        assert set(wanted) <= set(held[:n])
        assert_array_equal(changed[:new], np.flatnonzero(held != before))
        assert not set(before[changed[:new]]) & set(wanted)
        assert_array_equal(np.sort(held[:n]), np.flatnonzero(is_outside == 0))
        assert_array_equal(table[:, :n], every[:, held[:n]])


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
