"""Weight total, means and centred cross-products: all that a linear model needs from its rows."""

from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from operator import add
from typing import Any

import numpy as np

from .._engine.blas import centring, compensated, gemm, syrk
from .._engine.lapack.limits import TINY
from .._engine.ridge import moments as engine
from .._engine.ridge.columns import column_sums
from .._engine.ridge.moments import CentredGram, sum_of_products
from .._engine.runtime.views import Array, filled
from .._errors import SQUARES_OVERFLOW
from . import arrays, memory
from .dataset import Dataset
from .products import gram_of, long_times, ninther, shifted, times

MAX_JOINT_TARGETS, MAX_JOINT_COLUMNS = 16, 48  # such targets join X in its product with itself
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
        products = sum_of_products(self.means[0], self.total, self)
        return MomentRecord(self.count, self.total, np.zeros(self.means.shape), *products, self.eps)

    def with_targets(self, targets: Array) -> "MomentRecord":
        means = self.means[:, np.append(np.arange(len(self.xx)), len(self.xx) + targets)]
        return replace(self, means=means, xy=self.xy[:, targets], yy=self.yy[targets])

    def less(self, w: Array) -> "MomentRecord":
        """With x·w subtracted from every target, for w (D, 1)."""
        means, xy = self.means.copy(), self.xy - self.xx @ w
        means[:, len(w) :] -= means[:, : len(w)] @ w
        return replace(
            self, means=means, xy=xy, yy=np.maximum(self.yy - w[:, 0] @ (self.xy + xy), 0)
        )

    def reordered(self, columns: list[int]) -> "MomentRecord":
        means = self.means[:, [*columns, *range(len(columns), self.means.shape[1])]]
        return replace(self, means=means, xx=self.xx[np.ix_(columns, columns)], xy=self.xy[columns])

    def __add__(self, other: "MomentRecord") -> "MomentRecord":
        """The moments of both sets of rows."""
        step, weight, means = merged_means(self.total, self.means, other.total, other.means)
        products = sum_of_products(step, weight, self, other)
        count, total = self.count + other.count, self.total + other.total
        xx, xy, yy = products
        constant = is_constant(total, means[0], np.concatenate([xx.diagonal(), yy]))
        if constant.any():
            x, y = np.split(constant, [len(xx)])
            xx[x] = xx[:, x] = xy[x] = xy[:, y] = yy[y] = means[1, constant] = 0
        return MomentRecord(count, total, means, xx, xy, yy, max(self.eps, other.eps))


def is_constant(total: float, means: Array, squares: Array) -> Array:
    """Which columns vary by no more than their own rounding, as a sum of shares does."""
    return squares < total * (engine.CONSTANT_SPREAD * means) ** 2


def or_one(sizes: Array) -> Array:
    """Sizes to divide by: a constant column keeps its units."""
    return np.where(sizes > 0, sizes, 1.0)


def refuse_underflow(squares: Array, varies: Any) -> None:
    """A column that varies, but whose squares vanish, would be taken for a constant."""
    lost = np.flatnonzero((squares < TINY) & varies)
    if len(lost):
        raise ValueError(f"X has values in column {lost[0]} whose squares underflow; rescale it")


def merged_means(a: float, a_means: Array, b: float, b_means: Array) -> tuple[Array, float, Array]:
    """Chan, Golub and LeVeque's pairwise update, for two sets of rows with weights a and b.

    Returns the step between their means, the weight of its square, and the joint means.
    """
    if a < b:  # starting from the heavier set keeps the correction small
        return merged_means(b, b_means, a, a_means)
    share = b / (a + b) if b else 0.0
    step, means = engine.merge_means(a_means, b_means, share)
    return step, a * share, means


def sums_of_the_others(parts: list[MomentRecord]) -> list[MomentRecord]:
    """For each of two or more parts, the rest merged. Subtracting from the whole would cancel."""
    before = list(accumulate(parts[:-1]))
    after = list(accumulate(parts[:0:-1]))[::-1]
    return [after[0], *map(add, before, after[1:]), before[-1]]


def moments_of(data: Dataset, dtype: Any = np.float64) -> MomentRecord:
    """One pass over the rows. `dtype` may be float32 where its precision is enough."""
    if data.is_block and data.X.shape[1] + data.Y.shape[1] < 1000:  # these always fit
        return block_moments(data.loaded(), dtype)
    copies = 1 if data.features is None and not data.is_distributed else 3
    memory.require_memory(
        copies * 8.0 * data.D * (data.D + data.T),
        f"The primal route, with {data.D:,} features,",
        "Use fewer features, or the dual route if there are fewer rows.",
    )
    return data.fold(partial(block_moments, dtype=dtype), add)


