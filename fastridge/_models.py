"""Ridge for checked input: from a kernel and a route to the solver that suits them."""

import math
from typing import Any

import numpy as np

from ._data.dataset import Dataset
from ._engine.views import Array
from ._errors import NotPositiveDefiniteError
from ._results import Fit, make_fit
from ._routes import choose_route
from ._solvers.dual import solve_dual
from ._solvers.kernel_ridge import Singular, solve_kernel
from ._solvers.primal import solve_primal
from ._solvers.solution import Solution, by_penalty
from .kernels import Linear
from .kernels.bases import finite_basis, sample_basis


def round_up(value: float) -> float:
    return 10.0 ** math.ceil(math.log10(value))


def fit_ridge(
    data: Dataset, l2: Array, kernel: Any, intercept: bool, standardize: bool, route: str = "auto"
) -> Fit:
    """`l2` broadcasts against (D, T), and `kernel` comes from `read_kernel` or is None."""
    route = choose_route(route, data, kernel)
    if kernel is None or isinstance(kernel, Linear):
        solver = solve_primal if route == "primal" else solve_dual
        solution = solver(data, l2, intercept, standardize)
        fit = make_fit(data, solution, route, kernel)
        if kernel is not None and route == "dual":
            fit.dual_coef = _linear_dual_coef(data, fit, solution, l2, standardize)
        return fit
    if route == "primal":
        mapped = finite_basis(kernel, data, intercept, standardize)
        solution = solve_primal(mapped, l2, intercept, False)
        return make_fit(data, solution, route, kernel, mapped.features)
    return _fit_exact_kernel(data, l2, kernel, intercept, standardize)


def _linear_dual_coef(
    data: Dataset, fit: Fit, solution: Solution, l2: Array, standardize: bool
) -> Array:
    A = solution.dual_coef
    if A is None or standardize:
        if not l2.all():
            raise NotPositiveDefiniteError(
                'With l2=0 this linear kernel has no dual coefficients; use route="primal"', 0
            )
        weights = 1.0 if data.weights is None else data.weights[:, None]
        A = weights * (data.Y - fit.predict(data.X.astype(np.float64)).reshape(data.Y.shape)) / l2
    return A[:, 0] if data.one_target else A


def _fit_exact_kernel(
    data: Dataset, l2: Array, kernel: Any, intercept: bool, standardize: bool
) -> Fit:
    basis, seen, rows = sample_basis(kernel, data, intercept, standardize)
    weights = np.ones(seen.N) if seen.weights is None else seen.weights

    def solve(penalty: Array, targets: Any) -> Solution:
        anchors = basis.functions.anchors  # type: ignore[union-attr]
        return solve_kernel(
            kernel, seen.X, anchors, seen.Y[:, targets], penalty / weights, intercept
        )

    try:
        solution = by_penalty(l2, solve)
    except Singular as error:
        pivot, enough = (
            int(np.arange(data.N)[rows][error.pivot]),
            round_up(error.enough * weights.max()),
        )
        cause = (
            f"Rows that repeat, or nearly, make it singular: l2={enough:g} or more will work"
            if l2.min() < enough
            else "The kernel is not positive semi-definite, so it is not a valid kernel"
        )
        message = f"K + l2·I is not positive definite at row {pivot}. {cause}."
        raise NotPositiveDefiniteError(message, pivot) from None
    dual_coef = np.zeros((data.N, data.T))
    dual_coef[rows] = solution.coef
    return make_fit(data, solution._replace(dual_coef=dual_coef), "dual", kernel, basis)
