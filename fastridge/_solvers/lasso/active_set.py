"""The lasso by QR on its active set, for columns that are too nearly dependent to square.

This is the method of Osborne, Presnell and Turlach (2000), "A new approach to variable selection
in least squares problems". With `positive` and no penalty it is Lawson and Hanson's NNLS. Its gap
is for columns within roundoff of the given ones.
"""

from collections.abc import Iterator

import numpy as np

from ..._data.products import times
from ..._engine.lasso import tableau
from ..._engine.lasso.gap import Solutions
from ..._engine.lasso.tableau import Variables
from ..._problem import Problem
from ..._typing import Array
from ..linalg.tsqr import compress, triangle_of
from ..solution import EPS, Report
from .free_columns import FreeColumns
from .side_by_side import checkpoint
from .task import Segment, Task

REPORT = Report("qr+active set")
MAX_ROTATED_PER_CALL = 1e8  # entries, after which Python can see Ctrl-C
PIVOTS_PER_QR = 200  # beyond one for each row; then their roundoff calls for a new QR
MAX_PIVOTS_PER_ROW = 50  # at one step; only a cycle takes so many
MAX_EXCUSED_GAP = 0.01  # no more than this is put down to roundoff


class ActiveSet:
    """The rows, compressed by QR, for the n columns that are not constant.

    Attributes:
        A, Y: (M, n) and (M, T), with M at most D + T + 1.
        roundoff: (n,) the norm of what rounding may add to a column, in the QR or in a prediction.
    """

    def __init__(self, problem: Problem, norms: Array) -> None:
        """`norms` are (D,), and exactly 0 for constant columns."""
        data = problem.data
        A, self.Y, means, total = compress(data, problem.intercept)
        self.features = np.flatnonzero(norms)
        self.A = A[:, self.features]
        self.norms = norms[self.features]
        self.units = problem.units[self.features]
        self.N = data.N
        offsets = np.abs(means[self.features]) * total**0.5
        self.roundoff = EPS * ((16 + data.count**0.5 / 2) * self.norms + 2 * offsets)

    def segments(self, task: Task) -> Iterator[Segment]:
        """The solutions at all of a task's steps, in order. A gap may exceed the tolerance."""
        D = len(task.l1)
        w = (task.start.last(D) if task.start else np.zeros(D))[self.features]
        task = task._replace(l1=task.l1[self.features], l2=task.l2[self.features])
        is_free = task.free() & (not task.stop.positive)
        free = FreeColumns(self.A, is_free, self.units, self.N) if is_free.sum() > 1 else None
        changes = np.flatnonzero(np.diff(task.steps[1])) + 1  # each l2 needs its own QR
        for steps in np.split(task.steps, changes, axis=1):
            part = task._replace(steps=steps)
            coefs, duals, pivots = self._solve(part, w)
            w = coefs[-1].copy()
            gaps = self._gaps(part, coefs, duals)
            if free:  # the minimum norm must not cost the certificate
                shorter = coefs.copy()
                shorter[:, free.features] = free.minimum_norm(coefs[:, free.features].T).T
                their_gaps = self._gaps(part, shorter, duals)
                stands = their_gaps <= task.stop.tol
                coefs[stands], gaps[stands] = shorter[stands], their_gaps[stands]
            yield Segment(self.features, coefs, gaps, pivots, REPORT)

    def _solve(self, task: Task, w: Array) -> Solutions:
        """Solve steps that have the same l2, from (n,) w. `gaps` holds the dual objectives."""
        M, n = self.A.shape
        l1s, roots = task.steps[0], np.sqrt(task.steps[1, 0] * task.l2)
        K, scales = len(l1s), np.hypot(self.norms, roots)
        out = Solutions(np.zeros((K, n)), np.zeros(K), np.zeros(K, np.int64))
        scaled = task.l1 / scales, roots / scales, self.roundoff / scales, w * scales
        variables = Variables(np.arange(float(n)), *scaled, np.sign(w))
        k = pivots_left = 0
        while k < K:
            if out.iterations[k] > MAX_PIVOTS_PER_ROW * (M + np.count_nonzero(roots)):
                out.coefs[k, variables.feature.astype(int)] = variables.w  # 0 is a dual bound, too
                k += 1
                continue
            if not pivots_left:
                factored = self._factor(self.Y[:, task.target], roots, scales, variables)
                variables, pivots_left = factored.variables, PIVOTS_PER_QR + M
            allowed = int(min(pivots_left, 1 + MAX_ROTATED_PER_CALL / factored.matrix.size))
            k, pivots = tableau.pivot(factored, l1s, k, task.stop, allowed, out)
            pivots_left -= pivots
            checkpoint()
        coefs = out.coefs / scales
        return out._replace(coefs=np.maximum(coefs, 0) if task.stop.positive else coefs)

    def _factor(self, y: Array, roots: Array, scales: Array, v: Variables) -> tableau.Factored:
        """A new tableau. Active columns that depend on those before them are set to 0."""
        M, n = self.A.shape
        while True:
            active_first = np.argsort(v.w == 0, kind="stable")
            v = Variables(*[field[active_first] for field in v])
            order, size = v.feature.astype(int), np.count_nonzero(v.w)
            v.pending_root[:] = (roots / scales)[order]
            (ridged,) = v.pending_root[:size].nonzero()
            stack = np.zeros((max(M + len(ridged), size), n + 1), order="F")
            stack[:M, :n], stack[:M, n] = self.A[:, order] / scales[order], y
            stack[M + np.arange(len(ridged)), ridged] = v.pending_root[ridged]
            R = triangle_of(stack)
            (dependent,) = (np.abs(R.diagonal()[:size]) <= v.roundoff[:size]).nonzero()
            if not len(dependent):
                break
            v.w[dependent] = 0
        v.pending_root[:size] = 0
        v.sign[:] = np.sign(v.w)
        rows = len(R) + 1
        matrix = np.zeros((rows + min(np.count_nonzero(v.pending_root), PIVOTS_PER_QR + M), n + 1))
        matrix[: len(R)] = R
        return tableau.Factored(matrix, v, np.array([size]), np.array([rows]), np.empty((3, n)))

    def _gaps(self, task: Task, coefs: Array, duals: Array) -> Array:
        """(B,) relative gaps, from primal objectives that owe nothing to the tableau.

        What rounding the coefficients explains is counted in, as far as `tol` has room for it.
        """
        stop = task.stop
        R = self.Y[:, task.target, None] - times(self.A, coefs.T)
        losses = np.einsum("ik,ik->k", R, R)
        gaps = np.maximum(losses + task.penalties(coefs) - duals, 0) / stop.null_objective
        error = np.linalg.norm(coefs * self.roundoff, axis=1) + 16 * EPS * stop.yy**0.5
        rounding = error * (2 * np.sqrt(losses) + error) / stop.null_objective
        least = np.maximum(gaps - np.minimum(rounding, MAX_EXCUSED_GAP), EPS)
        return np.maximum(least, np.minimum(gaps + rounding, stop.tol))
