"""The lasso from the rows: solve on likely features, then check all the others in one pass.

A pass over X is bound by memory, so one pass checks the solutions at several penalties.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from .._data.arrays import is_sparse
from .._data.designs import DenseColumns, Design
from .._data.memory import fits
from .._engine.gap import GRADIENT, ROUNDING, Goal, W, measure_gap
from .._engine.views import Array
from .subproblem import ITERATIVE, NEWTON, Piece, Subproblem, Task

# Features beyond the support: a share of it, plus a multiple of √D, for which the Gram matrix
# costs a part of one pass.
SPARE, SPARE_ROOTS = 0.5, 2.0
SPAN, BATCH = 0.4, 16  # the fall in l1 over the steps that one pass checks, and their most
JUMP, MOST_STAGES = 0.4, 12  # a greater fall is taken in stages
CHECKED_VALUES = 1 << 22  # gradients and residuals that one pass may hold
LARGEST_GRAM = 8000
FEW, FEW_ENTRIES = 4000, 200_000  # sparse columns that cost less to keep than to choose among
SPARSE_GRAM = 20  # entries of a Gram matrix that cost as much as one of a sparse column
PATIENCE, LAST_PATIENCE = 600, 100_000  # passes at one step, with and without another way to go
ROUGH_TOL = 1e-3


def _pushes(gradients: Array, goal: Goal) -> Array:
    """How hard each feature pushes in a direction that it may take."""
    return gradients if goal.positive else np.abs(gradients)


def entry_level(gradient: Array, task: Task) -> float:
    """The multiple of the task's l1 below which this gradient brings a penalised feature in."""
    pushes = _pushes(gradient, task.goal)
    held = task.l1 > 0
    return 2 * float(np.max(pushes[held] / task.l1[held], initial=0.0))


