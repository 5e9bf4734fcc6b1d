"""The group lasso (Yuan and Lin, 2006), the multi-task lasso, and bounds, as a `LassoProblem`."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from ..._problem import Penalty, Problem
from ..._typing import Array
from ..solution import Report, Solution, worst
from .block_set import BlockSet, BlockTask
from .headroom import whitener
from .problem import ONE_STEP, LassoProblem
from .task import Segment

BY_BLOCKS = Report("block descent", solver="blocks")


class BlockProblem(LassoProblem):
    def target_sets(self) -> list[Array]:
        targets = np.arange(len(self.xy))
        return [targets] if self.options.joint else list(targets[:, None])

    def _block_task(self, targets: Array, l1: Penalty, l2: Penalty) -> BlockTask:
        problem, options, D = self.problem, self.options, len(self.norms)
        factors = 1.0 if problem.penalty_factor is None else problem.penalty_factor
        both = np.array([np.broadcast_to(value * factors, D) for value in (l1, l2)])
        codes = np.arange(D) if options.codes is None else options.codes
        firsts = np.unique(codes, return_index=True)[1]
        if (differs := (both != both[:, firsts[codes]]).any(axis=0)).any():
            j, names = int(differs.argmax()), problem.data.names or range(D)
            raise ValueError(
                f"Columns {names[firsts[codes[j]]]!r} and {names[j]!r} are in one group, "
                "so they need the same penalties"
            )
        both[0] *= np.sqrt(np.bincount(codes))[codes]
        # With no l1, nothing binds a group together.
        _, firsts, codes = np.unique(np.where(both[0] > 0, codes, D + np.arange(D)), True, True)
        scales = np.sqrt(problem.units)
        bounds = np.array([[-np.inf], [np.inf]]) if options.bounds is None else options.bounds
        lower, upper = bounds * scales
        l1s, l2s = np.ascontiguousarray(both[:, firsts])
        return BlockTask(targets, codes, l1s, l2s, scales, lower, upper, options.tol)

    def _segments(
        self, task: BlockTask, steps: Array, start: Array | None = None
    ) -> Iterator[list[Segment]]:
        """Each is a segment for each of the task's targets."""
        blocks, is_resolved = BlockSet(self.source, self.norms, task), {}
        for features, coefs, gaps, iterations in blocks.solutions(steps, blocks.start(start)):
            if self.options.bounds is not None:  # undoing the scaling has rounded them
                for bound in self.options.bounds[:, features]:
                    coefs = np.where(np.isclose(coefs, bound, 4e-16, 0), bound, coefs)
            for b, (l1, l2) in enumerate(steps[:, : len(gaps)].T):
                is_free = ((l1 * task.l1 == 0) & (l2 * task.l2 == 0))[task.codes]
                is_free &= task.lower < task.upper
                if (key := is_free.tobytes()) not in is_resolved:
                    is_resolved[key] = self._is_resolved(np.flatnonzero(is_free))
                gaps[b] = gaps[b] if is_resolved[key] else np.inf
            steps = steps[:, len(gaps) :]
            found = [
                Segment(features, coefs[:, i].copy(), gaps, iterations, BY_BLOCKS)
                for i in range(len(task.targets))
            ]
            yield [
                s._replace(intercepts=self.intercepts(t, s))
                for t, s in zip(task.targets, found, strict=True)
            ]

    def _last(self, segments: list[Segment]) -> Array:
        """(T, D) at their last step."""
        return np.array([segment.last(len(self.norms)) for segment in segments])

    def _is_resolved(self, free: Array) -> bool:
        """Whether squaring has kept all that these columns, which have no penalty, can explain."""
        data = self.problem.data
        if not 1 < len(free) < max(self.problem.count, 2) or not data.N:
            return True
        part = self.problem
        if len(free) < data.D:
            part = Problem(replace(data, X=data.X[:, free], names=None), None, part.intercept)
        return whitener(part) is not None

    def penalised_steps(self, l1s: Array) -> int:
        return len(l1s) if self.options.bounds is not None else super().penalised_steps(l1s)

    def largest_l1s(self) -> Iterator[float]:
        for targets in self.target_sets():
            task = self._block_task(targets, 1.0, 0.0)
            blocks, start = BlockSet(self.source, self.norms, task), None
            if not task.l1.all():  # the others are held as near to 0 as they may be
                nearest, is_held = np.clip(0, task.lower, task.upper), task.l1[task.codes] > 0
                lower, upper = np.where(is_held, nearest, [task.lower, task.upper])
                null = task._replace(codes=np.arange(len(nearest)), lower=lower, upper=upper)
                null = null._replace(l1=1.0 * is_held, l2=0.0 * is_held)
                start = self._last(next(self._segments(null, ONE_STEP)))
            pulls = blocks.start(start)
            pulls = pulls * (pulls > blocks.errors)  # y may be orthogonal to X
            yield 2 * float((pulls / np.where(task.l1, task.l1, np.inf)).max())

    def solve_steps(
        self,
        targets: Array,
        steps: Array,
        starts: dict[int, Segment],
        emit: Callable[[int, Segment], None],
    ) -> None:
        start = self._last([starts[t] for t in targets.tolist()]) if starts else None
        for segments in self._segments(self._block_task(targets, 1.0, 1.0), steps, start):
            for t, segment in zip(targets.tolist(), segments, strict=True):
                emit(t, segment)

    def solve(self, l1: Array, l2: Array) -> Solution:
        T, D = self.xy.shape
        if self.options.joint and any((values != values[:, :1]).any() for values in (l1, l2)):
            raise ValueError("With joint_targets=True, all the targets need the same penalties")
        W, intercepts = np.zeros((D, T)), np.empty(T)
        reports: list[Report] = []
        for targets in self.target_sets():
            task = self._block_task(targets, *(v[:, targets[0] % v.shape[1]] for v in (l1, l2)))
            for t, segment in zip(targets, next(self._segments(task, ONE_STEP)), strict=True):
                W[:, t], intercepts[t] = segment.last(D), segment.intercepts[0]
                reports += segment.reports()
        return Solution(W, intercepts, worst(reports))
