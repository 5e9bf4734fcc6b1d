"""Ridge in sample space: Cholesky on XXᵀ, bordered by the intercept and any free features."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from ..._data import arrays, moments
from ..._data.products import exact_times, ninther, sample_gram, times
from ..._engine.blas.compensated import exact_sum, two_sum
from ..._engine.lapack.limits import TINY, TINY_FLOAT32
from ..._problem import Penalty, Problem
from ..._typing import Array
from ..linalg import refine
from ..linalg.saddle_point import SaddlePoint, row_noise
from ..solution import EPS, Declined, Report, Solution, ill_conditioned

MAX_DUAL_CONDITION = 1e10  # rounding w costs eps·√condition, which refinement cannot recover


class DualSystem:
    """(X·diag(prior)·Xᵀ + diag(noise))·a + F·β = y on the rows of positive weight, factored.

    `relative` (D,) are the penalties up to a factor, and 0 for a free feature. At l2 = 0 the
    solution is the interpolant that is shortest in that metric.
    """

    def __init__(
        self, problem: Problem, l2: float, relative: Array, dtype: type = np.float64
    ) -> None:
        self.problem, self.data = problem, problem.data.loaded()
        self.rows, self.eps = problem.weighted, float(np.finfo(dtype).eps)
        least = np.min(relative, where=relative > 0, initial=np.inf)
        self.prior = np.divide(least, relative, out=np.zeros(len(relative)), where=relative > 0)
        self.noise = row_noise(l2 * least, self.data.row_weights[self.rows])
        K = self._gram(relative, least, dtype)
        self.largest = float(K.diagonal().max())
        smallest = float((K.diagonal() + self.noise).min())
        self.system = SaddlePoint.of(K, self.noise, self._border(relative))
        underflows = not self.largest > (TINY if dtype is np.float64 else TINY_FLOAT32)
        self.condition = np.inf if underflows else self.system.condition
        if self.condition < np.inf:
            # The factor is blind to the rows' sizes, but w = Xᵀa cancels when they differ.
            self.condition = max(
                self.condition, math.sqrt(self.condition * self.largest / smallest)
            )

    def _gram(self, relative: Array, least: float, dtype: type) -> Array:
        problem = self.problem
        # An ordinary shift leaves K one large eigenvalue, which float32 products could not afford.
        centred = problem.intercept and dtype is np.float32 and not arrays.is_sparse(self.data.X)
        self.shift = problem.shift
        if centred:
            self.shift = problem.columns.means[0].astype(dtype).astype(float)
        is_known = "gram" in problem.known and not centred
        if is_known and np.array_equal(relative, problem.penalties()):
            K = problem.gram[0][:, : self.data.N] * least
        else:
            K = sample_gram(self.data, self.shift, self.prior, dtype)
        if centred:  # this changes nothing where Σa = 0, and keeps K from being singular
            K += K.trace() / K.size
        return K if isinstance(self.rows, slice) else K[np.ix_(self.rows, self.rows)]

    def _border(self, relative: Array) -> Array:
        """F: the free columns that vary, which become `free`, and then the intercept's ones."""
        free = np.flatnonzero(relative == 0)
        F = arrays.dense(self.data.X[:, free])
        varies = F[self.rows].any(axis=0)
        if self.problem.intercept and len(free):
            varies = moments.column_moments(F, self.data.weights)[1] > 0
        self.free = free[varies]
        F = (F[:, varies] - self.shift[self.free])[self.rows]
        return np.hstack([F, np.ones((len(F), int(self.problem.intercept)))])

    def _solve(self, R: Array) -> tuple[Array, Array, Array]:
        """W, the intercepts for X − shift, and a, for values R on the rows of positive weight."""
        A, beta = self.system.solve(R)
        A = self.problem.on_all_rows(A)
        W = self.prior[:, None] * times(self.data.X.T, A, self.shift[:, None])
        W[self.free] = beta[: len(self.free)]
        return W, beta[len(self.free) :].sum(axis=0), A

    def _shifted(self, W: Array) -> Array:
        return np.einsum("j,j...->...", self.shift, W)

    def targets(self) -> tuple[Array, Array]:
        """Y on the rows of positive weight, less an offset (T,) that the intercept will absorb."""
        offset = ninther(self.data.Y, self.data.weights) * self.problem.intercept
        return self.data.Y[self.rows] - offset, offset

    def solution(self) -> Solution:
        Y, offset = self.targets()
        W, b, A = self._solve(Y)
        return Solution(W, offset + b - self._shifted(W), Report("cholesky", self.condition), A)

    def cancels(self, solution: Solution) -> bool:
        """Whether some y is so nearly orthogonal to X that w = Xᵀa loses promised digits."""
        W, _, _, A = solution
        assert A is not None
        inverse = np.divide(1, self.prior, out=np.zeros(len(W)), where=self.prior > 0)
        with np.errstate(all="ignore"):
            ratios = np.einsum("it,it->t", A, A) / np.einsum("j,jt,jt->t", inverse, W, W)
        growth = math.sqrt(self.condition * self.largest * float(np.fmax.reduce(ratios, initial=0)))
        return growth > max(10 * self.condition, refine.trusted_condition(self.data.eps))

    def _plain_corrections(self, W: Array, b: Array, A: Array) -> Iterator[float]:
        """For all the targets in place, at matrix-product speed."""
        level = b + self._shifted(W)
        while True:
            misfit = (self.data.Y - level - times(self.data.X, W, self.shift[None]))[self.rows]
            step, rise, change = self._solve(misfit - self.noise[:, None] * A[self.rows])
            W += step
            A += change
            level += rise
            b[:] = level - self._shifted(W)
            yield refine.relative_size(change, A, np.ones(len(A)))

    def _exact_corrections(self, y: Array, w: Array, b: Array, a: Array) -> Iterator[float]:
        """For one target in place, with a and the intercept b (1,) carried in double-double."""
        X, free = self.data.X, self.free
        intercept, norms = self.problem.intercept, self.problem.norms
        exact_a, exact_b = np.array([a, np.zeros_like(a)]), np.array([b.item(), 0.0])

        def move(step: Array, rise: float = 0.0) -> None:
            before = w.copy()
            w[:] += step
            exact_b[:] = two_sum(exact_b[0], exact_b[1] + rise - self._shifted(w - before))

        def follow_a() -> tuple[float, Array]:
            """Set w from a. Returns how far it moved, and Fᵀa, which should be 0."""
            total = math.fsum(exact_a.ravel())
            high, low = exact_times(X.T, exact_a)
            gradient = high - self.shift * total + low
            step = np.where((self.prior > 0) & (norms > 0), self.prior * gradient - w, 0.0)
            size = refine.relative_size(step[:, None], w[:, None], norms)
            move(step)
            return size, np.append(gradient[free], [total] * intercept)

        excess = follow_a()[1]
        while True:
            misfit = refine.residual(X, y, w, exact_b, None)[0].sum(axis=0)[self.rows]
            misfit -= self.noise * exact_a[0, self.rows]
            change, beta = (v[:, 0] for v in self.system.solve(misfit[:, None], excess[:, None]))
            change = self.problem.on_all_rows(change)
            exact_a[:] = exact_sum(exact_a, np.array([change, np.zeros_like(a)]))
            move(np.bincount(free, beta[: len(free)], len(w)), beta[len(free) :].sum())
            size, excess = follow_a()
            a[:], b[:] = exact_a.sum(axis=0), exact_b.sum()
            yield size

    def refined(self) -> Solution:
        data, is_float64 = self.data, self.eps == EPS
        plain = data.T > refine.MAX_EXACT_TARGETS or not is_float64
        doubtful = refine.needs_refining(self.condition, self.eps, None, data.eps)
        limit = min(refine.PLAIN_CONDITION if plain else MAX_DUAL_CONDITION, 1e-3 / self.eps)
        if doubtful and not self.condition <= limit:
            raise ill_conditioned(self.condition, is_float64)
        W, b, report, A = solution = self.solution()
        assert A is not None
        cancels = self.cancels(solution)
        if not (doubtful or cancels):
            return solution
        if plain and not cancels:
            rate, goal = 4 * self.condition * self.eps, 1e-13 if is_float64 else 1e-7
            outcomes = [refine.converge(self._plain_corrections, (W, b, A), rate, goal)]
        else:
            outcomes = [
                refine.converge(partial(self._exact_corrections, y), tuple(state), 1.0, 1e-11)
                for y, *state in zip(data.Y.T, W.T, b[:, None], A.T, strict=True)
            ]
        steps, error = np.max(outcomes, axis=0)
        if not error < (1e-10 if is_float64 else 1e-6):
            raise Declined(f"refinement stopped at an error of {error:.0e}")
        method = f"{'' if is_float64 else 'float32 '}cholesky+refinement"
        return Solution(W, b, report._replace(method=method, iterations=int(steps)), A)


def solve(problem: Problem, l2: Penalty, dtype: type = np.float64) -> Solution:
    factor, relative = (1.0, problem.penalties(l2)) if np.ndim(l2) else (l2, problem.penalties())
    if not (factor and relative.any()):  # the shortest interpolant is the limit of an even penalty
        factor, relative = 0.0, problem.units
    if np.count_nonzero(relative == 0) + problem.intercept > problem.data.N:
        raise Declined("there are more free features than rows")
    return DualSystem(problem, float(factor), relative, dtype).refined()


def kernel_coefficients(problem: Problem, solution: Solution, l2: Array) -> Array | None:
    """The dual coefficients (N, T) of a linear kernel, or None where K is singular."""
    if solution.dual_coef is not None:  # the solver's kernel has the least of the units as 1
        return solution.dual_coef * problem.units.min()
    if not np.all(l2):
        return None
    data = problem.data.loaded()
    residuals = data.Y - solution.intercept - times(data.X, solution.coef)
    return data.row_weights[:, None] * residuals / l2
