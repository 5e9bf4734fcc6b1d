"""Paths and cross-validation on one column. A Kalman filter for each penalty needs no reduction."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ..._data.folds import Fold, mean_held_out
from ..._problem import Problem
from ..._progress import track
from ..._typing import Array
from ..ridge import kernel
from ..ridge.series import KALMAN, SeriesSystem, precisions
from ..solution import EPS, Solution
from . import scoring
from .leave_one_out import alone_in_trend
from .reduction import ABOVE_FLOOR

SPAN = 1e8  # from K's greatest eigenvalue, to what stands for its least


class EachPenalty:
    """What paths and searches ask of a `Reduction`."""

    method, in_samples = KALMAN, True

    def __init__(self, problem: Problem, *_: Any) -> None:
        self.problem, weights = problem, problem.data.row_weights
        self.greatest = problem.series.norm * float(weights.sum()) / problem.count

    def resolved_span(self) -> tuple[float, float]:
        return self.greatest / SPAN, self.greatest

    def lowest_useful(self) -> float:
        heaviest = self.problem.data.row_weights.max() * self.problem.series.variance
        return ABOVE_FLOOR * EPS * max(self.greatest, heaviest * self.problem.count**0.5)

    def condition(self, l2: Any) -> Any:
        return (self.greatest + l2) / np.maximum(l2, EPS * self.greatest)

    def coefficients(self, l2s: Array) -> tuple[Array, Array]:
        W, b, *_ = zip(*(_solve(self.problem, l2) for l2 in _each(l2s)), strict=True)
        return np.stack(W, axis=1), np.array(b)


def _each(l2s: Array) -> Iterator[float]:
    return iter(track(l2s.tolist(), len(l2s), "penalties"))


def _solve(problem: Problem, l2: float) -> Solution:
    equations = SeriesSystem(problem, l2)
    return equations.solution(kernel.factored(equations))


def _by_target(l2: Array, errors: Any) -> Array:
    """`errors(l2)` for all the targets, with each column taken at its own penalty."""
    return sum(errors(value) * (l2 == value) for value in set(l2.tolist()))  # type: ignore[return-value]


class SeriesLeaveOneOut(scoring.Scorer):
    def __init__(self, problem: Problem) -> None:
        self.problem, self.reductions = problem, [EachPenalty(problem)]
        self.data = problem.kernel_inputs.take(problem.weighted)
        self.unit = float(np.ptp(self.data.Y, axis=0).max() or 1.0)

    def _errors(self, l2: float) -> Array:
        equations = SeriesSystem(self.problem, l2)
        system = kernel.factored(equations)
        if np.isnan(found := precisions(system)).any():
            raise alone_in_trend(self.problem.rows[found.argmax()])
        return system.solve_whitened(equations.whitened)[0] / found[:, None]

    def errors(self, l2s: Array, pooled: bool) -> Any:
        errors = map(self._errors, _each(l2s))
        return scoring.across_rows(errors, self.data.row_weights, self.unit, pooled)

    def held_out(self, l2: Array) -> Array:
        return self.problem.on_all_rows(self.data.Y - _by_target(l2, self._errors), np.nan)


class SeriesFolds(scoring.Folds):
    def __init__(self, problem: Problem, folds: list[Fold]) -> None:
        super().__init__(problem, folds)
        self.reductions = [EachPenalty(problem)]

    def _predictors(self) -> Iterator[tuple[Any, Any]]:
        """Each fold's test rows, and their predictions as a function of the penalty."""
        trainings = track(self.problem.training_problems(self.folds), len(self.folds), "folds")
        for fold, (training, _) in zip(self.folds, trainings, strict=True):
            test = self.problem.data.loaded().take(fold.test)

            def predict(l2: float, training: Problem = training, X: Any = test.X) -> Array:
                W, levels, *_ = _solve(training, l2)
                return training.kernel_basis.apply(X, W) + levels

            yield test, predict

    def squares(self, l2s: Array, pooled: bool) -> Array:
        pairs = self._predictors()
        return np.array([[t.squares(t.Y - f(l2)) for l2 in l2s.tolist()] for t, f in pairs])

    def held_out(self, l2: Array) -> Any:
        predictions = [_by_target(l2, predict) for _, predict in self._predictors()]
        return mean_held_out(self.problem.data, self.folds, predictions)
