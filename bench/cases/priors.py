"""Priors with structure: learnt priors, group sparsity, bounds and the Laplace posterior."""

import time
from functools import cache

import numpy as np
from scipy import optimize
from sklearn.linear_model import ARDRegression

import fastridge as fr
from bench import data, oracles, remote, tables
from bench.cases.lasso import GAP, THRESHOLDS
from bench.timing import Case, Entry, Timed, distance, library


def _banded(N, D, targets=(), scales=(1.0, 0.3, 0.03)):
    """Training rows, groups, and the held-out error of coefficients over that of the true ones."""
    rng, groups = np.random.default_rng(0), np.arange(D) * len(scales) // D
    stds = np.array([rng.permutation(scales)[groups] for _ in range(max(targets, default=1))])
    W = (rng.standard_normal(stds.shape) * stds * (len(scales) / D) ** 0.5).T.reshape(D, *targets)
    X = rng.standard_normal((N, D))
    y = X @ W + rng.standard_normal((N, *targets))
    return (
        X - X.mean(axis=0),
        y - y.mean(axis=0),
        groups,
        lambda V: 1 + np.mean(np.sum((V.reshape(W.shape) - W) ** 2, axis=0)),
    )


def _himalaya(X, y, groups, draws):
    def run(m):
        sizes = np.bincount(groups)
        search = {"n_iter": draws, "alphas": np.logspace(-1, 6, 15), "progress_bar": False}
        parts, Y = np.split(X, sizes.cumsum()[:-1], axis=1), y.reshape(len(y), -1)
        if len(X) > X.shape[1]:
            return (
                m.ridge.GroupRidgeCV("input", solver_params=search, random_state=0)
                .fit(parts, Y)
                .coef_
            )
        model = m.kernel_ridge.MultipleKernelRidgeCV(
            "precomputed", solver_params=search, random_state=0
        )
        model.fit(np.array([part @ part.T for part in parts]), Y)
        return np.exp(model.deltas_)[groups] * (X.T @ model.dual_coef_)

    return library("himalaya", run, loose=True)


def learnt_groups(N, D, targets=(), by_cv=False, draws=None):
    """Ours has to predict within 1% as well as the peer."""
    X, y, groups, error = _banded(N, D, targets)

    def ours():
        if by_cv:
            return fr.ridge_cv(X, y, feature_groups=groups, per_target=True).fit.coef
        return fr.posterior(X, y, feature_groups=groups).coef

    mgcv = remote.GLMNET.entry("reml", {"X": X, "y": y, "groups": groups}, loose=True)
    peers = {"himalaya": _himalaya(X, y, groups, draws)} if draws else {"mgcv": mgcv}
    return Case(ours, peers, error, np.inf, error_name="test error over the noise's")


def relevance(N, D):
    X, y, _, error = _banded(N, D, scales=(1.0, *[0.0] * 9))
    peers = {"scikit-learn": Entry(lambda: ARDRegression().fit(X, y).coef_, loose=True)}
    return Case(
        lambda: fr.posterior(X, y, feature_groups="each").coef,
        peers,
        error,
        np.inf,
        error_name="test error over the noise's",
    )


def _path(X, Y, groups, end, peers):
    Y, joint = Y.reshape(len(Y), -1), Y.ndim > 1
    X, Y = np.asfortranarray(data.standardised(X, Y)[0]), (Y - Y.mean(axis=0)) / Y.std()
    model = {"feature_groups": groups, "joint_targets": joint}
    l1s = fr.lasso_path(X, Y, 1, **model).penalties * np.geomspace(1, end, 100)
    arrays = {"X": X, "y": Y if joint else Y[:, 0], "alphas": l1s / (2 * len(Y)), "groups": groups}

    def gap(coefs):
        return max(
            oracles.block_gap(X, Y, W.reshape(X.shape[1], -1), groups, l1)
            for W, l1 in zip(coefs, l1s, strict=False)
        )

    return Case(
        lambda: fr.lasso_path(X, Y, l1s, **model).coefs, peers(arrays), gap, GAP, error_name="gap"
    )


