"""The short ways to a result, for small and ordinary ridge problems."""

from typing import Any

import numpy as np

from ..._data.dataset import Dataset
from ..._engine.blas.syrk import gram_flops
from ..._engine.ridge.small_dual import CONDITION
from ..._engine.runtime.views import Array
from ..._results.fit import Expansion, Fit
from ...kernels import Kernel, Polynomial
from ...kernels._basis import Basis, KernelBasis, Monomials
from ..solution import Report, report_of
from . import small

EVEN = np.ones(1)


def try_small(
    data: Dataset,
    kernel: Any,
    l2: float,
    factors: Array,
    intercept: bool,
    standardize: bool,
    route: str,
) -> Fit | None:
    """The fit at penalties l2·factors, or None if the problem needs the general route.

    Bad values make the engine decline, and so reach that route's messages.
    """
    X, Y = data.X, data.Y
    if not type(X) is type(Y) is np.ndarray or (standardize and kernel is not None):
        return None
    if kernel is not None:
        finite = isinstance(kernel, Polynomial) and route != "dual"
        fit = _with_monomials if finite else _with_sections
        return fit(data, kernel, l2 * factors.item(), intercept, route)
    N, D = X.shape
    if route == "auto":
        route = "primal" if D <= N else "dual"
    if route == "primal":
        solved = small.primal(X, Y, data.weights, factors, l2, intercept, standardize)
    elif len(factors) == 1 and not standardize:
        solved = small.dual(X, Y, data.weights, l2 * factors.item(), intercept)
    else:
        return None
    if not solved:
        return None
    rows, condition = solved
    report = report_of("cholesky", condition, None if l2 else D)
    if data.one_target:
        return Fit(rows[0, :D], rows.item(D), route, report, data.names)
    return Fit(rows[:, :D].T, rows[:, D], route, report, data.names)


def _kernel_fit(data: Dataset, functions: Any, rows: Array, route: str, report: Report) -> Fit:
    width = functions.width
    W = rows[:, :width].T
    b = rows.item(width) if data.one_target else rows[:, width]
    dual_coef = None if route == "primal" else W[:, 0] if data.one_target else W
    expansion = Expansion(Basis(functions, None), W, data.X.shape[1])
    return Fit(None, b, route, report, data.names, dual_coef, expansion)


def _with_monomials(
    data: Dataset, kernel: Any, l2: float, intercept: bool, route: str
) -> Fit | None:
    N, D = data.X.shape
    width = kernel.basis_size(D)
    if width > (N if route == "auto" else 1000) or gram_flops(width, N) > small.MOST_FLOPS:
        return None
    solved = small.primal(kernel._basis(data.X), data.Y, data.weights, EVEN, l2, intercept, False)
    if not solved:
        return None
    report = report_of("cholesky", solved[1], None if l2 else width)
    return _kernel_fit(data, Monomials(kernel, width), solved[0], "primal", report)


def _with_sections(
    data: Dataset, kernel: Any, l2: float, intercept: bool, route: str
) -> Fit | None:
    if not (isinstance(kernel, Kernel) and (route == "dual" or kernel.is_stationary)):
        return None
    if data.names:
        kernel.check_names(data.names)
    factored = small.with_kernel(kernel, data.X, data.Y, data.weights, l2, intercept)
    if not factored:
        return None
    table = factored[0]
    report = report_of("cholesky", table.item(-1, CONDITION))
    return _kernel_fit(data, KernelBasis(kernel, data.X.copy()), table[:-3], "dual", report)