def _centred_products(
    X: Any, Y: Array, weights: Any, shift: Array | None, dtype: Any
) -> CentredGram:
    """As the engine's `dense_moments`, for sparse X too."""
    if type(X) is np.ndarray:
        weights = centring.NO_WEIGHTS if weights is None else np.ascontiguousarray(weights)
        return engine.dense_moments(X, Y, weights, shift, dtype)
    if shift is None:
        shift = np.concatenate([ninther(X, weights), ninther(Y, weights)])
    shift, row = np.append(shift, -1.0), gemm.ONE if weights is None else weights[None]
    G = gram_of(X.T, Y.T, shift=shift[:, None], weights=row)
    found = engine.centred(G, shift)
    syrk.mirror(G)
    return found


def block_moments(block: Dataset, dtype: Any = np.float64) -> MomentRecord:
    X, Y, weights, count = block.X, block.Y, block.weights, block.count
    D, T = X.shape[1], Y.shape[1]
    if not count:
        block.check_values()
        xx = np.zeros((D, D))
        xy = np.zeros((D, T))
        yy = np.zeros(T)
        return MomentRecord(0, 0.0, np.zeros((2, D + T)), xx, xy, yy, 0.0)
    along = Y if T <= MAX_JOINT_TARGETS or D + T <= MAX_JOINT_COLUMNS else Y[:, :0]
    is_float32, shift = dtype is np.float32, None
    for _ in range(SHIFTS):
        found = _centred_products(X, along, weights, shift, dtype)
        G, means, total = found.products, found.means, found.total
        if is_float32 and (found.status or _rounding_shows(block, found)):
            return block_moments(block)
        if found.status & engine.SQUARES_NOT_FINITE:
            block.check_values()
            raise ValueError(SQUARES_OVERFLOW)
        if not found.status & engine.SHIFT_TOO_FAR:
            break
        far = total * found.offsets**2 > G.diagonal()  # only these: X may be sparse
        shift = np.where(far, means[0], found.shift)
    xx = G[:D, :D]
    eps = 2.0**-23 if is_float32 else 2.0**-52
    if along is Y:
        return MomentRecord(count, total, means, xx, G[D:, :D].T, G.diagonal()[D:], eps)
    y_means, yy = column_moments(Y, weights)
    if not np.isfinite(yy).all():
        block.check_values()
    if arrays.is_sparse(X):
        xy = times(X.T, (Y - y_means[0]) * block.row_weights[:, None], means[0][:, None])
    else:
        scale = gemm.ONE if weights is None else weights[None]
        xy = gemm.matmul(X.T, Y, a_shift=means[0][:, None], b_shift=y_means[:1], scale=scale)
    xy -= total * np.outer(means[1], y_means[1])
    xy[(xx.diagonal() == 0) & (means[1] == 0)] = xy[:, yy == 0] = 0
    return MomentRecord(count, total, np.hstack([means, y_means]), xx, xy, yy, eps)


def _rounding_shows(block: Dataset, found: CentredGram) -> bool:
    """Whether rounding float64 values to float32 has eaten into a column's spread."""
    D = block.D
    margin = 1e3 * found.products.diagonal() - found.total * found.shift**2
    return bool((margin[D:] < 0).any() or (block.X.dtype == np.float64 and (margin[:D] <= 0).any()))


def _column_sums(X: Any, shift: Array, weights: Array) -> Array:
    """The weighted sums of X − shift, and of its squares."""
    if arrays.is_sparse(X):
        Z = shifted(X, shift)
        squares = type(Z)((np.square(Z.data, dtype=np.float64), Z.indices, Z.indptr), Z.shape)
        return np.hstack([long_times(A.T, weights[:, None]) for A in (Z, squares)]).T
    return column_sums(arrays.as_unit_stride(X), shift, np.ascontiguousarray(weights))


def column_moments(X: Any, weights: Array | None) -> tuple[Array, Array]:
    """Each column's mean in double-double, and its weighted squares about that mean."""
    shift = ninther(X, weights)
    total = X.shape[0] if weights is None else weights.sum()
    weights = filled(X.shape[0], 1.0) if weights is None else weights
    with np.errstate(all="ignore"):
        for _ in range(SHIFTS):
            sums, squares = _column_sums(X, shift, weights)
            means = np.array(compensated.two_sum(shift, sums / total))
            centred = squares - sums**2 / total
            if not (far := squares > centring.MAX_SQUARES_RATIO * centred).any():
                break
            shift[far] = means[0, far]
        constant = is_constant(total, means[0], centred)
    # Squares that underflow must not pass for those of a constant, which are exactly 0.
    centred = np.maximum(centred, (sums != 0) * np.finfo(float).tiny)
    centred[constant] = means[1, constant] = 0
    return means, centred
