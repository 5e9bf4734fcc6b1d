"""`check=True`: the same problem through plain SciPy, and a comparison."""

from dataclasses import replace
from typing import Any

import numpy as np

from .._data.arrays import is_sparse
from .._data.dataset import Dataset
from .._errors import CheckError
from .._problem import Problem
from .._results.fit import Fit
from .._results.posterior import Posterior
from .._solvers.solution import EPS
from .._typing import Array
from ..kernels import Kernel, Nystrom
from ..kernels._basis import read_kernel

PROMISE, PROMISE_FLOAT32 = 1e-10, 1e-4
SLACK = 100  # the reference rounds too, and a condition is only an estimate
LOOSEST = 0.1  # no condition excuses more
OBJECTIVE = 1e-6  # of the norm of y
NYSTROM = 1e-5  # the two sides may drop different redundant directions
ROWS = 2000  # on which kernel predictions are compared


def reference_inputs(data: Dataset, kernel: Any) -> tuple[Any, Array, dict[str, Any]]:
    """X and y in float64, and the arguments that make the reference see the same model."""
    data.require_local("check=True", "Check a sample of the rows that fits in memory.")
    data = data.loaded()
    X = data.X.astype(np.float64, copy=False)
    if data.names and isinstance(kernel, Kernel | Nystrom):
        kernel = read_kernel(kernel, data.names)
    return X, data.y, {"weights": data.weights, "kernel": kernel}


