"""Column means and deviations, for `standardize` where it cannot be folded into the penalty."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .._engine.blas.centring import FAR
from .._engine.runtime.views import Array
from .arrays import dense, is_sparse
from .dataset import Dataset
from .memory import require_memory
from .moments import column_moments, is_constant, merged_means, standard_units
from .products import shifted


@dataclass(frozen=True)
class Scaling:
    shift: Array
    scale: Array

    def __call__(self, X: Any) -> Array:
        if is_sparse(X) and 2 * np.count_nonzero(self.shift) <= len(self.shift):
            return (shifted(X.astype(np.float64), self.shift) * (1 / self.scale)).tocsr()
        size = 16.0 * X.shape[0] * X.shape[1]
        require_memory(size, "Standardising X for this kernel", "Scale X yourself.")
        return (dense(X) - self.shift) / self.scale


def column_statistics(data: Dataset) -> tuple[float, Array, Array]:
    """The weight total, the means in double-double, and the squares about them."""

    def of_block(block: Dataset) -> tuple[float, Array, Array]:
        total = block.N if block.weights is None else block.weights.sum()
        if not total:
            return 0.0, np.zeros((2, block.D)), np.zeros(block.D)
        means, squares = column_moments(block.X, block.weights)
        if not np.isfinite(squares).all():
            block.check_values()
        return total, means, squares

    return data.fold(of_block, _merge)


def _merge(a: Any, b: Any) -> tuple[float, Array, Array]:
    step, weight, means = merged_means(a[0], a[1], b[0], b[1])
    total, squares = a[0] + b[0], a[2] + b[2] + weight * step**2
    return total, means, np.where(is_constant(total, means[0], squares), 0.0, squares)


def column_norms(data: Dataset, centre: bool) -> Array:
    total, means, squares = column_statistics(data)
    return np.sqrt(squares if centre else squares + total * means[0] ** 2)


def column_units(data: Dataset) -> Array:
    """What `standardize` multiplies each feature's l2 by."""
    total, _, squares = column_statistics(data)
    return standard_units(total, squares)


def scaling_of(data: Dataset, centre: bool, only_far: bool = False) -> Scaling:
    """`only_far` shifts just the columns whose offset would cost digits, which have few zeros."""
    total, means, squares = column_statistics(data)
    chosen = total * means[0] ** 2 > FAR * squares if only_far else centre
    return Scaling(means[0] * chosen, np.sqrt(standard_units(total, squares)))
