"""Leave-one-out and K-fold from tridiagonal forms. They decline any problem that needs care."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ..._data.blocks import MADE_VALUES
from ..._data.dataset import Dataset
from ..._data.folds import (
    Fold,
    held_out_blocks,
    is_partition,
    mean_held_out,
    squares_from_moments,
    training_weights,
)
from ..._data.products import times
from ..._engine.blas.gemm import ZERO
from ..._engine.blas.scan import survey
from ..._engine.ridge import holdout
from ..._engine.runtime.views import Array, filled
from ..._problem import Space
from ..._progress import track
from .high_leverage import DELICATE
from .many_targets import MANY
from .scoring import KEPT_BYTES, Folds
from .tridiagonal import Tridiagonal, form_of, form_of_moments, form_of_rows, has_even_samples

RANGE = 1e40  # of y and of the weights, either way: errors are summed to their fourth powers
TABLE_VALUES = 1 << 24
TALL, NARROW = 150, 24  # rows to a column from which eigenvectors pay, unless the columns are few
MOST_FOLDS = 10  # in sample space; with more, one spectrum of all the rows costs less
CANCELLATION = 1e4  # leaves an error from the moments some 10 digits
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
            self.problem = holdout.Terms(
                V, np.zeros(data.Y.shape), holdout.NONE, np.zeros(N), weights
            )
            return
        means, share = self.form.means[None], space.intercept / self.total
        d = filled(N, 1 - share) if data.weights is None else 1 - share * weights
        U = times(data.X, V, means[:, :D])
        self.problem = holdout.Terms(U, data.Y, holdout.NONE, d, weights, r_shift=means[:, D:])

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
        self.rows = data if space.route == "primal" else Dataset(X, data.Y, data.weights)
        # Scattered rows have to be copied, so only a few are kept from one round to the next.
        self.kept = list(self._problems()) if X.size + data.Y.size <= MADE_VALUES else None
        self.is_tall = space.route == "primal" and 2 * len(folds) * data.D < data.N

    def _problems(self) -> Iterator[tuple[int, holdout.Terms]]:
        """Blocks of test rows, each with its fold's index."""
        D = self.rows.D
        for f, block in held_out_blocks(self.rows, self.folds):
            means = self.spectra[f].means[None]
            rows = block.X, block.Y, holdout.NONE, NO_DIVISOR, block.row_weights
            yield f, holdout.Terms(*rows, means[:, :D], means[:, D:])

    def _squares_from_moments(self, l2s: Array) -> Array | None:
        """(folds, K, T), with no pass over the rows. None where too many digits would cancel."""
        D, T = self.rows.D, self.rows.T
        targets = np.tile(np.arange(T), len(l2s))
        squares, terms = np.empty((2, len(self.folds), len(targets)))
        for f, (form, test) in enumerate(zip(self.spectra, self.space.known_tests, strict=True)):
            W = form.solutions(l2s)[:-1]
            step = (test.means[0] - form.means) + test.means[1]
            biases = step[D + targets] - np.einsum("j,jk->k", step[:D], W)
            squares[f], terms[f] = squares_from_moments(test, W, targets, biases)
        return (
            squares.reshape(len(squares), -1, T)
            if (terms <= CANCELLATION * squares).all()
            else None
        )

    def _squares_from_rows(self, l2s: Array, pooled: bool) -> Array:
        T = self.rows.T
        squares = np.zeros((len(self.folds), len(l2s), 1 if pooled else T))
        for f, problem in self.kept or self._problems():
            form = self.spectra[f]
            if len(l2s) * T > 2 * (form.rank + len(problem.U)) and form.rank > NARROW:
                # The test rows are fewer to rotate than the solutions.
                U = times(problem.U, form.directions(), problem.u_shift)
                problem = problem._replace(U=U, u_shift=ZERO)
                W = form.in_coordinates(l2s, -1.0)
            else:
                W = form.solutions(l2s, -1.0)[:-1].T
            squares[f] += holdout.error_sums(problem, holdout.Tables(W), pooled)[0][..., 0]
        return squares

    def errors(self, l2s: Array, pooled: bool) -> Any:
        _require(len(l2s) * self.rows.T * len(self.spectra[0].means) <= TABLE_VALUES)
        squares = self._squares_from_moments(l2s) if self.is_tall and not self.kept else None
        if squares is None:
            squares = self._squares_from_rows(l2s, pooled)
        return self._record(l2s, squares.sum(axis=2, keepdims=True) if pooled else squares, pooled)

    def held_out(self, l2: Array) -> Any:
        l2 = l2[None] if len(l2) > 1 else l2
        W = [form.solutions(l2)[:-1] for form in self.spectra]
        parts: list[list[Array]] = [[] for _ in self.folds]
        for f, problem in self.kept or self._problems():
            parts[f].append(times(problem.U, W[f], problem.u_shift) + problem.r_shift)
        return mean_held_out(self.space.data, self.folds, list(map(np.concatenate, parts)))
