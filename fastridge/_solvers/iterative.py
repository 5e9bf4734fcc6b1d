"""Sparse ridge by conjugate gradients on the normal equations, with the centring implicit."""

from itertools import islice

import numpy as np

from .._data.dataset import Dataset
from .._data.moments import column_moments, or_one
from .._data.products import shifted, times
from .._engine.progress import Bar
from .._engine.views import Array
from .conjugate import conjugate_gradients, dots
from .refine import needs_refining, refine
from .solution import EPS, Report, Solution, by_penalty

ACCURATE = 2e-11
WORST_CONDITION = 1e13


class OutOfSteps(Exception):
    """The iteration used up its allowance, or the problem is too ill-conditioned for it."""


class _NormalEquations:
    def __init__(self, data: Dataset, intercept: bool, steps: int) -> None:
        self.weights, self.total, self.steps_left = data.weights, data.row_weights.sum(), steps
        (self.mean, low), self.centred = column_moments(data.X, data.weights)
        self.y_mean = column_moments(data.Y, data.weights)[0][0] * intercept
        if not np.isfinite(self.centred.sum() + dots(data.Y, data.Y).sum()):
            data.check_values()
        self.squares = self.centred if intercept else self.centred + self.total * self.mean**2
        self.mean *= intercept
        # Only a column that is mostly far from 0 would cancel, and it is all but dense already.
        far = self.total * self.mean**2 > self.centred
        self.X = shifted(data.X, self.mean * far)
        self.XT, self.rest = self.X.T, (np.where(far, low, self.mean) * intercept)[:, None]
        self.is_tall, self.steps = data.N >= data.D, 0

    def pull(self, R: Array) -> Array:
        """(X − mean)ᵀ·weights·R"""
        R = R if self.weights is None else R * self.weights[:, None]
        return times(self.XT, R) - self.rest * R.sum(axis=0)

    def solver(self, l2: Array, units: Array) -> "_Solver":
        # When X is wide, scaling by the prior keeps the iterates in the span of the rows.
        sizes = or_one(self.squares + l2) if self.is_tall else l2.copy()
        if not l2.all():  # in these units, the iteration finds the shortest solution
            sizes[l2 == 0] = units[l2 == 0] * or_one(self.squares / units)[l2 == 0].mean()
        return _Solver(self, l2[:, None], sizes[:, None])


class _Solver:
    def __init__(self, system: _NormalEquations, l2: Array, sizes: Array) -> None:
        self.system, self.l2, self.inverse_sizes = system, l2, 1 / sizes
        self.least = float((l2 / sizes).min())  # no eigenvalue of the scaled system is below this
        self.greatest = 0.0
        self.norms = system.squares[:, None] * self.inverse_sizes

    @property
    def condition(self) -> float:
        """A bound where all features are penalised; otherwise, assume that refining is needed."""
        return max(float(self.greatest) / self.least, 1.0) if self.least else 1e8

    def _multiply(self, W: Array) -> Array:
        system = self.system
        product = system.pull(times(system.X, W) - dots(system.rest, W))
        product += self.l2 * W
        return product

    def __call__(self, G: Array) -> Array:
        """Solve until the residual bounds the error, on unit-norm columns, by ACCURATE."""
        system, scale = self.system, self.inverse_sizes
        start, widest = dots(G * scale, G), float(self.norms.max())
        steps = conjugate_gradients(self._multiply, lambda R: R * scale, G)
        W = np.zeros_like(G)
        with Bar("iterating") as bar:
            for step, (W, R, length) in enumerate(islice(steps, system.steps_left - system.steps)):
                system.steps += 1
                if step < 8 and length.any():
                    self.greatest = max(self.greatest, 1 / length[length > 0].min())
                if step % 4 < 3:
                    continue
                left = dots(R * scale, R)
                goal = (
                    (ACCURATE * self.least) ** 2
                    * dots(W * system.squares[:, None], W)
                    / (widest or 1)
                )
                goal = goal if self.least else start * 1e-26
                if (left <= goal).all():
                    return W
                bar.show(max(0.0, np.log(start.sum() / left.sum()) / 60))
        raise OutOfSteps(W)


def solve_iterative(
    data: Dataset, l2: Array, intercept: bool, standardize: bool, steps: int
) -> Solution:
    """Raises OutOfSteps, with the best solution, if `steps` for each penalty are not enough."""
    data = data.loaded()
    system = _NormalEquations(data, intercept, steps)
    units = or_one(system.centred / system.total) if standardize else np.ones(data.D)

    def solve(penalties: Array, targets: slice | Array) -> Solution:
        inverse, system.steps = system.solver(penalties * units, units), 0
        y_mean, method = system.y_mean[targets], "conjugate gradients"
        W = np.zeros((data.D, len(y_mean)))
        try:
            W = inverse(system.pull(data.Y[:, targets] - y_mean))
            b = y_mean - dots(system.mean[:, None], W)
            if needs_refining(inverse.condition, EPS):
                if inverse.condition > WORST_CONDITION:
                    raise OutOfSteps(W)
                W, b, _, error = refine(
                    data, np.arange(data.T)[targets], W, b, penalties * units, inverse,
                    mean=system.mean, total=system.total if intercept else np.inf,
                    norms=np.sqrt(system.squares), condition=max(inverse.condition, 1e8), eps=EPS,
                )  # fmt: skip
                method += "+refinement"
                if not error < ACCURATE:
                    raise OutOfSteps(W)
        except OutOfSteps as stop:
            W, unfinished[:] = W if W.any() else stop.args[0], [True]
            b = y_mean - dots(system.mean[:, None], W)
        return Solution(
            W,
            b,
            Report(method, inverse.condition if inverse.least else None, iterations=system.steps),
        )

    unfinished: list[bool] = []
    solution = by_penalty(l2, solve)
    if unfinished:
        raise OutOfSteps(solution)
    return solution
