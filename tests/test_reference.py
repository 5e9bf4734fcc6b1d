"""The oracle against mpmath, closed forms and scikit-learn."""

from dataclasses import make_dataclass

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, sparse, stats
from sklearn.gaussian_process import kernels as sk
from sklearn.linear_model import ElasticNet

from fastridge import reference


def kernel(name, /, **fields):
    """The reference reads only a kernel's class name and fields."""
    return make_dataclass(name, fields)(**fields)


RBF = kernel("RBF", length_scale=1.5)
CUBIC = kernel("Polynomial", degree=3, gamma=0.5, coef0=2.0)
SHAPES = pytest.mark.parametrize(("N", "D"), [(30, 6), (8, 20)])


def problem(N, D, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(N, D))
    return X, X[:, :3].sum(axis=1) + rng.normal(size=N) + 3, rng.uniform(0.5, 2, N)


def exact_ridge(X, y, l2, weights):
    """The intercept, then the coefficients, from normal equations at 150 digits."""
    with mpmath.workdps(150):
        A = mpmath.matrix(np.column_stack([np.ones(len(X)), X]).tolist())
        weighted = A.T * mpmath.diag(weights.tolist())
        H = weighted * A + mpmath.diag([0, *l2.tolist()])
        return np.array([float(v) for v in mpmath.lu_solve(H, weighted * mpmath.matrix(y))])


@SHAPES
@pytest.mark.parametrize("l2", [1e-12, 1.0, 1e18])
@pytest.mark.parametrize("free", [0, 3])
def test_ridge_is_exact_despite_offsets_and_units(N, D, l2, free):
    X, y, weights = problem(N, D)
    X = (X + 1e8 * (np.arange(D) == 4)) * np.logspace(-4, 4, D)
    l2 = l2 * (np.arange(D) >= free)
    fit = reference.solve(X, y, l2=l2, weights=weights)
    assert_allclose([fit.intercept, *fit.coef], exact_ridge(X, y, l2, weights), rtol=1e-10)


@SHAPES
def test_singular_least_squares_has_minimum_norm(N, D):
    X, y, _ = problem(N, D)
    X = np.column_stack([X, 3 * X[:, 0], np.eye(2)[np.arange(N) % 2]])
    centred = X - X.mean(axis=0)
    assert_allclose(reference.solve(X, y).coef, np.linalg.pinv(centred, 1e-12) @ y, atol=1e-12)


def test_units_never_drop_a_feature_beside_a_repeated_one():
    X, y, _ = problem(30, 5)
    scaled = (X * np.logspace(-8, 8, 5))[:, [0, 1, 2, 3, 4, 4]]
    fit = reference.solve(scaled, y)
    assert_allclose(fit.predict(scaled), reference.solve(X, y).predict(X), rtol=1e-11)
    assert_allclose(fit.coef[4], fit.coef[5])


@SHAPES
@pytest.mark.parametrize("model", [{}, {"l2": 1}, {"l1": 1}, {"positive": True}])
def test_constant_column_gets_exactly_zero(N, D, model):
    X, y, weights = problem(N, D)
    X[:, 1], X[0, 1], weights[0] = 0.1, 7, 0
    assert reference.solve(X, y, weights=weights, standardize=True, **model).coef[1] == 0


@pytest.mark.parametrize("model", [{}, {"l1": 2}, {"kernel": RBF}, {"kernel": CUBIC}])
def test_integer_weights_repeat_rows(model):
    X, y, _ = problem(30, 2)
    counts = np.arange(30) % 3
    model = {"l2": 0.3, "standardize": True, **model}
    weighted = reference.solve(sparse.csr_array(X), y, weights=counts, **model)
    repeated = reference.solve(X.repeat(counts, axis=0), y.repeat(counts), **model)
    assert_allclose(weighted.predict(X), repeated.predict(X), rtol=1e-11)


@pytest.mark.parametrize("model", [{}, {"l1": 2}, {"kernel": RBF}, {"kernel": CUBIC}])
def test_targets_are_independent(model):
    X, y, _ = problem(30, 2)
    both = reference.solve(X, np.column_stack([y, y**2]), l2=[[0.1, 5]], **model)
    assert_allclose(both.predict(X)[:, 1], reference.solve(X, y**2, l2=5, **model).predict(X))
    assert both.predict(X[0]).shape == (1, 2)


@SHAPES
@pytest.mark.parametrize("positive", [False, True])
def test_elastic_net_matches_scikit_learn(N, D, positive):
    X, y, _ = problem(N, D)
    peer = ElasticNet(0.1, l1_ratio=0.7, positive=positive, tol=1e-14, max_iter=10**5).fit(X, y)
    fit = reference.solve(X, y, l1=2 * N * 0.07, l2=N * 0.03, positive=positive)
    assert_allclose([fit.intercept, *fit.coef], [peer.intercept_, *peer.coef_], atol=1e-9)


