"""`lasso_cv`: check, plan, search, refit, wrap."""

import numpy as np
from numpy.typing import ArrayLike

from .. import _plan, _progress
from .._check.lasso import check_selection
from .._data import arguments, dataset, frames
from .._data.folds import across_folds, read_folds
from .._results.fit import make_fit
from .._results.path import Selection
from .._solvers.lasso.problem import require_gap
from .._solvers.selection import RULES, choose
from .._typing import FoldsLike, MatrixLike, PenaltyLike, Rule
from .lasso_path import make_path, read_options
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
    l2_ratio: float = 0,
    positive: bool = False,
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
    l2_ratio : float, default=0
        Each fit has ``l2 = l2_ratio * l1``. Above 0, it is the elastic net.
    positive : bool, default=False
        Hold every coefficient at 0 or above.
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
        A multiplier on both of each feature's penalties; 0 leaves it unpenalised.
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
    data = dataset.read_dataset(X, y, weights)
    grid = arguments.read_grid(l1s, "l1s")
    problem = read_problem(data, None, intercept, standardize, penalty_factor)
    options = read_options(positive, tol)
    folds = read_folds(cv, groups, data, shuffle, seed)
    l2_ratio = arguments.number(l2_ratio, "l2_ratio")
    arguments.one_of(rule, "rule", RULES)
    with _progress.shown(progress):
        scorer = _plan.lasso_folds(problem, options, folds, l2_ratio)
        grid, by_fold = scorer.search(grid)
        errors, std_errors = across_folds(by_fold.T, scorer.weights)
        penalty = float(grid[choose(grid, errors, std_errors, rule)])
        l1 = np.array([[penalty]])
        if scorer.whole.penalised_steps(l1):
            fit = make_fit(problem, scorer.whole.solve(l1, l2_ratio * l1), "primal")
        else:
            fit = fit_ridge(_plan.Plan(problem), 0 * l1)
        held_out = scorer.held_out(penalty)
    held_out = held_out[:, 0] if data.one_target else held_out
    chosen = Selection(penalty, None, fit, grid, errors, std_errors, held_out, by_fold)
    paths, k = scorer.paths_at(penalty)
    gap = np.max([fit.report.gap or 0.0, *(path.gaps()[k] for path in paths)])
    require_gap(gap, options.tol, chosen, f" at the chosen l1={penalty:g}")
    if check:
        fits = [make_path(data, path)[k] for path in paths]
        check_selection(chosen, folds, fits, problem, options.positive, l2_ratio)
    return chosen
