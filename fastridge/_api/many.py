"""The steps that `solve_many` and `rolling` share: running the plan, and gathering its results."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from .._check.compare import check_fit
from .._data import arrays
from .._data.arguments import flag, one_of, penalty
from .._data.dataset import Dataset, read_dataset
from .._data.labels import Groups
from .._data.layout import Layout
from .._data.memory import require_memory
from .._data.missing import MISSING, complete_rows
from .._errors import ConvergenceError
from .._plan import many as many_plan
from .._plan.ridge import Plan
from .._problem import Problem
from .._progress import track
from .._results.fit import Fit
from .._results.fits import Fits
from .._solvers.lasso.problem import Options
from .._solvers.linalg.refine import trusted_condition
from .._solvers.many.passes import BY_PLAN, EMPTY, Many, Model, Window, empty_results
from .._typing import Array
from .lasso_path import fit_lasso
from .ridge import fit_ridge

LASSO = Options(positive=False, tol=1e-8)
CHECKED = 100  # fits at most, evenly spaced


def read_dense(X: Any, y: Any, weights: Any, call: str) -> Dataset:
    data = read_dataset(X, y, weights, may_be_empty=True)
    data.require_local(call, "Compute X first, or map it over the blocks.")
    if not data.N:
        raise ValueError("X has no rows")
    if arrays.is_sparse(data.X):
        require_memory(8.0 * data.N * data.D, "A dense copy of X", "Call solve on each problem.")
        data.X = data.X.toarray()
    return data.loaded()


def _alike(
    data: Dataset, l2: Array, l1: Array, drops: bool, most: int
) -> Iterator[tuple[Array, Dataset]]:
    """Targets that can share their fits, up to `most`, and their data."""
    both = np.vstack([np.broadcast_to(values, (len(values), data.T)) for values in (l2, l1)])
    kinds = np.unique(both, axis=1, return_inverse=True)[1] if data.T > 1 else np.zeros(1)
    for targets, weights in complete_rows(data) if drops else [(np.arange(data.T), data.weights)]:
        for kind in set(kinds[targets].tolist()):
            same = targets[kinds[targets] == kind]
            for some in np.array_split(same, -(-len(same) // most)):
                Y = data.Y if len(some) == data.T else data.Y[:, some]
                yield some, replace(data, Y=Y, weights=weights)


def _fit_alone(many: Many, data: Dataset) -> Fit:
    l2, l1, intercept, standardize, _ = many.model
    problem = Problem(replace(data, one_target=False), None, intercept, standardize)
    l2 = l2[:1, None] if (l2 == l2[0]).all() else l2[:, None]
    if len(l1):
        return fit_lasso(problem, LASSO, l1[:, None], l2)
    return fit_ridge(Plan(problem), l2)


def _finish(many: Many) -> Iterator[str]:
    """Put what the engine has left through the plan, one at a time. Yields any failures."""
    out, pending = many.out, many.pending
    for k in track(pending, len(pending), "hard fits"):
        i, data = many.member(k)
        if not data.N:
            out.coef[i] = out.intercept[i] = out.statistics[i] = np.nan
            out.status[i] = EMPTY
            continue
        try:
            fit: Any = _fit_alone(many, data)
        except ConvergenceError as error:
            fit = error.fit
            yield f"In fit {i}: {error}"
        out.coef[i], out.intercept[i], out.status[i] = fit.coef.ravel(), fit.intercept, BY_PLAN
        out.counts[i] = max(out.counts[i], data.N)


def _check(many: Many) -> None:
    l2, l1, intercept, standardize, _ = many.model
    model = {"l2": l2[:, None], "l1": l1[:, None] if len(l1) else 0, "kernel": None}
    model |= {"intercept": intercept, "standardize": standardize}
    for k in np.unique(np.linspace(0, len(many.out.status) - 1, CHECKED).astype(int)).tolist():
        i, data = many.member(k)
        if data.N and many.out.status[i] != EMPTY:
            fit = _fit_alone(many, data)  # whose report says how much conditioning explains
            fit.coef, fit.intercept = many.out.coef[i].reshape(data.D, -1), many.out.intercept[i]
            check_fit(fit, replace(data, one_target=False), **model)


def fit_many(
    data: Dataset,
    groups: Groups,
    window: Window | None,
    layout: Layout,
    check_values: Any,
    **options: Any,
) -> Fits:
    """`options` are the public call's, and `check_values()` raises for a value that is bad."""
    (N, D), T = data.X.shape, data.T
    l2, l1 = (penalty(options[name], name, D, T, data.names) for name in ("l2", "l1"))
    drops = one_of(options["missing"], "missing", MISSING) == "drop"
    flags = "intercept", "standardize", "statistics", "check"
    intercept, standardize, statistics, check = (flag(options[name], name) for name in flags)
    if statistics and l1.any():
        raise ValueError("statistics=True cannot go with l1: a lasso has no standard errors")
    B = N if window else len(groups.starts) - 1
    size = 8.0 * B * T * (D + 4 + statistics * (D + 3))
    require_memory(size, f"The result for {B:,} fits", "Fit fewer rows or targets at a time.")
    if not drops and (window or data.weights is not None):  # some rows may never be read
        check_values()
    whole: dict[str, Array] = {}
    errors: list[str] = []
    most = many_plan.targets_at_once(D, bool(window or statistics or l1.any()))
    for targets, part in _alike(data, l2, l1, drops, most):
        own = (np.full(D, values[:, targets[0] % values.shape[1]]) for values in (l2, l1))
        ridge, lasso = own
        limit = LASSO.tol if lasso.any() else trusted_condition(data.eps)
        model = Model(ridge, lasso[: D * bool(lasso.any())], intercept, standardize, limit)
        many = Many(part, groups, window, model, empty_results(B, D, part.T, statistics))
        many_plan.fit_many(many, (lambda: None) if drops else check_values)
        errors += _finish(many)
        if check:
            _check(many)
        for name, values in _arrays(many).items():
            if part.T == T:
                whole[name] = values if values.shape[-1] == T else values.repeat(T, axis=-1)
            else:
                whole.setdefault(name, np.empty((*values.shape[:-1], T), values.dtype))
                whole[name][..., targets] = values
    found: Any = {name: v[..., 0] if data.one_target else v for name, v in whole.items()}
    fits = Fits(labels=groups.labels, feature_names=data.names, _layout=layout, **found)
    if errors:
        raise ConvergenceError(errors[0], fits)
    return fits


def _arrays(many: Many) -> dict[str, Array]:
    """The fields of `Fits`, each with an axis of targets."""
    out, D, T = many.out, many.data.D, many.data.T
    found = {"coef": out.coef.reshape(-1, D, T), "intercept": out.intercept}
    found |= {"count": out.counts[:, None], "_status": out.status[:, None]}
    if many.window:
        found["forecast"] = many.forecast()
    if out.statistics.size:
        table = out.statistics.reshape(-1, D + 3, T)
        found |= {"coef_std": table[:, :D], "intercept_std": table[:, D]}
        found |= {"noise_std": table[:, D + 1], "r2": table[:, D + 2]}
    return found
