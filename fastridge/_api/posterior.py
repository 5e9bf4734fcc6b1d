"""`posterior`: the Bayesian reading of ridge and kernel ridge."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .. import _progress
from .._check.compare import check_posterior
from .._data.arguments import flag, one_of, whole_number
from .._data.dataset import read_dataset, read_errors
from .._data.frames import check_same_index
from .._plan.bayes import BayesPlan
from .._results.posterior import Posterior
from .._typing import ColumnsLike, KernelLike, LabelsLike, MatrixLike, PenaltyLike, Route
from ..kernels import Kernel, Linear, Nystrom, Polynomial
from .bayes import infer, read_model
from .ridge import ROUTES, read_problem


def posterior(
    X: MatrixLike,
    y: MatrixLike,
    *,
    prior_std: PenaltyLike | None = None,
    noise_std: ArrayLike | None = None,
    y_std: ArrayLike | None = None,
    prior_mean: PenaltyLike = 0,
    feature_groups: LabelsLike | None = None,
    kernel: KernelLike | None = None,
    learn_kernel: bool | str | Iterable[str] = False,
    restarts: int = 0,
    trend: ColumnsLike | None = None,
    weights: ArrayLike | None = None,
    intercept: bool = True,
    standardize: bool = False,
    route: Route = "auto",
    check: bool = False,
    progress: bool = True,
) -> Posterior:
    """Bayesian linear regression or, with a kernel, a Gaussian process.

    A scale that is left as None is learnt, and the doubt about it is carried into every result.

    Parameters
    ----------
    X : array-like, sparse matrix, data frame or Dask array of shape (N, D)
        The rows. A vector of shape (N,) is one feature.
    y : array-like of shape (N,) or (N, T)
        The targets. Each has scales of its own, and results gain a last axis T.
    prior_std : float, array-like of shape (D,) or mapping, optional
        Each coefficient's prior deviation; infinity is flat. With a kernel it is one number, and
        the prior covariance is prior_std²·k. It may also be one per target, or (D, T).
    noise_std : float or array-like of shape (T,), optional
        Row n has a noise variance of noise_std²/weights[n]. 0 interpolates.
    y_std : float or array-like of shape (N,) or (N, T), optional
        Known error bars, whose squares are added to the noise's variance.
    prior_mean : float, array-like of shape (D,) or mapping, default=0
        Each coefficient's prior mean. With a kernel it must be 0.
    feature_groups : array-like of shape (D,), mapping or "each", optional
        A label for each feature. Each group learns a prior deviation, and `prior_std` is (D,).
    kernel : Kernel, Nystrom, callable or "precomputed", optional
        A kernel, or a function ``(X, Z) -> matrix``. With ``"precomputed"``, X is the N × N matrix.
    learn_kernel : bool, str or iterable of str, default=False
        Whether to learn the kernel's parameters too, or the names of those to learn.
    restarts : int, default=0
        Further random starts for `learn_kernel`, from a fixed seed.
    trend : "all", int, str or iterable of them, optional
        Columns of X, by position or name, that enter linearly with a flat prior, beside any kernel.
    weights : array-like of shape (N,), optional
        One for each row, never rescaled. A weight of 2 repeats a row, and 0 drops it.
    intercept : bool, default=True
        Whether there is an intercept. It has a flat prior, whose uncertainty is carried.
    standardize : bool, default=False
        Put the prior on the coefficients of columns of unit variance.
    route : {"auto", "primal", "dual"}, default="auto"
        "primal" is O(ND² + D³), "dual" is O(N²D + N³), and "auto" takes the cheaper.
    check : bool, default=False
        Compare the posterior at `prior_std` and `noise_std` with `fastridge.reference`.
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
    check_same_index(X=X, y=y, y_std=y_std)
    data = read_dataset(X, y, weights, kernel is None)
    problem = read_problem(data, kernel, intercept, standardize, None, trend)
    model = read_model(data, kernel, prior_std, noise_std, prior_mean, feature_groups)._replace(
        errors=read_errors(y_std, data),
        names=_learnt_names(learn_kernel, problem.kernel, data.D),
        restarts=whole_number(restarts, "restarts", 0),
    )
    if model.names and not np.iterable(learn_kernel):
        problem = problem.with_kernel(problem.kernel._with_amplitudes())
    interpolates = model.noise_stds is not None and not model.noise_stds.all()
    interpolates = interpolates and (model.errors is None or not model.errors.all())
    if interpolates and route == "auto" and isinstance(kernel, None | Linear | Polynomial):
        route = "dual"  # interpolation is a statement about the rows

    with _progress.shown(progress):
        result = infer(BayesPlan(problem, one_of(route, "route", ROUTES)), model)
    result.kernel = result.kernel if model.names else kernel
    if check:
        check_posterior(result, problem, model.mean, model.errors)
    return result


def _learnt_names(wanted: Any, kernel: Any, D: int) -> tuple[str, ...]:
    if wanted is False or (not np.iterable(wanted) and not flag(wanted, "learn_kernel")):
        return ()
    kernel = kernel.kernel if isinstance(kernel, Nystrom) else kernel
    if not isinstance(kernel, Kernel):
        raise ValueError(
            "learn_kernel needs one of fastridge's kernels, not a function or a matrix"
        )
    kernel = kernel if np.iterable(wanted) else kernel._with_amplitudes()
    known = tuple(dict.fromkeys(found.path[-1] for found in kernel._parameters(np.arange(D))))
    if isinstance(wanted, str):
        wanted = [wanted]
    names = tuple(wanted) if np.iterable(wanted) else known
    if unknown := [name for name in names if name not in known]:
        raise ValueError(
            f"learn_kernel names {unknown}, but this kernel's parameters are {list(known)}"
        )
    return names
