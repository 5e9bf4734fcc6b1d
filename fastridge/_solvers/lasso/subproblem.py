"""The lasso on some of the features, from their Gram matrix or from their columns."""

import math
from collections.abc import Iterator

import numpy as np

from ..._engine.lapack.cholesky import cholesky
from ..._engine.lapack.update import empty_factor
from ..._engine.lasso import gram_cd, newton, residual_cd
from ..._engine.lasso.gap import Features, Iterate, Solutions, StoppingCriterion
from ..._typing import Array
from ..solution import Report
from .side_by_side import checkpoint
from .task import ALL, Segment

BY_CHOLESKY = Report("descent+cholesky")
BY_CG = Report("descent+cg")
MIN_BATCH_RATIO = 0.5  # of l1 to that two steps before; a faster fall is solved one step at a time


class Subproblem:
    """Features in numbered places, with the warm start and the factor that each solve leaves."""

    def __init__(self, features: Features) -> None:
        self.features = features
        self.capacity = len(features.xy)
        self.iterate = Iterate(*np.zeros((4, self.capacity)))
        self.w = self.iterate.w
        self.is_active = np.zeros(self.capacity, np.int64)  # which places the factor covers
        self.factor: gram_cd.ActiveFactor | None = None
        self.factored_l2 = 0.0

    def grown(self, capacity: int) -> "Subproblem":
        """A copy with more places, and no factor."""
        features = np.zeros((len(self.features), capacity))
        features[:, : self.capacity] = self.features
        larger = Subproblem(Features(*features))
        larger.w[: self.capacity] = self.w
        return larger

    def on_gram(
        self, G: Array, steps: Array, stop: StoppingCriterion, exact: bool = True
    ) -> Iterator[Segment]:
        """Solve the (2, K) steps on the first n places, whose (n, n) Gram matrix is G.

        A segment ends at each step that is not certified. Unless `exact`, it only sweeps.
        """
        if self.factor is None:
            size, active = np.zeros(1, np.int64), np.empty(self.capacity, np.int64)
            U, workspace = empty_factor(self.capacity), np.empty((2, self.capacity))
            self.factor = gram_cd.ActiveFactor(U, size, active, self.is_active, workspace)
        factor, K, done = self.factor, steps.shape[1], 0
        out = Solutions(np.empty((K, len(G))), np.empty(K), np.empty(K, np.int64))
        found = Segment(ALL, *out, BY_CHOLESKY)
        args = G, self.features, self.iterate, factor, steps, stop, exact, out
        progress = gram_cd.Progress(0, self.factored_l2, not (exact and factor.size[0]))
        while True:
            status, fields = gram_cd.descend(*args, progress)
            progress = gram_cd.Progress(*fields)
            self.factored_l2 = progress.factored_l2
            if status == gram_cd.OK:
                break
            checkpoint()
            if status == gram_cd.NEEDS_FACTORING and not _refactor(factor):
                progress = progress._replace(is_singular=True)
            if status == gram_cd.PAUSED and progress.step > done:
                yield found.take(slice(done, progress.step))
                done = progress.step
        yield found.take(slice(done, K)) if done else found

    def on_columns(
        self,
        columns: residual_cd.CompressedColumns,
        y: Array,
        steps: Array,
        stop: StoppingCriterion,
        max_passes: int,
    ) -> Segment:
        """Solve the (2, K) steps, up to the first that `max_passes` leave uncertified."""
        n, K = len(columns.means), steps.shape[1]
        self.factor = None
        self.is_active[:] = 0
        lanes, iterate = 1, residual_cd.iterate_one
        if K > 2 and steps[0, 2] >= MIN_BATCH_RATIO * steps[0, 0]:
            lanes, iterate = residual_cd.BATCH_LANES, residual_cd.iterate_batch
        work = residual_cd.empty_workspace(n, len(y), lanes)
        problem = residual_cd.ColumnProblem(columns, y, self.features, self.iterate, stop, *work)
        found = Segment(ALL, np.zeros((K, n)), np.full(K, math.inf), np.zeros(K, np.int64), BY_CG)
        for k in range(0, K, lanes):
            batch = slice(k, k + lanes)
            out = Solutions(found.coefs[batch], found.gaps[batch], found.iterations[batch])
            out.coefs[:] = _extrapolate(found.coefs[:k], steps[0, : k + lanes]) if k else self.w[:n]
            while iterate(problem, steps[:, batch], out) and out.iterations.max() < max_passes:
                checkpoint()
            (failed,) = (~(out.gaps <= stop.tol)).nonzero()
            if len(failed):
                found = found.take(slice(k + failed[0] + 1))
                break
        self.w[:n] = found.coefs[-1]
        return found


def _refactor(factor: gram_cd.ActiveFactor) -> bool:
    """Factor the active set's matrix in place. If it is nearly singular, empty the set instead."""
    n = factor.size.item()
    A = factor.U[:n, :n]
    diagonal = A.diagonal()  # a view, which becomes that of the factor
    least = newton.MIN_RELATIVE_PIVOT * diagonal
    if cholesky(A.T) or np.count_nonzero(diagonal * diagonal < least):
        factor.size[0] = factor.is_active[:] = 0
        return False
    return True


def _extrapolate(known: Array, l1s: Array) -> Array:
    """Guess the solutions at l1s[k:] from the (k, n) before: the path is piecewise linear."""
    k = len(known)
    w = known[-1]
    if k < 2 or l1s[k - 1] == l1s[k - 2]:
        return w
    ahead = np.minimum((l1s[k:] - l1s[k - 1]) / (l1s[k - 1] - l1s[k - 2]), 2.0 * len(l1s[k:]))
    guess = w + ahead[:, None] * (w - known[-2])
    return np.where(guess * np.sign(w) > 0, guess, 0.0)
