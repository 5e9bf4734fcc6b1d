"""Ridge in sample space, through XXᵀ."""

import math
from functools import cache

import numpy as np

from ..._data.arrays import dense, in_range, is_sparse
from ..._data.dataset import Dataset
from ..._data.memory import require_memory
from ..._data.moments import column_moments
from ..._data.products import exact_times, gram_of, ninther, times
from ..._data.scaling import column_norms, column_statistics, column_units
from ..._engine.blas.gemv import exact_sum, two_sum
from ..._engine.ridge.moments import TINY, TINY_FLOAT32
from ..._engine.runtime.views import Array
from ..linalg.refine import (
    EXACT_TARGETS,
    MOST_STEPS,
    PLAIN_CONDITION,
    float32_pays,
    needs_refining,
    relative_size,
    residual,
    trusted_condition,
)
from ..linalg.saddle_point import SaddlePoint, row_noise
from ..solution import EPS, Report, Solution, by_penalty
from .qr import solve_orthogonal

WORST_CONDITION = 1e10  # rounding w costs eps·√condition, which refinement cannot recover


def sample_gram(data: Dataset, shift: Array, prior: Array, dtype: type = np.float64) -> Array:
    """The lower triangle of (X − shift)·diag(prior)·(X − shift)ᵀ."""
    require_memory(
        8.0 * data.N**2,
        f"The dual route, with {data.N:,} rows,",
        "Use fewer rows, or the primal route if there are fewer features.",
    )
    K = gram_of(data.X, shift=shift[None], weights=prior[None], dtype=dtype)
    if not np.isfinite(K.diagonal()).all() or not in_range(data.Y):
        data.check_values()
    return K


class DualSystem:
    """The bordered system for one vector of penalties, on the rows of positive weight."""

    def __init__(
        self,
        data: Dataset,
        l2: Array,
        units: Array,
        intercept: bool,
        dtype: type,
        known: Array | None = None,
    ) -> None:
        """`known` is this system's K, if it has been made before."""
        X = data.X
        self.data = data
        self.intercept = intercept
        self.eps = float(np.finfo(dtype).eps)
        self.shift = ninther(X, data.weights) if intercept else np.zeros(data.D)
        # A typical row leaves K one large eigenvalue, which float32 products could not afford.
        centred = intercept and dtype is np.float32 and not is_sparse(X)
        if centred:
            self.shift = column_statistics(data)[1][0].astype(dtype).astype(np.float64)
        # With no penalty at all, the shortest interpolant is the limit of an even one.
        relative = l2 if l2.any() else units
        self.free = np.flatnonzero(relative == 0)
        least = np.min(relative, where=relative > 0, initial=np.inf)
        self.prior = np.divide(least, relative, out=np.zeros(data.D), where=relative > 0)
        K = sample_gram(data, self.shift, self.prior, dtype) if known is None else known.copy()
        if centred:  # this changes nothing where Σa = 0, and keeps K from being singular
            K += K.trace() / K.size
        self.rows: slice | Array = slice(None)
        self.noise = np.full(data.N, least if l2.any() else 0.0)
        if data.weights is not None:
            if not data.weights.all():
                self.rows = np.flatnonzero(data.weights)
                K = K[np.ix_(self.rows, self.rows)]
            self.noise = row_noise(self.noise[self.rows], data.weights[self.rows])
        F = dense(X[:, self.free])
        if intercept and F.size:  # the intercept stands for any that are constant up to rounding
            F = np.where(column_moments(F, data.weights)[1] == 0, self.shift[self.free], F)
        F = (F - self.shift[self.free])[self.rows]
        self.free = self.free[F.any(axis=0)]
        F = F[:, F.any(axis=0)]
        self.largest = largest = float(K.diagonal().max())
        smallest = float((K.diagonal() + self.noise).min())
        underflows = not largest > (TINY if dtype is np.float64 else TINY_FLOAT32)
        self.system = SaddlePoint.of(
            K, self.noise, np.hstack([F, np.ones((len(K), int(intercept)))])
        )
        self.condition = np.inf if underflows else self.system.condition
        if self.condition < np.inf:
            # The factor is blind to the rows' sizes, but w = Xᵀa cancels when they differ.
            self.condition = max(self.condition, math.sqrt(self.condition * largest / smallest))

    def _spread(self, A: Array) -> Array:
        """Values for the rows of positive weight, among zeros for the rest."""
        full = np.zeros((self.data.N, *A.shape[1:]))
        full[self.rows] = A
        return full

    def _solve(self, R: Array) -> tuple[Array, Array, Array]:
        """W, the intercepts for X − shift, and a, for values on the rows of positive weight."""
        A, beta = self.system.solve(R)
        A = self._spread(A)
        W = self.prior[:, None] * times(self.data.X.T, A, self.shift[:, None])
        W[self.free] = beta[: len(self.free)]
        return W, beta[len(self.free) :].sum(axis=0), A

    def solution(self) -> Solution:
        level = ninther(self.data.Y, self.data.weights) * self.intercept
        W, rise, A = self._solve(self.data.Y[self.rows] - level)
        b = level + rise - np.einsum("j,jt->t", self.shift, W)
        return Solution(W, b, Report("cholesky", self.condition), A)

    def magnification(self, solution: Solution) -> float:
        """The factor by which rounding grows in w = Xᵀa, if y is nearly orthogonal to X."""
        W, _, _, A = solution
        assert A is not None
        inverse = np.divide(1, self.prior, out=np.zeros(len(W)), where=self.prior > 0)
        with np.errstate(all="ignore"):
            ratios = np.einsum("it,it->t", A, A) / np.einsum("j,jt,jt->t", inverse, W, W)
        return math.sqrt(self.condition * self.largest * float(np.fmax.reduce(ratios, initial=0)))

    def refine_together(self, solution: Solution) -> tuple[int, float]:
        """Improve all targets in place, at matrix-product speed. Returns steps and error."""
        W, b, _, A = solution
        X = self.data.X
        rows = self.rows
        assert A is not None
        level = b + np.einsum("j,jt->t", self.shift, W)
        rate = 4 * self.condition * self.eps
        steps, error = 0, np.inf
        while steps < MOST_STEPS and not error < (1e-13 if self.eps == EPS else 1e-7):
            misfit = (self.data.Y - level - times(X, W, self.shift[None]))[rows]
            step, rise, change = self._solve(misfit - self.noise[:, None] * A[rows])
            W += step
            A += change
            level = level + rise
            error = rate * relative_size(change, A, np.ones(len(A)))
            steps += 1
        b[:] = level - np.einsum("j,jt->t", self.shift, W)
        return steps, error

    def refine_each(self, solution: Solution, norms: Array) -> tuple[int, float]:
        """The same, one target at a time in double-double."""
        W, b, _, A = solution
        Y = self.data.Y
        most = 0
        worst = 0.0
        assert A is not None
        for t in range(len(b)):
            b[t], steps, error = self._refine(Y[:, t], W[:, t], b[t], A[:, t], norms)
            most = max(most, steps)
            worst = max(worst, error)
        return most, worst

    def _refine(
        self, y: Array, w: Array, intercept: float, a: Array, norms: Array
    ) -> tuple[float, int, float]:
        """Improve one target's w in place, carrying a in double-double. Returns b, steps, error."""
        X = self.data.X
        free = self.free
        exact_a = np.array([a, np.zeros_like(a)])
        b = np.array([intercept, 0.0])
        for steps in range(MOST_STEPS):
            total = math.fsum(exact_a.ravel())
            high, low = exact_times(X.T, exact_a)
            pull = high - self.shift * total + low
            step = np.where((self.prior > 0) & (norms > 0), self.prior * pull - w, 0.0)
            size = relative_size(step[:, None], w[:, None], norms)
            b = self._move(w, b, step, 0.0)
            if steps and size < 1e-11:
                break
            misfit = residual(X, y, w, b, None)[0].sum(axis=0)[self.rows]
            misfit -= self.noise * exact_a[0, self.rows]
            excess = np.append(pull[free], [total] * self.intercept)
            change, beta = (v[:, 0] for v in self.system.solve(misfit[:, None], excess[:, None]))
            exact_a = exact_sum(exact_a, np.array([self._spread(change), np.zeros_like(a)]))
            step[:] = 0
            step[free] = beta[: len(free)]
            b = self._move(w, b, step, beta[-1] if self.intercept else 0.0)
        a[:] = exact_a.sum(axis=0)
        return b.sum(), steps, size

    def _move(self, w: Array, b: Array, step: Array, rise: float) -> Array:
        """Step w in place, and return the intercept that keeps pace with it."""
        before = w.copy()
        w += step
        return np.array(two_sum(b[0], b[1] + rise - np.einsum("j,j", self.shift, w - before)))


