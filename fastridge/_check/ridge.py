"""`check=True` for ridge's paths and cross-validation, against the reference's refits."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from .._data.arrays import dense
from .._data.dataset import Dataset
from .._data.folds import Fold, mean_held_out, training_weights
from .._problem import Problem
from .._results.fit import Fit
from .._results.path import Path
from .._solvers.solution import EPS
from .._typing import Array
from ..kernels import Nystrom
from .compare import (
    LOOSEST,
    NYSTROM,
    SLACK,
    check_fit,
    distance,
    judge,
    reference_inputs,
    rounded_again,
)

HELD_OUT = 1e-6  # a search works to 8 digits, and a high leverage costs it some more
REFITS = 12  # leave-one-out is checked on so many rows at even steps, and so many of the worst


def _model(problem: Problem, l2: Array) -> dict[str, Any]:
    """The arguments of `solve` at one penalty, or one for each target."""
    penalties = np.outer(1 if problem.penalty_factor is None else problem.penalty_factor, l2)
    options = {"intercept": problem.intercept, "standardize": problem.standardize}
    return {"l2": penalties, "trend": problem.trend, **options}


def check_path(path: Path, problem: Problem, kernel: Any) -> None:
    fits = list(path)
    for fit, l2 in zip(fits, path.penalties[:, None], strict=True):
        check_fit(fit, problem.data, kernel=kernel, **_model(problem, l2))
    path.reports = tuple(fit.report for fit in fits)


def _refits(
    data: Dataset, kernel: Any, folds: list[Fold], model: dict[str, Any], scales_once: bool
) -> Array:
    """(N, T): the reference's mean prediction for each row that is tested, and NaN for the rest."""
    from .. import reference

    X = dense(data.X).astype(np.float64)
    centers = kernel._choose(X, data.weights) if isinstance(kernel, Nystrom) else None
    if scales_once and model["standardize"]:
        scaling = Problem(data, None, model["intercept"], True).scaling
        model = model | {"standardize": False}
        X, centers = scaling(X), None if centers is None else scaling(centers)
    kernel = kernel if centers is None else replace(kernel, centers=centers)
    fits = (
        reference.solve(X, data.Y, kernel=kernel, weights=training_weights(data, fold), **model)
        for fold in folds
    )
    predictions = [fit.predict(X[fold.test]) for fit, fold in zip(fits, folds, strict=True)]
    return mean_held_out(data, folds, predictions)


def check_choice(
    fit: Fit, held_out: Array, problem: Problem, kernel: Any, l2: Array, folds: list[Fold] | None
) -> None:
    """The chosen fit, and the held-out predictions (N, T) at its penalty."""
    model = _model(problem, l2)
    check_fit(fit, problem.data, kernel=kernel, **model)
    data, of_fit = problem.data.loaded(), fit.report.check_error or 0.0
    allowed = SLACK * EPS * (fit.report.condition or 1.0)
    if allowed * EPS > HELD_OUT:  # rounding decides the rank, and so what refits make of new rows
        return
    tested = folds
    if tested is None:
        rows, misses = problem.rows, abs(held_out - data.Y).max(axis=1)[problem.rows]
        rows = np.union1d(rows[:: -(-len(rows) // REFITS)], rows[np.argsort(misses)[-REFITS:]])
        tested = [Fold(row) for row in rows[:, None]]
    theirs = reference_inputs(data, kernel)[2]["kernel"]
    refits = partial(_refits, kernel=theirs, folds=tested, model=model, scales_once=folds is None)
    expected = refits(data)
    known = ~np.isnan(expected[:, 0])
    level = problem.intercept * data.Y.mean(axis=0) + data.Y.std(axis=0)
    error = distance(held_out[known], expected[known], level)
    if error > LOOSEST and allowed > LOOSEST:  # X rounded again shows how well SciPy knows them
        again = refits(replace(data, X=rounded_again(data.X)))
        if SLACK * distance(again[known], expected[known], level) > error:
            return
    least = 100 * NYSTROM if isinstance(kernel, Nystrom) else HELD_OUT
    judge(fit, expected, error, max(allowed, least), data)
    fit.report = fit.report._replace(check_error=max(error, of_fit))
