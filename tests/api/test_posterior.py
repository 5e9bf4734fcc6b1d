"""Bayesian linear regression and Gaussian processes."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import fastridge as fr
from fastridge import reference
from fastridge._plan.fallback import forced

SCALES = {"prior_std": 1.5, "noise_std": 0.4}
MODELS = {
    "primal": {"route": "primal"},
    "dual": {"route": "dual"},
    "Linear": {"kernel": fr.Linear(), "route": "dual"},
    "Matern": {"kernel": fr.Matern(4.0)},
    "quadratic primal": {"kernel": fr.Polynomial(2, 0.2), "route": "primal"},
    "quadratic dual": {"kernel": fr.Polynomial(2, 0.2), "route": "dual"},
    "function": {"kernel": lambda A, B: np.exp(A @ B.T / 30)},
}
EACH_MODEL = pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
ROUTES = pytest.mark.parametrize("route", ["primal", "dual"])


@pytest.fixture
def assert_same(assert_close):
    def check(found, expected, X, tolerance=1e-9):
        assert_close(found.predict(X), expected.predict(X), tolerance)
        assert_close(found.log_evidence, expected.log_evidence, tolerance)
        for name in "predict_std", "predict_cov":
            for noisy in True, False:
                pair = (getattr(p, name)(X, include_noise=noisy) for p in (found, expected))
                assert_close(*pair, tolerance)

    return check


@pytest.fixture
def wave(rng):
    """A noisy sine of the first of two features."""
    X = rng.uniform(0, 10, (80, 2))
    return X, np.sin(X[:, 0]) + 0.1 * rng.normal(size=80)


@EACH_MODEL
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("standardize", [True, False])
def test_it_is_the_references(
    tall_or_wide, assert_same, assert_close, model, intercept, standardize
):
    X, y, weights = tall_or_wide
    weights[2], kernel = 0, model.get("kernel")
    options = {"weights": weights, "intercept": intercept, "standardize": standardize}
    found = fr.posterior(X + 1, y, **SCALES, **model, **options)
    assert_same(found, reference.posterior(X + 1, y, kernel=kernel, **SCALES, **options), X)
    fit = fr.solve(X + 1, y, l2=fr.l2_from_prior(**SCALES), **model, **options)
    assert_close(found.predict(X), fit.predict(X))
    assert found.route == fit.route
    assert (found.coef is found.coef_std is found.covariance() is None) == (kernel is not None)


@ROUTES
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize("flat", [0, 2])
def test_a_prior_for_each_feature_is_the_references(
    tall_or_wide, rng, assert_same, assert_close, route, intercept, standardize, flat
):
    X, y, weights = tall_or_wide
    mean, spread = rng.normal(size=X.shape[1]), rng.uniform(0.1, 3, X.shape[1])
    spread[:flat] = np.inf
    model = {"prior_mean": mean, "prior_std": spread, "noise_std": 0.4, "weights": weights}
    model |= {"intercept": intercept, "standardize": standardize}
    found = fr.posterior(3 * X + 1, y, route=route, **model)
    expected = reference.posterior(3 * X + 1, y, **model)
    assert_same(found, expected, X)
    assert_close(found.coef, expected.coef)
    assert_close(found.coef_std, expected.coef_std)
    assert_close(found.covariance(), expected.covariance())


def test_the_evidence_is_the_density_of_y(problem):
    X, y, weights = problem(15, 3)
    covariance = 1.5**2 * X @ X.T + np.diag(0.4**2 / weights)
    result = fr.posterior(X, y, prior_mean=2, weights=weights, intercept=False, **SCALES)
    density = stats.multivariate_normal(2 * X.sum(axis=1), covariance).logpdf(y)
    assert result.log_evidence == pytest.approx(density, rel=1e-11)


def test_priors_convert_to_penalties():
    assert_array_equal(fr.l2_from_prior([0.5, 4, np.inf], 2), [16, 0.25, 0])
    assert_array_equal(fr.l1_from_prior([0.5, 4, np.inf], 2), [16, 2, 0])
    assert isinstance(fr.l2_from_prior(1, 1), float)


@EACH_MODEL
@pytest.mark.parametrize("given", [{}, {"noise_std": 0.4}, {"prior_std": 1.5}], ids=str)
def test_learnt_scales_maximise_the_evidence(problem, assert_same, model, given):
    X, y, weights = problem(40, 4)
    model = model | {"weights": weights}
    learnt = fr.posterior(X, y, **given, **model)
    scales = {name: getattr(learnt, name) for name in SCALES}
    assert scales | given == scales
    assert_same(fr.posterior(X, y, **scales, **model), learnt._held(0), X)
    for name in scales.keys() - given.keys():
        for step in 0.01, 0.99, 1.01, 100:
            moved = fr.posterior(X, y, **scales | {name: scales[name] * step}, **model)
            assert moved.log_evidence < learnt.log_evidence


@pytest.mark.parametrize("given", [{}, {"noise_std": 0.1}, {"prior_std": 1.5}], ids=str)
def test_ascent_finds_the_scales_that_the_spectrum_does(wave, given):
    expected = fr.posterior(*wave, kernel=fr.RBF([2.0, 30.0]), **given)
    with forced("ascent"):
        found = fr.posterior(*wave, kernel=fr.RBF([2.0, 30.0]), **given)
    assert found.log_evidence == pytest.approx(expected.log_evidence, abs=1e-4)


@pytest.mark.parametrize("given", [{}, {"noise_std": 0.1}, {"prior_std": 1.5}, SCALES], ids=str)
@pytest.mark.parametrize("intercept", [True, False])
def test_a_learnt_kernel_is_a_maximum_that_can_be_passed_back(wave, assert_same, given, intercept):
    X, y = wave
    model = {"intercept": intercept, "weights": np.linspace(0.5, 2, 80)}
    learnt = fr.posterior(X, y, kernel=fr.RBF([1.0, 1.0]), learn_kernel=True, **given, **model)
    (used, idle), model = (
        learnt.kernel.length_scale,
        model | {s: getattr(learnt, s) for s in SCALES},
    )
    assert 1 < used < 4 < 20 < idle
    assert_same(fr.posterior(X, y, kernel=learnt.kernel, **model), learnt._held(0), X)
    for step in 0.98, 1.02:
        moved = fr.posterior(X, y, kernel=fr.RBF([used * step, idle]), **model)
        assert moved.log_evidence < learnt.log_evidence


def test_only_the_named_parameters_are_learnt(wave):
    start = 0.3 * fr.Periodic(1.1, 6.0)
    kernel = fr.posterior(wave[0][:, 0], wave[1], kernel=start, learn_kernel=["period"]).kernel
    assert (kernel.factor, kernel.kernel.length_scale) == (0.3, 1.1)
    assert kernel.kernel.period == pytest.approx(2 * np.pi, rel=0.02)


@pytest.mark.parametrize(("a", "b"), [(1e6, 1), (1e-6, 1), (1, 1e6), (1, 1e-6)])
@pytest.mark.parametrize(
    ("model", "tolerance"),
    [
        (lambda scale: {"route": "primal"}, 1e-6),
        (lambda scale: {"route": "dual"}, 1e-6),
        (lambda scale: {"kernel": fr.RBF(3.0 * scale)}, 1e-6),
        (lambda scale: {"kernel": fr.RBF(3.0 * scale), "learn_kernel": True}, 1e-6),
        (lambda scale: {"kernel": fr.RBF(1.0), "learn_kernel": True}, 1e-3),
    ],
)
def test_what_is_learnt_is_free_of_units(wave, assert_close, model, tolerance, a, b):
    X, y = wave[0], wave[1] + 0.2 * wave[0][:, 1]
    plain, scaled = fr.posterior(X, y, **model(1)), fr.posterior(a * X, b * y, **model(a))
    assert_close(scaled.predict(a * X) / b, plain.predict(X), tolerance)
    assert_close(scaled.noise_std / b, plain.noise_std, tolerance)


@pytest.mark.parametrize(
    "model", [{"route": "primal"}, {"route": "dual"}, {"kernel": fr.RBF(2.0)}], ids=str
)
def test_intervals_cover_95_percent_of_draws_from_the_prior(rng, model, record_property):
    trials, covered = 1000, np.zeros(2)
    for _ in range(trials):
        X = rng.normal(size=(9, 4))
        K = model.get("kernel", fr.Linear())(X) + 1e-12 * np.eye(9)
        f = 50 + 1.5 * np.linalg.cholesky(K) @ rng.normal(size=9)
        y = f + 0.4 * rng.normal(size=9)
        result = fr.posterior(X[1:], y[1:], **SCALES, **model)
        spreads = [result.predict_std(X[0], include_noise=noisy)[0] for noisy in (False, True)]
        covered += np.abs([f[0], y[0]] - result.predict(X[0])) < 1.96 * np.array(spreads)
    record_property("coverage", (covered / trials).tolist())
    assert_allclose(covered / trials, 0.95, atol=3 * np.sqrt(0.95 * 0.05 / trials))


@EACH_MODEL
@pytest.mark.parametrize("noisy", [True, False])
def test_samples_have_the_predicted_mean_and_covariance(problem, assert_close, model, noisy):
    X, y, _ = problem(20, 3)
    result, rows = fr.posterior(X, y, **SCALES, **model), X[[0, 1, 2, 2]] + 0.5
    draws = result.sample(rows, 40_000, include_noise=noisy, rng=1)
    errors = (draws.mean(axis=0) - result.predict(rows)) / draws.std(axis=0)
    assert np.abs(errors).max() < 4 / 200
    assert_close(np.cov(draws.T), result.predict_cov(rows, include_noise=noisy), 0.03)
    assert_array_equal(draws, result.sample(rows, 40_000, include_noise=noisy, rng=1))
    with pytest.raises(TypeError, match="include_noise"):
        result.predict_std(rows)


@EACH_MODEL
def test_a_rows_variance_is_the_same_alone_or_in_a_batch(problem, model):
    X, y, _ = problem(50, 8)
    result, batch = fr.posterior(X, y, **SCALES, **model), np.vstack([X + 0.1] * 4 + [3 * X])
    alone, among = (result.predict_std(rows, include_noise=False) for rows in (batch[17], batch))
    assert_allclose(alone, among[17], rtol=1e-11)


@pytest.mark.parametrize("kernel", [None, fr.RBF(1.0), fr.Nystrom(fr.RBF(1.0), 100)], ids=repr)
def test_variances_of_many_rows_need_bounded_memory_and_are_not_negative(rng, peak_bytes, kernel):
    x = rng.uniform(0, 5, 200)
    result = fr.posterior(x, np.sin(x), kernel=kernel, prior_std=1, noise_std=1e-5)
    rows = np.concatenate([x, rng.uniform(0, 5, 150_000)])
    found = []
    peak = peak_bytes(lambda: found.append(result.predict_std(rows, include_noise=False)))
    assert peak < 1.5e8  # the matrix of test rows against training rows is 2.4e8
    assert found[0].min() >= 0
    assert found[0].max() < 1e-4


@ROUTES
def test_a_line_is_surest_at_the_mean_of_x(rng, route):
    x, grid = np.linspace(80, 100, 21), np.linspace(0, 180, 181)
    result = fr.posterior(x, 2 * x + rng.normal(size=21), route=route, **SCALES)
    variances = result.predict_std(grid, include_noise=True) ** 2
    assert grid[variances.argmin()] == 90
    assert variances.min() == pytest.approx(0.4**2 * (1 + 1 / 21), rel=1e-10)


@ROUTES
def test_directions_that_the_data_never_saw_keep_their_prior(problem, route):
    X, y, _ = problem(10, 30)
    unseen = np.linalg.svd(X)[2][10:]
    result = fr.posterior(X, y, intercept=False, route=route, **SCALES)
    assert_allclose(result.predict_std(unseen, include_noise=False), 1.5, rtol=1e-11)
    assert_allclose(unseen @ result.covariance() @ unseen.T, 1.5**2 * np.eye(20), atol=1e-11)


def test_a_wide_posterior_forms_no_square_of_its_features(problem, peak_bytes):
    X, y, _ = problem(20, 20_000)
    assert peak_bytes(lambda: fr.posterior(X, y).coef_std) < 10 * X.nbytes


@pytest.mark.parametrize("route", ["auto", "primal", "dual"])
def test_a_low_rank_kernel_with_tiny_noise_has_its_features_variances(rng, route):
    x, grid, kernel = rng.uniform(-1, 1, 10), np.linspace(-2, 2, 50), fr.Polynomial(2)
    model = {"y": x**2, "prior_std": 1, "noise_std": 1e-5, "intercept": False}
    found = fr.posterior(x, kernel=kernel, route=route, **model)
    expected = reference.posterior(kernel.features(x), **model)
    assert_allclose(
        found.predict_std(grid, include_noise=False),
        expected.predict_std(kernel.features(grid), include_noise=False),
        rtol=1e-8,
    )


@pytest.mark.parametrize("kernel", [None, fr.Matern(4.0), fr.Polynomial(2)], ids=repr)
@pytest.mark.parametrize("prior_std", [None, 2.0])
@pytest.mark.parametrize("standardize", [True, False])
def test_no_noise_interpolates(problem, kernel, prior_std, standardize):
    X, y, _ = problem(8, 12)
    model = {"kernel": kernel, "prior_std": prior_std, "standardize": standardize}
    result = fr.posterior(X, y, noise_std=0, check=True, **model)
    assert_allclose(result.predict(X), y, rtol=1e-10)
    assert result.predict_std(X, include_noise=True).max() < 1e-6 * result.prior_std
    assert result.predict_std(X + 1, include_noise=True).min() > 0.1 * result.prior_std


@EACH_MODEL
@pytest.mark.parametrize("prior_std", [None, 1e-3, 1e3])
def test_singular_interpolation_suggests_a_noise_that_works(problem, model, prior_std):
    X, y, _ = problem(10, 3)
    X[5], y[5] = X[0], y[0]
    with pytest.raises(fr.NotPositiveDefiniteError, match="noise_std=") as caught:
        fr.posterior(X, y, noise_std=0, prior_std=prior_std, **model)
    enough = float(str(caught.value).split("noise_std=")[1].split()[0])
    result = fr.posterior(X, y, noise_std=enough, prior_std=prior_std, **model)
    assert np.isfinite(result.predict_std(X, include_noise=False)).all()


@ROUTES
def test_a_flat_prior_on_dependent_columns_is_refused(tall_or_wide, route):
    X, y, _ = tall_or_wide
    spread = np.where(np.arange(X.shape[1]) < 2, np.inf, 1)
    for column in X[:, 0], 0.1:
        X[:, 1] = column
        with pytest.raises(ValueError, match="improper"):
            fr.posterior(X, y, prior_std=spread, noise_std=1, route=route)


@EACH_MODEL
def test_nothing_to_learn_gives_the_mean(problem, model):
    X, y, _ = problem(12, 3)
    constant = fr.posterior(X, 0 * y + 7, **model)
    assert_allclose(constant.predict(X), 7)
    assert constant.predict_std(X, include_noise=True).max() < 1e-9
    blind = fr.posterior(0 * X + 7, y, **model)
    assert_allclose(blind.predict(X), y.mean())
    assert blind.noise_std == pytest.approx(y.std(ddof=1))


def test_a_noiseless_line_is_learnt_as_noiseless(problem, assert_close):
    X, _, _ = problem(30, 3)
    result = fr.posterior(X, X @ [1, 2, 3] + 4)
    assert_close(result.coef, [1, 2, 3])
    assert result.noise_std < 1e-5


@ROUTES
def test_an_offset_does_not_disturb_a_prior_mean(tall_or_wide, assert_close, route):
    X, y, _ = tall_or_wide
    found = fr.posterior(X + 1e9, y, prior_mean=0.7, route=route, **SCALES)
    expected = reference.posterior(X + 1e9, y, prior_mean=0.7, **SCALES)
    assert_close(found.coef, expected.coef)
    assert_close(found.intercept, expected.intercept)


def test_a_variance_that_overflows_is_refused(problem):
    X, y, _ = problem(12, 3)
    with pytest.raises(ValueError, match="variances for X overflow"):
        fr.posterior(X, y, kernel=fr.Polynomial()).predict_std(X * 1e120, include_noise=True)


@pytest.mark.parametrize("given", [{}, {"noise_std": 0.4}, {"prior_std": 1.5}], ids=str)
@pytest.mark.parametrize("standardize", [True, False])
def test_many_features_learn_the_same_scales_on_both_routes(
    problem, assert_same, given, standardize
):
    X, y, weights = problem(300, 210)
    model = given | {"weights": weights, "standardize": standardize}
    primal, dual = (fr.posterior(X + 1, y, route=route, **model) for route in ("primal", "dual"))
    assert_same(primal, dual, X[:9], 1e-6)


@pytest.mark.parametrize("kernel", [None, fr.Linear(), fr.Polynomial(2)], ids=repr)
def test_no_noise_does_not_override_the_route(problem, kernel):
    X, y, _ = problem(8, 12)
    assert fr.posterior(X, y, noise_std=0, kernel=kernel, route="dual").route == "dual"
    with pytest.raises(fr.NotPositiveDefiniteError, match='Only route="dual" can interpolate'):
        fr.posterior(X, y, noise_std=0, kernel=kernel, route="primal")


@pytest.mark.parametrize("kernel", [None, fr.Polynomial(2), fr.RBF(3.0)], ids=repr)
@pytest.mark.parametrize("N", [10, 100])
def test_a_check_changes_neither_the_route_nor_the_answer(problem, kernel, N):
    X, y, _ = problem(N, 12)
    plain, checked = (fr.posterior(X, y, kernel=kernel, check=check) for check in (False, True))
    assert (checked.route, checked.report.method) == (plain.route, plain.report.method)
    assert (checked.predict(X) == plain.predict(X)).all()
