"""Exact leave-one-out: a row's held-out error is its residual over one minus its leverage.

The identity is that of Allen's PRESS statistic (1974).
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from ..._data.blocks import MADE_VALUES
from ..._data.products import times
from ..._engine.ridge import holdout
from ..._problem import Problem
from ..._typing import Array
from ..linalg.cholesky import Factor
from ..solution import Declined
from . import scoring
from .eigen import FeatureSpectrum
from .reduction import Reduction, with_divisors
from .sample_eigen import SampleSpectrum

LEAST_DIVISOR = 1e-3  # a leverage nearer to 1 than this loses digits when it is subtracted from 1
ORTHOGONAL = 1e-10  # coordinates with no more rounding error than this are left as they are


def alone_in_trend(row: int) -> ValueError:
    return ValueError(
        f"Row {row} alone determines a column of the trend, so the other rows cannot predict it. "
        "Use K-fold, such as cv=5."
    )


class LeaveOneOut(scoring.Scorer):
    """On any reduction. In feature space, it declines a leverage near 1."""

    def __init__(self, problem: Problem, reduction: Reduction) -> None:
        reduction = reduction.resolved() if isinstance(reduction, FeatureSpectrum) else reduction
        self.problem, self.reductions, self.unit = problem, [reduction], reduction.unit
        data = problem.data if reduction.in_samples else problem.features
        self.data = data = data if data.count == data.N else data.take(problem.rows)
        self.total = float(data.N if data.weights is None else data.weights.sum())
        self.share = problem.intercept / self.total  # of the intercept in a leverage, per weight
        width = data.N if reduction.in_samples else min(data.N, data.D)
        self.keeps = reduction.in_samples or 8 * data.N * (width + data.T) <= scoring.KEPT_BYTES
        self.block_rows = None if self.keeps else max(1, MADE_VALUES // width)
        self.terms = scoring.Replayed(self._terms, self.keeps)
        if isinstance(reduction, FeatureSpectrum) and reduction.noise.max() > ORTHOGONAL:
            self._orthogonalise(reduction.s)
        if isinstance(reduction, SampleSpectrum) and reduction.trend:
            free = np.square(reduction.U[:, : len(reduction.trend.coupling)]).sum(axis=1)
            leverages = (free + self.share) * reduction.weights
            if problem.is_linear and leverages.max() > 1 - LEAST_DIVISOR:
                raise Declined("the free columns all but fit a row")
            if leverages.max() > 1 - 1e-10:
                raise alone_in_trend(problem.rows[leverages.argmax()])

    def _orthogonalise(self, s: Array) -> None:
        """One step of Cholesky QR on [1, U], since 1 − leverage magnifies any lack of it.

        Strong directions go first: mixing a weak one into them would let it escape the penalty.
        """
        first, rounded = int(self.problem.intercept), self.terms
        order = np.argsort(-s, kind="stable")

        def columns(terms: holdout.Terms) -> Array:
            return np.hstack([np.ones((len(terms.U), first)), terms.U[:, order]])

        products: Any = 0.0
        for terms in rounded:
            A = columns(terms)
            products += times(A.T, np.hstack([A, terms.R]) * terms.weights[:, None])
        G, B = np.hsplit(products, [len(products)])
        factor = Factor.of(G.copy())
        if factor.condition > 2:  # some direction is all rounding error, or is idle
            return
        back = first + np.argsort(order)
        C = np.ascontiguousarray(factor.solve(B, backward=False)[back].T)
        mix = factor.solve(np.eye(len(G))[:, back], forward=False).copy()
        self.terms = scoring.Replayed(
            lambda: (terms._replace(U=times(columns(terms), mix), C=C) for terms in rounded),
            self.keeps,
        )

    def _terms(self) -> Iterator[holdout.Terms]:
        reduction, start = self.reductions[0], 0
        data = replace(self.data, X=self.data.Y) if reduction.in_samples else self.data
        for block in data.blocks(self.block_rows):
            terms = reduction.training_terms(block, start)
            yield with_divisors(terms, reduction.in_samples, self.share)
            start += block.N

    def sums(self, l2s: Array, pooled: bool) -> Array:
        """Σ weights·e² and Σ weights·e⁴, as (K, targets, 2)."""
        reduction = self.reductions[0]
        sums, divisors = error_sums(self.terms, reduction.leave_one_out_filters(l2s), pooled)
        if reduction.in_samples and not divisors.min() > 0:
            raise Declined("rounding has left a leverage of 1")
        if not (reduction.in_samples or divisors.min() > LEAST_DIVISOR):
            raise Declined(f"a leverage is within {LEAST_DIVISOR:g} of 1", np.inf)
        return sums

    def errors(self, l2s: Array, pooled: bool) -> Any:
        scale = self.unit**2 / (self.data.T if pooled else 1)
        return holdout.across_rows(self.sums(l2s, pooled), self.total, self.data.N, scale)

    def predictions(self, l2: Array) -> Array:
        """(n, T) for the rows of positive weight."""
        reduction = self.reductions[0]
        predictions = self.data.Y - self.unit * errors_at(
            self.terms, reduction.leave_one_out_filters, l2
        )
        if isinstance(reduction, SampleSpectrum):
            predictions[reduction.is_negligible(l2.min())] = np.nan
        return predictions

    def held_out(self, l2: Array) -> Array:
        """Rows so light that leaving them out changes nothing are left as NaN."""
        return self.problem.on_all_rows(self.predictions(l2), np.nan)


def error_sums(blocks: Iterable[holdout.Terms], filters: Any, pooled: bool) -> tuple[Array, Array]:
    """`holdout.error_sums` over blocks of rows."""
    sums, divisors = zip(*(holdout.error_sums(t, filters, pooled) for t in blocks), strict=True)
    return sum(sums[1:], sums[0]), np.concatenate(divisors) if divisors[1:] else divisors[0]


def errors_at(blocks: Iterable[holdout.Terms], filters: Callable[[Array], Any], l2: Array) -> Array:
    """The errors (n, T), each target at its own penalty."""
    values = list(set(l2.tolist()))

    def of_block(terms: holdout.Terms) -> Array:
        if len(values) == 1:
            return holdout.errors_at(terms, filters(l2[:1]))
        errors = np.empty(terms.R.shape)
        for value in values:
            chosen, F = l2 == value, filters(np.array([value]))
            if len(terms.C):  # a spectrum's filters are the same for all targets
                some = terms._replace(R=terms.R[:, chosen], C=terms.C[chosen])
                errors[:, chosen] = holdout.errors_at(some, F)
            else:
                errors[:, chosen] = holdout.errors_at(terms, F)[:, chosen]
        return errors

    return np.concatenate(list(map(of_block, blocks)))
