"""`lasso_path`, and the steps that the lasso's calls share."""

from typing import Any

from numpy.typing import ArrayLike

from .. import _plan, _progress
from .._check.lasso import check_path
from .._data.arguments import flag, number, read_grid
from .._data.dataset import Dataset, read_dataset
from .._problem import Problem
from .._results.fit import Fit, make_fit
from .._results.path import Path
from .._solvers.lasso.path import SolvedPath, default_grid, solve_path
from .._solvers.lasso.problem import Options, require_gap
from .._typing import Array, MatrixLike, PenaltyLike
from .ridge import read_problem


def read_options(positive: Any, tol: Any) -> Options:
    return Options(flag(positive, "positive"), number(tol, "tol", zero=False))


def fit_lasso(problem: Problem, options: Options, l1: Array, l2: Array) -> Fit:
    """The certified fit, at penalties that broadcast against (D, T)."""
    fit = make_fit(problem, _plan.lasso(problem, options).solve(l1, l2), "primal")
    require_gap(fit.report.gap, options.tol, fit)
    return fit


def make_path(data: Dataset, solved: SolvedPath) -> Path:
    intercepts = solved.intercepts()[:, 0] if data.one_target else solved.intercepts()
    return Path(solved.l1s, intercepts, "primal", solved.reports(), solved.coefs(), data.names)


def lasso_path(
    X: MatrixLike,
    y: MatrixLike,
    l1s: int | ArrayLike = 100,
    *,
    l2_ratio: float = 0,
    positive: bool = False,
    tol: float = 1e-8,
    weights: ArrayLike | None = None,
    intercept: bool = True,
    standardize: bool = False,
    penalty_factor: PenaltyLike | None = None,
    check: bool = False,
    progress: bool = True,
) -> Path:
    """Minimise Σ weights·(y − b − x·w)² + l1·Σ (|w| + l2_ratio·w²) at each of many l1.

    Parameters
    ----------
    X : array-like, sparse matrix, data frame or Dask array of shape (N, D)
        The rows. A vector of shape (N,) is one feature.
    y : array-like of shape (N,) or (N, T)
        The targets. Each is a problem of its own.
    l1s : int or array-like of shape (K,), default=100
        The penalties, which keep their order. A count gives that many, falling geometrically from
        where the first penalised feature enters to 1e-3 of that, or 1e-2 when D > N.
    l2_ratio : float, default=0
        Each fit has ``l2 = l2_ratio * l1``. Above 0, it is the elastic net.
    positive : bool, default=False
        Hold every coefficient at 0 or above.
    tol : float, default=1e-8
        The relative duality gap to reach at each penalty.
    weights : array-like of shape (N,), optional
        One for each row, never rescaled. A weight of 2 repeats a row, and 0 drops it.
    intercept : bool, default=True
        Whether to fit an intercept, which is never penalised.
    standardize : bool, default=False
        Fit on columns of unit variance. Coefficients come back in the caller's units.
    penalty_factor : array-like of shape (D,) or mapping, optional
        A multiplier on both of each feature's penalties; 0 leaves it unpenalised.
    check : bool, default=False
        Solve at every penalty again with `fastridge.reference`, and compare.
    progress : bool, default=True
        Show a bar on a terminal or in a notebook, once the call has run for 2 seconds.

    Returns
    -------
    Path
        A fit at each penalty, with its duality gap.

    Raises
    ------
    ValueError, TypeError
        If an argument is bad. The message names it, and the row and column where there is one.
    ConvergenceError
        If a gap is above `tol`. Its `fit` is the whole Path, whose `gaps` say where.
    CheckError
        If `check` finds a difference that the gap does not explain.
    MemoryError
        If the problem is too large, before the arrays in question are allocated.

    Examples
    --------
    >>> import fastridge as fr
    >>> path = fr.lasso_path([[1, 1], [1, -1], [-1, 1], [-1, -1]], [4, 2, -2, -4], [32, 16, 4])
    >>> path.coefs.round(3)
    array([[0. , 0. ],
           [1. , 0. ],
           [2.5, 0.5]])
    """
    data = read_dataset(X, y, weights)
    grid = read_grid(l1s, "l1s")
    problem = read_problem(data, None, intercept, standardize, penalty_factor)
    options = read_options(positive, tol)
    l2_ratio = number(l2_ratio, "l2_ratio")
    with _progress.shown(progress):
        steps = grid - 1 if isinstance(grid, int) else len(grid)  # a counted grid starts at w = 0
        lasso = _plan.lasso(problem, options, steps)
        grid = default_grid(lasso, grid) if isinstance(grid, int) else grid
        solved = solve_path(lasso, grid, l2_ratio)
    path, gaps = make_path(data, solved), solved.gaps()
    worst = gaps.argmax()
    require_gap(gaps[worst], options.tol, path, f" at l1={grid[worst]:g}")
    if check:
        check_path(path, problem, options.positive, l2_ratio)
    return path
