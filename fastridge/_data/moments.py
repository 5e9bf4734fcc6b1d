"""Weight total, means and centred cross-products: all that a linear model needs from its rows."""

from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from operator import add
from typing import Any

import numpy as np

from .._engine import centring
from .._engine.columns import column_sums
from .._engine.gram import mirror
from .._engine.matvec import two_sum
from .._engine.product import ONE, matmul
from .._engine.small import TINY
from .._engine.views import Array
from .._errors import SQUARES_OVERFLOW
from .arrays import is_sparse, native
from .dataset import Dataset
from .memory import require_memory
from .products import gram_of, shifted, times, typical_row

FEW_TARGETS = 16  # these ride along in the product of X with itself
TINY_FLOAT32 = 1e-25
SHIFTS = 4  # each gains up to 16 digits on the mean


@dataclass(slots=True)
class MomentRecord:
    count: int  # rows of positive weight
    total: float  # Σ weights
    means: Array  # (2, D + T): of X then Y, in double-double so that offset data merges exactly
    xx: Array  # (D, D)
    xy: Array  # (D, T)
    yy: Array  # (T,)
    eps: float  # the precision in which the products were taken

    @property
    def x_mean(self) -> Array:
        return self.means[0, : len(self.xx)]

    @property
    def y_mean(self) -> Array:
        return self.means[0, len(self.xx) :]

    def variances(self) -> Array:
        """What `standardize` multiplies l2 by."""
        self.check_no_underflow(0.0)
        return or_one(self.xx.diagonal() / self.total)

    def check_no_underflow(self, l2: Array | float) -> None:
        """Only a penalty makes it harmless to lose a column's squares."""
        squares = self.xx.diagonal()
        if squares.min() < TINY:
            varies = (squares > 0) | (self.means[1, : len(squares)] != 0) | self.xy.any(axis=1)
            refuse_underflow(squares + l2, varies)

    def about_origin(self) -> "MomentRecord":
        """For a model with no intercept: means of 0, and products that are not centred."""
        return self._moved(self.means[0], self.total, np.zeros_like(self.means))

    def reordered(self, columns: list[int]) -> "MomentRecord":
        means = self.means[:, [*columns, *range(len(columns), self.means.shape[1])]]
        return replace(self, means=means, xx=self.xx[np.ix_(columns, columns)], xy=self.xy[columns])

    def _moved(self, step: Array, weight: float, means: Array) -> "MomentRecord":
        x, y = np.split(step * np.sqrt(weight), [len(self.xx)])
        xx, xy = np.outer(x, x), np.outer(x, y)
        xx += self.xx
        xy += self.xy
        return MomentRecord(self.count, self.total, means, xx, xy, y * y + self.yy, self.eps)

    def __add__(self, other: "MomentRecord") -> "MomentRecord":
        """The moments of both sets of rows."""
        merged = self._moved(*merged_means(self.total, self.means, other.total, other.means))
        merged.count = self.count + other.count
        merged.total = self.total + other.total
        merged.eps = max(self.eps, other.eps)
        merged.xx += other.xx
        merged.xy += other.xy
        merged.yy += other.yy
        return merged


def or_one(sizes: Array) -> Array:
    """Sizes to divide by: a constant column keeps its units."""
    return np.where(sizes > 0, sizes, 1.0)


def refuse_underflow(squares: Array, varies: Any) -> None:
    """A column that varies, but whose squares vanish, would be taken for a constant."""
    lost = np.flatnonzero((squares < TINY) & varies)
    if len(lost):
        raise ValueError(f"X has values in column {lost[0]} whose squares underflow; rescale it")


def standard_units(total: float, squares: Array) -> Array:
    """What `standardize` multiplies l2 by, from the squares that `column_moments` gives."""
    refuse_underflow(squares, squares > 0)
    return or_one(squares / total)


def merged_means(a: float, a_means: Array, b: float, b_means: Array) -> tuple[Array, float, Array]:
    """Chan, Golub and LeVeque's pairwise update, for two sets of rows with weights a and b.

    Returns the step between their means, the weight of its square, and the joint means.
    """
    if a < b:  # starting from the heavier set keeps the correction small
        return merged_means(b, b_means, a, a_means)
    share = b / (a + b) if b else 0.0
    step = (b_means - a_means).sum(axis=0)
    return step, a * share, np.array(two_sum(a_means[0], a_means[1] + share * step))


def sums_of_the_others(parts: list[MomentRecord]) -> list[MomentRecord]:
    """For each of two or more parts, the rest merged. Subtracting from the whole would cancel."""
    before = list(accumulate(parts[:-1]))
    after = list(accumulate(parts[:0:-1]))[::-1]
    return [after[0], *map(add, before, after[1:]), before[-1]]