def solve_dual(
    data: Dataset, l2: Array, intercept: bool, standardize: bool, known: Array | None = None
) -> Solution:
    """`l2` broadcasts against (D, T). With one l2 for all features, w = Xᵀa."""
    data = data.loaded()
    units = column_units(data) if standardize else np.ones(data.D)
    measure = cache(lambda: column_norms(data, intercept))

    def solve(penalties: Array, targets: slice | Array) -> Solution:
        some = data.with_targets(targets)
        scaled = penalties * units
        if np.count_nonzero(scaled == 0) in range(data.N + 1 - intercept, data.D):
            return solve_orthogonal(some, scaled, units, intercept)
        K = known if scaled.any() else None
        rough = data.eps > EPS and K is None and float32_pays(some.T, data.D, data.N)
        for dtype in [np.float32, np.float64] if rough else [np.float64]:
            dual = DualSystem(some, scaled, units, intercept, dtype, K)
            plain = some.T > EXACT_TARGETS or dtype is np.float32
            refines = needs_refining(dual.condition, dual.eps, None, data.eps)
            limit = min(PLAIN_CONDITION if plain else WORST_CONDITION, 1e-3 / dual.eps)
            if refines and dual.condition > limit:
                continue
            solution = dual.solution()
            magnified = dual.magnification(solution)
            cancels = magnified > max(10 * dual.condition, trusted_condition(data.eps))
            if not (refines or cancels):
                return solution
            if plain and not cancels:
                steps, error = dual.refine_together(solution)
            else:
                steps, error = dual.refine_each(solution, measure())
            if error < (1e-10 if dual.eps == EPS else 1e-6):
                report = Report("cholesky+refinement", dual.condition, iterations=steps)
                return solution._replace(report=report)
        return solve_orthogonal(some, scaled, units, intercept)

    return by_penalty(l2, solve)
