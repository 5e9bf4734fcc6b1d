"""The lasso's methods. Each takes a task as far as it can certify, and declines the other steps."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from ..._data.memory import require_memory
from ..solution import Declined, Report
from . import certify
from .problem import LassoProblem
from .subproblem import Subproblem
from .task import Segment, Task
from .working_set import WorkingSet

GRAM, WORKING_SET, PROJECTION, ACTIVE_SET = "gram", "working set", "projection", "active set"


@dataclass(slots=True)
class Run:
    """A task in progress, which each method takes over from the one before."""

    lasso: LassoProblem
    task: Task  # the steps that are left
    emit: Callable[[Segment], None]
    has_qr: bool  # whether the active-set method is there to finish; if not, nothing is declined
    max_working_set: float
    declined: tuple[tuple[str, str], ...] = ()

    def accept(self, solver: str, segment: Segment) -> None:
        """Emit a segment, with its intercepts and the name of its solver."""
        report = Report(segment.report.method, solver=solver, declined=self.declined)
        self.emit(Segment(*segment[:4], report, self.lasso.intercepts(self.task.target, segment)))
        self.task = self.task.after(segment)

    def accept_certified(self, solver: str, segments: Iterable[Segment]) -> None:
        """Accept solutions by descent, up to the first that cannot be certified."""
        lasso, tol = self.lasso, self.task.stop.tol
        gap_suffices = certify.gap_suffices(lasso, self.task)
        vet = certify.certified_part if self.has_qr else certify.best_effort
        try:
            for segment in segments:
                stands = gap_suffices and np.count_nonzero(segment.gaps <= tol) == segment.size
                part = segment if stands else vet(lasso, self.task, segment)
                if part.size:
                    self.accept(solver, part)
                if part.size < segment.size:
                    break
            if self.task.steps.size:
                raise Declined("it could not certify the gap above roundoff", math.inf)
        except Declined as refusal:  # the later steps' reports say so, and not the earlier ones'
            self.declined += ((solver, refusal.reason),)
            raise


def _on_gram(lasso: LassoProblem, task: Task) -> Iterator[Segment]:
    products, D = lasso.problem.products, len(task.l1)
    require_memory(8.0 * D * D, "The lasso's Cholesky factor", "Use fewer features.")
    sub = Subproblem(task.features(products.xy[:, task.target], lasso.norms))
    if task.start:
        sub.w[:] = task.start.last(D)
    return sub.on_gram(products.xx, task.steps, task.stop)


def gram(run: Run) -> None:
    """Descent on the Gram matrix of all the features."""
    run.accept_certified(GRAM, _on_gram(run.lasso, run.task))


def working_set(run: Run) -> None:
    """Descent on the likely features, checked on all."""
    features = WorkingSet(run.lasso.design, run.task, not run.has_qr)
    run.accept_certified(WORKING_SET, features.segments(run.max_working_set))


def projection(run: Run) -> None:
    """Descent on what is left once the unpenalised columns are eliminated by QR."""
    task, is_free, K = run.task, run.task.free(), run.task.steps.shape[1]
    reduced = run.lasso.projection(task.target, is_free)
    segments: Iterable[Segment]
    if is_free.all():
        zeros = np.empty((K, 0)), np.zeros(K), np.zeros(K, int)
        segments = [Segment(reduced.penalised, *zeros, Report(""))]
    else:
        rest = run.lasso.like(reduced.rest, K)
        task = rest.task(0, task.steps, task.l1[~is_free], task.l2[~is_free])
        if rest.uses_moments:
            segments = _on_gram(rest, task)
        else:
            segments = WorkingSet(rest.design, task, not run.has_qr).segments()
    run.accept_certified(PROJECTION, map(reduced.restored, segments))


def active_set(run: Run) -> None:
    """Pivoting on a QR factorisation. It never declines, so a gap may exceed the tolerance."""
    for segment in run.lasso.active_set.segments(run.task):
        run.accept(ACTIVE_SET, segment)
