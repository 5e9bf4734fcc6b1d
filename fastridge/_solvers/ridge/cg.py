"""Sparse ridge by conjugate gradients, on whichever side of X is the shorter.

The iteration's own residual drifts from the true one, and fastest on few-valued data, whose
rounding errors do not cancel. So every answer is checked in double-double, and refined if need be.
"""

from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from ..._data.centred import CentredSparse
from ..._data.dataset import Dataset
from ..._data.moments import column_moments, or_one, refuse_underflow
from ..._data.products import exact_times
from ..._engine.sparse.cg import NormalSystem, StoppingRule, conjugate_gradients
from ..._engine.sparse.csr import line_sums
from ..._engine.sparse.sell import Slices, sliced
from ..._errors import ConvergenceError
from ..._problem import Penalty, Problem
from ..._typing import Array
from ..linalg.null_space import NullSpace, orthonormal_basis
from ..linalg.refine import NormalEquations, refine
from ..solution import EPS, Declined, Report, Solution, worst

PROMISED = 1e-10  # what the true residual has to prove
TARGET_ERROR = 0.9 * PROMISED  # what the iteration aims for, leaving room for its drift
REDUCTION = 1e-8  # of the residual in one solve, where free columns leave no bound on the error
DAMPING = 1e-13  # of the diagonal, in such a solve; it keeps the steps finite if X is singular
LEAST_CONDITION = 1e8  # assumed by refinement, since a solve is less exact than a factor
MAX_OUTSIZED_COLUMNS = 32
METHOD, SHORTEST = "conjugate gradients", ", minimum norm"


class _Matrix(CentredSparse):
    """X as the iteration reads it, and the targets, both centred if there is an intercept."""

    def __init__(self, data: Dataset, intercept: bool) -> None:
        super().__init__(data, intercept)
        (y_mean, _), y_squares = column_moments(data.Y, data.weights)
        if not np.isfinite(self.squares.sum() + y_squares.sum()):
            data.check_values()
        self.data = data
        self.intercept = intercept
        self.weights = data.row_weights
        self.total = self.weights.sum()
        self.is_tall = data.N >= data.D
        mean = self.means[0]
        self.seen_squares = self.squares if intercept else self.squares + self.total * mean**2
        self.norms = np.sqrt(self.seen_squares)
        self.mean = mean * intercept
        self.y_mean = y_mean * intercept
        self.y_norms = np.sqrt(y_squares if intercept else y_squares + self.total * y_mean**2)

    @cached_property
    def rows(self) -> Slices:
        return sliced(self.X, True)

    @cached_property
    def columns(self) -> Slices:
        return sliced(self.X, False)

    def gradient(self, y: Array) -> Array:
        """(X − mean)ᵀ·weights·y"""
        y = y * self.weights
        return line_sums(self.X, False, y)[0] - self.rest * y.sum()

    def curvature(self, v: Array, l2: Array) -> tuple[Array, float]:
        """Av and √(vᵀAv), for the normal equations' matrix A and a v in double-double."""
        high, low = exact_times(self.data.X, v)
        fitted = (high - high[self.weights.argmax()] * self.intercept) + low
        for _ in range(2 * self.intercept):  # the second removes the rounding of the first mean
            fitted -= np.average(fitted, weights=self.weights)
        u = fitted * self.weights
        pulled = exact_times(self.X.T, np.array([u, 0 * u])).sum(axis=0) - self.rest * u.sum()
        return pulled + l2 * v[0], float(np.sqrt((u * fitted).sum() + (l2 * v[0] ** 2).sum()))


