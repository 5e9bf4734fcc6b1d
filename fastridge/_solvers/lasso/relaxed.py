"""The relaxed lasso: a blend of each fit with least squares on its support.

See Meinshausen (2007), and Hastie, Tibshirani and Tibshirani (2020), whose shares these are.
"""

import numpy as np

from ..._data.lapack import pivoted_cholesky
from ..._data.moments import MomentRecord
from ..._data.products import times
from ..._engine.lapack import trsm
from ..._typing import Array
from .headroom import MIN_RESOLVED_PIVOT
from .path import SolvedPath
from .problem import LassoProblem
from .task import Segment

SHARES = 0.75, 0.5, 0.25, 0.0  # of the lasso in a blend, after 1


def _refitted(lasso: LassoProblem, target: int, segment: Segment) -> Segment:
    """Where a support is dependent, one of its least-squares fits."""
    segment = segment.trimmed()
    features, coefs = segment.features, segment.coefs
    if not len(features):
        return segment
    if isinstance(lasso.source, MomentRecord):
        G = lasso.source.xx[np.ix_(features, features)]
    else:
        (columns := lasso.source.columns()).select(
            features, np.arange(len(features)), len(features)
        )
        G = columns.products(np.arange(len(features)))
    norms = np.where(lasso.norms[features] > 0, lasso.norms[features], 1.0)
    slopes, G = (lasso.xy[target, features] - times(coefs, G)) / norms, G / np.outer(norms, norms)
    support = L = kept = None
    for w, slope in zip(coefs, slopes, strict=True):
        if not np.array_equal(used := np.flatnonzero(w), support) and len(used):  # type: ignore[arg-type]
            L, order = pivoted_cholesky(G[np.ix_(used, used)], MIN_RESOLVED_PIVOT)
            support, kept, L = used, used[order[: L.shape[1]]], L[: L.shape[1]].copy()
        if len(used) and L is not None:
            w[kept] += trsm.solve(L, slope[kept][None])[0] / norms[kept]
    return segment._replace(intercepts=lasso.intercepts(target, segment))


def refitted(lasso: LassoProblem, path: SolvedPath) -> SolvedPath:
    return path._replace(parts=[(t, steps, _refitted(lasso, t, s)) for t, steps, s in path.parts])


def blended(path: SolvedPath, refit: SolvedPath, share: float) -> SolvedPath:
    def mix(own: Array, other: Array) -> Array:
        return share * own + (1 - share) * other

    parts = [
        (
            t,
            steps,
            b._replace(
                coefs=mix(a.trimmed().coefs, b.coefs), intercepts=mix(a.intercepts, b.intercepts)
            ),
        )
        for (t, steps, a), (_, _, b) in zip(path.parts, refit.parts, strict=True)
    ]
    return path._replace(parts=parts)
