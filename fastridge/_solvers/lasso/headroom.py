"""How far a lasso's fit is from its unpenalised limit, which bounds what smaller penalties change.

The distance is the squared norm of the change in the fitted values. It is gᵀG⁺g, for the gradient g
and the Gram matrix G, and it is never more than the loss.
"""

from functools import cached_property, partial
from operator import add

import numpy as np

from ..._data.dataset import Dataset
from ..._data.lapack import blas_threads, pivoted_cholesky
from ..._data.moments import MomentRecord
from ..._data.products import times
from ..._engine.runtime.views import Array
from .problem import Problem
from .subproblem import Piece

RESOLVED = 1e-10  # a pivot, at unit diagonal, that a Gram matrix has to several digits
DEPENDENT = 1e-12  # of its terms, is a sum of columns too small for any grid to bring in
FLATTEST = 1e-2  # the least eigenvalue that is assumed of columns too many to factor


class Headroom:
    def __init__(self, problem: Problem, held_out: MomentRecord | None) -> None:
        """The change on `held_out` rows counts too: where they extrapolate, it is far larger."""
        self.problem = problem
        self.held_out = held_out
        self.varying = np.flatnonzero(problem.squares)
        self.norms = problem.norms[self.varying]

    def of(self, target: int, piece: Piece) -> float:
        """For the last solution of a piece."""
        problem, last = self.problem, piece._replace(rows=piece.rows[-1:])
        (loss,), (gradient,) = problem.slopes(target, last)
        if problem.options.positive:  # a coefficient at 0 cannot follow a negative gradient
            gradient = np.where(last.last(len(gradient)) > 0, gradient, np.maximum(gradient, 0))
        gradient = gradient[self.varying] / self.norms
        if not isinstance(problem.source, MomentRecord) or not len(gradient):
            return min(loss, np.square(gradient).sum() / FLATTEST)
        if self._whitener is None:
            return loss
        whitened = times(self._whitener, gradient[:, None])
        squares = np.square(whitened).sum()
        if (test := self.held_out) is None:
            return squares
        step = np.zeros(len(test.xx))
        step[self.varying] = times(self._whitener.T, whitened)[:, 0] / self.norms
        shift = ((test.x_mean - problem.source.x_mean) * step).sum()
        return squares + np.einsum("i,ij,j", step, test.xx, step) + test.total * shift**2

    @cached_property
    def _whitener(self) -> Array | None:
        """B with gᵀG⁺g = ‖Bg‖², at unit diagonal. None if squaring has lost some direction."""
        from scipy.linalg import solve_triangular

        source, data, n = self.problem.source, self.problem.data, len(self.varying)
        assert isinstance(source, MomentRecord) and data is not None
        G = source.xx[np.ix_(self.varying, self.varying)] / np.outer(self.norms, self.norms)
        L, order = pivoted_cholesky(G, RESOLVED)
        rank = L.shape[1]
        B = np.zeros((rank, n))
        with blas_threads(rank):
            B[:, order[:rank]] = solve_triangular(L[:rank], np.eye(rank), lower=True)
        if rank == n:
            return B
        # Only the rows can tell whether the other columns are mixes of these, or nearly so.
        mixes = -times(B.T, L[rank:].T)
        mixes[order[rank:], np.arange(n - rank)] = 1
        V = np.zeros((data.D, n - rank))
        V[self.varying] = mixes / self.norms[:, None]
        left = data.fold(partial(_squares_of, V, source.x_mean), add)
        return B if (left <= DEPENDENT**2 * np.square(mixes).sum(axis=0)).all() else None


def _squares_of(V: Array, means: Array, block: Dataset) -> Array:
    """The weighted squares of each column of (X − means)·V."""
    return np.einsum("i,ik->k", block.row_weights, times(block.X, V, means[None]) ** 2)