def _some_rows(X: Any) -> Any:
    return (X.tocsr() if is_sparse(X) else X)[:: -(-X.shape[0] // ROWS)]


def rounded_again(X: Any) -> Any:
    moved = X.copy()
    values = moved.data if is_sparse(X) else moved
    values *= 1 + EPS * np.random.default_rng(0).integers(-2, 3, values.shape)
    return moved


def distance(ours: Array, theirs: Array, level: Any = 0.0, terms: Array | None = None) -> float:
    """The largest relative distance over targets, measured against the spread about `level`.

    `terms` is the size of what was summed for each value: an offset's own rounding is no error.
    """
    error = np.linalg.norm(ours - theirs, axis=0)
    size = np.linalg.norm(theirs - level, axis=0)
    floor = 1e-4 * np.linalg.norm(theirs if terms is None else terms, axis=0) + 1e-300
    return float(np.max(error / np.maximum(size, floor)))


def _prediction_distance(fit: Fit, expected: Any, rows: Any, y: Array, intercept: bool) -> float:
    theirs, coef = expected.predict(rows), fit.coef
    if fit._expansion is not None and fit._expansion.basis is None:
        coef = fit._expansion.weights.reshape(-1, *y.shape[1:])
    terms = abs(theirs) + (0 if coef is None else abs(rows) @ abs(coef))
    return distance(fit.predict(rows), theirs, intercept * y.mean(axis=0) + y.std(axis=0), terms)


def _excess_objective(fit: Fit, expected: Any, data: Dataset, model: dict[str, Any]) -> float:
    """The root of our objective less the reference's, beyond the rounding of the reference's."""
    data = data.loaded()
    roots = np.sqrt(data.row_weights)[:, None]
    units = Problem(data, standardize=model["standardize"]).units[:, None]
    l1, l2 = model.get("l1", 0) * np.sqrt(units), model["l2"] * units

    def cost(W: Array, b: Array) -> Array:
        residuals = roots * (data.Y - b - data.X @ W)
        return np.sqrt(np.square(residuals).sum(axis=0) + (l2 * W * W + l1 * abs(W)).sum(axis=0))

    ours, theirs = (
        (np.asarray(f.coef).reshape(data.D, -1), np.asarray(f.intercept)) for f in (fit, expected)
    )
    rounding = 16 * EPS * np.linalg.norm(roots * (abs(data.X) @ abs(theirs[0])), axis=0)
    size = cost(np.zeros_like(ours[0]), model["intercept"] * data.Y.mean(axis=0)) + 1e-300
    return float(np.max((cost(*ours) - cost(*theirs) - rounding) / size, initial=0))


def _evidence_distance(result: Posterior, expected: Any, y: Array) -> float:
    """Beyond the rounding of the weighted y, which shows when the noise is nearly as small."""
    rounding = SLACK * EPS * float(np.linalg.norm(y)) / (result.noise_std or np.inf)
    gap = max(abs(result.log_evidence - expected.log_evidence) - rounding, 0.0)
    return gap / (len(y) + abs(expected.log_evidence))


def judge(result: Any, expected: Any, error: float, allowed: float, data: Dataset) -> None:
    """Record the error in the result's report, or raise."""
    promised = PROMISE_FLOAT32 if data.eps > EPS else 2 * PROMISE
    allowed = max(min(allowed, LOOSEST), promised)
    fit = result.fit if isinstance(result, Posterior) else result
    fit.report = fit.report._replace(check_error=error)
    if not error <= allowed:
        message = f"The answer is {error:.1e} from SciPy's; conditioning explains {allowed:.1e}"
        raise CheckError(message, result, expected)


def check_fit(fit: Fit, data: Dataset, *, kernel: Any, **model: Any) -> None:
    from .. import reference

    X, y, same = reference_inputs(data, kernel)
    expected: Any = reference.solve(X, y, **same, **model)
    allowed = SLACK * EPS * (fit.report.condition or 1.0)
    error = _prediction_distance(fit, expected, _some_rows(X), y, model["intercept"])
    if fit.report.gap is not None:
        # Coefficients need not be unique here, but a gap g bounds the fitted values' error by √g.
        allowed = 10 * np.sqrt(max(fit.report.gap, EPS))
        # Among near copies of a column, the reference's answer may be the worse.
        if error > allowed and "qr" in fit.report.method:
            error, allowed = _excess_objective(fit, expected, data, model), OBJECTIVE
    elif kernel is None:
        problem = Problem(data, None, model["intercept"])
        columns, norms = problem.columns, problem.norms
        # Where y is orthogonal to X, SciPy's coefficients are y's rounding.
        spread = 0.1 * problem.target_variances()[None] ** 0.5

        def from_expected(answer: Any) -> float:
            ours, theirs = (
                (norms * f.coef.T).T.reshape(len(norms), -1) for f in (answer, expected)
            )
            return distance(ours, theirs, terms=spread * data.count**0.5)

        raw = columns.norms(False)[norms > 0]
        if "qr" in fit.report.method and len(raw):  # it takes X's own rounding for no signal
            allowed *= np.max(raw / norms[norms > 0])
        is_singular = (fit.report.rank or data.D) < data.D or fit.report.method == "qr"
        if is_singular and len(raw):  # which answer is shortest depends on the units
            allowed *= 1 if model["standardize"] else raw.max() / raw.min()
        error = max(error, from_expected(fit))
        if error > max(allowed, PROMISE):  # X rounded again shows how well SciPy knows the answer
            again = reference.solve(rounded_again(X), y, weights=data.weights, **model)
            allowed = max(allowed, SLACK * from_expected(again))
        if error > min(allowed, LOOSEST) and allowed > LOOSEST**2:  # then only the fit is known
            error, allowed = _excess_objective(fit, expected, data, model), OBJECTIVE
    elif isinstance(kernel, Nystrom):
        allowed = max(allowed, NYSTROM)
    judge(fit, expected, error, allowed, data)


def check_posterior(
    result: Posterior, problem: Problem, mean: Array | None, errors: Array | None
) -> None:
    """Compare the mean, the deviations and the evidence, at the scales that the result has."""
    worst, factors, kernel = 0.0, problem.penalty_factor, result.kernel
    for t in range(problem.data.T):
        held, data = result._held(t), replace(problem.data.with_targets([t]), one_target=True)
        model = {"intercept": problem.intercept, "standardize": problem.standardize}
        stds = held.prior_std if factors is None else np.where(factors, held.prior_std, np.inf)
        prior = {
            "prior_std": stds,
            "prior_mean": 0 if mean is None else mean,
            "trend": problem.trend,
        }
        y_std = None if errors is None else np.sqrt(errors[:, t])
        _check_target(held, data, kernel, y_std=y_std, **model, **prior)
        worst = max(worst, held.report.check_error or 0.0)
    result.fit.report = result.report._replace(check_error=worst)


def _check_target(result: Posterior, data: Dataset, kernel: Any, **model: Any) -> None:
    from .. import reference

    X, y, same = reference_inputs(data, kernel)
    interpolates = result.noise_std == 0 and model["y_std"] is None
    if interpolates and kernel is None:  # the reference does that only by kernels
        if np.isinf(stds := model["prior_std"]).any() or np.any(model["prior_mean"]):
            raise ValueError("check=True with noise_std=0 needs a finite prior, with a mean of 0")
        same["kernel"], model["prior_std"] = lambda A, B: (A * np.square(stds)) @ B.T, 1.0
    scales: dict[str, Any] = {"noise_std": result.noise_std}
    expected = reference.posterior(X, y, **same, **scales | model)
    rows = _some_rows(X)
    errors = [_prediction_distance(result.fit, expected, rows, y, model["intercept"])]
    # Variances are measured from X's mean, whose rounding shows if it dwarfs the spread.
    columns = Problem(data).columns
    norms = columns.norms(model["intercept"])
    offset = np.max(columns.norms(False) / np.where(norms > 0, norms, np.inf))
    allowed = SLACK * EPS * max(result.report.condition or 1.0, offset)
    if allowed < LOOSEST:  # beyond this, the misfit is mostly rounding error
        errors.append(_evidence_distance(result, expected, y * np.sqrt(data.row_weights)))
    if not isinstance(result.kernel, str):
        variances = [p.predict_std(rows, include_noise=True) ** 2 for p in (result, expected)]
        # A variance that is subtracted from its prior keeps few digits.
        floor = 1e-2 * np.mean((y - model["intercept"] * y.mean()) ** 2)
        errors.append(distance(variances[0] + floor, variances[1] + floor))
    least = NYSTROM if isinstance(result.kernel, Nystrom) else 1e-9
    judge(result, expected, max(errors), max(allowed, least), data)
