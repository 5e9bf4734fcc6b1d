"""Paths of fits, and the choice among them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from operator import index
from typing import Any

import numpy as np

from .. import _summary
from .._data.arrays import is_sparse
from .._data.frames import Names
from .._engine.runtime.views import Array
from .._problem import Problem
from .._solvers.solution import Report
from .._solvers.spectral.path import PathSolution
from .fit import Expansion, Fit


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
    reports: tuple[Report, ...]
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
        report: which scorer gave the errors, and which declined.
    """

    penalty: Any
    kernel: Any
    fit: Fit
    penalties: Array
    errors: Array
    std_errors: Array
    held_out: Any
    fold_errors: Array | None = None
    report: Report | None = None

    __repr__ = _summary.of_selection

    def predict(self, X: Any) -> Any:
        return self.fit.predict(X)


def make_path(
    problem: Problem, l2s: Array, path: PathSolution, reports: list[Report], route: str
) -> Path:
    """Wrap ridge's solutions."""
    data, (W, b, A) = problem.data, path
    target: Any = 0 if data.one_target else slice(None)
    stored = W.swapaxes(0, 1).reshape(len(l2s), -1)
    made = Path(l2s, b[:, target], route, tuple(reports), stored, data.names)
    if problem.kernel is not None:
        made._expansion = Expansion(problem.basis(route), W[:, 0].copy(), data.D)
        made.dual_coefs = None if A is None else A.swapaxes(0, 1)[..., target]
    return made
