"""Ridge coefficients at many penalties, from one reduction."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..._data import memory, products
from ..._problem import Problem
from ..._typing import Array
from ..linalg.refine import TRUSTED_CONDITION, NormalEquations, refine, trusted_condition
from ..ridge.primal import MAX_PRIMAL_CONDITION, REFINED_ERROR
from ..solution import Report, Solution
from . import sample_eigen, search
from .eigen import FeatureSpectrum
from .reduction import Reduction

PATH_CONDITION = 5 * TRUSTED_CONDITION  # up to which a path needs no refining


class PathSolution(NamedTuple):
    l2s: Array  # (K,)
    reports: list[Report]
    coefs: Array  # (width, K, T)
    intercepts: Array  # (K, T)
    dual_coefs: Array | None  # (N, K, T), in sample space


Coefficients = tuple[Array, Array, Array | None]  # as in the last three fields above


def along_path(problem: Problem, reduction: Reduction, l2s: Array) -> Coefficients:
    """For penalties (K,), or (K, T)."""
    data = problem.data
    width = max(data.X.shape) if reduction.in_samples else problem.features.D
    memory.require_memory(
        3 * 8.0 * width * len(l2s) * data.T, "This path", "Use fewer penalties or targets."
    )
    W, b = reduction.coefficients(l2s)
    if not reduction.in_samples:
        return W, b, None
    if not problem.is_linear:
        return W, b, problem.on_all_rows(W[: data.count])
    A, slopes = W[: data.N], W[data.N :]
    coefs = products.times(data.loaded().X.T, A.reshape(data.N, -1), problem.shift[:, None])
    if problem.standardize or problem.penalty_factor is not None:
        coefs *= problem.variances[:, None]
    b = b - products.times(coefs.T, problem.shift[:, None]).reshape(b.shape)
    coefs = coefs.reshape(-1, *b.shape)
    if len(slopes):
        coefs[problem.variances == 0] = slopes
    return coefs, b, A


def _cancellation(problem: Problem, reduction: Reduction, W: Array, A: Array | None) -> Any:
    """How far the terms of Xᵀy, or of w = Xᵀa, exceed their sum: large if y is orthogonal to X."""
    with np.errstate(all="ignore"):
        if A is not None and problem.is_linear:
            is_even = problem.penalty_factor is None and not problem.standardize
            pulls = W if is_even else W * problem.penalties()[:, None, None]
            sizes = np.einsum("jkt,jkt->kt", pulls, W)
            ratios = reduction.span()[1] * np.einsum("ikt,ikt->kt", A, A) / sizes
        elif "moments" in problem.known:
            m = problem.products
            ratios = m.yy / np.fmax.reduce(m.xy**2 / m.xx.diagonal()[:, None])
        else:
            return 0.0
    return np.sqrt(np.fmax.reduce(ratios, axis=-1, initial=0))


def _refined_together(
    problem: Problem, spectrum: FeatureSpectrum, l2s: Array, W: Array, b: Array
) -> tuple[Array, Array, int, float]:
    """As `refine`, for W (D, K, T) and b (K, T). The spectrum is every penalty's inverse."""
    T, V = problem.data.T, spectrum.V
    targets, l2s = np.tile(np.arange(T), len(l2s)), l2s.repeat(T)
    kept, total = spectrum.kept(l2s).T, spectrum.total if problem.intercept else np.inf
    equations = NormalEquations(
        lambda G: products.times(V, kept * products.times(V.T, G)),
        np.outer(problem.penalties(), l2s),
        *(spectrum.x_mean, total, spectrum.norms, spectrum.error_growth),
    )
    found = refine(problem.features, targets, W.reshape(len(W), -1), b.ravel(), equations, True)
    return found[0].reshape(W.shape), found[1].reshape(b.shape), *found[2:]


def solve_path(
    problem: Problem,
    reduction: Reduction,
    grid: Array | int,
    report: Report,
    refit: Callable[[float], Solution],
) -> PathSolution:
    """Hard penalties are refined, or else get a solve from `refit`, which can find the rank."""
    l2s = grid if isinstance(grid, np.ndarray) else search.counted_grid([reduction], grid)
    sample_eigen.check_resolved(problem, [reduction], l2s.min())
    W, b, A = along_path(problem, reduction, l2s)
    conditions = reduction.condition(l2s)
    reports = [Report(report.method, condition, *report[2:]) for condition in conditions.tolist()]
    growth = _cancellation(problem, reduction, W, A) * np.minimum(conditions, PATH_CONDITION) ** 0.5
    hard = growth > 50 * trusted_condition(problem.data.eps)
    if isinstance(reduction, FeatureSpectrum):
        if problem.penalises_all or not reduction.is_complete:
            worst = np.minimum(conditions, reduction.error_growth)
        else:  # the eigenvalues do not show how near a column is to the free ones
            worst = np.full(len(l2s), reduction.error_growth)
        hard |= (l2s == 0) | (worst > MAX_PRIMAL_CONDITION)
        hard |= reduction.perturbation > REFINED_ERROR
        some = np.flatnonzero(hard & (l2s > 0))
        if len(some) > 1 and reduction.levels is None and reduction.is_complete:
            V, a, steps, error = _refined_together(
                problem, reduction, l2s[some], W[:, some], b[some]
            )
            if error < REFINED_ERROR:
                W[:, some], b[some], hard[some] = V, a, False
                method = f"{report.method}+refinement"
                for k in some.tolist():
                    reports[k] = reports[k]._replace(method=method, iterations=steps)
    for k in np.flatnonzero(hard).tolist():
        W[:, k], b[k], reports[k], _ = refit(l2s[k])
    return PathSolution(l2s, reports, W, b, A)


def solve_each_target(reduce: Callable[..., Reduction], problem: Problem, l2: Array) -> Solution:
    """Targets with penalties (1, T) share one reduction, rather than a factor each."""
    reduction = reduce(problem, l2.min(), TRUSTED_CONDITION)
    W, b, _ = along_path(problem, reduction, l2)
    return Solution(W[:, 0], b[0], Report(reduction.method, reduction.condition(l2.min())))
