"""Ridge in feature space: Cholesky on the normal equations, refined as their condition demands."""

from contextlib import suppress

import numpy as np

from ..._data.moments import moments_of, or_one
from ..._engine.blas.syrk import gram
from ..._engine.ridge.moments import CONSTANT_SPREAD
from ..._engine.runtime.views import diagonal_index, empty_triangle, fill_triangle
from ..._problem import Penalty, Problem
from ..._typing import Array
from ..linalg.cholesky import Factor
from ..linalg.refine import (
    MAX_EXACT_TARGETS,
    PLAIN_CONDITION,
    NormalEquations,
    needs_refining,
    refine,
)
from ..solution import EPS, Declined, Report, Solution, ill_conditioned
from .reorthogonalised import ReorthogonalisedSystem

MAX_PRIMAL_CONDITION, MAX_FLOAT32_CONDITION = 1e13, 1e6  # beyond these, refinement may not converge
SIX_DIGITS = 1e9  # the condition that leaves them, with a few roundings to spare
REFINED_ERROR = 1e-11
IN_PLACE_FROM = 500  # columns; with fewer, the moments are kept for whatever follows
FLOAT32_FACTOR_FROM = 1200  # columns, whose products were taken in float32


class PrimalSystem:
    """XᵀX + diag(penalties), factored. A free column of zeros gets a coefficient of 0."""

    def __init__(self, problem: Problem, l2: Penalty, overwrite: bool = False) -> None:
        self.problem, self.m, self.has_moments = problem, problem.products, not overwrite
        self.penalties = problem.penalties(l2)
        problem.moments.check_no_underflow(self.penalties)
        self.squares = self.m.xx.diagonal().copy()
        self.diagonal = diagonal = or_one(self.squares + self.penalties)
        if self.m.eps > EPS and len(diagonal) >= FLOAT32_FACTOR_FROM and diagonal.max() < 1e30:
            A = fill_triangle(empty_triangle(len(diagonal), np.float32), self.m.xx)
        else:
            A = self.m.xx if overwrite else self.m.xx.copy()
        A[diagonal_index(A)] = diagonal
        self.factor = Factor.of(A)
        self.condition = self.factor.condition

    def solution(self) -> Solution:
        m, W = self.m, self.factor.solve(self.m.xy)
        rank = None if self.penalties.any() else int(np.count_nonzero(self.squares))
        b = m.y_mean - np.einsum("j,jt->t", m.x_mean, W)
        return Solution(W, b, Report("cholesky", self.condition, rank))

    def check_resolved(self) -> None:
        """Decline unless refinement will converge, and columns differ by more than X's rounding."""
        m, is_float64 = self.m, self.m.eps == EPS
        if not self.condition <= (MAX_PRIMAL_CONDITION if is_float64 else MAX_FLOAT32_CONDITION):
            raise ill_conditioned(self.condition, is_float64)
        rounding = m.total * np.max(
            (CONSTANT_SPREAD * m.x_mean * (self.squares > 0)) ** 2 / self.diagonal
        )
        if self.condition * rounding > 1e-2:
            raise Declined("columns are dependent up to the rounding of their offsets")

    def doubts(self, W: Array) -> tuple[Array, Array]:
        """Which targets need refining, and which are so nearly orthogonal to X that Xᵀy cancels."""
        data, m = self.problem.features, self.m
        error = self.factor.inverse_norm * np.sqrt(m.yy * (self.squares / self.diagonal).max())
        with np.errstate(all="ignore"):
            magnified = error / np.sqrt(np.einsum("j,jt,jt->t", self.diagonal, W, W))
        cancels = needs_refining(magnified, EPS, data.features, data.eps)
        cancels &= magnified > self.condition
        return cancels | needs_refining(self.condition, m.eps, data.features, data.eps), cancels

    def refined(self) -> Solution:
        self.check_resolved()
        solution = self.solution()
        doubtful, cancels = self.doubts(solution.coef)
        if not doubtful.any():
            return solution
        # Refinement by matrix products, where it serves, can cost less than a second factor.
        is_cheap = self.problem.count * doubtful.sum() < len(self.diagonal) ** 2
        costly = cancels if is_cheap and self.condition < PLAIN_CONDITION else doubtful
        if np.count_nonzero(costly) > MAX_EXACT_TARGETS and self.has_moments:
            with suppress(Declined):  # one pass for each weak column, and not some for each target
                return _reorthogonalised(self.problem, self.penalties, may_be_singular=False)
        return _refined(self.problem, self, solution, doubtful, cancels)

    def inverse(self, G: Array) -> Array:
        return self.factor.solve(G)


