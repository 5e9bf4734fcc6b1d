"""Leave-one-out where a few rows each dominate a column, as a wild value or a lone dummy does.

The other rows are reduced alone. At each penalty the far ones then join them by Woodbury's
identity, through their own small covariance S, and their errors are (S⁻¹e)ᵢ/(S⁻¹)ᵢᵢ. No leverage
near 1 is ever subtracted from 1, and no row needs a refit.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from ..._data.products import times
from ..._problem import Problem
from ..._typing import Array
from ..linalg.cholesky import Factor
from ..linalg.weak_columns import NULL_SINE
from ..solution import Declined
from . import scoring
from .eigen import FeatureSpectrum
from .leave_one_out import LEAST_DIVISOR, ORTHOGONAL

METHOD, MAX_FAR_ROWS = "woodbury", 64
MAX_CONDITION = 1e6  # of S, at unit diagonal


def far_rows(problem: Problem) -> Array:
    """Those that have all but a small share of some column's squares."""
    data, m = problem.data, problem.products
    X, weights = data.X[problem.weighted], data.row_weights[problem.weighted]
    squares = m.xx.diagonal()
    gains = weights / np.maximum(1 - problem.intercept * weights / m.total, LEAST_DIVISOR)
    reach = np.maximum(X.max(axis=0) - m.x_mean, m.x_mean - X.min(axis=0))
    bar = (1 - LEAST_DIVISOR) * np.where(squares > 0, squares, np.inf)
    columns = np.flatnonzero(gains.max() * reach**2 > bar)
    own = gains[:, None] * np.square(X[:, columns] - m.x_mean[columns])
    return problem.rows[(own > bar[columns]).any(axis=1)]


def _unseen(rest: FeatureSpectrum, X: Array, penalties: Array) -> Array:
    """The far rows' prior covariance at l2 = 1, in the directions that no other row has."""
    V = np.eye(len(penalties))[:, rest.norms == 0]
    V = V if rest.null is None else np.hstack([V, rest.null])
    if not V.size:
        return np.zeros((len(X), len(X)))
    along = (X - rest.x_mean) @ V
    along[abs(along) < NULL_SINE * (abs(X) + abs(rest.x_mean)) @ abs(V)] = 0
    if not (factor := Factor.of((V.T * penalties) @ V)).condition < MAX_CONDITION:
        raise Declined("the other rows' dependences are nearly parallel")
    return along @ factor.solve(along.T)


class FarRows(scoring.Scorer):
    def __init__(self, problem: Problem, spectrum_of: Callable[[Problem], FeatureSpectrum]) -> None:
        data, far = problem.data, far_rows(problem)
        if not 0 < len(far) <= min(MAX_FAR_ROWS, (data.count - data.D) // 2):
            raise Declined("no rows, or too many, dominate a column")
        weights, penalties = data.row_weights.copy(), problem.penalties()
        weights[far] = 0
        self.rest = rest = spectrum_of(problem.with_weights(weights, rescale=False))
        if rest.levels is not None or not rest.noise.max() < ORTHOGONAL or rest.s.max() == np.inf:
            raise Declined("the other rows are ill-conditioned")
        self.problem, self.far, self.others = problem, far, np.flatnonzero(weights)
        self.share = problem.intercept / rest.total  # the intercept's part of a covariance
        self.U = rest.coordinates(data.X)[self.others]
        self.far_U, self.unseen = (
            rest.coordinates(data.X[far]),
            _unseen(rest, data.X[far], penalties),
        )
        lengths = np.square(data.X[far] - rest.x_mean) @ (1 / penalties)
        greatest = rest.span()[1] + data.row_weights[far] @ lengths
        self.squares = np.square(self.U)
        own = data.row_weights[far] * self.unseen.diagonal()  # which for a lone dummy is about 1
        least = own.min(initial=rest.span()[0], where=own > 0)
        # A search takes only the span from this.
        self.reductions = [replace(rest, s=np.array([least, greatest]), method=METHOD)]

    def _errors(self, l2s: Array) -> Iterator[Array]:
        """At each penalty, (n, T): those of the other rows, and then of the far ones."""
        rest, data, U, m = self.rest, self.problem.data, self.far_U, len(self.far)
        if not l2s.min() > 0:
            raise Declined("a penalty is 0")
        kept, weights = rest.kept(l2s), data.row_weights[self.others]
        A = U * kept[:, None]  # (K, m, r)
        S = times(A.reshape(-1, U.shape[1]), U.T).reshape(-1, m, m)
        S += self.unseen / l2s[:, None, None]
        S += self.share + np.diag(1 / data.row_weights[self.far])
        scales = S.diagonal(axis1=1, axis2=2)[..., None] ** -0.5
        values, vectors = np.linalg.eigh(S * scales * scales.swapaxes(1, 2))
        if not (values[:, -1] < MAX_CONDITION * values[:, 0]).all():
            raise Declined("the far rows are nearly dependent")
        roots = vectors * scales / np.sqrt(values)[:, None]  # S⁻¹ = root·rootᵀ
        Y, far_Y = (data.Y[rows] - rest.y_mean for rows in (self.others, self.far))
        leverages = times(self.squares, kept.T) + self.share
        for k, root in enumerate(roots):
            z, B = root.T @ (far_Y - A[k] @ rest.c), A[k].T @ root
            found = times(self.U, np.hstack([B, kept[k, :, None] * rest.c + B @ z]))
            G, levels = found[:, :m] + (level := self.share * root.sum(axis=0)), level @ z
            divisors = 1 - weights * (leverages[:, k] - np.einsum("ij,ij->i", G, G))
            if not divisors.min() > LEAST_DIVISOR:
                raise Declined(f"another leverage is within {LEAST_DIVISOR:g} of 1", np.inf)
            of_far = root @ z / np.square(root).sum(axis=1, keepdims=True)
            yield np.vstack([(Y - levels - found[:, m:]) / divisors[:, None], of_far])

    def errors(self, l2s: Array, pooled: bool) -> Array:
        weights = self.problem.data.row_weights[np.append(self.others, self.far)]
        with np.errstate(over="ignore"):
            found = scoring.across_rows(self._errors(l2s), weights, self.rest.unit, pooled)
        if not np.isfinite(found).all():
            raise Declined("the errors' fourth powers overflow")
        return found

    def held_out(self, l2: Array) -> Array:
        Y, rows, l2s = self.problem.data.Y, np.append(self.others, self.far), np.unique(l2)
        predictions = np.full(Y.shape, np.nan)
        for value, errors in zip(l2s, self._errors(l2s), strict=True):
            predictions[np.ix_(rows, l2 == value)] = (Y[rows] - errors)[:, l2 == value]
        return predictions
