"""Factor once: a Cholesky factor with its condition, and the solves that it gives."""

import numpy as np

from .._engine import small, triangular
from .._engine.cholesky import cholesky
from .._engine.condition import Estimator
from .._engine.views import Array, diagonal_index


class Factor:
    """Factors a square matrix or a triangle in place. Check `failed` before using it."""

    def __init__(self, A: Array) -> None:
        self.L = A
        # `failed` is the order of the first bad pivot, or 0.
        if 1 < len(A) <= small.ORDER and A.dtype == np.float64:
            self.failed, norm, self.inverse_norm = small.factor_with_norms(A)
        else:
            estimator = Estimator(A)
            norm, self.failed = estimator.norm, cholesky(A)
            self.inverse_norm = np.inf if self.failed else estimator.inverse_norm(A)
        condition = norm * self.inverse_norm
        self.condition = max(condition, 1.0) if condition < np.inf else np.inf

    def solve(self, B: Array, *, forward: bool = True, backward: bool = True) -> Array:
        """A⁻¹B, or just L⁻¹B or L⁻ᵀB, for a matrix B."""
        rows = np.array(B.T, np.float64, order="C")
        return triangular.solve(self.L, rows, forward=forward, backward=backward).T

    def log_determinant(self) -> float:
        return 2 * float(np.log(self.L[diagonal_index(self.L)]).sum())
