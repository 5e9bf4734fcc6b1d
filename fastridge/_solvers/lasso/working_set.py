"""The lasso by working sets: solve on likely features, then check all the others in one pass.

The set is chosen by KKT violation and grows with the support, as in Bertrand, Klopfenstein,
Bannier, Gidel and Massias (2022), "Beyond L1: faster and better sparse models with skglm". A pass
over X is bound by memory, so one pass checks the solutions at several penalties.
"""

import math
from bisect import bisect
from collections.abc import Iterator
from operator import neg

import numpy as np

from ..._data.memory import fits
from ..._engine.lasso import screening
from ..._engine.lasso.gap import ROUNDOFF, Features, Iterate, StoppingCriterion, measure_gap
from ..._engine.runtime import workspace
from ..._typing import Array
from ..solution import Declined
from .design import DenseColumns, Design, SparseDesign
from .subproblem import BY_CHOLESKY, Subproblem
from .task import ALL, Segment, Task

# Places beyond the support: a share of it, plus a multiple of √D, for which the Gram matrix costs
# a part of one pass.
SPARE_SHARE, SPARE_PER_ROOT_D = 0.5, 2.0
MAX_CHECKED_STEPS = 16  # in one pass
MAX_CHECKED_VALUES = 1 << 22  # correlations and residuals that one pass may hold
MIN_CHECKED_RATIO = 0.4  # of the last l1 that a pass checks to its first
MIN_STAGE_RATIO, MAX_STAGES = 0.4, 12  # l1 takes a greater fall in stages
STAGE_TOL = 1e-3
MAX_GRAM_FEATURES = 8000
MAX_UNSCREENED_FEATURES, MAX_UNSCREENED_ENTRIES = 4000, 200_000  # of sparse X
GRAM_ENTRIES_PER_NONZERO = 20  # at which a Gram matrix costs as much as sparse columns
MAX_PASSES, MAX_PASSES_WITHOUT_GRAM = 600, 100_000  # over the columns, at one step


