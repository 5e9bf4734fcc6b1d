"""The short way through `solve` for a small, ordinary ridge problem: one call into the engine."""

import threading
from typing import Any

import numpy as np

from ._engine import small
from ._engine.centring import NO_WEIGHTS
from ._engine.cpu import BLOCK_STEP, TILE_SIZE
from ._engine.jit import Entry
from ._engine.views import Array
from ._results import Fit, make_fit
from ._routes import SMALL
from ._solvers.refine import TRUSTED_CONDITION
from ._solvers.solution import Report, Solution
from ._solvers.spaces import Space
from .kernels.base import Assembly, Kernel
from .kernels.bases import Basis, Sections

EVEN = np.ones(1)
MOST_TARGETS = 8
MOST_ROWS = 400  # in sample space
WORST_KERNEL_CONDITION = 1e12  # beyond this the general route decides whether K is singular
ROOM = 1 << 20  # values of workspace, of which a thread touches only what its fits need


class _Workspace(threading.local):
    def __init__(self) -> None:
        self.room = np.empty(ROOM)
        self.compiled: dict[Any, Any] = {}


_workspace = _Workspace()


def _call(entry: Entry, X: Array, *args: Any) -> float:
    """Call an entry with this thread's workspace. Only X's dtype varies."""
    space = _workspace
    compiled = space.compiled.get((entry, X.dtype))
    if compiled is None:
        compiled = space.compiled[entry, X.dtype] = entry.compiled(X, *args, space.room)
    return compiled(X, *args, space.room)


def fit_small(
    X: Array,
    y: Array,
    l2: float,
    intercept: bool,
    standardize: bool,
    weights: Array = NO_WEIGHTS,
    factors: Array = EVEN,
    route: str | None = None,
) -> Fit | None:
    """Ridge with penalties l2·factors, or None if the problem needs the general route.

    y is a float64 array with as many rows as X.
    """
    N, D = X.shape
    Y = y[:, None] if y.ndim == 1 else y
    T, route = Y.shape[1], route or ("primal" if D <= N else "dual")
    size, depth = (D + T, N) if route == "primal" else (N, D)
    if (size + 24) ** 2 * (depth + size / 2) > SMALL or not 0 < T <= MOST_TARGETS or not X.size:
        return None
    out = np.empty((T, D + 1))
    if route == "primal":
        condition = _call(small.ridge, X, Y, weights, factors, l2, intercept, standardize, out)
    elif len(factors) == 1 and l2 and X.flags.forc and not standardize and N > 1:
        condition = _call(small.dual_ridge, X, Y, weights, l2 * factors.item(), intercept, out)
    else:
        return None
    if not condition <= TRUSTED_CONDITION:
        return None
    report = Report("cholesky", condition, None if l2 else D)
    if y.ndim == 1:
        return Fit(out[0, :D], out.item(D), route, report)
    return Fit(out[:, :D].T, out[:, D], route, report)


def try_small(space: Space, l2: Array) -> Fit | None:
    """The fit of a checked problem, if it is small and ordinary. `l2` broadcasts against (D, T)."""
    data = space.data
    if l2.shape[1] > 1 or not type(data.X) is type(data.Y) is np.ndarray:
        return None
    weights = NO_WEIGHTS if data.weights is None else data.weights
    if space.kernel is not None:
        return _fit_kernel(space, l2.item(), weights)
    y, any_l2 = data.Y[:, 0] if data.one_target else data.Y, float(np.count_nonzero(l2) > 0)
    options = space.intercept, space.standardize, weights
    fit = fit_small(data.X, y, any_l2, *options, l2[:, 0], space.route)
    if fit:
        fit.feature_names = data.names
    return fit


def _fit_kernel(space: Space, l2: float, weights: Array) -> Fit | None:
    data, kernel = space.data, space.kernel
    N, T = data.Y.shape
    if space.route == "primal" or space.standardize or not isinstance(kernel, Kernel):
        return None
    if N > MOST_ROWS or T > MOST_TARGETS or N * N * data.D > SMALL:
        return None
    with np.errstate(invalid="ignore"):
        program, columns, _ = Assembly(kernel, data.X, data.X).finished()
    if (N + BLOCK_STEP) * (3 * columns.shape[1] + 40) + len(program.code) * TILE_SIZE > ROOM // 2:
        return None
    out = np.empty((T + 2, N + 1))
    condition = _call(
        small.kernel_ridge, columns, *program, data.Y, weights, l2, space.intercept, out
    )
    if not condition <= WORST_KERNEL_CONDITION:
        return None
    A, basis = out[:T, :N].T, Basis(Sections(kernel, data.X.copy()), None)
    return make_fit(
        data, Solution(A, out[:T, N], Report("cholesky", condition), A), "dual", kernel, basis
    )
