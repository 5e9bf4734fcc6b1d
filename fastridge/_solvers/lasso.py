"""The lasso for one set of rows: from their moments when they are tall, or else by working sets."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from .._data.dataset import Dataset
from .._data.designs import Design, SparseDesign, design_of
from .._data.memory import require_memory
from .._data.moments import MomentRecord, moments_of, refuse_underflow
from .._data.products import times
from .._engine.descent import MOST_STALLS
from .._engine.gap import Goal
from .._engine.moments import TINY
from .._engine.views import Array
from .._errors import ConvergenceError
from .free_columns import Projection
from .solution import Report, Solution, worst
from .subproblem import EVERY, NEWTON, Piece, Subproblem, Task, describe
from .working_set import WorkingSet, entry_level

SMALL = 4e7  # flops for which a Gram matrix is cheaper than any second thought
# The flops, for each value of X, that working sets take: to find where a path starts, for one
# fit, and for more.
PASSES = (100, 400, 1200)
LEAST_NULL = 1e-6  # of yᵀy; what free features leave of it is known no better
MOST_PROJECTIONS = 8
RESOLVED = 1e-11  # a violation that gains little even along the flattest direction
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
        self.xy = source.xy.T
        self.projections: dict[Any, Projection] = {}  # only the latest
        if np.count_nonzero(self.squares < TINY) or min(source.yy.tolist()) < TINY:
            self._refuse_underflow()

    @classmethod
    def of(cls, data: Dataset, options: Options, steps: int = 1) -> "Problem":
        if prefers_moments(data, steps):
            return cls(moments_of(data), options, data)
        return cls(design_of(data, options.intercept), options, data)

    def _refuse_underflow(self) -> None:
        related = self.xy != 0
        if (related.any(axis=1) & (self.source.yy < TINY)).any():
            raise ValueError("y has values whose squares underflow; rescale it")
        refuse_underflow(self.squares, related.any(axis=0))

    def task(self, target: int, l1: Array, l2: Array, steps: Array) -> Task:
        """`l1` and `l2` are (D,), as the caller means them."""
        if self.variances is not None:
            l1 = l1 * np.sqrt(self.variances)
            l2 = l2 * self.variances
        yy = self.source.yy.item(target) or 1.0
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
        beyond = 4 * np.sqrt(self.squares * task.goal.squares)  # what no gradient can reach
        steps = np.array([[1.0], [task.steps[1, 0]]])
        (piece,) = self._attempts(task._replace(l1=beyond * (task.l1 > 0), steps=steps))
        piece = piece.trimmed()
        features, w = piece.features, piece.coefs[0]
        if not len(features):
            return task.goal.squares, xy
        if isinstance(self.source, MomentRecord):
            gradient = xy - times(self.source.xx[features].T, w[:, None])[:, 0]
            return task.goal.squares - float(((xy + gradient)[features] * w).sum()), gradient
        columns = self.source.columns()
        columns.select(features, np.arange(len(features)), len(features))
        R = self.source.Y[task.target] - columns.fitted(w[None])
        return float((R * R).sum()), self.source.gradients(R)[0]

    def largest_l1(self, target: int, factors: Array) -> float:
        """The l1 at which the first penalised feature enters."""
        task = self.task(target, factors, factors, ONE_STEP)
        return entry_level(self.null_model(task)[1], task)

    def pieces(self, task: Task) -> Iterator[Piece]:
        """The solutions at all of a task's steps, in order. A gap may exceed the tolerance."""
        x_mean, y_mean = self.source.x_mean, self.source.y_mean.item(task.target)
        for features, rows, method, _ in self._attempts(task):
            levels = times(rows[:, :-2], x_mean[features, None])[:, 0]
            yield Piece(features, rows, method, y_mean - levels)

    def _attempts(self, task: Task) -> Iterator[Piece]:
        """Free columns are solved for like any others, until that shows itself to be too rough."""
        source = self.source
        if isinstance(source, MomentRecord):
            pieces = self._on_moments(source, task)
        else:
            pieces = self._on_rows(source, task)
        if self.data is None or isinstance(source, SparseDesign):  # nothing to project
            return pieces
        if task.goal.positive:
            return self._mended(task, pieces)
        if np.count_nonzero(task.l1) == len(task.l1) or not (free := task.free()).any():
            return pieces
        is_hopeless = free.all() or task.goal.null <= LEAST_NULL * task.goal.squares
        return self._until_rough(task, free, () if is_hopeless else pieces)

    def _until_rough(self, task: Task, free: Array, pieces: Iterable[Piece]) -> Iterator[Piece]:
        done = 0
        for piece in pieces:
            if not _resolves(piece, free & (self.squares > 0), task.goal.tol):
                break
            done += len(piece.rows)
            yield piece
        if done < task.steps.shape[1]:
            yield from self._projected(task.after(done), free)

    def _mended(self, task: Task, pieces: Iterator[Piece]) -> Iterator[Piece]:
        """With `positive`, each step that failed or stalled gets a projection of its own."""
        done = 0
        for piece in pieces:
            stalled = (piece.rows[:, -1] > MOST_STALLS) & (piece.method == NEWTON)
            bars = np.where(stalled, min(task.goal.tol, RESOLVED), task.goal.tol)
            is_good = (piece.gaps <= bars).tolist()
            if all(is_good):
                yield piece
            else:
                for b, good in enumerate(is_good):
                    yield piece.at(b) if good else self._unbound(task.at(done + b), piece.at(b))
            done += len(is_good)

    def _unbound(self, task: Task, rough: Piece) -> Piece:
        """Project out the free columns that seem clear of 0. If they stay so, that is exact."""
        D = len(task.l1)
        free = task.free()
        w = rough.dense(D)[0]
        clear = free & (w > 0) if w[free].any() else free
        for _ in range(MOST_PROJECTIONS):
            if not clear.any():
                break
            (piece,) = self._projected(task, clear)
            w = piece.dense(D)[0]
            if w.min() >= 0:
                return piece if piece.gaps[0] <= max(rough.gaps[0], task.goal.tol) else rough
            clear = free & (w > 0)
        return rough

    def _projected(self, task: Task, free: Array) -> Iterator[Piece]:
        key = (task.target, free.tobytes())
        count = task.steps.shape[1]
        if key not in self.projections:
            assert self.data is not None
            units = np.ones(len(free)) if self.variances is None else self.variances
            data = self.data.with_targets([task.target])
            self.projections = {key: Projection(data, free, self.options.intercept, units)}
        projection = self.projections[key]
        if free.all():
            return iter([projection.restored(Piece(projection.held, np.zeros((count, 2)), ""))])
        plain = self.options._replace(intercept=False, standardize=False)
        rest = Problem.of(projection.rest, plain, count)
        pieces = rest.pieces(rest.task(0, task.l1[~free], task.l2[~free], task.steps))
        return map(projection.restored, pieces)

    def _on_moments(self, moments: MomentRecord, task: Task) -> Iterator[Piece]:
        D = len(self.squares)
        require_memory(8.0 * D * D, "The lasso's Cholesky factor", "Use fewer features.")
        sub = Subproblem(D)
        describe(sub.table, task, moments.xy[:, task.target], moments.xx.diagonal())
        for rows in sub.on_gram(moments.xx, task.steps, task.goal):
            yield Piece(EVERY, rows, NEWTON)

    def _on_rows(self, design: Design, task: Task) -> Iterator[Piece]:
        N, D = design.X.shape
        tall = N >= D and not isinstance(design, SparseDesign)
        done = 0
        for piece in WorkingSet(design, task).pieces(D / 3 if tall else np.inf):
            done += len(piece.rows)
            yield piece
        if done < task.steps.shape[1]:  # too many columns to copy: their moments are smaller
            yield from self._on_moments(self._moments, task.after(done))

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
        certify(solution, self.options.tol)
        return solution


def _resolves(piece: Piece, free: Array, tol: float) -> bool:
    """Whether all is certified, with no free column left at 0 for seeming to depend on others."""
    used = np.count_nonzero(piece.coefs[:, free[piece.features]], axis=1)
    return bool((piece.gaps <= tol).all() and (used == np.count_nonzero(free)).all())


def certify(fit: Any, tol: float, where: str = "") -> None:
    if not fit.report.gap <= tol:
        raise ConvergenceError(
            f"The duality gap{where} stopped at {fit.report.gap:.1e}, above tol={tol:g}. Columns "
            "that are nearly dependent can need a larger l1, some l2, or a larger tol",
            fit,
        )
