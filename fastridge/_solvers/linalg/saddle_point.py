"""The system behind every fit in sample space.

    (K + diag(noise))·a + F·β = y,    Fᵀa = 0

F holds the columns that have no penalty: the intercept's ones, and any free features.
"""

from dataclasses import dataclass

import numpy as np

from ..._data.products import times
from ..._engine.runtime.views import Array, diagonal_index
from .cholesky import Factor

MAX_NOISE = 1e280  # a row with this much noise has no say, and more would overflow


def row_noise(l2: Array | float, weights: Array) -> Array:
    """l2/weights, for positive weights however small."""
    return l2 / np.maximum(weights, l2 / MAX_NOISE)


@dataclass
class SaddlePoint:
    """L⁻¹F = QR, and `root` is R⁻¹: root·rootᵀ is the inverse of β's own normal equations."""

    factor: Factor
    condition: float
    Q: Array
    root: Array

    @classmethod
    def of(cls, K: Array, noise: Array | float, F: Array) -> "SaddlePoint":
        """Factor K + diag(noise) in place. Check `condition` before solving."""
        K[diagonal_index(K)] += noise
        factor = Factor.of(K)
        if not F.shape[1] or factor.failed:
            return cls(factor, factor.condition, F, np.empty((0, 0)))
        V = factor.solve(F, backward=False)
        norms = np.sqrt(np.einsum("ij,ij->j", V, V))
        if F.shape[1] == 1:
            return cls(factor, factor.condition, V / norms, 1 / norms[None])
        Q, R = np.linalg.qr(V / norms)
        border_condition = np.linalg.cond(R) if len(R) == len(norms) else np.inf
        condition = max(factor.condition, min(border_condition, 1e100) ** 2)
        return cls(factor, condition, Q, np.linalg.pinv(R) / norms[:, None])

    def log_determinant(self) -> float:
        """log det M + log det FᵀM⁻¹F, for M = K + diag(noise)."""
        return self.factor.log_determinant() - 2 * float(np.linalg.slogdet(self.root)[1])

    def project(self, cross: Array, border: Array | None = None) -> tuple[Array, Array]:
        """For new rows with these kernel values and rows of F, two matrices with a row for each.

        Their squares are the variance that not knowing β adds, and that the data takes away.
        With no `border`, F is the intercept's ones or nothing.
        """
        explained = self.factor.solve(cross.T, backward=False).T
        if not self.root.size:
            return explained[:, :0], explained
        known = self.root if border is None else border @ self.root
        return known - times(explained, self.Q), explained

    def solve(self, Y: Array, excess: Array | None = None) -> tuple[Array, Array]:
        """a and β. With `excess`, the second equation is Fᵀa = −excess."""
        U = self.factor.solve(Y, backward=False)
        along = times(self.Q.T, U)
        if excess is not None:
            along += self.root.T @ excess
        U -= times(self.Q, along)
        return self.factor.solve(U, forward=False), self.root @ along
