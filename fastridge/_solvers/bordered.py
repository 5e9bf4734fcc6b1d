"""The system behind every fit in sample space.

    (K + diag(noise))·a + F·β = y,    Fᵀa = 0

F holds the columns that have no penalty: the intercept's ones, and any free features.
"""

import numpy as np

from .._data.products import times
from .._engine.views import Array, diagonal_index
from .factor import Factor

LOUDEST = 1e280  # a row with this much noise has no say, and more would overflow


def row_noise(l2: Array | float, weights: Array) -> Array:
    """l2/weights, for positive weights however small."""
    return l2 / np.maximum(weights, l2 / LOUDEST)


class Bordered:
    """Factors K + diag(noise) in place. Check `condition` before solving."""

    def __init__(self, K: Array, noise: Array | float, F: Array) -> None:
        K[diagonal_index(K)] += noise
        self.factor = Factor(K)
        self.condition = self.factor.condition
        # L⁻¹F = QR, and `root` is R⁻¹: root·rootᵀ is the inverse of β's own normal equations.
        self.Q, self.root = F, np.empty((0, 0))
        if F.shape[1] and not self.factor.failed:
            V = self.factor.solve(F, backward=False)
            norms = np.sqrt(np.einsum("ij,ij->j", V, V))
            self.Q = V / norms
            self.root = np.diag(1 / norms)
            if F.shape[1] > 1:
                self.Q, R = np.linalg.qr(self.Q)
                spread = np.linalg.cond(R) if len(R) == len(norms) else np.inf
                self.condition = max(self.condition, min(spread, 1e100) ** 2)
                self.root = self.root @ np.linalg.pinv(R)

    def log_determinant(self) -> float:
        """log det M + log det FᵀM⁻¹F, for M = K + diag(noise)."""
        return self.factor.log_determinant() - 2 * float(np.linalg.slogdet(self.root)[1])

    def project(self, cross: Array, border: Array) -> tuple[Array, Array]:
        """For new rows with these kernel values and rows of F, two matrices with a row for each.

        Their squares are the variance that not knowing β adds, and that the data takes away.
        """
        explained = self.factor.solve(cross.T, backward=False).T
        return border @ self.root - times(explained, self.Q), explained

    def solve(self, Y: Array, excess: Array | None = None) -> tuple[Array, Array]:
        """a and β. With `excess`, the second equation is Fᵀa = −excess."""
        U = self.factor.solve(Y, backward=False)
        along = times(self.Q.T, U)
        if excess is not None:
            along += self.root.T @ excess
        U -= times(self.Q, along)
        return self.factor.solve(U, forward=False), self.root @ along
