"""The system behind every fit in sample space.

    (K + diag(noise))·a + F·β = y,    Fᵀa = 0

F holds the columns that have no penalty: the intercept's ones, and any free features.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ..._data.products import times
from ..._engine.lapack import trsm
from ..._engine.lapack.cholesky import cholesky
from ..._engine.runtime.views import Array, diagonal_index
from ..._errors import INVALID_KERNEL, KERNEL_OVERFLOW
from .cholesky import Factor

MAX_NOISE = 1e280  # a row with this much noise has no say, and more would overflow
NUGGETS = 10.0 ** np.arange(-11, -3)  # of the kernel's variance, to try in turn
TRUSTED_NOISE = 1e-14  # likewise: with more, a small pivot is no rounding error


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
        return cls.bordered(factor, factor.solve(F, backward=False))

    @classmethod
    def bordered(cls, factor: Factor, V: Array) -> "SaddlePoint":
        """From V = L⁻¹F."""
        if not V.shape[1]:
            return cls(factor, factor.condition, V, np.empty((0, 0)))
        norms = np.sqrt(np.einsum("ij,ij->j", V, V))
        if V.shape[1] == 1:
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
        return self.solve_whitened(self.factor.solve(Y, backward=False), excess)

    def solve_whitened(self, U: Array, excess: Array | None = None) -> tuple[Array, Array]:
        """The same from U = L⁻¹Y, which is overwritten."""
        if not self.root.size:
            return self.factor.solve(U, forward=False), U[:0]
        along = times(self.Q.T, U)
        if excess is not None:
            along += self.root.T @ excess
        U -= times(self.Q, along)
        return self.factor.solve(U, forward=False), self.root @ along

    def inverse_root(self, projected: bool = True) -> Array:
        """L⁻ᵀ; or if `projected`, a root of the matrix that takes y to a."""
        root = trsm.solve(self.factor.L, np.eye(len(self.Q)), backward=False, upper=True)
        return self.projected(root) if projected else root

    def projected(self, rows: Array) -> Array:
        return rows - times(times(rows, self.Q), self.Q.T) if self.Q.size else rows

    def extended(self, K: Array, noise: Array, F: Array) -> "Extension":
        """With M more rows, whose kernel values against all the rows are K (M, N + M)."""
        N, rows = len(self.Q), np.array(K, order="C")
        cross = trsm.solve(self.factor.L, rows[:, :N], backward=False)
        schur, size = K[:, N:] - times(cross, cross.T), float(K[:, N:].diagonal().max())
        for nugget in [0.0, *(size * NUGGETS)]:
            corner = schur + np.diag(noise + nugget)
            is_factored = not cholesky(corner, check=False)
            if is_factored and (nugget or (corner.diagonal() ** 2).min() > size * NUGGETS[0]):
                break
            if is_factored and noise.min() > size * TRUSTED_NOISE:
                break
        else:
            raise ValueError(KERNEL_OVERFLOW if size > 1e300 else INVALID_KERNEL)
        rows[:, N:] = corner
        factor, log_det = self.factor.with_rows(rows), 2 * float(np.log(corner.diagonal()).sum())
        if not self.root.size:
            return Extension(
                replace(self, factor=factor, Q=np.empty((N + len(K), 0))), corner, nugget, log_det
            )
        V = self.Q / self.root if len(self.root) == 1 else self.Q @ np.linalg.inv(self.root)
        V = np.concatenate([V, _forward(corner, F - times(cross, V))])
        system = SaddlePoint.bordered(factor, V)
        roots = np.linalg.slogdet(np.array([self.root, system.root]))[1]
        log_det += 2 * float(roots[0] - roots[1])
        return Extension(system, corner, nugget, log_det)


class Extension(NamedTuple):
    system: SaddlePoint
    corner: Array  # of its factor
    nugget: float  # noise that the new rows needed, since the old ones had all but fixed them
    log_det: float  # what they add to the log determinant

    def solve(self, R: Array) -> tuple[Array, Array]:
        """As the system's own, for a y that is 0 on the old rows."""
        U = np.zeros((len(self.system.Q), R.shape[1]))
        U[-len(R) :] = _forward(self.corner, R)
        return self.system.solve_whitened(U)


def _forward(L: Array, B: Array) -> Array:
    if len(L) == 1 or not B.size:
        return B / L[0, 0]
    return trsm.solve(L, B.T.copy(), backward=False).T
