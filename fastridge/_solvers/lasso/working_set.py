"""The lasso from the rows: solve on likely features, then check all the others in one pass.

A pass over X is bound by memory, so one pass checks the solutions at several penalties.
"""

import math
from bisect import bisect
from collections.abc import Iterator
from operator import neg

import numpy as np

from ..._data.memory import fits
from ..._engine.lasso.gap import GRADIENT, L2, ROUNDING, Goal, W, measure_gap
from ..._engine.lasso.screening import (
    FEATURE_ROWS,
    OUTSIDE,
    SCORES,
    exchange,
    reserve,
    set_products,
    survey,
)
from ..._engine.runtime.views import Array
from .design import DenseColumns, Design, SparseDesign
from .subproblem import ITERATIVE, NEWTON, Piece, Subproblem, Task, describe

# Features beyond the support: a share of it, plus a multiple of √D, for which the Gram matrix
# costs a part of one pass.
SPARE = 0.5
SPARE_ROOTS = 2.0
SPAN, BATCH = 0.4, 16  # the fall in l1 over the steps that one pass checks, and their most
JUMP, MOST_STAGES = 0.4, 12  # a greater fall is taken in stages
CHECKED_VALUES = 1 << 22  # gradients and residuals that one pass may hold
LARGEST_GRAM = 8000
FEW, FEW_ENTRIES = 4000, 200_000  # sparse columns that cost less to keep than to choose among
SPARSE_GRAM = 20  # entries of a Gram matrix that cost as much as one of a sparse column
PATIENCE, LAST_PATIENCE = 600, 100_000  # passes at one step, with and without another way to go
ROUGH_TOL = 1e-3


def entry_level(gradient: Array, task: Task) -> float:
    """The multiple of the task's l1 below which this gradient brings a penalised feature in."""
    pushes = gradient if task.goal.positive else np.abs(gradient)
    return 2 * float((pushes / np.where(task.l1, task.l1, math.inf)).max(initial=0.0))


