"""What solvers return."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .. import _summary
from .._engine.runtime.views import Array

EPS = float(np.finfo(np.float64).eps)


class Report(NamedTuple):
    """What really ran, and how good the answer is. A field is None where it does not apply."""

    method: str
    condition: float | None = None  # estimated, of the system solved, at unit diagonal
    rank: int | None = None
    gap: float | None = None  # the relative duality gap
    iterations: int | None = None
    check_error: float | None = None  # the relative distance from the reference

    def __repr__(self) -> str:
        return _summary.of_report(self)


def report_of(method: str, condition: float, rank: int | None = None) -> Report:
    """At half the cost of the constructor, which shows in a small fit."""
    return tuple.__new__(Report, (method, condition, rank, None, None, None))


class Solution(NamedTuple):
    coef: Array  # (D, T)
    intercept: Array  # (T,)
    report: Report
    dual_coef: Array | None = None  # (N, T)


def worst(reports: list[Report]) -> Report:
    """One report for several solves."""

    def extreme(pick: Callable[..., Any], field: str) -> Any:
        return pick((v for r in reports if (v := getattr(r, field)) is not None), default=None)

    method = ", ".join(dict.fromkeys(report.method for report in reports))
    fields = {f: extreme(min if f == "rank" else max, f) for f in Report._fields[1:]}
    return Report(method, **fields)


def by_penalty(l2: Array, solve: Callable[[Array, slice | Array], Solution]) -> Solution:
    """Call `solve(penalties, targets)` once for each distinct column of a penalty matrix."""
    if l2.shape[1] == 1:
        return solve(l2[:, 0], slice(None))
    columns, which = np.unique(l2, axis=1, return_inverse=True)
    groups = [np.flatnonzero(which == k) for k in range(columns.shape[1])]
    parts = [solve(column, targets) for column, targets in zip(columns.T, groups, strict=True)]
    order = np.argsort(np.concatenate(groups))

    def joined(arrays: list[Array]) -> Array:
        return np.concatenate(arrays, axis=-1)[..., order]

    duals = [part.dual_coef for part in parts if part.dual_coef is not None]
    return Solution(
        joined([part.coef for part in parts]),
        joined([part.intercept for part in parts]),
        worst([part.report for part in parts]),
        joined(duals) if len(duals) == len(parts) else None,
    )
