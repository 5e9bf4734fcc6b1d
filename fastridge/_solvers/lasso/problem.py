"""A `Problem` as the lasso's methods see it: through its moments, or through its columns."""

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from ..._data.moments import MomentRecord, refuse_underflow
from ..._data.products import times
from ..._engine.lapack.limits import TINY
from ..._engine.lasso.gap import MIN_NULL_SHARE as MIN_NULL_SHARE
from ..._engine.lasso.gap import ROUNDOFF, StoppingCriterion
from ..._errors import ConvergenceError
from ..._problem import Penalty, Problem
from ..._typing import Array
from ..solution import Report, Solution, worst
from .active_set import ActiveSet
from .design import Design, design_of
from .free_columns import Projection
from .task import Segment, Task

ONE_STEP = np.ones((2, 1))


class Options(NamedTuple):
    positive: bool
    tol: float
    codes: Array | None = None  # (D,): each feature's group
    joint: bool = False  # a feature is in all the targets or in none
    bounds: Array | None = None  # (2, D)

    @property
    def has_blocks(self) -> bool:
        return self.joint or self.codes is not None or self.bounds is not None


class Planner(NamedTuple):
    """The plan's choices, which come up again for each fold and each nested problem."""

    prefers_moments: Callable[[Problem, int], bool]  # for so many steps
    solve: Callable[["LassoProblem", Task, Callable[[Segment], None]], None]  # emits segments
    least_squares: Callable[[Problem], Solution]


