"""The sampler for the Laplace prior's posterior."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import signal, sparse

import fastridge as fr
from fastridge import reference
from fastridge._plan.fallback import forced
from fastridge._solvers.bayes import diagnostics, laplace


@pytest.mark.parametrize("sampler", ["tall sampler", "wide sampler"])
@pytest.mark.parametrize("D, strength", [(1, 0.0), (2, 0.1), (2, 1.0)])
@pytest.mark.parametrize(
    "model",
    [
        {},
        {"rate": 3.0},
        {"noise_std": 0.7, "standardize": True},
        {"rate": 40.0, "noise_std": 1.0, "intercept": False},
    ],
    ids=str,
)
def test_the_draws_agree_with_quadrature(rng, sampler, D, strength, model):
    X = rng.normal(size=(15, D)) * [1, 3][:D] + rng.normal(size=(15, 1))
    y, weights = strength * X.sum(axis=1) + rng.normal(size=15), rng.uniform(0.5, 2, 15)
    expected = reference.laplace_posterior(X, y, weights=weights, **model)
    with forced(sampler):
        found = fr.laplace_posterior(X, y, weights=weights, draws=20_000, rng=0, **model)
    assert (abs(found.coef - expected.coef) < 4.5 * expected.coef_std / np.sqrt(found.ess)).all()
    assert_allclose(found.coef_std, expected.coef_std, 0.025)
    assert found.noise_std == pytest.approx(expected.noise_std, rel=0.01)


def test_a_rate_of_0_is_a_flat_prior(problem):
    X, y, _ = problem(14, 2)
    found, expected = (
        m.laplace_posterior(X, y, rate=[0, 5], **o) for m, o in [(fr, {"rng": 0}), (reference, {})]
    )
    assert_allclose(found.coef_std, expected.coef_std, 0.05)
    flat, exact = fr.laplace_posterior(X, y, rate=0, rng=0), fr.posterior(X, y, prior_std=np.inf)
    assert_allclose(flat.intercept_std, exact.intercept_std, 0.03)
    for noisy in True, False:
        assert_allclose(*(p.predict_std(X, include_noise=noisy) for p in (flat, exact)), 0.03)
        assert_allclose(
            *(p.predict_interval(X, include_noise=noisy) for p in (flat, exact)), atol=0.05
        )


@pytest.mark.parametrize("N, D", [(20, 6), (8, 25)])
def test_intervals_are_calibrated_on_draws_from_the_prior(rng, N, D):
    inside = []
    for _ in range(300):
        X, noise = rng.normal(size=(N, D)), 10 ** rng.uniform(-1, 1)
        w = rng.laplace(0, noise / 2, D)
        result = fr.laplace_posterior(
            X, X @ w + noise * rng.normal(size=N), rate=2, draws=300, chains=2, rng=rng
        )
        inside.append(
            [(low < w) & (w < high) for low, high in map(result.coef_interval, (0.5, 0.95))]
        )
    assert_allclose(np.mean(inside, axis=(0, 2)), [0.5, 0.95], atol=0.025)


def test_a_seed_repeats_on_any_threads_and_in_any_container(tall_or_wide):
    X, y, _ = tall_or_wide
    first = fr.laplace_posterior(X, y, draws=500, rng=3)
    with fr.threads(1):
        assert_array_equal(fr.laplace_posterior(X, y, draws=500, rng=3).draws, first.draws)
    other = fr.laplace_posterior(sparse.csr_array(X), y * 1e6, draws=500, rng=4)
    assert (abs(other.coef / 1e6 - first.coef) < 0.4 * first.coef_std).all()


def test_the_diagnostics_know_an_autoregression_and_chains_that_differ(rng):
    values = signal.lfilter([1], [1, -0.8], rng.normal(size=(4, 20_000, 2)), axis=1)
    values[0, :, 1] += 1
    ess, r_hat = diagnostics.diagnose(values, logs=0)
    assert ess[0] == pytest.approx(80_000 * 0.2 / 1.8, rel=0.1)
    assert r_hat[0] < 1.003 < 1.02 < r_hat[1]


def test_chains_that_do_not_agree_raise(problem, monkeypatch):
    monkeypatch.setattr(laplace, "MAX_R_HAT", 0.5)
    with pytest.raises(fr.ConvergenceError, match="At 64 steps") as error:
        fr.laplace_posterior(*problem(20, 2)[:2], draws=50)
    assert error.value.fit.report.converged is False


@pytest.mark.parametrize(
    "options, message",
    [
        ({"rate": -1}, "rate must be"),
        ({"rate": [1, 2, 3]}, "rate must be one number or 2"),
        ({"noise_std": 0}, "noise_std must be"),
        ({"draws": 3}, "draws must be"),
        ({"y": np.ones((6, 2))}, "one target"),
        ({"y": np.ones(6)}, "Give noise_std"),
        ({"y": [1, 2, 3, 4, 5, np.nan]}, "y has NaN"),
        ({"X": np.ones((6, 2)), "rate": 0}, "dependent"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_arguments_are_named(problem, options, message):
    X, y, _ = problem(6, 2)
    with pytest.raises(ValueError, match=message):
        fr.laplace_posterior(**{"X": X, "y": y} | options)