class _Solver:
    """Solves for one vector of penalties, and a target at a time."""

    def __init__(self, matrix: _Matrix, l2: Array, units: Array, allowance: int) -> None:
        """`l2` includes the `units`, in which the minimum norm is measured."""
        self.matrix = matrix
        self.l2 = l2
        self.units = units
        self.allowance = allowance  # of steps, for each target and for the null space
        self.steps = 0
        self.converged = True
        self.condition: float | None = None  # an upper estimate, of the preconditioned systems
        self.varies = matrix.seen_squares > 0  # a constant column has only rounding to add
        self.diagonal = or_one(matrix.seen_squares + l2)
        self.is_free = self.varies & (l2 == 0)
        self.has_free = bool(self.is_free.any())
        if self.has_free:
            refuse_underflow(self.diagonal, self.is_free)
        self.prior = self.varies / or_one(l2)
        self.ratios = matrix.seen_squares * self.prior * ~self.is_free
        self.metric = self.diagonal  # its inverse is the preconditioner
        self.is_dual = False
        if not matrix.is_tall:  # scaling by the prior keeps the iterates in the span of the rows
            own_scale = self.is_free | _outsized(self.ratios, len(matrix.weights))
            self.metric = np.where(own_scale, self.diagonal, or_one(l2))
            self.is_dual = not own_scale.any()

    @cached_property
    def null_space(self) -> NullSpace:
        def solve(g: Array, floor: float, metric: Array) -> Array | None:
            x = self._inverse(g, floor, np.where(self.is_free, metric, self.metric))
            return x if self.converged else None

        curvature = partial(self.matrix.curvature, l2=self.l2)
        return NullSpace(curvature, solve, self.diagonal, self.varies)

    def nearly_dependent(self) -> Array:
        """The free columns that are beyond the iteration as they stand."""
        if not self.has_free or self.null_space.is_exact:
            return np.empty(0, np.intp)
        return np.flatnonzero(self.null_space.columns & self.is_free & self.converged)

    @cached_property
    def _stopping(self) -> StoppingRule:
        if self.has_free:
            return StoppingRule(self.varies / self.diagonal, reduction=REDUCTION**2)
        # The system is at least diag(l2), so the residual bounds the error.
        return StoppingRule(
            self.ratios.max() * self.prior, TARGET_ERROR**2 * self.matrix.seen_squares
        )

    @cached_property
    def _dual(self) -> tuple[NormalSystem, StoppingRule]:
        """(X·Xᵀ/l2 + 1/weights)·a + b = y, whose image Xᵀa/l2 is w. Σa = 0 does the centring."""
        matrix = self.matrix
        weights = matrix.weights
        noise = 1 / or_one(weights)
        diagonal = line_sums(matrix.X, True, self.prior)[1] + noise
        preconditioner = (weights > 0) / diagonal
        system = NormalSystem(
            matrix.columns, self.prior, 0.0, noise, preconditioner, matrix.intercept
        )
        # A residual r leaves Xᵀ·weights·r in the normal equations, which is what will be checked.
        # The 4 is a margin, since only the diagonal is used to estimate its size.
        sizes = 4 * self.ratios.max() * weights**2 * diagonal
        return system, StoppingRule(sizes, 0.0, TARGET_ERROR**2 * matrix.seen_squares)

    def _inverse(self, g: Array, floor: float, metric: Array) -> Array:
        """The normal equations, solved no further than to a residual of `floor`."""
        matrix, stop = self.matrix, self._stopping
        with np.errstate(over="ignore"):
            size = float(np.linalg.norm(np.sqrt(stop.r_weights) * g))
        if size <= floor:
            return np.zeros(len(g))
        l2 = self.l2 + DAMPING * self.is_free * metric
        system = NormalSystem(matrix.rows, matrix.weights, matrix.rest, l2, self.varies / metric)
        stop = stop._replace(reduction=max(stop.reduction, (floor / size) ** 2))
        return self._iterate(system, stop, g)

    def _iterate(self, system: NormalSystem, stop: StoppingRule, g: Array) -> Array:
        if not self.converged:
            return np.zeros(len(self.l2))
        most = self.allowance - self.steps
        x, image, steps, self.converged, greatest = conjugate_gradients(system, g, stop, most)
        self.steps += steps
        shares = system.diagonal * system.preconditioner  # the least bounds the spectrum
        least = float(shares.min(where=system.preconditioner > 0, initial=1.0))
        if least and not self.has_free:
            self.condition = max(self.condition or 1.0, float(greatest) / least)
        return x if image is None else image

    def fit(self, targets: Array) -> tuple[Solution, bool]:
        """The solution, and whether it is accurate."""
        parts, accurate = zip(*map(self._fit_one, targets), strict=True)
        W, b, reports, _ = zip(*parts, strict=True)
        report = worst(list(reports))._replace(method=max((r.method for r in reports), key=len))
        return Solution(np.hstack(W), np.hstack(b), report), all(accurate)

    def _fit_one(self, t: int) -> tuple[Solution, bool]:
        matrix = self.matrix
        y, y_norm = matrix.data.Y[:, t] - matrix.y_mean[t], matrix.y_norms[t]
        if not y_norm:
            report = Report(METHOD, iterations=0)
            return Solution(np.zeros((len(self.l2), 1)), matrix.y_mean[[t]], report), True
        # Columns that are dependent only up to rounding leave this much of any gradient.
        null = self.null_space if self.has_free else None
        floor = 4 * null.noise * y_norm if null and null.is_exact else 0.0
        self.steps, self.converged = 0, True
        if self.is_dual:
            w = self._iterate(*self._dual, y)
        else:
            w = self._inverse(matrix.gradient(y), floor, self.metric)
        first_steps = self.steps
        w, b, is_accurate = self._refined(t, w, floor)
        method = METHOD + "+refinement" * (self.steps > first_steps)
        is_accurate = is_accurate and (not null or null.is_exact)
        short = (
            null.shortest(w, self.units, PROMISED / 2 * y_norm) if null and is_accurate else None
        )
        if short is not None:
            w, b, method = short, b - (matrix.mean * (short - w)).sum(), method + SHORTEST
        report = Report(method, self.condition, iterations=self.steps)
        return Solution(w[:, None], b, report), is_accurate

    def _refined(self, t: int, w: Array, floor: float) -> tuple[Array, Array, bool]:
        """Coefficients, the intercept, and whether the true residual shows them to be accurate."""
        matrix, norms = self.matrix, self.matrix.norms
        b = matrix.y_mean[[t]] - (matrix.mean * w).sum()
        if not self.converged:
            return w, b, False
        latest = w.copy()

        def correction(G: Array) -> Array:
            enough = floor if self.has_free else PROMISED * np.linalg.norm(norms * latest)
            step = self._inverse(G[:, 0], float(enough), self.metric)
            latest[:] += step
            return step[:, None]

        assumed = 1 / EPS if self.has_free else max(self.condition or 1.0, LEAST_CONDITION)
        total = matrix.total if matrix.intercept else np.inf
        equations = NormalEquations(correction, self.l2, matrix.mean, total, norms, assumed)
        W, b, _, error = refine(matrix.data, np.array([t]), w[:, None], b, equations)
        # Where y is orthogonal to X, coefficients that fall towards 0 have no digits to keep.
        error *= min(1.0, np.linalg.norm(norms * W[:, 0]) / (EPS * matrix.y_norms[t]))
        return W[:, 0], b, self.converged and error < PROMISED / 2


