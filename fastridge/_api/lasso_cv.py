"""`lasso_cv`: a path for each fold, scored on the rows that it left out."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from operator import add
from typing import Any

import numpy as np

from .. import _progress as bars
from .._check.lasso import Lasso, check_selection
from .._data.arguments import number, one_of, read_factors, read_grid
from .._data.arrays import is_sparse, native
from .._data.blocks import MADE_VALUES, map_rows
from .._data.dataset import Dataset, read_dataset
from .._data.folds import (
    Fold,
    across_folds,
    held_out_rows,
    is_partition,
    mean_held_out,
    moments_by_fold,
    read_folds,
    training_weights,
    weight_of,
)
from .._data.frames import check_same_index
from .._data.memory import fits
from .._data.moments import MomentRecord
from .._data.products import times
from .._engine.runtime import pool
from .._engine.runtime.views import Array
from .._errors import ConvergenceError
from .._results.fit import Fit
from .._results.path import Selection
from .._solvers.lasso.headroom import Headroom
from .._solvers.lasso.path import Trace
from .._solvers.lasso.problem import Options, Problem, certify, prefers_moments
from .._solvers.lasso.side_by_side import side_by_side
from .._solvers.lasso.subproblem import EVERY
from .._solvers.selection import RULES, choose
from .lasso_path import as_path, counted_grid, fit_lasso, read_options, trace

LOWEST = 1e-12  # of its start, is as far as a grid is extended
CANCELLATION = 1e7  # leaves an error from the moments some 8 digits
SPARSE_PATH = 2000  # the least flops, for each entry of X, that a path takes
SETTLED = 1e-4  # of the least error, is a mean squared change in the fit that does not matter


def lasso_cv(
    X: Any,
    y: Any,
    l1s: Any = 100,
    *,
    cv: Any = 5,
    groups: Any = None,
    shuffle: bool = True,
    seed: int = 0,
    l2_ratio: float = 0,
    positive: bool = False,
    tol: float = 1e-8,
    rule: str = "min",
    weights: Any = None,
    intercept: bool = True,
    standardize: bool = False,
    penalty_factor: Any = None,
    check: bool = False,
    progress: bool = True,
) -> Selection:
    """Choose `l1` by cross-validation. A fold's penalties are scaled by its share of the weight.

    Args:
        l1s: as in `lasso_path`. A grid made from a count goes on down, until smaller penalties
            can no longer change any fold's fit.
        cv: a count of folds, a scikit-learn splitter, (train, test) pairs of row
            numbers, or None to leave out each row or group in turn.
        groups: a label for each row; a group stays in one fold.
        shuffle, seed: deal the rows to a count of folds at random, or else keep them in order.
        rule: "min", or "1se" for the largest penalty within a standard error of the minimum.
        check: compare the fit, and each fold's at the chosen penalty, with `fastridge.reference`.

    The other arguments are those of `lasso_path`.

    Raises:
        ConvergenceError: if a fit at the chosen penalty is uncertified. `fit` is the Selection.
    """
    check_same_index(X=X, y=y, groups=groups)
    data = read_dataset(X, y, weights)
    given = read_grid(l1s, "l1s")
    options = read_options(intercept, standardize, positive, tol)
    folds = read_folds(cv, groups, data, shuffle, seed)
    factors = read_factors(penalty_factor, data.D, data.names)
    l2_ratio = number(l2_ratio, "l2_ratio")
    one_of(rule, "rule", RULES)
    with bars.shown(progress):
        splits = _Splits(data, folds, options, factors, l2_ratio)
        if isinstance(given, int):
            grid = splits.score_until_settled(counted_grid(data, splits.whole, factors, given))
        else:
            grid = given
            splits.score(grid)
        errors, std_errors = across_folds(splits.errors, splits.weights)
        best = int(choose(grid, errors, std_errors, rule))
        l1 = grid[best] * factors[:, None]
        try:
            fit = fit_lasso(data, options, l1, l2_ratio * l1, splits.whole)
        except ConvergenceError as error:
            fit = error.fit
        held_out = mean_held_out(data, folds, list(splits.predictions(best)))
    held_out = held_out[:, 0] if data.one_target else held_out
    penalty = float(grid[best])
    chosen = Selection(penalty, None, fit, grid, errors, std_errors, held_out, splits.errors.T)
    gap = np.maximum(fit.report.gap or 0.0, splits.gaps[best])
    certify(gap, options.tol, chosen, f" at the chosen l1={penalty:g}")
    if check:
        check_selection(chosen, folds, splits.fits(best), Lasso(data, options, factors, l2_ratio))
    return chosen


class _Splits:
    """The folds, with the paths and the (folds, K) errors of all the penalties scored so far."""

    def __init__(
        self, data: Dataset, folds: list[Fold], options: Options, factors: Array, l2_ratio: float
    ) -> None:
        if is_sparse(data.X):  # by columns once, and not for each fold
            data = replace(data, X=data.X.tocsc())
        self.data = data
        self.folds = folds
        self.factors = factors
        self.l2_ratio = l2_ratio
        self.weights = np.array([weight_of(data, fold.test) for fold in folds])
        self.errors = np.empty((len(folds), 0))
        self.gaps = np.empty(0)  # the worst fold's
        self.traces: list[list[Trace]] = [[] for _ in folds]
        self.tested: list[MomentRecord] = []
        size = 4 * len(folds) * (8.0 * data.D * (data.D + data.T) + 1000)
        if prefers_moments(data, 2) and is_partition(folds, data.N) and fits(size):
            whole, self.tested, self.trained = moments_by_fold(data, folds)
            self.whole = Problem(whole, options, data)
        else:
            self.whole = Problem.of(data, options, 2)

    def score(self, l1s: Array) -> None:
        """Add penalties, which must be smaller than any scored before."""
        count = len(self.folds)
        X = self.data.X
        workers = 1
        if is_sparse(X) and not self.tested:  # each fold holds a few copies of X
            workers = min(count, pool.count(SPARSE_PATH * X.nnz))
            workers = workers if fits(workers * 40.0 * X.nnz) else 1
        solved = side_by_side(partial(self._squares, l1s=l1s), count, workers)
        squares = list(bars.track(solved, count, "folds"))
        self.errors = np.hstack([self.errors, squares / (self.data.T * self.weights[:, None])])
        gaps = np.max([traces[-1].gaps() for traces in self.traces], axis=0)
        self.gaps = np.concatenate([self.gaps, gaps])

    def score_until_settled(self, grid: Array) -> Array:
        """Score a grid, and a further decade at a time while a fit can change. Returns it all."""
        self.score(grid)
        if len(grid) == 1:
            return grid
        ratio = grid[1] / grid[0]
        decade = ratio ** np.arange(1, np.ceil(-1 / np.log10(ratio) - 1e-9) + 1)
        while grid[-1] > 1.001 * LOWEST * grid[0]:  # rounding must not add a decade
            least = across_folds(self.errors, self.weights)[0].min()
            if all(self._is_settled(f, least) for f in range(len(self.folds))):
                break
            further = grid[-1] * decade
            self.score(further)
            # Nobody asked for these penalties, so they must not be the reason for a refusal.
            is_certain = np.logical_and.accumulate(self.gaps[len(grid) :] <= self.whole.options.tol)
            grid = np.concatenate([grid, further[is_certain]])
            if not is_certain[-1]:
                self.errors = self.errors[:, : len(grid)]
                break
        return grid

    def _training(self, f: int) -> tuple[Dataset, Problem]:
        """Made anew each time, since all the folds' weights and columns need not fit at once."""
        data = replace(self.data, weights=training_weights(self.data, self.folds[f]))
        if self.tested:
            return data, Problem(self.trained[f], self.whole.options, data)
        return data, Problem.of(data, self.whole.options, 2)

    def _is_settled(self, f: int, error: float) -> bool:
        """Whether smaller penalties can move a fold's predictions by only a sliver of `error`."""
        problem = self._training(f)[1]
        headroom = Headroom(problem, self.tested[f] if self.tested else None)
        ends = self.traces[f][-1].ends()
        # One far row among those held out can make the error dwarf all that the fold has seen.
        squares = min(error * problem.total * self.data.T, problem.source.yy.sum())
        return sum(map(headroom.of, ends, ends.values())) <= SETTLED * squares

    def _squares(self, f: int, l1s: Array) -> Array:
        """Fit one fold's path, and return its (K,) weighted squared errors."""
        fold, traces = self.folds[f], self.traces[f]
        data, problem = self._training(f)
        share = problem.total / self.whole.total
        before = traces[-1] if traces else None
        found = trace(data, problem, self.factors, self.l2_ratio, share * l1s, before)
        traces.append(found)
        if self.tested and (squares := _squares_from_moments(found, self.tested[f])) is not None:
            return squares
        return held_out_rows(self.data, fold).fold(partial(_squares_from_rows, found), add)

    def _places(self, k: int) -> Iterator[tuple[Trace, int]]:
        """For each fold, the trace that has the k-th penalty, and its place there."""
        for traces in self.traces:
            at = k
            for found in traces:
                if at < len(found.l1s):
                    break
                at -= len(found.l1s)
            yield found, at

    def fits(self, k: int) -> list[Fit]:
        """Each fold's fit at the k-th penalty."""
        return [as_path(self.data, found)[at] for found, at in self._places(k)]

    def predictions(self, k: int) -> Iterator[Any]:
        """Each fold's (rows, T) predictions at the k-th penalty."""
        data = self.data
        for fold, (found, at) in zip(self.folds, self._places(k), strict=True):
            W, b = found.solution(at, data.D, data.T)
            yield map_rows(partial(_predict, W, b), held_out_rows(data, fold).X, (data.T,))


