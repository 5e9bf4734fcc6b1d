"""A working set of blocks: solve on those that are likely, then check the others in one pass.

All is in the units that the penalty sees, with each block's features side by side.
"""

from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from ..._data import lapack
from ..._data.memory import require_memory
from ..._data.moments import MomentRecord
from ..._data.products import times
from ..._engine.lasso import block_cd
from ..._engine.lasso.block_gap import Blocks
from ..._engine.lasso.gap import MIN_L1_OVER_ROUNDOFF, ROUNDOFF, Solutions
from ..._engine.runtime import workspace
from ..._engine.runtime.views import round_up
from ..._typing import Array
from . import block_newton
from .design import Design
from .side_by_side import checkpoint

MIN_BATCH_RATIO, MAX_BATCH = 0.8, 8  # of the last l1 that one pass checks to its first; and steps
LEAST_ADDED = 10  # blocks; or else as many as are active
MAX_NEWTON_ROUNDS, SWEEPS_AFTER_NEWTON = 60, 4
NEAR_ENTRY = 0.97  # of its threshold: the predicted pull that brings a block into the set
READS_PER_CALL = 2e9  # of A, after which Python can see Ctrl-C


class BlockTask(NamedTuple):
    targets: Array
    codes: Array  # (D,): each feature's block
    l1: Array  # (K,)
    l2: Array  # (K,)
    scales: Array  # (D,): a coefficient times this is what the penalty sees
    lower: Array  # (D,), in those units
    upper: Array
    tol: float


class Solved(NamedTuple):
    features: Array
    coefs: Array  # (B, T, n), in the caller's units
    gaps: Array
    iterations: Array


