"""A Gaussian process on one column, whose variances and draws take O(N + M) by Kalman smoothing."""

from typing import Any

import numpy as np

from ..._data.products import times
from ..._typing import Array
from ...kernels._base_kernel import row_blocks
from ...kernels._basis import Basis, as_doubles
from ..linalg.saddle_point import SaddlePoint
from ..ridge.series import factor_series
from .covariance import KernelCovariance


class SeriesCovariance(KernelCovariance):
    """A file holds the rows' `noise` (N,) and border F, from which the filter is run again."""

    def __init__(
        self, basis: Basis, shift: Array, noise: Array, F: Array, system: SaddlePoint | None = None
    ) -> None:
        functions: Any = basis.functions
        self.noise, self.F, self.series = noise, F, functions.series
        if not len(noise) == len(F) == len(self.series.times):
            raise ValueError("its rows, their noise and their border differ in length")
        super().__init__(system or factor_series(self.series, noise, F, F[:, :0])[0], basis, shift)

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        return SeriesCovariance, (self.basis, self.shift, self.noise, self.F)

    @property
    def width(self) -> int:
        return 20 * len(self.series.terms) ** 2

    def row_noise(self) -> Array:
        return self.noise

    def _plus(self, X: Any, slope: bool = False) -> Array:
        """As in `parts`, or the derivative of its kernel's share in time."""
        if not self.system.Q.size:
            return np.empty((X.shape[0], 0))
        weights = self.system.factor.solve(self.system.Q, forward=False)
        explained = self.series.apply(self.basis.inputs(X), weights, slope)
        if slope:
            return -explained
        return times(self.border(as_doubles(X[:, self.basis.trend])), self.system.root) - explained

    def variances(self, X: Any) -> tuple[Array, Array, Array]:
        """`plus`; the variance that is left of k(x, x); and half the derivative of that in time."""
        factor: Any = self.system.factor
        remaining, slopes = factor.variances(self.basis.inputs(X))
        return self._plus(X), remaining, slopes

    def gradient(self, X: Any, plus: Array, slopes: Array) -> Array:
        """(M, D): half that of the variance, from what `variances` gave."""
        gradient, column, scaling = np.zeros(X.shape), self.series.column, self.basis.scaling
        gradient[:, column] = slopes + np.einsum("ij,ij->i", plus, self._plus(X, slope=True))
        gradient /= 1.0 if scaling is None else scaling.scale
        gradient[:, self.basis.trend] += plus @ self.system.root[: len(self.shift)].T
        return gradient

    def joint(self, X: Any) -> Array:
        """The covariance (M, M), in O(N + M) a column."""
        functions: Any = self.basis.functions
        inputs, plus = self.basis.inputs(X), self._plus(X)
        C = functions.kernel._matrix(inputs, inputs) + times(plus, plus.T)
        for rows in row_blocks(len(C), functions.width, least=1):
            C[rows] -= functions.apply(
                inputs, self.system.factor.solve(functions(inputs[rows]).T)
            ).T
        return C

    def sample(self, X: Any, size: int, rng: np.random.Generator) -> Array:
        """(M, size) departures from the mean."""
        out = np.empty((X.shape[0], size))
        for some in row_blocks(size, 4 * (len(self.F) + len(out)), least=1):
            at_rows, prior = self.series.draws(self.basis.inputs(X), some.stop - some.start, rng)
            W, levels, _ = self.conditioned(at_rows, rng)
            out[:, some] = prior + levels + self.basis.apply(X, W)
        return out
