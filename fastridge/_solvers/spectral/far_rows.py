"""Leave-one-out for rows about which rounding hides what the other rows say.

A missing value coded as 1e12 makes one. Each is left out in earnest, for a spectrum of its own.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from ..._data.arrays import dense
from ..._data.dataset import Dataset
from ..._data.products import times
from ..._data.scaling import column_statistics
from ..._engine.ridge import holdout
from ..._engine.runtime.views import Array
from ..._problem import Space
from ..linalg.reduced import FAR
from .scoring import problem_of


def far_among(data: Dataset, suspects: Array, outliers: Array) -> Array:
    """The suspects that dominate a column, once the outliers, which might hide them, are gone."""
    if not len(suspects := np.setdiff1d(suspects, outliers)):
        return suspects
    weights = np.ones(data.N)
    weights[suspects] = weights[outliers] = 0
    total, means, rest = column_statistics(replace(data, weights=weights))
    X = dense(data.take(suspects).loaded().X)
    squares = (X - (means[0] if total else np.median(X, axis=0))) ** 2
    top = squares.argmax(axis=0), np.arange(data.D)
    largest, squares[top] = squares[top], 0
    rest = rest + squares.sum(axis=0)
    return suspects[np.unique(top[0][(rest > 0) & (largest > FAR * rest)])]


class FarRows:
    """`rows` are numbered as in `data`, which has the space's rows of positive weight."""

    def __init__(self, space: Space, data: Dataset, rows: Array, unit: float) -> None:
        self.rows, self.unit, self.models = rows, unit, []
        for row in self.rows.tolist():
            weights = space.data.row_weights.copy()
            weights[space.rows[row]] = 0
            others = space.reweighted(weights, True)
            others.units = space.units  # leave-one-out scales once
            spectrum = others.in_features()
            test = data.take(slice(row, row + 1)).loaded()
            self.models.append(
                (spectrum, problem_of(spectrum, spectrum.coordinates(test.X), test, unit))
            )

    def omitted(self, problems: Iterable[holdout.Terms]) -> Iterator[holdout.Terms]:
        """The problems of all the rows, in order, with no error for these."""
        start = 0
        for problem in problems:
            own = self.rows[(start <= self.rows) & (self.rows < start + len(problem.d))] - start
            start += len(problem.d)
            if len(own):
                problem = problem._replace(
                    U=problem.U.copy(), R=problem.R.copy(), d=problem.d.copy()
                )
                problem.U[own], problem.R[own], problem.d[own] = 0, 0, 1
            yield problem

    def error_sums(self, l2s: Array, pooled: bool) -> Array | int:
        return sum(
            holdout.error_sums(p, -spectrum.kept(l2s), pooled)[0] for spectrum, p in self.models
        )

    def predictions(self, l2: Array) -> list[Array]:
        """(T,) for each row, at one penalty for each target."""
        return [s.y_mean + times(p.U, s.kept(l2).T * s.c)[0] for s, p in self.models]
