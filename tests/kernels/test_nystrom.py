"""The Nyström approximation."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastridge as fr

RBF = fr.RBF(1.0)
SCALES = {"prior_std": 2.0, "noise_std": 0.3}


@pytest.fixture
def surface(rng):
    X = rng.uniform(-2, 2, (60, 2))
    return X, np.sin(X).sum(axis=1) + 0.1 * rng.normal(size=60)


def test_with_every_row_as_a_centre_it_is_exact(fit_kernel, surface, assert_close):
    X, y = surface
    kernel = fr.Matern(1.0)
    fit = fit_kernel(X, y, 0.1, kernel=fr.Nystrom(kernel))
    assert_close(fit.predict(X + 0.1), fr.solve(X, y, l2=0.1, kernel=kernel).predict(X + 0.1))
    assert (fit.route, fit.coef, fit.dual_coef) == ("primal", None, None)
    assert_close(fr.Nystrom(kernel)(X), kernel(X))


@pytest.mark.parametrize("gap", [0, 1e-13, 1e-9, 1e-7, 1e-6, 1e-5, 1e-3])
def test_nearly_coincident_centres_do_no_harm(fit_kernel, surface, assert_close, gap):
    X, y = surface
    alone = fr.solve(X, y, l2=0.01, kernel=fr.Nystrom(RBF, X[:15]))
    exact = fr.solve(X, y, l2=0.01, kernel=RBF).predict(X)
    twinned = fr.Nystrom(RBF, np.vstack([X[:15], X[:15] + gap]))
    found = fit_kernel(X, y, 0.01, kernel=twinned).predict(X)
    # More centres can only bring it nearer the exact fit, and it never exceeds the kernel.
    assert np.linalg.norm(found - exact) < 1.001 * np.linalg.norm(alone.predict(X) - exact)
    assert twinned(X).diagonal().max() < 1.001
    if gap < 1e-8:
        assert_close(found, alone.predict(X), 1e-7)


def test_the_variance_returns_to_the_prior_far_from_the_centres(surface):
    result = fr.posterior(*surface, kernel=fr.Nystrom(3 * RBF, 10), intercept=False, **SCALES)
    far = np.array([[50.0, 50], [50, 50.5]])
    assert_allclose(result.predict_std(far, include_noise=False) ** 2, 12)
    assert_allclose(result.predict_cov(far, include_noise=False), 12 * RBF(far))
    assert_allclose(result.sample(far, 9000, include_noise=False, rng=0).var(axis=0), 12, rtol=0.06)


def test_the_seed_alone_picks_the_centres(surface):
    X, y = surface
    fits = [fr.solve(X, y, l2=0.1, kernel=fr.Nystrom(RBF, 8, seed)) for seed in (1, 1, 2)]
    assert_array_equal(fits[0].predict(X), fits[1].predict(X))
    assert not np.allclose(fits[0].predict(X), fits[2].predict(X))


def test_rows_of_no_weight_are_never_centres(surface, assert_close):
    X, y = surface
    kept, model = np.arange(60) % 3 > 0, {"l2": 0.1, "kernel": fr.Nystrom(RBF, 8)}
    expected = fr.solve(X[kept], y[kept], **model).predict(X)
    assert_close(fr.solve(X, y, weights=kept, **model).predict(X), expected)


def test_features_are_made_a_block_at_a_time(rng, peak_bytes):
    X = rng.normal(size=(120_000, 3))
    kernel = fr.Nystrom(fr.Matern(1.0), 200)
    assert peak_bytes(lambda: fr.solve(X, X[:, 0], l2=1.0, kernel=kernel)) < 120_000 * 200 * 8 / 2