class LassoProblem:
    """A problem with the lasso's options, and what its tasks share.

    Attributes:
        source: the moments if it `uses_moments`, or else the design. Both have means, XᵀY and yᵀy.
        norms: (D,) of the columns, as the loss sees them.
    """

    def __init__(self, problem: Problem, options: Options, planner: Planner, steps: int) -> None:
        """`steps` is about how many penalties it will be solved at."""
        self.problem, self.options, self.planner = problem, options, planner
        self.source: MomentRecord | Design
        self.uses_moments = planner.prefers_moments(problem, steps)
        if self.uses_moments:
            self.source = problem.products
            self.norms = np.sqrt(self.source.xx.diagonal())
        else:
            self.source = self.design
            self.norms = self.design.norms
        problem.known["spreads"] = self.norms / self.source.total**0.5
        self.xy, yy = self.source.xy.T, self.source.yy
        if min(yy.tolist()) < TINY and self.xy[yy < TINY].any():
            raise ValueError("y has values whose squares underflow; rescale it")
        self.may_underflow = np.count_nonzero(self.norms < TINY**0.5) > 0
        self._projections: dict[Any, Projection] = {}  # only the latest

    def like(self, problem: Problem, steps: int) -> "LassoProblem":
        """Another problem with the same options."""
        return type(self)(problem, self.options, self.planner, steps)

    @cached_property
    def design(self) -> Design:
        return design_of(self.problem)

    @cached_property
    def active_set(self) -> ActiveSet:
        return ActiveSet(self.problem, self.norms)

    def projection(self, target: int, is_free: Array) -> Projection:
        key = target, is_free.tobytes()
        if key not in self._projections:
            self._projections = {key: Projection(self.problem, target, is_free, self.norms)}
        return self._projections[key]

    def penalised_steps(self, l1s: Array) -> int:
        """At how many of these penalties the problem is not plain least squares."""
        if self.options.positive:
            return len(l1s)
        factors = self.problem.penalty_factor
        return int(np.count_nonzero(l1s)) if factors is None or factors.any() else 0

    def task(self, target: int, steps: Array, l1: Penalty = 1.0, l2: Penalty = 1.0) -> Task:
        """Step k has the penalties steps[0, k]·l1 and steps[1, k]·l2, as the caller means them."""
        problem = self.problem
        penalties = np.empty((2, len(self.norms)))
        penalties[0], penalties[1] = l1, l2
        if problem.penalty_factor is not None:
            penalties *= problem.penalty_factor
        if problem.standardize:
            penalties *= np.sqrt(problem.units), problem.units
        yy = self.source.yy.item(target) or 1.0
        stop = StoppingCriterion(yy, yy, self.options.tol, self.options.positive)
        task = Task(target, penalties[0], penalties[1], steps, stop)
        if self.may_underflow:  # which does no harm in a column that its penalty keeps out
            may_enter = problem.standardize | (steps[0, -1] * task.l1 < self._prohibitive_l1(yy))
            refuse_underflow(self.norms**2, may_enter & (self.xy[target] != 0))
        if 0 < np.count_nonzero(task.l1) < len(task.l1):
            null = max(self._null_model(task)[0], MIN_NULL_SHARE * yy)
            return task._replace(stop=stop._replace(null_objective=null))
        return task

    def _prohibitive_l1(self, yy: float) -> Array:
        """(D,) penalties that no correlation can reach."""
        return 4 * np.maximum(self.norms, TINY**0.5) * yy**0.5

    def _null_model(self, task: Task) -> tuple[float, Array]:
        """The loss and the (D,) correlations when only the features without l1 may be used."""
        if np.count_nonzero(task.l1) == len(task.l1):
            return task.stop.yy, self.xy[task.target]
        l1 = self._prohibitive_l1(task.stop.yy) * (task.l1 > 0)
        segment = self._solve_one(task._replace(l1=l1, steps=np.array([[1.0], [task.steps[1, 0]]])))
        losses, correlations = self.losses_and_correlations(task.target, segment)
        return losses.item(), correlations[0]

    def largest_l1s(self) -> Iterator[float]:
        """For each of `target_sets`, the l1 at which the first penalised feature enters."""
        for target in range(len(self.xy)):
            task = self.task(target, ONE_STEP)
            yield task.entry_level(self._null_model(task)[1])

    def target_sets(self) -> list[Array]:
        """The targets that are solved together."""
        return list(np.arange(len(self.xy))[:, None])

    def solve_steps(
        self,
        targets: Array,
        steps: Array,
        starts: dict[int, Segment],
        emit: Callable[[int, Segment], None],
    ) -> None:
        """Emit the segments of one of those sets, each with its target."""
        t = targets.item()
        self.planner.solve(
            self, self.task(t, steps)._replace(start=starts.get(t)), partial(emit, t)
        )

    def losses_and_correlations(self, target: int, segment: Segment) -> tuple[Array, Array]:
        """The (B,) losses ‖r‖² of some solutions, rounded upwards, and their (B, D) Xᵀr."""
        features, coefs, *_ = segment.trimmed()
        xy, yy = self.xy[target], self.source.yy.item(target)
        if not len(features):
            return np.full(len(coefs), yy), np.tile(xy, (len(coefs), 1))
        if isinstance(self.source, MomentRecord):
            correlations = xy - times(self.source.xx[features].T, coefs.T).T
            explained = ((xy + correlations)[:, features] * coefs).sum(axis=1)
            return yy - explained + ROUNDOFF * self.term_sizes(target, segment) ** 2, correlations
        columns = self.source.columns()
        columns.select(features, np.arange(len(features)), len(features))
        R = self.source.Y[target] - columns.fitted(coefs)
        return (R * R).sum(axis=1), self.source.correlations(R)

    def term_sizes(self, target: int, segment: Segment) -> Array:
        """(B,) √(yᵀy + Σ ‖xⱼ‖²wⱼ²), to which the roundoff in a residual is proportional."""
        terms = segment.coefs * self.norms[segment.features]
        return np.sqrt(self.source.yy.item(target) + np.einsum("kj,kj->k", terms, terms))

    def intercepts(self, target: int, segment: Segment) -> Array:
        """(B,) ȳ − x̄·w."""
        offsets = times(segment.coefs, self.source.x_mean[segment.features, None])
        return self.source.y_mean.item(target) - offsets[:, 0]

    def _solve_one(self, task: Task) -> Segment:
        found: list[Segment] = []
        self.planner.solve(self, task, found.append)
        return found[0]

    def solve(self, l1: Array, l2: Array) -> Solution:
        """The solution at penalties that broadcast against (D, T). Its gap may exceed `tol`."""
        T, D = self.xy.shape
        coefs, intercepts = np.zeros((T, D)), np.empty(T)
        reports: list[Report] = []
        for t in range(T):
            penalties = l1[:, t % l1.shape[1]], l2[:, t % l2.shape[1]]
            segment = self._solve_one(self.task(t, ONE_STEP, *penalties))
            coefs[t, segment.features] = segment.coefs[0]
            intercepts[t] = segment.intercepts[0]
            reports += segment.reports()
        return Solution(coefs.T, intercepts, reports[0] if T == 1 else worst(reports))


def require_gap(gap: Any, tol: float, best: Any, where: str = "") -> None:
    """Raise ConvergenceError, with the `best` result, unless the gap is within `tol`."""
    if not gap <= tol:
        raise ConvergenceError(
            f"The duality gap{where} stopped at {gap:.1e}, above tol={tol:g}. Columns that are "
            "nearly dependent can need a larger l1, some l2, or a larger tol",
            best,
        )
