"""Factor once: a Cholesky factor with its condition, and the solves that it gives."""

from dataclasses import dataclass

import numpy as np

from ..._engine.lapack import small_cholesky, trsm
from ..._engine.lapack.cholesky import cholesky
from ..._engine.lapack.condition import Estimator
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
        if 1 < len(A) <= small_cholesky.ORDER and A.dtype == np.float64:
            failed, norm, inverse_norm = small_cholesky.factor_with_norms(A)
        else:
            estimator = Estimator(A)
            norm, failed = estimator.norm, cholesky(A)
            inverse_norm = np.inf if failed else estimator.inverse_norm(A)
        condition = norm * inverse_norm
        return cls(A, failed, inverse_norm, max(condition, 1.0) if condition < np.inf else np.inf)

    def solve(self, B: Array, *, forward: bool = True, backward: bool = True) -> Array:
        """A⁻¹B, or just L⁻¹B or L⁻ᵀB, for a matrix B."""
        rows = np.array(B.T, np.float64, order="C")
        return trsm.solve(self.L, rows, forward=forward, backward=backward).T

    def log_determinant(self) -> float:
        return 2 * float(np.log(self.L[diagonal_index(self.L)]).sum())