def _outsized(ratios: Array, N: int) -> Array:
    """Columns, such as a raw price among dummies, that outweigh all but a few others together."""
    few = min(MAX_OUTSIZED_COLUMNS, len(ratios) // 2)
    return ratios > N + np.partition(ratios, -few)[:-few].sum()


def _solve_rotated(solver: _Solver, columns: Array, targets: Array) -> tuple[Solution, bool]:
    """With an orthonormal basis in place of some free columns that are nearly dependent."""
    from scipy import sparse

    data, intercept = solver.matrix.data, solver.matrix.intercept
    columns, Z, T, levels = orthonormal_basis(data, columns, intercept)
    others = np.delete(np.arange(data.D), columns)
    X = sparse.hstack([data.X[:, others], Z], format="csr")
    matrix = _Matrix(replace(data, X=X).loaded(), intercept)
    l2 = np.pad(solver.l2[others], (0, len(levels)))
    units = np.pad(solver.units[others], (0, len(levels)), constant_values=1)
    (V, b, report, _), accurate = _Solver(matrix, l2, units, solver.allowance).fit(targets)
    W, inner = np.empty((data.D, len(targets))), V[len(others) :]
    W[others], W[columns] = V[: len(others)], T @ inner
    method = "qr+" + report.method.removesuffix(SHORTEST)  # that norm was of other coefficients
    return Solution(W, b - levels @ inner, report._replace(method=method)), accurate


def solve(problem: Problem, l2: Penalty, steps: int) -> Solution:
    """Within `steps` for each target."""
    matrix = _Matrix(problem.data.loaded(), problem.intercept)
    problem.known["spreads"] = matrix.norms / matrix.total**0.5
    solver = _Solver(matrix, problem.penalties(l2), problem.units, steps)
    targets, weak = np.arange(problem.data.T), solver.nearly_dependent()
    solution, accurate = _solve_rotated(solver, weak, targets) if len(weak) else solver.fit(targets)
    if accurate:
        return solution
    reason = f"{steps:,} steps did not solve it"
    message = (
        f"This sparse problem is too large to factor, and {reason}. "
        "A larger l2, or standardize=True, would make it better conditioned."
    )
    unwrapped: Any = solution  # the facade makes a Fit of it
    raise Declined(reason, error=ConvergenceError(message, unwrapped))
