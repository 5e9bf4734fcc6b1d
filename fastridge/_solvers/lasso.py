"""The lasso for one set of rows: from their moments when they are tall, or else by working sets."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from .._data.arrays import is_sparse
from .._data.dataset import Dataset
from .._data.designs import Design, design_of
from .._data.memory import require_memory
from .._data.moments import MomentRecord, moments_of, refuse_underflow
from .._data.products import times
from .._engine.gap import Goal
from .._engine.small import TINY
from .._engine.views import Array
from .._errors import ConvergenceError
from .free_columns import Projection
from .solution import Solution, worst
from .subproblem import NEWTON, Piece, Subproblem, Task
from .working_set import WorkingSet, entry_level

SMALL = 4e7  # flops for which a Gram matrix is cheaper than any second thought
PASSES_FIT, PASSES_PATH = 400, 1200  # the flops, for each value of X, that working sets take
LEAST_NULL = 1e-6  # of yᵀy; what free features leave of it is known no better
ONE_STEP = np.ones((2, 1))


class Options(NamedTuple):
    intercept: bool
    standardize: bool
    positive: bool
    tol: float


def prefers_moments(data: Dataset, steps: int) -> bool:
    N, D = data.X.shape
    if data.is_distributed or D * D * (N + 100) <= SMALL:
        return True
    affordable = PASSES_FIT if steps * data.T == 1 else PASSES_PATH
    return N >= D and (affordable >= D or isinstance(data.X, np.memmap))


class Problem:
    """Centred rows, known through their moments or through a design."""

    def __init__(
        self, source: MomentRecord | Design, options: Options, data: Dataset | None = None
    ) -> None:
        """`data` has the rows behind the source, where they can be had."""
        self.options, self.total, self.data = options, source.total, data
        self.variances = source.variances() if options.standardize else None
        if isinstance(source, MomentRecord):
            source = source if options.intercept else source.about_origin()
            self.squares = source.xx.diagonal()
        else:
            self.squares = source.squares
        self.source, self.xy = source, source.xy.T
        self.projections: dict[Any, Projection] = {}  # only the latest
        if min(self.squares.min(), source.yy.min()) < TINY:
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
        yy = float(self.source.yy[target]) or 1.0
        task = Task(target, l1, l2, steps, Goal(yy, yy, self.options.tol, self.options.positive))
        if not l1.all() and l1.any():
            null = max(self.null_model(task)[0], LEAST_NULL * yy)
            return task._replace(goal=task.goal._replace(null=null))
        return task

    def null_model(self, task: Task) -> tuple[float, Array]:
        """The loss and the gradient when only the features without l1 may be used."""
        held, xy = task.l1 > 0, self.xy[task.target]
        if held.all():
            return task.goal.squares, xy
        beyond = 4 * np.sqrt(self.squares * task.goal.squares)  # what no gradient can reach
        steps = np.array([[1.0], [task.steps[1, 0]]])
        (piece,) = self.pieces(task._replace(l1=beyond * held, steps=steps))
        used = piece.coefs[0] != 0
        features, w = piece.features[used], piece.coefs[0, used]
        if not used.any():
            return task.goal.squares, xy
        if isinstance(self.source, MomentRecord):
            gradient = xy - times(self.source.xx[features].T, w[:, None])[:, 0]
            return task.goal.squares - float(((xy + gradient)[features] * w).sum()), gradient
        columns = self.source.columns()
        columns.select(features, slice(None), len(features))
        R = self.source.Y[task.target] - columns.fitted(w[None])
        return float((R * R).sum()), self.source.gradients(R)[0]

    def largest_l1(self, target: int, factors: Array) -> float:
        """The l1 at which the first penalised feature enters."""
        task = self.task(target, factors, factors, ONE_STEP)
        return entry_level(self.null_model(task)[1], task)

    def pieces(self, task: Task) -> Iterator[Piece]:
        """The solutions at all of a task's steps, in order. A gap may exceed the tolerance."""
        source, t = self.source, task.target
        for features, rows, method, _ in self._attempts(task):
            levels = np.einsum("kj,j->k", rows[:, :-2], source.x_mean[features])
            yield Piece(features, rows, method, source.y_mean[t] - levels)

    def _attempts(self, task: Task) -> Iterator[Piece]:
        """Free columns are solved for like any others, until that shows itself to be too rough."""
        source, done = self.source, 0
        if isinstance(source, MomentRecord):
            pieces = self._on_moments(source, task)
        else:
            pieces = self._on_rows(source, task)
        if task.l1.all() or task.goal.positive or self.data is None:
            yield from pieces
            return
        free = (task.l1 == 0) & (task.l2 * task.steps[1].max() == 0)
        possible = free.any() and (isinstance(source, MomentRecord) or not is_sparse(self.data.X))
        if not (possible and (free.all() or task.goal.null <= LEAST_NULL * task.goal.squares)):
            for piece in pieces:
                if possible and not _resolves(piece, free & (self.squares > 0), task.goal.tol):
                    break
                done += len(piece.rows)
                yield piece
        if done < task.steps.shape[1]:
            yield from self._projected(task.after(done), free)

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
        require_memory(8.0 * D * D, f"The lasso on {D:,} features", "Use fewer features.")
        sub, features = Subproblem(D), np.arange(D)
        norms = np.sqrt(moments.xx.diagonal())
        sub.place(slice(None), slice(None), task, moments.xy[:, task.target], norms)
        for rows in sub.on_gram(moments.xx, task.steps, task.goal):
            yield Piece(features, rows, NEWTON)

    def _on_rows(self, design: Design, task: Task) -> Iterator[Piece]:
        N, D = design.X.shape
        tall = N >= D and not is_sparse(design.X)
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
        penalties[0], penalties[1] = l1.T, l2.T
        coefs = np.zeros((T, D))
        intercepts = np.empty(T)
        reports = []
        for t in range(T):
            (piece,) = self.pieces(self.task(t, penalties[0, t], penalties[1, t], ONE_STEP))
            coefs[t, piece.features], intercepts[t] = piece.coefs[0], piece.intercepts[0]
            reports += piece.reports()
        solution = Solution(coefs.T, intercepts, reports[0] if T == 1 else worst(reports))
        certify(solution, self.options.tol)
        return solution


def _resolves(piece: Piece, free: Array, tol: float) -> bool:
    """Whether all is certified, with no free column left at 0 for seeming to depend on others."""
    used = np.count_nonzero(piece.coefs[:, free[piece.features]], axis=1)
    return bool((piece.rows[:, -2] <= tol).all() and (used == np.count_nonzero(free)).all())


def certify(fit: Any, tol: float, where: str = "") -> None:
    if not fit.report.gap <= tol:
        raise ConvergenceError(
            f"The duality gap{where} stopped at {fit.report.gap:.1e}, above tol={tol:g}. Columns "
            "that are nearly dependent can need a larger l1, some l2, or a larger tol",
            fit,
        )
