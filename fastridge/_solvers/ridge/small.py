"""Small problems in one call into the engine, where a trip through Python outlasts any stage.

Each declines whatever is unusual, bad values included. The general methods have the messages.
"""

import numpy as np

from ..._engine.blas.centring import NO_WEIGHTS
from ..._engine.kernel import pairwise
from ..._engine.ridge import small_dual, small_primal
from ..._engine.ridge.small_primal import SmallFit
from ..._engine.runtime.views import empty_triangle
from ..._problem import Penalty, Problem
from ..._typing import Array
from ...kernels._expression import compile_expression
from ..linalg.cholesky import Factor
from ..linalg.refine import TRUSTED_CONDITION, trusted_condition
from ..linalg.saddle_point import SaddlePoint
from ..solution import EPS, Declined, Report, Solution, ill_conditioned
from .kernel import MAX_KERNEL_CONDITION

EVEN = np.ones(1)
PRIMAL, MOMENTS, DUAL, KERNEL = "small primal", "small moments", "small dual", "small kernel"


def _solution(problem: Problem, fit: SmallFit, D: int, solver: str, l2: float = 1.0) -> Solution:
    """The fit of D features, if its condition and its cancellation are within the limit."""
    rows, condition, amplification = fit
    if not (condition <= TRUSTED_CONDITION and amplification <= TRUSTED_CONDITION):
        limit = trusted_condition(problem.data.eps if problem.is_linear else EPS)
        if not condition <= limit:
            raise ill_conditioned(condition)
        if not amplification <= limit:
            raise Declined("y is nearly orthogonal to X")
    if not (l2 or rows[0, :D].all()):  # which lowers the rank
        raise Declined("a column is constant")
    report = Report("cholesky", condition, None if l2 else D, None, None, None, solver)
    problem.known["spreads"] = rows[-1, :D]
    return Solution(rows[:-1, :D].T, rows[:-1, D], report)


def _model(problem: Problem, l2: Penalty) -> tuple[Array, float, bool, bool]:
    """The engine's factors, l2, intercept and standardize."""
    factors = problem.factors if problem.trend else problem.penalty_factor
    factors = EVEN if factors is None else factors
    if isinstance(l2, np.ndarray):
        factors, l2 = l2 * factors, float(l2.any())
    return factors, l2, problem.intercept, problem.standardize and problem.is_linear


def primal(problem: Problem, l2: Penalty) -> Solution:
    data = problem.data if problem.kernel is None else problem.features.loaded()
    X, model = data.X, _model(problem, l2)
    fit = small_primal.fit(X, data.Y, NO_WEIGHTS if data.weights is None else data.weights, *model)
    return _solution(problem, fit, X.shape[1], PRIMAL, model[1])


def of_moments(problem: Problem, l2: Penalty) -> Solution:
    """For rows that are too many to take again, should this decline."""
    moments, model = problem.moments, _model(problem, l2)
    moments.check_no_underflow(0.0 if problem.standardize else model[0] * model[1])
    fit = small_primal.fit_moments(moments, *model)
    return _solution(problem, fit, len(moments.xx), MOMENTS, model[1])


def dual(problem: Problem, l2: float) -> Solution:
    data = problem.data
    fit = small_dual.fit(data.X, data.Y, data.row_weights, l2, problem.intercept)
    return _solution(problem, fit, data.X.shape[1], DUAL)


def _factor_kernel(
    problem: Problem, l2: float, solver: str | None = None
) -> tuple[Solution, small_dual.KernelFit, Array]:
    """The solution, the engine's record of it, and the factor."""
    data = problem.kernel_inputs
    (N, D), weights = data.X.shape, NO_WEIGHTS if data.weights is None else data.weights
    expression = compile_expression(problem.kernel, D)
    L = pairwise.lower(expression.program, expression.columns(data.X), empty_triangle(N))
    fit = small_dual.fit_kernel(L, data.Y, weights, l2, problem.intercept)
    if not fit.condition <= MAX_KERNEL_CONDITION:
        raise ill_conditioned(fit.condition, is_reliable=False)
    A, report = fit.rows[:, :N].T, Report("cholesky", fit.condition, solver=solver)
    return Solution(A, fit.rows[:, N], report, A), fit, L


def kernel(problem: Problem, l2: float) -> Solution:
    return _factor_kernel(problem, l2, KERNEL)[0]


def process(problem: Problem, l2: float) -> tuple[Solution, SaddlePoint, tuple[float, float]]:
    """A Gaussian process's mean, its factored system, and its misfit and log determinant."""
    solution, fit, L = _factor_kernel(problem, l2)
    free = int(problem.intercept)
    factor, border = Factor(L, 0, fit.inverse_norm, fit.condition), fit.border[:, None][:, :free]
    system = SaddlePoint(factor, fit.condition, border, np.full((free, free), fit.border_scale))
    return solution, system, (fit.misfit, fit.log_det)
