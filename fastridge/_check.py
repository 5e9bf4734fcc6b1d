"""`check=True`: the same problem through plain SciPy, and a comparison."""

from typing import Any

import numpy as np

from ._data.arrays import is_sparse
from ._data.dataset import Dataset
from ._engine.views import Array
from ._errors import CheckError
from ._results import Fit
from ._solvers.solution import EPS
from .kernels import Nystrom

PROMISE, PROMISE_FLOAT32 = 1e-10, 1e-4
SLACK = 100  # the reference rounds too, and a condition is only an estimate
ROWS = 2000  # on which kernel predictions are compared


def reference_inputs(data: Dataset, kernel: Any, basis: Any) -> tuple[Any, Array, dict[str, Any]]:
    """X and y in float64, and the arguments that make the reference see the same model."""
    data.require_local("check=True", "Check a sample of the rows that fits in memory.")
    data = data.loaded()
    if isinstance(kernel, Nystrom):
        kernel = Nystrom(kernel.kernel, basis.functions.centers)
    y = data.Y[:, 0] if data.one_target else data.Y
    return data.X.astype(np.float64, copy=False), y, {"weights": data.weights, "kernel": kernel}


def distance(ours: Array, theirs: Array, level: Any = 0.0) -> float:
    """The largest relative distance over targets, measured against the spread about `level`."""
    error, size = np.linalg.norm(ours - theirs, axis=0), np.linalg.norm(theirs - level, axis=0)
    floor = 1e-4 * np.linalg.norm(theirs, axis=0) + 1e-300  # an offset's own rounding is no error
    return float(np.max(error / np.maximum(size, floor)))


def judge(result: Any, expected: Any, error: float, allowed: float, data: Dataset) -> None:
    """Record the error in the result's report, or raise."""
    allowed = max(allowed, PROMISE_FLOAT32 if data.X.dtype == np.float32 else 2 * PROMISE)
    result.report = result.report._replace(check_error=error)
    if not error <= allowed:
        message = f"The answer differs from SciPy's by {error:.1e}, where conditioning explains {allowed:.1e}"
        raise CheckError(message, result, expected)


def check_fit(fit: Fit, data: Dataset, *, kernel: Any, **model: Any) -> None:
    from . import reference

    X, y, same = reference_inputs(data, kernel, fit.expansion and fit.expansion.basis)
    expected = reference.solve(X, y, **same, **model)
    rows = X[:: -(-data.N // ROWS)] if not is_sparse(X) else X.tocsr()[:: -(-data.N // ROWS)]
    theirs = expected.predict(rows)
    allowed = SLACK * EPS * (fit.report.condition or 1.0)
    error = distance(fit.predict(rows), theirs, y.mean(axis=0) + np.std(y, axis=0))
    if fit.report.gap is not None:
        # Coefficients need not be unique here, but a gap g bounds the fitted values' error by √g.
        allowed = 10 * np.sqrt(max(fit.report.gap, EPS))
    elif kernel is None:
        norms = np.sqrt(X.power(2).sum(axis=0)) if is_sparse(X) else X.std(axis=0)
        ours, exact = ((norms * answer.coef.T).T for answer in (fit, expected))
        error = max(error, distance(ours, exact))
    elif isinstance(kernel, Nystrom):
        allowed = max(allowed, 1e-5)  # the two may drop different redundant directions
    judge(fit, expected, error, min(allowed, 0.1), data)
