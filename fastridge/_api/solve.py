"""`solve`: check, plan, run, wrap."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .. import _progress
from .._check.blocks import check_blocks
from .._check.compare import check_fit
from .._data.arguments import NUMBER, one_of, penalty
from .._data.dataset import read_dataset
from .._data.missing import MISSING
from .._plan.fallback import Refusals
from .._plan.ridge import early_exit
from .._problem import Problem
from .._results.fit import Fit, make_fit
from .._solvers.solution import Declined
from .._typing import (
    Array,
    BoundsLike,
    ColumnsLike,
    KernelLike,
    LabelsLike,
    MatrixLike,
    Missing,
    PenaltyLike,
    Route,
)
from .incomplete import fit_complete_rows
from .lasso_path import fit_lasso, read_options
from .left_out import without_infinite
from .ridge import ROUTES, fit_ridge, read_plan, read_problem


def solve(
    X: MatrixLike,
    y: MatrixLike,
    *,
    l2: PenaltyLike | None = None,
    l1: PenaltyLike | None = None,
    kernel: KernelLike | None = None,
    trend: ColumnsLike | None = None,
    weights: ArrayLike | None = None,
    intercept: bool = True,
    standardize: bool = False,
    positive: bool = False,
    feature_groups: LabelsLike | None = None,
    joint_targets: bool = False,
    bounds: BoundsLike | None = None,
    missing: Missing = "raise",
    route: Route = "auto",
    tol: float = 1e-8,
    check: bool = False,
    progress: bool = True,
) -> Fit:
    """Minimise Σ weights·(y − b − x·w)² + Σ l2·w² + Σ l1·|w|.

    With a kernel, f(x) = b + Σ a·k(x, xₙ) and the penalty is l2·aᵀKa.

    Parameters
    ----------
    X : array-like, sparse matrix, data frame or Dask array of shape (N, D)
        The rows. A vector of shape (N,) is one feature.
    y : array-like of shape (N,) or (N, T)
        The targets. Results have a last axis T if `y` has one.
    l2, l1 : float, array-like or mapping, optional
        One number; one for each feature, as (D,) or keyed by column name; or 2-D, to broadcast
        against (D, T). Left out, each is 0. Infinity leaves a feature out. A kernel needs `l2`,
        as a number or (1, T).
    kernel : Kernel, Nystrom, callable or "precomputed", optional
        A kernel, or a function ``(X, Z) -> matrix``. With ``"precomputed"``, X is the N × N matrix.
    trend : "all", int, str or iterable of them, optional
        Columns of X, by position or name, that enter linearly with no penalty, beside any kernel.
    weights : array-like of shape (N,), optional
        One for each row, never rescaled. A weight of 2 repeats a row, and 0 drops it.
    intercept : bool, default=True
        Whether to fit b, which is never penalised.
    standardize : bool, default=False
        Fit on columns of unit variance. Coefficients come back in the caller's units.
    positive : bool, default=False
        Hold every coefficient at 0 or above.
    feature_groups : array-like of shape (D,), mapping or "each", optional
        A label for each feature. The group lasso has l1·√(group's size)·‖w of a group‖ for |w|.
    joint_targets : bool, default=False
        The multi-task lasso: a feature's coefficients for all the targets are one group.
    bounds : (lower, upper), optional
        For the coefficients, each one number or one per feature. It cannot go with groups.
    missing : {"raise", "drop"}, default="raise"
        "drop" leaves out a row with NaN in X or y, for each target separately.
    route : {"auto", "primal", "dual"}, default="auto"
        "primal" is O(ND² + D³), "dual" is O(N²D + N³), and "auto" takes the cheaper.
    tol : float, default=1e-8
        The relative duality gap to reach, with `l1` or `positive`.
    check : bool, default=False
        Solve again with `fastridge.reference`, and compare.
    progress : bool, default=True
        Show a bar on a terminal or in a notebook, once the call has run for 2 seconds.

    Returns
    -------
    Fit
        The model. Its `report` says what ran, and how good the answer is.

    Raises
    ------
    ValueError, TypeError
        If an argument is bad. The message names it, and the row and column where there is one.
    NotPositiveDefiniteError
        If a kernel matrix is singular at the penalty, or is not a valid one.
    ConvergenceError
        If a lasso, or a sparse problem that is too large to factor, could not be certified.
    CheckError
        If `check` finds a difference that the conditioning does not explain.
    MemoryError
        If the problem is too large, before anything is allocated.

    Examples
    --------
    >>> import fastridge as fr
    >>> fit = fr.solve([[0, 5], [1, 7], [2, 11], [3, 13]], [17, 19, 23, 29], l2=0.1)
    >>> fit.coef.round(3), round(fit.intercept, 3)
    (array([2.115, 0.658]), 12.905)
    """
    data = read_dataset(X, y, weights, kernel is None)
    problem = read_problem(data, kernel, intercept, standardize, None, trend)
    tried: Refusals = ()
    is_plain_ridge = l1 is None and trend is None and positive is False and check is False
    is_plain_ridge = is_plain_ridge and route == "auto" and missing == "raise"
    is_plain_ridge = is_plain_ridge and not _has_structure(feature_groups, joint_targets, bounds)
    if is_plain_ridge and isinstance(l2, NUMBER) and (small := early_exit(problem, l2)):
        try:
            return make_fit(problem, small.run(problem, l2), small.route or route)
        except Declined as refusal:
            tried = ((small.name, refusal),)

    options = read_options(data, positive, tol, feature_groups, joint_targets, bounds)
    if kernel is not None and (
        l1 is not None or positive or _has_structure(feature_groups, joint_targets, bounds)
    ):
        raise ValueError("l1 and positive cannot go with a kernel, nor can bounds or groups")
    l2s, l1s = (
        penalty(*given, data.D, data.T, data.names, may_drop=kernel is None)
        for given in ((l2, "l2"), (l1, "l1"))
    )
    if kernel is not None and (l2 is None or len(l2s) > 1):
        raise ValueError("With a kernel, l2 must be given, as one number or as (1, T)")
    if (free := problem.penalty_factor) is not None:  # a linear model's trend
        l2s, l1s = (np.where(free[:, None], values, 0.0) for values in (l2s, l1s))
        problem.penalty_factor = None
    problem, kept = without_infinite(problem, _left_out(l2s + l1s, data.D))
    options, l2s, l1s = kept.options(options), kept.of(l2s), kept.of(l1s)
    is_lasso = options.positive or bounds is not None or l1s.any()
    if is_lasso and one_of(route, "route", ROUTES) == "dual":
        raise ValueError('l1 and positive cannot go with route="dual", nor can bounds')

    def fit(problem: Problem, l2s: Array, l1s: Array, route: str) -> Fit:
        if is_lasso:
            found = fit_lasso(problem, options, l1s, l2s)
        else:
            found = fit_ridge(read_plan(problem, route), l2s, tried)
        if check and is_lasso and options.has_blocks:
            check_blocks(found, problem, options, l1s, l2s)
        elif check:
            model = {"intercept": intercept, "standardize": standardize, "trend": problem.trend}
            check_fit(
                found, problem.data, kernel=kernel, l2=l2s, l1=l1s, positive=positive, **model
            )
        return found

    with _progress.shown(progress):
        if one_of(missing, "missing", MISSING) == "drop":
            return kept.restored(fit_complete_rows(problem, fit, l2s, l1s, route, options.joint))
        return kept.restored(fit(problem, l2s, l1s, route))


def _has_structure(feature_groups: Any, joint_targets: Any, bounds: Any) -> bool:
    return feature_groups is not None or joint_targets is not False or bounds is not None


def _left_out(penalties: Array, D: int) -> Array | None:
    if penalties.max() < np.inf:
        return None
    is_out = np.isinf(penalties)
    if (is_out != is_out[:, :1]).any():
        raise ValueError(
            "An infinite l1 or l2 leaves a feature out, so it must hold for every target"
        )
    return np.broadcast_to(is_out[:, 0], D)
