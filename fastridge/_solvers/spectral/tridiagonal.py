"""The quick way to every penalty, for a problem that is well conditioned at the least of them.

Anything else gets a spectrum, which can tell rounding error from signal in each direction.
"""

from dataclasses import dataclass

import numpy as np

from ..._data.memory import fits
from ..._data.moments import MomentRecord
from ..._engine.blas.centring import NO_WEIGHTS
from ..._engine.lapack import shifted
from ..._engine.lapack.band import (
    CENTRED_SAMPLES,
    FACT_COUNT,
    FACTS,
    FEATURES,
    PRECISE,
    ROUGH,
    SAMPLES,
    SIDES,
    serves,
)
from ..._engine.lapack.tridiagonal import reduce
from ..._engine.ridge.holdout import Tables
from ..._engine.runtime.views import Array
from ..._problem import Space
from .eigen import ABOVE_FLOOR, FOR_SEARCH, Spread

UNEVEN = 1e6  # the rows' weights may differ by this much, in sample space
BYTES = 32.0  # for each entry of the matrix, with its reflections and directions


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
        return serves(self.least + least_l2, self.greatest, self.floor, limit)

    def _by_column(self, l2s: Array) -> Array:
        T = len(self.band) - SIDES
        return l2s if T == 1 else l2s.ravel() if l2s.ndim == 2 else l2s.repeat(T)

    def solutions(self, l2s: Array, sign: float = 1.0) -> Array:
        """(width + 1, K·T): sign·w above the intercept, for penalties (K,) or (K, T)."""
        columns = self._by_column(l2s).ravel()
        return shifted.solutions(self.band, self.reflections, self.means, columns, sign)

    def directions(self, of_training: bool = False) -> Array:
        """(width, rank): what turns x − x_mean into the form's coordinates.

        With `of_training`, in sample space, the training rows' own U as a spectrum has it.
        """
        return shifted.directions(self.band, self.reflections, self.means, self.rank, of_training)

    def in_coordinates(self, l2s: Array, sign: float) -> Array:
        """(K·T, rank): sign·w in those coordinates."""
        return shifted.tables(self.band, self.rank, self._by_column(l2s), sign, False)

    def leave_one_out(self, l2s: Array) -> Tables:
        sign, r = 1.0 if self.in_samples else -1.0, self.rank
        table = shifted.tables(self.band, r, self._by_column(l2s), sign, True)
        factors = table[:: len(table) // len(l2s)]
        return Tables(table[:, :r], factors[:, r : 2 * r], factors[:, 2 * r :])


def _reduce(
    M: Array, B: Array, weights: Array, kind: int, precise: bool, means: Array
) -> Tridiagonal | None:
    if not fits(BYTES * M.size):
        return None
    band, reflections = reduce(M, B, weights, kind, PRECISE if precise else ROUGH, means)
    count, _, rank, *span = band[FACTS, :FACT_COUNT].tolist()
    if not rank:
        return None
    return Tridiagonal(band, reflections, means, kind != FEATURES, int(count), int(rank), *span)


def of_samples(
    K: Array, Y: Array, weights: Array, intercept: bool, precise: bool
) -> Tridiagonal | None:
    """No weights stand for ones."""
    kind = CENTRED_SAMPLES if intercept else SAMPLES
    return _reduce(K, Y, weights, kind, precise, np.zeros(len(K) + Y.shape[1]))


def form_of_moments(
    space: Space, m: MomentRecord, least_l2: float | None, limit: float = FOR_SEARCH
) -> Tridiagonal | None:
    """In feature space, for the rows that have these moments."""
    prior = NO_WEIGHTS if space.penalty_factor is None else 1 / space.penalty_factor
    if space.standardize and space.is_linear:
        prior = 1 / (space.factors * m.variances())
    seen = m if space.intercept else m.about_origin()
    form = _reduce(seen.xx, seen.xy, prior, FEATURES, least_l2 is None, seen.means[0])
    if form and form.count < len(m.xx):
        m.check_no_underflow((least_l2 or 0.0) * space.feature_factors)
    return form if form and form.serves(least_l2 or 0.0, limit) else None


def has_even_samples(space: Space) -> bool:
    """Whether sample space is the choice, and a tridiagonal form can weigh its rows."""
    data = space.data
    if not space.has_samples or data.is_distributed or not fits(BYTES * data.N**2):
        return False
    return data.weights is None or data.weights.max() < UNEVEN * data.weights.min()


def form_of_rows(
    space: Space, K: Array, weights: Array | None, least_l2: float | None, limit: float = FOR_SEARCH
) -> Tridiagonal | None:
    """In sample space, for the rows that have weight."""
    weights = NO_WEIGHTS if weights is None else weights
    form = of_samples(K, space.data.loaded().Y, weights, space.intercept, least_l2 is None)
    if not form or form.serves(least_l2 or 0.0, limit if space.is_linear else FOR_SEARCH):
        return form
    # Where a kernel's eigenvalues run on into its rounding, a spectrum knows no more than this.
    fading = form.least > 0 or form.resolved < form.lowest_useful()
    return form if least_l2 is None and fading and not space.is_linear else None


def form_of(space: Space, least_l2: float | None, limit: float = FOR_SEARCH) -> Tridiagonal | None:
    """A form whose condition is within `limit` for every l2 ≥ `least_l2`, or None.

    With no `least_l2`, the grid is yet to be made from the form.
    """
    if space.route == "primal":
        return form_of_moments(space, space.moments, least_l2, limit) if space.holds_all else None
    if not has_even_samples(space):
        return None
    return form_of_rows(space, space.square, space.data.weights, least_l2, limit)
