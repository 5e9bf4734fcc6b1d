"""A posterior at given scales."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import linalg

from ._arrays import Array, _inner
from ._data import Fit, _Data
from ._kernels import _feature_map, gram
from ._linear import _Ridge, _Unpenalised
from ._solve import _Dual


@dataclass(frozen=True)
class _Gaussian:
    """One target's posterior at given scales."""

    fit: Fit
    noise_std: float
    count: int  # rows, less the coefficients with a flat prior
    log_det: float  # of their covariance
    misfit: float
    cov: Callable[[Array], Array]  # at new rows
    intercept_variance: float
    coef_cov: Callable[[Array], Array] | None = None  # of X·coef

    @property
    def log_evidence(self) -> float:
        return float(-(self.count * np.log(2 * np.pi) + self.log_det + self.misfit) / 2)


def _at_scales(data: _Data, prior_std: Any, noise_std: float, prior_mean: Any) -> _Gaussian:
    if data.kernel is None:
        return _linear_posterior(data, prior_std, noise_std, prior_mean)
    if np.any(prior_mean):
        raise ValueError("prior_mean must be 0 with a kernel")
    kernel, features = data.kernel, _feature_map(data.kernel, data)
    if features is None or noise_std == 0:
        return _gaussian_process(data, prior_std, noise_std)
    if type(kernel).__name__ == "Nystrom":
        Z = data.kernel_input(data.X)
        missed = [gram(kernel.kernel, z).item() for z in Z[:, None]] - np.sum(
            features(Z) ** 2, axis=1
        )
        ratios = np.maximum(missed, 0) * (prior_std / noise_std) ** 2
        data = data.reweighted(1 / (1 / data.weights + ratios))
    inner = _linear_posterior(data.mapped(features), prior_std, noise_std, 0)

    def cov(X: Array) -> Array:
        Z, own = data.kernel_input(X), inner.cov(data.joined(features, X))
        if type(kernel).__name__ != "Nystrom":
            return own
        return own + prior_std**2 * (gram(kernel.kernel, Z) - _inner(features(Z).T))

    fit = data.mapped_fit(inner.fit, features, (noise_std / prior_std) ** 2)
    return replace(inner, fit=fit, cov=cov, coef_cov=None)


def _gaussian_process(data: _Data, prior_std: float, noise_std: float) -> _Gaussian:
    system = _Dual(data, (noise_std / prior_std) ** 2)
    (dual, beta), border = system.solve(data.Y), system.border
    if len(border.R) < len(beta):
        raise linalg.LinAlgError("the columns with a flat prior are linearly dependent")
    count = len(dual) - len(beta)
    log_det = 2 * np.log(np.diag(system.L)).sum() + border.log_det() + 2 * count * np.log(prior_std)
    misfit = np.sum(system.whiten(data.Y - data.border(data.X) @ beta) ** 2) / prior_std**2

    def cov(X: Array) -> Array:
        if isinstance(data.kernel, str):
            raise ValueError("a precomputed kernel does not give k(x, x) at new rows")
        V = system.whiten(data.cross(X).T)
        from_border = _inner(border.whiten(data.border(X).T) - border.Q.T @ V)
        return prior_std**2 * (gram(data.kernel, data.kernel_input(X)) - _inner(V) + from_border)

    at_zero = _inner(border.whiten(data.border(np.zeros((1, len(data.scale)))).T))
    fit = data.dual_fit(dual, beta)
    return _Gaussian(fit, noise_std, count, log_det, misfit, cov, prior_std**2 * at_zero.item())


def _linear_posterior(data: _Data, prior_std: Any, noise_std: float, mean: Any) -> _Gaussian:
    if noise_std == 0:
        raise ValueError("the reference needs a kernel when noise_std is 0; try Linear()")
    A, b = data.least_squares()
    N, D = A.shape
    std = np.where(data.penalised(D), prior_std, np.inf)
    W = (np.ones(D) * mean)[:, None]
    flat = np.isinf(std)
    penalised = (std > 0) & ~flat
    l2 = (noise_std / std[penalised]) ** 2
    sizes = data.sizes(A, (noise_std / np.where(std > 0, std, 1e-150 * noise_std)) ** 2)
    free = _Unpenalised(A[:, flat], sizes[flat])
    if len(free.R) < flat.sum():
        raise linalg.LinAlgError("the columns with a flat prior are linearly dependent")
    ridge = _Ridge(free.project_out(A[:, penalised]), l2, sizes[penalised])
    step = ridge.solve(free.project_out(b - A @ W))
    W[penalised] += step
    W[flat] += free.solve(b - A @ W)

    total = data.weights.sum()
    log_det = ridge.log_det + free.log_det() + data.intercept * np.log(total)
    quadratic_form = np.sum((b - A @ W) ** 2) + l2 @ step[:, 0] ** 2
    count = N - data.intercept - flat.sum()
    log_det += 2 * count * np.log(noise_std) - np.log(data.weights).sum()
    coupling = A[:, penalised].T @ free.Q

    def coef_cov(X: Array) -> Array:
        """The covariance of X·coef, as a sum of squares so that nothing cancels."""
        U = (X / data.scale).T
        V = free.whiten(U[flat])
        return noise_std**2 * (_inner(V) + _inner(ridge.whiten(U[penalised] - coupling @ V)))

    def cov(X: Array) -> Array:
        return coef_cov(data.centre(X)) + data.intercept * noise_std**2 / total

    terms = count, log_det, quadratic_form / noise_std**2
    at_zero = cov(np.zeros((1, D))).item()
    return _Gaussian(data.linear_fit(W), noise_std, *terms, cov, at_zero, coef_cov)
