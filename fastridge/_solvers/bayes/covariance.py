"""Posterior uncertainty from one Cholesky factor, in units of the prior's variance.

Each class gives two matrices with a row for each test row. Their covariance is
plus·plusᵀ − minus·minusᵀ + k(X, X), where the last two terms come together or not at all.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..._data.arrays import dense
from ..._data.products import times
from ..._engine.lapack import trsm
from ..._engine.runtime import workspace
from ..._typing import Array
from ...kernels._base_kernel import row_blocks
from ...kernels._basis import Basis
from ..linalg.saddle_point import SaddlePoint

MIN_VARIANCE_SHARE = 1e-4  # a variance this far below its prior has lost digits to the subtraction


def squares(A: Array) -> Array:
    return np.einsum("ij,ij->i", A, A)


@dataclass
class FeatureCovariance:
    """LLᵀ = XᵀX + diag(l2·factors), for centred features. L's upper triangle is not used."""

    L: Array
    l2: float
    x_mean: Array
    total: float  # of the weights; infinite with no intercept
    basis: Basis | None

    @property
    def width(self) -> int:
        return len(self.L)

    def parts(self, X: Any) -> tuple[Array, Array | None]:
        features = dense(X) if self.basis is None else self.basis(X)
        plus = workspace.empty((len(features), self.width + 1))
        np.subtract(features, self.x_mean, out=plus[:, :-1])
        plus[:, :-1] *= self.l2**0.5
        plus[:, -1] = (self.l2 / self.total) ** 0.5
        trsm.solve(self.L, plus[:, :-1], backward=False)
        # What Nyström's features miss of the kernel keeps its prior variance.
        approximate = self.basis is not None and self.basis.is_approximate
        return plus, features if approximate else None

    def coef_root(self) -> Array:
        return trsm.solve(self.L, np.eye(self.width) * self.l2**0.5, backward=False)

    def coef_variances(self) -> Array:
        return squares(self.coef_root())


@dataclass
class KernelCovariance:
    """A Gaussian process."""

    system: SaddlePoint
    basis: Basis

    @property
    def width(self) -> int:
        return self.basis.width

    def parts(self, X: Any) -> tuple[Array, Array | None]:
        return self.system.project(self.basis(X))


@dataclass
class SampleCovariance:
    """A linear model through its rows, with no D × D matrix."""

    system: SaddlePoint
    Z: Array  # (N, D): the training rows, less `shift`
    shift: Array
    prior: Array  # (D,): variances, with 0 where the prior is flat
    noise: Array  # (N,)
    unit: float  # the variance that 1 stands for in `prior` and `noise`
    basis: None = None

    @property
    def width(self) -> int:
        return sum(self.Z.shape)

    def _border(self, X: Array, one: float) -> Array:
        free = X[:, self.prior == 0]
        return np.hstack([free, np.full((len(X), len(self.system.root) - free.shape[1]), one)])

    def _root(self, X: Array, one: float) -> Array:
        """The error of the best linear predictor, as a sum of squares in which nothing cancels."""
        mix, _ = self.system.solve(times(self.Z, (X * self.prior).T), -self._border(X, one).T)
        missed = (X - times(self.Z.T, mix).T) * np.sqrt(self.prior)
        return np.hstack([missed, mix.T * np.sqrt(self.noise)]) * self.unit**0.5

    def parts(self, X: Any) -> tuple[Array, Array | None]:
        return self._root(dense(X) - self.shift, 1.0), None

    def _axes(self, columns: Array) -> Array:
        return (columns[:, None] == np.arange(len(self.prior))).astype(np.float64)

    def coef_root(self) -> Array:
        return self._root(np.eye(len(self.prior)), 0.0)

    def coef_variances(self) -> Array:
        border = np.zeros((len(self.prior), len(self.system.root)))
        plus, minus = self.system.project((self.Z * self.prior).T, border)
        variances = self.unit * (self.prior + squares(plus) - squares(minus))
        redo = np.flatnonzero(
            variances <= MIN_VARIANCE_SHARE * self.unit * self.prior
        )  # flat priors too
        for some in row_blocks(len(redo), self.width):
            variances[redo[some]] = squares(self._root(self._axes(redo[some]), 0.0))
        return variances


Covariance = FeatureCovariance | KernelCovariance | SampleCovariance