class BlockSet:
    def __init__(self, source: MomentRecord | Design, norms: Array, task: BlockTask) -> None:
        self.source, self.task, self.norms = source, task, norms / task.scales
        self.xy = source.xy.T[task.targets] / task.scales
        self.yy, self.T = float(source.yy[task.targets].sum()) or 1.0, len(task.targets)
        self.sizes, self.members = np.bincount(task.codes), np.argsort(task.codes, kind="stable")
        self.firsts = self.sizes.cumsum() - self.sizes
        self.columns = None if isinstance(source, MomentRecord) else source.columns()
        self.errors = ROUNDOFF * self.yy**0.5 * self._lengths(self.norms[None])  # of the pulls
        is_open = (np.array([-task.lower, task.upper]) > 0) & (task.lower < task.upper)
        self.directions = None if is_open.all() else np.where(is_open, [[-np.inf], [np.inf]], 0)
        self.blocks = self.features = np.empty(0, np.int64)
        # Columns are padded with zeros to whole cache lines.
        self.N = len(norms) if isinstance(source, MomentRecord) else round_up(len(source.roots), 8)
        self.storage = self.A = np.empty((0, 0))  # the Gram matrix, or the columns once n > N
        self.spectra = np.empty(0)
        self.last = np.empty((3, self.T, 0))  # the last three solutions, oldest first
        self.last_l1s = np.full(3, np.inf)

    def _lengths(self, values: Array) -> Array:
        """(K,) of each block, from (T, D)."""
        return np.sqrt(np.bincount(self.task.codes, np.einsum("tj,tj->j", values, values)))

    def pulls(self, C: Array) -> Array:
        """(K,) how hard correlations (T, D) pull each block from 0, or the bound nearest to 0."""
        return self._lengths(C if self.directions is None else np.clip(C, *self.directions))

    def _add(self, blocks: Array, start: Array | None = None) -> None:
        sizes, old = self.sizes[blocks], len(self.features)
        places = sizes.cumsum() - sizes
        new = self.members[np.repeat(self.firsts[blocks] - places, sizes) + np.arange(sizes.sum())]
        self.blocks, self.features = np.append(self.blocks, blocks), np.append(self.features, new)
        self._extend(old)
        self.spectra = np.append(self.spectra, self._spectra(old + places, sizes))
        wanted = 0.0 if start is None else start[:, new]
        nearest = np.clip(wanted, self.task.lower[new], self.task.upper[new])
        self.last = np.dstack([self.last, np.broadcast_to(nearest, (3, self.T, len(new)))])

    def _extend(self, old: int) -> None:
        """Bring A from the `old` features to all of them."""
        n, scales = len(self.features), self.task.scales[self.features]
        if n > len(self.storage):
            capacity = min(2 * n + 64, len(self.norms))
            width = min(capacity, self.N)
            what = f"A lasso with {n:,} candidates"
            require_memory(8.0 * capacity * width, what, "Use a larger l1.")
            self.storage = workspace.aligned_rows(capacity, width)
            self.storage[:old, : self.A.shape[1]] = self.A
        self.A, places = self.storage[:n, : min(n, self.N)], np.arange(old, n)
        if self.columns is None:
            rows = self.source.xx[np.ix_(self.features[old:], self.features)]  # type: ignore[union-attr]
        else:
            self.columns.select(self.features, places, len(self.storage))
            if n > self.N:
                first = old if old > self.N else 0
                columns = self.columns.dense(slice(first, n)) / scales[first:, None]
                self.A[first:] = self._padded(columns)
                return
            rows = self.columns.products(places)
        self.A[old:] = rows / scales / scales[old:, None]
        self.A[:old, old:] = self.A[old:, :old].T

    def _padded(self, rows: Array) -> Array:
        return np.pad(rows, [(0, 0), (0, self.N - rows.shape[1])])

    def _spectra(self, places: Array, sizes: Array) -> Array:
        lengths = sizes * (sizes + 1)
        packed, starts = np.zeros(lengths.sum()), lengths.cumsum() - lengths
        for size in set(sizes.tolist()) - {1}:
            rows = places[sizes == size, None] + np.arange(size)
            with lapack.blas_threads(size):
                if len(self.A) > self.N:
                    grams = (columns := self.A[rows]) @ columns.mT
                else:
                    grams = self.A[rows[:, :, None], rows[:, None]]
                values, vectors = np.linalg.eigh(grams)
            # Raised by their rounding, so that no step overshoots.
            values = np.maximum(values, 0) + ROUNDOFF * values[:, -1:] + 1e-300
            both = np.concatenate([values[:, None], vectors.mT], axis=1).reshape(len(rows), -1)
            packed[starts[sizes == size, None] + np.arange(both.shape[1])] = both
        return packed

    def correlations(self, coefs: Array) -> Array:
        """(B, T, D) for solutions (B, T, n) on the set."""
        raw = (coefs / self.task.scales[self.features]).reshape(len(coefs) * self.T, -1)
        source: Any = self.source
        if not raw.any():
            return np.broadcast_to(self.xy, (len(coefs), *self.xy.shape))
        if self.columns is None:
            explained = (raw @ source.xx[self.features]).reshape(len(coefs), self.T, -1)
            return self.xy - explained / self.task.scales
        R = np.tile(source.Y[self.task.targets], (len(coefs), 1)) - self.columns.fitted(raw)
        return source.correlations(R).reshape(len(coefs), self.T, -1) / self.task.scales

    def _solve(self, steps: Array) -> Solutions:
        """On the set alone."""
        task, features, n, K = self.task, self.features, len(self.features), 3 + steps.shape[1]
        out = Solutions(np.zeros((K, self.T * n)), np.zeros(K), np.zeros(K, np.int64))
        out.coefs[:3], sizes = self.last.reshape(3, -1), self.sizes[self.blocks]
        steps = np.ascontiguousarray(np.hstack([[self.last_l1s] * 2, steps]))
        penalties = task.l1[self.blocks], task.l2[self.blocks]
        of_features = self.norms[features], task.lower[features], task.upper[features]
        blocks = Blocks(np.append(0, sizes.cumsum()), *penalties, *of_features, self.spectra)
        A, xy = self.A, self.xy.take(features, 1)
        work = workspace.aligned_rows(1, block_cd.work_size(self.T * n))[0]
        targets = self._padded(self.source.Y[task.targets]) if n > self.N else xy  # type: ignore[union-attr]
        gram = cache(self._gram)
        # About as many sweeps as cost a few of Newton's steps.
        budget = int(np.clip((n**3 + 1e7) / (self.T * (n + 30) * (A.shape[1] + 30)), 30, 400))
        per_call = 3 + int(READS_PER_CALL / (self.T * A.size + 1))
        k, rounds = 3, 0
        while k < K and n:
            sweeps = SWEEPS_AFTER_NEWTON if rounds else min(budget, per_call)
            stop = k + 1 if rounds else min(K, k + per_call // sweeps)
            some, resumes = Solutions(*(part[:stop] for part in out)), bool(out.iterations[k])
            done = block_cd.descend(
                A, targets, xy, blocks, steps, k, resumes, self.yy, task.tol, sweeps, some, work
            )
            checkpoint()
            k, rounds = done, rounds * (done == k)
            if k < stop and rounds == MAX_NEWTON_ROUNDS:
                k, rounds = k + 1, 0
            elif k < stop and out.iterations[k] >= budget:
                W = out.coefs[k].reshape(self.T, n).T
                W = self._newton(gram(), xy.T, W, blocks, *steps[:, k])
                # Once it can gain nothing more, one last look decides.
                is_same = rounds > 2 and np.array_equal(W.T.ravel(), out.coefs[k])
                out.coefs[k], rounds = W.T.ravel(), MAX_NEWTON_ROUNDS if is_same else rounds + 1
        return Solutions(*(part[3:] for part in out))

    def _gram(self) -> Array:
        if (n := len(self.A)) <= self.N:
            return self.A
        require_memory(32.0 * n * n, f"A hard lasso with {n:,} candidates", "Use a larger l1.")
        return times(self.A, self.A.T)

    def _newton(self, G: Array, xy: Array, W: Array, blocks: Blocks, l1: float, l2: float) -> Array:
        codes = np.arange(len(blocks.l1)).repeat(np.diff(blocks.starts))
        G, h = G + np.diag(l2 * blocks.l2[codes]), blocks.l1 * l1 / 2
        with np.errstate(over="ignore", invalid="ignore"):
            if self.T == 1 and len(h) == len(codes):
                return block_newton.within_bounds(G, xy, W, h, blocks.lower, blocks.upper)
            return block_newton.on_groups(G, xy, W, codes, h)

    def start(self, W: Array | None) -> Array:
        """Take in what has to be there, from W (T, D) if given. Returns the pulls (K,) there."""
        task = self.task
        W = None if W is None else W * task.scales
        nearest = np.clip(0.0 if W is None else W, task.lower, task.upper)
        is_needed = self._lengths(np.atleast_2d(nearest)) > 0
        if len(blocks := np.flatnonzero(is_needed | (self.columns is None))):
            self._add(blocks, W)
        return self.pulls(self.correlations(self.last[-1:])[0])

    def _take_in(self, pulls: Array, h: Array, is_outside: Array) -> None:
        """The likeliest of the blocks whose pulls reach these thresholds."""
        is_weak = (h < MIN_L1_OVER_ROUNDOFF * self.errors) & (pulls > 0)
        (wanted,) = (is_outside & ((pulls > h - self.errors) | is_weak)).nonzero()
        order = np.argsort(h[wanted] / (pulls[wanted] + 1e-300), kind="stable")
        if len(wanted := wanted[order[: max(LEAST_ADDED, len(self.blocks))]]):
            is_outside[wanted] = False
            self._add(wanted)

    def solutions(self, steps: Array, pulls: Array) -> Iterator[Solved]:
        """At the (2, K) steps, whose l1 falls. `pulls` are those at the start."""
        task, k, l1s = self.task, 0, steps[0]
        seen_at, slopes, is_missed = l1s[0], np.zeros(len(pulls)), np.zeros(len(pulls), bool)
        while k < len(l1s):
            is_outside = np.bincount(self.blocks, minlength=len(task.l1)) == 0
            stop = len(l1s)
            if is_outside.any():
                stop = k + int((l1s[k : k + MAX_BATCH] >= MIN_BATCH_RATIO * l1s[k]).sum())
                # Each pull is carried on along its last slope.
                ahead = pulls + slopes * (l1s[stop - 1] - seen_at)
                ahead = np.maximum(ahead / NEAR_ENTRY, pulls * is_missed)
                self._take_in(ahead, l1s[stop - 1] * task.l1 / 2, is_outside)
            coefs, gaps, iterations = self._solve(steps[:, k:stop])
            coefs, good = coefs.reshape(stop - k, self.T, -1), stop - k
            for b, C in enumerate(self.correlations(coefs) if is_outside.any() else ()):
                found, fall = self.pulls(C), seen_at - l1s[k + b]
                slopes = (pulls - found) / fall if fall > 0 else 0 * slopes
                pulls, seen_at = found, l1s[k + b]
                is_missed = is_outside & (pulls > seen_at * task.l1 / 2 + self.errors)
                if is_missed.any():
                    good = b
                    break
            self.last = np.concatenate([self.last, coefs[:good]])[-3:]
            self.last_l1s = np.append(self.last_l1s, l1s[k : k + good])[-3:]
            if good:
                unscaled = coefs[:good] / task.scales[self.features]
                yield Solved(self.features, unscaled, gaps[:good], iterations[:good])
            else:  # it is still the best start there is
                self.last[:], self.last_l1s = coefs[0], np.full(3, np.inf)
            k += good
