"""The lasso for one set of rows: by descent on their moments or on working sets, or else by QR."""

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from ..._data.dataset import Dataset
from ..._data.memory import fits, require_memory
from ..._data.moments import MomentRecord, moments_of, refuse_underflow
from ..._data.products import times
from ..._engine.lasso.gap import ROUNDING, Goal, W
from ..._engine.ridge.moments import TINY
from ..._engine.runtime.views import Array
from ..._errors import ConvergenceError
from ..solution import Report, Solution, worst
from .active_set import ActiveSet
from .design import Design, SparseDesign, design_of
from .free_columns import Projection
from .subproblem import EVERY, NEWTON, Piece, Subproblem, Task, describe
from .working_set import WorkingSet, entry_level

SMALL = 4e7  # flops for which a Gram matrix is cheaper than any second thought
# The flops, for each value of X, that working sets take: to find where a path starts, for one
# fit, and for more.
PASSES = (100, 400, 1200)
LEAST_NULL = 1e-6  # of yᵀy; what free features leave of it is known no better
FAINT = 1e3  # times a gradient's rounding, is an l1 too small to keep a column out reliably
FIRM = 0.5 / (FAINT * ROUNDING) ** 0.5  # the largest ‖x‖·‖y‖/l1 at which no l1 can be so faint
MOST_DENSIFIED = 1 << 25  # entries of the triangle that QR may make of sparse X
ONE_STEP = np.ones((2, 1))


class Options(NamedTuple):
    intercept: bool
    standardize: bool
    positive: bool
    tol: float


def prefers_moments(data: Dataset, steps: int) -> bool:
    N, D = data.X.shape
    if D * D * (N + 100) <= SMALL or data.is_distributed:
        return True
    affordable = PASSES[min(steps * data.T, 2)]
    return N >= D and (affordable >= D or isinstance(data.X, np.memmap))


