"""Small problems in one call into the engine, where a trip through Python outlasts any stage.

Each declines whatever is unusual, bad values included. The general methods have the messages.
"""

import numpy as np

from ..._data.dataset import Dataset
from ..._engine.blas.centring import NO_WEIGHTS
from ..._engine.kernel import pairwise
from ..._engine.ridge import small_dual, small_primal
from ..._engine.ridge.small_primal import SmallFit
from ..._engine.runtime.views import empty_triangle
from ..._problem import Penalty, Problem
from ..._typing import Array
from ...kernels._expression import compile_expression
from ..linalg.cholesky import Factor
from ..linalg.refine import TRUSTED_CONDITION, TRUSTED_CONDITION_FLOAT32
from ..linalg.saddle_point import SaddlePoint
from ..solution import Declined, Report, Solution, ill_conditioned
from .kernel import MAX_KERNEL_CONDITION

EVEN = np.ones(1)
TRUSTED = {8: TRUSTED_CONDITION, 4: TRUSTED_CONDITION_FLOAT32}  # by the bytes of X's values
PRIMAL, DUAL, KERNEL = "small primal", "small dual", "small kernel"


def _solution(data: Dataset, fit: SmallFit, solver: str, rank: int | None) -> Solution:
    """The fit, if its condition and its cancellation allow."""
    rows, condition, amplification = fit
    limit, D = TRUSTED[data.X.itemsize], data.X.shape[1]
    if not condition <= limit:
        raise ill_conditioned(condition)
    if not amplification <= limit:
        raise Declined("y is nearly orthogonal to X")
    report = Report("cholesky", condition, rank, None, None, None, solver)
    return Solution(rows[:, :D].T, rows[:, D], report)


def primal(problem: Problem, l2: Penalty) -> Solution:
    data = problem.data if problem.kernel is None else problem.features.loaded()
    X, weights = data.X, NO_WEIGHTS if data.weights is None else data.weights
    factors = EVEN if problem.penalty_factor is None else problem.penalty_factor
    if isinstance(l2, np.ndarray):
        factors, l2 = l2 * factors, float(l2.any())
    standardize = problem.standardize and problem.is_linear
    fit = small_primal.fit(X, data.Y, weights, factors, l2, problem.intercept, standardize)
    solution = _solution(data, fit, PRIMAL, None if l2 else X.shape[1])
    if not l2 and not fit.rows[0, :-1].all():  # a constant column lowers the rank
        raise Declined("a column is constant")
    return solution


def dual(problem: Problem, l2: float) -> Solution:
    data = problem.data
    weights = NO_WEIGHTS if data.weights is None else data.weights
    fit = small_dual.fit(data.X, data.Y, weights, l2, problem.intercept)
    return _solution(data, fit, DUAL, None)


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
