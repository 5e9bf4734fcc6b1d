"""Each training row's distribution given the others (Sundararajan and Keerthi, 2001)."""

from typing import Any, NamedTuple

import numpy as np

from ..._data import memory
from ..._data.blocks import MADE_VALUES, map_rows
from ..._data.dataset import Dataset
from ..._data.moments import MomentRecord, moments_of
from ..._data.products import ninther, times
from ..._typing import Array
from ..linalg.saddle_point import SaddlePoint
from ..ridge import series
from ..solution import EPS
from .covariance import Covariance, FeatureCovariance, squares
from .mixture import Mixture
from .series import SeriesCovariance


class Batch(NamedTuple):
    """Rows that a posterior has seen. In feature space, they may be the caller's own arrays."""

    Y: Any  # (N, T)
    weights: Any  # (N,), or None
    errors: Array | None  # (N, T): the squares of y_std
    X: Any = None  # only in feature space
    checksum: Array | None = None  # for the caller's arrays

    def noise(self, variance: float, target: int) -> Array:
        """(N,) each row's variance, which is infinite at a weight of 0."""
        noise = np.full(len(self.Y), variance)
        if self.weights is not None:
            with np.errstate(all="ignore"):
                noise = np.where(self.weights > 0, noise / self.weights, np.inf)
        return noise if self.errors is None else noise + self.errors[:, target]

    def check_unchanged(self, basis: Any) -> None:
        if self.checksum is None:
            return
        data = Dataset(self.X, self.Y, self.weights, features=basis)
        data.require_local("leave_one_out", "Compute X first.")
        now = checksum_of(moments_of(data))
        if not (abs(now[0] - self.checksum[0]) <= 1e-9 * self.checksum[1]).all():
            raise ValueError("X, y or weights has changed since the fit, which kept no copy")


def checksum_of(m: MomentRecord) -> Array:
    """A few of the moments, above their sizes."""
    own = np.append(m.xx.diagonal(), m.yy)
    sizes = own, np.sqrt(np.outer(m.xx.diagonal(), m.yy)), np.sqrt(own / m.total) + abs(m.means[0])
    return np.array([np.concatenate(part, None) for part in ((own, m.xy, m.means[0]), sizes)])


def held_out(
    covariance: Covariance, batches: Any, target: int, w: Array, level: float, noise: Array
) -> tuple[Array, Array]:
    """Means and variances (N,), for the model with these weights, level and noise variances.

    Variances are in units of the prior's. A row that the others say nothing about gets NaN.
    """
    y, seen = np.concatenate([batch.Y[:, target] for batch in batches]), noise < np.inf
    errors, variances = np.full((2, len(y)), np.nan)
    if isinstance(covariance, FeatureCovariance):
        held = Mixture.single(covariance, 1.0, 1.0, np.inf)

        def fitted(X: Any, _first: int) -> Array:
            values, _, terms = held.at(X)
            means = times(values, w[:, None])[:, 0] + level
            return np.column_stack(np.broadcast_arrays(means, terms.explicit, terms.remaining))

        size = max(64, MADE_VALUES // covariance.width)
        found = np.vstack([map_rows(fitted, batch.X, (3,), size, float) for batch in batches])
        noise = noise + found[:, 2]  # what Nyström's features miss
        divisors = 1 - found[:, 1] / noise
        seen &= divisors > 1e3 * EPS
        errors[seen] = (y - found[:, 0])[seen] / divisors[seen]
        variances[seen] = noise[seen] / divisors[seen]
    else:
        system = covariance.system
        is_series = isinstance(covariance, SeriesCovariance)
        precisions = series.precisions(system) if is_series else _precisions(system)
        has_level = len(system.root) > np.count_nonzero(_flat(covariance))
        a = system.solve(y[seen, None] - ninther(y[seen, None]) * has_level)[0][:, 0]
        errors[seen], variances[seen] = a / precisions, covariance.unit / precisions
    return y - errors, variances


def _precisions(system: SaddlePoint) -> Array:
    memory.require_memory(24.0 * len(system.Q) ** 2, "leave_one_out", "Hold out some rows.")
    root = system.inverse_root(projected=False)
    before, precisions = squares(root), squares(system.projected(root))
    return np.where(precisions < 1e3 * EPS**2 * len(root) * before, np.nan, precisions)


def _flat(covariance: Any) -> Array:
    """A flag for each of the system's flat coefficients, the intercept aside."""
    return covariance.prior == 0 if covariance.basis is None else np.ones(len(covariance.shift))
