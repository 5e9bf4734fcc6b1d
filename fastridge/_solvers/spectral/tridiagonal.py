"""The quick reduction, by Householder reflections, for a problem that is well conditioned.

Each penalty then costs a tridiagonal solve (Eldén, 1977). Anything else gets a spectrum, which can
tell rounding error from signal in each direction.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..._data.dataset import Dataset
from ..._data.products import times
from ..._engine.blas.centring import NO_WEIGHTS
from ..._engine.blas.gemm import ZERO
from ..._engine.lapack import band, shifted
from ..._engine.lapack.tridiagonal import reduce
from ..._engine.ridge import holdout
from ..._problem import Problem
from ..._typing import Array
from ..solution import Declined
from .reduction import ABOVE_FLOOR, SEARCH_CONDITION, EvidenceForm, Reduction

ROTATED_FROM = 25  # the rank from which rotating test rows can cost less than rotating solutions


@dataclass
class Tridiagonal(Reduction):
    """A model predicts y_mean + (x − x_mean)·w. In sample space, x is a row of K."""

    band: Array
    reflections: Array
    means: Array  # x_mean, then y_mean
    in_samples: bool
    count: int  # of the variables that are not left out
    rank: int
    least: float  # or 0, if that is rounding error
    resolved: float
    greatest: float
    floor: float
    yy: Array | None = None  # (T,) the squares of Y, in feature space

    method = "tridiagonal"

    @property
    def T(self) -> int:
        return len(self.band) - band.SIDES

    def span(self) -> tuple[float, float]:
        return self.least, self.greatest

    def resolved_span(self) -> tuple[float, float]:
        return self.resolved, self.greatest

    def lowest_useful(self) -> float:
        return ABOVE_FLOOR * self.floor * self.in_samples

    def serves(self, least_l2: float | None, limit: float) -> bool:
        return band.serves(self.least + (least_l2 or 0.0), self.greatest, self.floor, limit)

    def _by_column(self, l2s: Array) -> Array:
        """A penalty for each pair of a step and a target, from (K,) or (K, T)."""
        return l2s.ravel() if l2s.size == len(l2s) * self.T else l2s.ravel().repeat(self.T)

    def _solutions(self, l2s: Array, sign: float = 1.0) -> Array:
        """(width + 1, K·T): sign·w above the intercept."""
        return shifted.solutions(
            self.band, self.reflections, self.means, self._by_column(l2s), sign
        )

    def _directions(self, of_training: bool = False) -> Array:
        """(width, rank): what turns x − x_mean into the form's coordinates.

        With `of_training`, in sample space, the training rows' own coordinates.
        """
        return shifted.directions(self.band, self.reflections, self.means, self.rank, of_training)

    def _in_coordinates(self, l2s: Array, sign: float) -> Array:
        """(K·T, rank): sign·w in those coordinates."""
        return shifted.tables(self.band, self.rank, self._by_column(l2s), sign, False)

    def coefficients(self, l2s: Array) -> tuple[Array, Array]:
        table = self._solutions(l2s).reshape(-1, len(l2s), self.T)
        return table[:-1], table[-1]

    def evidence_form(self) -> EvidenceForm:
        table = self.band[band.DIAGONAL : band.SIDES + 1, : self.rank]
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
        return terms._replace(U=U, u_shift=ZERO)

    def leave_one_out_filters(self, l2s: Array) -> holdout.Tables:
        sign, r = 1.0 if self.in_samples else -1.0, self.rank
        table = shifted.tables(self.band, r, self._by_column(l2s), sign, True)
        return holdout.Tables(table[:, :r], table[:: self.T, r : 2 * r], table[:: self.T, 2 * r :])

    def coordinates(self, rows: Any) -> Any:
        """The rows themselves: it mostly costs less to rotate the solutions."""
        return rows

    def terms(self, U: Array, block: Dataset) -> holdout.Terms:
        shifts = self.means[None, : -self.T], self.means[None, -self.T :]
        return holdout.Terms(U, block.Y, holdout.NONE, np.empty(0), block.row_weights, *shifts)

    def squared_errors(self, terms: holdout.Terms, l2s: Array, pooled: bool) -> Array:
        if len(l2s) * self.T > 2 * (self.rank + len(terms.U)) and self.rank >= ROTATED_FROM:
            U = times(terms.U, self._directions(), terms.u_shift)
            terms, W = terms._replace(U=U, u_shift=ZERO), self._in_coordinates(l2s, -1.0)
        else:
            W = self._solutions(l2s, -1.0)[:-1].T
        return holdout.error_sums(terms, holdout.Tables(W), pooled)[0][..., 0]

    def predictor(self, l2: Array) -> Callable[[Array], Array]:
        W = self._solutions(l2[None])[:-1]
        return lambda U: times(U, W, self.means[None, : -self.T]) + self.means[-self.T :]


def reduced(
    M: Array, B: Array, weights: Array, kind: int, precise: bool, means: Array
) -> Tridiagonal:
    table, reflections = reduce(M, B, weights, kind, band.PRECISE if precise else band.ROUGH, means)
    count, _, rank, *span = table[band.FACTS, : band.FACT_COUNT].tolist()
    if not rank:
        raise Declined("nothing varies, or a value is out of range")
    return Tridiagonal(
        table, reflections, means, kind != band.FEATURES, int(count), int(rank), *span
    )


def in_features(problem: Problem, least_l2: float | None, limit: float) -> Tridiagonal:
    """Within a condition of `limit` for l2 ≥ `least_l2`, which is None before the grid is made."""
    m, is_even = problem.products, problem.penalty_factor is None and not problem.standardize
    prior = NO_WEIGHTS if is_even else 1 / problem.penalties()
    form = reduced(m.xx, m.xy, prior, band.FEATURES, least_l2 is None, m.means[0])
    form.yy = m.yy
    if form.count < len(m.xx):
        problem.moments.check_no_underflow(problem.penalties(least_l2 or 0.0))
    if not form.serves(least_l2, limit):
        raise Declined(f"the condition is above {limit:.0e}")
    return form


def in_samples(problem: Problem, least_l2: float | None, limit: float) -> Tridiagonal:
    """The same for a square kernel matrix. Rows of weight 0 are left out."""
    data, kind = problem.data.loaded(), band.CENTRED_SAMPLES if problem.intercept else band.SAMPLES
    weights = NO_WEIGHTS if data.weights is None else data.weights
    means = np.zeros(data.N + data.T)
    form = reduced(problem.gram[0], data.Y, weights, kind, least_l2 is None, means)
    limit = limit if problem.is_linear else SEARCH_CONDITION
    # Where a kernel's eigenvalues run on into its rounding, a spectrum knows no more than this.
    has_no_gap = form.least > 0 or form.resolved < form.lowest_useful()
    if form.serves(least_l2, limit) or (least_l2 is None and has_no_gap and not problem.is_linear):
        return form
    raise Declined(f"the condition is above {limit:.0e}")
