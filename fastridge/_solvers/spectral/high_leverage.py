"""Leave-one-out where some leverages are so near 1 that subtracting them from 1 loses the answer.

Sums can run over what the penalty keeps, from 1 and y, or over what it loses, from least squares.
The second form cancels nothing, but is only as accurate as least squares is. Each penalty gets the
form that suits it. A row for which rounding would still show is left out and refitted.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from ..._data import arrays, scaling
from ..._data.dataset import Dataset
from ..._data.products import linear_values, times
from ..._engine.ridge import holdout
from ..._problem import Problem
from ..._typing import Array
from ..linalg.reduced import OUTLIER_RATIO
from ..solution import EPS, Declined, Solution
from .eigen import FeatureSpectrum
from .leave_one_out import LEAST_DIVISOR, LeaveOneOut, error_sums, errors_at
from .reduction import SEARCH_CONDITION
from .scoring import Replayed

CONDITION = 1e4  # the most that such rows can bear from the moments
UNRESOLVED = 1e-13  # a row is refitted if rounding could make up this share of its 1 − leverage
MIN_REFITS, REFIT_FLOPS = 16, 1e8  # the worst rows are refitted: so many, or all that this buys


class _Recomputed(NamedTuple):
    """The rows of high leverage, and their terms for least squares."""

    rows: Array
    U: Array
    R: Array
    d: Array
    unresolved: Array  # those of `rows` for which even these cannot be trusted


class HighLeverage(LeaveOneOut):
    def __init__(
        self,
        problem: Problem,
        spectrum_of: Callable[[Problem, float], FeatureSpectrum],
        refit: Callable[[Problem, Array], Solution],
        share: float = 0.0,
    ) -> None:
        """`spectrum_of` reduces a problem in feature space, within a limit on the condition.

        `refit` solves one at penalties (1, T). Directions below `share` of the greatest eigenvalue
        are left out.
        """
        self.spectrum = spectrum_of(problem, CONDITION).resolved(share)
        super().__init__(problem, self.spectrum)
        self.noise = self.spectrum.noise
        recomputed = self._recompute()
        self.lost_terms = Replayed(partial(self._from_least_squares, recomputed), self.keeps)
        outliers = np.array(list(self.spectrum.outliers), int)
        dominant = _dominant(self.data, recomputed.rows, outliers)
        doubted = np.concatenate([dominant, outliers, recomputed.unresolved])
        self.refitted = np.intersect1d(doubted, recomputed.rows)
        self.refit, self.refits = refit, []
        for row in self.refitted.tolist():
            others, test = spectrum_of(self._without(row), SEARCH_CONDITION), self._row(row)
            self.refits.append((others, others.terms(others.coordinates(test.X), test)))

    def _without(self, row: int) -> Problem:
        weights = self.problem.data.row_weights.copy()
        weights[self.problem.rows[row]] = 0
        return self.problem.with_weights(weights, rescale=False)

    def _row(self, row: int) -> Dataset:
        return self.data.take(slice(row, row + 1)).loaded()

    def _leverage(self, U: Array, weights: Array) -> Array:
        return weights * (np.einsum("ij,ij->i", U, U) + self.share)

    def _unexplained(self, terms: holdout.Terms) -> tuple[Array, Array]:
        """Least squares' residuals, and 1 − leverage."""
        return terms.R - times(terms.U, terms.C.T), 1 - self._leverage(terms.U, terms.weights)

    def _reorthogonalised(self, U: Array) -> tuple[Array, Array]:
        """Some rows' coordinates (n, r) and intercepts (n,), after one step of reorthogonalisation.

        A row that outweighs the rest has tiny coordinates, which rounding would swamp.
        """
        projected, sums = np.zeros(U.T.shape), np.zeros(len(U))
        for terms in self.terms:
            H = (times(terms.U, U.T) + self.share) * terms.weights[:, None]
            projected += times(terms.U.T, H)
            sums += H.sum(axis=0)
        return U - (projected.T - U), self.share - self.share * (sums - 1)

    def _rounding(self, U: Array, weights: Array) -> Array:
        """The 1 − leverage that rounding in the other rows' coordinates could give these rows."""
        squares = 100 * weights * (abs(U) @ self.noise) ** 2 + (1e3 * EPS) ** 2 * len(self.noise)
        return squares * (1 - weights / self.total) + 100 * self.defect**4

    def _recompute(self) -> _Recomputed:
        """Get the residuals and divisors of high leverages from the other rows, without cancelling.

        With H the hat matrix, H² = H and H·residual = 0 give both from row i of H off its diagonal.
        """
        found = []
        for start, terms in _numbered(self.terms):
            near = np.flatnonzero(self._unexplained(terms)[1] < LEAST_DIVISOR)
            found.append((start + near, terms.U[near], terms.weights[near]))
        rows, first, weights = map(np.concatenate, zip(*found, strict=True))
        self.high, self.defect = (first, weights), EPS
        squares, products = np.zeros(len(rows)), np.zeros((len(rows), self.data.T))
        if not len(rows):
            return _Recomputed(rows, first, products, squares, rows)
        U, levels = self._reorthogonalised(first)
        for start, terms in _numbered(self.terms):
            H = times(terms.U, U.T) + levels
            own = np.flatnonzero((start <= rows) & (rows < start + len(H)))
            H[rows[own] - start, own] = 0
            squares += weights * np.einsum("i,ij,ij->j", terms.weights, H, H)
            products += times(H.T, terms.weights[:, None] * self._unexplained(terms)[0])
        self.defect = max(EPS, float((weights * np.square(U - first).sum(axis=1)).max()) ** 0.5)
        rounding, penalised = self._rounding(U, weights), self.spectrum.s < np.inf
        interpolated = squares < rounding  # the leverage is exactly 1
        by_free = interpolated & (weights * np.square(U[:, penalised]).sum(axis=1) < rounding)
        U[np.ix_(by_free, penalised)] = 0  # and no penalty will lower it
        scale = ~interpolated / self._leverage(U, weights)
        # An interpolated row's error is a ratio of sums that small penalties weigh by 1/s.
        s = self.spectrum.s
        limits = weights * np.square(U * (self.spectrum.span()[0] / s)).sum(axis=1)
        resolution = np.where(interpolated, np.minimum(limits, LEAST_DIVISOR), squares) / rounding
        resolution[by_free] = 0 if self.problem.penalises_all else np.inf
        affordable = max(MIN_REFITS, int(REFIT_FLOPS / (self.data.N * self.data.D * len(s))))
        worst = np.argsort(resolution, kind="stable")[:affordable]
        unresolved = worst[resolution[worst] < 1 / UNRESOLVED]
        return _Recomputed(rows, U, -products * scale[:, None], squares * scale, rows[unresolved])

    def _from_least_squares(self, recomputed: _Recomputed) -> Iterator[holdout.Terms]:
        blocks = (t._replace(R=R, d=d) for t in self.terms for R, d in [self._unexplained(t)])
        return _overwritten(blocks, *recomputed[:4])

    def _forms(
        self, l2s: Array
    ) -> list[tuple[Array, Iterable[holdout.Terms], Callable[..., Array]]]:
        """For each form that is wanted: a mask of its penalties, its terms, and its filters."""
        (U, weights), kept = self.high, self.spectrum.kept(l2s)
        leverage = weights * (times(kept, U.T**2) + self.share)
        # The defect lies in the weakest directions, which a penalty damps.
        error = np.maximum(EPS, self.defect * np.sqrt(kept.min(axis=1)))
        error = np.maximum(error, (kept * self.noise).max(axis=1))
        cancels = error > self.defect * (1 - leverage.max(axis=1, initial=0))
        by_kept = ~cancels, self.terms, self.spectrum.leave_one_out_filters
        by_lost = cancels, self.lost_terms, self.spectrum.lost
        return [form for form in (by_kept, by_lost) if form[0].any()]

    def sums(self, l2s: Array, pooled: bool) -> Array:
        sums, count = np.empty((len(l2s), 1 if pooled else self.data.T, 2)), len(self.refitted)
        no_error = np.zeros((count, 1)), np.zeros((count, 1)), np.ones(count)
        for some, terms, filters in self._forms(l2s):
            others = _overwritten(terms, self.refitted, *no_error)
            sums[some], divisors = error_sums(others, filters(l2s[some]), pooled)
            if not divisors.min() > 0 and self.problem.penalises_all and self.defect > 1:
                raise Declined("rounding has swamped the weakest directions")
            if not divisors.min() > 0:
                raise ValueError(
                    f"Row {self.problem.rows[divisors.argmin()]} alone determines a feature that "
                    "has no penalty, so it has no leave-one-out prediction; penalise that feature"
                )
        for spectrum, test in self.refits:
            powers = (spectrum.unit / self.unit) ** np.array([2, 4])
            sums += powers * holdout.error_sums(test, -spectrum.kept(l2s), pooled)[0]
        return sums

    def predictions(self, l2: Array) -> Array:
        predictions = np.array(self.data.Y, np.float64)
        for some, terms, filters in self._forms(l2):
            predictions[:, some] -= self.unit * errors_at(terms, filters, l2)[:, some]
        for row, (spectrum, test) in zip(self.refitted, self.refits, strict=True):
            if spectrum.is_rough and self.problem.is_linear:  # a far row would magnify its errors
                W, b, *_ = self.refit(self._without(row), l2[None])
                predictions[row] = linear_values(W, b, self._row(row).X)
            else:
                predictions[row] = spectrum.predictor(l2)(test.U)
        return predictions


