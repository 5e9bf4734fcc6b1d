"""`check=True`: the same problem through plain SciPy, and a comparison."""

from typing import Any

import numpy as np

from ._bayes import Posterior
from ._data.arrays import is_sparse
from ._data.dataset import Dataset
from ._data.scaling import column_norms
from ._engine.views import Array
from ._errors import CheckError
from ._results import Fit
from ._solvers.solution import EPS
from .kernels import Nystrom

PROMISE, PROMISE_FLOAT32 = 1e-10, 1e-4
SLACK = 100  # the reference rounds too, and a condition is only an estimate
ROWS = 2000  # on which kernel predictions are compared


def reference_inputs(data: Dataset, kernel: Any) -> tuple[Any, Array, dict[str, Any]]:
    """X and y in float64, and the arguments that make the reference see the same model."""
    data.require_local("check=True", "Check a sample of the rows that fits in memory.")
    data = data.loaded()
    y = data.Y[:, 0] if data.one_target else data.Y
    return data.X.astype(np.float64, copy=False), y, {"weights": data.weights, "kernel": kernel}


def _some_rows(X: Any) -> Any:
    return (X.tocsr() if is_sparse(X) else X)[:: -(-X.shape[0] // ROWS)]


def distance(ours: Array, theirs: Array, level: Any = 0.0, terms: Array | None = None) -> float:
    """The largest relative distance over targets, measured against the spread about `level`.

    `terms` is the size of what was summed for each value: an offset's own rounding is no error.
    """
    error, size = np.linalg.norm(ours - theirs, axis=0), np.linalg.norm(theirs - level, axis=0)
    floor = 1e-4 * np.linalg.norm(theirs if terms is None else terms, axis=0) + 1e-300
    return float(np.max(error / np.maximum(size, floor)))


def _prediction_distance(fit: Fit, expected: Any, rows: Any, y: Array, intercept: bool) -> float:
    theirs, coef = expected.predict(rows), fit.coef
    if fit.expansion is not None and fit.expansion.basis is None:
        coef = fit.expansion.weights.reshape(-1, *y.shape[1:])
    terms = abs(theirs) + (0 if coef is None else abs(rows) @ abs(coef))
    return distance(fit.predict(rows), theirs, intercept * y.mean(axis=0) + y.std(axis=0), terms)


def judge(result: Any, expected: Any, error: float, allowed: float, data: Dataset) -> None:
    """Record the error in the result's report, or raise."""
    allowed = max(allowed, PROMISE_FLOAT32 if data.X.dtype == np.float32 else 2 * PROMISE)
    fit = result.fit if isinstance(result, Posterior) else result
    fit.report = fit.report._replace(check_error=error)
    if not error <= allowed:
        message = f"The answer is {error:.1e} from SciPy's; conditioning explains {allowed:.1e}"
        raise CheckError(message, result, expected)


def check_fit(fit: Fit, data: Dataset, *, kernel: Any, **model: Any) -> None:
    from . import reference

    X, y, same = reference_inputs(data, kernel)
    expected: Any = reference.solve(X, y, **same, **model)
    allowed = SLACK * EPS * (fit.report.condition or 1.0)
    error = _prediction_distance(fit, expected, _some_rows(X), y, model["intercept"])
    if fit.report.gap is not None:
        # Coefficients need not be unique here, but a gap g bounds the fitted values' error by √g.
        allowed = 10 * np.sqrt(max(fit.report.gap, EPS))
    elif kernel is None:
        norms = column_norms(data, model["intercept"])

        def from_expected(answer: Any) -> float:
            return distance((norms * answer.coef.T).T, (norms * expected.coef.T).T)

        error = max(error, from_expected(fit))
        if error > max(allowed, PROMISE):  # the rows in another order show SciPy's own rounding
            again = reference.solve(X[::-1], y[::-1], weights=data.row_weights[::-1], **model)
            allowed = max(allowed, SLACK * from_expected(again))
    elif isinstance(kernel, Nystrom):
        allowed = max(allowed, 1e-5)  # the two may drop different redundant directions
    judge(fit, expected, error, min(allowed, 0.1), data)


def check_posterior(result: Posterior, data: Dataset, **model: Any) -> None:
    """Compare the mean, the deviations and the evidence, at the scales that the result has."""
    from . import reference

    X, y, same = reference_inputs(data, result.kernel)
    if result.noise_std == 0 and result.kernel is None:  # the reference interpolates by kernels
        same["kernel"] = lambda A, B: (A * np.square(result.prior_std)) @ B.T
        model["prior_std"] = 1.0
    scales = {"prior_std": result.prior_std, "noise_std": result.noise_std}
    expected, rows = reference.posterior(X, y, **same, **scales | model), _some_rows(X)
    evidence = abs(result.log_evidence - expected.log_evidence) / (
        data.N + abs(expected.log_evidence)
    )
    errors = [_prediction_distance(result.fit, expected, rows, y, model["intercept"]), evidence]
    if not isinstance(result.kernel, str):
        variances = [p.predict_std(rows, include_noise=True) ** 2 for p in (result, expected)]
        floor = 1e-2 * y.var()  # a variance that is subtracted from its prior keeps few digits
        errors.append(distance(variances[0] + floor, variances[1] + floor))
    allowed = max(
        SLACK * EPS * (result.report.condition or 1.0),
        1e-5 * isinstance(result.kernel, Nystrom),
        1e-9,
    )
    judge(result, expected, max(errors), min(allowed, 0.1), data)
