"""The quick way to every penalty, for a problem that is well conditioned at the least of them.

Anything else gets a spectrum, which can tell rounding error from signal in each direction.
"""

from dataclasses import dataclass

import numpy as np

from .._data.moments import MomentRecord
from .._engine import tridiagonal as engine
from .._engine.holdout import Tables
from .._engine.tridiagonal import PRECISE, ROUGH
from .._engine.views import Array
from .spectrum import ABOVE_FLOOR, Spread

UNEVEN = 1e6  # the rows' weights may differ by this much, in sample space
LARGEST = 4000  # beyond this order each pass comes from memory, and LAPACK's blocks are as fast


@dataclass(slots=True)
class Tridiagonal(Spread):
    """A model predicts y_mean + (x − x_mean)·w. In sample space, x is a row of K."""

    band: Array
    reflections: Array
    means: Array  # x_mean, then y_mean
    in_samples: bool
    count: int  # of the variables that are not left out
    rank: int
    least: float  # or 0, if that is rounding error
    resolved: float
    greatest: float
    floor: float

    method = "tridiagonal"

    def span(self) -> tuple[float, float]:
        return self.least, self.greatest

    def resolved_span(self) -> tuple[float, float]:
        return self.resolved, self.greatest

    def lowest_useful(self) -> float:
        return ABOVE_FLOOR * self.floor * self.in_samples

    def serves(self, least_l2: float, limit: float) -> bool:
        return engine.serves(self.least + least_l2, self.greatest, self.floor, limit)

    def _by_column(self, l2s: Array) -> Array:
        T = len(self.band) - engine.SIDES
        return l2s if T == 1 else l2s.ravel() if l2s.ndim == 2 else l2s.repeat(T)

    def solutions(self, l2s: Array, sign: float = 1.0) -> Array:
        """(width + 1, K·T): sign·w above the intercept, for penalties (K,) or (K, T)."""
        columns = self._by_column(l2s).ravel()
        return engine.solutions(self.band, self.reflections, self.means, columns, sign)

    def directions(self, of_training: bool = False) -> Array:
        """(width, rank): what turns x − x_mean into the form's coordinates.

        With `of_training`, in sample space, the training rows' own U as a spectrum has it.
        """
        return engine.directions(self.band, self.reflections, self.means, self.rank, of_training)

    def in_coordinates(self, l2s: Array, sign: float) -> Array:
        """(K·T, rank): sign·w in those coordinates."""
        return engine.tables(self.band, self.rank, self._by_column(l2s), sign, False)

    def leave_one_out(self, l2s: Array) -> Tables:
        sign, r = 1.0 if self.in_samples else -1.0, self.rank
        table = engine.tables(self.band, r, self._by_column(l2s), sign, True)
        factors = table[:: len(table) // len(l2s)]
        return Tables(table[:, :r], factors[:, r : 2 * r], factors[:, 2 * r :])


def _reduce(
    M: Array, B: Array, weights: Array, kind: int, precise: bool, means: Array
) -> Tridiagonal | None:
    if len(M) > LARGEST:
        return None
    band, reflections = engine.reduce(M, B, weights, kind, PRECISE if precise else ROUGH, means)
    count, _, rank, *span = band[engine.FACTS, : engine.FACT_COUNT].tolist()
    if not rank:
        return None
    return Tridiagonal(
        band, reflections, means, kind != engine.FEATURES, int(count), int(rank), *span
    )


def of_features(m: MomentRecord, prior: Array, precise: bool) -> Tridiagonal | None:
    """For penalties l2/prior, where no prior stands for ones."""
    return _reduce(m.xx, m.xy, prior, engine.FEATURES, precise, m.means[0])


def of_samples(
    K: Array, Y: Array, weights: Array, intercept: bool, precise: bool
) -> Tridiagonal | None:
    """No weights stand for ones."""
    kind = engine.CENTRED_SAMPLES if intercept else engine.SAMPLES
    return _reduce(K, Y, weights, kind, precise, np.zeros(len(K) + Y.shape[1]))
