"""`ridge_path`: every penalty from one reduction of the problem."""

from functools import partial
from typing import Any

import numpy as np

from .. import _progress as bars
from .._check.ridge import check_path
from .._data.dataset import read_dataset
from .._engine.runtime.views import Array
from .._problem import Space
from .._results.fit import Expansion
from .._results.path import Path, least_of, read_grid
from .._solvers.linalg.refine import trusted_condition
from .._solvers.ridge.primal import ACCURATE, WORST_CONDITION
from .._solvers.spectral.eigen import FeatureSpectrum, Spread
from .._solvers.spectral.path import FOR_PATH, along_path, path_reports
from .._solvers.spectral.search import counted_grid
from .._solvers.spectral.tridiagonal import form_of
from .ridge import check_resolved, fit_ridge, make_space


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
    check: bool = False,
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
        hard = np.flatnonzero(_is_hard(space, form, grid, W, A)).tolist()
        exact = {k: fit_ridge(space, grid[k].reshape(1, 1)) for k in hard}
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
    if check:
        check_path(path, space, kernel)
    return path


def _cancellation(space: Space, form: Spread, W: Array, A: Array | None) -> Array | float:
    """How far the terms of Xᵀy, or of w = Xᵀa, exceed their sum: large if y is orthogonal to X."""
    with np.errstate(all="ignore"):
        if A is not None and space.is_linear:
            penalties = space.factors * space.units
            sizes = np.einsum("j,jkt,jkt->kt", penalties, W, W)
            ratios = form.span()[1] * np.einsum("ikt,ikt->kt", A, A) / sizes
        elif m := space.known:
            m = m if space.intercept else m.about_origin()
            ratios = m.yy / np.fmax.reduce(m.xy**2 / m.xx.diagonal()[:, None])
        else:
            return 0.0
    return np.sqrt(np.fmax.reduce(ratios, axis=-1, initial=0))


def _is_hard(space: Space, form: Spread, l2s: Array, W: Array, A: Array | None) -> Array:
    """The penalties that are worth a solve of their own, which can refine and find the rank."""
    conditions = form.condition(l2s)
    magnified = _cancellation(space, form, W, A) * np.sqrt(np.minimum(conditions, FOR_PATH))
    hard = magnified > 50 * trusted_condition(space.data.eps)
    if isinstance(form, FeatureSpectrum):
        hard |= (l2s == 0) | (conditions > WORST_CONDITION) | (form.perturbation > ACCURATE)
    return hard