def moments_of(data: Dataset, dtype: Any = np.float64) -> MomentRecord:
    """One pass over the rows. `dtype` may be float32 where its precision is enough."""
    copies = 1 if data.features is None and not data.is_distributed else 3
    require_memory(
        copies * 8.0 * data.D * (data.D + data.T),
        f"The primal route, with {data.D:,} features,",
        "Use fewer features, or the dual route if there are fewer rows.",
    )
    return data.fold(partial(block_moments, dtype=dtype), add)


def block_moments(block: Dataset, dtype: Any = np.float64) -> MomentRecord:
    X, Y, weights = block.X, block.Y, block.weights
    N, D, T = block.N, block.D, block.T
    count = N if weights is None else int(np.count_nonzero(weights))
    if not count:
        block.check_values()
        xx = np.zeros((D, D))
        xy = np.zeros((D, T))
        yy = np.zeros(T)
        return MomentRecord(0, 0.0, np.zeros((2, D + T)), xx, xy, yy, 0.0)
    along = T if T <= FEW_TARGETS else 0
    roots = ONE if weights is None else np.sqrt(weights)[None]
    shift = np.concatenate([typical_row(X, weights), typical_row(Y[:, :along], weights), [-1.0]])
    rough = dtype == np.float32
    if rough:
        with np.errstate(over="ignore"):
            shift = shift.astype(dtype).astype(np.float64)
    for _ in range(SHIFTS):
        G = gram_of(X.T, Y[:, :along].T, shift=shift[:, None], scale=roots, dtype=dtype)
        status = centring.centre(G, TINY_FLOAT32 if rough else TINY)
        if rough and (status != centring.FINE or _rounding_shows(block, shift, G)):
            return block_moments(block)
        if status & centring.NOT_FINITE:
            block.check_values()
            raise ValueError(SQUARES_OVERFLOW)
        means = np.array(two_sum(shift[:-1], G[-1, :-1]))
        if not status & centring.SHIFT_TOO_FAR:
            break
        far = G[-1, -1] * G[-1, :-1] ** 2 > G.diagonal()[:-1]  # only these: X may be sparse
        shift[:-1][far] = means[0, far]
    total = float(G[-1, -1])
    xx = mirror(G[:D, :D])
    eps = float(np.finfo(dtype).eps)
    if along:
        return MomentRecord(count, total, means, xx, G[D:-1, :D].T, G.diagonal()[D:-1].copy(), eps)
    y_means, yy = column_moments(Y, weights)
    if not np.isfinite(yy).all():
        block.check_values()
    if is_sparse(X):
        xy = times(X.T, (Y - y_means[0]) * block.row_weights[:, None], means[0][:, None])
    else:
        scale = ONE if weights is None else weights[None]
        xy = matmul(X.T, Y, a_shift=means[0][:, None], b_shift=y_means[:1], scale=scale)
    xy -= total * np.outer(means[1], y_means[1])
    return MomentRecord(count, total, np.hstack([means, y_means]), xx, xy, yy, eps)


def _rounding_shows(block: Dataset, shift: Array, G: Array) -> bool:
    """Whether rounding float64 values to float32 has eaten into a column's spread."""
    D = block.D
    margin = 1e3 * G.diagonal()[:-1] - G[-1, -1] * shift[:-1] ** 2
    return bool((margin[D:] < 0).any() or (block.X.dtype == np.float64 and (margin[:D] <= 0).any()))


def _column_sums(X: Any, shift: Array, weights: Array) -> Array:
    """The weighted sums of X − shift, and of its squares."""
    if is_sparse(X):
        Z = shifted(X, shift)
        squares = type(Z)((np.square(Z.data, dtype=np.float64), Z.indices, Z.indptr), Z.shape)
        return np.hstack([times(A.T, weights[:, None]) for A in (Z, squares)]).T
    return column_sums(native(X), shift, np.ascontiguousarray(weights))


def column_moments(X: Any, weights: Array | None) -> tuple[Array, Array]:
    """Each column's mean in double-double, and its weighted squares about that mean."""
    shift = typical_row(X, weights)
    weights = np.ones(X.shape[0]) if weights is None else weights
    total = weights.sum()
    with np.errstate(all="ignore"):
        for _ in range(SHIFTS):
            sums, squares = _column_sums(X, shift, weights)
            means = np.array(two_sum(shift, sums / total))
            centred = squares - sums**2 / total
            if not (far := squares > centring.FAR * centred).any():
                break
            shift[far] = means[0, far]
    # Squares that underflow must not pass for those of a constant, which are exactly 0.
    return means, np.maximum(centred, (sums != 0) * np.finfo(float).tiny)
