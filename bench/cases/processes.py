"""Gaussian processes in a loop, and the kernels of chemistry."""

from functools import cache

import numpy as np
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import Matern
from sklearn.metrics.pairwise import laplacian_kernel

import fastridge as fr
from bench.cases.kernels import length_scale
from bench.timing import Case, distance, library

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