def group_path(N, D, size=10):
    X, rng = data.linear(N, D, correlation=0.6)[0], np.random.default_rng(1)
    groups = np.arange(D) // size
    signal = X @ (rng.standard_normal(D) * np.isin(groups, rng.choice(D // size, 10)))
    y = signal + signal.std() / 3 * rng.standard_normal(N)
    return _path(X, y, groups, 1 / 20, lambda arrays: {"adelie": _adelie(arrays, 1e-13)})


def _adelie(arrays, tol):
    return remote.ADELIE.entry("adelie_groups", arrays | {"fixed_tol": tol}, loose=True)


def spline_path(N, count, size=6):
    Z, y = data.smooth(N, count)
    X = np.hstack([tables.splines(x, size) for x in Z.T])
    return _path(
        X,
        y,
        np.arange(count).repeat(size),
        1e-3,
        lambda arrays: {"adelie default": _adelie(arrays, 0)},
    )


def multi_task_path(N, D, T):
    X, Y = data.linear(N, D, T, 0.6)
    return _path(
        X,
        Y,
        np.arange(D),
        1 / 20,
        lambda arrays: {
            "glmnet": remote.GLMNET.entry(
                "multi_task", arrays, tolerances=THRESHOLDS[4:5], loose=True
            )
        },
    )


def bounded(N, D):
    X, y = data.standardised(*data.linear(N, D, correlation=0.6))
    truth = optimize.lsq_linear(
        np.linalg.qr(X, "r"), np.linalg.qr(np.c_[X, y], "r")[:-1, -1], (-0.02, 0.05), "bvls"
    ).x
    arrays = {"X": X, "y": y, "alphas": np.zeros(1), "limits": [-0.02, 0.05]}
    peers = {"glmnet": remote.GLMNET.entry("bounded", arrays, tolerances=THRESHOLDS)}
    return Case(
        lambda: fr.solve(X, y, bounds=(-0.02, 0.05)).coef,
        peers,
        lambda w: distance(w.ravel(), truth),
        1e-4,
    )


def laplace(quadratic, rate=0.24):
    """The time is for 1,000 effective draws of the coefficient that has the fewest."""
    X, y = data.real("diabetes_lars")
    if quadratic:
        X = np.delete(tables.products(X, 2), 20, axis=1)  # the square of sex, which has two values
        X = (X - X.mean(axis=0)) / (X.std(axis=0) * len(X) ** 0.5)
    truth = fr.laplace_posterior(X, y, rate=rate, draws=20_000, rng=1)

    def ours():
        start = time.perf_counter()
        found = fr.laplace_posterior(X, y, rate=rate, rng=0)
        return Timed((time.perf_counter() - start) * 1000 / found.ess.min(), found.coef)

    @cache
    def sampler(numpyro):
        from numpyro import distributions, infer

        numpyro.enable_x64()

        def model():
            noise = np.e ** numpyro.sample("log_noise", distributions.Normal(4, 10))
            w = numpyro.sample("w", distributions.Laplace(0, noise / rate).expand([X.shape[1]]))
            numpyro.sample("y", distributions.Normal(X @ w, noise), obs=y - y.mean())

        return infer.MCMC(infer.NUTS(model), num_warmup=500, num_samples=16_000, progress_bar=False)

    def by_numpyro(numpyro):
        """After its warm-up and its compiling."""
        import jax

        if (chain := sampler(numpyro)).post_warmup_state is None:
            chain.warmup(jax.random.key(0))
            chain.run(jax.random.key(1))
        start = time.perf_counter()
        chain.run(jax.random.key(2))
        W = np.asarray(chain.get_samples()["w"])
        seconds = time.perf_counter() - start
        return Timed(
            seconds * 1000 / numpyro.diagnostics.effective_sample_size(W[None]).min(),
            W.mean(axis=0),
        )

    peers = {"NumPyro": library("numpyro", by_numpyro)}
    return Case(ours, peers, lambda w: np.max(abs(w - truth.coef) / truth.coef_std), 0.1)