class Problem:
    """Centred rows, known through their moments or through a design."""

    def __init__(
        self, source: MomentRecord | Design, options: Options, data: Dataset | None = None
    ) -> None:
        """`data` has the rows behind the source, where they can be had."""
        self.options = options
        self.data = data
        self.total = source.total
        self.variances = source.variances() if options.standardize else None
        if isinstance(source, MomentRecord):
            source = source if options.intercept else source.about_origin()
            self.squares = source.xx.diagonal()
        else:
            self.squares = source.squares
        self.source = source
        self.norms = np.sqrt(self.squares)
        self.xy = source.xy.T
        self.projections: dict[Any, Projection] = {}  # only the latest
        if min(source.yy.tolist()) < TINY and self.xy[source.yy < TINY].any():
            raise ValueError("y has values whose squares underflow; rescale it")
        self.may_underflow = np.count_nonzero(self.squares < TINY) > 0

    @classmethod
    def of(cls, data: Dataset, options: Options, steps: int = 1) -> "Problem":
        if prefers_moments(data, steps):
            return cls(moments_of(data), options, data)
        return cls(design_of(data, options.intercept), options, data)

    def _prohibitive_l1(self, yy: float) -> Array:
        """(D,) penalties that no gradient can reach."""
        return 4 * np.maximum(self.norms, TINY**0.5) * yy**0.5

    def task(self, target: int, l1: Array, l2: Array, steps: Array) -> Task:
        """`l1` and `l2` are (D,), as the caller means them."""
        if self.variances is not None:
            l1 = l1 * np.sqrt(self.variances)
            l2 = l2 * self.variances
        yy = self.source.yy.item(target) or 1.0
        if self.may_underflow:  # which does no harm in a column that its penalty keeps out
            may_enter = self.options.standardize | (steps[0, -1] * l1 < self._prohibitive_l1(yy))
            refuse_underflow(self.squares, may_enter & (self.xy[target] != 0))
        task = Task(target, l1, l2, steps, Goal(yy, yy, self.options.tol, self.options.positive))
        if 0 < np.count_nonzero(l1) < len(l1):
            null = max(self.null_model(task)[0], LEAST_NULL * yy)
            return task._replace(goal=task.goal._replace(null=null))
        return task

    def null_model(self, task: Task) -> tuple[float, Array]:
        """The loss and the gradient when only the features without l1 may be used."""
        xy = self.xy[task.target]
        if np.count_nonzero(task.l1) == len(xy):
            return task.goal.squares, xy
        beyond = self._prohibitive_l1(task.goal.squares)
        steps = np.array([[1.0], [task.steps[1, 0]]])
        (piece,) = self._attempts(task._replace(l1=beyond * (task.l1 > 0), steps=steps))
        losses, gradients = self.slopes(task.target, piece)
        return losses.item(), gradients[0]

    def slopes(self, target: int, piece: Piece) -> tuple[Array, Array]:
        """The (B,) losses of some solutions, rounded upwards, and their (B, D) gradients Xᵀr."""
        features, rows, *_ = piece.trimmed()
        coefs, xy, yy = rows[:, :-2], self.xy[target], self.source.yy.item(target)
        if not len(features):
            return np.full(len(rows), yy), np.tile(xy, (len(rows), 1))
        if isinstance(self.source, MomentRecord):
            gradients = xy - times(self.source.xx[features].T, coefs.T).T
            explained = ((xy + gradients)[:, features] * coefs).sum(axis=1)
            return yy - explained + ROUNDING * self._sizes(target, piece) ** 2, gradients
        columns = self.source.columns()
        columns.select(features, np.arange(len(features)), len(features))
        R = self.source.Y[target] - columns.fitted(coefs)
        return (R * R).sum(axis=1), self.source.gradients(R)

    def _sizes(self, target: int, piece: Piece) -> Array:
        """(B,) the size of the terms of y − Xw, which rounding is in proportion to."""
        terms = piece.coefs * self.norms[piece.features]
        return np.sqrt(self.source.yy.item(target) + np.einsum("kj,kj->k", terms, terms))

    def largest_l1(self, target: int, factors: Array) -> float:
        """The l1 at which the first penalised feature enters."""
        task = self.task(target, factors, factors, ONE_STEP)
        return entry_level(self.null_model(task)[1], task)

    def pieces(self, task: Task) -> Iterator[Piece]:
        """The solutions at all of a task's steps, in order. A gap may exceed the tolerance."""
        x_mean, y_mean = self.source.x_mean, self.source.y_mean.item(task.target)
        for features, rows, method, *_ in self._attempts(task):
            levels = times(rows[:, :-2], x_mean[features, None])[:, 0]
            yield Piece(features, rows, method, y_mean - levels)

    def _attempts(self, task: Task) -> Iterator[Piece]:
        """Each way goes on until it cannot certify a step, and the next one takes over there."""
        is_firm = self._is_firm(task)
        for way in self._quick_ways(task):
            for piece in way(task):
                count = len(piece.rows)
                if not (is_firm and np.count_nonzero(piece.gaps <= task.goal.tol) == count):
                    vet = self._certified_part if self._can_factor else self._with_doubts
                    piece = vet(task, piece)
                if len(piece.rows):
                    yield piece
                    task = task.after(piece)
                if len(piece.rows) < count:
                    break
            if not task.steps.size:
                return
        yield from self._active_set.pieces(task)

    def _is_firm(self, task: Task) -> bool:
        """Whether the penalties are so far above rounding that a small gap is proof enough.

        A solution's penalty is at most yᵀy. So if no ‖xⱼ‖·‖y‖ is more than ρ times its l1, the
        terms of Xw sum to at most ρ·‖y‖, and a gradient's rounding is under ρ²·ROUNDING of l1.
        """
        least = task.steps.item(0, -1) * FIRM / task.goal.squares**0.5
        has_room = task.goal.tol >= (ROUNDING * FIRM) ** 2
        return has_room and not np.count_nonzero(task.l1 * least <= self.norms)

    @cached_property
    def _can_factor(self) -> bool:
        """Whether there are rows, and room for their QR."""
        if self.data is None:
            return False
        N, D = self.data.X.shape
        if isinstance(self.source, SparseDesign) and min(N, D) * D > MOST_DENSIFIED:
            return False
        return fits(40.0 * min(N, 5 * D) * D)

    def _quick_ways(self, task: Task) -> list[Callable[[Task], Iterator[Piece]]]:
        """Free columns are solved for like any others, until that shows itself to be too rough."""
        is_plain = task.goal.positive or np.count_nonzero(task.l1) == len(task.l1)
        if is_plain or not self._can_factor or not (free := task.free()).any():
            return [self._descend]
        projected = partial(self._projected, free=free)
        is_hopeless = free.all() or task.goal.null <= LEAST_NULL * task.goal.squares
        return [projected] if is_hopeless else [self._descend, projected]

    def _certified_part(self, task: Task, piece: Piece) -> Piece:
        """The first solutions, for as long as they are certified with nothing for QR to add."""
        goal, noise = task.goal, ROUNDING * self._sizes(task.target, piece)
        is_good = np.maximum(piece.gaps, noise * (noise / goal.null)) <= goal.tol
        if (doubts := self._doubts(task, piece, noise, with_free=True)) is not None:
            is_good &= doubts <= goal.tol
        return piece if is_good.all() else piece.first(int(is_good.argmin()))

    def _doubts(self, task: Task, piece: Piece, noise: Array, with_free: bool) -> Array | None:
        """(B,) bounds on the gap that columns at 0 may hide, or None if no column could.

        A column with a faint penalty, and a gradient within rounding of entering, may be a near
        copy of others. Their difference, which squaring loses, may explain any part of y.
        """
        l1s, l2s = task.steps[:, : len(noise), None]
        (faint,) = (task.l1 * l1s.item(-1) < FAINT * noise.max() * self.norms).nonzero()
        if not len(faint):
            return None
        goal, free = task.goal, task.free()[faint]
        l1, errors = l1s * task.l1[faint], noise[:, None] * self.norms[faint]
        unsure = (piece.dense(len(task.l1))[:, faint] == 0) & (l1 < FAINT * errors)
        unsure &= errors / goal.null * errors > goal.tol * l2s * task.l2[faint]
        unsure &= with_free | ~free
        if not unsure.any():
            return None
        losses, gradients = self.slopes(task.target, piece)
        pushes = gradients[:, faint] if goal.positive else np.abs(gradients[:, faint])
        unsure &= pushes > l1 / 2 - errors
        bounds = (losses + task.penalties(piece.coefs, piece.features)) / goal.null
        if not goal.positive:  # free columns are owed the least norm, even where the fit is exact
            bounds[unsure[:, free].any(axis=1)] = 1
        return bounds * unsure.any(axis=1)

    def _with_doubts(self, task: Task, piece: Piece) -> Piece:
        """With no QR to ask, doubts go into the gap. Free columns that seem dependent are so."""
        doubts = self._doubts(
            task, piece, ROUNDING * self._sizes(task.target, piece), with_free=False
        )
        if doubts is not None:
            piece.gaps[:] = np.maximum(piece.gaps, doubts)
        failed = ~(piece.gaps <= task.goal.tol)
        if failed.any():  # the best answer known may be the null model
            objectives = self.slopes(task.target, piece)[0] + task.penalties(
                piece.coefs, piece.features
            )
            piece.coefs[failed & ~(objectives < task.goal.squares)] = 0
        return piece

    @cached_property
    def _active_set(self) -> ActiveSet:
        assert self.data is not None
        return ActiveSet(self.data, self.options.intercept, self.squares, self._units)

    @property
    def _units(self) -> Array:
        return np.ones(len(self.squares)) if self.variances is None else self.variances

    def _projected(self, task: Task, free: Array) -> Iterator[Piece]:
        key = (task.target, free.tobytes())
        count = task.steps.shape[1]
        if key not in self.projections:
            assert self.data is not None
            data, intercept = self.data.with_targets([task.target]), self.options.intercept
            self.projections = {key: Projection(data, free, intercept, self.squares, self._units)}
        projection = self.projections[key]
        if free.all():
            return iter([projection.restored(Piece(projection.held, np.zeros((count, 2)), ""))])
        plain = self.options._replace(intercept=False, standardize=False)
        rest = Problem.of(projection.rest, plain, count)
        pieces = rest._descend(rest.task(0, task.l1[~free], task.l2[~free], task.steps))
        return map(projection.restored, pieces)

    def _descend(self, task: Task) -> Iterator[Piece]:
        if isinstance(self.source, MomentRecord):
            return self._on_moments(self.source, task)
        return self._on_rows(self.source, task)

    def _on_moments(self, moments: MomentRecord, task: Task) -> Iterator[Piece]:
        D = len(self.squares)
        require_memory(8.0 * D * D, "The lasso's Cholesky factor", "Use fewer features.")
        sub = Subproblem(D)
        describe(sub.table, task, moments.xy[:, task.target], moments.xx.diagonal())
        if task.start:
            sub.table[W] = task.start.last(D)
        for rows in sub.on_gram(moments.xx, task.steps, task.goal):
            yield Piece(EVERY, rows, NEWTON)

    def _on_rows(self, design: Design, task: Task) -> Iterator[Piece]:
        N, D = design.X.shape
        most = D / 3 if N >= D and not isinstance(design, SparseDesign) else np.inf
        working_set = WorkingSet(design, task, not self._can_factor)
        for piece in working_set.pieces(most):
            yield piece
            task = task.after(piece)
        if task.steps.size and len(working_set.features) > most:  # their moments are smaller
            yield from self._on_moments(self._moments, task)

    @cached_property
    def _moments(self) -> MomentRecord:
        assert self.data is not None
        moments = moments_of(self.data)
        return moments if self.options.intercept else moments.about_origin()

    def solve(self, l1: Array, l2: Array) -> Solution:
        """The certified solution, for penalties that broadcast against (D, T)."""
        T, D = self.xy.shape
        penalties = np.empty((2, T, D))
        penalties[0] = l1.T
        penalties[1] = l2.T
        coefs = np.zeros((T, D))
        intercepts = np.empty(T)
        reports: list[Report] = []
        for t in range(T):
            (piece,) = self.pieces(self.task(t, penalties[0, t], penalties[1, t], ONE_STEP))
            coefs[t, piece.features] = piece.rows[0, :-2]
            intercepts[t] = piece.intercepts[0]
            reports += piece.reports()
        solution = Solution(coefs.T, intercepts, reports[0] if T == 1 else worst(reports))
        certify(solution.report.gap, self.options.tol, solution)
        return solution


def certify(gap: Any, tol: float, best: Any, where: str = "") -> None:
    if not gap <= tol:
        raise ConvergenceError(
            f"The duality gap{where} stopped at {gap:.1e}, above tol={tol:g}. Columns that are "
            "nearly dependent can need a larger l1, some l2, or a larger tol",
            best,
        )
