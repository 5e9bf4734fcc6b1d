"""The Nyström approximation."""

from functools import partial
from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import fastridge as fr
from fastridge import reference
from fastridge._data.dataset import Dataset
from fastridge._solvers.bayes import variational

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
    alone = fit_kernel(X, y, 0.01, kernel=fr.Nystrom(RBF, X[:15]))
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


def test_clustered_centres_are_the_same_in_any_units_and_beat_drawn_rows(rng):
    X = rng.integers(0, 9, (3000, 4)).astype(float)  # with many ties
    y, units = np.sin(X / 2).sum(axis=1), np.array([1e-6, 1, 3, 1e6])
    centers = fr.Nystrom(RBF, 40)._choose(X)
    assert_allclose(fr.Nystrom(RBF, 40)._choose(X * units + units), centers * units + units)

    def error(centers):
        return np.std(
            fr.solve(X, y, l2=1e-3, kernel=fr.Nystrom(fr.RBF(3.0), centers)).predict(X) - y
        )

    assert error(centers) < np.mean([error(rng.permutation(X)[:40]) for _ in range(5)])


def test_a_posterior_counts_what_the_features_miss_once(surface, rng):
    (X, y), weights = surface, rng.uniform(0.5, 2, 60)
    kernel = fr.Nystrom(RBF, X[:6] + 0.1)
    result = fr.posterior(X, y, kernel=kernel, weights=weights, intercept=False, **SCALES)
    own = 4 * (1 - kernel(X).diagonal()) + 0.09 / weights
    rows = stats.multivariate_normal(np.zeros(60), 4 * kernel(X) + np.diag(own))
    assert result.log_evidence == pytest.approx(rows.logpdf(y), abs=1e-9)
    precision = np.linalg.inv(rows.cov)
    held_out = y - precision @ y / precision.diagonal(), precision.diagonal() ** -0.5
    assert_allclose(result.leave_one_out(), held_out)


@pytest.mark.parametrize("given", [{}, {"noise_std": 0.2}, {"prior_std": 2.0}], ids=str)
def test_open_scales_are_at_the_peak_of_that_evidence(surface, given):
    kernel = fr.Nystrom(RBF, 12)
    result = fr.posterior(*surface, kernel=kernel, check=True, **given)
    scales = {name: getattr(result, name) for name in SCALES}
    for name, step in product(scales.keys() - given.keys(), [0.5, 0.95, 1.05, 2]):
        moved = reference.posterior(*surface, kernel=kernel, **scales | {name: scales[name] * step})
        assert moved.log_evidence < result.log_evidence + 1e-3


def test_the_bound_is_titsiass_and_its_gradient_matches_finite_differences(rng):
    X, Y, errors = rng.normal(size=(3, 700, 2))
    weights, centers = rng.uniform(0.5, 2, 700) * (np.arange(700) != 5), rng.normal(size=(9, 2))
    kernel = 1.0 * fr.RBF([1, 1]) * fr.Periodic(1, 1) + fr.Polynomial(2)
    model = variational.Model(centers, None, (1,), 1, np.zeros(3), np.ones(2), 1.0)
    data = Dataset(X, np.hstack([Y, errors**2]), weights)
    bound = variational.Bound(kernel, model, data, np.zeros(2, bool), np.eye(11))
    point, kept = rng.normal(0, 0.3, 11), weights > 0
    state = bound.at(point)
    steps = 1e-5 * np.eye(11)
    slopes = [
        (bound.at(point + step).value - bound.at(point - step).value) / 2e-5 for step in steps
    ]
    assert_allclose(bound.slopes(state, np.arange(11))[0], slopes, rtol=1e-5, atol=1e-3)

    low_rank, expected = fr.Nystrom(state.kernel, centers), 0.0
    missed = (state.kernel(X) - low_rank(X)).diagonal()[kept]
    for t, (prior, noise) in enumerate(np.exp(point[7:]).reshape(2, 2).T):
        variances = noise / weights[kept] + errors[kept, t] ** 2
        model = {"prior_std": prior**0.5, "noise_std": 1, "weights": 1 / variances, "trend": 1}
        found = reference.posterior(X[kept], Y[kept, t], kernel=low_rank.__call__, **model)
        expected += (
            found.log_evidence + 697 * np.log(2 * np.pi) / 2 - prior * sum(missed / variances) / 2
        )
    assert state.value == pytest.approx(expected, rel=1e-6)


def wavy(rng, N):
    X = rng.uniform(-3, 3, (N, 3)) * [1, 1e3, 1]
    return X, np.sin(2 * X[:, 0]) + np.sin(X[:, 1] / 2e3) + 0.1 * rng.normal(size=N) + 50


LEARNT = {"kernel": fr.Nystrom(fr.RBF([1, 1, 1]), 150), "learn_kernel": True}


@pytest.mark.parametrize(
    "model", [{}, {"standardize": True, "trend": 2}, {"noise_std": 0.1}, {"y_std": 0.05}], ids=str
)
def test_a_kernel_is_learnt_from_all_the_rows_and_its_intervals_cover(rng, model):
    result, (X, y) = fr.posterior(*wavy(rng, 9000), **LEARNT, **model), wavy(rng, 4000)
    assert result.kernel.centers == 150
    assert np.std(result.predict(X) - y) < 0.104
    std = np.hypot(result.predict_std(X, include_noise=True), model.get("y_std", 0))
    assert 0.935 < np.mean(abs(result.predict(X) - y) < 1.96 * std) < 0.965


def test_learning_on_dask_gives_the_same_model(rng):
    (X, y), weights = wavy(rng, 9000), rng.integers(0, 30, 9000) / 10
    blocks = pytest.importorskip("dask.array").from_array(X, chunks=(2500, 3))
    Y = np.column_stack([y, 2 * y])
    here, there = (fr.posterior(rows, Y, weights=weights, **LEARNT) for rows in (X, blocks))
    assert_allclose(there.predict(X[:50]), here.predict(X[:50]), atol=1e-3)
    assert_allclose(there.noise_std, here.noise_std, rtol=1e-3)


def test_learning_holds_no_features_of_all_the_rows(rng, peak_bytes):
    small, large = (
        peak_bytes(partial(fr.posterior, *wavy(rng, N), **LEARNT)) for N in (40_000, 160_000)
    )
    assert large - small < 120_000 * 8 * 8


@pytest.mark.slow
@pytest.mark.parametrize("name", ["kin40k", "california_housing"])
def test_held_out_intervals_cover_and_beat_an_exact_fit_to_fewer_rows(real_data, rng, name):
    X, y = real_data(name)
    test, train = np.split(rng.permutation(len(y)), [4000])

    def scores(rows, kernel):
        result = fr.posterior(X[rows], y[rows], kernel=kernel, learn_kernel=True)
        low, high = result.predict_interval(X[test], include_noise=True)
        normal = stats.norm(
            result.predict(X[test]), result.predict_std(X[test], include_noise=True)
        )
        return np.mean((low < y[test]) & (y[test] < high)), normal.logpdf(y[test]).mean()

    coverage, density = scores(train, fr.Nystrom(fr.RBF(np.ones(8)), 1000))
    assert 0.93 < coverage < 0.97
    assert density > scores(train[:2000], fr.RBF(np.ones(8)))[1]
