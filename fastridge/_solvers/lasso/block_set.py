"""A working set of blocks: solve on those that are likely, then check the others in one pass.

All is in the units that the penalty sees, with each block's features side by side.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ..._data import lapack
from ..._data.memory import require_memory
from ..._data.moments import MomentRecord
from ..._engine.lasso import block_cd
from ..._engine.lasso.block_gap import Blocks
from ..._engine.lasso.gap import MIN_L1_OVER_ROUNDOFF, ROUNDOFF, Solutions
from ..._typing import Array
from . import block_newton
from .design import Design
from .side_by_side import checkpoint

MIN_BATCH_RATIO, MAX_BATCH = 0.8, 8  # of the last l1 that one pass checks to its first; and steps
LEAST_ADDED = 10  # blocks; or else as many as are active
MAX_NEWTON_ROUNDS, SWEEPS_AFTER_NEWTON = 60, 4
READS_PER_CALL = 1e9  # of the Gram matrix, after which Python can see Ctrl-C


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
        self.blocks = self.features = np.empty(0, np.int64)
        self.G, self.spectra = np.empty((0, 0)), np.empty(0)
        self.last = np.empty((3, self.T, 0))  # the last three solutions, oldest first
        self.last_l1s = np.full(3, np.inf)

    def _lengths(self, values: Array) -> Array:
        """(K,) of each block, from (T, D)."""
        return np.sqrt(np.bincount(self.task.codes, np.square(values).sum(axis=0)))

    def pulls(self, C: Array) -> Array:
        """(K,) how hard correlations (T, D) pull each block from 0, or the bound nearest to 0."""
        low, high = self.task.lower, self.task.upper
        return self._lengths(
            np.where(C > 0, C * (high > 0) * (high > low), C * (low < 0) * (high > low))
        )

    def _add(self, blocks: Array, start: Array | None = None) -> None:
        sizes, old = self.sizes[blocks], len(self.features)
        places = sizes.cumsum() - sizes
        new = self.members[np.repeat(self.firsts[blocks] - places, sizes) + np.arange(sizes.sum())]
        self.blocks, self.features = np.append(self.blocks, blocks), np.append(self.features, new)
        n, scales = len(self.features), self.task.scales[self.features]
        if n > len(self.G):
            capacity = min(2 * n + 64, len(self.norms))
            require_memory(8.0 * capacity**2, f"A lasso with {n:,} candidates", "Use a larger l1.")
            self.G, kept = np.empty((capacity, capacity | 8)), self.G[:old, :old]
            self.G[:old, :old] = kept
        if self.columns is None:
            rows = self.source.xx[np.ix_(new, self.features)]  # type: ignore[union-attr]
        else:
            self.columns.select(self.features, np.arange(old, n), len(self.G))
            rows = self.columns.products(np.arange(old, n))
        self.G[old:n, :n] = rows / scales / scales[old:, None]
        self.G[:old, old:n] = self.G[old:n, :old].T
        self.spectra = np.append(self.spectra, self._spectra(old + places, sizes))
        nearest = np.clip(
            0.0 if start is None else start[:, new], self.task.lower[new], self.task.upper[new]
        )
        self.last = np.concatenate(
            [self.last, np.broadcast_to(nearest, (3, self.T, len(new)))], axis=2
        )

    def _spectra(self, places: Array, sizes: Array) -> Array:
        lengths = sizes * (sizes + 1)
        packed, starts = np.zeros(lengths.sum()), lengths.cumsum() - lengths
        for size in set(sizes.tolist()) - {1}:
            rows = places[sizes == size, None] + np.arange(size)
            with lapack.blas_threads(size):
                values, vectors = np.linalg.eigh(self.G[rows[:, :, None], rows[:, None]])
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
        penalties, limits = (
            (task.l1[self.blocks], task.l2[self.blocks]),
            (task.lower[features], task.upper[features]),
        )
        blocks = Blocks(
            np.append(0, sizes.cumsum()), *penalties, self.norms[features], *limits, self.spectra
        )
        G, xy, work = (
            self.G[:n, :n],
            self.xy.take(features, 1),
            np.empty(block_cd.work_size(self.T * n)),
        )
        # About as many sweeps as cost a few of Newton's steps.
        budget = int(np.clip((n**3 + 1e7) / (self.T * (n + 30) ** 2 + 1), 30, 400))
        k, rounds = 3, 0
        while k < K and n:
            sweeps = (
                SWEEPS_AFTER_NEWTON
                if rounds
                else min(budget, 3 + int(READS_PER_CALL / (self.T * n * n)))
            )
            stop = (
                k + 1 if rounds else min(K, k + 1 + int(READS_PER_CALL / (self.T * n * n * sweeps)))
            )
            some = Solutions(*(part[:stop] for part in out))
            done = block_cd.descend(
                G, xy, blocks, steps, k, rounds > 0, self.yy, task.tol, sweeps, some, work
            )
            checkpoint()
            k, rounds = done, rounds * (done == k)
            if k < stop and rounds == MAX_NEWTON_ROUNDS:
                k, rounds = k + 1, 0
            elif k < stop:
                W = self._newton(G, xy.T, out.coefs[k].reshape(self.T, n).T, blocks, *steps[:, k])
                # Once it can gain nothing more, one last look decides.
                is_same = rounds > 2 and np.array_equal(W.T.ravel(), out.coefs[k])
                out.coefs[k], rounds = W.T.ravel(), MAX_NEWTON_ROUNDS if is_same else rounds + 1
        return Solutions(*(part[3:] for part in out))

    def _newton(self, G: Array, xy: Array, W: Array, blocks: Blocks, l1: float, l2: float) -> Array:
        codes = np.arange(len(blocks.l1)).repeat(np.diff(blocks.starts))
        G, h = G + np.diag(l2 * blocks.l2[codes]), blocks.l1 * l1 / 2
        with np.errstate(over="ignore"):
            if self.T == 1 and len(h) == len(codes):
                return block_newton.within_bounds(G, xy, W, h, blocks.lower, blocks.upper)
            return block_newton.on_groups(G, xy, W, codes, h)

    def start(self, W: Array | None) -> Array:
        """Take in what has to be there, from W (T, D) if given. Returns the pulls (K,) there."""
        task = self.task
        W = None if W is None else W * task.scales
        is_needed = (
            self._lengths(
                np.clip(0.0 if W is None else W, task.lower, task.upper)[None if W is None else ...]
            )
            > 0
        )
        if len(blocks := np.flatnonzero(is_needed | (self.columns is None))):
            self._add(blocks, W)
        return self.pulls(self.correlations(self.last[-1:])[0])

    def solutions(self, steps: Array, pulls: Array) -> Iterator[Solved]:
        """At the (2, K) steps, whose l1 falls. `pulls` are those at the start."""
        task, k, l1s = self.task, 0, steps[0]
        errors = ROUNDOFF * self.yy**0.5 * self._lengths(self.norms[None])
        while k < len(l1s):
            is_outside = np.bincount(self.blocks, minlength=len(task.l1)) == 0
            stop = len(l1s)
            if is_outside.any():
                stop = k + int((l1s[k : k + MAX_BATCH] >= MIN_BATCH_RATIO * l1s[k]).sum())
                h = l1s[stop - 1] * task.l1 / 2
                (wanted,) = (
                    is_outside
                    & ((pulls > h - errors) | (h < MIN_L1_OVER_ROUNDOFF * errors) & (pulls > 0))
                ).nonzero()
                most = max(LEAST_ADDED, len(self.blocks))
                wanted = wanted[
                    np.argsort(h[wanted] / (pulls[wanted] + 1e-300), kind="stable")[:most]
                ]
                is_outside[wanted] = False
                if len(wanted):
                    self._add(wanted)
            coefs, gaps, iterations = self._solve(steps[:, k:stop])
            coefs, good = coefs.reshape(stop - k, self.T, -1), stop - k
            for b, C in enumerate(self.correlations(coefs) if is_outside.any() else ()):
                pulls = self.pulls(C)
                if (is_outside & (pulls > l1s[k + b] * task.l1 / 2 + errors)).any():
                    good = b
                    break
            self.last = np.concatenate([self.last, coefs[:good]])[-3:]
            self.last_l1s = np.append(self.last_l1s, l1s[k : k + good])[-3:]
            if good:
                yield Solved(
                    self.features,
                    coefs[:good] / task.scales[self.features],
                    gaps[:good],
                    iterations[:good],
                )
            else:  # it is still the best start there is
                self.last[:], self.last_l1s = coefs[0], np.full(3, np.inf)
            k += good