def _predict(W: Array, b: Array, X: Any, _: int = 0) -> Array:
    return times(X, W) + b


def _squares_from_moments(found: Trace, test: MomentRecord) -> Array | None:
    """None where the terms cancel so far that only the rows can tell."""
    squares, terms = np.zeros((2, len(found.l1s)))
    for t, steps, piece in found.parts:
        W = piece.dense(len(test.xx))
        explained = np.einsum("kj,kj->k", W, 2 * test.xy[:, t] - times(W, test.xx))
        bias = test.y_mean[t] - piece.intercepts - times(W, test.x_mean[:, None])[:, 0]
        squares[steps] += test.yy[t] - explained + test.total * bias**2
        terms[steps] += test.yy[t] + times(W * W, test.xx.diagonal()[:, None])[:, 0]
    return found.as_asked(squares) if (terms <= CANCELLATION * squares).all() else None


def _squares_from_rows(found: Trace, test: Dataset) -> Array:
    squares = np.zeros(len(found.l1s))
    size = max(1, MADE_VALUES // test.N)
    weights = test.row_weights
    for t, steps, piece in found.parts:
        X = test.X if piece.features is EVERY else native(test.X[:, piece.features])
        for b in range(0, len(piece.rows), size):
            some = slice(b, b + size)
            errors = _predict(piece.coefs[some].T, piece.intercepts[some], X) - test.Y[:, t, None]
            squares[steps][some] += np.einsum("i,ik,ik->k", weights, errors, errors)
    return found.as_asked(squares)
