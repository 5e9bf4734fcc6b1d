"""The short way through `solve` for a small, ordinary ridge problem: one call into the engine."""

import threading
from math import inf
from typing import Any

import numpy as np

from ._data.arrays import FLOAT32, FLOAT64
from ._engine import small
from ._engine.centring import NO_WEIGHTS
from ._engine.cpu import BLOCK_STEP, TILE_SIZE
from ._engine.jit import Entry
from ._engine.views import Array
from ._results import Expansion, Fit
from ._routes import SMALL
from ._solvers.refine import TRUSTED_CONDITION
from ._solvers.solution import Report
from ._solvers.spaces import Space
from .kernels import Polynomial
from .kernels.assembly import Assembly
from .kernels.base import Kernel
from .kernels.bases import Basis, Monomials, Sections

NUMBERS, FLOATS = (float, int), (FLOAT64, FLOAT32)
EVEN = np.ones(1)
MOST_TARGETS = 64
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


def _fit_linear(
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
    T = Y.shape[1]
    route = route or ("primal" if D <= N else "dual")
    size, depth = (D + T, N) if route == "primal" else (N, D)
    flops = (size + 24) ** 2 * (depth + size / 2 + 8 * T)
    if flops > SMALL or not 0 < T <= MOST_TARGETS or not X.size:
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


def _fit_kernel(
    X: Array, y: Array, l2: float, intercept: bool, weights: Array, kernel: Any
) -> Fit | None:
    N, D = X.shape
    Y = y[:, None] if y.ndim == 1 else y
    T = Y.shape[1]
    if not (0 < N <= MOST_ROWS and 0 < T <= MOST_TARGETS and D and N * N * (D + 8 * T) <= SMALL):
        return None
    with np.errstate(invalid="ignore"):
        program, columns, _ = Assembly(kernel, X, X).finished()
    if (N + BLOCK_STEP) * (3 * columns.shape[1] + 40) + len(program.code) * TILE_SIZE > ROOM // 2:
        return None
    out = np.empty((T + 2, N + 1))
    condition = _call(small.kernel_ridge, columns, *program, Y, weights, l2, intercept, out)
    if not condition <= WORST_KERNEL_CONDITION:
        return None
    A = out[:T, :N].T
    report = Report("cholesky", condition)
    expansion = Expansion(Basis(Sections(kernel, X.copy()), None), A, D)
    if y.ndim == 1:
        return Fit(None, out.item(N), "dual", report, None, A[:, 0], expansion)
    return Fit(None, out[:T, N], "dual", report, None, A, expansion)


def _fit_polynomial(
    X: Array, y: Array, l2: float, intercept: bool, weights: Array, kernel: Polynomial
) -> Fit | None:
    N, D = X.shape
    width = kernel.basis_size(X.shape[1])
    if (width + 24) ** 2 * N > SMALL:
        return None
    fit = _fit_linear(kernel.basis(X), y, l2, intercept, False, weights, EVEN, "primal")
    if fit:
        basis = Basis(Monomials(kernel, width), None)
        fit.coef, fit.expansion = None, Expansion(basis, fit.coef.reshape(width, -1), D)
    return fit


def try_small(space: Space, l2: Array) -> Fit | None:
    """The fit of a checked problem, if it is small and ordinary. `l2` broadcasts against (D, T)."""
    data, fit = space.data, None
    if l2.shape[1] > 1 or not type(data.X) is type(data.Y) is np.ndarray:
        return None
    y = data.Y[:, 0] if data.one_target else data.Y
    weights = NO_WEIGHTS if data.weights is None else data.weights
    if space.kernel is None:
        options = space.intercept, space.standardize, weights
        on = float(np.count_nonzero(l2) > 0)  # the penalties themselves go in as its factors
        fit = _fit_linear(data.X, y, on, *options, l2[:, 0], space.route)
    elif space.route == "dual" and isinstance(space.kernel, Kernel) and not space.standardize:
        fit = _fit_kernel(data.X, y, l2.item(), space.intercept, weights, space.kernel)
    elif isinstance(space.kernel, Polynomial) and not space.standardize:
        fit = _fit_polynomial(data.X, y, l2.item(), space.intercept, weights, space.kernel)
    if fit:
        fit.feature_names = data.names
    return fit


def try_plain(
    X: Any, y: Any, l2: Any, kernel: Any, weights: Any, intercept: Any, standardize: Any
) -> Fit | None:
    """The same for unchecked arguments of the commonest types: the checks would outlast the fit.

    Bad values make the engine decline, and so reach the general route's messages.
    """
    if not (
        type(X) is type(y) is np.ndarray
        and isinstance(l2, NUMBERS)
        and type(intercept) is type(standardize) is bool
        and 0 <= l2 < inf
        and X.ndim == 2
        and 0 < y.ndim < 3
        and len(y) == len(X)
        and (X.dtype is y.dtype is FLOAT64 or (X.dtype is FLOAT32 and y.dtype in FLOATS))
        and X.flags.aligned
        and y.flags.aligned
    ):
        return None
    if weights is None:
        weights = NO_WEIGHTS
    elif not (
        type(weights) is np.ndarray and weights.shape == (len(X),) and weights.dtype is FLOAT64
    ):
        return None
    if y.dtype is FLOAT32 and y.size < ROOM:
        y = y.astype(np.float64)
    if kernel is None:
        return _fit_linear(X, y, float(l2), intercept, standardize, weights)
    if standardize:
        return None
    if isinstance(kernel, Kernel) and kernel.is_stationary:
        return _fit_kernel(X, y, float(l2), intercept, weights, kernel)
    if isinstance(kernel, Polynomial) and X.size and kernel.basis_size(X.shape[1]) <= len(X):
        return _fit_polynomial(X, y, float(l2), intercept, weights, kernel)
    return None
