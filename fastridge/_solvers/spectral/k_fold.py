"""K-fold ridge: one reduction for each fold serves every penalty and target."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from operator import add
from typing import Any

import numpy as np

from ..._data.blocks import MADE_VALUES, map_rows
from ..._data.dataset import Dataset
from ..._data.folds import (
    Fold,
    count_of,
    held_out_blocks,
    held_out_rows,
    mean_held_out,
    squares_from_moments,
)
from ..._data.products import linear_values
from ..._engine.ridge import holdout
from ..._problem import Problem
from ..._progress import track
from ..._typing import Array
from ..solution import Solution
from . import scoring
from .reduction import Reduction
from .tridiagonal import Tridiagonal

CANCELLATION = 1e4  # leaves an error from the moments some 10 digits


class KFold(scoring.Folds):
    def __init__(
        self,
        problem: Problem,
        folds: list[Fold],
        reduce: Callable[[Problem], Reduction],
        share: str | None,
        refit: Callable[[Problem, Array], Solution],
    ) -> None:
        """`share` is as `Problem.training_problems` takes it. `refit` takes penalties (1, T)."""
        super().__init__(problem, folds)
        self.refit = refit
        data = problem.data
        self.reductions = []
        self.test_moments: list[Any] = []
        self.feature_maps: dict[int, Any] = {}  # of the folds that are in feature space
        self.kernel_rows: list[tuple[int, Dataset]] = []  # of the others: their test rows of K
        trainings = problem.training_problems(folds, share)
        for f, (training, moments) in enumerate(track(trainings, len(folds), "folds")):
            self.reductions.append(reduce(training))
            self.test_moments.append(moments)
            if self.reductions[f].in_samples:
                rows = Dataset(training.gram[0], data.loaded().Y, data.weights).take(folds[f].test)
                self.kernel_rows.append((f, rows))
            else:
                self.feature_maps[f] = training.features.features
        self.are_tridiagonal = all(isinstance(r, Tridiagonal) for r in self.reductions)
        width = problem.features.D if self.feature_maps else 0
        size = 8 * sum(count_of(data, fold.test) for fold in folds) * (min(width, data.N) + data.T)
        # A tridiagonal form's terms are only copies of X, which are not worth much memory.
        keep = size <= (8 * MADE_VALUES if self.are_tridiagonal else scoring.KEPT_BYTES)
        self.makes_features_once = share == "moments" and self.are_tridiagonal and keep
        self.terms = scoring.Replayed(self._terms, keep and not data.is_distributed)
        self.is_tall = not keep and share == "moments" and 2 * len(folds) * width < data.N

    def _blocks(self) -> Iterator[tuple[int, Dataset]]:
        """The test rows, a block at a time, each with its fold's index."""
        yield from self.kernel_rows
        chosen, data = list(self.feature_maps), self.problem.data
        if self.makes_features_once:
            yield from held_out_blocks(self.problem.features.loaded(), self.folds)
            return
        folds = [self.folds[f] for f in chosen]
        for k, rows in held_out_blocks(data, folds) if folds else ():
            rows.features = self.feature_maps[chosen[k]]
            for block in rows.blocks(max(1, 4 * MADE_VALUES // min(rows.D, data.N))):
                yield chosen[k], block

    def _terms(self) -> Iterator[tuple[int, holdout.Terms]]:
        return ((f, _terms_of(self.reductions[f], block)) for f, block in self._blocks())

    def _from_moments(self, l2s: Array) -> Array | None:
        """With no pass over the rows. None where too many digits would cancel."""
        D, T = self.test_moments[0].xy.shape
        targets = np.tile(np.arange(T), len(l2s))
        squares, sizes = np.empty((2, len(self.folds), len(targets)))
        for f, (reduction, test) in enumerate(zip(self.reductions, self.test_moments, strict=True)):
            W = reduction.coefficients(l2s)[0].reshape(D, -1)
            step = (test.means[0] - reduction.form.means) + test.means[1]
            biases = step[D + targets] - np.einsum("j,jk->k", step[:D], W)
            squares[f], sizes[f] = squares_from_moments(test, W, targets, biases)
        return squares.reshape(-1, len(l2s), T) if (sizes <= CANCELLATION * squares).all() else None

    def squares(self, l2s: Array, pooled: bool) -> Array:
        if self.are_tridiagonal and self.is_tall and (found := self._from_moments(l2s)) is not None:
            return found
        squares = np.zeros((len(self.folds), len(l2s), 1 if pooled else self.problem.data.T))
        if self.problem.data.is_distributed:
            for f, reduction in enumerate(self.reductions):
                squares[f] = self._lazy_rows(f).fold(
                    partial(_squares_of, reduction, l2s, pooled), add
                )
        else:
            for f, terms in self.terms:
                squares[f] += self.reductions[f].squared_errors(terms, l2s, pooled)
        return squares

    def _lazy_rows(self, f: int) -> Dataset:
        rows = held_out_rows(self.problem.data, self.folds[f])
        return replace(rows, features=self.feature_maps[f])

    def _by_refits(self, l2: Array) -> Iterator[Any]:
        """New rows can magnify a rough reduction's errors, which a refined fit does not have."""
        data, trainings = self.problem.data, self.problem.training_problems(self.folds)
        for fold, (training, _) in zip(self.folds, trainings, strict=True):
            W, b, *_ = self.refit(training, l2[None])
            X = held_out_rows(data, fold).X
            yield map_rows(partial(linear_values, W, b), X, (data.T,), None, float)

    def held_out(self, l2: Array) -> Any:
        data = self.problem.data
        if self.problem.is_linear and any(reduction.is_rough for reduction in self.reductions):
            return mean_held_out(data, self.folds, list(self._by_refits(l2)))
        predictors = [reduction.predictor(l2) for reduction in self.reductions]
        if data.is_distributed:
            tests = map(self._lazy_rows, range(len(self.folds)))
            predictions = list(map(_predict_lazily, self.reductions, predictors, tests))
            return mean_held_out(data, self.folds, predictions)
        parts: list[list[Array]] = [[] for _ in self.folds]
        for f, terms in self.terms:
            parts[f].append(predictors[f](terms.U))
        return mean_held_out(data, self.folds, list(map(np.concatenate, parts)))


def _terms_of(reduction: Reduction, block: Dataset) -> holdout.Terms:
    return reduction.terms(reduction.coordinates(block.X), block)


def _squares_of(reduction: Reduction, l2s: Array, pooled: bool, block: Dataset) -> Array:
    return reduction.squared_errors(_terms_of(reduction, block), l2s, pooled)


def _predict_lazily(reduction: Reduction, predict: Callable[[Array], Array], test: Dataset) -> Any:
    features = test.features

    def of_block(X: Any, _: int) -> Array:
        return predict(reduction.coordinates(X if features is None else features(X)))

    return map_rows(of_block, test.X, (test.T,), max(1, MADE_VALUES // test.D), np.float64)
