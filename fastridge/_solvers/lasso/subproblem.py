"""The lasso on some of the features, from their Gram matrix or from their columns."""

import math
from collections.abc import Iterator
from functools import partial
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np

from ..._engine.lapack.cholesky import cholesky
from ..._engine.lapack.update import empty_factor
from ..._engine.lasso import gram_cd
from ..._engine.lasso.gap import L1, L2, MEANS, NORMS, TABLE_ROWS, XY, Goal, W
from ..._engine.lasso.newton import SUSPECT
from ..._engine.lasso.residual_cd import WIDTH, relax_one, relax_several, workspace
from ..._engine.runtime.views import Array
from ..solution import Report
from .side_by_side import checkpoint

NEWTON = "descent+cholesky"
ITERATIVE = "descent+cg"
EVERY = slice(None)
FINE = 0.5  # over two steps; penalties that fall faster are too unlike to be solved together


class Task(NamedTuple):
    """One target's problem. Step k has the penalties steps[0, k]·l1 and steps[1, k]·l2."""

    target: int
    l1: Array  # (D,)
    l2: Array  # (D,)
    steps: Array  # (2, K), with l1 falling
    goal: Goal
    start: "Piece | None" = None  # it ends at a larger penalty, and is the warm start

    def after(self, piece: "Piece") -> "Task":
        """What is left once the first steps are solved."""
        return Task(*self[:3], self.steps[:, len(piece.rows) :], self.goal, piece)

    def penalties(self, coefs: Array, features: Any = EVERY) -> Array:
        """(B,) penalties of the (B, n) coefficients of the first B steps."""
        l1s, l2s = self.steps[:, : len(coefs)]
        sizes = np.abs(coefs)
        ridge = ((sizes * np.sqrt(self.l2[features])) ** 2).sum(axis=1)
        return l1s * (sizes * self.l1[features]).sum(axis=1) + l2s * ridge

    def free(self) -> Array:
        """Which features have no penalty at any step."""
        l1, l2 = self.steps.max(axis=1)
        return (l1 * self.l1 == 0) & (l2 * self.l2 == 0)


class Piece(NamedTuple):
    """The solutions at B steps in a row. The features that it does not list are 0."""

    features: Any  # (n,), or EVERY
    rows: Array  # (B, n + 2): the coefficients, the gap and the iterations
    method: str
    intercepts: Any = None
    condition: float | None = None  # where the ridge solver ran

    @property
    def coefs(self) -> Array:
        return self.rows[:, :-2]

    @property
    def gaps(self) -> Array:
        return self.rows[:, -2]

    def first(self, count: int) -> "Piece":
        """Its first steps, before it has intercepts."""
        return self._replace(rows=self.rows[:count])

    def last(self, D: int) -> Array:
        """(D,) coefficients of its last step."""
        return self._replace(rows=self.rows[-1:]).dense(D)[0]

    def dense(self, D: int) -> Array:
        """(B, D) coefficients."""
        coefs = np.zeros((len(self.rows), D))
        coefs[:, self.features] = self.coefs
        return coefs

    def trimmed(self) -> "Piece":
        """A copy without the features that are 0 throughout."""
        kept: Any = self.rows.any(axis=0)
        kept[-2:] = True
        (used,) = kept[:-2].nonzero()
        features = used if self.features is EVERY else self.features[used]
        return Piece(features, self.rows.compress(kept, axis=1), self.method, self.intercepts)

    def reports(self) -> Iterator[Report]:
        none = repeat(None)
        counts = self.rows[:, -1].astype(int).tolist()
        conditions = repeat(self.condition)
        fields = zip(repeat(self.method), conditions, none, self.gaps.tolist(), counts, none)
        # Report's own constructor would take longer than a small path's arithmetic.
        return map(tuple.__new__, repeat(Report), fields)


def describe(table: Array, task: Task, xy: Array, squares: Array) -> None:
    """Set the rows of a table that say what each feature is."""
    table[XY] = xy
    table[L1] = task.l1
    table[L2] = task.l2
    np.sqrt(squares, table[NORMS])


