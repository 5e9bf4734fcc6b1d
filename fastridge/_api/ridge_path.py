"""`ridge_path`: every penalty from one reduction of the problem."""

from numpy.typing import ArrayLike

from .. import _progress
from .._check.ridge import check_path
from .._data import arguments, dataset
from .._results.path import Path, make_path
from .._typing import ColumnsLike, KernelLike, MatrixLike, PenaltyLike, Route
from .left_out import without_infinite
from .ridge import read_plan, read_problem


def ridge_path(
    X: MatrixLike,
    y: MatrixLike,
    l2s: int | ArrayLike = 100,
    *,
    kernel: KernelLike | None = None,
    trend: ColumnsLike | None = None,
    weights: ArrayLike | None = None,
    intercept: bool = True,
    standardize: bool = False,
    penalty_factor: PenaltyLike | None = None,
    route: Route = "auto",
    check: bool = False,
    progress: bool = True,
) -> Path:
    """Ridge at many penalties, for the cost of a few fits.

    Parameters
    ----------
    X : array-like, sparse matrix, data frame or Dask array of shape (N, D)
        The rows. A vector of shape (N,) is one feature.
    y : array-like of shape (N,) or (N, T)
        The targets. Results have a last axis T if `y` has one.
    l2s : int or array-like of shape (K,), default=100
        The penalties, kept in their order; or how many to space, falling, over the range in which
        they change the fit.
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
    penalty_factor : array-like of shape (D,) or mapping, optional
        A multiplier on each feature's penalty. 0 leaves it free, and infinity leaves it out. A
        mapping gives 1 to the columns that it does not name.
    route : {"auto", "primal", "dual"}, default="auto"
        "primal" is O(ND² + D³), "dual" is O(N²D + N³), and "auto" takes the cheaper.
    check : bool, default=False
        Solve at every penalty again with `fastridge.reference`, and compare.
    progress : bool, default=True
        Show a bar on a terminal or in a notebook, once the call has run for 2 seconds.

    Returns
    -------
    Path
        ``path[k]`` is the `Fit` at ``path.penalties[k]``.

    Raises
    ------
    ValueError, TypeError
        If an argument is bad. The message names it, and the row and column where there is one.
    NotPositiveDefiniteError
        If a kernel matrix is singular at the penalty, or is not a valid one.
    CheckError
        If `check` finds a difference that the conditioning does not explain.
    MemoryError
        If the problem is too large, before anything is allocated.

    Examples
    --------
    >>> import fastridge as fr
    >>> path = fr.ridge_path([0, 1, 2], [0, 2, 4], [2, 6])
    >>> path.coefs.round(3)
    array([[1. ],
           [0.5]])
    """
    data = dataset.read_dataset(X, y, weights, kernel is None)
    grid = arguments.read_grid(l2s, "l2s")
    model = intercept, standardize, penalty_factor, trend
    problem, kept = without_infinite(read_problem(data, kernel, *model))
    plan = read_plan(problem, route)
    with _progress.shown(progress):
        path = make_path(problem, plan.path(grid), plan.route)
    if check:
        check_path(path, problem, kernel)
    return kept.restored(path)
