"""Sparse ridge by conjugate gradients, on whichever side of X is the shorter."""

from functools import cached_property

import numpy as np

from .._data.centred import CentredSparse
from .._data.dataset import Dataset
from .._data.moments import column_moments, or_one, standard_units
from .._engine.compressed import line_sums
from .._engine.normal_equations import Stopping, System, iterate
from .._engine.slices import Slices, sliced
from .._engine.views import Array
from .refine import NormalEquations, needs_refining, refine
from .solution import EPS, Report, Solution, by_penalty

ACCURATE = 5e-11
WORST_CONDITION = 1e13
UNKNOWN_CONDITION = 1e8  # assumed where a feature is free, so that the answer is refined


class _Matrix(CentredSparse):
    """X as the iteration reads it, and the targets, both centred if there is an intercept."""

    def __init__(self, data: Dataset, intercept: bool) -> None:
        super().__init__(data, intercept)
        (y_mean, _), spread = column_moments(data.Y, data.weights)
        if not np.isfinite(self.squares.sum() + spread.sum()):
            data.check_values()
        self.intercept = intercept
        self.weights = data.row_weights
        self.total = self.weights.sum()
        self.is_tall = data.N >= data.D
        mean = self.means[0]
        self.seen_squares = self.squares if intercept else self.squares + self.total * mean**2
        self.mean = mean * intercept
        self.y_mean = y_mean * intercept
        self.Y = data.Y - self.y_mean

    @cached_property
    def rows(self) -> Slices:
        return sliced(self.X, True)

    @cached_property
    def columns(self) -> Slices:
        return sliced(self.X, False)

    def pull(self, y: Array) -> Array:
        """(X − mean)ᵀ·weights·y"""
        y = y * self.weights
        return line_sums(self.X, False, y)[0] - self.rest * y.sum()


class _Solver:
    """Solves for one vector of penalties, while its allowance of steps lasts."""

    def __init__(self, matrix: _Matrix, l2: Array, units: Array, allowance: int) -> None:
        self.matrix = matrix
        self.l2 = l2
        self.units = units
        self.allowance = allowance
        self.steps = 0
        self.converged = True
        self.condition: float | None = None  # an upper estimate, of the preconditioned systems

    @cached_property
    def _primal(self) -> tuple[System, Stopping]:
        """The normal equations, for w."""
        matrix = self.matrix
        l2 = self.l2
        units = self.units
        squares = matrix.seen_squares
        free = l2 == 0
        # When X is wide, scaling by the prior keeps the iterates in the span of the rows.
        sizes = or_one(squares + l2) if matrix.is_tall else l2.copy()
        if free.any():  # in these units, the iteration finds the shortest solution
            sizes[free] = units[free] * or_one(squares / units)[free].mean()
            stop = Stopping(1 / sizes, reduction=1e-26)
        else:  # the system is at least diag(l2), so the residual bounds the error
            stop = Stopping((squares / l2).max() / l2, ACCURATE**2 * squares)
        return System(matrix.rows, matrix.weights, matrix.rest, l2, 1 / sizes), stop

    @cached_property
    def _dual(self) -> tuple[System, Stopping]:
        """(X·Xᵀ/l2 + 1/weights)·a + b = y, whose image Xᵀa/l2 is w. Σa = 0 does the centring."""
        matrix = self.matrix
        weights = self.matrix.weights
        squares = matrix.seen_squares
        prior = (squares > 0) / self.l2  # a constant column has only rounding to add
        noise = 1 / or_one(weights)
        preconditioner = (weights > 0) / (line_sums(matrix.X, True, prior)[1] + noise)
        system = System(matrix.columns, prior, 0.0, noise, preconditioner, matrix.intercept)
        # A residual r is an error in y, which moves w by at most Σ l2·δw² ≤ Σ weights·r²/4.
        return system, Stopping((squares * prior).max() / 4 * weights, 0.0, ACCURATE**2 * squares)

    def fit(self, Y: Array) -> Array:
        if self.matrix.is_tall or not self.l2.all():
            return self.inverse(np.array([self.matrix.pull(y) for y in Y.T]).T)
        return self._solve(*self._dual, Y)

    def inverse(self, G: Array) -> Array:
        return self._solve(*self._primal, G)

    def _solve(self, system: System, stop: Stopping, G: Array) -> Array:
        W = np.zeros((len(self.l2), G.shape[1]))
        shares = system.diagonal * system.preconditioner  # the least bounds the spectrum
        least = float(shares.min(where=system.preconditioner > 0, initial=1.0))
        left = self.allowance - self.steps
        most = 0
        for t in range(G.shape[1]):
            if not self.converged:
                break
            x, image, steps, self.converged, greatest = iterate(system, G[:, t], stop, left)
            W[:, t] = x if image is None else image
            most = max(most, steps)
            if least:
                self.condition = max(self.condition or 1.0, float(greatest) / least)
        self.steps += most
        return W


def solve_iterative(
    data: Dataset, l2: Array, intercept: bool, standardize: bool, steps: int
) -> tuple[Solution, bool]:
    """The best solution within `steps` for each penalty, and whether it is accurate."""
    data = data.loaded()
    matrix = _Matrix(data, intercept)
    outcomes = []
    units = standard_units(matrix.total, matrix.squares) if standardize else np.ones(data.D)

    def solve(penalties: Array, targets: slice | Array) -> Solution:
        solver = _Solver(matrix, penalties * units, units, steps)
        W = solver.fit(matrix.Y[:, targets])
        method = "conjugate gradients"
        b = matrix.y_mean[targets] - np.einsum("j,jt->t", matrix.mean, W)
        condition = solver.condition or UNKNOWN_CONDITION
        error = 0.0 if condition <= WORST_CONDITION else np.inf
        if solver.converged and not error and needs_refining(condition, EPS):
            assumed = max(condition, UNKNOWN_CONDITION)  # a solve is less exact than a factor
            total = matrix.total if intercept else np.inf
            norms = np.sqrt(matrix.seen_squares)
            equations = NormalEquations(
                solver.inverse, solver.l2, matrix.mean, total, norms, assumed
            )
            W, b, _, error = refine(data, np.arange(data.T)[targets], W, b, equations)
            method += "+refinement"
        outcomes.append(solver.converged and error < ACCURATE)
        return Solution(W, b, Report(method, solver.condition, iterations=solver.steps))

    return by_penalty(l2, solve), all(outcomes)
