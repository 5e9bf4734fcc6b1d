"""`check=True` for the lasso's paths and cross-validation: each fit as `solve` would check it."""

from dataclasses import replace

import numpy as np

from .._data.arrays import is_sparse
from .._data.dataset import Dataset
from .._data.folds import Fold
from .._problem import Problem
from .._results.fit import Fit
from .._results.path import Path
from .._results.selection import Selection
from .._solvers.lasso.problem import Options
from .blocks import check_blocks
from .compare import check_fit, distance, judge

SCORING_TOL = 1e-7  # errors that come from the moments keep 8 digits


def _check(fit: Fit, problem: Problem, options: Options, l1: float, l2_ratio: float) -> None:
    factors = problem.penalty_factor
    l1s = l1 * (np.ones((1, 1)) if factors is None else factors[:, None])
    if options.has_blocks and fit.report.condition is None:
        check_blocks(fit, problem, options, l1s, l2_ratio * l1s)
        return
    model = {"intercept": problem.intercept, "standardize": problem.standardize}
    report = fit.report
    if report.condition is not None:  # least squares, whose gap of 0 says nothing
        fit.report = report._replace(gap=None)
    check_fit(
        fit,
        problem.data,
        kernel=None,
        l1=l1s,
        l2=l2_ratio * l1s,
        positive=options.positive,
        **model,
    )
    fit.report = fit.report._replace(gap=report.gap)


def check_path(path: Path, problem: Problem, options: Options, l2_ratio: float) -> None:
    fits = list(path)
    for fit, l1 in zip(fits, path.penalties, strict=True):
        _check(fit, problem, options, l1, l2_ratio)
    path.reports = tuple(fit.report for fit in fits)


def check_selection(
    chosen: Selection,
    folds: list[Fold],
    fits: list[Fit],
    scored: list[Fit],
    problem: Problem,
    options: Options,
    l2_ratio: float,
) -> None:
    """`fits` are the folds' lassos at the chosen penalty, and then that of all the rows.

    `scored` are the folds' after any relaxing.

    Each is compared on its training rows, since elsewhere the predictions need not be unique. The
    reported error is then compared with what those fits give on the rows that they left out.
    """
    _check(fits[-1], problem, options, float(chosen.penalty), l2_ratio)
    data = problem.data.loaded()
    data = replace(data, X=data.X.tocsr()) if is_sparse(data.X) else data
    for fold, fit in zip(folds, fits[:-1], strict=True):
        part = data.take(fold.training_rows(data.N))
        share = part.row_weights.sum() / data.row_weights.sum()
        training = replace(problem, data=part, known={})
        _check(fit, training, options, share * float(chosen.penalty), l2_ratio)
    tests = [data.take(fold.test) for fold in folds]
    expected, terms = np.transpose(list(map(_held_out_error, scored, tests)))
    assert chosen.fold_errors is not None
    reported = chosen.fold_errors[chosen.penalties == chosen.penalty][0]
    error = distance(np.sqrt(reported), np.sqrt(expected), terms=np.sqrt(terms))
    worst = max(fit.report.check_error or 0.0 for fit in fits)
    judge(chosen.fit, expected, error, SCORING_TOL, data)
    chosen.fit.report = chosen.fit.report._replace(check_error=max(error, worst))


def _held_out_error(fit: Fit, test: Dataset) -> list[float]:
    """The mean square of the residuals, and that of the terms whose rounding is in them."""
    X, W = test.X.astype(np.float64), np.reshape(np.asarray(fit.coef), (test.D, test.T))
    residuals = test.Y - X @ W - fit.intercept
    terms = abs(test.Y) + abs(X) @ abs(W)
    return [np.average((A**2).mean(axis=1), weights=test.weights) for A in (residuals, terms)]