class Subproblem:
    """Up to `capacity` features, in numbered places, with the warm start that one solve leaves."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.table = np.zeros((TABLE_ROWS, capacity))
        self.U: Array | None = None
        self.words = np.zeros(gram_cd.WORDS + 2 * capacity, np.int64)

    def grown(self, capacity: int) -> "Subproblem":
        larger = Subproblem(capacity)
        larger.table[:, : self.capacity] = self.table
        return larger

    @property
    def members(self) -> Any:
        """The places that the factor covers, in its order."""
        return self.words[gram_cd.WORDS :][: self.words[gram_cd.SIZE]]

    @property
    def factored(self) -> Any:
        """For each place, whether it is one of them."""
        return self.words[gram_cd.WORDS + self.capacity :]

    def on_gram(self, G: Array, steps: Array, goal: Goal, exact: bool = True) -> Iterator[Array]:
        """Solve each step from the Gram matrix. Yields runs of rows: w, the gap and the rounds."""
        cold = self.U is None or not exact
        if self.U is None:
            self.U = empty_factor(self.capacity)
            self.numbers = np.array([0.0, math.inf])
        words = self.words
        out = np.empty((steps.shape[1], len(G) + 2))
        done = 0
        words[gram_cd.STEP] = 0
        words[gram_cd.SETTLED] = cold or not words[gram_cd.SIZE]  # then sweeps come first
        args = G, self.U, self.table, words, self.numbers, steps, out, goal, exact
        while status := gram_cd.descend(*args):
            checkpoint()
            if status == gram_cd.UNFACTORED:
                self._factor(self.U[: words[gram_cd.SIZE], : words[gram_cd.SIZE]])
            elif words[gram_cd.STEP] > done:
                yield out[done : words[gram_cd.STEP]]
                done = words[gram_cd.STEP]
        yield out[done:]

    def _factor(self, A: Array) -> None:
        diagonal = A.diagonal().copy()
        if cholesky(A.T) or (A.diagonal() ** 2 < SUSPECT * diagonal).any():
            self.words[gram_cd.SIZE] = 0
            self.words[gram_cd.ONE_BY_ONE] = 1
            self.words[gram_cd.WORDS :] = 0

    def on_columns(self, columns: Any, y: Array, steps: Array, goal: Goal, patience: int) -> Array:
        """Solve the steps from the columns, up to the first that `patience` passes do not."""
        values, rows, starts, shares = columns.compressed()
        n, K = len(shares), steps.shape[1]
        self.U = None
        self.words[:] = 0
        self.table[MEANS, :n] = shares
        is_fine = K > 2 and steps[0, 2] >= FINE * steps[0, 0]
        width, entry = (WIDTH, relax_several) if is_fine else (1, relax_one)
        room = workspace(n, len(y), width)
        members = np.empty(n + 1, np.int64)
        relax = partial(entry, room, values, rows, starts, y, self.table, members, goal)
        out = np.zeros((K, n + 2))
        out[:, n] = math.inf
        for k in range(0, K, width):
            some, found = steps[:, k : k + width], out[k : k + width]
            found[:, :n] = _guess(out[:k, :n], steps[0, : k + width]) if k else self.table[W, :n]
            while relax(some, found) and found[:, -1].max() < patience:
                checkpoint()
            (failed,) = (~(found[:, n] <= goal.tol)).nonzero()
            if len(failed):
                out = out[: k + failed[0] + 1]
                break
        self.table[W, :n] = out[-1, :n]
        return out


def _guess(known: Array, l1s: Array) -> Array:
    """The solutions at the l1s after those known. Between changes of the support, it is linear."""
    k = len(known)
    w = known[-1]
    if k < 2 or l1s[k - 1] == l1s[k - 2]:
        return w
    ahead = np.minimum((l1s[k:] - l1s[k - 1]) / (l1s[k - 1] - l1s[k - 2]), 2.0 * len(l1s[k:]))
    guess = w + ahead[:, None] * (w - known[-2])
    return np.where(guess * np.sign(w) > 0, guess, 0.0)
