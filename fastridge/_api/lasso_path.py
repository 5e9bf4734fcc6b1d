"""`lasso_path`, and the steps that the lasso's calls share."""

from typing import Any

from numpy.typing import ArrayLike

from .. import _progress
from .._check.lasso import check_path
from .._data.arguments import flag, number, read_bounds, read_grid
from .._data.dataset import Dataset, read_dataset
from .._data.labels import read_feature_groups
from .._plan.lasso import prepare
from .._problem import Problem
from .._results.fit import Fit, make_fit
from .._results.path import Path
from .._solvers.lasso.path import SolvedPath, default_grid, solve_path
from .._solvers.lasso.problem import Options, require_gap
from .._typing import Array, BoundsLike, LabelsLike, MatrixLike, PenaltyLike
from .left_out import Kept, without_infinite
from .ridge import read_problem


def read_options(
    data: Dataset,
    positive: Any,
    tol: Any,
    groups: Any = None,
    joint: Any = False,
    bounds: Any = None,
) -> Options:
    options = Options(flag(positive, "positive"), number(tol, "tol", zero=False))
    joint = flag(joint, "joint_targets")
    if groups is None and bounds is None and not joint:
        return options
    if (groups is not None or joint) and (bounds is not None or options.positive):
        raise ValueError("bounds and positive cannot go with feature_groups or joint_targets")
    if bounds is not None:
        if options.positive:
            raise ValueError("Give bounds or positive, not both: positive is bounds=(0, None)")
        return options._replace(bounds=read_bounds(bounds, data.D, data.names))
    codes = None if groups is None else read_feature_groups(groups, data.D, data.names)
    # Groups of one are the plain lasso.
    return options._replace(
        codes=None if codes is None or codes.max() + 1 == data.D else codes,
        joint=joint and data.T > 1,
    )


def fit_lasso(problem: Problem, options: Options, l1: Array, l2: Array) -> Fit:
    """The certified fit, at penalties that broadcast against (D, T)."""
    fit = make_fit(problem, prepare(problem, options).solve(l1, l2), "primal")
    require_gap(fit.report.gap, options.tol, fit)
    return fit


def make_path(problem: Problem, solved: SolvedPath) -> Path:
    data = problem.data
    intercepts = solved.intercepts()[:, 0] if data.one_target else solved.intercepts()
    path = Path(solved.l1s, intercepts, "primal", solved.reports(), solved.coefs(), data.names)
    path._layout, path._spreads = data.layout, problem.spreads
    return path


def fit_path(problem: Problem, options: Options, grid: Any, l2_ratio: float, kept: Kept) -> Path:
    """The certified path, on the columns that are kept."""
    steps = grid - 1 if isinstance(grid, int) else len(grid)  # a counted grid starts at w = 0
    lasso = prepare(problem, options, steps)
    grid = default_grid(lasso, grid) if isinstance(grid, int) else grid
    solved = solve_path(lasso, grid, l2_ratio)
    path, gaps = make_path(problem, solved), solved.gaps()
    worst = gaps.argmax()
    require_gap(gaps[worst], options.tol, kept.restored(path), f" at l1={grid[worst]:g}")
    return path


def lasso_path(
    X: MatrixLike,
    y: MatrixLike,
    l1s: int | ArrayLike = 100,
    *,
    l2_ratio: float = 0,
    positive: bool = False,
    feature_groups: LabelsLike | None = None,
    joint_targets: bool = False,
    bounds: BoundsLike | None = None,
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
    feature_groups : array-like of shape (D,), mapping or "each", optional
        A label for each feature. The group lasso has l1·√(group's size)·‖w of a group‖ for |w|.
    joint_targets : bool, default=False
        The multi-task lasso: a feature's coefficients for all the targets are one group.
    bounds : (lower, upper), optional
        For the coefficients, each one number or one per feature. It cannot go with groups.
    tol : float, default=1e-8
        The relative duality gap to reach at each penalty.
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
    data = read_dataset(X, y, weights, is_linear=True)
    grid = read_grid(l1s, "l1s")
    problem, kept = without_infinite(
        read_problem(data, None, intercept, standardize, penalty_factor)
    )
    options = kept.options(read_options(data, positive, tol, feature_groups, joint_targets, bounds))
    l2_ratio = number(l2_ratio, "l2_ratio")
    with _progress.shown(progress):
        path = fit_path(problem, options, grid, l2_ratio, kept)
    if check:
        check_path(path, problem, options, l2_ratio)
    return kept.restored(path)
