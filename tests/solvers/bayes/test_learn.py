"""Learning a kernel finds the evidence's highest peak."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fastridge as fr
from fastridge import reference
from fastridge._solvers.bayes import ascent, objective


def learnt(X, y, kernel, **model):
    result = fr.posterior(X, y, kernel=kernel, learn_kernel=True, **model)
    assert result.report.converged
    return result


def evidence(X, y, kernel, l2):
    """At the best prior_std."""
    peak = reference.posterior(X, y, kernel=kernel, prior_std=1, noise_std=l2**0.5)._targets[0].peak
    return -(peak.count * np.log(2 * np.pi * np.e * peak.misfit / peak.count) + peak.log_det) / 2


@pytest.mark.parametrize("N", [30, 600])
def test_the_gradient_matches_finite_differences_and_the_information_its_formula(rng, N):
    X, Y, F = rng.normal(size=(N, 2)), rng.normal(size=(N, 2)), rng.normal(size=(N, 2))
    rows = objective.Rows(X, Y, rng.uniform(1, 2, N), rng.uniform(0, 1, (N, 2)), F)
    kernel = 1.0 * fr.RBF([1, 1]) * fr.Periodic(1, 1) + fr.Polynomial(2)
    function = objective.Evidence(kernel, [rows], np.zeros(2, bool), np.full(2, 0.1))
    point = rng.normal(0, 0.3, 11)
    gradient, information = function.slopes(function.at(point), np.arange(11))

    def covariances(point):
        K, (priors, noises) = (
            kernel._with_values(iter(np.exp(point)))(X),
            np.exp(point[7:]).reshape(2, 2),
        )
        diagonals = (
            np.outer(noises + 0.1 * priors * K.diagonal().mean(), rows.spreads) + rows.errors.T
        )
        return np.array(
            [prior * K + np.diag(d) for prior, d in zip(priors, diagonals, strict=True)]
        )

    steps, expected = 1e-6 * np.eye(11), 0
    slopes = [(function.at(point + h).value - function.at(point - h).value) / 2e-6 for h in steps]
    assert_allclose(gradient, slopes, rtol=1e-5, atol=1e-5)
    moves = np.array([covariances(point + h) - covariances(point - h) for h in steps]) / 2e-6
    for t, inverse in enumerate(np.linalg.inv(covariances(point))):
        P = inverse - inverse @ F @ np.linalg.solve(F.T @ inverse @ F, F.T @ inverse)
        pulls = moves[:, t] @ (P @ Y[:, t])
        expected += pulls @ P @ pulls.T / 2
    assert_allclose(information, expected, rtol=1e-5, atol=1e-5)


def test_a_tiny_known_noise_does_not_hold_the_prior_down(rng):
    X = rng.uniform(-2, 2, (380, 3))[:80]
    y = (100 * (X[:, 1:] - X[:, :-1] ** 2) ** 2 + (1 - X[:, :-1]) ** 2).sum(axis=1)
    y += 0.05 * rng.normal(size=80)
    good = {"kernel": fr.RBF([7.6, 6.8, 146.0]), "noise_std": 0.05}
    least = -309.02 - 2  # by mpmath at a prior_std of 7.7e5, where float64 is a nat out
    for result in (
        fr.posterior(X, y, **good),
        fr.posterior(X, y, **good | {"kernel": fr.RBF(np.ones(3))}, learn_kernel=True),
    ):
        assert result.log_evidence > least


def test_a_cluster_with_no_noise_does_not_spoil_the_model(rng):
    X, Z = rng.random((30, 2)), rng.random((200, 2))
    X = np.r_[X, X[0] + 1e-5 * rng.normal(size=(5, 2)), X[:1]]
    result = learnt(X, np.sin(4 * X).sum(axis=1), fr.RBF(np.ones(2)), noise_std=0)
    assert np.std(result.predict(Z) - np.sin(4 * Z).sum(axis=1)) < 0.01
    assert 0 < result.noise_std < 1e-3
    assert result.report.at_bounds == ("noise_std",)
    with pytest.raises(fr.NotPositiveDefiniteError, match="noise_std="):
        learnt(X, np.arange(36.0), fr.RBF(np.ones(2)), noise_std=0)


@pytest.mark.parametrize("start", [1.0, 1.1, 30.0])
def test_a_sharp_period_is_found_from_near_it_or_far(rng, start):
    x = np.sort(rng.uniform(0, 150, 300))
    y = np.exp(-((np.sin(np.pi * x) / 0.15) ** 2)) + 0.02 * rng.normal(size=300)
    assert learnt(x, y, fr.Periodic(1.0, start)).log_evidence > evidence(
        x, y, fr.Periodic(0.3, 1), 0.01
    )


def test_a_length_scale_near_the_spacing_is_found_in_many_rows(rng):
    x = np.arange(1500) * 3600.0
    y = np.sin(2 * np.pi * x / 43200) + x / 1e6 + 0.1 * rng.normal(size=1500)
    assert learnt(x, y, fr.RBF(1.0)).log_evidence > evidence(x, y, fr.RBF(15000.0), 0.003)


def test_twin_terms_separate_and_get_amplitudes(rng):
    x = np.arange(240) / 12
    y = 0.8 * x + 0.012 * x**2 + 3 * np.sin(2 * np.pi * x) + 0.3 * rng.normal(size=240)
    result = learnt(x, y, fr.RBF(1.0) + fr.RBF(1.0))
    short, long = sorted(term.kernel.length_scale for term in result.kernel.terms)
    assert short < 1 < 10 < long
    named = fr.posterior(x, y, kernel=fr.RBF(1.0) + fr.Linear(), learn_kernel="length_scale")
    assert named.kernel.terms[1] == fr.Linear()


@pytest.mark.parametrize(
    "origin, unit, y_unit", [(2_458_000, 1, 1), (0, 1e6, 1e-6), (-50, 1e-3, 1e8)]
)
def test_the_model_depends_on_no_origin_or_unit(rng, assert_close, origin, unit, y_unit):
    x = np.sort(rng.uniform(0, 100, 80))
    y, kernel = np.sin(x / 3) + x / 20 + 0.1 * rng.normal(size=80), fr.RBF(1.0) + fr.Linear()
    plain, moved = learnt(x, y, kernel), learnt(x * unit + origin, (y + 1e3) * y_unit, kernel)
    assert_close(moved.predict(x * unit + origin) / y_unit - 1e3, plain.predict(x), 1e-4)
    assert_close(moved.noise_std / y_unit, plain.noise_std, 1e-3)


def test_fixed_and_bounded_parameters_are_kept_and_reported(rng):
    X = rng.uniform(0, 10, (80, 3))
    y = np.sin(X[:, 0]) + np.sin(X[:, 1]) + 0.1 * rng.normal(size=80)
    result = learnt(X, y, fr.RBF([fr.between(0.1, 1.0), fr.fixed(2.5), 1.0]) + fr.fixed(0.2))
    first, constant = result.kernel.terms
    assert first.kernel.length_scale[:2] == (1.0, 2.5)
    assert first.kernel.length_scale[2] > 20
    assert constant.factor == 0.2
    assert result.report.at_bounds == ("left__kernel__length_scale",)
    assert learnt(X, y, result.kernel).kernel.terms[0].kernel.length_scale[:2] == (1.0, 2.5)


def test_targets_share_a_kernel_that_is_their_joint_maximum(rng):
    x = rng.uniform(0, 10, 60)
    Y = np.c_[np.sin(x), 1e4 * np.cos(1.5 * x)] + [0.3, 100] * rng.normal(size=(60, 2))
    result = learnt(x, Y, fr.RBF(1.0), y_std=np.c_[np.full(60, 0.1), np.zeros(60)], trend="all")
    assert_allclose(result.noise_std, [0.28, 100], rtol=0.3)
    for step in 0.97, 1.03:
        kernel = fr.RBF(step * result.kernel.length_scale)
        moved = fr.posterior(
            x, Y, kernel=kernel, y_std=np.c_[np.full(60, 0.1), np.zeros(60)], trend=0
        )
        assert moved.log_evidence.sum() < result.log_evidence.sum()


def test_restarts_are_seeded_and_never_hurt(rng):
    X, y = rng.normal(size=(40, 5)), rng.normal(size=40)
    plain, more, again = (learnt(X, y, fr.RBF(np.ones(5)), restarts=n) for n in (0, 20, 20))
    assert more.kernel == again.kernel
    assert more.log_evidence >= plain.log_evidence - 0.01


def test_a_climb_that_is_cut_short_is_reported(rng, monkeypatch):
    monkeypatch.setattr(ascent, "MAX_STEPS", 1)
    X = rng.uniform(0, 10, (50, 3))
    result = fr.posterior(X, np.sin(X[:, 0]), kernel=fr.RBF(np.ones(3)), learn_kernel=True)
    assert result.report.converged is False


def test_a_linear_term_never_hurts_on_raw_columns(data_file):
    table = pd.read_csv(data_file("hitters.csv")).select_dtypes("number")
    y, smooth = table.pop("Salary"), fr.RBF(np.ones(table.shape[1]))
    assert (
        learnt(table, y, smooth + fr.Linear()).log_evidence
        > learnt(table, y, smooth).log_evidence - 0.1
    )


@pytest.mark.slow
def test_intervals_cover_on_held_out_kin40k(real_data):
    X, y = real_data("kin40k")
    result = learnt(X[:2000], y[:2000].ravel(), fr.RBF(np.ones(8)))
    low, high = result.predict_interval(X[-5000:], include_noise=True)
    assert 0.93 < np.mean((low < y[-5000:].ravel()) & (y[-5000:].ravel() < high)) < 0.97
