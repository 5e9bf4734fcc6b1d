"""Constants and small helpers."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, sparse

Array = NDArray[Any]
_EPS = np.finfo(float).eps
# Bounds temporaries, and keeps potrf and syrk far below the size at which OpenBLAS crashes.
_BLOCK = 1024
_ROUNDING = 4 * _EPS  # columns that differ by less than this share of their size do not differ


def _dense(X: Any) -> Array:
    return np.asarray(X.toarray() if sparse.issparse(X) else X, dtype=float)


def _matrix(X: Any) -> Array:
    X = _dense(X)
    return X[:, None] if X.ndim == 1 else X


def _penalty(value: Any, D: int, T: int) -> Array:
    return np.broadcast_to(_matrix(0 if value is None else value), (D, T))


def _blocks(n: int) -> list[slice]:
    return [slice(start, min(start + _BLOCK, n)) for start in range(0, max(n, 1), _BLOCK)]


def _diagonal(block: Callable[[slice], Array], n: int) -> Array:
    return np.concatenate([np.diag(block(s)).copy() for s in _blocks(n)])


def _norms(A: Array) -> Array:
    """Column norms, with 1 for a column of zeros."""
    norms = np.linalg.norm(A, axis=0)
    return np.where(norms > 0, norms, 1)


def _noise(A: Array) -> float:
    """The error that QR may leave in a column of unit norm."""
    return _EPS * (32 + 4 * math.sqrt(len(A)))


def _inner(V: Array) -> Array:
    # The copy keeps NumPy from calling syrk.
    return V.T @ V.copy()


def _graded_qr(M: Array) -> tuple[Array, Array, Array]:
    """Pivoted QR with the largest rows first, which is accurate however the rows are scaled."""
    order = np.argsort(-np.abs(M).max(axis=1))
    Q, R, pivots = linalg.qr(M[order], mode="economic", pivoting=True)
    return Q[np.argsort(order)], R, pivots


def _slopes(function: Callable[[Array], Array], X: Array) -> Array:
    steps = np.diag(1e-4 * np.where(X.std(axis=0) > 0, X.std(axis=0), 1))
    found = [(function(X + step) - function(X - step)) / (2 * step.sum()) for step in steps]
    return np.stack(found, axis=1)
