"""`check=True` for blocks and bounds, by the objective: the coefficients need not be unique."""

from typing import Any

import numpy as np

from .._problem import Problem
from .._results.fit import Fit
from .._solvers.lasso.problem import Options
from .._typing import Array
from .compare import judge, reference_inputs


def check_blocks(fit: Fit, problem: Problem, options: Options, l1: Array, l2: Array) -> None:
    """The penalties broadcast against (D, T), and include any factors."""
    from .. import reference

    X, y, _ = reference_inputs(problem.data, None)
    data = problem.data.loaded()
    codes = np.arange(X.shape[1]) if options.codes is None else options.codes
    bounds: Any = options.bounds if options.bounds is None else tuple(options.bounds)
    model: Any = {
        "intercept": problem.intercept,
        "standardize": problem.standardize,
        "bounds": bounds,
    }
    expected = reference.solve(
        X,
        y,
        l1=l1,
        l2=l2,
        weights=data.weights,
        feature_groups=codes,
        joint_targets=options.joint,
        **model,
    )

    def objective(answer: Any) -> float:
        W = np.reshape(answer.coef, (data.D, data.T))
        squares, sums = W**2 * problem.units[:, None], np.zeros((codes.max() + 1, data.T))
        np.add.at(sums, codes, squares)
        sums = sums.sum(axis=1, keepdims=True) / data.T**2 if options.joint else sums
        lengths = np.sqrt(sums / np.bincount(codes)[:, None])[codes]  # each feature's part
        loss = data.row_weights @ (data.Y - X @ W - answer.intercept) ** 2
        return float(loss.sum() + np.sum(l2 * squares + l1 * lengths))

    size = max(float(problem.target_variances().sum()) * data.count, objective(expected), 1e-300)
    is_inside = (
        bounds is None or ((bounds[0] <= fit._matrix.T) & (bounds[1] >= fit._matrix.T)).all()
    )
    excess = max(objective(fit) - objective(expected), 0) / size if is_inside else np.inf
    judge(fit, expected, excess, 2 * options.tol, data)
