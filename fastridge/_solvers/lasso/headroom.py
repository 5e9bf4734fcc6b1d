"""How far a lasso's fit is from its unpenalised limit, which bounds what smaller penalties change.

The distance is the squared norm of the change in the fitted values. It is the Newton decrement
cᵀG⁺c, for the correlations c = Xᵀr and the Gram matrix G, and it is never more than the loss.
"""

from functools import cached_property, partial
from operator import add

import numpy as np

from ..._data.dataset import Dataset
from ..._data.lapack import blas_threads, pivoted_cholesky
from ..._data.moments import MomentRecord
from ..._data.products import times
from ..._problem import Problem
from ..._typing import Array
from .problem import LassoProblem
from .task import Segment

MIN_RESOLVED_PIVOT = 1e-10  # at unit diagonal: a Gram matrix has it to several digits
MAX_NULL_RESIDUAL = 1e-12  # of its terms: a sum of columns too small for any grid to bring in
ASSUMED_EIGENVALUE = 1e-2  # the least, at unit diagonal, of columns too many to factor


class Headroom:
    """The distance from the unpenalised limit, for solutions of one problem."""

    def __init__(self, lasso: LassoProblem, held_out: MomentRecord | None) -> None:
        """The change on `held_out` rows counts too: where they extrapolate, it is far larger."""
        self.lasso = lasso
        self.held_out = held_out
        self.varying = np.flatnonzero(lasso.norms)
        self.norms = lasso.norms[self.varying]

    def of(self, target: int, segment: Segment) -> float:
        """The distance of a segment's last solution."""
        lasso = self.lasso
        (loss,), (c,) = lasso.losses_and_correlations(target, segment.take(slice(-1, None)))
        if lasso.options.positive:  # a coefficient at 0 cannot follow a negative correlation
            c = np.where(segment.last(len(c)) > 0, c, np.maximum(c, 0))
        if (bounds := lasso.options.bounds) is not None:
            c = c * (segment.last(len(c)) != np.where(c > 0, bounds[1], bounds[0]))
        c = c[self.varying] / self.norms
        if not isinstance(lasso.source, MomentRecord) or not len(c):
            return min(loss, np.square(c).sum() / ASSUMED_EIGENVALUE)
        if self._whitener is None:
            return loss
        whitened = times(self._whitener, c[:, None])
        squares = np.square(whitened).sum()
        if (test := self.held_out) is None:
            return squares
        step = np.zeros(len(test.xx))
        step[self.varying] = times(self._whitener.T, whitened)[:, 0] / self.norms
        shift = ((test.x_mean - lasso.source.x_mean) * step).sum()
        return squares + np.einsum("i,ij,j", step, test.xx, step) + test.total * shift**2

    @cached_property
    def _whitener(self) -> Array | None:
        return whitener(self.lasso.problem)


def whitener(problem: Problem) -> Array | None:
    """B with cᵀG⁺c = ‖Bc‖², at unit diagonal. None if squaring has lost some direction."""
    from scipy.linalg import solve_triangular

    products, data = problem.products, problem.data
    varying = np.flatnonzero(products.xx.diagonal())
    norms, n = np.sqrt(products.xx.diagonal()[varying]), len(varying)
    if not n:
        return np.empty((0, 0))
    G = products.xx[np.ix_(varying, varying)] / np.outer(norms, norms)
    L, order = pivoted_cholesky(G, MIN_RESOLVED_PIVOT)
    rank = L.shape[1]
    B = np.zeros((rank, n))
    with blas_threads(rank):
        B[:, order[:rank]] = solve_triangular(L[:rank], np.eye(rank), lower=True)
    if rank == n:
        return B
    # Only the rows can tell whether G's null vectors are those of X, or only nearly so.
    null = -times(B.T, L[rank:].T)
    null[order[rank:], np.arange(n - rank)] = 1
    V = np.zeros((data.D, n - rank))
    V[varying] = null / norms[:, None]
    squares = data.fold(partial(_squares_of, V, products.x_mean), add)
    return B if (squares <= MAX_NULL_RESIDUAL**2 * np.square(null).sum(axis=0)).all() else None


def _squares_of(V: Array, means: Array, block: Dataset) -> Array:
    """The weighted squares of each column of (X − means)·V."""
    return block.squares(times(block.X, V, means[None]))
