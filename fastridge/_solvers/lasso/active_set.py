"""The lasso by QR on its support, for columns that are too nearly dependent to square.

This is the active-set method of Osborne, Presnell and Turlach (2000), which with `positive` and no
penalty is Lawson and Hanson's. Its gap is for columns within rounding of the given ones.
"""

from collections.abc import Iterator

import numpy as np

from ..._data.dataset import Dataset
from ..._data.products import times
from ..._engine.lasso import tableau
from ..._engine.lasso.tableau import (
    FACTOR,
    FEATURE,
    NOISE,
    PIVOTS,
    ROOT,
    ROWS,
    SIGN,
    SIZE,
    SOLVED,
    W,
)
from ..._engine.runtime.views import Array
from ..linalg.qr import compress, triangle_of
from ..solution import EPS
from .free_columns import FreeColumns
from .side_by_side import checkpoint
from .subproblem import Piece, Task

METHOD = "qr+active set"
BUDGET = 1e8  # entries rotated between two returns to Python
LIFETIME = 200  # pivots, beyond one for each row, after which their rounding calls for a new QR
PATIENCE = 50  # pivots at one step, for each row; only a cycle takes so many
MOST_ROUNDING = 0.01  # of the null objective: no more than this is put down to rounding


class ActiveSet:
    """The rows, compressed by QR, for the columns that are not constant.

    Attributes:
        A, Y: (M, n) and (M, T), with M at most D + T + 1.
        noise: (n,) the norm of what rounding may add to a column, in the QR or in a prediction.
    """

    def __init__(self, data: Dataset, intercept: bool, squares: Array, units: Array) -> None:
        """`squares` are 0 for constant columns, and `units` say which coefficients are shortest."""
        A, self.Y, means, total = compress(data, intercept)
        self.features = np.flatnonzero(squares)
        self.A = A[:, self.features]
        self.norms = np.sqrt(squares[self.features])
        self.units = units[self.features]
        self.N = data.N
        levels = np.abs(means[self.features]) * total**0.5
        self.noise = EPS * ((16 + data.count**0.5 / 2) * self.norms + 2 * levels)

    def pieces(self, task: Task) -> Iterator[Piece]:
        """The solutions at all of a task's steps, in order. A gap may exceed the tolerance."""
        n = len(self.features)
        w = np.zeros(n) if task.start is None else task.start.last(len(task.l1))[self.features]
        task = task._replace(l1=task.l1[self.features], l2=task.l2[self.features])
        free = task.free() & (not task.goal.positive)
        shared = FreeColumns(self.A, free, self.units, self.N) if free.sum() > 1 else None
        changes = np.flatnonzero(np.diff(task.steps[1])) + 1  # each l2 needs its own QR
        for steps in np.split(task.steps, changes, axis=1):
            run = task._replace(steps=steps)
            rows = self._solve(run, w)
            w = rows[-1, :n].copy()
            short = rows.copy()
            rows[:, n] = self._gaps(run, rows)
            if shared:  # the least norm must not cost the certificate
                short[:, shared.free] = shared.shortest(short[:, shared.free].T).T
                short[:, n] = self._gaps(run, short)
                rows = np.where(short[:, n, None] <= task.goal.tol, short, rows)
            yield Piece(self.features, rows, METHOD)

    def _solve(self, task: Task, w: Array) -> Array:
        """Rows of w, the dual objective and the pivots, for steps that have the same l2."""
        M, n = self.A.shape
        l1s, roots = task.steps[0], np.sqrt(task.steps[1, 0] * task.l2)
        scales = np.hypot(self.norms, roots)
        out = np.zeros((len(l1s), n + 2))
        words = np.zeros(tableau.WORDS, np.int64)
        table = np.zeros((tableau.TABLE_ROWS, n))
        table[FEATURE] = np.arange(n)
        table[FACTOR], table[NOISE], table[W] = task.l1 / scales, self.noise / scales, w * scales
        lifetime = words[PIVOTS] = LIFETIME + M
        target = task.goal.squares**0.5
        while (k := words[SOLVED]) < len(l1s):
            if out[k, -1] > PATIENCE * (M + np.count_nonzero(roots)):  # 0 is a dual bound, too
                out[k, table[FEATURE].astype(int)] = table[W]
                words[SOLVED] += 1
                continue
            if words[PIVOTS] >= lifetime:
                T, table = self._factored(self.Y[:, task.target], roots, scales, table, words)
            most = int(min(lifetime - words[PIVOTS], 1 + BUDGET / T.size))
            tableau.pivot(T, table, words, l1s, out, task.goal.positive, target, most)
            checkpoint()
        out[:, :n] /= scales
        if task.goal.positive:
            out[:, :n] = np.maximum(out[:, :n], 0)
        return out

    def _factored(
        self, y: Array, roots: Array, scales: Array, table: Array, words: Array
    ) -> tuple[Array, Array]:
        """A new tableau and its table. Members that depend on those before them are let go."""
        M, n = self.A.shape
        while True:
            table = table.take(np.argsort(table[W] == 0, kind="stable"), axis=1)
            order, size = table[FEATURE].astype(int), np.count_nonzero(table[W])
            table[ROOT] = (roots / scales)[order]
            (ridged,) = table[ROOT, :size].nonzero()
            stack = np.zeros((max(M + len(ridged), size), n + 1), order="F")
            stack[:M, :n], stack[:M, n] = self.A[:, order] / scales[order], y
            stack[M + np.arange(len(ridged)), ridged] = table[ROOT, ridged]
            R = triangle_of(stack)
            (lost,) = (np.abs(R.diagonal()[:size]) <= table[NOISE, :size]).nonzero()
            if not len(lost):
                break
            table[W, lost] = 0
        table[ROOT, :size], table[SIGN] = 0, np.sign(table[W])
        words[[SIZE, ROWS, PIVOTS]] = size, len(R) + 1, 0
        T = np.zeros((len(R) + 1 + min(np.count_nonzero(table[ROOT]), LIFETIME + M), n + 1))
        T[: len(R)] = R
        return T, table

    def _gaps(self, task: Task, rows: Array) -> Array:
        """(B,) relative gaps, from objectives that owe nothing to the tableau.

        What rounding the coefficients explains is counted in, as far as `tol` has room for it.
        """
        coefs, duals = rows[:, :-2], rows[:, -2]
        R = self.Y[:, task.target, None] - times(self.A, coefs.T)
        losses = np.einsum("ik,ik->k", R, R)
        objectives = losses + task.penalties(coefs)
        excess = np.maximum(objectives - duals, 0) / task.goal.null
        noise = np.linalg.norm(coefs * self.noise, axis=1) + 16 * EPS * task.goal.squares**0.5
        rounding = noise * (2 * np.sqrt(losses) + noise) / task.goal.null
        least = np.maximum(excess - np.minimum(rounding, MOST_ROUNDING), EPS)
        return np.maximum(least, np.minimum(excess + rounding, task.goal.tol))
