"""`check=True` for the lasso's paths and cross-validation: each fit as `solve` would check it."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .._data.arrays import is_sparse
from .._data.dataset import Dataset
from .._data.folds import Fold
from .._engine.runtime.views import Array
from .._results.fit import Fit
from .._results.path import Path, Selection
from .._solvers.lasso.problem import Options
from .compare import check_fit, distance, judge

SCORING = 1e-7  # errors that come from the moments keep 8 digits


class Lasso(NamedTuple):
    """A problem, but for its l1."""

    data: Dataset
    options: Options
    factors: Array
    l2_ratio: float

    def check(self, fit: Fit, l1: float) -> None:
        l1s = l1 * self.factors[:, None]
        model = self.options._asdict()
        del model["tol"]
        report = fit.report
        if report.condition is not None:  # least squares, whose gap of 0 says nothing
            fit.report = report._replace(gap=None)
        check_fit(fit, self.data, kernel=None, l1=l1s, l2=self.l2_ratio * l1s, **model)
        fit.report = fit.report._replace(gap=report.gap)


def check_path(path: Path, lasso: Lasso) -> None:
    fits = list(path)
    for fit, l1 in zip(fits, path.penalties, strict=True):
        lasso.check(fit, l1)
    path.reports = tuple(fit.report for fit in fits)


def check_selection(chosen: Selection, folds: list[Fold], fits: list[Fit], lasso: Lasso) -> None:
    """`fits` are the folds' own at the chosen penalty.

    Each is compared on its training rows, since elsewhere the predictions need not be unique. The
    reported error is then compared with what those fits give on the rows that they left out.
    """
    lasso.check(chosen.fit, float(chosen.penalty))
    data = lasso.data.loaded()
    data = replace(data, X=data.X.tocsr()) if is_sparse(data.X) else data
    for fold, fit in zip(folds, fits, strict=True):
        part = data.take(fold.training_rows(data.N))
        share = part.row_weights.sum() / data.row_weights.sum()
        lasso._replace(data=part).check(fit, share * chosen.penalty)
    tests = [data.take(fold.test) for fold in folds]
    expected, terms = np.transpose(list(map(_held_out_error, fits, tests)))
    assert chosen.fold_errors is not None
    reported = chosen.fold_errors[chosen.penalties == chosen.penalty][0]
    error = distance(np.sqrt(reported), np.sqrt(expected), terms=np.sqrt(terms))
    worst = max(fit.report.check_error or 0.0 for fit in [chosen.fit, *fits])
    judge(chosen.fit, expected, error, SCORING, data)
    chosen.fit.report = chosen.fit.report._replace(check_error=max(error, worst))


def _held_out_error(fit: Fit, test: Dataset) -> list[float]:
    """The mean square of the residuals, and that of the terms whose rounding is in them."""
    X, W = test.X.astype(np.float64), np.reshape(np.asarray(fit.coef), (test.D, test.T))
    residuals = test.Y - X @ W - fit.intercept
    terms = abs(test.Y) + abs(X) @ abs(W)
    return [np.average((A**2).mean(axis=1), weights=test.weights) for A in (residuals, terms)]
