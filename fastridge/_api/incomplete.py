"""`solve` with missing="drop", where targets that lack different rows need fits of their own."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from .._data.missing import complete_rows, zero_filled
from .._plan.ridge import Plan
from .._problem import Problem
from .._results.fit import Fit, make_fit
from .._solvers.solution import Solution, joined
from .._typing import Array
from ..kernels._basis import KernelBasis


def fit_complete_rows(
    problem: Problem, fit: Callable[..., Fit], l2: Array, l1: Array, route: str, joint: bool
) -> Fit:
    """`fit(problem, l2, l1, route)` answers for data with no NaN."""
    patterns = list(complete_rows(problem.data))
    for targets, weights in patterns:
        if not weights.any():
            which = "" if problem.data.one_target else f" for target {targets[0]}"
            raise ValueError(f'missing="drop" leaves no rows{which}')
    if joint and len(patterns) > 1:
        raise ValueError("With joint_targets=True, the targets must all lack the same rows")
    used = np.max([weights for _, weights in patterns], axis=0)
    if len(patterns) == 1 and problem.kernel is None:  # no rows need keep their numbers
        data = problem.data.loaded()
        data = data if used.all() else data.take(np.flatnonzero(used))
        return fit(replace(problem, data=data), l2, l1, route)
    whole = replace(problem, data=zero_filled(problem.data, used))
    if len(patterns) == 1:
        return fit(whole, l2, l1, route)
    if whole.standardize and not whole.is_linear:
        raise ValueError(
            "With a kernel and standardize, targets that lack different rows would each need a "
            "scaling of their own; call solve for each"
        )
    route = route if whole.kernel is None else Plan(whole, route).route

    def solution(targets: Array, weights: Array) -> Solution:
        part = whole.with_weights(weights) if whole.is_linear else whole.with_precisions(weights)
        penalties = (v[:, targets] if v.shape[1] > 1 else v for v in (l2, l1))
        found = fit(part.with_targets(targets), *penalties, route)
        W: Any = found._matrix
        if found._basis and not (
            found.route == route and found._basis.trend == whole.basis(route).trend
        ):
            raise ValueError(
                "Targets that lack different rows need different bases here; call solve for each"
            )
        if found._basis and isinstance(found._basis.functions, KernelBasis):
            W = np.vstack([np.asarray(found.dual_coef)[whole.rows], W[part.data.count :]])
        return Solution(W, found._levels, found.report, found.dual_coef)

    order = np.argsort(np.concatenate([targets for targets, _ in patterns]))
    solved = joined([solution(*pattern) for pattern in patterns], order)
    return make_fit(whole, solved, Plan(whole, route).route)