@pytest.mark.parametrize("seed", range(60))
def test_lasso_is_optimal_with_dependent_and_free_columns(seed):
    rng = np.random.default_rng(seed)
    N, D, positive = rng.integers(2, 25), rng.integers(3, 50), seed % 3 == 0
    X, y, _ = problem(N, D, seed)
    X = np.column_stack([X, X[:, :2], X[:, 0] + X[:, 1]]).round(seed % 4)
    l1 = 10 ** rng.uniform(-4, 1) * (rng.random(D + 3) > 0.1)
    l2 = (seed % 2) * (rng.random(D + 3) > 0.5)
    fit = reference.solve(X, y, l1=l1, l2=l2, positive=positive)
    pull = 2 * (X.T @ (y - fit.predict(X)) - l2 * fit.coef)
    active = fit.coef != 0
    assert_allclose(pull[active], (l1 * np.sign(fit.coef))[active], atol=1e-9)
    assert ((pull if positive else abs(pull)) <= l1 + 1e-9).all()
    assert not positive or (fit.coef >= 0).all()


def test_positive_without_a_penalty_is_nnls():
    X, y, _ = problem(30, 10)
    fit = reference.solve(X, y, positive=True, intercept=False)
    assert_allclose(fit.coef, optimize.nnls(X, y)[0], atol=1e-12)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (kernel("RBF", length_scale=(2.0,)), sk.RBF(2.0)),
        *[(kernel("Matern", length_scale=2, nu=nu), sk.Matern(2, nu=nu)) for nu in (0.5, 1.5, 2.5)],
        (kernel("RationalQuadratic", length_scale=2, alpha=3), sk.RationalQuadratic(2, 3)),
        (kernel("Periodic", length_scale=2, period=0.7), sk.ExpSineSquared(2, 0.7)),
        (kernel("Sum", left=RBF, right=kernel("Linear")), sk.RBF(1.5) + sk.DotProduct(0)),
        (kernel("Product", left=RBF, right=CUBIC), sk.RBF(1.5) * sk.DotProduct(2) ** 3 * 0.125),
        (kernel("Scaled", kernel=lambda X, Z: X @ Z.T, factor=3), 3 * sk.DotProduct(0)),
    ],
)
def test_gram_matches_scikit_learn(ours, theirs):
    X = problem(12, 1)[0]
    assert_allclose(reference.gram(ours, X, X[:5]), theirs(X, X[:5]), rtol=1e-12)


def test_gram_keeps_close_points_far_from_zero():
    t = np.arange(10.0)
    assert (reference.gram(RBF, t + 1.7e9) == reference.gram(RBF, t)).all()


@pytest.mark.parametrize("k", [RBF, CUBIC, kernel("Linear"), "precomputed"])
def test_kernel_ridge_solves_the_bordered_system(k, monkeypatch):
    monkeypatch.setattr(reference._arrays, "_BLOCK", 7)
    X, y, weights = problem(30, 2)
    X = reference.gram(RBF, X) if k == "precomputed" else X
    fit = reference.solve(X, y, l2=0.2, kernel=k, weights=weights)
    assert_allclose(reference.gram(k, X) @ fit.dual_coef + fit.intercept, fit.predict(X))
    assert_allclose(fit.predict(X) + 0.2 * fit.dual_coef / weights, y)
    assert abs(fit.dual_coef.sum()) < 1e-11


def test_nystrom_on_every_row_is_the_exact_process():
    X, y, _ = problem(20, 3)
    exact, low_rank = (
        reference.posterior(X, y, prior_std=2, noise_std=0.5, kernel=k)
        for k in (RBF, kernel("Nystrom", kernel=RBF, centers=np.vstack([X, X[:2]]), seed=0))
    )
    assert_allclose(low_rank.predict(2 * X), exact.predict(2 * X))
    assert_allclose(*(p.predict_cov(2 * X, include_noise=False) for p in (low_rank, exact)))


@SHAPES
def test_linear_posterior_matches_the_precision_matrix(N, D):
    X, y, weights = problem(N, D)
    std, mean = np.r_[np.inf, np.inf, np.linspace(0.5, 2, D - 2)], np.linspace(-1, 1, D)
    post = reference.posterior(X, y, prior_std=std, prior_mean=mean, noise_std=0.7, weights=weights)
    A, noise = np.column_stack([np.ones(N), X]), 0.7 / np.sqrt(weights)
    cov = np.linalg.inv((A.T / noise**2) @ A + np.diag(np.r_[0, std**-2]))
    w = cov @ (A.T @ (y / noise**2) + np.r_[0, mean / std**2])
    assert_allclose([post.intercept, *post.coef], w)
    assert_allclose(post.covariance(), cov[1:, 1:], atol=1e-12)
    assert_allclose(post.coef_std**2, np.diag(cov)[1:])
    assert_allclose(post.predict_std(X, include_noise=True) ** 2, np.diag(A @ cov @ A.T) + 0.49)
    joint = stats.norm(A @ w, noise).logpdf(y).sum()
    joint += stats.norm(mean[2:], std[2:]).logpdf(w[3:]).sum()
    assert_allclose(post.log_evidence, joint - stats.multivariate_normal(w, cov).logpdf(w))


@SHAPES
@pytest.mark.parametrize("intercept", [False, True])
def test_process_with_a_dot_product_is_the_linear_posterior(N, D, intercept):
    X, y, weights = problem(N, D)
    model = {"prior_std": 2, "noise_std": 0.5, "weights": weights, "intercept": intercept}
    linear = reference.posterior(X, y, standardize=True, **model)
    process = reference.posterior(X, y, standardize=True, kernel=lambda X, Z: X @ Z.T, **model)
    assert_allclose(process.log_evidence, linear.log_evidence)
    assert_allclose(process.predict(X + 1), linear.predict(X + 1))
    assert_allclose(*(p.predict_cov(X + 1, include_noise=False) for p in (process, linear)))
