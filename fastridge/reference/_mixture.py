"""A posterior whose scales may be open, by quadrature."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, optimize, special, stats

from ._arrays import Array, _norms
from ._data import _Data
from ._gaussian import _at_scales, _Gaussian
from ._kernels import _feature_map
from ._linear import _Unpenalised
from ._structured import _codes

_REACH, _STEP = 17.5, 0.1  # in the log of a deviation


class _Component(NamedTuple):
    probability: float
    gaussian: _Gaussian
    scale: float  # multiplies its variances


class _Target(NamedTuple):
    """A mixture of Student's t distributions, and the posterior at the evidence's peak."""

    components: list[_Component]
    degrees: float
    peak: _Gaussian
    prior_std: Any

    def mean(self, of: Callable[[_Gaussian], Any]) -> Any:
        return sum(probability * of(gaussian) for probability, gaussian, _ in self.components)

    def spread(
        self, of: Callable[[_Gaussian], Any], own: Callable[[_Gaussian], Any], product: Any
    ) -> Any:
        """The variance, or the covariance, of what has these means and these own variances."""
        mean, widening = self.mean(of), 1 / (1 - 2 / max(self.degrees, 3))
        return sum(
            probability * (widening * scale * own(g) + product(of(g) - mean, of(g) - mean))
            for probability, g, scale in self.components
        )

    def interval(
        self, of: Callable[[_Gaussian], Any], own: Callable[[_Gaussian], Any], level: float
    ) -> Array:
        probabilities = np.array([component.probability for component in self.components])
        means = np.transpose([of(g) for _, g, _ in self.components])
        scales = np.transpose([np.sqrt(scale * own(g)) for _, g, scale in self.components])
        t = stats.t(min(self.degrees, 1e15))

        def quantile(tail: float, mean: Array, scale: Array) -> float:
            low, high = np.quantile(mean + scale * t.ppf(tail), [0, 1])
            if high - low <= 1e-13 * scale.max():
                return low
            return optimize.brentq(
                lambda x: probabilities @ t.cdf((x - mean) / scale) - tail,
                low,
                high,
                xtol=1e-12 * (high - low),
            )

        tails = (1 - level) / 2, (1 + level) / 2
        return np.array([list(map(partial(quantile, tail), means, scales)) for tail in tails])


def _infer(data: _Data, prior_std: Any, noise_std: Any, prior_mean: Any, errors: Any) -> _Target:
    if errors is not None:
        if prior_std is None or noise_std is None:
            raise ValueError("with y_std, the reference needs both scales")
        variances = noise_std**2 / data.weights + errors[data.kept] ** 2
        unit = np.median(variances)
        found = _at_scales(data.reweighted(unit / variances), prior_std, unit**0.5, prior_mean)
        found = replace(found, noise_std=noise_std)
    elif prior_std is not None and noise_std is not None:
        found = _at_scales(data, prior_std, noise_std, prior_mean)
    else:
        return _with_open_scales(data, prior_std, noise_std, prior_mean)
    return _Target([_Component(1, found, 1)], np.inf, found, prior_std)


def _with_open_scales(data: _Data, prior_std: Any, noise_std: Any, prior_mean: Any) -> _Target:
    """A posterior for each point of a grid, in the log of what has a half-Cauchy prior."""
    is_flat = prior_std is not None and np.isinf(prior_std).all()
    is_free = is_flat or (prior_std is None and not noise_std)  # then one factor scales all
    spread = np.sqrt(np.mean(data.least_squares()[1] ** 2))
    size = np.sqrt(_signal(data)) if prior_std is None else 1.0

    def at(u: float) -> tuple[_Gaussian, float, Any]:
        """The posterior, the best factor on its variances, and the prior's deviation."""
        prior = spread * np.exp(u) / size if prior_std is None else prior_std
        noise = spread * np.exp(u * (prior_std is not None)) if noise_std is None else noise_std
        found = _at_scales(data, prior, noise, prior_mean)
        return found, found.misfit / found.count if is_free else 1.0, prior

    def evidence(found: _Gaussian, scale: float, _: Any) -> float:
        return (
            found.log_evidence + (found.misfit * (1 - 1 / scale) - found.count * np.log(scale)) / 2
        )

    grid, nodes = [], []
    for u in np.zeros(1) if noise_std == 0 or is_flat else np.arange(-_REACH, _REACH, _STEP):
        with suppress(linalg.LinAlgError):
            nodes.append(at(u))
            grid.append(u)
    values, logs = np.array([evidence(*node) for node in nodes]), np.array(grid)
    densities = values + logs - np.log1p(np.exp(2 * logs) / 9)
    probabilities = np.exp(densities - special.logsumexp(densities))
    components = [
        _Component(p, *node[:2]) for p, node in zip(probabilities, nodes, strict=True) if p > 1e-14
    ]
    near = logs[values.argmax()] + np.array([-_STEP, _STEP])
    top = optimize.minimize_scalar(
        lambda u: -evidence(*at(u)), bounds=near, options={"xatol": 1e-9}
    )
    found, scale, prior = at(top.x)
    peak = _at_scales(data, prior * scale**0.5, found.noise_std * scale**0.5, prior_mean)
    return _Target(components, found.count if is_free else np.inf, peak, prior * scale**0.5)


def _signal(data: _Data) -> float:
    """The function's mean prior variance at prior_std = 1, beyond what the flat priors absorb."""
    roots = np.sqrt(data.weights)[:, None]
    flat = _Unpenalised(F := roots * data.border(data.X), _norms(F))
    if data.kernel is None or type(data.kernel).__name__ == "Nystrom":
        mapping = _feature_map(data.kernel, data)
        features = data if mapping is None else data.mapped(mapping)
        total = np.sum(flat.project_out(features.least_squares()[0]) ** 2)
    else:
        total = np.trace(flat.project_out(flat.project_out(roots * data.cross(data.X) * roots.T).T))
    return total / (len(roots) - len(flat.R))


def _group_scales(data: _Data, groups: Any, noise_std: Any, prior_mean: Any) -> tuple[Array, float]:
    """Each feature's prior deviation and the noise's, by BFGS on finite differences."""
    A, b = data.least_squares()
    codes, spread = _codes(groups, A.shape[1]), np.sqrt(np.mean(b**2))
    sizes = np.sqrt(np.bincount(codes, np.mean(A**2, axis=0)))

    def scales(u: Array) -> tuple[Array, float]:
        """The priors are not in logs, where a group with no weight would have no slope."""
        return (spread * np.hypot(u[1:], 1e-9) / sizes)[codes], noise_std or spread * np.exp(u[0])

    def loss(u: Array) -> float:
        return -_at_scales(data, *scales(u), prior_mean).log_evidence

    found = scales(
        optimize.minimize(loss, np.append(-1, np.full(len(sizes), 0.3)), jac="3-point").x
    )
    return np.where(data.penalised(len(codes)), found[0], np.inf), found[1]
