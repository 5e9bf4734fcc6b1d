"""Exact kernel ridge on one column in O(N), by the Kalman filter."""

from typing import Any

import numpy as np

from ..._typing import Array
from ...kernels._state_space import Series
from ..linalg.kalman import KalmanFactor
from ..linalg.saddle_point import SaddlePoint
from ..solution import EPS, Report, Solution
from .kernel import KernelSystem, Singular, is_singular

KALMAN = "kalman"


def factor_series(series: Series, noise: Array, F: Array, Y: Array) -> tuple[SaddlePoint, Array]:
    """K + diag(noise) bordered by F, and L⁻¹Y; or raise Singular."""
    factor, whitened = KalmanFactor.of(series, noise, F, Y)
    if is_singular(factor.inverse_norm, len(F)):
        raise Singular(factor.weakest_row, 100 * len(F) * EPS * series.variance)
    dense_like: Any = factor
    return SaddlePoint.bordered(dense_like, whitened[:, : F.shape[1]]), whitened[:, F.shape[1] :]


class SeriesSystem(KernelSystem):
    def factor(self) -> SaddlePoint:
        series, F = self.problem.series, self.problem.border.F
        system, self.whitened = factor_series(series, self.noise, F, self.Y)
        return system

    def solution(self, system: SaddlePoint) -> Solution:
        """It leaves `whitened` with the border projected out."""
        return self.wrap(*system.solve_whitened(self.whitened), Report(KALMAN, system.condition))


def precisions(system: SaddlePoint) -> Array:
    """(N,) of each row given the others. NaN for one that alone determines a column of F."""
    factor: Any = system.factor
    before, along = factor.inverse_diagonal(), factor.solve(system.Q, forward=False)
    found = before - np.einsum("ij,ij->i", along, along)
    return np.where(found > 1e3 * EPS * before, found, np.nan)
