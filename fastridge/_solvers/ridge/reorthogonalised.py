"""Ridge on the basic columns and the weak ones' residuals, where it is well conditioned."""

import numpy as np

from ..._data.products import times
from ..._problem import Problem
from ..._typing import Array
from ..linalg.cholesky import Factor
from ..linalg.refine import TRUSTED_CONDITION
from ..linalg.weak_columns import require_rank, split
from ..solution import Declined, ill_conditioned

MAX_CONDITION = 1e8  # of either set of columns
MAX_UNEVENNESS = 1e5  # of dependent columns' squares, by which the minimum norm magnifies rounding


class ReorthogonalisedSystem:
    """The normal equations for u, where w is u on the basic columns plus V·u on the weak ones.

    With no penalty at all, null directions are left out, and w is the shortest answer.
    """

    @np.errstate(over="ignore", invalid="ignore")  # whatever is not finite is declined
    def __init__(self, problem: Problem, penalties: Array, may_be_singular: bool) -> None:
        """`may_be_singular` says that X's own rounding may decide the answer."""
        m, self.problem, self.penalties = problem.products, problem, penalties
        found = split(problem, TRUSTED_CONDITION, MAX_CONDITION)
        self.basic, V = found.basic, found.V
        kept = ~found.is_null | penalties.any()
        if may_be_singular:
            require_rank(found, must_be_full=bool(penalties.any()))
        self.V, self.null, self.squares = V[:, kept], V[:, ~kept], m.xx.diagonal()
        r, pulled = len(self.basic), self.V * penalties[:, None]
        M = np.zeros((r + kept.sum(), r + kept.sum()))
        M[:r, :r] = m.xx[np.ix_(self.basic, self.basic)] + np.diag(penalties[self.basic])
        M[r:] = np.hstack([pulled[self.basic].T, found.zz[kept][:, kept] + self.V.T @ pulled])
        self.diagonal, self.lengths = M.diagonal().copy(), abs(found.zz.diagonal()[kept]) ** 0.5
        self.factor = Factor.of(M)
        if not self.factor.condition <= MAX_CONDITION:
            raise ill_conditioned(self.factor.condition, is_reliable=False)
        self.rhs = np.vstack([m.xy[self.basic], found.zy[kept]])
        self.sizes = np.sqrt((self.squares + penalties) @ np.square(self.V))
        weakest = np.max(self.sizes**2 / self.diagonal[r:], initial=1.0)
        self.condition = max(self.factor.condition, float(weakest))
        self.rank = None if penalties.any() else len(M)
        self.shortening = self._shortening() if self.null.size else None

    def _shortening(self) -> Array:
        """(k, D): from w to its parts along the null vectors, in the metric of the units."""
        units = self.problem.units
        for column in self.null.T:
            strengths = (self.squares / units)[column != 0]
            if strengths.max() > MAX_UNEVENNESS * strengths.min():
                raise Declined("dependent columns differ too much in size")
        factor = Factor.of((self.null.T * units) @ self.null)
        if not factor.condition <= TRUSTED_CONDITION:
            raise Declined("the null directions are nearly parallel")
        return factor.solve(self.null.T * units)

    def _coefficients(self, U: Array) -> Array:
        W = self.V @ U[len(self.basic) :]
        W[self.basic] += U[: len(self.basic)]
        return W if self.shortening is None else W - times(self.null, times(self.shortening, W))

    def inverse(self, G: Array) -> Array:
        return self._coefficients(self.factor.solve(np.vstack([G[self.basic], self.V.T @ G])))

    def solution(self) -> tuple[Array, Array]:
        """W, and for each target how many roundings of error it may have, as a condition says."""
        U, r = self.factor.solve(self.rhs), len(self.basic)
        W = self._coefficients(U)
        terms = np.sqrt(self.problem.products.yy + self.diagonal @ np.square(U))
        # Zᵀy and ZᵀX are rounded in proportion to Z's own length, which is what gains the digits.
        growth = np.max(self.sizes * self.lengths / self.diagonal[r:], initial=0.0)
        with np.errstate(all="ignore"):
            magnified = (growth + self.factor.inverse_norm) * terms / np.sqrt(self.squares @ W**2)
        return W, np.fmax(magnified, self.factor.condition)