class WorkingSet:
    """The features that are solved for, which keep their places while they stay."""

    def __init__(self, design: Design, task: Task) -> None:
        self.design, self.task, self.y = design, task, design.Y[task.target]
        self.norms = np.sqrt(design.squares)
        self.per_norm = np.divide(1, self.norms, np.zeros_like(self.norms), where=self.norms > 0)
        self.xy = design.xy[:, task.target]
        self.features = np.empty(0, np.intp)
        self.columns = design.columns()
        self.sub = Subproblem(0)
        self.G, self.known = np.empty((0, 0)), np.empty(0, bool)  # and which of its rows are set
        self.ill_conditioned = False
        N, D = design.X.shape
        self.small = is_sparse(design.X) and design.X.nnz <= FEW_ENTRIES and min(N, FEW) >= D

    def pieces(self, most: float = math.inf) -> Iterator[Piece]:
        """Certified solutions, in order. Stops short if it needs more than `most` features."""
        steps, k, failures = self.task.steps, 0, 0
        level = entry_level(self.xy, self.task)
        scores = self._scores(self.xy[None], np.array([max(level, steps[0, 0])]))
        while k < steps.shape[1] and len(self.features) <= most:
            if 0 < steps[0, k] < JUMP * level and not (failures or self.small or self._has_all):
                scores = self._approach(scores, level, *steps[:, k])
            self._choose(scores, evict=failures < 3)
            batch = steps[:, k : k + self._batch_size(steps[0, k:], failures)]
            rows, method = self._solve(batch, self.task.goal)
            good, scores = self._check(rows, batch)
            if good:
                yield Piece(self.features.copy(), rows[:good], method)
            if good < len(rows):
                self.sub.table[W, : len(self.features)] = rows[good, :-2]
            level = batch[0, min(good, len(rows) - 1)]
            k += good
            failures = 0 if good else failures + 1

    def _approach(self, scores: Array, start: float, l1: float, l2: float) -> Array:
        """Come down towards l1 in rough stages, which keeps the support small on the way."""
        stages = min(math.ceil(math.log(l1 / start, JUMP)), MOST_STAGES)
        rough = self.task.goal._replace(tol=ROUGH_TOL)
        for level in np.geomspace(start, l1, stages + 1)[1:-1, None]:
            self._choose(scores, evict=True)
            rows = self._solve(np.array([level, [l2]]), rough, exact=False)[0]
            scores = self._scores(self.design.gradients(self._residuals(rows)), level)
        return scores

    def _batch_size(self, l1s: Array, failures: int) -> int:
        if failures:
            return 1
        size = len(l1s) if self._has_all else int((l1s[:BATCH] >= SPAN * l1s[0]).sum())
        return max(1, min(size, CHECKED_VALUES // (len(self.norms) + len(self.y))))

    @property
    def _has_all(self) -> bool:
        return len(self.features) == len(self.norms)

    def _scores(self, gradients: Array, l1s: Array) -> Array:
        """How far each feature is past entering, at its worst over the steps or soon after."""
        half = 0.5 * self.task.l1
        pushes = _pushes(gradients, self.task.goal)
        if l1s[-1] == 0:
            return (pushes - l1s[:, None] * half).max(axis=0) * self.per_norm
        ratios = pushes / l1s[:, None]
        ahead = 2 * ratios[-1] - ratios[len(ratios) // 2]
        scores = (np.maximum(ratios.max(axis=0), ahead) - half) * self.per_norm
        scores[self.norms == 0] = -np.inf
        return scores

    def _spare(self, support: int) -> int:
        return int(SPARE * support + SPARE_ROOTS * len(self.norms) ** 0.5)

    def _capacity(self, n: int) -> int:
        """Growing loses the factor, so go straight to the room for N features once it is near."""
        N = len(self.y)
        roomy = min(3 * n, 3 * n // 2 + 600)
        full = N + self._spare(N)
        return min(len(self.norms), full if n <= full <= 3 * roomy // 2 else roomy)

    def _choose(self, scores: Array, evict: bool) -> None:
        """Bring in the features that score best, in the places of those that no longer do."""
        old, D = self.features, len(scores)
        if self._has_all:
            return
        used = self.sub.in_use(len(old))
        support = int(used.sum())
        count = (support if evict else len(old)) + self._spare(support)
        scores[old] = np.where(used | (not evict), np.inf, np.minimum(scores[old], 0))
        wanted = np.full(D, 4 * count > 3 * D or self.small)
        if not wanted[0]:
            wanted[np.argpartition(scores, D - count)[D - count :]] = True
        vacant = np.flatnonzero(~wanted[old])
        wanted[old] = False
        new = np.flatnonzero(wanted)
        n = len(old) + max(len(new) - len(vacant), 0)
        places = np.concatenate([vacant[: len(new)], np.arange(len(old), n)])
        self.features = np.resize(old, n)
        self.known = np.resize(self.known, n)
        self.features[places], self.known[places] = new, False
        if n > self.sub.table.shape[1]:
            self.sub = self.sub.grown(self._capacity(n))
        self.columns.select(self.features, places, self.sub.table.shape[1])
        self.sub.place(places, new, self.task, self.xy, self.norms)

    def _solve(self, steps: Array, goal: Goal, exact: bool = True) -> tuple[Array, str]:
        n = len(self.features)
        capacity = self.sub.table.shape[1]
        possible = capacity <= len(self.G) or (n <= LARGEST_GRAM and fits(16.0 * capacity**2))
        if not (possible and (self.ill_conditioned or self._gram_is_cheaper())):
            patience = PATIENCE if possible else LAST_PATIENCE
            rows = self.sub.on_columns(self.columns, self.y, steps, goal, patience)
            if rows[-1, -2] <= goal.tol or not possible:
                return rows, ITERATIVE
            self.ill_conditioned = True
            if len(rows) > 1:
                return rows[:-1], ITERATIVE
        return np.concatenate(list(self.sub.on_gram(self._gram(), steps, goal, exact))), NEWTON

    def _gram_is_cheaper(self) -> bool:
        n = len(self.features)
        if isinstance(self.columns, DenseColumns):  # only l2 lets a support outgrow the rows
            return int(np.count_nonzero(self.sub.table[W])) <= 2 * len(self.y) + 100
        return n * n <= SPARSE_GRAM * self.columns.entries

    def _gram(self) -> Array:
        n = len(self.features)
        capacity = self.sub.table.shape[1]
        if len(self.G) < capacity:
            kept = min(n, len(self.G))
            old = self.G
            self.G = np.empty((capacity, capacity | 8))
            self.G[:kept, :kept] = old[:kept, :kept]
        G = self.G[:n, :n]
        places = np.flatnonzero(~self.known)
        if len(places):
            G[places] = block = self.columns.products(places)
            G[:, places], self.known[:] = block.T, True
        return G

    def _residuals(self, rows: Array) -> Array:
        return self.y - self.columns.fitted(rows[:, :-2])

    def _check(self, rows: Array, steps: Array) -> tuple[int, Array]:
        """How many of the solutions stand on all features, and the scores for the next round.

        Features that stay out of a solution add nothing to its gap, unless they would enter.
        """
        if self._has_all:
            return len(rows), self.norms
        R = self._residuals(rows)
        l1s = steps[0, : len(rows)]
        gradients = self.design.gradients(R)
        scores = self._scores(gradients, l1s)
        outside = scores > 0
        outside[self.features] = False
        suspects = np.flatnonzero(outside)
        pushes = _pushes(gradients[:, suspects], self.task.goal)
        excess = pushes - np.outer(l1s / 2, self.task.l1[suspects])
        entering = excess * self.per_norm[suspects] > ROUNDING * self.task.goal.squares**0.5
        for b in np.flatnonzero(entering.any(axis=1)).tolist():
            gap = self._whole_gap(rows[b, :-2], suspects, gradients[b], R[b], steps[:, b])
            if not gap <= self.task.goal.tol:
                return b, scores
            rows[b, -2] = gap
        return len(rows), scores

    def _whole_gap(self, w: Array, others: Any, gradient: Array, r: Array, step: Array) -> float:
        features = np.concatenate([self.features, others])
        whole = Subproblem(len(features))
        whole.place(slice(None), features, self.task, self.xy, self.norms)
        whole.table[W, : len(w)], whole.table[GRADIENT] = w, gradient[features]
        return measure_gap(whole.table, self.task.goal, *step, np.einsum("i,i", r, r))
