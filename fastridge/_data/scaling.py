"""The means and spreads of columns, and the scaling that `standardize` applies before a kernel."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .._engine.blas.centring import MAX_SQUARES_RATIO
from .._engine.runtime.views import Array
from . import arrays, memory
from .dataset import Dataset
from .moments import column_moments, is_constant, merged_means, or_one, refuse_underflow
from .products import shifted


@dataclass(frozen=True)
class Scaling:
    shift: Array
    scale: Array

    def __call__(self, X: Any) -> Array:
        if arrays.is_sparse(X) and 2 * np.count_nonzero(self.shift) <= len(self.shift):
            return (shifted(X.astype(np.float64), self.shift) * (1 / self.scale)).tocsr()
        size = 16.0 * X.shape[0] * X.shape[1]
        memory.require_memory(size, "Standardising X for this kernel", "Scale X yourself.")
        return (arrays.dense(X) - self.shift) / self.scale


class Columns(NamedTuple):
    """Weighted statistics of D columns."""

    total: float  # of the weights
    means: Array  # (2, D), in double-double
    squares: Array  # (D,): about the means, and exactly 0 for a constant

    def norms(self, centred: bool) -> Array:
        return np.sqrt(self.squares if centred else self.squares + self.total * self.means[0] ** 2)

    def variances(self) -> Array:
        """With 1 for a constant, which keeps its units."""
        refuse_underflow(self.squares, self.squares > 0)
        return or_one(self.squares / self.total)

    def far_from_zero(self) -> Array:
        """Which columns have an offset that would cost digits. They have few zeros."""
        return self.total * self.means[0] ** 2 > MAX_SQUARES_RATIO * self.squares


def column_statistics(data: Dataset) -> Columns:
    """One pass over the rows."""

    def of_block(block: Dataset) -> Columns:
        total = block.N if block.weights is None else block.weights.sum()
        if not total:
            return Columns(0.0, np.zeros((2, block.D)), np.zeros(block.D))
        means, squares = column_moments(block.X, block.weights)
        if not np.isfinite(squares).all():
            block.check_values()
        return Columns(total, means, squares)

    return data.fold(of_block, _merge)


def _merge(a: Columns, b: Columns) -> Columns:
    step, weight, means = merged_means(a.total, a.means, b.total, b.means)
    total, squares = a.total + b.total, a.squares + b.squares + weight * step**2
    return Columns(total, means, np.where(is_constant(total, means[0], squares), 0.0, squares))
