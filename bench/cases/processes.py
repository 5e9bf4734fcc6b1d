"""Gaussian processes in a loop and on long data, and the kernels of chemistry."""

import time
from functools import cache, partial

import numpy as np
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import Matern
from sklearn.metrics.pairwise import laplacian_kernel

import fastridge as fr
from bench import data
from bench.cases.kernels import length_scale
from bench.timing import Case, Timed, distance, library

NOISE = 0.1


def _posterior(X, y):
    kernel = fr.Matern(length_scale(X))
    return fr.posterior(X, y, kernel=kernel, prior_std=1, noise_std=NOISE, intercept=False)


def _by_sklearn(X, y, at):
    model = GaussianProcessRegressor(Matern(length_scale(X), nu=2.5), alpha=NOISE**2)
    return np.ravel(model.set_params(optimizer=None).fit(X, y).predict(at, return_std=True))


def add_row(X, y, steps=50):
    """Each call adds the next of the last rows, as a loop does, and is checked by a refit."""
    start, at, state = _posterior(X[:-steps], y[:-steps]), X[:1] + 0.3, {}

    def ours():
        result, n = state.pop("last", (start, len(y) - steps))
        result = result.update(X[n], y[n])
        if n + 1 < len(y):
            state["last"] = result, n + 1
        return n + 1, [result.predict(at)[0], result.predict_std(at, include_noise=False)[0]]

    def error(answer):
        n, found = answer
        return distance(found, _by_sklearn(X[:n], y[:n], at))

    n = len(y) - steps // 2
    return Case(ours, {"scikit-learn": lambda: (n, _by_sklearn(X[:n], y[:n], at))}, error)


def gradients(X, y):
    result, at = _posterior(X, y), X[:1] + 0.3
    steps = 1e-5 * np.eye(X.shape[1])
    values = _by_sklearn(X, y, np.r_[at, at + steps, at - steps]).reshape(2, -1)
    above, below = np.hsplit(values[:, 1:], 2)
    truth = np.c_[values[:, 0], (above - below) / 2e-5].ravel()

    def ours():
        mean, std = result.predict(at), result.predict_std(at, include_noise=False)
        slopes = result.predict_std_gradient(at, include_noise=False)
        return mean, result.predict_gradient(at), std, slopes

    @cache
    def model(gpytorch):
        import torch

        class Process(gpytorch.models.ExactGP):
            def forward(self, x):
                mean = torch.zeros(len(x), dtype=x.dtype)
                return gpytorch.distributions.MultivariateNormal(mean, self.kernel(x))

        found = Process(torch.tensor(X), torch.tensor(y), gpytorch.likelihoods.GaussianLikelihood())
        found.kernel = gpytorch.kernels.MaternKernel()
        found.double()
        found.kernel.lengthscale = torch.tensor(length_scale(X), dtype=torch.float64)
        found.likelihood.noise = torch.tensor(NOISE**2, dtype=torch.float64)
        return found.eval().requires_grad_(False)

    def by_gpytorch(gpytorch):
        import torch

        x = torch.tensor(at, requires_grad=True)
        with gpytorch.settings.fast_pred_var(), gpytorch.settings.max_cholesky_size(len(X) + 1):
            found = model(gpytorch)(x)
            parts = found.mean, found.stddev
        pairs = ((v, *torch.autograd.grad(v, x, retain_graph=True)) for v in parts)
        return [value.detach().numpy() for pair in pairs for value in pair]

    peers = {"GPyTorch": library("gpytorch", by_gpytorch)}
    return Case(ours, peers, lambda found: distance(np.concatenate(found, None), truth), 1e-6)


def laplacian(X, _):
    D = X.shape[1]
    truth = laplacian_kernel(X[:50], X)
    peers = {"scikit-learn": lambda: laplacian_kernel(X)}
    return Case(lambda: fr.Laplacian(D)(X), peers, lambda K: distance(K[:50], truth))


