"""K-fold from one spectrum of all the rows: leave-one-out on blocks of the hat matrix."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ..._data.folds import Fold, mean_held_out
from ..._data.products import times
from ..._engine.blas.syrk import gram
from ..._problem import Problem
from ..._progress import track
from ..._typing import Array
from ..linalg.cholesky import Factor
from ..solution import Declined
from .reduction import SEARCH_CONDITION
from .sample_eigen import by_eigh
from .scoring import Folds

MAX_BATCHED_PRODUCTS = 1 << 18  # for each penalty, below which one NumPy call for all is faster


class HatBlocks(Folds):
    """Each fold must train on all the rows that it does not test, and every row have weight."""

    def __init__(self, problem: Problem, folds: list[Fold], least_l2: float | None) -> None:
        super().__init__(problem, folds)
        self.spectrum = by_eigh(problem, least_l2, SEARCH_CONDITION)
        self.reductions = [self.spectrum]

    def _errors(self, fold: Fold, l2s: Array, targets: Any = slice(None)) -> Iterator[Array]:
        """A fold's errors (rows, targets) at each penalty."""
        U, weights = self.spectrum.U[fold.test], self.spectrum.weights[fold.test, None]
        c, lost = self.spectrum.c[:, targets], self.spectrum.lost(l2s)
        if U.size * (len(U) + c.shape[1]) < MAX_BATCHED_PRODUCTS:
            scaled = U * lost[:, None]
            return iter(np.linalg.solve(scaled @ U.T, scaled @ c) / weights)

        def solve(row: Array) -> Array:
            factor = Factor.of(gram(U, weights=row[None]))
            return factor.solve(times(U, row[:, None] * c)) / weights

        return map(solve, lost)

    def squares(self, l2s: Array, pooled: bool) -> Array:
        if not (l2s.min() > 0 and self.spectrum.condition(l2s.min()) < SEARCH_CONDITION):
            raise Declined(f"the condition is above {SEARCH_CONDITION:.0e}")
        squares = []
        for fold in track(self.folds, len(self.folds), "folds"):
            weights = self.problem.data.row_weights[fold.test]
            squares.append(
                [np.einsum("i,it,it->t", weights, E, E) for E in self._errors(fold, l2s)]
            )
        return np.array(squares)

    def held_out(self, l2: Array) -> Any:
        data = self.problem.data
        predictions = [np.array(data.Y[fold.test], np.float64) for fold in self.folds]
        for fold, values in zip(self.folds, predictions, strict=True):
            for value in np.unique(l2)[:, None]:
                values[:, l2 == value] -= next(self._errors(fold, value, l2 == value))
        return mean_held_out(data, self.folds, predictions)
