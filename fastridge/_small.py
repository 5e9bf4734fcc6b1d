"""The short way through `solve` for a small, ordinary ridge problem: one call into the engine."""

import threading
from typing import Any

import numpy as np

from ._engine import small
from ._engine.centring import NO_WEIGHTS
from ._engine.views import Array
from ._results import Fit
from ._routes import DUAL_START, SMALL
from ._solvers.refine import TRUSTED_CONDITION
from ._solvers.solution import Report
from ._solvers.spaces import Space

FLOAT64 = np.dtype(np.float64)
EVEN = np.ones(1)
MOST_TARGETS = 8
ROOM = 1 << 19  # values of workspace, kept by each thread that fits small problems


class _Workspace(threading.local):
    def __init__(self) -> None:
        self.room = np.empty(ROOM)
        self.compiled: dict[Any, Any] = {}


_workspace = _Workspace()


def try_small(space: Space, l2: Array) -> Fit | None:
    """`fit_small` for a checked linear problem, with penalties that broadcast against (D, T)."""
    data = space.data
    if space.route == "dual" or l2.shape[1] > 1 or not type(data.X) is type(data.Y) is np.ndarray:
        return None
    y, weights = data.Y[:, 0] if data.one_target else data.Y, data.weights
    options = space.intercept, space.standardize, NO_WEIGHTS if weights is None else weights
    fit = fit_small(data.X, y, float(np.count_nonzero(l2) > 0), *options, l2[:, 0], True)
    if fit:
        fit.feature_names = data.names
    return fit


def fit_small(
    X: Array,
    y: Array,
    l2: float,
    intercept: bool,
    standardize: bool,
    weights: Array = NO_WEIGHTS,
    factors: Array = EVEN,
    primal: bool = False,
) -> Fit | None:
    """Ridge with penalties l2·factors, or None if the problem needs the general route.

    y is a float64 array with as many rows as X. `primal` says that the route is settled.
    """
    N, D = X.shape
    Y = y[:, None] if y.ndim == 1 else y
    T = Y.shape[1]
    n = D + T + 9
    work = n * n * (N + D / 2)
    if work > SMALL or T > MOST_TARGETS or N > ROOM // 2 or not N * D * T:
        return None
    if D > N and not primal and work > DUAL_START:
        return None
    space, out = _workspace, np.empty((T, D + 1))
    args = X, Y, weights, factors, l2, intercept, standardize, out, space.room
    ridge = space.compiled.get(X.dtype)
    if ridge is None:
        ridge = space.compiled[X.dtype] = small.ridge.compiled(*args)
    condition = ridge(*args)
    if not condition <= TRUSTED_CONDITION:
        return None
    report = Report("cholesky", condition, None if l2 else D)
    if y.ndim == 1:
        return Fit(out[0, :D], out.item(D), "primal", report)
    return Fit(out[:, :D].T, out[:, D], "primal", report)
