"""The quick reduction, by Householder reflections, for a problem that is well conditioned.

Each penalty then costs a tridiagonal solve. Anything else gets a spectrum, which can tell
rounding error from signal in each direction.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..._data.dataset import Dataset
from ..._data.products import times
from ..._engine.blas import centring, gemm
from ..._engine.lapack import ptsv
from ..._engine.lapack.sturm import SpectralBounds
from ..._engine.lapack.tridiagonal import Form, reduce
from ..._engine.ridge import holdout
from ..._problem import Problem
from ..._typing import Array
from ..solution import Declined
from .reduction import ABOVE_FLOOR, SEARCH_CONDITION, EvidenceForm, Reduction

ROTATED_FROM = 25  # the rank from which rotating test rows can cost less than rotating solutions
GRID_RTOL, REPORT_RTOL = 1e-10, 0.05  # of the spectral bounds, by what they are needed for


@dataclass
class Tridiagonal(Reduction):
    """A model predicts y_mean + (x − x_mean)·w. In sample space, x is a row of K."""

    form: Form
    bounds: SpectralBounds
    in_samples: bool
    yy: Array | None = None  # (T,) the squares of Y, in feature space

    method = "tridiagonal"

    @property
    def T(self) -> int:
        return len(self.form.rhs)

    @property
    def rank(self) -> int:
        return len(self.form.diagonal)

    def span(self) -> tuple[float, float]:
        return self.bounds.least, self.bounds.greatest

    def resolved_span(self) -> tuple[float, float]:
        return self.bounds.resolved, self.bounds.greatest

    def lowest_useful(self) -> float:
        return ABOVE_FLOOR * self.bounds.floor * self.in_samples

    def serves(self, least_l2: float | None, limit: float) -> bool:
        return self.bounds.is_conditioned(least_l2 or 0.0, limit)

    def _by_column(self, l2s: Array) -> Array:
        """A penalty for each pair of a step and a target, from (K,) or (K, T)."""
        return l2s.ravel() if l2s.size == len(l2s) * self.T else l2s.ravel().repeat(self.T)

    def _solutions(self, l2s: Array, sign: float = 1.0) -> tuple[Array, Array]:
        """sign·w as (width, K·T), and the intercepts (K·T,)."""
        return ptsv.coefficients(self.form, self._by_column(l2s), sign)

    def _directions(self, of_training: bool = False) -> Array:
        """(width, rank): what turns x − x_mean into the form's coordinates.

        With `of_training`, in sample space, the training rows' own coordinates.
        """
        return ptsv.basis(self.form, of_training)

    def _in_coordinates(self, l2s: Array, sign: float) -> Array:
        """(K·T, rank): sign·w in those coordinates."""
        return ptsv.solve(self.form, self._by_column(l2s), sign).solutions

    def coefficients(self, l2s: Array) -> tuple[Array, Array]:
        W, b = self._solutions(l2s)
        return W.reshape(-1, len(l2s), self.T), b.reshape(-1, self.T)

    def evidence_form(self) -> EvidenceForm:
        table = np.array([self.form.diagonal, self.form.off_diagonal, self.form.rhs[0]])
        if self.yy is None:
            return EvidenceForm(table, 0.0, False, float(table[2] @ table[2]))
        yy, least_squares = self.yy.item(), self._in_coordinates(np.zeros(1), 1.0)[0]
        if not 1e-140 < yy < 1e140:
            raise Declined("the squares of y are out of its range")
        if not yy - least_squares @ table[2] > yy / SEARCH_CONDITION:
            raise Declined("the moments have lost the residual to rounding", np.inf)
        return EvidenceForm(table, yy, True, yy)

    def training_terms(self, block: Dataset, start: int) -> holdout.Terms:
        terms, U = self.terms(block.X, block), self._directions(self.in_samples)
        U = U[start : start + block.N] if self.in_samples else times(block.X, U, terms.u_shift)
        return terms._replace(U=U, u_shift=gemm.ZERO)

    def leave_one_out_filters(self, l2s: Array) -> holdout.Tables:
        sign = 1.0 if self.in_samples else -1.0
        solutions, F, L = ptsv.solve(self.form, self._by_column(l2s), sign, keep_factors=True)
        return holdout.Tables(solutions, F[:: self.T], L[:: self.T])

    def coordinates(self, rows: Any) -> Any:
        """The rows themselves: it mostly costs less to rotate the solutions."""
        return rows

    def terms(self, U: Array, block: Dataset) -> holdout.Terms:
        shifts = self.form.means[None, : -self.T], self.form.means[None, -self.T :]
        return holdout.Terms(U, block.Y, holdout.NONE, np.empty(0), block.row_weights, *shifts)

    def squared_errors(self, terms: holdout.Terms, l2s: Array, pooled: bool) -> Array:
        if len(l2s) * self.T > 2 * (self.rank + len(terms.U)) and self.rank >= ROTATED_FROM:
            U = times(terms.U, self._directions(), terms.u_shift)
            terms, W = terms._replace(U=U, u_shift=gemm.ZERO), self._in_coordinates(l2s, -1.0)
        else:
            W = self._solutions(l2s, -1.0)[0].T
        return holdout.error_sums(terms, holdout.Tables(W), pooled)[0][..., 0]

    def predictor(self, l2: Array) -> Callable[[Array], Array]:
        W, means = self._solutions(l2[None])[0], self.form.means
        return lambda U: times(U, W, means[None, : -self.T]) + means[-self.T :]


def reduced(
    M: Array, B: Array, weights: Array, means: Array | None, border: bool, precise: bool
) -> Tridiagonal:
    """As the engine's `reduce`. A grid of penalties needs `precise` bounds."""
    found = reduce(M, B, weights, means, border, GRID_RTOL if precise else REPORT_RTOL)
    if found is None:
        raise Declined("nothing varies, or a value is out of range")
    return Tridiagonal(*found, in_samples=means is None)


def in_features(problem: Problem, least_l2: float | None, limit: float) -> Tridiagonal:
    """Within a condition of `limit` for l2 ≥ `least_l2`, which is None before the grid is made."""
    m, is_even = problem.products, problem.penalty_factor is None and not problem.standardize
    prior = centring.NO_WEIGHTS if is_even else 1 / problem.penalties()
    form = reduced(m.xx, m.xy, prior, m.means[0], False, least_l2 is None)
    form.yy = m.yy
    if form.rank < len(m.xx):
        problem.moments.check_no_underflow(problem.penalties(least_l2 or 0.0))
    if not form.serves(least_l2, limit):
        raise Declined(f"the condition is above {limit:.0e}", limit)
    return form


def in_samples(problem: Problem, least_l2: float | None, limit: float) -> Tridiagonal:
    """The same for a square kernel matrix. Rows of weight 0 are left out."""
    data = problem.data.loaded()
    weights = centring.NO_WEIGHTS if data.weights is None else data.weights
    form = reduced(problem.gram[0], data.Y, weights, None, problem.intercept, least_l2 is None)
    limit = limit if problem.is_linear else SEARCH_CONDITION
    # With no gap between a kernel's eigenvalues and its rounding, eigh is no more accurate.
    has_no_gap = form.bounds.least > 0 or form.bounds.resolved < form.lowest_useful()
    if form.serves(least_l2, limit) or (least_l2 is None and has_no_gap and not problem.is_linear):
        return form
    raise Declined(f"the condition is above {limit:.0e}")
