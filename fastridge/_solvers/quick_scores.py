"""Leave-one-out and K-fold from tridiagonal forms. They decline any problem that needs care."""

from typing import Any

import numpy as np

from .._data.dataset import Dataset
from .._data.folds import Fold, is_partition, mean_held_out, training_weights
from .._data.products import times
from .._engine import holdout
from .._engine.product import ZERO
from .._engine.progress import track
from .._engine.survey import survey
from .._engine.views import Array, filled
from .leave_one_out import DELICATE
from .many_targets import MANY
from .scoring import KEPT_BYTES, Folds
from .spaces import Space
from .tridiagonal import Tridiagonal, form_of, form_of_moments, form_of_rows, has_even_samples

RANGE = 1e40  # of y and of the weights, either way: errors are summed to their fourth powers
TABLE_VALUES = 1 << 24
TALL, NARROW = 150, 24  # rows to a column from which eigenvectors pay, unless the columns are few
MOST_FOLDS = 10  # in sample space; with more, one spectrum of all the rows costs less
NO_DIVISOR = np.empty(0)


class Declined(Exception):
    """The problem is one for a spectrum."""


def _require(condition: Any) -> Any:
    if not condition:
        raise Declined
    return condition


def has_moderate_values(data: Dataset) -> bool:
    if type(data.Y) is not np.ndarray or not 1 / RANGE < survey(data.Y)[1] < RANGE:
        return False
    least, largest, _ = (1, 1, 1) if data.weights is None else survey(data.weights)
    return least > 1 / RANGE and largest < RANGE


def _rows_of(space: Space) -> Dataset:
    """The rows as one block, with their features made on the primal route."""
    data = space.data
    _require(not data.is_distributed and has_moderate_values(data))
    order = data.N if space.route == "dual" else space.mapped.D
    _require(order >= data.T or order < MANY)  # more targets share eigenvectors better
    if space.route == "dual":
        _require(has_even_samples(space))
        return data
    _require(data.is_in_memory and space.holds_all)
    _require(space.is_linear or 8 * data.N * space.mapped.D <= KEPT_BYTES)
    return space.mapped.loaded()


class QuickLeaveOneOut:
    def __init__(self, space: Space, least_l2: float | None) -> None:
        self.data = data = _rows_of(space)
        N, D = data.X.shape
        affordable = (N <= TALL * D or D <= NARROW) and 8 * N * D <= KEPT_BYTES
        _require(N > 2 and (space.route == "dual" or affordable))
        self.form: Tridiagonal = _require(form_of(space, least_l2))
        self.spectra = [self.form]
        weights, V = data.row_weights, self.form.directions(self.form.in_samples)
        self.total = float(N if data.weights is None else weights.sum())
        if self.form.in_samples:  # least squares leaves nothing, so nothing cancels
            self.problem = holdout.Problem(
                V, np.zeros(data.Y.shape), holdout.NONE, np.zeros(N), weights
            )
            return
        means, share = self.form.means[None], space.intercept / self.total
        d = filled(N, 1 - share) if data.weights is None else 1 - share * weights
        U = times(data.X, V, means[:, :D])
        self.problem = holdout.Problem(U, data.Y, holdout.NONE, d, weights, r_shift=means[:, D:])

    def errors(self, l2s: Array, pooled: bool) -> Any:
        N, T = self.data.Y.shape
        _require(len(l2s) * T * self.form.rank <= TABLE_VALUES)
        sums, divisors = holdout.error_sums(self.problem, self.form.leave_one_out(l2s), pooled)
        _require(survey(divisors)[0] > (0 if self.form.in_samples else DELICATE))
        return holdout.across_rows(sums, self.total, N, 1 / T if pooled else 1.0)

    def held_out(self, l2: Array) -> Array:
        if len(l2) == 1:
            return self.data.Y - holdout.errors_at(self.problem, self.form.leave_one_out(l2))
        predictions = self.data.Y.copy()
        for value in set(l2.tolist()):
            errors = holdout.errors_at(self.problem, self.form.leave_one_out(np.array([value])))
            predictions -= errors * (l2 == value)
        return predictions


class QuickFolds(Folds):
    def __init__(self, space: Space, folds: list[Fold], least_l2: float | None) -> None:
        _require(not space.standardize or (space.is_linear and space.route == "primal"))
        data = _rows_of(space)
        super().__init__(space, folds)
        if space.route == "primal":
            _require(is_partition(folds, data.N))
            X = data.X
            forms = (form_of_moments(space, m, least_l2) for m in space.fold_moments(folds))
        else:
            _require(len(folds) <= MOST_FOLDS)
            X = space.square
            forms = (form_of_rows(space, X, training_weights(data, f), least_l2) for f in folds)
        self.spectra: list[Tridiagonal] = list(map(_require, track(forms, len(folds), "folds")))
        self.problems = []
        weights = data.row_weights
        for (test, _), form in zip(folds, self.spectra, strict=True):
            shifts = form.means[None, : X.shape[1]], form.means[None, X.shape[1] :]
            rows = X[test], data.Y[test], holdout.NONE, NO_DIVISOR, weights[test]
            self.problems.append(holdout.Problem(*rows, *shifts))

    def errors(self, l2s: Array, pooled: bool) -> Any:
        T = self.space.data.T
        _require(len(l2s) * T * len(self.spectra[0].means) <= TABLE_VALUES)
        squares = np.empty((len(self.folds), len(l2s), 1 if pooled else T))
        for f, form in enumerate(self.spectra):
            problem = self.problems[f]
            if len(l2s) * T > 2 * (form.rank + len(problem.U)) and form.rank > NARROW:
                # The test rows are fewer to rotate than the solutions.
                U = times(problem.U, form.directions(), problem.u_shift)
                problem = problem._replace(U=U, u_shift=ZERO)
                W = form.in_coordinates(l2s, -1.0)
            else:
                W = form.solutions(l2s, -1.0)[:-1].T
            squares[f] = holdout.error_sums(problem, holdout.Tables(W), pooled)[0][..., 0]
        return self._record(l2s, squares, pooled)

    def held_out(self, l2: Array) -> Any:
        l2 = l2[None] if len(l2) > 1 else l2
        predictions = [
            times(problem.U, form.solutions(l2)[:-1], problem.u_shift) + problem.r_shift
            for problem, form in zip(self.problems, self.spectra, strict=True)
        ]
        return mean_held_out(self.space.data, self.folds, predictions)
