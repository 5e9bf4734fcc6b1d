"""`ridge_path`: every penalty from one reduction of the problem."""

from functools import partial
from typing import Any

import numpy as np

from ._data.dataset import read_dataset
from ._engine import progress as bars
from ._engine.views import Array
from ._models import check_resolved, fit_ridge, make_space
from ._results import Expansion
from ._selection import Path, least_of, read_grid
from ._solvers.path import FOR_PATH, along_path, path_reports
from ._solvers.primal import WORST_CONDITION
from ._solvers.search import counted_grid
from ._solvers.spectrum import FeatureSpectrum, Spread
from ._solvers.tridiagonal import form_of


def ridge_path(
    X: Any,
    y: Any,
    l2s: Any = 100,
    *,
    kernel: Any = None,
    weights: Any = None,
    intercept: bool = True,
    standardize: bool = False,
    penalty_factor: Any = None,
    route: str = "auto",
    progress: bool = True,
) -> Path:
    """Ridge at many penalties, for the cost of a few fits.

    Args:
        l2s: the penalties, kept in their order; or how many to space, falling, over the range in
            which they change the fit.
        penalty_factor: a multiplier on each feature's penalty; 0 leaves it free.

    The other arguments are those of `solve`.
    """
    data = read_dataset(X, y, weights)
    grid = read_grid(l2s, "l2s")
    space = make_space(data, kernel, penalty_factor, intercept, standardize, route)
    with bars.shown(progress):
        least = least_of(grid)
        quick = None if least == 0 else form_of(space, least, FOR_PATH)  # at 0 the rank is wanted
        form = quick or space.spectrum(least or 0.0, FOR_PATH)
        grid = counted_grid([form], grid) if isinstance(grid, int) else grid
        check_resolved(space, [form], least or grid.min())
        W, b, A = along_path(space, form, grid)
        exact = {k: fit_ridge(space, grid[k].reshape(1, 1)) for k in _beyond(form, grid)}
    for k, fit in exact.items():
        W[:, k] = (fit.coef if fit._expansion is None else fit._expansion.weights).reshape(
            len(W), -1
        )
        b[k] = fit.intercept
    given = {k: fit.report for k, fit in exact.items()}
    reports = partial(path_reports, form.method, form.span(), grid.copy(), given)
    stored = W.swapaxes(0, 1).reshape(len(grid), -1)
    path = Path(grid, b[:, 0] if data.one_target else b, space.route, reports, stored, data.names)
    if kernel is not None:
        path._expansion = Expansion(space.basis, W[:, 0].copy(), data.D)
        targets = 0 if data.one_target else slice(None)
        path.dual_coefs = None if A is None else A.swapaxes(0, 1)[..., targets]
    return path


def _beyond(form: Spread, l2s: Array) -> list[int]:
    """The penalties that are worth a solve of their own, which can refine and find the rank."""
    if not isinstance(form, FeatureSpectrum):
        return []
    return np.flatnonzero((l2s == 0) | (form.condition(l2s) > WORST_CONDITION)).tolist()