def _numbered(blocks: Iterable[holdout.Terms]) -> Iterator[tuple[int, holdout.Terms]]:
    """Each block with the number of its first row."""
    start = 0
    for terms in blocks:
        yield start, terms
        start += len(terms.U)


def _overwritten(
    blocks: Iterable[holdout.Terms], rows: Array, U: Array, R: Array, d: Array
) -> Iterator[holdout.Terms]:
    """The blocks, with these values at these rows."""
    for start, terms in _numbered(blocks):
        if (own := (start <= rows) & (rows < start + len(terms.d))).any():
            terms = terms._replace(U=terms.U.copy("K"), R=terms.R.copy(), d=terms.d.copy())
            at = rows[own] - start
            terms.U[at], terms.R[at], terms.d[at] = U[own], R[own], d[own]
        yield terms


def _dominant(data: Dataset, suspects: Array, outliers: Array) -> Array:
    """The suspects that dominate a column, once the outliers, which might hide them, are gone."""
    if not len(suspects := np.setdiff1d(suspects, outliers)):
        return suspects
    weights = np.ones(data.N)
    weights[suspects] = weights[outliers] = 0
    total, means, rest = scaling.column_statistics(replace(data, weights=weights))
    X = arrays.dense(data.take(suspects).loaded().X)
    squares = (X - (means[0] if total else np.median(X, axis=0))) ** 2
    top = squares.argmax(axis=0), np.arange(data.D)
    largest, squares[top] = squares[top], 0
    rest = rest + squares.sum(axis=0)
    return suspects[np.unique(top[0][(rest > 0) & (largest > OUTLIER_RATIO * rest)])]
