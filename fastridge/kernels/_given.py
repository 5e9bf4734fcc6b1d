"""Kernels that the caller supplies: as a function, or as the matrix itself."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._data.arrays import as_unit_stride, check_values, dense, read_floats
from .._engine.blas.gemv import matvec
from .._engine.runtime.views import Array
from ._base_kernel import BaseKernel


def _check_symmetric(K: Array, name: str) -> None:
    """Only one triangle is read, so a matrix that is not symmetric would go unnoticed."""
    K, probe = as_unit_stride(K), np.cos(np.arange(len(K)) ** 2.0)
    left = matvec(K, probe)
    right = matvec(K.T, probe)
    size = max(np.abs(K.diagonal()).max() * np.sqrt(len(K)), np.abs(left).max())
    # Loose enough for a matrix that was computed in float32.
    if np.abs(left - right).max() > 1e-5 * size:
        raise ValueError(f"{name} is not symmetric")


@dataclass(frozen=True)
class Function(BaseKernel):
    function: Callable[[Any, Any], Any]

    def _matrix(self, X: Any, Z: Any) -> Array:
        # Copies in float64: the function may write to its arguments.
        K = read_floats(self.function(X.astype(np.float64), Z.astype(np.float64)), "kernel(X, Z)")
        shape = X.shape[0], Z.shape[0]
        if K.shape != shape:
            raise ValueError(f"kernel(X, Z) must have shape {shape}, not {K.shape}")
        check_values(K, "kernel(X, Z)")
        return K

    def _check_block(self, square: Array) -> None:
        _check_symmetric(square, "kernel(X, X)")


@dataclass(frozen=True)
class Precomputed(BaseKernel):
    """Each row of X holds its kernel values against the training rows, whose numbers are Z."""

    def _centers(self, X: Any, rows: Any) -> Any:
        if X.shape[0] != X.shape[1]:
            raise ValueError(
                f'With kernel="precomputed", X must be square, but has shape {X.shape}'
            )
        _check_symmetric(dense(X), "The precomputed kernel X")
        return np.arange(X.shape[0])[rows]

    def _matrix(self, X: Any, Z: Any) -> Array:
        K = X[:, : len(Z)] if Z[-1] == len(Z) - 1 else X[:, Z]
        return np.asarray(dense(K), np.float64)

    def _diagonal(self, X: Any) -> Array:
        raise ValueError(
            'kernel="precomputed" does not hold k(x, x) for new rows, which their variance needs; '
            "pass the kernel as a function"
        )
