"""Ridge coefficients at many penalties, from a spectrum or a tridiagonal form."""

from typing import Any

import numpy as np

from ..._data.memory import require_memory
from ..._data.products import times
from ..._engine.runtime.views import Array
from ..._problem import Space
from ..linalg.refine import TRUSTED_CONDITION
from ..solution import Report
from .eigen import FeatureSpectrum, SampleSpectrum
from .tridiagonal import Tridiagonal

FOR_PATH = 5 * TRUSTED_CONDITION  # the condition up to which a path needs no refining


def along_path(
    space: Space, form: FeatureSpectrum | SampleSpectrum | Tridiagonal, l2s: Array
) -> tuple[Array, Array, Array | None]:
    """Weights (width, K, T), intercepts (K, T), and any dual coefficients (N, K, T).

    A tridiagonal form also takes penalties (K, T).
    """
    data, K, T = space.data, len(l2s), space.data.T
    width = space.mapped.D if space.route == "primal" else max(data.X.shape)
    require_memory(3 * 8.0 * width * K * T, "This path", "Use fewer penalties or targets.")
    if isinstance(form, Tridiagonal):
        table = form.solutions(l2s).reshape(-1, K, T)
        W, b = table[:-1], table[-1]
        A = W if form.in_samples else None
    elif isinstance(form, FeatureSpectrum):
        shrunk = form.kept(l2s).T[:, :, None] * form.c[:, None]
        W = times(form.V, shrunk.reshape(len(shrunk), -1)).reshape(-1, K, T)
        A = None
        b = form.y_mean - np.einsum("j,jkt->kt", form.x_mean, W)
        if form.levels is not None:
            b -= np.einsum("j,jkt->kt", form.levels, shrunk)
    else:
        W, A = form.dual_coef(l2s), np.zeros((data.N, K, T))
        A[space.rows] = W
        b = form.y_mean - np.einsum("i,ikt->kt", form.k_mean, W)
    if A is not None and space.is_linear:
        W, b = from_samples(data.loaded().X, space.shift, space.prior, A.reshape(data.N, -1), b)
    return W.reshape(-1, K, T), b, A


def from_samples(X: Any, shift: Array, prior: Array, A: Array, b: Array) -> tuple[Array, Array]:
    """Coefficients and intercepts, from those of the linear kernel of X − shift."""
    W = times(X.T, A, shift[:, None])
    if len(prior):
        W *= prior[:, None]
    return W, b - times(W.T, shift[:, None]).reshape(b.shape)


def path_reports(
    method: str, span: tuple[float, float], l2s: Array, given: dict[int, Report]
) -> tuple[Report, ...]:
    conditions = ((span[1] + l2s) / (span[0] + l2s)).tolist()
    return tuple(given.get(k) or Report(method, value) for k, value in enumerate(conditions))
