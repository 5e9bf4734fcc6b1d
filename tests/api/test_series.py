"""The Kalman route gives the dense route's answers, in O(N)."""

import pickle

import mpmath
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import fastridge as fr
from fastridge._plan.fallback import forced

SCALES = {"prior_std": 2.0, "noise_std": 0.2}
TWO_SCALES = fr.Matern(0.5, 0.5) + 3 * fr.Matern(4.0)


def any_kernel(rng, unit):
    def term():
        length = unit * 10 ** rng.uniform(-2, 2)
        kinds = [fr.Matern(length, nu) for nu in (0.5, 1.5, 2.5)] + [fr.Laplacian([length])]
        return 10 ** rng.uniform(-1, 1) * kinds[rng.integers(4)]

    return sum(term() for _ in range(rng.integers(1, 4))) + rng.choice([0.0, 0.5])


def any_times(rng, N):
    """Even, uneven, tied or in clusters; sorted or not; near 0 or far from it."""
    gaps = [np.ones(N), rng.exponential(size=N), rng.poisson(0.5, N), 10 ** rng.uniform(-9, 2, N)]
    unit = 10.0 ** rng.choice([-6, 0, 4])
    t = unit * (np.cumsum(gaps[rng.integers(4)]) + rng.choice([0, -5, 1.7e6]))
    return (rng.permutation(t) if rng.integers(2) else t), unit


def any_problem(seed):
    rng = np.random.default_rng(seed)
    t, unit = any_times(rng, N := rng.choice([20, 63, 64, 65, 200]))
    X, Y = (
        np.column_stack([rng.normal(size=N), t]),
        np.sin(t / unit)[:, None] + rng.normal(size=(N, 2)),
    )
    model = {"intercept": bool(rng.integers(2)), "standardize": not rng.integers(4)}
    model["kernel"] = any_kernel(rng, 0.1 if model["standardize"] else unit).on(1)
    model["trend"] = [None, 0, 1, "all"][rng.integers(4)]
    model["weights"] = rng.uniform(0.2, 2, N) * (np.arange(N) != 3) if rng.integers(2) else None
    new = np.vstack([X[:4], X[4:15] + rng.normal(size=(11, 2)) * [1, unit], X[:1] + 1e3 * unit])
    return X, Y, model, new


def assert_routes_agree(answers):
    with forced("kalman"):
        solver, found = answers()
    assert solver == "kalman"
    for (name, value), expected in zip(found.items(), answers()[1].values(), strict=True):
        assert_allclose(value, expected, 1e-8, 1e-8 * np.nanmax(np.abs(expected)), err_msg=name)


@pytest.mark.parametrize("seed", range(40))
def test_a_posterior_agrees_with_the_dense_one(seed):
    X, Y, model, new = any_problem(seed)
    model["y_std"] = abs(X[:, 0]) / 5 if seed % 2 else None

    def answers():
        result = fr.posterior(X, Y, **SCALES, **model)
        grown = pickle.loads(pickle.dumps(result.update(new[2:9], Y[:7], y_std=0.1)))
        found = {name: getattr(result, name) for name in ("log_evidence", "intercept_std")}
        for name in "predict_std", "predict_cov", "predict_std_gradient", "predict_interval":
            found[name] = getattr(result, name)(new, include_noise=True)
        found |= {"held out": grown.leave_one_out(), "grown evidence": grown.log_evidence}
        found |= {"mean": result.predict(new), "grown mean": grown.predict(new)}
        return result.report.solver, found | {"grown": grown.predict_std(new, include_noise=False)}

    assert_routes_agree(answers)


