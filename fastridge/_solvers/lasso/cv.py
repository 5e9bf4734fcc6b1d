"""Cross-validation of the lasso: a path for each fold, scored on the rows that it left out."""

from collections.abc import Iterator, Sequence
from copy import copy
from functools import partial
from operator import add
from typing import Any

import numpy as np

from ..._data import folds as folding
from ..._data.arrays import as_unit_stride
from ..._data.blocks import MADE_VALUES, map_rows
from ..._data.dataset import Dataset
from ..._data.moments import MomentRecord
from ..._data.products import linear_values
from ..._progress import track
from ..._typing import Array
from ..spectral.scoring import Folds
from . import relaxed
from .headroom import Headroom
from .path import SolvedPath, default_grid, solve_path
from .problem import LassoProblem
from .side_by_side import side_by_side
from .task import ALL

MIN_GRID_SHARE = 1e-12  # of its start, is as far as a grid is extended
MAX_CANCELLATION = 1e7  # leaves an error from the moments some 8 digits
NEGLIGIBLE_CHANGE = 1e-4  # a mean squared change in the fit, over the least error


class LassoFolds(Folds):
    """The folds, with their paths. A fold's penalties are scaled by its share of the weight."""

    def __init__(
        self,
        whole: LassoProblem,
        folds: list[folding.Fold],
        l2_ratio: float,
        workers: int = 1,
        tested: Sequence[MomentRecord] = (),
        trained: Sequence[MomentRecord] = (),
    ) -> None:
        """`tested` and `trained` are the moments of each fold's rows, if one pass has made them."""
        super().__init__(whole.problem, folds)
        self.whole, self.l2_ratio, self.workers = whole, l2_ratio, workers
        self.tested, self.trained = tested, trained
        self.paths: list[list[SolvedPath]] = [[] for _ in folds]  # one for each round

    def _training(self, f: int) -> LassoProblem:
        """Made anew each time, since all the folds' weights and columns need not fit at once."""
        weights = folding.training_weights(self.problem.data, self.folds[f])
        problem = self.problem.with_weights(weights)
        if self.trained:
            problem.known["moments"] = self.trained[f]
        return self.whole.like(problem, 2)

    def squares(self, l1s: Array, pooled: bool) -> Array:
        """(folds, K, 1), at penalties that must be smaller than those of any earlier round."""
        solved = side_by_side(partial(self._fold_squares, l1s), len(self.folds), self.workers)
        return np.array(list(track(solved, len(self.folds), "folds")))[:, :, None]

    def _fold_squares(self, l1s: Array, f: int) -> Array:
        lasso, paths = self._training(f), self.paths[f]
        share = lasso.source.total / self.whole.source.total
        path = solve_path(lasso, share * l1s, self.l2_ratio, paths[-1] if paths else None)
        paths.append(path)
        return self._path_squares(path, f)

    def _path_squares(self, path: SolvedPath, f: int) -> Array:
        if self.tested and (squares := _squares_from_moments(path, self.tested[f])) is not None:
            return squares
        test = folding.held_out_rows(self.problem.data, self.folds[f])
        return test.fold(partial(_squares_from_rows, path), add)

    def search(self, grid: Array | int) -> Array:
        """Score (K,) penalties, which are returned. They are the first K of `by_fold`.

        A grid that is made from a count goes on down, a decade at a time, while a fit can change.
        """
        l1s = default_grid(self.whole, grid) if isinstance(grid, int) else grid
        least = self.errors(l1s, True)[0].min()
        if isinstance(grid, int) and grid > 1:
            ratio = l1s[1] / l1s[0]
            decade = ratio ** np.arange(1, np.ceil(-1 / np.log10(ratio) - 1e-9) + 1)
            while l1s[-1] > 1.001 * MIN_GRID_SHARE * l1s[0]:  # rounding must not add a decade
                if all(self._is_settled(f, least) for f in range(len(self.folds))):
                    break
                further = l1s[-1] * decade
                least = min(least, self.errors(further, True)[0].min())
                # Nobody asked for these penalties, so they must not be the reason for a refusal.
                gaps = np.max([paths[-1].gaps() for paths in self.paths], axis=0)
                is_certified = np.logical_and.accumulate(gaps <= self.whole.options.tol)
                l1s = np.concatenate([l1s, further[is_certified]])
                if not is_certified[-1]:
                    break
        return l1s

    def _is_settled(self, f: int, error: float) -> bool:
        """Whether smaller penalties can change a fold's fit by only a small share of `error`."""
        lasso, ends = self._training(f), self.paths[f][-1].ends()
        headroom = Headroom(lasso, self.tested[f] if self.tested else None)
        # One far row among those held out can make the error dwarf all that the fold has seen.
        squares = min(error * lasso.source.total * len(ends), lasso.source.yy.sum())
        return sum(map(headroom.of, ends, ends.values())) <= NEGLIGIBLE_CHANGE * squares

    def relaxed(self) -> Iterator[tuple[float, "LassoFolds"]]:
        """For each share of the lasso in a blend, the same search with each fit relaxed."""
        refits = [
            [relaxed.refitted(lasso, path) for lasso in [self._training(f)] for path in paths]
            for f, paths in enumerate(self.paths)
        ]
        for share in relaxed.SHARES:
            other, blend = copy(self), partial(relaxed.blended, share=share)
            other.paths = [list(map(blend, *pair)) for pair in zip(self.paths, refits, strict=True)]
            other.rounds = []
            for r, (l1s, _) in enumerate(self.rounds):
                squares = np.array([self._path_squares(p[r], f) for f, p in enumerate(other.paths)])
                other.rounds.append(
                    (l1s, squares[..., None] / self.weights[:, None, None] / self.problem.data.T)
                )
            yield share, other

    def paths_at(self, l1: Any) -> tuple[list[SolvedPath], int]:
        """Each fold's path that holds a penalty which has been scored, and its index there."""
        r = next(r for r, (l1s, _) in enumerate(self.rounds) if l1 in l1s)
        return [paths[r] for paths in self.paths], int((self.rounds[r][0] == l1).argmax())

    def held_out(self, l1: Any) -> Any:
        """(N, T) predictions at a penalty which has been scored."""
        data, (paths, k) = self.problem.data, self.paths_at(l1)
        predictions = []
        for fold, path in zip(self.folds, paths, strict=True):
            X = folding.held_out_rows(data, fold).X
            predict, dtype = partial(linear_values, *path.solution(k)), data.is_compact and float
            predictions.append(map_rows(predict, X, (data.T,), None, dtype))
        return folding.mean_held_out(data, self.folds, predictions)


def _squares_from_moments(path: SolvedPath, test: MomentRecord) -> Array | None:
    """(K,) weighted squared errors; None where the terms cancel so far that the rows must tell."""
    totals = np.zeros((2, len(path.l1s)))
    for t, steps, segment in path.parts:
        W = segment.dense(path.D).T
        biases = test.y_mean[t] - segment.intercepts - np.einsum("j,jk->k", test.x_mean, W)
        totals[:, steps] += folding.squares_from_moments(test, W, np.array([t]), biases)
    squares, terms = totals
    return path.as_asked(squares) if (terms <= MAX_CANCELLATION * squares).all() else None


def _squares_from_rows(path: SolvedPath, test: Dataset) -> Array:
    """(K,) weighted squared errors."""
    squares = np.zeros(len(path.l1s))
    size = max(1, MADE_VALUES // test.N)
    for t, steps, segment in path.parts:
        X = test.X if segment.features is ALL else as_unit_stride(test.X[:, segment.features])
        for b in range(0, segment.size, size):
            some = slice(b, b + size)
            fitted = linear_values(segment.coefs[some].T, segment.intercepts[some], X)
            errors = fitted - test.Y[:, [t]]
            squares[steps][some] += test.squares(errors)
    return path.as_asked(squares)