class WorkingSet:
    """The features that are solved for. Each keeps its place for as long as it stays."""

    def __init__(self, design: Design, task: Task, is_last_resort: bool) -> None:
        """Unless it `is_last_resort`, it stops at the first step that it cannot certify."""
        self.is_last_resort = is_last_resort
        self.design = design
        self.task = task
        self.y = design.Y[task.target]
        N, D = self.N, self.D = design.X.shape
        self.all = task.features(design.xy[:, task.target], design.norms)
        self.candidates = screening.Candidates(np.ones(D), np.empty(D))
        self.places, self.changed = np.empty((2, D), np.intp)
        self.features = self.places[:0]  # the feature at each place
        self.columns = design.columns()
        self.sub = Subproblem(Features(*np.empty((4, 0))))
        self.G = np.empty((0, 0))
        self.is_stale = np.zeros(D, bool)  # the places whose rows of G are still to be made
        self.cg_has_stalled = False
        is_small = isinstance(design, SparseDesign) and design.X.nnz <= MAX_UNSCREENED_ENTRIES
        self.wants_all = is_small and min(N, MAX_UNSCREENED_FEATURES) >= D

    def segments(self, max_features: float = math.inf) -> Iterator[Segment]:
        """The task's solutions, in order. Declines once the set has outgrown `max_features`."""
        task, xy, steps = self.task, self.all.xy, self.task.steps
        l1s, K = steps[0].tolist(), steps.shape[1]
        k = failures = 0
        level = task.entry_level(xy)  # the l1 that the iterate belongs to
        self._score(xy[None], np.array([max(level, l1s[0])]))
        if l1s[-1] >= level:  # perhaps nothing enters at all
            gap = self._full_gap(np.empty(0), xy, self.y, steps[:, -1])
            if gap <= task.stop.tol:
                zeros = np.empty((K, 0)), np.full(K, gap), np.zeros(K, int)
                yield Segment(self.features, *zeros, BY_CHOLESKY)
                return
        if task.start and (w := task.start.last(self.D)).any():
            level = l1s[0]
            self._resume(w, level)
        while k < K:
            if len(self.features) > max_features:
                raise Declined(f"its working set grew to {len(self.features):,} features")
            is_far = 0 < l1s[k] < MIN_STAGE_RATIO * level
            if is_far and not (failures or self.wants_all or self._has_all):
                self._approach(level, l1s[k], steps[1, k])
            self._choose(evict=failures < 3)
            batch = steps[:, k : k + (1 if failures else self._batch_size(l1s, k))]
            found = self._solve(batch, task.stop)
            is_stuck = not (found.gaps[-1] <= task.stop.tol or self.is_last_resort)
            good = self._check(found, batch)
            if good:
                yield Segment(self.features, *found[1:]).take(slice(good)).trimmed()
            if is_stuck:
                return
            if good < found.size:
                self.sub.w[: len(self.features)] = found.coefs[good]
            level = l1s[k + min(good, found.size - 1)]
            k += good
            failures = 0 if good else failures + 1

    def _resume(self, w: Array, l1: float) -> None:
        """Start from the (D,) solution at a somewhat larger penalty."""
        support = np.flatnonzero(w)
        self._swap_in(support, len(support))
        coefs = w[None, self.features]
        self.sub.w[: len(support)] = coefs[0]
        self._score(self.design.correlations(self._residuals(coefs)), np.array([l1]))

    def _approach(self, start: float, l1: float, l2: float) -> None:
        """Continuation: come down towards l1 in loose stages, which keeps the support small."""
        stages = min(math.ceil(math.log(l1 / start, MIN_STAGE_RATIO)), MAX_STAGES)
        loose = self.task.stop._replace(tol=STAGE_TOL)
        for stage in range(1, stages):
            step = np.array([[start * (l1 / start) ** (stage / stages)], [l2]])
            self._choose(evict=True)
            coefs = self._solve(step, loose, exact=False).coefs
            self._score(self.design.correlations(self._residuals(coefs)), step[0])

    def _batch_size(self, l1s: list[float], k: int) -> int:
        """How many steps to solve, from step k on, before the next pass over X."""
        size = len(l1s)
        if not self._has_all:
            size = min(bisect(l1s, -MIN_CHECKED_RATIO * l1s[k], key=neg) - k, MAX_CHECKED_STEPS)
        return max(1, min(size, MAX_CHECKED_VALUES // (self.D + self.N)))

    @property
    def _has_all(self) -> bool:
        return len(self.features) == self.D

    def _score(self, correlations: Array, l1s: Array) -> list[float]:
        """Score all features from (B, D) correlations. Returns what those outside would gain."""
        stop = self.task.stop
        gains = np.zeros(len(l1s))
        C, roundoff = np.ascontiguousarray(correlations), ROUNDOFF * stop.yy**0.5
        screening.score(C, l1s, self.all, self.candidates, stop.positive, roundoff, gains)
        return gains.tolist()

    def _spare(self, support: int) -> int:
        return int(SPARE_SHARE * support + SPARE_PER_ROOT_D * self.D**0.5)

    def _capacity(self, n: int) -> int:
        """Growing loses the factor, so go straight to the places for a support of N once near."""
        ample = min(3 * n, 3 * n // 2 + 600)
        full = self.N + self._spare(self.N)
        return min(self.D, full if n <= full <= 3 * ample // 2 else ample)

    def _choose(self, evict: bool) -> None:
        """Bring in the features that score best; if `evict`, in place of those that do not."""
        if self._has_all:
            return
        n, D, scores = len(self.features), self.D, self.candidates.scores
        support = screening.pin_active(scores, self.features, self.sub.w, self.sub.is_active, evict)
        count = (support if evict else n) + self._spare(support)
        if 4 * count > 3 * D or self.wants_all:
            count = D
        self._swap_in(scores.argpartition(D - count)[D - count :], max(count, n))

    def _swap_in(self, wanted: Array, size: int) -> None:
        """Make the set `size` features long, with the `wanted` ones among them."""
        n = len(self.features)
        self.features = self.places[:size]
        if size > self.sub.capacity:
            self.sub = self.sub.grown(self._capacity(size))
        is_outside, placed = self.candidates.is_outside, self.sub.features
        count = screening.swap_in(
            wanted, self.all, is_outside, self.places, n, placed, self.changed
        )
        self.is_stale[self.changed[:count]] = True
        self.columns.select(self.features, self.changed[:count], self.sub.capacity)

    def _solve(self, steps: Array, stop: StoppingCriterion, exact: bool = True) -> Segment:
        """Solve the first steps on the set alone. The result's columns are the places."""
        n, capacity = len(self.features), self.sub.capacity
        gram_fits = capacity <= len(self.G) or (n <= MAX_GRAM_FEATURES and fits(16.0 * capacity**2))
        if not (gram_fits and (self.cg_has_stalled or self._gram_is_cheaper())):
            max_passes = MAX_PASSES if gram_fits else MAX_PASSES_WITHOUT_GRAM
            found = self.sub.on_columns(self.columns.compressed(), self.y, steps, stop, max_passes)
            if found.gaps[-1] <= stop.tol or not gram_fits:
                return found
            self.cg_has_stalled = True
            if found.size > 1:
                return found.take(slice(-1))
        parts = []
        for part in self.sub.on_gram(self._gram(), steps, stop, exact):
            parts.append((part.coefs, part.gaps, part.iterations))
            if not (part.gaps[-1] <= stop.tol or self.is_last_resort):
                break
        if len(parts) == 1:
            return part
        coefs, gaps, iterations = map(np.concatenate, zip(*parts, strict=True))
        return Segment(ALL, coefs, gaps, iterations, BY_CHOLESKY)

    def _gram_is_cheaper(self) -> bool:
        n = len(self.features)
        if isinstance(self.columns, DenseColumns):  # only l2 lets a support outgrow the rows
            limit = 2 * self.N + 100
            return n <= limit or int(np.count_nonzero(self.sub.w)) <= limit
        return n * n <= GRAM_ENTRIES_PER_NONZERO * self.columns.Z.nnz

    def _gram(self) -> Array:
        """The set's (n, n) Gram matrix, of which only the rows of new features are computed."""
        n, capacity = len(self.features), self.sub.capacity
        if len(self.G) < capacity:
            kept = min(n, len(self.G))
            old = self.G
            self.G = workspace.empty((capacity, capacity | 8))  # so that rows share no cache sets
            self.G[:kept, :kept] = old[:kept, :kept]
        G = self.G[:n, :n]
        (places,) = self.is_stale[:n].nonzero()
        if len(places):
            screening.set_products(G, places, np.ascontiguousarray(self.columns.products(places)))
            self.is_stale[:n] = False
        return G

    def _residuals(self, coefs: Array) -> Array:
        return self.y - self.columns.fitted(coefs)

    def _check(self, found: Segment, steps: Array) -> int:
        """How many of the first solutions stand on all features, which this scores anew.

        Features that stay out of a solution add nothing to its gap, unless they would enter.
        """
        if self._has_all:
            return found.size
        stop = self.task.stop
        R = self._residuals(found.coefs)
        correlations = self.design.correlations(R)
        for b, gain in enumerate(self._score(correlations, steps[0, : found.size])):
            if gain > stop.tol * stop.null_objective:
                return b
            if gain:  # as in a tie between repeated columns
                gap = self._full_gap(found.coefs[b], correlations[b], R[b], steps[:, b])
                if not gap <= stop.tol:
                    return b
                found.gaps[b] = gap
        return found.size

    def _full_gap(self, w: Array, correlation: Array, r: Array, step: Array) -> float:
        """The gap on the set and on the KKT violators outside it. `w` is (n,), by place."""
        (violators,) = ((self.candidates.scores > 0) & (self.candidates.is_outside > 0)).nonzero()
        chosen = np.concatenate([self.features, violators])
        iterate = Iterate(*np.zeros((4, len(chosen))))
        iterate.w[: len(w)] = w
        iterate.correlation[:] = correlation[chosen]
        features = Features(*[field[chosen] for field in self.all])
        return measure_gap(features, iterate, self.task.stop, *step, np.einsum("i,i", r, r))
