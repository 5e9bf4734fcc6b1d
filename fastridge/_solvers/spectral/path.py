"""Ridge coefficients at many penalties, from one reduction."""

from typing import NamedTuple

import numpy as np

from ..._data.memory import require_memory
from ..._data.products import times
from ..._problem import Problem
from ..._typing import Array
from ..linalg.refine import TRUSTED_CONDITION, trusted_condition
from ..ridge.primal import ACCURATE, WORST_CONDITION
from .eigen import FeatureSpectrum
from .reduction import Reduction

PATH_CONDITION = 5 * TRUSTED_CONDITION  # up to which a path needs no refining


class PathSolution(NamedTuple):
    coefs: Array  # (width, K, T)
    intercepts: Array  # (K, T)
    dual_coefs: Array | None  # (N, K, T), in sample space


def along_path(problem: Problem, reduction: Reduction, l2s: Array) -> PathSolution:
    """For penalties (K,), or (K, T)."""
    data = problem.data
    width = max(data.X.shape) if reduction.in_samples else problem.features.D
    require_memory(
        3 * 8.0 * width * len(l2s) * data.T, "This path", "Use fewer penalties or targets."
    )
    W, b = reduction.coefficients(l2s)
    if not reduction.in_samples:
        return PathSolution(W, b, None)
    if not problem.is_linear:
        return PathSolution(W, b, problem.on_all_rows(W))
    coefs = times(data.loaded().X.T, W.reshape(data.N, -1), problem.shift[:, None])
    if problem.standardize or problem.penalty_factor is not None:
        coefs /= problem.penalties()[:, None]
    b = b - times(coefs.T, problem.shift[:, None]).reshape(b.shape)
    return PathSolution(coefs.reshape(-1, *b.shape), b, W)


def _cancellation(problem: Problem, reduction: Reduction, path: PathSolution) -> Array | float:
    """How far the terms of Xᵀy, or of w = Xᵀa, exceed their sum: large if y is orthogonal to X."""
    W, _, A = path
    with np.errstate(all="ignore"):
        if A is not None and problem.is_linear:
            sizes = np.einsum("j,jkt,jkt->kt", problem.penalties(), W, W)
            ratios = reduction.span()[1] * np.einsum("ikt,ikt->kt", A, A) / sizes
        elif "moments" in problem.known:
            m = problem.products
            ratios = m.yy / np.fmax.reduce(m.xy**2 / m.xx.diagonal()[:, None])
        else:
            return 0.0
    return np.sqrt(np.fmax.reduce(ratios, axis=-1, initial=0))


def hard_steps(problem: Problem, reduction: Reduction, l2s: Array, path: PathSolution) -> list[int]:
    """The penalties that are worth a solve of their own, which can refine and find the rank."""
    conditions = reduction.condition(l2s)
    growth = _cancellation(problem, reduction, path) * np.sqrt(
        np.minimum(conditions, PATH_CONDITION)
    )
    hard = growth > 50 * trusted_condition(problem.data.eps)
    if isinstance(reduction, FeatureSpectrum):
        hard |= (l2s == 0) | (conditions > WORST_CONDITION) | (reduction.perturbation > ACCURATE)
    return np.flatnonzero(hard).tolist()
