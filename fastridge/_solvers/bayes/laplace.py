"""Chains for the Bayesian lasso, which warm up and thin until they agree."""

from typing import NamedTuple

import numpy as np

from ..._data import arrays
from ..._data.memory import require_memory
from ..._engine.bayes import gibbs
from ..._problem import Problem
from ..._progress import Bar
from ..._typing import Array
from .diagnostics import diagnose
from .open_scales import MEDIAN

WARM_UP, MAX_THIN = 250, 64
MAX_R_HAT, LEAST_SHARE = 1.01, 0.1  # of the draws that must be effective
CHUNK_FLOPS, CHUNK_VALUES = 1e10, 1 << 17  # between two returns to Python
FAILURES = {
    gibbs.SINGULAR: "Columns are so nearly dependent that the posterior cannot be factored at this "
    "rate. Use a larger rate, standardize=True, or fewer columns.",
    gibbs.EXACT: "y is a linear function of X to 6 digits, which leaves no noise to sample. "
    "Give noise_std.",
}


class Chains(NamedTuple):
    values: Array  # (chains, draws, D + 3): the intercept, w, the noise's deviation, and the rate
    ess: Array  # (D + 2,): of all but the intercept
    r_hat: Array
    thin: int
    converged: bool


def _posterior(
    problem: Problem, rates: Array | None, noise: float | None, is_wide: bool
) -> gibbs.Posterior:
    scales = np.sqrt(problem.units)
    if is_wide:
        data, rows = problem.data.loaded(), problem.weighted
        data.check_values()
        require_memory(24.0 * data.N * data.D, "A centred copy of X", "Use fewer features.")
        roots, y = np.sqrt(data.row_weights)[rows], data.Y[rows, 0]
        high, low = problem.columns.means * problem.intercept
        A = (arrays.dense(data.X)[rows] - high - low) * roots[:, None]
        A *= (problem.norms > 0) / scales
        b = (y - np.average(y, weights=roots**2) * problem.intercept) * roots
        yy, squares = float(b @ b), float(np.einsum("ij,ij", A, A))
    else:
        m = problem.products
        A, b, yy = m.xx / np.outer(scales, scales), m.xy[:, 0] / scales, float(m.yy[0])
        squares = float(A.trace())
    if noise is None and not yy:
        raise ValueError(FAILURES[gibbs.EXACT])
    # The signal's deviation over the noise's then has the half-Cauchy prior of `posterior`.
    scale = (2 * squares / problem.count) ** 0.5 / MEDIAN or 1.0
    own = np.ones(len(scales)) if rates is None else rates
    return gibbs.Posterior(
        np.ascontiguousarray(A), b, yy, is_wide, own, noise or 0.0, scale * (rates is None)
    )


def _advance(
    p: gibbs.Posterior, states: Array, draws: int, thin: int, degrees: int, rng: np.random.Generator
) -> Array:
    """(chains, draws, D + 2)"""
    chains, D, extra = len(states), len(p.rates), gibbs.RATE_STEPS + 1
    width, out = 2 * D + extra + len(p.b) * p.is_wide, np.empty((chains, draws, D + 2))
    size = max(1, int(min(CHUNK_FLOPS / gibbs.step_flops(p), CHUNK_VALUES / width) / chains / thin))
    with Bar("draws") as bar:
        for start in range(0, draws, size):
            count = min(size, draws - start)
            steps, kept = chains * count * thin, np.empty((chains * count, D + 2))
            randoms = rng.standard_normal((steps, width)), 1 - rng.random((steps, D + extra))
            gammas = rng.standard_gamma(max(degrees, 1) / 2, steps)
            if failed := gibbs.sample(p, gibbs.Randoms(*randoms, gammas), states, thin, kept):
                raise ValueError(FAILURES[failed])
            out[:, start : start + count] = kept.reshape(chains, count, -1)
            bar.show(start / draws)
    return out


def sample(
    problem: Problem,
    rates: Array | None,
    noise: float | None,
    draws: int,
    chains: int,
    is_wide: bool,
    rng: np.random.Generator,
) -> Chains:
    D = problem.data.D
    require_memory(24.0 * chains * draws * (D + 3), f"{chains * draws:,} draws", "Ask for fewer.")
    p = _posterior(problem, rates, noise, is_wide)
    degrees = problem.count - problem.intercept - int(np.count_nonzero(p.rates == 0))
    if degrees < (noise is None):
        raise ValueError(f"{problem.count} rows are too few; give noise_std, and no rate of 0")
    # Starts far apart, so that chains which have not met will show it.
    states = np.zeros((chains, 2 * D + 2))
    states[:, D + 1] = p.rate_scale * 10 ** rng.uniform(-1, 1, chains) if p.rate_scale else 1.0
    with np.errstate(divide="ignore"):
        states[:, D + 2 :] = (
            10 ** rng.uniform(-1, 1, (chains, D)) / np.outer(states[:, D + 1], p.rates) ** 2
        )
    _advance(p, states, 1, WARM_UP, degrees, rng)
    thin, limit = 1, MAX_R_HAT + 8 / draws  # few draws differ by chance
    while True:
        values = _advance(p, states, draws, thin, degrees, rng)
        ess, r_hat = diagnose(values, logs=2)
        wanted = max(LEAST_SHARE * chains * draws / ess.min(), 4.0 * (r_hat.max() > limit))
        if wanted <= 1 or thin == MAX_THIN:
            break
        thin = min(int(np.ceil(1.5 * wanted * thin)), MAX_THIN)
    values[..., :D] /= np.sqrt(problem.units)
    level = np.zeros((chains, draws))
    if problem.intercept:
        x_mean, y_mean, total = _means(problem, is_wide)
        level = y_mean - np.einsum("cdj,j->cd", values[..., :D], x_mean)
        level += values[..., D] * rng.standard_normal(level.shape) / total**0.5
    return Chains(
        np.concatenate([level[..., None], values], axis=2), ess, r_hat, thin, bool(wanted <= 1)
    )


def _means(problem: Problem, is_wide: bool) -> tuple[Array, float, float]:
    if is_wide:
        y_mean = np.average(problem.data.Y[:, 0], weights=problem.data.weights)
        return problem.columns.means[0], y_mean, problem.columns.total
    return problem.moments.x_mean, problem.moments.y_mean[0], problem.moments.total
