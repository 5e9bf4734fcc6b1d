"""`lasso_cv`: check, plan, search, refit, wrap."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from .. import _progress
from .._check.lasso import check_selection
from .._data import arguments, arrays, dataset, frames
from .._data.folds import across_folds, read_folds
from .._plan.lasso import lasso_folds
from .._plan.ridge import Plan
from .._problem import Problem
from .._results.fit import Fit, make_fit
from .._results.path import Path, path_of
from .._results.refits import Refits
from .._results.selection import Curve, Selection
from .._solvers.lasso.cv import LassoFolds
from .._solvers.lasso.problem import Options, require_gap
from .._solvers.selection import RULES, choose
from .._typing import Array, BoundsLike, FoldsLike, LabelsLike, MatrixLike, PenaltyLike, Rule
from .lasso_path import fit_path, make_path, read_options
from .left_out import Kept, without_infinite
from .ridge import fit_ridge, read_problem


def lasso_cv(
    X: MatrixLike,
    y: MatrixLike,
    l1s: int | ArrayLike = 100,
    *,
    cv: FoldsLike | None = 5,
    groups: ArrayLike | None = None,
    shuffle: bool = True,
    seed: int = 0,
    l2_ratio: ArrayLike = 0,
    relax: bool = False,
    positive: bool = False,
    feature_groups: LabelsLike | None = None,
    joint_targets: bool = False,
    bounds: BoundsLike | None = None,
    tol: float = 1e-8,
    rule: Rule = "min",
    weights: ArrayLike | None = None,
    intercept: bool = True,
    standardize: bool = False,
    penalty_factor: PenaltyLike | None = None,
    check: bool = False,
    progress: bool = True,
) -> Selection:
    """Choose the lasso's `l1` by cross-validation, and fit all the rows at it.

    Each fold centres and standardises its own rows, and its penalties are scaled by its share of
    the weight.

    Parameters
    ----------
    X : array-like, sparse matrix, data frame or Dask array of shape (N, D)
        The rows. A vector of shape (N,) is one feature.
    y : array-like of shape (N,) or (N, T)
        The targets, which share one penalty.
    l1s : int or array-like of shape (K,), default=100
        The penalties to try. A count starts as the grid of `lasso_path`, and goes on down until
        smaller penalties can no longer change any fold's fit.
    cv : int, splitter, iterable of (train, test) or None, default=5
        A count of folds, a scikit-learn splitter, pairs of row numbers, or None to leave out each
        row or group in turn.
    groups : array-like of shape (N,), optional
        A label for each row. A group stays in one fold.
    shuffle : bool, default=True
        Deal the rows to a count of folds at random, or else keep them in order.
    seed : int, default=0
        The seed of the shuffle.
    l2_ratio : float or array-like, default=0
        The elastic net's l2, as a multiple of l1. From several, the best is chosen too.
    relax : bool, default=False
        Also try blends of each fit with least squares on its features: the relaxed lasso.
    positive : bool, default=False
        Hold every coefficient at 0 or above.
    feature_groups : array-like of shape (D,), mapping or "each", optional
        A label for each feature. The group lasso has l1·√(group's size)·‖w of a group‖ for |w|.
    joint_targets : bool, default=False
        The multi-task lasso: a feature's coefficients for all the targets are one group.
    bounds : (lower, upper), optional
        For the coefficients, each one number or one per feature. It cannot go with groups.
    tol : float, default=1e-8
        The relative duality gap to reach at each penalty.
    rule : {"min", "1se"}, default="min"
        Choose the least error, or the largest penalty within a standard error of it.
    weights : array-like of shape (N,), optional
        One for each row, never rescaled. A weight of 2 repeats a row, and 0 drops it.
    intercept : bool, default=True
        Whether to fit an intercept, which is never penalised.
    standardize : bool, default=False
        Fit on columns of unit variance. Coefficients come back in the caller's units.
    penalty_factor : array-like of shape (D,) or mapping, optional
        A multiplier on both of each feature's penalties. 0 leaves it unpenalised, and infinity
        leaves it out. A mapping gives 1 to the columns that it does not name.
    check : bool, default=False
        Compare the fit, and each fold's at the chosen penalty, with `fastridge.reference`.
    progress : bool, default=True
        Show a bar on a terminal or in a notebook, once the call has run for 2 seconds.

    Returns
    -------
    Selection
        The chosen penalty and its fit, the errors at each penalty, and held-out predictions.

    Raises
    ------
    ValueError, TypeError
        If an argument is bad. The message names it, and the row and column where there is one.
    ConvergenceError
        If a gap at the chosen penalty is above `tol`. Its `fit` is the whole Selection.
    CheckError
        If `check` finds a difference that the gap does not explain.
    MemoryError
        If the problem is too large, before the arrays in question are allocated.

    Examples
    --------
    >>> import numpy as np
    >>> import fastridge as fr
    >>> rng = np.random.default_rng(0)
    >>> X = rng.standard_normal((200, 20))
    >>> y = 3 * X[:, 0] - 2 * X[:, 7] + rng.standard_normal(200)
    >>> np.flatnonzero(fr.lasso_cv(X, y, rule="1se").fit.coef)
    array([0, 7])
    """
    frames.check_same_index(X=X, y=y, groups=groups)
    data = dataset.read_dataset(X, y, weights, is_linear=True)
    grid = arguments.read_grid(l1s, "l1s")
    problem, kept = without_infinite(
        read_problem(data, None, intercept, standardize, penalty_factor)
    )
    options = kept.options(read_options(data, positive, tol, feature_groups, joint_targets, bounds))
    folds = read_folds(cv, groups, data, shuffle, seed)
    ratios = _read_ratios(l2_ratio)
    arguments.one_of(rule, "rule", RULES)
    if arguments.flag(relax, "relax") and (options.positive or bounds is not None):
        raise ValueError("relax cannot go with positive or bounds, which least squares would break")
    curves: list[Curve] = []

    def searched() -> Iterator[_Search]:
        for r in ratios:
            for found in _searches(lasso_folds(problem, options, folds, r), grid, relax):
                curves.append(
                    Curve(found.grid, found.errors, found.std_errors, None, r, found.share)
                )
                yield found

    with _progress.shown(progress):
        best = min(searched(), key=lambda found: found.errors.min())
        scorer, l1s, ratio = best.scorer, best.grid, best.scorer.l2_ratio
        penalty = float(l1s[choose(l1s, best.errors, best.std_errors, rule)])
        l1 = np.array([[penalty]])
        if scorer.whole.penalised_steps(l1):
            lasso = make_fit(scorer.problem, scorer.whole.solve(l1, ratio * l1), "primal")
        else:
            lasso = fit_ridge(Plan(problem), 0 * l1)
        fit = _relaxed(problem, lasso, best.share)
        held_out = scorer.held_out(penalty)
    held_out = held_out[:, 0] if data.one_target else held_out
    curve = l1s, best.errors, best.std_errors, held_out, best.by_fold
    chosen = Selection(penalty, None, kept.restored(fit), *curve, l2_ratio=ratio, relax=best.share)
    chosen._curves = tuple(curves) if len(curves) > 1 else ()
    chosen._refits = _refits(problem, options, kept, l1s, ratio, best.share)
    paths, k = best.plain.paths_at(penalty)
    gap = np.max([fit.report.gap or 0.0, *(path.gaps()[k] for path in paths)])
    require_gap(gap, options.tol, chosen, f" at the chosen l1={penalty:g}")
    if check:
        fits, scored = (
            [make_path(scorer.problem, p)[k] for p in s.paths_at(penalty)[0]]
            for s in (best.plain, scorer)
        )
        check_selection(chosen, folds, [*fits, lasso], scored, problem, options, ratio)
    return chosen


class _Search(NamedTuple):
    plain: LassoFolds
    scorer: LassoFolds  # the same, or relaxed
    share: float
    grid: Array
    by_fold: Array
    errors: Array
    std_errors: Array


def _read_ratios(l2_ratio: Any) -> list[float]:
    values = arrays.read_floats(l2_ratio, "l2_ratio")
    if values.ndim > 1 or not values.size:
        raise ValueError(f"l2_ratio must be one number or a list of them, not {l2_ratio!r}")
    return arguments.check_sign(values, "l2_ratio").ravel().tolist()


def _searches(plain: LassoFolds, grid: Any, relax: bool) -> Iterator[_Search]:
    grid = plain.search(grid)
    for share, scorer in chain([(1.0, plain)], plain.relaxed() if relax else ()):
        by_fold = scorer.by_fold()[: len(grid), :, 0]
        yield _Search(plain, scorer, share, grid, by_fold, *across_folds(by_fold.T, plain.weights))


def _relaxed(problem: Problem, lasso: Fit, share: float) -> Fit:
    if share == 1:
        return lasso
    W, levels = lasso._matrix.copy(), lasso._levels.copy()
    for t in np.flatnonzero(W.any(axis=0)):
        own = replace(problem, data=problem.data.with_targets([t]), penalty_factor=None, known={})
        own, kept = without_infinite(own, W[:, t] == 0)
        refit = kept.restored(fit_ridge(Plan(own), np.zeros((1, 1))))
        W[:, t] += (1 - share) * (refit._matrix[:, 0] - W[:, t])
        levels[t] += (1 - share) * (refit._levels[0] - levels[t])
    return lasso._with(W, levels, None)


def _refits(
    problem: Problem, options: Options, kept: Kept, l1s: Array, ratio: float, share: float
) -> Refits:
    def fit(problem: Problem, l1: Any) -> Fit:
        (lasso,) = fit_path(problem, options, np.array([l1]), ratio, kept)
        return kept.restored(_relaxed(problem, lasso, share))

    def path(problem: Problem) -> Path:
        lasso = fit_path(problem, options, l1s, ratio, kept)
        if share != 1:
            lasso = path_of(l1s, [_relaxed(problem, each, share) for each in lasso])
        return kept.restored(lasso)

    return Refits(problem, path, fit)
