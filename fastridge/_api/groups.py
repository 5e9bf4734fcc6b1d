"""A penalty for each group of features: from the evidence, or from held-out errors."""

from collections.abc import Iterator
from typing import Any, TypeVar

import numpy as np

from .._check.ridge import check_choice
from .._data.folds import Fold
from .._plan.bayes import by_groups
from .._plan.ridge import Plan, ratio_budget
from .._problem import Problem
from .._results.fit import Fit, make_fit
from .._solvers.bayes.components import ByKernels, Components
from .._solvers.bayes.evidence import LEARNT
from .._solvers.bayes.relevance import learn_variances
from .._solvers.selection import Criterion
from .._solvers.solution import Solution, joined
from .._solvers.spectral.banded import Candidates
from .._solvers.spectral.search import Curves
from .._typing import Array
from .ridge import fit_ridge

AnyPlan = TypeVar("AnyPlan", bound=Plan)
EVIDENCE_STARTS = 8  # targets at most, whose peaks are candidates
HIGHEST, LOWEST, LEVELS = 1e3, 1e-7, 31  # that several curves share, over the rows' mean square


def components_of(plan: Plan, codes: Array) -> Components:
    """Columns that have no penalty leave their groups."""
    problem = plan.problem
    if problem.kernel is not None:
        raise ValueError(
            "feature_groups is for linear models. With a kernel, sum kernels .on(columns)."
        )
    factors = np.ones(len(codes)) if problem.penalty_factor is None else problem.penalty_factor
    if not factors.any():
        raise ValueError("feature_groups needs some feature with a penalty")
    own = np.full(len(codes), -1)
    own[factors > 0] = np.unique(codes[factors > 0], return_inverse=True)[1]
    return by_groups(plan, own)


def with_variances(plan: AnyPlan, parts: Components, variances: Array, problem: Problem) -> AnyPlan:
    """For `problem`, which has the plan's X. l2 = 1 gives the groups these prior variances."""
    problem = problem.with_factors(1 / np.append(variances, 1.0)[parts.codes])
    if isinstance(parts, ByKernels) and not parts.flat:
        problem.known["gram"] = parts.mixed(variances), np.arange(problem.data.N)
    return plan.with_problem(problem)


def _starts(parts: Components, problem: Problem) -> Iterator[Array]:
    """Shares of the prior's variance: even by feature and by group, and then the evidence's."""
    sizes, T = np.maximum(parts.sizes, 1e-300), problem.data.T
    yield from (sizes, np.ones(parts.K))
    if (degrees := problem.count - problem.count_free()) > 1 and parts.K > 1:
        targets = np.unique(np.linspace(0, T - 1, EVIDENCE_STARTS).astype(int)).tolist()
        try:
            peaks = [learn_variances(parts, t, LEARNT, degrees).variances * sizes for t in targets]
        except ValueError:  # the free columns are dependent, which ridge does not mind
            return
        yield from peaks
        yield np.mean([peak / peak.sum() for peak in peaks], axis=0)


def banded_ridge(
    plan: Plan, codes: Array, grid: Any, folds: list[Fold] | None, criterion: Criterion, check: bool
) -> tuple[Fit, Array, Curves]:
    """The fit, its penalties (D, targets), and the curves over the level of the best ratios.

    At a level of l2, the prior's variance is as large in all as under a plain penalty of l2.
    """
    problem, parts = plan.problem, components_of(plan, codes)
    if problem.penalty_factor is not None and not np.isin(problem.penalty_factor, (0, 1)).all():
        raise ValueError("Beside feature_groups, penalty_factor can only be 0, 1 or infinity")
    T, total = problem.data.T, parts.sizes.sum() or 1.0
    if not (criterion.pooled or T == 1 or isinstance(grid, np.ndarray)):
        grid = np.geomspace(HIGHEST, LOWEST, grid or LEVELS) * total / problem.count

    def plan_at(shares: Array, part: Problem = problem) -> Plan:
        variances = shares * total / np.where(parts.sizes, parts.sizes, total)
        return with_variances(plan, parts, variances, part)

    found = Candidates(lambda shares: plan_at(shares).search(grid, folds, criterion).result)
    found.search(_starts(parts, problem), ratio_budget(parts.K))
    curves, owners = found.best, np.resize(found.owners, T)
    levels, penalties, solutions = np.resize(curves.chosen, T), np.empty((problem.data.D, T)), []
    for k in np.unique(owners):
        targets = np.flatnonzero(owners == k)
        part = problem if len(targets) == T else problem.with_targets(targets)
        own, chosen = plan_at(np.exp(found.tried[k]), part), levels[targets]
        fit = fit_ridge(own, (chosen if len(curves.chosen) > 1 else curves.chosen)[None])
        if check:
            check_choice(fit, curves.held_out[:, targets], own.problem, None, chosen, folds)
        penalties[:, targets] = np.outer(own.problem.factors, levels[targets])  # type: ignore[arg-type]
        solutions.append(Solution(fit._matrix, fit._levels, fit.report))
    solution = joined(solutions, np.argsort(np.argsort(owners, kind="stable")))
    return make_fit(problem, solution, fit.route), penalties, curves
