"""What solvers return, and how they decline."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .. import _summary
from .._engine.lapack.limits import EPS as EPS
from .._typing import Array


class Report(NamedTuple):
    """What really ran, and how good the answer is. A field is None where it does not apply.

    Attributes
    ----------
    method : str
        The algorithm, such as ``"cholesky+refinement"``.
    condition : float or None
        The estimated condition of the system that was solved, at unit diagonal.
    rank : int or None
        The numerical rank, for least squares.
    gap : float or None
        The relative duality gap, for the lasso.
    iterations : int or None
        The number of steps of refinement, conjugate gradients or descent.
    check_error : float or None
        The relative distance from `fastridge.reference`, after ``check=True``.
    solver : str or None
        The solver that answered.
    declined : tuple of (str, str)
        Each solver that was tried before it, with its reason for declining.
    converged : bool or None
        For a posterior that learnt anything, whether it ended at a maximum of the evidence.
    at_bounds : tuple of str or None
        What it learnt that ended at the edge of its range: scales, or the kernel's `parameters`.

    Examples
    --------
    >>> import fastridge as fr
    >>> report = fr.solve([[1, 1], [2, 2], [3, 3]], [2, 4, 6]).report
    >>> report.solver, report.rank
    ('cholesky qr', 1)
    """

    method: str
    condition: float | None = None
    rank: int | None = None
    gap: float | None = None
    iterations: int | None = None
    check_error: float | None = None
    solver: str | None = None
    declined: tuple[tuple[str, str], ...] = ()
    converged: bool | None = None
    at_bounds: tuple[str, ...] | None = None

    def __repr__(self) -> str:
        return _summary.of_report(self)


class Solution(NamedTuple):
    coef: Array  # (D, T); with a kernel, the weights of its basis
    intercept: Array  # (T,)
    report: Report
    dual_coef: Array | None = None  # (N, T)

    def target(self, t: int) -> "Solution":
        A = None if self.dual_coef is None else self.dual_coef[:, t, None]
        return Solution(self.coef[:, t, None], self.intercept[t, None], self.report, A)


class Declined(Exception):
    """A method cannot vouch for an answer, so the plan is to try its next.

    `condition` is a lower bound that rules out other methods too. `error` is what the caller is to
    see if no method is left.
    """

    def __init__(self, reason: str, condition: float = 0.0, error: Exception | None = None) -> None:
        super().__init__(reason)
        self.reason, self.condition, self.error = reason, condition, error


def ill_conditioned(condition: float, is_reliable: bool = True) -> Declined:
    """An infinite estimate stands for a failed factorisation, whose cause may be anything."""
    if not condition < np.inf:
        return Declined("it could not factor the system")
    return Declined(f"the condition is {condition:.0e}", condition * is_reliable)


def worst(reports: list[Report]) -> Report:
    """One report for several solves."""

    def merged(field: str) -> Any:
        values = [v for report in reports if (v := getattr(report, field)) is not None]
        if field == "declined":
            return tuple(dict(sum(values, ())).items())
        if field == "at_bounds":
            return tuple(dict.fromkeys(sum(values, ()))) if values else None
        if field in ("method", "solver"):
            return ", ".join(dict.fromkeys(values)) or None
        return (min if field in ("rank", "converged") else max)(values, default=None)

    return Report(*map(merged, Report._fields))


def by_penalty(l2: Array, solve: Callable[[Any, Array], Solution]) -> Solution:
    """Call `solve(penalties, targets)` once for each distinct column of `l2` (1 or D, T)."""
    columns, which = np.unique(l2, axis=1, return_inverse=True)
    groups = [np.flatnonzero(which == k) for k in range(columns.shape[1])]
    parts = list(map(solve, columns[0].tolist() if len(l2) == 1 else columns.T, groups))
    return joined(parts, np.argsort(np.concatenate(groups)))


def joined(parts: list[Solution], order: Any = slice(None)) -> Solution:
    """Their targets side by side, and then in this order."""
    if len(parts) == 1 and isinstance(order, slice):
        return parts[0]

    def stacked(arrays: list[Array]) -> Array:
        return np.concatenate(arrays, axis=-1)[..., order]

    duals = [part.dual_coef for part in parts if part.dual_coef is not None]
    return Solution(
        stacked([part.coef for part in parts]),
        stacked([part.intercept for part in parts]),
        worst([part.report for part in parts]),
        stacked(duals) if len(duals) == len(parts) else None,
    )
