"""`posterior`: the Bayesian reading of ridge and kernel ridge."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .. import _progress
from .._check.compare import check_posterior
from .._data.arguments import NUMBER, check_sign, flag, number, per_feature
from .._data.arrays import LARGEST
from .._data.blocks import map_rows
from .._data.dataset import Dataset, read_dataset
from .._data.products import times
from .._errors import NotPositiveDefiniteError
from .._plan import Plan
from .._results.posterior import Posterior
from .._solvers.bayes.evidence import LEARNT, Variances
from .._solvers.ridge.kernel import Singular, not_positive_definite, round_up
from .._solvers.solution import Solution
from .._typing import Array, KernelLike, MatrixLike, PenaltyLike, Route
from ..kernels import Kernel, Linear, Polynomial
from .ridge import read_plan, read_problem, wrap


def posterior(
    X: MatrixLike,
    y: MatrixLike,
    *,
    prior_std: PenaltyLike | None = None,
    noise_std: float | None = None,
    prior_mean: PenaltyLike = 0,
    kernel: KernelLike | None = None,
    learn_kernel: bool | str | Iterable[str] = False,
    weights: ArrayLike | None = None,
    intercept: bool = True,
    standardize: bool = False,
    route: Route = "auto",
    check: bool = False,
    progress: bool = True,
) -> Posterior:
    """Bayesian linear regression or, with a kernel, a Gaussian process.

    Parameters
    ----------
    X : array-like, sparse matrix, data frame or Dask array of shape (N, D)
        The rows. A vector of shape (N,) is one feature.
    y : array-like of shape (N,)
        One target.
    prior_std : float, array-like of shape (D,) or mapping, optional
        Each coefficient's prior deviation; infinity is flat. With a kernel it is one number, and
        the prior covariance is prior_std²·k. None learns it, by maximising the evidence.
    noise_std : float, optional
        Row n has a noise variance of noise_std²/weights[n]. 0 interpolates, and None learns it.
    prior_mean : float, array-like of shape (D,) or mapping, default=0
        Each coefficient's prior mean. With a kernel it must be 0.
    kernel : Kernel, Nystrom, callable or "precomputed", optional
        A kernel, or a function ``(X, Z) -> matrix``. With ``"precomputed"``, X is the N × N matrix.
    learn_kernel : bool, str or iterable of str, default=False
        Whether to learn the kernel's parameters too, or the names of those to learn.
    weights : array-like of shape (N,), optional
        One for each row, never rescaled. A weight of 2 repeats a row, and 0 drops it.
    intercept : bool, default=True
        Whether there is an intercept. It has a flat prior, whose uncertainty is carried.
    standardize : bool, default=False
        Put the prior on the coefficients of columns of unit variance.
    route : {"auto", "primal", "dual"}, default="auto"
        "primal" is O(ND² + D³), "dual" is O(N²D + N³), and "auto" takes the cheaper.
    check : bool, default=False
        Compare the mean, the deviations and the evidence with `fastridge.reference`.
    progress : bool, default=True
        Show a bar on a terminal or in a notebook, once the call has run for 2 seconds.

    Returns
    -------
    Posterior
        With the scales and the kernel as they were given or learnt.

    Raises
    ------
    ValueError, TypeError
        If an argument is bad, or columns with a flat prior are linearly dependent.
    NotPositiveDefiniteError
        If there is too little noise for the rows. The message suggests enough.
    CheckError
        If `check` finds a difference that the conditioning does not explain.
    MemoryError
        If the problem is too large, before anything is allocated.

    Examples
    --------
    >>> import fastridge as fr
    >>> result = fr.posterior([-1, 0, 1], [-2, 0, 2], prior_std=1, noise_std=2**0.5)
    >>> result.coef.round(3), result.coef_std.round(3)
    (array([1.]), array([0.707]))
    """
    data = read_dataset(X, y, weights)
    if data.T > 1:
        raise ValueError(f"posterior takes one target, but y has {data.T} columns")
    data.one_target = True
    stds, mean = _read_prior_std(prior_std, data, kernel), _read_mean(prior_mean, data, kernel)
    noise_std = None if noise_std is None else number(noise_std, "noise_std")
    _check_squares(prior_std=stds, noise_std=noise_std)
    if noise_std == 0 and route == "auto" and isinstance(kernel, None | Linear | Polynomial):
        route = "dual"  # interpolation is a statement about the rows
    # A prior that differs by feature is a penalty factor on a prior variance of 1.
    factors = (
        None if stds is None or (np.isscalar(stds) and stds != np.inf) else np.power(stds, -2.0)
    )
    plan = read_plan(read_problem(data, kernel, intercept, standardize, factors), route)
    names = _learnt_names(learn_kernel, kernel)
    prior = LEARNT if stds is None else stds**2 if factors is None else 1.0
    degrees = data.count - plan.problem.count_free()
    variances = Variances(prior, LEARNT if noise_std is None else noise_std**2, degrees)
    if degrees < 1 and (names or LEARNT in variances[:2]):
        raise ValueError(
            f"{data.count} rows are too few to learn from; give prior_std and noise_std"
        )

    with _progress.shown(progress):
        result = _infer(plan, mean, variances, names)
    result.prior_std = result.prior_std if stds is None else stds
    result.kernel = result.kernel if names else kernel
    if check:
        options = {"intercept": intercept, "standardize": standardize}
        check_posterior(result, data, prior_mean=0 if mean is None else mean, **options)
    return result


def _infer(
    plan: Plan, mean: Array | None, variances: Variances, names: tuple[str, ...]
) -> Posterior:
    if mean is not None:  # then it is the departure from that mean which is inferred
        problem, data = plan.problem, plan.problem.data
        start = (mean / np.sqrt(problem.units))[:, None]
        centre = problem.columns.means[:1] * problem.intercept  # or an offset would swamp y
        expected = map_rows(lambda X, _: times(X, start, centre), data.X, (1,), None, float)
        plan = plan.with_problem(
            replace(problem, data=replace(data, Y=data.Y - expected), known={})
        )
    plan, l2 = plan.learn(variances, names)
    try:
        outcome = plan.posterior(l2)
    except Singular as error:
        raise _too_little_noise(error, plan, variances, l2) from None
    (W, b, report, A), covariance, _ = outcome.result
    if mean is not None:
        W, b = W + start, b - centre[0] @ start
    solution = Solution(W, b, outcome.stamped(report), A)
    fit = wrap(plan.problem, solution, outcome.method.route or plan.route, np.array([[l2]]))
    prior, evidence = outcome.result.evidence(variances, l2)
    noise = l2 * prior if variances.noise == LEARNT else variances.noise
    return Posterior(
        fit, covariance, prior**0.5, prior**0.5, noise**0.5, plan.problem.kernel, evidence
    )


def _read_mean(prior_mean: Any, data: Dataset, kernel: Any) -> Array | None:
    if isinstance(prior_mean, NUMBER) and not prior_mean:
        return None
    mean = per_feature(prior_mean, "prior_mean", data.D, data.names)
    if not np.isfinite(mean).all():
        raise ValueError("prior_mean must be finite")
    if kernel is not None and mean.any():
        raise ValueError("prior_mean is for coefficients; with a kernel, subtract the mean from y")
    return mean if mean.any() else None


def _read_prior_std(prior_std: Any, data: Dataset, kernel: Any) -> Any:
    if prior_std is None:
        return None
    if kernel is not None or np.isscalar(prior_std):
        return number(prior_std, "prior_std", zero=False, infinity=kernel is None)
    stds = per_feature(prior_std, "prior_std", data.D, data.names)
    return check_sign(stds, "prior_std", zero=False, infinity=True)


def _check_squares(**scales: Any) -> None:
    for name, values in scales.items():
        for value in values.tolist() if isinstance(values, np.ndarray) else [values or 0.0]:
            if 0 < value < 1 / LARGEST or LARGEST < value < np.inf:
                raise ValueError(f"{name} has {value:g}, whose square is out of range")


def _learnt_names(wanted: Any, kernel: Any) -> tuple[str, ...]:
    if wanted is False or (not np.iterable(wanted) and not flag(wanted, "learn_kernel")):
        return ()
    if not isinstance(kernel, Kernel):
        raise ValueError(
            "learn_kernel needs one of fastridge's exact kernels. For Nystrom, learn its kernel "
            "from a sample of a few thousand rows, and pass Nystrom(result.kernel)"
        )
    known = tuple(dict.fromkeys(parameter.name for parameter in kernel._parameters()))
    if isinstance(wanted, str):
        wanted = [wanted]
    names = tuple(wanted) if np.iterable(wanted) else known
    if unknown := [name for name in names if name not in known]:
        raise ValueError(
            f"learn_kernel names {unknown}, but this kernel's parameters are {list(known)}"
        )
    return names


def _too_little_noise(error: Singular, plan: Plan, variances: Variances, l2: float) -> Exception:
    heaviest = 1.0 if plan.problem.data.weights is None else float(plan.problem.data.weights.max())
    if l2 >= error.enough * heaviest:  # then more noise is no cure
        return not_positive_definite(l2, 0.0, int(plan.problem.rows[error.pivot]))
    variance = variances.prior if variances.prior > 0 else float(plan.problem.data.Y.var()) or 1.0
    enough = round_up((error.enough * heaviest * variance) ** 0.5)
    cause = "The rows' covariance is singular, as it is when rows repeat or outnumber the features"
    if plan.route == "primal":  # whose precision matrix would be infinite
        cause = 'Only route="dual" can interpolate, and the primal route needs some noise'
    message = f"{cause}: noise_std={enough:g} or more will work."
    return NotPositiveDefiniteError(message, int(plan.problem.rows[error.pivot]))
