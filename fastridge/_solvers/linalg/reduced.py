"""The rows reduced to a few with the same cross-products, and how exactly those are known."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ..._data import arrays, products
from ..._data.dataset import Dataset
from ..._engine.ridge.moments import CONSTANT_SPREAD
from ..._problem import Problem
from ..._typing import Array
from .qr import PivotedQR, norms_of_columns, qr_noise
from .tsqr import LEAF_VALUES, compress

OUTLIER_RATIO = 1e10  # times the squares that all the other rows have in a column
MAX_SCALED_VALUE = 1e100  # times their norm; the square of any more would overflow
FIRST_ROWS = 32
MAX_OUTLIER_PASSES = 8  # each finds the outliers that those of the last pass had hidden


class Outliers(NamedTuple):
    """Rows that were kept out of the centring, as combinations of the reduced rows A."""

    rows: Array  # (K,)
    centred: Array  # (K, len(A)): each less the mean of all the rows
    mean: Array  # (len(A),): the mean of all the rows less `origin`


class Reduced(NamedTuple):
    """A and Y are unweighted, and have the cross-products of the centred data."""

    A: Array
    Y: Array
    origin: Array  # (D,): the mean of X, without any outliers
    y_mean: Array  # (T,)
    total: float  # of the weights
    N: int  # the rows that were rounded into A
    norms: Array  # (D,): of the centred columns, without any outliers
    offsets: Array | float = 0.0  # the norms whose QR error would equal the rounding of X itself
    outliers: Outliers | None = None

    def qr(self, rounded: Array | bool = True) -> PivotedQR:
        """Columns marked `rounded` are dependent if they are so up to the rounding of their values.

        That is for those which no penalty keeps from fitting that rounding.
        """
        return PivotedQR(self.A, self.N, np.maximum(self.norms, rounded * self.offsets))

    def levels(self, fitted: Array) -> Array | float:
        """(mean − origin)·W from the fitted values A·W. The product with W itself would cancel."""
        return 0.0 if self.outliers is None else self.outliers.mean @ fitted


def reduce_rows(data: Dataset, intercept: bool) -> Reduced:
    A, Y, means, total = compress(data, intercept)
    origin, y_mean = np.split(means, [data.D])
    offsets = np.abs(origin) * (np.sqrt(total) * CONSTANT_SPREAD / qr_noise(data.N, data.D))
    return Reduced(A, Y, origin, y_mean, total, data.N, norms_of_columns(A), offsets)


def _leaves(data: Dataset, weights: Array) -> Iterator[tuple[Array, Array]]:
    """The row numbers and the dense features of the rows that have weight, a few at a time."""
    start = 0
    for block in data.blocks(max(1, LEAF_VALUES // data.D)):
        own = np.flatnonzero(weights[start : start + block.N])
        if len(own):
            X = arrays.dense(block.X)
            yield start + own, X if len(own) == len(X) else X[own]
        start += block.N


def _dominant_rows(data: Dataset, weights: Array) -> Array:
    """For each column, a row whose value dwarfs those of all that are not its copies; or −1."""
    first = next(_leaves(data, weights))[1]
    centre, top = products.ninther(first), np.zeros(data.D)
    for _, X in _leaves(data, weights):
        top = np.maximum(top, np.maximum(X.max(axis=0) - centre, centre - X.min(axis=0)))
    seen = np.abs(first[:FIRST_ROWS] - centre)  # one ordinary value clears most columns
    suspects = np.flatnonzero(~((seen < top) & (seen > top / OUTLIER_RATIO**0.5)).any(axis=0))
    rows, rest = np.full(data.D, -1), np.zeros(data.D)
    for numbers, X in _leaves(data, weights) if len(suspects) else ():
        distances, tops = np.abs(X[:, suspects] - centre[suspects]), top[suspects]
        rest[suspects] += np.square(distances).sum(axis=0, where=distances < tops)
        is_here = distances.max(axis=0) == tops
        rows[suspects[is_here]] = numbers[distances.argmax(axis=0)[is_here]]
    rows = np.where((rest > 0) & (top**2 / OUTLIER_RATIO > rest), rows, -1)
    for row in np.unique(rows[rows >= 0]).tolist():
        x = _row(data, row)
        for _, X in _leaves(data, weights):  # another row that ties would differ only by rounding
            ties = np.abs(X[(x != X).any(axis=1)] - centre) >= top
            rows[(rows == row) & ties.any(axis=0)] = -1
    return rows


def _row(data: Dataset, row: int) -> Array:
    return arrays.dense(data.take(slice(row, row + 1)).loaded().X)


def _outliers(data: Dataset) -> list[Array]:
    """Groups of equal rows, each of which dominates a column. The mildest come first.

    Unless one dominates two columns they do no harm, since QR is blind to a column's scale.
    """
    weights = data.row_weights.copy()
    groups: list[Array] = []
    for _ in range(MAX_OUTLIER_PASSES):
        rows, counts = np.unique(_dominant_rows(data, weights), return_counts=True)
        rows = rows[(rows >= 0) & ((counts > 1) | bool(groups))]
        for row in rows.tolist():
            x = _row(data, row)
            group = np.concatenate([n[(x == X).all(axis=1)] for n, X in _leaves(data, weights)])
            if not 0 < len(group) < np.count_nonzero(weights):
                return groups[::-1]
            weights[group] = 0
            groups.append(group)
        if not len(rows):
            break
    return groups[::-1]


def reduce_with_outliers(data: Dataset, intercept: bool) -> Reduced | None:
    """The same where a few rows, such as those of a missing-value code, dwarf the rest; or None.

    Centring on the mean of all the rows would round the rest away. So those are reduced alone, and
    each outlier then adds one row, by the pairwise update of Chan, Golub and LeVeque.
    """
    if data.is_distributed or not (groups := _outliers(data)):
        return None
    weights, rows = data.row_weights.copy(), np.concatenate(groups)
    weights[rows] = 0
    rest = reduce_rows(replace(data, weights=weights), intercept)
    total, x_shift, y_mean = rest.total, np.zeros(data.D), rest.y_mean
    A, Y, scatter = [], [], []
    places, mean = np.eye(len(groups)), np.zeros(len(groups))
    for k, group in enumerate(groups):
        block = data.take(group).loaded()
        weight = block.row_weights.sum()
        y = block.row_weights @ block.Y / weight
        scatter.append((block.Y - y) * np.sqrt(block.row_weights)[:, None])
        x_step, y_step = arrays.dense(block.X)[0] - rest.origin - x_shift, y - y_mean
        share = intercept * weight / (total + weight)
        root = np.sqrt(weight * (total / (total + weight) if intercept else 1))
        A.append(root * x_step)
        Y.append(root * y_step)
        places[k] = mean + places[k] / root
        mean[k] = share / root
        total, x_shift, y_mean = total + weight, x_shift + share * x_step, y_mean + share * y_step
    stacked = np.vstack([*A, rest.A, np.zeros((len(rows), data.D))])
    padding = (0, len(stacked) - len(groups))
    centred = np.repeat(places - mean, [len(group) for group in groups], axis=0)
    outliers = Outliers(rows, np.pad(centred, [(0, 0), padding]), np.pad(mean, padding))
    targets = np.vstack([*Y, rest.Y, *scatter])
    norms = np.maximum(rest.norms, abs(stacked).max(axis=0) / MAX_SCALED_VALUE)
    return Reduced(
        stacked, targets, rest.origin, y_mean, total, data.N, norms, rest.offsets, outliers
    )


def rows_of(problem: Problem, with_outliers: bool) -> Any:
    """Either of those for a problem's features, kept for the fits that follow a search."""
    reduce = reduce_with_outliers if with_outliers else reduce_rows
    if reduce.__name__ not in problem.known:
        problem.features.fold(Dataset.check_values, lambda *_: None)
        problem.known[reduce.__name__] = reduce(problem.features, problem.intercept)
    return problem.known[reduce.__name__]
