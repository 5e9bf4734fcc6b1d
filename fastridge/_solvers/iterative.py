"""Sparse ridge by conjugate gradients on the normal equations, with the centring implicit."""

import numpy as np

from .._data.dataset import Dataset
from .._data.moments import column_moments, or_one, standard_units
from .._data.products import shifted, times
from .._engine.normal_equations import Stopping, iterate
from .._engine.views import Array
from .refine import NormalEquations, needs_refining, refine
from .solution import EPS, Report, Solution, by_penalty

ACCURATE = 5e-11
WORST_CONDITION = 1e13
UNKNOWN_CONDITION = 1e8  # assumed where a feature is free, so that the answer is refined


class _Columns:
    """X, and what centring needs to know about it."""

    def __init__(self, data: Dataset, intercept: bool) -> None:
        self.weights = data.row_weights
        self.total = self.weights.sum()
        self.is_tall = data.N >= data.D
        (mean, low), self.centred = column_moments(data.X, data.weights)
        (y_mean, _), spread = column_moments(data.Y, data.weights)
        if not np.isfinite(self.centred.sum() + spread.sum()):
            data.check_values()
        self.squares = self.centred if intercept else self.centred + self.total * mean**2
        self.mean = mean * intercept
        self.y_mean = y_mean * intercept
        # Only a column that is mostly far from 0 would cancel, and it is all but dense already.
        far = self.total * self.mean**2 > self.centred
        self.X = shifted(data.X, mean * far).tocsr()
        self.rest = np.where(far, low, self.mean)

    def pull(self, R: Array) -> Array:
        """(X − mean)ᵀ·weights·R"""
        R = R * self.weights[:, None]
        return times(self.X.T, R) - np.outer(self.rest, R.sum(axis=0))


class _Inverse:
    """Solves for one vector of penalties, while its allowance of steps lasts."""

    def __init__(self, columns: _Columns, l2: Array, units: Array, allowance: int) -> None:
        self.columns, self.l2, self.allowance = columns, l2, allowance
        self.steps, self.converged, self.greatest = 0, True, 0.0
        squares, free = columns.squares, l2 == 0
        # When X is wide, scaling by the prior keeps the iterates in the span of the rows.
        sizes = or_one(squares + l2) if columns.is_tall else l2.copy()
        if free.any():  # in these units, the iteration finds the shortest solution
            sizes[free] = units[free] * or_one(squares / units)[free].mean()
            self.stop = Stopping(1 / sizes, np.zeros_like(l2), 1e-26)
        else:  # the system is at least diag(l2), so the residual bounds the error
            self.stop = Stopping((squares / l2).max() / l2, ACCURATE**2 * squares, 0.0)
        self.preconditioner = 1 / sizes
        self.least = float((l2 / sizes).min())

    @property
    def condition(self) -> float | None:
        """An upper estimate, of the preconditioned system."""
        return max(float(self.greatest) / self.least, 1.0) if self.least else None

    def __call__(self, G: Array) -> Array:
        W = np.zeros_like(G)
        columns = self.columns
        most = 0
        system = columns.X, columns.rest, columns.weights, self.l2, self.preconditioner
        for t in range(G.shape[1] if self.converged else 0):
            left = self.allowance - self.steps
            W[:, t], steps, converged, greatest = iterate(*system, G[:, t], self.stop, left)
            most = max(most, steps)
            self.greatest = max(self.greatest, greatest)
            if not converged:
                self.converged = False
                break
        self.steps += most
        return W


def solve_iterative(
    data: Dataset, l2: Array, intercept: bool, standardize: bool, steps: int
) -> tuple[Solution, bool]:
    """The best solution within `steps` for each penalty, and whether it is accurate."""
    data = data.loaded()
    columns = _Columns(data, intercept)
    outcomes = []
    units = standard_units(columns.total, columns.centred) if standardize else np.ones(data.D)

    def solve(penalties: Array, targets: slice | Array) -> Solution:
        inverse = _Inverse(columns, penalties * units, units, steps)
        y_mean = columns.y_mean[targets]
        W = inverse(columns.pull(data.Y[:, targets] - y_mean))
        method = "conjugate gradients"
        b = y_mean - np.einsum("j,jt->t", columns.mean, W)
        condition = inverse.condition or UNKNOWN_CONDITION
        error = 0.0 if condition <= WORST_CONDITION else np.inf
        if inverse.converged and not error and needs_refining(condition, EPS):
            assumed = max(condition, UNKNOWN_CONDITION)  # a solve is less exact than a factor
            total = columns.total if intercept else np.inf
            norms = np.sqrt(columns.squares)
            equations = NormalEquations(inverse, inverse.l2, columns.mean, total, norms, assumed)
            W, b, _, error = refine(data, np.arange(data.T)[targets], W, b, equations)
            method += "+refinement"
        outcomes.append(inverse.converged and error < ACCURATE)
        return Solution(W, b, Report(method, inverse.condition, iterations=inverse.steps))

    return by_penalty(l2, solve), all(outcomes)