@pytest.mark.parametrize("seed", range(40))
def test_fits_paths_and_searches_agree_with_the_dense_ones(seed):
    X, Y, model, new = any_problem(seed)

    def answers():
        fit, l2s = fr.solve(X, Y, l2=[[0.1, 2.0]], **model), [3.0, 0.05]
        found = {"fit": fit.predict(new), "dual": fit.dual_coef}
        found["path"] = fr.ridge_path(X, Y, l2s, **model)[1].predict(new)
        for cv in None, 3:
            chosen = fr.ridge_cv(X, Y, l2s, cv=cv, per_target=bool(seed % 2), **model)
            found |= {(cv, n): getattr(chosen, n) for n in ("errors", "std_errors", "held_out")}
        return fit.report.solver, found

    assert_routes_agree(answers)


def series(rng, N, span=40):
    t = rng.uniform(0, span, N)
    return t, np.sin(t) + t / 9 + 0.1 * rng.normal(size=N)


@pytest.mark.parametrize(
    "hold", [np.asarray, np.float32, pd.Series, lambda t: sparse.csr_array(t[:, None])]
)
def test_the_plan_takes_the_route_unasked_and_many_rows_get_what_each_would(rng, hold):
    (t, y), new = series(rng, 600), np.float32(rng.uniform(-2, 42, 3000)).astype(float)
    result = fr.posterior(hold(t), y, kernel=TWO_SCALES, trend=0, check=True)
    assert result.report.solver == "kalman"
    for method in result.predict, result.predict_gradient:
        assert_allclose(method(new)[:9], np.concatenate([method([x]) for x in new[:9]]), atol=1e-9)


@pytest.mark.parametrize(
    "kernel", [fr.RBF(1.0), fr.Matern(1.0) * fr.Matern(2.0), fr.Matern(1.0) + fr.Linear()]
)
def test_other_kernels_stay_dense(rng, kernel):
    assert "kernel" in fr.solve(*series(rng, 600), l2=0.1, kernel=kernel).report.solver


def test_tiny_steps_keep_their_digits():
    """100,000 rows within 1e-3 length scales, as 50-digit sums of their few distinct values."""
    t = np.linspace(0, 1e-3, 20)
    values = np.sin(1 + t) + 1e-4 * np.cos(np.arange(20))
    model = {"prior_std": 1, "noise_std": 1e-2, "intercept": False}
    result = fr.posterior(t.repeat(5000), values.repeat(5000), kernel=fr.Matern(1.0), **model)
    with mpmath.workdps(50):
        s = [[abs(mpmath.mpf(a) - b) * mpmath.sqrt(5) for a in t] for b in t]
        K = mpmath.matrix([[(1 + r + r * r / 3) * mpmath.exp(-r) for r in row] for row in s])
        gain = K * (K + mpmath.eye(20) * 1e-4 / 5000) ** -1
        mean, variances = gain * mpmath.matrix(values), [(K - gain * K)[i, i] for i in range(20)]
    assert_allclose(result.predict(t), np.array(mean, float).ravel(), 1e-8)
    assert_allclose(
        result.predict_std(t, include_noise=False) ** 2, np.array(variances, float), 1e-6
    )


def test_draws_have_the_joint_covariance(rng):
    result, new = fr.posterior(*series(rng, 600), kernel=TWO_SCALES, trend=0), [3, 3, 3.1, 45, 44]
    expected = result.predict_cov(new, include_noise=False)
    sizes = np.sqrt(expected.diagonal())
    exact = result.sample(new, 5000, include_noise=False, rng=0)
    for draws, within in (exact, 0.06), (result.sample_functions(5000, rng=0)(new), 0.2):
        assert abs((np.cov(draws.T) - expected) / sizes / sizes[:, None]).max() < within
        assert abs((draws.mean(axis=0) - result.predict(new)) / sizes).max() < 0.06


