"""K-fold ridge: one spectrum for each fold serves every penalty and target."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from operator import add
from typing import Any, cast

import numpy as np

from ..._data.blocks import MADE_VALUES, map_rows
from ..._data.dataset import Dataset
from ..._data.folds import (
    Fold,
    count_of,
    held_out_rows,
    is_partition,
    mean_held_out,
    training_weights,
)
from ..._data.products import SINGLE_THREADED, times
from ..._engine.blas.syrk import gram
from ..._engine.ridge import holdout
from ..._engine.runtime.views import Array
from ..._problem import Space
from ..._progress import track
from ..linalg.cholesky import Factor
from .eigen import FeatureSpectrum, SampleSpectrum, Spectrum
from .many_targets import mixed_squares
from .scoring import Folds, Remembered, problem_of, unit_of

SHARED_CONDITION = 1e8  # up to which all folds can be scored from the spectrum of all the rows


class _Split:
    """One fold's spectrum, and its test rows in that spectrum's coordinates."""

    def __init__(
        self, spectrum: Spectrum, test: Dataset, unit: float, U: Array | None, size: int
    ) -> None:
        self.spectrum, self.test, self.unit = spectrum, test, unit
        if U is not None:
            self.problems = Remembered(lambda: [problem_of(spectrum, U, test.loaded(), unit)], 0)
        elif not test.is_distributed:
            blocks = partial(test.blocks, max(1, 4 * MADE_VALUES // len(spectrum.s)))
            make = partial(_problem, spectrum, unit)
            self.problems = Remembered(lambda: map(make, blocks()), size)

    def squares(self, l2s: Array, pooled: bool) -> Array:
        F = -self.spectrum.kept(l2s)

        def of_problem(problem: holdout.Terms) -> Any:
            squares = mixed_squares(problem, F)
            if squares is None:
                return holdout.error_sums(problem, F, pooled)[0][..., 0]
            return squares.sum(axis=1, keepdims=True) if pooled else squares

        make = partial(_problem, self.spectrum, self.unit)
        if self.test.is_distributed:
            sums = self.test.fold(lambda block: of_problem(make(block)), add)
        else:
            sums = sum(map(of_problem, self.problems))
        return sums * self.unit**2

    def predict(self, l2: Array) -> Any:
        spectrum, test = self.spectrum, self.test
        shrunk = spectrum.kept(l2).T * spectrum.c
        if not test.is_distributed:
            return spectrum.y_mean + np.concatenate([times(p.U, shrunk) for p in self.problems])
        primal = cast(FeatureSpectrum, spectrum)  # the only route for distributed rows
        W = times(primal.V, shrunk)
        features = test.features or (lambda X: X)

        def of_block(X: Any, _: int) -> Array:
            return primal.y_mean + times(features(X), W, primal.x_mean[None])

        return map_rows(of_block, test.X, (test.T,), max(1, MADE_VALUES // len(W)), np.float64)


def _problem(spectrum: Any, unit: float, block: Dataset) -> holdout.Terms:
    return problem_of(spectrum, spectrum.coordinates(block.X), block, unit)


def _training_spaces(space: Space, folds: list[Fold]) -> Iterator[Space]:
    """Each fold's problem. Where folds share their features, one pass gives all their moments."""
    same_features = space.is_linear or not space.standardize
    shared = space.route == "primal" and same_features and is_partition(folds, space.data.N)
    trained = space.fold_moments(folds) if shared else []
    for k, fold in enumerate(track(folds, len(folds), "folds")):
        training = space.reweighted(training_weights(space.data, fold), same_features)
        if shared:
            training.known = trained[k]
        yield training


def _can_share(data: Dataset, folds: list[Fold]) -> bool:
    """Whether each fold is all the rows less some that the spectrum of all the rows resolves."""
    weights = data.row_weights
    even = weights.max() < SHARED_CONDITION * weights.min()
    return even and all(fold.train is None for fold in folds)