class WorkingSet:
    """The features that are solved for, which keep their places while they stay."""

    def __init__(self, design: Design, task: Task, is_last_resort: bool) -> None:
        """Unless it `is_last_resort`, it stops at the first step that it cannot certify."""
        self.is_last_resort = is_last_resort
        self.design = design
        self.task = task
        self.y = design.Y[task.target]
        self.xy = design.xy[:, task.target]
        N, D = design.X.shape
        self.every = np.empty((FEATURE_ROWS, D))
        describe(self.every, task, self.xy, design.squares)
        self.every[OUTSIDE] = 1
        self.held, self.changed = np.empty((2, D), np.intp)
        self.features = self.held[:0]
        self.columns = design.columns()
        self.sub = Subproblem(0)
        self.G = np.empty((0, 0))
        self.stale = np.zeros(D, bool)  # the places whose rows of G are still to be made
        self.ill_conditioned = False
        is_sparse = isinstance(design, SparseDesign)
        self.wants_all = is_sparse and design.X.nnz <= FEW_ENTRIES and min(N, FEW) >= D

    def pieces(self, most: float = math.inf) -> Iterator[Piece]:
        """Solutions, in order. Stops short if it needs more than `most` features."""
        steps = self.task.steps
        l1s = steps[0].tolist()
        k = failures = 0
        level = entry_level(self.xy, self.task)
        self._survey(self.xy[None], np.array([max(level, l1s[0])]))
        if l1s[-1] >= level:  # perhaps nothing enters at all
            gap = self._whole_gap(np.empty(0), self.xy, self.y, steps[:, -1])
            if gap <= self.task.goal.tol:
                yield Piece(self.features, np.tile([gap, 0], (len(l1s), 1)), NEWTON)
                return
        if self.task.start and (w := self.task.start.last(len(self.held))).any():
            level = l1s[0]
            self._resume(w, level)
        while k < len(l1s) and len(self.features) <= most:
            if 0 < l1s[k] < JUMP * level and not (failures or self.wants_all or self._has_all):
                self._approach(level, l1s[k], steps[1, k])
            self._choose(evict=failures < 3)
            batch = steps[:, k : k + (1 if failures else self._batch_size(l1s, k))]
            rows, method = self._solve(batch, self.task.goal)
            is_stuck = not (rows[-1, -2] <= self.task.goal.tol or self.is_last_resort)
            good = self._check(rows, batch)
            if good:
                yield Piece(self.features, rows[:good], method).trimmed()
            if is_stuck:
                return
            if good < len(rows):
                self.sub.table[W, : len(self.features)] = rows[good, :-2]
            level = l1s[k + min(good, len(rows) - 1)]
            k += good
            failures = 0 if good else failures + 1

    def _resume(self, w: Array, l1: float) -> None:
        """Start from the (D,) solution at a somewhat larger penalty."""
        support = np.flatnonzero(w)
        self._hold(support, len(support))
        rows = np.append(w[self.features], [0, 0])[None]
        self.sub.table[W, : len(support)] = rows[0, :-2]
        self._survey(self.design.gradients(self._residuals(rows)), np.array([l1]))

    def _approach(self, start: float, l1: float, l2: float) -> None:
        """Come down towards l1 in rough stages, which keeps the support small on the way."""
        stages = min(math.ceil(math.log(l1 / start, JUMP)), MOST_STAGES)
        rough = self.task.goal._replace(tol=ROUGH_TOL)
        for stage in range(1, stages):
            step = np.array([[start * (l1 / start) ** (stage / stages)], [l2]])
            self._choose(evict=True)
            rows = self._solve(step, rough, exact=False)[0]
            self._survey(self.design.gradients(self._residuals(rows)), step[0])

    def _batch_size(self, l1s: list[float], k: int) -> int:
        size = len(l1s)
        if not self._has_all:
            size = min(bisect(l1s, -SPAN * l1s[k], key=neg) - k, BATCH)
        return max(1, min(size, CHECKED_VALUES // (len(self.held) + len(self.y))))

    @property
    def _has_all(self) -> bool:
        return len(self.features) == len(self.held)

    def _survey(self, gradients: Array, l1s: Array) -> list[float]:
        """Score the features. Returns what those outside would gain, at each step."""
        goal = self.task.goal
        gains = np.zeros(len(l1s))
        noise = ROUNDING * goal.squares**0.5
        survey(np.ascontiguousarray(gradients), l1s, self.every, goal.positive, noise, gains)
        return gains.tolist()

    def _spare(self, support: int) -> int:
        return int(SPARE * support + SPARE_ROOTS * len(self.held) ** 0.5)

    def _capacity(self, n: int) -> int:
        """Growing loses the factor, so go straight to the room for N features once it is near."""
        N = len(self.y)
        roomy = min(3 * n, 3 * n // 2 + 600)
        full = N + self._spare(N)
        return min(len(self.held), full if n <= full <= 3 * roomy // 2 else roomy)

    def _choose(self, evict: bool) -> None:
        """Bring in the features that score best, in the places of those that no longer do."""
        if self._has_all:
            return
        old = self.features
        sub = self.sub
        D = len(self.held)
        support = reserve(self.every, old, sub.table, sub.factored, evict)
        count = (support if evict else len(old)) + self._spare(support)
        if 4 * count > 3 * D or self.wants_all:
            count = D
        wanted = self.every[SCORES].argpartition(D - count)[D - count :]
        self._hold(wanted, max(count, len(old)))

    def _hold(self, wanted: Array, places: int) -> None:
        old = self.features
        self.features = self.held[:places]
        if len(self.features) > self.sub.capacity:
            self.sub = self.sub.grown(self._capacity(len(self.features)))
        new = exchange(wanted, self.every, self.sub.table, self.held, len(old), self.changed)
        self.stale[self.changed[:new]] = True
        self.columns.select(self.features, self.changed[:new], self.sub.capacity)

    def _solve(self, steps: Array, goal: Goal, exact: bool = True) -> tuple[Array, str]:
        n, capacity = len(self.features), self.sub.capacity
        possible = capacity <= len(self.G) or (n <= LARGEST_GRAM and fits(16.0 * capacity**2))
        if not (possible and (self.ill_conditioned or self._gram_is_cheaper())):
            patience = PATIENCE if possible else LAST_PATIENCE
            rows = self.sub.on_columns(self.columns, self.y, steps, goal, patience)
            if rows[-1, -2] <= goal.tol or not possible:
                return rows, ITERATIVE
            self.ill_conditioned = True
            if len(rows) > 1:
                return rows[:-1], ITERATIVE
        runs = []
        for run in self.sub.on_gram(self._gram(), steps, goal, exact):
            runs.append(run)
            if not (run[-1, -2] <= goal.tol or self.is_last_resort):
                break
        return runs[0] if len(runs) == 1 else np.concatenate(runs), NEWTON

    def _gram_is_cheaper(self) -> bool:
        n = len(self.features)
        if isinstance(self.columns, DenseColumns):  # only l2 lets a support outgrow the rows
            most = 2 * len(self.y) + 100
            return n <= most or int(np.count_nonzero(self.sub.table[W])) <= most
        return n * n <= SPARSE_GRAM * self.columns.entries

    def _gram(self) -> Array:
        n, capacity = len(self.features), self.sub.capacity
        if len(self.G) < capacity:
            kept = min(n, len(self.G))
            old = self.G
            self.G = np.empty((capacity, capacity | 8))
            self.G[:kept, :kept] = old[:kept, :kept]
        G = self.G[:n, :n]
        (places,) = self.stale[:n].nonzero()
        if len(places):
            set_products(G, places, np.ascontiguousarray(self.columns.products(places)))
            self.stale[:n] = False
        return G

    def _residuals(self, rows: Array) -> Array:
        return self.y - self.columns.fitted(rows[:, :-2])

    def _check(self, rows: Array, steps: Array) -> int:
        """How many of the solutions stand on all features. This scores them for the next round.

        Features that stay out of a solution add nothing to its gap, unless they would enter.
        """
        if self._has_all:
            return len(rows)
        goal = self.task.goal
        R = self._residuals(rows)
        gradients = self.design.gradients(R)
        for b, gain in enumerate(self._survey(gradients, steps[0, : len(rows)])):
            if gain > goal.tol * goal.null:
                return b
            if gain:  # as in a tie between repeated columns
                gap = self._whole_gap(rows[b, :-2], gradients[b], R[b], steps[:, b])
                if not gap <= goal.tol:
                    return b
                rows[b, -2] = gap
        return len(rows)

    def _whole_gap(self, w: Array, gradient: Array, r: Array, step: Array) -> float:
        (suspects,) = ((self.every[SCORES] > 0) & (self.every[OUTSIDE] > 0)).nonzero()
        features = np.concatenate([self.features, suspects])
        table = Subproblem(len(features)).table
        table[: L2 + 1] = self.every[: L2 + 1, features]
        table[W, : len(w)] = w
        table[GRADIENT] = gradient[features]
        return measure_gap(table, self.task.goal, *step, np.einsum("i,i", r, r))
