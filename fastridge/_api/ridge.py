"""The steps that the ridge calls share: checking a model, and wrapping its solution."""

from typing import Any

from .._data.arguments import flag, one_of, read_factors
from .._data.dataset import Dataset
from .._errors import ConvergenceError
from .._plan import Plan, Refusals
from .._problem import Problem
from .._results.fit import Fit, make_fit
from .._solvers.ridge.dual import kernel_coefficients
from .._solvers.solution import Solution
from .._typing import Array
from ..kernels import Linear
from ..kernels._basis import read_kernel

ROUTES = ("auto", "primal", "dual")


def read_problem(
    data: Dataset, kernel: Any, intercept: Any, standardize: Any, penalty_factor: Any = None
) -> Problem:
    if kernel is not None:
        kernel = read_kernel(kernel, data.names)
    if penalty_factor is not None:
        if kernel is not None:
            raise ValueError("penalty_factor is one per feature, so it cannot go with a kernel")
        penalty_factor = read_factors(penalty_factor, data.D, data.names)
    intercept, standardize = flag(intercept, "intercept"), flag(standardize, "standardize")
    return Problem(data, kernel, intercept, standardize, penalty_factor)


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
    if isinstance(problem.kernel, Linear) and route == "dual":
        solution = solution._replace(dual_coef=kernel_coefficients(problem, solution, l2))
    return make_fit(problem, solution, route)