class KFold(Folds):
    def __init__(self, space: Space, folds: list[Fold], least_l2: float) -> None:
        super().__init__(space, folds)
        self.least_l2 = least_l2
        self.splits: list[_Split] = []
        self.whole: SampleSpectrum | None = None
        if space.has_samples and not space.standardize and _can_share(space.data, folds):
            self.whole = space.in_samples(space.gram(), least_l2)
        if self.whole is None:
            self._split()

    @property
    def spectra(self) -> list[Spectrum]:
        return [self.whole] if self.whole else [split.spectrum for split in self.splits]

    def _split(self) -> None:
        space, self.whole = self.space, None
        fixed = space.has_samples and not space.standardize
        K = space.gram() if fixed else None
        tested = sum(count_of(space.data, fold.test) for fold in self.folds)
        for fold, training in zip(self.folds, _training_spaces(space, self.folds), strict=True):
            samples = U = None
            if training.has_samples:
                if K is None:
                    cross = training.gram()
                else:
                    cross = K[:, np.searchsorted(space.rows, training.rows)]
                if samples := training.in_samples(cross[training.rows], self.least_l2):
                    U = samples.coordinates(cross[fold.test])
            spectrum = samples or training.in_features(self.least_l2)
            needed = space.data.X if U is None else space.data.Y[:, :0]  # U stands in for X
            test = held_out_rows(replace(space.data, X=needed), fold)
            test.features = training.mapped.features if space.route == "primal" else None
            unit = unit_of(spectrum, self.weights.sum())
            size = tested * (len(spectrum.s) + test.T)
            self.splits.append(_Split(spectrum, test, unit, U, size))

    def _from_whole(self, fold: Fold, l2s: Array, targets: Any = slice(None)) -> Iterator[Array]:
        """A fold's errors at each penalty: as leave-one-out, on a block of the hat matrix."""
        assert self.whole is not None
        U = self.whole.U[fold.test]
        c = self.whole.c[:, targets]
        lost = self.whole.lost(l2s)
        weights = self.whole.weights[fold.test, None]
        if U.size * (len(U) + c.shape[1]) < SINGLE_THREADED:  # then all at once spares Python
            scaled = U * lost[:, None]
            return iter(np.linalg.solve(scaled @ U.T, scaled @ c) / weights)

        def solve(row: Array) -> Array:
            factor = Factor.of(gram(U, weights=row[None]))
            return factor.solve(times(U, row[:, None] * c)) / weights

        return map(solve, lost)

    def _squares_from_whole(self, fold: Fold, l2s: Array) -> list[Array]:
        weights = self.space.data.row_weights[fold.test]
        return [np.einsum("i,it,it->t", weights, E, E) for E in self._from_whole(fold, l2s)]

    def errors(self, l2s: Array, pooled: bool) -> tuple[Array, Array]:
        least = l2s.min()
        if self.whole and not (least > 0 and self.whole.condition(least) < SHARED_CONDITION):
            self._split()
        if self.whole:
            folds = track(self.folds, len(self.folds), "folds")
            squares = np.array([self._squares_from_whole(fold, l2s) for fold in folds])
            squares = squares.sum(axis=2, keepdims=True) if pooled else squares
        else:
            squares = np.array([split.squares(l2s, pooled) for split in self.splits])
        return self._record(l2s, squares, pooled)

    def held_out(self, l2: Array) -> Any:
        if not self.whole:
            return mean_held_out(self.space.data, self.folds, [s.predict(l2) for s in self.splits])
        predictions = [np.array(self.space.data.Y[fold.test], np.float64) for fold in self.folds]
        for fold, values in zip(self.folds, predictions, strict=True):
            for value in np.unique(l2)[:, None]:
                values[:, l2 == value] -= next(self._from_whole(fold, value, l2 == value))
        return mean_held_out(self.space.data, self.folds, predictions)
