"""Paths of fits, and the choice among them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from operator import index
from typing import Any

import numpy as np

from .. import _summary
from .._data.arguments import WHOLE, check_sign, per_feature, whole_number
from .._data.arrays import is_sparse, read_floats
from .._data.dataset import Dataset
from .._data.frames import Names
from .._engine.blas.scan import survey
from .._engine.runtime.views import Array, filled
from .._solvers.solution import Report
from .fit import Expansion, Fit

TIE = 1e-13  # errors this close differ only by rounding
RULES = ("min", "1se")


class _Later:
    """A path's reports, which may be given as a function: making them outlasts a small path."""

    def __get__(self, path: Any, _: Any = None) -> tuple[Report, ...]:
        if path is None:
            raise AttributeError("reports")  # which tells the dataclass that there is no default
        if callable(path._reports):
            path._reports = path._reports()
        return path._reports

    def __set__(self, path: Any, reports: Any) -> None:
        path._reports = reports


@dataclass(eq=False)
class Path:
    """A fit at each of K penalties: `path[k]` is a Fit. Several targets add a last axis T.

    Attributes:
        penalties: (K,), in the order given.
        intercepts: (K,).
        reports: each fit's report.
    """

    penalties: Array
    intercepts: Array
    route: str
    reports: _Later = _Later()
    _stored: Any = None  # (K, width·T), each row a flattened (width, T): CSR for a large lasso
    feature_names: Names | None = None
    dual_coefs: Array | None = None
    _expansion: Expansion | None = None  # any one fit's, for its basis

    __repr__ = _summary.of_path

    @cached_property
    def coefs(self) -> Array | None:
        """(K, D), or None with a kernel. A lasso path is sparse until this is asked for."""
        return None if self._expansion else self._dense(slice(None))

    @property
    def gaps(self) -> Array | None:
        """(K,) relative duality gaps, for the lasso."""
        return None if self.reports[0].gap is None else np.array([r.gap for r in self.reports])

    def _dense(self, rows: slice) -> Array:
        values = self._stored if rows == slice(None) else self._stored[rows]
        values = values.toarray() if is_sparse(values) else values
        return values.reshape(len(values), -1, *self.intercepts.shape[1:])

    def __len__(self) -> int:
        return len(self.penalties)

    def __iter__(self) -> Iterator[Fit]:
        return (self[k] for k in range(len(self)))

    def __getitem__(self, k: int) -> Fit:
        k = range(len(self))[index(k)]
        coef = self._dense(slice(k, k + 1))[0].copy()
        b = self.intercepts[k].copy()
        fit = Fit(coef, b if b.ndim else float(b), self.route, self.reports[k], self.feature_names)
        if self._expansion:
            fit.coef = None
            fit._expansion = replace(self._expansion, weights=coef.reshape(len(coef), -1))
            fit.dual_coef = None if self.dual_coefs is None else self.dual_coefs[k].copy()
        return fit


@dataclass(eq=False)
class Selection:
    """The outcome of cross-validation.

    Attributes:
        penalty: the chosen penalty; (T,) with `per_target`.
        kernel: the chosen kernel, or None.
        fit: the model of all the rows at that penalty.
        penalties: (K,), all that were tried.
        errors: (K,) weighted mean squared errors on held-out rows; (K, T) with `per_target`.
        std_errors: their standard errors across folds.
        held_out: each row's prediction by the folds that left it out; NaN if none did.
        fold_errors: (K, folds) or (K, folds, T): `errors` by fold. None for ridge's leave-one-out.
    """

    penalty: Any
    kernel: Any
    fit: Fit
    penalties: Array
    errors: Array
    std_errors: Array
    held_out: Any
    fold_errors: Array | None = None

    __repr__ = _summary.of_selection

    def predict(self, X: Any) -> Any:
        return self.fit.predict(X)


def read_grid(grid: Any, name: str) -> int | Array:
    """A count of penalties to make, or the penalties themselves."""
    if isinstance(grid, WHOLE):
        return whole_number(grid, name)
    values = check_sign(read_floats(grid, name), name)
    if values.ndim != 1 or not len(values):
        raise ValueError(f"{name} must be a count, or a list of penalties, not {grid!r}")
    return values.copy()


def least_of(grid: Array | int | None) -> float | None:
    """None for a grid that is yet to be made."""
    return survey(grid)[0] if isinstance(grid, np.ndarray) else None


def read_factors(penalty_factor: Any, data: Dataset) -> Array:
    """One multiplier for each feature's penalties."""
    if penalty_factor is None:
        return filled(data.D, 1.0)
    factors = per_feature(penalty_factor, "penalty_factor", data.D, data.names)
    return check_sign(factors, "penalty_factor")


def is_clear_minimum(errors: Array, best: int) -> bool:
    return np.count_nonzero(errors <= errors.item(best) * (1 + TIE)) == 1


def choose(penalties: Array, errors: Array, std_errors: Array, rule: str) -> Any:
    """The index of the chosen penalty, for each column of `errors`. Ties go to the largest."""
    if errors.size == len(errors) and rule == "min":  # one curve, whose minimum is seldom tied
        best = errors.argmin(axis=0)
        if is_clear_minimum(errors, best.item()):
            return best
    bar = errors.min(axis=0) * (1 + TIE)
    if rule == "1se":
        bar = bar + np.take_along_axis(std_errors, errors.argmin(axis=0)[None], axis=0)[0]
    return np.where((errors <= bar).T, penalties, -1.0).argmax(axis=-1)