@pytest.mark.parametrize("model", [{}, {"noise_std": 0.1, "trend": 0}, {"y_std": 0.05}], ids=str)
@pytest.mark.parametrize("kernel", [fr.Matern(1.0, 1.5), TWO_SCALES], ids=["one", "two"])
def test_learning_finds_as_good_an_evidence_as_the_dense_search(rng, kernel, model):
    t, y = series(rng, 120)
    model = model | {"kernel": kernel, "learn_kernel": True}
    Y = np.column_stack([y, 3 * np.sin(t) + rng.normal(size=120)])
    with forced("kalman"):
        found = fr.posterior(t, Y, **model)
    assert found.report.converged
    assert found.log_evidence.sum() > fr.posterior(t, Y, **model).log_evidence.sum() - 0.01


def test_learning_a_long_series_recovers_both_of_its_scales(rng):
    t, truth = np.sort(rng.uniform(0, 6000, 60_000)), fr.Matern(0.7, 1.5) + 4 * fr.Matern(60.0, 1.5)
    prior = fr.posterior(
        -1e6 - np.arange(600), np.zeros(600), kernel=truth, intercept=False, **SCALES
    )
    y = prior.sample(t, 1, include_noise=True, rng=1)[0]
    result = fr.posterior(t, y, kernel=fr.Matern(1.0, 1.5) + fr.Matern(1.0, 1.5), learn_kernel=True)
    lengths = sorted(term.kernel.length_scale for term in result.kernel.terms)
    assert_allclose(lengths, [0.7, 60], rtol=0.25)
    assert result.noise_std == pytest.approx(0.2, rel=0.02)
    assert result.report.converged


def test_the_default_search_finds_the_dense_penalty(rng):
    t, y = series(rng, 600)
    found = fr.ridge_cv(t, y, kernel=fr.Matern(3.0))
    with forced("sample eigh"):
        assert found.errors.min() < fr.ridge_cv(t, y, kernel=fr.Matern(3.0)).errors.min() * 1.0001


def test_with_no_noise_it_interpolates_and_refuses_a_contradiction(rng):
    t, model = np.arange(600.0), {"kernel": fr.Matern(3.0), "prior_std": 1, "noise_std": 0}
    result = fr.posterior(t, np.sin(t), **model)
    assert_allclose(result.update([5.0], np.sin([5.0])).predict(t), np.sin(t), atol=1e-9)
    assert result.predict_std(t, include_noise=False).max() < 1e-7
    with pytest.raises(fr.NotPositiveDefiniteError, match="contradicts"):
        result.update([5.0], [3.0])
    with pytest.raises(fr.NotPositiveDefiniteError, match=r"row 600\..*l2=1e-10 or more"):
        fr.solve(np.append(t, 7.0), np.sin(np.arange(601)), l2=0, kernel=fr.Matern(3.0))


def test_memory_is_linear(rng, peak_bytes):
    t, y = series(rng, 200_000, 1e4)

    def use():
        result = fr.posterior(t, y, kernel=fr.Matern(2.0), **SCALES).update([1.0], [1.0])
        result.predict_std_gradient(t, include_noise=False), result.predict_gradient(t)
        result.leave_one_out(), result.sample(t, 2, include_noise=True)

    assert peak_bytes(use) < 800 * len(t)


@pytest.mark.parametrize(
    ("D", "model", "advice"),
    [
        (1, {"kernel": fr.RBF(1.0)}, "Matern kernels and their sums are exact in O"),
        (2, {"kernel": fr.Matern(1.0)}, r"\. Use kernel=Nystrom"),
        (2, {"kernel": fr.Polynomial(2), "route": "dual"}, 'route="primal", which is exact'),
        (1, {"kernel": lambda A, B: A @ B.T}, "fewer rows, or build the kernel"),
    ],
)
@pytest.mark.parametrize(
    "call", [fr.posterior, fr.ridge_cv, lambda *a, **k: fr.solve(*a, l2=1, **k)]
)
def test_a_problem_that_is_too_large_gets_advice_that_suits_it(rng, call, D, model, advice):
    X = rng.normal(size=(1_000_000, D))
    with pytest.raises(MemoryError, match=advice):
        call(X, X[:, 0], **model)
