"""Small problems in one call into the engine, where a trip through Python outlasts any stage.

Each declines whatever is unusual, bad values included. The general methods have the messages.
"""

import numpy as np

from ..._data.dataset import Dataset
from ..._engine.blas.centring import NO_WEIGHTS
from ..._engine.blas.syrk import gram_flops
from ..._engine.kernel import pairwise
from ..._engine.kernel.programs import packed_depth
from ..._engine.lapack.small_cholesky import solve_size
from ..._engine.ridge import small_dual, small_primal
from ..._engine.runtime import pool
from ..._engine.runtime.cpu import MAX_LANES
from ..._engine.runtime.views import empty_triangle, round_up
from ..._problem import Penalty, Problem
from ..._typing import Array
from ...kernels._expression import compile_expression
from ..linalg.cholesky import Factor
from ..linalg.refine import TRUSTED_CONDITION, TRUSTED_CONDITION_ROUGH
from ..linalg.saddle_point import SaddlePoint
from ..solution import Declined, Report, Solution, ill_conditioned
from .kernel import WORST_CONDITION

EVEN = np.ones(1)
TRUSTED = {8: TRUSTED_CONDITION, 4: TRUSTED_CONDITION_ROUGH}  # by the bytes of X's values
PRIMAL, DUAL, KERNEL = "small primal", "small dual", "small kernel"


def _solution(data: Dataset, rows: Array, work: Array, solver: str, rank: int | None) -> Solution:
    """From a row of w and b for each target, if the condition and the cancellation allow."""
    condition, limit, D = work.item(0), TRUSTED[data.X.itemsize], data.X.shape[1]
    if not condition <= limit:
        raise ill_conditioned(condition)
    if not work.item(1) <= limit:
        raise Declined("y is nearly orthogonal to X")
    report = Report("cholesky", condition, rank, None, None, None, solver)
    return Solution(rows[:, :D].T, rows[:, D], report)


def primal(problem: Problem, l2: Penalty) -> Solution:
    data = problem.data if problem.kernel is None else problem.features.loaded()
    X, Y, weights = data.X, data.Y, NO_WEIGHTS if data.weights is None else data.weights
    (N, D), T = X.shape, Y.shape[1]
    factors = EVEN if problem.penalty_factor is None else problem.penalty_factor
    if isinstance(l2, np.ndarray):
        factors, l2 = l2 * factors, float(l2.any())
    flops = gram_flops(D + T, N)
    workers = pool.count(flops)
    out, work = np.empty((T, D + 1)), np.empty(small_primal.ridge_size(N, D, T, workers))
    model = factors, l2, problem.intercept, problem.standardize and problem.is_linear
    pool.run(small_primal.ridge, flops, X, Y, weights, *model, out, work, workers)
    solution = _solution(data, out, work, PRIMAL, None if l2 else D)
    if not l2 and not out[0, :D].all():  # a constant column lowers the rank
        raise Declined("a column is constant")
    return solution


def dual(problem: Problem, l2: float) -> Solution:
    data = problem.data
    X, Y, weights = data.X, data.Y, NO_WEIGHTS if data.weights is None else data.weights
    (N, D), T = X.shape, Y.shape[1]
    flops = gram_flops(N, D) + 16.0 * N * D * T
    workers = pool.count(flops)
    out = np.empty((T, round_up(D + 1, MAX_LANES)))
    work = np.empty(small_dual.dual_size(N, D, T, workers))
    pool.run(small_dual.dual_ridge, flops, X, Y, weights, l2, problem.intercept, out, work, workers)
    return _solution(data, out, work, DUAL, None)


def _factor_kernel(problem: Problem, l2: float) -> tuple[Solution, Array, Array]:
    """The solution, the engine's table of results, and the factor."""
    data = problem.kernel_inputs
    X, Y, weights = data.X, data.Y, NO_WEIGHTS if data.weights is None else data.weights
    (N, D), T = X.shape, Y.shape[1]
    expression = compile_expression(problem.kernel, D)
    program, columns = expression.program, expression.columns(X)
    flops = pairwise.kernel_flops(program, N, N) / 2
    workers = pool.count(flops)
    depth = packed_depth(columns.shape[1], program.last)
    work = np.empty(max(pairwise.work_size(N, N, depth, len(program.code), workers), solve_size(N)))
    table, L = np.empty((T + 3, N + small_dual.FACTS)), empty_triangle(N)
    model = Y, weights, l2, problem.intercept
    pool.run(small_dual.kernel_ridge, flops, columns, *program, *model, L, table, work, workers)
    condition, A = table.item(-1, small_dual.CONDITION), table[:T, :N].T
    if not condition <= WORST_CONDITION:
        raise ill_conditioned(condition, is_reliable=False)
    return Solution(A, table[:T, N], Report("cholesky", condition), A), table, L


def kernel(problem: Problem, l2: float) -> Solution:
    solution = _factor_kernel(problem, l2)[0]
    return solution._replace(report=Report(*solution.report[:2], solver=KERNEL))


def process(problem: Problem, l2: float) -> tuple[Solution, SaddlePoint, tuple[float, float]]:
    """A Gaussian process's mean, its factored system, and its misfit and log determinant."""
    solution, table, L = _factor_kernel(problem, l2)
    condition, inverse_norm, root, misfit, log_det = table[-1, : small_dual.FACTS].tolist()
    free = int(problem.intercept)
    factor, border = Factor(L, 0, inverse_norm, condition), table[2 : 2 + free, : problem.data.N].T
    system = SaddlePoint(factor, condition, border, np.full((free, free), root))
    return solution, system, (misfit, log_det)
