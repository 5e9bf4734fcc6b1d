"""The steps that the ridge calls share: checking a model, and wrapping its solution."""

from collections.abc import Sized
from dataclasses import replace
from typing import Any

import numpy as np

from .._data.arguments import column_positions, flag, one_of, read_columns, read_factors
from .._data.dataset import Dataset
from .._errors import ConvergenceError
from .._plan.fallback import Refusals
from .._plan.ridge import Plan
from .._problem import Problem
from .._results.fit import Fit, make_fit
from .._solvers.ridge.dual import kernel_coefficients
from .._solvers.solution import Solution
from .._typing import Array
from ..kernels import Linear
from ..kernels._basis import read_kernel
from ..kernels._given import Precomputed

ROUTES = ("auto", "primal", "dual")


def read_problem(
    data: Dataset,
    kernel: Any,
    intercept: Any,
    standardize: Any,
    penalty_factor: Any = None,
    trend: Any = None,
) -> Problem:
    if kernel is not None:
        kernel = read_kernel(kernel, data.names)
    if penalty_factor is not None:
        if kernel is not None:
            raise ValueError("penalty_factor is one per feature, so it cannot go with a kernel")
        penalty_factor = read_factors(penalty_factor, data.D, data.names)
    intercept, standardize = flag(intercept, "intercept"), flag(standardize, "standardize")
    problem = Problem(data, kernel, intercept, standardize, penalty_factor)
    return problem if trend is None else with_trend(problem, trend)


def with_trend(problem: Problem, trend: Any) -> Problem:
    D, names = problem.data.D, problem.data.names
    if isinstance(problem.kernel, Precomputed):
        raise ValueError('trend takes columns of X, which kernel="precomputed" does not hold')
    if isinstance(trend, str) and trend == "all":
        if trend in (names or ()):
            raise ValueError('X has a column named "all", so give trend as a list of columns')
        trend = range(D)
    if trend is None or (isinstance(trend, Sized) and not len(trend)):
        return problem
    columns = column_positions(read_columns(trend, "trend"), "trend", D, names)
    if not problem.is_linear:
        return replace(problem, trend=tuple(columns))
    factors = np.ones(D) if problem.penalty_factor is None else problem.penalty_factor.copy()
    factors[columns] = 0
    return replace(problem, penalty_factor=factors)


def read_plan(problem: Problem, route: Any) -> Plan:
    return Plan(problem, one_of(route, "route", ROUTES))


def fit_ridge(plan: Plan, l2: Array, tried: Refusals = ()) -> Fit:
    """`l2` broadcasts against (D, T)."""
    try:
        return wrap(plan.problem, *plan.ridge(l2, tried), l2)
    except ConvergenceError as error:
        solution: Any = error.fit  # which solvers leave unwrapped
        raise ConvergenceError(str(error), wrap(plan.problem, solution, "primal", l2)) from None


def wrap(problem: Problem, solution: Solution, route: str, l2: Array) -> Fit:
    return make_fit(problem, with_dual_coef(problem, solution, route, l2), route)


def with_dual_coef(problem: Problem, solution: Solution, route: str, l2: Any) -> Solution:
    if isinstance(problem.kernel, Linear) and route == "dual":
        return solution._replace(dual_coef=kernel_coefficients(problem, solution, l2))
    return solution