def _refined(
    problem: Problem,
    system: PrimalSystem | ReorthogonalisedSystem,
    start: Solution,
    doubtful: Array,
    cancels: Array,
) -> Solution:
    data, m, (W, b, report, _), most = problem.features, problem.products, start, 0
    centring = m.x_mean, m.total if problem.intercept else np.inf
    sizes = np.sqrt(system.squares), system.condition, m.eps
    equations = NormalEquations(system.inverse, system.penalties, *centring, *sizes)
    for exact in set(cancels[doubtful].tolist()):
        t = np.flatnonzero(doubtful & (cancels == exact))
        W[:, t], b[t], steps, error = refine(data, t, W[:, t], b[t], equations, exact)
        if not error <= (REFINED_ERROR if data.eps == EPS else 1e-6):
            raise Declined(f"refinement stopped at an error of {error:.0e}")
        most = max(most, steps)
    method = f"{'' if equations.eps == EPS else 'float32 '}{report.method}+refinement"
    return Solution(W, b, report._replace(method=method, iterations=most))


def _reorthogonalised(problem: Problem, penalties: Array, may_be_singular: bool) -> Solution:
    system, m = ReorthogonalisedSystem(problem, penalties, may_be_singular), problem.products
    W, roundings = system.solution()
    report = Report("cholesky qr", system.condition, system.rank)
    solution = Solution(W, m.y_mean - np.einsum("j,jt->t", m.x_mean, W), report)
    data = problem.features
    if (doubtful := needs_refining(roundings, EPS, data.features, data.eps)).any():
        solution = _refined(problem, system, solution, doubtful, roundings > system.condition)
    method = solution.report.method + ", minimum norm" * bool(system.null.size)
    return solution._replace(report=solution.report._replace(method=method))


def solve_reorthogonalised(problem: Problem, l2: Penalty) -> Solution:
    """For dependent columns, or those that squaring has lost."""
    penalties = problem.penalties(l2)
    problem.moments.check_no_underflow(penalties)
    return _reorthogonalised(problem, penalties, may_be_singular=True)


def solve(problem: Problem, l2: Penalty) -> Solution:
    data = problem.features
    if "moments" in problem.known or data.D < IN_PLACE_FROM or data.T > MAX_EXACT_TARGETS:
        return PrimalSystem(problem, l2).refined()
    return _solve_in_place(problem, l2, np.float64)


def _solve_in_place(problem: Problem, l2: Penalty, dtype: type) -> Solution:
    """The moments are not kept, which spares a copy of XᵀX."""
    own = problem.with_moments(moments_of(problem.features, dtype))
    problem.known["spreads"] = own.spreads
    return PrimalSystem(own, l2, overwrite=True).refined()


def solve_float32(problem: Problem, l2: Penalty) -> Solution:
    """With products in float32, at twice the speed. Refinement restores the digits."""
    data = problem.data
    if data.eps == EPS:
        _check_sample(data.X)
    return _solve_in_place(problem, l2, np.float32)


def _check_sample(X: Array) -> None:
    """A look at some rows spares most of the problems that float32 would fail on."""
    sample = np.asarray(X[:: max(len(X) // 256, 1)][:256], np.float64)
    with np.errstate(all="ignore"):
        if not (np.abs(sample[0]) < 10 * np.ptp(sample[::4], axis=0)).all():
            raise Declined("a column's offset is too large for float32")
        corner = gram(sample[:, :64].T, shift=sample[:, :64].mean(axis=0)[:, None])
    if not Factor.of(corner).condition < MAX_FLOAT32_CONDITION / 100:
        raise Declined("a sample of the rows is too ill-conditioned for float32")


def solve_without_rows(problem: Problem, l2: Penalty) -> Solution:
    """From the moments alone, with nothing to refine against."""
    system = PrimalSystem(problem, l2)
    if system.condition > SIX_DIGITS:
        raise np.linalg.LinAlgError(
            f"The moments have a condition of {system.condition:.0e}, so fewer than 6 digits "
            "would be right. Raise l2, drop dependent columns, or give solve the rows."
        )
    return system.solution()