def tanimoto(X, _):
    bits = (X > 0.5).astype(float)

    def by_numpy():
        K = bits @ bits.T
        union = np.add.outer(K.diagonal(), K.diagonal())
        union -= K
        return np.divide(K, union, out=K)

    truth = by_numpy()
    return Case(lambda: fr.Tanimoto()(bits), {"NumPy": by_numpy}, lambda K: distance(K, truth))


def _series(N):
    rng = np.random.default_rng(0)
    t = np.sort(rng.uniform(0, N / 20, N))
    return t, np.sin(t) + np.sin(t / 40) + NOISE * rng.standard_normal(N)


def _of_series(t, y):
    kernel = fr.Matern(2.0, nu=1.5)
    return fr.posterior(t, y, kernel=kernel, prior_std=1, noise_std=NOISE, intercept=False)


def _celerite(celerite2, t):
    """Its Matérn term is an approximation, which a small `eps` makes close."""
    term = celerite2.terms.Matern32Term(sigma=1.0, rho=2.0, eps=1e-5)
    return celerite2.GaussianProcess(term, t=t, yerr=NOISE)


def series(N):
    """The peer gives the evidence alone. The two are checked against each other."""
    t, y = _series(N)
    truth = _of_series(t, y).log_evidence
    peers = {"celerite2": library("celerite2", lambda m: _celerite(m, t).log_likelihood(y))}
    return Case(lambda: _of_series(t, y).log_evidence, peers, lambda v: distance(v, truth), 1e-4)


def series_deviations(N):
    t, y = _series(N)
    at, result = np.linspace(t[0], t[-1], N), _of_series(t, y)
    model = GaussianProcessRegressor(Matern(2.0, nu=1.5), alpha=NOISE**2, optimizer=None)
    truth = model.fit(t[:, None], y).predict(at[::50, None], return_std=True)[1]
    fitted = cache(lambda celerite2: _celerite(celerite2, t))
    peers = {
        "celerite2": library(
            "celerite2", lambda m: fitted(m).predict(y, at, return_var=True)[1] ** 0.5, loose=True
        )
    }
    return Case(
        lambda: result.predict_std(at, include_noise=False),
        peers,
        lambda s: distance(s[::50], truth),
    )


def learnt_nystrom(name, centers, steps):
    """Our whole fit, beside so many gradient steps of GPyTorch's sparse process."""
    X, y = (np.asarray(part, float) for part in data.real(name))
    kernel = fr.Nystrom(fr.RBF(np.ones(X.shape[1])), centers)

    def by_gpytorch(gpytorch):
        import torch

        class Process(gpytorch.models.ExactGP):
            def forward(self, x):
                mean = torch.zeros(len(x), dtype=x.dtype)
                return gpytorch.distributions.MultivariateNormal(mean, self.kernel(x))

        kernels, inputs, targets = gpytorch.kernels, torch.tensor(X), torch.tensor(y)
        model = Process(inputs, targets, gpytorch.likelihoods.GaussianLikelihood())
        exact = kernels.ScaleKernel(kernels.RBFKernel(ard_num_dims=X.shape[1]))
        model.kernel = kernels.InducingPointKernel(exact, inputs[:centers], model.likelihood)
        model.double().kernel.inducing_points.requires_grad_(False)
        bound = gpytorch.mlls.ExactMarginalLogLikelihood(model.likelihood, model)
        start = time.perf_counter()
        bound(model(inputs), targets).backward()
        return Timed(steps * (time.perf_counter() - start), None)

    def error(result):
        return np.std(result.predict(X) - y) / y.std() if result else 0.0

    peers = {f"{steps} steps of GPyTorch": library("gpytorch", by_gpytorch)}
    fit = partial(fr.posterior, X, y, kernel=kernel, learn_kernel=True)
    return Case(fit, peers, error, 0.4, error_name="RMSE over the deviation of y")
