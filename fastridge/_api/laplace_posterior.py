"""`laplace_posterior`: the whole posterior whose peak is the lasso."""

import numpy as np
from numpy.typing import ArrayLike

from .. import _progress
from .._data import arguments
from .._data.dataset import read_dataset
from .._errors import ConvergenceError
from .._plan.bayes import samples_by_rows
from .._results.draws import Draws
from .._results.fit import make_fit
from .._solvers.bayes import laplace
from .._solvers.solution import Report, Solution
from .._typing import MatrixLike, PenaltyLike
from .ridge import read_problem

LEAST_DRAWS = 20


def laplace_posterior(
    X: MatrixLike,
    y: MatrixLike,
    *,
    rate: PenaltyLike | None = None,
    noise_std: float | None = None,
    draws: int = 4000,
    chains: int = 4,
    rng: np.random.Generator | int | None = None,
    weights: ArrayLike | None = None,
    intercept: bool = True,
    standardize: bool = False,
) -> Draws:
    """Sample the posterior under the prior ∝ exp(−rate·|w|/noise_std).

    Its peak is the lasso at l1 = 2·rate·noise_std. The chains warm up, and thin until they agree.

    Parameters
    ----------
    X : array-like, sparse matrix, data frame or Dask array of shape (N, D)
        The rows. A vector of shape (N,) is one feature.
    y : array-like of shape (N,)
        One target.
    rate : float, array-like of shape (D,) or mapping, optional
        0 gives a feature a flat prior. By default, one rate for all is sampled.
    noise_std : float, optional
        Row n has a noise variance of noise_std²/weights[n]. By default it is sampled.
    draws : int, default=4000
        How many each chain keeps.
    chains : int, default=4
        They run side by side, on threads.
    rng : numpy.random.Generator or int, optional
        The generator, or its seed. By default, the draws differ from call to call.
    weights : array-like of shape (N,), optional
        One for each row, never rescaled.
    intercept : bool, default=True
        Whether there is an intercept. It has a flat prior.
    standardize : bool, default=False
        Put the prior on the coefficients of columns of unit variance.

    Returns
    -------
    Draws
        With their means, deviations, intervals and diagnostics.

    Raises
    ------
    ValueError, TypeError
        If an argument is bad, or the posterior is improper.
    ConvergenceError
        If the chains do not agree. Its `fit` has the draws.
    MemoryError
        If the problem is too large, before anything is allocated.

    Examples
    --------
    >>> import fastridge as fr
    >>> fr.laplace_posterior([0, 1, 2, 3], [1, 3, 5, 7], rate=1, noise_std=0.1).coef.round(1)
    array([2.])
    """
    data = read_dataset(X, y, weights, is_linear=True)
    if data.T > 1:
        raise ValueError(f"laplace_posterior takes one target, but y has {data.T}")
    data.one_target = True
    problem = read_problem(data, None, intercept, standardize)
    rates = None
    if rate is not None:
        rates = arguments.per_feature(rate, "rate", data.D, data.names)
        arguments.check_sign(rates, "rate")
    noise = None if noise_std is None else arguments.number(noise_std, "noise_std", zero=False)
    counts = (
        arguments.whole_number(draws, "draws", LEAST_DRAWS),
        arguments.whole_number(chains, "chains"),
    )
    is_wide = samples_by_rows(problem, rates)
    with _progress.shown(True):
        found = laplace.sample(problem, rates, noise, *counts, is_wide, np.random.default_rng(rng))
    levels, W, noises, sampled = np.split(found.values, [1, -2, -1], axis=2)
    report = Report("gibbs", iterations=found.thin, converged=found.converged)
    means = Solution(W.mean(axis=(0, 1))[:, None], levels.mean(axis=(0, 1)), report)
    mean = make_fit(problem, means, "dual" if is_wide else "primal")
    scales = noises[..., 0].copy(), sampled[..., 0].copy() if rates is None else None
    result = Draws(W.copy(), levels[..., 0].copy(), *scales, found.ess[:-2], found.r_hat[:-2], mean)
    if not found.converged:
        raise ConvergenceError(
            f"At {found.thin} steps for each draw, the chains still have an R̂ of "
            f"{found.r_hat.max():.3g} and {found.ess.min():.0f} effective draws. Give rate or "
            "noise_std, or standardize.",
            result,
        )
    return result
