"""`ridge_cv`: every penalty scored from one reduction of each training set."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .. import _progress
from .._check.ridge import check_choice
from .._data import dataset, frames
from .._data.arguments import flag, one_of, read_grid
from .._data.folds import Fold, check_leave_one_out, read_folds, read_shuffle
from .._data.labels import read_feature_groups
from .._plan.fallback import Outcome
from .._plan.ridge import Plan
from .._problem import Problem
from .._results.fit import Fit
from .._results.path import Path, make_path, path_of
from .._results.refits import Refits
from .._results.selection import Curve, Selection
from .._solvers.selection import RULES, Criterion
from .._solvers.solution import Report
from .._typing import (
    Array,
    ColumnsLike,
    FoldsLike,
    KernelLike,
    LabelsLike,
    MatrixLike,
    PenaltyLike,
    Route,
    Rule,
)
from .groups import banded_ridge
from .left_out import Kept, without_infinite
from .ridge import fit_ridge, read_plan, read_problem


def ridge_cv(
    X: MatrixLike,
    y: MatrixLike,
    l2s: int | ArrayLike | None = None,
    *,
    cv: FoldsLike | None = None,
    groups: ArrayLike | None = None,
    shuffle: bool = True,
    seed: int = 0,
    kernel: KernelLike | Sequence[KernelLike] | None = None,
    feature_groups: LabelsLike | None = None,
    per_target: bool = False,
    rule: Rule = "min",
    trend: ColumnsLike | None = None,
    weights: ArrayLike | None = None,
    intercept: bool = True,
    standardize: bool = False,
    penalty_factor: PenaltyLike | None = None,
    route: Route = "auto",
    check: bool = False,
    progress: bool = True,
) -> Selection:
    """Choose `l2` by cross-validation, with no refit for each penalty.

    Parameters
    ----------
    X : array-like, sparse matrix, data frame or Dask array of shape (N, D)
        The rows. A vector of shape (N,) is one feature.
    y : array-like of shape (N,) or (N, T)
        The targets. Results have a last axis T if `y` has one.
    l2s : int or array-like of shape (K,), optional
        The penalties, or how many to space over the range in which they change the fit. None
        searches that whole range, and refines around its minima.
    cv : int, splitter or iterable of (train, test), optional
        None for exact leave-one-out, a count of folds, a scikit-learn splitter, or pairs of row
        numbers.
    groups : array-like of shape (N,), optional
        A label for each row; a group stays in one fold. With ``cv=None``, each group is a fold.
    shuffle : bool, default=True
        Deal the rows to a count of folds at random, or else keep them in order.
    seed : int, default=0
        The seed of that deal.
    kernel : Kernel, Nystrom, callable or "precomputed", or a list of them, optional
        A kernel, or several to choose from.
    feature_groups : array-like of shape (D,), mapping or "each", optional
        A label for each feature. Each group gets a penalty of its own: banded ridge.
    per_target : bool, default=False
        Choose a penalty for each target.
    rule : {"min", "1se"}, default="min"
        The least error, or the largest penalty within a standard error of it.
    trend : "all", int, str or iterable of them, optional
        Columns of X, by position or name, that enter linearly with no penalty, beside any kernel.
    weights : array-like of shape (N,), optional
        One for each row, never rescaled. A weight of 2 repeats a row, and 0 drops it.
    intercept : bool, default=True
        Whether to fit b, which is never penalised.
    standardize : bool, default=False
        Fit on columns of unit variance. Coefficients come back in the caller's units.
    penalty_factor : array-like of shape (D,) or mapping, optional
        A multiplier on each feature's penalty. 0 leaves it free, and infinity leaves it out. A
        mapping gives 1 to the columns that it does not name.
    route : {"auto", "primal", "dual"}, default="auto"
        "primal" is O(ND² + D³), "dual" is O(N²D + N³), and "auto" takes the cheaper.
    check : bool, default=False
        Compare the chosen fit and its held-out predictions with refits by `fastridge.reference`.
    progress : bool, default=True
        Show a bar on a terminal or in a notebook, once the call has run for 2 seconds.

    Returns
    -------
    Selection
        The chosen penalty, the fit of all the rows at it, and the curve of errors.

    Raises
    ------
    ValueError, TypeError
        If an argument is bad, or a row alone determines a free feature and so cannot be left out.
    NotPositiveDefiniteError
        If a kernel matrix is singular at the penalty, or is not a valid one.
    CheckError
        If `check` finds a difference that the conditioning does not explain.
    MemoryError
        If the problem is too large, before anything is allocated.

    Examples
    --------
    >>> import fastridge as fr
    >>> chosen = fr.ridge_cv([[0, 0], [0, 1], [1, 0], [1, 1]], [0, -1, 1, 3], [1.0, 100.0])
    >>> chosen.penalty, chosen.errors.round(3)
    (1.0, array([3.875, 3.883]))
    """
    frames.check_same_index(X=X, y=y, groups=groups)
    data = dataset.read_dataset(X, y, weights, kernel is None)
    grid = None if l2s is None else read_grid(l2s, "l2s")
    shuffle, seed = read_shuffle(shuffle, seed)
    criterion = Criterion(one_of(rule, "rule", RULES), not flag(per_target, "per_target"))
    folds = None if cv is None and groups is None else read_folds(cv, groups, data, shuffle, seed)
    if folds is None:
        check_leave_one_out(data)
    kernels: list[Any] = list(kernel) if isinstance(kernel, (list, tuple)) else [kernel]
    if not kernels:
        raise ValueError("kernel is an empty list")
    problems = [
        read_problem(data, k, intercept, standardize, penalty_factor, trend) for k in kernels
    ]
    narrowed = list(map(without_infinite, problems))
    plans, kept = [read_plan(problem, route) for problem, _ in narrowed], narrowed[0][1]
    target: Any = 0 if criterion.pooled or data.one_target else slice(None)
    del problems, narrowed

    with _progress.shown(progress):
        if feature_groups is None:
            best, plan, outcome, curves = _best(kernels, plans, grid, folds, criterion, target)
            found, report = outcome.result, outcome.stamped(Report(outcome.result.method))
            fit, penalties = fit_ridge(plan, found.chosen[None]), None
        else:
            codes = kept.codes(read_feature_groups(feature_groups, data.D, data.names))
            best, plan, curves = None, plans[-1], ()
            fit, penalties, found = banded_ridge(plan, codes, grid, folds, criterion, check)
            report = Report(found.method, solver="banded")
    chosen, tried, errors, std_errors, held_out, by_fold, _ = found
    data = plan.problem.data
    if folds is None and data.weights is not None:  # a row with no say is predicted by the fit
        idle = np.flatnonzero(np.isnan(held_out[:, 0]))
        held_out[idle] = fit.predict(data.X[idle].astype(float)).reshape(len(idle), data.T)
    if check and penalties is None:
        check_choice(fit, held_out, plan.problem, best, chosen, folds)

    penalty = chosen.item() if target == 0 else chosen
    curve = tried, errors[:, target], std_errors[:, target]
    held_out = held_out[:, 0] if data.one_target else held_out
    by_fold = None if by_fold is None else by_fold[..., target]
    result = Selection(penalty, best, kept.restored(fit), *curve, held_out, by_fold, report)
    if penalties is not None:
        result.level, result.penalty = penalty, kept.widened(penalties[:, target], np.inf)
        penalties = penalties / np.where(chosen, chosen, 1.0)
    result._curves, result._refits = curves, _refits(plan.problem, route, kept, tried, penalties)
    return result


def _best(
    kernels: list[Any],
    plans: list[Plan],
    grid: Any,
    folds: list[Fold] | None,
    criterion: Criterion,
    target: Any,
) -> tuple[Any, Plan, Outcome, tuple[Curve, ...]]:
    """The best kernel with its plan and search, and the curves of all, if there are several."""
    if len(plans) == 1:
        return kernels[0], plans[0], plans[0].search(grid, folds, criterion), ()
    curves = []

    def searched(kernel: Any) -> tuple[Any, Plan, Outcome]:
        plan = plans.pop(0)  # so that only the best kernel's matrix and this one's are in memory
        outcome = plan.search(grid, folds, criterion)
        _, l2s, errors, std_errors, *_ = outcome.result
        curves.append(Curve(l2s, errors[:, target], std_errors[:, target], kernel))
        return kernel, plan, outcome

    pending = map(searched, _progress.track(kernels, len(kernels), "kernels"))
    best = min(pending, key=lambda found: found[2].result.errors.min(axis=0).mean())
    return *best, tuple(curves)


def _refits(problem: Problem, route: str, kept: Kept, l2s: Array, bands: Array | None) -> Refits:
    """`bands` (D, T) are banded ridge's penalties at a level of 1."""

    def fit(problem: Problem, l2: Any) -> Fit:
        penalties = np.reshape(l2, (1, -1))
        if bands is not None:
            problem.penalty_factor, penalties = None, bands * penalties
        return kept.restored(fit_ridge(Plan(problem, route), penalties))

    def path(problem: Problem) -> Path:
        if bands is not None:
            return path_of(l2s, [fit(problem, level) for level in l2s])
        plan = Plan(problem, route)
        return kept.restored(make_path(problem, plan.path(l2s), plan.route))

    return Refits(problem, path, fit)
