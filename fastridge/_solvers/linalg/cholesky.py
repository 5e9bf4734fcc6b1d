"""Factor once: a Cholesky factor with its condition, and the solves that it gives."""

from dataclasses import dataclass

import numpy as np

from ..._data.arrays import is_unit_stride
from ..._engine.lapack import trsm
from ..._engine.lapack.cholesky import NOT_FINITE as NOT_FINITE
from ..._engine.lapack.cholesky import cholesky
from ..._engine.lapack.condition import cholesky_with_norms
from ..._engine.runtime import workspace
from ..._engine.runtime.views import Array, diagonal_index


@dataclass
class Factor:
    L: Array
    failed: int  # the order of the first bad pivot, or 0
    inverse_norm: float
    condition: float

    @classmethod
    def of(cls, A: Array) -> "Factor":
        """Factor a square matrix or a triangle in place. Check `failed` before using it."""
        failed, (norm, inverse_norm) = cholesky_with_norms(A)
        condition = norm * inverse_norm
        return cls(A, failed, inverse_norm, max(condition, 1.0) if condition < np.inf else np.inf)

    def solve(self, B: Array, *, forward: bool = True, backward: bool = True) -> Array:
        """A⁻¹B, or just L⁻¹B or L⁻ᵀB, for a matrix B."""
        rows = workspace.empty(B.T.shape)
        rows[...] = B.T
        return trsm.solve(self.L, rows, forward=forward, backward=backward).T

    def log_determinant(self) -> float:
        return 2 * float(np.log(self.L[diagonal_index(self.L)]).sum())


def factor_in_place(A: Array) -> int:
    """Overwrite a lower triangle with its factor. Returns 0, the failed order, or NOT_FINITE."""
    work = np.asarray(A) if is_unit_stride(A) else np.array(A, order="C")
    failed = cholesky(work, check=True) if len(A) else 0
    if not is_unit_stride(A) and not failed:
        A[...] = work
    return failed


def solve_factored(L: Array, B: Array) -> Array:
    """(LLᵀ)⁻¹B as (T, n), for the caller's own L and a matrix B of any layout."""
    rows = np.array(B.T, np.float64 if B.shape[1] <= trsm.MAX_UNPACKED_RHS else B.dtype, order="C")
    return trsm.solve(np.asarray(L) if is_unit_stride(L) else np.array(L), rows)
