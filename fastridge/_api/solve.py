"""`solve`: check, choose a route, solve, wrap."""

from typing import Any

from .. import _progress as bars
from .._check.compare import check_fit
from .._data.arguments import NUMBER, flag, one_of, penalty
from .._data.arrays import LARGEST
from .._data.dataset import at_a_glance, read_dataset
from .._plan import ROUTES
from .._results.fit import Fit
from .._solvers.ridge.old_small import EVEN, try_small
from .lasso_path import fit_lasso, read_options
from .ridge import fit_ridge, make_space


def solve(
    X: Any,
    y: Any,
    *,
    l2: Any = None,
    l1: Any = None,
    kernel: Any = None,
    weights: Any = None,
    intercept: bool = True,
    standardize: bool = False,
    positive: bool = False,
    route: str = "auto",
    tol: float = 1e-8,
    check: bool = False,
    progress: bool = True,
) -> Fit:
    """Minimise Σ weights·(y − b − x·w)² + Σ l2·w² + Σ l1·|w|.

    With a kernel, f(x) = b + Σ a·k(x, xₙ) and the penalty is l2·aᵀKa.

    Args:
        X: (N, D), or (N,) for one feature: an array, a sparse matrix, a frame or a Dask array.
        y: (N,) or (N, T).
        l2, l1: one number, one per feature (D,), or 2-D to broadcast against (D, T).
            Left out, each is 0; a kernel needs `l2`, as a number or (1, T).
        kernel: a kernel, a function (X, Z) -> matrix, or "precomputed".
        weights: one per row, never rescaled.
        intercept: whether to fit b, which is never penalised.
        standardize: fit on columns of unit variance; coefficients keep the caller's units.
        positive: hold every coefficient at 0 or above.
        route: "primal" is O(ND² + D³), "dual" is O(N²D + N³), and "auto" takes the cheaper.
        tol: the relative duality gap to reach, with `l1` or `positive`.
        check: solve again with `fastridge.reference`, and raise CheckError if the two differ.
        progress: show a bar on a terminal or in a notebook, once the call has run for 2 seconds.
    """
    # The commonest arguments go straight to the engine: the checks would outlast a small fit.
    plain = l1 is None and positive is False and route == "auto"
    plain = (
        plain
        and type(intercept) is type(standardize) is bool
        and isinstance(l2, NUMBER)
        and 0 <= l2 < LARGEST
    )
    glance = at_a_glance(X, y, weights) if plain else None
    data = glance or read_dataset(X, y, weights)
    fit = try_small(data, kernel, float(l2), EVEN, intercept, standardize, route) if plain else None
    if fit and not check:
        return fit
    data = read_dataset(X, y, weights) if glance else data
    if kernel is not None and (l1 is not None or positive):
        raise ValueError("l1 and positive cannot go with a kernel")
    shape = data.D, data.T, data.names
    ridge = penalty(l2, "l2", *shape)
    lasso = penalty(l1, "l1", *shape)
    with bars.shown(progress):
        if flag(positive, "positive") or lasso.any():
            if one_of(route, "route", ROUTES) == "dual":
                raise ValueError('l1 and positive cannot go with route="dual"')
            fit = fit_lasso(data, read_options(intercept, standardize, positive, tol), lasso, ridge)
        elif not fit:
            if kernel is not None and (l2 is None or len(ridge) > 1):
                raise ValueError("With a kernel, l2 must be given, as one number or as (1, T)")
            space = make_space(data, kernel, None, intercept, standardize, route)
            fit = fit_ridge(space, ridge, declined=plain and kernel is None)
    if check:
        options = {"intercept": intercept, "standardize": standardize, "positive": positive}
        check_fit(fit, data, kernel=kernel, l2=ridge, l1=lasso, **options)
    return fit
